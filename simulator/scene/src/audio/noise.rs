//! The noise at a node: diffuse ambient sound, gusts of wind and the microphones' own hiss.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

use nalgebra::DMatrix;
use rand::Rng;

use super::kernels::{Split, Transform, add_products};
use crate::random::{Purpose, Random, normal, stream};
use crate::world::Facts;
use crate::{Vector, amplitude};

/// Ambient sound is pink above this, and flat below.
const PINK_FROM_HZ: f64 = 60.0;
/// Above this, turbulence at a microphone falls by 10 dB per octave.
const WIND_CORNER_HZ: f64 = 70.0;
const WIND_POWER_SLOPE: f64 = 10.0 / 3.0;
/// Gusts swing the wind noise by this standard deviation, over about this time.
const GUST_SIGMA_DB: f64 = 5.0;
const GUST_S: f64 = 1.0;
/// Keeps the coherence matrix invertible at low frequencies, where every microphone hears the same.
const INCOHERENT_SHARE: f64 = 1e-6;

/// Makes noise a hop at a time, from overlapping frames of random spectra.
pub(super) struct Noise {
    random: Random,
    /// For each microphone, the weights by bin of the independent noises up to its own.
    mixing: Vec<Vec<Vec<f32>>>,
    wind_power: Vec<f32>,
    hiss_power: Vec<f32>,
    /// A unit normal process, and the white noise smoothed once that drives it.
    gust: [f64; 2],
    /// The share of the gust that lasts from one hop to the next.
    gust_memory: f64,
    independent: Vec<Split>,
    /// Wind and hiss, which no other microphone shares.
    own: Split,
    own_weights: Vec<f32>,
    sum: Split,
    transform: Transform,
    window: Vec<f32>,
    /// Each microphone's second half of the last frame.
    tails: Vec<Vec<f32>>,
}

/// The variance of each part of each bin, for noise of this shape and RMS. There is none at 0 Hz.
fn powers(frequencies_hz: &[f64], rms: f64, shape: impl Fn(f64) -> f64) -> Vec<f32> {
    let shapes = frequencies_hz.iter().map(|&hz| if hz > 0.0 { shape(hz) } else { 0.0 });
    // A bin has two parts, and a mirror image among the negative frequencies.
    let scale = rms.powi(2) / (4.0 * shapes.clone().sum::<f64>());
    shapes.map(|shape| (shape * scale) as f32).collect()
}

/// Weights that give each pair of microphones the coherence sin(kd)/kd of sound from all sides.
fn diffuse_mixing(offsets_m: &[Vector], wavenumbers: impl Iterator<Item = f64>, power: &[f32]) -> Vec<Vec<Vec<f32>>> {
    let count = offsets_m.len();
    let mut mixing: Vec<Vec<Vec<f32>>> = (1..=count).map(|inputs| vec![Vec::new(); inputs]).collect();
    for (wavenumber, power) in wavenumbers.zip(power) {
        let coherence = DMatrix::from_fn(count, count, |row, column| {
            let phase = wavenumber * (offsets_m[row] - offsets_m[column]).norm();
            (if phase > 0.0 { phase.sin() / phase } else { 1.0 }) + if row == column { INCOHERENT_SHARE } else { 0.0 }
        });
        let factor = coherence.cholesky().expect("a diffuse field's coherence is positive definite").unpack();
        for (row, inputs) in mixing.iter_mut().enumerate() {
            for (column, weights) in inputs.iter_mut().enumerate() {
                weights.push(factor[(row, column)] as f32 * power.sqrt());
            }
        }
    }
    mixing
}

/// Fills both parts with unit variance. They are uniform, and the transform's sums make the samples normal.
#[inline(always)]
fn draw(random: &mut Random, spectrum: &mut Split) {
    let scale = 3f32.sqrt() / 32_768.0;
    for part in [&mut spectrum.re, &mut spectrum.im] {
        for values in part.as_chunks_mut::<4>().0 {
            let bits = random.next_u64();
            let quarter = |shift: u32| f32::from((bits >> shift) as i16) * scale;
            *values = [quarter(0), quarter(16), quarter(32), quarter(48)];
        }
    }
}

impl Noise {
    pub(super) fn new(facts: &Facts, index: usize, hop: usize) -> Self {
        let (node, rate_hz) = (&facts.nodes[index], f64::from(facts.rate_hz));
        let frequencies_hz: Vec<_> = (0..hop).map(|bin| bin as f64 * rate_hz / (2 * hop) as f64).collect();
        let rms = |level_db: f64| amplitude(level_db + node.gain_db - facts.full_scale_db);
        let ambient = powers(&frequencies_hz, rms(facts.noise.ambient_db.0), |hz| hz.max(PINK_FROM_HZ).recip());
        let wavenumbers = frequencies_hz.iter().map(|hz| TAU * hz / facts.medium.speed_mps);
        let wind_shape = |hz: f64| (1.0 + (hz / WIND_CORNER_HZ).powf(WIND_POWER_SLOPE)).recip();
        let (offsets_m, mut random) = (node.microphone_offsets_m(), stream(facts.seed, Purpose::Noise, index));
        // The squares of this window add up to one, and it leaks little wind into the high bins.
        let window = |k: usize| (FRAC_PI_2 * (PI * (k as f64 + 0.5) / (2 * hop) as f64).sin().powi(2)).sin() as f32;
        Self {
            mixing: diffuse_mixing(&offsets_m, wavenumbers, &ambient),
            wind_power: powers(&frequencies_hz, rms(facts.noise.wind_db.0), wind_shape),
            hiss_power: powers(&frequencies_hz, rms(facts.noise.microphone_db.0), |_| 1.0),
            gust: [normal(&mut random, 1.0); 2],
            gust_memory: (-2.0 * hop as f64 / rate_hz / GUST_S).exp(),
            random,
            independent: vec![Split::zeros(hop); offsets_m.len()],
            own: Split::zeros(hop),
            own_weights: vec![0.0; hop],
            sum: Split::zeros(hop),
            transform: Transform::new(2 * hop),
            window: (0..2 * hop).map(window).collect(),
            tails: vec![vec![0.0; hop]; offsets_m.len()],
        }
    }

    /// The wind noise's power in the next frame, as a share of its median.
    fn next_gust(&mut self) -> f32 {
        let ([gust, drive], memory) = (&mut self.gust, self.gust_memory);
        // Smoothing a second time halves the variance.
        *drive = memory * *drive + normal(&mut self.random, (2.0 * (1.0 - memory * memory)).sqrt());
        *gust = memory * *gust + (1.0 - memory) * *drive;
        amplitude(GUST_SIGMA_DB * *gust).powi(2) as f32
    }

    /// Adds the next hop to the start of each channel. The very first hop fades in.
    #[inline(always)]
    pub(super) fn add_hop(&mut self, channels: &mut [Vec<f32>]) {
        let (gust, hop) = (self.next_gust(), self.own_weights.len());
        for (weight, (wind, hiss)) in self.own_weights.iter_mut().zip(self.wind_power.iter().zip(&self.hiss_power)) {
            *weight = (gust * wind + hiss).sqrt();
        }
        for spectrum in &mut self.independent {
            draw(&mut self.random, spectrum);
        }
        for ((channel, tail), mixing) in channels.iter_mut().zip(&mut self.tails).zip(&self.mixing) {
            draw(&mut self.random, &mut self.own);
            self.sum.add_weighted(&self.own, &self.own_weights);
            for (spectrum, weights) in self.independent.iter().zip(mixing) {
                self.sum.add_weighted(spectrum, weights);
            }
            self.sum.drain_into(&mut self.transform.spectrum);
            self.transform.inverse();
            add_products(tail, &self.transform.samples, &self.window);
            for (sample, noise) in channel.iter_mut().zip(tail.iter_mut()) {
                *sample += std::mem::take(noise);
            }
            add_products(tail, &self.transform.samples[hop..], &self.window[hop..]);
        }
    }
}
