//! Runs a user's ONNX network on RTen.

use std::sync::Arc;

use rten::{Dimension, Model, RunOptions, ThreadPool, ValueView};

use crate::matrix::all_finite;
use crate::spectrum::{MEL_BANDS, PATCH_FRAMES};

/// A head's size grows with its network's outputs.
const MAX_WIDTH: usize = 16_384;

pub(super) struct Onnx {
    model: Model,
    input_shape: Vec<usize>,
    width: usize,
    /// One thread: a patch is too small to share out.
    pool: Arc<ThreadPool>,
}

impl Onnx {
    pub(super) fn new(file: &[u8]) -> Result<Self, String> {
        let model =
            Model::load(file.to_vec()).map_err(|error| format!("the ONNX network cannot be loaded: {error}"))?;
        let size = |dimension| if let Dimension::Fixed(size) = dimension { size } else { 1 };
        let input_shape: Vec<usize> = model.input_shape(0).into_iter().flatten().map(size).collect();
        if model.input_ids().len() != 1 || !input_shape.iter().filter(|&&size| size != 1).eq(&[PATCH_FRAMES, MEL_BANDS])
        {
            return Err(format!(
                "the network must have one input of 96 frames by 64 bands; its first is {input_shape:?}"
            ));
        }
        let mut onnx = Self { model, input_shape, width: 0, pool: Arc::new(ThreadPool::with_num_threads(1)) };
        onnx.width = onnx.outputs(&[0.0; PATCH_FRAMES * MEL_BANDS])?.len();
        if !(1..=MAX_WIDTH).contains(&onnx.width) {
            return Err(format!("the network gives {} values, and a head takes 1 to {MAX_WIDTH}", onnx.width));
        }
        Ok(onnx)
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn run(&self, patch: &[f32]) -> Result<Vec<f32>, String> {
        let outputs = Some(self.outputs(patch)?).filter(|outputs| outputs.len() == self.width && all_finite(outputs));
        outputs.ok_or_else(|| format!("the network did not give {} finite numbers", self.width))
    }

    fn outputs(&self, patch: &[f32]) -> Result<Vec<f32>, String> {
        let failed = |error: &dyn std::fmt::Display| format!("the ONNX network cannot be run: {error}");
        let input = ValueView::from_shape(&self.input_shape[..], patch).map_err(|error| failed(&error))?;
        let options = RunOptions::default().with_thread_pool(Some(self.pool.clone()));
        let inputs = vec![(self.model.input_ids()[0], input.into())];
        let outputs = self.model.run(inputs, self.model.output_ids(), Some(options)).map_err(|error| failed(&error))?;
        Ok(outputs
            .into_iter()
            .filter_map(|output| output.into_tensor::<f32>())
            .flat_map(|tensor| tensor.into_data())
            .collect())
    }
}
