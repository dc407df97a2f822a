//! What is trained on top of a network. Every head sees standardised descriptions of unit length, and keeps some of
//! its examples, to which a new sound is compared.

use serde::{Deserialize, Serialize};

use super::kept::Kept;
use super::perceptron::Perceptron;
use super::{Embedder, kernel};
use crate::matrix::{Matrix, Scaler, quantile, to_unit_length};
use crate::model::{Example, Opinion};

/// A head keeps its original examples, and fills up with altered ones if it has few.
const KEPT: std::ops::RangeInclusive<usize> = 512..=2048;
/// A unit that hardly fires in the training is given this share of the usual spread, lest its first firing outweigh all.
const SPREAD_FLOOR: f32 = 0.05;
/// Examples are compared in blocks of this many, to bound the memory.
const BLOCK: usize = 1024;
/// A sound is unknown if its gist is further from the nearest kept one than those of all but a few held-out examples.
const LIMIT_QUANTILE: f32 = 0.99;
/// A few like examples do not show how far a sound can vary.
const LEAST_LIMIT: f32 = 0.05;
/// The most values in a gist, which for YAMNet is its last layer.
const GIST: usize = 1024;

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
    kept: Kept,
    gists: Kept,
    /// The largest distance, as one less the cosine, at which a sound is familiar.
    limit: f32,
    rule: Rule,
}

/// The last of a description's means, at unit length. Unlike a head's input it is not centred on the training, after
/// which every strange sound would resemble the training's oddest clips.
fn gist(row: &Matrix) -> Vec<f32> {
    let means = &row.values()[..row.width() / 2];
    let mut gist = means[means.len().saturating_sub(GIST)..].to_vec();
    to_unit_length(&mut gist);
    gist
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
        let gists_of =
            |examples: &[Example]| Matrix::from_rows(GIST.min(width / 2), examples.iter().map(|one| gist(one.rows)));
        let ((kept, centres), (gists, known)) = (Kept::new(&inputs(&chosen)), Kept::new(&gists_of(&chosen)));

        let mut ridge = (kind == HeadKind::Kernel).then(|| kernel::Ridge::new(&centres, classes));
        let mut distances = Vec::new();
        for block in examples.chunks(BLOCK) {
            for (example, cosines) in block.iter().zip(gists_of(block).times_transposed(&known).rows()) {
                let strangers = cosines.iter().zip(&chosen).filter(|(_, other)| other.fold != example.fold);
                distances.extend(strangers.map(|(cosine, _)| 1.0 - cosine).reduce(f32::min));
            }
            ridge.iter_mut().for_each(|ridge| ridge.add(inputs(block).times_transposed(&centres), block));
        }
        let limit = quantile(distances, LIMIT_QUANTILE).map_or(1.0, |distance| distance.max(LEAST_LIMIT));
        let rule = match ridge {
            Some(ridge) => Rule::Kernel(ridge.solve()),
            None => Rule::Perceptron(Perceptron::fit(&inputs(examples), examples, classes, seed)),
        };
        Self { scaler, kept, gists, limit, rule }
    }

    pub(crate) fn judge(&self, row: &Matrix) -> Opinion {
        let input = input(&self.scaler, row);
        let strangeness = (1.0 - self.gists.cosines(&gist(row)).into_iter().fold(-1.0, f32::max)) / self.limit;
        let shares = match &self.rule {
            Rule::Kernel(weights) => kernel::shares(self.kept.cosines(&input), weights),
            Rule::Perceptron(perceptron) => perceptron.shares(input),
        };
        Opinion { shares, strangeness }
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
        let kept = self.kept.is_sound(width) && self.gists.is_sound(GIST.min(width / 2));
        rule && kept && self.scaler.is_sound(width) && self.limit > 0.0
    }
}

fn input(scaler: &Scaler, row: &Matrix) -> Vec<f32> {
    let mut input = scaler.apply(row.values());
    to_unit_length(&mut input);
    input
}
