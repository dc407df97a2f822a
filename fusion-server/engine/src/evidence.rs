//! How likely a report is if a source is where a forecast puts it: heard as one of the bearings, too
//! quiet to be heard, or masked by a louder sound.

use std::f32::consts::TAU;
use std::ops::{Add, Mul};

use crate::filter::Forecast;
use crate::lanes::Lanes;

/// The shares of bearings whose angle or level is far off, and by how much.
const WILD_ANGLE_SHARE: f32 = 0.016;
const WILD_ANGLE_SCALE: f32 = 4.0;
const WILD_LEVEL_SHARE: f32 = 0.014;
const WILD_LEVEL_DB: f32 = 18.0;
/// What is added to the first at a node that follows sounds over time, since that lags and holds on to them.
const SMOOTH_WILD_SHARE: f32 = 0.22;
/// What is added there to the share of wild levels, since they lag a sound that swells or dies away.
const SMOOTH_WILD_LEVEL_SHARE: f32 = 0.13;
/// The width of the step from unheard to heard.
const FADE_DB: f32 = 2.0;
/// The chance that a louder sound within the nodes' resolution hides a source.
const MASKING: f32 = 0.99;
/// It is less by this at a node that follows sounds over time, which can hold two that it could not find apart.
const SMOOTH_UNMASKING: f32 = 0.28;
pub(crate) const RESOLUTION_RAD: f32 = 0.175;
/// The edge of that is blurred by this many times the louder bearing's variance.
const MASK_BLUR: f32 = 1.3;
/// A logistic step blurred by a Gaussian is a logistic whose squared width has grown by this share of
/// the variance.
const BLUR: f32 = 0.35;

/// A likelihood with its first and second derivatives by the forecast's angle (a) and level (l).
#[derive(Clone, Copy, Default)]
pub(crate) struct Likelihood {
    pub value: Lanes,
    pub da: Lanes,
    pub dl: Lanes,
    pub daa: Lanes,
    pub dal: Lanes,
    pub dll: Lanes,
}

impl Likelihood {
    /// `offset + scale * self`.
    #[inline(always)]
    pub(crate) fn affine(self, scale: f32, offset: f32) -> Self {
        Self {
            value: self.value * scale + offset,
            da: self.da * scale,
            dl: self.dl * scale,
            daa: self.daa * scale,
            dal: self.dal * scale,
            dll: self.dll * scale,
        }
    }
}

impl Add for Likelihood {
    type Output = Self;
    #[inline(always)]
    fn add(self, b: Self) -> Self {
        Self {
            value: self.value + b.value,
            da: self.da + b.da,
            dl: self.dl + b.dl,
            daa: self.daa + b.daa,
            dal: self.dal + b.dal,
            dll: self.dll + b.dll,
        }
    }
}

impl Mul for Likelihood {
    type Output = Self;
    #[inline(always)]
    fn mul(self, b: Self) -> Self {
        Self {
            value: self.value * b.value,
            da: self.da * b.value + self.value * b.da,
            dl: self.dl * b.value + self.value * b.dl,
            daa: self.daa * b.value + 2.0 * self.da * b.da + self.value * b.daa,
            dal: self.dal * b.value + self.da * b.dl + self.dl * b.da + self.value * b.dal,
            dll: self.dll * b.value + 2.0 * self.dl * b.dl + self.value * b.dll,
        }
    }
}

/// A logistic function of `x * rate`, and its two derivatives by `x`.
#[inline(always)]
fn logistic(x: Lanes, rate: Lanes) -> [Lanes; 3] {
    let value = 1.0 / (1.0 + (-x * rate).max(-15.0).min(15.0).exp());
    let slope = value * (1.0 - value) * rate;
    [value, slope, slope * (1.0 - 2.0 * value) * rate]
}

/// One direction that a node reported, in the site's frame. A linear array gives two for each sound.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ray {
    pub angle_rad: f32,
    pub var_rad2: f32,
    /// With the node's gain taken out.
    pub level_db: Option<f32>,
}

/// How one node hears one source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ear {
    /// The level that is heard half as often as a loud one.
    pub threshold_db: f32,
    /// The chance that a loud source is in a report.
    pub ceiling: f32,
    /// The variance of a reported level.
    pub var_level_db2: f32,
    /// How far the nodes smooth their bearings over time, from 0 to 1.
    pub smoothness: f32,
}

impl Ear {
    /// The chance of hearing a sound that arrives at just this level.
    pub(crate) fn chance(&self, level_db: f32) -> f32 {
        self.ceiling / (1.0 + ((self.threshold_db - level_db) / FADE_DB).min(5.0).exp())
    }

    /// The squared width of the step from unheard to heard, for a level this uncertain.
    pub(crate) fn fade_db2(&self, var_level: f32) -> f32 {
        FADE_DB * FADE_DB + BLUR * (var_level + self.var_level_db2)
    }

    /// The chance of hearing the source if nothing masks it.
    #[inline(always)]
    pub(crate) fn audible(&self, forecast: &Forecast) -> Likelihood {
        let rate = 1.0 / (forecast.var_level * BLUR + self.fade_db2(0.0)).sqrt();
        let [value, dl, dll] = logistic(forecast.level_db - self.threshold_db, rate);
        Likelihood { value, dl, dll, ..Likelihood::default() }.affine(self.ceiling, 0.0)
    }

    /// The chance that the sound along `ray` does not mask the source.
    #[inline(always)]
    pub(crate) fn unmasked(&self, forecast: &Forecast, ray: &Ray) -> Likelihood {
        let apart = (forecast.angle_rad - ray.angle_rad).wrapped();
        let rate = 1.0 / ((forecast.var_angle + ray.var_rad2 * MASK_BLUR) * BLUR).sqrt();
        let (from, to) = (logistic(apart + RESOLUTION_RAD, rate), logistic(apart - RESOLUTION_RAD, rate));
        let behind = [from[0] - to[0], from[1] - to[1], from[2] - to[2]];
        let quieter = match ray.level_db {
            Some(level_db) => {
                let rate = -1.0 / ((forecast.var_level + self.var_level_db2) * BLUR).sqrt();
                logistic(forecast.level_db - level_db, rate)
            }
            None => [0.5.into(), Lanes::ZERO, Lanes::ZERO],
        };
        let masked = Likelihood {
            value: behind[0] * quieter[0],
            da: behind[1] * quieter[0],
            dl: behind[0] * quieter[1],
            daa: behind[2] * quieter[0],
            dal: behind[1] * quieter[1],
            dll: behind[0] * quieter[2],
        };
        masked.affine(SMOOTH_UNMASKING * self.smoothness - MASKING, 1.0)
    }

    /// The density of hearing the source as `ray`, per radian and, if it has a level, per decibel.
    #[inline(always)]
    pub(crate) fn heard(&self, forecast: &Forecast, ray: &Ray) -> Likelihood {
        let Some(level_db) = ray.level_db else { return along(forecast, ray) * self.audible(forecast) };
        let residual = [(ray.angle_rad - forecast.angle_rad).wrapped(), level_db - forecast.level_db];
        let (wild_rad2, wild_db2) = (ray.var_rad2 * WILD_ANGLE_SCALE * WILD_ANGLE_SCALE, WILD_LEVEL_DB * WILD_LEVEL_DB);
        let wild_share = WILD_ANGLE_SHARE + SMOOTH_WILD_SHARE * self.smoothness;
        let wild_level_share = WILD_LEVEL_SHARE + SMOOTH_WILD_LEVEL_SHARE * self.smoothness;
        let usual = 1.0 - wild_share - wild_level_share;
        let sum = gaussian(forecast, residual, [ray.var_rad2, self.var_level_db2], usual)
            + gaussian(forecast, residual, [wild_rad2, self.var_level_db2], wild_share)
            + gaussian(forecast, residual, [ray.var_rad2, self.var_level_db2 + wild_db2], wild_level_share);
        sum.affine(self.chance(level_db), 0.0)
    }
}

/// How far from a forecast of this variance a ray can be and still bear on it.
pub(crate) fn gate_rad(var_angle: f32, ray: &Ray) -> f32 {
    (16.0 * var_angle + 64.0 * ray.var_rad2).sqrt().max(RESOLUTION_RAD + 3.0 * (var_angle + ray.var_rad2).sqrt())
}

/// Whether a ray is near enough to a forecast to mask it.
pub(crate) fn may_mask(angle_rad: f32, var_angle: f32, ray: &Ray) -> bool {
    crate::lanes::wrap(ray.angle_rad - angle_rad).abs() < RESOLUTION_RAD + 2.0 * (var_angle + ray.var_rad2).sqrt()
}

/// The density of the ray's angle alone.
#[inline(always)]
pub(crate) fn along(forecast: &Forecast, ray: &Ray) -> Likelihood {
    let residual = (ray.angle_rad - forecast.angle_rad).wrapped();
    let mut sum = Likelihood::default();
    for (share, scale) in [(1.0 - WILD_ANGLE_SHARE, 1.0), (WILD_ANGLE_SHARE, WILD_ANGLE_SCALE)] {
        let precision = 1.0 / (forecast.var_angle + ray.var_rad2 * scale * scale);
        let pull = residual * precision;
        let value = (-0.5 * pull * residual).exp() * (precision * (1.0 / TAU)).sqrt() * share;
        sum.value += value;
        sum.da += value * pull;
        sum.daa += value * (pull * pull - precision);
    }
    sum
}

#[inline(always)]
fn gaussian(forecast: &Forecast, [angle, level]: [Lanes; 2], noise: [f32; 2], share: f32) -> Likelihood {
    let (var_angle, var_level) = (forecast.var_angle + noise[0], forecast.var_level + noise[1]);
    let product = var_angle * var_level;
    let inverse = 1.0 / (product - forecast.cov.squared()).max(product * 1e-4);
    let (aa, al, ll) = (var_level * inverse, -forecast.cov * inverse, var_angle * inverse);
    let (pull_a, pull_l) = (aa * angle + al * level, al * angle + ll * level);
    let value = (-0.5 * (pull_a * angle + pull_l * level)).exp() * inverse.sqrt() * (share / TAU);
    Likelihood {
        value,
        da: value * pull_a,
        dl: value * pull_l,
        daa: value * (pull_a * pull_a - aa),
        dal: value * (pull_a * pull_l - al),
        dll: value * (pull_l * pull_l - ll),
    }
}
