//! One Gaussian for each motion model, mixed as interacting multiple models (IMM).

use super::covariance::{Covariance, dot, for_each_entry};
use super::{Forecast, Moments};
use crate::evidence::Likelihood;
use crate::hearing::View;
use crate::lanes::Lanes;
use crate::motion::{self, SHARED, SIZE, STILL, State, Switching, Transition, VX, VY, X, Y, Z};

/// No model's weight falls below this, so that each can come back.
pub(super) const LEAST_WEIGHT: f32 = 1e-7;
/// One update leaves at least this share of the variance, which single precision can still hold.
const LEAST_LEFT: f32 = 0.005;
/// The share of (spread / range) to the fourth power that linearising loses.
const CURVATURE: f32 = 0.25;

#[derive(Clone, Default)]
pub(super) struct Gaussians {
    pub(super) weight: Lanes,
    pub(super) mean: State,
    pub(super) cov: Covariance,
}

impl Gaussians {
    /// A source that was at `fix`, of unknown velocity, `age_s` ago.
    pub(super) fn new(fix: &Moments, range_m: f32, age_s: f32) -> Self {
        let (weight, var_speed) = motion::at_birth(range_m);
        let mut belief = Self { weight, mean: [Lanes::ZERO; SIZE], cov: Covariance::default() };
        for i in 0..SHARED {
            belief.mean[i] = fix.mean[i].into();
            for j in 0..=i {
                belief.cov[(i, j)] = fix.cov[i][j].into();
            }
        }
        for (place, speed) in [(X, VX), (Y, VY)] {
            belief.cov[(speed, speed)] = var_speed;
            belief.cov[(place, place)] += var_speed * (age_s * age_s);
            belief.cov[(place, speed)] = var_speed * age_s;
        }
        for (i, (mean, var)) in (SHARED..).zip(Switching::new(0.0, 1.0, 0.0).fresh) {
            (belief.mean[i], belief.cov[(i, i)]) = (mean, var);
        }
        belief
    }

    #[inline(always)]
    pub(super) fn moments(&self) -> Moments {
        self.pooled(self.weight)
    }

    #[inline(always)]
    fn pooled(&self, weight: Lanes) -> Moments {
        let mut pool = Moments::default();
        let mut apart = [Lanes::ZERO; SHARED];
        for i in 0..SHARED {
            pool.mean[i] = weight.dot(self.mean[i]);
            apart[i] = self.mean[i] - pool.mean[i];
            for j in 0..=i {
                pool.cov[i][j] = weight.dot(self.cov[(i, j)] + apart[i] * apart[j]);
                pool.cov[j][i] = pool.cov[i][j];
            }
        }
        pool
    }

    #[inline(always)]
    pub(super) fn speed_squared(&self) -> Lanes {
        self.mean[VX].squared() + self.mean[VY].squared()
    }

    #[inline(always)]
    pub(super) fn mix(&mut self, agility: f32, step_s: f32) -> Switching {
        let switching = Switching::new(self.weight.dot(self.speed_squared()).sqrt(), agility, step_s);
        let leaving = self.weight * switching.leave;
        let pooled = leaving.sum();
        let mut pool = self.pooled(leaving / pooled);
        for i in [VX, VY] {
            pool.cov[i][i] += leaving.0[STILL] / pooled * Switching::set_off_m2_s2();
        }
        let entering = switching.enter * pooled;
        self.weight += entering - leaving;
        let new = entering / self.weight;
        let old = 1.0 - new;
        let mut apart = [Lanes::ZERO; SIZE];
        for_each_entry!(i, {
            let mean = if i < SHARED { pool.mean[i].into() } else { switching.fresh[i - SHARED].0 };
            apart[i] = mean - self.mean[i];
            self.mean[i] += new * apart[i];
            for j in 0..=i {
                let cov = match i {
                    ..SHARED => pool.cov[i][j].into(),
                    _ if i == j => switching.fresh[i - SHARED].1,
                    _ => Lanes::ZERO,
                };
                self.cov[(i, j)] = old * (self.cov[(i, j)] + new * apart[i] * apart[j]) + new * cov;
            }
        });
        switching
    }

    #[inline(always)]
    pub(super) fn advance(&mut self, swing_db2_s: f32, step_s: f32) {
        let transition = Transition::advance(&mut self.mean, step_s);
        self.cov.carry(
            #[inline(always)]
            |row| transition.carry(row),
        );
        self.add_noise(swing_db2_s, step_s);
    }

    #[inline(always)]
    pub(super) fn add_noise(&mut self, swing_db2_s: f32, step_s: f32) {
        let noise = motion::noise(self.speed_squared(), swing_db2_s, step_s);
        for (i, noise) in noise.into_iter().enumerate() {
            self.cov[(i, i)] += noise;
        }
    }

    #[inline(always)]
    pub(super) fn forecast(&self, view: &View, forecasts: &mut Vec<Forecast>) {
        let arrival = view.arrival(&self.mean);
        let [angle, level] = view.slopes(&arrival);
        let mut cross = [[Lanes::ZERO; SIZE]; 2];
        for_each_entry!(i, {
            let row = self.cov.row(i);
            (cross[0][i], cross[1][i]) = (dot(&row, &angle), dot(&row, &level));
        });
        // Linearising loses a variance of the order of (spread / range) to the fourth power.
        let spread_m2 = self.cov[(X, X)] + self.cov[(Y, Y)];
        let lost_angle = (spread_m2 / arrival.ground_m2).squared() * CURVATURE;
        let lost_level =
            ((spread_m2 + self.cov[(Z, Z)]) * (2.0 * view.spreading_db) / arrival.slant_m2).squared() * CURVATURE;
        forecasts.push(Forecast {
            weight: self.weight,
            angle_rad: arrival.angle_rad,
            level_db: arrival.level_db,
            var_angle: dot(&cross[0], &angle).max(0.0) + lost_angle.min(10.0),
            cov: dot(&cross[0], &level),
            var_level: dot(&cross[1], &level).max(0.0) + lost_level.min(100.0),
            cross,
        });
    }

    /// Matches the mean and covariance of the posterior, which follow from the first two derivatives
    /// of the log likelihood. For one sure bearing this is the Kalman update.
    #[inline(always)]
    pub(super) fn correct(&mut self, forecast: &Forecast, like: &Likelihood) {
        let per_value = 1.0 / like.value.max(1e-12);
        let (da, dl) = (like.da * per_value, like.dl * per_value);
        let (daa, dal, dll) =
            (like.daa * per_value - da * da, like.dal * per_value - da * dl, like.dll * per_value - dl * dl);
        // The largest share of variance that the update would take away, in any direction.
        let half_trace = -0.5 * (daa * forecast.var_angle + dll * forecast.var_level) - dal * forecast.cov;
        let determinant = (daa * dll - dal * dal) * (forecast.var_angle * forecast.var_level - forecast.cov.squared());
        let taken = half_trace + (half_trace.squared() - determinant).max(0.0).sqrt();
        let trust = (1.0 - LEAST_LEFT) / taken.max(1.0 - LEAST_LEFT);
        let (daa, dal, dll) = (daa * trust, dal * trust, dll * trust);
        let [angle, level] = &forecast.cross;
        for_each_entry!(i, {
            self.mean[i] += angle[i] * da + level[i] * dl;
            let (by_angle, by_level) = (angle[i] * daa + level[i] * dal, angle[i] * dal + level[i] * dll);
            for j in 0..=i {
                self.cov[(i, j)] += by_angle * angle[j] + by_level * level[j];
            }
        });
        let weight = self.weight * like.value.max(1e-12);
        let weight = (weight / weight.sum()).max(LEAST_WEIGHT);
        self.weight = weight / weight.sum();
    }
}
