//! The latest reports, written as they are made and never synced. It outlives the program, though not the power.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tyto_proto::v1;

use super::format::{self, Origin};

pub(super) const EXTENSION: &str = "journal";
/// It may hold this much that the server already has, which a restart then sends again.
const STALE_BYTES: usize = 16 << 10;

pub(super) struct Journal {
    pub(super) path: PathBuf,
    /// `None` before it is first written, and after a failure.
    file: Option<File>,
    /// As it was last written whole, and what has been added since.
    bytes: (usize, usize),
}

fn encoded(mut bytes: Vec<u8>, reports: &[v1::Report]) -> Vec<u8> {
    reports.iter().for_each(|report| format::append(&mut bytes, report));
    bytes
}

impl Journal {
    pub(super) fn new(folder: &Path, boot_id: u64) -> Self {
        Self { path: folder.join(format!("{boot_id:016x}.{EXTENSION}")), file: None, bytes: (0, 0) }
    }

    pub(super) fn needs_rewriting(&self) -> bool {
        self.file.is_none() || self.bytes.1 > STALE_BYTES + self.bytes.0
    }

    /// Replaces all that it holds, at one stroke.
    pub(super) fn rewrite(&mut self, origin: &Origin, reports: &[v1::Report]) -> io::Result<()> {
        let (bytes, draft) = (encoded(format::opening(origin), reports), self.path.with_file_name("journal.part"));
        fs::write(&draft, &bytes)?;
        fs::rename(&draft, &self.path)?;
        self.file = None;
        (self.file, self.bytes) = (Some(File::options().append(true).open(&self.path)?), (bytes.len(), 0));
        Ok(())
    }

    /// After a failure it takes nothing until it has been rewritten.
    pub(super) fn append(&mut self, reports: &[v1::Report]) -> io::Result<()> {
        let (Some(file), bytes) = (&mut self.file, encoded(Vec::new(), reports)) else { return Ok(()) };
        self.bytes.1 += bytes.len();
        file.write_all(&bytes).inspect_err(|_| self.file = None)
    }
}
