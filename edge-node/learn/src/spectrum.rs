//! Short-time spectra and mel bands, on which every kind of model builds.

use std::f64::consts::TAU;
use std::ops::Range;
use std::sync::Arc;

use fearless_simd::{Level, dispatch};
use realfft::{RealFftPlanner, RealToComplex};
use rten_simd::SimdUnaryOp;
use serde::{Deserialize, Serialize};

use crate::RATE_HZ;
use crate::matrix::Matrix;

pub(crate) const MEL_BANDS: usize = 64;
pub(crate) const PATCH_FRAMES: usize = 96;

/// The constant term of a periodic raised-cosine window.
pub(crate) const HANN: f64 = 0.5;
const HAMMING: f64 = 0.54;

/// A short-time Fourier transform without centring.
pub(crate) struct Stft {
    window: Vec<f32>,
    hop: usize,
    fft: Arc<dyn RealToComplex<f32>>,
}

impl Stft {
    /// Frames of `length` samples are padded with zeros to `size`.
    pub(crate) fn new(shape: f64, length: usize, hop: usize, size: usize) -> Self {
        let weight = |n| (shape - (1.0 - shape) * (TAU * n as f64 / length as f64).cos()) as f32;
        Self { window: (0..length).map(weight).collect(), hop, fft: RealFftPlanner::new().plan_fft_forward(size) }
    }

    pub(crate) fn bins(&self) -> usize {
        self.fft.complex_len()
    }

    pub(crate) fn bin_hz(&self) -> f32 {
        RATE_HZ as f32 / self.fft.len() as f32
    }

    pub(crate) fn frames<'a>(&self, samples: &'a [f32]) -> impl ExactSizeIterator<Item = &'a [f32]> + use<'a> {
        samples.windows(self.window.len()).step_by(self.hop)
    }

    /// A row of squared magnitudes for each whole frame.
    pub(crate) fn powers(&self, samples: &[f32]) -> Matrix {
        let mut powers = Matrix::zeros(self.frames(samples).len(), self.bins());
        let (mut input, mut bins) = (self.fft.make_input_vec(), self.fft.make_output_vec());
        let mut scratch = self.fft.make_scratch_vec();
        dispatch!(Level::new(), _ => {
            for (frame, row) in self.frames(samples).zip(powers.rows_mut()) {
                for ((input, sample), weight) in input.iter_mut().zip(frame).zip(&self.window) {
                    *input = sample * weight;
                }
                input[frame.len()..].fill(0.0);
                self.fft.process_with_scratch(&mut input, &mut bins, &mut scratch).expect("the buffers are its own");
                for (power, bin) in row.iter_mut().zip(&bins) {
                    *power = bin.norm_sqr();
                }
            }
        });
        powers
    }

    /// By bin and band: triangles of peak 1, evenly spaced and straight on the mel scale.
    pub(crate) fn mel_weights(&self, bands: usize, span_hz: Range<f64>) -> Matrix {
        let mel = |hz: f64| 1127.0 * (hz / 700.0).ln_1p();
        let step = (mel(span_hz.end) - mel(span_hz.start)) / (bands + 1) as f64;
        let place = |bin| (mel(bin as f64 * f64::from(self.bin_hz())) - mel(span_hz.start)) / step;
        let places: Vec<f64> = (0..self.bins()).map(place).collect();
        Matrix::from_fn(self.bins(), bands, |bin, band| (1.0 - (places[bin] - (band + 1) as f64).abs()).max(0.0) as f32)
    }
}

/// Each value keeps its sign.
pub(crate) fn take_roots(values: &mut [f32]) {
    dispatch!(Level::new(), _ => {
        for value in values {
            *value = value.abs().sqrt().copysign(*value);
        }
    });
}

/// Replaces each value by the natural logarithm of itself plus `offset`.
pub(crate) fn take_logs(values: &mut [f32], offset: f32) {
    values.iter_mut().for_each(|value| *value += offset);
    rten_vecmath::Ln::default().map_mut(values);
}

/// How a network wants its patch of 96 frames by 64 mel bands made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FrontEnd {
    /// A Hann window, magnitudes, and `ln(mel + 0.001)`.
    Yamnet,
    /// A Hamming window, powers, and `ln(mel + 0.01)`.
    Vggish,
}

/// Makes the patches of one front end.
pub(crate) struct LogMel {
    front_end: FrontEnd,
    stft: Stft,
    weights: Matrix,
}

impl LogMel {
    pub(crate) fn new(front_end: FrontEnd) -> Self {
        let stft = Stft::new(if front_end == FrontEnd::Yamnet { HANN } else { HAMMING }, 400, 160, 512);
        Self { front_end, weights: stft.mel_weights(MEL_BANDS, 125.0..7500.0), stft }
    }

    pub(crate) fn patch(&self, window: &[f32]) -> Matrix {
        let mut spectra = self.stft.powers(window);
        let offset = match self.front_end {
            FrontEnd::Yamnet => {
                take_roots(spectra.values_mut());
                0.001
            }
            FrontEnd::Vggish => 0.01,
        };
        let mut patch = spectra.times(&self.weights);
        take_logs(patch.values_mut(), offset);
        patch
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matrix::place_of_max;

    /// 1000 Hz is the 32nd bin. The bands around it hold all of the tone, since their triangles add up to one.
    #[test]
    fn vggish_takes_the_power_under_a_hamming_window() {
        let tone: Vec<f32> = (0..crate::WINDOW).map(|n| (TAU * n as f64 / 16.0).sin() as f32).collect();
        let patch = LogMel::new(FrontEnd::Vggish).patch(&tone);
        assert_eq!((patch.height(), patch.width(), place_of_max(patch.row(0))), (PATCH_FRAMES, MEL_BANDS, 19));
        let power: f32 = patch.row(0).iter().map(|log| log.exp() - 0.01).sum();
        let by_parseval = 512.0 / 2.0 * 400.0 / 2.0 * (0.54f32.powi(2) + 0.46f32.powi(2) / 2.0);
        assert!((power / by_parseval - 1.0).abs() < 0.005, "{power} {by_parseval}");
    }
}
