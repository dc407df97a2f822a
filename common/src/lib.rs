//! What Tyto's programs share: time, angles, coordinates, observations and table files.

pub mod air;
pub mod angle;
pub mod array;
pub mod event;
pub mod geo;
pub mod observations;
pub mod program;
pub mod report;
pub mod sealed;
pub mod site;
pub mod table;
pub mod time;
pub mod track;
