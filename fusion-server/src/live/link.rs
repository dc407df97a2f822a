//! What the server makes of one node's messages. It does no I/O and reads no clock.

use std::collections::BTreeMap;
use std::time::Duration;

use rangemap::RangeInclusiveSet;
use tyto_common::report::{Content, Name, REPORT_PERIOD, Report};
use tyto_common::site::Corrections;
use tyto_common::time::Time;
use tyto_engine::{MAX_LATENESS, Refusal};
use tyto_proto::v1::{self, NodeStatus};

use super::board::{Concern, Standing};
use super::workers::DELAY;

/// A node whose reports stop for this long is no longer listening.
const STALLED: Duration = Duration::from_secs(1);
/// A connection that has carried nothing for this long gives way to another boot of its node.
const ABANDONED: Duration = Duration::from_secs(3);
/// No sound has been heard further in the future than this.
const MAX_AHEAD: Duration = Duration::from_secs(2);
/// A clock that is further off than this draws a notice.
const CLOCK_TOLERANCE_S: f64 = 1.0;
/// A problem that has not come again for this long is over.
const PROBLEM_LASTS: Duration = Duration::from_secs(10);
/// A boot's sequence numbers are remembered in at most so many runs; the lowest go first.
const MAX_RUNS: usize = 1000;

/// What follows from a message or from the passing of time. The caller passes it on, and empties it.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) reports: Vec<Report>,
    pub(super) status: Option<NodeStatus>,
    /// Those that have begun, and with `None` those that are over.
    pub(super) problems: Vec<(Concern, Option<String>)>,
}

/// One node, across its connections.
pub(super) struct Link {
    node: Name,
    standing: Standing,
    boot_id: u64,
    /// Counts its connections. Only the last may speak.
    turn: u64,
    status: NodeStatus,
    last_message: Time,
    /// The time of the newest report, and when it came.
    newest: (Time, Time),
    received: RangeInclusiveSet<u64>,
    unacknowledged: RangeInclusiveSet<u64>,
    notices: Vec<String>,
    /// When each was last seen.
    problems: BTreeMap<Concern, Time>,
}

impl Link {
    pub(super) fn new(node: Name, standing: Standing) -> Self {
        Self {
            node,
            standing,
            boot_id: 0,
            turn: 0,
            status: NodeStatus::Offline,
            last_message: Time::EARLIEST,
            newest: (Time::EARLIEST, Time::EARLIEST),
            received: RangeInclusiveSet::new(),
            unacknowledged: RangeInclusiveSet::new(),
            notices: Vec::new(),
            problems: BTreeMap::new(),
        }
    }

    pub(super) fn turn(&self) -> u64 {
        self.turn
    }

    pub(super) fn is_listed(&self) -> bool {
        self.standing != Standing::Unlisted
    }

    /// Gives a new connection its turn, unless another boot of the node is live.
    pub(super) fn open(&mut self, boot_id: u64, now: Time, outcome: &mut Outcome) -> Option<u64> {
        if boot_id != self.boot_id {
            if self.status != NodeStatus::Offline && now < self.last_message + ABANDONED {
                return None;
            }
            self.received.clear();
            self.unacknowledged.clear();
        }
        self.close(outcome);
        (self.boot_id, self.last_message) = (boot_id, now);
        self.set_status(NodeStatus::Deaf, outcome);
        self.turn += 1;
        Some(self.turn)
    }

    pub(super) fn close(&mut self, outcome: &mut Outcome) {
        self.stop_listening(outcome);
        self.set_status(NodeStatus::Offline, outcome);
        outcome.problems.extend(std::mem::take(&mut self.problems).into_keys().map(|concern| (concern, None)));
    }

    fn set_status(&mut self, status: NodeStatus, outcome: &mut Outcome) {
        if std::mem::replace(&mut self.status, status) != status {
            outcome.status = Some(status);
        }
    }

    /// Says `Offline` for a node that could not, or its silence would count against every source near it.
    fn stop_listening(&mut self, outcome: &mut Outcome) {
        if self.status == NodeStatus::Listening {
            let time = self.newest.0 + REPORT_PERIOD / 2;
            outcome.reports.push(Report { node: self.node.clone(), time, content: Content::Offline });
            self.set_status(NodeStatus::Deaf, outcome);
        }
    }

    /// A problem is put into words only when it begins.
    fn raise(&mut self, concern: Concern, outcome: &mut Outcome, words: impl FnOnce() -> String) {
        if self.problems.insert(concern, self.last_message).is_none() {
            let words = words();
            self.notices.push(words.clone());
            outcome.problems.push((concern, Some(words)));
        }
    }

    /// Known faults are taken out first, and only then is a time judged.
    pub(super) fn take(&mut self, batch: v1::Batch, now: Time, corrections: &Corrections, outcome: &mut Outcome) {
        let corrected = |mut report| {
            corrections.apply(&mut report);
            report
        };
        self.last_message = now;
        if !self.is_listed() {
            self.raise(Concern::Placement, outcome, || format!("unknown node: {}", Refusal::UnknownNode));
        }
        let sent =
            |time_ns| Report { node: self.node.clone(), time: Time::from_nanos(time_ns), content: Content::Offline };
        let ahead_s = batch.sent_time_ns.map_or(0.0, |time_ns| corrected(sent(time_ns)).time.seconds_since(now));
        if ahead_s > CLOCK_TOLERANCE_S {
            self.raise(Concern::Clock, outcome, || format!("its clock is {ahead_s:.1} s ahead of the server's"));
        } else if ahead_s < -CLOCK_TOLERANCE_S {
            let words = || format!("its clock is {:.1} s behind the server's, or its link is that slow", -ahead_s);
            self.raise(Concern::Clock, outcome, words);
        }
        for report in batch.reports {
            let sequence = report.sequence;
            self.unacknowledged.insert(sequence..=sequence);
            if self.received.contains(&sequence) {
                continue;
            }
            self.received.insert(sequence..=sequence);
            match report.checked(&self.node).and_then(|report| not_ahead(corrected(report), now)) {
                Ok(report) => self.pass_on(report, now, outcome),
                Err(cause) => self.raise(Concern::BadReport, outcome, || format!("a report is not used: {cause}")),
            }
        }
        while self.received.len() > MAX_RUNS
            && let Some(lowest) = self.received.first().cloned()
        {
            self.received.remove(lowest);
        }
    }

    fn pass_on(&mut self, report: Report, now: Time, outcome: &mut Outcome) {
        let has_bearings = matches!(&report.content, Content::Bearings(bearings) if !bearings.is_empty());
        if has_bearings && self.standing == Standing::WithoutHeading {
            self.raise(Concern::Placement, outcome, || Refusal::NoHeading.to_string());
        }
        let is_offline = report.content == Content::Offline;
        if report.time + MAX_LATENESS + DELAY < now {
            let age_s = now.seconds_since(report.time);
            self.raise(Concern::Lateness, outcome, || format!("a report {age_s:.1} s old is too late for tracking"));
        } else if report.time >= self.newest.0 {
            self.newest = (report.time, now);
            self.set_status(if is_offline { NodeStatus::Deaf } else { NodeStatus::Listening }, outcome);
        }
        if self.is_listed() {
            outcome.reports.push(report);
        }
    }

    /// Call it about once a second. Gives what the node should be told, if anything.
    pub(super) fn tick(&mut self, now: Time, outcome: &mut Outcome) -> Option<v1::ServerMessage> {
        if now >= self.newest.1 + STALLED {
            self.stop_listening(outcome);
        }
        let over = self.problems.extract_if(.., |_, seen| now > *seen + PROBLEM_LASTS);
        outcome.problems.extend(over.map(|(concern, _)| (concern, None)));
        let acknowledged = std::mem::take(&mut self.unacknowledged).into_iter();
        let message = v1::ServerMessage {
            acknowledged: acknowledged.map(|run| v1::SequenceRange { first: *run.start(), last: *run.end() }).collect(),
            notices: std::mem::take(&mut self.notices),
            ..Default::default()
        };
        (message != v1::ServerMessage::default()).then_some(message)
    }
}

fn not_ahead(report: Report, now: Time) -> Result<Report, String> {
    if report.time > now + MAX_AHEAD {
        return Err(format!("its time is impossible, being {:.1} s in the future", report.time.seconds_since(now)));
    }
    Ok(report)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(seconds: f64) -> Time {
        Time::from_seconds(1000.0 + seconds)
    }

    fn opened() -> Link {
        let mut link = Link::new("gate".into(), Standing::Complete);
        link.open(1, at(0.0), &mut Outcome::default());
        link
    }

    fn hear(link: &mut Link, sequence: u64, time_s: f64, now_s: f64) -> Outcome {
        let reports = vec![v1::Report::new(sequence, at(time_s), &Content::Bearings(Vec::new()))];
        let mut outcome = Outcome::default();
        link.take(v1::Batch { reports, ..Default::default() }, at(now_s), &Corrections::default(), &mut outcome);
        outcome
    }

    #[test]
    fn a_second_boot_is_refused_only_while_the_first_is_live() {
        let (mut link, outcome) = (opened(), &mut Outcome::default());
        hear(&mut link, 0, 1.0, 1.0);
        assert_eq!(link.open(2, at(2.0), outcome), None);
        assert_eq!(link.open(1, at(2.0), outcome), Some(2));
        assert_eq!(link.open(2, at(6.0), outcome), Some(3));
        assert_eq!(hear(&mut link, 0, 6.0, 6.0).reports.len(), 1);
    }

    #[test]
    fn a_node_whose_reports_stop_goes_offline_just_after_its_last() {
        let (mut link, mut outcome) = (opened(), Outcome::default());
        assert_eq!(hear(&mut link, 0, 1.0, 1.2).status, Some(NodeStatus::Listening));
        link.tick(at(2.0), &mut outcome);
        assert!(outcome.reports.is_empty());
        link.tick(at(3.0), &mut outcome);
        assert_eq!(outcome.reports, [Report { node: "gate".into(), time: at(1.1), content: Content::Offline }]);
    }

    #[test]
    fn a_problem_is_named_once_and_then_lapses() {
        let (mut link, mut outcome) = (opened(), Outcome::default());
        let first = hear(&mut link, 0, 60.0, 0.0);
        assert!(first.reports.is_empty() && first.problems[0].1.as_ref().unwrap().contains("60.0 s in the future"));
        assert!(hear(&mut link, 1, 61.0, 1.0).problems.is_empty());
        let message = link.tick(at(12.0), &mut outcome).unwrap();
        assert_eq!((message.notices.len(), message.acknowledged), (1, vec![v1::SequenceRange { first: 0, last: 1 }]));
        assert_eq!(outcome.problems, [(Concern::BadReport, None)]);
    }

    proptest! {
        #[test]
        fn reports_in_any_order_are_used_once_and_all_acknowledged(
            sequences in prop::collection::vec(prop_oneof![0..40u64, Just(u64::MAX)], 1..100),
        ) {
            let mut link = opened();
            let used: usize = sequences.iter().map(|&sequence| hear(&mut link, sequence, 0.0, 0.0).reports.len()).sum();
            let runs = link.tick(at(0.0), &mut Outcome::default()).unwrap().acknowledged;
            let acknowledged: Vec<_> = runs.iter().flat_map(|run| run.first..=run.last).collect();
            let distinct = Vec::from_iter(std::collections::BTreeSet::from_iter(sequences));
            prop_assert_eq!((used, acknowledged), (distinct.len(), distinct));
        }
    }
}
