//! Joins YAMNet's own classes and a trained model into one set of labels.

use std::sync::Arc;

use tyto_common::report::{Label, Name};

use crate::matrix::{Matrix, place_of_max};
use crate::model::{Ear, Impression, Model, Opinion};
use crate::vocabulary::Vocabulary;
use crate::window::Window;
use crate::yamnet::Yamnet;
use crate::{OTHER, UNKNOWN};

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
        let unknown = trained.places[trained.places.len() - 1];
        if impressions.is_empty() {
            verdict[unknown] = 1.0;
        } else {
            let own = trained.model.learnt.judge(&trained.ear.pool(impressions)).with_unknown();
            trained.places.iter().zip(own.0).for_each(|(&place, confidence)| verdict[place] += confidence);
        }
        if let Some(pretrained) = pretrained {
            self.add_pretrained(&mut verdict, &pretrained, trained);
        }
        Verdict(verdict)
    }

    /// YAMNet names what the model calls `other` or `unknown`. It also keeps the threats that the model was not taught.
    fn add_pretrained(&self, verdict: &mut [f32], pretrained: &Verdict, trained: &Trained) {
        let (best, other) = (pretrained.best(), pretrained.0.len() - 1);
        let is_kept = Vocabulary::is_threat(best) && !trained.places.contains(&best);
        let mut handed_over = 0.0;
        for (label, confidence) in self.labels.iter().zip(&mut *verdict) {
            if is_kept || [OTHER, UNKNOWN].contains(&&**label) {
                handed_over += *confidence;
                *confidence *= pretrained.0[other];
            }
        }
        verdict.iter_mut().zip(&pretrained.0[..other]).for_each(|(sum, share)| *sum += handed_over * share);
    }

    /// The labels of a verdict, likeliest first.
    pub fn ranked(&self, verdict: &Verdict) -> Vec<Label> {
        let label = |(name, &share): (&Name, &f32)| Label { name: name.clone(), confidence: share.min(1.0).into() };
        let mut labels: Vec<Label> = self.labels.iter().zip(&verdict.0).map(label).collect();
        labels.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
        labels
    }
}
