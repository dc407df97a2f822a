//! One possible source: its state, whether it is real, whether it sounds now, and when it is given up.

use tyto_common::time::Time;
use tyto_common::track::{Fix, Track, TrackStatus};

use crate::STEP_S;
use crate::agility::Course;
use crate::filter::{Belief, Moments};
use crate::hindsight::History;
use crate::hush::Hush;
use crate::labels::Labels;
use crate::learning::Mean;
use crate::motion::{LEVEL, VX, VY, VZ, X, Y, Z};
use crate::network::Network;
use crate::survey::Sighting;
use crate::swing::Swing;

/// Odds stop here, so that a source that goes away can be given up.
const MOST_ODDS: f32 = 1e5;
/// The share of the headings' variance that is taken to remain in a position.
const ASKEW_SHARE: f32 = 0.3;
/// A filter's variance is multiplied by this for what its models leave out, and by more where errors persist.
const WIDENING: f32 = 1.15;
const PERSISTENCE_WIDENING: f32 = 7.4;
/// A position's spread, as a share of the nodes' spacing, within which it is confirmed, shown and kept.
const CONFIRM_SPREAD: f32 = 0.13;
const SHOWN_SPREAD: f32 = 0.18;
const LOST_SPREAD: f32 = 0.6;
/// Two tracks move as one within this share of the spacing, if their velocities agree to a share of the speed
/// or to a squared distance in standard deviations.
const TWIN_RAD: f32 = 0.04;
const TWIN_SPEED_SHARE: f32 = 0.3;
const TWIN_DISTANCE: f32 = 3.0;
/// The odds at which a source on trial is dropped or confirmed, and a track is shown or lost.
const DROPPED_ODDS: f32 = 2e-4;
const CONFIRM_ODDS: f32 = 2.4;
const SHOWN_ODDS: f32 = 1.0;
const LOST_ODDS: f32 = 1e-3;
/// One report multiplies a track's odds by no more than this, so that one node cannot outvote the rest.
const MOST_RATIO: f32 = 7.9;
/// The [`Source::backing`] that confirms a source, and that keeps a proven track shown, which may well be masked.
const CONFIRM_BACKING: f32 = 3.0;
const SHOWN_BACKING: f32 = -3.0;
/// A track is proven once it has had this much. Until then it needs the second to be shown.
const PROVEN_BACKING: f32 = 15.0;
const UNPROVEN_BACKING: f32 = 6.0;
/// Evidence fades over this time.
const BACKING_MEMORY_S: f32 = 3.5;
/// Where nodes repeat their errors, reports are not independent, and up to this much more is needed.
const PERSISTENT_BACKING: f32 = 3.3;
/// Between these ages, the backing that a source on trial needs grows from none to what confirms it.
const GRACE_S: f32 = 1.0;
const TRIAL_S: f32 = 2.0;
/// How often per second a steady source and a caller fall silent, and a silent one starts again.
const STEADY_STOPS: f32 = 0.015;
const CALLER_STOPS: f32 = 0.4;
const RESUMES: f32 = 0.23;
/// A silence longer than this is a pause. A source that has sounded for less than a burst may be a caller.
const PAUSE_S: f32 = 1.5;
const BURST_S: f32 = 4.5;
/// One that has sounded for this long is steady, whatever it did before.
const LONG_BURST_S: f32 = 13.5;
/// How long a silent track is shown coasting: a steady one, one whose silence is beyond doubt, and a caller, which
/// needs this much backing.
const STEADY_PATIENCE_S: f32 = 0.7;
const SURE_PATIENCE_S: f32 = 0.3;
const CALLER_PATIENCE_S: f32 = 6.5;
const CALLER_BACKING: f32 = 9.4;
/// How long a hidden track keeps its id.
const MEMORY_S: f32 = 12.0;
/// A track is weighed against nodes at which it is up to this much too quiet to hear.
const REACH_MARGIN_DB: f32 = 4.0;
/// The site's scatter of levels counts as this many of a source's own.
const LEVEL_WEIGHT: f32 = 30.0;
/// A source is weighed against at least and at most this many nodes.
const LINKS: (usize, usize) = (4, 48);
/// A source's nodes are looked up again after this many steps.
const RELINK_STEPS: u32 = 5;
/// An echo bends a node's bearings alike until the source has moved by this angle, or for this many sightings.
const BIAS_RAD: f32 = 0.27;
const MOST_REPEATS: f32 = 30.0;
/// The variance of that bias over that of a sighting, where nodes smooth their bearings.
const BIAS_SHARE: f32 = 17.0;
/// Only this many of the nearest nodes' headings are checked against a source.
const MOST_SIGHTINGS: usize = 8;

/// A node that may hear the source.
#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    pub node: usize,
    /// The log of how much likelier the node's recent reports are with the source than without.
    evidence: f32,
    /// The node's bearings as reported less the track's, weighted by precision, since the nodes were looked up.
    pub residual_rad: Mean,
    /// The latest of those, in standard deviations.
    pub last_residual: Option<f32>,
    /// Where the node should have heard the source in its last report.
    pub angle_rad: f32,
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
    /// How long it has moved as one with an older track.
    pub twinned_s: f32,
    /// Kept only for smoothing.
    pub history: Option<Box<History>>,
    /// What says that it has fallen silent.
    pub hush: Hush,
    pub swing: Swing,
    course: Course,
    /// Whether it has been well backed since it last fell silent.
    is_proven: bool,
    /// Whether it has paused after a short burst, or else after a very long one, whichever came last.
    has_called: Option<bool>,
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
    pub(crate) fn new(mut belief: Belief, origin_m: [f64; 3], levelled: bool, began: Time, odds: f32) -> Self {
        Self {
            moments: belief.settle(),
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
            twinned_s: 0.0,
            history: None,
            hush: Hush::default(),
            swing: Swing::default(),
            course: Course::default(),
            is_proven: false,
            has_called: None,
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

    pub(crate) fn is_proven(&self) -> bool {
        self.is_proven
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
        match self.has_called {
            None => self.burst_s < BURST_S,
            Some(has_called) => has_called && self.burst_s < LONG_BURST_S,
        }
    }

    #[inline(always)]
    pub(crate) fn predict(&mut self, network: &mut Network) {
        if self.steps.is_multiple_of(RELINK_STEPS) {
            network.survey.add(&self.sightings(network));
            self.relink(network);
        }
        self.steps += 1;
        if self.is_sure() {
            self.course.follow(&self.moments, &mut network.lore.turns);
        }
        self.belief.predict(
            self.course.agility(&network.lore.turns),
            self.swing.var_db2_s(&network.lore.swings),
            STEP_S,
        );
        self.hush.step();
        if self.history.is_some() {
            self.note_forecast();
        }
        if self.id.is_some() {
            let stops = if self.is_caller() { CALLER_STOPS } else { STEADY_STOPS };
            self.sounding += STEP_S * (RESUMES * (1.0 - self.sounding) - stops * self.sounding);
        }
    }

    #[cold]
    fn note_forecast(&mut self) {
        let moments = self.belief.settle();
        self.history.get_or_insert_default().foresee(&moments);
    }

    fn sightings(&self, network: &Network) -> Vec<Sighting> {
        let position_m = self.position_m();
        let moved_m = self.moments.mean[VX].hypot(self.moments.mean[VY]) * RELINK_STEPS as f32 * STEP_S;
        let bias = BIAS_SHARE * network.lore.smoothness.powi(4);
        let heard = self.links.iter().filter(|link| link.residual_rad.weight() > 0.0);
        heard
            .map(|link| {
                let [x_m, y_m, _] = network.sensors[link.node].offset_m(position_m);
                let repeats = (BIAS_RAD * x_m.hypot(y_m) / moved_m).min(MOST_REPEATS);
                let var_rad2 = (1.0 + bias * repeats) / link.residual_rad.weight();
                let residual_rad = link.residual_rad.or(0.0, 0.0);
                Sighting { node: link.node, offset_m: [-x_m, -y_m], residual_rad, var_rad2 }
            })
            .take(MOST_SIGHTINGS)
            .collect()
    }

    /// Follows a change of the nodes. `kept` gives the new index of each that is unchanged.
    pub(crate) fn renumber(&mut self, kept: &[Option<usize>], network: &Network) {
        self.links.retain_mut(|link| kept[link.node].inspect(|&new| link.node = new).is_some());
        self.relink(network);
    }

    /// Finds the nodes within earshot.
    pub(crate) fn relink(&mut self, network: &Network) {
        let [x_m, y_m, _] = self.position_m();
        let mut near = network.layout.nearest([x_m, y_m], LINKS.0, f64::INFINITY);
        let Some(&(nearest_m2, nearest)) = near.first() else { return };
        let sensor = &network.sensors[nearest];
        self.scale_m = sensor.spacing_m.max(nearest_m2.sqrt() as f32);
        let threshold_db = sensor.lore.ear(&network.lore, self.levelled).threshold_db;
        let excess_db = self.moments.mean[LEVEL] + if self.id.is_some() { REACH_MARGIN_DB } else { 0.0 } - threshold_db;
        let reach_m = network.reference_m * (0.5 * excess_db / network.lore.spreading_db().max(1.0)).exp();
        if near.last().is_some_and(|last| last.0 < f64::from(reach_m).powi(2)) {
            near = network.layout.nearest([x_m, y_m], LINKS.1, f64::from(reach_m));
        }
        let known = |node| self.links.iter().copied().find(|link| link.node == node).unwrap_or_default();
        self.links =
            near.iter().map(|&(_, node)| Link { node, residual_rad: Mean::default(), ..known(node) }).collect();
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

    /// Ends a step. `persistence` is the correlation of a node's successive errors.
    #[inline(always)]
    pub(crate) fn review(&mut self, persistence: f32) -> Fate {
        self.moments = self.belief.settle();
        let spread = (self.moments.cov[X][X] + self.moments.cov[Y][Y]).sqrt() / self.scale_m;
        if self.links.is_empty() || !(spread < LOST_SPREAD && self.moments.mean.iter().all(|value| value.is_finite())) {
            return Fate::Dropped;
        }
        let doubt = if self.is_proven { 0.0 } else { PERSISTENT_BACKING * persistence * persistence };
        let backing = self.backing() - doubt;
        self.is_proven |= backing > PROVEN_BACKING;
        if self.sounding > 0.5 {
            if self.silent_s > PAUSE_S {
                if !(BURST_S..LONG_BURST_S).contains(&self.burst_s) {
                    self.has_called = Some(self.burst_s < BURST_S);
                }
                (self.longest_pause_s, self.burst_s) = (self.longest_pause_s.max(self.silent_s), 0.0);
            }
            self.silent_s = 0.0;
            self.burst_s += STEP_S;
            self.links.iter_mut().for_each(|link| link.evidence *= 1.0 - STEP_S / BACKING_MEMORY_S);
        } else {
            self.silent_s += STEP_S;
        }
        if self.id.is_none() {
            let due = ((self.age_s() - GRACE_S) / (TRIAL_S - GRACE_S)).min(1.0);
            return if self.odds > CONFIRM_ODDS && backing > CONFIRM_BACKING && spread < CONFIRM_SPREAD {
                Fate::Shown
            } else if self.odds < DROPPED_ODDS || due > 0.0 && backing < due * CONFIRM_BACKING {
                Fate::Dropped
            } else {
                Fate::Hidden
            };
        }
        let (patience_s, sure_patience_s) = if self.is_caller() && backing > CALLER_BACKING {
            (CALLER_PATIENCE_S.max(self.longest_pause_s), f32::INFINITY)
        } else {
            (STEADY_PATIENCE_S, SURE_PATIENCE_S)
        };
        let needed = if self.is_proven { SHOWN_BACKING } else { UNPROVEN_BACKING };
        let surely_silent_s = self.hush.silent_s();
        let is_gone = self.silent_s >= patience_s || surely_silent_s >= sure_patience_s;
        let shown = self.odds > SHOWN_ODDS && backing > needed && spread < SHOWN_SPREAD && !is_gone;
        if self.silent_s > 0.0 && surely_silent_s >= patience_s {
            // Whatever is heard there next has to prove itself.
            self.is_proven = false;
            self.links.iter_mut().for_each(|link| link.evidence = 0.0);
        }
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
        let widening = WIDENING + PERSISTENCE_WIDENING * network.lore.persistence().powi(2);
        let widened = |cov_m2: f32, more_m2: f32| f64::from(cov_m2 * widening + more_m2);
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

    /// Whether the two are closer than the nodes can tell apart, and move alike.
    pub(crate) fn moves_with(&self, other: &Source) -> bool {
        let ([x_m, y_m, _], [other_x_m, other_y_m, _]) = (self.position_m(), other.position_m());
        let apart_m2 = ((x_m - other_x_m).powi(2) + (y_m - other_y_m).powi(2)) as f32;
        let (own, others) = (&self.moments.mean, &other.moments.mean);
        let passing_m2_s2 = (own[VX] - others[VX]).powi(2) + (own[VY] - others[VY]).powi(2);
        apart_m2 < (TWIN_RAD * self.scale_m).powi(2)
            && (passing_m2_s2 < TWIN_SPEED_SHARE.powi(2) * (own[VX].powi(2) + own[VY].powi(2))
                || self.distance(other, [VX, VY]) < TWIN_DISTANCE)
    }

    /// The squared distance between two sources over the entries `axes`, in standard deviations.
    pub(crate) fn distance(&self, other: &Source, [i, j]: [usize; 2]) -> f32 {
        let origin = |axis: usize| if axis <= Z { (self.origin_m[axis] - other.origin_m[axis]) as f32 } else { 0.0 };
        let [u, v] = [i, j].map(|axis| origin(axis) + self.moments.mean[axis] - other.moments.mean[axis]);
        let [uu, uv, vv] = [(i, i), (i, j), (j, j)].map(|(a, b)| self.moments.cov[a][b] + other.moments.cov[a][b]);
        (vv * u * u - 2.0 * uv * u * v + uu * v * v) / (uu * vv - uv * uv).max(f32::MIN_POSITIVE)
    }
}
