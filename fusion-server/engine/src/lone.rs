//! Lasting sounds that one node hears and no track explains, such as a fan or a reflection.
//!
//! Each raises the density of false bearings around itself, so that it lends a ghost little weight. A track
//! that was heard beside it is another sound, a stranger, and has to compete with it on equal terms when passing by.

use std::f32::consts::TAU;

use tyto_common::time::Time;

use crate::evidence::{RESOLUTION_RAD, Ray};
use crate::labels::Labels;
use crate::lanes::wrap;
use crate::learning::Mean;
use crate::sensor::Heard;

/// A lone sound's strength fades over this time.
const LONE_MEMORY_S: f32 = 2.0;
/// Random bearings reach this strength by chance. What is beyond it counts as clutter, by this weight.
const CHANCE_STRENGTH: f32 = 0.15;
const LONE_WEIGHT: f32 = 0.5;
/// How far its direction and level may wander.
const LONE_WIDTH_RAD: f32 = 0.04;
const LONE_LEVEL_DB: f32 = 3.0;
/// The strengths at which it is forgotten and shown.
const FORGOTTEN: f32 = 0.05;
const SHOWN: f32 = 0.45;
/// The least share of the way that it moves towards each new bearing.
const FOLLOWING: f32 = 0.21;
/// Where it rests is averaged over this many bearings.
const REST_MEMORY: f32 = 50.0;
/// The scatter of its levels.
const REST_LEVEL_DB: f32 = 3.0;
/// The strength from which a track heard beside it becomes a stranger.
const MEET_STRENGTH: f32 = 0.64;
/// It remembers no more strangers than this.
const MOST_STRANGERS: usize = 8;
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
    /// Its usual direction, and the mean square of how far `ray` has been from that.
    rest_rad: Mean,
    wander_rad2: Mean,
    /// The tracks that were heard in the same reports, the latest first.
    strangers: Vec<u64>,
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

    /// The density of its bearings about where it rests.
    fn resting_density(&self, ray: &Ray) -> f32 {
        let var_rad2 = ray.var_rad2 + self.wander_rad2.or(0.0, 1.0);
        let normal = |apart: f32, var: f32| (-0.5 * apart * apart / var).exp() / (TAU * var).sqrt();
        let by_level = |level_db: f32| normal(level_db - self.ray.level_db.unwrap_or(level_db), REST_LEVEL_DB.powi(2));
        normal(wrap(ray.angle_rad - self.rest_rad()), var_rad2) * ray.level_db.map_or(1.0, by_level)
    }

    fn is_near(&self, ray: &Ray) -> bool {
        wrap(ray.angle_rad - self.ray.angle_rad).abs() < RESOLUTION_RAD
    }

    fn rest_rad(&self) -> f32 {
        self.rest_rad.or(self.ray.angle_rad, 0.01)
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

    /// What is added to that for the track `id` by those that it is a stranger to.
    pub(crate) fn rivalry(&self, ray: &Ray, id: u64) -> f32 {
        let rivals = self.all.iter().filter(|lone| lone.strangers.contains(&id));
        rivals.map(|lone| lone.strength * lone.resting_density(ray)).sum()
    }

    /// Whether one that the track `id` is a stranger to lies near enough to a ray to have made it.
    pub(crate) fn crowds(&self, ray: &Ray, id: u64) -> bool {
        self.all.iter().any(|lone| lone.strength > CHANCE_STRENGTH && lone.strangers.contains(&id) && lone.is_near(ray))
    }

    /// Takes in that the track `id` made a bearing of the report at `time`, which has been added.
    pub(crate) fn meet(&mut self, ray: &Ray, id: u64, is_certain: bool, time: Time, period_s: f32) {
        for lone in self.all.iter_mut().filter(|lone| lone.strength > CHANCE_STRENGTH) {
            let is_near = lone.is_near(ray);
            if lone.strangers.contains(&id) {
                // It does not fade while a stranger masks it.
                if is_near && lone.heard != time {
                    lone.strength = (lone.strength * (1.0 + period_s / LONE_MEMORY_S)).min(1.0);
                }
            } else if is_certain && !is_near && lone.heard == time && lone.strength > MEET_STRENGTH {
                lone.strangers.truncate(MOST_STRANGERS - 1);
                lone.strangers.insert(0, id);
            }
        }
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
                lone.rest_rad.add(lone.ray.angle_rad, free, REST_MEMORY);
                lone.wander_rad2.add((lone.ray.angle_rad - lone.rest_rad()).powi(2), free, REST_MEMORY);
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
                    rest_rad: Mean::default(),
                    wander_rad2: Mean::default(),
                    strangers: Vec::new(),
                });
            }
            None => {}
        }
    }
}
