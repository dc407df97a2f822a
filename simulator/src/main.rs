//! The `tyto-sim` program.

use clap::Parser;

/// As in the server: `load` spends its time on thousands of connections in turn, which large pages make cheaper.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tyto_common::program::run(|| tyto_sim::Cli::parse().run())
}
