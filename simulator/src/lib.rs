//! Tyto's simulator: scenes, scores, load and the demo.

mod demo;
mod load;
mod scene_command;
mod scene_folder;
mod score_command;

use clap::{Parser, Subcommand};

/// Simulates a network of listening nodes, and scores what Tyto makes of it.
#[derive(Parser)]
#[command(name = "tyto-sim", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a server and six nodes on loopback, shows their tracks, and ends with the error against the truth.
    Demo(demo::Arguments),
    /// Plays a folder's observations to a server, one connection per node, and prints one JSON object.
    Load(load::Arguments),
    /// Writes a scene's recordings, observations and truth to a folder.
    Scene(scene_command::Arguments),
    /// Scores a tracks file against a scene's truth by GOSPA, and prints one JSON object.
    Score(score_command::Arguments),
}

impl Cli {
    /// Does what the command line asks.
    pub fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Demo(arguments) => demo::run(&arguments),
            Command::Load(arguments) => load::run(&arguments),
            Command::Scene(arguments) => scene_command::run(&arguments),
            Command::Score(arguments) => score_command::run(&arguments),
        }
    }
}
