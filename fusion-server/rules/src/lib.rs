//! Tyto's alert rules: reports, tracks and events in, alerts out. It does no I/O and reads no clock.
//!
//! Reports become each node's sounds in `ears`, and the tracks and events in `sources` claim those that they explain.
//! A `judge` holds each sound, placed or not, against one rule. That rule's `docket` files what passes under an
//! `incident`, which is one alert. What passes no rule is `silenced`, with the reason.

mod alert;
mod deaf;
mod docket;
mod ears;
mod incident;
mod judge;
mod rule;
mod silenced;
mod sources;
mod zone;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::tz::TimeZone;
use tyto_common::event::Event;
use tyto_common::report::{Name, Report};
use tyto_common::site::Site;
use tyto_common::time::Time;
use tyto_common::track::Track;

pub use alert::{Alert, Evidence};
use alert::{MAX_EVIDENCE, Outbox};
use deaf::{Deaf, Outages};
use docket::Docket;
use ears::Ears;
use judge::{Judge, Sound, Witness};
pub use rule::{DEAF_NODE, Hours, Rule};
pub use silenced::Silenced;
use silenced::{Log, Miss};
pub use sources::SourceId;
use sources::Sources;
pub use zone::Zone;

/// How often what has grown old is dropped.
const TIDYING_S: f64 = 1.0;
/// Sounds that no rule can take are judged only to tell why. That is done once in this long for each node, which is
/// at every step for a small site, and at least as often as the second.
const SWEEPING_S: (f64, f64) = (4e-4, 2.0);

/// Names a sound from step to step.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Source(SourceId),
    Hearing(u64),
}

/// One rule that is on.
struct Watch {
    zone: Option<Arc<Zone>>,
    docket: Docket,
    /// If the rule asks for deaf nodes.
    outages: Option<Outages>,
}

/// Applies a site's rules. Each call is told the time, which must not run backwards by much.
pub struct Sentry {
    time_zone: TimeZone,
    watches: Vec<Watch>,
    ears: Ears,
    sources: Sources,
    /// The nodes that have connected, or are expected to.
    known: BTreeSet<Name>,
    deaf: Deaf,
    log: Log,
    outbox: Outbox,
    tidied: Time,
    swept: Time,
}

impl Sentry {
    /// With no rules and no nodes yet. Rules' hours are read in `time_zone`.
    pub fn new(time_zone: TimeZone, first_id: u64) -> Self {
        Self {
            time_zone,
            watches: Vec::new(),
            ears: Ears::default(),
            sources: Sources::default(),
            known: BTreeSet::new(),
            deaf: Deaf::new(),
            log: Log::default(),
            outbox: Outbox { next_id: first_id, alerts: Vec::new() },
            tidied: Time::EARLIEST,
            swept: Time::EARLIEST,
        }
    }

    /// Both must have passed their `check_all`. A rule that keeps its name keeps its incidents, and the others' end.
    pub fn set_rules(&mut self, rules: &[Rule], zones: &[Zone], now: Time) {
        let mut before = std::mem::take(&mut self.watches);
        for rule in rules.iter().filter(|rule| rule.enabled) {
            let zone = zones.iter().find(|zone| rule.zone.as_ref() == Some(&zone.name)).cloned().map(Arc::new);
            let (wants_deaf, rule) = (rule.names(DEAF_NODE), Arc::new(rule.clone()));
            let is_same = |old: &Watch| old.docket.rule.name == rule.name && old.outages.is_some() == wants_deaf;
            let (mut docket, outages) = match before.iter().position(is_same).map(|index| before.remove(index)) {
                Some(Watch { docket, outages, .. }) => (docket, outages),
                None => (Docket::new(rule.clone()), wants_deaf.then(Outages::default)),
            };
            docket.rule = rule;
            self.watches.push(Watch { zone, docket, outages });
        }
        for Watch { mut docket, outages, .. } in before {
            docket.tell(now, true, &mut self.outbox);
            outages.into_iter().for_each(|outages| outages.end(&mut self.outbox));
        }
    }

    /// A node that leaves the site is no longer missed.
    pub fn set_site(&mut self, site: &Site, now: Time) {
        let listed = Vec::from_iter(self.known.iter().filter(|node| self.ears.position_m(node).is_some()).cloned());
        self.ears.set_site(site);
        for node in listed {
            if self.ears.position_m(&node).is_none() {
                self.set_listening(&node, true, now);
                self.known.remove(&node);
            }
        }
    }

    /// Takes a report that has passed its checks, of any age and from any node.
    pub fn hear(&mut self, report: &Report, now: Time) {
        self.ears.hear(report, now, |label| self.watches.iter().any(|watch| watch.docket.rule.names(&label.name)));
    }

    /// Takes all the tracks of the tracker's latest step.
    pub fn take_tracks(&mut self, tracks: &[Track], now: Time) {
        self.sources.take_tracks(tracks, now);
    }

    /// Takes each revision of an event, after the onsets that it rests on.
    pub fn take_event(&mut self, event: &Event, now: Time) {
        self.sources.take_event(event, &mut self.ears, now);
        let (id, place) = (SourceId::Event(event.id.clone()), zone::flat(event.fix.position_m));
        for Watch { zone, docket, .. } in &mut self.watches {
            if event.withdrawn || zone.as_ref().is_some_and(|zone| !zone.contains(place)) {
                docket.retract(&id, event.withdrawn);
            }
        }
    }

    /// Takes up an alert of an earlier run, so that what is heard of it now is no new one. Set the rules and the site
    /// first. One that cannot be followed further is ended.
    pub fn resume(&mut self, alert: Alert, now: Time) {
        let is_outage = alert.label.as_ref().is_some_and(|label| *label.name == *DEAF_NODE);
        let is_placed = |evidence: &Evidence| self.ears.position_m(&evidence.node).is_some();
        let names_all = alert.evidence.len() < MAX_EVIDENCE && alert.evidence.iter().all(is_placed);
        let watch = self.watches.iter_mut().find(|watch| watch.docket.rule.name == alert.rule);
        match watch.filter(|_| !alert.evidence.is_empty()) {
            Some(Watch { docket, .. }) if !is_outage => docket.resume(alert, now),
            Some(Watch { outages: Some(outages), .. }) if alert.ongoing && names_all => {
                self.known.extend(alert.evidence.iter().map(|evidence| evidence.node.clone()));
                outages.resume(alert, &mut self.deaf);
            }
            _ if alert.ongoing => self.outbox.alerts.push(Alert { ongoing: false, ..alert }),
            _ => {}
        }
    }

    /// Misses those of these nodes that are placed, unless they are listening by the time `due`.
    pub fn expect(&mut self, nodes: &[Name], due: Time) {
        for node in nodes {
            if self.ears.position_m(node).is_some() {
                self.set_listening(node, false, due);
            }
        }
    }

    /// A node is missed only once it has been named here, or expected.
    pub fn set_listening(&mut self, node: &Name, is_listening: bool, since: Time) {
        self.known.insert(node.clone());
        if !is_listening {
            self.deaf.entry(node.clone()).or_insert(since);
        } else if self.deaf.remove(node).is_some() {
            self.watches.iter_mut().filter_map(|watch| watch.outages.as_mut()).for_each(|it| it.recover(node, since));
        }
    }

    /// The placed nodes whose loss has yet to be told. After a restart, these should be missed if they stay away.
    pub fn expected_nodes(&self) -> Vec<Name> {
        let is_told = |node| self.watches.iter().flat_map(|it| &it.outages).any(|it| it.reported.contains(node));
        self.known.iter().filter(|&node| !is_told(node) && self.ears.position_m(node).is_some()).cloned().collect()
    }

    /// The latest sounds that raised no alert, the newest first.
    pub fn silenced(&self) -> Vec<Silenced> {
        self.log.latest()
    }

    /// Judges what has come, and gives the alerts that are new or have changed. Call it several times a second.
    pub fn step(&mut self, now: Time) -> Vec<Alert> {
        if now.seconds_since(self.tidied).abs() >= TIDYING_S {
            self.tidied = now;
            self.ears.forget_old(now);
            self.sources.forget_old(now);
            self.log.forget_old();
            self.watches.iter_mut().for_each(|watch| watch.docket.forget_old(now));
        }
        let is_sweep = self.watches.iter().any(|watch| watch.docket.rule.labels.is_empty())
            || now.seconds_since(self.swept).abs() >= (SWEEPING_S.0 * self.ears.all.len() as f64).min(SWEEPING_S.1);
        if is_sweep {
            self.swept = now;
        }
        let mut is_due = false;
        for ear in self.ears.all.values_mut().filter(|ear| is_sweep || ear.alarmed.is_some()) {
            self.sources.claim(ear, now);
            is_due = true;
        }

        let (time_zone, can_place) = (&self.time_zone, self.ears.placed > 1);
        let terms = Vec::from_iter(self.watches.iter().map(|watch| (watch.docket.rule.clone(), watch.zone.clone())));
        let judges = terms.iter().map(|(rule, zone)| Judge { rule, zone: zone.as_deref(), time_zone, can_place, now });
        let judges = Vec::from_iter(judges);
        let groups = if is_due { gather(&self.ears, now, &mut self.log) } else { Vec::new() };
        for (key, witnesses) in &groups {
            let source = witnesses[0].hearing.source.as_ref().and_then(|id| self.sources.all.get_key_value(id));
            let (sound, mut has_alerted, mut nearest) = (Sound { source, witnesses }, false, None::<(Miss, _)>);
            for ((watch, judge), (rule, _)) in self.watches.iter_mut().zip(&judges).zip(&terms) {
                match judge.judge(&sound).and_then(|found| watch.docket.file(&found, now)) {
                    Ok(()) => has_alerted = true,
                    Err(miss) if nearest.as_ref().is_some_and(|(kept, _)| kept.nearness() >= miss.nearness()) => {}
                    Err(miss) => nearest = Some((miss, rule)),
                }
            }
            self.log.note(key.clone(), &sound, nearest, has_alerted);
        }
        for (watch, judge) in self.watches.iter_mut().zip(&judges) {
            watch.docket.tell(now, false, &mut self.outbox);
            watch.outages.iter_mut().for_each(|outages| outages.step(judge, &self.deaf, &self.ears, &mut self.outbox));
        }
        std::mem::take(&mut self.outbox.alerts)
    }
}

/// The fresh sounds with their witnesses: the placed ones first, since the others join them, and then by age.
fn gather<'a>(ears: &'a Ears, now: Time, log: &mut Log) -> Vec<(Key, Vec<Witness<'a>>)> {
    let (mut placed, mut groups) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for ear in ears.all.values() {
        for hearing in ear.hearings.iter().filter(|hearing| hearing.is_fresh(now)) {
            let (key, witness) = (Key::Hearing(hearing.key), Witness { ear, hearing });
            if let Some(id) = &hearing.source {
                log.forget(&key);
                placed.entry(id).or_default().push(witness);
            } else if !hearing.is_chance() {
                groups.push((key, vec![witness]));
            }
        }
    }
    groups.extend(placed.into_iter().map(|(id, witnesses)| (Key::Source(id.clone()), witnesses)));
    groups.iter_mut().for_each(|(_, witnesses)| witnesses.sort_unstable_by_key(|witness| witness.hearing.key));
    groups.sort_unstable_by_key(|(key, witnesses)| (matches!(key, Key::Hearing(_)), witnesses[0].hearing.key));
    groups
}
