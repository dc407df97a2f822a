//! How fast sound travels, and how well that is known.

use std::ops::RangeInclusive;

use nalgebra::Vector2;
use tyto_common::air::wave_speed_mps;

/// Wave speeds outside this range are not those of air.
const AIR_MPS: RangeInclusive<f64> = 280.0..=400.0;
/// Stronger than any wind in which a microphone hears anything else.
const MAX_WIND_MPS: f64 = 60.0;
/// The relative error of the speed of sound: 1 degree if the temperature is given, and 11 if it is not.
const SPEED_SIGMA: Known = Known { given: 0.002, assumed: 0.02 };
/// The error of each component of the wind near the ground.
const WIND_SIGMA_MPS: Known = Known { given: 0.3, assumed: 2.5 };
/// Nothing blows through a solid, but the fit needs some width.
const NO_WIND_SIGMA_MPS: f64 = 1e-3;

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

    pub(crate) fn medium(&self) -> Medium {
        let assumed_mps = tyto_common::air::sound_speed_mps(tyto_common::air::DEFAULT_TEMPERATURE_C);
        let speed_mps = self.speed_mps.unwrap_or(assumed_mps);
        let solid = !AIR_MPS.contains(&speed_mps);
        Medium {
            air: Air { speed_mps, wind_mps: self.wind_mps.filter(|_| !solid).unwrap_or_default().into() },
            speed_sigma: SPEED_SIGMA.pick(self.speed_mps.is_some()),
            wind_sigma_mps: if solid { NO_WIND_SIGMA_MPS } else { WIND_SIGMA_MPS.pick(self.wind_mps.is_some()) },
            solid,
        }
    }
}

/// One guess at the speed of sound and the wind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Air {
    pub speed_mps: f64,
    pub wind_mps: Vector2<f64>,
}

impl Air {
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
    /// As a share of the speed.
    pub speed_sigma: f64,
    pub wind_sigma_mps: f64,
    /// Sources then lie in the line or the plane of the sensors, if they form one.
    pub solid: bool,
}

impl Medium {
    /// The share by which a travel time may be off.
    pub(crate) fn travel_sigma(&self) -> f64 {
        self.speed_sigma.hypot(self.wind_sigma_mps / self.air.speed_mps)
    }
}
