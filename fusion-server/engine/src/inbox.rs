//! Holds reports until their step, and hands them over in an order that does not depend on how they came.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use tyto_common::report::{Content, REPORT_PERIOD};
use tyto_common::time::Time;

/// The most reports that one node may have waiting: over three minutes' worth at the usual rate.
pub(crate) const MOST_WAITING: usize = 1000;

pub(crate) struct Entry {
    pub node: usize,
    pub time: Time,
    pub content: Content,
}

impl Entry {
    fn order(&self, other: &Entry) -> Ordering {
        // Where one recording ends as the next begins, the node goes on listening.
        let rank = |entry: &Entry| match &entry.content {
            Content::Offline => (0, 0),
            Content::Labels { sound, .. } => (1, *sound),
            Content::Onset(_) => (2, 0),
            Content::Bearings(bearings) => {
                (3, bearings.first().map_or(0, |first| first.direction.azimuth.degrees().to_bits()))
            }
        };
        (self.node, self.time).cmp(&(other.node, other.time)).then_with(|| rank(self).cmp(&rank(other)))
    }
}

#[derive(Default)]
pub(crate) struct Inbox {
    by_step: BTreeMap<Time, Vec<Entry>>,
    waiting: Vec<usize>,
    /// Whether each node has sent anything since it last went offline.
    listening: Vec<bool>,
}

impl Inbox {
    /// `moves` gives each old node's new index among `nodes`, if it is still there.
    pub(crate) fn renumber(&mut self, moves: &[Option<usize>], nodes: usize) {
        let (mut waiting, mut listening) = (vec![0; nodes], vec![false; nodes]);
        for (old, &new) in moves.iter().enumerate() {
            if let Some(new) = new {
                (waiting[new], listening[new]) = (self.waiting[old], self.listening[old]);
            }
        }
        (self.waiting, self.listening) = (waiting, listening);
        for entries in self.by_step.values_mut() {
            entries.retain_mut(|entry| moves[entry.node].inspect(|&new| entry.node = new).is_some());
        }
    }

    /// Returns false if the node has too many waiting.
    pub(crate) fn push(&mut self, mut entry: Entry) -> bool {
        // A file holds no other empty reports than these, so a replay sees just what the live run saw.
        if self.listening[entry.node] && matches!(&entry.content, Content::Bearings(all) if all.is_empty()) {
            return true;
        }
        if self.waiting[entry.node] >= MOST_WAITING {
            return false;
        }
        self.listening[entry.node] = entry.content != Content::Offline;
        if let Content::Bearings(bearings) = &mut entry.content {
            bearings.sort_by(|a, b| a.direction.azimuth.degrees().total_cmp(&b.direction.azimuth.degrees()));
        }
        self.waiting[entry.node] += 1;
        self.by_step.entry(entry.time.ceil_to(REPORT_PERIOD)).or_default().push(entry);
        true
    }

    /// The first step that has something waiting.
    pub(crate) fn first_step(&self) -> Option<Time> {
        self.by_step.keys().next().copied()
    }

    /// Everything up to the step at `now`, by node and then time.
    pub(crate) fn take(&mut self, now: Time) -> Vec<Entry> {
        let mut entries = self.by_step.remove(&now).unwrap_or_default();
        while let Some(late) = self.by_step.first_entry().filter(|first| *first.key() < now) {
            entries.append(&mut late.remove());
        }
        entries.sort_unstable_by(Entry::order);
        entries.iter().for_each(|entry| self.waiting[entry.node] -= 1);
        entries
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_report_comes_once_in_order_and_never_early(
            arrivals in prop::collection::btree_set((0..4usize, 0..2000i64), 0..40).prop_map(Vec::from_iter).prop_shuffle(),
            per_step in 1..20usize,
        ) {
            let (mut inbox, mut waiting, mut now) = (Inbox::default(), Vec::new(), Time::ZERO);
            inbox.renumber(&[], 4);
            let mut lots = arrivals.chunks(per_step);
            while lots.len() > 0 || !waiting.is_empty() {
                for &(node, time_ms) in lots.next().unwrap_or_default() {
                    let time = Time::from_nanos(time_ms * 1_000_000);
                    assert!(inbox.push(Entry { node, time, content: Content::Offline }));
                    waiting.push((node, time));
                }
                now = now + REPORT_PERIOD;
                waiting.sort_unstable();
                let due = Vec::from_iter(waiting.extract_if(.., |(_, time)| *time <= now));
                prop_assert_eq!(Vec::from_iter(inbox.take(now).iter().map(|entry| (entry.node, entry.time))), due);
            }
            prop_assert_eq!((inbox.first_step(), inbox.waiting), (None, vec![0; 4]));
        }
    }
}
