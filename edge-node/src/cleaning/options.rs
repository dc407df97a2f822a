//! The options that `denoise` and `separate` share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use tyto_common::program::read_bounded;
use tyto_denoise::{Aim, BeamKind, Method, Model, Settings};

use crate::listener::{Hearing, HearingArgs};

/// Far above any model's size. A larger file is something else, and is not read in full.
const MAX_MODEL_MIB: u64 = 16;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum MethodName {
    /// A Wiener filter: the best for sound of any kind
    Wiener,
    /// Spectral subtraction
    Subtraction,
    /// A Kalman filter
    Kalman,
    /// The autoencoder from train-denoiser
    Vae,
    /// RNNoise: keeps speech, and removes other sounds
    Rnnoise,
    /// Nothing but the beam
    None,
}

#[derive(clap::Args)]
pub(super) struct CleaningArgs {
    /// How to clean [default: vae with --model, else wiener for denoise and none for separate]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    method: Option<MethodName>,
    /// A model from train-denoiser
    #[arg(long)]
    model: Option<PathBuf>,
    /// A recording of the noise alone [default: the quietest moments of the first 10 s]
    #[arg(long, value_name = "FILE")]
    pub(super) noise: Option<PathBuf>,
    /// Keep the first estimate of the noise, so that no steady sound is ever taken for noise
    #[arg(long)]
    hold_noise: bool,
    /// Draw the sound before and after
    #[arg(long, value_name = "FILE.svg")]
    pub(super) plot: Option<PathBuf>,
}

fn read_model(path: &Path) -> anyhow::Result<Model> {
    Model::from_bytes(&read_bounded(path, MAX_MODEL_MIB)?).map_err(|cause| anyhow!(cause))
}

impl MethodName {
    /// This method, unless the user has named another or a model. `options` are the names of those two.
    pub(crate) fn unless(
        self,
        named: Option<Self>,
        model: Option<&Path>,
        options: [&str; 2],
    ) -> anyhow::Result<Method> {
        let [method_option, model_option] = options;
        Ok(match (named.unwrap_or(if model.is_some() { Self::Vae } else { self }), model) {
            (Self::Vae, Some(path)) => {
                Method::Vae(Arc::new(read_model(path).with_context(|| path.display().to_string())?))
            }
            (Self::Vae, None) => {
                bail!("{method_option} vae needs {model_option}; make one with `tyto-edge train-denoiser`")
            }
            (_, Some(_)) => bail!("{model_option} is only for {method_option} vae"),
            (Self::Wiener, _) => Method::Wiener,
            (Self::Subtraction, _) => Method::Subtraction,
            (Self::Kalman, _) => Method::Kalman,
            (Self::Rnnoise, _) => Method::RnNoise,
            (Self::None, _) => Method::None,
        })
    }
}

impl CleaningArgs {
    /// All but the sample of the noise, which differs from channel to channel.
    pub(super) fn settings(&self, default: MethodName) -> anyhow::Result<Settings> {
        let method = default.unless(self.method, self.model.as_deref(), ["--method", "--model"])?;
        ensure!(
            method.estimates_noise() || (self.noise.is_none() && !self.hold_noise),
            "--noise and --hold-noise need --method wiener, subtraction, kalman or vae"
        );
        Ok(Settings { hold_noise: self.hold_noise, ..Settings::recording(method) })
    }

    /// The files that these options read.
    pub(super) fn inputs(&self) -> impl Iterator<Item = PathBuf> {
        self.model.iter().chain(&self.noise).cloned()
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum BeamName {
    /// Adapts to reject whatever comes from elsewhere
    Mvdr,
    /// Delay-and-sum
    Das,
}

/// What `--null` names.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Null {
    At(Aim),
    Others,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Beams")]
pub(super) struct BeamArgs {
    /// An array file or a preset's name
    #[arg(long)]
    pub(super) array: Option<String>,
    /// Aim at an azimuth, and perhaps an elevation, in degrees [default: follow what is found]
    #[arg(long, value_name = "AZ[,EL]", value_parser = parse_aim, allow_hyphen_values = true, requires = "array")]
    pub(super) towards: Vec<Aim>,
    /// Reject a direction, or with `others` the other sources found. May be repeated
    #[arg(long, value_name = "AZ[,EL]|others", value_parser = parse_null, allow_hyphen_values = true, requires = "array")]
    pub(super) null: Vec<Null>,
    /// The kind of beam [default: mvdr]
    #[arg(long, value_name = "NAME", ignore_case = true, requires = "array")]
    beam: Option<BeamName>,
    /// The air's temperature in Celsius [default: 20]
    #[arg(long, value_name = "CELSIUS", allow_negative_numbers = true, requires = "array")]
    temperature: Option<f64>,
    /// The speed of sound in m/s, instead of a temperature
    #[arg(long, value_name = "M/S", conflicts_with = "temperature", requires = "array")]
    wave_speed: Option<f64>,
}

fn parse_aim(text: &str) -> Result<Aim, String> {
    let (azimuth, elevation) = text.split_once(',').unwrap_or((text, "0"));
    let degrees = |word: &str, most: f64| word.trim().parse().ok().filter(|degrees: &f64| degrees.abs() <= most);
    let (azimuth_deg, elevation_deg) = degrees(azimuth, 360.0).zip(degrees(elevation, 90.0)).ok_or(
        "write an azimuth from -360 to 360 degrees, and perhaps an elevation from -90 to 90, as in 135 or 135,20",
    )?;
    Ok(Aim { azimuth_deg, elevation_deg })
}

fn parse_null(text: &str) -> Result<Null, String> {
    if text.eq_ignore_ascii_case("others") { Ok(Null::Others) } else { parse_aim(text).map(Null::At) }
}

impl BeamArgs {
    pub(super) fn kind(&self) -> BeamKind {
        match self.beam {
            Some(BeamName::Das) => BeamKind::DelayAndSum,
            Some(BeamName::Mvdr) | None => BeamKind::Mvdr,
        }
    }

    pub(super) fn hearing(&self) -> anyhow::Result<Hearing> {
        let Self { temperature, wave_speed, .. } = *self;
        HearingArgs { array: self.array.clone(), temperature, wave_speed, ..HearingArgs::default() }.resolve()
    }
}
