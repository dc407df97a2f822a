//! The last adjustment, and what of it is sure enough to tell.

use tyto_common::report::Bearing;

use crate::adjust::{Spread, adjust, learn_errors};
use crate::equations::relative_sigmas;
use crate::following::Record;
use crate::matching::telling_sounds;
use crate::moments::Moment;
use crate::network::{Guess, Network, Slack};
use crate::sound::{Model, Sound};
use crate::sudden::Onsets;
use crate::{Calibration, Estimate, Finding, Lack, NodeCalibration, clocks, median};

/// A heading is decided if it is known to this, besides what rough positions leave open.
const DECIDED_DEG: f64 = 3.0;
/// A position is refined if its sigma has shrunk to this share.
const REFINED: f64 = 0.9;
/// A gain is decided if it is known to this.
const DECIDED_DB: f64 = 1.5;
const ROUNDS: usize = 3;

/// What kinds of measurement a node reported at all.
pub(crate) struct Heard {
    directions: bool,
    times: bool,
    levels: bool,
}

impl Heard {
    pub(crate) fn new(bearings: &[(f64, &Bearing)], onsets: &Onsets) -> Self {
        let sounds = bearings.iter().map(|one| &one.1.sound).chain(onsets.iter().map(|one| &one.1.sound));
        Self {
            directions: !bearings.is_empty() || onsets.iter().any(|one| one.1.direction.is_some()),
            times: !onsets.is_empty(),
            levels: { sounds }.any(|sound| sound.level_db.is_some()),
        }
    }
}

fn finding<T>(found: Option<(T, f64)>, has_data: bool) -> Finding<T> {
    found.map(|(value, sigma)| Estimate { value, sigma }).ok_or(if has_data { Lack::Undecided } else { Lack::NoData })
}

fn polish<'a>(network: &Network, guess: &mut Guess, moments: &[&'a Moment]) -> Option<(Vec<Sound<'a>>, Spread)> {
    let mut sounds = telling_sounds(Model { network, guess }, moments);
    let spread = adjust(network, guess, &mut sounds, 6)?;
    Some((sounds, spread()))
}

/// Improves the guess and the tracks in turn, and gives the moments as the last tracks split them.
fn untangle(record: &Record, network: &Network, guess: &mut Guess, moments: &[&Moment]) -> Option<Vec<Moment>> {
    guess.slack = Slack::default();
    for _ in 0..ROUNDS {
        let split = record.split(Model { network, guess }, moments);
        let mut sounds = telling_sounds(Model { network, guess }, &Vec::from_iter(&split));
        _ = adjust(network, guess, &mut sounds, 6)?;
        learn_errors(network, guess, &sounds);
    }
    Some(record.split(Model { network, guess }, moments))
}

/// `None` if no heading and no clock is decided.
pub(crate) fn conclude(
    record: &Record,
    network: &Network,
    mut guess: Guess,
    moments: &[&Moment],
    heard: &[Heard],
) -> Option<Calibration> {
    let Record { site, rough_clocks_s, .. } = record;
    let nodes = || 0..network.len();
    let split = untangle(record, network, &mut guess, moments)?;
    let moments = &Vec::from_iter(&split);
    let (mut sounds, mut spread) = polish(network, &mut guess, moments)?;
    let clock_sigmas_s = clocks::sigmas_s(Model { network, guess: &guess }, &spread, moments, &sounds);
    if nodes().any(|node| guess.poses[node].clock_s.is_some() && clock_sigmas_s[node].is_none()) {
        // Times that no steady clock explains must not bend the headings.
        nodes().filter(|&node| clock_sigmas_s[node].is_none()).for_each(|node| guess.poses[node].clock_s = None);
        (sounds, spread) = polish(network, &mut guess, moments)?;
    }
    let timed: Vec<usize> = nodes().filter(|&node| clock_sigmas_s[node].is_some()).collect();
    let offset_s = |guess: &Guess, node: usize| rough_clocks_s[node] + guess.poses[node].clock_s.unwrap_or(0.0);
    let mut usual_s = median(timed.iter().map(|&node| offset_s(&guess, node))).unwrap_or(0.0);
    let offsets_s: Vec<f64> = nodes().map(|node| offset_s(&guess, node) - usual_s).collect();
    let right = clocks::right_ones(&spread, &timed, &offsets_s);
    if !right.is_empty() {
        // This moves them by more than a time's own sigma, so the rest follow with some slack at first.
        for &node in &right {
            (guess.poses[node].clock_s, guess.poses[node].clock_is_held) = (Some(usual_s - rough_clocks_s[node]), true);
        }
        guess.slack.clock_s = 0.01 * network.crossing_s();
        adjust(network, &mut guess, &mut sounds, 6);
        guess.slack = Slack::default();
        spread = adjust(network, &mut guess, &mut sounds, 10)?();
        usual_s = offset_s(&guess, right[0]);
    }

    let gains: Vec<_> = spread.unknowns.iter().map(|own| own.gain).collect();
    let gain_sigmas_db = relative_sigmas(&spread.covariance, &gains, 2.0 * DECIDED_DB);
    let gain_db = |node: usize| {
        let sigma_db = gain_sigmas_db[node].filter(|&sigma_db| sigma_db < DECIDED_DB)?;
        Some((site.nodes[node].correction.gain_db + guess.poses[node].gain_db, sigma_db))
    };
    let usual_db = median(nodes().filter_map(gain_db).map(|gain| gain.0)).unwrap_or(0.0);
    let limit_deg = |node: usize| DECIDED_DEG.hypot((network.position_sigmas_m[node] / network.spacing_m).to_degrees());
    let calibration = |node: usize| {
        let (pose, given, rough_m) = (&guess.poses[node], site.nodes[node].correction, network.position_sigmas_m[node]);
        let sigma_deg = spread.turn_sigma_rad(node).to_degrees();
        let aim = pose.aim.filter(|_| sigma_deg < limit_deg(node));
        let change_s = if pose.clock_is_held { 0.0 } else { offset_s(&guess, node) - usual_s };
        let clock = clock_sigmas_s[node].map(|sigma_s| (given.clock_offset_s + change_s, sigma_s));
        let sigma_m = spread.unknowns[node].position.map(|[x, y]| spread.sigma(x).hypot(spread.sigma(y)) / 2f64.sqrt());
        let sigma_m = sigma_m.filter(|&sigma_m| sigma_m < REFINED * rough_m && (aim.is_some() || clock.is_some()));
        NodeCalibration {
            heading: finding(aim.map(|aim| (aim.heading(), sigma_deg)), heard[node].directions),
            mirrored: given.mirrored != aim.is_some_and(|aim| aim.mirrored),
            gain_db: finding(
                gain_db(node).map(|(gain_db, sigma_db)| (gain_db - usual_db, sigma_db)),
                heard[node].levels,
            ),
            clock_offset_s: finding(clock, heard[node].times),
            position_m: finding(sigma_m.map(|sigma_m| (pose.position_m.into(), sigma_m)), rough_m > 0.0),
        }
    };
    let nodes: Vec<_> = nodes().map(calibration).collect();
    (nodes.iter().any(|node| node.heading.is_ok() || node.clock_offset_s.is_ok()))
        .then_some(Calibration { nodes, sounds: sounds.len() })
}
