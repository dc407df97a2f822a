//! The rules through their public calls, behind the real tracker and locator, in made-up time.

#![allow(clippy::unwrap_used)]

mod conditions;
mod deaf;
mod incidents;
mod yard;
