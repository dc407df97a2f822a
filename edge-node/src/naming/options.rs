//! How a node names its sounds, and the options that say so.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tyto_denoise::Method;
use tyto_learn::{Classifier, Model};

use super::{in_file, read_model, weights};
use crate::cleaning::MethodName;

/// How a node names its sounds.
#[derive(Clone)]
pub struct Naming {
    pub(super) classifier: Arc<Classifier>,
    /// How each beam is cleaned first.
    pub(super) denoise: Method,
}

impl Naming {
    /// The beams go to this classifier as they are.
    pub fn new(classifier: Classifier) -> Self {
        Self { classifier: classifier.into(), denoise: Method::None }
    }

    /// Every label that it can give.
    pub(crate) fn labels(&self) -> Vec<String> {
        self.classifier.labels().iter().map(ToString::to_string).collect()
    }
}

/// `run` and `observe` take the same options.
#[derive(clap::Args)]
pub(crate) struct NamingArgs {
    /// A model that `train` made, whose labels are added to YAMNet's
    #[arg(long)]
    model: Option<PathBuf>,
    /// Clean each beam before it is classified [default: none, or vae with --denoise-model]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    denoise: Option<MethodName>,
    /// A model from train-denoiser
    #[arg(long, value_name = "MODEL")]
    denoise_model: Option<PathBuf>,
    /// Only locate sounds, which takes less time and memory
    #[arg(long, conflicts_with_all = ["model", "denoise", "denoise_model"])]
    pub(crate) no_labels: bool,
}

impl NamingArgs {
    /// Gives `None`, and says why, if there is nothing to name sounds with.
    pub(crate) fn resolve(&self) -> anyhow::Result<Option<Naming>> {
        if self.no_labels {
            return Ok(None);
        }
        let options = ["--denoise", "--denoise-model"];
        let denoise = MethodName::None.unless(self.denoise, self.denoise_model.as_deref(), options)?;
        Ok(node_classifier(self.model.as_deref())?.map(|classifier| Naming { denoise, ..Naming::new(classifier) }))
    }
}

/// What a node names sounds with: YAMNet if it is there, and the user's model if there is one.
fn node_classifier(path: Option<&Path>) -> anyhow::Result<Option<Classifier>> {
    let model = path.map(read_model).transpose()?;
    let yamnet = match weights::yamnet() {
        Err(error) if model.as_ref().is_some_and(Model::needs_yamnet) => return Err(error),
        Err(error) => {
            tracing::warn!("sounds get {} labels: {error:#}", if model.is_some() { "only the model's" } else { "no" });
            None
        }
        Ok(yamnet) => Some(yamnet),
    };
    match model.zip(path) {
        Some((model, path)) => Classifier::combined(model, yamnet).map(Some).map_err(in_file(path)),
        None => Ok(yamnet.map(Classifier::pretrained)),
    }
}
