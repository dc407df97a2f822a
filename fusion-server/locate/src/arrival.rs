//! One onset as evidence about a source: what it should have been, and how likely its errors are.

use std::f64::consts::{PI, TAU};

use tyto_common::angle::wrap_rad;
use tyto_common::time::Time;

use crate::Point;
use crate::layout::Ear;
use crate::weather::Air;

/// Roughness is the error of a path's length as a share of the nodes' spacing. Surveys, detours and moving air make
/// it about a hundredth, in a city as in a wood or on a bench.
pub(crate) const USUAL_ROUGHNESS: f64 = 0.01;
/// The share of directions that have nothing to do with the source.
const WILD_SHARE: f64 = 0.02;
/// The scale of a time that is off: a clock set over a network, or a vague start.
pub(crate) const LOOSE_S: f64 = 0.02;
/// A time that is off is so by at least this many of its sigmas.
const LOOSE_SIGMAS: f64 = 5.0;

/// A guess at where and when a sound was made, and at the air that carried it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Source {
    pub position_m: Point,
    pub time: Time,
    pub air: Air,
}

impl Source {
    /// The length of the path to an ear, and the time that sound takes along it.
    #[inline]
    pub(crate) fn path(&self, ear: &Ear) -> (f64, f64) {
        let range_m = (ear.position_m - self.position_m).norm();
        (range_m, self.air.travel_s(range_m, (ear.node_m - self.position_m).xy()))
    }
}

/// A direction in the site's frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sight {
    pub angle_rad: f64,
    /// The other side of a linear array.
    pub twin_rad: Option<f64>,
    pub sigma_rad: f64,
    /// With its sigma.
    pub elevation_rad: Option<(f64, f64)>,
}

impl Sight {
    pub(crate) fn angles_rad(&self) -> impl Iterator<Item = f64> + use<> {
        [self.angle_rad].into_iter().chain(self.twin_rad)
    }
}

/// What a node measured of one onset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reading {
    pub time: Time,
    pub sigma_s: f64,
    pub sight: Option<Sight>,
    pub level_db: Option<f64>,
    pub sound: Option<u64>,
}

impl Reading {
    pub(crate) fn louder_than_db(&self, other: &Reading) -> Option<f64> {
        Some(self.level_db? - other.level_db?)
    }
}

/// A reading, taken to have come by one path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Arrival {
    pub ear: Ear,
    /// Its direction is as seen from the ear.
    pub reading: Reading,
    /// The probability that its time is off.
    pub doubt: f64,
}

/// One measured value against its prediction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Misfit {
    pub residual: f64,
    /// What it counts for in least squares: about one over its variance, and less the further out it is.
    pub weight: f64,
    pub density: f64,
}

impl Misfit {
    /// Student's t with four degrees of freedom, whose tails let a fit shrug off an echo.
    #[inline]
    pub(crate) fn student(residual: f64, sigma: f64) -> Self {
        let shrink = 4.0 / (4.0 * sigma * sigma + residual * residual);
        let relative = shrink * sigma * sigma;
        Self { residual, weight: 1.25 * shrink, density: 0.375 * relative * relative * relative.sqrt() / sigma }
    }

    #[inline]
    fn cauchy(residual: f64, scale: f64) -> Self {
        let shrink = 1.0 / (scale * scale + residual * residual);
        Self { residual, weight: 2.0 * shrink, density: scale * shrink / PI }
    }

    /// This, or with probability `share` another account of the same residual.
    #[inline]
    fn or(self, share: f64, weight: f64, density: f64) -> Self {
        let (own, other) = ((1.0 - share) * self.density, share * density);
        let density = own + other + f64::MIN_POSITIVE;
        Self { residual: self.residual, weight: (own * self.weight + other * weight) / density, density }
    }
}

/// The error of the time along a path of `range_m`.
#[inline]
pub(crate) fn path_sigma_s(ear: &Ear, range_m: f64, roughness: f64, air: &Air) -> f64 {
    roughness * (ear.spacing_m * ear.spacing_m + range_m * range_m / 4.0).sqrt() / air.speed_mps
}

impl Arrival {
    pub(crate) fn new(ear: &Ear, mut reading: Reading, doubt: f64) -> Self {
        if let (Some(wall), Some(sight)) = (ear.wall, &mut reading.sight) {
            sight.angle_rad = wall.mirror_angle_rad(sight.angle_rad);
            sight.twin_rad = sight.twin_rad.map(|twin_rad| wall.mirror_angle_rad(twin_rad));
        }
        Self { ear: *ear, reading, doubt }
    }

    pub(crate) fn is_same_onset(&self, other: &Arrival) -> bool {
        self.ear.node == other.ear.node && self.reading.time == other.reading.time
    }

    /// How much later it came than `source` would have it.
    pub(crate) fn lateness_s(&self, source: &Source) -> f64 {
        self.reading.time.seconds_since(source.time) - source.path(&self.ear).1
    }

    /// The error of its time, from the node and from the path.
    pub(crate) fn sigma_s(&self, source: &Source, roughness: f64) -> f64 {
        let path_s = path_sigma_s(&self.ear, source.path(&self.ear).0, roughness, &source.air);
        (path_s * path_s + self.reading.sigma_s * self.reading.sigma_s).sqrt()
    }

    /// The source's level at 1 m, if sound only spread on its way.
    pub(crate) fn source_level_db(&self, source: &Source) -> Option<f64> {
        let range_m = source.path(&self.ear).0.max(USUAL_ROUGHNESS * self.ear.spacing_m);
        self.reading.level_db.map(|level_db| level_db + 20.0 * range_m.log10())
    }

    /// The density is per second.
    #[inline]
    pub(crate) fn time_misfit(&self, lateness_s: f64, sigma_s: f64) -> Misfit {
        let loose = Misfit::cauchy(lateness_s, LOOSE_S.max(LOOSE_SIGMAS * sigma_s));
        Misfit::student(lateness_s, sigma_s).or(self.doubt, loose.weight, loose.density)
    }

    /// From the ear to where the wavefront seems to come from, since the wind carries it along.
    #[inline]
    pub(crate) fn apparent_m(&self, source: &Source, travel_s: f64) -> Point {
        source.position_m - self.ear.position_m + (source.air.wind_mps * travel_s).push(0.0)
    }

    /// Azimuth and elevation. Each density is relative to that of a direction drawn at random.
    #[inline]
    pub(crate) fn direction_misfits(&self, apparent_m: &Point) -> [Option<Misfit>; 2] {
        let Some(sight) = &self.reading.sight else { return [None; 2] };
        let level_m = apparent_m.xy().norm();
        // Close by, the error of the node's own position turns the direction too.
        let blur_rad = (USUAL_ROUGHNESS * self.ear.spacing_m / level_m).min(PI);
        let misfit = |residual_rad: f64, sigma_rad: f64, span_rad: f64| {
            let near = Misfit::student(residual_rad, (sigma_rad * sigma_rad + blur_rad * blur_rad).sqrt());
            Misfit { density: near.density * span_rad, ..near }.or(WILD_SHARE, 0.0, 1.0)
        };
        let expected_rad = apparent_m.y.atan2(apparent_m.x);
        let residual_rad = wrap_rad(sight.angle_rad - expected_rad);
        let azimuth = match sight.twin_rad.map(|twin_rad| wrap_rad(twin_rad - expected_rad)) {
            Some(twin_rad) if twin_rad.abs() < residual_rad.abs() => misfit(twin_rad, sight.sigma_rad, PI),
            Some(_) => misfit(residual_rad, sight.sigma_rad, PI),
            None => misfit(residual_rad, sight.sigma_rad, TAU),
        };
        // Chance elevations crowd within half a radian of the horizon, where sources are too.
        let elevation = sight.elevation_rad.map(|(up_rad, sigma_rad)| {
            misfit(up_rad - apparent_m.z.atan2(level_m), sigma_rad, 0.5f64.max(3.0 * sigma_rad))
        });
        [Some(azimuth), elevation]
    }
}

/// By how many the values that arrivals hold exceed the unknowns: a time, and a position along `free_axes`.
pub(crate) fn redundancy(arrivals: &[Arrival], free_axes: usize) -> isize {
    let sights = arrivals.iter().filter(|arrival| arrival.reading.sight.is_some()).count();
    (arrivals.len() + sights) as isize - free_axes as isize - 1
}

/// The median, which reorders the values.
pub(crate) fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}
