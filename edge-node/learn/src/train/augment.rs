//! Makes of a clip what a node might hear of it: a moment, in noise, at a changing level.

use rand::prelude::*;
use rand_distr::StandardNormal;

use crate::matrix::{add_scaled, dot};
use crate::{HOP, WINDOW};

/// The noise lies this far below the excerpt.
const SNR_DB: std::ops::Range<f32> = 0.0..25.0;
/// The level rises or falls by up to this much over the excerpt.
const DRIFT_DB: f32 = 9.0;
/// The speed changes by up to this share, as a moving source's does.
const DOPPLER: f32 = 0.05;

fn power(samples: &[f32]) -> f32 {
    dot(samples, samples) / samples.len().max(1) as f32
}

/// Noise, from a hiss like rain's to a rumble like wind's.
pub(super) fn noise(length: usize, random: &mut impl Rng) -> Vec<f32> {
    let (smoothing, hiss) = (10f32.powf(random.random_range(-2.0..0.0)), 10f32.powf(random.random_range(-2.5..-1.0)));
    let mut rumble = 0.0;
    let sample = |white: f32| {
        rumble += smoothing * (white - rumble);
        rumble + hiss * white
    };
    random.sample_iter(StandardNormal).take(length).map(sample).collect()
}

/// One to three windows from a loud part of a clip, altered.
pub(super) fn altered(clip: &[f32], random: &mut impl Rng) -> Vec<f32> {
    let length = WINDOW + HOP * [0, 0, 1, 2][random.random_range(0..4)];
    let speed = 1.0 + random.random_range(-DOPPLER..DOPPLER);
    let span = ((length as f32 * speed) as usize + 2).min(clip.len());
    // Starts are drawn by the power that follows them, so that a pause is not taught as the sound.
    let starts: Vec<usize> =
        (random.random_range(0..=(clip.len() - span).min(HOP / 4))..=clip.len() - span).step_by(HOP / 4).collect();
    let start = starts.choose_weighted(random, |&start| power(&clip[start..][..span])).map_or(0, |&start| start);
    let at = |place: usize| clip.get(start + place).copied().unwrap_or(0.0);
    let (mut gain, step) = (1.0, 10f32.powf(random.random_range(-DRIFT_DB..DRIFT_DB) / 20.0 / length as f32));
    let sample = |index| {
        // A cubic through four neighbours, which unlike a straight line keeps the high notes.
        let place = index as f32 * speed;
        let ([a, b, c, d], t) = (std::array::from_fn(|tap| at(place as usize + tap)), place - (place as usize) as f32);
        gain *= step;
        gain * (b + 0.5 * t * (c - a + t * (2.0 * a - 5.0 * b + 4.0 * c - d + t * (3.0 * (b - c) + d - a))))
    };
    let mut samples: Vec<f32> = (0..length).map(sample).collect();
    let (noise, snr_db) = (noise(length, random), random.random_range(SNR_DB));
    let noise_gain = (power(&samples) / power(&noise)).sqrt() * 10f32.powf(-snr_db / 20.0);
    add_scaled(&mut samples, &noise, noise_gain);
    samples
}
