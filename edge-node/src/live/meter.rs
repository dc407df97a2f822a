//! How loud a node's audio is, for the console.

use std::time::Duration;

use tyto_common::time::Time;
use tyto_dsp::Format;
use tyto_dsp::filter::alpha;

use super::channels::power;

/// The level is that of about this much of the latest audio.
const MEMORY_S: f32 = 0.5;
/// Audio older than this gives no level.
const STALE: Duration = Duration::from_secs(1);
/// Stands for digital silence.
const LOWEST_DB: f32 = -150.0;

#[derive(Default)]
pub(super) struct Meter {
    power: f32,
    heard: Time,
}

impl Meter {
    /// One channel stands for all.
    pub(super) fn push(&mut self, interleaved: &[f32], Format { rate_hz, channels }: Format, now: Time) {
        let (power, frames) = (power(interleaved, channels, 0), (interleaved.len() / channels) as f32);
        self.power = alpha(self.power, power.min(1.0), (frames / rate_hz as f32 / MEMORY_S).min(1.0));
        self.heard = now;
    }

    pub(super) fn level_db(&self, now: Time) -> Option<f32> {
        (now < self.heard + STALE).then(|| (10.0 * self.power.log10()).max(LOWEST_DB))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_is_no_sound_and_old_audio_has_no_level() {
        let (mut meter, now) = (Meter::default(), Time::from_seconds(10.0));
        meter.push(&[0.6, 0.4].repeat(8000), Format { rate_hz: 16_000, channels: 1 }, now);
        assert!((meter.level_db(now).unwrap() + 20.0).abs() < 0.1);
        assert_eq!(meter.level_db(now + STALE), None);
    }
}
