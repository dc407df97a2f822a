//! What the layout of an array lets it tell: its shape, its band, and the directions worth trying.
//!
//! An array measures a wave's *slowness*: the part of the unit vector towards the source that lies in the line,
//! plane or space which the microphones span. The search and the following work on slownesses, and only
//! [`Geometry::direction`] turns one into angles.

use std::f64::consts::{PI, TAU};
use std::ops::RangeInclusive;

use nalgebra::{Matrix3, Vector3};
use tyto_common::angle::Azimuth;
use tyto_common::report::Direction;

use crate::filter;

/// A vector in the frame of the array.
pub type Vector = Vector3<f64>;

/// An array this much thinner than it is long measures nothing useful across, and counts as flat.
const FLAT_RATIO: f64 = 0.06;
/// The sine of the tilt within which a line or a plane counts as level, or as upright.
const TILT: f64 = 0.2;
/// Below this, wind outweighs any source.
const LOWEST_HZ: f64 = 90.0;
/// Above this, the anti-alias filters of 16 kHz boards set in, and air has absorbed a distant sound.
const HIGHEST_HZ: f64 = 7480.0;
/// The share of the sample rate that anti-alias filters leave alone.
const USABLE_RATE_SHARE: f64 = 0.47;
/// The least phase across the array that says something about direction.
const LEAST_PHASE_RAD: f64 = 0.3;
/// The grid's step along the horizon, where most sources are, from the largest arrays to the smallest.
const HORIZON_STEP_RAD: RangeInclusive<f64> = 2.0 * PI / 180.0..=4.0 * PI / 180.0;
/// The most that one step along the horizon may turn a typical microphone's phase.
const HORIZON_STEP_PHASE_RAD: f64 = 0.95;
/// A source a little above a level plane, or in a room, has a slowness about this long. Where the difference turns a
/// typical microphone's phase by more than this, an alias on the horizon would fit better, so the grid gets a ring there.
const LOW_RING: f64 = 0.95;
const LOW_RING_PHASE_RAD: f64 = 0.35;
/// The grid's step off the horizon for a level plane, in slowness, and the most that it should turn a phase.
const PLANE_STEP: RangeInclusive<f64> = 0.09..=0.22;
const PLANE_STEP_PHASE_RAD: f64 = 1.6;
/// The grid's step off the horizon for other arrays, and the most that it may turn a typical microphone's phase.
const SPHERE_STEP_RAD: f64 = 12.0 * PI / 180.0;
const SPHERE_STEP_PHASE_RAD: f64 = 1.4;
/// A level plane reports an elevation only where its slowness falls this many sigmas short of the horizon's.
const RAISED_SIGMAS: f64 = 3.0;
/// What floors and ceilings do to the length of a slowness indoors, however clean the sound.
const ROOM_LENGTH_SIGMA: f64 = 0.04;
/// What a few degrees of temperature, or a breeze, do to it outdoors.
const AIR_LENGTH_SIGMA: f64 = 0.012;
/// A slowness may be this long, in air that is much colder than it is said to be.
const MAX_LENGTH: f64 = 1.06;
/// What the ground's reflection may have taken off the upright part of a slowness, beside what is left.
const GROUND_SHARE: f64 = 0.7;

/// What the microphones span.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// A line. It measures only the angle from itself, so it takes sources to be level and on one side.
    Line {
        /// The unit vector along it.
        along: Vector,
    },
    /// A plane. It takes sources to be on one side: above it if it is level.
    Plane {
        /// The unit vector towards that side.
        front: Vector,
    },
    /// Space: every direction is told from every other.
    Solid,
}

/// An array's layout, as the direction finder sees it.
#[derive(Clone, Debug)]
pub struct Geometry {
    shape: Shape,
    /// From the array's centre.
    pub(crate) positions_m: Vec<Vector>,
    /// The sum of the outer products of the positions: how well each component of a slowness is measured.
    pub(crate) moment_m2: Matrix3<f64>,
    /// The root mean square of the positions along the array's longest axis.
    pub(crate) radius_m: f64,
    pub(crate) wave_speed_mps: f64,
    band_hz: RangeInclusive<f64>,
    horizon_step_rad: f64,
}

/// The directions that a search tries.
pub(crate) struct Grid {
    pub slownesses: Vec<Vector>,
    /// The first this many lie on the horizon, or just above it.
    pub horizon: usize,
}

/// The one of `vector` and its opposite that points up, else towards +x, else towards +y.
fn facing(vector: Vector) -> Vector {
    let lead = if vector.z.abs() > TILT {
        vector.z
    } else if vector.x.abs() > 1e-6 {
        vector.x
    } else {
        vector.y
    };
    vector * lead.signum()
}

/// The level unit vector at right angles to a line, on the side where it reports its sources.
fn broadside(along: Vector) -> Vector {
    facing(along.cross(&Vector::z()).normalize())
}

fn azimuth_of(vector: Vector) -> Azimuth {
    Azimuth::from_degrees(vector.y.atan2(vector.x).to_degrees())
}

impl Geometry {
    /// `None` if the microphones give no azimuth: there are fewer than two, or they lie on an upright line.
    pub fn new(positions_m: &[[f64; 3]], rate_hz: u32, wave_speed_mps: f64) -> Option<Self> {
        let count = (positions_m.len() > 1).then_some(positions_m.len() as f64)?;
        let centre = positions_m.iter().map(|&position| Vector::from(position)).sum::<Vector>() / count;
        let positions_m: Vec<_> = positions_m.iter().map(|&position| Vector::from(position) - centre).collect();
        let moment_m2: Matrix3<f64> = positions_m.iter().map(|position| position * position.transpose()).sum();
        let eigen = moment_m2.symmetric_eigen();
        let mut axes: [_; 3] = std::array::from_fn(|axis| {
            ((eigen.eigenvalues[axis].max(0.0) / count).sqrt(), eigen.eigenvectors.column(axis).into_owned())
        });
        axes.sort_by(|a, b| b.0.total_cmp(&a.0));
        let [(radius_m, longest), (width_m, _), (depth_m, thinnest)] = axes;
        let shape = if width_m <= FLAT_RATIO * radius_m {
            (longest.xy().norm() > TILT).then_some(Shape::Line { along: facing(longest) })?
        } else if depth_m <= FLAT_RATIO * radius_m {
            Shape::Plane { front: facing(thinnest) }
        } else {
            Shape::Solid
        };
        let mut geometry =
            Self { shape, positions_m, moment_m2, radius_m, wave_speed_mps, band_hz: 0.0..=0.0, horizon_step_rad: 0.0 };
        geometry.choose_band(f64::from(rate_hz));
        Some(geometry)
    }

    /// The band ends where the lobes of the array grow too narrow for a grid of bounded size to tell the true one
    /// from its aliases.
    fn choose_band(&mut self, rate_hz: f64) {
        let hz_per_rad = self.wave_speed_mps / (TAU * self.radius_m);
        let mut high_hz = HIGHEST_HZ.min(USABLE_RATE_SHARE * rate_hz);
        if self.is_level() {
            high_hz = high_hz.min(hz_per_rad * PLANE_STEP_PHASE_RAD / PLANE_STEP.start());
        } else if !self.is_level_or_line() {
            high_hz = high_hz.min(hz_per_rad * SPHERE_STEP_PHASE_RAD / SPHERE_STEP_RAD);
        }
        let step_hz = hz_per_rad * HORIZON_STEP_PHASE_RAD;
        self.horizon_step_rad = (step_hz / high_hz).clamp(*HORIZON_STEP_RAD.start(), *HORIZON_STEP_RAD.end());
        high_hz = high_hz.min(step_hz / self.horizon_step_rad);
        let low_hz = LEAST_PHASE_RAD * self.wave_speed_mps / (TAU * self.aperture_m());
        self.band_hz = low_hz.max(LOWEST_HZ).min(high_hz / 4.0)..=high_hz;
    }

    /// What the microphones span.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The frequencies that directions are taken from.
    pub fn band_hz(&self) -> RangeInclusive<f64> {
        self.band_hz.clone()
    }

    fn spacings_m(&self) -> impl Iterator<Item = f64> {
        let all = &self.positions_m;
        all.iter().enumerate().flat_map(|(index, a)| all[..index].iter().map(move |b| (a - b).norm()))
    }

    /// The greatest distance between two microphones.
    pub fn aperture_m(&self) -> f64 {
        self.spacings_m().fold(0.0, f64::max)
    }

    /// Above this frequency even the nearest two microphones alias, so a lone tone may fit several directions.
    pub fn alias_hz(&self) -> f64 {
        self.wave_speed_mps / (2.0 * self.spacings_m().fold(f64::INFINITY, f64::min))
    }

    /// The azimuth about which the array mirrors sources: that of a line, or of the foot of an upright plane.
    pub fn mirror_axis(&self) -> Option<Azimuth> {
        let along = match self.shape {
            Shape::Line { along } => along,
            Shape::Plane { front } if front[2] <= TILT => front.cross(&Vector::z()),
            _ => return None,
        };
        Some(Azimuth::from_degrees(azimuth_of(along).degrees() % 180.0))
    }

    /// The middle of the side on which an array with a [`Self::mirror_axis`] reports its sources.
    pub fn reported_side(&self) -> Option<Azimuth> {
        match self.shape {
            Shape::Line { along } => Some(azimuth_of(broadside(along))),
            Shape::Plane { front } if front[2] <= TILT => Some(azimuth_of(front)),
            _ => None,
        }
    }

    /// Whether it is a plane that lies level.
    pub fn is_level(&self) -> bool {
        matches!(self.shape, Shape::Plane { front } if front[0].hypot(front[1]) <= TILT)
    }

    fn is_level_or_line(&self) -> bool {
        self.is_level() || matches!(self.shape, Shape::Line { .. })
    }

    /// Keeps the part of a vector that the array measures.
    pub(crate) fn span(&self) -> Matrix3<f64> {
        match self.shape {
            Shape::Line { along } => along * along.transpose(),
            Shape::Plane { front } => Matrix3::identity() - front * front.transpose(),
            Shape::Solid => Matrix3::identity(),
        }
    }

    /// The nearest slowness that the array can measure. It may be short: a wave and its reflection add up so.
    pub(crate) fn constrain(&self, slowness: Vector) -> Vector {
        (self.span() * slowness).cap_magnitude(MAX_LENGTH)
    }

    /// The inverse of the moment within the [`Self::span`]: it turns the slope of a fit into a step.
    pub(crate) fn compliance(&self) -> Matrix3<f64> {
        let span = self.span();
        let held = (Matrix3::identity() - span) * self.moment_m2.trace();
        span * (span * self.moment_m2 * span + held).try_inverse().unwrap_or_default() * span
    }

    /// The root mean square, over the microphones, of the change in path that this change of slowness makes.
    pub(crate) fn path_change_m(&self, change: Vector) -> f64 {
        (change.dot(&(self.moment_m2 * change)) / self.positions_m.len() as f64).sqrt()
    }

    pub(crate) fn grid(&self) -> Grid {
        let ring = |radius: f64, height: f64, step: f64| {
            let count = (TAU * radius / step).round().max(1.0);
            (0..count as usize).map(move |index| {
                let (sin, cos) = (TAU * index as f64 / count).sin_cos();
                Vector::new(radius * cos, radius * sin, height)
            })
        };
        let mut units: Vec<Vector> = ring(1.0, 0.0, self.horizon_step_rad).collect();
        if let Shape::Line { along } = self.shape {
            let (side, steps) = (broadside(along), units.len() / 2);
            let turn = |index| (PI * index as f64 / steps as f64).sin_cos();
            units = (0..=steps).map(turn).map(|(sin, cos)| side * sin + side.cross(&Vector::z()) * cos).collect();
        }
        let in_front = |unit: &Vector| match self.shape {
            Shape::Plane { front } => self.is_level() || unit.dot(&front) > -1e-9,
            _ => true,
        };
        units.retain(in_front);
        let rad_per_slowness = TAU * self.band_hz.end() / self.wave_speed_mps * self.radius_m;
        if self.is_level() && rad_per_slowness * (1.0 - LOW_RING) > LOW_RING_PHASE_RAD {
            units.extend(ring(LOW_RING, (1.0 - LOW_RING * LOW_RING).sqrt(), self.horizon_step_rad));
        }
        let horizon = units.len();
        if self.is_level() {
            let step = (PLANE_STEP_PHASE_RAD / rad_per_slowness).clamp(*PLANE_STEP.start(), *PLANE_STEP.end());
            let radii = (1..).map(|index| 1.0 - step * f64::from(index)).take_while(|&radius| radius > 0.0);
            units.extend(radii.flat_map(|radius| ring(radius, (1.0 - radius * radius).sqrt(), step)));
        } else if !self.is_level_or_line() {
            let top = (PI / 2.0 / SPHERE_STEP_RAD) as i32;
            let rings = (-top..=top).filter(|&index| index != 0);
            let circles = rings.map(|index| (f64::from(index) * SPHERE_STEP_RAD).sin_cos());
            units.extend(circles.flat_map(|(sin, cos)| ring(cos, sin, SPHERE_STEP_RAD)).filter(in_front));
        }
        Grid { slownesses: units.into_iter().map(|unit| self.constrain(unit)).collect(), horizon }
    }

    /// The side of a plane on which a source is taken to be. For a tilted one, that is the nearer to the horizon.
    fn side(&self, front: Vector, slowness: Vector) -> Vector {
        let is_tilted = !self.is_level() && self.mirror_axis().is_none();
        if is_tilted && slowness.z > 0.0 { -front } else { front }
    }

    /// The unit vector towards a source, on the side where the array takes it to be.
    pub(crate) fn unit(&self, slowness: Vector) -> Vector {
        let slowness = self.constrain(slowness).cap_magnitude(1.0);
        let rest = |part: Vector| (1.0 - part.norm_squared()).max(0.0).sqrt();
        match self.shape {
            Shape::Line { along } => {
                let level = Vector::new(along.x, along.y, 0.0);
                let part = (level * slowness.dot(&along) / level.norm_squared()).cap_magnitude(1.0);
                part + broadside(level) * rest(part)
            }
            Shape::Plane { front } => slowness + self.side(front, slowness) * rest(slowness),
            Shape::Solid => slowness.try_normalize(1e-9).unwrap_or_else(Vector::z),
        }
    }

    /// The angles of a slowness whose error along the array's longest axis is `sigma`.
    pub(crate) fn direction(&self, slowness: Vector, sigma: f64) -> Direction {
        let slowness = self.constrain(slowness);
        let unit = self.unit(slowness);
        let level = unit.xy().norm().max(1e-6);
        let around = Vector::new(-unit.y, unit.x, 0.0) / level;
        let covariance = self.compliance() * (self.positions_m.len() as f64 * (sigma * self.radius_m).powi(2));
        let sigma_along = |axis: Vector| axis.dot(&(covariance * axis)).max(0.0).sqrt();
        let outward = slowness.try_normalize(1e-9).unwrap_or_default();
        let across = match self.shape {
            Shape::Line { along } => broadside(along),
            Shape::Plane { front } => self.side(front, slowness),
            Shape::Solid => Vector::zeros(),
        };
        // A flat array infers the part across itself from the length of the slowness, ever less well as the source
        // nears its line or plane.
        let sigma_rad = |tangent: Vector, length_sigma: f64| {
            let doubt = sigma_along(outward).hypot(length_sigma);
            let lever = tangent.dot(&across) * slowness.norm() / unit.dot(&across).hypot(doubt.sqrt()).max(1e-9);
            sigma_along(tangent - outward * lever).hypot(lever * length_sigma)
        };
        let elevation_rad = match self.shape {
            Shape::Line { .. } => None,
            Shape::Solid => {
                Some(solid_elevation_rad(slowness, sigma_along(Vector::z()), sigma_along(around.cross(&Vector::z()))))
            }
            Shape::Plane { .. } => (!self.is_level()
                || 1.0 - slowness.norm() > RAISED_SIGMAS * sigma.hypot(ROOM_LENGTH_SIGMA))
            .then(|| (unit.z.clamp(-1.0, 1.0).asin(), sigma_rad(unit.cross(&around), AIR_LENGTH_SIGMA))),
        };
        Direction {
            azimuth: azimuth_of(unit),
            elevation_deg: elevation_rad.map(|(elevation, _)| elevation.to_degrees()),
            sigma_deg: Some((sigma_rad(around, 0.0) / level).to_degrees().min(180.0)),
            elevation_sigma_deg: elevation_rad.map(|(_, sigma)| sigma.to_degrees().min(90.0)),
            axis: self.mirror_axis(),
            is_held: false,
        }
    }
}

/// The elevation of a slowness measured in space, and its sigma.
///
/// The ground's reflection shortens the upright part of a slowness and leaves the level part alone. So the elevation
/// is taken from each part, and the two are weighed: the upright part decides only near the horizon.
fn solid_elevation_rad(slowness: Vector, upright_sigma: f64, level_sigma: f64) -> (f64, f64) {
    let from_upright = slowness.z.clamp(-1.0, 1.0).asin();
    let from_level = slowness.xy().norm().min(1.0).acos().copysign(from_upright);
    let level_sigma = level_sigma.hypot(AIR_LENGTH_SIGMA);
    let upright_variance = upright_sigma.powi(2) + (GROUND_SHARE * slowness.z).powi(2);
    let upright_variance = upright_variance / (from_upright.cos().powi(2) + upright_sigma);
    let level_variance = level_sigma.powi(2) / (from_level.sin().powi(2) + level_sigma);
    let gain = upright_variance / (upright_variance + level_variance);
    (filter::alpha(from_upright, from_level, gain), (gain * level_variance).sqrt())
}
