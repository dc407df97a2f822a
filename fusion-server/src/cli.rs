//! The command line.

use clap::{Parser, Subcommand};

use crate::access::commands;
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
    /// Write the one file that a node or a client on another machine needs
    Enroll(commands::EnrollArgs),
    /// Open the console to other machines, and print a login for it
    Share(commands::ShareArgs),
    /// End an enrolment or a login at once
    Revoke(commands::RevokeArgs),
    /// List the enrolments and the logins
    Members(crate::config::ServerArgs),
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
            Command::Enroll(args) => commands::enroll(args),
            Command::Share(args) => commands::share(args),
            Command::Revoke(args) => commands::revoke(args),
            Command::Members(args) => commands::members(args),
        }
    }
}
