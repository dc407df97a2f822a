//! Tracks, events and alerts as CSV, GeoJSON and JSON Lines. Each has one list of columns for all three.

mod alert;
mod directions;
mod lines;
mod observation;
mod record;
mod sheet;

pub(crate) use alert::AlertRecord;
pub(crate) use directions::Directions;
pub(crate) use lines::{alert, lines};
pub(crate) use observation::observation_lines;
pub(crate) use record::Record;
pub(crate) use sheet::{Sheet, create, is_geojson};

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
