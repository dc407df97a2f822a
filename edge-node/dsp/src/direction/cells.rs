//! Chooses and weighs the time-frequency cells that a search looks at.

use fearless_simd::prelude::*;

use crate::filter;
use crate::lanes::{Complex, ComplexLanes, LANES, Lanes, TINY, splat};
use crate::spectrum::{Block, MAX_FRAMES};
use crate::steering::{SLOTS, Steering};

/// The gain, per frame, of the recent power that a rise is measured against: about 30 ms of memory.
const RECENT_GAIN: f32 = 0.4;
/// The weight of a cell that did not rise at all, beside 1 for one that rose from nothing.
const STEADY_WEIGHT: f32 = 0.03;
/// The extra weight of a tone, which never rises.
const TONE_WEIGHT: f32 = 0.5;
/// A tone has this many times the power of the bins [`TONE_REACH`] away, which are outside the window's main lobe.
const TONE_RATIO: f32 = 6.0;
const TONE_REACH: usize = 4;

/// Cells by tile and slot. Each is one bin of one frame, at all microphones.
pub(super) struct Cells {
    /// Whitened and of unit power; by tile and microphone.
    pub values: Vec<[ComplexLanes; SLOTS]>,
    /// How much each counts. Zero outside the band.
    pub weight: Vec<Lanes>,
    /// The part of the block's mean square that each stands for.
    pub power: Vec<Lanes>,
    /// The frame that each came from.
    pub frame: Vec<Lanes>,
    /// By tile.
    recent: Vec<Lanes>,
    /// By bin, with [`TONE_REACH`] more at each end.
    mean_power: Vec<f32>,
    /// By microphone.
    chosen: Vec<ComplexLanes>,
}

impl Cells {
    pub(super) fn new(steering: &Steering) -> Self {
        let per_cell = vec![Lanes::default(); steering.tiles * SLOTS];
        Self {
            values: vec![Default::default(); steering.tiles * steering.microphones],
            weight: per_cell.clone(),
            power: per_cell.clone(),
            frame: per_cell,
            recent: vec![Lanes::default(); steering.tiles],
            mean_power: vec![0.0; steering.tiles * LANES + 2 * TONE_REACH],
            chosen: vec![ComplexLanes::default(); steering.microphones],
        }
    }

    /// From each quarter of the block, takes in each bin the frame that rose most: it holds the least echo.
    #[inline(always)]
    pub(super) fn choose<S: Simd>(&mut self, simd: S, block: &Block, steering: &Steering) {
        let count = steering.microphones;
        for tile in 0..steering.tiles {
            let (mut recent, mut total) = (self.recent[tile].get(simd), splat(simd, 0.0));
            let in_band = steering.wavenumber[tile].get(simd).simd_gt(0.0);
            for slot in 0..SLOTS {
                let (mut weight, mut sum, mut chosen) = (splat(simd, 0.0), splat(simd, 0.0), splat(simd, 0.0));
                for frame in slot * block.frames / SLOTS..(slot + 1) * block.frames / SLOTS {
                    let mut power = splat(simd, TINY);
                    for microphone in 0..count {
                        power += block.spectrum(frame, microphone)[tile].get(simd).power();
                    }
                    let rise = (splat(simd, 1.0) - recent / power).max(0.0) + STEADY_WEIGHT;
                    recent = filter::alpha(recent, power, RECENT_GAIN);
                    let better = rise.simd_gt(weight);
                    for (microphone, stored) in self.chosen.iter_mut().enumerate() {
                        let (new, old) = (block.spectrum(frame, microphone)[tile].get(simd), stored.get(simd));
                        stored.set(Complex { re: better.select(new.re, old.re), im: better.select(new.im, old.im) });
                    }
                    chosen = better.select(splat(simd, frame.min(MAX_FRAMES) as f32), chosen);
                    (weight, sum) = (weight.max(rise), sum + power);
                }
                let (cell, power) = (tile * SLOTS + slot, sum / (count * block.frames) as f32);
                self.weight[cell].set(in_band.select(weight, splat(simd, 0.0)));
                self.power[cell].set(power);
                self.frame[cell].set(chosen);
                total += power;
                self.store_chosen(simd, steering, tile, slot);
            }
            self.recent[tile].set(recent);
            total.store_slice(&mut self.mean_power[TONE_REACH + tile * LANES..][..LANES]);
        }
        self.favour_tones(simd);
    }

    #[inline(always)]
    fn store_chosen<S: Simd>(&mut self, simd: S, steering: &Steering, tile: usize, slot: usize) {
        let values = &mut self.values[tile * steering.microphones..][..steering.microphones];
        let mut power = splat(simd, TINY);
        for (row, (value, own)) in values.iter_mut().zip(&self.chosen).enumerate() {
            let whitened = steering.whitened(simd, tile, row, &self.chosen);
            power += own.get(simd).conj_mul(whitened).re;
            value[slot].set(whitened);
        }
        let scale = power.sqrt().recip();
        for value in values {
            value[slot].set(value[slot].get(simd) * scale);
        }
    }

    #[inline(always)]
    fn favour_tones<S: Simd>(&mut self, simd: S) {
        for (tile, weights) in self.weight.chunks_exact_mut(SLOTS).enumerate() {
            let near = &self.mean_power[tile * LANES..];
            let at = |shift: usize| fearless_simd::f32x16::from_slice(simd, &near[shift..][..LANES]);
            let beside = at(0).max(at(2 * TONE_REACH)) * TONE_RATIO;
            let extra = (splat(simd, 1.0) - beside / (at(TONE_REACH) + TINY)).max(0.0) * TONE_WEIGHT;
            for weight in weights {
                let old = weight.get(simd);
                weight.set(old.simd_gt(0.0).select(old + extra, old));
            }
        }
    }
}
