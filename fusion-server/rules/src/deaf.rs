//! Nodes that have stopped listening. Those that stop together are one incident.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tyto_common::report::{Label, Name};
use tyto_common::time::Time;

use crate::alert::{Alert, Evidence, MAX_EVIDENCE, Outbox};
use crate::ears::Ears;
use crate::judge::Judge;
use crate::rule::DEAF_NODE;
use crate::zone::flat;

/// A message names so many nodes.
const NAMED: usize = 3;
/// An outage's alert is revised at most this often.
const REVISING_S: f64 = 1.0;

/// Each node that is not listening, and since when.
pub(crate) type Deaf = BTreeMap<Name, Time>;

struct Outage {
    alert: Alert,
    /// Those that are still deaf.
    nodes: BTreeSet<Name>,
    /// Those that are not.
    recovered: BTreeSet<Name>,
    told: Time,
    has_changed: bool,
}

fn list(nodes: &BTreeSet<Name>) -> String {
    let names = Vec::from_iter(nodes.iter().take(NAMED).map(|name| &**name)).join(", ");
    match nodes.len() {
        1 => format!("node {names} is"),
        count => format!("{count} nodes ({names}{}) are", if count > NAMED { ", …" } else { "" }),
    }
}

impl Outage {
    fn tell(&mut self, ears: &Ears, now: Time, outbox: &mut Outbox) {
        let (nodes, state) = match self.nodes.is_empty() {
            true => (&self.recovered, "no longer deaf"),
            false => (&self.nodes, "not listening"),
        };
        let evidence =
            |node: &Name| Evidence { node: node.clone(), position_m: ears.position_m(node), ..Evidence::default() };
        self.alert.evidence = nodes.iter().take(MAX_EVIDENCE).map(evidence).collect();
        (self.alert.message, self.alert.ongoing) = (format!("{} {state}", list(nodes)), !self.nodes.is_empty());
        (self.told, self.has_changed) = (now, false);
        outbox.alerts.push(self.alert.clone());
    }
}

/// One rule's outages.
#[derive(Default)]
pub(crate) struct Outages {
    all: Vec<Outage>,
    /// The nodes of them all.
    pub reported: HashSet<Name>,
}

impl Outages {
    /// The alert's evidence must name all its nodes.
    pub(crate) fn resume(&mut self, alert: Alert, deaf: &mut Deaf) {
        let nodes = BTreeSet::from_iter(alert.evidence.iter().map(|evidence| evidence.node.clone()));
        deaf.extend(nodes.iter().map(|node| (node.clone(), alert.last)));
        self.reported.extend(nodes.iter().cloned());
        self.all.push(Outage { alert, nodes, recovered: BTreeSet::new(), told: Time::EARLIEST, has_changed: false });
    }

    /// A node is listening again, or has left the site.
    pub(crate) fn recover(&mut self, node: &Name, now: Time) {
        if !self.reported.remove(node) {
            return;
        }
        for outage in &mut self.all {
            if outage.nodes.remove(node) {
                outage.recovered.insert(node.clone());
                outage.has_changed = true;
                outage.alert.last = if outage.nodes.is_empty() { now } else { outage.alert.last };
            }
        }
    }

    pub(crate) fn step(&mut self, judge: &Judge, deaf: &Deaf, ears: &Ears, outbox: &mut Outbox) {
        let &Judge { rule, now, .. } = judge;
        let is_covered = |node: &Name| {
            let place = || judge.zone.zip(ears.position_m(node));
            rule.zone.is_none() || place().is_some_and(|(zone, position_m)| zone.contains(flat(position_m)))
        };
        // A link that fails takes its nodes over some seconds, so the first to be due brings the rest along.
        let is_near = |since: Time| now.seconds_since(since) >= rule.min_duration_s / 2.0;
        let new = deaf.iter().filter(|(node, since)| is_near(**since) && !self.reported.contains(*node));
        let new = Vec::from_iter(new.filter(|(node, _)| is_covered(node)));
        let first = new.iter().map(|(_, since)| **since).min();
        let first = first.filter(|&first| now.seconds_since(first) >= rule.min_duration_s);
        if let Some(first) = first.filter(|_| rule.applies_at(now, judge.time_zone)) {
            let goes_on = |it: &Outage| !it.nodes.is_empty() && first.seconds_since(it.alert.last) <= rule.max_pause_s;
            let index = self.all.iter().rposition(goes_on).unwrap_or_else(|| {
                let label = Some(Label { name: DEAF_NODE.into(), confidence: 1.0 });
                let (id, zone, rule) = (outbox.new_id(), rule.zone.clone(), rule.name.clone());
                let alert = Alert { id, rule, zone, first, last: first, label, ..Alert::default() };
                let (nodes, recovered) = Default::default();
                self.all.push(Outage { alert, nodes, recovered, told: Time::EARLIEST, has_changed: true });
                self.all.len() - 1
            });
            let outage = &mut self.all[index];
            for (node, &since) in new {
                (outage.alert.last, outage.has_changed) = (outage.alert.last.max(since), true);
                outage.nodes.insert(node.clone());
                self.reported.insert(node.clone());
            }
        }
        for outage in self.all.iter_mut().filter(|it| it.has_changed && now.seconds_since(it.told) >= REVISING_S) {
            outage.tell(ears, now, outbox);
        }
        self.all.retain(|outage| outage.alert.ongoing);
    }

    /// The rule is gone.
    pub(crate) fn end(self, outbox: &mut Outbox) {
        outbox.alerts.extend(self.all.into_iter().map(|outage| Alert { ongoing: false, ..outage.alert }));
    }
}
