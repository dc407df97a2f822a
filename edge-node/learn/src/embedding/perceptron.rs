//! Two layers of 100 ReLUs and a softmax, trained on cross-entropy by Adam with dropout.

use rand::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};

use crate::matrix::{Matrix, add_scaled, scale, softmax};
use crate::model::Example;

const UNITS: usize = 100;
const BATCH: usize = 128;
const EPOCHS: usize = 15;
const LEAST_STEPS: usize = 150;
/// It falls in a straight line to zero.
const RATE: f32 = 4e-3;
const DROPOUT: f32 = 0.2;

#[derive(Clone, Serialize, Deserialize)]
struct Layer {
    /// By input and output.
    weights: Matrix,
    biases: Matrix,
}

impl Layer {
    fn new(inputs: usize, outputs: usize, weight: impl FnMut(usize, usize) -> f32) -> Self {
        Self { weights: Matrix::from_fn(inputs, outputs, weight), biases: Matrix::zeros(1, outputs) }
    }

    fn run(&self, input: &Matrix) -> Matrix {
        let mut output = input.times(&self.weights);
        output.rows_mut().for_each(|row| add_scaled(row, self.biases.values(), 1.0));
        output
    }
}

/// Adam's running means of the gradient and of its square.
fn adam(values: &mut [f32], gradient: &[f32], [mean, square]: [&mut Matrix; 2], rate: f32) {
    for (((value, gradient), mean), square) in
        values.iter_mut().zip(gradient).zip(mean.values_mut()).zip(square.values_mut())
    {
        // The constants keep a dead unit's means out of the subnormal numbers, which are slow.
        *mean += 0.1 * (gradient + 1e-20 - *mean);
        *square += 0.01 * (gradient * gradient + 1e-16 - *square);
        *value -= rate * *mean / square.sqrt();
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Perceptron([Layer; 3]);

fn shapes(width: usize, classes: usize) -> [(usize, usize); 3] {
    [(width, UNITS), (UNITS, UNITS), (UNITS, classes)]
}

impl Perceptron {
    pub(super) fn fit(inputs: &Matrix, examples: &[Example], classes: usize, seed: u64) -> Self {
        let (shapes, mut random) = (shapes(inputs.width(), classes), Xoshiro256PlusPlus::seed_from_u64(seed));
        let mut network = Self(shapes.map(|(from, to)| Layer::new(from, to, |_, _| random.random_range(-0.15..0.15))));
        let mut means = shapes.map(|(from, to)| [(); 2].map(|()| Layer::new(from, to, |_, _| 0.0)));
        let steps = (EPOCHS * examples.len() / BATCH).max(LEAST_STEPS);
        // A larger batch would only repeat its examples.
        let size = BATCH.min(examples.len());
        for step in 0..steps {
            let batch: Vec<usize> = (0..size).map(|_| random.random_range(0..examples.len())).collect();
            let input = Matrix::from_rows(inputs.width(), batch.iter().map(|&row| inputs.row(row)));
            let (inputs, mut error) =
                network.run(input, || f32::from(random.random::<f32>() > DROPOUT) / (1.0 - DROPOUT));
            for (error, &row) in error.rows_mut().zip(&batch) {
                error[examples[row].class] -= 1.0;
                scale(error, examples[row].weight / size as f32);
            }
            let rate = RATE * (1.0 - step as f32 / steps as f32);
            for (depth, (layer, [mean, square])) in network.0.iter_mut().zip(&mut means).enumerate().rev() {
                let (gradient, bias_gradient) = (inputs[depth].transposed_times(&error), error.mean());
                if depth > 0 {
                    error = error.times_transposed(&layer.weights);
                    let slopes = inputs[depth].values().iter().map(|&input| f32::from(input > 0.0) / (1.0 - DROPOUT));
                    error.values_mut().iter_mut().zip(slopes).for_each(|(error, slope)| *error *= slope);
                }
                adam(layer.weights.values_mut(), gradient.values(), [&mut mean.weights, &mut square.weights], rate);
                adam(layer.biases.values_mut(), &bias_gradient, [&mut mean.biases, &mut square.biases], rate);
            }
        }
        network
    }

    /// Each layer's input, and the classes' shares. `keep` gives a factor for each hidden unit.
    fn run(&self, input: Matrix, mut keep: impl FnMut() -> f32) -> (Vec<Matrix>, Matrix) {
        let mut inputs = vec![input];
        for (depth, layer) in self.0[..2].iter().enumerate() {
            let mut hidden = layer.run(&inputs[depth]);
            hidden.values_mut().iter_mut().for_each(|value| *value = value.max(0.0) * keep());
            inputs.push(hidden);
        }
        let mut shares = self.0[2].run(&inputs[2]);
        shares.rows_mut().for_each(softmax);
        (inputs, shares)
    }

    pub(super) fn shares(&self, input: Vec<f32>) -> Vec<f32> {
        self.run(Matrix::new(input.len(), input), || 1.0).1.values().to_vec()
    }

    pub(super) fn is_sound(&self, width: usize, classes: usize) -> bool {
        let is_sound =
            |(layer, (from, to)): (&Layer, _)| layer.weights.is_sound(from, to) && layer.biases.is_sound(1, to);
        self.0.iter().zip(shapes(width, classes)).all(is_sound)
    }
}
