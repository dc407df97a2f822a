//! Google's YAMNet: a MobileNet that scores a patch for 521 classes of the AudioSet ontology.

mod layers;
#[cfg(test)]
mod tests;
mod tflite;

use std::cell::RefCell;

use fearless_simd::{Level, dispatch, prelude::*};
use rten_simd::SimdUnaryOp;
use sha2::{Digest, Sha256};
use tyto_common::report::Name;

use crate::matrix::add_scaled;
use crate::spectrum::{MEL_BANDS, PATCH_FRAMES};
use layers::{Map, Pointwise, Rounded, Spatial};
use tflite::Weights;

pub(crate) const CLASSES: usize = 521;
/// Of the thirteen pairs of a 3x3 and a 1x1 convolution.
const STRIDES: [usize; 13] = [1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1];
/// The pairs, counted from 0, whose mean outputs describe a sound. The last is YAMNet's own embedding.
const TAPPED: [usize; 4] = [6, 8, 10, 12];
/// Their channels together.
pub(crate) const EMBEDDING: usize = 3 * 512 + 1024;

/// The network, ready to run on any number of threads.
pub struct Yamnet {
    first: Spatial,
    pairs: Vec<(Spatial, Pointwise)>,
    dense: Pointwise,
    classes: Vec<Name>,
}

impl Yamnet {
    /// The SHA-256 of the one file that is known to hold this network.
    pub const SHA256: &str = "10c95ea3eb9a7bb4cb8bddf6feb023250381008177ac162ce169694d05c317de";
    /// The length of that file.
    pub const FILE_BYTES: u64 = 4_126_810;

    /// Builds the network from the bytes of `yamnet.tflite`.
    pub fn from_tflite(file: &[u8]) -> Result<Self, String> {
        let digest: String = Sha256::digest(file).iter().map(|byte| format!("{byte:02x}")).collect();
        let parts = (digest == Self::SHA256).then(|| tflite::layers(file).zip(tflite::class_names(file))).flatten();
        let (layers, classes) = parts.ok_or_else(|| format!("its SHA-256 is {digest}, not {}", Self::SHA256))?;
        Ok(Self::new(layers, classes.into_iter().map(Name::from).collect()))
    }

    fn new(layers: Vec<Weights>, classes: Vec<Name>) -> Self {
        let mut layers = layers.into_iter();
        let mut next = || layers.next().expect("the file has every layer");
        let first = Spatial::new(2, &next(), |channel, tap| channel * 9 + tap);
        let pair = |stride| {
            let spatial = next();
            (
                Spatial::new(stride, &spatial, |channel, tap| tap * spatial.biases.len() + channel),
                Pointwise::new(next()),
            )
        };
        Self { first, pairs: STRIDES.map(pair).into(), dense: Pointwise::new(next()), classes }
    }

    pub(crate) fn classes(&self) -> &[Name] {
        &self.classes
    }

    /// The means of the tapped layers one after another, and each class's score from 0 to 1.
    pub(crate) fn run(&self, patch: &[f32]) -> (Vec<f32>, Vec<f32>) {
        thread_local!(static BUFFERS: RefCell<(Map, Map, Rounded)> = RefCell::default());
        // They are taken, not borrowed: while it waits for a product, a pool's thread may start on another patch.
        let mut buffers = BUFFERS.take();
        let output = dispatch!(Level::new(), simd => self.run_on(simd, patch, &mut buffers));
        BUFFERS.set(buffers);
        output
    }

    #[inline(always)]
    fn run_on<S: Simd>(
        &self,
        simd: S,
        patch: &[f32],
        (input, map, rounded): &mut (Map, Map, Rounded),
    ) -> (Vec<f32>, Vec<f32>) {
        input.reshape(PATCH_FRAMES, MEL_BANDS, 1).copy_from_slice(patch);
        self.first.spread(simd, input, map);
        let mut embedding = Vec::new();
        for (pair, (spatial, pointwise)) in self.pairs.iter().enumerate() {
            spatial.separable(simd, pointwise, map, rounded);
            if TAPPED.contains(&pair) {
                let (start, share) = (embedding.len(), 1.0 / (map.frames * map.bands) as f32);
                embedding.resize(start + map.channels, 0.0);
                for point in map.values().chunks_exact(map.channels) {
                    add_scaled(&mut embedding[start..], point, share);
                }
            }
        }
        let mut scores = vec![0.0; CLASSES];
        rounded.set(simd, &embedding[embedding.len() - map.channels..], &self.dense);
        self.dense.run(rounded, f32::MIN, f32::MAX, &mut scores);
        rten_vecmath::Sigmoid {}.map_mut(&mut scores);
        (embedding, scores)
    }
}
