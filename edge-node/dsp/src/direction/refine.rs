//! Moves a direction off the grid to where its cells fit best, and says how well they agree.

use fearless_simd::{f32x16, prelude::*};
use nalgebra::Matrix3;

use super::ballot::{Ballot, pooled};
use super::cells::Cells;
use crate::geometry::Vector;
use crate::lanes::{Complex, Lanes, TINY, splat};
use crate::settings::Method;
use crate::steering::{SLOTS, Steering, Wave};

/// The most Gauss-Newton steps.
const MAX_STEPS: usize = 4;
/// A step shorter than this, about a quarter of a degree, is the last.
const SETTLED: f64 = 0.004;
/// Cells are trusted for fitting the present direction, which holds a step back by about this factor.
const STRIDE: f64 = 1.5;
/// The error of phase that reflections leave in a bin even when its cells agree. It averages out over many bins,
/// and is what makes the bearing of a few tones uncertain.
const BIN_PHASE_SIGMA_RAD: f64 = 0.15;

/// A refined direction.
#[derive(Clone, Copy)]
pub(super) struct Refined {
    pub slowness: Vector,
    /// Its error along the array's longest axis.
    pub sigma: f64,
    /// The typical wavenumber of the cells that decided it.
    pub wavenumber: f64,
}

/// Sums over the bins, for the weighted fit as a function of slowness.
struct Sums {
    slope: Vector,
    slope_squares: Vector,
    /// Times the array's moment, this is the fit's curvature.
    bend: f64,
    /// Of each bin's bend divided by its wavenumber: the sum, and the sum of squares.
    bend_lengths: [f64; 2],
}

pub(super) struct Refiner {
    method: Method,
    wave: Wave,
    compliance: Matrix3<f64>,
    /// By cell: the fits of the refined wave.
    pub fits: Vec<Lanes>,
}

impl Refiner {
    pub(super) fn new(method: Method, steering: &Steering, cells: &Cells) -> Self {
        Self {
            method,
            wave: steering.blank_wave(),
            compliance: steering.geometry.compliance(),
            fits: cells.weight.clone(),
        }
    }

    #[inline(always)]
    pub(super) fn refine<S: Simd>(
        &mut self,
        simd: S,
        steering: &mut Steering,
        cells: &Cells,
        least: &[Lanes],
        mut slowness: Vector,
    ) -> Refined {
        let (mut steps, mut stride, mut last_step) = (0, STRIDE, Vector::zeros());
        let sums = loop {
            steering.aim(simd, &mut self.wave, slowness);
            let sums = self.sums(simd, steering, cells, least);
            // The pairs' delays have already placed it.
            if self.method == Method::Gcc {
                break sums;
            }
            let step = self.compliance * sums.slope / sums.bend;
            // The curvature is an estimate. Where it is too low, as for a clean low tone, the steps swing about the peak.
            if step.dot(&last_step) < 0.0 {
                stride /= 2.0;
            }
            last_step = step;
            let next = steering.geometry.constrain(slowness + step * stride);
            let moved = (next - std::mem::replace(&mut slowness, next)).norm();
            steps += 1;
            if moved < SETTLED || steps == MAX_STEPS {
                break sums;
            }
        };
        let geometry = &steering.geometry;
        let scatter = self.compliance.diagonal().dot(&sums.slope_squares) / geometry.span().trace();
        let variance = (scatter + BIN_PHASE_SIGMA_RAD.powi(2) * sums.bend_lengths[1]) / steering.microphones as f64;
        let sigma = (variance.sqrt() / (sums.bend * geometry.radius_m)).min(1.0);
        Refined { slowness, sigma, wavenumber: sums.bend / sums.bend_lengths[0] }
    }

    #[inline(always)]
    fn sums<S: Simd>(&mut self, simd: S, steering: &mut Steering, cells: &Cells, least: &[Lanes]) -> Sums {
        let (zero, sets) = (splat(simd, 0.0), cells.slots / SLOTS);
        let (mut slope, mut squares, mut bend, mut lengths) = ([zero; 3], [zero; 3], zero, [zero; 2]);
        for tile in 0..steering.tiles {
            steering.advance(simd, &self.wave, tile);
            let (mut pull, mut length) = ([zero; 3], zero);
            for set in tile * sets..(tile + 1) * sets {
                let pulls = self.pulls(simd, steering, cells, tile, set);
                let trusts = self.trusts(simd, cells, least, set);
                for slot in 0..SLOTS {
                    for axis in 0..3 {
                        pull[axis] = pulls[slot][axis].mul_add(trusts[slot], pull[axis]);
                    }
                    length = self.fits[set * SLOTS + slot].get(simd).mul_add(trusts[slot], length);
                }
            }
            let k = steering.wavenumber[tile].get(simd);
            let scale = k * self.wave.scale[tile].get(simd);
            for axis in 0..3 {
                let pull = pull[axis] * scale;
                (slope[axis], squares[axis]) = (slope[axis] + pull, pull.mul_add(pull, squares[axis]));
            }
            let length = length * scale * steering.sharpening[tile].get(simd);
            (bend, lengths) = (length.mul_add(k, bend), [lengths[0] + length, length.mul_add(length, lengths[1])]);
        }
        let mut sums = Sums {
            slope: Vector::zeros(),
            slope_squares: Vector::zeros(),
            bend: (bend.reduce_sum() + TINY).into(),
            bend_lengths: [(lengths[0].reduce_sum() + TINY).into(), lengths[1].reduce_sum().into()],
        };
        for axis in 0..3 {
            sums.slope[axis] = slope[axis].reduce_sum().into();
            sums.slope_squares[axis] = squares[axis].reduce_sum().into();
        }
        sums
    }

    /// Stores the fits of a set of cells, and returns their slopes along each axis, short of a factor for the bin.
    #[inline(always)]
    fn pulls<S: Simd>(
        &mut self,
        simd: S,
        steering: &Steering,
        cells: &Cells,
        tile: usize,
        set: usize,
    ) -> [[f32x16<S>; 3]; SLOTS] {
        let values = &cells.values[set * steering.microphones..][..steering.microphones];
        let mut pulls = [[splat(simd, 0.0); 3]; SLOTS];
        for (slot, pull) in pulls.iter_mut().enumerate() {
            let (mut beam, mut moments) = (Complex::zero(simd), [Complex::zero(simd); 3]);
            for ((phase, value), position) in steering.phases().iter().zip(values).zip(&steering.positions_m) {
                let aligned = phase.get(simd).conj_mul(value[slot].get(simd));
                beam = beam + aligned;
                for axis in 0..3 {
                    moments[axis] = moments[axis].add_scaled(aligned, splat(simd, position[axis]));
                }
            }
            let fit = beam.power() * self.wave.scale[tile].get(simd);
            self.fits[set * SLOTS + slot].set(fit);
            for axis in 0..3 {
                pull[axis] = beam.conj_mul(moments[axis]).im - fit * self.wave.centre_m[tile][axis].get(simd);
            }
        }
        pulls
    }

    /// How much the slope of each cell in a set counts: the slope of its weighted vote, as a function of its fit.
    #[inline(always)]
    fn trusts<S: Simd>(&self, simd: S, cells: &Cells, least: &[Lanes], set: usize) -> [f32x16<S>; SLOTS] {
        let mut own = [Lanes::default(); SLOTS];
        for (slot, trust) in own.iter_mut().enumerate() {
            let cell = set * SLOTS + slot;
            let ballot =
                Ballot::new(simd, self.method, cells.pool(set), &self.fits.as_chunks().0[set], slot, &least[cell]);
            let weight = cells.weight[cell].get(simd);
            let is_sharp = matches!(self.method, Method::Vote | Method::Music);
            trust.set(if is_sharp { weight * ballot.vote / ballot.misfit } else { weight });
        }
        let mut trusts = [splat(simd, 0.0); SLOTS];
        for (slot, trust) in trusts.iter_mut().enumerate() {
            *trust = pooled(simd, cells.pool(set), &own, slot);
        }
        trusts
    }
}
