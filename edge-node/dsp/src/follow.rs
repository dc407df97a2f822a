//! Follows directions from block to block, and decides which of them are sources.
//!
//! A direction gathers evidence from the candidates near it. With enough it becomes a source and gets a number. It
//! is reported until its evidence fades, and it keeps its number through a pause after that.

use tyto_common::report::{Bearing, REPORT_PERIOD, Sound};

use crate::direction::Candidate;
use crate::filter::{self, AlphaBeta, Gains};
use crate::geometry::{Geometry, Vector};
use crate::settings::Sector;

const PERIOD_S: f64 = REPORT_PERIOD.as_secs_f64();
/// The most sources that a node reports at once.
const MAX_SOURCES: usize = 4;
/// The most directions that are followed, sources or not.
const MAX_FOLLOWED: usize = 16;
const NOISE_EVIDENCE: f64 = 0.0174;
const ROUGHNESS_FACTOR: f64 = 0.0842;
const ECHO_SHARE: f64 = 0.0221;
const RAISED_ECHO_SHARE: f64 = 0.5451;
const NEW_SHARE: f64 = 0.0152;
const WEAK_BOOST: f64 = 0.0765;
const CONFIRM: f64 = 1.7;
const RESUME: f64 = 1.4544;
const CAP: f64 = 1.9581;
const RELEASE: f64 = 1.1821;
const FORGET: f64 = 0.03;
const LASTING: f64 = 0.4931;
const KEEP_SILENT: f64 = 0.6689;
const KEEP_MASKED: f64 = 0.9345;
const KEEP_NEW: f64 = 0.8565;
const MASKING: f64 = 0.4526;
const ABSENCE: f64 = 0.0160;
const USUAL_GAIN: f64 = 0.1992;
const MAX_PAUSE_S: f64 = 4.0;
const GATE: f64 = 0.0700;
const GATE_SIGMAS: f64 = 1.1245;
const SHADOW: f64 = 0.2162;
const RADIAL_SHARE: f64 = 0.0386;
const WANDER: f64 = 0.0029;
const SURPRISE_GAIN: f64 = 0.0672;
const SURPRISE_SHARE: f64 = 0.9191;
const RATE_KEEP: f64 = 0.9551;
const LEVEL_INERTIA: f64 = 0.15;
const SIGMA_FLOOR: f64 = 0.0080;
const SIGMA_SCALE: f64 = 1.0835;
const TURN_SHARE: f64 = 0.6554;

/// One direction.
struct Followed {
    /// Given when it first becomes a source.
    id: Option<u64>,
    reported: bool,
    slowness: AlphaBeta<Vector>,
    variance: f64,
    /// The mean square of the candidates' distances from where it was expected.
    surprise: f64,
    evidence: f64,
    /// The recent evidence that was not all in one moment.
    lasting: f64,
    /// What it usually gains per report.
    usual_gain: f64,
    power: f64,
    /// Since a candidate last fed it.
    unfed_s: f64,
    /// Since it was last reported.
    paused_s: f64,
}

/// The directions that one node follows.
pub(crate) struct Follower {
    followed: Vec<Followed>,
    last_id: u64,
}

/// How far apart two slownesses are. Elevation counts for little: a floor or a ceiling changes it, but not azimuth.
fn separation(geometry: &Geometry, a: Vector, b: Vector) -> f64 {
    if geometry.mirror_axis().is_some() {
        return (a - b).norm();
    }
    let (a, b) = (a.xy(), b.xy());
    ((a - b).norm_squared() - (1.0 - RADIAL_SHARE) * (a.norm() - b.norm()).powi(2)).max(0.0).sqrt()
}

impl Followed {
    fn new(candidate: &Candidate) -> Self {
        Self {
            id: None,
            reported: false,
            slowness: AlphaBeta { value: candidate.slowness, rate: Vector::zeros() },
            variance: 1.0,
            surprise: 0.0,
            evidence: 0.0,
            lasting: 0.0,
            usual_gain: 0.0,
            power: 0.0,
            unfed_s: PERIOD_S,
            paused_s: 0.0,
        }
    }

    fn sigma(&self) -> f64 {
        (self.variance + SURPRISE_SHARE.powi(2) * self.surprise).sqrt()
    }

    fn coast(&mut self, keep: f64) {
        self.slowness.coast(PERIOD_S);
        if self.unfed_s > 0.0 {
            self.slowness.rate *= RATE_KEEP;
        }
        self.variance += WANDER.powi(2) + (TURN_SHARE * PERIOD_S).powi(2) * self.slowness.rate.norm_squared();
        let keep = if self.id.is_some() { keep } else { keep * KEEP_NEW };
        self.evidence = (self.evidence * keep - ABSENCE * self.usual_gain).max(0.0);
        self.lasting *= keep;
        self.usual_gain = filter::alpha(self.usual_gain, 0.0, if self.reported { 0.0 } else { USUAL_GAIN });
        self.unfed_s += PERIOD_S;
        self.paused_s += PERIOD_S;
    }

    /// Takes in a candidate that was heard `heard_s` after the report's time.
    fn feed(&mut self, geometry: &Geometry, candidate: &Candidate, gained: f64, heard_s: f64) {
        let expected = self.slowness.at(heard_s);
        let radial = if geometry.is_level() { expected.norm() - candidate.slowness.norm() } else { 0.0 };
        let variance = (SIGMA_SCALE * candidate.sigma).powi(2)
            + (RADIAL_DOUBT * radial).powi(2)
            + (WEAK_SIGMA / gained).powi(2).min(0.01);
        let gain = self.variance / (self.variance + variance);
        let is_new = self.variance >= 1.0;
        let beta = if is_new { 0.0 } else { RATE_SHARE * Gains::from_alpha(gain).beta };
        self.slowness.correct(candidate.slowness - expected, self.unfed_s, Gains { alpha: gain, beta });
        self.variance *= 1.0 - gain;
        let surprise =
            (separation(geometry, expected, candidate.slowness).powi(2) - RADIAL_SHARE * radial * radial).max(0.0);
        self.surprise = filter::alpha(self.surprise, surprise * gain.powf(SURPRISE_POWER), SURPRISE_GAIN);
        self.power = filter::alpha(self.power, candidate.power, gained / (gained + LEVEL_INERTIA * self.evidence));
        self.usual_gain = filter::alpha(self.usual_gain, gained, USUAL_GAIN);
        self.evidence = (self.evidence + gained).min(CAP);
        self.lasting += candidate.lasting * gained / candidate.evidence;
        self.unfed_s = 0.0;
    }
}
const NEAR_SHARE: f64 = 0.0065;
const NEAR_RAD: f64 = 0.2823;
const MURK_SHARE: f64 = 0.0996;
const MURK_NEW: f64 = 0.0197;
const MURK_EVIDENCE: f64 = 0.1995;
const RAISED_EVIDENCE: f64 = 1.7859;
const RADIAL_DOUBT: f64 = 0.0738;
const WEAK_SIGMA: f64 = 0.0082;
const OWN_MURK: f64 = 0.0497;
const ECHO_LIMIT: f64 = 0.1840;
const POWER_BOOST: f64 = 0.2312;
const RATE_SHARE: f64 = 0.3341;
const SURPRISE_POWER: f64 = 0.1020;

impl Follower {
    pub(crate) fn new() -> Self {
        Self { followed: Vec::with_capacity(MAX_FOLLOWED), last_id: 0 }
    }

    pub(crate) fn forget(&mut self) {
        self.followed.clear();
    }

    /// Takes the candidates of a block that ended `ahead_s` after the report's time.
    pub(crate) fn step(&mut self, geometry: &Geometry, candidates: &[Candidate], ahead_s: f64) {
        let strongest = candidates.iter().map(|candidate| candidate.evidence).fold(0.0, f64::max);
        let Some(first) =
            candidates.iter().max_by(|a, b| a.evidence.total_cmp(&b.evidence)).copied().or(Some(Candidate {
                slowness: Vector::zeros(),
                sigma: 0.,
                evidence: 0.,
                lasting: 0.,
                roughness: 0.,
                wavenumber: 0.,
                murk: 0.,
                power: 0.,
                age_s: 0.,
            }))
        else {
            return;
        };
        let keep = filter::alpha(KEEP_SILENT, KEEP_MASKED, (strongest / MASKING).min(1.0));
        self.followed.iter_mut().for_each(|followed| followed.coast(keep));
        for (index, candidate) in candidates.iter().enumerate() {
            let heard_s = ahead_s - candidate.age_s;
            let distance = |followed: &Followed| {
                let gate = GATE + GATE_SIGMAS * followed.sigma().hypot(SIGMA_SCALE * candidate.sigma).min(GATE);
                separation(geometry, followed.slowness.at(heard_s), candidate.slowness) / gate
            };
            let cost = |followed: &Followed| distance(followed) + if followed.reported { 0.0 } else { 1.0 };
            let near = (0..self.followed.len()).filter(|&index| distance(&self.followed[index]) < 1.0);
            let nearest = near.min_by(|&a, &b| cost(&self.followed[a]).total_cmp(&cost(&self.followed[b])));
            let known = nearest.is_some_and(|index| self.followed[index].reported);
            let raised = 1.0 - geometry.unit(candidate.slowness).xy().norm();
            let phase = candidate.wavenumber * geometry.path_change_m(candidate.slowness - first.slowness);
            let echo_share = ECHO_SHARE
                + NEAR_SHARE / (1.0 + (phase / NEAR_RAD).powi(2))
                + MURK_SHARE * first.murk
                + if known { 0.0 } else { MURK_NEW * first.murk }
                + RAISED_ECHO_SHARE * raised
                + if known { 0.0 } else { NEW_SHARE };
            let echo = if candidate.evidence < strongest {
                (echo_share + OWN_MURK * candidate.murk) * strongest / (1.0 + ECHO_LIMIT * strongest)
            } else {
                0.0
            };
            let gained = candidate.evidence
                * (1.0 + POWER_BOOST * (candidate.power / (first.power + candidate.power + 1e-20)).sqrt())
                - NOISE_EVIDENCE
                - RAISED_EVIDENCE * raised
                - ROUGHNESS_FACTOR * candidate.roughness
                - echo
                - MURK_EVIDENCE * first.murk;
            let gained = gained * (1.0 + WEAK_BOOST * if index > 0 { 10.0 } else { 0.0 });
            let index = nearest.unwrap_or(self.followed.len());
            if gained <= 0.0 || index == MAX_FOLLOWED {
                continue;
            }
            if nearest.is_none() {
                self.followed.push(Followed::new(candidate));
            }
            if self.followed[index].unfed_s > 0.0 {
                self.followed[index].feed(geometry, candidate, gained, heard_s);
            }
        }
        self.settle(geometry);
    }

    /// Decides which directions are reported, and drops those that have faded or run into a stronger one.
    fn settle(&mut self, geometry: &Geometry) {
        let rank = |followed: &Followed| followed.evidence + followed.usual_gain + f64::from(followed.reported);
        self.followed.sort_unstable_by(|a, b| rank(b).total_cmp(&rank(a)));
        let mut index = 0;
        while let Some((stronger, [followed, ..])) = self.followed.split_at_mut_checked(index) {
            let apart = |other: &Followed| separation(geometry, other.slowness.value, followed.slowness.value);
            if let Some(same) = stronger.iter_mut().find(|other| apart(other) < 0.75 * GATE) {
                same.id = same.id.or(followed.id);
                self.followed.remove(index);
                continue;
            }
            let shadowed = stronger.iter().any(|other| other.reported && apart(other) < SHADOW);
            followed.reported = match followed.id {
                _ if followed.reported => followed.evidence > RELEASE,
                _ if shadowed || followed.lasting < LASTING => false,
                Some(_) => followed.evidence > RESUME,
                None => followed.evidence > CONFIRM,
            };
            if followed.reported && followed.paused_s > 1.5 * PERIOD_S {
                followed.evidence = followed.evidence.max(CONFIRM);
            } else if !followed.reported && followed.paused_s < 1.5 * PERIOD_S && followed.id.is_some() {
                followed.evidence *= RELEASED_SHARE;
            }
            if followed.reported {
                followed.paused_s = 0.0;
                self.last_id += u64::from(followed.id.is_none());
                followed.id.get_or_insert(self.last_id);
            }
            if followed.evidence > FORGET || (followed.id.is_some() && followed.paused_s < MAX_PAUSE_S) {
                index += 1;
            } else {
                self.followed.remove(index);
            }
        }
    }

    /// The sources outside the `masks`. Their least sigma grows by `widening`, for microphones that are left out.
    pub(crate) fn bearings(&self, geometry: &Geometry, masks: &[Sector], widening: f64) -> Vec<Bearing> {
        let bearing = |source: &Followed| Bearing {
            direction: geometry.direction(source.slowness.value, source.sigma().hypot(SIGMA_FLOOR * widening)),
            sound: Sound { id: source.id, level_db: Some(10.0 * (source.power + 1e-20).log10()), label: None },
        };
        let sources = self.followed.iter().filter(|followed| followed.reported).map(bearing);
        sources.filter(|bearing| !masks.iter().any(|mask| mask.holds(&bearing.direction))).take(MAX_SOURCES).collect()
    }
}
const RELEASED_SHARE: f64 = 0.1163;
