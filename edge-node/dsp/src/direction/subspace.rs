//! The leading eigenvectors of each bin's covariance, sixteen bins at a time.

use fearless_simd::{f32x16, prelude::*};

use super::cells::Heard;
use crate::lanes::{Complex, ComplexLanes, LANES, Lanes, TINY, splat};
use crate::spectrum::MAX_FRAMES;
use crate::steering::{SLOTS, Steering, diffuse_coherence};

/// Rounds of power iteration. Eigenvalues too close to be told apart by then span the same subspace anyway.
const ROUNDS: usize = 4;
/// A later eigenvector belongs to the signal subspace if it holds this share of the bin's power...
const LEAST_SHARE: f32 = 0.02;
/// ... and this many times the mean of the eigenvalues after it.
const LEAST_GAP: f32 = 8.0;
/// Diffuse noise has such gaps too at a small array, and most of all at a line. A source's is this many times as wide.
const DIFFUSE_GAPS: f32 = 4.0;
/// What is each microphone's own, beside diffuse noise of unit power.
const OWN_NOISE: f64 = 0.01;

/// The signal subspace of one tile.
pub(super) struct Subspace {
    /// By frame and microphone: the frames, scaled to unit power in all, less the eigenvectors taken so far.
    rest: Vec<ComplexLanes>,
    /// By slot and microphone. In bins where it belongs to the noise subspace, a vector and its share are zero.
    vectors: Vec<ComplexLanes>,
    /// By slot: its share of the power, the mean frame of that power, and its whitened length.
    facts: [[Lanes; 3]; SLOTS],
    /// By tile and slot: the least gap after an eigenvector of the signal subspace.
    gaps: Vec<[f32; SLOTS]>,
    microphones: usize,
    frames: usize,
}

impl Subspace {
    pub(super) fn new(steering: &Steering) -> Self {
        let microphones = steering.microphones;
        let gaps_of = |tile: usize| {
            let wavenumber = (tile as f64 + 0.5) * LANES as f64 * steering.bin_rad_per_m;
            let mut powers = diffuse_coherence(&steering.geometry.positions_m, wavenumber).symmetric_eigenvalues();
            powers.add_scalar_mut(OWN_NOISE);
            powers.as_mut_slice().sort_by(|a, b| b.total_cmp(a));
            std::array::from_fn(|slot| match powers.as_slice().get(slot..) {
                Some([own, rest @ ..]) if !rest.is_empty() => {
                    LEAST_GAP.max(DIFFUSE_GAPS * (own * rest.len() as f64 / rest.iter().sum::<f64>()) as f32)
                }
                _ => f32::MAX,
            })
        };
        let gaps = (0..steering.tiles).map(gaps_of).collect();
        let rows = |count| vec![ComplexLanes::default(); count * microphones];
        Self { rest: rows(MAX_FRAMES), vectors: rows(SLOTS), facts: Default::default(), gaps, microphones, frames: 0 }
    }

    #[inline(always)]
    pub(super) fn solve<S: Simd>(&mut self, simd: S, heard: Heard, tile: usize) {
        self.frames = heard.block.frames;
        let scale = (heard.floor.mean_power(simd, tile) * (self.frames * self.microphones) as f32).sqrt().recip();
        for (frame, values) in self.rest.chunks_exact_mut(self.microphones).take(self.frames).enumerate() {
            for (value, member) in values.iter_mut().zip(heard.members) {
                value.set(heard.value(simd, tile, frame, member) * scale);
            }
        }
        self.vectors.fill(ComplexLanes::default());
        self.facts = Default::default();
        // One dimension must be left to the noise, or every wave would fit.
        let (mut rank, slots) = (splat(simd, 1.0), SLOTS.min(self.microphones - 1));
        for slot in 0..slots {
            let (share, left) = self.find(simd, slot);
            let noise = left / (self.microphones - slot - 1) as f32;
            rank = share
                .simd_gt((noise * self.gaps[tile][slot]).max(LEAST_SHARE))
                .select(splat(simd, (slot + 1) as f32), rank);
            if !left.simd_gt(LEAST_SHARE).any_true() {
                break;
            }
        }
        for (slot, (vector, [share, ..])) in
            self.vectors.chunks_exact_mut(self.microphones).zip(&mut self.facts).enumerate()
        {
            let kept = rank.simd_gt(slot as f32).select(splat(simd, 1.0), splat(simd, 0.0));
            share.set(share.get(simd) * kept);
            for stored in vector {
                stored.set(stored.get(simd) * kept);
            }
        }
    }

    #[inline(always)]
    pub(super) fn vector(&self, slot: usize) -> &[ComplexLanes] {
        &self.vectors[slot * self.microphones..][..self.microphones]
    }

    /// An eigenvector's share of the power, and the mean frame of that power.
    #[inline(always)]
    pub(super) fn part<S: Simd>(&self, simd: S, slot: usize) -> (f32x16<S>, f32x16<S>) {
        (self.facts[slot][0].get(simd), self.facts[slot][1].get(simd))
    }

    /// Puts another vector of the same subspace in a slot.
    #[inline(always)]
    pub(super) fn replace<S: Simd>(&mut self, slot: usize, vector: &[ComplexLanes], whitened_length: f32x16<S>) {
        self.vectors[slot * self.microphones..][..self.microphones].copy_from_slice(vector);
        self.facts[slot][2].set(whitened_length);
    }

    /// As given to [`Self::replace`].
    #[inline(always)]
    pub(super) fn whitened_length<S: Simd>(&self, simd: S, slot: usize) -> f32x16<S> {
        self.facts[slot][2].get(simd)
    }

    /// Finds the next eigenvector, and returns its share of the power and the share that is left.
    #[inline(always)]
    fn find<S: Simd>(&mut self, simd: S, slot: usize) -> (f32x16<S>, f32x16<S>) {
        let (zero, vector) = (splat(simd, 0.0), &mut self.vectors[slot * self.microphones..][..self.microphones]);
        let rest = &mut self.rest[..self.frames * self.microphones];
        let mut parts = [Complex::splat(simd, [1.0, 0.0]); MAX_FRAMES];
        for _ in 0..ROUNDS {
            let mut power = splat(simd, TINY);
            for (microphone, stored) in vector.iter_mut().enumerate() {
                let mut sum = Complex::zero(simd);
                for (values, part) in rest.chunks_exact(self.microphones).zip(&parts) {
                    sum = sum + part.conj_mul(values[microphone].get(simd));
                }
                stored.set(sum);
                power += sum.power();
            }
            let scale = power.sqrt().recip();
            for stored in vector.iter_mut() {
                stored.set(stored.get(simd) * scale);
            }
            for (values, part) in rest.chunks_exact(self.microphones).zip(&mut parts) {
                *part = Complex::zero(simd);
                for (value, stored) in values.iter().zip(&*vector) {
                    *part = *part + stored.get(simd).conj_mul(value.get(simd));
                }
            }
        }
        let (mut share, mut moment, mut left) = (zero, zero, zero);
        for (frame, (values, part)) in rest.chunks_exact_mut(self.microphones).zip(&parts).enumerate() {
            share += part.power();
            moment = part.power().mul_add(frame as f32, moment);
            for (value, stored) in values.iter_mut().zip(&*vector) {
                let less = value.get(simd).add_scaled(stored.get(simd) * *part, splat(simd, -1.0));
                value.set(less);
                left += less.power();
            }
        }
        self.facts[slot][0].set(share);
        self.facts[slot][1].set(moment / (share + TINY));
        (share, left)
    }
}
