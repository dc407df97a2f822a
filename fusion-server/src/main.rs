//! The `tyto-fusion` program.

use clap::Parser;

/// Thousands of connections take turns, and its large pages spare each turn most of its page-table walks.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tyto_common::program::run(|| tyto_fusion::Cli::parse().run())
}
