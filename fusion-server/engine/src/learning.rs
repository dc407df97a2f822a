//! What the engine learns about the site and about each node from the tracks that it is sure of.
//!
//! A node starts from what the whole site has shown, and departs from that as its own data grow.

use std::f32::consts::TAU;

use crate::agility::TurnRate;
use crate::evidence::{Ear, Ray};
use crate::swing::Swings;

/// A weighted mean that forgets.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mean {
    sum: f32,
    weight: f32,
}

impl Mean {
    /// Old values fade once the weights add up to `memory`.
    pub(crate) fn add(&mut self, value: f32, weight: f32, memory: f32) {
        let kept = 1.0 - if self.weight > memory { (weight / self.weight).min(0.5) } else { 0.0 };
        self.sum = self.sum * kept + value * weight;
        self.weight = self.weight * kept + weight;
    }

    pub(crate) fn weight(&self) -> f32 {
        self.weight
    }

    /// The mean, with `prior` counted at `weight`.
    pub(crate) fn or(&self, prior: f32, weight: f32) -> f32 {
        (self.sum + prior * weight) / (self.weight + weight)
    }
}

/// The loss in the open when the squared range grows by a factor of e, and how far a site may differ.
const FREE_FIELD_DB: f32 = 10.0 / std::f32::consts::LN_10;
const SPREADING_SD: f32 = 0.5;
/// A source this sure to be audible shows the best chance of being heard.
const CLEAR: f32 = 0.8;
/// Weights count bearings or their precision: what a prior is worth, or how much is remembered.
const CEILING_WEIGHT: f32 = 100.0;
const THRESHOLD_MEMORY: f32 = 10.0;
/// How far nodes' gains differ.
const GAIN_SD_DB: f32 = 1.5;
const GAIN_MEMORY: f32 = 100.0;
/// False bearings per report: at first and at least. Their level lies about this far above the quietest.
const CLUTTER_PRIOR: f32 = 0.5;
const CLUTTER_FLOOR: f32 = 0.21;
const CLUTTER_LEVEL_DB: f32 = 5.0;
/// The chance that a loud source is in a report: at first and at most.
const CEILING_PRIOR: f32 = 0.9;
const CEILING_MOST: f32 = 0.95;
/// How far the site's threshold of hearing may be from its first guess, and a node's from the site's.
const THRESHOLD_SD_DB: f32 = 3.0;
const THRESHOLD_NODE_SD_DB: f32 = 1.0;
/// That first guess lies this far above the quietest levels.
const QUIET_ABOVE_DB: f32 = 4.0;
/// The scatter of levels: at first and at least.
const LEVEL_SD_DB: f32 = 3.0;
const LEVEL_LEAST_DB: f32 = 1.9;
/// The least factor on the variances that nodes state, and the bearings that its prior is worth.
const SIGMA_LEAST: f32 = 1.0;
const SIGMA_WEIGHT: f32 = 50.0;
/// Independent bearings show this much smoothness by chance.
const CHANCE_SMOOTHNESS: f32 = 0.25;
/// The share of levels that lie below the site's `quiet_db`.
const QUIET_SHARE: f32 = 0.05;

/// What the site and each node both keep.
#[derive(Clone, Copy, Debug, Default)]
struct Habits {
    clutter: Mean,
    clutter_level: Mean,
    clutter_spread: Mean,
    /// Kept apart for sounds with and without levels, whose scales differ.
    threshold: [Mean; 2],
    ceiling: Mean,
    sigma_scale: Mean,
}

/// What holds for the whole site.
#[derive(Clone, Debug, Default)]
pub(crate) struct SiteLore {
    habits: Habits,
    quiet_db: f32,
    levels: f32,
    spreading: Mean,
    var_level: Mean,
    /// The product and the square of successive residuals of one node on one track.
    echo: [Mean; 2],
    /// How far nodes smooth their bearings over time, from 0 to 1: successive errors differ by less than their sigmas.
    /// A steady bias alone makes errors persist but not smooth, and sigmas that are too wide do neither.
    pub smoothness: f32,
    pub turns: TurnRate,
    pub swings: Swings,
}

/// What holds for one node.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeLore {
    habits: Habits,
    gain: Mean,
}

/// How the bearing that a sure track took differs from its forecast.
pub(crate) struct Residual {
    pub angle_rad: f32,
    pub var_forecast_rad2: f32,
    pub var_ray_rad2: f32,
    /// The probability that the bearing is the track's.
    pub weight: f32,
}

impl SiteLore {
    pub(crate) fn spreading_db(&self) -> f32 {
        self.spreading.or(FREE_FIELD_DB, SPREADING_SD.powi(-2)).clamp(0.0, 2.0 * FREE_FIELD_DB)
    }

    pub(crate) fn var_level_db2(&self) -> f32 {
        self.var_level.or(LEVEL_SD_DB * LEVEL_SD_DB, 20.0).max(LEVEL_LEAST_DB * LEVEL_LEAST_DB)
    }

    /// Takes in two successive residuals of one node on one track, in standard deviations.
    pub(crate) fn learn_persistence(&mut self, earlier: f32, later: f32) {
        self.echo[0].add(earlier * later, 1.0, 1000.0);
        self.echo[1].add(0.5 * (earlier * earlier + later * later), 1.0, 1000.0);
        let change = self.echo[1].or(1.0, 5.0) - self.echo[0].or(0.0, 5.0);
        self.smoothness =
            ((1.0 - change).min(2.0 * self.persistence()) - CHANCE_SMOOTHNESS).max(0.0) / (1.0 - CHANCE_SMOOTHNESS);
    }

    /// The correlation of a node's errors from one report to the next. Echoes and smoothing make it high.
    pub(crate) fn persistence(&self) -> f32 {
        (self.echo[0].or(0.0, 5.0) / self.echo[1].or(1.0, 5.0)).max(0.0)
    }

    /// Follows the quietest levels that get reported, which is where hearing ends.
    pub(crate) fn saw_level(&mut self, level_db: f32) {
        self.levels = (self.levels + 1.0).min(400.0);
        let stride_db = 60.0 / self.levels;
        self.quiet_db = match level_db < self.quiet_db {
            _ if self.levels == 1.0 => level_db,
            true => level_db.max(self.quiet_db - stride_db * (1.0 - QUIET_SHARE)),
            false => level_db.min(self.quiet_db + stride_db * QUIET_SHARE),
        };
    }

    fn threshold_db(&self, levelled: bool) -> f32 {
        let prior_db = if levelled { self.quiet_db + QUIET_ABOVE_DB } else { 0.0 };
        self.habits.threshold[usize::from(levelled)].or(prior_db, THRESHOLD_SD_DB.powi(-2))
    }

    /// `nearness` is the log of the squared range at which the source is usually heard, over this one's.
    pub(crate) fn learn_levels(&mut self, residual_db: f32, nearness: f32, var_db2: f32, excess_db2: f32, weight: f32) {
        if nearness.abs() > 0.05 {
            let spreading_db = self.spreading_db() + residual_db / nearness;
            self.spreading.add(spreading_db, weight * nearness * nearness / var_db2, 300.0);
        }
        self.var_level.add(excess_db2, weight, 1000.0);
    }
}

impl NodeLore {
    pub(crate) fn gain_db(&self) -> f32 {
        self.gain.or(0.0, GAIN_SD_DB.powi(-2))
    }

    /// What the variances that the node states are multiplied by.
    pub(crate) fn sigma_scale(&self, site: &SiteLore) -> f32 {
        self.habits.sigma_scale.or(site.habits.sigma_scale.or(1.2, SIGMA_WEIGHT), SIGMA_WEIGHT).max(SIGMA_LEAST)
    }

    pub(crate) fn ear(&self, site: &SiteLore, levelled: bool) -> Ear {
        let threshold = &self.habits.threshold[usize::from(levelled)];
        Ear {
            threshold_db: threshold.or(site.threshold_db(levelled), THRESHOLD_NODE_SD_DB.powi(-2)),
            ceiling: self
                .habits
                .ceiling
                .or(site.habits.ceiling.or(CEILING_PRIOR, CEILING_WEIGHT), 2.0 * CEILING_WEIGHT)
                .clamp(0.2, CEILING_MOST),
            var_level_db2: site.var_level_db2(),
            smoothness: site.smoothness,
        }
    }

    fn clutter_level_db(&self, site: &SiteLore) -> f32 {
        self.habits.clutter_level.or(site.habits.clutter_level.or(site.quiet_db + CLUTTER_LEVEL_DB, 5.0), 20.0)
    }

    /// The random false bearings per report at `ray`, in the units of [`Ear::heard`].
    pub(crate) fn clutter_density(&self, site: &SiteLore, ray: &Ray) -> f32 {
        let rate = self.habits.clutter.or(site.habits.clutter.or(CLUTTER_PRIOR, 4.0), 10.0).max(CLUTTER_FLOOR);
        let by_level = ray.level_db.map_or(1.0, |level_db| {
            // Student's t with two degrees of freedom, whose mean deviation is its scale times root two.
            let deviation_db =
                self.habits.clutter_spread.or(site.habits.clutter_spread.or(CLUTTER_LEVEL_DB, 5.0), 20.0);
            let spread_db2 = deviation_db.max(3.0).powi(2) * 1.5;
            let t = spread_db2 + (level_db - self.clutter_level_db(site)).powi(2);
            0.5 * spread_db2 / (t * t.sqrt())
        });
        rate / TAU * by_level
    }

    /// Takes in how many bearings of a report were nobody's.
    pub(crate) fn learn_clutter(&mut self, site: &mut SiteLore, count: f32) {
        self.habits.clutter.add(count, 1.0, 100.0);
        site.habits.clutter.add(count, 1.0, 400.0);
    }

    pub(crate) fn learn_clutter_level(&mut self, site: &mut SiteLore, level_db: f32, weight: f32) {
        let deviation_db = (level_db - self.clutter_level_db(site)).abs();
        for habits in [&mut self.habits, &mut site.habits] {
            habits.clutter_level.add(level_db, weight, 200.0);
            habits.clutter_spread.add(deviation_db, weight, 200.0);
        }
    }

    /// Takes in whether a source was heard, when the forecast gave that the probability `chance`.
    /// `audible` is the part of that which the level accounts for, and `fade_db` the width of its step.
    pub(crate) fn learn_reach(&mut self, site: &mut SiteLore, levelled: bool, trial: Trial) {
        let Trial { heard, chance, audible, fade_db, weight } = trial;
        let ear = self.ear(site, levelled);
        let per_variance = weight / (chance * (1.0 - chance)).max(0.02);
        let by_threshold = -chance * (1.0 - audible) / fade_db;
        let by_ceiling = chance / ear.ceiling;
        for habits in [&mut self.habits, &mut site.habits] {
            if by_threshold < -1e-3 {
                let threshold_db = ear.threshold_db + (heard - chance) / by_threshold;
                habits.threshold[usize::from(levelled)].add(
                    threshold_db,
                    by_threshold.powi(2) * per_variance,
                    THRESHOLD_MEMORY,
                );
            }
            if by_ceiling > CLEAR {
                habits.ceiling.add(heard / by_ceiling, weight * by_ceiling, 500.0);
            }
        }
    }

    pub(crate) fn learn_angle(&mut self, site: &mut SiteLore, residual: &Residual) {
        let Residual { angle_rad, var_forecast_rad2, var_ray_rad2, weight } = *residual;
        let var_rad2 = var_forecast_rad2 + var_ray_rad2;
        let limit_rad = 2.5 * var_rad2.sqrt();
        let angle_rad = angle_rad.clamp(-limit_rad, limit_rad);
        let scale = self.sigma_scale(site) * (angle_rad * angle_rad - var_forecast_rad2) / var_ray_rad2;
        for habits in [&mut self.habits, &mut site.habits] {
            habits.sigma_scale.add(scale, weight * (var_ray_rad2 / var_rad2).powi(2), 500.0);
        }
    }

    pub(crate) fn learn_gain(&mut self, residual_db: f32, precision: f32) {
        self.gain.add(self.gain_db() + residual_db, precision, GAIN_MEMORY);
    }
}

/// One chance that a node had to hear a source.
pub(crate) struct Trial {
    pub heard: f32,
    pub chance: f32,
    pub audible: f32,
    pub fade_db: f32,
    pub weight: f32,
}
