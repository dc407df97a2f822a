//! The reports in memory that the server has yet to acknowledge, and which of them to send next.

use std::collections::BTreeMap;
use std::ops::{Range, RangeFrom};
use std::time::Duration;

use tyto_common::time::Time;
use tyto_proto::v1;

use super::spool::Origin;

/// Over five hours of bearings. Past it, the oldest are dropped.
const CAPACITY: usize = 100_000;
/// A report is live while it is this young: the server's tracker can still use it.
const LIVE_FOR: Duration = Duration::from_secs(2);

type Reports = BTreeMap<u64, v1::Report>;

/// One file of the spool, while it is being sent.
struct Loan {
    origin: Origin,
    waiting: Reports,
    /// These have yet to be sent on the present connection.
    unsent: Range<u64>,
}

#[derive(Default)]
pub(super) struct Outbox {
    boot_id: u64,
    waiting: Reports,
    next_sequence: u64,
    /// These have yet to be sent on the present connection: the live ones, and those older than it.
    unsent: Range<u64>,
    backlog: Range<u64>,
    loan: Option<Loan>,
}

/// Copies the first of the `unsent`, which then are so no longer.
fn take(reports: &Reports, unsent: &mut Range<u64>, most: usize) -> Vec<v1::Report> {
    let batch = Vec::from_iter(reports.range(unsent.clone()).take(most).map(|(_, report)| report.clone()));
    unsent.start = batch.last().map_or(unsent.start, |last| last.sequence + 1);
    batch
}

impl Outbox {
    pub(super) fn new(boot_id: u64) -> Self {
        Self { boot_id, unsent: 0..u64::MAX, ..Self::default() }
    }

    /// Numbers the report. Says whether the oldest was dropped for it.
    pub(super) fn push(&mut self, report: v1::Report) -> bool {
        self.waiting.insert(self.next_sequence, v1::Report { sequence: self.next_sequence, ..report });
        self.next_sequence += 1;
        self.waiting.len() > CAPACITY && self.waiting.pop_first().is_some()
    }

    /// How many have ever been pushed.
    pub(super) fn made(&self) -> u64 {
        self.next_sequence
    }

    /// How many it holds, the spool's aside.
    pub(super) fn held(&self) -> u64 {
        self.waiting.len() as u64
    }

    /// Whether a few more reports are sure to drop none.
    pub(super) fn has_room(&self) -> bool {
        self.waiting.len() < CAPACITY - 1000
    }

    pub(super) fn copies(&self, sequences: RangeFrom<u64>) -> Vec<v1::Report> {
        take(&self.waiting, &mut (sequences.start..u64::MAX), usize::MAX)
    }

    /// The spool has this one now.
    pub(super) fn forget(&mut self, sequence: u64) {
        self.waiting.remove(&sequence);
    }

    /// Takes reports from the spool to send.
    pub(super) fn borrow(&mut self, origin: Origin, reports: Vec<v1::Report>) {
        let numbered = reports.into_iter().filter(|report| report.sequence < u64::MAX).map(|it| (it.sequence, it));
        self.loan = Some(Loan { origin, waiting: numbered.collect(), unsent: 0..u64::MAX });
    }

    pub(super) fn is_loan_repaid(&self) -> bool {
        self.loan.as_ref().is_some_and(|loan| loan.waiting.is_empty())
    }

    /// Ends the loan if the server has it all, and says whether it did.
    pub(super) fn end_loan(&mut self) -> bool {
        self.loan.take_if(|loan| loan.waiting.is_empty()).is_some()
    }

    /// A new connection has begun, on which everything must be sent again.
    pub(super) fn rewind(&mut self, now: Time) {
        let last_old = self.waiting.values().rfind(|report| Time::from_nanos(report.time_ns) + LIVE_FOR < now);
        self.unsent.start = last_old.map_or(0, |report| report.sequence + 1);
        self.backlog = 0..self.unsent.start;
        self.loan.iter_mut().for_each(|loan| loan.unsent.start = 0);
    }

    /// Whether the live reports that have yet to be sent should wait no longer for more.
    pub(super) fn has_gathered(&self, gather: Duration) -> bool {
        self.waiting.range(self.unsent.clone()).zip(1..).any(|((_, report), count)| report.ends_batch(count, gather))
    }

    pub(super) fn take_live(&mut self, most: usize) -> Vec<v1::Report> {
        take(&self.waiting, &mut self.unsent, most)
    }

    /// Some of the backlog, with the run that made it unless that is this one.
    pub(super) fn take_old(&mut self, most: usize) -> (Vec<v1::Report>, Option<&Origin>) {
        let own = take(&self.waiting, &mut self.backlog, most);
        match self.loan.as_mut().filter(|_| own.is_empty()) {
            Some(Loan { origin, waiting, unsent }) => {
                (take(waiting, unsent, most), Some(&*origin).filter(|origin| origin.boot_id != self.boot_id))
            }
            None => (own, None),
        }
    }

    /// `None` stands for this run's boot.
    pub(super) fn acknowledge(&mut self, boot_id: Option<u64>, v1::SequenceRange { first, last }: v1::SequenceRange) {
        let lent = self.loan.as_mut().map(|loan| (loan.origin.boot_id, &mut loan.waiting));
        for (made_by, reports) in lent.into_iter().chain([(self.boot_id, &mut self.waiting)]) {
            if made_by == boot_id.unwrap_or(self.boot_id) && first <= last {
                reports.extract_if(first..=last, |_, _| true).for_each(drop);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tyto_common::report::Content;

    use super::*;

    fn report(sequence: u64, time_s: f64) -> v1::Report {
        v1::Report::new(sequence, Time::from_seconds(time_s), &Content::Offline)
    }

    fn sequences(reports: Vec<v1::Report>) -> Vec<u64> {
        reports.iter().map(|report| report.sequence).collect()
    }

    #[test]
    fn after_an_outage_only_the_last_two_seconds_are_live() {
        let mut outbox = Outbox::new(1);
        (0..6).for_each(|second| _ = outbox.push(report(0, second.into())));
        outbox.rewind(Time::from_seconds(5.5));
        assert_eq!([outbox.take_live(10), outbox.take_old(2).0].map(sequences), [vec![4, 5], vec![0, 1]]);
        outbox.push(report(0, 6.0));
        assert_eq!([outbox.take_live(10), outbox.take_old(5).0].map(sequences), [vec![6], vec![2, 3]]);
    }

    #[test]
    fn past_its_capacity_the_oldest_are_dropped() {
        let mut outbox = Outbox::new(1);
        let dropped = (0..CAPACITY + 3).filter(|_| outbox.push(report(0, 0.0))).count();
        assert_eq!((dropped, sequences(outbox.take_live(1))), (3, vec![3]));
    }

    proptest! {
        #[test]
        fn every_report_of_each_boot_arrives_whatever_the_link_loses(steps in prop::collection::vec(0..4u8, 0..200)) {
            let (mut outbox, mut arrived) = (Outbox::new(1), Vec::new());
            outbox.borrow(Origin { boot_id: 2, ..Origin::default() }, (0..20).map(|it| report(it, 0.0)).collect());
            let mut deliver = |outbox: &mut Outbox| {
                let (old, origin) = outbox.take_old(2);
                for (boot_id, reports) in [(origin.map(|it| it.boot_id), old), (None, outbox.take_live(3))] {
                    for sequence in sequences(reports) {
                        arrived.push((boot_id, sequence));
                        outbox.acknowledge(boot_id, v1::SequenceRange { first: sequence, last: sequence });
                    }
                }
            };
            for (second, step) in (0..).map(f64::from).zip(steps) {
                match step {
                    0 => deliver(&mut outbox),
                    1 => {
                        outbox.take_live(3);
                        outbox.take_old(2);
                        outbox.rewind(Time::from_seconds(second));
                    }
                    _ => _ = outbox.push(report(0, second)),
                }
            }
            (0..200).for_each(|_| deliver(&mut outbox));
            arrived.sort_unstable();
            prop_assert!(outbox.held() == 0 && outbox.end_loan());
            let own = (0..outbox.made()).map(|sequence| (None, sequence));
            prop_assert_eq!(arrived, Vec::from_iter(own.chain((0..20).map(|sequence| (Some(2), sequence)))));
        }
    }
}
