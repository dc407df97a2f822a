//! The cells' votes for every wave of the grid.

use fearless_simd::{Level, dispatch, prelude::*};

use super::ballot::{Ballot, misfit, pooled};
use super::cells::Cells;
use crate::geometry::{Geometry, Vector};
use crate::lanes::{Lanes, TINY, dot, splat, total};
use crate::settings::Method;
use crate::steering::{SLOTS, Steering, Wave};

/// The share of a cell's power that is a plane wave when one source fills it.
const DIRECT_SHARE: f32 = 0.94;
/// The odds that a cell holds noise or a mixture, before looking at it.
const NOISE_ODDS: f32 = 10.0;
/// What a wave from off the horizon keeps of its lead: there are many such waves, and sources there are rarer.
const RAISED_SHARE: f32 = 0.9;
/// A wave whose phases differ from another's by this much, in root mean square, is outside its main lobe.
const LOBE_RAD: f64 = 1.8;
/// If a source's cells give another lobe this share of its own votes, they cannot tell which is the true one.
const ALIAS_SHARE: f32 = 0.75;

/// The factor on the bias of made-up noise that covers real noise, which is never quite so even.
const BIAS_MARGIN: f32 = 1.2;

pub(super) struct Poll {
    waves: Vec<Wave>,
    /// The first this many waves are on the horizon.
    horizon: usize,
    /// By wave and cell: first the fits, then the votes.
    votes: Vec<Lanes>,
    /// By wave and tile: the lead that diffuse noise gives it, per unit of weight.
    bias: Vec<f32>,
    /// By tile: the weight that its cells have left.
    weights: Vec<f32>,
    /// By wave: how far its weighted votes stand above the mean, now and at the count before.
    lead: Vec<f32>,
    last_lead: Vec<f32>,
}

/// What the poll tells of each cell, against which any one wave is judged.
pub(super) struct Baseline {
    /// Its misfit to its best wave.
    pub least: Vec<Lanes>,
    /// Its mean vote.
    pub mean: Vec<Lanes>,
}

impl Poll {
    #[inline(always)]
    pub(super) fn new<S: Simd>(simd: S, steering: &mut Steering, cells: &Cells) -> Self {
        let grid = steering.geometry.grid();
        let mut waves = vec![steering.blank_wave(); grid.slownesses.len()];
        for (wave, &slowness) in waves.iter_mut().zip(&grid.slownesses) {
            steering.aim(simd, wave, slowness);
        }
        Self {
            votes: vec![Lanes::default(); waves.len() * cells.weight.len()],
            bias: vec![0.0; waves.len() * steering.tiles],
            weights: vec![0.0; steering.tiles],
            lead: vec![0.0; waves.len()],
            last_lead: vec![0.0; waves.len()],
            horizon: grid.horizon,
            waves,
        }
    }

    /// Adds the present votes, which must be those of diffuse noise, to what [`Self::settle_bias`] will learn from.
    #[inline(always)]
    pub(super) fn rehearse<S: Simd>(&mut self, simd: S, cells: &Cells, baseline: &Baseline) {
        let (tiles, count) = (self.weights.len(), cells.weight.len());
        for (tile, weights) in cells.weight.chunks_exact(cells.slots).enumerate() {
            self.weights[tile] += total(simd, weights);
            let mean = dot(simd, &baseline.mean[tile * cells.slots..], weights);
            for (bias, votes) in self.bias.chunks_exact_mut(tiles).zip(self.votes.chunks_exact(count)) {
                bias[tile] += dot(simd, &votes[tile * cells.slots..], weights) - mean;
            }
        }
    }

    pub(super) fn settle_bias(&mut self) {
        for (bias, weight) in self.bias.iter_mut().zip(self.weights.iter().cycle()) {
            *bias = (BIAS_MARGIN * *bias / (weight + TINY)).max(0.0);
        }
    }

    /// By tile: the bias of the wave nearest to `slowness`.
    pub(super) fn bias_near(&self, slowness: Vector) -> &[f32] {
        let biases = self
            .waves
            .iter()
            .map(|wave| (wave.slowness - slowness).norm_squared())
            .zip(self.bias.chunks_exact(self.weights.len()));
        biases.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(&[], |(_, bias)| bias)
    }

    pub(super) fn hold(
        &mut self,
        level: Level,
        method: Method,
        steering: &mut Steering,
        cells: &mut Cells,
        baseline: &mut Baseline,
    ) {
        // Naming the usual case lets the compiler drop the other branches from its loops.
        if method == Method::Vote && !cells.has_pools() {
            dispatch!(level, simd => self.take_votes(simd, (Method::Vote, false), steering, cells, baseline));
        } else {
            dispatch!(level, simd => self.take_votes(simd, (method, true), steering, cells, baseline));
        }
    }

    /// Takes every cell's vote on every wave.
    #[inline(always)]
    fn take_votes<S: Simd>(
        &mut self,
        simd: S,
        (method, may_pool): (Method, bool),
        steering: &mut Steering,
        cells: &mut Cells,
        baseline: &mut Baseline,
    ) {
        let count = cells.weight.len();
        let best = &mut baseline.least;
        best.fill(Lanes::default());
        for (wave, fits) in self.waves.iter().zip(self.votes.chunks_exact_mut(count)) {
            steering.fit(simd, wave, &cells.values, fits);
            for (set, (best, fits)) in best.as_chunks_mut::<SLOTS>().0.iter_mut().zip(fits.as_chunks().0).enumerate() {
                let pool = if may_pool { cells.pool(set) } else { None };
                for (slot, best) in best.iter_mut().enumerate() {
                    best.set(best.get(simd).max(pooled(simd, pool, fits, slot)));
                }
            }
        }
        for (stored, weight) in best.iter_mut().zip(&mut cells.weight) {
            let best = stored.get(simd);
            stored.set(misfit(best));
            if method == Method::Vote {
                // Bayes' rule, with the complex angular Gaussian for a cell that one source fills.
                let mut odds = splat(simd, NOISE_ODDS / (1.0 - DIRECT_SHARE));
                for _ in 0..steering.microphones {
                    odds *= best.mul_add(-DIRECT_SHARE, 1.0);
                }
                weight.set(weight.get(simd) / (odds + 1.0));
            }
        }
        baseline.mean.fill(Lanes::default());
        let share = 1.0 / self.waves.len() as f32;
        for votes in self.votes.chunks_exact_mut(count) {
            let sets = baseline.least.as_chunks::<SLOTS>().0.iter().zip(baseline.mean.as_chunks_mut::<SLOTS>().0);
            for (set, (votes, (least, mean))) in votes.as_chunks_mut().0.iter_mut().zip(sets).enumerate() {
                let (fits, pool) = (*votes, if may_pool { cells.pool(set) } else { None });
                for slot in 0..SLOTS {
                    let vote = Ballot::new(simd, method, pool, &fits, slot, &least[slot]).vote;
                    votes[slot].set(vote);
                    mean[slot].set(vote.mul_add(share, mean[slot].get(simd)));
                }
            }
        }
    }

    /// Counts the votes with the weights that the cells have left.
    #[inline(always)]
    pub(super) fn count<S: Simd>(&mut self, simd: S, cells: &Cells, baseline: &Baseline) {
        std::mem::swap(&mut self.lead, &mut self.last_lead);
        let mean = dot(simd, &baseline.mean, &cells.weight);
        for (sum, weights) in self.weights.iter_mut().zip(cells.weight.chunks_exact(cells.slots)) {
            *sum = total(simd, weights);
        }
        let waves = self.votes.chunks_exact(cells.weight.len()).zip(self.bias.chunks_exact(self.weights.len()));
        for (lead, (votes, bias)) in self.lead.iter_mut().zip(waves) {
            let bias: f32 = bias.iter().zip(&self.weights).map(|(bias, weight)| bias * weight).sum();
            *lead = dot(simd, votes, &cells.weight) - mean - bias;
        }
    }

    /// The wave that leads, and its lead, among the slownesses that are `open`.
    pub(super) fn leader(&self, open: impl Fn(Vector) -> bool) -> (usize, f32) {
        let prior = |index: usize| if index < self.horizon { 1.0 } else { RAISED_SHARE };
        let leads = self.lead.iter().enumerate().map(|(index, lead)| (index, lead * prior(index)));
        leads.fold((0, 0.0), |best, next| if next.1 > best.1 && open(self.slowness(next.0)) { next } else { best })
    }

    pub(super) fn slowness(&self, wave: usize) -> Vector {
        self.waves[wave].slowness
    }

    /// Whether the cells that `wave` claimed before the last count fit another lobe about as well.
    pub(super) fn is_aliased(&self, geometry: &Geometry, wave: usize, wavenumber: f64) -> bool {
        let claimed = |index: usize| self.last_lead[index] - self.lead[index];
        let rivals = if wave < self.horizon { self.horizon } else { self.waves.len() };
        (0..rivals).any(|rival| {
            claimed(rival) > ALIAS_SHARE * claimed(wave)
                && wavenumber * geometry.path_change_m(self.slowness(rival) - self.slowness(wave)) > LOBE_RAD
        })
    }
}
