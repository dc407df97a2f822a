//! How fast sound travels, and how well that is known.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use nalgebra::{Matrix3, Vector2, Vector3};
use tyto_common::air::{DEFAULT_TEMPERATURE_C, sound_speed_mps, wave_speed_mps};
use tyto_common::time::Time;

use crate::Point;
use crate::fit::Fit;

/// Wave speeds outside this range are not those of air.
const AIR_MPS: RangeInclusive<f64> = 280.0..=400.0;
/// Stronger than any wind in which a microphone hears anything else.
const MAX_WIND_MPS: f64 = 60.0;
/// The relative error of the speed of sound: 2 degrees if the temperature is given, and 11 if it is not.
const SPEED_SIGMA: Known = Known { given: 0.003, assumed: 0.02 };
/// The error of each component of the wind near the ground.
const WIND_SIGMA_MPS: Known = Known { given: 0.5, assumed: 2.5 };
/// Nothing blows through a solid, but the fit needs some width.
const NO_WIND_SIGMA_MPS: f64 = 1e-3;

/// What sounds have shown of the air fades over this time, and by at least this share of the variance, for gusts.
const FADING_S: f64 = 1200.0;
const GUST_SHARE: f64 = 0.03;
/// Sounds from one place repeat one set of errors, so none teaches within this many spacings of the last so many.
const SAME_PLACE: f64 = 0.1;
const TAUGHT_PLACES: usize = 16;

struct Known {
    given: f64,
    assumed: f64,
}

impl Known {
    fn pick(&self, given: bool) -> f64 {
        if given { self.given } else { self.assumed }
    }
}

/// What the user has said about the air, or the solid. The ellipses allow for what was left unsaid.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Weather {
    speed_mps: Option<f64>,
    wind_mps: Option<[f64; 2]>,
}

impl Weather {
    /// The wave speed goes before the temperature. The wind is the air's velocity, east and north.
    pub fn new(temperature_c: Option<f64>, speed_mps: Option<f64>, wind_mps: Option<[f64; 2]>) -> Result<Self, String> {
        let speed = wave_speed_mps(temperature_c, speed_mps)?;
        let limit_mps = MAX_WIND_MPS.min(speed / 2.0);
        if let Some([east, north]) = wind_mps
            && !(0.0..=limit_mps).contains(&east.hypot(north))
        {
            return Err(format!("a wind of {east},{north} m/s is not within {limit_mps} m/s"));
        }
        Ok(Self { speed_mps: temperature_c.or(speed_mps).map(|_| speed), wind_mps })
    }

    /// The speed of sound and the wind east and north, and the standard deviation of each.
    pub fn expected_mps(&self) -> ([f64; 3], [f64; 3]) {
        let medium = self.medium();
        (medium.air.values().into(), medium.covariance.diagonal().map(f64::sqrt).into())
    }

    /// Whether the waves run through a plate or a beam, not through air.
    pub fn is_solid(&self) -> bool {
        self.medium().solid
    }

    pub(crate) fn medium(&self) -> Medium {
        let speed_mps = self.speed_mps.unwrap_or(sound_speed_mps(DEFAULT_TEMPERATURE_C));
        let solid = !AIR_MPS.contains(&speed_mps);
        let wind_sigma_mps = if solid { NO_WIND_SIGMA_MPS } else { WIND_SIGMA_MPS.pick(self.wind_mps.is_some()) };
        let sigmas =
            Vector3::new(SPEED_SIGMA.pick(self.speed_mps.is_some()) * speed_mps, wind_sigma_mps, wind_sigma_mps);
        Medium::new(
            Air { speed_mps, wind_mps: self.wind_mps.filter(|_| !solid).unwrap_or_default().into() },
            Matrix3::from_diagonal(&sigmas.component_mul(&sigmas)),
            solid,
        )
    }
}

/// One guess at the speed of sound and the wind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Air {
    pub speed_mps: f64,
    pub wind_mps: Vector2<f64>,
}

impl Air {
    /// The speed, and the wind east and north.
    pub(crate) fn values(&self) -> Vector3<f64> {
        Vector3::new(self.speed_mps, self.wind_mps.x, self.wind_mps.y)
    }

    pub(crate) fn from_values(values: Vector3<f64>) -> Self {
        Self { speed_mps: values.x, wind_mps: values.yz() }
    }
    /// The time along a path of `length_m` whose end lies `across_m` from its start.
    #[inline]
    pub(crate) fn travel_s(&self, length_m: f64, across_m: Vector2<f64>) -> f64 {
        let along = self.wind_mps.dot(&across_m);
        let squared = self.speed_mps * self.speed_mps - self.wind_mps.norm_squared();
        ((along * along + squared * length_m * length_m).sqrt() - along) / squared
    }
}

/// The expected air and its uncertainty.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Medium {
    pub air: Air,
    /// Of [`Air::values`], and its inverse.
    covariance: Matrix3<f64>,
    pub information: Matrix3<f64>,
    /// Sources then lie in the line or the plane of the sensors, if they form one.
    pub solid: bool,
}

impl Medium {
    fn new(air: Air, covariance: Matrix3<f64>, solid: bool) -> Self {
        Self { air, covariance, information: covariance.try_inverse().unwrap_or_default(), solid }
    }

    /// The share by which a travel time may be off.
    pub(crate) fn travel_sigma(&self) -> f64 {
        (self.covariance.m11 + self.covariance.m22).sqrt() / self.air.speed_mps
    }
}

/// What the sounds so far have shown of the air.
#[derive(Default)]
pub(crate) struct Sounding {
    latest: Option<(Time, Air, Matrix3<f64>)>,
    places_m: VecDeque<Point>,
}

impl Sounding {
    /// What the user said, sharpened.
    pub(crate) fn medium(&self, said: &Medium, time: Time) -> Medium {
        let Some((then, air, covariance)) = &self.latest else { return *said };
        let kept = (1.0 - GUST_SHARE) * (-2.0 * time.seconds_since(*then).abs() / FADING_S).exp();
        let air = Air::from_values(said.air.values().lerp(&air.values(), kept.sqrt()));
        Medium::new(air, covariance * kept + said.covariance * (1.0 - kept), said.solid)
    }

    /// `fit` must have begun from [`Self::medium`]. Says whether its place is new, and so had anything to teach.
    pub(crate) fn learn(&mut self, fit: &Fit, spacing_m: f64) -> bool {
        let source = &fit.source;
        let is_new = self.places_m.iter().all(|place_m| (place_m - source.position_m).norm() > SAME_PLACE * spacing_m);
        if is_new {
            self.latest = Some((source.time, source.air, fit.air_covariance));
            self.places_m.push_front(source.position_m);
            self.places_m.truncate(TAUGHT_PLACES);
        }
        is_new
    }
}
