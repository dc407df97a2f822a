//! Splits crowded moments by the tracks that the engine finds.
//!
//! Within one moment, rays of different sources often cross as neatly as those of one, and such ghosts bend the
//! aims. They do not last, so a tracker is not misled by them.

use std::collections::BTreeMap;
use std::time::Duration;

use tyto_common::angle::wrap_rad;
use tyto_common::report::{Bearing, REPORT_PERIOD, Report};
use tyto_common::site::{Correction, Corrections, Node, Site};
use tyto_common::time::Time;
use tyto_common::track::Track;
use tyto_engine::{Engine, Settings};

use crate::Point;
use crate::lasting::{self, WINDOW_S};
use crate::moments::{Cue, Moment, Ray};
use crate::sound::Model;

/// Ghosts matter once nodes have this many rays a moment, on average.
const CROWDED: f64 = 1.3;
/// A bearing goes to its likeliest track within so many sigmas. To drop the doubtful ones would push tracks apart.
const GATE_SIGMAS: f64 = 3.5;
/// A node hears only the louder of two sounds this near, by odds that grow e-fold for each so many decibels.
const RESOLUTION_RAD: f64 = 10f64.to_radians();
const HIDING_DB: f64 = 2.0;
/// The error that this adds to what the node seems to hear of the quieter one.
const HIDDEN_SIGMA_RAD: f64 = 4f64.to_radians();
/// What the aims may still be off by.
const AIM_SIGMA_RAD: f64 = 1f64.to_radians();
/// How well a track foretells a level, and the odds that are left to it however far off that is.
const LEVEL_SIGMA_DB: f64 = 3.5;
const LEAST_LEVEL_ODDS: f64 = 0.02;
/// A node is not taken to hear a track that is this many times as far as its neighbours, and as its nearest track.
const EARSHOT: f64 = 2.0;

/// The reports as they were given, and what it takes to line them up with the moments.
pub(crate) struct Record<'a> {
    pub site: &'a Site,
    pub reports: &'a [Report],
    /// Each node's, in time order, by that node's clock.
    pub bearings: &'a [Vec<(f64, &'a Bearing)>],
    /// Where the moments' times count from.
    pub origin: Time,
    pub rough_clocks_s: &'a [f64],
}

/// A track as one node should hear it in the middle of a moment.
struct Sight {
    /// Its place among the tracks.
    track: usize,
    /// The chance that no other hides it.
    clear: f64,
    angle_rad: f64,
    rate_rad_s: f64,
    variance_rad2: f64,
    range_m: f64,
    level_db: Option<f64>,
}

impl Sight {
    fn new(model: Model, node: usize, (index, track): (usize, &Track), middle: Time) -> Self {
        let (pose, velocity_mps) = (&model.guess.poses[node], Point::from_row_slice(&track.velocity_mps[..2]));
        let now_m = Point::from_row_slice(&track.fix.position_m[..2]) - pose.position_m;
        let towards_m =
            now_m + velocity_mps * (middle.seconds_since(track.time) - now_m.norm() / model.guess.air_mps[0]);
        let level_m2 = towards_m.norm_squared().max(f64::MIN_POSITIVE);
        let range_m = level_m2.sqrt().hypot(track.fix.position_m[2] - model.network.heights_m[node]);
        Self {
            track: index,
            clear: 1.0,
            angle_rad: towards_m.y.atan2(towards_m.x),
            rate_rad_s: towards_m.perp(&velocity_mps) / level_m2,
            variance_rad2: (track.fix.var_x_m2 + track.fix.var_y_m2) / 2.0 / level_m2 + AIM_SIGMA_RAD.powi(2),
            range_m,
            level_db: track.level_db.map(|level_db| level_db - 20.0 * range_m.log10() + pose.gain_db),
        }
    }

    /// Of the tracks within a node's earshot.
    fn all(model: Model, node: usize, tracks: &[Track], middle: Time) -> Vec<Self> {
        let mut all = Vec::from_iter(tracks.iter().enumerate().map(|track| Self::new(model, node, track, middle)));
        let nearest_m = all.iter().map(|sight| sight.range_m).fold(f64::INFINITY, f64::min);
        all.retain(|sight| sight.range_m < EARSHOT * model.network.spacing_m.max(nearest_m));
        for index in 0..all.len() {
            let own = &all[index];
            let is_near = |other: &&Self| {
                other.track != own.track && wrap_rad(other.angle_rad - own.angle_rad).abs() < RESOLUTION_RAD
            };
            let louder_db = |other: &Self| other.level_db.zip(own.level_db).map_or(0.0, |(other, own)| other - own);
            all[index].clear =
                all.iter().filter(is_near).map(|other| 1.0 / (1.0 + (louder_db(other) / HIDING_DB).exp())).product();
        }
        all
    }

    /// The density of a bearing that comes from `angle_rad`, `after_s` past the middle. Nothing outside the gate.
    fn density(&self, angle_rad: f64, after_s: f64, variance_rad2: f64, level_db: Option<f64>) -> f64 {
        let sigma_rad = (self.variance_rad2 + variance_rad2).sqrt();
        let sigmas = wrap_rad(angle_rad - self.angle_rad - self.rate_rad_s * after_s) / sigma_rad;
        let level_sigmas = self.level_db.zip(level_db).map_or(0.0, |(own, heard)| (heard - own) / LEVEL_SIGMA_DB);
        let bell = |sigmas: f64| (-0.5 * sigmas * sigmas).exp();
        if sigmas.abs() < GATE_SIGMAS {
            self.clear * bell(sigmas) / sigma_rad * (bell(level_sigmas) + LEAST_LEVEL_ODDS)
        } else {
            0.0
        }
    }
}

impl Record<'_> {
    /// The site as the guess has it.
    fn site_under(&self, model: Model) -> Site {
        let node = |(index, given): (usize, &Node)| {
            let pose = &model.guess.poses[index];
            let (mirrored, clock_s) = (pose.aim.is_some_and(|aim| aim.mirrored), pose.clock_s.unwrap_or(0.0));
            Node {
                position_m: [pose.position_m.x, pose.position_m.y, given.position_m[2]],
                heading: pose.aim.map(|aim| aim.heading()),
                correction: Correction {
                    gain_db: pose.gain_db,
                    clock_offset_s: self.rough_clocks_s[index] + clock_s,
                    mirrored,
                },
                ..given.clone()
            }
        };
        Site { nodes: self.site.nodes.iter().enumerate().map(node).collect(), anchor: None }
    }

    /// The tracks at each step, as hindsight has them.
    fn tracks(&self, model: Model) -> BTreeMap<Time, Vec<Track>> {
        let (site, [wave_speed_mps, east_mps, north_mps]) = (self.site_under(model), model.guess.air_mps);
        let settings =
            Settings { wave_speed_mps, wind_mps: [east_mps, north_mps], smooth: true, ..Settings::default() };
        let (mut engine, corrections) = (Engine::new(&site, &settings), Corrections::new(&site));
        let mut reports = self.reports.to_vec();
        reports.iter_mut().for_each(|report| corrections.apply(report));
        reports.sort_by_key(|report| report.time);
        for report in reports {
            engine.advance(report.time - Duration::from_nanos(1), &mut |_| {});
            // What the engine refuses, such as the bearings of a node without an aim, is of no use here either.
            _ = engine.push(report);
        }
        engine.finish().chunk_by(|a, b| a.time == b.time).map(|step| (step[0].time, step.to_vec())).collect()
    }

    /// For each track, the cue that a node's bearings around `middle_s` give it.
    fn cues(&self, model: Model, node: usize, middle_s: f64, tracks: &[Track]) -> Vec<(usize, Cue)> {
        let Some(aim) = model.guess.poses[node].aim else { return Vec::new() };
        let sights = Sight::all(model, node, tracks, self.origin.plus_seconds(middle_s));
        let (own, middle_s) = (&self.bearings[node], middle_s + self.rough_clocks_s[node]);
        let [from, to] = [-0.5, 0.5].map(|side| own.partition_point(|one| one.0 < middle_s + side * WINDOW_S));
        // A linear array's bearing may be the mirror image of its source's, and then turns the other way.
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for &(time_s, bearing) in &own[from..to] {
            let ray = Ray::new(&bearing.direction);
            let (after_s, level_db) = (time_s - middle_s, bearing.sound.level_db);
            let fits = ray.sides().enumerate().flat_map(|(side, (azimuth_rad, _))| {
                let angle_rad = aim.site_angle_rad(azimuth_rad);
                let densities =
                    sights.iter().map(move |sight| sight.density(angle_rad, after_s, ray.variance_rad2, level_db));
                densities.enumerate().map(move |(index, density)| ((index, side), density))
            });
            if let Some((key, _)) = fits.filter(|fit| fit.1 > 0.0).max_by(|a, b| a.1.total_cmp(&b.1)) {
                groups.entry(key).or_default().push((time_s, bearing));
            }
        }
        let cue = |((index, side), group): ((usize, usize), Vec<_>)| {
            let sight = &sights[index];
            let rate_rad_s = sight.rate_rad_s * if side == 0 { aim.sense() } else { -aim.sense() };
            let mut cue = lasting::cue_of_one_source(node, &group, middle_s, rate_rad_s);
            cue.ray.iter_mut().for_each(|ray| ray.variance_rad2 += (1.0 - sight.clear) * HIDDEN_SIGMA_RAD.powi(2));
            (sight.track, cue)
        };
        groups.into_iter().map(cue).collect()
    }

    /// The moments, with one for each track in place of a crowded one. Those without a track stay as they are.
    pub(crate) fn split(&self, model: Model, moments: &[&Moment]) -> Vec<Moment> {
        let lasting = moments.iter().filter(|moment| moment.middle_s.is_some());
        let counts =
            lasting.flat_map(|moment| moment.cues.chunk_by(|a, b| a.node == b.node)).map(|own| own.len() as f64);
        let is_crowded = crate::mean(counts).is_some_and(|rays| rays > CROWDED);
        let steps = if is_crowded { self.tracks(model) } else { BTreeMap::new() };
        let split = |&moment: &&Moment| {
            let step = |middle_s| {
                let middle = self.origin.plus_seconds(middle_s);
                Some((middle_s, steps.range(middle..middle + REPORT_PERIOD).next()?.1))
            };
            let Some((middle_s, tracks)) = moment.middle_s.and_then(step) else { return vec![moment.clone()] };
            let mut cues = vec![Vec::new(); tracks.len()];
            for (track, cue) in (0..model.network.len()).flat_map(|node| self.cues(model, node, middle_s, tracks)) {
                cues[track].push(cue);
            }
            let of_track = |cues| Some(Moment { middle_s: moment.middle_s, ..Moment::new(cues)? });
            cues.into_iter().filter_map(of_track).collect()
        };
        moments.iter().flat_map(split).collect()
    }
}
