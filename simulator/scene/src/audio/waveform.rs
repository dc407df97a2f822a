//! A source's sound, in a form that can be read at any instant.

use std::f64::consts::{FRAC_PI_2, PI};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::kernels::Transform;
use super::synth::synthesise;
use crate::random::Random;
use crate::scene::SceneError;
use crate::spec::Synthetic;

/// The longest recording that a source can play.
pub const MAX_RECORDING_S: u32 = 600;
/// A waveform is kept at this multiple of the scene's rate, so that a short interpolator is accurate.
const OVERSAMPLING: f64 = 2.0;
/// The band ends just under Nyquist, and fades out over its last tenth.
const BAND_SHARE: f64 = 0.98;
const FADE_FROM: f64 = 0.9;
/// So steep a fade would ring for milliseconds ahead of a blast wave's edge, and spoil its timing.
const BLAST_FADE_FROM: f64 = 0.2;
/// Kept on either side of a waveform, for reads that run over its ends and for the filter to ring in.
const MARGIN_S: f64 = 0.1;
/// A lasting sound's end is blended into its start over this time.
const SEAM_S: f64 = 0.02;
/// A lasting sound's level is that of its blocks of this length that are within 20 dB of the loudest.
const BLOCK_S: f64 = 0.05;
const ACTIVE_POWER_SHARE: f64 = 0.01;

/// One channel of a user's sound.
pub struct Recording {
    pub(super) samples: Vec<f32>,
    pub(super) rate_hz: f64,
}

impl Recording {
    /// Refuses samples that cannot be played at a level. Their own scale does not matter.
    pub fn new(mut samples: Vec<f32>, rate_hz: u32) -> Result<Self, SceneError> {
        let peak = peak(&samples);
        let cause = if !(1000..=768_000).contains(&rate_hz) {
            format!("a rate of {rate_hz} Hz is outside 1000 to 768000")
        } else if samples.len() > (MAX_RECORDING_S * rate_hz) as usize {
            format!("it is longer than {MAX_RECORDING_S} s")
        } else if !samples.iter().all(|sample| sample.is_finite()) {
            "it holds a sample that is NaN or infinite".into()
        } else if samples.len() < (rate_hz / 1000) as usize {
            "it is shorter than a millisecond".into()
        } else if samples.iter().all(|&sample| sample == samples[0]) {
            "it is silent".into()
        } else {
            // An offset is no sound, and would count towards the level.
            let offset = samples.iter().map(|&sample| f64::from(sample / peak)).sum::<f64>() / samples.len() as f64;
            samples.iter_mut().for_each(|sample| *sample = *sample / peak - offset as f32);
            return Ok(Self { samples, rate_hz: rate_hz.into() });
        };
        Err(SceneError::new(cause))
    }
}

fn peak(samples: &[f32]) -> f32 {
    samples.iter().fold(0.0, |peak, sample| sample.abs().max(peak))
}

fn active_rms(samples: &[f32], rate_hz: f64) -> f32 {
    let energy = |block: &[f32]| block.iter().map(|&sample| f64::from(sample).powi(2)).sum::<f64>();
    let blocks = samples.chunks((BLOCK_S * rate_hz) as usize);
    let loudest = blocks.clone().map(energy).fold(0.0, f64::max);
    let active = blocks.filter(|block| energy(block) >= ACTIVE_POWER_SHARE * loudest);
    (active.clone().map(energy).sum::<f64>() / active.map(<[f32]>::len).sum::<usize>() as f64).sqrt() as f32
}

/// The next even length that is quick to transform.
fn fast_length(length: usize) -> usize {
    length.next_multiple_of((length.next_power_of_two() / 16).max(2))
}

/// Where a sound's samples come from.
pub(crate) enum Origin {
    Synthetic { kind: Synthetic, pitch_hz: Option<f64>, random: Random },
    File(PathBuf, Option<Arc<Recording>>),
}

/// A sound whose samples are made when a renderer first needs them, and then shared.
pub(crate) struct Sound {
    origin: Origin,
    loops: bool,
    waveform: OnceLock<Arc<Waveform>>,
}

impl Sound {
    /// One that repeats for ever, with an RMS of 1.
    pub(crate) fn lasting(origin: Origin) -> Arc<Self> {
        Arc::new(Self { origin, loops: true, waveform: OnceLock::new() })
    }

    /// One that plays once, with a peak of 1.
    pub(crate) fn sudden(origin: Origin) -> Arc<Self> {
        Arc::new(Self { origin, loops: false, waveform: OnceLock::new() })
    }

    /// Holds only what stays under Nyquist at `rate_hz` when Doppler raises it by `max_doppler`.
    pub(super) fn waveform(&self, rate_hz: f64, max_doppler: f64) -> Result<Arc<Waveform>, SceneError> {
        let is_blast = matches!(self.origin, Origin::Synthetic { kind: Synthetic::Bang, .. });
        let fade_from = if is_blast { BLAST_FADE_FROM } else { FADE_FROM };
        let prepare = |recording: &Recording| {
            let band_hz = (BAND_SHARE / 2.0 * rate_hz / max_doppler).min(recording.rate_hz / 2.0);
            Arc::new(Waveform::new(recording, self.loops, band_hz, fade_from, OVERSAMPLING * rate_hz))
        };
        let waveform = match &self.origin {
            Origin::Synthetic { kind, pitch_hz, random } => {
                self.waveform.get_or_init(|| prepare(&synthesise(*kind, *pitch_hz, rate_hz, &mut random.clone())))
            }
            Origin::File(_, Some(recording)) => self.waveform.get_or_init(|| prepare(recording)),
            Origin::File(file, None) => return Err(SceneError::new(format!("{} was not loaded", file.display()))),
        };
        Ok(waveform.clone())
    }
}

/// Band-limited and oversampled, with a margin at either end.
pub(super) struct Waveform {
    pub(super) samples: Vec<f32>,
    rate_hz: f64,
    margin_s: f64,
    length_s: f64,
    loops: bool,
}

impl Waveform {
    fn new(recording: &Recording, loops: bool, band_hz: f64, fade_from: f64, least_rate_hz: f64) -> Self {
        let Recording { samples: given, rate_hz: given_hz } = recording;
        let seam = if loops { ((SEAM_S * given_hz) as usize).min(given.len() / 4) } else { 0 };
        let (length, margin) = (given.len() - seam, (MARGIN_S * given_hz) as usize);
        let mut narrow = Transform::new(fast_length(length + 2 * margin));
        let padded = &mut narrow.samples[..length + 2 * margin];
        padded[margin..][..length].copy_from_slice(&given[..length]);
        for k in 0..seam {
            let (rising, falling) = (FRAC_PI_2 * k as f64 / seam as f64).sin_cos();
            padded[margin + k] = rising as f32 * given[k] + falling as f32 * given[length + k];
        }
        for k in (0..margin).filter(|_| loops) {
            padded[margin + length + k] = padded[margin + k];
            padded[margin - 1 - k] = padded[margin - 1 - k + length];
        }
        let span_s = narrow.samples.len() as f64 / given_hz;
        let level = |samples: &[f32], rate_hz| if loops { active_rms(samples, rate_hz) } else { peak(samples) };
        // What lies above the band still counts towards the level, as it would before a real microphone.
        let scale = 1.0 / (f64::from(level(given, *given_hz)) * narrow.samples.len() as f64);
        narrow.forward();

        let mut wide = Transform::new(fast_length((span_s * least_rate_hz).ceil() as usize));
        for bin in 1..(band_hz * span_s) as usize {
            let faded = ((bin as f64 / span_s / band_hz - fade_from) / (1.0 - fade_from)).max(0.0);
            let kept = if faded > 0.0 { 0.5 + 0.5 * (PI * faded).cos() } else { 1.0 };
            wide.spectrum[bin] = narrow.spectrum[bin] * (scale * kept) as f32;
        }
        wide.spectrum[0].re = narrow.spectrum[0].re * scale as f32;
        wide.inverse();
        Self {
            rate_hz: wide.samples.len() as f64 / span_s,
            samples: wide.samples,
            margin_s: margin as f64 / given_hz,
            length_s: length as f64 / given_hz,
            loops,
        }
    }

    /// Whether any of it lies between two times from its start.
    pub(super) fn plays_within(&self, [from_s, to_s]: [f64; 2]) -> bool {
        self.loops || (to_s > -self.margin_s && from_s < self.length_s + self.margin_s)
    }

    /// The places in `samples` of two times from its start, which are less than the margin apart.
    pub(super) fn places(&self, ages_s: [f64; 2]) -> [f64; 2] {
        let laps_s = if self.loops { self.length_s * (ages_s[0] / self.length_s).floor() } else { 0.0 };
        ages_s.map(|age_s| (age_s - laps_s + self.margin_s) * self.rate_hz)
    }
}
