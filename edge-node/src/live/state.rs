//! What a node's threads share: the one that listens, the uplink's and the spool's.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::Notify;
use tyto_common::report::{Name, Report};
use tyto_common::time::Time;
use tyto_proto::v1;

use super::bookmark::Bookmark;
use super::clips::Clips;
use super::clock::Clock;
use super::meter::Meter;
use super::outbox::Outbox;
use super::talk::Talk;

/// A loss of reports is shown for this long after the server was first told of it.
const LOSS_SHOWN_FOR: Duration = Duration::from_secs(24 * 3600);

/// The kinds of thing that a node finds wrong with itself. It has at most one of each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    #[cfg(feature = "capture")]
    Card,
    Firmware,
    Order,
    Disk,
}

pub(super) struct State {
    node: Name,
    pub(super) outbox: Outbox,
    pub(super) clock: Clock,
    pub(super) meter: Meter,
    /// Only if the owner has turned them on.
    pub(super) clips: Option<Clips>,
    /// Only while a recording is played.
    pub(super) bookmark: Option<Bookmark>,
    /// Only while there is a connection.
    pub(super) talk: Option<Talk>,
    /// How many reports the spool's archive holds.
    pub(super) archived: u64,
    pub(super) lacks_model: bool,
    /// The channels that are left out, in words.
    pub(super) channel_faults: Vec<String>,
    pub(super) is_ending: bool,
    troubles: BTreeMap<Trouble, String>,
    /// How many reports were lost, and when the server was first told.
    lost: (u64, Option<Time>),
}

/// Nobody holds the lock while waiting for the disk or the network.
pub(super) struct Shared {
    state: Mutex<State>,
    /// For the threads that block.
    pub(super) changed: Condvar,
    /// There may be something to send.
    pub(super) news: Notify,
}

impl Shared {
    pub(super) fn new(state: State) -> Self {
        Self { state: Mutex::new(state), changed: Condvar::new(), news: Notify::new() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Makes a change, and wakes whoever may be waiting for it.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        self.news.notify_one();
        result
    }
}

impl State {
    pub(super) fn new(node: Name, boot_id: u64, clock: Clock) -> Self {
        Self {
            node,
            outbox: Outbox::new(boot_id),
            clock,
            meter: Meter::default(),
            clips: None,
            bookmark: None,
            talk: None,
            archived: 0,
            lacks_model: false,
            channel_faults: Vec::new(),
            is_ending: false,
            troubles: BTreeMap::new(),
            lost: (0, None),
        }
    }

    pub(super) fn push(&mut self, report: &Report) {
        let mut report = v1::Report::new(0, report.time, &report.content);
        if self.bookmark.as_ref().is_some_and(|bookmark| bookmark.was_made_before(&report)) {
            return;
        }
        self.bookmark.iter_mut().for_each(|bookmark| bookmark.note(&report));
        self.clock.stamp(&mut report);
        if self.outbox.push(report) {
            if self.lost.0 == 0 || self.lost.1.is_some() {
                tracing::warn!("{}: too many reports wait in memory, so the oldest are dropped", self.node);
            }
            self.add_lost(1);
        }
    }

    /// The reports that the server has yet to acknowledge.
    pub(super) fn waiting(&self) -> u64 {
        self.outbox.held() + self.archived
    }

    pub(super) fn lost(&self) -> u64 {
        self.lost.0
    }

    pub(super) fn add_lost(&mut self, count: u64) {
        self.lost = (self.lost.0.saturating_add(count), None);
    }

    /// It is logged when it begins or changes, and the server is told for as long as it lasts.
    pub(super) fn set_trouble(&mut self, kind: Trouble, words: Option<String>) {
        match words {
            Some(words) if self.troubles.get(&kind) != Some(&words) => {
                tracing::warn!("{}: {words}", self.node);
                self.troubles.insert(kind, words);
            }
            Some(_) => {}
            None => drop(self.troubles.remove(&kind)),
        }
    }

    /// Call it only to tell the server.
    pub(super) fn health(&mut self, now: Time) -> v1::Health {
        if now > *self.lost.1.get_or_insert(now) + LOSS_SHOWN_FOR {
            self.lost.0 = 0;
        }
        v1::Health {
            waiting: self.waiting(),
            dropped: self.lost.0,
            lacks_model: self.lacks_model,
            troubles: self.troubles.values().chain(&self.channel_faults).cloned().collect(),
            ..self.clock.health(now)
        }
    }
}
