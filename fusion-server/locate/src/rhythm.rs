//! Tells rapid fire from hail. Both crowd a node with onsets, but only fire has the same gaps at the next node.

use tyto_common::time::Time;

use crate::arrival::{Reading, USUAL_ROUGHNESS};
use crate::gather::World;
use crate::history::{ALIKE_DB, History};

/// A rhythm is the gaps from an onset back to at most so many before it, within this time.
const BEATS: usize = 6;
const SPAN_S: f64 = 2.0;
/// It is sought at this many neighbours.
const NEIGHBOURS: usize = 6;
/// Sounds from one place take the same detours, so their gaps agree to this share of a path's usual error,
/// or to this many sigmas of the nodes' timing.
const TOLERANCE: (f64, f64) = (0.3, 2.5);
/// Unrelated onsets may agree by chance this often at each neighbour, which marks about one stone of hail in a hundred.
const CHANCE: f64 = 3e-4;

/// The ages of the onsets before `last` that are about as loud or louder, youngest first.
fn ages_s<'a>(history: &'a History, last: &'a Reading, span_s: f64) -> impl Iterator<Item = (f64, Time)> + 'a {
    let earlier =
        history.near(last.time.plus_seconds(-span_s / 2.0), span_s / 2.0).iter().rev().map(|heard| &heard.reading);
    let counts =
        |other: &&Reading| other.time < last.time && other.louder_than_db(last).is_none_or(|db| db > -ALIKE_DB);
    earlier.filter(counts).map(|other| (last.time.seconds_since(other.time), other.time))
}

/// The chance of `hits` or more in `tries`, for a small `share`.
fn chance(hits: usize, tries: usize, share: f64) -> f64 {
    (0..hits).map(|hit| share * (tries - hit) as f64 / (hit + 1) as f64).product()
}

/// The onsets, at this node and at its neighbours, that share the rhythm which ends with `last`.
pub(crate) fn shared(world: &World, node: usize, last: &Reading) -> Vec<(usize, Time)> {
    let own: Vec<_> = ages_s(&world.histories[node], last, SPAN_S).take(BEATS).collect();
    let [_, .., (length_s, _)] = own[..] else { return Vec::new() };
    let (ear, speed_mps) = (world.layout.ear(node), world.medium.air.speed_mps);
    let tolerance_s = (TOLERANCE.0 * USUAL_ROUGHNESS * ear.spacing_m / speed_mps).max(TOLERANCE.1 * 2.0 * last.sigma_s);
    let share = |onsets: usize| 2.0 * tolerance_s * onsets as f64 / length_s;
    let mut found = Vec::new();
    for &other in world.layout.stations[node].neighbours.iter().skip(1).take(NEIGHBOURS) {
        let apart_s = (world.layout.ear(other).node_m - ear.node_m).norm() / speed_mps;
        let ends = world.histories[other].near(last.time, 1.1 * apart_s);
        let tries = (2.0 * apart_s * own.len() as f64 / length_s).max(1.0);
        if tries * chance(own.len(), own.len(), share(own.len())) > CHANCE {
            continue;
        }
        for end in ends.iter().map(|heard| &heard.reading) {
            let theirs = || ages_s(&world.histories[other], end, length_s + tolerance_s);
            let pairs = theirs().filter_map(|(age_s, time)| {
                let (_, own_time) = own.iter().find(|(own_s, _)| (own_s - age_s).abs() < tolerance_s)?;
                Some([(node, *own_time), (other, time)])
            });
            let pairs: Vec<_> = pairs.take(own.len()).collect();
            if pairs.len() > 1 && tries * chance(pairs.len(), own.len(), share(theirs().count())) < CHANCE {
                found.extend(pairs.into_iter().flatten().chain([(node, last.time), (other, end.time)]));
            }
        }
    }
    found
}
