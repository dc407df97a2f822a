//! A Kalman filter on each bin.
//!
//! The signal in a bin is modelled as `s[t] = a s[t-1] + w[t]`, with complex `a`. A steady tone has `|a|` near 1 and is
//! averaged over many frames; a bang has `a` near 0 and is all `w`. The filter fits `a` to its own recent output, and
//! takes the variance of `w` from the innovations.

use realfft::num_complex::Complex32;

use super::rules::{LEAST_GAIN, SignalVariance, wiener_gain};
use super::{Frame, Grid, Rule};
use crate::bins::TINY;

/// The share of the fit of `a` that is kept from frame to frame.
const MEMORY: f32 = 0.8;
/// The fit is shrunk as if this much noise had been seen beside the signal, so that noise alone predicts nothing.
const DOUBT: f32 = 2.0;

pub(crate) struct Kalman {
    state: Vec<Complex32>,
    /// The state's variance, in units of the noise's power.
    variance: Vec<f32>,
    /// The running means of `s[t] conj(s[t-1])`, and of the larger of the two powers, which keeps `|a|` under 1.
    correlation: Vec<Complex32>,
    power: Vec<f32>,
    predicted: Vec<Complex32>,
    /// The innovation's power over the noise's.
    surprise: Vec<f32>,
    process: SignalVariance,
}

impl Kalman {
    pub(crate) fn new(grid: Grid) -> Self {
        let (real, complex) = (|| vec![0.0; grid.bins()], || vec![Complex32::ZERO; grid.bins()]);
        Self {
            state: complex(),
            variance: real(),
            correlation: complex(),
            power: real(),
            predicted: complex(),
            surprise: real(),
            process: SignalVariance::new(grid),
        }
    }
}

impl Rule for Kalman {
    #[inline(always)]
    fn clean(&mut self, frame: Frame) {
        // Slices of one length need no bounds checks.
        let count = frame.bins.len();
        let (bins, noise, surprise) = (frame.bins, &frame.noise[..count], &mut self.surprise[..count]);
        let (state, variance, power) =
            (&mut self.state[..count], &mut self.variance[..count], &mut self.power[..count]);
        let (correlation, predicted) = (&mut self.correlation[..count], &mut self.predicted[..count]);
        for bin in 0..count {
            let transition = correlation[bin] * (power[bin] + DOUBT * noise[bin]).recip();
            predicted[bin] = transition * state[bin];
            variance[bin] *= transition.norm_sqr();
            surprise[bin] = (bins[bin] - predicted[bin]).norm_sqr() / noise[bin];
        }
        let process = &self.process.estimate(surprise)[..count];
        for bin in 0..count {
            let gain = wiener_gain(variance[bin] + process[bin]).max(LEAST_GAIN);
            let (old, new) = (state[bin], predicted[bin] + (bins[bin] - predicted[bin]) * gain);
            correlation[bin] = correlation[bin] * MEMORY + new * old.conj() * (1.0 - MEMORY);
            power[bin] = power[bin] * MEMORY + new.norm_sqr().max(old.norm_sqr()) * (1.0 - MEMORY) + TINY;
            (bins[bin], state[bin], variance[bin]) = (new, new, gain);
        }
    }
}
