//! One possible source: its state, whether it is real, whether it sounds now, and when it is given up.

use tyto_common::time::Time;
use tyto_common::track::{Fix, Track, TrackStatus};

use crate::STEP_S;
use crate::filter::{Belief, Moments};
use crate::labels::Labels;
use crate::learning::Mean;
use crate::motion::{LEVEL, VX, VY, VZ, X, Y, Z};
use crate::network::Network;
use crate::survey::Sighting;

const MOST_ODDS: f32 = 1e5;
const ASKEW_SHARE: f32 = 0.3;
const WIDENING: f32 = 1.1;
const TRIAL_MARGIN_DB: f32 = 0.0;
const DROPPED_ODDS: f32 = 3e-5;
const CONFIRM_ODDS: f32 = 3.0;
const SHOWN_ODDS: f32 = 1.0;
const LOST_ODDS: f32 = 1e-3;
const MOST_RATIO: f32 = 5.0;
const CONFIRM_BACKING: f32 = 4.0;
const SHOWN_BACKING: f32 = 0.0;
const BACKING_MEMORY_S: f32 = 4.0;
const TRIAL_S: f32 = 2.0;
const STEADY_STOPS: f32 = 0.03;
const CALLER_STOPS: f32 = 0.4;
const RESUMES: f32 = 0.3;
const PAUSE_S: f32 = 1.5;
const BURST_S: f32 = 4.5;
const STEADY_PATIENCE_S: f32 = 0.9;
const CALLER_PATIENCE_S: f32 = 7.0;
const CALLER_BACKING: f32 = 8.0;
const MEMORY_S: f32 = 12.0;
const SHOWN_SPREAD: f32 = 0.18;
const LOST_SPREAD: f32 = 0.6;
const REACH_MARGIN_DB: f32 = 5.0;
const LEVEL_WEIGHT: f32 = 30.0;
/// A source is weighed against at least and at most this many nodes.
const LINKS: (usize, usize) = (4, 48);
/// A source's nodes are looked up again after this many steps.
const RELINK_STEPS: u32 = 5;
/// Only this many of the nearest nodes' headings are checked against a source.
const MOST_SIGHTINGS: usize = 8;

/// A node that may hear the source.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub node: usize,
    /// The log of how much likelier the node's recent reports are with the source than without.
    evidence: f32,
    /// The node's bearings as reported less the track's, weighted by precision, since the nodes were looked up.
    pub residual_rad: Mean,
}

pub(crate) struct Source {
    pub belief: Belief,
    /// The belief is kept in single precision, as seen from here.
    pub origin_m: [f64; 3],
    /// The belief as it was when the last step ended.
    pub moments: Moments,
    pub links: Vec<Link>,
    pub labels: Labels,
    /// Whether its level is on the nodes' scale. If they send none, it is decibels above their hearing.
    pub levelled: bool,
    /// The scatter of its levels about the forecast.
    pub var_level: Mean,
    /// The log of the squared range at which it is heard.
    pub usual_range: Mean,
    /// How much louder than forecast it has been of late.
    pub usual_residual: Mean,
    /// When it was first heard, less the sound's time on the way.
    pub began: Time,
    /// Its track's id, once it has been confirmed.
    pub id: Option<u64>,
    /// The odds that it is real.
    pub odds: f32,
    /// The probability that it sounds now, if it is real.
    pub sounding: f32,
    steps: u32,
    /// How long it has been silent, or has been sounding since its last pause.
    silent_s: f32,
    burst_s: f32,
    longest_pause_s: f32,
    /// How long it has been too doubtful to show.
    hidden_s: f32,
    scale_m: f32,
}

/// What becomes of a source at the end of a step.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Shown,
    Hidden,
    Dropped,
}

impl Source {
    pub(crate) fn new(belief: Belief, origin_m: [f64; 3], levelled: bool, began: Time, odds: f32) -> Self {
        Self {
            moments: belief.moments(),
            belief,
            origin_m,
            links: Vec::new(),
            labels: Labels::default(),
            levelled,
            var_level: Mean::default(),
            usual_range: Mean::default(),
            usual_residual: Mean::default(),
            began,
            id: None,
            odds,
            sounding: 1.0,
            steps: 0,
            silent_s: 0.0,
            burst_s: 0.0,
            longest_pause_s: 0.0,
            hidden_s: 0.0,
            scale_m: 0.0,
        }
    }

    pub(crate) fn existence(&self) -> f32 {
        self.odds / (1.0 + self.odds)
    }

    pub(crate) fn age_s(&self) -> f32 {
        self.steps as f32 * STEP_S
    }

    /// Whether it is a track that users see, and sounding.
    pub(crate) fn is_sure(&self) -> bool {
        self.id.is_some() && self.hidden_s == 0.0 && self.sounding > 0.9
    }

    pub(crate) fn is_dormant(&self) -> bool {
        self.id.is_some() && (self.hidden_s > 0.0 || self.silent_s > 0.0)
    }

    pub(crate) fn position_m(&self) -> [f64; 3] {
        [X, Y, Z].map(|axis| self.origin_m[axis] + f64::from(self.moments.mean[axis]))
    }

    pub(crate) fn var_level_db2(&self, site_db2: f32) -> f32 {
        self.var_level.or(site_db2, LEVEL_WEIGHT).max(site_db2)
    }

    fn is_caller(&self) -> bool {
        self.burst_s < BURST_S || self.longest_pause_s > 0.0 && self.burst_s < 3.0 * BURST_S
    }

    #[inline(always)]
    pub(crate) fn predict(&mut self, network: &mut Network) {
        if self.steps.is_multiple_of(RELINK_STEPS) {
            network.survey.add(&self.sightings(network));
            self.relink(network);
        }
        self.steps += 1;
        self.belief.predict(STEP_S);
        if self.id.is_some() {
            let stops = if self.is_caller() { CALLER_STOPS } else { STEADY_STOPS };
            self.sounding += STEP_S * (RESUMES * (1.0 - self.sounding) - stops * self.sounding);
        }
    }

    fn sightings(&self, network: &Network) -> Vec<Sighting> {
        let position_m = self.position_m();
        let heard = self.links.iter().filter(|link| link.residual_rad.weight() > 0.0);
        heard
            .map(|link| {
                let [x_m, y_m, _] = network.sensors[link.node].offset_m(position_m);
                let (residual_rad, var_rad2) = (link.residual_rad.or(0.0, 0.0), 1.0 / link.residual_rad.weight());
                Sighting { node: link.node, offset_m: [-x_m, -y_m], residual_rad, var_rad2 }
            })
            .take(MOST_SIGHTINGS)
            .collect()
    }

    /// Finds the nodes within earshot.
    pub(crate) fn relink(&mut self, network: &Network) {
        let [x_m, y_m, _] = self.position_m();
        let mut near = network.layout.nearest([x_m, y_m], LINKS.0, f64::INFINITY);
        let Some(&(nearest_m2, nearest)) = near.first() else { return };
        let sensor = &network.sensors[nearest];
        self.scale_m = sensor.spacing_m.max(nearest_m2.sqrt() as f32);
        let threshold_db = sensor.lore.ear(&network.lore, self.levelled).threshold_db;
        let excess_db =
            self.moments.mean[LEVEL] + if self.id.is_some() { REACH_MARGIN_DB } else { TRIAL_MARGIN_DB } - threshold_db;
        let reach_m = network.reference_m * (0.5 * excess_db / network.lore.spreading_db().max(1.0)).exp();
        if near.last().is_some_and(|last| last.0 < f64::from(reach_m).powi(2)) {
            near = network.layout.nearest([x_m, y_m], LINKS.1, f64::from(reach_m));
        }
        let evidence = |node| self.links.iter().find(|link| link.node == node).map_or(0.0, |link| link.evidence);
        self.links = near
            .iter()
            .map(|&(_, node)| Link { node, evidence: evidence(node), residual_rad: Mean::default() })
            .collect();
    }

    /// Takes in how much likelier a report is with the source than without: `sounding` if it sounds.
    pub(crate) fn weigh(&mut self, link: usize, sounding: f32, is_current: bool) {
        let ratio = 1.0 - self.sounding + self.sounding * sounding;
        if is_current || sounding > 1.0 {
            self.sounding = (self.sounding * sounding / ratio).min(1.0);
        }
        let ratio = if self.id.is_some() { ratio.min(MOST_RATIO) } else { ratio };
        self.odds = (self.odds * ratio).clamp(1e-12, MOST_ODDS);
        self.links[link].evidence += ratio.ln();
    }

    /// The evidence from all nodes but the most convinced, since one node alone gives no position.
    fn backing(&self) -> f32 {
        let (sum, most) =
            self.links.iter().fold((0.0, 0.0f32), |(sum, most), link| (sum + link.evidence, most.max(link.evidence)));
        sum - most
    }

    /// Ends a step.
    #[inline(always)]
    pub(crate) fn review(&mut self) -> Fate {
        self.moments = self.belief.moments();
        let spread = (self.moments.cov[X][X] + self.moments.cov[Y][Y]).sqrt() / self.scale_m;
        if !(spread < LOST_SPREAD && self.moments.mean.iter().all(|value| value.is_finite())) {
            return Fate::Dropped;
        }
        let backing = self.backing();
        if self.sounding > 0.5 {
            if self.silent_s > PAUSE_S {
                (self.longest_pause_s, self.burst_s) = (self.longest_pause_s.max(self.silent_s), 0.0);
            }
            self.silent_s = 0.0;
            self.burst_s += STEP_S;
            self.links.iter_mut().for_each(|link| link.evidence *= 1.0 - STEP_S / BACKING_MEMORY_S);
        } else {
            self.silent_s += STEP_S;
        }
        if self.id.is_none() {
            return if self.odds > CONFIRM_ODDS && backing > CONFIRM_BACKING && spread < SHOWN_SPREAD {
                Fate::Shown
            } else if self.odds < DROPPED_ODDS || self.age_s() > TRIAL_S && backing < CONFIRM_BACKING {
                Fate::Dropped
            } else {
                Fate::Hidden
            };
        }
        let patience_s = if self.is_caller() && backing > CALLER_BACKING {
            CALLER_PATIENCE_S.max(self.longest_pause_s)
        } else {
            STEADY_PATIENCE_S
        };
        let shown =
            self.odds > SHOWN_ODDS && backing > SHOWN_BACKING && spread < SHOWN_SPREAD && self.silent_s < patience_s;
        self.hidden_s = if shown { 0.0 } else { self.hidden_s + STEP_S };
        if shown {
            Fate::Shown
        } else if self.odds < LOST_ODDS || self.hidden_s > MEMORY_S {
            Fate::Dropped
        } else {
            Fate::Hidden
        }
    }

    pub(crate) fn status(&self) -> TrackStatus {
        if self.silent_s > 0.0 { TrackStatus::Coasting } else { TrackStatus::Heard }
    }

    pub(crate) fn track(&self, time: Time, id: u64, status: TrackStatus, network: &Network) -> Track {
        let Moments { mean, cov } = &self.moments;
        let askew_m2 = ASKEW_SHARE * network.survey.var_rad2() * self.scale_m * self.scale_m;
        let widened = |cov_m2: f32, more_m2: f32| f64::from(cov_m2 * WIDENING + more_m2);
        Track {
            time,
            id,
            status,
            fix: Fix {
                position_m: self.position_m(),
                var_x_m2: widened(cov[X][X], askew_m2),
                cov_xy_m2: widened(cov[X][Y], 0.0),
                var_y_m2: widened(cov[Y][Y], askew_m2),
                var_z_m2: cov[Z][Z].into(),
            },
            velocity_mps: [VX, VY, VZ].map(|axis| mean[axis].into()),
            existence: self.existence().into(),
            level_db: self.levelled.then(|| (mean[LEVEL] - network.loss_db(1.0)).into()),
            label: self.labels.likeliest(),
        }
    }

    /// The squared distance between two sources over the entries `axes`, in standard deviations.
    pub(crate) fn distance(&self, other: &Source, [i, j]: [usize; 2]) -> f32 {
        let origin = |axis: usize| if axis <= Z { (self.origin_m[axis] - other.origin_m[axis]) as f32 } else { 0.0 };
        let [u, v] = [i, j].map(|axis| origin(axis) + self.moments.mean[axis] - other.moments.mean[axis]);
        let [uu, uv, vv] = [(i, i), (i, j), (j, j)].map(|(a, b)| self.moments.cov[a][b] + other.moments.cov[a][b]);
        (vv * u * u - 2.0 * uv * u * v + uu * v * v) / (uu * vv - uv * uv).max(f32::MIN_POSITIVE)
    }
}
