//! What the server makes of one node's messages. It does no I/O and reads no clock.

use std::collections::BTreeMap;
use std::time::Duration;

use tyto_common::report::{Content, Name, REPORT_PERIOD, Report};
use tyto_common::site::Node;
use tyto_common::time::Time;
use tyto_engine::{MAX_LATENESS, Refusal};
use tyto_proto::CHECK_PERIOD;
use tyto_proto::v1::{self, NodeStatus};

use super::board::Concern;
use super::health;
use super::ledger::Ledger;
use super::pace::{DELAY, Relief};
use super::recorder::Commits;

/// A node whose reports stop for this long is no longer listening.
const STALLED: Duration = Duration::from_secs(1);
/// Acknowledgements wait for an echo, and so cost no packet, if the node's last probe is more recent than this.
const PROBE_EXPECTED: Duration = CHECK_PERIOD.saturating_add(Duration::from_millis(600));
/// A connection that has carried nothing for this long gives way to another boot of its node.
const ABANDONED: Duration = Duration::from_secs(3);
/// No sound has been heard further in the future than this.
const MAX_AHEAD: Duration = Duration::from_secs(2);
/// A clock that is further off than this draws a notice.
const CLOCK_TOLERANCE_S: f64 = 1.0;
/// A problem that has not come again for this long is over.
const PROBLEM_LASTS: Duration = Duration::from_secs(10);
/// So many of a node's earlier boots may be waiting for their acknowledgements.
const MAX_EARLIER_BOOTS: usize = 1000;

/// What follows from a message or from the passing of time. The caller passes it on, and empties it.
#[derive(Default)]
pub(super) struct Outcome {
    /// The node's known faults are in them until the intake has had them.
    pub(super) reports: Vec<Report>,
    /// Each report as it came. `None` for what the server says in the node's stead.
    pub(super) sent: Vec<Option<v1::Report>>,
    /// The boot that made the reports, unless it is the present one.
    pub(super) earlier_boot: Option<u64>,
    /// The reports are to be used, but neither stored nor acknowledged.
    pub(super) is_unkept: bool,
    pub(super) status: Option<NodeStatus>,
    /// Those that have begun, and with `None` those that are over.
    pub(super) problems: Vec<(Concern, Option<String>)>,
}

/// One node, across its connections.
pub(super) struct Link {
    node: Name,
    /// Its entry in the site.
    listed: Option<Node>,
    /// Counts its connections. Only the last may speak.
    turn: u64,
    status: NodeStatus,
    last_message: Time,
    /// The time of the newest report by the node's clock, and when it came.
    newest: (Time, Time),
    ledger: Ledger,
    /// Of the boots whose reports it is handing in. The last is the one in hand.
    earlier: Vec<Ledger>,
    notices: Vec<String>,
    /// When each was last seen.
    problems: BTreeMap<Concern, Time>,
    /// The node's latest account of itself, until the next tick, and the problems in those before.
    health: Option<v1::Health>,
    admitted: BTreeMap<Concern, String>,
    /// When its last probe came, if another may, and the acknowledgements that wait for that.
    probed: Option<Time>,
    stored: Vec<v1::SequenceRange>,
    /// What it was last asked to gather.
    gather: Duration,
    relief: Relief,
}

impl Link {
    pub(super) fn new(node: Name) -> Self {
        Self {
            node,
            listed: None,
            turn: 0,
            status: NodeStatus::Offline,
            last_message: Time::EARLIEST,
            newest: (Time::EARLIEST, Time::EARLIEST),
            ledger: Ledger::default(),
            earlier: Vec::new(),
            notices: Vec::new(),
            problems: BTreeMap::new(),
            health: None,
            admitted: BTreeMap::new(),
            probed: None,
            stored: Vec::new(),
            gather: Duration::ZERO,
            relief: Relief::default(),
        }
    }

    pub(super) fn turn(&self) -> u64 {
        self.turn
    }

    pub(super) fn last_message(&self) -> Time {
        self.last_message
    }

    /// That of the boot that a batch names, if the link has it at hand.
    pub(super) fn ledger(&mut self, boot_id: Option<u64>) -> Option<&mut Ledger> {
        let mut ledgers = [&mut self.ledger].into_iter().chain(self.earlier.iter_mut().rev());
        ledgers.find(|ledger| boot_id.is_none_or(|boot_id| ledger.boot_id == boot_id))
    }

    /// Whether every report has been acknowledged.
    pub(super) fn is_settled(&self) -> bool {
        self.stored.is_empty() && self.ledger.is_settled() && self.earlier.iter().all(Ledger::is_settled)
    }

    /// Call it before a batch whose boot is not at hand. Without room for it, gives false.
    pub(super) fn add_earlier(&mut self, ledger: Ledger) -> bool {
        self.earlier.retain(|ledger| !ledger.is_settled());
        let has_room = self.earlier.len() < MAX_EARLIER_BOOTS;
        self.earlier.extend(has_room.then_some(ledger));
        has_room
    }

    pub(super) fn set_listed(&mut self, listed: Option<Node>, outcome: &mut Outcome) {
        if listed != self.listed && self.problems.remove(&Concern::Placement).is_some() {
            outcome.problems.push((Concern::Placement, None));
        }
        self.listed = listed;
    }

    /// Says whether the node should be told of it at once.
    pub(super) fn set_relief(&mut self, relief: Relief) -> bool {
        std::mem::replace(&mut self.relief, relief) != relief && relief.gather(&self.node) != self.gather
    }

    /// Gives a new connection its turn, unless another boot of the node is live.
    pub(super) fn open(&mut self, boot_id: u64, now: Time, outcome: &mut Outcome) -> Option<u64> {
        if boot_id != self.ledger.boot_id {
            if self.status != NodeStatus::Offline && now < self.last_message + ABANDONED {
                return None;
            }
            self.ledger = Ledger::new(boot_id);
        }
        self.close(outcome);
        self.earlier.clear();
        (self.probed, self.stored, self.gather) = (None, Vec::new(), Duration::ZERO);
        self.last_message = now;
        self.set_status(NodeStatus::Deaf, outcome);
        self.turn += 1;
        Some(self.turn)
    }

    pub(super) fn close(&mut self, outcome: &mut Outcome) {
        self.stop_listening(outcome);
        self.set_status(NodeStatus::Offline, outcome);
        let concerns =
            std::mem::take(&mut self.problems).into_keys().chain(std::mem::take(&mut self.admitted).into_keys());
        outcome.problems.extend(concerns.map(|concern| (concern, None)));
        self.health = None;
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
            outcome.sent.push(None);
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
    pub(super) fn take(&mut self, batch: v1::Batch, now: Time, outcome: &mut Outcome) {
        (self.last_message, self.health) = (now, batch.health.or(self.health.take()));
        if batch.probe.is_some() {
            self.probed = Some(now);
        }
        if self.listed.is_none() {
            let words = || format!("unknown node: {}, nor placed in the console", Refusal::UnknownNode);
            self.raise(Concern::Placement, outcome, words);
        }
        let ahead_s =
            batch.sent_time_ns.map_or(0.0, |sent_ns| self.corrected(Time::from_nanos(sent_ns)).seconds_since(now));
        if ahead_s > CLOCK_TOLERANCE_S {
            self.raise(Concern::Clock, outcome, || format!("its clock is {ahead_s:.1} s ahead of the server's"));
        } else if ahead_s < -CLOCK_TOLERANCE_S - self.relief.own_delay_s() {
            let words = || format!("its clock is {:.1} s behind the server's, or its link is that slow", -ahead_s);
            self.raise(Concern::Clock, outcome, words);
        }
        outcome.earlier_boot = batch.boot_id.filter(|&boot_id| boot_id != self.ledger.boot_id);
        for sent in batch.reports {
            if !self.ledger(batch.boot_id).is_some_and(|ledger| ledger.enter(sent.sequence, !outcome.is_unkept)) {
                continue;
            }
            match sent.checked(&self.node).and_then(|it| not_ahead(self.corrected(it.time), now).map(|()| it)) {
                Ok(report) => {
                    // What an earlier boot said tells nothing of how the node is now.
                    if outcome.earlier_boot.is_none() {
                        self.judge(&report, now, outcome);
                    }
                    outcome.reports.push(report);
                    outcome.sent.push(Some(sent));
                }
                Err(cause) => self.raise(Concern::BadReport, outcome, || format!("a report is not used: {cause}")),
            }
        }
    }

    fn corrected(&self, time: Time) -> Time {
        self.listed.as_ref().map_or(time, |node| node.correction.time(time))
    }

    fn judge(&mut self, report: &Report, now: Time, outcome: &mut Outcome) {
        let has_bearings = matches!(&report.content, Content::Bearings(bearings) if !bearings.is_empty());
        if has_bearings && self.listed.as_ref().is_some_and(|node| node.heading.is_none()) {
            self.raise(Concern::Placement, outcome, || Refusal::NoHeading.to_string());
        }
        let (is_offline, time) = (report.content == Content::Offline, self.corrected(report.time));
        if time + MAX_LATENESS + DELAY < now {
            let age_s = now.seconds_since(time);
            if age_s > (MAX_LATENESS + DELAY).as_secs_f64() + self.relief.own_delay_s() {
                self.raise(Concern::Lateness, outcome, || {
                    format!("a report {age_s:.1} s old is too late for tracking")
                });
            }
        } else if report.time >= self.newest.0 {
            self.newest = (report.time, now);
            self.set_status(if is_offline { NodeStatus::Deaf } else { NodeStatus::Listening }, outcome);
        }
    }

    /// Call it about once a second, and with each echo. Gives what the node should be told, if anything.
    pub(super) fn tick(
        &mut self,
        now: Time,
        commits: Commits,
        mut message: v1::ServerMessage,
        outcome: &mut Outcome,
    ) -> Option<v1::ServerMessage> {
        if now >= self.newest.1 + STALLED + self.gather {
            self.stop_listening(outcome);
        }
        let over = self.problems.extract_if(.., |_, seen| now > *seen + PROBLEM_LASTS);
        outcome.problems.extend(over.map(|(concern, _)| (concern, None)));
        for (concern, problem) in self.health.take().iter().flat_map(health::problems) {
            if self.admitted.remove(&concern) != problem {
                outcome.problems.push((concern, problem.clone()));
            }
            self.admitted.extend(problem.map(|problem| (concern, problem)));
        }
        let gather = self.relief.gather(&self.node);
        message.gather_ms =
            (std::mem::replace(&mut self.gather, gather) != gather).then_some(gather.as_millis() as u32);
        let receipt =
            |ledger: &mut Ledger| v1::Receipt { boot_id: ledger.boot_id, acknowledged: ledger.acknowledge(commits) };
        message.earlier = self.earlier.iter_mut().map(receipt).filter(|it| !it.acknowledged.is_empty()).collect();
        message.notices = std::mem::take(&mut self.notices);
        self.stored.extend(self.ledger.acknowledge(commits));
        // A node that has stopped listening may be waiting for them, to end its run.
        let can_wait =
            self.status == NodeStatus::Listening && self.probed.is_some_and(|probed| now < probed + PROBE_EXPECTED);
        if !can_wait || message != v1::ServerMessage::default() {
            message.acknowledged = std::mem::take(&mut self.stored);
        }
        (message != v1::ServerMessage::default()).then_some(message)
    }

    /// The node has sent its last, so nothing waits for a probe.
    pub(super) fn finish(&mut self) {
        self.probed = None;
    }
}

fn not_ahead(time: Time, now: Time) -> Result<(), String> {
    if time > now + MAX_AHEAD {
        return Err(format!("its time is impossible, being {:.1} s in the future", time.seconds_since(now)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(seconds: f64) -> Time {
        Time::from_seconds(1000.0 + seconds)
    }

    fn opened() -> Link {
        let mut link = Link::new("gate".into());
        link.set_listed(Some(Node::default()), &mut Outcome::default());
        link.open(1, at(0.0), &mut Outcome::default());
        link
    }

    fn hear(link: &mut Link, sequence: u64, time_s: f64, now_s: f64) -> Outcome {
        let reports = vec![v1::Report::new(sequence, at(time_s), &Content::Bearings(Vec::new()))];
        let mut outcome = Outcome::default();
        link.take(v1::Batch { reports, ..Default::default() }, at(now_s), &mut outcome);
        outcome
    }

    fn tick(link: &mut Link, now_s: f64, outcome: &mut Outcome) -> Option<v1::ServerMessage> {
        link.tick(at(now_s), Commits::default(), v1::ServerMessage::default(), outcome)
    }

    #[test]
    fn acknowledgements_ride_on_an_echo_unless_the_probes_stop() {
        let (mut link, outcome) = (opened(), &mut Outcome::default());
        link.take(v1::Batch { probe: Some(0), ..Default::default() }, at(0.0), outcome);
        hear(&mut link, 0, 0.2, 0.2);
        assert_eq!(tick(&mut link, 1.0, outcome), None);
        let echo = v1::ServerMessage { echo: Some(v1::Echo::default()), ..Default::default() };
        let message = link.tick(at(1.1), Commits::default(), echo, outcome).unwrap();
        assert_eq!(message.acknowledged, [v1::SequenceRange { first: 0, last: 0 }]);
        hear(&mut link, 1, 1.2, 1.2);
        assert_eq!([2.0, 3.0].map(|now_s| tick(&mut link, now_s, outcome).is_some()), [false, true]);
    }

    #[test]
    fn under_overload_a_node_is_asked_to_gather_and_is_not_blamed_for_lateness() {
        let (mut link, outcome) = (opened(), &mut Outcome::default());
        let overloaded = Relief { is_paired: true, left_out: 1.0 };
        hear(&mut link, 0, 0.0, 0.0);
        assert!(link.set_relief(overloaded) && hear(&mut link, 1, -9.0, 0.0).problems.is_empty());
        assert_eq!(tick(&mut link, 0.1, outcome).unwrap().gather_ms, Some(1000));
        assert_eq!((tick(&mut link, 1.5, outcome), outcome.status), (None, None));
        assert!(!link.set_relief(overloaded) && link.set_relief(Relief::default()));
        assert_eq!(tick(&mut link, 9.0, outcome).unwrap().gather_ms, Some(0));
        assert_eq!(hear(&mut link, 2, 1.2, 9.2).problems[0].0, Concern::Lateness);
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
        tick(&mut link, 2.0, &mut outcome);
        assert!(outcome.reports.is_empty());
        tick(&mut link, 3.0, &mut outcome);
        assert_eq!(outcome.reports, [Report { node: "gate".into(), time: at(1.1), content: Content::Offline }]);
    }

    #[test]
    fn a_problem_is_named_once_and_then_lapses() {
        let (mut link, mut outcome) = (opened(), Outcome::default());
        let first = hear(&mut link, 0, 60.0, 0.0);
        assert!(first.reports.is_empty() && first.problems[0].1.as_ref().unwrap().contains("60.0 s in the future"));
        assert!(hear(&mut link, 1, 61.0, 1.0).problems.is_empty());
        let message = tick(&mut link, 12.0, &mut outcome).unwrap();
        assert_eq!((message.notices.len(), message.acknowledged), (1, vec![v1::SequenceRange { first: 0, last: 1 }]));
        assert_eq!(outcome.problems, [(Concern::BadReport, None)]);
    }

    #[test]
    fn an_earlier_boot_has_its_own_numbers_and_leaves_the_status_alone() {
        let (mut link, mut outcome) = (opened(), Outcome::default());
        hear(&mut link, 0, 1.0, 1.0);
        assert!(link.ledger(Some(7)).is_none() && link.add_earlier(Ledger::new(7)));
        let reports = vec![v1::Report::new(0, at(1.1), &Content::Offline); 2];
        link.take(v1::Batch { reports, boot_id: Some(7), ..Default::default() }, at(1.1), &mut outcome);
        assert_eq!((outcome.reports.len(), outcome.status), (1, None));
        let message = tick(&mut link, 1.2, &mut outcome).unwrap();
        assert_eq!(message.earlier, [v1::Receipt { boot_id: 7, acknowledged: message.acknowledged }]);
    }

    proptest! {
        #[test]
        fn reports_in_any_order_are_used_once_and_all_acknowledged(
            sequences in prop::collection::vec(prop_oneof![0..40u64, Just(u64::MAX)], 1..100),
        ) {
            let mut link = opened();
            let used: usize = sequences.iter().map(|&sequence| hear(&mut link, sequence, 0.0, 0.0).reports.len()).sum();
            let runs = tick(&mut link, 0.0, &mut Outcome::default()).unwrap().acknowledged;
            let acknowledged: Vec<_> = runs.iter().flat_map(|run| run.first..=run.last).collect();
            let distinct = Vec::from_iter(std::collections::BTreeSet::from_iter(sequences));
            prop_assert_eq!((used, acknowledged), (distinct.len(), distinct));
        }
    }
}
