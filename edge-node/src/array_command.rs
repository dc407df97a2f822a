//! `tyto-edge array`: what an array looks like, and what it can tell.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::anyhow;
use tyto_common::air;
use tyto_common::array::Array;
use tyto_dsp::RATE_RANGE_HZ;
use tyto_dsp::geometry::{Geometry, Shape};

use crate::plot::{self, Figure};
use crate::presets::{self, BOARDS, Board};

/// The rows of the drawing from its centre to the furthest microphone. A character is half as wide as it is high.
const HALF_ROWS: usize = 7;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An array file or a preset's name [default: list the presets]
    array: Option<String>,
    /// The sample rate that the band is stated for
    #[arg(long, value_name = "HZ", default_value_t = 16_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(i64::from(*RATE_RANGE_HZ.start())..=i64::from(*RATE_RANGE_HZ.end())))]
    rate: u32,
    /// The speed of sound in m/s [default: that of air at 20 Celsius]
    #[arg(long, value_name = "M/S")]
    wave_speed: Option<f64>,
    /// Also draw the layout to this SVG file
    #[arg(long, value_name = "FILE", requires = "array")]
    plot: Option<PathBuf>,
    /// Print it as an array file instead, to edit
    #[arg(long, requires = "array")]
    csv: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let out = &mut io::stdout().lock();
    let Some(name) = &args.array else {
        return Ok(BOARDS.iter().try_for_each(|board| writeln!(out, "{:<19}{}", board.name, board.product))?);
    };
    let array = presets::resolve(name)?;
    let wave_speed_mps = air::wave_speed_mps(None, args.wave_speed).map_err(|cause| anyhow!(cause))?;
    let board = Board::of(&array);
    let title = board.map_or(name.as_str(), |board| board.product);
    if let Some(path) = &args.plot {
        plot::array::draw(Figure::create(path, &[name])?, title, &array)?;
    }
    if args.csv {
        return Ok(array.write(out)?);
    }
    writeln!(out, "{title}, seen from above. Azimuth runs counter-clockwise.\n\n{}", sketch(&array))?;
    writeln!(out, "channel     x_mm     y_mm     z_mm")?;
    for microphone in array.microphones() {
        let [x, y, z] = microphone.position_m.map(|metres| metres * 1e3);
        writeln!(out, "{:>7}{x:>9.1}{y:>9.1}{z:>9.1}", microphone.channel)?;
    }
    writeln!(out)?;
    if let Some(board) = board {
        writeln!(out, "Board:       {} channels; {}", board.channels, board.note)?;
    }
    let positions_m: Vec<_> = array.microphones().iter().map(|microphone| microphone.position_m).collect();
    match Geometry::new(&positions_m, args.rate, wave_speed_mps) {
        Some(geometry) => describe(out, &geometry, args.rate)?,
        None => writeln!(out, "It gives no azimuth, so it reports only the times of sudden sounds.")?,
    }
    Ok(())
}

fn describe(out: &mut impl Write, geometry: &Geometry, rate_hz: u32) -> io::Result<()> {
    let (shape, elevation) = match geometry.shape() {
        Shape::Line { .. } => ("a line", "none; a source well above or below seems nearer to broadside"),
        Shape::Plane { .. } if geometry.is_level() => ("a level plane", "given for sources well above the horizon"),
        Shape::Plane { .. } => ("a plane that is not level", "given"),
        Shape::Solid => ("three-dimensional", "given"),
    };
    let (band_hz, alias_hz) = (geometry.band_hz(), geometry.alias_hz());
    writeln!(out, "Shape:       {shape}, {:.0} mm across", geometry.aperture_m() * 1e3)?;
    writeln!(out, "Usable band: {:.0} to {:.0} Hz at a sample rate of {rate_hz} Hz", band_hz.start(), band_hz.end())?;
    writeln!(out, "Elevation:   {elevation}")?;
    let mut ambiguities = Vec::new();
    if let Some((axis, side)) = geometry.mirror_axis().zip(geometry.reported_side()) {
        let (axis, side) = (axis.degrees(), side.degrees().round() % 360.0);
        ambiguities.push(format!(
            "front and back; sources are reported on the side of {side} degrees, with axis_deg {axis:.0}"
        ));
    } else if matches!(geometry.shape(), Shape::Plane { .. }) {
        ambiguities.push("above and below; sources are taken to be above the board".into());
    }
    if alias_hz < *band_hz.end() {
        ambiguities
            .push(format!("a lone tone above {alias_hz:.0} Hz may fit several directions, and then gets no bearing"));
    }
    if ambiguities.is_empty() {
        ambiguities.push("none".into());
    }
    writeln!(out, "Ambiguities: {}", ambiguities.join("\n             "))
}

/// Each microphone's place from the array's centre.
pub(crate) fn centred_mm(array: &Array) -> Vec<[f64; 3]> {
    let all = array.microphones();
    let centre = |axis: usize| all.iter().map(|microphone| microphone.position_m[axis]).sum::<f64>() / all.len() as f64;
    all.iter().map(|one| std::array::from_fn(|axis| (one.position_m[axis] - centre(axis)) * 1e3)).collect()
}

/// Half the side of the square that holds these places, seen from above.
pub(crate) fn reach_mm(places_mm: &[[f64; 3]]) -> f64 {
    places_mm.iter().map(|&[x, y, _]| x.abs().max(y.abs())).fold(1.0, f64::max)
}

/// The layout in characters: channel numbers over the two axes.
fn sketch(array: &Array) -> String {
    let places = centred_mm(array);
    let (rows_per_mm, (centre_row, centre_column)) =
        (HALF_ROWS as f64 / reach_mm(&places), (HALF_ROWS + 2, 2 * HALF_ROWS + 4));
    let mut rows = vec![vec![' '; 2 * centre_column]; 2 * HALF_ROWS + 3];
    let mut write = |row: usize, column: usize, text: &str| {
        let row = &mut rows[row];
        row.resize(row.len().max(column + text.len()), ' ');
        row.splice(column..column + text.len(), text.chars());
    };
    write(0, centre_column - 1, "90 degrees (+y)");
    (1..centre_row).for_each(|row| write(row, centre_column, if row == 1 { "^" } else { "|" }));
    write(centre_row, centre_column, &format!("+{}> 0 degrees (+x)", "-".repeat(2 * HALF_ROWS + 5)));
    // Microphones that fall on one spot, such as one above another, are listed together.
    let mut spots = std::collections::BTreeMap::<_, Vec<String>>::new();
    for (microphone, [x, y, _]) in array.microphones().iter().zip(places) {
        let (row, column) = (centre_row as f64 - y * rows_per_mm, centre_column as f64 + 2.0 * x * rows_per_mm);
        spots.entry((row.round() as usize, column.round() as usize)).or_default().push(microphone.channel.to_string());
    }
    let mut last_end = (0, 0);
    for ((row, column), channels) in spots {
        let text = format!("({})", channels.join(","));
        let (_, column) = (row, column - 1).max(last_end);
        write(row, column, &text);
        last_end = (row, column + text.len());
    }
    let lines: Vec<_> = rows.iter().map(|row| String::from_iter(row).trim_end().to_owned()).collect();
    lines.join("\n").trim_end().to_owned() + "\n"
}
