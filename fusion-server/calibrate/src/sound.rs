//! One sound at one place, and how far each cue is from what that predicts.

use std::f64::consts::{LN_10, PI, TAU};

use nalgebra::{Matrix4, Vector4};
use tyto_common::angle::wrap_rad;

use crate::Point;
use crate::moments::{Cue, Ray};
use crate::network::{Guess, Network};

/// Errors follow Student's t with this many degrees of freedom, whose density at zero is the second number.
const TAILS: (f64, f64) = (4.0, 0.375);
/// Turbulence and detours change a travel time by this share.
const TRAVEL_SIGMA: f64 = 1e-3;
/// Nothing is placed closer to a node than this share of the spacing.
const NEAREST: f64 = 0.02;
/// An unrelated onset falls anywhere in this many crossing times.
const CHANCE_CROSSINGS: f64 = 6.0;
/// An unrelated level falls anywhere in this range. No level counts against a cue by more than these odds.
const CHANCE_DB: f64 = 16.0;
const LEAST_LEVEL_ODDS: f64 = 0.1;
const HOPELESS_ODDS: f64 = 0.03;
/// A ray that misses a sound by this many sigmas is not worth scoring.
const ASTRAY_SIGMAS: f64 = 8.0;

/// What a misfit measures. It indexes [`Guess::error_scales`].
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Direction,
    Time,
    Level,
}

/// A measurement less its prediction, in sigmas.
#[derive(Clone, Copy)]
pub(crate) struct Misfit {
    pub kind: Kind,
    pub sigmas: f64,
    pub sigma: f64,
    /// How the prediction, in its own unit, changes with the sound's x, y, time and level.
    pub slope: Vector4<f64>,
    pub travel_s: f64,
}

impl Misfit {
    /// The share of full weight that it keeps, being so far out.
    pub(crate) fn trust(&self) -> f64 {
        1.0 / (1.0 + self.sigmas * self.sigmas / TAILS.0)
    }

    pub(crate) fn weight(&self) -> f64 {
        (1.0 + 1.0 / TAILS.0) * self.trust() / (self.sigma * self.sigma)
    }
}

/// A sound and the cues that are taken to be of it, one at most from each node.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sound<'a> {
    pub position_m: Point,
    /// When it was made, on the moment's clock. Only a sudden sound has one.
    pub time_s: f64,
    /// From the elevations, if any.
    pub height_m: Option<f64>,
    /// The mean travel time to its nodes. A lasting sound is placed where it was that long before the moment.
    pub delay_s: f64,
    /// One spacing away.
    pub level_db: f64,
    pub cues: Vec<&'a Cue>,
    /// The log of the odds that these cues are one sound and not chance.
    pub score: f64,
    /// Less than 1 where many sounds come from one place, since they share their errors.
    pub weight: f64,
}

/// Predicts cues under one guess.
#[derive(Clone, Copy)]
pub(crate) struct Model<'a> {
    pub network: &'a Network,
    pub guess: &'a Guess,
}

impl Model<'_> {
    /// Whether anything of the cue can be used yet.
    pub(crate) fn can_use(&self, cue: &Cue) -> bool {
        self.measurements(cue) > 0
    }

    fn measurements(&self, cue: &Cue) -> usize {
        let pose = &self.guess.poses[cue.node];
        usize::from(cue.ray.is_some() && pose.aim.is_some()) + usize::from(self.time_s(cue).is_some())
    }

    /// The arrival time by the common clock.
    pub(crate) fn time_s(&self, cue: &Cue) -> Option<f64> {
        Some(cue.arrival?.time_s - self.guess.poses[cue.node].clock_s?)
    }

    /// How many more measurements the sound has than unknowns.
    pub(crate) fn surplus(&self, sound: &Sound) -> isize {
        let unknowns = 2 + isize::from(sound.cues.iter().any(|cue| self.time_s(cue).is_some()));
        sound.cues.iter().map(|cue| self.measurements(cue) as isize).sum::<isize>() - unknowns
    }

    pub(crate) fn range_m(&self, sound: &Sound, node: usize) -> f64 {
        self.slant_m(sound, node, (sound.position_m - self.guess.poses[node].position_m).norm_squared())
    }

    fn slant_m(&self, sound: &Sound, node: usize, level_m2: f64) -> f64 {
        let above_m = sound.height_m.map_or(0.0, |height_m| height_m - self.network.heights_m[node]);
        (level_m2 + above_m * above_m).sqrt().max(NEAREST * self.network.spacing_m)
    }

    /// The cue's level as a faultless node would hear it one spacing away.
    pub(crate) fn source_level_db(&self, sound: &Sound, cue: &Cue) -> Option<f64> {
        Some(cue.level?.db - self.guess.poses[cue.node].gain_db + self.loss_db(self.range_m(sound, cue.node)))
    }

    fn loss_db(&self, range_m: f64) -> f64 {
        let (spacings, [spreading_db, absorption_db]) = (range_m / self.network.spacing_m, self.guess.carry_db);
        (20.0 - spreading_db) * spacings.ln() / LN_10 - absorption_db * spacings
    }

    /// The doubt about the node's place, as a variance.
    fn misplaced_m2(&self, node: usize) -> f64 {
        (self.guess.slack.position_share * self.network.position_sigmas_m[node]).powi(2)
    }

    /// Of a ray to a sound at this squared level distance.
    fn ray_variance_rad2(&self, ray: &Ray, node: usize, level_m2: f64) -> f64 {
        let Guess { slack, error_scales, .. } = self.guess;
        ray.variance_rad2 * error_scales[0].powi(2) + slack.aim_rad.powi(2) + self.misplaced_m2(node) / level_m2
    }

    /// From the node to the centre of the wavefront that reaches it, which drifts with the wind; and the square of that.
    #[inline(always)]
    fn towards_m(&self, sound: &Sound, node: usize) -> (Point, f64) {
        let [speed_mps, east_mps, north_mps] = self.guess.air_mps;
        let drift_m = Point::new(east_mps, north_mps) * (self.range_m(sound, node) / speed_mps);
        let towards_m = sound.position_m - self.guess.poses[node].position_m + drift_m;
        (towards_m, towards_m.norm_squared().max((NEAREST * self.network.spacing_m).powi(2)))
    }

    /// Whether a cue whose ray runs `along` this way clearly points past the sound. Most do, and this takes no angle.
    #[inline(always)]
    pub(crate) fn is_astray(&self, sound: &Sound, cue: &Cue, along: Point) -> bool {
        let Some(ray) = &cue.ray else { return false };
        let (towards_m, level_m2) = self.towards_m(sound, cue.node);
        let late_s = self.slant_m(sound, cue.node, level_m2) / self.guess.air_mps[0] - sound.delay_s;
        let reach_rad =
            ASTRAY_SIGMAS * self.ray_variance_rad2(ray, cue.node, level_m2).sqrt() + (ray.rate_rad_s * late_s).abs();
        // The parabola lies below the cosine.
        along.dot(&towards_m) < (1.0 - reach_rad * reach_rad / 2.0) * towards_m.norm()
    }

    /// Of the direction, the time and the level.
    #[inline(always)]
    pub(crate) fn misfits(&self, sound: &Sound, cue: &Cue) -> impl Iterator<Item = Misfit> {
        let (Guess { slack, error_scales, air_mps, .. }, pose) = (self.guess, &self.guess.poses[cue.node]);
        let (towards_m, level_m2) = self.towards_m(sound, cue.node);
        let range_m = self.slant_m(sound, cue.node, level_m2);
        let travel_s = range_m / air_mps[0];
        let misfit = move |kind, error: f64, variance: f64, slope| {
            let sigma = variance.sqrt();
            Misfit { kind, sigmas: error / sigma, sigma, slope, travel_s }
        };
        let direction = cue.ray.as_ref().zip(pose.aim).and_then(|(ray, aim)| {
            let expected_rad = towards_m.y.atan2(towards_m.x);
            let error = |(azimuth_rad, rate_rad_s): (f64, f64)| {
                wrap_rad(aim.site_angle_rad(azimuth_rad + rate_rad_s * (travel_s - sound.delay_s)) - expected_rad)
            };
            let error_rad = ray.sides().map(error).min_by(|a, b| a.abs().total_cmp(&b.abs()))?;
            let variance = self.ray_variance_rad2(ray, cue.node, level_m2);
            Some(misfit(
                Kind::Direction,
                error_rad,
                variance,
                Vector4::new(-towards_m.y, towards_m.x, 0.0, 0.0) / level_m2,
            ))
        });
        let time = cue.arrival.zip(self.time_s(cue)).map(|(arrival, time_s)| {
            let doubt_m = self.network.height_doubt_m * if sound.height_m.is_some() { 0.25 } else { 1.0 };
            // A detour that all nodes share only makes the sound seem later.
            let detour = |range_m: f64| (range_m * range_m + doubt_m * doubt_m).sqrt() - range_m;
            let detour_m = detour(range_m) - detour(sound.delay_s * air_mps[0]);
            let own_s2 = arrival.variance_s2 + (TRAVEL_SIGMA * travel_s).powi(2) + (detour_m / air_mps[0]).powi(2);
            let variance = own_s2 * error_scales[1].powi(2)
                + slack.clock_s.powi(2)
                + self.misplaced_m2(cue.node) / air_mps[0].powi(2);
            let slope = (towards_m / (range_m * air_mps[0])).push(1.0).push(0.0);
            misfit(Kind::Time, time_s - sound.time_s - travel_s, variance, slope)
        });
        // It is worked out only if it is asked for.
        let level = cue.level.into_iter().map(move |level| {
            let doubt_db = 10.0 / LN_10 * self.network.height_doubt_m.powi(2) / level_m2;
            let variance = level.variance_db2 * error_scales[2].powi(2) + slack.gain_db.powi(2) + doubt_db * doubt_db;
            let error_db = level.db - pose.gain_db + self.loss_db(range_m) - sound.level_db;
            let slope = towards_m * (-(20.0 - self.guess.carry_db[0]) / LN_10 / (range_m * range_m));
            misfit(Kind::Level, error_db, variance, slope.push(0.0).push(1.0))
        });
        direction.into_iter().chain(time).chain(level)
    }

    fn chance_s(&self) -> f64 {
        CHANCE_CROSSINGS * self.network.crossing_s()
    }

    /// The log of the odds that the cue is of this sound and not chance.
    pub(crate) fn cue_score(&self, sound: &Sound, cue: &Cue) -> f64 {
        let sides = if cue.ray.is_some_and(|ray| ray.axis_rad.is_some()) { 2.0 } else { 1.0 };
        let odds = self.misfits(sound, cue).try_fold(1.0, |odds, misfit| {
            let density = TAILS.1 / misfit.sigma * misfit.trust().powi(2) * misfit.trust().sqrt();
            match misfit.kind {
                // A cue that points elsewhere needs no more work.
                Kind::Direction => Some(odds * density * TAU / sides).filter(|&odds| odds >= HOPELESS_ODDS),
                Kind::Time => Some(odds * density * self.chance_s()),
                Kind::Level => Some(odds * (density * CHANCE_DB).max(LEAST_LEVEL_ODDS)),
            }
        });
        odds.unwrap_or(0.0).max(HOPELESS_ODDS).ln()
    }

    /// What is known of a sound's x, y, time and level before any cue: that it is within a few spacings.
    pub(crate) fn vague_information(&self) -> Matrix4<f64> {
        let (place, time) = ((10.0 * self.network.spacing_m).powi(-2), TAU * self.chance_s().powi(-2));
        Matrix4::from_diagonal(&Vector4::new(place, place, time, TAU * CHANCE_DB.powi(-2)))
    }

    /// Sets what follows from the place and the cues.
    pub(crate) fn settle(&self, sound: &mut Sound) {
        let mean = |value: &dyn Fn(&Cue) -> Option<f64>| crate::mean(sound.cues.iter().filter_map(|cue| value(cue)));
        let height_m = mean(&|cue| {
            let away_m = (sound.position_m - self.guess.poses[cue.node].position_m).norm();
            Some(self.network.heights_m[cue.node] + away_m * cue.ray?.elevation_rad?.clamp(-1.3, 1.3).tan())
        });
        let range_m = mean(&|cue| Some(self.range_m(sound, cue.node))).unwrap_or(0.0);
        (sound.height_m, sound.delay_s) = (height_m, range_m / self.guess.air_mps[0]);
    }

    /// Moves the sound to where its cues put it, by at most `steps` Gauss-Newton steps, and scores it there.
    pub(crate) fn fit(&self, sound: &mut Sound, steps: usize) {
        let mut information = self.vague_information();
        for _ in 0..steps {
            let mut pull = Vector4::zeros();
            information = self.vague_information();
            for cue in &sound.cues {
                self.misfits(sound, cue).for_each(|misfit| {
                    let weighted = misfit.slope * misfit.weight();
                    information += weighted * misfit.slope.transpose();
                    pull += weighted * (misfit.sigmas * misfit.sigma);
                });
            }
            let Some(step) = information.cholesky().map(|factor| factor.solve(&pull)) else { break };
            let nearest_m = sound.cues.iter().map(|cue| self.range_m(sound, cue.node)).fold(f64::INFINITY, f64::min);
            let step = step * (nearest_m.max(0.2 * self.network.spacing_m) / 2.0 / step.xy().norm()).min(1.0);
            sound.position_m += step.xy();
            sound.time_s += step.z;
            sound.level_db += step.w;
            if step.dot(&pull) < 0.05 {
                break;
            }
        }
        self.settle(sound);
        // Some place always fits: the odds fall by the share of all likely places and times that fit as well.
        let nearest_m = sound.cues.iter().map(|cue| self.range_m(sound, cue.node)).fold(f64::INFINITY, f64::min);
        let spacing_m2 = self.network.spacing_m.powi(2);
        let density = spacing_m2 / (PI * (spacing_m2 + nearest_m * nearest_m).powi(2)) / self.chance_s() / CHANCE_DB;
        let share = density * TAU * TAU / information.determinant().sqrt();
        let cues: f64 = sound.cues.iter().map(|cue| self.cue_score(sound, cue)).sum();
        sound.score = cues + share.min(1.0).ln();
    }
}

/// Where two rays meet, as the distance along the first, unless they part or are all but parallel.
pub(crate) fn crossing_m(apart_m: Point, first: Point, second: Point) -> Option<f64> {
    let sine = first.perp(&second);
    let (along, other) = (apart_m.perp(&second) * sine, apart_m.perp(&first) * sine);
    (sine.abs() > 0.05 && along > 0.0 && other > 0.0).then(|| along / (sine * sine))
}

/// The direction at this angle from east.
pub(crate) fn unit(angle_rad: f64) -> Point {
    let (sine, cosine) = angle_rad.sin_cos();
    Point::new(cosine, sine)
}
