//! Finds the clock offsets, and tells the clocks that are right from those that are not.

use nalgebra::DVector;

use crate::adjust::{Spread, adjust};
use crate::equations::relative_sigmas;
use crate::matching::telling_sounds;
use crate::moments::Moment;
use crate::network::{Guess, Network, Slack};
use crate::sound::{Kind, Model, Sound};

/// The slack of the clocks starts at this share of a crossing time, and shrinks by the second number each round.
const FIRST_SLACK: (f64, f64) = (0.3, 0.5);
const ROUNDS: i32 = 10;
/// A clock is decided if it is known to this share of a crossing time.
const DECIDED: f64 = 0.1;
/// It also needs this many times that fit, and they must be this share of the sounds placed near it that it heard.
const LEAST_FITTING: (usize, f64) = (3, 0.5);
/// A clock within this many sigmas of the others' is right.
const RIGHT_SIGMAS: f64 = 3.5;
/// Fewer clocks than this can be made to agree by the wind alone.
const LEAST_RIGHT: usize = 4;

/// Gives a clock to each node with onsets, and draws the clocks in from far off.
pub(crate) fn draw_in(network: &Network, guess: &mut Guess, moments: &[&Moment]) {
    for cue in moments.iter().flat_map(|moment| &moment.cues).filter(|cue| cue.arrival.is_some()) {
        guess.poses[cue.node].clock_s = Some(0.0);
    }
    for round in (0..ROUNDS).filter(|_| moments.iter().any(|moment| moment.is_sudden())) {
        let share = FIRST_SLACK.1.powi(round);
        let clock_s = FIRST_SLACK.0 * share * network.crossing_s();
        guess.slack = Slack { clock_s, position_share: share, ..Slack::of_aims(share) };
        let mut sounds = telling_sounds(Model { network, guess }, moments);
        adjust(network, guess, &mut sounds, 6);
    }
}

/// The sigma of each clock that the sounds decide.
pub(crate) fn sigmas_s(model: Model, spread: &Spread, moments: &[&Moment], sounds: &[Sound]) -> Vec<Option<f64>> {
    let (mut fitting, mut heard) = (vec![0; model.network.len()], vec![0; model.network.len()]);
    for sound in sounds {
        for cue in &sound.cues {
            let fits = model.misfits(sound, cue).any(|misfit| misfit.kind == Kind::Time && misfit.sigmas.abs() < 3.0);
            fitting[cue.node] += usize::from(fits);
        }
    }
    for moment in moments.iter().filter(|moment| moment.is_sudden()) {
        let nodes: Vec<usize> = moment.cues.chunk_by(|a, b| a.node == b.node).map(|own| own[0].node).collect();
        nodes.iter().filter(|_| nodes.len() > 3.min(model.network.len() - 1)).for_each(|&node| heard[node] += 1);
    }
    let is_steady = |node: usize| fitting[node] >= LEAST_FITTING.0.max((LEAST_FITTING.1 * heard[node] as f64) as usize);
    let indices: Vec<_> =
        (spread.unknowns.iter().enumerate()).map(|(node, own)| own.clock.filter(|_| is_steady(node))).collect();
    let limit_s = DECIDED * model.network.crossing_s();
    let sigmas_s = relative_sigmas(&spread.covariance, &indices, 4.0 * limit_s);
    sigmas_s.into_iter().map(|sigma_s| sigma_s.filter(|&sigma_s| sigma_s < limit_s)).collect()
}

/// Those of `nodes` whose clocks agree as they are, if most do. `offsets_s` has every node's whole offset.
///
/// A steady wind delays sounds just as clocks that are off in step with their places would. So clocks are tested
/// together, and those that are right keep their zero, rather than have the day's wind written into them.
pub(crate) fn right_ones(spread: &Spread, nodes: &[usize], offsets_s: &[f64]) -> Vec<usize> {
    let indices: Vec<usize> = nodes.iter().filter_map(|&node| spread.unknowns[node].clock).collect();
    let covariance = spread.covariance.select_rows(&indices).select_columns(&indices);
    let Some(mut information) = covariance.cholesky().map(|factor| factor.inverse()) else { return Vec::new() };
    let offsets_s = DVector::from_iterator(nodes.len(), nodes.iter().map(|&node| offsets_s[node]));
    let mut right: Vec<usize> = (0..nodes.len()).collect();
    while right.len() >= LEAST_RIGHT.min(nodes.len()).max(nodes.len() / 2 + 1) {
        let pull = &information * &offsets_s;
        let sigmas = |place: usize| pull[place].abs() / information[(place, place)].sqrt();
        let worst = right.iter().copied().max_by(|&a, &b| sigmas(a).total_cmp(&sigmas(b)));
        let Some(worst) = worst.filter(|&worst| sigmas(worst) > RIGHT_SIGMAS) else {
            return right.into_iter().map(|place| nodes[place]).collect();
        };
        let column = information.column(worst).into_owned();
        information.ger(-column[worst].recip(), &column, &column, 1.0);
        right.retain(|&place| place != worst);
    }
    Vec::new()
}
