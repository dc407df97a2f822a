//! A rough position from one node alone, where the user has said how loud things are.

use std::collections::HashMap;
use std::f64::consts::LN_10;

use tyto_common::site::Node;
use tyto_common::time::Time;
use tyto_common::track::{Fix, Track, TrackStatus};

use crate::lone::Lone;

/// The sound pressure level at which data sheets give a microphone's sensitivity: one pascal.
const PASCAL_DB: f64 = 94.0;
/// How far a source's level at a node strays from the usual one less the spreading.
const LEVEL_SIGMA_DB: f64 = 4.0;
/// The elevation of a sound that has none is taken as zero, give or take this.
const UNKNOWN_ELEVATION_RAD: f64 = 0.1;

/// Decibels by name, and for all others.
#[derive(Clone, Debug, Default)]
pub struct Decibels {
    /// For a node or a label of this name.
    pub named: HashMap<String, f64>,
    /// For the rest.
    pub other: Option<f64>,
}

impl Decibels {
    fn of(&self, name: Option<&str>) -> Option<f64> {
        name.and_then(|name| self.named.get(name).copied()).or(self.other)
    }
}

/// What turns a level into a range. A sound needs both.
#[derive(Clone, Debug, Default)]
pub struct Ranging {
    /// By node: the level that it reports for 94 dB SPL.
    pub sensitivity: Decibels,
    /// By label: a source's usual dB SPL at 1 m.
    pub source_level: Decibels,
}

impl Ranging {
    /// The track of a lone sound, with no id yet. `gain_db` is what was taken off the node's levels.
    pub(crate) fn track(&self, node: &Node, gain_db: f32, lone: &Lone, time: Time) -> Option<Track> {
        let (sensitivity_db, label) = (self.sensitivity.of(Some(&node.name))?, lone.labels.likeliest());
        let source_db = self.source_level.of(label.as_ref().map(|label| &*label.name))? - PASCAL_DB + sensitivity_db;
        let range_m = 10f64.powf((source_db - f64::from(lone.ray.level_db? + gain_db)).clamp(-20.0, 80.0) / 20.0);
        // The range is log-normal, so the far side sets the spread: two of these reach as far as two sigmas do.
        let stretch = 10f64.powf(2.0 * LEVEL_SIGMA_DB / 20.0);
        let (var_range_m2, far_m) =
            ((0.5 * (stretch - 1.0) * range_m).powi(2), range_m * (LEVEL_SIGMA_DB * LN_10 / 20.0).exp());
        let (rise, run) = f64::from(lone.elevation_rad.unwrap_or(0.0)).sin_cos();
        let (sin, cos) = f64::from(lone.ray.angle_rad).sin_cos();
        let across_m2 = far_m * far_m * f64::from(lone.ray.var_rad2);
        let along_m2 = var_range_m2 * run * run + across_m2 * rise * rise;
        let up_m2 = if lone.elevation_rad.is_some() { across_m2 } else { (far_m * UNKNOWN_ELEVATION_RAD).powi(2) };
        let node_m = node.position_m;
        let fix = Fix {
            position_m: [node_m[0] + range_m * run * cos, node_m[1] + range_m * run * sin, node_m[2] + range_m * rise],
            var_x_m2: along_m2 * cos * cos + across_m2 * sin * sin,
            cov_xy_m2: (along_m2 - across_m2) * sin * cos,
            var_y_m2: along_m2 * sin * sin + across_m2 * cos * cos,
            var_z_m2: var_range_m2 * rise * rise + up_m2,
        };
        let (status, existence) = (TrackStatus::Heard, lone.strength.into());
        Some(Track { time, id: 0, status, fix, velocity_mps: [0.0; 3], existence, level_db: Some(source_db), label })
    }
}
