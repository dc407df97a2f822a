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
/// How far a direction strays from its course in one report.
const WANDER: f64 = 0.0011;
/// How fast a new direction may turn, per second.
const FIRST_RATE: f64 = 0.046;
/// How far the rate of turn strays in one report: a little, this share of itself, and, per second, this share of a lag.
const RATE_WANDER: f64 = 0.00077;
const TURN_SHARE: f64 = 0.13;
const LAG_SHARE: f64 = 0.73;
/// The gain of the mean surprise, and how many times its variance by chance shows a lag.
const LAG_GAIN: f64 = 0.27;
const CHANCE_LAG: f64 = 3.6;
/// One surprise counts as no more standard deviations than this.
const LAG_CLIP: f64 = 3.0;
/// What is kept of the rate of turn through a report without a candidate.
const RATE_KEEP: f64 = 0.95;
/// What each second without a candidate adds to the sigma: about five degrees.
const STALE_PER_S: f64 = 0.09;
/// The gain of the mean square surprise: about a second of memory.
const SURPRISE_GAIN: f64 = 0.2;
/// What the filter's own variance counts in the sigma. It allows for turns and echoes that most sources lack.
const VARIANCE_WORTH: f64 = 0.41;
/// What the surprise counts. Echoes err alike from block to block, so much of their error never shows.
const SURPRISE_WORTH: f64 = 3.7;
/// A candidate's cells were chosen for agreeing with it, so one with little credit is less sure than they say: by
/// this much at unit credit, and at most by the second.
const WEAK_SIGMA: f64 = 0.015;
const MAX_WEAK_SIGMA: f64 = 0.069;

/// An alpha-beta filter on a slowness, whose gains follow the sigma of each candidate.
pub(super) struct Course {
    slowness: AlphaBeta<Vector>,
    /// Of the slowness, of it with its rate, and of the rate.
    variance: f64,
    covariance: f64,
    rate_variance: f64,
    /// The mean of the latest surprises in azimuth, in standard deviations. Noise cancels in it, and a lag does not.
    lag: f64,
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

/// The way in which a slowness moves as its azimuth changes.
fn sideways(geometry: &Geometry, slowness: Vector) -> Vector {
    geometry.mirror_axis().map_or(Vector::z().cross(&slowness), |axis| {
        let (sin, cos) = axis.degrees().to_radians().sin_cos();
        Vector::new(cos, sin, 0.0)
    })
}

fn variance_of(candidate: &Candidate, credit: f64) -> f64 {
    candidate.sigma.powi(2) + (WEAK_SIGMA / credit).min(MAX_WEAK_SIGMA).powi(2)
}

impl Course {
    pub(super) fn new(candidate: &Candidate, credit: f64) -> Self {
        let slowness = AlphaBeta { value: candidate.slowness, rate: Vector::zeros() };
        Self {
            slowness,
            variance: variance_of(candidate, credit),
            covariance: 0.0,
            rate_variance: FIRST_RATE.powi(2),
            lag: 0.0,
            surprise: 0.0,
            unfed_s: 0.0,
        }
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
        self.variance += WANDER.powi(2) + PERIOD_S * (2.0 * self.covariance + PERIOD_S * self.rate_variance);
        self.covariance += PERIOD_S * self.rate_variance;
        self.rate_variance += RATE_WANDER.powi(2) + TURN_SHARE.powi(2) * self.slowness.rate.xy().norm_squared();
        self.unfed_s += PERIOD_S;
    }

    /// Takes in a candidate that was heard `heard_s` after the report's time. It must have coasted since the last.
    pub(super) fn correct(&mut self, geometry: &Geometry, candidate: &Candidate, credit: f64, heard_s: f64) {
        let expected = self.slowness.at(heard_s);
        let scatter = self.variance + variance_of(candidate, credit);
        let (around, _) = apart(geometry, expected, candidate.slowness);
        let side = (candidate.slowness - expected).dot(&sideways(geometry, expected));
        self.lag =
            filter::alpha(self.lag, (around.copysign(side) / scatter.sqrt()).clamp(-LAG_CLIP, LAG_CLIP), LAG_GAIN);
        let (alpha, rate_gain) = (self.variance / scatter, self.covariance / scatter);
        self.slowness.correct(
            candidate.slowness - expected,
            self.unfed_s,
            Gains { alpha, beta: rate_gain * self.unfed_s },
        );
        self.rate_variance -= rate_gain * self.covariance;
        self.covariance *= 1.0 - alpha;
        self.variance *= 1.0 - alpha;
        let lagging = (self.lag.powi(2) - CHANCE_LAG * LAG_GAIN / (2.0 - LAG_GAIN)).max(0.0);
        self.rate_variance += LAG_SHARE.powi(2) * lagging * scatter;
        let left = (1.0 - alpha) * (around * around - scatter);
        self.surprise = filter::alpha(self.surprise, left, SURPRISE_GAIN).max(0.0);
        self.unfed_s = 0.0;
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};
    use rand_distr::StandardNormal;

    use super::*;

    /// The error in degrees at each report, where candidates are 1.5 degrees off and the azimuth is that of `path_deg`.
    fn errors_deg(seconds: f64, path_deg: impl Fn(f64) -> f64) -> Vec<f64> {
        let places_m = [[0.03, 0.0, 0.0], [0.0, 0.03, 0.0], [-0.03, 0.0, 0.0], [0.0, -0.03, 0.0]];
        let (geometry, mut random) = (Geometry::new(&places_m, 16_000, 343.0).unwrap(), SmallRng::seed_from_u64(1));
        let mut heard = |time_s: f64| {
            let (sin, cos) = (path_deg(time_s) + 1.5 * random.sample::<f64, _>(StandardNormal)).to_radians().sin_cos();
            let (slowness, sigma) = (Vector::new(cos, sin, 0.0), 1.5f64.to_radians());
            Candidate { slowness, sigma, evidence: 3.0, lasting: 3.0, murk: 0.0, power: 1.0, age_s: 0.0 }
        };
        let mut course = Course::new(&heard(0.0), 3.0);
        let error_deg = |step: u32| {
            let time_s = f64::from(step) * PERIOD_S;
            course.coast();
            course.correct(&geometry, &heard(time_s), 3.0, 0.0);
            course.slowness().y.atan2(course.slowness().x).to_degrees() - path_deg(time_s)
        };
        (1..=(seconds / PERIOD_S) as u32).map(error_deg).collect()
    }

    fn rms(errors: &[f64]) -> f64 {
        (errors.iter().map(|error| error * error).sum::<f64>() / errors.len() as f64).sqrt()
    }

    #[test]
    fn a_still_source_is_averaged_and_a_moving_one_is_not_trailed() {
        assert!(rms(&errors_deg(20.0, |_| 30.0)[25..]) < 0.6);
        assert!(rms(&errors_deg(5.0, |time_s| 4.0 * time_s)[5..]) < 1.2);
    }

    #[test]
    fn a_source_that_sets_off_after_standing_is_caught_up_with() {
        let errors_deg = errors_deg(26.0, |time_s| 4.0 * (time_s - 20.0).max(0.0));
        assert!(errors_deg.iter().all(|error_deg| error_deg.abs() < 5.0) && rms(&errors_deg[115..]) < 1.2);
    }
}
