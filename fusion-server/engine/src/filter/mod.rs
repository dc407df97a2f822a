//! What is believed of one source's state. Every filter answers the same two calls: it forecasts what
//! a node will hear, and it takes in the likelihood of what the node did hear.

mod gaussian;

use crate::evidence::Likelihood;
use crate::lanes::Lanes;
use crate::motion::{SHARED, State};

pub(crate) use gaussian::Gaussians as Belief;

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

/// A belief boiled down to one Gaussian, without the manoeuvre.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moments {
    pub mean: [f32; SHARED],
    pub cov: [[f32; SHARED]; SHARED],
}

/// The likelihood of a report, as a function of a forecast.
pub(crate) trait Weigh: Fn(&Forecast) -> Likelihood {}
impl<T: Fn(&Forecast) -> Likelihood> Weigh for T {}
