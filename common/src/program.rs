//! How every Tyto program starts, ends and treats the files named to it.

use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::path::Path;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::time::Time;

/// Room for a scene with the most nodes, each listed by hand.
const MAX_TEXT_MIB: u64 = 16;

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

/// Creates an output file for a plot, whose name must say that it is SVG.
pub fn create_svg(path: &Path, inputs: &[impl AsRef<Path>]) -> anyhow::Result<File> {
    let is_svg = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "{}: plots are SVG, so the name must end in .svg", path.display());
    create_output(path, inputs)
}

/// Writes a file so that a reader sees all of it, or what was there before.
pub fn write_whole(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    let draft = path.with_added_extension(format!("{}.part", std::process::id()));
    let written = std::fs::write(&draft, bytes).and_then(|()| std::fs::rename(&draft, path));
    written.inspect_err(|_| drop(std::fs::remove_file(&draft)))
}

/// Creates a folder that only its owner can enter, unless it is there.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

/// Reads a whole file, unless it is larger than `most_mib`. A wrong name may be that of a recording of many GiB.
pub fn read_bounded(path: &Path, most_mib: u64) -> io::Result<Vec<u8>> {
    let (file, most_bytes, mut bytes) = (File::open(path)?, most_mib << 20, Vec::new());
    // A pipe or a device has no length to go by.
    if file.metadata()?.len() > most_bytes || file.take(most_bytes + 1).read_to_end(&mut bytes)? as u64 > most_bytes {
        return Err(io::Error::other(format!("the file is larger than {most_mib} MiB")));
    }
    Ok(bytes)
}

/// Text as UTF-8, with no byte-order mark.
pub(crate) fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// Reads a file that a user has typed. Its errors name the file.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let read = || io::read_to_string(decoded(&read_bounded(path, MAX_TEXT_MIB)?[..]));
    read().with_context(|| path.display().to_string())
}

/// Reads a configuration file. Its errors name the file and show the line.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    toml::from_str(&read_text(path)?).with_context(|| path.display().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_text_may_be_utf_16_but_not_huge() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, Vec::from_iter("\u{feff}node = 'Tür'".encode_utf16().flat_map(u16::to_le_bytes)))
            .unwrap();
        assert_eq!(read_text(file.path()).unwrap(), "node = 'Tür'");
        file.as_file().set_len((MAX_TEXT_MIB << 20) + 1).unwrap();
        assert_eq!(read_text(file.path()).unwrap_err().root_cause().to_string(), "the file is larger than 16 MiB");
    }
}
