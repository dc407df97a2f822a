//! A Tyto node: hears sounds and reports their directions.

mod array_command;
mod cleaning;
mod cli;
mod correlate;
mod listener;
mod live;
mod naming;
mod observe;
mod plot;
mod presets;
mod recordings;

pub use cli::Cli;
pub use listener::Hearing;
pub use live::{Node, Player};
pub use naming::Naming;
pub use tyto_dsp::Format;
