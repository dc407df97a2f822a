//! The `tyto-sim` program.

use clap::Parser;

/// Its large pages save `load` a quarter of its time, which is spent on thousands of connections in turn.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tyto_common::program::run(|| tyto_sim::Cli::parse().run())
}
