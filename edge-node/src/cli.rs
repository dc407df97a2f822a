//! The command line.

use clap::{Parser, Subcommand};

use crate::{naming, observe};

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
    /// Check the sound card, the model, the server and the clock, with the options of `run`
    Doctor(crate::live::run::Args),
    /// Print the observations that a node would make of recordings
    Observe(observe::Args),
    /// Clean a recording, and keep the sounds that stand out from its noise
    Denoise(crate::cleaning::denoise::Args),
    /// Write one file for each source in an array's recording
    Separate(crate::cleaning::separate::Args),
    /// Train the autoencoder that `denoise --method vae` uses
    TrainDenoiser(crate::cleaning::train::Args),
    /// Say what the sounds in recordings are
    Classify(naming::classify::Args),
    /// Teach new sounds from labelled clips
    Train(naming::train::Args),
    /// Download YAMNet, the pretrained network that names sounds
    FetchModel(naming::weights::Args),
    /// Draw an array, and state its band and its ambiguities
    Array(crate::array_command::Args),
}

impl Cli {
    /// Runs the command to its end.
    pub fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Run(args) => crate::live::run::run(args),
            Command::Doctor(args) => crate::live::doctor::run(args),
            Command::Observe(args) => observe::run(args),
            Command::Denoise(args) => crate::cleaning::denoise::run(args),
            Command::Separate(args) => crate::cleaning::separate::run(args),
            Command::TrainDenoiser(args) => crate::cleaning::train::run(args),
            Command::Classify(args) => naming::classify::run(&args),
            Command::Train(args) => naming::train::run(&args),
            Command::FetchModel(args) => naming::weights::fetch(&args),
            Command::Array(args) => crate::array_command::run(args),
        }
    }
}
