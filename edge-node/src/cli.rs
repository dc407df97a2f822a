//! The command line.

use clap::{Parser, Subcommand};

use crate::observe;

/// A Tyto node: hears sounds and reports their directions.
#[derive(Parser)]
#[command(name = "tyto-edge", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print the observations that a node would make of recordings
    Observe(observe::Args),
    /// Draw an array, and state its band and its ambiguities
    Array(crate::array_command::Args),
}

impl Cli {
    /// Runs the command to its end.
    pub fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Observe(args) => observe::run(args),
            Command::Array(args) => crate::array_command::run(args),
        }
    }
}
