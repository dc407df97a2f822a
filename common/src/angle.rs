//! Directions in an array's own frame, and the heading that turns them into the site's.

use std::f64::consts::{FRAC_PI_2, TAU};

/// The same angle within ±π.
#[inline]
pub fn wrap_rad(angle_rad: f64) -> f64 {
    angle_rad - TAU * (angle_rad / TAU).round_ties_even()
}

/// The same angle within ±180 degrees.
#[inline]
pub fn wrap_deg(angle_deg: f64) -> f64 {
    angle_deg - 360.0 * (angle_deg / 360.0).round_ties_even()
}

fn within_turn_deg(angle_deg: f64) -> f64 {
    // The remainder of a tiny negative angle rounds up to the divisor itself.
    angle_deg.rem_euclid(360.0) % 360.0 + 0.0
}

/// A direction counter-clockwise from an array's +x axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Azimuth(f64);

impl Azimuth {
    /// From any number of degrees.
    pub fn from_degrees(degrees: f64) -> Self {
        Self(within_turn_deg(degrees))
    }

    /// Degrees from 0 up to, but not including, 360.
    pub fn degrees(self) -> f64 {
        self.0
    }

    /// The direction that a linear array along `axis` cannot tell from this one.
    pub fn mirrored(self, axis: Azimuth) -> Self {
        Self::from_degrees(2.0 * axis.0 - self.0)
    }
}

/// The compass bearing, clockwise from north, of an array's +x axis.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Heading(f64);

impl Heading {
    /// From any number of degrees.
    pub fn from_degrees(degrees: f64) -> Self {
        Self(within_turn_deg(degrees))
    }

    /// Degrees from 0 up to, but not including, 360.
    pub fn degrees(self) -> f64 {
        self.0
    }

    /// Where `azimuth` points in the site: radians counter-clockwise from east, within ±π.
    pub fn site_angle_rad(self, azimuth: Azimuth) -> f64 {
        wrap_rad((azimuth.0 - self.0).to_radians() + FRAC_PI_2)
    }

    /// The inverse of [`Self::site_angle_rad`].
    pub fn azimuth_of(self, site_angle_rad: f64) -> Azimuth {
        Azimuth::from_degrees(site_angle_rad.to_degrees() - 90.0 + self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn an_array_facing_east_has_north_at_ninety_degrees() {
        let north = Heading::from_degrees(90.0).site_angle_rad(Azimuth::from_degrees(90.0));
        assert!((north - FRAC_PI_2).abs() < 1e-12);
    }

    #[test]
    fn a_tiny_negative_angle_is_zero() {
        assert_eq!(Azimuth::from_degrees(-1e-20).degrees(), 0.0);
    }

    proptest! {
        #[test]
        fn site_angles_turn_back(heading in -720.0..720.0, azimuth in -720.0..720.0) {
            let heading = Heading::from_degrees(heading);
            let back = heading.azimuth_of(heading.site_angle_rad(Azimuth::from_degrees(azimuth)));
            prop_assert!((0.0..360.0).contains(&back.degrees()));
            prop_assert!(wrap_deg(back.degrees() - azimuth).abs() < 1e-9);
        }
    }
}
