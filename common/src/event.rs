//! What the server says about sudden sounds.

use crate::report::{Label, Name};
use crate::time::Time;
use crate::track::Fix;

/// One sudden sound, placed. A later revision replaces every earlier one of the same id.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// When the sound was made, not when a node heard it.
    pub time: Time,
    /// The `event` value that its onsets came with, or else a number that is never reused.
    pub id: Name,
    /// Counted from 1.
    pub revision: u32,
    /// Later onsets showed that there was no such sound. The other fields are those of the revision before.
    pub withdrawn: bool,
    /// Where the sound was made.
    pub fix: Fix,
    /// The standard deviation of `time`.
    pub time_sigma_s: f64,
    /// The source's level at 1 m, on the scale of the nodes' levels, if they send any.
    pub level_db: Option<f64>,
    /// Its likeliest label.
    pub label: Option<Label>,
    /// The nodes whose onsets place it, in the order in which they heard it.
    pub nodes: Vec<Name>,
}
