//! A trained model of any kind, and its file.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tyto_common::report::check_name;
use tyto_common::sealed::Seal;

use crate::OTHER;
use crate::eigen::{Signatures, Spectra};
use crate::embedding::{Embedder, Head, Network};
use crate::matrix::{Matrix, place_of_max};
use crate::tree::{Forest, FrameFeatures};
use crate::window::Window;
use crate::yamnet::Yamnet;

/// The version covers the features too: a model is worthless if they change under it.
pub(crate) const SEAL: Seal = Seal { kind: "classifier", version: 2 };

/// What a classifier has drawn from one window.
#[derive(Clone)]
pub struct Impression {
    pub(crate) level_db: f32,
    /// For a trained model: a row for each frame, or one for the whole window.
    pub(crate) features: Matrix,
    /// YAMNet's own, if it was run.
    pub(crate) scores: Vec<f32>,
}

impl Impression {
    /// Those that are less than `range_db` below the loudest, each with its amplitude as a share of the loudest's.
    pub(crate) fn within(all: &[Self], range_db: f32) -> impl Iterator<Item = (&Self, f32)> {
        let top_db = all.iter().map(|impression| impression.level_db).fold(f32::MIN, f32::max);
        let loud = all.iter().filter(move |impression| impression.level_db > top_db - range_db);
        loud.map(move |impression| (impression, 10f32.powf((impression.level_db - top_db) / 20.0)))
    }
}

/// Computes the features of one kind of model, for training and for use alike.
pub(crate) enum Ear {
    Embedding(Embedder),
    Tree(FrameFeatures),
    Eigen(Spectra),
}

impl Ear {
    pub(crate) fn hear(&self, window: &Window) -> Result<Impression, String> {
        let (features, scores) = match self {
            Self::Embedding(embedder) => embedder.run(&window.samples)?,
            Self::Tree(features) => (features.of(window), Vec::new()),
            Self::Eigen(spectra) => (spectra.of(window), Vec::new()),
        };
        Ok(Impression { level_db: window.level_db, features, scores })
    }

    /// Draws the impressions of one sound together into the rows that a model learns from or judges.
    pub(crate) fn pool(&self, impressions: &[Impression]) -> Matrix {
        match self {
            Self::Embedding(_) => Embedder::pool(impressions),
            Self::Tree(_) => FrameFeatures::pool(impressions),
            Self::Eigen(_) => Spectra::pool(impressions),
        }
    }
}

/// One sound to learn from.
#[derive(Clone, Copy)]
pub(crate) struct Example<'a> {
    pub rows: &'a Matrix,
    pub class: usize,
    /// Examples in different folds come from different recordings.
    pub fold: usize,
    /// The weights of each class add up to the same.
    pub weight: f32,
    /// Whether it is a recording as it was given, with nothing cut out or added.
    pub is_original: bool,
}

/// What a model makes of one sound.
pub(crate) struct Opinion {
    /// By class. They add up to one.
    pub shares: Vec<f32>,
    /// How unlike the training it is. Beyond 1 it is unknown.
    pub strangeness: f32,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Learnt {
    Embedding(Network, Box<Head>),
    Tree(Forest),
    Eigen(Signatures),
}

impl Learnt {
    fn judge(&self, rows: &Matrix) -> Opinion {
        match self {
            Self::Embedding(_, head) => head.judge(rows),
            Self::Tree(forest) => forest.judge(rows),
            Self::Eigen(signatures) => signatures.judge(rows),
        }
    }
}

/// What `train` makes: a user's labels, and how to tell them apart.
#[derive(Serialize, Deserialize)]
pub struct Model {
    pub(crate) labels: Vec<String>,
    pub(crate) learnt: Learnt,
    /// By class: the mean confidence of each pretrained label on its examples, if YAMNet was there to hear them.
    pub(crate) aliases: Vec<Vec<f32>>,
}

impl Model {
    /// The contents of its file.
    pub fn to_bytes(&self) -> Vec<u8> {
        SEAL.close(self)
    }

    /// Reads a file's contents, and refuses any that could not be run.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let model: Self = SEAL.open(bytes)?;
        model.labels.iter().try_for_each(|label| check_name("label", label))?;
        let classes = model.labels.len();
        let is_sound = match &model.learnt {
            Learnt::Embedding(_, head) => head.is_sound(classes),
            Learnt::Tree(forest) => forest.is_sound(classes),
            Learnt::Eigen(signatures) => signatures.is_sound(classes),
        };
        let is_share = |share: &f32| (0.0..=1.001).contains(share);
        let is_sound = is_sound && model.aliases.len() == classes && model.aliases.iter().flatten().all(is_share);
        if is_sound && classes > 0 { Ok(model) } else { Err("the model is damaged: its parts do not fit".into()) }
    }

    /// A forest tells a new sound only roughly, so its `other`, which already says "none of these", is left to stand.
    pub(crate) fn judge(&self, rows: &Matrix) -> Opinion {
        let opinion = self.learnt.judge(rows);
        let is_other = self.labels[place_of_max(&opinion.shares)].eq_ignore_ascii_case(OTHER);
        if is_other && matches!(self.learnt, Learnt::Tree(_)) {
            Opinion { strangeness: 0.0, ..opinion }
        } else {
            opinion
        }
    }

    /// Whether it can run only with YAMNet.
    pub fn needs_yamnet(&self) -> bool {
        matches!(self.learnt, Learnt::Embedding(Network::Yamnet, _))
    }

    /// Its trees as text, if it is made of trees.
    pub fn rules(&self) -> Option<String> {
        if let Learnt::Tree(forest) = &self.learnt { Some(forest.rules(&self.labels)) } else { None }
    }

    pub(crate) fn ear(&self, yamnet: Option<Arc<Yamnet>>) -> Result<Ear, String> {
        Ok(match &self.learnt {
            Learnt::Embedding(network, head) => {
                let embedder = Embedder::new(network, yamnet)?;
                if !head.fits(&embedder) {
                    return Err("the model is damaged: its head does not fit its network".into());
                }
                Ear::Embedding(embedder)
            }
            Learnt::Tree(_) => Ear::Tree(FrameFeatures::default()),
            Learnt::Eigen(_) => Ear::Eigen(Spectra::new()),
        })
    }
}
