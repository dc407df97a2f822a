//! Upright walls, whose echoes reach a node as if it stood at its mirror image.

use nalgebra::Vector2;

use crate::Point;

/// A flat, upright wall between two points of the site.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wall {
    from_m: Vector2<f64>,
    along: Vector2<f64>,
    length_m: f64,
}

impl Wall {
    /// From one end to the other, each as x and y.
    pub fn new(from_m: [f64; 2], to_m: [f64; 2]) -> Result<Self, String> {
        let span_m = Vector2::from(to_m) - Vector2::from(from_m);
        let length_m = span_m.norm();
        if !length_m.is_normal() {
            return Err(format!("a wall from {from_m:?} to {to_m:?} needs two different, finite ends"));
        }
        Ok(Self { from_m: from_m.into(), along: span_m / length_m, length_m })
    }

    /// Along the wall from its first end, and out from its face.
    fn coordinates_m(&self, point_m: &Point) -> (f64, f64) {
        let offset_m = point_m.xy() - self.from_m;
        (self.along.dot(&offset_m), self.along.perp(&offset_m))
    }

    pub(crate) fn distance_m(&self, point_m: &Point) -> f64 {
        let (along_m, out_m) = self.coordinates_m(point_m);
        (along_m - along_m.clamp(0.0, self.length_m)).hypot(out_m)
    }

    pub(crate) fn mirror_point(&self, point_m: &Point) -> Point {
        point_m - 2.0 * self.coordinates_m(point_m).1 * Point::new(-self.along.y, self.along.x, 0.0)
    }

    pub(crate) fn mirror_angle_rad(&self, angle_rad: f64) -> f64 {
        2.0 * self.along.y.atan2(self.along.x) - angle_rad
    }

    /// Whether a sound made at one point bounces off the wall to the other.
    pub(crate) fn reflects(&self, source_m: &Point, node_m: &Point) -> bool {
        let ((source_along, source_out), (node_along, node_out)) =
            (self.coordinates_m(source_m), self.coordinates_m(node_m));
        let bounce_m = source_along + (node_along - source_along) * source_out / (source_out + node_out);
        source_out * node_out > 0.0 && (0.0..=self.length_m).contains(&bounce_m)
    }
}
