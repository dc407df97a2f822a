//! The power of the background in each bin, and how far the present block stands above it.
//!
//! The floor learns only from what no source explains. So a steady source never sinks into it, even one that was
//! there from the start.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};

use crate::filter;
use crate::health::Member;
use crate::lanes::{LANES, Lanes, TINY, splat};
use crate::spectrum::{Block, MAX_FRAMES};
use crate::steering::Steering;

/// The gains, per report, with which the floor follows the background up and down.
const RISE_GAIN: f32 = 0.03;
const FALL_GAIN: f32 = 0.15;
/// A block counts as at most this many times the floor, so that a loud moment lifts it little.
const MAX_LEAP: f32 = 4.0;
/// A floor below this is digital silence, or unlearned, and takes the next block as it is.
const UNLEARNED: f32 = 1e-16;
/// A real microphone lifts some bin above this, which is 130 dB under full scale.
const SILENT: f32 = 1e-13;
/// Power up to this many times the floor is the floor's own flutter.
const FLUTTER: f32 = 1.5;
/// A bin with this many times the floor's power over a whole block holds something new.
const STIRRED_RATIO: f32 = 4.0;
/// A tone has this many times the power of the bins [`TONE_REACH`] away, which are outside the window's main lobe.
const TONE_RATIO: f32 = 6.0;
const TONE_REACH: usize = 4;

/// A tile is steady while its power changes from block to block by less than this share of the larger of the two, on
/// average over about a second. That share is a tenth for noise, and over a half for speech.
const STEADY_CHANGE: f32 = 0.25;
const CHANGE_GAIN: f32 = 0.25;

pub(super) struct Floor {
    /// By tile.
    floor: Vec<Lanes>,
    /// By tile and frame: the mean square at a microphone.
    frames: Vec<[Lanes; MAX_FRAMES]>,
    /// By bin, with [`TONE_REACH`] more at each end: its mean over the block.
    mean: Vec<f32>,
    /// By tile: the last block's power, and the usual change of that.
    changes: Vec<(Option<f32>, f32)>,
}

impl Floor {
    pub(super) fn new(tiles: usize) -> Self {
        Self {
            floor: vec![Lanes::default(); tiles],
            frames: vec![Default::default(); tiles],
            mean: vec![0.0; tiles * LANES + 2 * TONE_REACH],
            changes: vec![(None, 0.0); tiles],
        }
    }

    /// Takes in a block, and says whether anything in the band stands above the floor.
    pub(super) fn measure(&mut self, level: Level, block: &Block, members: &[Member], steering: &Steering) -> bool {
        dispatch!(level, simd => self.measure_with(simd, block, members, steering))
    }

    #[inline(always)]
    fn measure_with<S: Simd>(&mut self, simd: S, block: &Block, members: &[Member], steering: &Steering) -> bool {
        let mut stirred = false;
        for (tile, (frames, wavenumber)) in self.frames.iter_mut().zip(&steering.wavenumber).enumerate() {
            let mut sum = splat(simd, 0.0);
            for (frame, stored) in frames[..block.frames].iter_mut().enumerate() {
                let mut power = splat(simd, TINY);
                for member in members {
                    let share = member.gain * member.gain / members.len() as f32;
                    power = block.spectrum(frame, member.microphone)[tile].get(simd).power().mul_add(share, power);
                }
                stored.set(power);
                sum += power;
            }
            let mean = sum / block.frames as f32;
            mean.store_slice(&mut self.mean[TONE_REACH + tile * LANES..][..LANES]);
            let above = mean.simd_gt(self.floor[tile].get(simd) * STIRRED_RATIO);
            stirred |= (above & wavenumber.get(simd).simd_gt(0.0)).any_true();
        }
        stirred
    }

    /// Compares the block last measured with the one before.
    pub(super) fn judge_steadiness(&mut self) {
        for ((last, change), bins) in self.changes.iter_mut().zip(self.mean[TONE_REACH..].chunks_exact(LANES)) {
            let power: f32 = bins.iter().sum();
            let last = last.replace(power).unwrap_or(power);
            *change = filter::alpha(*change, (power - last).abs() / power.max(last), CHANGE_GAIN);
        }
    }

    pub(super) fn is_steady(&self, tile: usize) -> bool {
        matches!(self.changes[tile], (Some(_), change) if change < STEADY_CHANGE)
    }

    #[inline(always)]
    pub(super) fn frame_power<S: Simd>(&self, simd: S, tile: usize, frame: usize) -> f32x16<S> {
        self.frames[tile][frame].get(simd)
    }

    #[inline(always)]
    fn mean_from<S: Simd>(&self, simd: S, first: usize) -> f32x16<S> {
        f32x16::from_slice(simd, &self.mean[first..][..LANES])
    }

    #[inline(always)]
    pub(super) fn mean_power<S: Simd>(&self, simd: S, tile: usize) -> f32x16<S> {
        self.mean_from(simd, tile * LANES + TONE_REACH)
    }

    /// Whether the band holds only digital silence, or the rounding errors of a constant offset.
    pub(super) fn is_silent(&self, steering: &Steering) -> bool {
        let wavenumbers = steering.wavenumber.iter().flat_map(|tile| tile.0);
        self.mean[TONE_REACH..].iter().zip(wavenumbers).all(|(&power, k)| k == 0.0 || power < SILENT)
    }

    /// The share of `power` that stands clear of the floor.
    #[inline(always)]
    pub(super) fn clearance<S: Simd>(&self, simd: S, tile: usize, power: f32x16<S>) -> f32x16<S> {
        (self.floor[tile].get(simd) / power).mul_add(-FLUTTER, 1.0).max(0.0)
    }

    /// From 0 for a bin like its neighbours to 1 for a pure tone.
    #[inline(always)]
    pub(super) fn tonality<S: Simd>(&self, simd: S, tile: usize) -> f32x16<S> {
        let beside = self.mean_from(simd, tile * LANES).max(self.mean_from(simd, tile * LANES + 2 * TONE_REACH));
        (beside / self.mean_power(simd, tile)).mul_add(-TONE_RATIO, 1.0).max(0.0)
    }

    /// Learns from the share of this block's power that is `unexplained` by any source.
    #[inline(always)]
    pub(super) fn learn<S: Simd>(&mut self, simd: S, tile: usize, unexplained: f32x16<S>) {
        let (floor, measured) = (self.floor[tile].get(simd), self.mean_power(simd, tile) * unexplained);
        let gain = measured.simd_gt(floor).select(splat(simd, RISE_GAIN), splat(simd, FALL_GAIN));
        let followed = filter::alpha(floor, measured.min(floor * MAX_LEAP), gain);
        self.floor[tile].set(floor.simd_lt(UNLEARNED).select(measured, followed));
    }
}
