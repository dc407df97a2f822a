//! The denoisers and the beams, on sounds made here.

#![allow(clippy::unwrap_used)]

mod beams;
mod methods;
mod sounds;
mod tracking;
