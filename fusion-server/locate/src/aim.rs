//! Learns how far each node's directions really scatter, which it may not state, or may understate.

use tyto_common::angle::Heading;
use tyto_common::report::Direction;

use crate::arrival::{Arrival, Sight};
use crate::fit::Fit;

/// The error of a direction that states none, to begin with.
const UNSTATED_SIGMA_DEG: f64 = 6.0;
/// What a stated error leaves out to begin with: the array's heading, its tilt, and the bending of sound.
const UNSEEN_SIGMA_DEG: f64 = 2.5;
/// The weight of the latest sound.
const PACE: f64 = 0.1;
/// How far the variance of either may shrink or grow. At the top, directions count for next to nothing.
const FACTORS: (f64, f64) = (0.1, 400.0);

/// One node's factors on the variance of azimuth and of elevation.
#[derive(Clone, Copy)]
pub(crate) struct Aim([f64; 2]);

impl Default for Aim {
    fn default() -> Self {
        Self([1.0; 2])
    }
}

impl Aim {
    pub(crate) fn sight(&self, direction: &Direction, heading: Heading) -> Sight {
        let sigma_rad = |stated_deg: Option<f64>, factor: f64| match stated_deg {
            Some(stated_deg) => stated_deg.hypot(UNSEEN_SIGMA_DEG * factor.sqrt()).to_radians(),
            None => (UNSTATED_SIGMA_DEG * factor.sqrt()).to_radians(),
        };
        let elevation_sigma_rad = sigma_rad(direction.elevation_sigma_deg.or(direction.sigma_deg), self.0[1]);
        Sight {
            angle_rad: heading.site_angle_rad(direction.azimuth),
            twin_rad: direction.axis.map(|axis| heading.site_angle_rad(direction.azimuth.mirrored(axis))),
            sigma_rad: sigma_rad(direction.sigma_deg, self.0[0]),
            elevation_rad: direction.elevation_deg.map(|degrees| (degrees.to_radians(), elevation_sigma_rad)),
        }
    }

    /// One step of expectation-maximisation: the expected square of each error is that of its residual, plus what the
    /// fit is unsure of.
    pub(crate) fn learn(&mut self, arrival: &Arrival, fit: &Fit) {
        let Some(sight) = arrival.reading.sight else { return };
        let apparent_m = arrival.apparent_m(&fit.source, fit.source.path(&arrival.ear).1);
        let sigmas_rad = [sight.sigma_rad, sight.elevation_rad.map_or(0.0, |(_, sigma_rad)| sigma_rad)];
        let (misfits, slopes) = (arrival.direction_misfits(&apparent_m), crate::fit::direction_slopes(&apparent_m));
        for (axis, factor) in self.0.iter_mut().enumerate() {
            let Some(misfit) = misfits[axis] else { continue };
            let variance = sigmas_rad[axis].powi(2);
            let unsure = slopes[axis].dot(&(fit.covariance_m2 * slopes[axis])) / variance / crate::fit::TAIL_INFLATION;
            let weight = crate::arrival::Misfit::student(misfit.residual, sigmas_rad[axis]).weight;
            let ratio = weight * misfit.residual.powi(2) + unsure.min(1.0);
            *factor = (*factor * (1.0 + PACE * (ratio - 1.0))).clamp(FACTORS.0, FACTORS.1);
        }
    }
}
