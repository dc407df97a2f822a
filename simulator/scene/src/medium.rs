//! What the sound travels through: its speed, its wind and its absorption.

use crate::Vector;
use crate::spec::AirSpec;

const ZERO_CELSIUS_K: f64 = 273.15;
// The reference conditions of ISO 9613-1.
const REFERENCE_K: f64 = 293.15;
const REFERENCE_KPA: f64 = 101.325;
const TRIPLE_POINT_K: f64 = 273.16;
/// The speed of sound at the reference temperature, from the same standard.
const REFERENCE_SPEED_MPS: f64 = 343.2;

/// Uniform air, or anything else with one wave speed.
#[derive(Clone, Copy)]
pub(crate) struct Medium {
    pub(crate) speed_mps: f64,
    pub(crate) wind_mps: Vector,
    /// Other media are taken to absorb nothing.
    air: Option<Air>,
}

#[derive(Clone, Copy)]
struct Air {
    temperature_k: f64,
    /// As a share of the reference pressure.
    pressure: f64,
    humidity_percent: f64,
}

impl Medium {
    pub(crate) fn new(spec: &AirSpec) -> Self {
        let air = Air {
            temperature_k: spec.temperature_c.0 + ZERO_CELSIUS_K,
            pressure: spec.pressure_kpa.0 / REFERENCE_KPA,
            humidity_percent: spec.humidity_percent.0,
        };
        let in_air_mps = REFERENCE_SPEED_MPS * (air.temperature_k / REFERENCE_K).sqrt();
        Self {
            speed_mps: spec.wave_speed_mps.map_or(in_air_mps, |speed| speed.0),
            wind_mps: spec.wind_mps.0,
            air: spec.wave_speed_mps.is_none().then_some(air),
        }
    }

    /// The speed against the wind.
    pub(crate) fn slowest_mps(&self) -> f64 {
        self.speed_mps - self.wind_mps.norm()
    }

    /// How long a wavefront, which drifts with the wind as it grows, takes to cover `step_m`.
    #[inline]
    pub(crate) fn travel_s(&self, step_m: Vector) -> f64 {
        let downwind = step_m.dot(&self.wind_mps);
        let margin = self.speed_mps.powi(2) - self.wind_mps.norm_squared();
        ((downwind.powi(2) + margin * step_m.norm_squared()).sqrt() - downwind) * margin.recip()
    }

    /// The absorption of a pure tone, by equations 3 to 5 and annex B of ISO 9613-1.
    pub(crate) fn absorption_db_per_m(&self, frequency_hz: f64) -> f64 {
        let Some(Air { temperature_k, pressure, humidity_percent }) = self.air else { return 0.0 };
        let warmth = temperature_k / REFERENCE_K;
        let saturation = 10f64.powf(4.6151 - 6.8346 * (TRIPLE_POINT_K / temperature_k).powf(1.261));
        let vapour_percent = humidity_percent * saturation / pressure;
        let oxygen_hz =
            pressure * (24.0 + 4.04e4 * vapour_percent * (0.02 + vapour_percent) / (0.391 + vapour_percent));
        let nitrogen_hz =
            pressure / warmth.sqrt() * (9.0 + 280.0 * vapour_percent * (-4.17 * (warmth.cbrt().recip() - 1.0)).exp());
        let squared = frequency_hz.powi(2);
        let relaxation = |strength: f64, vibration_k: f64, relaxation_hz: f64| {
            strength * (-vibration_k / temperature_k).exp() / (relaxation_hz + squared / relaxation_hz)
        };
        let molecular = relaxation(0.01275, 2239.1, oxygen_hz) + relaxation(0.1068, 3352.0, nitrogen_hz);
        8.686 * squared * (1.84e-11 * warmth.sqrt() / pressure + molecular / warmth.powf(2.5))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn medium(text: &str) -> Medium {
        Medium::new(&toml::from_str(text).unwrap())
    }

    /// Table 2 of ISO 9613-2, which is for the exact octave centres from 63 Hz to 8 kHz.
    #[test]
    fn absorption_matches_the_standards_table() {
        for (celsius, humidity, table_db_per_km) in [
            (10, 70, [0.1, 0.4, 1.0, 1.9, 3.7, 9.7, 32.8, 117.0]),
            (20, 70, [0.1, 0.3, 1.1, 2.8, 5.0, 9.0, 22.9, 76.6]),
            (15, 20, [0.3, 0.6, 1.2, 2.7, 8.2, 28.2, 88.8, 202.0]),
        ] {
            let air = medium(&format!("temperature_c = {celsius}\nhumidity_percent = {humidity}"));
            for (octave, expected) in (-4..).zip(table_db_per_km) {
                let found = 1000.0 * air.absorption_db_per_m(1000.0 * 10f64.powf(0.3 * f64::from(octave)));
                assert!((found - expected).abs() < 0.051 + 0.003 * expected, "{found} for {expected}");
            }
        }
    }

    #[test]
    fn wind_adds_to_the_speed_along_it_and_slows_sound_across_it() {
        let air = medium("wave_speed_mps = 300\nwind_mps = [30, 0]");
        for (x_m, y_m, speed_mps) in [(100.0, 0.0, 330.0), (-100.0, 0.0, 270.0), (0.0, 100.0, 89_100f64.sqrt())] {
            assert!((air.travel_s(Vector::new(x_m, y_m, 0.0)) - 100.0 / speed_mps).abs() < 1e-12);
        }
    }
}
