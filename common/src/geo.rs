//! Between WGS 84 and the site's flat frame.

use map_3d::Ellipsoid;

const EARTH_RADIUS_M: f64 = 6_371_000.0;

/// A place on the WGS 84 ellipsoid.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LatLon {
    /// North of the equator.
    pub latitude_deg: f64,
    /// East of Greenwich.
    pub longitude_deg: f64,
}

/// Ties the site's x and y to the Earth, by the tangent plane at one known point.
///
/// The site's z is left as altitude, so level ground stays level however wide the site is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Anchor {
    /// Where the point is on the Earth.
    pub place: LatLon,
    /// Where it is in the site.
    pub position_m: [f64; 3],
}

impl Anchor {
    /// Metres east and north in the site's frame.
    pub fn to_site_m(&self, place: LatLon) -> [f64; 2] {
        let [x_m, y_m, altitude_m] = self.position_m;
        let (east_m, north_m, _) = map_3d::geodetic2enu(
            place.latitude_deg.to_radians(),
            place.longitude_deg.to_radians(),
            altitude_m,
            self.place.latitude_deg.to_radians(),
            self.place.longitude_deg.to_radians(),
            altitude_m,
            Ellipsoid::WGS84,
        );
        [x_m + east_m, y_m + north_m]
    }

    /// The inverse of [`Self::to_site_m`].
    pub fn to_lat_lon(&self, x_m: f64, y_m: f64) -> LatLon {
        let (east_m, north_m) = (x_m - self.position_m[0], y_m - self.position_m[1]);
        let below_plane_m = (east_m * east_m + north_m * north_m) / (2.0 * EARTH_RADIUS_M);
        let (latitude_rad, longitude_rad, _) = map_3d::enu2geodetic(
            east_m,
            north_m,
            -below_plane_m,
            self.place.latitude_deg.to_radians(),
            self.place.longitude_deg.to_radians(),
            self.position_m[2],
            Ellipsoid::WGS84,
        );
        LatLon { latitude_deg: latitude_rad.to_degrees(), longitude_deg: longitude_rad.to_degrees() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_minute_of_latitude_is_about_a_nautical_mile() {
        let anchor = Anchor { place: LatLon { latitude_deg: 45.0, longitude_deg: 7.0 }, position_m: [0.0; 3] };
        let [x_m, y_m] = anchor.to_site_m(LatLon { latitude_deg: 45.0 + 1.0 / 60.0, longitude_deg: 7.0 });
        assert!(x_m.abs() < 1e-6 && (y_m - 1852.2).abs() < 0.1, "{x_m} {y_m}");
    }

    proptest! {
        #[test]
        fn positions_come_back_within_a_centimetre(
            latitude_deg in -85.0..85.0, longitude_deg in -180.0..180.0, x_m in -2e4..2e4, y_m in -2e4..2e4,
        ) {
            let anchor = Anchor { place: LatLon { latitude_deg, longitude_deg }, position_m: [10.0, -5.0, 800.0] };
            let [back_x_m, back_y_m] = anchor.to_site_m(anchor.to_lat_lon(x_m, y_m));
            prop_assert!((back_x_m - x_m).hypot(back_y_m - y_m) < 0.01);
        }
    }
}
