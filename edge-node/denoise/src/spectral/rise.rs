//! Tells a rise of the noise from a sound that goes on and on.
//!
//! Both keep a band's power up for seconds. But noise fills every cell of its band, so that the cells' geometric mean
//! is a known share of their mean. A siren or a voice leaves gaps between its sweeps and harmonics.

use super::Grid;
use super::noise::{HUM_HZ, TONE_REACH};
use crate::bins::{Neighbours, TINY, combine, rough_exp2, rough_log2};

/// The base-2 logarithm of the mean over the geometric mean, for the power of Gaussian noise: Euler's constant / ln 2.
pub(super) const GAUSSIAN_ROUGHNESS: f32 = 0.833;
/// Frames are summed in blocks of a quarter second.
const BLOCK_FRAMES: usize = 16;
/// A rise must last this many blocks, which is longer than a scream or the roll of an explosion.
const BLOCKS: usize = 12;
/// Roughness is averaged this many bins to each side: 250 Hz.
const BAND_REACH: usize = 8;
/// Real noise is up to this much rougher than Gaussian. Beyond it, the floor drops this many times as fast.
const NOISE_ROUGHNESS: f32 = 0.3;
const ROUGHNESS_COST: f32 = 4.0;
/// The noise's mean over the least of its blocks.
const LEAST_BIAS: f32 = 1.7;
/// Hum's mean is at most this many times its least block. A voice's is more.
const HUM_SWING: f32 = 4.0;

/// One block, by bin.
#[derive(Clone)]
struct Block {
    /// The logarithm of the power of the noise, if noise is all there is.
    level: Vec<f32>,
    /// How much rougher than Gaussian noise it is.
    roughness: Vec<f32>,
}

pub(super) struct Rise {
    frames: usize,
    sum: Vec<f32>,
    log_sum: Vec<f32>,
    blocks: Vec<Block>,
    least: Block,
    neighbours: Neighbours,
}

impl Rise {
    pub(super) fn new(grid: Grid) -> Self {
        let row = vec![0.0; grid.bins()];
        let least = Block { level: vec![rough_log2(TINY); grid.bins()], roughness: row.clone() };
        let (blocks, neighbours) = (vec![least.clone(); BLOCKS], Neighbours::default());
        Self { frames: 0, sum: row.clone(), log_sum: row, blocks, least, neighbours }
    }

    /// Takes a short frame's power. At the end of each block, gives the least that the noise can be.
    #[inline(always)]
    pub(super) fn watch(&mut self, power: &[f32]) -> Option<&[f32]> {
        const SHARE: f32 = 1.0 / BLOCK_FRAMES as f32;
        combine(&mut self.sum, power, |sum, power| sum + SHARE * power);
        combine(&mut self.log_sum, power, |sum, power| sum + SHARE * rough_log2(power + TINY));
        self.frames += 1;
        if !self.frames.is_multiple_of(BLOCK_FRAMES) {
            return None;
        }
        let block = &mut self.blocks[self.frames / BLOCK_FRAMES % BLOCKS];
        combine(&mut self.sum, &self.log_sum, |sum, log| rough_log2(sum + TINY) - log - GAUSSIAN_ROUGHNESS);
        block.roughness.copy_from_slice(self.neighbours.mean(&self.sum, BAND_REACH));
        block.level.copy_from_slice(self.neighbours.mean(&self.log_sum, 2));
        self.sum.fill(0.0);
        self.log_sum.fill(0.0);

        let Block { level, roughness } = &mut self.least;
        level.fill(f32::MAX);
        roughness.fill(f32::MAX);
        for block in &self.blocks {
            combine(level, &block.level, f32::min);
            combine(roughness, &block.roughness, f32::min);
        }
        self.neighbours.cut_peaks(level, TONE_REACH);
        combine(level, roughness, |level, roughness| {
            LEAST_BIAS
                * rough_exp2(level + GAUSSIAN_ROUGHNESS - ROUGHNESS_COST * (roughness - NOISE_ROUGHNESS).max(0.0))
        });
        Some(level)
    }
}

/// The least that the noise can be under [`HUM_HZ`], where whatever is steady is noise, tone or not.
///
/// Unlike [`Rise`] it serves frames of one length, since only long ones tell an engine's harmonics apart.
pub(super) struct Hum {
    block_frames: usize,
    frames: usize,
    /// The mean power by block and bin, and last that of the block being summed.
    blocks: Vec<Vec<f32>>,
}

impl Hum {
    pub(super) fn new(grid: Grid) -> Self {
        let blocks = vec![vec![0.0; grid.bins_under(HUM_HZ)]; BLOCKS + 1];
        Self { block_frames: BLOCK_FRAMES / grid.stretch, frames: 0, blocks }
    }

    /// Takes a frame's power, and at the end of each block raises `estimate` to the least of the recent blocks.
    #[inline(always)]
    pub(super) fn watch(&mut self, power: &[f32], estimate: &mut [f32]) {
        let share = 1.0 / self.block_frames as f32;
        combine(&mut self.blocks[BLOCKS], power, |sum, power| sum + share * power);
        self.frames += 1;
        if self.frames.is_multiple_of(self.block_frames) {
            self.blocks.rotate_left(1);
            self.blocks[BLOCKS].fill(0.0);
            for (bin, estimate) in estimate.iter_mut().enumerate().take(self.blocks[0].len()) {
                let powers = self.blocks[..BLOCKS].iter().map(|block| block[bin]);
                let (least, mean) = (powers.clone().fold(f32::MAX, f32::min), powers.sum::<f32>() / BLOCKS as f32);
                if mean < HUM_SWING * least {
                    *estimate = estimate.max(least);
                }
            }
        }
    }
}
