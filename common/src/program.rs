//! How every Tyto program starts, ends and treats the files named to it.

use std::fs::{DirBuilder, File};
use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::time::Time;

/// Sends the log to standard error, runs `main`, and turns its error into a message and a status.
///
/// `TYTO_LOG` sets how much is logged: `error`, `warn`, `info` (the default) or `debug`.
pub fn run(main: impl FnOnce() -> anyhow::Result<()>) -> ExitCode {
    let level = std::env::var("TYTO_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).without_time();
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("tyto", level)).init();
    match main() {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all it wants, as with `| head`.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The system's clock. Only a program's outermost loops read it; algorithms are told the time.
pub fn now() -> Time {
    SystemTime::now().into()
}

/// Creates an output file, unless it is one of the command's inputs.
pub fn create_output(path: &Path, inputs: &[impl AsRef<Path>]) -> anyhow::Result<File> {
    let is_input = inputs.iter().any(|input| same_file::is_same_file(path, input).unwrap_or(false));
    ensure!(!is_input, "{}: this is also an input, and is not overwritten", path.display());
    File::create(path).with_context(|| path.display().to_string())
}

/// Creates a folder that only its owner can enter, unless it is there.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Reads a configuration file. Its errors name the file and show the line.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    let read = || Ok::<T, anyhow::Error>(toml::from_str(&std::fs::read_to_string(path)?)?);
    read().with_context(|| path.display().to_string())
}
