//! The columns of tracks and events.

use serde_json::{Map, Value};
use tyto_common::event::Event;
use tyto_common::geo::LatLon;
use tyto_common::report::{Label, Name};
use tyto_common::time::Time;
use tyto_common::track::{Fix, Track};

/// Variances span plates and districts, so they keep this many digits rather than decimals.
const VARIANCE_DIGITS: i32 = 6;

/// One value of a row.
#[derive(Clone, Copy)]
pub(crate) enum Cell<'a> {
    Empty,
    Time(Time),
    Count(u64),
    /// With its number of decimals.
    Number(f64, i32),
    Text(&'a str),
    Names(&'a [Name]),
}

impl Cell<'_> {
    pub(super) fn maybe(number: Option<f64>, decimals: i32) -> Self {
        number.map_or(Cell::Empty, |number| Cell::Number(number, decimals))
    }

    fn to_json(self) -> Value {
        match self {
            Cell::Empty => Value::Null,
            Cell::Time(time) => time.seconds().into(),
            Cell::Count(count) => count.into(),
            Cell::Number(number, decimals) => tyto_common::table::rounded(number, decimals).into(),
            Cell::Text(text) => text.into(),
            Cell::Names(names) => names.iter().map(|name| &**name).collect(),
        }
    }
}

/// Something that makes one row.
pub(crate) trait Record {
    /// Its columns, apart from [`PLACE_COLUMNS`].
    const COLUMNS: &[&str];

    /// One for each column.
    fn cells(&self) -> impl Iterator<Item = Cell<'_>>;

    /// The row as a JSON object.
    fn to_json(&self, place: Option<LatLon>) -> Map<String, Value> {
        let cells = self.cells().chain(place.into_iter().flat_map(place_cells));
        Self::COLUMNS
            .iter()
            .chain(&PLACE_COLUMNS)
            .zip(cells)
            .map(|(&name, cell)| (name.into(), cell.to_json()))
            .collect()
    }
}

/// Follow the others where the site is tied to the Earth.
pub(crate) const PLACE_COLUMNS: [&str; 2] = ["latitude", "longitude"];

pub(crate) fn place_cells<'a>(place: LatLon) -> [Cell<'a>; 2] {
    [place.latitude_deg, place.longitude_deg].map(|degrees| Cell::Number(degrees, 8))
}

fn position_cells<'a>(fix: &Fix, decimals: i32) -> [Cell<'a>; 3] {
    fix.position_m.map(|metres| Cell::Number(metres, decimals))
}

fn variance_cells<'a>(fix: &Fix) -> [Cell<'a>; 4] {
    let magnitude = fix.var_x_m2.min(fix.var_y_m2).log10().ceil() as i32;
    let decimals = VARIANCE_DIGITS.saturating_sub(magnitude).clamp(0, 15);
    [fix.var_x_m2, fix.cov_xy_m2, fix.var_y_m2, fix.var_z_m2].map(|variance| Cell::Number(variance, decimals))
}

fn label_cells(label: Option<&Label>) -> [Cell<'_>; 2] {
    label.map_or([Cell::Empty; 2], |label| [Cell::Text(&label.name), Cell::Number(label.confidence, 3)])
}

impl Record for Track {
    #[rustfmt::skip]
    const COLUMNS: &[&str] = &[
        "time_s", "track", "x_m", "y_m", "z_m", "vx_mps", "vy_mps", "vz_mps",
        "var_x_m2", "cov_xy_m2", "var_y_m2", "var_z_m2", "label", "confidence", "level_db", "existence", "status",
    ];

    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        [Cell::Time(self.time), Cell::Count(self.id)]
            .into_iter()
            .chain(position_cells(&self.fix, 3))
            .chain(self.velocity_mps.map(|speed| Cell::Number(speed, 3)))
            .chain(variance_cells(&self.fix))
            .chain(label_cells(self.label.as_ref()))
            .chain([Cell::maybe(self.level_db, 1), Cell::Number(self.existence, 3), Cell::Text(self.status.as_str())])
    }
}

impl Record for Event {
    #[rustfmt::skip]
    const COLUMNS: &[&str] = &[
        "time_s", "event", "x_m", "y_m", "z_m", "var_x_m2", "cov_xy_m2", "var_y_m2", "var_z_m2",
        "label", "nodes", "confidence", "level_db", "time_sigma_s", "heard_by",
    ];

    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let [label, confidence] = label_cells(self.label.as_ref());
        [Cell::Time(self.time), Cell::Text(&self.id)]
            .into_iter()
            .chain(position_cells(&self.fix, 5))
            .chain(variance_cells(&self.fix))
            .chain([label, Cell::Count(self.nodes.len() as u64), confidence, Cell::maybe(self.level_db, 1)])
            .chain([Cell::Number(self.time_sigma_s, 9), Cell::Names(&self.nodes)])
    }
}
