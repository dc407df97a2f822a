//! Turns labelled clips into examples, and examples into a model.

mod augment;
mod folds;

use std::sync::Arc;

use rand::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;

use crate::eigen::{Signatures, Spectra};
use crate::embedding::{Embedder, Head, HeadKind, Network};
use crate::matrix::Matrix;
use crate::model::{Ear, Example, Impression, Learnt, Model};
use crate::tree::{Forest, FrameFeatures, TreeShape};
use crate::vocabulary::Vocabulary;
use crate::window::{CLIP_WINDOWS, Loudest, Window};
use crate::yamnet::Yamnet;
use crate::{HOP, WINDOW};
pub use folds::{Confusion, assign_folds};

/// A longer recording is learnt in pieces of up to this many samples, which is as much as a clip is judged by.
const PIECE: usize = WINDOW + (CLIP_WINDOWS - 1) * HOP;
/// A piece this far below a recording's loudest is a pause, not the sound.
const PIECE_RANGE_DB: f32 = 20.0;
/// What a piece's altered copies weigh together, beside the piece itself.
const COPIES_WEIGHT: f32 = 0.5;
/// This many windows of plain noise, each of another colour, show a model what noise alone is like.
const NOISES: usize = 24;

/// What to train.
#[derive(Clone)]
pub enum Recipe {
    /// A head on a frozen network.
    Embedding(Network, HeadKind),
    /// A decision tree, or a forest.
    Tree(TreeShape),
    /// A mean and principal components for each class.
    Eigen,
}

/// A labelled recording, reduced to its features.
pub struct Clip {
    class: usize,
    fold: usize,
    /// Each piece as it is, and then its altered copies. The piece that holds the loudest window is first.
    pieces: Vec<(Matrix, Vec<Matrix>)>,
    /// The pretrained verdict on the loudest window of each piece and copy, if YAMNet is there.
    aliases: Vec<Vec<f32>>,
}

/// Trains models of one recipe. The same clips and seed give the same model.
pub struct Trainer {
    recipe: Recipe,
    ear: Ear,
    pretrained: Option<Vocabulary>,
    noises: Vec<Matrix>,
    labels: Vec<String>,
    copies: usize,
    seed: u64,
}

impl Trainer {
    /// The usual number of altered copies.
    pub const COPIES: usize = 3;

    /// Each clip is also learnt in `copies` altered copies. With YAMNet, a model notes what that calls each class.
    pub fn new(
        recipe: Recipe,
        labels: Vec<String>,
        yamnet: Option<Arc<Yamnet>>,
        copies: usize,
        seed: u64,
    ) -> Result<Self, String> {
        let pretrained = yamnet.clone().map(Vocabulary::actionable);
        let ear = match &recipe {
            Recipe::Embedding(network, _) => Ear::Embedding(Embedder::new(network, yamnet)?),
            Recipe::Tree(_) => Ear::Tree(FrameFeatures::default()),
            Recipe::Eigen => Ear::Eigen(Spectra::new()),
        };
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let windows = (0..NOISES).filter_map(|_| Window::new(&augment::noise(WINDOW, &mut random)));
        let noises = windows.map(|window| Ok(ear.pool(&[ear.hear(&window)?]))).collect::<Result<_, String>>()?;
        Ok(Self { recipe, ear, pretrained, noises, labels, copies, seed })
    }

    /// Loudest first. The pretrained verdict on that one is added to `aliases`.
    fn impressions(&self, samples: &[f32], aliases: &mut Vec<Vec<f32>>) -> Result<Vec<Impression>, String> {
        let windows = Loudest::of(samples);
        let mut impressions = windows.iter().map(|window| self.ear.hear(window)).collect::<Result<Vec<_>, _>>()?;
        if let Some((pretrained, loudest)) = self.pretrained.as_ref().zip(windows.first()) {
            pretrained.score_once(loudest, &mut impressions[0].scores)?;
            aliases.push(pretrained.judge(&impressions[..1]).0);
        }
        Ok(impressions)
    }

    /// The costly step, for one recording. `class` is the place of its label. Gives `None` if it is silent.
    pub fn study(&self, samples: &[f32], class: usize, fold: usize) -> Result<Option<Clip>, String> {
        // Seeded by the sound, so that a clip's copies do not depend on which other clips there are.
        let seed = samples
            .iter()
            .step_by(97)
            .fold(self.seed, |seed, sample| seed.rotate_left(7) ^ u64::from(sample.to_bits()));
        let (mut random, mut pieces) = (Xoshiro256PlusPlus::seed_from_u64(seed), Vec::new());
        for piece in samples.chunks(samples.len().div_ceil(samples.len().div_ceil(PIECE).max(1)).max(1)) {
            let mut aliases = Vec::new();
            let whole = self.impressions(piece, &mut aliases)?;
            let Some(loudest) = whole.first() else { continue };
            let mut copies = Vec::new();
            for _ in 0..self.copies {
                let altered = self.impressions(&augment::altered(piece, &mut random), &mut aliases)?;
                copies.extend((!altered.is_empty()).then(|| self.ear.pool(&altered)));
            }
            pieces.push((loudest.level_db, ((self.ear.pool(&whole), copies), aliases)));
        }
        pieces.sort_by(|a, b| b.0.total_cmp(&a.0));
        let Some(floor_db) = pieces.first().map(|loudest| loudest.0 - PIECE_RANGE_DB) else { return Ok(None) };
        let loud = pieces.into_iter().filter(|piece| piece.0 > floor_db);
        let (pieces, aliases): (_, Vec<_>) = loud.map(|piece| piece.1).unzip();
        Ok(Some(Clip { class, fold, pieces, aliases: aliases.concat() }))
    }

    /// Trains on the clips outside the fold `held_out`. Classes with no clip there are left out of the model.
    pub fn fit(&self, clips: &[Clip], held_out: Option<usize>) -> Option<Model> {
        let clips = || clips.iter().filter(|clip| Some(clip.fold) != held_out);
        let mut pieces = vec![0; self.labels.len()];
        clips().for_each(|clip| pieces[clip.class] += clip.pieces.len());
        let present: Vec<usize> = (0..pieces.len()).filter(|&class| pieces[class] > 0).collect();
        let (classes, mut examples) = (present.len(), Vec::new());
        let class_weight = pieces.iter().sum::<usize>() as f32 / classes as f32;
        for clip in clips() {
            let (class, weight) =
                (present.partition_point(|&class| class < clip.class), class_weight / pieces[clip.class] as f32);
            for (rows, copies) in &clip.pieces {
                let original = Example { rows, class, fold: clip.fold, weight, is_original: true };
                let weight = weight * COPIES_WEIGHT / copies.len() as f32;
                examples.push(original);
                examples.extend(copies.iter().map(|rows| Example { rows, weight, is_original: false, ..original }));
            }
        }
        examples.first()?;
        let learnt = match &self.recipe {
            Recipe::Embedding(network, head) => {
                Learnt::Embedding(network.clone(), Head::fit(*head, &examples, classes, &self.noises, self.seed).into())
            }
            Recipe::Tree(shape) => Learnt::Tree(Forest::fit(*shape, &examples, classes, &self.noises, self.seed)),
            Recipe::Eigen => Learnt::Eigen(Signatures::fit(&examples, classes)),
        };
        let width = self.pretrained.as_ref().map_or(0, |pretrained| pretrained.labels.len());
        let aliases = |&class: &usize| {
            Matrix::from_rows(width, clips().filter(|clip| clip.class == class).flat_map(|clip| &clip.aliases)).mean()
        };
        let labels = present.iter().map(|&class| self.labels[class].clone()).collect();
        Some(Model { labels, learnt, aliases: present.iter().map(aliases).collect() })
    }

    /// With nothing counted yet.
    pub fn confusion(&self) -> Confusion {
        Confusion::new(&self.labels)
    }

    /// Counts how a model of this trainer judges the clips of one fold.
    pub fn test(&self, model: &Model, clips: &[Clip], fold: usize, confusion: &mut Confusion) {
        for clip in clips.iter().filter(|clip| clip.fold == fold) {
            let given = model.labels.get(model.judge(&clip.pieces[0].0).with_unknown().best());
            let given = given.and_then(|given| self.labels.iter().position(|label| label == given));
            confusion.add(clip.class, given.unwrap_or(self.labels.len()));
        }
    }
}
