//! Sounds, and measures of them.

use std::f64::consts::TAU;
use std::ops::Range;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand_distr::{Distribution, StandardNormal};

pub(crate) const RATE_HZ: u32 = 16_000;

pub(crate) fn samples(seconds: f64) -> usize {
    (seconds * f64::from(RATE_HZ)) as usize
}

pub(crate) fn hiss(seconds: f64, sigma: f32, seed: u64) -> Vec<f32> {
    let draws = StandardNormal.sample_iter(StdRng::seed_from_u64(seed));
    draws.take(samples(seconds)).map(|draw: f32| sigma * draw).collect()
}

/// A tone whose frequency and amplitude are functions of time.
pub(crate) fn tone(seconds: f64, hz: impl Fn(f64) -> f64, amplitude: impl Fn(f64) -> f64) -> Vec<f32> {
    let mut phase = 0.0;
    let sample = |time_s| {
        phase += TAU * hz(time_s) / f64::from(RATE_HZ);
        (amplitude(time_s) * phase.sin()) as f32
    };
    (0..samples(seconds)).map(|index| index as f64 / f64::from(RATE_HZ)).map(sample).collect()
}

/// A rising call in the second half of each second.
pub(crate) fn calls(seconds: f64, from_hz: f64) -> Vec<f32> {
    tone(seconds, |time_s| from_hz * (1.0 + time_s.fract()), |time_s| 0.1 * (-(TAU * time_s).sin()).max(0.0))
}

pub(crate) fn sum(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}

pub(crate) fn during(sound: &[f32], span_s: Range<f64>) -> &[f32] {
    &sound[samples(span_s.start)..samples(span_s.end)]
}

pub(crate) fn level_db(sound: &[f32]) -> f32 {
    10.0 * (sound.iter().map(|sample| sample * sample).sum::<f32>() / sound.len() as f32).log10()
}

/// The clean sound over the error. A change of level or of timing counts as error.
pub(crate) fn snr_db(clean: &[f32], output: &[f32]) -> f32 {
    level_db(clean) - level_db(&clean.iter().zip(output).map(|(clean, output)| output - clean).collect::<Vec<_>>())
}
