//! The direction that an array of a given shape would measure.

use rand::RngExt;
use tyto_common::angle::{Azimuth, wrap_deg};
use tyto_common::array::Array;
use tyto_common::report::Direction;

use crate::Vector;
use crate::random::{Random, normal};

/// Overhead and along a line the azimuth is ill defined: its sigma grows by at most this.
const MAX_WIDENING: f64 = 5.0;
const MAX_SIGMA_DEG: f64 = 90.0;
/// This share of the directions is this many times further off than its sigma says.
const OUTLIER_SHARE: f64 = 0.03;
const OUTLIER_RATIO: f64 = 3.0;
/// Microphones within this of a line or of the level lie on it.
const FLATNESS_M: f64 = 1e-3;

/// What an array's shape lets it tell.
#[derive(Clone, Copy)]
pub(crate) enum Sight {
    Nothing,
    /// The angle from a level line, whose azimuth is this many radians.
    Cone(f64),
    Azimuth,
    AzimuthAndElevation,
}

impl Sight {
    pub(crate) fn of(array: &Array) -> Self {
        let points_m = array.microphones().iter().map(|microphone| Vector::from(microphone.position_m));
        let offsets_m = points_m.map(|point_m| point_m - Vector::from(array.microphones()[0].position_m));
        let widest_m = offsets_m.clone().map(|offset_m| offset_m.xy()).max_by(|a, b| a.norm().total_cmp(&b.norm()));
        let Some(line) = widest_m.and_then(|widest_m| widest_m.try_normalize(FLATNESS_M / 2.0)) else {
            return Self::Nothing;
        };
        if offsets_m.clone().all(|offset_m| offset_m.xy().perp(&line).abs() < FLATNESS_M) {
            Self::Cone(line.y.atan2(line.x))
        } else if offsets_m.clone().all(|offset_m| offset_m.z.abs() < FLATNESS_M) {
            Self::Azimuth
        } else {
            Self::AzimuthAndElevation
        }
    }

    /// Measures a unit vector in the array's frame. `sigma_deg` is the error for a level sound at broadside.
    pub(crate) fn measure(self, towards: Vector, sigma_deg: f64, random: &mut Random) -> Option<Direction> {
        let widened = |leverage: f64| (sigma_deg / leverage.max(MAX_WIDENING.recip())).min(MAX_SIGMA_DEG);
        let stray = if random.random_bool(OUTLIER_SHARE) { OUTLIER_RATIO } else { 1.0 };
        let mut direction = Direction::default();
        let (azimuth_deg, azimuth_sigma_deg) = if let Self::Cone(axis_rad) = self {
            let cone_rad = (towards.x * axis_rad.cos() + towards.y * axis_rad.sin()).clamp(-1.0, 1.0).acos();
            let sigma_deg = widened(cone_rad.sin());
            let cone_deg = wrap_deg(cone_rad.to_degrees() + normal(random, stray * sigma_deg)).abs();
            direction.axis = Some(Azimuth::from_degrees(axis_rad.to_degrees()));
            (axis_rad.to_degrees() + cone_deg, sigma_deg)
        } else {
            let sigma_deg = widened(towards.xy().norm());
            (towards.y.atan2(towards.x).to_degrees() + normal(random, stray * sigma_deg), sigma_deg)
        };
        if let Self::AzimuthAndElevation = self {
            let elevation_deg = towards.z.clamp(-1.0, 1.0).asin().to_degrees() + normal(random, stray * widened(1.0));
            direction.elevation_deg = Some(elevation_deg.clamp(-90.0, 90.0));
            direction.elevation_sigma_deg = Some(widened(1.0));
        }
        direction.azimuth = Azimuth::from_degrees(azimuth_deg);
        direction.sigma_deg = Some(azimuth_sigma_deg);
        (!matches!(self, Self::Nothing)).then_some(direction)
    }
}
