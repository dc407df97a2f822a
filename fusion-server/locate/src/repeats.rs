//! A crack emits again and again from one place: a Kalman filter for each refines that place.

use std::collections::VecDeque;

use nalgebra::Matrix3;
use tyto_common::report::Name;

use crate::Point;
use crate::fit::Fit;

/// The places that emitted least recently are forgotten beyond this many.
const MAX_PLACES: usize = 256;
/// An emission belongs to a place within this squared distance in sigmas: 99% do.
const GATE: f64 = 11.3;
/// Between emissions a place may creep by this share of one emission's variance, so the filter follows a growing crack.
const CREEP: f64 = 0.001;

#[derive(Clone, Copy)]
struct Estimate {
    position_m: Point,
    covariance_m2: Matrix3<f64>,
}

struct Place {
    now: Estimate,
    /// The latest emission and the estimate without it, so that a revision does not count twice.
    latest: (Name, Option<Estimate>),
}

#[derive(Default)]
pub(crate) struct Repeats(VecDeque<Place>);

impl Repeats {
    /// The position and covariance of an emission's place, given the earlier emissions from there.
    pub(crate) fn refine(&mut self, id: &Name, fit: &Fit) -> (Point, Matrix3<f64>) {
        self.0.retain_mut(|place| {
            let revised = place.latest.0 == *id;
            if let Some(before) = place.latest.1.filter(|_| revised) {
                *place = Place { now: before, latest: (Name::default(), None) };
            }
            place.latest.0 != *id
        });
        // An error of the wave speed is the same every time, so it does not average out.
        let noise_m2 = fit.covariance_m2 - fit.shared_m2;
        let distance = |place: &Place| fit.sigmas_squared(&place.now.position_m, &place.now.covariance_m2);
        let near = self.0.iter().enumerate().filter(|(_, place)| distance(place) < GATE);
        let surest = near.min_by(|a, b| a.1.now.covariance_m2.trace().total_cmp(&b.1.now.covariance_m2.trace()));
        let before = surest.map(|(index, _)| index).and_then(|index| self.0.remove(index)).map(|place| place.now);
        let alone = Estimate { position_m: fit.source.position_m, covariance_m2: noise_m2 };
        let updated = before.and_then(|before| {
            let predicted_m2 = before.covariance_m2 + noise_m2 * CREEP;
            let gain = predicted_m2 * (predicted_m2 + noise_m2).cholesky()?.inverse();
            let position_m = before.position_m + gain * (alone.position_m - before.position_m);
            Some(Estimate { position_m, covariance_m2: predicted_m2 - gain * predicted_m2 })
        });
        let now = updated.unwrap_or(alone);
        self.0.push_front(Place { now, latest: (id.clone(), before) });
        self.0.truncate(MAX_PLACES);
        (now.position_m, now.covariance_m2 + fit.shared_m2)
    }
}
