//! GCC-PHAT: each pair of microphones gives a delay, and least squares turns the delays into a direction.

use std::sync::Arc;

use fearless_simd::prelude::*;
use nalgebra::Matrix3;
use realfft::num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner};

use super::cells::Cells;
use crate::geometry::{Geometry, Vector};
use crate::lanes::{Complex, LANES};
use crate::steering::{SLOTS, Steering};

/// The most pairs that are correlated. A large array has hundreds, which add little to this many.
const MAX_PAIRS: usize = 32;
/// The length of a correlation: at least four lags to the period of the highest bin, so a parabola fits a peak.
const LAGS: usize = 1024;
/// A delay that is off by this much path belongs to another source, and counts half.
const STRAY_PATH_M: f64 = 0.01;
/// Rounds of reweighted least squares.
const ROUNDS: usize = 3;

struct Pair {
    microphones: [usize; 2],
    baseline_m: Vector,
    /// How much sooner the first microphone hears the source, as a length.
    path_m: f64,
}

pub(super) struct Pairs {
    pairs: Vec<Pair>,
    lag_m: f64,
    fft: Arc<dyn ComplexToReal<f32>>,
    cross: Vec<Complex32>,
    correlation: Vec<f32>,
    scratch: Vec<Complex32>,
}

impl Pairs {
    pub(super) fn new(geometry: &Geometry, bin_hz: f64) -> Self {
        let positions = &geometry.positions_m;
        let all = (0..positions.len()).flat_map(|first| (0..first).map(move |second| [first, second]));
        let pairs = all.clone().step_by(all.count().div_ceil(MAX_PAIRS));
        let pair =
            |[a, b]: [usize; 2]| Pair { microphones: [a, b], baseline_m: positions[a] - positions[b], path_m: 0.0 };
        let fft = RealFftPlanner::new().plan_fft_inverse(LAGS);
        Self {
            pairs: pairs.map(pair).collect(),
            lag_m: geometry.wave_speed_mps / (bin_hz * LAGS as f64),
            cross: fft.make_input_vec(),
            correlation: fft.make_output_vec(),
            scratch: fft.make_scratch_vec(),
            fft,
        }
    }

    /// The slowness that the cells with weight left agree on.
    #[inline(always)]
    pub(super) fn locate<S: Simd>(&mut self, simd: S, steering: &Steering, cells: &Cells) -> Vector {
        for index in 0..self.pairs.len() {
            let [first, second] = self.pairs[index].microphones;
            self.cross.fill(Complex32::ZERO);
            for (tile, bins) in self.cross.chunks_exact_mut(LANES).take(steering.tiles).enumerate() {
                let mut sum = Complex::zero(simd);
                for cell in tile * cells.slots..(tile + 1) * cells.slots {
                    let (values, slot) = (&cells.values[cell / SLOTS * steering.microphones..], cell % SLOTS);
                    let cross = values[first][slot].get(simd).conj_mul(values[second][slot].get(simd));
                    sum = sum.add_scaled(cross, cells.weight[cell].get(simd));
                }
                for (lane, bin) in bins.iter_mut().enumerate() {
                    *bin = Complex32::new(sum.re[lane], sum.im[lane]);
                }
            }
            self.cross[0] = Complex32::ZERO;
            self.fft
                .process_with_scratch(&mut self.cross, &mut self.correlation, &mut self.scratch)
                .expect("the buffers were sized for this transform, and its end bins are zero");
            self.pairs[index].path_m = self.peak_m(self.pairs[index].baseline_m.norm());
        }
        self.solve(&steering.geometry)
    }

    /// The path at the correlation's highest point within `reach_m` either way.
    fn peak_m(&self, reach_m: f64) -> f64 {
        let at = |lag: isize| f64::from(self.correlation[lag.rem_euclid(LAGS as isize) as usize]);
        let reach = (reach_m / self.lag_m).ceil() as isize;
        let lag = (-reach..=reach).max_by(|&a, &b| at(a).total_cmp(&at(b))).unwrap_or(0);
        let bend = (2.0 * at(lag) - at(lag - 1) - at(lag + 1)).max(1e-20);
        (lag as f64 + ((at(lag + 1) - at(lag - 1)) / (2.0 * bend)).clamp(-0.5, 0.5)) * self.lag_m
    }

    /// With several sources, pairs lock on to different ones. So start from the two pairs that most others agree with.
    fn solve(&self, geometry: &Geometry) -> Vector {
        let agreement = |pair: &Pair, slowness: Vector| {
            1.0 / (1.0 + ((pair.path_m - pair.baseline_m.dot(&slowness)) / STRAY_PATH_M).powi(2))
        };
        let fit = |weight: &dyn Fn(usize, &Pair) -> f64| {
            let (mut normal, mut moment) = (Matrix3::zeros(), Vector::zeros());
            for (index, pair) in self.pairs.iter().enumerate() {
                let weighted = pair.baseline_m * weight(index, pair);
                normal += weighted * pair.baseline_m.transpose();
                moment += weighted * pair.path_m;
            }
            let damped = normal + Matrix3::identity() * (1e-6 * normal.trace());
            geometry.constrain(damped.try_inverse().unwrap_or_default() * moment)
        };
        let count = self.pairs.len();
        let starts =
            (0..count).map(|first| fit(&|index, _| if (index + count - first) % count < 2 { 1.0 } else { 0.001 }));
        let scored = starts.map(|start| (start, self.pairs.iter().map(|pair| agreement(pair, start)).sum::<f64>()));
        let start = scored.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default().0;
        (0..ROUNDS).fold(start, |slowness, _| fit(&|_, pair| agreement(pair, slowness)))
    }
}
