//! The Tyto server: turns the nodes' reports into tracks and events.

mod calibrate;
mod cli;
mod config;
mod http;
mod live;
mod output;
mod plot;
mod replay;
mod serve;
mod store;
mod walls;
mod watch;
mod weather;

pub use cli::Cli;
pub use config::Setup;
pub use live::Server;
pub use store::Store;
pub use weather::StatedAir;
