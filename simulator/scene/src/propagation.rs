//! The ways from a source to a listener: straight, off the ground, off a wall, or off both.

use crate::Vector;
use crate::medium::Medium;
use crate::source::Source;
use crate::spec::{SceneSpec, WallSpec};

/// A sound grows no louder when it is nearer than this.
pub(crate) const MIN_RANGE_M: f64 = 0.1;
/// The time of emission is found to within this: a ten-thousandth of a cycle at 10 kHz.
const EMISSION_TOLERANCE_S: f64 = 1e-8;
/// Each step leaves at most two thirds of the error, so this many always reach the tolerance.
const MAX_STEPS: usize = 100;

/// An upright rectangle that reflects on both faces.
#[derive(Clone, Copy)]
struct Wall {
    start_m: Vector,
    along: Vector,
    normal: Vector,
    length_m: f64,
    height_m: f64,
}

impl Wall {
    fn new(spec: &WallSpec) -> Self {
        let span_m = spec.to_m.0 - spec.from_m.0;
        let along = span_m.normalize();
        let normal = along.cross(&Vector::z());
        Self { start_m: spec.from_m.0, along, normal, length_m: span_m.norm(), height_m: spec.height_m.0 }
    }

    fn distance_m(&self, point_m: Vector) -> f64 {
        (point_m - self.start_m).dot(&self.normal)
    }

    fn is_between(&self, image_m: Vector, listener_m: Vector) -> bool {
        let (behind_m, before_m) = (self.distance_m(image_m), self.distance_m(listener_m));
        let hit_m = image_m.lerp(&listener_m, behind_m / (behind_m - before_m));
        behind_m * before_m < 0.0
            && hit_m.z.abs() <= self.height_m
            && (0.0..=self.length_m).contains(&(hit_m - self.start_m).dot(&self.along))
    }
}

/// One way for sound to travel, as a mirror image of its source.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    wall: Option<Wall>,
    pub(crate) by_ground: bool,
    /// The share of the pressure that the reflections keep.
    reflection: f64,
}

/// What reaches a listener at one instant by one route.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) emitted_s: f64,
    pub(crate) travel_s: f64,
    /// Where the source's image was when it made the sound.
    pub(crate) image_m: Vector,
    /// How far the wave came through the moving air.
    pub(crate) range_m: f64,
    /// The pressure as a share of that at 1 m, before absorption. Zero if the source is silent or the route is closed.
    pub(crate) gain: f64,
}

impl Route {
    /// The straight one first.
    pub(crate) fn all(scene: &SceneSpec) -> Vec<Self> {
        let walls = scene.wall.iter().map(|part| (Some(Wall::new(part.get_ref())), part.get_ref().reflection.0));
        let by_wall = std::iter::once((None, 1.0)).chain(walls);
        let routes = by_wall.flat_map(|(wall, reflection)| {
            let grounded = Self { wall, by_ground: true, reflection: reflection * scene.ground_reflection.0 };
            [Self { wall, by_ground: false, reflection }, grounded]
        });
        routes.filter(|route| route.reflection > 0.0).collect()
    }

    pub(crate) fn image_m(&self, source_m: Vector) -> Vector {
        let mut image_m = self.wall.map_or(source_m, |wall| source_m - 2.0 * wall.distance_m(source_m) * wall.normal);
        if self.by_ground {
            image_m.z = -image_m.z;
        }
        image_m
    }

    fn is_open(&self, image_m: Vector, listener_m: Vector) -> bool {
        let above_ground = image_m.z <= 0.0 && listener_m.z >= 0.0;
        (above_ground || !self.by_ground) && self.wall.is_none_or(|wall| wall.is_between(image_m, listener_m))
    }

    /// What a listener hears at `heard_s`. The search starts from a travel time of `guess_s`.
    pub(crate) fn arrival(
        &self,
        medium: &Medium,
        source: &Source,
        listener_m: Vector,
        heard_s: f64,
        guess_s: f64,
    ) -> Arrival {
        let (mut travel_s, mut image_m) = (guess_s, Vector::zeros());
        for _ in 0..MAX_STEPS {
            image_m = self.image_m(source.position_m(heard_s - travel_s));
            let last_s = std::mem::replace(&mut travel_s, medium.travel_s(listener_m - image_m));
            // The next step would be smaller than this one by about the source's Mach number.
            if (travel_s - last_s).abs() * source.motion.speed_mps <= EMISSION_TOLERANCE_S * medium.speed_mps {
                break;
            }
        }
        let (emitted_s, range_m) = (heard_s - travel_s, travel_s * medium.speed_mps);
        let kept = if self.is_open(image_m, listener_m) { self.reflection * source.loudness(emitted_s) } else { 0.0 };
        Arrival { emitted_s, travel_s, image_m, range_m, gain: kept / range_m.max(MIN_RANGE_M) }
    }
}
