//! Spectral subtraction and the Wiener filter.

use super::{Frame, Grid, Rule};
use crate::bins::Neighbours;

/// No bin is cut by more than 30 dB. What is left of the noise masks the chirps of bins that pass by chance.
pub(super) const LEAST_GAIN: f32 = 0.03;
/// Subtraction takes off this many times the noise, which nearly all its peaks stay under.
const SUBTRACTED: f32 = 3.5;
/// A bin's ratio to the noise is discounted by this, since the noise's estimate lags its swells.
const TRUST: f32 = 0.7;
/// The weight of the last frame in the decision-directed estimate.
const MEMORY: f32 = 0.95;
/// Makes up for the signal that the first step holds back.
const BOOST: f32 = 1.5;
/// A sound raises the prior by up to this much, and this many bins of a short frame to each side: 250 Hz.
const BAND_SHARE: f32 = 0.5;
const BAND_REACH: usize = 8;
/// Keeps a fading prior out of the subnormal numbers, which are slow.
const LEAST_PRIOR: f32 = 1e-3;

/// Takes a multiple of the noise's power off each bin, whose power is first smoothed with its two neighbours'.
pub(crate) struct Subtraction {
    neighbours: Neighbours,
}

impl Subtraction {
    pub(crate) fn new(_: Grid) -> Self {
        Self { neighbours: Neighbours::default() }
    }
}

impl Rule for Subtraction {
    #[inline(always)]
    fn clean(&mut self, frame: Frame) {
        for (bin, ratio) in frame.bins.iter_mut().zip(self.neighbours.mean(frame.ratio, 1)) {
            *bin = bin.scale((1.0 - SUBTRACTED / ratio).max(LEAST_GAIN * LEAST_GAIN).sqrt());
        }
    }
}

/// The share of a bin that is signal, if the signal's power is `variance` times the noise's.
#[inline(always)]
pub(super) fn wiener_gain(variance: f32) -> f32 {
    variance / (1.0 + variance)
}

/// Estimates the variance of the signal in each bin, in units of the noise's power.
///
/// The first step is Ephraim and Malah's decision-directed estimate, raised where the band around holds sound. It lags
/// by a frame, so a second step, after Plapous, Marro and Scalart, measures the signal that the first lets through.
pub(super) struct SignalVariance {
    reach: usize,
    /// The power that the decision-directed filter let through.
    passed: Vec<f32>,
    variance: Vec<f32>,
    neighbours: Neighbours,
}

impl SignalVariance {
    pub(super) fn new(grid: Grid) -> Self {
        let row = vec![0.0; grid.bins()];
        Self { reach: BAND_REACH * grid.stretch, passed: row.clone(), variance: row, neighbours: Neighbours::default() }
    }

    #[inline(always)]
    pub(super) fn estimate(&mut self, ratio: &[f32]) -> &[f32] {
        for ((prior, passed), ratio) in self.variance.iter_mut().zip(&mut self.passed).zip(ratio) {
            let ratio = ratio * TRUST;
            *prior = (MEMORY * *passed + (1.0 - MEMORY) * (ratio - 1.0).max(0.0)).max(LEAST_PRIOR);
            *passed = wiener_gain(*prior).powi(2) * ratio;
        }
        let band = self.neighbours.mean(&self.passed, self.reach);
        for ((variance, &band), ratio) in self.variance.iter_mut().zip(band).zip(ratio) {
            *variance = BOOST * TRUST * wiener_gain(*variance + BAND_SHARE * wiener_gain(band)).powi(2) * ratio;
        }
        &self.variance
    }
}

/// Scales each bin by the share of it that is signal.
pub(crate) struct Wiener(SignalVariance);

impl Wiener {
    pub(crate) fn new(grid: Grid) -> Self {
        Self(SignalVariance::new(grid))
    }
}

impl Rule for Wiener {
    #[inline(always)]
    fn clean(&mut self, frame: Frame) {
        for (bin, &variance) in frame.bins.iter_mut().zip(self.0.estimate(frame.ratio)) {
            *bin = bin.scale(wiener_gain(variance).max(LEAST_GAIN));
        }
    }
}
