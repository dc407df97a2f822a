//! Tells an echo, which can agree with itself at every node, from a second source.

use std::f64::consts::TAU;

use crate::arrival::{Arrival, Source, USUAL_ROUGHNESS, median};
use crate::fit::Problem;
use crate::gather::World;
use crate::incidents::Candidate;

/// Two times within this many sigmas may be one.
const SAME_SIGMAS: f64 = 3.0;
/// Two sounds whose arrivals lie within this many sigmas at every node cannot be told from one and its near echoes.
const BLURRED_SIGMAS: f64 = 10.0;
/// A flat wall gives back no more than it got. This allows for the error of the levels.
const MIRROR_GAIN_DB: f64 = 3.0;
/// What scatters a sound gives back much less: by the first if the later source has under the share of the evidence
/// below, and else by the second.
const SCATTER_LOSS_DB: (f64, f64) = (5.0, 10.0);
const FAINT_SHARE: f64 = 0.5;
/// Echoes of echoes die away within this time, or on a small site once sound has crossed so many spacings.
const RINGING: (f64, f64) = (1.0, 2.0);

pub(crate) fn source_level_db(arrivals: &[Arrival], source: &Source) -> Option<f64> {
    let direct = arrivals.iter().filter(|arrival| arrival.ear.wall.is_none());
    median(&mut direct.filter_map(|arrival| arrival.source_level_db(source)).collect::<Vec<_>>())
}

/// How much louder a source is than `other`, judged node by node so that gains and shadows cancel.
pub(crate) fn gain_db(arrivals: &[Arrival], source: &Source, other: &Candidate) -> Option<f64> {
    let gain_db = |arrival: &Arrival| {
        let same = other
            .arrivals
            .iter()
            .find(|same| same.ear.node == arrival.ear.node && same.ear.wall == arrival.ear.wall)?;
        Some(arrival.source_level_db(source)? - same.source_level_db(&other.fit.source)?)
    };
    median(&mut arrivals.iter().filter_map(gain_db).collect::<Vec<_>>())
}

/// An echo reaches every node after the sound itself. Off a flat wall it seems to be made at the same moment, at the
/// mirror image. Off anything else it is much weaker, and made no later than the sound could get there and ring out.
pub(crate) fn is_echo_of(world: &World, later: &Candidate, first: &Candidate) -> bool {
    let (echo, sound) = (&later.fit.source, &first.fit.source);
    let delay_s = echo.time.seconds_since(sound.time);
    let apart_s = (echo.position_m - sound.position_m).norm() / sound.air.speed_mps;
    let slack_s = SAME_SIGMAS * later.fit.time_sigma_s.hypot(first.fit.time_sigma_s);
    let ringing_s = RINGING.0.min(RINGING.1 * later.arrivals[0].ear.spacing_m / sound.air.speed_mps);
    if delay_s > apart_s + slack_s + ringing_s {
        return false;
    }

    let mut sigmas: Vec<f64> = later
        .arrivals
        .iter()
        .map(|arrival| arrival.lateness_s(sound) / arrival.sigma_s(sound, USUAL_ROUGHNESS))
        .collect();
    let behind = median(&mut sigmas).unwrap_or(0.0);
    if behind <= 0.0 || sigmas[0] < -SAME_SIGMAS {
        return false;
    }
    let gain_db = gain_db(&later.arrivals, echo, first);
    let rhythmic = |arrival: &&Arrival| {
        world.histories[arrival.ear.node].get(arrival.reading.time).is_some_and(|heard| heard.rhythmic)
    };
    let next_round =
        later.arrivals.iter().filter(rhythmic).count() > 1 && gain_db.is_none_or(|gain_db| gain_db > -MIRROR_GAIN_DB);
    if sigmas[sigmas.len() - 1] < BLURRED_SIGMAS && later.score < first.score && !next_round {
        return true;
    }
    let scattered = |gain_db: f64| {
        if later.score < FAINT_SHARE * first.score {
            gain_db < -SCATTER_LOSS_DB.0
        } else {
            gain_db < -SCATTER_LOSS_DB.1 && delay_s < apart_s + slack_s
        }
    };
    gain_db.is_some_and(scattered) || is_mirrored(world, later, first)
}

/// Whether the later arrivals fit a source made at the same moment as the first, and no louder, about as well as any.
fn is_mirrored(world: &World, later: &Candidate, first: &Candidate) -> bool {
    let (sound, nearest) = (&first.fit.source, &later.arrivals[0]);
    let outward = (later.fit.source.position_m - nearest.ear.position_m).normalize();
    let range_m = nearest.reading.time.seconds_since(sound.time) * sound.air.speed_mps;
    let start = Source { position_m: nearest.ear.position_m + outward * range_m, ..*sound };
    let ground = world.ground(&later.fit.source, later.hub);
    let made_at = Some((sound.time, first.fit.time_sigma_s));
    let Some(image) = Problem { made_at, ..Problem::new(&later.arrivals, &ground, &world.medium) }.solve(&start) else {
        return false;
    };
    let at_best = later.fit.log_evidence() - (TAU.sqrt() * later.fit.time_sigma_s.hypot(first.fit.time_sigma_s)).ln();
    // An image lies at least as far from the source as its path is longer. A nearer one is the next shot, made to fit.
    let apart_m = (image.source.position_m - sound.position_m).xy().norm();
    apart_m > nearest.lateness_s(sound) * sound.air.speed_mps / 2.0
        && image.log_evidence() > at_best - SAME_SIGMAS * SAME_SIGMAS / 2.0
        && gain_db(&later.arrivals, &image.source, first).is_none_or(|gain_db| gain_db < MIRROR_GAIN_DB)
}
