//! The Tyto server: turns the nodes' reports into tracks and events.

mod cli;
mod config;
mod output;
mod replay;

pub use cli::Cli;
pub use config::Setup;
