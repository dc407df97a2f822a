//! What is believed of one source's state. Every filter answers the same two calls: it forecasts what
//! a node will hear, and it takes in the likelihood of what the node did hear.

mod covariance;
mod gaussian;
mod particle;
mod unscented;

use std::str::FromStr;

use crate::evidence::Likelihood;
use crate::hearing::{Arrival, View};
use crate::lanes::Lanes;
use crate::motion::{SHARED, State};
use gaussian::Gaussians;
use particle::Particles;

/// The ways of carrying a source's uncertainty through the models of motion and hearing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Filter {
    /// The extended Kalman filter, by derivatives.
    #[default]
    Ekf,
    /// The unscented Kalman filter, by sigma points.
    Ukf,
    /// A regularised particle filter, once a track is confirmed.
    Particle,
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "ekf" => Ok(Self::Ekf),
            "ukf" => Ok(Self::Ukf),
            "particle" => Ok(Self::Particle),
            _ => Err(format!("'{name}' is no filter: choose ekf, ukf or particle")),
        }
    }
}

/// The angle and level that a node should hear, under each of eight weighted hypotheses.
#[derive(Clone, Default)]
pub(crate) struct Forecast {
    pub weight: Lanes,
    pub angle_rad: Lanes,
    pub level_db: Lanes,
    pub var_angle: Lanes,
    pub cov: Lanes,
    pub var_level: Lanes,
    /// The covariance of the state with the angle, and with the level.
    cross: [State; 2],
}

impl Forecast {
    /// Of a state that is known exactly.
    #[inline(always)]
    fn sharp(weight: Lanes, arrival: &Arrival) -> Self {
        Self { weight, angle_rad: arrival.angle_rad, level_db: arrival.level_db, ..Self::default() }
    }
}

/// A belief boiled down to one Gaussian, without the manoeuvre.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moments {
    pub mean: [f32; SHARED],
    pub cov: [[f32; SHARED]; SHARED],
}

/// The likelihood of a report, as a function of a forecast.
pub(crate) trait Weigh: Fn(&Forecast) -> Likelihood {}
impl<T: Fn(&Forecast) -> Likelihood> Weigh for T {}

/// One source's state under any filter.
pub(crate) struct Belief {
    filter: Filter,
    /// With particles, this is their summary as of the last call of [`Self::settle`].
    gaussians: Gaussians,
    particles: Option<Box<Particles>>,
}

impl Belief {
    /// A source that was at `fix`, of unknown velocity, `age_s` ago.
    pub(crate) fn new(filter: Filter, fix: &Moments, range_m: f32, age_s: f32) -> Self {
        Self { filter, gaussians: Gaussians::new(fix, range_m, age_s), particles: None }
    }

    /// The source has proved real, and so worth particles.
    pub(crate) fn confirm(&mut self, seed: u64) {
        if self.filter == Filter::Particle {
            self.particles = Some(Box::new(Particles::new(&self.gaussians, seed)));
        }
    }

    /// Sums up after a step's reports.
    #[inline(always)]
    pub(crate) fn settle(&mut self) -> Moments {
        if let Some(particles) = &self.particles {
            self.gaussians = particles.summary();
        }
        self.gaussians.moments()
    }

    #[inline(always)]
    pub(crate) fn predict(&mut self, agility: f32, swing_db2_s: f32, step_s: f32) {
        let switching = self.gaussians.mix(agility, step_s);
        match (&mut self.particles, self.filter) {
            (Some(particles), _) => particles.predict(&self.gaussians, &switching, swing_db2_s, step_s),
            (None, Filter::Ukf) => unscented::advance(&mut self.gaussians, swing_db2_s, step_s),
            (None, _) => self.gaussians.advance(swing_db2_s, step_s),
        }
    }

    /// Adds forecasts whose weights sum to one.
    #[inline(always)]
    pub(crate) fn forecast(&self, view: &View, forecasts: &mut Vec<Forecast>) {
        match (&self.particles, self.filter) {
            (Some(particles), _) => particles.forecast(view, forecasts),
            (None, Filter::Ukf) => forecasts.push(unscented::forecast(&self.gaussians, view)),
            (None, _) => self.gaussians.forecast(view, forecasts),
        }
    }

    /// Takes in a report, given the forecasts just made for it.
    #[inline(always)]
    pub(crate) fn correct(&mut self, forecasts: &[Forecast], weigh: impl Weigh) {
        for (index, forecast) in forecasts.iter().enumerate() {
            let likelihood = weigh(forecast);
            match &mut self.particles {
                Some(particles) => particles.reweigh(index, likelihood.value),
                None => self.gaussians.correct(forecast, &likelihood),
            }
        }
        if let Some(particles) = &mut self.particles {
            particles.normalise();
        }
    }
}
