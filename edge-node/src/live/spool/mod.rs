//! Keeps the outbox on the disk, from a thread of its own, so that a slow card delays no report.
//!
//! Every report goes into the `journal`, which may lie in memory. Only those that the server fails to acknowledge
//! move on to the `archive`, so a node with a good link need write nothing to its card.

mod archive;
mod format;
mod journal;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tyto_common::program::create_private_folder;
use tyto_common::time::Time;

use super::clock::steady_now;
use super::state::{Shared, State, Trouble};
use archive::Archive;
pub(super) use format::Origin;
use journal::Journal;

/// The archive is written and synced at most this often.
const SWEEP_PERIOD: Duration = Duration::from_secs(10);
/// A report that is this old has waited longer than a good link takes.
const OVERDUE: Duration = Duration::from_secs(4);
/// Holds the count of lost reports, until the server has shown it.
const LOST_FILE: &str = "lost";

/// Where a spool is, and how large it may grow.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) folder: PathBuf,
    pub(super) journal_folder: PathBuf,
    pub(super) most_bytes: u64,
}

pub(super) struct Spool {
    shared: Arc<Shared>,
    folder: PathBuf,
    origin: Origin,
    archive: Archive,
    journal: Journal,
    /// The reports before this one are in the journal.
    journalled: u64,
    /// As [`LOST_FILE`] has it.
    lost: u64,
    _locks: Vec<File>,
}

/// Reports tell when a site is empty, so only the owner may read them.
fn lock(folder: &Path, name: &str) -> io::Result<File> {
    create_private_folder(folder)?;
    let file = File::create(folder.join(name))?;
    file.try_lock().map(|()| file).map_err(|error| match error {
        TryLockError::WouldBlock => io::ErrorKind::WouldBlock.into(),
        TryLockError::Error(error) => error,
    })
}

fn failure(folder: &Path, error: &io::Error) -> String {
    format!("its reports wait only in memory, since {} cannot be written: {error}", folder.display())
}

impl Spool {
    /// A disk that cannot be written must not make a node deaf, so that gives `None` and a trouble.
    pub(super) fn open(place: &Place, origin: Origin, shared: &Arc<Shared>) -> anyhow::Result<Option<Self>> {
        match Self::recover(place, origin, shared) {
            Ok(spool) => Ok(Some(spool)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!("another node is using {}; give each its own --data and --journal", place.folder.display())
            }
            Err(error) => {
                shared.lock().set_trouble(Trouble::Disk, Some(failure(&place.folder, &error)));
                Ok(None)
            }
        }
    }

    /// Moves what earlier runs left in their journals to the archive.
    fn recover(place: &Place, origin: Origin, shared: &Arc<Shared>) -> io::Result<Self> {
        let Place { folder, journal_folder, most_bytes } = place;
        let _locks = vec![lock(folder, "spool.lock")?, lock(journal_folder, "journal.lock")?];
        let mut archive = Archive::open(folder, &origin.node, *most_bytes)?;
        let mut spent = Vec::new();
        for path in archive::files(journal_folder, journal::EXTENSION)? {
            let Some(contents) = archive::read(&path, &origin.node) else { continue };
            let mut origin = contents.origin.unwrap_or_default();
            if let Some((mut earlier, own)) = origin.bookmark.take().zip(shared.lock().bookmark.as_mut()) {
                contents.reports.iter().for_each(|report| earlier.note(report));
                own.resume(&earlier);
            }
            let mut rest = &contents.reports[..];
            while !rest.is_empty()
                && let Ok(count) = archive.append(&origin, rest)
            {
                rest = &rest[count..];
            }
            if rest.is_empty() { spent.push(path) } else { archive.adopt(path, contents.reports.len() as u64)? }
        }
        let lost = fs::read_to_string(folder.join(LOST_FILE)).ok().and_then(|it| it.trim().parse().ok()).unwrap_or(0);
        shared.lock().add_lost(lost);
        if let waiting @ 1.. = archive.reports() {
            tracing::info!("{}: {waiting} reports of earlier runs wait in {}", origin.node, folder.display());
        }
        let (journal, shared) = (Journal::new(journal_folder, origin.boot_id), shared.clone());
        let mut spool = Self { shared, folder: folder.clone(), origin, archive, journal, journalled: 0, lost, _locks };
        spool.sweep(Time::EARLIEST);
        spent.iter().for_each(|path| archive::remove(path));
        Ok(spool)
    }

    fn has_work(&self, state: &State) -> bool {
        state.is_ending
            || state.outbox.made() > self.journalled
            || state.outbox.is_loan_repaid()
            || state.talk.is_some() && self.archive.can_lend()
    }

    /// Returns once the node has ended, with all that the server lacks in the archive.
    pub(super) fn keep(mut self) {
        let (shared, mut next_sweep) = (self.shared.clone(), steady_now() + SWEEP_PERIOD);
        loop {
            let mut state = shared.lock();
            shared.changed.wait_while_for(&mut state, |state| !self.has_work(state), next_sweep.since(steady_now()));
            let (is_ending, is_connected) = (state.is_ending, state.talk.is_some());
            let (new, is_repaid) = (state.outbox.copies(self.journalled..), state.outbox.end_loan());
            self.journalled = state.outbox.made();
            drop(state);

            if let Err(error) = self.journal.append(&new) {
                shared.lock().set_trouble(Trouble::Disk, Some(failure(&self.journal.path, &error)));
            }
            if is_repaid {
                self.archive.settle();
            }
            if is_ending {
                return self.end();
            }
            if steady_now() >= next_sweep {
                self.sweep(steady_now() - OVERDUE);
                next_sweep = steady_now() + SWEEP_PERIOD;
            }
            let loan = is_connected.then(|| self.archive.lend()).flatten();
            let mut state = shared.lock();
            loan.into_iter().for_each(|(origin, reports)| state.outbox.borrow(origin, reports));
            self.count(&mut state);
        }
    }

    fn count(&mut self, state: &mut State) {
        state.archived = self.archive.reports();
        if let lost @ 1.. = self.archive.take_lost() {
            tracing::warn!("{}: the spool is full or damaged, and has lost {lost} reports", self.origin.node);
            state.add_lost(lost);
        }
        self.shared.changed.notify_all();
    }

    fn sweep(&mut self, before: Time) {
        let archived = self.archive_older(before).map_err(|error| failure(&self.folder, &error));
        let mut written = archived.clone().map(drop);
        if archived == Ok(true) || self.journal.needs_rewriting() {
            written = written.and(self.rewrite_journal().map_err(|error| failure(&self.journal.path, &error)));
        }
        let shared = self.shared.clone();
        let mut state = shared.lock();
        state.set_trouble(Trouble::Disk, written.err());
        self.count(&mut state);
        let lost = state.lost();
        drop(state);
        if lost != self.lost && fs::write(self.folder.join(LOST_FILE), format!("{lost}\n")).is_ok() {
            self.lost = lost;
        }
    }

    /// Says whether there were any.
    fn archive_older(&mut self, time: Time) -> io::Result<bool> {
        let shared = self.shared.clone();
        let mut reports = shared.lock().outbox.copies(0..);
        reports.retain(|report| Time::from_nanos(report.time_ns) < time);
        let mut rest = &reports[..];
        while !rest.is_empty() {
            let (stored, later) = rest.split_at(self.archive.append(&self.origin, rest)?);
            let mut state = shared.lock();
            stored.iter().for_each(|report| state.outbox.forget(report.sequence));
            self.count(&mut state);
            rest = later;
        }
        Ok(!reports.is_empty())
    }

    fn rewrite_journal(&mut self) -> io::Result<()> {
        let state = self.shared.lock();
        let (reports, bookmark) = (state.outbox.copies(0..), state.bookmark.clone());
        self.journalled = state.outbox.made();
        drop(state);
        self.journal.rewrite(&Origin { bookmark, ..self.origin.clone() }, &reports)
    }

    /// The journal stays only if it has something to say to the next run.
    fn end(mut self) {
        self.sweep(Time::from_nanos(i64::MAX));
        let state = self.shared.lock();
        if state.outbox.held() == 0 && state.bookmark.is_none() {
            archive::remove(&self.journal.path);
        }
    }
}
