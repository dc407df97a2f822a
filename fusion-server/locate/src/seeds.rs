//! Closed-form sources from the fewest arrivals that give any: where fits start.

use nalgebra::Vector2;

use crate::Point;
use crate::arrival::{Arrival, Source};
use crate::layout::Ground;
use crate::weather::Air;

/// A seed further from its first node than this many spacings could never be placed.
const MAX_SPACINGS: f64 = 30.0;
/// An elevation steeper than this says little about height at a given distance.
const MAX_ELEVATION_RAD: f64 = 1.4;

/// The source at a place that would have given this arrival.
pub(crate) fn at(position_m: Point, arrival: &Arrival, air: Air) -> Source {
    let source = Source { position_m, time: arrival.reading.time, air };
    Source { time: source.time.plus_seconds(-source.path(&arrival.ear).1), ..source }
}

/// Every seed from `first` with one or two of the `others`.
pub(crate) fn around(first: &Arrival, others: &[Arrival], ground: &Ground, air: Air) -> Vec<Source> {
    let mut seeds = Vec::new();
    let mut add = |position_m: Point| {
        if (position_m - first.ear.position_m).norm() < MAX_SPACINGS * first.ear.spacing_m {
            seeds.push(at(position_m, first, air));
        }
    };
    for (index, second) in others.iter().enumerate() {
        if ground.free_axes == 1 {
            let span_m = second.ear.position_m - first.ear.position_m;
            add(first.ear.position_m + span_m * (1.0 - extra_path_m(first, second, &air) / span_m.norm()) / 2.0);
            continue;
        }
        along_sight(first, second, ground, &air, &mut add);
        if first.reading.sight.is_none() {
            along_sight(second, first, ground, &air, &mut add);
        }
        for third in others[..index].iter().filter(|third| third.ear != second.ear && !third.is_same_onset(second)) {
            from_times([first, second, third], ground, &air, &mut add);
        }
    }
    seeds
}

/// How much longer the path to `other` is than that to `first`.
fn extra_path_m(first: &Arrival, other: &Arrival, air: &Air) -> f64 {
    let downwind_m = air.wind_mps.dot(&(other.ear.node_m - first.ear.node_m).xy()) / air.speed_mps;
    other.reading.time.seconds_since(first.reading.time) * air.speed_mps + downwind_m
}

/// Where the first's direction meets the difference of the times, and where it meets the second's direction.
fn along_sight(first: &Arrival, second: &Arrival, ground: &Ground, air: &Air, add: &mut impl FnMut(Point)) {
    let Some(sight) = first.reading.sight else { return };
    let unit = |angle_rad: f64| Vector2::new(angle_rad.cos(), angle_rad.sin());
    let (span_m, extra_m) = ((second.ear.position_m - first.ear.position_m).xy(), extra_path_m(first, second, air));
    for ray in sight.angles_rad().map(unit) {
        let by_time_m = (span_m.norm_squared() - extra_m * extra_m) / (2.0 * (extra_m + ray.dot(&span_m)));
        let crossing = second.reading.sight.iter().flat_map(|other| other.angles_rad().map(unit));
        let by_sight_m = crossing.filter(|other| span_m.perp(&ray) * ray.perp(other) > 0.0);
        for range_m in by_sight_m.map(|other| span_m.perp(&other) / ray.perp(&other)).chain([by_time_m]) {
            let height_m = match sight.elevation_rad {
                Some((up_rad, sigma_rad)) if up_rad.abs() > 2.0 * sigma_rad => {
                    first.ear.position_m.z + range_m * up_rad.clamp(-MAX_ELEVATION_RAD, MAX_ELEVATION_RAD).tan()
                }
                _ => ground.origin_m.z,
            };
            if range_m > 0.0 {
                add((first.ear.position_m.xy() + ray * range_m).push(height_m));
            }
        }
    }
}

/// The one or two points of the ground's plane that give three times.
fn from_times([first, second, third]: [&Arrival; 3], ground: &Ground, air: &Air, add: &mut impl FnMut(Point)) {
    let local = |arrival: &Arrival| ground.axes.tr_mul(&(arrival.ear.position_m - ground.origin_m));
    let origin_m = local(first);
    // With the first node at the origin, each other time is a plane in (x, y, range to the first node).
    let [(a, a_level), (b, b_level)] = [second, third].map(|other| {
        let (other_m, extra_m) = (local(other), extra_path_m(first, other, air));
        let span_m = (other_m - origin_m).xy();
        let level = span_m.norm_squared() + other_m.z.powi(2) - origin_m.z.powi(2) - extra_m * extra_m;
        (span_m.push(extra_m), level / 2.0)
    });
    // The planes meet in a line, which meets the cone on which the range is that of x and y.
    let along = a.cross(&b);
    let point = (b * a_level - a * b_level).cross(&along) / along.norm_squared();
    let cone = |u: &Point, v: &Point| u.x * v.x + u.y * v.y - u.z * v.z;
    let (square, half, constant) =
        (cone(&along, &along), cone(&point, &along), cone(&point, &point) + origin_m.z.powi(2));
    // Noise can make the line miss the cone: take its nearest pass.
    let root = (half * half - square * constant).max(0.0).sqrt();
    for signed in [root, -root].into_iter().take(if root > 0.0 { 2 } else { 1 }) {
        let found = point + along * ((signed - half) / square);
        if found.z + a.z.min(b.z).min(0.0) > -0.05 * ground.spacing_m {
            add(ground.origin_m + ground.axes * (origin_m.xy() + found.xy()).push(0.0));
        }
    }
}
