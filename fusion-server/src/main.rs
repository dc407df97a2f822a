//! The `tyto-fusion` program.

use clap::Parser;

fn main() -> std::process::ExitCode {
    tyto_common::program::run(|| tyto_fusion::Cli::parse().run())
}
