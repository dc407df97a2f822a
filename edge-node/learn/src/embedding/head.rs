//! What is trained on top of a network. Every head sees standardised descriptions of unit length, and keeps some of
//! its examples, to which a new sound is compared.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};
use serde::{Deserialize, Serialize};

use super::perceptron::Perceptron;
use super::{Embedder, kernel};
use crate::matrix::{Matrix, Scaler, dot, quantile, to_unit_length};
use crate::model::{Example, Opinion};

/// A head keeps its original examples, and fills up with altered ones if it has few.
const KEPT: std::ops::RangeInclusive<usize> = 512..=2048;
/// A unit that hardly fires in the training is given this share of the usual spread, lest its first firing outweigh all.
const SPREAD_FLOOR: f32 = 0.05;
/// Examples are compared in blocks of this many, to bound the memory.
const BLOCK: usize = 1024;
/// A sound is unknown if it is this many times as far from the nearest kept example as all but a few held-out ones.
const LIMIT_QUANTILE: f32 = 0.99;
const LIMIT_MARGIN: f32 = 1.0;

/// The heads on offer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeadKind {
    /// Ridge regression with a Gaussian kernel.
    #[default]
    Kernel,
    /// Two layers of 100 ReLUs and a softmax.
    Perceptron,
}

#[derive(Serialize, Deserialize)]
enum Rule {
    /// By kept example and class.
    Kernel(Matrix),
    Perceptron(Perceptron),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Head {
    scaler: Scaler,
    /// Each is scaled to fill a byte, and comes with the inverse of its length.
    kept: Vec<(Vec<i8>, f32)>,
    /// The largest distance, as one less the cosine, at which a sound is familiar.
    limit: f32,
    rule: Rule,
}

fn rounded(row: &[f32]) -> (Vec<i8>, f32) {
    let gain = 127.0 / row.iter().fold(1e-20, |peak, value| value.abs().max(peak));
    let values: Vec<f32> = row.iter().map(|value| (value * gain).round()).collect();
    (values.iter().map(|&value| value as i8).collect(), dot(&values, &values).max(1.0).sqrt().recip())
}

/// The examples to keep: originals first, and the classes in turn, so that a small class loses none.
fn choose(examples: &[Example], classes: usize) -> Vec<usize> {
    let mut seen = vec![[0; 2]; classes];
    let turn = |(place, example): (usize, &Example)| {
        let count = &mut seen[example.class][usize::from(example.is_original)];
        *count += 1;
        (!example.is_original, *count, place)
    };
    let mut order: Vec<_> = examples.iter().enumerate().map(turn).collect();
    order.sort_unstable();
    let originals = examples.iter().filter(|example| example.is_original).count();
    order.into_iter().map(|(.., place)| place).take(originals.clamp(*KEPT.start(), *KEPT.end())).collect()
}

impl Head {
    pub(crate) fn fit(kind: HeadKind, examples: &[Example], classes: usize, seed: u64) -> Self {
        let width = examples[0].rows.width();
        let originals = examples.iter().filter(|example| example.is_original);
        let scaler =
            Scaler::fit(&Matrix::from_rows(width, originals.map(|example| example.rows.values())), SPREAD_FLOOR);
        let inputs =
            |examples: &[Example]| Matrix::from_rows(width, examples.iter().map(|one| input(&scaler, one.rows)));
        let chosen: Vec<Example> = choose(examples, classes).into_iter().map(|place| examples[place]).collect();
        let kept: Vec<_> = inputs(&chosen).rows().map(rounded).collect();
        let centres = Matrix::from_fn(kept.len(), width, |row, column| f32::from(kept[row].0[column]) * kept[row].1);

        let mut ridge = (kind == HeadKind::Kernel).then(|| kernel::Ridge::new(&centres, classes));
        let mut distances = Vec::new();
        for block in examples.chunks(BLOCK) {
            let cosines = inputs(block).times_transposed(&centres);
            for (example, cosines) in block.iter().zip(cosines.rows()) {
                let strangers = cosines.iter().zip(&chosen).filter(|(_, other)| other.fold != example.fold);
                distances.extend(strangers.map(|(cosine, _)| 1.0 - cosine).reduce(f32::min));
            }
            ridge.iter_mut().for_each(|ridge| ridge.add(cosines.clone(), block));
        }
        let limit = quantile(distances, crate::knob("HQ", LIMIT_QUANTILE))
            .map_or(1.0, |distance| (crate::knob("HM", LIMIT_MARGIN) * distance).max(0.05));
        let rule = match ridge {
            Some(ridge) => Rule::Kernel(ridge.solve()),
            None => Rule::Perceptron(Perceptron::fit(&inputs(examples), examples, classes, seed)),
        };
        Self { scaler, kept, limit, rule }
    }

    pub(crate) fn judge(&self, row: &Matrix) -> Opinion {
        let input = input(&self.scaler, row);
        let cosines = dispatch!(Level::new(), simd => self.cosines(simd, &input));
        let strangeness = (1.0 - cosines.iter().copied().fold(-1.0, f32::max)) / self.limit;
        let shares = match &self.rule {
            Rule::Kernel(weights) => kernel::shares(cosines, weights),
            Rule::Perceptron(perceptron) => perceptron.shares(input),
        };
        Opinion { shares, strangeness }
    }

    /// With each kept example.
    #[inline(always)]
    fn cosines<S: Simd>(&self, simd: S, input: &[f32]) -> Vec<f32> {
        let (input, rest) = input.as_chunks::<64>();
        let mut cosines = Vec::with_capacity(self.kept.len());
        for (bytes, scale) in &self.kept {
            let ((bytes, last), mut sums) = (bytes.as_chunks::<64>(), [0.0; 64]);
            for (bytes, input) in bytes.iter().zip(input) {
                for lane in 0..64 {
                    sums[lane] += f32::from(bytes[lane]) * input[lane];
                }
            }
            let sum: f32 = sums.as_chunks().0.iter().map(|sums| f32x16::load_array_ref(simd, sums).reduce_sum()).sum();
            cosines.push(scale * last.iter().zip(rest).fold(sum, |sum, (&byte, input)| sum + f32::from(byte) * input));
        }
        cosines
    }

    pub(crate) fn fits(&self, embedder: &Embedder) -> bool {
        self.scaler.width() == 2 * embedder.width()
    }

    pub(crate) fn is_sound(&self, classes: usize) -> bool {
        let width = self.scaler.width();
        let rule = match &self.rule {
            Rule::Kernel(weights) => weights.is_sound(self.kept.len(), classes),
            Rule::Perceptron(perceptron) => perceptron.is_sound(width, classes),
        };
        let kept = self.kept.iter().all(|(bytes, scale)| bytes.len() == width && (0.0..=1.0).contains(scale));
        rule && kept && !self.kept.is_empty() && self.scaler.is_sound(width) && self.limit > 0.0
    }
}

fn input(scaler: &Scaler, row: &Matrix) -> Vec<f32> {
    let mut input = scaler.apply(row.values());
    to_unit_length(&mut input);
    input
}
