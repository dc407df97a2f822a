//! The command line.

use clap::{Parser, Subcommand};

use crate::replay;

/// The Tyto server: turns the nodes' reports into tracks and events.
#[derive(Parser)]
#[command(name = "tyto-fusion", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make tracks and events of recorded observations
    Replay(replay::Args),
}

impl Cli {
    /// Runs the command to its end.
    pub fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Replay(args) => replay::run(args),
        }
    }
}
