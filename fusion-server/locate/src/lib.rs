//! Places sudden sounds: onsets in, events out. It does no I/O and reads no clock.
//!
//! An onset enters its node's `history`, where a `rhythm` tells rapid fire from hail. The `search` tries the places
//! that `seeds` suggests for it, `gather`s the onsets that agree with each, and keeps the `incidents` that explain them
//! better than chance does. `place` then gives each its position and ellipse, and the `locator` publishes those that
//! are no `echo` of another.

mod aim;
mod arrival;
mod clocks;
mod echo;
mod fit;
mod gather;
mod groups;
mod history;
mod incidents;
mod layout;
mod locator;
mod place;
mod publish;
mod repeats;
mod rhythm;
mod search;
mod seeds;
mod wall;
mod weather;

pub use clocks::ClockNotice;
pub use locator::{Locator, Refusal, Settings};
pub use wall::Wall;
pub use weather::Weather;

/// A position in the site's frame, or a difference of two, in metres.
type Point = nalgebra::Vector3<f64>;
