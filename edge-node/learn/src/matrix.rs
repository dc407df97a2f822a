//! Dense matrices, stored row by row, whose products run on RTen's kernels.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_simd::SimdOp;
use rten_tensor::{MatrixLayout, NdTensorView};
use serde::{Deserialize, Serialize};

/// A table of numbers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Matrix {
    width: usize,
    values: Vec<f32>,
}

impl Matrix {
    pub(crate) fn new(width: usize, values: Vec<f32>) -> Self {
        Self { width, values }
    }

    pub(crate) fn zeros(height: usize, width: usize) -> Self {
        Self::new(width, vec![0.0; height * width])
    }

    pub(crate) fn from_fn(height: usize, width: usize, mut value: impl FnMut(usize, usize) -> f32) -> Self {
        Self::new(width, (0..height * width).map(|place| value(place / width, place % width)).collect())
    }

    pub(crate) fn from_rows(width: usize, rows: impl IntoIterator<Item = impl AsRef<[f32]>>) -> Self {
        let mut matrix = Self::zeros(0, width);
        rows.into_iter().for_each(|row| matrix.values.extend_from_slice(row.as_ref()));
        matrix
    }

    /// Values in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.values.len().checked_div(self.width).unwrap_or(0)
    }

    /// The rows, from the first.
    pub fn rows(&self) -> std::slice::ChunksExact<'_, f32> {
        self.values.chunks_exact(self.width.max(1))
    }

    pub(crate) fn rows_mut(&mut self) -> std::slice::ChunksExactMut<'_, f32> {
        self.values.chunks_exact_mut(self.width.max(1))
    }

    pub(crate) fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }

    pub(crate) fn values(&self) -> &[f32] {
        &self.values
    }

    pub(crate) fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }

    /// Whether a matrix from a file has this shape and holds only finite numbers.
    pub(crate) fn is_sound(&self, height: usize, width: usize) -> bool {
        self.width == width && Some(self.values.len()) == height.checked_mul(width) && all_finite(&self.values)
    }

    /// The mean of the rows.
    pub(crate) fn mean(&self) -> Vec<f32> {
        let (mut mean, share) = (vec![0.0; self.width], 1.0 / self.height() as f32);
        self.rows().for_each(|row| add_scaled(&mut mean, row, share));
        mean
    }

    fn view(&self) -> NdTensorView<'_, f32, 2> {
        NdTensorView::from_data([self.height(), self.width], &self.values[..])
    }

    /// `self * other`.
    pub(crate) fn times(&self, other: &Self) -> Self {
        product(self.view(), other.view())
    }

    /// The dot product of each row with each row of `other`.
    pub(crate) fn times_transposed(&self, other: &Self) -> Self {
        product(self.view(), other.view().transposed())
    }

    /// The dot product of each column with each column of `other`.
    pub(crate) fn transposed_times(&self, other: &Self) -> Self {
        product(self.view().transposed(), other.view())
    }
}

/// Brings each column to a mean of zero and a spread of one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Scaler {
    means: Vec<f32>,
    gains: Vec<f32>,
}

impl Scaler {
    /// Each column's spread is taken as its own plus `floor_share` of the columns' mean spread.
    pub(crate) fn fit(rows: &Matrix, floor_share: f32) -> Self {
        let (means, mut spreads) = (rows.mean(), vec![0.0; rows.width]);
        for row in rows.rows() {
            spreads.iter_mut().zip(row).zip(&means).for_each(|((sum, value), mean)| *sum += (value - mean).powi(2));
        }
        spreads.iter_mut().for_each(|spread| *spread = (*spread / rows.height() as f32).sqrt());
        let floor = floor_share * sum(&spreads) / rows.width as f32 + 1e-3;
        Self { means, gains: spreads.iter().map(|spread| (spread + floor).recip()).collect() }
    }

    pub(crate) fn apply(&self, row: &[f32]) -> Vec<f32> {
        row.iter().zip(&self.means).zip(&self.gains).map(|((value, mean), gain)| (value - mean) * gain).collect()
    }

    pub(crate) fn width(&self) -> usize {
        self.means.len()
    }

    pub(crate) fn is_sound(&self, width: usize) -> bool {
        [&self.means, &self.gains].iter().all(|values| values.len() == width && all_finite(values))
    }
}

fn product(left: NdTensorView<f32, 2>, right: NdTensorView<f32, 2>) -> Matrix {
    let mut product = Matrix::zeros(left.rows(), right.cols());
    GemmExecutor::<f32>::new()
        .gemm(&mut product.values, GemmInputA::Unpacked(left), GemmInputB::Unpacked(right), GemmOptions::default())
        .expect("the shapes agree");
    product
}

pub(crate) fn all_finite(values: &[f32]) -> bool {
    values.iter().all(|value| value.is_finite())
}

#[inline(always)]
pub(crate) fn add_scaled(sum: &mut [f32], values: &[f32], factor: f32) {
    sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

pub(crate) fn scale(values: &mut [f32], factor: f32) {
    values.iter_mut().for_each(|value| *value *= factor);
}

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks(), b.as_chunks());
    let rest: f32 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    dispatch!(Level::new(), simd => {
        let mut sum = f32x16::splat(simd, 0.0);
        for (a, b) in a.iter().zip(b) {
            sum = f32x16::load_array_ref(simd, a).mul_add(f32x16::load_array_ref(simd, b), sum);
        }
        sum.reduce_sum() + rest
    })
}

pub(crate) fn sum(values: &[f32]) -> f32 {
    let ((chunks, rest), mut sums) = (values.as_chunks::<16>(), [0.0; 16]);
    chunks.iter().for_each(|chunk| add_scaled(&mut sums, chunk, 1.0));
    sums.iter().chain(rest).sum()
}

/// Turns scores into shares that add up to one.
pub(crate) fn softmax(scores: &mut [f32]) {
    rten_vecmath::Softmax::new_mut(scores).dispatch();
}

/// Scales to a length of one. Zeros stay zeros.
pub(crate) fn to_unit_length(values: &mut [f32]) {
    scale(values, dot(values, values).sqrt().max(1e-20).recip());
}

/// The largest value, and at least zero.
pub(crate) fn peak(values: &[f32]) -> f32 {
    values.iter().copied().fold(0.0, f32::max)
}

/// The place of the largest value, and of the first among equals.
pub(crate) fn place_of_max(values: &[f32]) -> usize {
    (0..values.len()).rev().max_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap_or(0)
}

/// The value that this `share` of the values lies below.
pub(crate) fn quantile(mut values: Vec<f32>, share: f32) -> Option<f32> {
    let place = (values.len().checked_sub(1)? as f32 * share).round() as usize;
    Some(*values.select_nth_unstable_by(place, f32::total_cmp).1)
}
