//! The last third of a second of audio, in blocks.

use fearless_simd::{f32x16, prelude::*};
use tyto_common::array::MAX_SAMPLE;

use crate::lanes::{LANES, splat};
use crate::settings::Format;

/// A block is about this long. Taking out its trend takes out what lies below some 250 Hz.
const BLOCK_S: f64 = 0.003;
/// A level and a slope.
const TREND_TERMS: usize = 2;
/// Enough for the trigger's look ahead, and for the noise before an onset.
const BLOCKS: usize = 112;

pub(super) struct Tape {
    /// Frames in a block, a whole number of tiles.
    pub block: usize,
    channels: usize,
    /// A ring of interleaved frames.
    samples: Vec<f32>,
    /// Since the last restart.
    frames: usize,
    /// One channel of one block.
    single: Vec<f32>,
    /// Orthonormal polynomials of rising degree over a block: the trend.
    trend: [Vec<f32>; TREND_TERMS],
}

impl Tape {
    pub(super) fn new(Format { rate_hz, channels }: Format) -> Self {
        let block = LANES * ((BLOCK_S * f64::from(rate_hz) / LANES as f64).round() as usize).max(1);
        let mut trend: [Vec<f32>; TREND_TERMS] = Default::default();
        for degree in 0..TREND_TERMS {
            let mut term: Vec<f32> =
                (0..block).map(|index| (index as f32 / block as f32 - 0.5).powi(degree as i32)).collect();
            for lower in &trend[..degree] {
                let part: f32 = term.iter().zip(lower).map(|(a, b)| a * b).sum();
                term.iter_mut().zip(lower).for_each(|(value, lower)| *value -= part * lower);
            }
            let length = term.iter().map(|value| value * value).sum::<f32>().sqrt();
            trend[degree] = term.iter().map(|value| value / length).collect();
        }
        Self {
            block,
            channels,
            samples: vec![0.0; BLOCKS * block * channels],
            frames: 0,
            single: vec![0.0; block],
            trend,
        }
    }

    pub(super) fn restart(&mut self) {
        self.frames = 0;
    }

    /// How many frames there will have been once these are taken too.
    pub(super) fn end_after(&self, interleaved: &[f32]) -> usize {
        self.frames + interleaved.len() / self.channels
    }

    /// Takes frames from the front of `interleaved`, and says whether they completed a block.
    #[inline(always)]
    pub(super) fn fill(&mut self, interleaved: &mut &[f32]) -> bool {
        let wanted = self.block - self.frames % self.block;
        let count = wanted.min(interleaved.len() / self.channels);
        let (piece, rest) = interleaved.split_at(count * self.channels);
        self.samples[self.frames % (BLOCKS * self.block) * self.channels..][..piece.len()].copy_from_slice(piece);
        (self.frames, *interleaved) = (self.frames + count, rest);
        count == wanted
    }

    /// One channel from frame `first` on. Frames that are not on the tape repeat the nearest that is.
    pub(super) fn read(&self, channel: usize, first: usize, output: &mut [f32]) {
        let held = BLOCKS * self.block;
        for (frame, sample) in (first..).zip(output) {
            let frame = frame.clamp(self.frames.saturating_sub(held), self.frames - 1);
            let value = self.samples[frame % held * self.channels + channel - 1];
            *sample = if value.abs() <= MAX_SAMPLE { value } else { 0.0 };
        }
    }

    /// The mean square of one channel about its trend, in the block just completed.
    #[inline(always)]
    pub(super) fn last_power<S: Simd>(&mut self, simd: S, channel: usize) -> f32 {
        let first = (self.frames - self.block) % (BLOCKS * self.block) * self.channels;
        let frames = &self.samples[first..][..self.block * self.channels];
        for (index, sample) in self.single.iter_mut().enumerate() {
            *sample = frames[index * self.channels + channel - 1];
        }
        let tile = |values: &[f32], tile: usize| f32x16::from_slice(simd, &values[tile * LANES..][..LANES]);
        let (mut parts, mut squares) = ([splat(simd, 0.0); TREND_TERMS], splat(simd, 0.0));
        for index in 0..self.block / LANES {
            for (part, term) in parts.iter_mut().zip(&self.trend) {
                *part = tile(&self.single, index).mul_add(tile(term, index), *part);
            }
        }
        for part in &mut parts {
            *part = splat(simd, -part.reduce_sum());
        }
        for index in 0..self.block / LANES {
            let mut rest = tile(&self.single, index);
            for (part, term) in parts.iter().zip(&self.trend) {
                rest = tile(term, index).mul_add(*part, rest);
            }
            squares = rest.mul_add(rest, squares);
        }
        let power = squares.reduce_sum() / self.block as f32;
        if power <= MAX_SAMPLE * MAX_SAMPLE { power } else { 0.0 }
    }
}
