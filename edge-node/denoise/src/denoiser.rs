//! The one interface to every method.

use std::sync::Arc;

use tyto_audio::RateError;

use crate::rnnoise::RnNoise;
use crate::spectral::{Kalman, Spectral, Subtraction, Wiener};
use crate::stft::sane;
use crate::vae::{Autoencoder, Model};

/// Long enough to hold a pause in most sounds, and short enough that the noise is still that of the start.
const RECORDING_PREVIEW_S: f64 = 10.0;
const LIVE_PREVIEW_S: f64 = 0.25;
/// Input is worked on in pieces of this many samples, which stay in the cache.
const PIECE: usize = 2048;

/// A way to clean one channel.
#[derive(Clone, Default)]
pub enum Method {
    /// A Wiener filter, whose estimate of the signal draws on the last frame and on nearby frequencies.
    #[default]
    Wiener,
    /// Spectral subtraction.
    Subtraction,
    /// A Kalman filter on each frequency, which learns how the sound there carries on from frame to frame.
    Kalman,
    /// A trained variational autoencoder.
    Vae(Arc<Model>),
    /// RNNoise. It keeps speech, and removes most other sounds.
    RnNoise,
    /// Changes nothing.
    None,
}

impl Method {
    /// Whether it works from an estimate of the noise, and so heeds the rest of the [`Settings`].
    pub fn estimates_noise(&self) -> bool {
        !matches!(self, Self::RnNoise | Self::None)
    }
}

/// How to clean.
#[derive(Clone)]
pub struct Settings {
    /// The method.
    pub method: Method,
    /// How much audio is held back at the start, to find the noise in its quietest moments.
    pub preview_s: f64,
    /// A recording of the noise alone, at the audio's rate. It takes the place of the preview.
    pub noise: Option<Vec<f32>>,
    /// Keeps the first estimate of the noise to the end, so that no steady sound is ever taken for noise.
    pub hold_noise: bool,
}

impl Settings {
    /// For a recording, where nobody waits for the first output.
    pub fn recording(method: Method) -> Self {
        Self { method, preview_s: RECORDING_PREVIEW_S, noise: None, hold_noise: false }
    }

    /// For a live stream. Its first quarter second is taken for noise.
    pub fn live(method: Method) -> Self {
        Self { preview_s: LIVE_PREVIEW_S, ..Self::recording(method) }
    }
}

/// A method at work. Its output is aligned with its input, but comes later.
pub(crate) trait Engine: Send {
    /// Learns the noise from some audio, which holds nothing else if it `is_sample`.
    fn learn(&mut self, _audio: &[f32], _is_sample: bool) {}

    fn push(&mut self, input: &[f32], output: &mut Vec<f32>);
}

struct Unchanged;

impl Engine for Unchanged {
    fn push(&mut self, input: &[f32], output: &mut Vec<f32>) {
        output.extend_from_slice(input);
    }
}

/// Cleans one channel as it streams. After the preview, its output is at most 0.14 s behind.
pub struct Denoiser {
    engine: Box<dyn Engine>,
    waiting: Vec<f32>,
    /// The length of the preview, until the noise is learnt.
    preview: Option<usize>,
    /// Samples taken and not yet given back.
    owed: usize,
    /// Taken off every sample.
    offset: f32,
}

/// The audio's offset from zero if that outweighs its sound, and else zero. Its edges would come out as thumps.
fn offset_of(audio: &[f32]) -> f32 {
    let mean = |of: fn(f64) -> f64| audio.iter().map(|&sample| of(sample.into())).sum::<f64>() / audio.len() as f64;
    let (offset, power) = (mean(|sample| sample), mean(|sample| sample * sample));
    if 2.0 * offset * offset > power { offset as f32 } else { 0.0 }
}

/// Learns the noise from audio, and gives that audio's offset.
fn learn(engine: &mut dyn Engine, audio: &[f32], is_sample: bool) -> f32 {
    let mut audio: Vec<_> = audio.iter().copied().map(sane).collect();
    let offset = offset_of(&audio);
    audio.iter_mut().for_each(|sample| *sample -= offset);
    engine.learn(&audio, is_sample);
    offset
}

impl Denoiser {
    /// For audio with full scale at ±1.
    pub fn new(settings: &Settings, rate_hz: u32) -> Result<Self, RateError> {
        RateError::check(rate_hz)?;
        let hold = settings.hold_noise;
        let mut engine: Box<dyn Engine> = match &settings.method {
            Method::Wiener => Box::new(Spectral::new(rate_hz, hold, Wiener::new)),
            Method::Subtraction => Box::new(Spectral::new(rate_hz, hold, Subtraction::new)),
            Method::Kalman => Box::new(Spectral::new(rate_hz, hold, Kalman::new)),
            Method::Vae(model) => Box::new(Spectral::new(rate_hz, hold, |grid| Autoencoder::new(model.clone(), grid))),
            Method::RnNoise => Box::new(RnNoise::new(rate_hz)?),
            Method::None => Box::new(Unchanged),
        };
        let noise = settings.noise.as_ref().filter(|_| settings.method.estimates_noise());
        let offset = noise.map_or(0.0, |noise| learn(engine.as_mut(), noise, true));
        let wants_preview = settings.method.estimates_noise() && settings.noise.is_none();
        let preview = wants_preview.then_some((settings.preview_s * f64::from(rate_hz)) as usize);
        Ok(Self { engine, waiting: Vec::new(), preview, owed: 0, offset })
    }

    /// Takes any number of samples, and appends those that are clean by now to `output`.
    pub fn push(&mut self, input: &[f32], output: &mut Vec<f32>) {
        let start = output.len();
        for piece in input.chunks(PIECE) {
            self.waiting.extend(piece.iter().copied().map(sane));
            if self.preview.is_none_or(|length| self.waiting.len() >= length) {
                self.release(output);
            }
        }
        self.owed = self.owed + input.len() - (output.len() - start);
    }

    /// Appends the rest.
    pub fn finish(mut self, output: &mut Vec<f32>) {
        let end = output.len() + self.owed;
        self.release(output);
        while output.len() < end {
            self.engine.push(&[0.0; PIECE / 8], output);
        }
        output.truncate(end);
    }

    /// Cleans a whole clip.
    pub fn whole(mut self, input: &[f32]) -> Vec<f32> {
        let mut output = Vec::with_capacity(input.len() + PIECE);
        self.push(input, &mut output);
        self.finish(&mut output);
        output
    }

    fn release(&mut self, output: &mut Vec<f32>) {
        if let Some(length) = self.preview.take() {
            self.offset = learn(self.engine.as_mut(), &self.waiting[..length.min(self.waiting.len())], false);
        }
        self.waiting.iter_mut().for_each(|sample| *sample -= self.offset);
        self.engine.push(&self.waiting, output);
        self.waiting.clear();
        self.waiting.shrink_to(PIECE);
    }
}
