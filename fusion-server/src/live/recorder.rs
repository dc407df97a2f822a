//! Gathers what happens into batches, and commits them on a thread of its own. Nothing else waits for the disk.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tyto_common::program::now;
use tyto_proto::v1;

use super::Activity;
use crate::store::{Batch, Boot, Retention, Store};

const COMMIT_PERIOD: Duration = Duration::from_millis(400);
const TRIM_PERIOD: Duration = Duration::from_secs(5);
/// So much waits in memory for a disk that takes nothing.
const MAX_WAITING_BYTES: usize = 100_000_000;

#[derive(Default)]
struct Queue {
    open: Batch,
    /// The oldest first. Each stays until it is committed.
    sealed: VecDeque<Arc<Batch>>,
    sealed_bytes: usize,
    committed: u64,
}

/// Numbers of commits: what has been added so far is safe once `done` has reached what `needed` is now.
#[derive(Clone, Copy, Default)]
pub(super) struct Commits {
    pub(super) done: u64,
    pub(super) needed: u64,
}

pub(super) struct Recorder {
    store: Arc<Store>,
    queue: Mutex<Queue>,
    /// Changes with each commit.
    done: watch::Sender<u64>,
    /// When a whole network connects at once, one thread looks up receipts, not hundreds.
    lookups: tokio::sync::Mutex<()>,
}

impl Recorder {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { store, queue: Mutex::default(), done: watch::Sender::new(0), lookups: Default::default() }
    }

    /// All that one call adds is committed together.
    pub(super) fn add(&self, add: impl FnOnce(&mut Batch)) {
        add(&mut self.queue.lock().open);
    }

    /// Without room, add only what is rare and small.
    pub(super) fn has_room(&self) -> bool {
        self.queue.lock().sealed_bytes < MAX_WAITING_BYTES
    }

    pub(super) fn has_caught_up(&self) -> bool {
        self.queue.lock().sealed.len() <= 1
    }

    pub(super) fn commits(&self) -> Commits {
        let Queue { open, sealed, committed, .. } = &*self.queue.lock();
        Commits { done: *committed, needed: committed + sealed.len() as u64 + u64::from(!open.is_empty()) }
    }

    /// Waits until all that has been added is on the disk.
    pub(super) async fn flushed(&self) {
        let needed = self.commits().needed;
        // It fails only without the sender, which is ours.
        let _ = self.done.subscribe().wait_for(|&done| done >= needed).await;
    }

    /// What a boot has delivered, whether or not that has reached the disk yet.
    pub(super) async fn receipt(&self, boot: Boot) -> anyhow::Result<Vec<v1::SequenceRange>> {
        let waiting = {
            let Queue { open, sealed, .. } = &*self.queue.lock();
            open.receipt(&boot).or_else(|| sealed.iter().rev().find_map(|batch| batch.receipt(&boot)))
        };
        if let Some(runs) = waiting {
            return Ok(runs);
        }
        let (_turn, store) = (self.lookups.lock().await, self.store.clone());
        tokio::task::spawn_blocking(move || store.receipt(&boot)).await?
    }

    /// Commits what waits, in order. A batch that fails is kept for the next time.
    fn commit(&self) -> anyhow::Result<()> {
        let mut queue = self.queue.lock();
        if !queue.open.is_empty() {
            let batch = std::mem::take(&mut queue.open);
            queue.sealed_bytes += batch.bytes();
            queue.sealed.push_back(Arc::new(batch));
        }
        while let Some(batch) = queue.sealed.front().cloned() {
            drop(queue);
            self.store.write(|db| batch.write(db))?;
            queue = self.queue.lock();
            queue.sealed.pop_front();
            queue.sealed_bytes -= batch.bytes();
            queue.committed += 1;
            self.done.send_replace(queue.committed);
        }
        Ok(())
    }
}

/// Commits and trims until the recorder is dropped.
pub(super) fn keep_writing(recorder: &Weak<Recorder>, retention: Retention, activity: &Activity) {
    let (mut next_trim, mut trouble, mut has_cut_short) = (Instant::now(), None, false);
    while let Some(recorder) = recorder.upgrade() {
        let began = Instant::now();
        let mut written = recorder.commit();
        if began >= next_trim {
            let trimmed = recorder.store.trim(retention, now()).map(|trimmed| {
                next_trim = if trimmed.is_finished { began + TRIM_PERIOD } else { began };
                if let Some(time) = trimmed.cut_short.filter(|_| !has_cut_short) {
                    let days = now().seconds_since(time) / 86_400.0;
                    tracing::warn!("the history has reached --keep-gb, and so holds only about {days:.1} days");
                    has_cut_short = true;
                }
                let overgrown =
                    "Alerts and settings alone fill the history, so it keeps nothing else. Raise --keep-gb.";
                activity.set_notice("retention", trimmed.is_overgrown.then(|| overgrown.into()));
            });
            written = written.and(trimmed);
        }
        let notice = written.err().map(|error| {
            let fate = match recorder.has_room() {
                true => "What happens waits in memory, and is stored once the disk takes it.",
                false => "New tracks and events are not being kept, and nodes hold on to their reports.",
            };
            format!("The history cannot be written: {error}. Tracking and alerts go on. {fate}")
        });
        if notice != trouble {
            match &notice {
                Some(notice) => tracing::error!("{notice}"),
                None => tracing::info!("the history is being written again"),
            }
            activity.set_notice("history", notice.clone());
            trouble = notice;
        }
        drop(recorder);
        std::thread::sleep(COMMIT_PERIOD.saturating_sub(began.elapsed()));
    }
}
