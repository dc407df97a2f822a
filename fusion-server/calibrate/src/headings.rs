//! Aims the whole network: a few nodes by `search`, and each further node by the sounds that those have placed.

use rayon::prelude::*;

use std::f64::consts::TAU;

use crate::adjust::adjust;
use crate::matching::{share_weights, sounds_of, telling_sounds};
use crate::moments::{Moment, most_varied};
use crate::network::{Aim, Guess, Network, Slack};
use crate::search::{FIRM_RAD, Start, first_aims};
use crate::sound::{Model, Sound};

/// How many moments serve to aim further nodes.
const MOMENTS: usize = 150;
/// A search takes a pair and up to this many nodes near it. No node is in more than so many pairs.
const VOTERS: usize = 3;
const PAIRS_PER_NODE: usize = 2;
/// The most promising pairs are tried first, so there is little hope after this many have failed in a row.
const MOST_FAILURES: usize = 4;
/// An aim needs this much evidence, and this many times that of any other.
const CLEAR: (f64, f64) = (5.0, 1.4);
const SLACK: Slack = Slack::of_aims(1.0);
/// A level that is further off than this counts against a ray.
const GAIN_DOUBT_DB: f64 = 6.0;
const DEGREES: usize = 360;

/// The evidence for each whole degree of one node's aim: plain, and mirrored.
struct Evidence([[f64; DEGREES]; 2]);

impl Evidence {
    fn add(&mut self, model: Model, node: usize, moment: &Moment, sounds: &[Sound]) {
        let (network, position_m) = (model.network, model.guess.poses[node].position_m);
        let is_near = |sound: &&Sound| sound.cues.iter().any(|cue| network.around[node].contains(&cue.node));
        for sound in sounds.iter().filter(is_near) {
            let (towards_m, range_m) = (sound.position_m - position_m, model.range_m(sound, node));
            let theirs_m = sound.delay_s * network.air_mps[0];
            // A node is less likely to hear what is further from it than from those that did.
            let belief = (theirs_m / range_m).min(1.0).powi(3) / (1.0 + (1.0 - sound.score).exp());
            let vague_rad2 = 2.0 * SLACK.aim_rad.powi(2) * (1.0 + (theirs_m / range_m).powi(2))
                + (network.position_sigmas_m[node] / range_m).powi(2);
            let late_s = range_m / network.air_mps[0] - sound.delay_s;
            for (cue, ray) in moment.cues[moment.of(node)].iter().filter_map(|cue| Some((cue, cue.ray?))) {
                let apart_db = model.source_level_db(sound, cue).map_or(0.0, |level_db| level_db - sound.level_db);
                let belief = belief * (1.0 + (apart_db / GAIN_DOUBT_DB).powi(2)).powi(-2).max(0.05);
                let sigma_rad = (ray.variance_rad2 + vague_rad2).sqrt();
                let odds = belief * TAU.sqrt() / sigma_rad / moment.of(node).len() as f64;
                let (height, sigma_deg) = (odds.ln_1p() * sound.weight, sigma_rad.to_degrees());
                let ways = if ray.axis_rad.is_some() { 1 } else { 2 };
                for (sense, evidence) in [1.0, -1.0].into_iter().zip(&mut self.0).take(ways) {
                    for (azimuth_rad, rate_rad_s) in ray.sides() {
                        let turn_rad = towards_m.y.atan2(towards_m.x) - sense * (azimuth_rad + rate_rad_s * late_s);
                        let (middle, reach) = (turn_rad.to_degrees(), (2.5 * sigma_deg).min(90.0));
                        for degree in (middle - reach).ceil() as i64..=(middle + reach).floor() as i64 {
                            let away = (degree as f64 - middle) / reach;
                            evidence[degree.rem_euclid(DEGREES as i64) as usize] +=
                                height * (1.0 - away * away).powi(2);
                        }
                    }
                }
            }
        }
    }

    /// The aim that stands clearly above the rest, if one does.
    fn aim(&self) -> Option<Aim> {
        // Chance makes broad humps, which are taken off.
        let floor = |way: usize, degree: usize| {
            (0..=40).map(|step| self.0[way][(degree + DEGREES - 20 + step) % DEGREES]).sum::<f64>() / 41.0
        };
        let all = || {
            (0..2)
                .flat_map(|way| (0..DEGREES).map(move |degree| (self.0[way][degree] - floor(way, degree), way, degree)))
        };
        let (height, way, degree) = all().max_by(|a, b| a.0.total_cmp(&b.0))?;
        let is_peak = |way: usize, degree: usize| {
            (1..=3).all(|away| {
                [degree + away, degree + DEGREES - away]
                    .iter()
                    .all(|other| self.0[way][other % DEGREES] <= self.0[way][degree])
            })
        };
        let is_apart = |other: usize| (other + DEGREES + 10 - degree) % DEGREES > 20;
        let rivals =
            all().filter(|&(_, other_way, other)| (other_way != way || is_apart(other)) && is_peak(other_way, other));
        let rival = rivals.map(|rival| rival.0).fold(0.0, f64::max);
        (height > CLEAR.0 && height > CLEAR.1 * rival)
            .then(|| Aim { turn_rad: (degree as f64).to_radians(), mirrored: way == 1 })
    }
}

/// The aim of each of `nodes`, by the sounds that the guess places without them.
fn sight(network: &Network, guess: &Guess, moments: &[&Moment], nodes: &[usize]) -> Vec<Option<Aim>> {
    let mut guess = guess.clone();
    nodes.iter().for_each(|&node| guess.poses[node].aim = None);
    let model = Model { network, guess: &guess };
    let mut sounds: Vec<_> = moments.par_iter().map(|moment| sounds_of(model, moment)).collect();
    share_weights(model, sounds.iter_mut().flatten());
    let aim = |&node: &usize| {
        let mut evidence = Evidence([[0.0; DEGREES]; 2]);
        let heard = moments.iter().zip(&sounds).filter(|(moment, _)| moment.rays(node).next().is_some());
        heard.for_each(|(moment, sounds)| evidence.add(model, node, moment, sounds));
        evidence.aim()
    };
    nodes.iter().map(aim).collect()
}

/// Adjusts the guess, and takes back the aims that turn out vague.
fn firm_up(network: &Network, guess: &mut Guess, moments: &[&Moment]) {
    let mut spread = None;
    for slack in [Slack::of_aims(2.0), SLACK] {
        guess.slack = slack;
        let mut sounds = telling_sounds(Model { network, guess }, moments);
        spread = adjust(network, guess, &mut sounds, 3);
    }
    let spread = spread.map(|spread| spread());
    for (node, pose) in guess.poses.iter_mut().enumerate() {
        pose.aim = pose.aim.filter(|_| spread.as_ref().is_some_and(|spread| spread.turn_sigma_rad(node) < FIRM_RAD));
    }
}

/// Aims nodes beside the aimed ones, wave after wave, while that gains any.
fn spread_out(network: &Network, guess: &mut Guess, moments: &[&Moment]) {
    let mut most = 0;
    loop {
        let is_aimed = |node: usize| guess.poses[node].aim.is_some();
        let is_next = |&node: &usize| !is_aimed(node) && network.around[node].iter().any(|&near| is_aimed(near));
        let next: Vec<usize> = (0..network.len()).filter(is_next).collect();
        if next.is_empty() || guess.aimed().count() <= most {
            return;
        }
        most = guess.aimed().count();
        let aims = sight(network, guess, moments, &next);
        if aims.iter().all(Option::is_none) {
            return;
        }
        next.iter().zip(aims).for_each(|(&node, aim)| guess.poses[node].aim = aim);
        firm_up(network, guess, moments);
    }
}

/// Takes back each aim of `nodes` that the other nodes' sounds do not bear out. Nodes far apart are checked in one go.
fn cross_check(network: &Network, guess: &mut Guess, moments: &[&Moment], nodes: &[usize]) {
    let mut batches: Vec<Vec<usize>> = Vec::new();
    for &node in nodes {
        let is_near = |&other: &usize| network.around[node].iter().take(7).any(|&near| near == other);
        match batches.iter_mut().find(|batch| !batch.iter().any(is_near)) {
            Some(batch) => batch.push(node),
            None => batches.push(vec![node]),
        }
    }
    let seen: Vec<_> =
        batches.iter().flat_map(|batch| batch.iter().zip(sight(network, guess, moments, batch))).collect();
    for (&node, seen) in seen {
        let agrees = |aim: &Aim| {
            seen.is_some_and(|seen| {
                seen.mirrored == aim.mirrored && (seen.turn_rad - aim.turn_rad).cos() > FIRM_RAD.cos()
            })
        };
        guess.poses[node].aim = guess.poses[node].aim.filter(agrees);
    }
}

/// Pairs of neighbours, those that most often hear something sharply at the same time first.
fn promising_pairs(network: &Network, moments: &[&Moment]) -> Vec<(f64, [usize; 2])> {
    let sharpness =
        |moment: &Moment, node| moment.rays(node).map(|ray| (ray.variance_rad2 + 1e-3).recip()).fold(0.0, f64::max);
    let rate = |pair: [usize; 2]| {
        let shared: f64 = moments.iter().map(|moment| sharpness(moment, pair[0]).min(sharpness(moment, pair[1]))).sum();
        let apart_m = (network.given_m[pair[0]] - network.given_m[pair[1]]).norm();
        (shared * (2.0 * apart_m / network.spacing_m).min(1.0), pair)
    };
    let pairs = network
        .around
        .iter()
        .flat_map(|near| near.iter().skip(1).take(4).map(|&other| [near[0].min(other), near[0].max(other)]));
    let mut pairs: Vec<_> = pairs.map(rate).filter(|pair| pair.0 > 0.0).collect();
    pairs.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    pairs.dedup();
    pairs
}

/// The guess with all the aims that follow from a start, if that holds up.
fn build_on(network: &Network, before: &Guess, moments: &[&Moment], start: &Start) -> Option<Guess> {
    let mut guess = before.clone();
    start.aims.iter().for_each(|&(node, aim)| _ = guess.poses[node].aim.get_or_insert(aim));
    firm_up(network, &mut guess, moments);
    spread_out(network, &mut guess, moments);
    let new: Vec<usize> = guess.aimed().filter(|&node| before.poses[node].aim.is_none()).collect();
    cross_check(network, &mut guess, moments, &new);
    (start.aims.iter().filter(|&&(node, _)| guess.poses[node].aim.is_some()).count() >= start.needed).then_some(guess)
}

/// A guess with the aims that the directions decide.
pub(crate) fn find(network: &Network, all: &[&Moment]) -> Guess {
    let moments = most_varied(all, MOMENTS, |_| true);
    let (mut guess, mut tries) = (Guess::blank(network), vec![0; network.len()]);
    let has_rays: Vec<bool> =
        (0..network.len()).map(|node| all.iter().any(|moment| moment.rays(node).next().is_some())).collect();
    let mut failures = 0;
    for (_, pair) in promising_pairs(network, &moments) {
        // Beside nodes that are aimed, a search would find no more than their sounds have.
        let is_beside_aimed =
            |node: usize| network.around[node].iter().take(4).any(|&near| guess.poses[near].aim.is_some());
        if pair.iter().any(|&node| tries[node] >= PAIRS_PER_NODE || is_beside_aimed(node)) {
            continue;
        }
        pair.iter().for_each(|&node| tries[node] += 1);
        let middle_m = network.given_m[pair[0]].lerp(&network.given_m[pair[1]], 0.5);
        let mut voters = network.around[pair[0]].clone();
        voters.retain(|node| !pair.contains(node) && has_rays[*node]);
        voters.sort_by_key(|&node| (network.given_m[node] - middle_m).norm().to_bits());
        let nodes: Vec<usize> = pair.into_iter().chain(voters.into_iter().take(VOTERS)).collect();
        match first_aims(network, all, &nodes).and_then(|start| build_on(network, &guess, &moments, &start)) {
            Some(grown) => (guess, failures) = (grown, 0),
            None if failures + 1 == MOST_FAILURES => break,
            None => failures += 1,
        }
    }
    guess
}
