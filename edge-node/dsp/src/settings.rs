//! What a pipeline is told when it starts, and why it may refuse.

use std::ops::RangeInclusive;

use tyto_common::air::{DEFAULT_TEMPERATURE_C, sound_speed_mps};

/// The sample rates that a pipeline takes.
pub(crate) const RATE_RANGE_HZ: RangeInclusive<u32> = 8_000..=192_000;

/// The user's choices.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The speed of sound.
    pub wave_speed_mps: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { wave_speed_mps: sound_speed_mps(DEFAULT_TEMPERATURE_C) }
    }
}

/// The shape of interleaved audio.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    /// Frames per second.
    pub rate_hz: u32,
    /// Samples per frame.
    pub channels: usize,
}

/// Why a pipeline cannot be built.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SetupError {
    /// The array lists a channel that the audio lacks.
    #[error("the array does not fit the audio: it uses channel {needed}, but the audio has {channels} channel(s)")]
    TooFewChannels {
        /// The array's highest channel.
        needed: usize,
        /// The audio's channels.
        channels: usize,
    },
    /// The sample rate is too low or too high.
    #[error("a sample rate of {0} Hz is outside {low} to {high}", low = RATE_RANGE_HZ.start(), high = RATE_RANGE_HZ.end())]
    Rate(u32),
    /// The wave speed is not a positive number.
    #[error("a wave speed of {0} m/s is impossible")]
    WaveSpeed(f64),
}
