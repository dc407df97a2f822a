//! Robust least squares for a source's place and time, and for the air, from times and directions together.

use std::f64::consts::TAU;

use nalgebra::{Matrix3, SMatrix, SVector, Vector2};
use tyto_common::time::Time;

use crate::Point;
use crate::arrival::{Arrival, Misfit, Source, USUAL_ROUGHNESS};
use crate::layout::Ground;
use crate::weather::{Air, Medium};

/// x, y, z, time, the speed of sound, and the wind east and north.
type State = SVector<f64, 7>;
type Square = SMatrix<f64, 7, 7>;
const TIME: usize = 3;
const AIR: usize = 4;

const MAX_STEPS: usize = 25;
const MAX_HALVINGS: usize = 4;
/// A step shorter than a thirtieth of a sigma ends the search.
const CONVERGED: f64 = 1e-3;
/// The weights of a heavy-tailed loss overstate what is known by about this factor.
pub(crate) const TAIL_INFLATION: f64 = 1.4;

/// The best source near a starting guess.
#[derive(Clone, Debug)]
pub(crate) struct Fit {
    pub source: Source,
    /// Of the position.
    pub covariance_m2: Matrix3<f64>,
    /// The part of that which comes from the air, and so is the same for every sound.
    pub shared_m2: Matrix3<f64>,
    /// Of [`Air::values`].
    pub air_covariance: Matrix3<f64>,
    pub time_sigma_s: f64,
    /// The log of the arrivals' density at `source`.
    pub log_likelihood: f64,
    /// The log of the volume of sources that fit as well, in seconds and in metres along the ground's free axes,
    /// times the prior probability of the other unknowns.
    pub log_volume: f64,
}

impl Fit {
    pub(crate) fn log_evidence(&self) -> f64 {
        self.log_likelihood + self.log_volume
    }

    /// The squared distance to a position, in sigmas of this fit and of `other_m2` together.
    pub(crate) fn sigmas_squared(&self, position_m: &Point, other_m2: &Matrix3<f64>) -> f64 {
        let offset_m = position_m - self.source.position_m;
        (self.covariance_m2 + other_m2).cholesky().map_or(f64::INFINITY, |root| offset_m.dot(&root.solve(&offset_m)))
    }
}

/// The normal equations at one source.
struct Normal {
    information: Square,
    gradient: State,
    /// The gradient that each square metre of height would add. Level with the nodes, height has no first-order effect.
    bend: State,
    log_likelihood: f64,
    log_prior: f64,
}

impl Normal {
    #[inline]
    fn add(&mut self, slope: &State, misfit: &Misfit) {
        self.information += slope * (slope.transpose() * misfit.weight);
        self.gradient += slope * (misfit.weight * misfit.residual);
    }

    fn log_posterior(&self) -> f64 {
        self.log_likelihood + self.log_prior
    }
}

/// Everything that a fit holds fixed.
pub(crate) struct Problem<'a> {
    pub arrivals: &'a [Arrival],
    pub ground: &'a Ground,
    pub medium: &'a Medium,
    pub roughness: f64,
    /// When the sound was made and the sigma of that, if it is known.
    pub made_at: Option<(Time, f64)>,
}

fn slope(position: Point, time: f64, speed: f64, wind: Vector2<f64>) -> State {
    State::from([position.x, position.y, position.z, time, speed, wind.x, wind.y])
}

/// How azimuth and elevation change, in radians per metre that the source moves.
pub(crate) fn direction_slopes(apparent_m: &Point) -> [Point; 2] {
    let level_m2 = apparent_m.xy().norm_squared().max(f64::EPSILON);
    let up = (-apparent_m.xy() * apparent_m.z).push(level_m2) / (level_m2.sqrt() * (level_m2 + apparent_m.z.powi(2)));
    [Point::new(-apparent_m.y, apparent_m.x, 0.0) / level_m2, up]
}

fn step_from(source: &Source, step: &State) -> Source {
    Source {
        position_m: source.position_m + step.xyz(),
        time: source.time.plus_seconds(step[TIME]),
        air: Air::from_values(source.air.values() + step.fixed_rows::<3>(AIR)),
    }
}

impl<'a> Problem<'a> {
    pub(crate) fn new(arrivals: &'a [Arrival], ground: &'a Ground, medium: &'a Medium) -> Self {
        Self { arrivals, ground, medium, roughness: USUAL_ROUGHNESS, made_at: None }
    }
    /// `None` if the numbers break down, as they do for a start on top of a node.
    pub(crate) fn solve(&self, start: &Source) -> Option<Fit> {
        let sigmas_s: Vec<f64> = self.arrivals.iter().map(|arrival| arrival.sigma_s(start, self.roughness)).collect();
        let (mut source, mut normal) = (*start, self.normal(start, &sigmas_s));
        let mut root = normal.information.cholesky()?;
        for _ in 0..MAX_STEPS {
            let step = root.solve(&normal.gradient);
            let better = (0..MAX_HALVINGS).find_map(|halvings| {
                let moved = step_from(&source, &(step / f64::from(1 << (2 * halvings))));
                let there = self.normal(&moved, &sigmas_s);
                (there.log_posterior() >= normal.log_posterior()).then_some((moved, there))
            });
            let length = step.dot(&normal.gradient);
            let Some(better) = better else { break };
            (source, normal) = better;
            root = normal.information.cholesky()?;
            if length < CONVERGED {
                break;
            }
        }
        let covariance = root.inverse() * TAIL_INFLATION;
        let up = self.ground.axes.column(2);
        let position_m2 = covariance.fixed_view::<3, 3>(0, 0);
        let bent_m = root.solve(&normal.bend).xyz() * (position_m2 * up).dot(&up).min(self.ground.sigma_m.z.powi(2));
        let (with_air, air_m2) = (covariance.fixed_view::<3, 3>(0, AIR), covariance.fixed_view::<3, 3>(AIR, AIR));
        let fit = Fit {
            source,
            // A squared Gaussian has three times its variance squared for its mean square.
            covariance_m2: position_m2 + 3.0 * bent_m * bent_m.transpose(),
            shared_m2: with_air * air_m2.cholesky()?.solve(&with_air.transpose()),
            air_covariance: air_m2 / TAIL_INFLATION,
            time_sigma_s: covariance[(TIME, TIME)].sqrt(),
            log_likelihood: normal.log_likelihood,
            log_volume: normal.log_prior + 3.5 * TAU.ln() - root.l_dirty().diagonal().product().ln(),
        };
        (fit.log_evidence().is_finite() && fit.covariance_m2.sum().is_finite()).then_some(fit)
    }

    fn normal(&self, source: &Source, sigmas_s: &[f64]) -> Normal {
        let mut normal = self.priors(source);
        let slowness = 1.0 / source.air.speed_mps;
        for (arrival, &sigma_s) in self.arrivals.iter().zip(sigmas_s) {
            let (range_m, travel_s) = source.path(&arrival.ear);
            let range_m = range_m.max(f64::EPSILON);
            let time = arrival.time_misfit(arrival.reading.time.seconds_since(source.time) - travel_s, sigma_s);
            let apparent_m = arrival.apparent_m(source, travel_s);
            let upwind = (source.position_m - arrival.ear.node_m).xy() * slowness * slowness;
            let time_slope = slope(apparent_m * (slowness / range_m), 1.0, -travel_s * slowness, upwind);
            normal.add(&time_slope, &time);
            normal.bend += time_slope * (time.weight * slowness / (2.0 * range_m.max(self.ground.sigma_m.z)));
            let mut density = time.density;

            if arrival.reading.sight.is_some() {
                for (misfit, turn) in arrival.direction_misfits(&apparent_m).iter().zip(direction_slopes(&apparent_m)) {
                    let Some(misfit) = misfit else { continue };
                    normal.add(&slope(turn, 0.0, 0.0, turn.xy() * travel_s), misfit);
                    density *= misfit.density;
                }
            }
            normal.log_likelihood += density.ln();
        }
        normal
    }

    fn priors(&self, source: &Source) -> Normal {
        let (ground, medium) = (self.ground, self.medium);
        let zero = State::zeros();
        let mut normal =
            Normal { information: Square::zeros(), gradient: zero, bend: zero, log_likelihood: 0.0, log_prior: 0.0 };
        let mut density = 1.0;
        for (index, axis) in ground.axes.column_iter().enumerate() {
            let sigma_m = ground.sigma_m[index];
            let misfit = Misfit::student(axis.dot(&(ground.origin_m - source.position_m)), sigma_m);
            normal.add(&slope(axis.into_owned(), 0.0, 0.0, Vector2::zeros()), &misfit);
            density *=
                misfit.density / if index < ground.free_axes { Misfit::student(0.0, sigma_m).density } else { 1.0 };
        }
        if let Some((time, sigma_s)) = self.made_at {
            let misfit = Misfit::student(time.seconds_since(source.time), sigma_s);
            normal.add(&State::ith(TIME, 1.0), &misfit);
            density *= misfit.density;
        }
        let residual = medium.air.values() - source.air.values();
        let pull = medium.information * residual;
        normal.information.fixed_view_mut::<3, 3>(AIR, AIR).copy_from(&medium.information);
        normal.gradient.fixed_rows_mut::<3>(AIR).copy_from(&pull);
        density *= (medium.information.determinant() / TAU.powi(3)).sqrt();
        normal.log_prior = density.ln() - pull.dot(&residual) / 2.0;
        normal
    }
}
