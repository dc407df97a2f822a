//! Random numbers that repeat from a seed.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// A named generator, since `rand`'s default ones may change between its releases.
pub(crate) type Random = rand::rngs::Xoshiro256PlusPlus;

/// What numbers are drawn for. Each purpose has its own streams, so that a fault added to a scene moves no walker.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Placing = 1,
    Node,
    Source,
    Walker,
    Waveform,
    Noise,
    Bearings,
    Onsets,
}

/// The generator of one node or source.
pub(crate) fn stream(seed: u64, purpose: Purpose, index: usize) -> Random {
    let scrambled: u64 = Random::seed_from_u64(seed).random();
    Random::seed_from_u64(scrambled ^ ((purpose as u64) << 56 | index as u64))
}

/// Normal, with a mean of zero.
pub(crate) fn normal(random: &mut Random, sigma: f64) -> f64 {
    sigma * random.sample::<f64, _>(StandardNormal)
}

/// Uniform between two bounds, which may be equal.
pub(crate) fn between(random: &mut Random, [low, high]: [f64; 2]) -> f64 {
    low + (high - low) * random.random::<f64>()
}
