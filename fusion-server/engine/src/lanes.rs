//! Eight numbers that are worked on at once: one for each motion model.
//!
//! The compiler turns these fixed-length loops into vector instructions. Nothing here fuses a
//! multiply with an add or calls the C library, so every instruction set gives the same bits.

use std::array;
use std::f32::consts::{FRAC_PI_2, LN_2, LOG2_E, PI, TAU};
use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Sub};

pub(crate) const LANES: usize = 8;

/// Adding this pushes a float's fraction out of its mantissa, which rounds it to a whole number.
const ROUNDER: f32 = 12_582_912.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(align(32))]
pub(crate) struct Lanes(pub [f32; LANES]);

impl From<f32> for Lanes {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Self([value; LANES])
    }
}

macro_rules! operator {
    ($name:ident, $method:ident) => {
        impl<T: Into<Lanes>> $name<T> for Lanes {
            type Output = Lanes;
            #[inline(always)]
            fn $method(self, other: T) -> Lanes {
                self.zip(other.into(), f32::$method)
            }
        }

        impl $name<Lanes> for f32 {
            type Output = Lanes;
            #[inline(always)]
            fn $method(self, other: Lanes) -> Lanes {
                Lanes::from(self).$method(other)
            }
        }
    };
}
operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
operator!(Div, div);

impl<T: Into<Lanes>> AddAssign<T> for Lanes {
    #[inline(always)]
    fn add_assign(&mut self, other: T) {
        *self = *self + other;
    }
}

impl<T: Into<Lanes>> MulAssign<T> for Lanes {
    #[inline(always)]
    fn mul_assign(&mut self, other: T) {
        *self = *self * other;
    }
}

impl Neg for Lanes {
    type Output = Lanes;
    #[inline(always)]
    fn neg(self) -> Lanes {
        self.map(f32::neg)
    }
}

impl Lanes {
    pub(crate) const ZERO: Lanes = Lanes([0.0; LANES]);
    pub(crate) const ONE: Lanes = Lanes([1.0; LANES]);

    #[inline(always)]
    pub(crate) fn from_fn(lane: impl FnMut(usize) -> f32) -> Self {
        Self(array::from_fn(lane))
    }

    #[inline(always)]
    fn map(self, f: impl Fn(f32) -> f32) -> Self {
        self.zip(self, |value, _| f(value))
    }

    #[inline(always)]
    fn zip(mut self, other: Self, f: impl Fn(f32, f32) -> f32) -> Self {
        for lane in 0..LANES {
            self.0[lane] = f(self.0[lane], other.0[lane]);
        }
        self
    }

    #[inline(always)]
    pub(crate) fn sum(self) -> f32 {
        let [a, b, c, d, e, f, g, h] = self.0;
        ((a + e) + (c + g)) + ((b + f) + (d + h))
    }

    #[inline(always)]
    pub(crate) fn dot(self, other: Self) -> f32 {
        (self * other).sum()
    }

    #[inline(always)]
    pub(crate) fn squared(self) -> Self {
        self * self
    }

    #[inline(always)]
    pub(crate) fn sqrt(self) -> Self {
        self.map(f32::sqrt)
    }

    #[inline(always)]
    pub(crate) fn max(self, other: impl Into<Self>) -> Self {
        self.zip(other.into(), |a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    pub(crate) fn min(self, other: impl Into<Self>) -> Self {
        self.zip(other.into(), |a, b| if a < b { a } else { b })
    }

    /// The same angles within ±π.
    #[inline(always)]
    pub(crate) fn wrapped(self) -> Self {
        self - (self * (1.0 / TAU) + ROUNDER - ROUNDER) * TAU
    }

    /// Good to five digits. Arguments are held within ±30, so that no product turns subnormal.
    #[inline(always)]
    pub(crate) fn exp(self) -> Self {
        let twos = self.max(-30.0).min(30.0) * LOG2_E;
        let whole = twos + ROUNDER;
        let x = (twos - (whole - ROUNDER)) * LN_2;
        let series = 1.0 + x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0)))));
        series.zip(whole, |series, whole| f32::from_bits(series.to_bits().wrapping_add(whole.to_bits() << 23)))
    }

    /// Good to 1e-5, for positive numbers.
    #[inline(always)]
    pub(crate) fn ln(self) -> Self {
        let twos = self.map(|x| ((x.to_bits() >> 23) as i32 - 127) as f32);
        let mantissa = self.map(|x| f32::from_bits(x.to_bits() & 0x007f_ffff | 0x3f80_0000));
        let root = std::f32::consts::SQRT_2;
        let x = (mantissa - root) / (mantissa + root);
        let xx = x * x;
        (twos + 0.5) * LN_2 + x * (2.0 + xx * (2.0 / 3.0 + xx * 0.4))
    }

    /// The angle of (x, y), good to 2e-5 radians (Abramowitz and Stegun, 4.4.47).
    #[inline(always)]
    pub(crate) fn atan2(y: Self, x: Self) -> Self {
        let (across, along) = (y.map(f32::abs), x.map(f32::abs));
        let t = across.min(along) / across.max(along).max(f32::MIN_POSITIVE);
        let tt = t * t;
        let octant = t * (0.999_866 + tt * (-0.330_299_5 + tt * (0.180_141 + tt * (-0.085_133 + tt * 0.020_835_1))));
        let quadrant = octant.zip(across - along, |angle, steep| if steep > 0.0 { FRAC_PI_2 - angle } else { angle });
        quadrant.zip(x, |angle, x| if x < 0.0 { PI - angle } else { angle }).zip(y, f32::copysign)
    }
}

/// The same angle within ±π.
#[inline(always)]
pub(crate) fn wrap(angle_rad: f32) -> f32 {
    angle_rad - (angle_rad * (1.0 / TAU) + ROUNDER - ROUNDER) * TAU
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn functions_match_the_standard_library(x in -29.0f32..29.0, y in -29.0f32..29.0) {
            let lanes = Lanes::from(x);
            prop_assert!((lanes.exp().0[3] / x.exp() - 1.0).abs() < 2e-5);
            prop_assert!((Lanes::from(x.exp()).ln().0[3] - x).abs() < 2e-5);
            prop_assert!((Lanes::atan2(y.into(), lanes).0[3] - y.atan2(x)).abs() < 2e-5);
            prop_assert!((lanes.wrapped().0[3].sin() - x.sin()).abs() < 1e-4 && wrap(x).abs() < PI + 1e-4);
        }
    }
}
