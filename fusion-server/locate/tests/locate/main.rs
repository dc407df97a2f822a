//! The locator as its callers see it, on scenes that the tests make themselves.
#![allow(clippy::unwrap_used)]

mod association;
mod geometry;
mod live;
mod scene;
mod solids;
