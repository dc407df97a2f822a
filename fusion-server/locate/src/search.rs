//! Works out which onsets belong together: a local search for the set of sources with the greatest total odds.

use std::f64::consts::TAU;

use nalgebra::Matrix3;
use tyto_common::time::Time;

use crate::arrival::{Arrival, LOOSE_S, Misfit, Source, USUAL_ROUGHNESS, redundancy};
use crate::echo::{gain_db, source_level_db};
use crate::fit::{Fit, Problem};
use crate::gather::World;
use crate::history::{ECHO_SPAN_S, Heard};
use crate::incidents::{Candidate, Incident, Incidents, Key, Record};
use crate::layout::Ground;
use crate::seeds;

/// How often a sudden sound is expected from a new place, in one cell of the network.
const NEW_SOURCE_HZ: f64 = 0.003;
/// Away from the nodes that rate falls with this power of the squared distance, since ever fewer sounds carry so far.
const OUTSIDE_POWER: i32 = 3;
/// A source sounds again at this rate, which halves after this many seconds and falls on with time.
const REPEAT: (f64, f64) = (0.5, 1.0);
/// And it is about as loud each time.
const REPEAT_SIGMA_DB: f64 = 4.0;
/// Levels stray from the law of spreading by this much, through shadows, aim and unequal gains.
const LEVEL_SIGMA_DB: f64 = 6.0;
/// How many of the latest sources near a node are tried again.
const REPEAT_PLACES: usize = 6;
/// When a source is found, its nodes' unexplained onsets this long before are tried at its place.
const LOOK_BACK_S: f64 = 3.0;
/// No other source may take the onsets of one with these log odds and this much redundancy.
const FIRM: (f64, isize) = (25.0, 4);
/// A new source must raise the total log odds by this much, so that equals do not take turns.
const MIN_GAIN: f64 = 0.5;
/// Seeds come from this many of a node's neighbours, from so many onsets of each, and from so many in all.
const SEED_NODES: usize = 12;
const PARTNERS_PER_EAR: usize = 3;
const PARTNERS: usize = 10;
/// This many of an onset's best seeds are fitted.
const FITTED_SEEDS: usize = 3;
/// Fitting and gathering alternate at most this often.
const ROUNDS: usize = 4;
/// An onset starts no search if clutter would put one within a sigma of any time this often.
const HOPELESS: f64 = 0.15;
/// A node learns of the sounds known to this many of its neighbours, so that word spreads as far as a sound carries.
const RELAYS: usize = 6;
/// Beyond the nodes that place it, a sound explains onsets within this many sigmas of its due time.
const FAR_SIGMAS: f64 = 4.0;

pub(crate) struct Search<'a> {
    pub world: &'a mut World,
    pub incidents: &'a mut Incidents,
}

/// The log of the rate of sounds at a fit's place, per second and per metre along each free axis.
pub(crate) fn log_source_rate(fit: &Fit, arrivals: &[Arrival], ground: &Ground, earlier: &[&Candidate]) -> f64 {
    let (axes, spacing_m) = (ground.free_axes as i32, ground.spacing_m);
    let carrying = |fit: &Fit| {
        (1.0 + (fit.source.position_m - ground.origin_m).norm_squared() / (spacing_m * spacing_m)).powi(-OUTSIDE_POWER)
    };
    let fresh = NEW_SOURCE_HZ / spacing_m.powi(axes) * carrying(fit);
    let again = earlier.iter().map(|candidate| {
        let other = &candidate.fit;
        let alike = gain_db(arrivals, &fit.source, candidate)
            .map_or(1.0, |gain_db| 1.0 / (1.0 + (gain_db / REPEAT_SIGMA_DB).powi(2)).powi(2));
        let spread_m2: Matrix3<f64> = ground.axes.tr_mul(&(fit.covariance_m2 + other.covariance_m2)) * ground.axes;
        let area =
            if axes == 1 { TAU * spread_m2.m11 } else { TAU * TAU * spread_m2.fixed_view::<2, 2>(0, 0).determinant() };
        // A vague fit far outside covers every earlier place, but is no likelier for that.
        let alike = alike * (carrying(fit) / carrying(other)).min(1.0);
        let rate_hz = alike * REPEAT.0 / (1.0 + fit.source.time.seconds_since(other.source.time).abs() / REPEAT.1);
        rate_hz * (-fit.sigmas_squared(&other.source.position_m, &other.covariance_m2) / 2.0).exp() / area.sqrt()
    });
    (fresh + again.fold(0.0, f64::max)).ln()
}

/// How much better a source of `level_db` explains the arrivals' levels than chance does, as a log.
fn log_level_ratio(arrivals: &[Arrival], source: &Source, level_db: f64) -> f64 {
    let levels = || arrivals.iter().filter_map(|arrival| arrival.reading.level_db.zip(arrival.source_level_db(source)));
    let mean_db = levels().map(|(heard_db, _)| heard_db).sum::<f64>() / levels().count() as f64;

    let ratio = |(heard_db, implied_db): (f64, f64)| {
        Misfit::student(implied_db - level_db, LEVEL_SIGMA_DB).density
            / Misfit::student(heard_db - mean_db, LEVEL_SIGMA_DB).density
    };
    levels().map(ratio).product::<f64>().ln()
}

/// The latest published events near a node, but for those that `excluded` picks.
pub(crate) fn known_places(
    incidents: &Incidents,
    node: usize,
    excluded: impl Fn(&Incident) -> bool,
) -> Vec<&Candidate> {
    let published = |incident: &&Incident| incident.record.is_published();
    let others = incidents.at(node).map(|(_, incident)| incident).filter(published).filter(|other| !excluded(other));
    others.take(REPEAT_PLACES).map(|other| &other.candidate).collect()
}

pub(crate) fn shared_onsets(a: &[Arrival], b: &[Arrival]) -> usize {
    a.iter().filter(|one| b.iter().any(|other| one.is_same_onset(other))).count()
}

impl Search<'_> {
    /// Lets the sources already found take up a new onset, however late it is or however far away.
    pub(crate) fn offer(&mut self, node: usize, time: Time) {
        let station = &self.world.layout.stations[node];
        let known = station.neighbours.iter().take(RELAYS).flat_map(|&neighbour| self.incidents.keys_at(neighbour));
        let mut keys: Vec<Key> = known.collect();
        keys.sort_unstable();
        keys.dedup();
        let (ear, has_walls) = (station.ears[0], station.ears.len() > 1);
        for key in keys {
            let Some(Incident { candidate, .. }) = self.incidents.get(key) else { continue };
            let (source, firm) = (&candidate.fit.source, self.is_firm(key));
            let (due, sigma_s) = self.world.due(source, &ear);
            let lateness_s = time.seconds_since(due);
            if firm && (FAR_SIGMAS * sigma_s..ECHO_SPAN_S).contains(&lateness_s) {
                let due_db = candidate.level_db.map(|level_db| level_db - 20.0 * source.path(&ear).0.log10());
                self.world.histories[node].note_aftermath(time, lateness_s, due_db);
            }
            if self.world.layout.stations[candidate.hub].neighbours.contains(&node) {
                if lateness_s.abs() < World::gate_s(sigma_s) || has_walls && (0.0..ECHO_SPAN_S).contains(&lateness_s) {
                    self.incidents.open.insert(key);
                }
            } else if firm && lateness_s.abs() < FAR_SIGMAS * sigma_s {
                self.world.histories[node].set_owner(time, Some(key));
                self.incidents.announce(key, node);
            }
        }
    }

    /// Brings the open sources up to date with what has been heard, and not heard, since.
    pub(crate) fn review(&mut self) {
        let score = |key: &Key| self.incidents.get(*key).map_or(0.0, |incident| incident.candidate.score);
        let mut keys: Vec<Key> = self.incidents.open.iter().copied().collect();
        keys.sort_by(|a, b| score(b).total_cmp(&score(a)));
        for key in keys {
            let Some(Incident { candidate: old, .. }) = self.incidents.get(key) else { continue };
            let usable = |heard: &Heard| heard.owner.is_none_or(|owner| owner == key);
            let grown = self.grow(&old.fit.source, old.hub, Some(old), &usable);
            let dropped = self.replace(key, grown);
            self.incidents.dropped.extend(dropped);
        }
    }

    /// Seeks a better explanation of an onset than it has.
    pub(crate) fn explain(&mut self, node: usize, time: Time) {
        let Some(key) = self.propose(node, time).and_then(|candidate| self.contest(candidate)) else { return };
        let Some(Incident { candidate, .. }) = self.incidents.get(key) else { return };
        let (source, Arrival { ear, reading, .. }) = (candidate.fit.source, candidate.arrivals[0]);
        let before =
            self.world.histories[ear.node].near(reading.time.plus_seconds(-LOOK_BACK_S / 2.0), LOOK_BACK_S / 2.0);
        let earlier: Vec<_> = (before.iter().filter(|heard| heard.owner.is_none()).take(PARTNERS))
            .map(|heard| seeds::at(source.position_m, &self.world.arrival(&ear, heard), source.air))
            .collect();
        for seed in earlier {
            if let Some(candidate) = self.grow(&seed, ear.node, None, &|heard| self.is_contestable(heard)) {
                self.contest(candidate);
            }
        }
    }

    fn is_firm(&self, key: Key) -> bool {
        let firm = |incident: &Incident| incident.candidate.score > FIRM.0 && incident.candidate.redundancy >= FIRM.1;
        self.incidents.get(key).is_none_or(firm)
    }

    fn is_contestable(&self, heard: &Heard) -> bool {
        heard.owner.is_none_or(|owner| !self.is_firm(owner))
    }

    /// The best source that an onset can be part of.
    fn propose(&self, node: usize, time: Time) -> Option<Candidate> {
        let (world, station) = (&*self.world, &self.world.layout.stations[node]);
        let heard = world.histories[node].get(time).filter(|heard| self.is_contestable(heard))?;
        let (air, direct) = (world.medium.air, &station.ears[0]);
        let telling = heard.reading.sight.map_or(1.0, |sight| sight.sigma_rad.min(1.0));
        if heard.clutter_hz * telling * USUAL_ROUGHNESS * direct.spacing_m / air.speed_mps > HOPELESS {
            return None;
        }
        let nodes = &station.neighbours[..station.neighbours.len().min(SEED_NODES)];
        let ground = world.layout.ground(&direct.node_m, node, world.medium.solid);
        let known = known_places(self.incidents, node, |_| false);
        let usable = |heard: &Heard| self.is_contestable(heard);
        let mut ranked = Vec::new();
        for ear in &station.ears {
            let first = world.arrival(ear, heard);
            let again = known.iter().map(|known| seeds::at(known.fit.source.position_m, &first, known.fit.source.air));
            let fresh = seeds::around(&first, &self.partners(&first, nodes), &ground, air);
            for seed in again.chain(fresh).filter(|seed| ear.hears(&seed.position_m)) {
                let support = world.gather(&seed, nodes, world.medium.travel_sigma() / 2.0, &usable);
                if redundancy(&support.arrivals, ground.free_axes) >= 0 {
                    ranked.push((support.log_ratio, seed));
                }
            }
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut tried, mut best): (Vec<Source>, Option<Candidate>) = (Vec::new(), None);
        for (_, seed) in ranked {
            let apart = |other: &Source| (other.position_m - seed.position_m).norm() > 0.1 * direct.spacing_m;
            if tried.len() < FITTED_SEEDS && tried.iter().all(apart) {
                tried.push(seed);
                let grown = self.grow(&seed, node, None, &usable);
                best = best.into_iter().chain(grown).max_by(|a, b| a.score.total_cmp(&b.score));
            }
        }
        best
    }

    /// The least ordinary onsets nearby that could be the same sound as `first`.
    fn partners(&self, first: &Arrival, nodes: &[usize]) -> Vec<Arrival> {
        let world = &*self.world;
        let mut all = Vec::new();
        for ear in nodes.iter().flat_map(|&node| &world.layout.stations[node].ears).filter(|ear| **ear != first.ear) {
            let apart_s = (ear.position_m - first.ear.position_m).norm() / world.medium.air.speed_mps;
            let loose_s = if first.reading.sight.is_some() { 2.0 * LOOSE_S } else { 0.0 };
            let span_s = apart_s * (1.0 + 3.0 * (USUAL_ROUGHNESS + world.medium.travel_sigma())) + loose_s;
            let near = world.histories[ear.node].near(first.reading.time, span_s).iter();
            let others = near.filter(|heard| ear.node != first.ear.node || heard.reading.time != first.reading.time);
            let start = all.len();
            all.extend(
                others.filter(|heard| self.is_contestable(heard)).map(|heard| (heard.clutter_hz * span_s, ear, heard)),
            );
            all[start..].sort_by(|a, b| a.0.total_cmp(&b.0));
            all.truncate(start + PARTNERS_PER_EAR);
        }
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        all.iter().take(PARTNERS).map(|(_, ear, heard)| world.arrival(ear, heard)).collect()
    }

    /// Gathers and fits in turn until the onsets stay the same. `None` unless it is likelier than not.
    fn grow(
        &self,
        start: &Source,
        near: usize,
        old: Option<&Candidate>,
        usable: &impl Fn(&Heard) -> bool,
    ) -> Option<Candidate> {
        let world = &*self.world;
        let gather = |source: &Source, near, slack| {
            let hub = world.layout.nearest(&source.position_m, near);
            (
                hub,
                world.ground(source, hub),
                world.gather(source, &world.layout.stations[hub].neighbours, slack, usable),
            )
        };
        let (mut hub, mut ground, mut support) =
            gather(start, near, if old.is_some() { 0.0 } else { world.medium.travel_sigma() / 2.0 });
        let mut fitted = old.map(|old| (old.fit.clone(), old.arrivals.clone()));
        for _ in 0..ROUNDS {
            let same = |arrivals: &[Arrival]| {
                arrivals.len() == support.arrivals.len() && shared_onsets(arrivals, &support.arrivals) == arrivals.len()
            };
            if redundancy(&support.arrivals, ground.free_axes) < 0 || fitted.as_ref().is_some_and(|(_, was)| same(was))
            {
                break;
            }
            let problem = Problem::new(&support.arrivals, &ground, &world.medium);
            let fit = problem.solve(fitted.as_ref().map_or(start, |(fit, _)| &fit.source))?;
            let source = fit.source;
            fitted = Some((fit, support.arrivals));
            (hub, ground, support) = gather(&source, hub, 0.0);
        }
        let (fit, arrivals, awaited) = (fitted?.0, support.arrivals, support.awaited);
        let known = known_places(self.incidents, hub, |other| shared_onsets(&other.candidate.arrivals, &arrivals) > 0);
        let level_db = source_level_db(&arrivals, &fit.source);
        let score = support.log_ratio
            + fit.log_volume
            + log_source_rate(&fit, &arrivals, &ground, &known)
            + level_db.map_or(0.0, |level_db| log_level_ratio(&arrivals, &fit.source, level_db));
        let redundancy = redundancy(&arrivals, ground.free_axes);
        (score > 0.0 && redundancy >= 0).then_some(Candidate {
            fit,
            arrivals,
            level_db,
            hub,
            score,
            redundancy,
            awaited,
        })
    }

    /// Accepts a candidate if it gains more than the sources whose onsets it takes would lose.
    fn contest(&mut self, candidate: Candidate) -> Option<Key> {
        let heard = |arrival: &Arrival| self.world.histories[arrival.ear.node].get(arrival.reading.time);
        let wanted: Vec<&Heard> = candidate.arrivals.iter().filter_map(heard).collect();
        let mut keys: Vec<Key> = wanted.iter().filter_map(|heard| heard.owner).collect();
        keys.sort_unstable();
        keys.dedup();
        let (mut gain, mut rivals) = (candidate.score, Vec::new());
        for key in keys {
            let old = &self.incidents.get(key)?.candidate;
            let left = |heard: &Heard| heard.owner == Some(key) && !wanted.iter().any(|&it| std::ptr::eq(it, heard));
            let rest = self.grow(&old.fit.source, old.hub, Some(old), &left);
            gain -= old.score - rest.as_ref().map_or(0.0, |rest| rest.score);
            rivals.push((shared_onsets(&old.arrivals, &candidate.arrivals), key, rest));
        }
        if gain < MIN_GAIN {
            return None;
        }
        // To readers it is a revision of the event that it has most in common with, if that one is no more.
        rivals.sort_by_key(|(shared, ..)| *shared);
        let mut ended: Vec<Record> = rivals.into_iter().filter_map(|(_, key, rest)| self.replace(key, rest)).collect();
        ended.retain(|record| record.event.is_some());
        let record = ended.pop().unwrap_or_default();
        self.incidents.dropped.append(&mut ended);
        let key = self.incidents.insert(Incident { candidate, record, created: self.world.now });
        self.set_owner(key, Some(key));
        Some(key)
    }

    /// Gives an incident new onsets, or ends it and returns its record.
    fn replace(&mut self, key: Key, candidate: Option<Candidate>) -> Option<Record> {
        self.set_owner(key, None);
        let Some(candidate) = candidate else { return self.incidents.remove(key).map(|incident| incident.record) };
        self.incidents.get_mut(key)?.candidate = candidate;
        self.incidents.open.insert(key);
        self.set_owner(key, Some(key));
        None
    }

    fn set_owner(&mut self, key: Key, owner: Option<Key>) {
        let Some(Incident { candidate, .. }) = self.incidents.get(key) else { return };
        for arrival in &candidate.arrivals {
            self.world.histories[arrival.ear.node].set_owner(arrival.reading.time, owner);
        }
        if owner.is_some() {
            for &node in &self.world.layout.stations[candidate.hub].neighbours {
                self.incidents.announce(key, node);
            }
        }
    }
}
