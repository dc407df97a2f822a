//! A node's stated sigmas are estimates too. Their errors give bearings the wrong weights, so
//! each is drawn towards what the node usually states at that level.

use std::f32::consts::LN_10;

/// A stated variance is moved by no more than this factor. What lies beyond has a cause, such as a tone or a steep ray.
const MOST_MOVED: f32 = 2.1;
/// The number of bearings from which the fit is used, and over which it is made.
const LEAST_BEARINGS: f32 = 4.0;
const MEMORY: f32 = 200.0;
/// Levels further than this from the usual one count as this far.
const SPAN_DB: f32 = 30.0;

/// Fits a node's variances as a floor plus a part that falls with the sound's power, by relative least squares.
#[derive(Default)]
pub(crate) struct Sharpness {
    first_db: Option<f32>,
    count: f32,
    /// The normal equations of the two parts.
    products: [f64; 3],
    sums: [f64; 2],
}

impl Sharpness {
    /// Takes in a stated variance, and gives the one to use.
    pub(crate) fn steadied(&mut self, var_rad2: f32, level_db: f32) -> f32 {
        let below_db = (*self.first_db.get_or_insert(level_db) - level_db).clamp(-SPAN_DB, SPAN_DB);
        let weakness = f64::from((below_db * (0.1 * LN_10)).exp());
        let ([aa, ab, bb], [a, b]) = (self.products, self.sums);
        let determinant = aa * bb - ab * ab;
        let usual_rad2 = (((bb * a - ab * b) + (aa * b - ab * a) * weakness) / determinant) as f32;
        let is_known = self.count >= LEAST_BEARINGS && determinant > 1e-6 * aa * bb && usual_rad2 > 0.0;
        let steadied_rad2 =
            if is_known { usual_rad2.clamp(var_rad2 / MOST_MOVED, var_rad2 * MOST_MOVED) } else { var_rad2 };
        let (u, kept) = (1.0 / f64::from(var_rad2), f64::from(1.0 - 1.0 / MEMORY));
        let v = u * weakness;
        self.products = [aa * kept + u * u, ab * kept + u * v, bb * kept + v * v];
        self.sums = [a * kept + u, b * kept + v];
        self.count += 1.0;
        steadied_rad2
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn small_errors_in_a_variance_are_taken_out_and_a_tone_stays_vague() {
        let (mut sharpness, true_rad2) =
            (Sharpness::default(), |level_db: f32| 3e-4 + 1e-2 * 10f32.powf(-0.1 * level_db));
        for count in 0..100 {
            let (level_db, error) = ((count * 7 % 25) as f32, [0.75, 1.3][count % 2]);
            let ratio = sharpness.steadied(true_rad2(level_db) * error, level_db) / true_rad2(level_db);
            assert!(count < 50 || (0.8..1.0).contains(&ratio), "{count}: {ratio}");
        }
        assert!(sharpness.steadied(25.0 * true_rad2(10.0), 10.0) > 10.0 * true_rad2(10.0));
    }

    proptest! {
            #[test]
            fn no_variance_is_moved_far(stated in prop::collection::vec((1e-5..40.0f32, -1000.0..1000.0f32), 0..40)) {
                let mut sharpness = Sharpness::default();
                for (var_rad2, level_db) in stated {
                    let steadied_rad2 = sharpness.steadied(var_rad2, level_db);
    prop_assert!((var_rad2 / MOST_MOVED..=var_rad2 * MOST_MOVED).contains(&steadied_rad2));
                }
            }
        }
}
