//! Mixes clean sound with noise, and cuts the mixture into examples.

use std::sync::mpsc::{self, Sender};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use realfft::num_complex::Complex32;

use super::patches::{FEATURES, PATCH, Patches};
use crate::bins::{TINY, combine, mean};
use crate::denoiser::Engine;
use crate::spectral::{Frame, Grid, Rule, Spectral};
use crate::stft::{Transform, sane};

/// The rate of the clips that [`train`](super::train) takes.
pub const TRAINING_RATE_HZ: u32 = 16_000;
/// Clips are drawn alike whatever their length, so cut longer recordings into clips of this length.
pub const MAX_CLIP_S: usize = 10;
const SECOND: usize = TRAINING_RATE_HZ as usize;
const PAIR: usize = 3 * SECOND;
/// The clean sound starts up to this long after the noise.
const MAX_LEAD: usize = 3 * SECOND / 2;
const SNR_RANGE_DB: std::ops::Range<f32> = -5.0..15.0;
/// This share of pairs is up to 30 dB cleaner still, so that clean sound is learnt to be left alone.
const QUIET_SHARE: f64 = 0.1;
/// The share of patches that become examples. Neighbours are much alike.
const KEPT_SHARE: f64 = 0.25;
/// A bin's weight levels off where this share of its power is as strong as the noise, so that none rules the loss.
const OWN_SHARE: f32 = 0.02;
/// No pair is taken to be easier than this error per patch, so that none rules the loss.
const LEAST_ERROR: f32 = 0.3;
/// Plain subtraction takes off this many times the noise.
const PLAIN_FACTOR: f32 = 3.0;

/// One patch of a mixture.
pub(super) struct Example {
    pub features: [f32; FEATURES],
    /// The share of each noisy bin that comes closest to the clean one.
    pub shares: [f32; PATCH],
    /// What turns the square of an error in a share into the bin's part of the loss.
    pub weights: [f32; PATCH],
    /// The weighted error that plain subtraction makes.
    pub plain_error: f32,
}

/// Stands where the autoencoder will, and so sees just what it will see.
struct Collector {
    patches: Patches,
    /// The clean sound, with a hop of zeros before it.
    clean: Vec<f32>,
    transform: Transform,
    random: StdRng,
    examples: Sender<Example>,
}

impl Collector {
    fn new(grid: Grid, clean: &[f32], random: &mut StdRng, examples: Sender<Example>) -> Self {
        Self {
            patches: Patches::new(grid),
            clean: [&vec![0.0; grid.hop], clean].concat(),
            transform: Transform::new(grid.hop),
            random: StdRng::from_rng(random),
            examples,
        }
    }
}

impl Rule for Collector {
    #[inline(always)]
    fn clean(&mut self, frame: Frame) {
        self.patches.take(&frame);
        self.transform.analyse(&self.clean[frame.index * self.transform.hop..]);
        let mean_noise = mean(frame.noise);
        for patch in (0..self.patches.count()).filter(|_| self.random.random_bool(KEPT_SHARE)) {
            let (mut features, first) = ([0.0; FEATURES], patch * PATCH);
            self.patches.describe(patch, &mut features);
            let share = |clean: Complex32, noisy: Complex32| (clean * noisy.conj()).re / (noisy.norm_sqr() + TINY);
            let shares: [f32; PATCH] =
                std::array::from_fn(|bin| share(self.transform.bins[first + bin], frame.bins[first + bin]));
            let (mut weights, mut plain_error) = ([0.0; PATCH], 0.0);
            for (bin, (weight, share)) in weights.iter_mut().zip(shares).enumerate() {
                let (ratio, noise) = (frame.ratio[first + bin], frame.noise[first + bin]);
                *weight = noise / mean_noise * ratio / (1.0 + OWN_SHARE * ratio);
                plain_error += *weight * ((1.0 - PLAIN_FACTOR / ratio).max(0.0) - share).powi(2);
            }
            let example = Example { features, shares, weights, plain_error };
            self.examples.send(example).expect("the receiver outlives the mixture");
        }
    }
}

/// Scales to a mean square of `power`.
fn set_power(samples: &mut [f32], power: f32) {
    let now = samples.iter().map(|sample| sample * sample).sum::<f32>() / samples.len() as f32;
    let gain = (power / (now + TINY)).sqrt();
    samples.iter_mut().for_each(|sample| *sample *= gain);
}

/// Up to `length` samples of a clip: the louder of two random stretches, since many clips are mostly silence.
fn excerpt(clips: &[Vec<f32>], length: usize, random: &mut StdRng) -> Vec<f32> {
    let clip = clips.choose(random).map_or(&[][..], Vec::as_slice);
    let length = length.min(clip.len());
    let [a, b] = [(); 2].map(|()| &clip[random.random_range(0..=clip.len() - length)..][..length]);
    let loudness = |stretch: &[f32]| stretch.iter().step_by(16).map(|sample| sample * sample).sum::<f32>();
    if loudness(a) >= loudness(b) { a } else { b }.iter().copied().map(sane).collect()
}

/// Mixes one pair, and appends some of its patches to `examples`.
pub(super) fn mix(clean: &[Vec<f32>], noise: &[Vec<f32>], random: &mut StdRng, examples: &mut Vec<Example>) {
    let lead = random.random_range(0..MAX_LEAD);
    let mut sound = excerpt(clean, PAIR - lead, random);
    let bonus_db = if random.random_bool(QUIET_SHARE) { random.random_range(0.0..30.0) } else { 0.0 };
    set_power(&mut sound, 10f32.powf(0.1 * (random.random_range(SNR_RANGE_DB) + bonus_db)));
    let mut target = vec![0.0; PAIR];
    target[lead..][..sound.len()].copy_from_slice(&sound);

    // A random tilt makes more kinds of noise of the few that a user has.
    let (mut mixture, pole, mut last) = (excerpt(noise, PAIR, random), random.random_range(-0.5..0.8), 0.0);
    for sample in &mut mixture {
        last = *sample + pole * last + TINY;
        *sample = last;
    }
    mixture = mixture.into_iter().cycle().take(PAIR).collect();
    set_power(&mut mixture, 1.0);
    combine(&mut mixture, &target, |noise, sound| noise + sound);

    let (sender, receiver) = mpsc::channel();
    let mut spectral =
        Spectral::new(TRAINING_RATE_HZ, false, |grid| Collector::new(grid, &target, random, sender.clone()));
    spectral.learn(&mixture, false);
    spectral.push(&mixture, &mut Vec::new());
    let first = examples.len();
    examples.extend(receiver.try_iter());

    // Gains are judged in decibels, so each pair counts by its error beside a plain method's, however hard it is.
    let own = &mut examples[first..];
    let usual_error = own.iter().map(|example| example.plain_error).sum::<f32>() / own.len() as f32;
    for example in own {
        example.weights.iter_mut().for_each(|weight| *weight /= usual_error.max(LEAST_ERROR));
    }
}
