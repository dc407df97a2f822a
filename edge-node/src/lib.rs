//! A Tyto node: hears sounds and reports their directions.

mod cli;
mod listener;
mod observe;
mod presets;
mod recordings;

pub use cli::Cli;
pub use listener::Hearing;
