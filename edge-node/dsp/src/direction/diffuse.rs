//! Makes up blocks of noise that comes from every direction at once. They are the same on every run.

use fearless_simd::{Level, dispatch, prelude::*};
use nalgebra::DMatrix;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use crate::lanes::{Complex, ComplexLanes, LANES, Lanes};
use crate::spectrum::Block;
use crate::steering::{Steering, diffuse_coherence};

/// The least noise of its own that a real microphone has, beside diffuse noise of unit power.
const OWN_NOISE: f64 = 0.003;
/// The frames of a usual block.
const FRAMES: usize = 12;
/// Tiles of random numbers are drawn from a pool of this many, which is far quicker than making each.
const POOL: usize = 256;

pub(super) struct DiffuseNoise {
    /// By tile, row and column: the factors that mix independent noises into diffuse noise.
    mixers: Vec<Lanes>,
    pool: Vec<Lanes>,
    rng: Xoshiro256PlusPlus,
    /// By microphone.
    independent: Vec<ComplexLanes>,
    block: Block,
}

impl DiffuseNoise {
    /// For the microphones and the band of `steering`, at the sample rate of `like`.
    pub(super) fn new(steering: &Steering, like: &Block) -> Self {
        let count = steering.microphones;
        let mut mixers = vec![Lanes::default(); steering.tiles * count * count];
        for bin in 0..steering.tiles * LANES {
            let coherence = diffuse_coherence(&steering.geometry.positions_m, bin as f64 * steering.bin_rad_per_m);
            let loaded = coherence + DMatrix::identity(count, count) * OWN_NOISE;
            let root = loaded.cholesky().expect("a microphone's own noise makes it positive definite").unpack();
            for (index, factor) in mixers[bin / LANES * count * count..][..count * count].iter_mut().enumerate() {
                factor.0[bin % LANES] = root[(index / count, index % count)] as f32;
            }
        }
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        let pool = (0..POOL).map(|_| Lanes(std::array::from_fn(|_| rng.sample(StandardNormal)))).collect();
        let mut block = like.resized(count, steering.tiles);
        block.frames = FRAMES;
        Self { mixers, pool, rng, independent: vec![ComplexLanes::default(); count], block }
    }

    pub(super) fn next_block(&mut self, level: Level) -> &Block {
        dispatch!(level, simd => self.fill(simd));
        &self.block
    }

    #[inline(always)]
    fn fill<S: Simd>(&mut self, simd: S) {
        let count = self.independent.len();
        for (tile, mixer) in self.mixers.chunks_exact(count * count).enumerate() {
            for frame in 0..FRAMES {
                for (row, factors) in mixer.chunks_exact(count).enumerate() {
                    let [re, im] = [(); 2].map(|()| self.pool[self.rng.random_range(0..POOL)]);
                    self.independent[row] = ComplexLanes { re, im };
                    let mut sum = Complex::zero(simd);
                    for (noise, factor) in self.independent[..=row].iter().zip(factors) {
                        sum = sum.add_scaled(noise.get(simd), factor.get(simd));
                    }
                    self.block.spectrum_mut(frame, row)[tile].set(sum);
                }
            }
        }
    }
}
