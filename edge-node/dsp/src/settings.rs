//! What a pipeline is told when it starts, and why it may refuse.

use std::ops::RangeInclusive;
use std::str::FromStr;

use tyto_common::air::{DEFAULT_TEMPERATURE_C, sound_speed_mps};
use tyto_common::angle::Azimuth;
use tyto_common::report::Direction;

/// The sample rates that a pipeline takes.
pub const RATE_RANGE_HZ: RangeInclusive<u32> = 8_000..=192_000;

/// The user's choices.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The speed of sound.
    pub wave_speed_mps: f64,
    /// How directions are found.
    pub method: Method,
    /// Sources in these sectors get no bearings.
    pub masks: Vec<Sector>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { wave_speed_mps: sound_speed_mps(DEFAULT_TEMPERATURE_C), method: Method::default(), masks: Vec::new() }
    }
}

/// A way to find directions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    /// Each time-frequency cell votes for the directions that explain it, and sudden rises count most.
    #[default]
    Vote,
    /// Steered response power with the phase transform.
    Srp,
    /// Each pair's delay by cross-correlation with the phase transform, then a least-squares direction.
    Gcc,
    /// Broadband MUSIC, with each frequency's spectrum normalised.
    Music,
    /// The power of a delay-and-sum beam.
    Das,
}

impl Method {
    /// Every method, with the name that users write.
    pub const NAMED: [(&str, Method); 5] =
        [("vote", Self::Vote), ("srp", Self::Srp), ("gcc", Self::Gcc), ("music", Self::Music), ("das", Self::Das)];
}

impl FromStr for Method {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let names = Self::NAMED.map(|(name, _)| name).join(", ");
        found.map(|&(_, method)| method).ok_or_else(|| format!("'{text}' is not a method: choose from {names}"))
    }
}

/// The azimuths counter-clockwise from one to another, written `FROM:TO` in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sector {
    from: Azimuth,
    to: Azimuth,
}

impl Sector {
    /// Whether a source in this direction may lie within. Where the array mirrors sources, either side counts.
    pub fn holds(&self, direction: &Direction) -> bool {
        let turn = |azimuth: Azimuth| Azimuth::from_degrees(azimuth.degrees() - self.from.degrees());
        let mirrored = direction.axis.map(|axis| direction.azimuth.mirrored(axis));
        mirrored.into_iter().chain([direction.azimuth]).any(|azimuth| turn(azimuth) <= turn(self.to))
    }
}

impl FromStr for Sector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let azimuth = |word: &str| {
            word.trim().parse().ok().filter(|degrees: &f64| degrees.abs() <= 360.0).map(Azimuth::from_degrees)
        };
        match text.split_once(':').and_then(|(from, to)| azimuth(from).zip(azimuth(to))) {
            Some((from, to)) if from == to => Err(format!("the sector '{text}' ends where it starts")),
            Some((from, to)) => Ok(Self { from, to }),
            None => Err(format!(
                "'{text}' is not a sector: write two azimuths from -360 to 360 degrees, counter-clockwise, as in 350:20"
            )),
        }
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
