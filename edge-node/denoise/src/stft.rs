//! The short-time Fourier transform and its inverse: frames of two hops under a sine window, which add up to the input.
//!
//! Spectra are scaled so that white noise has the same power per bin at every frame length.

use std::f32::consts::PI;
use std::sync::Arc;

use realfft::num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use tyto_common::array::MAX_SAMPLE;

/// Transforms frames of one length. Several channels can share one.
pub(crate) struct Transform {
    pub hop: usize,
    forward: Arc<dyn RealToComplex<f32>>,
    inverse: Arc<dyn ComplexToReal<f32>>,
    /// Scaled for the way in. The way back needs half of it.
    window: Vec<f32>,
    frame: Vec<f32>,
    scratch: Vec<Complex32>,
    /// The spectrum, from 0 Hz to half the sample rate.
    pub bins: Vec<Complex32>,
}

/// The sample, or zero if it is not audio.
#[inline(always)]
pub(crate) fn sane(sample: f32) -> f32 {
    if sample.abs() <= MAX_SAMPLE { sample } else { 0.0 }
}

impl Transform {
    pub(crate) fn new(hop: usize) -> Self {
        let (size, mut planner) = (2 * hop, RealFftPlanner::new());
        let (forward, inverse) = (planner.plan_fft_forward(size), planner.plan_fft_inverse(size));
        let window = (0..size).map(|n| (PI * (n as f32 + 0.5) / size as f32).sin() / (hop as f32).sqrt()).collect();
        let scratch = vec![Complex32::ZERO; forward.get_scratch_len().max(inverse.get_scratch_len())];
        Self { hop, frame: vec![0.0; size], bins: forward.make_output_vec(), forward, inverse, window, scratch }
    }

    /// Makes `bins` the spectrum of two hops of samples.
    #[inline(always)]
    pub(crate) fn analyse(&mut self, samples: &[f32]) {
        for ((windowed, sample), weight) in self.frame.iter_mut().zip(samples).zip(&self.window) {
            *windowed = sample * weight;
        }
        self.forward.process_with_scratch(&mut self.frame, &mut self.bins, &mut self.scratch).expect("the sizes fit");
    }

    /// The power in each of `bins`.
    #[inline(always)]
    pub(crate) fn power(&self, power: &mut [f32]) {
        for (power, bin) in power.iter_mut().zip(&self.bins) {
            *power = bin.norm_sqr();
        }
    }

    /// Turns `bins` back into sound, and appends the hop that this completes. `bins` is spoiled.
    ///
    /// `tail` carries the frame's second half to the next call. It starts empty: the first frame begins a hop before
    /// the audio, and completes none.
    #[inline(always)]
    pub(crate) fn synthesise(&mut self, tail: &mut Vec<f32>, output: &mut Vec<f32>) {
        (self.bins[0].im, self.bins[self.hop].im) = (0.0, 0.0);
        self.inverse.process_with_scratch(&mut self.bins, &mut self.frame, &mut self.scratch).expect("the sizes fit");
        for (sample, weight) in self.frame.iter_mut().zip(&self.window) {
            *sample *= 0.5 * weight;
        }
        let (first, second) = self.frame.split_at(self.hop);
        output.extend(tail.iter().zip(first).map(|(old, new)| old + new));
        tail.clear();
        tail.extend_from_slice(second);
    }
}
