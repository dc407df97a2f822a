//! Which reports of one boot of a node have come, and which of those it may be told to forget.

use rangemap::RangeInclusiveSet;
use tyto_proto::v1;

use super::recorder::Commits;

/// Sequence numbers are remembered in at most so many runs; the lowest go first.
const MAX_RUNS: usize = 1000;

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) boot_id: u64,
    received: RangeInclusiveSet<u64>,
    unacknowledged: RangeInclusiveSet<u64>,
    /// These are acknowledged once the commit of this number is done.
    committing: (u64, RangeInclusiveSet<u64>),
}

fn on_the_wire(runs: &RangeInclusiveSet<u64>) -> Vec<v1::SequenceRange> {
    runs.iter().map(|run| v1::SequenceRange { first: *run.start(), last: *run.end() }).collect()
}

impl Ledger {
    pub(super) fn new(boot_id: u64) -> Self {
        Self { boot_id, ..Self::default() }
    }

    /// The sequence numbers that have come.
    pub(super) fn receipt(&self) -> Vec<v1::SequenceRange> {
        on_the_wire(&self.received)
    }

    /// Adds what the history has of this boot, so that none of it is taken twice.
    pub(super) fn recall(&mut self, receipt: &[v1::SequenceRange]) {
        self.received.extend(receipt.iter().map(|run| run.first..=run.last));
    }

    /// Whether the report is new. A new one that cannot be kept is not entered, so that it is new again the next time.
    pub(super) fn enter(&mut self, sequence: u64, can_keep: bool) -> bool {
        let is_new = !self.received.contains(&sequence);
        if can_keep || !is_new {
            for runs in [&mut self.received, &mut self.unacknowledged] {
                runs.insert(sequence..=sequence);
                if let Some(lowest) = runs.first().filter(|_| runs.len() > MAX_RUNS) {
                    runs.remove(lowest.clone());
                }
            }
        }
        is_new
    }

    /// The reports that are safe on the disk, and have not been given by this before.
    pub(super) fn acknowledge(&mut self, commits: Commits) -> Vec<v1::SequenceRange> {
        let mut stored = RangeInclusiveSet::new();
        // The newest are safe too, if nothing at all is waiting for the disk.
        for _ in 0..2 {
            if self.committing.0 <= commits.done {
                let next = (commits.needed, std::mem::take(&mut self.unacknowledged));
                stored.extend(std::mem::replace(&mut self.committing, next).1);
            }
        }
        on_the_wire(&stored)
    }

    pub(super) fn is_settled(&self) -> bool {
        self.unacknowledged.is_empty() && self.committing.1.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acknowledged(ledger: &mut Ledger, done: u64, needed: u64) -> Vec<u64> {
        ledger.acknowledge(Commits { done, needed }).iter().flat_map(|run| run.first..=run.last).collect()
    }

    #[test]
    fn a_report_is_acknowledged_only_once_it_is_stored_and_is_never_stored_twice() {
        let ledger = &mut Ledger::default();
        ledger.recall(&[v1::SequenceRange { first: 0, last: 0 }]);
        assert_eq!([0, 1].map(|sequence| ledger.enter(sequence, true)), [false, true]);
        assert!(acknowledged(ledger, 4, 5).is_empty());
        ledger.enter(2, true);
        assert!(acknowledged(ledger, 4, 6).is_empty());
        assert_eq!(acknowledged(ledger, 5, 6), [0, 1]);

        assert!(ledger.enter(3, false));
        assert_eq!(acknowledged(ledger, 6, 6), [2]);
        assert!(ledger.is_settled() && ledger.enter(3, true));
    }
}
