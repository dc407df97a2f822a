//! Tells an echo, which can agree with itself at every node, from a second source.

use crate::arrival::{Arrival, Source, USUAL_ROUGHNESS, median};
use crate::incidents::Candidate;

/// Two times within this many sigmas may be one.
const SAME_SIGMAS: f64 = 3.0;
/// Two sounds whose arrivals lie within this many sigmas at every node cannot be told from one and its near echoes.
const BLURRED_SIGMAS: f64 = 10.0;
/// A flat wall gives back no more than it got. This allows for the error of the levels.
const MIRROR_GAIN_DB: f64 = 3.0;
/// What scatters a sound gives back much less.
const SCATTER_LOSS_DB: f64 = 8.0;
/// Echoes of echoes die away within this time.
const RINGING_S: f64 = 0.5;

pub(crate) fn source_level_db(arrivals: &[Arrival], source: &Source) -> Option<f64> {
    let direct = arrivals.iter().filter(|arrival| arrival.ear.wall.is_none());
    median(&mut direct.filter_map(|arrival| arrival.source_level_db(source)).collect::<Vec<_>>())
}

/// An echo reaches every node after the sound itself. Off a flat wall it seems to be made at the same moment, at the
/// mirror image. Off anything else it is much weaker, and made no later than the sound could get there and ring out.
pub(crate) fn is_echo_of(later: &Candidate, first: &Candidate) -> bool {
    let (echo, sound) = (&later.fit.source, &first.fit.source);
    let delay_s = echo.time.seconds_since(sound.time);
    let apart_s = (echo.position_m - sound.position_m).norm() / sound.air.speed_mps;
    let slack_s = SAME_SIGMAS * later.fit.time_sigma_s.hypot(first.fit.time_sigma_s);
    let ringing_s = RINGING_S.min(later.arrivals[0].ear.spacing_m / sound.air.speed_mps);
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
    if sigmas[sigmas.len() - 1] < BLURRED_SIGMAS && later.score < first.score {
        return true;
    }
    // Node by node, so that gains and shadows cancel.
    let gain_db = |arrival: &Arrival| {
        let direct = first.arrivals.iter().find(|direct| direct.ear == arrival.ear)?;
        Some(arrival.source_level_db(echo)? - direct.source_level_db(sound)?)
    };
    let gain_db = median(&mut later.arrivals.iter().filter_map(gain_db).collect::<Vec<_>>());
    let mirrored = delay_s.abs() < slack_s && gain_db.is_none_or(|gain_db| gain_db < MIRROR_GAIN_DB);
    mirrored || gain_db.is_some_and(|gain_db| gain_db < -SCATTER_LOSS_DB)
}
