//! One step of tracking: predict, take in each node's reports and silences, start and end tracks.

use std::collections::{BTreeMap, HashSet};

use fearless_simd::{Level, dispatch};
use tyto_common::report::{Bearing, Content};
use tyto_common::site::Node;
use tyto_common::time::Time;
use tyto_common::track::{LoneBearing, Track, TrackStatus};

use crate::birth::Proposer;
use crate::inbox::Entry;
use crate::motion::{VX, VY, X, Y};
use crate::network::Network;
use crate::source::{Fate, Source};
use crate::update::{Occasion, Updater};
use crate::{Association, Ranging, STEP_S, Settings, Step};

/// A spare bearing waits this many of its node's periods for another to cross it.
const SPARE_PERIODS: f32 = 1.1;
/// Squared distances in standard deviations: within the first a young source is a copy of another, and
/// within the second it inherits a silent track's id.
const TWIN: f32 = 2.0;
const HEIR: f32 = 12.0;
const YOUNG_S: f32 = 4.5;
/// A track that has moved as one with an older track for this long is a copy.
const TWINNED_S: f32 = 5.0;

/// How often the headings are solved for.
const SURVEY_PERIOD: std::time::Duration = std::time::Duration::from_secs(1);

pub(crate) struct Tracker {
    pub network: Network,
    sources: Vec<Source>,
    association: Association,
    next_id: u64,
    updater: Updater,
    proposer: Proposer,
    /// Whether any node has lone sounds or spare bearings.
    has_leftovers: bool,
    ranging: Ranging,
    /// The last row of each track that one node's levels gave.
    ranged: BTreeMap<u64, Track>,
    /// When smoothing, the rows of the tracks that have ended.
    smoothed: Option<Vec<Track>>,
}

impl Tracker {
    pub(crate) fn new(network: Network, settings: &Settings) -> Self {
        Self {
            network,
            sources: Vec::new(),
            association: settings.association,
            next_id: settings.first_id,
            updater: Updater::default(),
            proposer: Proposer::default(),
            has_leftovers: false,
            ranging: settings.ranging.clone(),
            ranged: BTreeMap::new(),
            smoothed: settings.smooth.then(Vec::new),
        }
    }

    /// See [`Network::set_nodes`].
    pub(crate) fn set_nodes(&mut self, nodes: &[&Node], moves: &[Option<usize>]) {
        let kept = self.network.set_nodes(nodes, moves);
        if self.sources.is_empty() {
            self.network.choose_reference();
        }
        self.sources.iter_mut().for_each(|source| source.renumber(&kept, &self.network));
    }

    /// Whether a step without reports would change nothing.
    pub(crate) fn is_idle(&self) -> bool {
        self.sources.is_empty() && !self.has_leftovers
    }

    /// Runs the step at `step.time`. The entries are in order of node and then time.
    pub(crate) fn step(&mut self, entries: &[Entry], step: &mut Step) {
        self.predict();
        let mut entries = entries;
        for node in 0..self.network.sensors.len() {
            let own;
            (own, entries) = entries.split_at(entries.iter().take_while(|entry| entry.node == node).count());
            self.listen(node, own, step.time);
        }
        for node in 0..self.network.sensors.len() {
            self.proposer.propose(&mut self.network, &mut self.sources, node, step.time);
        }
        self.review(step);
        if step.time == step.time.floor_to(SURVEY_PERIOD) {
            // In the nodes' order, which is by neighbourhood, sources find their nodes and rivals in the processor's
            // cache. Those on trial come last, where dropping them leaves the tracks in order.
            self.sources.sort_by_cached_key(|source| (source.id.is_none(), source.links.first().map(|link| link.node)));
            self.network.count_witnesses();
            self.network.survey.solve();
        }
        self.list_lones(step);
        step.tracks.sort_by_key(|track| track.id);
    }

    fn predict(&mut self) {
        for source in &mut self.sources {
            dispatch!(Level::new(), _ => source.predict(&mut self.network));
        }
        self.network.sensors.iter_mut().for_each(|sensor| sensor.sources.clear());
        for (index, source) in self.sources.iter().enumerate() {
            for (at, link) in source.links.iter().enumerate() {
                self.network.sensors[link.node].sources.push((index, at));
            }
        }
    }

    fn listen(&mut self, node: usize, entries: &[Entry], now: Time) {
        let sensor = &mut self.network.sensors[node];
        sensor.lones.fade(now);
        let window_s = f64::from(SPARE_PERIODS * sensor.cadence.period_s().max(STEP_S));
        sensor.spares.retain(|spare| now.seconds_since(spare.time) < window_s);
        for Entry { time, content, .. } in entries {
            match content {
                Content::Bearings(bearings) if !bearings.is_empty() => {
                    if now.seconds_since(*time) >= f64::from(STEP_S) {
                        self.network.sensors[node].cadence.came_late(*time, now);
                    }
                    self.hear_silence(node, Some(*time), now);
                    self.network.sensors[node].cadence.reported(*time);
                    self.update(node, *time, now, bearings);
                }
                Content::Offline => self.network.sensors[node].cadence.stop(),
                Content::Labels { sound, labels } => {
                    self.network.sensors[node].cadence.listen(*time);
                    self.network.sensors[node].name_sound(*sound, labels.clone());
                }
                Content::Bearings(_) | Content::Onset(_) => self.network.sensors[node].cadence.listen(*time),
            }
        }
        self.hear_silence(node, None, now);
    }

    fn hear_silence(&mut self, node: usize, next: Option<Time>, now: Time) {
        while let Some(time) = self.network.sensors[node].cadence.next_silence(next, now) {
            self.update(node, time, now, &[]);
        }
    }

    fn update(&mut self, node: usize, time: Time, now: Time, bearings: &[Bearing]) {
        let at = Occasion { node, time, now, association: self.association };
        dispatch!(Level::new(), _ => self.updater.report(&mut self.network, &mut self.sources, at, bearings));
    }

    /// The other sources near enough to be mistaken for this one.
    fn rivals(&self, index: usize) -> impl Iterator<Item = usize> {
        let nearest = self.sources[index].links.iter().take(1);
        nearest
            .flat_map(|link| &self.network.sensors[link.node].sources)
            .map(|rival| rival.0)
            .filter(move |&rival| rival != index)
    }

    fn review(&mut self, step: &mut Step) {
        let persistence = self.network.lore.persistence();
        let mut fates: Vec<_> =
            self.sources.iter_mut().map(|source| dispatch!(Level::new(), _ => source.review(persistence))).collect();
        self.drop_copies(&mut fates);
        self.pass_on_ids(&mut fates);
        step.tracks.clear();
        for (source, &fate) in self.sources.iter_mut().zip(&fates) {
            if self.smoothed.is_some() && fate != Fate::Dropped {
                let row = source.track(step.time, 0, source.status(), &self.network);
                source.history.get_or_insert_default().add(row, fate == Fate::Shown, &source.moments);
            }
            let (id, status) = match (fate, source.id) {
                (Fate::Shown, Some(id)) => (id, source.status()),
                (Fate::Shown, None) => {
                    source.belief.confirm(self.next_id);
                    self.next_id += 1;
                    (*source.id.insert(self.next_id - 1), TrackStatus::Started)
                }
                (Fate::Dropped, Some(id)) => (id, TrackStatus::Ended),
                _ => continue,
            };
            step.tracks.push(source.track(step.time, id, status, &self.network));
        }
        for index in (0..fates.len()).rev().filter(|&index| fates[index] == Fate::Dropped) {
            let mut source = self.sources.swap_remove(index);
            look_back(&mut source, &mut self.smoothed);
        }
    }

    /// Drops a new source that lies on a likelier one, and a track that has long moved as one with an older track.
    fn drop_copies(&mut self, fates: &mut [Fate]) {
        for index in 0..self.sources.len() {
            let source = &self.sources[index];
            if fates[index] == Fate::Dropped || source.is_dormant() {
                continue;
            }
            let rivals = || {
                let live = self.rivals(index).filter(|&rival| fates[rival] != Fate::Dropped);
                live.map(|rival| (rival, &self.sources[rival])).filter(|(_, other)| !other.is_dormant())
            };
            let covers = |(rival, other): (usize, &Source)| {
                (other.id.is_some(), other.odds, index) > (source.id.is_some(), source.odds, rival)
                    && source.distance(other, [X, Y]) + source.distance(other, [VX, VY]) < TWIN
            };
            let is_copy = (source.id.is_none() || source.age_s() < YOUNG_S) && rivals().any(covers);
            let is_twin = source.id.is_some()
                && rivals().any(|(_, other)| other.id.is_some() && other.id < source.id && source.moves_with(other));
            let twinned_s = &mut self.sources[index].twinned_s;
            *twinned_s = (*twinned_s + if is_twin { STEP_S } else { -STEP_S }).max(0.0);
            if is_copy || *twinned_s > TWINNED_S {
                fates[index] = Fate::Dropped;
            }
        }
    }

    /// A source that is confirmed where a silent track may be takes over its id.
    fn pass_on_ids(&mut self, fates: &mut [Fate]) {
        for index in 0..self.sources.len() {
            if fates[index] != Fate::Shown || self.sources[index].id.is_some() {
                continue;
            }
            let dormant = self.rivals(index).filter(|&rival| self.sources[rival].is_dormant());
            let distances = dormant.map(|rival| (self.sources[index].distance(&self.sources[rival], [X, Y]), rival));
            if let Some((_, elder)) = distances.filter(|near| near.0 < HEIR).min_by(|a, b| a.0.total_cmp(&b.0)) {
                look_back(&mut self.sources[elder], &mut self.smoothed);
                self.sources[index].id = self.sources[elder].id.take();
                self.sources[index].belief.confirm(self.next_id);
                fates[elder] = Fate::Dropped;
            }
        }
    }

    /// Lists the lasting sounds that no track explains, as tracks of their own where levels give a range.
    fn list_lones(&mut self, step: &mut Step) {
        step.lone_bearings.clear();
        self.has_leftovers = false;
        let mut earlier = std::mem::take(&mut self.ranged);
        for sensor in &mut self.network.sensors {
            self.has_leftovers |= !sensor.lones.is_empty() || !sensor.spares.is_empty();
            let (node, gain_db) = (&sensor.node, sensor.lore.gain_db());
            for lone in sensor.lones.lasting() {
                step.lone_bearings.push(LoneBearing {
                    time: lone.heard,
                    node: node.name.clone(),
                    compass_deg: f64::from(90.0 - lone.ray.angle_rad.to_degrees()).rem_euclid(360.0),
                    sigma_deg: lone.ray.var_rad2.sqrt().to_degrees().into(),
                    level_db: lone.ray.level_db.map(|level_db| (level_db + gain_db).into()),
                    label: lone.labels.likeliest(),
                });
                let Some(mut track) = self.ranging.track(node, gain_db, lone, step.time) else { continue };
                (track.id, track.status) = match lone.id.and_then(|id| earlier.remove(&id)) {
                    Some(known) => (known.id, TrackStatus::Heard),
                    None => (self.next_id, TrackStatus::Started),
                };
                self.next_id += u64::from(track.status == TrackStatus::Started);
                lone.id = Some(track.id);
                self.ranged.insert(track.id, track);
            }
        }
        if let Some(smoothed) = &mut self.smoothed {
            smoothed.extend(self.ranged.values().cloned());
        }
        step.tracks.extend(self.ranged.values().cloned());
        step.tracks.extend(earlier.into_values().map(|last| Track {
            time: step.time,
            status: TrackStatus::Ended,
            ..last
        }));
    }

    /// Every track so far as hindsight has it, by time and id.
    pub(crate) fn finish(mut self) -> Vec<Track> {
        self.sources.iter_mut().for_each(|source| look_back(source, &mut self.smoothed));
        let mut rows = self.smoothed.unwrap_or_default();
        rows.sort_by_key(|row| (row.time, row.id));
        rows.dedup_by_key(|row| (row.time, row.id));
        let mut seen = HashSet::new();
        rows.iter_mut().filter(|row| seen.insert(row.id)).for_each(|first| first.status = TrackStatus::Started);
        rows
    }
}

fn look_back(source: &mut Source, smoothed: &mut Option<Vec<Track>>) {
    if let (Some(id), Some(history), Some(rows)) = (source.id, source.history.take(), smoothed) {
        history.smooth(id, rows);
    }
}
