//! Carries the Gaussians through the models by sigma points: two on each column of the covariance's root.

use super::Forecast;
use super::covariance::Covariance;
use super::gaussian::Gaussians;
use crate::hearing::View;
use crate::lanes::Lanes;
use crate::motion::{SIZE, State, Transition};

/// How many standard deviations out the points lie. This matches a Gaussian's fourth moment.
const REACH: f32 = 1.732_050_8;
const WEIGHT: f32 = 0.5 / (REACH * REACH);

/// Each point's offset from the mean.
fn offsets(belief: &Gaussians) -> [State; 2 * SIZE] {
    let root = belief.cov.root();
    let mut offsets = [[Lanes::ZERO; SIZE]; 2 * SIZE];
    for (i, row) in root.iter().enumerate() {
        for j in 0..=i {
            (offsets[2 * j][i], offsets[2 * j + 1][i]) = (row[j] * REACH, row[j] * -REACH);
        }
    }
    offsets
}

#[inline(always)]
fn sum(mut state: State, offset: &State) -> State {
    for (entry, &offset) in state.iter_mut().zip(offset) {
        *entry += offset;
    }
    state
}

/// Covariances are taken about the central point, which keeps them positive although its weight is not.
pub(super) fn advance(belief: &mut Gaussians, swing_db2_s: f32, step_s: f32) {
    let (before, offsets) = (belief.mean, offsets(belief));
    Transition::advance(&mut belief.mean, step_s);
    let centre = belief.mean;
    belief.cov = Covariance::default();
    for offset in &offsets {
        let mut point = sum(before, offset);
        Transition::advance(&mut point, step_s);
        for i in 0..SIZE {
            point[i] = point[i] - centre[i];
            belief.mean[i] += point[i] * WEIGHT;
            for j in 0..=i {
                belief.cov[(i, j)] += point[i] * point[j] * WEIGHT;
            }
        }
    }
    belief.add_noise(swing_db2_s, step_s);
}

pub(super) fn forecast(belief: &Gaussians, view: &View) -> Forecast {
    let centre = view.arrival(&belief.mean);
    let mut forecast = Forecast::sharp(belief.weight, &centre);
    for offset in &offsets(belief) {
        let arrival = view.arrival(&sum(belief.mean, offset));
        let (angle, level) = ((arrival.angle_rad - centre.angle_rad).wrapped(), arrival.level_db - centre.level_db);
        let weighted = [angle * WEIGHT, level * WEIGHT];
        forecast.angle_rad += weighted[0];
        forecast.level_db += weighted[1];
        forecast.var_angle += weighted[0] * angle;
        forecast.cov += weighted[0] * level;
        forecast.var_level += weighted[1] * level;
        for (cross, weighted) in forecast.cross.iter_mut().zip(weighted) {
            for (entry, &offset) in cross.iter_mut().zip(offset) {
                *entry += offset * weighted;
            }
        }
    }
    forecast
}
