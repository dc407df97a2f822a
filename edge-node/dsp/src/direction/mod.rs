//! Finds the directions in one block of spectra.
//!
//! Each cell votes for the waves that explain it. The wave with the most votes is refined off the grid and claims
//! its cells, and the rest vote again.

mod cells;
mod refine;

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use self::cells::Cells;
use self::refine::Refiner;
use crate::geometry::{Geometry, Vector};
use crate::lanes::{Lanes, TINY, splat};
use crate::spectrum::Block;
use crate::steering::{Steering, Wave};

/// The most sources that a node reports at once.
pub(crate) const MAX_SOURCES: usize = 4;

/// How near to a perfect fit the cleanest cell is trusted to be, which sets how narrow its vote is.
const SHARPNESS: f32 = 0.97;
/// The share of a cell's power that is a plane wave when one source fills it.
const DIRECT_SHARE: f32 = 0.94;
/// The odds that a cell holds noise or a mixture, before looking at it.
const NOISE_ODDS: f32 = 10.0;
/// A source claims all of a cell that it explains nearly as well as the best wave does.
const CLAIM: f32 = 1.2;
/// What a wave from off the horizon keeps of its votes: there are many, and sources there are rarer.
const RAISED_SHARE: f32 = 0.9;
/// Weaker peaks are not worth refining.
const LEAST_EVIDENCE: f32 = 0.02;

/// A direction found in one block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub slowness: Vector,
    /// The error of the slowness along the array's longest axis.
    pub sigma: f64,
    /// How far its votes stand above those of other directions.
    pub evidence: f64,
    /// The share of its votes that came from outside its loudest moment: none for a bang.
    pub lasting: f64,
    /// Its mean square at a microphone.
    pub power: f64,
    /// How long before the end of the block it was heard, on average.
    pub age_s: f64,
}

/// The direction finder for one set of microphones.
pub(crate) struct Finder {
    level: Level,
    steering: Steering,
    grid: Vec<Wave>,
    horizon: usize,
    cells: Cells,
    /// By wave and cell: first the fits, then the votes.
    votes: Vec<Lanes>,
    /// By cell: the least that any wave leaves unexplained.
    misfit: Vec<Lanes>,
    /// By wave.
    tally: Vec<f32>,
    refiner: Refiner,
    candidates: Vec<Candidate>,
}

/// How well a wave explains a cell beside the best wave, from 0 to 1. It falls off fastest where the cell is clean.
#[inline(always)]
fn nearness<S: Simd>(fit: f32x16<S>, misfit: f32x16<S>) -> f32x16<S> {
    (misfit / fit.mul_add(-SHARPNESS, 1.0)).min(1.0)
}

impl Finder {
    pub(crate) fn new(geometry: Geometry, block: &Block) -> Self {
        let (level, grid) = (Level::new(), geometry.grid());
        let mut steering = Steering::new(geometry, block.bin_hz, true);
        let mut waves = vec![steering.blank_wave(); grid.slownesses.len()];
        for (wave, &slowness) in waves.iter_mut().zip(&grid.slownesses) {
            dispatch!(level, simd => steering.aim(simd, wave, slowness));
        }
        let cells = Cells::new(&steering);
        Self {
            level,
            votes: vec![Lanes::default(); waves.len() * cells.weight.len()],
            misfit: cells.weight.clone(),
            tally: vec![0.0; waves.len()],
            refiner: Refiner::new(&steering, cells.weight.len()),
            candidates: Vec::with_capacity(MAX_SOURCES),
            grid: waves,
            horizon: grid.horizon,
            cells,
            steering,
        }
    }

    pub(crate) fn geometry(&self) -> &Geometry {
        &self.steering.geometry
    }

    /// What the last search found, strongest first.
    pub(crate) fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    pub(crate) fn search(&mut self, block: &Block) {
        self.candidates.clear();
        if block.frames == 0 {
            return;
        }
        dispatch!(self.level, simd => self.cells.choose(simd, block, &self.steering));
        dispatch!(self.level, simd => self.vote(simd));
        while self.candidates.len() < MAX_SOURCES {
            let Some(candidate) = dispatch!(self.level, simd => self.take_strongest(simd, block)) else { break };
            self.candidates.push(candidate);
        }
    }

    #[inline(always)]
    fn vote<S: Simd>(&mut self, simd: S) {
        let count = self.misfit.len();
        self.misfit.fill(Lanes::default());
        for (wave, fits) in self.grid.iter().zip(self.votes.chunks_exact_mut(count)) {
            self.steering.fit(simd, wave, &self.cells.values, fits);
            for (best, fit) in self.misfit.iter_mut().zip(fits) {
                best.set(best.get(simd).max(fit.get(simd)));
            }
        }
        let mut squares = splat(simd, 0.0);
        for weight in &self.cells.weight {
            squares = weight.get(simd).mul_add(weight.get(simd), squares);
        }
        let norm = (squares.reduce_sum() + TINY).sqrt();
        for (stored, weight) in self.misfit.iter_mut().zip(&mut self.cells.weight) {
            let best = stored.get(simd);
            let mut odds = splat(simd, NOISE_ODDS / (1.0 - DIRECT_SHARE));
            for _ in 0..self.steering.microphones {
                odds *= best.mul_add(-DIRECT_SHARE, 1.0);
            }
            weight.set(weight.get(simd) / ((odds + 1.0) * norm));
            stored.set(best.mul_add(-SHARPNESS, 1.0));
        }
        for fits in self.votes.chunks_exact_mut(count) {
            for (fit, misfit) in fits.iter_mut().zip(&self.misfit) {
                let near = nearness(fit.get(simd), misfit.get(simd));
                fit.set(near * near);
            }
        }
    }

    #[inline(always)]
    fn take_strongest<S: Simd>(&mut self, simd: S, block: &Block) -> Option<Candidate> {
        for (tally, votes) in self.tally.iter_mut().zip(self.votes.chunks_exact(self.misfit.len())) {
            let mut sum = splat(simd, 0.0);
            for (vote, weight) in votes.iter().zip(&self.cells.weight) {
                sum = vote.get(simd).mul_add(weight.get(simd), sum);
            }
            *tally = sum.reduce_sum();
        }
        let mean = self.tally.iter().sum::<f32>() / self.tally.len() as f32;
        let prior = |index: usize| if index < self.horizon { 1.0 } else { RAISED_SHARE };
        let (peak, evidence) = (self.tally.iter().enumerate())
            .map(|(index, tally)| (index, (tally - mean) * prior(index)))
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        if evidence < LEAST_EVIDENCE {
            return None;
        }
        let (slowness, sigma) =
            self.refiner.refine(simd, &mut self.steering, &self.cells, &self.misfit, self.grid[peak].slowness);
        let (mut power, mut support, mut frames) = (splat(simd, 0.0), splat(simd, 0.0), splat(simd, 0.0));
        for (cell, fit) in self.refiner.fits.iter().enumerate() {
            let (near, weight) =
                (nearness(fit.get(simd), self.misfit[cell].get(simd)), self.cells.weight[cell].get(simd));
            let claimed = (near * CLAIM).min(1.0);
            let own = self.cells.power[cell].get(simd) * claimed * claimed;
            power += weight.simd_gt(0.0).select(own * fit.get(simd), splat(simd, 0.0));
            support += weight * near * near;
            frames += weight * near * near * self.cells.frame[cell].get(simd);
            self.cells.weight[cell].set(weight * (-claimed + 1.0));
            let left = self.cells.power[cell].get(simd) - own;
            self.cells.power[cell].set(left);
        }
        let frame = frames.reduce_sum() / (support.reduce_sum() + TINY);
        Some(Candidate {
            slowness,
            sigma,
            evidence: evidence.into(),
            lasting: 1.0,
            power: power.reduce_sum().into(),
            age_s: (block.frames as f64 - f64::from(frame)) * block.hop_s,
        })
    }
}
