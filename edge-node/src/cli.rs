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
    /// Listen to a sound card or play a recording, and report to a server
    Run(crate::live::run::Args),
    /// Print the observations that a node would make of recordings
    Observe(observe::Args),
    /// Draw an array, and state its band and its ambiguities
    Array(crate::array_command::Args),
}

impl Cli {
    /// Runs the command to its end.
    pub fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Run(args) => crate::live::run::run(args),
            Command::Observe(args) => observe::run(args),
            Command::Array(args) => crate::array_command::run(args),
        }
    }
}
