//! The speed of sound.

/// The temperature assumed when none is given.
pub const DEFAULT_TEMPERATURE_C: f64 = 20.0;

/// Temperatures outside this range are taken for a mistake, such as kelvin or Fahrenheit.
const TEMPERATURE_RANGE_C: std::ops::RangeInclusive<f64> = -70.0..=60.0;

/// The speed of sound in dry air.
pub fn sound_speed_mps(temperature_c: f64) -> f64 {
    331.3 * (1.0 + temperature_c / 273.15).sqrt()
}

/// The speed that a user asked for: the wave speed if there is one, else that of the temperature.
pub fn wave_speed_mps(temperature_c: Option<f64>, wave_speed_mps: Option<f64>) -> Result<f64, String> {
    match (wave_speed_mps, temperature_c.unwrap_or(DEFAULT_TEMPERATURE_C)) {
        (Some(speed), _) if (50.0..=20_000.0).contains(&speed) => Ok(speed),
        (Some(speed), _) => Err(format!("a wave speed of {speed} m/s is outside 50 to 20000")),
        (None, celsius) if TEMPERATURE_RANGE_C.contains(&celsius) => Ok(sound_speed_mps(celsius)),
        (None, celsius) => Err(format!(
            "a temperature of {celsius} is outside {} to {} degrees Celsius",
            TEMPERATURE_RANGE_C.start(),
            TEMPERATURE_RANGE_C.end()
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_temperature_unless_given() {
        assert!((wave_speed_mps(None, None).unwrap() - 343.2).abs() < 0.05);
        assert!((wave_speed_mps(Some(-10.0), None).unwrap() - 325.2).abs() < 0.05);
        assert_eq!(wave_speed_mps(Some(0.0), Some(5900.0)), Ok(5900.0));
        assert!(wave_speed_mps(Some(293.0), None).is_err());
        assert!(wave_speed_mps(None, Some(f64::NAN)).is_err());
    }
}
