//! The reports that wait on the disk, in files that are only ever appended to and removed whole.
//!
//! A file is `NUMBER.spool` while it grows, and then `NUMBER-COUNT.spool`, so that a start need not read them all.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tyto_proto::v1;

use super::format::{self, Contents, Origin};

const EXTENSION: &str = "spool";
/// A file is about twenty minutes of reports, or this share of a small spool.
const SEGMENT: (u64, u64) = (256 << 10, 8);
/// What a file takes on the disk is a multiple of this.
const BLOCK_BYTES: u64 = 4096;

struct Segment {
    path: PathBuf,
    reports: u64,
    bytes: u64,
}

pub(super) struct Archive {
    folder: PathBuf,
    node: String,
    most_bytes: u64,
    /// The oldest first.
    segments: VecDeque<Segment>,
    next_number: u64,
    /// The last segment, with its boot, while it is appended to.
    growing: Option<(File, u64)>,
    /// The one whose reports are being sent.
    lent: Option<Segment>,
    /// Since the last [`Self::take_lost`].
    lost: u64,
}

/// The files in a folder that have this extension, in order of name.
pub(super) fn files(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    paths.sort();
    Ok(paths)
}

/// A file that is not this node's to read is named, and left as it is.
pub(super) fn read(path: &Path, node: &str) -> Option<Contents> {
    let contents = fs::read(path).map_err(|error| error.to_string()).and_then(|bytes| format::read(&bytes));
    let contents = contents.and_then(|contents| match &contents.origin {
        Some(origin) if origin.node != node => Err(format!("it holds reports of the node '{}'", origin.node)),
        _ => Ok(contents),
    });
    contents.inspect_err(|cause| tracing::warn!("{} is left alone: {cause}", path.display())).ok()
}

/// One that stays is sent again after the next start, which does no harm.
pub(super) fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        tracing::warn!("{} cannot be removed: {error}", path.display());
    }
}

impl Archive {
    pub(super) fn open(folder: &Path, node: &str, most_bytes: u64) -> io::Result<Self> {
        let (segments, growing, lent) = Default::default();
        let mut archive = Self {
            folder: folder.into(),
            node: node.into(),
            most_bytes,
            segments,
            next_number: 0,
            growing,
            lent,
            lost: 0,
        };
        for path in files(folder, EXTENSION)? {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let (number, count) = stem.split_once('-').map_or((&*stem, None), |it| (it.0, it.1.parse().ok()));
            let Ok(number) = number.parse::<u32>() else { continue };
            archive.next_number = archive.next_number.max(u64::from(number) + 1);
            match count {
                Some(reports) => archive.segments.push_back(Segment { bytes: path.metadata()?.len(), path, reports }),
                None => {
                    let Some(Contents { reports, lost, .. }) = read(&path, node) else { continue };
                    archive.adopt(path, reports.len() as u64 + lost)?;
                    archive.name_last();
                }
            }
        }
        archive.make_room();
        Ok(archive)
    }

    /// Takes a file of so many reports where it lies.
    pub(super) fn adopt(&mut self, path: PathBuf, reports: u64) -> io::Result<()> {
        self.close();
        self.segments.push_back(Segment { bytes: path.metadata()?.len(), path, reports });
        Ok(())
    }

    pub(super) fn reports(&self) -> u64 {
        self.segments.iter().chain(&self.lent).map(|segment| segment.reports).sum()
    }

    pub(super) fn can_lend(&self) -> bool {
        self.lent.is_none() && !self.segments.is_empty()
    }

    pub(super) fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.lost)
    }

    fn name_last(&mut self) {
        let Some(Segment { path, reports, .. }) = self.segments.back_mut() else { return };
        let number = path.file_stem().unwrap_or_default().to_string_lossy();
        let named = path.with_file_name(format!("{number}-{reports}.{EXTENSION}"));
        // Under its old name it only takes longer to count.
        if fs::rename(&path, &named).is_ok() {
            *path = named;
        }
    }

    fn close(&mut self) {
        if self.growing.take().is_some() {
            self.name_last();
        }
    }

    /// Writes and syncs as many of the reports as one file takes, at least one, and says how many.
    pub(super) fn append(&mut self, origin: &Origin, reports: &[v1::Report]) -> io::Result<usize> {
        let full_bytes = SEGMENT.0.min(self.most_bytes / SEGMENT.1);
        let last_bytes = self.segments.back().map_or(0, |last| last.bytes);
        if last_bytes >= full_bytes || self.growing.as_ref().is_some_and(|it| it.1 != origin.boot_id) {
            self.close();
        }
        let is_new = self.growing.is_none();
        let (mut bytes, held_bytes) = if is_new { (format::opening(origin), 0) } else { (Vec::new(), last_bytes) };
        let mut count = 0;
        while count < reports.len() && (count == 0 || held_bytes + (bytes.len() as u64) < full_bytes) {
            format::append(&mut bytes, &reports[count]);
            count += 1;
        }
        let (file, _) = match &mut self.growing {
            Some(growing) => growing,
            none => {
                let path = self.folder.join(format!("{:010}.{EXTENSION}", self.next_number));
                let file = File::options().append(true).create_new(true).open(&path)?;
                self.next_number += 1;
                self.segments.push_back(Segment { path, reports: 0, bytes: 0 });
                none.insert((file, origin.boot_id))
            }
        };
        let sync_name = || if is_new && cfg!(unix) { File::open(&self.folder)?.sync_all() } else { Ok(()) };
        if let Err(error) = file.write_all(&bytes).and_then(|()| file.sync_data()).and_then(|()| sync_name()) {
            // If this fails too, the reader skips the torn record.
            let _ = file.set_len(held_bytes);
            if is_new {
                self.growing = None;
                self.segments.pop_back().inspect(|empty| remove(&empty.path));
            }
            return Err(error);
        }
        if let Some(last) = self.segments.back_mut() {
            (last.reports, last.bytes) = (last.reports + count as u64, held_bytes + bytes.len() as u64);
        }
        self.make_room();
        Ok(count)
    }

    /// The oldest go, but never the one that is lent, of which the server may have any part.
    fn make_room(&mut self) {
        let size = |segment: &Segment| segment.bytes.next_multiple_of(BLOCK_BYTES);
        let mut bytes: u64 = self.segments.iter().chain(&self.lent).map(size).sum();
        while bytes > self.most_bytes
            && self.segments.len() > 1
            && let Some(oldest) = self.segments.pop_front()
        {
            remove(&oldest.path);
            (bytes, self.lost) = (bytes - size(&oldest), self.lost + oldest.reports);
        }
    }

    /// The oldest file's reports. It stays on the disk until it is [settled](Self::settle).
    pub(super) fn lend(&mut self) -> Option<(Origin, Vec<v1::Report>)> {
        while self.can_lend() {
            if self.segments.len() == 1 {
                self.close();
            }
            let segment = self.segments.pop_front()?;
            let Some(Contents { origin, reports, lost }) = read(&segment.path, &self.node) else { continue };
            let lost = if segment.reports > 0 { segment.reports.saturating_sub(reports.len() as u64) } else { lost };
            if lost > 0 {
                tracing::warn!("{} is damaged, and {lost} reports in it are lost", segment.path.display());
                self.lost += lost;
            }
            match origin.filter(|_| !reports.is_empty()) {
                Some(origin) => {
                    self.lent = Some(Segment { reports: reports.len() as u64, ..segment });
                    return Some((origin, reports));
                }
                None => remove(&segment.path),
            }
        }
        None
    }

    /// The server has all that was lent.
    pub(super) fn settle(&mut self) {
        self.lent.take().inspect(|segment| remove(&segment.path));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use tyto_common::report::Content;
    use tyto_common::time::Time;

    use super::*;

    const MOST_BYTES: u64 = 40_000;

    fn append(archive: &mut Archive, boot_id: u64, sequences: std::ops::Range<u64>) {
        let origin = Origin { node: archive.node.clone(), boot_id, ..Origin::default() };
        let reports = Vec::from_iter(sequences.map(|it| v1::Report::new(it, Time::LATEST, &Content::Offline)));
        let mut rest = &reports[..];
        while !rest.is_empty() {
            rest = &rest[archive.append(&origin, rest).unwrap()..];
        }
    }

    fn deliver(archive: &mut Archive) -> Vec<u64> {
        let lent = archive.lend().into_iter().flat_map(|(_, reports)| reports);
        archive.settle();
        lent.map(|report| report.sequence).collect()
    }

    #[test]
    fn another_nodes_file_and_a_newer_one_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        append(&mut Archive::open(folder.path(), "barn", MOST_BYTES).unwrap(), 1, 0..3);
        fs::write(folder.path().join("0000000001-4.spool"), "tyto spool 2\n").unwrap();
        let mut archive = Archive::open(folder.path(), "gate", MOST_BYTES).unwrap();
        append(&mut archive, 2, 10..12);
        assert_eq!((deliver(&mut archive), archive.reports(), archive.take_lost()), (vec![10, 11], 0, 0));
        assert_eq!(files(folder.path(), EXTENSION).unwrap().len(), 2);
    }

    #[test]
    fn a_file_that_a_power_cut_has_torn_gives_the_rest_and_counts_the_loss() {
        let folder = tempfile::tempdir().unwrap();
        append(&mut Archive::open(folder.path(), "gate", MOST_BYTES).unwrap(), 1, 1..4);
        let file = File::options().write(true).open(&files(folder.path(), EXTENSION).unwrap()[0]).unwrap();
        file.set_len(file.metadata().unwrap().len() - 3).unwrap();
        let mut archive = Archive::open(folder.path(), "gate", MOST_BYTES).unwrap();
        assert_eq!((deliver(&mut archive), archive.take_lost()), (vec![1, 2], 1));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]
        #[test]
        fn through_restarts_and_overflows_each_report_is_delivered_once_or_counted(
            steps in prop::collection::vec((0..6u8, 1..700u64), 1..20),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let open = || Archive::open(folder.path(), "gate", MOST_BYTES).unwrap();
            let (mut archive, mut boot_id, mut made, mut lost, mut delivered) = (open(), 0, 0, 0, Vec::new());
            for (step, count) in steps {
                match step {
                    0 => {
                        archive.lend();
                        (archive, boot_id) = (open(), boot_id + 1);
                    }
                    1 => delivered.extend(deliver(&mut archive)),
                    _ => {
                        append(&mut archive, boot_id, made..made + count);
                        made += count;
                    }
                }
                lost += archive.take_lost();
                let sizes = files(folder.path(), EXTENSION).unwrap().into_iter().map(|it| it.metadata().unwrap().len());
                prop_assert!(sizes.sum::<u64>() <= MOST_BYTES);
                prop_assert_eq!(delivered.len() as u64 + lost + archive.reports(), made);
            }
            while archive.can_lend() {
                delivered.extend(deliver(&mut archive));
            }
            prop_assert_eq!(BTreeSet::from_iter(&delivered).len() as u64, made - lost);
            prop_assert!(delivered.is_sorted() && delivered.last().copied() == made.checked_sub(1));
            prop_assert!(files(folder.path(), EXTENSION).unwrap().is_empty());
        }
    }
}
