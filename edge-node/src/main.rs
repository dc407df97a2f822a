//! The `tyto-edge` program.

use clap::Parser;

fn main() -> std::process::ExitCode {
    tyto_common::program::run(|| tyto_edge::Cli::parse().run())
}
