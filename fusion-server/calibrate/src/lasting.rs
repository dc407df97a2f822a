//! Bearings to moments: each second, one cue for each direction that a node keeps reporting.
//!
//! That drops most false bearings, and lines up nodes that report out of step.

use std::collections::BTreeMap;

use tyto_common::angle::wrap_rad;
use tyto_common::report::Bearing;

use crate::moments::{Cue, Level, MOST_CUES, Moment, Ray};

pub(crate) const WINDOW_S: f64 = 1.0;
/// Bearings are of one source within this many sigmas, plus what it may move in half a window.
const GATE_SIGMAS: f64 = 1.8;
const MOVE_RAD: f64 = 2f64.to_radians();
/// From one window to the next, a source turns by no more than this.
const MOST_TURN_RAD: f64 = 15f64.to_radians();
/// No more of a node's bearings in one window are looked at.
const MOST_BEARINGS: usize = 200;

/// The weighted mean of one source's bearings in one window.
#[derive(Clone, Copy)]
struct Mean {
    ray: Ray,
    time_s: f64,
    level_db: Option<f64>,
    count: usize,
}

impl Mean {
    fn single(&(time_s, bearing): &(f64, &Bearing)) -> Self {
        Self { ray: Ray::new(&bearing.direction), time_s, level_db: bearing.sound.level_db, count: 1 }
    }

    fn cue(&self, node: usize, middle_s: f64, rate_rad_s: f64) -> Cue {
        let azimuth_rad = self.ray.azimuth_rad + rate_rad_s * (middle_s - self.time_s);
        let ray = Some(Ray { azimuth_rad, rate_rad_s, ..self.ray });
        Cue { node, ray, arrival: None, level: self.level_db.map(|db| Level::new(db, self.count)) }
    }
}

/// For bearings that are known to belong together. There must be at least one.
pub(crate) fn cue_of_one_source(node: usize, bearings: &[(f64, &Bearing)], middle_s: f64, rate_rad_s: f64) -> Cue {
    mean(&Vec::from_iter(bearings.iter().map(Mean::single))).cue(node, middle_s, rate_rad_s)
}

/// Takes out the bearings that agree with the best supported one. `bearings` must not be empty.
fn take_group(bearings: &mut Vec<Mean>) -> Vec<Mean> {
    let agree = |a: &Ray, b: &Ray| {
        let gate_rad = GATE_SIGMAS * (a.variance_rad2 + b.variance_rad2).sqrt() + MOVE_RAD;
        wrap_rad(a.azimuth_rad - b.azimuth_rad).abs() / gate_rad
    };
    let support = |centre: &Ray| -> f64 {
        let closeness = |other: &Mean| (1.0 - agree(centre, &other.ray).powi(2)).max(0.0);
        bearings.iter().map(closeness).sum::<f64>() / centre.variance_rad2.sqrt().sqrt()
    };
    let supports = bearings.iter().map(|bearing| (support(&bearing.ray), bearing.ray));
    let centre = supports.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(bearings[0].ray, |best| best.1);
    // One report's bearings are of different sources, so only its closest belongs.
    let mut group: Vec<usize> = Vec::new();
    for (index, bearing) in bearings.iter().enumerate().filter(|(_, bearing)| agree(&centre, &bearing.ray) <= 1.0) {
        match group.last_mut().filter(|last| bearings[**last].time_s == bearing.time_s) {
            Some(last) if agree(&centre, &bearing.ray) < agree(&centre, &bearings[*last].ray) => *last = index,
            Some(_) => {}
            None => group.push(index),
        }
    }
    group.iter().rev().map(|&index| bearings.remove(index)).collect()
}

fn mean(group: &[Mean]) -> Mean {
    let average = |value: &dyn Fn(&Mean) -> Option<f64>| {
        let terms = group.iter().filter_map(|one| Some((value(one)?, one.ray.variance_rad2.recip())));
        let (sum, weight) = terms.fold((0.0, 0.0), |(sum, all), (value, weight)| (sum + value * weight, all + weight));
        (weight > 0.0).then(|| sum / weight)
    };
    let first = group[0].ray;
    let offset = |one: &Mean| wrap_rad(one.ray.azimuth_rad - first.azimuth_rad);
    let offset_rad = average(&|one| Some(offset(one))).unwrap_or(0.0);
    let scatter_rad2 = average(&|one| Some((offset(one) - offset_rad).powi(2))).unwrap_or(0.0);
    let stated_rad2 = group.iter().map(|one| one.ray.variance_rad2.recip()).sum::<f64>().recip();
    let ray = Ray {
        azimuth_rad: wrap_rad(first.azimuth_rad + offset_rad),
        variance_rad2: stated_rad2.max(scatter_rad2 / (group.len() as f64 - 1.0).max(1.0)),
        elevation_rad: average(&|one| one.ray.elevation_rad),
        ..first
    };
    let time_s = average(&|one| Some(one.time_s)).unwrap_or(0.0);
    Mean { ray, time_s, level_db: crate::mean(group.iter().filter_map(|one| one.level_db)), count: group.len() }
}

/// One window's sources, the sharpest first. A lone bearing counts only if it is nearly all there is.
fn sources(window: &[(f64, &Bearing)]) -> Vec<Mean> {
    let mut left: Vec<Mean> = window.iter().take(MOST_BEARINGS).map(Mean::single).collect();
    let is_sparse = window.first().map(|first| first.0) == window.last().map(|last| last.0);
    let mut means = Vec::new();
    while !left.is_empty() && means.len() < 2 * MOST_CUES {
        means.push(mean(&take_group(&mut left)));
    }
    means.retain(|mean| mean.count > 1 || is_sparse);
    means.sort_by(|a, b| a.ray.variance_rad2.total_cmp(&b.ray.variance_rad2));
    means
}

/// How fast a source turns, from where it is in the windows before and after. Noise is shrunk towards zero.
fn rate_rad_s(now: &Mean, others: [Option<&Vec<Mean>>; 2]) -> f64 {
    let turn = |other: &Mean| wrap_rad(other.ray.azimuth_rad - now.ray.azimuth_rad);
    let [before, after] = others.map(|window| {
        let nearest = window.into_iter().flatten().min_by(|a, b| turn(a).abs().total_cmp(&turn(b).abs()));
        *nearest.filter(|other| turn(other).abs() < MOST_TURN_RAD).unwrap_or(now)
    });
    let (turn_rad, span_s) = (turn(&after) - turn(&before), after.time_s - before.time_s);
    let noise_rad2 = before.ray.variance_rad2 + after.ray.variance_rad2;
    if span_s < WINDOW_S / 2.0 { 0.0 } else { turn_rad.powi(3) / (turn_rad.powi(2) + noise_rad2) / span_s }
}

/// `bearings` has each node's in time order, by that node's clock.
pub(crate) fn moments(bearings: &[Vec<(f64, &Bearing)>], clocks_s: &[f64]) -> Vec<Moment> {
    let mut windows: BTreeMap<i64, Vec<Cue>> = BTreeMap::new();
    for (node, own) in bearings.iter().enumerate() {
        let index = |time_s: f64| ((time_s - clocks_s[node]) / WINDOW_S).floor() as i64;
        let chunks = own.chunk_by(|a, b| index(a.0) == index(b.0));
        let found: BTreeMap<i64, Vec<Mean>> = chunks.map(|chunk| (index(chunk[0].0), sources(chunk))).collect();
        for (&window, means) in &found {
            let middle_s = (window as f64 + 0.5) * WINDOW_S + clocks_s[node];
            windows.entry(window).or_default().extend(means.iter().map(|mean| {
                mean.cue(node, middle_s, rate_rad_s(mean, [window - 1, window + 1].map(|other| found.get(&other))))
            }));
        }
    }
    let moment =
        |(window, cues)| Some(Moment { middle_s: Some((window as f64 + 0.5) * WINDOW_S), ..Moment::new(cues)? });
    windows.into_iter().filter_map(moment).collect()
}
