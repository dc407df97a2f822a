//! The leading eigenvectors of each bin's covariance, for MUSIC, sixteen bins at a time.

use fearless_simd::{f32x16, prelude::*};

use super::cells::Heard;
use crate::lanes::{Complex, ComplexLanes, TINY, splat};
use crate::spectrum::MAX_FRAMES;

/// Rounds of power iteration. Eigenvalues too close to be told apart by then span the same subspace anyway.
const ROUNDS: usize = 4;
/// A later eigenvector belongs to the signal subspace if it holds this share of the bin's power...
const LEAST_SHARE: f32 = 0.02;
/// ... and this many times the mean of the eigenvalues after it.
const LEAST_GAP: f32 = 8.0;

/// The frames of one tile, less the eigenvectors taken so far.
pub(super) struct Subspace {
    /// By frame and microphone, scaled to unit power in all.
    rest: Vec<ComplexLanes>,
    microphones: usize,
    frames: usize,
    taken: usize,
}

impl Subspace {
    pub(super) fn new(microphones: usize) -> Self {
        Self { rest: vec![ComplexLanes::default(); MAX_FRAMES * microphones], microphones, frames: 0, taken: 0 }
    }

    #[inline(always)]
    pub(super) fn load<S: Simd>(&mut self, simd: S, heard: Heard, tile: usize) {
        (self.frames, self.taken) = (heard.block.frames, 0);
        let scale = (heard.floor.mean_power(simd, tile) * (self.frames * self.microphones) as f32).sqrt().recip();
        for (frame, values) in self.rest.chunks_exact_mut(self.microphones).take(self.frames).enumerate() {
            for (value, member) in values.iter_mut().zip(heard.members) {
                value.set(heard.value(simd, tile, frame, member) * scale);
            }
        }
    }

    /// Writes the next eigenvector, and returns its share of the power and the mean frame of that power.
    ///
    /// In bins where it belongs to the noise subspace, the vector and the share are zero.
    #[inline(always)]
    pub(super) fn next<S: Simd>(&mut self, simd: S, vector: &mut [ComplexLanes]) -> (f32x16<S>, f32x16<S>) {
        let zero = splat(simd, 0.0);
        self.taken += 1;
        vector.fill(ComplexLanes::default());
        if self.taken >= self.microphones {
            return (zero, zero);
        }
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
        let noise = left / (self.microphones - self.taken) as f32;
        let least = if self.taken == 1 { zero } else { (noise * LEAST_GAP).max(LEAST_SHARE) };
        let kept = share.simd_gt(least).select(splat(simd, 1.0), zero);
        for stored in vector {
            stored.set(stored.get(simd) * kept);
        }
        (share * kept, moment / (share + TINY))
    }
}
