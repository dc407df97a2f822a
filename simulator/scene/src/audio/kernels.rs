//! The vectorised loops of the renderer. Each is inlined into a function that is compiled once per instruction set.

use std::f64::consts::PI;
use std::sync::LazyLock;

use fearless_simd::{f32x16, prelude::*};
use realfft::num_complex::Complex;

/// Values handled at once, and the taps of the interpolator.
pub(super) const LANES: usize = 16;
/// The interpolator's rows per sample. Blending two rows leaves an error below -90 dB.
const PHASES: usize = 128;

/// Windowed sincs for signals that fill at most half of their band. Row 0 picks out tap 7, and the last row tap 8.
static SINCS: LazyLock<[[f32; LANES]; PHASES + 1]> = LazyLock::new(|| {
    std::array::from_fn(|phase| {
        std::array::from_fn(|tap| {
            let x = PI * (tap as f64 - (LANES / 2 - 1) as f64 - phase as f64 / PHASES as f64);
            let turn = x / (LANES / 2) as f64;
            let blackman_harris =
                0.35875 + 0.48829 * turn.cos() + 0.14128 * (2.0 * turn).cos() + 0.01168 * (3.0 * turn).cos();
            (if x == 0.0 { 1.0 } else { blackman_harris * x.sin() / x }) as f32
        })
    })
});

/// Reads `samples` at evenly spaced fractional places, from the first of `places` up to the second.
///
/// The gain slides likewise. Beyond the ends of `samples` there is silence.
#[inline(always)]
pub(super) fn resample<S: Simd>(simd: S, samples: &[f32], places: [f64; 2], gains: [f32; 2], output: &mut [f32]) {
    // Places are fixed-point numbers, since integer steps are cheaper than floors.
    const ONE: f64 = (1u64 << 32) as f64;
    const BLEND_BITS: u32 = 32 - PHASES.ilog2();
    let (sincs, count) = (&*SINCS, output.len() as f64);
    let mut place = ((places[0] - (LANES / 2 - 1) as f64) * ONE) as i64;
    let step = ((places[1] - places[0]) / count * ONE) as i64;
    let (mut gain, gain_step) = (gains[0], (gains[1] - gains[0]) / count as f32);
    for value in output {
        let taps = samples.get((place >> 32) as usize..).and_then(<[f32]>::first_chunk::<LANES>);
        *value = if let Some(taps) = taps {
            let phase = (place as u32 >> BLEND_BITS) as usize;
            let blend = (place as u32 % (1 << BLEND_BITS)) as f32 / (1 << BLEND_BITS) as f32;
            let (before, after) =
                (f32x16::from_slice(simd, &sincs[phase]), f32x16::from_slice(simd, &sincs[phase + 1]));
            gain * ((after - before).mul_add(blend, before) * f32x16::from_slice(simd, taps)).reduce_sum()
        } else {
            0.0
        };
        place = place.saturating_add(step);
        gain += gain_step;
    }
}

/// A spectrum with its real and imaginary parts apart, and without the Nyquist bin. Its length is a multiple of `LANES`.
#[derive(Clone)]
pub(super) struct Split {
    pub(super) re: Vec<f32>,
    pub(super) im: Vec<f32>,
}

impl Split {
    pub(super) fn zeros(bins: usize) -> Self {
        Self { re: vec![0.0; bins], im: vec![0.0; bins] }
    }

    /// Becomes `spectrum` after `range_m` of absorption.
    #[inline(always)]
    pub(super) fn set_absorbed(&mut self, spectrum: &[Complex<f32>], nepers_per_m: &[f32], range_m: f32) {
        // The exponential is a short series raised to the 256th power, which vectorises where `exp` does not.
        const SQUARINGS: u32 = 8;
        // 260 dB, which keeps the products clear of subnormal numbers.
        const MAX_NEPERS: f32 = 30.0;
        let bins = self.re.len();
        let (im, spectrum, nepers_per_m) = (&mut self.im[..bins], &spectrum[..bins], &nepers_per_m[..bins]);
        for bin in 0..bins {
            let part = (nepers_per_m[bin] * range_m).min(MAX_NEPERS) / (1 << SQUARINGS) as f32;
            let gain = (0..SQUARINGS).fold(1.0 - part + 0.5 * part * part, |gain, _| gain * gain);
            (self.re[bin], im[bin]) = (spectrum[bin].re * gain, spectrum[bin].im * gain);
        }
    }

    /// Adds `other` with a gain and a delay, which turns each bin by `turn_rad` more than the one before.
    #[inline(always)]
    pub(super) fn add_delayed<S: Simd>(&mut self, simd: S, other: &Self, gain: f32, turn_rad: f64) {
        let (turn, mut phasor) = (Complex::cis(turn_rad), Complex::new(1.0, 0.0));
        let (mut cos, mut sin) = ([0.0; LANES], [0.0; LANES]);
        for lane in 0..LANES {
            (cos[lane], sin[lane]) = (gain * phasor.re as f32, gain * phasor.im as f32);
            phasor *= turn;
        }
        let (mut cos, mut sin) = (f32x16::from_slice(simd, &cos), f32x16::from_slice(simd, &sin));
        let (leap_cos, leap_sin) = (phasor.re as f32, phasor.im as f32);
        for first in (0..self.re.len() / LANES).map(|chunk| chunk * LANES) {
            let (sum_re, sum_im) = (&mut self.re[first..][..LANES], &mut self.im[first..][..LANES]);
            let re = f32x16::from_slice(simd, &other.re[first..][..LANES]);
            let im = f32x16::from_slice(simd, &other.im[first..][..LANES]);
            (re.mul_add(cos, f32x16::from_slice(simd, sum_re)) - im * sin).store_slice(sum_re);
            (re.mul_add(sin, f32x16::from_slice(simd, sum_im)) + im * cos).store_slice(sum_im);
            (cos, sin) = (cos.mul_sub(leap_cos, sin * leap_sin), cos.mul_add(leap_sin, sin * leap_cos));
        }
    }

    /// Adds `other` with a real weight for each bin.
    #[inline(always)]
    pub(super) fn add_weighted(&mut self, other: &Self, weights: &[f32]) {
        add_products(&mut self.re, &other.re, weights);
        add_products(&mut self.im, &other.im, weights);
    }

    /// Moves the bins into the form that a real inverse transform takes, and leaves zeros.
    #[inline(always)]
    pub(super) fn drain_into(&mut self, spectrum: &mut [Complex<f32>]) {
        for (bin, (re, im)) in spectrum.iter_mut().zip(self.re.iter_mut().zip(&mut self.im)) {
            *bin = Complex::new(std::mem::take(re), std::mem::take(im));
        }
        spectrum[0].im = 0.0;
        spectrum[self.re.len()] = Complex::ZERO;
    }
}

#[inline(always)]
pub(super) fn add_products(sums: &mut [f32], left: &[f32], right: &[f32]) {
    for (sum, (left, right)) in sums.iter_mut().zip(left.iter().zip(right)) {
        *sum += left * right;
    }
}

/// A real transform of one length, with its buffers. Neither direction is scaled, and both spoil their input.
pub(super) struct Transform {
    pub(super) samples: Vec<f32>,
    pub(super) spectrum: Vec<Complex<f32>>,
    scratch: Vec<Complex<f32>>,
    forward: std::sync::Arc<dyn realfft::RealToComplex<f32>>,
    inverse: std::sync::Arc<dyn realfft::ComplexToReal<f32>>,
}

impl Transform {
    pub(super) fn new(length: usize) -> Self {
        let mut planner = realfft::RealFftPlanner::new();
        let (forward, inverse) = (planner.plan_fft_forward(length), planner.plan_fft_inverse(length));
        let scratch = vec![Complex::ZERO; forward.get_scratch_len().max(inverse.get_scratch_len())];
        Self { samples: forward.make_input_vec(), spectrum: forward.make_output_vec(), scratch, forward, inverse }
    }

    pub(super) fn forward(&mut self) {
        let done = self.forward.process_with_scratch(&mut self.samples, &mut self.spectrum, &mut self.scratch);
        done.expect("the buffers were made for this plan");
    }

    pub(super) fn inverse(&mut self) {
        let done = self.inverse.process_with_scratch(&mut self.spectrum, &mut self.samples, &mut self.scratch);
        done.expect("the buffers were made for this plan, and the first and last bins are real");
    }
}
