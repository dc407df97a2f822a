//! The command line.

use clap::{Parser, Subcommand};

use crate::{calibrate, export, replay, serve, watch};

/// The Tyto server: turns the nodes' reports into tracks and events.
#[derive(Parser)]
#[command(name = "tyto-fusion", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Track what live nodes hear, and stream it to clients
    Serve(serve::Args),
    /// Print a server's tracks, events and nodes as JSON Lines
    Watch(watch::Args),
    /// Make tracks and events of recorded observations
    Replay(replay::Args),
    /// Write a server's history as CSV or GeoJSON
    Export(export::Args),
    /// Find headings, gains and clock offsets from recorded observations, and print a corrected nodes file
    Calibrate(calibrate::Args),
}

impl Cli {
    /// Runs the command to its end.
    pub fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Serve(args) => serve::run(args),
            Command::Watch(args) => watch::run(args),
            Command::Replay(args) => replay::run(args),
            Command::Export(args) => export::run(args),
            Command::Calibrate(args) => calibrate::run(args),
        }
    }
}
