//! Sorts crowded moments into sounds by the tracks that the engine finds.
//!
//! Within one moment, rays of different sources often cross as neatly as those of one, and such ghosts bend the
//! aims. They do not last, so a tracker is not misled by them.

use std::collections::BTreeMap;
use std::time::Duration;

use tyto_common::report::{REPORT_PERIOD, Report};
use tyto_common::site::{Correction, Corrections, Node, Site};
use tyto_common::time::Time;
use tyto_common::track::{Track, TrackStatus};
use tyto_engine::{Engine, Settings};

use crate::Point;
use crate::matching::{sounds_of, telling};
use crate::moments::{Cue, Moment};
use crate::sound::{Model, Sound, unit};

/// Ghosts matter once nodes have this many rays a moment, on average.
const CROWDED: f64 = 1.3;
/// A ray is a track's if it points within this of it, and no other track in earshot lies within the second number.
const GATE_RAD: f64 = 7f64.to_radians();
const APART_RAD: f64 = 11f64.to_radians();
/// A track this many times as far from a node as another does not disturb it.
const EARSHOT: f64 = 2.0;

/// The reports as they were given, and what it takes to line them up with the moments.
pub(crate) struct Record<'a> {
    pub site: &'a Site,
    pub reports: &'a [Report],
    /// Where the moments' times count from.
    pub origin: Time,
    pub rough_clocks_s: &'a [f64],
}

/// A source's place and velocity.
type Motion = (Point, Point);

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

    /// The tracks at the first step after each of `times_s`.
    fn tracks(&self, model: Model, times_s: impl Iterator<Item = f64>) -> BTreeMap<Time, Vec<Motion>> {
        let (site, [wave_speed_mps, east_mps, north_mps]) = (self.site_under(model), model.guess.air_mps);
        let settings = Settings { wave_speed_mps, wind_mps: [east_mps, north_mps], ..Settings::default() };
        let (mut engine, corrections) = (Engine::new(&site, &settings), Corrections::new(&site));
        let mut wanted: BTreeMap<_, _> = times_s.map(|time_s| (self.origin.plus_seconds(time_s), Vec::new())).collect();
        let correct = |report: &Report| {
            let mut report = report.clone();
            corrections.apply(&mut report);
            report
        };
        let mut reports: Vec<Report> = self.reports.iter().map(correct).collect();
        reports.sort_by_key(|report| report.time);
        for report in reports {
            engine.advance(report.time - Duration::from_nanos(1), &mut |step| {
                for (time, motions) in wanted.range_mut(step.time - REPORT_PERIOD..step.time) {
                    let motion = |track: &Track| {
                        let velocity_mps = Point::from_row_slice(&track.velocity_mps[..2]);
                        (
                            Point::from_row_slice(&track.fix.position_m[..2])
                                + velocity_mps * time.seconds_since(step.time),
                            velocity_mps,
                        )
                    };
                    motions.extend(step.tracks.iter().filter(|track| track.status != TrackStatus::Ended).map(motion));
                }
            });
            // What the engine refuses, such as the bearings of a node without an aim, is of no use here either.
            _ = engine.push(report);
        }
        wanted
    }

    /// The sounds that say something of the nodes. Moments without a track are matched on their own.
    pub(crate) fn sounds<'a>(&self, model: Model, moments: &[&'a Moment]) -> Vec<Sound<'a>> {
        let lasting = || moments.iter().filter(|moment| moment.middle_s.is_some());
        let counts =
            lasting().flat_map(|moment| moment.cues.chunk_by(|a, b| a.node == b.node)).map(|own| own.len() as f64);
        let is_crowded = crate::mean(counts).is_some_and(|rays| rays > CROWDED);
        let tracks = if is_crowded {
            self.tracks(model, lasting().filter_map(|moment| moment.middle_s))
        } else {
            BTreeMap::new()
        };
        let sounds = |moment: &&'a Moment| {
            let motions = moment.middle_s.and_then(|time_s| tracks.get(&self.origin.plus_seconds(time_s)));
            match motions.filter(|motions| !motions.is_empty()) {
                Some(motions) => along_tracks(model, moment, motions),
                None => sounds_of(model, moment),
            }
        };
        telling(model, moments.iter().flat_map(sounds))
    }
}

/// Gives each track the rays that can be of no other.
fn along_tracks<'a>(model: Model, moment: &'a Moment, motions: &[Motion]) -> Vec<Sound<'a>> {
    let mut sounds: Vec<_> = motions.iter().map(|&(position_m, _)| Sound { position_m, ..Sound::default() }).collect();
    for own in moment.cues.chunk_by(|a, b| a.node == b.node) {
        let pose = &model.guess.poses[own[0].node];
        let Some(aim) = pose.aim else { continue };
        let heard = |&(position_m, velocity_mps): &Motion| {
            let towards_m = position_m - pose.position_m;
            towards_m - velocity_mps * (towards_m.norm() / model.guess.air_mps[0])
        };
        let all_m: Vec<Point> = motions.iter().map(heard).collect();
        let reach_m =
            EARSHOT * model.network.spacing_m.max(all_m.iter().map(Point::norm).fold(f64::INFINITY, f64::min));
        for (track, towards_m) in all_m.iter().enumerate().filter(|(_, towards_m)| towards_m.norm() < reach_m) {
            let disturbs =
                |other_m: &&Point| other_m.norm() < EARSHOT * towards_m.norm() && other_m.angle(towards_m) < APART_RAD;
            let error_rad = |cue: &Cue| {
                let sides = cue.ray.iter().flat_map(|ray| ray.sides());
                sides.map(|side| unit(aim.site_angle_rad(side.0)).angle(towards_m)).fold(f64::INFINITY, f64::min)
            };
            if all_m.iter().filter(disturbs).count() < 2 {
                let nearest = own.iter().min_by(|a, b| error_rad(a).total_cmp(&error_rad(b)));
                sounds[track].cues.extend(nearest.filter(|cue| error_rad(cue) < GATE_RAD));
            }
        }
    }
    sounds.retain(|sound| model.surplus(sound) > 0);
    for sound in &mut sounds {
        model.settle(sound);
        model.fit(sound, 5);
    }
    sounds
}
