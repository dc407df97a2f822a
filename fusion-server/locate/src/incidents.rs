//! The sounds that the locator believes in, published or not.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tyto_common::event::Event;
use tyto_common::report::Label;
use tyto_common::time::Time;

use crate::arrival::Arrival;
use crate::fit::Fit;
use crate::history::MEMORY;
use crate::place::Placement;

/// How many of its latest incidents a node remembers, for late onsets, repeats and echoes.
const PER_NODE: usize = 64;

/// Counts up, so that a later incident has a greater key.
pub(crate) type Key = u64;

/// A source that the search has fitted to the onsets that agree with it.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub fit: Fit,
    pub arrivals: Vec<Arrival>,
    /// At 1 m.
    pub level_db: Option<f64>,
    /// The node nearest to it, whose neighbours are asked.
    pub hub: usize,
    /// The log odds that there was such a sound.
    pub score: f64,
    /// By how many its measured values exceed its unknowns.
    pub redundancy: isize,
    /// How many listening nodes it has yet to reach.
    pub awaited: usize,
}

/// What readers have been told about one sound.
#[derive(Default)]
pub(crate) struct Record {
    /// The latest revision.
    pub event: Option<Event>,
    /// The arrivals that were last placed, and what came of it.
    pub placed: Vec<Arrival>,
    pub placement: Option<Placement>,
    /// By node, kept here since a node forgets them sooner.
    pub labels: BTreeMap<usize, Vec<Label>>,
    /// Whether the clocks and the roughness have learnt from it.
    pub learnt: bool,
}

pub(crate) struct Incident {
    pub candidate: Candidate,
    pub record: Record,
    pub created: Time,
}

#[derive(Default)]
pub(crate) struct Incidents {
    all: BTreeMap<Key, Incident>,
    by_node: Vec<VecDeque<Key>>,
    next: Key,
    /// Those that the next step must look at again.
    pub open: BTreeSet<Key>,
    /// The records of those that have been dropped in this step.
    pub dropped: Vec<Record>,
}

impl Incidents {
    pub(crate) fn make_room(&mut self, nodes: usize) {
        self.by_node.resize(nodes, VecDeque::new());
    }

    pub(crate) fn get(&self, key: Key) -> Option<&Incident> {
        self.all.get(&key)
    }

    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut Incident> {
        self.all.get_mut(&key)
    }

    pub(crate) fn insert(&mut self, incident: Incident) -> Key {
        self.next += 1;
        self.all.insert(self.next, incident);
        self.open.insert(self.next);
        self.next
    }

    pub(crate) fn remove(&mut self, key: Key) -> Option<Incident> {
        self.open.remove(&key);
        self.all.remove(&key)
    }

    /// Makes an incident known at a node.
    pub(crate) fn announce(&mut self, key: Key, node: usize) {
        let keys = &mut self.by_node[node];
        if !keys.contains(&key) {
            keys.retain(|key| self.all.contains_key(key));
            keys.push_front(key);
            keys.truncate(PER_NODE);
        }
    }

    /// The keys of the incidents known at a node, some of which may have ended.
    pub(crate) fn keys_at(&self, node: usize) -> impl Iterator<Item = Key> {
        self.by_node[node].iter().copied()
    }

    /// The incidents known at a node, latest first.
    pub(crate) fn at(&self, node: usize) -> impl Iterator<Item = (Key, &Incident)> {
        self.by_node[node].iter().filter_map(|&key| Some((key, self.all.get(&key)?)))
    }

    pub(crate) fn forget_old(&mut self, now: Time) {
        while let Some((&key, _)) = self.all.first_key_value().filter(|(_, oldest)| oldest.created + MEMORY < now) {
            self.remove(key);
        }
    }
}
