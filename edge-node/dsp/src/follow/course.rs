//! Where one followed direction is, how it turns, and how well that is known.

use super::PERIOD_S;
use crate::direction::Candidate;
use crate::filter::{self, AlphaBeta, Gains};
use crate::geometry::{Geometry, Vector};

/// Slownesses this close, about four degrees, are one direction however exactly they were measured.
const LEAST_GATE: f64 = 0.07;
/// A course's own sigma widens that up to here, and a candidate may be further off by this many of its sigmas.
const MAX_GATE: f64 = 0.15;
const GATE_SIGMAS: f64 = 2.0;
/// What a change of elevation counts beside one of azimuth: a floor or a ceiling changes the one and not the other.
const RADIAL_SHARE: f64 = 0.2;
/// How far a direction strays from its course in one report: a little, and this share of its turn.
const WANDER: f64 = 0.003;
const TURN_SHARE: f64 = 0.55;
/// The share of the usual gain that the rate of turn takes, since most sources stand still.
const RATE_SHARE: f64 = 0.33;
/// What is kept of the rate of turn through a report without a candidate.
const RATE_KEEP: f64 = 0.95;
/// What each second without a candidate adds to the sigma: about two degrees.
const STALE_PER_S: f64 = 0.035;
/// The gain of the mean square surprise: about three seconds of memory.
const SURPRISE_GAIN: f64 = 0.06;
/// What the filter's own variance counts in the sigma. It allows for turns and echoes that most sources lack.
const VARIANCE_WORTH: f64 = 0.5;
/// What the surprise counts. Echoes err alike from block to block, so much of their error never shows.
const SURPRISE_WORTH: f64 = 2.2;
/// A candidate's cells were chosen for agreeing with it, so one with little credit is less sure than they say: by
/// this much at unit credit, and at most by the second.
const WEAK_SIGMA: f64 = 0.008;
const MAX_WEAK_SIGMA: f64 = 0.1;

/// An alpha-beta filter on a slowness, whose gain follows the sigma of each candidate.
pub(super) struct Course {
    slowness: AlphaBeta<Vector>,
    variance: f64,
    /// The mean square of the candidates' distances from where they were expected, beyond what their sigmas explain
    /// and what the course took up by following them.
    surprise: f64,
    /// Since a candidate last corrected it.
    pub unfed_s: f64,
}

/// How far apart two slownesses are in azimuth, and in length.
fn apart(geometry: &Geometry, a: Vector, b: Vector) -> (f64, f64) {
    if geometry.mirror_axis().is_some() {
        return ((a - b).norm(), 0.0);
    }
    let radial = a.xy().norm() - b.xy().norm();
    (((a - b).xy().norm_squared() - radial * radial).max(0.0).sqrt(), radial)
}

fn variance_of(candidate: &Candidate, credit: f64) -> f64 {
    candidate.sigma.powi(2) + (WEAK_SIGMA / credit).min(MAX_WEAK_SIGMA).powi(2)
}

impl Course {
    pub(super) fn new(candidate: &Candidate, credit: f64) -> Self {
        let slowness = AlphaBeta { value: candidate.slowness, rate: Vector::zeros() };
        Self { slowness, variance: variance_of(candidate, credit), surprise: 0.0, unfed_s: 0.0 }
    }

    /// At the time of the report.
    pub(super) fn slowness(&self) -> Vector {
        self.slowness.value
    }

    pub(super) fn sigma(&self) -> f64 {
        (VARIANCE_WORTH * self.variance + SURPRISE_WORTH * self.surprise).sqrt()
    }

    /// The sigma to report. A source that has not been heard for a while may have moved in any way.
    pub(super) fn stale_sigma(&self) -> f64 {
        self.sigma().hypot(STALE_PER_S * self.unfed_s)
    }

    /// How far `slowness`, heard `heard_s` after the report's time, is from this course.
    pub(super) fn distance(&self, geometry: &Geometry, slowness: Vector, heard_s: f64) -> f64 {
        let (around, radial) = apart(geometry, self.slowness.at(heard_s), slowness);
        around.hypot(RADIAL_SHARE * radial)
    }

    /// The distance within which something measured with this sigma may be the same direction.
    pub(super) fn gate(&self, sigma: f64) -> f64 {
        (LEAST_GATE + self.sigma()).min(MAX_GATE) + GATE_SIGMAS * sigma
    }

    /// Steps on by one report.
    pub(super) fn coast(&mut self) {
        self.slowness.coast(PERIOD_S);
        if self.unfed_s > 0.0 {
            self.slowness.rate *= RATE_KEEP;
        }
        self.variance += WANDER.powi(2) + (TURN_SHARE * PERIOD_S).powi(2) * self.slowness.rate.norm_squared();
        self.unfed_s += PERIOD_S;
    }

    /// Takes in a candidate that was heard `heard_s` after the report's time. It must have coasted since the last.
    pub(super) fn correct(&mut self, geometry: &Geometry, candidate: &Candidate, credit: f64, heard_s: f64) {
        let expected = self.slowness.at(heard_s);
        let scatter = self.variance + variance_of(candidate, credit);
        let alpha = self.variance / scatter;
        let gains = Gains { alpha, beta: RATE_SHARE * Gains::from_alpha(alpha).beta };
        self.slowness.correct(candidate.slowness - expected, self.unfed_s, gains);
        self.variance *= 1.0 - alpha;
        let (around, _) = apart(geometry, expected, candidate.slowness);
        let left = (1.0 - alpha) * (around * around - scatter);
        self.surprise = filter::alpha(self.surprise, left, SURPRISE_GAIN).max(0.0);
        self.unfed_s = 0.0;
    }
}
