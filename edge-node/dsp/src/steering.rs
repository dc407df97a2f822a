//! The one model of what a plane wave and diffuse noise look like at the microphones.

use std::f64::consts::TAU;

use fearless_simd::prelude::*;
use nalgebra::{DMatrix, Vector3};
use realfft::num_complex::Complex64;

use crate::geometry::{Geometry, Vector};
use crate::lanes::{Complex, ComplexLanes, LANES, Lanes, splat};

/// Cells of each bin that are steered together, sharing the work of making the wave's phases.
pub(crate) const SLOTS: usize = 4;

/// Noise that differs between microphones (wind, electronics, mismatch), beside diffuse noise of unit power.
const UNCORRELATED_NOISE: f64 = 0.3;

/// The share of its fit that a raised wave gives up. Reverberation shortens a slowness, and most sources are level.
const RAISED_HANDICAP: f32 = 0.03;
/// The handicap is whole once the level part of a direction is short by this much: from 45 degrees up.
const FULLY_RAISED: f32 = 0.3;

/// One microphone's phases for one wave: those of a tile, and the turn that takes them to the next tile.
#[derive(Clone, Copy, Default)]
struct Phases {
    first: ComplexLanes,
    turn: [f32; 2],
}

/// A plane wave from one direction. Its phases are made as they are needed, so that many fit in the cache.
#[derive(Clone)]
pub(crate) struct Wave {
    pub slowness: Vector,
    phases: Vec<Phases>,
    /// By tile: one over the wave's own whitened power.
    pub scale: Vec<Lanes>,
    /// By tile: the whitened phase centre along each axis, which the slope of a fit must leave out.
    pub centre_m: Vec<[Lanes; 3]>,
}

/// Plane waves and the noise model, for one geometry.
pub(crate) struct Steering {
    pub geometry: Geometry,
    pub microphones: usize,
    pub tiles: usize,
    pub positions_m: Vec<Vector3<f32>>,
    /// The wavenumber of the first bin.
    pub bin_rad_per_m: f64,
    /// By tile: the wavenumber within the band, and zero outside it.
    pub wavenumber: Vec<Lanes>,
    /// By tile, row and column: the inverse of the noise's coherence.
    inverse: Vec<Lanes>,
    /// By tile: how much whitening sharpens a fit.
    pub sharpening: Vec<Lanes>,
    /// By tile: about how well an unwhitened wave fits diffuse noise.
    pub diffuse_fit: Vec<Lanes>,
    /// By microphone: the phases of the tile at hand.
    current: Vec<ComplexLanes>,
}

/// The coherence between microphones of noise that comes from every direction at once.
pub(crate) fn diffuse_coherence(positions_m: &[Vector], wavenumber: f64) -> DMatrix<f64> {
    DMatrix::from_fn(positions_m.len(), positions_m.len(), |row, column| {
        let phase = (wavenumber * (positions_m[row] - positions_m[column]).norm()).max(1e-9);
        phase.sin() / phase
    })
}

impl Steering {
    /// With `whiten`, fits are weighed against diffuse noise, which then favours no direction.
    pub(crate) fn new(geometry: Geometry, bin_hz: f64, whiten: bool) -> Self {
        let (positions, band_hz) = (&geometry.positions_m, geometry.band_hz());
        let (count, tiles) = (positions.len(), (band_hz.end() / bin_hz) as usize / LANES + 1);
        let bin_rad_per_m = TAU * bin_hz / geometry.wave_speed_mps;
        let (mut wavenumber, mut sharpening) = (vec![Lanes::default(); tiles], vec![Lanes::default(); tiles]);
        let mut diffuse_fit = wavenumber.clone();
        let mut inverse = vec![Lanes::default(); tiles * count * count];
        let products = DMatrix::from_fn(count, count, |row, column| positions[row].dot(&positions[column]));
        for bin in 0..tiles * LANES {
            let (tile, lane, k) = (bin / LANES, bin % LANES, bin as f64 * bin_rad_per_m);
            let diffuse = diffuse_coherence(positions, k);
            diffuse_fit[tile].0[lane] = (diffuse.norm_squared() / (count * count) as f64) as f32;
            let identity = DMatrix::identity(count, count);
            let coherence =
                if whiten { (diffuse + identity * UNCORRELATED_NOISE) / (1.0 + UNCORRELATED_NOISE) } else { identity };
            let inverted = coherence.cholesky().expect("uncorrelated noise makes it positive definite").inverse();
            for (stored, value) in inverse[tile * count * count..].iter_mut().zip(&inverted) {
                stored.0[lane] = *value as f32;
            }
            sharpening[tile].0[lane] = (inverted.dot(&products) / products.trace()) as f32;
            wavenumber[tile].0[lane] = if band_hz.contains(&(bin as f64 * bin_hz)) { k as f32 } else { 0.0 };
        }
        Self {
            microphones: count,
            tiles,
            positions_m: positions.iter().map(|position| position.cast()).collect(),
            geometry,
            bin_rad_per_m,
            wavenumber,
            inverse,
            sharpening,
            diffuse_fit,
            current: vec![ComplexLanes::default(); count],
        }
    }

    /// Room for a wave, which [`Self::aim`] fills.
    pub(crate) fn blank_wave(&self) -> Wave {
        Wave {
            slowness: Vector::zeros(),
            phases: vec![Phases::default(); self.microphones],
            scale: vec![Lanes::default(); self.tiles],
            centre_m: vec![Default::default(); self.tiles],
        }
    }

    /// One microphone's part of the whitened form of a tile's `values`, which are by microphone.
    #[inline(always)]
    pub(crate) fn whitened<S: Simd>(&self, simd: S, tile: usize, row: usize, values: &[ComplexLanes]) -> Complex<S> {
        let inverse = &self.inverse[(tile * self.microphones + row) * self.microphones..][..self.microphones];
        let mut sum = Complex::zero(simd);
        for (value, factor) in values.iter().zip(inverse) {
            sum = sum.add_scaled(value.get(simd), factor.get(simd));
        }
        sum
    }

    /// Makes `wave` the one with this slowness.
    #[inline(always)]
    pub(crate) fn aim<S: Simd>(&mut self, simd: S, wave: &mut Wave, slowness: Vector) {
        wave.slowness = slowness;
        let raised = 1.0 - self.geometry.unit(slowness).xy().norm() as f32;
        let prior = 1.0 - RAISED_HANDICAP * (raised / FULLY_RAISED).min(1.0);
        for (phases, position) in wave.phases.iter_mut().zip(&self.geometry.positions_m) {
            let (step, mut phasor) = (Complex64::cis(self.bin_rad_per_m * slowness.dot(position)), Complex64::ONE);
            for lane in 0..LANES {
                (phases.first.re.0[lane], phases.first.im.0[lane]) = (phasor.re as f32, phasor.im as f32);
                phasor *= step;
            }
            phases.turn = [phasor.re as f32, phasor.im as f32];
        }
        for tile in 0..self.tiles {
            self.advance(simd, wave, tile);
            let (mut power, mut centre) = (splat(simd, 0.0), [splat(simd, 0.0); 3]);
            for (row, (own, position)) in self.current.iter().zip(&self.positions_m).enumerate() {
                let product = own.get(simd).conj_mul(self.whitened(simd, tile, row, &self.current));
                power += product.re;
                for axis in 0..3 {
                    centre[axis] = product.im.mul_add(position[axis], centre[axis]);
                }
            }
            wave.scale[tile].set(power.recip() * prior);
            for (stored, centre) in wave.centre_m[tile].iter_mut().zip(centre) {
                stored.set(centre / prior);
            }
        }
    }

    /// The wave's phases in `tile`, by microphone. Tiles must be asked for in order, from the first.
    #[inline(always)]
    pub(crate) fn advance<S: Simd>(&mut self, simd: S, wave: &Wave, tile: usize) -> &[ComplexLanes] {
        for (current, phases) in self.current.iter_mut().zip(&wave.phases) {
            current.set(if tile == 0 {
                phases.first.get(simd)
            } else {
                current.get(simd) * Complex::splat(simd, phases.turn)
            });
        }
        &self.current
    }

    /// What [`Self::advance`] last gave.
    #[inline(always)]
    pub(crate) fn phases(&self) -> &[ComplexLanes] {
        &self.current
    }

    /// The share of each cell's power that `wave` explains: 1 for that wave alone.
    ///
    /// `cells` are whitened and of unit power, by tile, set and microphone; `fits` are by tile and set. This is the
    /// hottest loop, so it works in the processor's own vector width, where its eight sums stay in registers.
    #[inline(always)]
    pub(crate) fn fit<S: Simd>(&mut self, simd: S, wave: &Wave, cells: &[[ComplexLanes; SLOTS]], fits: &mut [Lanes]) {
        let (count, width) = (self.microphones, S::f32s::LEN);
        let fits = fits.as_chunks_mut::<SLOTS>().0;
        let sets = fits.len() / self.tiles;
        let mut work = cells.chunks_exact(count).zip(fits);
        for (tile, scale) in wave.scale.iter().enumerate() {
            let phases = self.advance(simd, wave, tile);
            for (cells, fits) in work.by_ref().take(sets) {
                for part in 0..LANES / width {
                    let (mut re, mut im) = ([S::f32s::splat(simd, 0.0); SLOTS], [S::f32s::splat(simd, 0.0); SLOTS]);
                    for (phase, cells) in phases.iter().zip(cells) {
                        let (cos, sin) = (phase.re.part(simd, part), phase.im.part(simd, part));
                        let minus_sin = -sin;
                        for slot in 0..SLOTS {
                            let (x, y) = (cells[slot].re.part(simd, part), cells[slot].im.part(simd, part));
                            re[slot] = cos.mul_add(x, sin.mul_add(y, re[slot]));
                            im[slot] = cos.mul_add(y, minus_sin.mul_add(x, im[slot]));
                        }
                    }
                    for slot in 0..SLOTS {
                        let fit = re[slot].mul_add(re[slot], im[slot] * im[slot]) * scale.part(simd, part);
                        fit.store_slice(&mut fits[slot].0[part * width..][..width]);
                    }
                }
            }
        }
    }
}
