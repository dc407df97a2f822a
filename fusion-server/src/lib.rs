//! The Tyto server: turns the nodes' reports into tracks and events.

mod access;
mod alerts;
mod calibrate;
mod change;
mod cli;
mod config;
mod delivery;
mod export;
mod http;
mod input;
mod live;
mod output;
mod plot;
mod replay;
mod script;
mod serve;
mod site;
mod store;
mod walls;
mod watch;
mod weather;

pub use cli::Cli;
pub use config::Setup;
pub use live::Server;
pub use store::{Retention, Store};
pub use tyto_rules::{DEAF_NODE, Rule};
pub use walls::WallEnds;
pub use weather::StatedAir;
