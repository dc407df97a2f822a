//! What the user says about the air, in an option, a file or a call.

use serde::{Deserialize, Serialize};
use tyto_common::air;
use tyto_locate::Weather;

/// A statement about the air, which may leave things out. It is also the form of the weather file.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct StatedAir {
    /// In Celsius.
    pub temperature_c: Option<f64>,
    /// The speed of sound, in place of a temperature.
    pub wave_speed_mps: Option<f64>,
    /// The air's velocity, east and north.
    pub wind_mps: Option<[f64; 2]>,
}

/// The air as the tracker and the locator take it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Air {
    pub(crate) wave_speed_mps: f64,
    pub(crate) wind_mps: [f64; 2],
    pub(crate) weather: Weather,
}

impl StatedAir {
    /// Takes from `other` what this leaves out.
    pub(crate) fn or(self, other: Self) -> Self {
        let speed = if self.temperature_c.or(self.wave_speed_mps).is_some() { self } else { other };
        Self { wind_mps: self.wind_mps.or(other.wind_mps), ..speed }
    }

    pub(crate) fn checked(self) -> Result<Air, String> {
        Ok(Air {
            wave_speed_mps: air::wave_speed_mps(self.temperature_c, self.wave_speed_mps)?,
            wind_mps: self.wind_mps.unwrap_or_default(),
            weather: Weather::new(self.temperature_c, self.wave_speed_mps, self.wind_mps)?,
        })
    }
}
