//! The state machine: reports in, time forward, events out.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tyto_common::event::Event;
use tyto_common::report::{Content, Label, Name, Onset, REPORT_PERIOD, Report};
use tyto_common::site::{Node, Site};
use tyto_common::time::Time;

use crate::arrival::{Arrival, Reading, USUAL_ROUGHNESS};
use crate::clocks::{ClockNotice, Clocks};
use crate::echo::is_echo_of;
use crate::gather::World;
use crate::groups::Groups;
use crate::history::History;
use crate::incidents::{Incident, Incidents, Key};
use crate::layout::Layout;
use crate::publish::{Publisher, STRAY_S};
use crate::rhythm;
use crate::search::{Search, known_places, shared_onsets};
use crate::wall::Wall;
use crate::weather::Weather;

/// The log odds at which a sound is published, and below which it is withdrawn again.
const PUBLISH: f64 = 4.5;
const WITHDRAW: f64 = 4.0;
/// Hail offers so many chance meetings that a sound in it needs this much more.
const STORM_DOUBT: f64 = 7.0;
/// While nodes have yet to hear a sound, it needs this much redundancy, or it could be a chance meeting.
const EARLY_REDUNDANCY: isize = 2;
/// Of one node's onsets in one step, the loudest so many are kept, and the least ordinary so many start a search.
const MAX_ONSETS_PER_STEP: usize = 64;
const MAX_SEARCHES_PER_STEP: usize = 16;
/// An onset is ordinary if clutter would put one within a sigma of any time this often. Only in a step with nothing
/// better does one start a search, which keeps hail cheap. A sound found from another node still takes it up.
const ORDINARY: f64 = 0.05;
/// Onsets and labels waiting for their time to come, over all nodes.
const MAX_WAITING: usize = 4_000_000;
/// The labels of onsets without a sound id are filed under their time, with this bit set.
const UNNUMBERED: u64 = 1 << 63;

/// What the locator needs besides the site.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Until [`Locator::set_weather`] changes it.
    pub weather: Weather,
    /// The number of the first event that has no name of its own.
    pub first_id: u64,
    /// The walls whose echoes count as evidence.
    pub walls: Vec<Wall>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { weather: Weather::default(), first_id: 1, walls: Vec::new() }
    }
}

/// Why a report was not taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The site does not list it.
    #[error("node '{0}' is not in the nodes file")]
    UnknownNode(Name),
    /// A value cannot be right.
    #[error("node '{0}': {1}")]
    Invalid(Name, String),
    /// Too many reports lie ahead of the locator's time.
    #[error("an onset of node '{0}' is dropped, since {MAX_WAITING} are waiting for their time to come")]
    Full(Name),
}

enum Waiting {
    Onset(Onset),
    Labels(u64, Vec<Label>),
}

/// Places sudden sounds. It steps on a 0.2 s grid, so the same reports give the same events live and in a replay.
pub struct Locator {
    world: World,
    /// Each node keeps its number through changes of the site.
    nodes: HashMap<Name, usize>,
    /// By number, those that have left the site among them.
    places: Vec<Node>,
    walls: Vec<Wall>,
    /// By time, node and order of arrival.
    waiting: BTreeMap<(Time, usize, u64), Waiting>,
    received: u64,
    incidents: Incidents,
    groups: Groups,
    publisher: Publisher,
}

impl Locator {
    /// With nothing heard yet.
    pub fn new(site: &Site, settings: &Settings) -> Self {
        let mut locator = Self {
            world: World {
                layout: Layout::default(),
                histories: Vec::new(),
                clocks: Clocks::default(),
                aims: Vec::new(),
                roughness: Default::default(),
                medium: settings.weather.medium(),
                sounding: Default::default(),
                now: Time::EARLIEST - REPORT_PERIOD,
            },
            nodes: HashMap::new(),
            places: Vec::new(),
            walls: settings.walls.clone(),
            waiting: BTreeMap::new(),
            received: 0,
            incidents: Incidents::default(),
            groups: Groups::default(),
            publisher: Publisher { next_id: settings.first_id, repeats: Default::default(), notices: Vec::new() },
        };
        locator.set_site(site);
        locator
    }

    /// Adds, moves, turns and removes nodes, by name. Events go on, and only the nodes that changed start afresh.
    pub fn set_site(&mut self, site: &Site) {
        let (world, before) = (&mut self.world, std::mem::take(&mut self.nodes));
        for node in &site.nodes {
            let index = before.get(&node.name).copied().unwrap_or(self.places.len());
            self.nodes.insert(node.name.clone(), index);
            match self.places.get_mut(index) {
                Some(old) if old == node => continue,
                Some(old) => {
                    old.clone_from(node);
                    world.histories[index].forget_onsets();
                    world.aims[index] = Default::default();
                }
                None => {
                    self.places.push(node.clone());
                    world.histories.push(History::default());
                    world.aims.push(Default::default());
                }
            }
            world.clocks.restart(index);
        }
        let present = |index: usize| self.nodes.get(&self.places[index].name) == Some(&index);
        world.layout = Layout::new(&self.places, present, &self.walls);
        self.incidents.make_room(self.places.len());
    }

    /// Holds for the sounds placed from now on.
    pub fn set_weather(&mut self, weather: Weather) {
        (self.world.medium, self.world.sounding) = (weather.medium(), Default::default());
    }

    /// Takes any report, in any order. A late onset or label revises its event.
    pub fn push(&mut self, report: &Report) -> Result<(), Refusal> {
        let Report { node: name, time, content } = report;
        let &node = self.nodes.get(name).ok_or_else(|| Refusal::UnknownNode(name.clone()))?;
        content.check().map_err(|cause| Refusal::Invalid(name.clone(), cause))?;
        if !time.is_possible() {
            return Err(Refusal::Invalid(name.clone(), format!("{time} is an impossible time")));
        }
        let history = &mut self.world.histories[node];
        if *content == Content::Offline {
            history.note_offline(*time);
        } else {
            history.note_listening(*time);
        }
        let waiting = match content {
            Content::Bearings(_) | Content::Offline => return Ok(()),
            Content::Labels { sound, labels } => Waiting::Labels(*sound, labels.clone()),
            Content::Onset(onset) => Waiting::Onset(Onset::clone(onset)),
        };
        if self.waiting.len() >= MAX_WAITING {
            return Err(Refusal::Full(name.clone()));
        }
        self.received += 1;
        self.waiting.insert((*time, node, self.received), waiting);
        Ok(())
    }

    fn reading(&self, node: usize, time: Time, onset: &Onset) -> Reading {
        let heading = self.world.layout.stations[node].heading;
        Reading {
            time,
            sigma_s: onset.time_sigma_s.unwrap_or(0.0),
            sight: onset
                .direction
                .zip(heading)
                .map(|(direction, heading)| self.world.aims[node].sight(&direction, heading)),
            level_db: onset.sound.level_db,
            sound: Some(onset.sound.id.unwrap_or(time.nanos() as u64 | UNNUMBERED)),
        }
    }

    /// Steps up to `time`, and emits new, revised and withdrawn events. Idle spans cost nothing.
    pub fn advance(&mut self, time: Time, emit: &mut impl FnMut(&Event)) {
        let last = time.floor_to(REPORT_PERIOD);
        while let Some(next) = self.next_step().filter(|&next| next <= last) {
            self.step(next, emit);
        }
        // One step short, so that what is pushed next for this very step is not late.
        self.world.now = self.world.now.max(last - REPORT_PERIOD);
    }

    /// The input has ended: settles what is pending.
    pub fn finish(&mut self, emit: &mut impl FnMut(&Event)) {
        while let Some(next) = self.next_step() {
            self.step(next, emit);
        }
    }

    /// The nodes whose arrival times have been set aside, or trusted again, since the last call.
    pub fn take_notices(&mut self) -> Vec<ClockNotice> {
        std::mem::take(&mut self.publisher.notices)
    }

    fn next_step(&self) -> Option<Time> {
        let next = self.world.now + REPORT_PERIOD;
        if !self.incidents.open.is_empty() || !self.groups.is_idle() {
            return Some(next);
        }
        self.waiting.first_key_value().map(|((time, ..), _)| time.ceil_to(REPORT_PERIOD).max(next))
    }

    fn step(&mut self, now: Time, emit: &mut impl FnMut(&Event)) {
        self.world.now = now;
        self.incidents.forget_old(now);
        let fresh = self.take_due();
        let mut search = Search { world: &mut self.world, incidents: &mut self.incidents };
        fresh.iter().for_each(|&(_, node, time)| search.offer(node, time));
        search.review();
        fresh.iter().for_each(|&(_, node, time)| search.explain(node, time));
        for mut record in std::mem::take(&mut self.incidents.dropped) {
            record.withdraw(emit);
        }
        // A sound goes before its echoes.
        let mut open: Vec<Key> = self.incidents.open.iter().copied().collect();
        open.sort_by_key(|&key| {
            self.incidents
                .get(key)
                .and_then(|incident| incident.candidate.arrivals.iter().map(|arrival| arrival.reading.time).min())
        });
        for key in open {
            self.publish(key, emit);
        }
        self.groups.publish(&mut self.world, &mut self.publisher, emit);
    }

    /// Files what is due, and returns the onsets to search from with their clutter rates, least ordinary first.
    fn take_due(&mut self) -> Vec<(f64, usize, Time)> {
        let now = self.world.now;
        let mut by_node: BTreeMap<usize, Vec<Reading>> = BTreeMap::new();
        while let Some(entry) = self.waiting.first_entry().filter(|entry| entry.key().0 <= now) {
            match entry.remove_entry() {
                ((_, node, _), Waiting::Labels(sound, labels)) => self.label(node, sound, labels),
                ((time, node, _), Waiting::Onset(onset)) => {
                    let reading = self.reading(node, time, &onset);
                    if let Some((sound, label)) = reading.sound.zip(onset.sound.label) {
                        self.world.histories[node].set_labels(sound, vec![label]);
                    }
                    match onset.event {
                        Some(name) => self.groups.add(name, node, reading, now),
                        None => by_node.entry(node).or_default().push(reading),
                    }
                }
            }
        }
        let mut fresh = Vec::new();
        for (node, mut readings) in by_node {
            for step in readings.chunk_by_mut(|a, b| a.time.ceil_to(REPORT_PERIOD) == b.time.ceil_to(REPORT_PERIOD)) {
                fresh.extend(self.file(node, step));
            }
        }
        fresh.sort_by(|a, b| a.0.total_cmp(&b.0));
        fresh
    }

    /// Files one node's onsets of one step, and returns those to search from.
    fn file(&mut self, node: usize, readings: &mut [Reading]) -> Vec<(f64, usize, Time)> {
        let world = &mut self.world;
        readings.sort_by(|a, b| b.level_db.unwrap_or(0.0).total_cmp(&a.level_db.unwrap_or(0.0)));
        let count = readings.len().min(MAX_ONSETS_PER_STEP);
        let kept = &mut readings[..count];
        kept.sort_by_key(|reading| reading.time);
        world.histories[node].add(kept, world.now);
        let mut times: BTreeSet<Time> = kept.iter().map(|reading| reading.time).collect();
        for reading in &*kept {
            for (at, time) in rhythm::shared(world, node, reading) {
                if world.histories[at].note_rhythm(time, world.now) && at == node {
                    times.insert(time);
                }
            }
        }
        let heard = times.into_iter().filter_map(|time| world.histories[node].get(time));
        let mut found: Vec<_> = heard.map(|heard| (heard.clutter_hz, node, heard.reading.time)).collect();
        found.sort_by(|a, b| a.0.total_cmp(&b.0));
        let sigma_s = USUAL_ROUGHNESS * world.layout.ear(node).spacing_m / world.medium.air.speed_mps;
        let telling = found.partition_point(|(clutter_hz, ..)| clutter_hz * sigma_s < ORDINARY);
        found.truncate(telling.clamp(1, MAX_SEARCHES_PER_STEP));
        found
    }

    fn label(&mut self, node: usize, sound: u64, labels: Vec<Label>) {
        self.world.histories[node].set_labels(sound, labels);
        self.groups.relabel(node, sound, self.world.now);
        let holds = |incident: &Incident| {
            incident
                .candidate
                .arrivals
                .iter()
                .any(|arrival| arrival.ear.node == node && arrival.reading.sound == Some(sound))
        };
        let keys: Vec<Key> =
            self.incidents.at(node).filter(|(_, incident)| holds(incident)).map(|(key, _)| key).collect();
        self.incidents.open.extend(keys);
    }

    /// Publishes, revises or withdraws an incident, and closes it once every node has had its say.
    fn publish(&mut self, key: Key, emit: &mut impl FnMut(&Event)) {
        let Some(mut record) = self.incidents.get_mut(key).map(|incident| std::mem::take(&mut incident.record)) else {
            return;
        };
        let Some(Incident { candidate, .. }) = self.incidents.get(key) else { return };
        let in_storm = |arrival: &&Arrival| self.world.histories[arrival.ear.node].is_stormy(arrival.reading.time);
        let stormy = 2 * candidate.arrivals.iter().filter(in_storm).count() > candidate.arrivals.len();
        let score = candidate.score - if stormy { STORM_DOUBT } else { 0.0 };
        let believed = match record.is_published() {
            true => score > WITHDRAW,
            false => score > PUBLISH && (candidate.redundancy >= EARLY_REDUNDANCY || candidate.awaited == 0),
        };
        let echoes = |(other_key, other): (Key, &Incident)| {
            other_key != key && other.record.is_published() && is_echo_of(&self.world, candidate, &other.candidate)
        };
        if believed && !self.incidents.at(candidate.arrivals[0].ear.node).any(echoes) {
            let shares = |other: &Incident| shared_onsets(&other.candidate.arrivals, &candidate.arrivals) > 0;
            let known = known_places(&self.incidents, candidate.hub, shares);
            let moved = record.place(&self.world, &candidate.arrivals, Some(&candidate.fit.source), &known);
            while self.groups.contains(&self.publisher.next_id.to_string()) {
                self.publisher.next_id += 1;
            }
            self.publisher.publish(&self.world, &mut record, (None, moved), emit);
        } else {
            record.withdraw(emit);
        }
        let quiet =
            candidate.arrivals.iter().all(|arrival| self.world.now.seconds_since(arrival.reading.time) > STRAY_S);
        if candidate.awaited == 0 && quiet {
            let neighbours = self.world.layout.stations[candidate.hub].neighbours.clone();
            self.publisher.learn(&mut self.world, &mut record, &neighbours);
            self.incidents.open.remove(&key);
        }
        if let Some(incident) = self.incidents.get_mut(key) {
            incident.record = record;
        }
    }
}
