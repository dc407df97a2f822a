//! The `embedding` kind: a frozen network describes each window, and a trained head judges the descriptions.

mod head;
mod kept;
mod kernel;
mod onnx;
mod perceptron;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::matrix::{Matrix, add_scaled};
use crate::model::Impression;
use crate::spectrum::{FrontEnd, LogMel, take_roots};
use crate::window::RANGE_DB;
use crate::yamnet::{self, Yamnet};
pub(crate) use head::Head;
pub use head::HeadKind;
use onnx::Onnx;

/// The frozen network under a head.
#[derive(Clone, Serialize, Deserialize)]
pub enum Network {
    /// YAMNet, whose weights are not in the model's file.
    Yamnet,
    /// A user's network, which the model's file carries. All its outputs, joined, describe a patch.
    Onnx {
        /// The contents of an ONNX file whose one input takes 96 frames of 64 bands.
        file: Vec<u8>,
        /// How its patches are made.
        front_end: FrontEnd,
    },
}

enum Runner {
    Yamnet(Arc<Yamnet>),
    Onnx(Box<Onnx>),
}

/// A network with its front end.
pub(crate) struct Embedder {
    log_mel: LogMel,
    runner: Runner,
}

impl Embedder {
    pub(crate) fn yamnet(yamnet: Arc<Yamnet>) -> Self {
        Self { log_mel: LogMel::new(FrontEnd::Yamnet), runner: Runner::Yamnet(yamnet) }
    }

    pub(crate) fn new(network: &Network, yamnet: Option<Arc<Yamnet>>) -> Result<Self, String> {
        match network {
            Network::Yamnet => yamnet.map(Self::yamnet).ok_or_else(|| "this kind of model needs YAMNet".into()),
            Network::Onnx { file, front_end } => {
                Ok(Self { log_mel: LogMel::new(*front_end), runner: Runner::Onnx(Box::new(Onnx::new(file)?)) })
            }
        }
    }

    pub(crate) fn width(&self) -> usize {
        match &self.runner {
            Runner::Yamnet(_) => yamnet::EMBEDDING,
            Runner::Onnx(onnx) => onnx.width(),
        }
    }

    /// One row that describes a window, and the class scores if the network is YAMNet.
    pub(crate) fn run(&self, samples: &[f32]) -> Result<(Matrix, Vec<f32>), String> {
        let patch = self.log_mel.patch(samples);
        let (embedding, scores) = match &self.runner {
            Runner::Yamnet(yamnet) => yamnet.run(patch.values()),
            Runner::Onnx(onnx) => (onnx.run(patch.values())?, Vec::new()),
        };
        Ok((Matrix::new(embedding.len(), embedding), scores))
    }

    /// One row: the roots of each value's mean, in which loud windows count for more, and of its maximum.
    pub(crate) fn pool(impressions: &[Impression]) -> Matrix {
        let width = impressions[0].features.width();
        let mut pooled = [vec![0.0; width], vec![f32::MIN; width]].concat();
        let (mean, max) = pooled.split_at_mut(width);
        let total: f32 = Impression::within(impressions, RANGE_DB).map(|(_, share)| share).sum();
        for (impression, share) in Impression::within(impressions, RANGE_DB) {
            add_scaled(mean, impression.features.values(), share / total);
            max.iter_mut().zip(impression.features.values()).for_each(|(max, value)| *max = max.max(*value));
        }
        take_roots(&mut pooled);
        Matrix::new(pooled.len(), pooled)
    }
}
