//! Chooses and weighs the time-frequency cells that a search looks at. This is where the methods differ most.

use fearless_simd::{Level, dispatch, f32x16, mask32x16, prelude::*};

use super::floor::Floor;
use super::subspace::Subspace;
use crate::filter;
use crate::health::Member;
use crate::lanes::{Complex, ComplexLanes, Lanes, TINY, dot, splat, total};
use crate::settings::Method;
use crate::spectrum::Block;
use crate::steering::{SLOTS, Steering};

/// The gain, per frame, of the recent power that a rise is measured against: about 30 ms of memory.
const RECENT_GAIN: f32 = 0.4;
/// The weight of a cell that did not rise at all, beside 1 for one that rose from nothing.
const STEADY_WEIGHT: f32 = 0.03;
/// The extra weight of a tone, which never rises.
const TONE_WEIGHT: f32 = 0.8;
/// What a cell at the noise floor keeps of its weight. Many such cells can still show a faint source.
const FLOOR_WEIGHT: f32 = 0.1;
/// The weight of an eigenvector. A bin's share their vote, where its frames have one each.
const POOLED_WEIGHT: f32 = 1.5;
/// Weights are scaled as if this many more cells of full weight had voted for nothing, so that a few prove little.
const DOUBTING_CELLS: f32 = 10.0;
/// The methods that take every frame take this many sets of slots, which is a block.
const FRAME_SETS: usize = 3;

/// Cells by tile and slot. Each is one bin of one frame, or one eigenvector of a bin, at all microphones.
pub(super) struct Cells {
    method: Method,
    /// Cells per bin: a whole number of sets of [`SLOTS`].
    pub slots: usize,
    /// Whitened and of unit power; by tile, set and microphone.
    pub values: Vec<[ComplexLanes; SLOTS]>,
    /// How much each counts. Zero outside the band.
    pub weight: Vec<Lanes>,
    /// The part of the block's mean square that each stands for.
    pub power: Vec<Lanes>,
    /// The frame that each came from.
    pub frame: Vec<Lanes>,
    /// By set: 1 in the bins whose cells are eigenvectors, and so are judged together. Absent where there are none.
    pools: Vec<Option<Lanes>>,
    /// By tile.
    recent: Vec<Lanes>,
    /// By microphone: the cell at hand.
    raw: Vec<ComplexLanes>,
    whitened: Vec<ComplexLanes>,
    subspace: Subspace,
}

/// One block, as the cells are taken from it.
#[derive(Clone, Copy)]
pub(super) struct Heard<'a> {
    pub block: &'a Block,
    pub members: &'a [Member],
    pub floor: &'a Floor,
    pub steering: &'a Steering,
}

impl Heard<'_> {
    #[inline(always)]
    pub(super) fn value<S: Simd>(&self, simd: S, tile: usize, frame: usize, member: &Member) -> Complex<S> {
        self.block.spectrum(frame, member.microphone)[tile].get(simd) * splat(simd, member.gain)
    }

    /// Whether a tile holds something above the floor that does not come and go.
    #[inline(always)]
    fn is_steady_sound<S: Simd>(&self, simd: S, tile: usize) -> bool {
        self.floor.is_steady(tile)
            && self.floor.clearance(simd, tile, self.floor.mean_power(simd, tile)).simd_gt(0.5).any_true()
    }

    #[inline(always)]
    fn audibility<S: Simd>(&self, simd: S, tile: usize, power: f32x16<S>) -> f32x16<S> {
        self.floor.clearance(simd, tile, power).mul_add(1.0 - FLOOR_WEIGHT, FLOOR_WEIGHT)
    }
}

impl Cells {
    pub(super) fn new(method: Method, steering: &Steering) -> Self {
        let sets = if matches!(method, Method::Vote | Method::Music) { 1 } else { FRAME_SETS };
        let per_cell = vec![Lanes::default(); steering.tiles * sets * SLOTS];
        Self {
            method,
            slots: sets * SLOTS,
            values: vec![Default::default(); steering.tiles * sets * steering.microphones],
            weight: per_cell.clone(),
            power: per_cell.clone(),
            frame: per_cell,
            pools: vec![None; steering.tiles * sets],
            recent: vec![Lanes::default(); steering.tiles],
            raw: vec![ComplexLanes::default(); steering.microphones],
            whitened: vec![ComplexLanes::default(); steering.microphones],
            subspace: Subspace::new(steering),
        }
    }

    #[inline(always)]
    pub(super) fn pool(&self, set: usize) -> Option<&Lanes> {
        self.pools[set].as_ref()
    }

    pub(super) fn has_pools(&self) -> bool {
        self.pools.iter().any(Option::is_some)
    }

    /// The share of the weight that is in subspaces of two or more eigenvectors.
    #[inline(always)]
    pub(super) fn pooled_share<S: Simd>(&self, simd: S) -> f32 {
        let mut sum = splat(simd, 0.0);
        for (pool, weights) in self.pools.iter().zip(self.weight.chunks_exact(SLOTS)) {
            if let Some(pool) = pool {
                sum = pool.get(simd).mul_add(weights[1].get(simd) * 2.0, sum);
            }
        }
        sum.reduce_sum() / (total(simd, &self.weight) + TINY)
    }

    /// Fills the cells. Their weights have unit length, unless there are too few to be sure of.
    pub(super) fn choose(&mut self, level: Level, heard: Heard) {
        dispatch!(level, simd => self.choose_with(simd, heard));
    }

    #[inline(always)]
    fn choose_with<S: Simd>(&mut self, simd: S, heard: Heard) {
        for tile in 0..heard.steering.tiles {
            match self.method {
                Method::Vote => self.choose_rises(simd, heard, tile),
                Method::Music => {}
                Method::Srp | Method::Gcc | Method::Das => self.choose_frames(simd, heard, tile),
            }
            self.pools[tile] = None;
            if self.method == Method::Music || self.method == Method::Vote && heard.is_steady_sound(simd, tile) {
                self.choose_eigenvectors(simd, heard, tile);
            }
            let in_band = heard.steering.wavenumber[tile].get(simd).simd_gt(0.0);
            for weight in &mut self.weight[tile * self.slots..][..self.slots] {
                weight.set(in_band.select(weight.get(simd), splat(simd, 0.0)));
            }
        }
        if self.method == Method::Das {
            self.weigh_by_power(simd);
        }
        let scale = (dot(simd, &self.weight, &self.weight) + DOUBTING_CELLS).sqrt().recip();
        for weight in &mut self.weight {
            weight.set(weight.get(simd) * scale);
        }
    }

    /// Keeps up with a block that is not searched.
    #[inline(always)]
    pub(super) fn skip<S: Simd>(&mut self, simd: S, floor: &Floor) {
        for (tile, recent) in self.recent.iter_mut().enumerate() {
            recent.set(floor.mean_power(simd, tile));
        }
    }

    /// From each quarter of the block, takes in each bin the frame that rose most: it holds the least echo.
    #[inline(always)]
    fn choose_rises<S: Simd>(&mut self, simd: S, heard: Heard, tile: usize) {
        let (frames, mut recent) = (heard.block.frames, self.recent[tile].get(simd));
        let tone_weight = heard.floor.tonality(simd, tile) * TONE_WEIGHT;
        for slot in 0..SLOTS {
            let (mut weight, mut sum, mut chosen) = (splat(simd, 0.0), splat(simd, 0.0), splat(simd, 0.0));
            let quarter = slot * frames / SLOTS..(slot + 1) * frames / SLOTS;
            for frame in quarter.clone() {
                let power = heard.floor.frame_power(simd, tile, frame);
                let rise = (splat(simd, 1.0) - recent / power).max(0.0) + STEADY_WEIGHT;
                recent = filter::alpha(recent, power, RECENT_GAIN);
                let better = rise.simd_gt(weight);
                for (member, stored) in heard.members.iter().zip(&mut self.raw) {
                    let (new, old) = (heard.value(simd, tile, frame, member), stored.get(simd));
                    stored.set(Complex { re: better.select(new.re, old.re), im: better.select(new.im, old.im) });
                }
                chosen = better.select(splat(simd, frame as f32), chosen);
                (weight, sum) = (weight.max(rise), sum + power);
            }
            let weight = weight.mul_add(heard.audibility(simd, tile, sum / quarter.len() as f32), tone_weight);
            self.store(simd, heard.steering, tile * SLOTS + slot, [weight, sum / frames as f32, chosen], None);
        }
        self.recent[tile].set(recent);
    }

    /// Takes the block's latest frames as they are, or with the phase transform.
    #[inline(always)]
    fn choose_frames<S: Simd>(&mut self, simd: S, heard: Heard, tile: usize) {
        let frames = heard.block.frames;
        for slot in 0..self.slots {
            let frame = frames.saturating_sub(self.slots) + slot % frames;
            for (member, stored) in heard.members.iter().zip(&mut self.raw) {
                let value = heard.value(simd, tile, frame, member);
                stored.set(if self.method == Method::Das {
                    value
                } else {
                    value * (value.power() + TINY).sqrt().recip()
                });
            }
            let power = heard.floor.frame_power(simd, tile, frame);
            let weight = heard.floor.clearance(simd, tile, power.min(heard.floor.mean_power(simd, tile)));
            let facts = [weight, power / self.slots as f32, splat(simd, frame as f32)];
            self.store(simd, heard.steering, tile * self.slots + slot, facts, None);
        }
    }

    /// Makes the votes add up to a beam's power, leaving the weights' sum as it was.
    #[inline(always)]
    fn weigh_by_power<S: Simd>(&mut self, simd: S) {
        let scale = total(simd, &self.weight) / (dot(simd, &self.weight, &self.power) + TINY);
        for (weight, power) in self.weight.iter_mut().zip(&self.power) {
            weight.set(weight.get(simd) * power.get(simd) * scale);
        }
    }

    /// Takes the eigenvectors that span each bin's signal subspace.
    ///
    /// The default takes them only in bins with two or more. Steady sources share every frame of such a bin, and a
    /// frame that holds two is much like a wave from between them.
    #[inline(always)]
    fn choose_eigenvectors<S: Simd>(&mut self, simd: S, heard: Heard, tile: usize) {
        let (zero, power) = (splat(simd, 0.0), heard.floor.mean_power(simd, tile));
        self.subspace.solve(simd, heard, tile);
        let taken = (self.subspace.part(simd, usize::from(self.method == Method::Vote)).0).simd_gt(0.0);
        if !taken.any_true() {
            return;
        }
        self.pools[tile].insert(Lanes::default()).set(taken.select(splat(simd, 1.0), zero));
        let scale = if self.method == Method::Vote { POOLED_WEIGHT } else { 1.0 };
        let (weight, microphones) = (heard.floor.clearance(simd, tile, power) * scale, self.raw.len());
        for slot in 0..SLOTS {
            self.raw.copy_from_slice(self.subspace.vector(slot));
            let (cell, values) = (tile * SLOTS + slot, &self.values[tile * microphones..][..microphones]);
            // Whitening skews them, and their fits add up only if they are at right angles.
            for earlier in 0..slot {
                let mut overlap = Complex::zero(simd);
                for (value, own) in values.iter().zip(&self.raw) {
                    overlap = overlap + value[earlier].get(simd).conj_mul(own.get(simd));
                }
                let length = self.subspace.whitened_length(simd, earlier);
                for (own, other) in self.raw.iter_mut().zip(self.subspace.vector(earlier)) {
                    own.set(own.get(simd).add_scaled(other.get(simd) * overlap, -length.recip()));
                }
            }
            let (share, frame) = self.subspace.part(simd, slot);
            let facts = [share.simd_gt(0.0).select(weight, zero), power * share, frame];
            let length = self.store(simd, heard.steering, cell, facts, Some(taken));
            self.subspace.replace(slot, &self.raw, length);
        }
    }

    /// Makes a cell of `raw`, in all bins or `only` some, and returns its whitened length.
    #[inline(always)]
    fn store<S: Simd>(
        &mut self,
        simd: S,
        steering: &Steering,
        cell: usize,
        facts: [f32x16<S>; 3],
        only: Option<mask32x16<S>>,
    ) -> f32x16<S> {
        for (stored, fact) in
            [&mut self.weight[cell], &mut self.power[cell], &mut self.frame[cell]].into_iter().zip(facts)
        {
            put(simd, stored, fact, only);
        }
        let (tile, slot) = (cell / self.slots, cell % SLOTS);
        let mut power = splat(simd, TINY);
        for (row, (value, own)) in self.whitened.iter_mut().zip(&self.raw).enumerate() {
            let whitened = steering.whitened(simd, tile, row, &self.raw);
            power += own.get(simd).conj_mul(whitened).re;
            value.set(whitened);
        }
        let (length, values) = (power.sqrt(), &mut self.values[cell / SLOTS * steering.microphones..]);
        let scale = length.recip();
        for (value, whitened) in values.iter_mut().zip(&self.whitened) {
            put(simd, &mut value[slot].re, whitened.re.get(simd) * scale, only);
            put(simd, &mut value[slot].im, whitened.im.get(simd) * scale, only);
        }
        length
    }
}

#[inline(always)]
fn put<S: Simd>(simd: S, stored: &mut Lanes, value: f32x16<S>, only: Option<mask32x16<S>>) {
    match only {
        Some(only) => stored.set(only.select(value, stored.get(simd))),
        None => stored.set(value),
    }
}
