//! One step of tracking: predict, take in each node's reports and silences, start and end tracks.

use fearless_simd::{Level, dispatch};
use tyto_common::report::{Bearing, Content};
use tyto_common::time::Time;
use tyto_common::track::{LoneBearing, TrackStatus};

use crate::inbox::Entry;
use crate::motion::{VX, VY, X, Y};
use crate::network::Network;
use crate::source::{Fate, Source};
use crate::update::{Occasion, Updater};
use crate::{Association, STEP_S, Step, birth};

const SPARE_PERIODS: f32 = 1.1;
const TWIN: f32 = 2.0;
const HEIR: f32 = 12.0;
const YOUNG_S: f32 = 3.0;

/// How often the headings are solved for.
const SURVEY_PERIOD: std::time::Duration = std::time::Duration::from_secs(1);

pub(crate) struct Tracker {
    pub network: Network,
    sources: Vec<Source>,
    association: Association,
    next_id: u64,
    updater: Updater,
    /// Whether any node has lone sounds or spare bearings.
    has_leftovers: bool,
}

impl Tracker {
    pub(crate) fn new(network: Network, association: Association, first_id: u64) -> Self {
        Self {
            network,
            sources: Vec::new(),
            association,
            next_id: first_id,
            updater: Updater::default(),
            has_leftovers: false,
        }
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
            birth::propose(&mut self.network, &mut self.sources, node, step.time);
        }
        self.review(step);
        if step.time == step.time.floor_to(SURVEY_PERIOD) {
            self.network.survey.solve();
        }
        self.list_lones(step);
    }

    fn predict(&mut self) {
        self.network.sensors.iter_mut().for_each(|sensor| sensor.sources.clear());
        for (index, source) in self.sources.iter_mut().enumerate() {
            dispatch!(Level::new(), _ => source.predict(&mut self.network));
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
                        self.network.sensors[node].cadence.came_late(now);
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
        let mut fates: Vec<_> =
            self.sources.iter_mut().map(|source| dispatch!(Level::new(), _ => source.review())).collect();
        for index in 0..self.sources.len() {
            let source = &self.sources[index];
            let is_twin = |&rival: &usize| {
                let other = &self.sources[rival];
                let senior = (other.id.is_some(), other.odds, index) > (source.id.is_some(), source.odds, rival);
                fates[rival] != Fate::Dropped
                    && senior
                    && !other.is_dormant()
                    && source.distance(other, [X, Y]) + source.distance(other, [VX, VY]) < TWIN
            };
            if (source.id.is_none() || source.age_s() < YOUNG_S || source.is_dormant())
                && self.rivals(index).any(|rival| is_twin(&rival))
                && !source.is_dormant()
            {
                fates[index] = Fate::Dropped;
            }
        }
        for index in 0..self.sources.len() {
            if fates[index] == Fate::Shown && self.sources[index].id.is_none() {
                let dormant = self.rivals(index).filter(|&rival| self.sources[rival].is_dormant());
                let distances =
                    dormant.map(|rival| (self.sources[index].distance(&self.sources[rival], [X, Y]), rival));
                if let Some((_, elder)) = distances.filter(|near| near.0 < HEIR).min_by(|a, b| a.0.total_cmp(&b.0)) {
                    self.sources[index].id = self.sources[elder].id.take();
                    fates[elder] = Fate::Dropped;
                }
            }
        }
        step.tracks.clear();
        for (source, fate) in self.sources.iter_mut().zip(&fates) {
            let (id, status) = match (fate, source.id) {
                (Fate::Shown, Some(id)) => (id, source.status()),
                (Fate::Shown, None) => {
                    self.next_id += 1;
                    (*source.id.insert(self.next_id - 1), TrackStatus::Started)
                }
                (Fate::Dropped, Some(id)) => (id, TrackStatus::Ended),
                _ => continue,
            };
            step.tracks.push(source.track(step.time, id, status, &self.network));
        }
        step.tracks.sort_by_key(|track| track.id);
        for index in (0..fates.len()).rev().filter(|&index| fates[index] == Fate::Dropped) {
            self.sources.swap_remove(index);
        }
    }

    fn list_lones(&mut self, step: &mut Step) {
        step.lone_bearings.clear();
        self.has_leftovers = false;
        for sensor in &self.network.sensors {
            self.has_leftovers |= !sensor.lones.is_empty() || !sensor.spares.is_empty();
            step.lone_bearings.extend(sensor.lones.lasting().map(|lone| LoneBearing {
                time: lone.heard,
                node: sensor.node.name.clone(),
                compass_deg: f64::from(90.0 - lone.ray.angle_rad.to_degrees()).rem_euclid(360.0),
                sigma_deg: lone.ray.var_rad2.sqrt().to_degrees().into(),
                level_db: lone.ray.level_db.map(|level_db| (level_db + sensor.lore.gain_db()).into()),
                label: lone.labels.likeliest(),
            }));
        }
    }
}
