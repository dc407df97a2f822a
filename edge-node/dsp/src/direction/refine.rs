//! Moves a direction off the grid to where its cells fit best, and says how well they agree.

use fearless_simd::prelude::*;

use super::cells::Cells;
use super::{SHARPNESS, nearness};
use crate::geometry::Vector;
use crate::lanes::{Complex, Lanes, TINY, splat};
use crate::steering::{SLOTS, Steering, Wave};

/// The most Gauss-Newton steps.
const MAX_STEPS: usize = 4;
/// A step shorter than this, about a tenth of a degree, is the last.
const SETTLED: f64 = 0.002;
/// Cells are chosen for fitting the present direction, which holds a step back by about this factor.
const STRIDE: f64 = 1.5;

pub(super) struct Refiner {
    wave: Wave,
    /// By cell: the fits of the refined wave.
    pub fits: Vec<Lanes>,
}

impl Refiner {
    pub(super) fn new(steering: &Steering, cells: usize) -> Self {
        Self { wave: steering.blank_wave(), fits: vec![Lanes::default(); cells] }
    }

    /// The refined slowness, and its error along the array's longest axis.
    #[inline(always)]
    pub(super) fn refine<S: Simd>(
        &mut self,
        simd: S,
        steering: &mut Steering,
        cells: &Cells,
        misfit: &[Lanes],
        mut slowness: Vector,
    ) -> (Vector, f64) {
        let mut sigma = 1.0;
        for _ in 0..MAX_STEPS {
            steering.aim(simd, &mut self.wave, slowness);
            let (slope, scatter, curvature) = self.slopes(simd, steering, cells, misfit);
            let geometry = &steering.geometry;
            let compliance = geometry.compliance(slowness);
            let freedoms = geometry.freedom(slowness).trace();
            let variance_m2 = compliance.diagonal().dot(&scatter) / freedoms / (curvature * curvature);
            sigma = (variance_m2 / steering.microphones as f64).sqrt() / geometry.radius_m;
            let next = geometry.constrain(slowness + compliance * slope * (STRIDE / curvature));
            let moved = (next - std::mem::replace(&mut slowness, next)).norm();
            if moved < SETTLED {
                break;
            }
        }
        (slowness, sigma)
    }

    /// The weighted sum of the cells' slopes of fit, the sum of their squares, and the sum of their curvatures.
    #[inline(always)]
    fn slopes<S: Simd>(
        &mut self,
        simd: S,
        steering: &mut Steering,
        cells: &Cells,
        misfit: &[Lanes],
    ) -> (Vector, Vector, f64) {
        let zero = splat(simd, 0.0);
        let (mut slope, mut scatter, mut curvature) = ([zero; 3], [zero; 3], zero);
        let (count, slots) = (steering.microphones, misfit.len() / steering.tiles);
        for tile in 0..steering.tiles {
            let (k, scale) = (steering.wavenumber[tile].get(simd), self.wave.scale[tile].get(simd));
            let bend = k * steering.sharpening[tile].get(simd);
            steering.advance(simd, &self.wave, tile);
            for cell in tile * slots..(tile + 1) * slots {
                let (mut beam, mut moments) = (Complex::zero(simd), [Complex::zero(simd); 3]);
                let values = &cells.values[cell / SLOTS * count..][..count];
                for ((phase, value), position) in steering.phases().iter().zip(values).zip(&steering.positions_m) {
                    let aligned = phase.get(simd).conj_mul(value[cell % SLOTS].get(simd));
                    beam = beam + aligned;
                    for axis in 0..3 {
                        moments[axis] = moments[axis].add_scaled(aligned, splat(simd, position[axis]));
                    }
                }
                let fit = beam.power() * scale;
                self.fits[cell].set(fit);
                let near = nearness(fit, misfit[cell].get(simd));
                let trust = cells.weight[cell].get(simd) * near * near * k * scale / fit.mul_add(-SHARPNESS, 1.0);
                for axis in 0..3 {
                    let centre = self.wave.centre_m[tile][axis].get(simd);
                    let pull = (beam.conj_mul(moments[axis]).im - fit * centre) * trust;
                    slope[axis] += pull;
                    scatter[axis] = pull.mul_add(pull, scatter[axis]);
                }
                curvature += trust * fit * bend;
            }
        }
        let (mut sum, mut squares) = (Vector::zeros(), Vector::zeros());
        for axis in 0..3 {
            (sum[axis], squares[axis]) = (slope[axis].reduce_sum().into(), scatter[axis].reduce_sum().into());
        }
        (sum, squares, (curvature.reduce_sum() + TINY).into())
    }
}
