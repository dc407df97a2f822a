//! Where a source is at any time.

use std::f64::consts::TAU;

use crate::Vector;
use crate::random::{Random, between, normal};

/// Points closer than this are one.
const MIN_LEG_M: f64 = 1e-6;
/// A random walker turns this often, by this much, and takes most of the leg to do it.
const WALK_LEG_S: f64 = 6.0;
const WALK_TURN_SIGMA_RAD: f64 = 0.6;
const WALK_TURN_S: f64 = 4.0;

struct Leg {
    start_s: f64,
    start_m: Vector,
    velocity_mps: Vector,
    /// The turn into this leg lasts this long on either side of `start_s`.
    half_turn_s: f64,
    /// What that turn adds to the velocity.
    turn_mps: Vector,
}

/// Straight legs at one speed, joined by turns of constant acceleration that cut the corners.
pub(crate) struct Motion {
    /// The last has no length. It is where an open path comes to rest, and where a loop starts again.
    legs: Vec<Leg>,
    loops: bool,
    pub(crate) speed_mps: f64,
}

impl Motion {
    pub(crate) fn still(position_m: Vector) -> Self {
        Self::along(vec![position_m], 0.0, false, 0.0)
    }

    /// Leaves the first of `points_m`, of which there must be one, at time zero.
    pub(crate) fn along(mut points_m: Vec<Vector>, speed_mps: f64, loops: bool, turn_s: f64) -> Self {
        if loops {
            points_m.push(points_m[0]);
        }
        points_m.dedup_by(|next, last| (*next - *last).norm() < MIN_LEG_M);
        let (mut legs, mut start_s) = (Vec::new(), 0.0);
        for (index, &start_m) in points_m.iter().enumerate() {
            let step_m = points_m.get(index + 1).map(|end_m| end_m - start_m);
            let velocity_mps = step_m.map_or(Vector::zeros(), |step_m| step_m.normalize() * speed_mps);
            legs.push(Leg { start_s, start_m, velocity_mps, half_turn_s: 0.0, turn_mps: Vector::zeros() });
            start_s += step_m.map_or(0.0, |step_m| step_m.norm() / speed_mps);
        }
        let moving = legs.len() - 1;
        for corner in (0..=moving).filter(|&corner| moving > 0 && (loops || corner % moving != 0)) {
            let (before, after) = ((corner + moving - 1) % moving, corner % moving);
            let length_s = |leg: usize| legs[leg + 1].start_s - legs[leg].start_s;
            legs[corner].half_turn_s = turn_s.min(length_s(before)).min(length_s(after)) / 2.0;
            legs[corner].turn_mps = legs[after].velocity_mps - legs[before].velocity_mps;
        }
        Self { legs, loops: loops && moving > 0, speed_mps: if moving > 0 { speed_mps } else { 0.0 } }
    }

    /// Roams between two corners for `duration_s`, then heads back to the start and does the same again.
    pub(crate) fn wander(random: &mut Random, [low_m, high_m]: [Vector; 2], speed_mps: f64, duration_s: f64) -> Self {
        let mut here_m = low_m.zip_map(&high_m, |low, high| between(random, [low, high]));
        let mut course_rad = between(random, [0.0, TAU]);
        let mut points_m = vec![here_m];
        for _ in 0..=(duration_s / WALK_LEG_S).ceil() as usize {
            course_rad += normal(random, WALK_TURN_SIGMA_RAD);
            let mut step_m = Vector::new(course_rad.cos(), course_rad.sin(), 0.0) * speed_mps * WALK_LEG_S;
            for axis in 0..2 {
                if !(low_m[axis]..=high_m[axis]).contains(&(here_m[axis] + step_m[axis])) {
                    step_m[axis] = -step_m[axis];
                }
            }
            course_rad = step_m.y.atan2(step_m.x);
            here_m = (here_m + step_m).sup(&low_m).inf(&high_m);
            points_m.push(here_m);
        }
        Self::along(points_m, speed_mps, true, WALK_TURN_S)
    }

    #[inline]
    pub(crate) fn position_m(&self, time_s: f64) -> Vector {
        let lap_s = self.legs[self.legs.len() - 1].start_s;
        let wraps = self.loops && !(0.0..lap_s).contains(&time_s);
        let time_s = if wraps { time_s - lap_s * (time_s / lap_s).floor() } else { time_s };
        let time_s = time_s.clamp(0.0, lap_s);
        let index = self.legs.partition_point(|leg| leg.start_s <= time_s).saturating_sub(1);
        let leg = &self.legs[index];
        let mut position_m = leg.start_m + leg.velocity_mps * (time_s - leg.start_s);
        for corner in self.legs[index..].iter().take(2) {
            let into_turn_s = corner.half_turn_s - (time_s - corner.start_s).abs();
            if into_turn_s > 0.0 {
                position_m += corner.turn_mps * (into_turn_s.powi(2) / (4.0 * corner.half_turn_s));
            }
        }
        position_m
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::{Purpose, stream};
    use proptest::prelude::*;

    #[test]
    fn an_open_path_is_followed_and_then_rests() {
        let points_m = vec![Vector::zeros(), Vector::new(20.0, 0.0, 0.0), Vector::new(20.0, 20.0, 0.0)];
        let motion = Motion::along(points_m, 2.0, false, 4.0);
        for (time_s, x_m, y_m) in [(-1.0, 0.0, 0.0), (5.0, 10.0, 0.0), (10.0, 19.0, 1.0), (99.0, 20.0, 20.0)] {
            assert!((motion.position_m(time_s) - Vector::new(x_m, y_m, 0.0)).norm() < 1e-9, "{time_s}");
        }
    }

    proptest! {
        #[test]
        fn a_walker_stays_in_its_area_and_never_jumps(seed: u64, speed_mps in 0.0..30.0, side_m in 0.0..200.0) {
            let area_m = [Vector::zeros(), Vector::new(side_m, side_m, 0.0)];
            let motion = Motion::wander(&mut stream(seed, Purpose::Walker, 0), area_m, speed_mps, 20.0);
            for tenth in -50..1000 {
                let [here_m, next_m] = [tenth, tenth + 1].map(|tenth| motion.position_m(f64::from(tenth) / 10.0));
                prop_assert!((next_m - here_m).norm() <= speed_mps / 10.0 + 1e-5);
                prop_assert!(here_m.min() > -1e-5 && here_m.max() < side_m + 1e-5);
            }
        }
    }
}
