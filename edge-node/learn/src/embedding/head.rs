//! What is trained on top of a network. Every head sees standardised descriptions of unit length, and keeps some of
//! its examples, to which a new sound is compared.

use serde::{Deserialize, Serialize};

use super::kept::Kept;
use super::perceptron::Perceptron;
use super::{Embedder, kernel};
use crate::matrix::{Matrix, Scaler, to_unit_length};
use crate::model::{Example, Opinion};
use crate::novelty::{Limits, Nearest, choose};

/// A unit that hardly fires in the training is given this share of the usual spread, lest its first firing outweigh all.
const SPREAD_FLOOR: f32 = 0.05;
/// Examples are compared in blocks of this many, to bound the memory.
const BLOCK: usize = 1024;
/// A gist that is no further than this from a kept one's, as one less the cosine, is familiar.
const LEAST_DISTANCE: f32 = 0.05;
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
    /// The gists of plain noises.
    noises: Kept,
    limits: Limits,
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

fn distances(cosines: &[f32]) -> impl Iterator<Item = f32> {
    cosines.iter().map(|cosine| 1.0 - cosine)
}

impl Head {
    pub(crate) fn fit(kind: HeadKind, examples: &[Example], classes: usize, noises: &[Matrix], seed: u64) -> Self {
        let width = examples[0].rows.width();
        let originals = examples.iter().filter(|example| example.is_original);
        let scaler =
            Scaler::fit(&Matrix::from_rows(width, originals.map(|example| example.rows.values())), SPREAD_FLOOR);
        let inputs =
            |examples: &[Example]| Matrix::from_rows(width, examples.iter().map(|one| input(&scaler, one.rows)));
        let chosen = choose(examples, classes);
        let gists_of =
            |examples: &[Example]| Matrix::from_rows(GIST.min(width / 2), examples.iter().map(|one| gist(one.rows)));
        let ((kept, centres), (gists, known)) = (Kept::new(&inputs(&chosen)), Kept::new(&gists_of(&chosen)));
        let (noises, plain) = Kept::new(&Matrix::from_rows(known.width(), noises.iter().map(gist)));

        let mut ridge = (kind == HeadKind::Kernel).then(|| kernel::Ridge::new(&centres, classes));
        let mut held_out = Vec::new();
        for block in examples.chunks(BLOCK) {
            let own = gists_of(block);
            let [to_kept, to_noises] = [&known, &plain].map(|others| own.times_transposed(others));
            for ((example, to_kept), to_noises) in block.iter().zip(to_kept.rows()).zip(to_noises.rows()) {
                held_out.push(Nearest::new(example.to_strangers(&chosen, distances(to_kept)), distances(to_noises)));
            }
            ridge.iter_mut().for_each(|ridge| ridge.add(inputs(block).times_transposed(&centres), block));
        }
        let limits = Limits::fit(examples, &held_out, LEAST_DISTANCE);
        let rule = match ridge {
            Some(ridge) => Rule::Kernel(ridge.solve()),
            None => Rule::Perceptron(Perceptron::fit(&inputs(examples), examples, classes, seed)),
        };
        Self { scaler, kept, gists, noises, limits, rule }
    }

    pub(crate) fn judge(&self, row: &Matrix) -> Opinion {
        let input = input(&self.scaler, row);
        let own = gist(row);
        let [to_kept, to_noises] = [&self.gists, &self.noises].map(|others| others.cosines(&own));
        let strangeness = self.limits.strangeness(Nearest::new(distances(&to_kept), distances(&to_noises)));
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
        let gists = [&self.gists, &self.noises].iter().all(|gists| gists.is_sound(GIST.min(width / 2)));
        rule && gists && self.kept.is_sound(width) && self.scaler.is_sound(width) && self.limits.is_sound()
    }
}

fn input(scaler: &Scaler, row: &Matrix) -> Vec<f32> {
    let mut input = scaler.apply(row.values());
    to_unit_length(&mut input);
    input
}
