//! What the encoder is told of a patch, in training and in use.

use crate::bins::{combine, mean, rough_log2};
use crate::spectral::{Frame, Grid};

/// The bins in a patch.
pub(super) const PATCH: usize = 16;
/// The encoder also sees this many bins to each side.
const MARGIN: usize = 4;
const SEEN: usize = PATCH + 2 * MARGIN;
/// The spectrogram is shown as this frame, the last one, and running means over these times.
const MEMORIES_S: [f32; 2] = [0.12, 0.8];
const ROWS: usize = 2 + MEMORIES_S.len();
/// The mean levels of this many patches to each side are shown too.
const NEARBY: usize = 3;
const CONTEXT: usize = 2 * NEARBY + 6;
pub(super) const FEATURES: usize = ROWS * SEEN + CONTEXT;
/// Training knows no higher frequency, so any above counts as this.
const TOP_HZ: f32 = 8000.0;

pub(super) struct Patches {
    grid: Grid,
    /// Levels above the noise, with a margin of zeros at each end.
    rows: [Vec<f32>; ROWS],
    /// Each patch's mean level, with zeros at each end.
    levels: Vec<f32>,
    /// The logarithm of the noise in each patch, and its mean.
    noise: Vec<f32>,
    mean_noise: f32,
    /// The mean level of this frame and of the last.
    overall: [f32; 2],
}

impl Patches {
    pub(super) fn new(grid: Grid) -> Self {
        let (rows, count) = (std::array::from_fn(|_| vec![0.0; grid.hop + 2 * MARGIN]), grid.hop / PATCH);
        let (levels, noise) = (vec![0.0; count + 2 * NEARBY], vec![0.0; count]);
        Self { grid, rows, levels, noise, mean_noise: 0.0, overall: [0.0; 2] }
    }

    pub(super) fn count(&self) -> usize {
        self.noise.len()
    }

    /// Moves on to the next frame.
    #[inline(always)]
    pub(super) fn take(&mut self, frame: &Frame) {
        let [now, last, means @ ..] = &mut self.rows;
        std::mem::swap(now, last);
        for (row, memory_s) in means.iter_mut().zip(MEMORIES_S) {
            let rate = self.grid.hop_s / memory_s;
            combine(row, last, |mean, level| mean + rate * (level - mean));
        }
        // Noise alone comes to about zero, and all that is 48 dB above it to 4.
        let now = &mut now[MARGIN..][..self.grid.hop];
        combine(now, frame.ratio, |_, ratio| (0.25 * rough_log2(1.0 + ratio) - 0.2).min(4.0));
        for (level, patch) in self.levels[NEARBY..].iter_mut().zip(now.chunks_exact(PATCH)) {
            *level = mean(patch);
        }
        for (noise, patch) in self.noise.iter_mut().zip(frame.noise.chunks_exact(PATCH)) {
            *noise = rough_log2(mean(patch));
        }
        let heard = self.grid.bins_under(TOP_HZ) / PATCH;
        self.overall = [mean(&self.levels[NEARBY..][..heard]), self.overall[0]];
        self.mean_noise = mean(&self.noise[..heard]);
    }

    #[inline(always)]
    pub(super) fn describe(&self, patch: usize, features: &mut [f32; FEATURES]) {
        let (seen, context) = features.as_chunks_mut::<SEEN>();
        for (seen, row) in seen.iter_mut().zip(&self.rows) {
            seen.copy_from_slice(&row[patch * PATCH..][..SEEN]);
        }
        let (nearby, rest) = context.split_at_mut(2 * NEARBY + 1);
        nearby.copy_from_slice(&self.levels[patch..][..nearby.len()]);
        let hz = ((patch as f32 + 0.5) * PATCH as f32 * self.grid.bin_hz()).min(TOP_HZ);
        let colour = (0.1 * (self.noise[patch] - self.mean_noise)).clamp(-2.0, 2.0);
        let length = if self.grid.stretch > 1 { 0.5 } else { -0.5 };
        rest.copy_from_slice(&[self.overall[0], self.overall[1], 0.3 * rough_log2(hz / 2000.0), colour, length]);
    }
}
