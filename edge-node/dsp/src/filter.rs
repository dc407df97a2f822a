//! The fixed-gain filter, in its alpha form (a level) and its alpha-beta form (a level and its rate).

use std::ops::{Add, Mul, Sub};

/// The alpha filter: moves `estimate` by the share `gain` of the way to `measured`.
#[inline(always)]
pub fn alpha<T, G>(estimate: T, measured: T, gain: G) -> T
where
    T: Copy + Add<Output = T> + Sub<Output = T> + Mul<G, Output = T>,
{
    estimate + (measured - estimate) * gain
}

/// How much of each surprise an [`AlphaBeta`] filter believes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gains {
    /// The share that corrects the value.
    pub alpha: f64,
    /// The share that corrects the rate, per time between measurements.
    pub beta: f64,
}

impl Gains {
    /// Benedict and Bordner's choice of beta, which balances noise against lag for the given alpha.
    pub const fn from_alpha(alpha: f64) -> Self {
        Self { alpha, beta: alpha * alpha / (2.0 - alpha) }
    }
}

/// The alpha-beta filter: follows a number or a vector that changes steadily, without lag.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AlphaBeta<T = f64> {
    /// The estimate at the time of the last step.
    pub value: T,
    /// Its change per second.
    pub rate: T,
}

impl<T: Copy + Add<Output = T> + Sub<Output = T> + Mul<f64, Output = T>> AlphaBeta<T> {
    /// The value expected `ahead_s` after the last step, or before it if negative.
    pub fn at(&self, ahead_s: f64) -> T {
        self.value + self.rate * ahead_s
    }

    /// Steps on by `elapsed_s` without a measurement.
    pub fn coast(&mut self, elapsed_s: f64) {
        self.value = self.at(elapsed_s);
    }

    /// Takes in a measurement less its prediction. `interval_s`, the time between measurements, must be positive.
    pub fn correct(&mut self, surprise: T, interval_s: f64, gains: Gains) {
        self.value = self.value + surprise * gains.alpha;
        self.rate = self.rate + surprise * (gains.beta / interval_s);
    }

    /// Steps on by `elapsed_s`, which must be positive, and takes in a measurement made then.
    pub fn update(&mut self, measured: T, elapsed_s: f64, gains: Gains) {
        self.coast(elapsed_s);
        self.correct(measured - self.value, elapsed_s, gains);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_ramp_is_followed_without_lag(start in -10.0..10.0f64, slope in -5.0..5.0f64, gain in 0.1..0.9) {
            let mut filter = AlphaBeta::<f64>::default();
            for step in 1..=1000 {
                filter.update(start + slope * 0.2 * f64::from(step), 0.2, Gains::from_alpha(gain));
            }
            prop_assert!((filter.at(1.0) - (start + slope * 201.0)).abs() < 1e-6);
        }
    }
}
