//! The reports that the server has yet to acknowledge, and which of them to send next.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tyto_common::report::Report;
use tyto_common::time::Time;
use tyto_proto::v1;

/// Over five hours of bearings. Past it, the oldest are dropped.
const CAPACITY: usize = 100_000;
/// A report is live while it is this young: the server's tracker can still use it.
const LIVE_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Outbox {
    waiting: BTreeMap<u64, v1::Report>,
    next_sequence: u64,
    /// This and every later report has yet to be sent on the present connection.
    unsent: u64,
    /// And so have these, which are older than the connection.
    backlog: Range<u64>,
    dropped: u64,
}

impl Outbox {
    pub(super) fn push(&mut self, report: &Report) {
        self.waiting.insert(self.next_sequence, v1::Report::new(self.next_sequence, report.time, &report.content));
        self.next_sequence += 1;
        if self.waiting.len() > CAPACITY {
            self.waiting.pop_first();
            self.dropped += 1;
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether a few more reports are sure to drop none.
    pub(super) fn has_room(&self) -> bool {
        self.waiting.len() < CAPACITY - 1000
    }

    /// How many have been dropped since the last call.
    pub(super) fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.dropped)
    }

    /// A new connection has begun, on which everything must be sent again.
    pub(super) fn rewind(&mut self, now: Time) {
        let last_old = self.waiting.values().rfind(|report| Time::from_nanos(report.time_ns) + LIVE_FOR < now);
        self.unsent = last_old.map_or(0, |report| report.sequence + 1);
        self.backlog = 0..self.unsent;
    }

    /// At most `most` reports to send now: the live ones, and then up to `most_old` of the backlog.
    pub(super) fn take(&mut self, most: usize, most_old: usize) -> Vec<v1::Report> {
        let copies = |range, count| self.waiting.range(range).take(count).map(|(_, report)| v1::Report::clone(report));
        let mut batch: Vec<_> = copies(self.unsent..u64::MAX, most).collect();
        let old: Vec<_> = copies(self.backlog.clone(), most_old.min(most - batch.len())).collect();
        self.unsent = batch.last().map_or(self.unsent, |last| last.sequence + 1);
        self.backlog.start = old.last().map_or(self.backlog.start, |last| last.sequence + 1);
        batch.extend(old);
        batch
    }

    pub(super) fn acknowledge(&mut self, v1::SequenceRange { first, last }: v1::SequenceRange) {
        if first <= last {
            self.waiting.extract_if(first..=last, |_, _| true).for_each(drop);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tyto_common::report::Content;

    use super::*;

    fn push(outbox: &mut Outbox, time_s: f64) {
        outbox.push(&Report { node: "n".into(), time: Time::from_seconds(time_s), content: Content::Offline });
    }

    fn sequences(reports: Vec<v1::Report>) -> Vec<u64> {
        reports.iter().map(|report| report.sequence).collect()
    }

    #[test]
    fn after_an_outage_live_reports_go_first() {
        let mut outbox = Outbox::default();
        (0..6).for_each(|second| push(&mut outbox, second.into()));
        outbox.rewind(Time::from_seconds(5.5));
        assert_eq!(sequences(outbox.take(10, 2)), [4, 5, 0, 1]);
        push(&mut outbox, 6.0);
        assert_eq!(sequences(outbox.take(10, 5)), [6, 2, 3]);
    }

    #[test]
    fn past_its_capacity_the_oldest_are_dropped_and_counted() {
        let mut outbox = Outbox::default();
        (0..CAPACITY + 3).for_each(|_| push(&mut outbox, 0.0));
        assert_eq!((outbox.take_dropped(), sequences(outbox.take(1, 0))), (3, vec![3]));
    }

    proptest! {
        #[test]
        fn every_report_arrives_whatever_the_link_loses(steps in prop::collection::vec(0..4u8, 0..200)) {
            let (mut outbox, mut arrived) = (Outbox::default(), Vec::new());
            let mut deliver = |outbox: &mut Outbox| for sequence in sequences(outbox.take(3, 2)) {
                arrived.push(sequence);
                outbox.acknowledge(v1::SequenceRange { first: sequence, last: sequence });
            };
            for (second, step) in (0..).map(f64::from).zip(steps) {
                match step {
                    0 => deliver(&mut outbox),
                    1 => {
                        outbox.take(3, 2);
                        outbox.rewind(Time::from_seconds(second));
                    }
                    _ => push(&mut outbox, second),
                }
            }
            (0..200).for_each(|_| deliver(&mut outbox));
            arrived.sort_unstable();
            prop_assert!(outbox.is_empty());
            prop_assert_eq!(arrived, Vec::from_iter(0..outbox.next_sequence));
        }
    }
}
