//! Values for sixteen neighbouring frequency bins at a time, the unit of all vectorised work.

use std::ops::{Add, Mul};

use fearless_simd::{f32x16, prelude::*};

/// Bins in a tile. It is the widest vector of any supported processor; narrower ones take it in parts.
pub const LANES: usize = 16;

/// Added to a power before it divides, so that digital silence gives zeros. It is far below 24-bit audio.
pub const TINY: f32 = 1e-18;

/// One number for each bin of a tile.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub struct Lanes(pub [f32; LANES]);

impl Lanes {
    /// Loads it.
    #[inline(always)]
    pub fn get<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0)
    }

    /// Stores a value.
    #[inline(always)]
    pub fn set<S: Simd>(&mut self, value: f32x16<S>) {
        value.store_array(&mut self.0);
    }

    /// One of the vectors of the processor's own width that make up the tile.
    #[inline(always)]
    pub fn part<S: Simd>(&self, simd: S, part: usize) -> S::f32s {
        S::f32s::from_slice(simd, &self.0[part * S::f32s::LEN..][..S::f32s::LEN])
    }
}

/// One complex number for each bin of a tile.
#[derive(Clone, Copy, Debug, Default)]
pub struct ComplexLanes {
    /// The real parts.
    pub re: Lanes,
    /// The imaginary parts.
    pub im: Lanes,
}

impl ComplexLanes {
    /// Loads it.
    #[inline(always)]
    pub fn get<S: Simd>(&self, simd: S) -> Complex<S> {
        Complex { re: self.re.get(simd), im: self.im.get(simd) }
    }

    /// Stores a value.
    #[inline(always)]
    pub fn set<S: Simd>(&mut self, value: Complex<S>) {
        self.re.set(value.re);
        self.im.set(value.im);
    }
}

/// [`ComplexLanes`] in registers.
#[derive(Clone, Copy)]
pub struct Complex<S: Simd> {
    /// The real parts.
    pub re: f32x16<S>,
    /// The imaginary parts.
    pub im: f32x16<S>,
}

/// The same number in every lane.
#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> f32x16<S> {
    f32x16::splat(simd, value)
}

/// The sum of all the values.
#[inline(always)]
pub fn total<S: Simd>(simd: S, values: &[Lanes]) -> f32 {
    let mut sum = splat(simd, 0.0);
    for value in values {
        sum += value.get(simd);
    }
    sum.reduce_sum()
}

/// The sum of the products of two lists of values.
#[inline(always)]
pub fn dot<S: Simd>(simd: S, a: &[Lanes], b: &[Lanes]) -> f32 {
    // Two sums, so that one product need not wait for the last. The lists hold whole sets of slots.
    let mut sums = [splat(simd, 0.0); 2];
    for (a, b) in a.as_chunks::<2>().0.iter().zip(b.as_chunks::<2>().0) {
        sums = [a[0].get(simd).mul_add(b[0].get(simd), sums[0]), a[1].get(simd).mul_add(b[1].get(simd), sums[1])];
    }
    (sums[0] + sums[1]).reduce_sum()
}

impl<S: Simd> Complex<S> {
    /// The same number in every lane.
    #[inline(always)]
    pub fn splat(simd: S, [re, im]: [f32; 2]) -> Self {
        Self { re: splat(simd, re), im: splat(simd, im) }
    }

    /// Zero in every lane.
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self::splat(simd, [0.0; 2])
    }

    /// The squared magnitude.
    #[inline(always)]
    pub fn power(self) -> f32x16<S> {
        self.re.mul_add(self.re, self.im * self.im)
    }

    /// The conjugate of this, times `other`.
    #[inline(always)]
    pub fn conj_mul(self, other: Self) -> Self {
        Self { re: self.re.mul_add(other.re, self.im * other.im), im: self.re.mul_sub(other.im, self.im * other.re) }
    }

    /// This, plus `other` times a real `factor`.
    #[inline(always)]
    pub fn add_scaled(self, other: Self, factor: f32x16<S>) -> Self {
        Self { re: other.re.mul_add(factor, self.re), im: other.im.mul_add(factor, self.im) }
    }
}

impl<S: Simd> Add for Complex<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl<S: Simd> Mul for Complex<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self { re: self.re.mul_sub(other.re, self.im * other.im), im: self.re.mul_add(other.im, self.im * other.re) }
    }
}

impl<S: Simd> Mul<f32x16<S>> for Complex<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: f32x16<S>) -> Self {
        Self { re: self.re * factor, im: self.im * factor }
    }
}
