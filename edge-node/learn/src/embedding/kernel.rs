//! Kernel ridge regression on a subset of regressors: every example counts, but only the kept ones carry a weight.

use nalgebra::DMatrix;
use rten_simd::SimdUnaryOp;

use crate::matrix::{Matrix, add_scaled, scale, softmax};
use crate::model::Example;

const PENALTY: f32 = 0.1;
/// Altered copies count for this share of their weight. Little else lies near them, so that is enough to learn them,
/// and more would blur the originals.
const COPY_SHARE: f32 = 0.12;
/// Turns outputs, which are trained towards 1 and 0, into confidences.
const SHARPNESS: f32 = 10.0;

/// Turns cosines into the kernel `exp(-d²/2)` of unit vectors, less its value at right angles.
fn to_kernel(cosines: &mut [f32]) {
    rten_vecmath::Exp {}.map_mut(cosines);
    cosines.iter_mut().for_each(|value| *value = (*value - 1.0) / std::f32::consts::E);
}

/// The normal equations, as they are summed.
pub(super) struct Ridge {
    normal: Matrix,
    targets: Matrix,
}

impl Ridge {
    pub(super) fn new(centres: &Matrix, classes: usize) -> Self {
        let mut normal = centres.times_transposed(centres);
        to_kernel(normal.values_mut());
        scale(normal.values_mut(), PENALTY);
        Self { normal, targets: Matrix::zeros(centres.height(), classes) }
    }

    /// Takes examples, with the cosine of each to each centre.
    pub(super) fn add(&mut self, mut cosines: Matrix, examples: &[Example]) {
        to_kernel(cosines.values_mut());
        let root_weight = |one: &Example| (one.weight * if one.is_original { 1.0 } else { COPY_SHARE }).sqrt();
        cosines.rows_mut().zip(examples).for_each(|(row, example)| scale(row, root_weight(example)));
        let classes = self.targets.width();
        let targets = Matrix::from_fn(examples.len(), classes, |row, class| {
            (f32::from(examples[row].class == class) - 1.0 / classes as f32) * root_weight(&examples[row])
        });
        add_scaled(self.normal.values_mut(), cosines.transposed_times(&cosines).values(), 1.0);
        add_scaled(self.targets.values_mut(), cosines.transposed_times(&targets).values(), 1.0);
    }

    /// The weights, by centre and class.
    pub(super) fn solve(self) -> Matrix {
        let (size, classes) = (self.targets.height(), self.targets.width());
        let normal = DMatrix::from_row_slice(size, size, self.normal.values());
        // Equal examples make the equations singular, and rounding can make them worse than that.
        let loadings =
            std::iter::successors(Some(1e-4 * normal.trace() / size as f32 + 1e-9), |load| Some(10.0 * load));
        let factors =
            loadings.take(12).find_map(|load| (&normal + DMatrix::from_diagonal_element(size, size, load)).cholesky());
        let weights = factors.expect("a load beyond the trace is enough").solve(&DMatrix::from_row_slice(
            size,
            classes,
            self.targets.values(),
        ));
        Matrix::from_fn(size, classes, |centre, class| weights[(centre, class)])
    }
}

pub(super) fn shares(mut cosines: Vec<f32>, weights: &Matrix) -> Vec<f32> {
    to_kernel(&mut cosines);
    let mut outputs = vec![0.0; weights.width()];
    weights.rows().zip(cosines).for_each(|(weights, kernel)| add_scaled(&mut outputs, weights, SHARPNESS * kernel));
    softmax(&mut outputs);
    outputs
}
