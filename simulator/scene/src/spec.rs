//! The keys of a scene file and their defaults. `docs/simulator.md` says what each means.

use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use crate::values::{
    ClockSeconds, Count, DEFAULT_HEIGHT_M, Decibels, Degrees, Flat, Layout, MAX_DURATION_S, Metres, NodeName, Period,
    Point, Seconds, Share, Span, Text, Within,
};

pub(crate) const MAX_NODES: i32 = 100_000;
/// Sources, walkers and bangs together.
pub(crate) const MAX_SOURCES: i32 = 50_000;

type Speed = Within<0, 1000>;
type Pitch = Within<10, 48_000>;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SceneSpec {
    pub(crate) duration_s: Count<1, MAX_DURATION_S>,
    pub(crate) gospa_cutoff_m: Spanned<Within<0, 100_000>>,
    pub(crate) audio: bool,
    pub(crate) rate_hz: Count<8000, 192_000>,
    pub(crate) full_scale_db: Decibels,
    pub(crate) ground_reflection: Share,
    pub(crate) array: Layout,
    pub(crate) air: Spanned<AirSpec>,
    pub(crate) noise: NoiseSpec,
    pub(crate) faults: FaultSpec,
    pub(crate) observations: HearingSpec,
    pub(crate) grid: Option<Spanned<GridSpec>>,
    pub(crate) node: Vec<Spanned<NodeSpec>>,
    pub(crate) source: Vec<Spanned<SourceSpec>>,
    pub(crate) walkers: Vec<Spanned<WalkerSpec>>,
    pub(crate) bang: Vec<Spanned<BangSpec>>,
    pub(crate) wall: Vec<Spanned<WallSpec>>,
}

impl Default for SceneSpec {
    fn default() -> Self {
        Self {
            duration_s: Count(60),
            gospa_cutoff_m: Spanned::new(0..0, Within(10.0)),
            audio: true,
            rate_hz: Count(16_000),
            // Where a common MEMS microphone clips.
            full_scale_db: Within(120.0),
            ground_reflection: Within(0.0),
            array: Layout::default(),
            air: Spanned::new(0..0, AirSpec::default()),
            noise: NoiseSpec::default(),
            faults: FaultSpec::default(),
            observations: HearingSpec::default(),
            grid: None,
            node: Vec::new(),
            source: Vec::new(),
            walkers: Vec::new(),
            bang: Vec::new(),
            wall: Vec::new(),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AirSpec {
    pub(crate) temperature_c: Within<-70, 60>,
    pub(crate) humidity_percent: Within<0, 100>,
    pub(crate) pressure_kpa: Within<30, 120>,
    pub(crate) wind_mps: Flat,
    pub(crate) wave_speed_mps: Option<Within<50, 20_000>>,
}

impl Default for AirSpec {
    fn default() -> Self {
        Self {
            temperature_c: Within(20.0),
            humidity_percent: Within(70.0),
            pressure_kpa: Within(101.325),
            wind_mps: Flat::default(),
            wave_speed_mps: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NoiseSpec {
    pub(crate) ambient_db: Decibels,
    pub(crate) wind_db: Decibels,
    pub(crate) microphone_db: Decibels,
}

impl Default for NoiseSpec {
    /// A quiet suburb with no wind, heard by MEMS microphones.
    fn default() -> Self {
        Self { ambient_db: Within(40.0), wind_db: Within(-100.0), microphone_db: Within(28.0) }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FaultSpec {
    pub(crate) heading_sigma_deg: Within<0, 360>,
    pub(crate) gain_sigma_db: Within<0, 20>,
    pub(crate) clock_sigma_s: Within<0, 1000>,
    pub(crate) drift_sigma_ppm: Within<0, 1000>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HearingSpec {
    pub(crate) sigma_deg: Within<0, 90>,
    pub(crate) onset_sigma_s: Within<0, 1>,
    pub(crate) false_bearings: Within<0, 20>,
    pub(crate) lost_share: Share,
    pub(crate) labels: bool,
    pub(crate) event_names: bool,
}

impl Default for HearingSpec {
    fn default() -> Self {
        Self {
            sigma_deg: Within(1.0),
            onset_sigma_s: Within(2e-4),
            false_bearings: Within(0.05),
            lost_share: Within(0.0),
            labels: false,
            event_names: false,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GridSpec {
    pub(crate) nodes: Count<1, MAX_NODES>,
    pub(crate) spacing_m: Within<0, 100_000>,
    #[serde(default)]
    pub(crate) jitter_m: Within<0, 10_000>,
    #[serde(default = "default_height")]
    pub(crate) height_m: Metres,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NodeSpec {
    pub(crate) name: Option<NodeName>,
    pub(crate) position_m: Option<Point>,
    pub(crate) heading_deg: Option<Degrees>,
    pub(crate) array: Option<Layout>,
    pub(crate) heading_error_deg: Degrees,
    pub(crate) gain_db: Within<-100, 100>,
    pub(crate) clock_offset_s: ClockSeconds,
    pub(crate) clock_drift_ppm: Within<-10_000, 10_000>,
    pub(crate) clock_step: StepSpec,
    pub(crate) offline_s: Vec<Period>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StepSpec {
    pub(crate) at_s: Seconds,
    pub(crate) by_s: ClockSeconds,
}

/// The sounds that can be made without a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Synthetic {
    #[default]
    Noise,
    Tone,
    Engine,
    Drone,
    Siren,
    Voice,
    Chirps,
    /// Not for a `[[source]]`: it is the sound of a `[[bang]]`.
    #[serde(skip)]
    Bang,
}

impl Synthetic {
    /// The label of a source that is given none.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Noise => "noise",
            Self::Tone => "tone",
            Self::Engine => "engine",
            Self::Drone => "drone",
            Self::Siren => "siren",
            Self::Voice => "voice",
            Self::Chirps => "chirps",
            Self::Bang => "bang",
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BurstSpec {
    pub(crate) on_s: Period,
    pub(crate) off_s: Period,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SourceSpec {
    pub(crate) name: Option<Text>,
    pub(crate) label: Option<Text>,
    pub(crate) sound: Option<Synthetic>,
    pub(crate) pitch_hz: Option<Pitch>,
    pub(crate) file: Option<PathBuf>,
    #[serde(default = "default_level")]
    pub(crate) level_db: Decibels,
    pub(crate) position_m: Option<Point>,
    #[serde(default)]
    pub(crate) path_m: Vec<Point>,
    #[serde(default = "walking_speed")]
    pub(crate) speed_mps: Speed,
    #[serde(default, rename = "loop")]
    pub(crate) loops: bool,
    #[serde(default = "default_turn")]
    pub(crate) turn_s: Seconds,
    pub(crate) start_s: Option<Seconds>,
    pub(crate) end_s: Option<Seconds>,
    #[serde(default)]
    pub(crate) silent_s: Vec<Period>,
    pub(crate) bursts: Option<BurstSpec>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WalkerSpec {
    pub(crate) count: Count<1, MAX_SOURCES>,
    pub(crate) label: Option<Text>,
    #[serde(default)]
    pub(crate) sound: Synthetic,
    #[serde(default = "default_levels")]
    pub(crate) level_db: Span<-100, 250>,
    #[serde(default = "walking_speeds")]
    pub(crate) speed_mps: Span<0, 1000>,
    #[serde(default = "default_height")]
    pub(crate) height_m: Metres,
    pub(crate) bursts: Option<BurstSpec>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BangSpec {
    pub(crate) label: Option<Text>,
    pub(crate) file: Option<PathBuf>,
    #[serde(default = "shot_level")]
    pub(crate) level_db: Decibels,
    pub(crate) position_m: Point,
    pub(crate) times_s: Vec<Seconds>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WallSpec {
    pub(crate) from_m: Flat,
    pub(crate) to_m: Flat,
    #[serde(default = "house_height")]
    pub(crate) height_m: Within<0, 1000>,
    #[serde(default = "brick_reflection")]
    pub(crate) reflection: Share,
}

fn default_height() -> Metres {
    Within(DEFAULT_HEIGHT_M)
}

fn default_level() -> Decibels {
    Within(85.0)
}

fn default_levels() -> Span<-100, 250> {
    Span([80.0, 90.0])
}

fn shot_level() -> Decibels {
    Within(140.0)
}

fn walking_speed() -> Speed {
    Within(1.4)
}

fn walking_speeds() -> Span<0, 1000> {
    Span([1.0, 2.0])
}

fn default_turn() -> Seconds {
    Within(4.0)
}

fn house_height() -> Within<0, 1000> {
    Within(10.0)
}

fn brick_reflection() -> Share {
    Within(0.8)
}
