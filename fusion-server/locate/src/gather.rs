//! Which onsets agree with a source, and how much likelier that makes it than chance.

use tyto_common::time::Time;

use crate::aim::Aim;
use crate::arrival::{Arrival, LOOSE_S, Source, USUAL_ROUGHNESS, path_sigma_s};
use crate::clocks::Clocks;
use crate::history::{Heard, History};
use crate::layout::{Ear, Ground, Layout};
use crate::place::Roughness;
use crate::weather::{Medium, Sounding};

/// The chance that a node within earshot reports a sound: the three nearest, the others, and by way of a wall.
const NEAR_HEARS: f64 = 0.9;
const NEAREST: usize = 3;
const FAR_HEARS: f64 = 0.7;
const ECHO_HEARS: f64 = 0.5;
/// An echo is this many times likelier to come from a listed wall than from one that nobody thought worth listing.
const LISTED_ECHO: f64 = 20.0;
/// An onset hides another that follows it within this time, as often as not.
const MASKING_S: f64 = 0.06;
/// Onsets further than this many sigmas, or loose scales, from their due time are not looked at.
const GATE_SIGMAS: f64 = 6.0;
/// A node counts as silent once its onset is overdue by this many sigmas.
const OVERDUE_SIGMAS: f64 = 2.0;

/// All that is known of the site at one moment.
pub(crate) struct World {
    pub layout: Layout,
    pub histories: Vec<History>,
    pub clocks: Clocks,
    pub aims: Vec<Aim>,
    pub roughness: Roughness,
    pub medium: Medium,
    pub sounding: Sounding,
    pub now: Time,
}

/// What the nodes around a source say about it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Support {
    /// Nearest first.
    pub arrivals: Vec<Arrival>,
    /// The log of how much likelier the nodes' onsets and silences are with the source than without.
    pub log_ratio: f64,
    /// How many listening nodes the sound has yet to reach.
    pub awaited: usize,
}

impl World {
    pub(crate) fn ground(&self, source: &Source, hub: usize) -> Ground {
        self.layout.ground(&source.position_m, hub, self.medium.solid)
    }

    /// An onset without a direction has only its time to show that it belongs, so that time gets no benefit of doubt.
    pub(crate) fn arrival(&self, ear: &Ear, heard: &Heard) -> Arrival {
        let doubt = if heard.reading.sight.is_some() { self.clocks.doubt(ear.node) } else { 0.0 };
        Arrival::new(ear, heard.reading, doubt)
    }

    /// When a sound is due at an ear, and the sigma of that.
    #[inline]
    pub(crate) fn due(&self, source: &Source, ear: &Ear) -> (Time, f64) {
        let (range_m, travel_s) = source.path(ear);
        (source.time.plus_seconds(travel_s), path_sigma_s(ear, range_m, USUAL_ROUGHNESS, &source.air))
    }

    /// How far from its due time an onset may still belong.
    pub(crate) fn gate_s(sigma_s: f64) -> f64 {
        GATE_SIGMAS * sigma_s.max(LOOSE_S)
    }

    /// Gathers among `nodes` the onsets that `usable` allows. `slack` is a further error, as a share of travel time,
    /// for a source that has not been fitted yet.
    ///
    /// How far the sound carried is unknown, so the nodes beyond the range that suits it best count for nothing.
    pub(crate) fn gather(
        &self,
        source: &Source,
        nodes: &[usize],
        slack: f64,
        usable: &impl Fn(&Heard) -> bool,
    ) -> Support {
        let ears = nodes.iter().flat_map(|&node| &self.layout.stations[node].ears);
        let mut ranged: Vec<_> = (ears.filter(|ear| ear.hears(&source.position_m)))
            .map(|ear| ((ear.position_m - source.position_m).norm_squared(), ear))
            .collect();
        ranged.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let (mut support, mut log_ratio, mut rank) = (Support::default(), 0.0, 0);
        for (_, ear) in ranged {
            let history = &self.histories[ear.node];
            let (due, path_s) = self.due(source, ear);
            let travel_s = due.seconds_since(source.time);
            let path_s2 = path_s * path_s + (slack * travel_s).powi(2);
            let hears = match ear.wall {
                Some(_) => ECHO_HEARS,
                None if rank < NEAREST => NEAR_HEARS,
                None => FAR_HEARS,
            };
            let (mut best, mut best_ratio, mut masked) = (None, 0.0, false);
            for heard in history.near(due, Self::gate_s(path_s2.sqrt())) {
                let lateness_s = heard.reading.time.seconds_since(due);
                masked |= (-MASKING_S..0.0).contains(&lateness_s) && heard.owner.is_some();
                if !usable(heard) {
                    continue;
                }
                let arrival = self.arrival(ear, heard);
                let sigma_s = (path_s2 + heard.reading.sigma_s.powi(2)).sqrt();
                let directions = arrival.direction_misfits(&arrival.apparent_m(source, travel_s));
                let ratio = arrival.time_misfit(lateness_s, sigma_s).density / heard.clutter_hz
                    * if ear.wall.is_some() { LISTED_ECHO } else { 1.0 }
                    * directions.iter().flatten().map(|misfit| misfit.density).product::<f64>();
                if ratio > best_ratio && !support.arrivals.iter().any(|other| other.is_same_onset(&arrival)) {
                    (best, best_ratio) = (Some(arrival), ratio);
                }
            }
            let overdue = self.now.seconds_since(due) > OVERDUE_SIGMAS * path_s2.sqrt();
            let expected = history.listens(due) && !self.clocks.is_set_aside(ear.node);
            if let Some(arrival) = best.filter(|_| hears * best_ratio > 1.0 - hears) {
                support.arrivals.push(arrival);
            } else if !(expected && overdue) {
                support.awaited += usize::from(expected);
                continue;
            }
            let hears = if masked && best.is_none() { hears / 2.0 } else { hears };
            log_ratio += (hears * best_ratio + 1.0 - hears).ln();
            rank += 1;
            support.log_ratio = support.log_ratio.max(log_ratio);
        }
        support
    }
}
