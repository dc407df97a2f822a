//! Tracks and events as CSV, GeoJSON and JSON Lines. Each has one list of columns for all three.

mod directions;
mod lines;
mod record;
mod sheet;

pub(crate) use directions::Directions;
pub(crate) use lines::lines;
pub(crate) use sheet::Sheet;
