//! Lasting sounds that one node hears and no track explains, such as a fan or a reflection.
//!
//! Each raises the density of false bearings around itself, so that it lends a ghost little weight.

use std::f32::consts::TAU;

use tyto_common::time::Time;

use crate::evidence::Ray;
use crate::labels::Labels;
use crate::lanes::wrap;
use crate::sensor::Heard;

/// A lone sound's strength fades over this time.
const LONE_MEMORY_S: f32 = 2.0;
/// Random bearings reach this strength by chance. What is beyond it counts as clutter, by this weight.
const CHANCE_STRENGTH: f32 = 0.15;
const LONE_WEIGHT: f32 = 0.5;
/// How far its direction and level may wander.
const LONE_WIDTH_RAD: f32 = 0.04;
const LONE_LEVEL_DB: f32 = 4.0;
/// The strengths at which it is forgotten and shown.
const FORGOTTEN: f32 = 0.05;
const SHOWN: f32 = 0.45;
/// The least share of the way that it moves towards each new bearing.
const FOLLOWING: f32 = 0.25;
/// No node keeps more than this many.
const MOST_LONES: usize = 64;

#[derive(Clone)]
pub(crate) struct Lone {
    pub ray: Ray,
    pub elevation_rad: Option<f32>,
    /// Its track's id, while its level gives it a range.
    pub id: Option<u64>,
    pub heard: Time,
    pub labels: Labels,
    /// The share of recent reports that it was in.
    pub strength: f32,
}

impl Lone {
    /// The squared distance to a ray in standard deviations, and the density there.
    fn fit(&self, ray: &Ray) -> Option<(f32, f32)> {
        let var_rad2 = ray.var_rad2 + FOLLOWING * self.ray.var_rad2 + LONE_WIDTH_RAD * LONE_WIDTH_RAD;
        let mut distance = wrap(ray.angle_rad - self.ray.angle_rad).powi(2) / var_rad2;
        let mut volume = TAU * var_rad2;
        if let Some(level_db) = ray.level_db {
            distance += ((level_db - self.ray.level_db.unwrap_or(level_db)) / LONE_LEVEL_DB).powi(2);
            volume *= TAU * LONE_LEVEL_DB * LONE_LEVEL_DB;
        }
        (distance < 12.0).then(|| (distance, self.strength * (-0.5 * distance).exp() / volume.sqrt()))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Lones {
    all: Vec<Lone>,
    faded: Time,
}

impl Lones {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Those that have lasted long enough to tell a user about.
    pub(crate) fn lasting(&mut self) -> impl Iterator<Item = &mut Lone> {
        self.all.iter_mut().filter(|lone| lone.strength > if lone.id.is_some() { 0.7 * SHOWN } else { SHOWN })
    }

    pub(crate) fn fade(&mut self, now: Time) {
        let span_s = now.seconds_since(self.faded) as f32;
        self.faded = now;
        self.all.retain_mut(|lone| {
            lone.strength *= (1.0 - span_s / LONE_MEMORY_S).max(0.0);
            lone.strength > FORGOTTEN
        });
    }

    /// The false bearings per report that they add at `ray`, in the units of [`crate::evidence::Ear::heard`].
    pub(crate) fn density(&self, ray: &Ray) -> f32 {
        let strong = self.all.iter().filter(|lone| lone.strength > CHANCE_STRENGTH);
        strong.filter_map(|lone| Some(lone.fit(ray)?.1 * (1.0 - CHANCE_STRENGTH / lone.strength))).sum::<f32>()
            * LONE_WEIGHT
    }

    /// Takes in a bearing, of which no confirmed track took the share `free`.
    pub(crate) fn add(&mut self, ray: &Ray, heard: &Heard, free: f32, time: Time, period_s: f32) {
        let elevation_rad = heard.elevation.map(|elevation| elevation.angle_rad);
        let gain = free * (period_s / LONE_MEMORY_S).min(SHOWN * 0.6);
        let room = self.all.len() < MOST_LONES;
        let fits =
            self.all.iter_mut().filter(|lone| lone.heard != time).filter_map(|lone| Some((lone.fit(ray)?.1, lone)));
        match fits.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, lone)) => {
                lone.strength = (lone.strength + gain).min(1.0);
                let pull = (gain / lone.strength).max(FOLLOWING * free);
                lone.ray.angle_rad += pull * wrap(ray.angle_rad - lone.ray.angle_rad);
                lone.ray.var_rad2 += pull * (ray.var_rad2 - lone.ray.var_rad2);
                let follow =
                    |old: Option<f32>, new: Option<f32>| new.map(|new| old.map_or(new, |old| old + pull * (new - old)));
                lone.ray.level_db = follow(lone.ray.level_db, ray.level_db);
                lone.elevation_rad = follow(lone.elevation_rad, elevation_rad);
                lone.labels.add(&heard.labels, free);
                lone.heard = time;
            }
            None if room && gain > FORGOTTEN => {
                self.all.push(Lone {
                    ray: *ray,
                    elevation_rad,
                    id: None,
                    heard: time,
                    labels: Labels::default(),
                    strength: gain,
                });
            }
            None => {}
        }
    }
}
