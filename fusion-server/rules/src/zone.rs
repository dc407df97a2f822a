//! Named areas of the site.

use serde::{Deserialize, Serialize};

use crate::rule::check_names;

const MAX_ZONES: usize = 1000;
const MAX_CORNERS: usize = 1000;
const MAX_COORDINATE_M: f64 = 1e7;

/// East and north, in metres.
pub(crate) type Point = [f64; 2];

/// A polygon on the map, at any height.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Zone {
    /// Unique among the zones.
    pub name: String,
    /// Its corners, east and north, in either order of turning.
    pub points_m: Vec<Point>,
}

pub(crate) fn flat([x_m, y_m, _]: [f64; 3]) -> Point {
    [x_m, y_m]
}

pub(crate) fn distance_m(from: Point, to: Point) -> f64 {
    ((to[0] - from[0]).powi(2) + (to[1] - from[1]).powi(2)).sqrt()
}

/// Clockwise from north, from 0 to 360.
pub(crate) fn compass_deg(from: Point, to: Point) -> f64 {
    (to[0] - from[0]).atan2(to[1] - from[1]).to_degrees().rem_euclid(360.0)
}

pub(crate) fn along(from: Point, compass_deg: f64, range_m: f64) -> Point {
    let (east, north) = compass_deg.to_radians().sin_cos();
    [from[0] + range_m * east, from[1] + range_m * north]
}

/// Positive if `point` is left of the line.
fn side([from, to]: [Point; 2], point: Point) -> f64 {
    (to[0] - from[0]) * (point[1] - from[1]) - (to[1] - from[1]) * (point[0] - from[0])
}

pub(crate) fn cross(one: [Point; 2], other: [Point; 2]) -> bool {
    side(one, other[0]) * side(one, other[1]) < 0.0 && side(other, one[0]) * side(other, one[1]) <= 0.0
}

impl Zone {
    /// Names the first thing that cannot be right.
    pub fn check_all(zones: &[Self]) -> Result<(), String> {
        check_names("zone", zones.iter().map(|zone| &zone.name), MAX_ZONES)?;
        for Self { name, points_m } in zones {
            if !(3..=MAX_CORNERS).contains(&points_m.len()) {
                return Err(format!("zone '{name}' has {} corners, and needs 3 to {MAX_CORNERS}", points_m.len()));
            } else if !points_m.as_flattened().iter().all(|metres| metres.abs() <= MAX_COORDINATE_M) {
                return Err(format!("zone '{name}' has a corner that is not within {MAX_COORDINATE_M} m"));
            } else if points_m.windows(2).all(|pair| side([pair[0], pair[1]], points_m[0]) == 0.0) {
                return Err(format!("zone '{name}' has no area, since its corners are in one line"));
            }
        }
        Ok(())
    }

    fn edges(&self) -> impl Iterator<Item = [Point; 2]> {
        self.points_m.iter().zip(self.points_m.iter().cycle().skip(1)).map(|(&from, &to)| [from, to])
    }

    /// Its edge belongs to it, since corners are often drawn at nodes.
    pub(crate) fn contains(&self, point: Point) -> bool {
        let mut is_inside = false;
        for edge @ [from, to] in self.edges() {
            let left = side(edge, point);
            if left == 0.0 && distance_m(from, point).max(distance_m(to, point)) <= distance_m(from, to) {
                return true;
            }
            is_inside ^= (from[1] > point[1]) != (to[1] > point[1]) && (left > 0.0) == (to[1] > from[1]);
        }
        is_inside
    }

    /// Whether any of a straight stretch is in it.
    pub(crate) fn meets(&self, stretch: [Point; 2]) -> bool {
        self.contains(stretch[0]) || self.edges().any(|edge| cross(edge, stretch))
    }
}
