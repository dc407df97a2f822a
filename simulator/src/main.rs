//! The `tyto-sim` program.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match tyto_sim::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
