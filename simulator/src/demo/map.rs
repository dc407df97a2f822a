//! The yard from above, in characters.

use console::style;
use tyto_common::site::Site;
use tyto_common::track::Track;
use tyto_scene::TrueSource;

/// A character is twice as tall as it is wide.
const CELL_ASPECT: f64 = 2.0;
/// So many tracks are listed under the map.
const LISTED_TRACKS: usize = 4;

fn letter(track: &Track) -> char {
    char::from(b'A' + (track.id % 26) as u8)
}

fn describe(track: &Track, truth: &[TrueSource]) -> String {
    let ([x_m, y_m, _], [vx_mps, vy_mps, _]) = (track.fix.position_m, track.velocity_mps);
    let errors = truth.iter().map(|source| ((source.position_m[0] - x_m).hypot(source.position_m[1] - y_m), source));
    let nearest = errors.min_by(|a, b| a.0.total_cmp(&b.0));
    let error = nearest.map(|(error_m, source)| format!("{error_m:.1} m from the {}", source.name)).unwrap_or_default();
    let label = track.label.as_ref().map_or("", |label| &label.name);
    format!("{}  x {x_m:5.1}  y {y_m:5.1}  {:4.1} m/s  {label:8} {error}", letter(track), vx_mps.hypot(vy_mps))
}

/// Always the same number of lines for one size of terminal, in columns and rows.
pub(super) fn draw(site: &Site, truth: &[TrueSource], tracks: &[Track], time_s: f64, size: [usize; 2]) -> Vec<String> {
    let along = |axis: usize| site.nodes.iter().map(move |node| node.position_m[axis]);
    let [west_m, south_m] = [0, 1].map(|axis| along(axis).fold(f64::INFINITY, f64::min));
    let [east_m, north_m] = [0, 1].map(|axis| along(axis).fold(f64::NEG_INFINITY, f64::max));
    let [most_columns, most_rows] = [size[0].clamp(10, 120) - 3, size[1].clamp(12, 50) - LISTED_TRACKS - 4];
    let cell_m = ((east_m - west_m) / most_columns as f64).max((north_m - south_m) / most_rows as f64 / CELL_ASPECT);
    let cell_of =
        |x_m: f64, y_m: f64| [(x_m - west_m) / cell_m, (north_m - y_m) / cell_m / CELL_ASPECT].map(f64::round);
    let [last_column, last_row] = cell_of(east_m, south_m);

    let mut cells = vec![vec![style(' '); last_column as usize + 1]; last_row as usize + 1];
    let marks = (site.nodes.iter().map(|node| (node.position_m, style('^').cyan())))
        .chain(truth.iter().map(|source| (source.position_m, style('.'))))
        .chain(tracks.iter().map(|track| (track.fix.position_m, style(letter(track)).yellow().bold())));
    for ([x_m, y_m, _], mark) in marks {
        let [column, row] = cell_of(x_m, y_m);
        if (0.0..=last_column).contains(&column) && (0.0..=last_row).contains(&row) {
            cells[row as usize][column as usize] = mark;
        }
    }
    let title = format!("{time_s:5.1} s   ^ node   A-Z track   . true source   {:.0} m across", east_m - west_m);
    let listed = (0..LISTED_TRACKS).map(|index| tracks.get(index).map(|track| describe(track, truth)));
    let rows = cells.iter().map(|row| row.iter().map(ToString::to_string).collect());
    [title].into_iter().chain(rows).chain(listed.map(Option::unwrap_or_default)).collect()
}
