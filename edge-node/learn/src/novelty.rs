//! Tells a sound that is unlike the training, by how far it lies from the nearest kept example and from plain noise.

use serde::{Deserialize, Serialize};

use crate::matrix::quantile;
use crate::model::Example;

/// A model keeps its original examples, and fills up with altered ones if it has few.
const KEPT: std::ops::RangeInclusive<usize> = 512..=2048;
/// A sound is unknown if it is further from the nearest kept example than all but a few held-out examples are.
const LIMIT_QUANTILE: f32 = 0.99;
/// Examples are learnt in noise, so noise alone lies near them. It is unknown if it lies this many times as near to
/// plain noise, and nearer by this margin than any held-out recording does, since a class may well be a hiss.
const LEAST_NOISE_RATIO: f32 = 1.5;
const NOISE_MARGIN: f32 = 1.25;

/// The examples to keep: originals first, and the classes in turn, so that a small class loses none.
pub(crate) fn choose<'a>(examples: &[Example<'a>], classes: usize) -> Vec<Example<'a>> {
    let mut seen = vec![[0; 2]; classes];
    let turn = |(place, example): (usize, &Example)| {
        let count = &mut seen[example.class][usize::from(example.is_original)];
        *count += 1;
        (!example.is_original, *count, place)
    };
    let mut order: Vec<_> = examples.iter().enumerate().map(turn).collect();
    order.sort_unstable();
    let originals = examples.iter().filter(|example| example.is_original).count();
    order.into_iter().map(|(.., place)| examples[place]).take(originals.clamp(*KEPT.start(), *KEPT.end())).collect()
}

/// How far a sound is from the nearest kept example, and from the nearest plain noise.
#[derive(Clone, Copy)]
pub(crate) struct Nearest {
    example: f32,
    noise: f32,
}

impl Nearest {
    /// From the distances to each.
    pub(crate) fn new(examples: impl Iterator<Item = f32>, noises: impl Iterator<Item = f32>) -> Self {
        Self { example: examples.fold(f32::INFINITY, f32::min), noise: noises.fold(f32::INFINITY, f32::min) }
    }

    fn noise_ratio(self) -> f32 {
        self.example / self.noise.max(1e-6)
    }
}

impl Example<'_> {
    /// Of its distances to the kept examples, those to other recordings than its own.
    pub(crate) fn to_strangers(
        self,
        kept: &[Example],
        distances: impl Iterator<Item = f32>,
    ) -> impl Iterator<Item = f32> {
        distances.zip(kept).filter(move |(_, other)| other.fold != self.fold).map(|(distance, _)| distance)
    }
}

/// The most at which a sound is familiar.
#[derive(Serialize, Deserialize)]
pub(crate) struct Limits {
    distance: f32,
    noise_ratio: f32,
}

impl Limits {
    /// `held_out` is by example. A few like ones do not show how far a sound can vary, hence `least_distance`.
    pub(crate) fn fit(examples: &[Example], held_out: &[Nearest], least_distance: f32) -> Self {
        let distances = held_out.iter().map(|nearest| nearest.example).collect();
        let originals = held_out.iter().zip(examples).filter(|(_, example)| example.is_original);
        Self {
            distance: quantile(distances, LIMIT_QUANTILE).unwrap_or(0.0).max(least_distance),
            noise_ratio: originals.map(|(near, _)| NOISE_MARGIN * near.noise_ratio()).fold(LEAST_NOISE_RATIO, f32::max),
        }
    }

    /// Beyond 1, a sound is unknown.
    pub(crate) fn strangeness(&self, nearest: Nearest) -> f32 {
        f32::max(nearest.example / self.distance, nearest.noise_ratio() / self.noise_ratio)
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.distance > 0.0 && self.noise_ratio > 0.0
    }
}
