//! A Tyto node: hears sounds and reports their directions.

mod array_command;
mod cli;
mod listener;
mod observe;
mod plot;
mod presets;
mod recordings;

pub use cli::Cli;
pub use listener::Hearing;
