//! Dense layers with rectifiers between them, their gradients, and Adam. Each column of a matrix is one example.

use nalgebra::{DMatrix, DMatrixView, DMatrixViewMut};
use rand::Rng;
use rand_distr::{Distribution, StandardNormal};

use crate::bins::combine;

const MEAN_MEMORY: f32 = 0.9;
const SQUARE_MEMORY: f32 = 0.99;

pub(super) struct Network {
    widths: &'static [usize],
    /// Layer by layer: the matrix by columns, then the biases.
    pub weights: Vec<f32>,
}

/// Each layer's number of inputs and of outputs.
fn layers(widths: &[usize]) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator {
    widths.windows(2).map(|pair| (pair[0], pair[1]))
}

impl Network {
    /// Untrained, by He's rule. The last layer starts small, so that the first outputs are near zero.
    pub(super) fn random(widths: &'static [usize], random: &mut impl Rng) -> Self {
        let mut weights = Vec::new();
        for (layer, (inputs, outputs)) in layers(widths).enumerate() {
            let sigma = (if layer + 2 == widths.len() { 0.2 } else { 2.0 } / inputs as f32).sqrt();
            let draws = StandardNormal.sample_iter(&mut *random).take(inputs * outputs);
            weights.extend(draws.map(|draw: f32| sigma * draw).chain(vec![0.0; outputs]));
        }
        Self { widths, weights }
    }

    /// `None` if there are too many or too few.
    pub(super) fn with_weights(widths: &'static [usize], weights: Vec<f32>) -> Option<Self> {
        let count: usize = layers(widths).map(|(inputs, outputs)| (inputs + 1) * outputs).sum();
        (weights.len() == count).then_some(Self { widths, weights })
    }

    /// A matrix for the input, and one for each layer's output.
    pub(super) fn room(&self, examples: usize) -> Vec<DMatrix<f32>> {
        self.widths.iter().map(|&width| DMatrix::zeros(width, examples)).collect()
    }

    /// Fills the rest of `values` from the first, and gives the last.
    pub(super) fn forward<'a>(&self, values: &'a mut [DMatrix<f32>]) -> &'a DMatrix<f32> {
        let mut rest = &self.weights[..];
        for (layer, (inputs, outputs)) in layers(self.widths).enumerate() {
            let (own, later) = rest.split_at((inputs + 1) * outputs);
            let ((matrix, biases), (before, after)) = (own.split_at(inputs * outputs), values.split_at_mut(layer + 1));
            after[0].gemm(1.0, &DMatrixView::from_slice(matrix, outputs, inputs), &before[layer], 0.0);
            let least = if later.is_empty() { f32::MIN } else { 0.0 };
            for example in after[0].as_mut_slice().chunks_exact_mut(outputs) {
                combine(example, biases, |value, bias| (value + bias).max(least));
            }
            rest = later;
        }
        &values[values.len() - 1]
    }

    /// From the loss's slopes at the output, in the last of `slopes`, finds its `gradient` and its slopes at each layer.
    ///
    /// `values` are as [`Self::forward`] left them. The slopes at the input are found only `to_input`.
    pub(super) fn backward(
        &self,
        values: &[DMatrix<f32>],
        slopes: &mut [DMatrix<f32>],
        gradient: &mut [f32],
        to_input: bool,
    ) {
        let mut end = self.weights.len();
        for (layer, (inputs, outputs)) in layers(self.widths).enumerate().rev() {
            let (start, (before, after)) = (end - (inputs + 1) * outputs, slopes.split_at_mut(layer + 1));
            let (of_matrix, of_biases) = gradient[start..end].split_at_mut(inputs * outputs);
            DMatrixViewMut::from_slice(of_matrix, outputs, inputs).gemm(1.0, &after[0], &turned(&values[layer]), 0.0);
            of_biases.copy_from_slice(after[0].column_sum().as_slice());
            if layer > 0 || to_input {
                let matrix = DMatrixView::from_slice(&self.weights[start..], outputs, inputs).transpose();
                before[layer].gemm(1.0, &matrix, &after[0], 0.0);
            }
            if layer > 0 {
                let rectified = |slope, value| if value > 0.0 { slope } else { 0.0 };
                combine(before[layer].as_mut_slice(), values[layer].as_slice(), rectified);
            }
            end = start;
        }
    }
}

/// The transpose, without a copy.
fn turned(matrix: &DMatrix<f32>) -> DMatrixView<'_, f32, nalgebra::Dyn, nalgebra::Dyn> {
    DMatrixView::from_slice_with_strides(matrix.as_slice(), matrix.ncols(), matrix.nrows(), matrix.nrows(), 1)
}

/// Kingma and Ba's optimiser, for one network.
pub(super) struct Adam {
    pub gradient: Vec<f32>,
    mean: Vec<f32>,
    square: Vec<f32>,
    steps: f32,
}

impl Adam {
    pub(super) fn new(network: &Network) -> Self {
        let zeros = vec![0.0; network.weights.len()];
        Self { gradient: zeros.clone(), mean: zeros.clone(), square: zeros, steps: 0.0 }
    }

    /// Moves the weights against `gradient`.
    pub(super) fn step(&mut self, network: &mut Network, rate: f32) {
        self.steps += 1.0;
        let rate = rate * (1.0 - SQUARE_MEMORY.powf(self.steps)).sqrt() / (1.0 - MEAN_MEMORY.powf(self.steps));
        let moments = self.mean.iter_mut().zip(&mut self.square);
        for ((weight, gradient), (mean, square)) in network.weights.iter_mut().zip(&self.gradient).zip(moments) {
            // The constants keep the moments of a dead unit out of the subnormal numbers, which are slow.
            *mean += (1.0 - MEAN_MEMORY) * (gradient + 1e-20 - *mean);
            *square += (1.0 - SQUARE_MEMORY) * (gradient * gradient + 1e-14 - *square);
            *weight -= rate * *mean / square.sqrt();
        }
    }
}
