//! The variational autoencoder.
//!
//! One small network serves every patch of sixteen bins, in short frames and long. Its encoder sees the patch's recent
//! spectrogram, relative to the noise, and gives a Gaussian over a latent code. Its decoder turns a code into the clean
//! patch, written as a share of each noisy bin. Sharing the network across frequency is what lets it learn in a minute,
//! and work at any sample rate.

mod network;
mod pairs;
mod patches;
mod training;

use std::sync::Arc;

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};
use tyto_common::sealed::Seal;

use crate::bins::rough_exp2;
use crate::spectral::{Frame, Grid, Rule};
use network::Network;
pub use pairs::{MAX_CLIP_S, TRAINING_RATE_HZ};
use patches::{FEATURES, PATCH, Patches};
pub use training::{Progress, Training, train};

const SEAL: Seal = Seal { kind: "denoiser", version: 1 };
const LATENT: usize = 16;
/// The widths of the layers. The encoder ends with each latent's mean, and then the logarithms of their variances.
const ENCODER: [usize; 4] = [FEATURES, 96, 96, 2 * LATENT];
const DECODER: [usize; 3] = [LATENT, 64, PATCH];
/// Trained weights are of the order of 1. With none beyond this, no input can overflow the network.
const MAX_WEIGHT: f32 = 1e3;

/// A trained autoencoder.
pub struct Model {
    encoder: Network,
    decoder: Network,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    encoder: Vec<f32>,
    decoder: Vec<f32>,
}

impl Model {
    /// The content of its file.
    pub fn to_bytes(&self) -> Vec<u8> {
        SEAL.close(&Stored { encoder: self.encoder.weights.clone(), decoder: self.decoder.weights.clone() })
    }

    /// Refuses a file that is damaged, or of another kind or version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let Stored { encoder, decoder } = SEAL.open(bytes)?;
        let is_sane = encoder.iter().chain(&decoder).all(|weight| weight.abs() <= MAX_WEIGHT);
        match (Network::with_weights(&ENCODER, encoder), Network::with_weights(&DECODER, decoder)) {
            (Some(encoder), Some(decoder)) if is_sane => Ok(Self { encoder, decoder }),
            _ => Err("the model's weights are unusable; train it again".into()),
        }
    }
}

/// The share of a bin that a decoder's output stands for: a logistic function in base 2.
#[inline(always)]
fn share(output: f32) -> f32 {
    1.0 / (1.0 + rough_exp2(-output.max(-30.0)))
}

/// Cleans with a [`Model`].
pub(crate) struct Autoencoder {
    model: Arc<Model>,
    patches: Patches,
    encoded: Vec<DMatrix<f32>>,
    decoded: Vec<DMatrix<f32>>,
}

impl Autoencoder {
    pub(crate) fn new(model: Arc<Model>, grid: Grid) -> Self {
        let patches = Patches::new(grid);
        let (encoded, decoded) = (model.encoder.room(patches.count()), model.decoder.room(patches.count()));
        Self { model, patches, encoded, decoded }
    }
}

impl Rule for Autoencoder {
    #[inline(always)]
    fn clean(&mut self, frame: Frame) {
        self.patches.take(&frame);
        for (patch, features) in self.encoded[0].as_mut_slice().as_chunks_mut().0.iter_mut().enumerate() {
            self.patches.describe(patch, features);
        }
        // The likeliest code is the mean.
        self.decoded[0].copy_from(&self.model.encoder.forward(&mut self.encoded).rows(0, LATENT));
        let outputs = self.model.decoder.forward(&mut self.decoded).as_slice();
        for (bin, &output) in frame.bins.iter_mut().zip(outputs) {
            *bin = bin.scale(share(output));
        }
        // The last bin is in no patch, and goes with its neighbour.
        frame.bins[outputs.len()] *= share(outputs[outputs.len() - 1]);
    }
}
