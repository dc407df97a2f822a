//! Arithmetic on a row of frequency bins. The loops are plain, so that they take the vector width of their caller.

/// Stands for a power of zero wherever one would divide. It is far below 24-bit audio.
pub(crate) const TINY: f32 = 1e-18;

const ONE_BITS: f32 = 1f32.to_bits() as f32;
const OCTAVE_BITS: f32 = (1 << 23) as f32;

/// The base-2 logarithm of a positive number, read off its bits. It is up to 0.09 low.
#[inline(always)]
pub(crate) fn rough_log2(value: f32) -> f32 {
    (value.to_bits() as i32 as f32 - ONE_BITS) / OCTAVE_BITS
}

/// The inverse of [`rough_log2`].
#[inline(always)]
pub(crate) fn rough_exp2(value: f32) -> f32 {
    // Adding 2^23 leaves a rounded integer in the low bits, without the saturating cast that stops vectorisation.
    const FRACTION_BITS: u32 = 15;
    let fixed = (value.clamp(-126.0, 126.0) + 127.0) * (1 << FRACTION_BITS) as f32 + OCTAVE_BITS;
    f32::from_bits((fixed.to_bits() & 0x7F_FFFF) << (23 - FRACTION_BITS))
}

#[inline(always)]
pub(crate) fn mean(values: &[f32]) -> f32 {
    let ((tiles, rest), mut sums) = (values.as_chunks::<16>(), [0.0; 16]);
    for tile in tiles {
        combine(&mut sums, tile, |sum, value| sum + value);
    }
    combine(&mut sums, rest, |sum, value| sum + value);
    sums.iter().sum::<f32>() / values.len() as f32
}

/// Makes each of `values` a function of itself and its partner in `others`.
#[inline(always)]
pub(crate) fn combine(values: &mut [f32], others: &[f32], function: impl Fn(f32, f32) -> f32) {
    for (value, &other) in values.iter_mut().zip(others) {
        *value = function(*value, other);
    }
}

/// Filters a row along frequency. A reach is a power of two, and the row's ends count as repeated.
#[derive(Default)]
pub(crate) struct Neighbours {
    rows: [Vec<f32>; 2],
}

impl Neighbours {
    /// The mean within `reach` bins, the outermost two counting half.
    #[inline(always)]
    pub(crate) fn mean(&mut self, values: &[f32], reach: usize) -> &[f32] {
        self.fold(values, reach, |a, b| 0.5 * (a + b))
    }

    /// Cuts off each peak that is at most `2 * reach` bins wide, and leaves slopes as they are.
    #[inline(always)]
    pub(crate) fn cut_peaks(&mut self, values: &mut [f32], reach: usize) {
        values.copy_from_slice(self.fold(values, reach, f32::min));
        values.copy_from_slice(self.fold(values, reach, f32::max));
    }

    /// Joins neighbours, then pairs of neighbours, and so on: no running sum, which a loud bin would spoil.
    #[inline(always)]
    fn fold(&mut self, values: &[f32], reach: usize, join: impl Fn(f32, f32) -> f32) -> &[f32] {
        let ([from, to], mut length) = (&mut self.rows, values.len() + 2 * reach);
        if from.len() < length {
            (*from, *to) = (vec![0.0; length], vec![0.0; length]);
        }
        from[..reach].fill(values[0]);
        from[reach..length - reach].copy_from_slice(values);
        from[length - reach..length].fill(values[values.len() - 1]);
        for step in (0..=reach.ilog2()).map(|power| 1 << power).chain([1]) {
            for ((joined, &a), &b) in to.iter_mut().zip(&*from).zip(&from[step..length]) {
                *joined = join(a, b);
            }
            length -= step;
            std::mem::swap(from, to);
        }
        &from[..length]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn peaks_are_cut_and_slopes_kept() {
        let mut row = [9.0, 9.0, 9.0, 5.0, 3.0, 1.0, 1.0, 50.0, 60.0, 1.0, 1.0];
        Neighbours::default().cut_peaks(&mut row, 1);
        assert_eq!(row, [9.0, 9.0, 9.0, 5.0, 3.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]);
    }

    #[test]
    fn a_mean_is_centred() {
        let row = [0.0, 0.0, 0.0, 8.0, 0.0, 0.0, 0.0];
        assert_eq!(Neighbours::default().mean(&row, 2), [0.0, 1.0, 2.0, 2.0, 2.0, 1.0, 0.0]);
    }

    proptest! {
        #[test]
        fn rough_logarithms_are_close_and_invert(exponent in -100f32..100.0) {
            let value = exponent.exp2();
            prop_assert!((-0.001..0.09).contains(&(exponent - rough_log2(value))));
            prop_assert!((rough_exp2(rough_log2(value)) / value - 1.0).abs() < 1e-3);
        }
    }
}
