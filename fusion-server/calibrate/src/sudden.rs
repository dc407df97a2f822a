//! Onsets to moments, after lining up clocks that are off by more than sound takes between the nodes.

use std::collections::{BTreeMap, HashMap, VecDeque};

use tyto_common::report::{Name, Onset};

use crate::moments::{Arrival, Cue, Level, Moment, Ray};
use crate::network::Network;

/// Unless sounds are named, a clock is looked for this far to either side.
const MOST_OFFSET_S: f64 = 300.0;
/// So many onsets of one node are compared with so many of another's.
const MOST_COMPARED: usize = 500;
/// The sigma of a time that states none, as a share of the crossing time, and at most this.
const USUAL_SIGMA: (f64, f64) = (0.03, 1e-3);
/// In crossing times: a pause that ends a moment, and the longest moment.
const PAUSE: f64 = 2.0;
const LONGEST: f64 = 12.0;

/// One node's onsets in time order, by its own clock.
pub(crate) type Onsets<'a> = Vec<(f64, &'a Onset)>;

/// Each way in which an onset of `own` might be one of `other`, as the difference of their times.
fn differences_s(own: &Onsets, other: &Onsets, pause_s: f64) -> Vec<f64> {
    let named: HashMap<&Name, f64> =
        other.iter().rev().filter_map(|(time_s, onset)| Some((onset.event.as_ref()?, *time_s))).collect();
    let by_name = own.iter().filter_map(|(time_s, onset)| Some(time_s - named.get(onset.event.as_ref()?)?));
    let mut differences_s: Vec<f64> = by_name.collect();
    if differences_s.is_empty() {
        // Only the first of a burst: the rest may be its echoes.
        let leaders_s = |onsets: &Onsets| -> Vec<f64> {
            onsets.chunk_by(|a, b| b.0 - a.0 < pause_s).map(|burst| burst[0].0).collect()
        };
        let other_s = leaders_s(other);
        for time_s in leaders_s(own).into_iter().take(MOST_COMPARED) {
            let near_s = &other_s[other_s.partition_point(|&other_s| other_s < time_s - MOST_OFFSET_S)..];
            let all_s = near_s.iter().take(10 * MOST_COMPARED).map(|other_s| time_s - other_s);
            differences_s.extend(all_s.take_while(|&difference_s| difference_s > -MOST_OFFSET_S));
        }
    }
    differences_s.sort_by(f64::total_cmp);
    differences_s
}

/// The offset that lets clearly more onsets pair up than any other, or zero. Also how many then pair up.
fn offset_s(differences_s: &[f64], travel_s: f64) -> (f64, usize) {
    let from = |start_s: f64| {
        let place = |limit_s: f64| differences_s.partition_point(|&difference_s| difference_s < limit_s);
        &differences_s[place(start_s)..place(start_s + 2.0 * travel_s)]
    };
    let windows = || differences_s.iter().map(|&start_s| from(start_s)).filter(|window| !window.is_empty());
    let (at_zero, best) = (from(-travel_s).len(), windows().max_by_key(|window| window.len()).unwrap_or_default());
    let Some(&middle_s) = best.get(best.len() / 2) else { return (0.0, 0) };
    let rival = windows().filter(|window| (window[0] - best[0]).abs() > 2.0 * travel_s).map(<[f64]>::len).max();
    if best.len() > at_zero * 3 / 2 + 1 && best.len() > rival.unwrap_or(0) * 5 / 4 {
        (middle_s, best.len())
    } else {
        (0.0, at_zero)
    }
}

/// Each node's clock offset to within about a crossing time, with most nodes at zero.
pub(crate) fn rough_clocks_s(onsets: &[Onsets], network: &Network) -> Vec<f64> {
    let mut clocks_s: Vec<Option<f64>> = vec![None; onsets.len()];
    let mut order: Vec<usize> = (0..onsets.len()).filter(|&node| !onsets[node].is_empty()).collect();
    order.sort_by_key(|&node| std::cmp::Reverse(onsets[node].len()));
    for root in order {
        if clocks_s[root].is_some() {
            continue;
        }
        clocks_s[root] = Some(0.0);
        let (mut queue, mut reached) = (VecDeque::from([root]), vec![root]);
        while let Some(from) = queue.pop_front() {
            for &node in &network.around[from] {
                if clocks_s[node].is_some() {
                    continue;
                }
                let apart_m = (network.given_m[node] - network.given_m[from]).norm().max(network.spacing_m / 4.0);
                let differences_s = differences_s(&onsets[node], &onsets[from], PAUSE * network.crossing_s());
                let (offset_s, pairs) = offset_s(&differences_s, 1.1 * apart_m / network.air_mps[0]);
                if pairs > 1 {
                    clocks_s[node] = clocks_s[from].map(|clock_s| clock_s + offset_s);
                    queue.push_back(node);
                    reached.push(node);
                }
            }
        }
        let usual_s = crate::median(reached.iter().filter_map(|&node| clocks_s[node])).unwrap_or(0.0);
        reached.iter().for_each(|&node| clocks_s[node] = clocks_s[node].map(|clock_s| clock_s - usual_s));
    }
    clocks_s.into_iter().map(Option::unwrap_or_default).collect()
}

/// One moment for each named sound, and one for each burst of other onsets. Times have `clocks_s` taken off.
pub(crate) fn moments(onsets: &[Onsets], clocks_s: &[f64], network: &Network) -> Vec<Moment> {
    let crossing_s = network.crossing_s();
    let mut all: Vec<(f64, usize, &Onset)> = (onsets.iter().enumerate())
        .flat_map(|(node, own)| own.iter().map(move |&(time_s, onset)| (time_s - clocks_s[node], node, onset)))
        .collect();
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut named, mut groups) = (BTreeMap::<&Name, Vec<_>>::new(), Vec::<Vec<(f64, usize, &Onset)>>::new());
    for one @ (time_s, _, onset) in all {
        let is_open = |group: &&mut Vec<(f64, usize, &Onset)>| {
            time_s - group[group.len() - 1].0 < PAUSE * crossing_s && time_s - group[0].0 < LONGEST * crossing_s
        };
        match (&onset.event, groups.last_mut().filter(is_open)) {
            (Some(name), _) => named.entry(name).or_default().push(one),
            (None, Some(group)) => group.push(one),
            (None, None) => groups.push(vec![one]),
        }
    }
    let usual_sigma_s = (USUAL_SIGMA.0 * crossing_s).min(USUAL_SIGMA.1);
    let moment = |group: Vec<(f64, usize, &Onset)>| {
        let cue = |&(time_s, node, onset): &(f64, usize, &Onset)| {
            let sigma_s = onset.time_sigma_s.unwrap_or(usual_sigma_s).max(usual_sigma_s / 100.0);
            let arrival = Some(Arrival { time_s: time_s - group[0].0, variance_s2: sigma_s * sigma_s });
            Cue {
                node,
                ray: onset.direction.as_ref().map(Ray::new),
                arrival,
                level: onset.sound.level_db.map(|db| Level::new(db, 1)),
            }
        };
        Moment::new(group.iter().map(cue).collect())
    };
    named.into_values().chain(groups).filter_map(moment).collect()
}
