//! A cloud of weighted states for each motion model.
//!
//! The models add too little noise to keep a cloud varied. So after resampling, each state is drawn
//! towards its cloud's mean and jittered, which keeps the mean and covariance (Liu and West's kernel).

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::Forecast;
use super::covariance::Covariance;
use super::gaussian::{Gaussians, LEAST_WEIGHT};
use crate::hearing::View;
use crate::lanes::{LANES, Lanes};
use crate::motion::{self, SHARED, SIZE, STILL, State, Switching, Transition, VX, VY};

/// Particles for each model.
const COUNT: usize = 512;
/// The share of a cloud's variance that each step draws afresh.
const JITTER: f32 = 0.2;

pub(super) struct Particles {
    states: Vec<State>,
    /// They sum to one over all models.
    weights: Vec<Lanes>,
    random: SmallRng,
}

impl Particles {
    pub(super) fn new(belief: &Gaussians, seed: u64) -> Self {
        let mut cloud = Self {
            states: vec![belief.mean; COUNT],
            weights: vec![belief.weight / COUNT as f32; COUNT],
            random: SmallRng::seed_from_u64(seed),
        };
        cloud.scatter(&belief.cov);
        cloud
    }

    /// Adds noise of this covariance, in opposite pairs so that the mean stays.
    fn scatter(&mut self, cov: &Covariance) {
        let root = cov.root();
        let (first, second) = self.states.split_at_mut(COUNT / 2);
        for (first, second) in first.iter_mut().zip(second) {
            for (j, _) in root.iter().enumerate() {
                let draw = Lanes::from_fn(|_| self.random.sample(StandardNormal));
                for i in j..SIZE {
                    first[i] += root[i][j] * draw;
                    second[i] += -root[i][j] * draw;
                }
            }
        }
    }

    pub(super) fn summary(&self) -> Gaussians {
        let mut sum = Gaussians { weight: self.totals(), ..Gaussians::default() };
        let per_total = 1.0 / sum.weight;
        for (state, &weight) in self.states.iter().zip(&self.weights) {
            for (mean, &entry) in sum.mean.iter_mut().zip(state) {
                *mean += entry * (weight * per_total);
            }
        }
        for (mut apart, &weight) in self.states.iter().copied().zip(&self.weights) {
            for i in 0..SIZE {
                apart[i] = apart[i] - sum.mean[i];
                for j in 0..=i {
                    sum.cov[(i, j)] += apart[i] * apart[j] * (weight * per_total);
                }
            }
        }
        sum
    }

    #[inline(always)]
    fn totals(&self) -> Lanes {
        self.weights.iter().fold(Lanes::ZERO, |sum, &weight| sum + weight)
    }

    /// Draws each model's cloud from its own particles and from those that switch to it, by systematic resampling.
    fn resample(&mut self, switching: &Switching) {
        let mut drawn = vec![[Lanes::ZERO; SIZE]; COUNT];
        let totals = self.totals();
        let pooled = totals.dot(switching.leave);
        for model in 0..LANES {
            let (stay, enter) = (1.0 - switching.leave.0[model], switching.enter.0[model]);
            let stride = (totals.0[model] * stay + pooled * enter) / COUNT as f32;
            let own = self.weights.iter().enumerate().map(|(at, weight)| (at, model, weight.0[model] * stay, false));
            let pool = (0..LANES).flat_map(|from| {
                let share = switching.leave.0[from] * enter;
                self.weights.iter().enumerate().map(move |(at, weight)| (at, from, weight.0[from] * share, true))
            });
            let (mut parents, mut parent) = (own.chain(pool), (0, model, 0.0, false));
            let mut ahead = -stride * self.random.random::<f32>();
            for state in &mut drawn {
                while ahead <= 0.0
                    && let Some(next) = parents.next()
                {
                    (parent, ahead) = (next, ahead + next.2);
                }
                ahead -= stride;
                let (at, from, _, switches) = parent;
                for (entry, old) in state.iter_mut().zip(&self.states[at]) {
                    entry.0[model] = old.0[from];
                }
                let mut draw = |var: f32| var.sqrt() * self.random.sample::<f32, _>(StandardNormal);
                if switches {
                    for (entry, (mean, var)) in state[SHARED..].iter_mut().zip(switching.fresh) {
                        entry.0[model] = mean.0[model] + draw(var.0[model]);
                    }
                }
                if switches && from == STILL {
                    state[VX..=VY].iter_mut().for_each(|speed| speed.0[model] += draw(Switching::set_off_m2_s2()));
                }
            }
        }
        self.states = drawn;
    }

    /// `mixed` is the summary after the models have traded places by `switching`.
    pub(super) fn predict(&mut self, mixed: &Gaussians, switching: &Switching, swing_db2_s: f32, step_s: f32) {
        self.resample(switching);
        self.weights.fill(mixed.weight.max(LEAST_WEIGHT) / COUNT as f32);
        // Resampling moves the mean by chance, and over many steps that would add up.
        let drawn = self.summary();
        let kept = (1.0 - JITTER).sqrt();
        for state in &mut self.states {
            for (i, entry) in state.iter_mut().enumerate() {
                *entry = mixed.mean[i] + (*entry - drawn.mean[i]) * kept;
            }
        }
        let mut cov = mixed.cov.scaled(JITTER);
        for (i, noise) in motion::noise(mixed.speed_squared(), swing_db2_s, step_s).into_iter().enumerate() {
            cov[(i, i)] += noise;
        }
        self.scatter(&cov);
        for state in &mut self.states {
            Transition::advance(state, step_s);
        }
    }

    pub(super) fn forecast(&self, view: &View, forecasts: &mut Vec<Forecast>) {
        for (state, &weight) in self.states.iter().zip(&self.weights) {
            forecasts.push(Forecast::sharp(weight, &view.arrival(state)));
        }
    }

    #[inline(always)]
    pub(super) fn reweigh(&mut self, index: usize, likelihood: Lanes) {
        self.weights[index] *= likelihood.max(1e-12);
    }

    pub(super) fn normalise(&mut self) {
        let per_total = 1.0 / self.totals().sum();
        self.weights.iter_mut().for_each(|weight| *weight = (*weight * per_total).max(1e-18));
    }
}
