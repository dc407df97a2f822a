//! A statistical model of what nodes report, for scenes too large or too fast for audio.

use std::f64::consts::TAU;
use std::sync::Arc;

use rand::RngExt;
use rand_distr::Poisson;
use tyto_common::angle::wrap_deg;
use tyto_common::report::{Bearing, Content, Label, MAX_BEARINGS, Onset, REPORT_PERIOD, Report, Sound};
use tyto_common::time::Time;

use crate::node::Node;
use crate::propagation::{Arrival, MIN_RANGE_M};
use crate::random::{Purpose, Random, between, normal, stream};
use crate::sight::Sight;
use crate::source::Source;
use crate::world::Facts;
use crate::{Vector, amplitude};

/// Levels are absorbed as a tone of this frequency would be.
const TYPICAL_HZ: f64 = 1000.0;
/// Most wind noise lies under the band in which directions are found.
const WIND_RELIEF_DB: f64 = 20.0;
/// A lasting sound is found half as often as it can be at 0 dB, and the odds change e-fold over this.
const DETECTION_SLOPE_DB: f64 = 1.5;
const BEST_DETECTION: f64 = 0.95;
/// Nothing fainter is found.
const MIN_SNR_DB: f64 = -6.0;
/// A bang's peak must stand this far above the noise's RMS to count as 0 dB.
const CREST_DB: f64 = 20.0;
/// Errors at 0 dB are this many times those of a loud sound, which they add to.
const FAINT_ERROR_RATIO: f64 = 5.0;
const LEVEL_SIGMA_DB: f64 = 2.0;
/// Of two sounds closer than this, only the louder is found.
const RESOLUTION_DEG: f64 = 10.0;
const MAX_SOURCES_PER_REPORT: usize = 4;
/// False bearings look like sounds this faint.
const FALSE_SNR_DB: [f64; 2] = [-3.0, 6.0];
const LABEL_CONFIDENCE: f64 = 0.9;
/// Which sources each node may hear is worked out once in so many reports.
const REPORTS_PER_SEARCH: u32 = 25;

/// The part of the model that is the same at every node.
struct Model {
    facts: Arc<Facts>,
    noise_db: f64,
    absorption_db_per_m: f64,
    false_bearings: Option<Poisson<f64>>,
}

/// One node's own part.
struct Listener {
    sight: Sight,
    /// From the site's frame to the array's.
    to_array: nalgebra::Matrix3<f64>,
    /// Nodes report out of step, by this much of a period.
    phase: f64,
    random: Random,
    was_offline: bool,
    /// The sources that may be in earshot until the next search.
    near: Vec<Near>,
}

struct Near {
    source: usize,
    /// Its chance of detection if it came as close as it could. Most draws fail even that, and need no more work.
    best_chance: f64,
    /// Roughly.
    travel_s: f64,
}

/// How much worse than at best a measurement is.
fn error_ratio(snr_db: f64) -> f64 {
    (1.0 + (FAINT_ERROR_RATIO * amplitude(-snr_db)).powi(2)).sqrt()
}

fn detection_chance(snr_db: f64) -> f64 {
    if snr_db < MIN_SNR_DB { 0.0 } else { 1.0 / (1.0 + (-snr_db / DETECTION_SLOPE_DB).exp()) }
}

impl Model {
    fn new(facts: Arc<Facts>) -> Self {
        let levels_db = [facts.noise.ambient_db.0, facts.noise.microphone_db.0, facts.noise.wind_db.0 - WIND_RELIEF_DB];
        Self {
            noise_db: 10.0 * levels_db.iter().map(|&level_db| amplitude(level_db).powi(2)).sum::<f64>().log10(),
            absorption_db_per_m: facts.medium.absorption_db_per_m(TYPICAL_HZ),
            false_bearings: Poisson::new(facts.hearing.false_bearings.0).ok(),
            facts,
        }
    }

    /// The range beyond which a sound with this level at 1 m is too faint to find.
    fn earshot_m(&self, level_db: f64) -> f64 {
        let spare_db = level_db - self.noise_db - MIN_SNR_DB;
        let mut range_m = amplitude(spare_db).min(spare_db.max(1.0) / self.absorption_db_per_m).max(1.0);
        while 20.0 * range_m.log10() + self.absorption_db_per_m * range_m > spare_db + 1.0 {
            range_m *= 0.95;
        }
        range_m
    }

    fn snr_db(&self, source: &Source, gain: f64, range_m: f64) -> f64 {
        source.level_db + 20.0 * gain.log10() - self.absorption_db_per_m * range_m - self.noise_db
    }

    /// The wavefront's normal in the array's frame. It points to where the wind has carried the wave's centre.
    fn towards(&self, node: &Node, listener: &Listener, arrival: &Arrival) -> Vector {
        let centre_m = arrival.image_m + self.facts.medium.wind_mps * arrival.travel_s;
        listener.to_array * (centre_m - node.position_m).try_normalize(0.0).unwrap_or(Vector::z())
    }

    fn sound(&self, node: &Node, source: Option<&Source>, snr_db: f64, random: &mut Random) -> Sound {
        let level_db =
            snr_db + self.noise_db + node.gain_db - self.facts.full_scale_db + normal(random, LEVEL_SIGMA_DB);
        let label = source.filter(|_| self.facts.hearing.labels).map(|source| source.label.clone());
        Sound {
            id: None,
            level_db: Some(level_db),
            label: label.map(|name| Label { name, confidence: LABEL_CONFIDENCE }),
        }
    }

    fn bearing(&self, node: &Node, listener: &mut Listener, (snr_db, towards, source): Heard) -> Option<Bearing> {
        let sigma_deg = self.facts.hearing.sigma_deg.0 * error_ratio(snr_db);
        let direction = listener.sight.measure(towards, sigma_deg, &mut listener.random)?;
        Some(Bearing { direction, sound: self.sound(node, source, snr_db, &mut listener.random) })
    }

    fn bearings(&self, node: &Node, listener: &mut Listener, heard_s: f64) -> Vec<Bearing> {
        let (facts, mut heard) = (&*self.facts, Vec::new());
        for near in &listener.near {
            let source = &facts.sources[near.source];
            // The ground's echo comes from the same azimuth at nearly the same time.
            for route in facts.routes.iter().filter(|route| !route.by_ground) {
                let chance_needed = listener.random.random::<f64>() / BEST_DETECTION;
                if near.best_chance <= chance_needed {
                    continue;
                }
                let arrival = route.arrival(&facts.medium, source, node.position_m, heard_s, near.travel_s);
                let snr_db = self.snr_db(source, arrival.gain, arrival.range_m);
                if detection_chance(snr_db) > chance_needed {
                    heard.push((snr_db, self.towards(node, listener, &arrival), Some(source)));
                }
            }
        }
        heard.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut bearings: Vec<Bearing> = Vec::new();
        for sound in heard {
            let Some(bearing) = self.bearing(node, listener, sound) else { break };
            let apart_deg = |louder: &Bearing| louder.direction.azimuth.degrees() - bearing.direction.azimuth.degrees();
            if bearings.iter().all(|louder| wrap_deg(apart_deg(louder)).abs() >= RESOLUTION_DEG) {
                bearings.push(bearing);
            }
        }
        bearings.truncate(MAX_SOURCES_PER_REPORT);
        for _ in 0..self.false_bearings.map_or(0, |count| listener.random.sample(count) as usize) {
            let (snr_db, angle_rad) = [FALSE_SNR_DB, [0.0, TAU]].map(|span| between(&mut listener.random, span)).into();
            bearings.extend(self.bearing(
                node,
                listener,
                (snr_db, Vector::new(angle_rad.cos(), angle_rad.sin(), 0.0), None),
            ));
        }
        bearings.truncate(MAX_BEARINGS);
        // Their order must not give away which are false.
        bearings.sort_by(|a, b| a.direction.azimuth.degrees().total_cmp(&b.direction.azimuth.degrees()));
        bearings
    }

    /// What one node says at `heard_s`, if anything gets through.
    fn report(&self, node: &Node, listener: &mut Listener, heard_s: f64) -> Option<Timed> {
        let offline = node.is_offline(heard_s) || heard_s >= f64::from(self.facts.duration_s);
        let content = match (std::mem::replace(&mut listener.was_offline, offline), offline) {
            (true, true) => return None,
            (false, true) => Content::Offline,
            (_, false) if listener.random.random_bool(self.facts.hearing.lost_share.0) => return None,
            (_, false) => Content::Bearings(self.bearings(node, listener, heard_s)),
        };
        // A microsecond is far finer than a bearing's time needs, and is shorter to write.
        let micros = (node.clock.reading_s(heard_s) * 1e6).round() as i64;
        Some((heard_s, Report { node: node.name.clone(), time: Time::from_nanos(1000 * micros), content }))
    }

    /// A bang's first arrival at one node, and its echoes off walls.
    fn add_onsets(
        &self,
        bang: &Source,
        node: &Node,
        listener: &Listener,
        random: &mut Random,
        onsets: &mut Vec<Timed>,
    ) {
        let (facts, hearing) = (&*self.facts, &self.facts.hearing);
        for (index, route) in facts.routes.iter().filter(|route| !route.by_ground).enumerate() {
            let arrival = route.arrival(&facts.medium, bang, node.position_m, bang.start_s, 0.0);
            let (heard_s, peak_db) =
                (bang.start_s + arrival.travel_s, self.snr_db(bang, arrival.gain, arrival.range_m));
            let arrives = heard_s < f64::from(facts.duration_s) && !node.is_offline(heard_s);
            if !arrives || !random.random_bool(detection_chance(peak_db - CREST_DB) * (1.0 - hearing.lost_share.0)) {
                continue;
            }
            let (ratio, towards) = (error_ratio(peak_db - CREST_DB), self.towards(node, listener, &arrival));
            let time_sigma_s = hearing.onset_sigma_s.0 * ratio;
            let content = Content::Onset(Box::new(Onset {
                direction: listener.sight.measure(towards, hearing.sigma_deg.0 * ratio, random),
                sound: self.sound(node, Some(bang), peak_db, random),
                time_sigma_s: Some(time_sigma_s),
                event: (hearing.event_names && index == 0).then(|| bang.name.clone()),
            }));
            let time = Time::from_seconds(node.clock.reading_s(heard_s) + normal(random, time_sigma_s));
            onsets.push((heard_s, Report { node: node.name.clone(), time, content }));
        }
    }
}

/// A sound's signal-to-noise ratio, its direction in the array's frame, and its source unless it is false.
type Heard<'a> = (f64, Vector, Option<&'a Source>);
/// A report and its true time.
type Timed = (f64, Report);

/// Gives every node's reports, one period at a time.
pub(crate) struct Reports {
    model: Model,
    listeners: Vec<Listener>,
    /// The nodes' places and indices, from west to east.
    by_x: Vec<(Vector, usize)>,
    period: u32,
    bangs_made: usize,
    /// The onsets whose sound is still on its way.
    onsets: Vec<Timed>,
}

impl Reports {
    pub(crate) fn new(facts: &Arc<Facts>) -> Self {
        let listener = |(index, node): (usize, &Node)| {
            let mut random = stream(facts.seed, Purpose::Bearings, index);
            let (sight, to_array) = (Sight::of(&node.array), node.axes().transpose());
            let phase = f64::from(random.random_range(0..200)) / 200.0;
            Listener { sight, to_array, phase, random, was_offline: false, near: Vec::new() }
        };
        let mut by_x: Vec<_> = facts.nodes.iter().map(|node| node.position_m).zip(0..).collect();
        by_x.sort_by(|a, b| a.0.x.total_cmp(&b.0.x));
        let listeners = facts.nodes.iter().enumerate().map(listener).collect();
        Self { model: Model::new(facts.clone()), listeners, by_x, period: 0, bangs_made: 0, onsets: Vec::new() }
    }

    /// Tells each node which sources it may hear from `from_s` until the next search.
    fn search(&mut self, from_s: f64) {
        let (facts, half_s) = (&*self.model.facts, (REPORT_PERIOD * REPORTS_PER_SEARCH).as_secs_f64() / 2.0);
        self.listeners.iter_mut().for_each(|listener| listener.near.clear());
        for (index, source) in facts.sources.iter().enumerate() {
            let earshot_m = self.model.earshot_m(source.level_db);
            let travel_s = earshot_m / facts.medium.speed_mps;
            let slack_m = source.motion.speed_mps * (half_s + travel_s) + facts.medium.wind_mps.norm() * travel_s;
            let centre_m = source.position_m(from_s + half_s);
            for node in within(&self.by_x, centre_m, earshot_m + slack_m) {
                let range_m = (facts.nodes[node].position_m - centre_m).norm();
                let least_m = (range_m - slack_m).max(MIN_RANGE_M);
                let best_chance = detection_chance(self.model.snr_db(source, least_m.recip(), least_m));
                let travel_s = range_m / facts.medium.speed_mps;
                self.listeners[node].near.push(Near { source: index, best_chance, travel_s });
            }
        }
    }

    fn make_bangs(&mut self, until_s: f64) {
        let facts = &*self.model.facts;
        while let Some(bang) = facts.bangs.get(self.bangs_made).filter(|bang| bang.start_s < until_s) {
            let random = &mut stream(facts.seed, Purpose::Onsets, self.bangs_made);
            let downwind = 1.0 + facts.medium.wind_mps.norm() / facts.medium.speed_mps;
            let earshot_m = self.model.earshot_m(bang.level_db - CREST_DB) * downwind;
            for node in within(&self.by_x, bang.position_m(bang.start_s), earshot_m) {
                self.model.add_onsets(bang, &facts.nodes[node], &self.listeners[node], random, &mut self.onsets);
            }
            self.bangs_made += 1;
        }
    }
}

/// The nodes within `range_m` of a place. An echo comes further than the straight sound, so this serves for both.
fn within(by_x: &[(Vector, usize)], centre_m: Vector, range_m: f64) -> impl Iterator<Item = usize> {
    let west_of = |x_m: f64| by_x.partition_point(|(place_m, _)| place_m.x < x_m);
    let strip = &by_x[west_of(centre_m.x - range_m)..west_of(centre_m.x + range_m)];
    strip.iter().filter(move |(place_m, _)| (place_m - centre_m).norm_squared() <= range_m.powi(2)).map(|node| node.1)
}

impl Iterator for Reports {
    type Item = Vec<Report>;

    fn next(&mut self) -> Option<Vec<Report>> {
        let [from_s, until_s] = [self.period, self.period + 1].map(|period| (REPORT_PERIOD * period).as_secs_f64());
        // In the period after the last, every node goes offline.
        if from_s > f64::from(self.model.facts.duration_s) {
            return None;
        }
        if self.period.is_multiple_of(REPORTS_PER_SEARCH) {
            self.search(from_s);
        }
        self.period += 1;
        self.make_bangs(until_s);
        let mut reports: Vec<_> = self.onsets.extract_if(.., |(heard_s, _)| *heard_s < until_s).collect();
        for (node, listener) in self.model.facts.nodes.iter().zip(&mut self.listeners) {
            reports.extend(self.model.report(node, listener, from_s + listener.phase * (until_s - from_s)));
        }
        reports.sort_by(|a, b| a.0.total_cmp(&b.0));
        Some(reports.into_iter().map(|(_, report)| report).collect())
    }
}
