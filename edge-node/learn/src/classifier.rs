//! Joins YAMNet's own classes and a trained model into one set of labels.

use std::sync::Arc;

use tyto_common::report::{Label, Name};

use crate::matrix::{Matrix, add_scaled, place_of_max, sum};
use crate::model::{Ear, Impression, Model, Opinion};
use crate::vocabulary::{MOTORS, THREATS, Vocabulary};
use crate::window::Window;
use crate::yamnet::Yamnet;
use crate::{NAMELESS, UNKNOWN};

/// A pretrained label that has this mean confidence on a class's examples may as well be a name for that class as not.
const ALIAS_SHARE: f32 = 0.05;

/// A confidence from 0 to 1 for each of a classifier's labels.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict(pub Vec<f32>);

impl Verdict {
    pub(crate) fn best(&self) -> usize {
        place_of_max(&self.0)
    }
}

/// Names sounds. It keeps nothing between calls, so threads can share it.
pub struct Classifier {
    labels: Vec<Name>,
    /// Its labels come first.
    pretrained: Option<Vocabulary>,
    trained: Option<Trained>,
}

struct Trained {
    model: Model,
    ear: Ear,
    /// Where each of the model's labels is among all labels, and then where `unknown` is.
    places: Vec<usize>,
}

impl Opinion {
    /// By class, and then for `unknown`, which wins once the strangeness passes 1.
    pub(crate) fn with_unknown(mut self) -> Verdict {
        let unknown = if self.strangeness > 1.0 { 1.0 - 0.5 / self.strangeness.powi(4) } else { 0.0 };
        self.shares.iter_mut().for_each(|share| *share *= 1.0 - unknown);
        self.shares.push(unknown);
        Verdict(self.shares)
    }
}

impl Classifier {
    /// Gives the labels that a person can act on, with no training.
    pub fn pretrained(yamnet: Arc<Yamnet>) -> Self {
        Self::speaking(Vocabulary::actionable(yamnet))
    }

    /// Gives all of YAMNet's 521 classes.
    pub fn all_classes(yamnet: Arc<Yamnet>) -> Self {
        Self::speaking(Vocabulary::all(yamnet))
    }

    fn speaking(vocabulary: Vocabulary) -> Self {
        Self { labels: vocabulary.labels.clone(), pretrained: Some(vocabulary), trained: None }
    }

    /// Gives a model's labels and `unknown`.
    pub fn trained(model: Model, yamnet: Option<Arc<Yamnet>>) -> Result<Self, String> {
        Self { labels: Vec::new(), pretrained: None, trained: None }.with(model, yamnet)
    }

    /// Gives a model's labels and `unknown`, and the pretrained labels too if YAMNet is there.
    pub fn combined(model: Model, yamnet: Option<Arc<Yamnet>>) -> Result<Self, String> {
        match &yamnet {
            Some(network) => Self::pretrained(network.clone()).with(model, yamnet),
            None => Self::trained(model, None),
        }
    }

    fn with(mut self, model: Model, yamnet: Option<Arc<Yamnet>>) -> Result<Self, String> {
        let place = |name: &str| {
            self.labels.iter().position(|label| label.eq_ignore_ascii_case(name)).unwrap_or_else(|| {
                self.labels.push(name.into());
                self.labels.len() - 1
            })
        };
        let places = model.labels.iter().map(String::as_str).chain([UNKNOWN]).map(place).collect();
        self.trained = Some(Trained { ear: model.ear(yamnet)?, model, places });
        Ok(self)
    }

    /// Every label that it can give.
    pub fn labels(&self) -> &[Name] {
        &self.labels
    }

    /// Whether one of its labels has one of these names.
    pub(crate) fn is_among(&self, label: usize, names: &[&str]) -> bool {
        names.iter().any(|name| self.labels[label].eq_ignore_ascii_case(name))
    }

    /// The costly step. Only a user's own network can fail.
    pub fn hear(&self, window: &Window) -> Result<Impression, String> {
        let mut impression = match &self.trained {
            Some(trained) => trained.ear.hear(window)?,
            None => Impression { level_db: window.level_db, features: Matrix::default(), scores: Vec::new() },
        };
        if let Some(vocabulary) = &self.pretrained {
            vocabulary.score(window, &mut impression.scores)?;
        }
        Ok(impression)
    }

    /// Judges impressions of one sound together. None at all is silence.
    pub fn judge(&self, impressions: &[Impression]) -> Verdict {
        let mut verdict = vec![0.0; self.labels.len()];
        let pretrained = self.pretrained.as_ref().map(|vocabulary| vocabulary.judge(impressions));
        let Some(trained) = &self.trained else { return pretrained.unwrap_or(Verdict(verdict)) };
        let own = if impressions.is_empty() {
            Opinion { shares: vec![0.0; trained.model.labels.len()], strangeness: f32::INFINITY }
        } else {
            trained.model.judge(&trained.ear.pool(impressions))
        };
        for (class, (&place, confidence)) in trained.places.iter().zip(own.with_unknown().0).enumerate() {
            verdict[place] += confidence;
            if let Some(pretrained) = &pretrained {
                let yielded = self.yielded(trained, class, pretrained);
                verdict[place] -= confidence * sum(&yielded).min(1.0);
                add_scaled(&mut verdict, &yielded, confidence);
            }
        }
        Verdict(verdict)
    }

    /// By pretrained label but `other`: the share of its confidence that one of the model's classes gives up to it.
    ///
    /// YAMNet names what the model calls `other` or `unknown`, and the threats that it was not taught. Its other
    /// untaught labels stand too, unless they are what it calls that class, as it calls an owl `bird`.
    fn yielded(&self, trained: &Trained, class: usize, pretrained: &Verdict) -> Vec<f32> {
        let (best, is_taught) = (pretrained.best(), |label| trained.places.contains(&label));
        let is_ceded =
            self.is_among(trained.places[class], NAMELESS) || self.is_among(best, THREATS) && !is_taught(best);
        let aliases = trained.model.aliases.get(class).filter(|aliases| aliases.len() == pretrained.0.len());
        let part = |label: usize| match aliases {
            _ if is_ceded => 1.0,
            Some(aliases) if !is_taught(label) => {
                let is_kin =
                    |&other: &usize| other == label || self.is_among(label, MOTORS) && self.is_among(other, MOTORS);
                let share: f32 = (0..aliases.len()).filter(is_kin).map(|other| aliases[other]).sum();
                1.0 / (1.0 + (share / ALIAS_SHARE).powi(2))
            }
            _ => 0.0,
        };
        (0..pretrained.0.len() - 1).map(|label| part(label) * pretrained.0[label]).collect()
    }

    /// The labels of a verdict, likeliest first.
    pub fn ranked(&self, verdict: &Verdict) -> Vec<Label> {
        let label = |(name, &share): (&Name, &f32)| Label { name: name.clone(), confidence: share.min(1.0).into() };
        let mut labels: Vec<Label> = self.labels.iter().zip(&verdict.0).map(label).collect();
        labels.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
        labels
    }
}
