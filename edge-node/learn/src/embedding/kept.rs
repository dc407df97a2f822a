//! Examples that a model carries, at a byte a value, and how like them a new sound is.

use fearless_simd::{Level, dispatch, f32x16, prelude::*};
use serde::{Deserialize, Serialize};

use crate::matrix::{Matrix, dot};

/// Each is scaled to fill a byte, and comes with the inverse of its length.
#[derive(Serialize, Deserialize)]
pub(super) struct Kept(Vec<(Vec<i8>, f32)>);

fn rounded(row: &[f32]) -> (Vec<i8>, f32) {
    let gain = 127.0 / row.iter().fold(1e-20, |peak, value| value.abs().max(peak));
    let values: Vec<f32> = row.iter().map(|value| (value * gain).round()).collect();
    (values.iter().map(|&value| value as i8).collect(), dot(&values, &values).max(1.0).sqrt().recip())
}

impl Kept {
    /// Also gives the rows as they are kept, at unit length.
    pub(super) fn new(rows: &Matrix) -> (Self, Matrix) {
        let kept: Vec<_> = rows.rows().map(rounded).collect();
        let units = Matrix::from_fn(kept.len(), rows.width(), |row, at| f32::from(kept[row].0[at]) * kept[row].1);
        (Self(kept), units)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// With each of them, for an input of unit length.
    pub(super) fn cosines(&self, input: &[f32]) -> Vec<f32> {
        dispatch!(Level::new(), simd => self.cosines_on(simd, input))
    }

    #[inline(always)]
    fn cosines_on<S: Simd>(&self, simd: S, input: &[f32]) -> Vec<f32> {
        let (input, rest) = input.as_chunks::<64>();
        let mut cosines = Vec::with_capacity(self.0.len());
        for (bytes, scale) in &self.0 {
            let ((bytes, last), mut sums) = (bytes.as_chunks::<64>(), [0.0; 64]);
            for (bytes, input) in bytes.iter().zip(input) {
                for lane in 0..64 {
                    sums[lane] += f32::from(bytes[lane]) * input[lane];
                }
            }
            let sum: f32 = sums.as_chunks().0.iter().map(|sums| f32x16::load_array_ref(simd, sums).reduce_sum()).sum();
            cosines.push(scale * last.iter().zip(rest).fold(sum, |sum, (&byte, input)| sum + f32::from(byte) * input));
        }
        cosines
    }

    pub(super) fn is_sound(&self, width: usize) -> bool {
        !self.0.is_empty() && self.0.iter().all(|(bytes, scale)| bytes.len() == width && (0.0..=1.0).contains(scale))
    }
}
