//! The `tyto-sim` program.

use clap::Parser;

fn main() -> std::process::ExitCode {
    tyto_common::program::run(|| tyto_sim::Cli::parse().run())
}
