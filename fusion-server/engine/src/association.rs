//! Decides which source made which bearing of one report. Each makes at most one of the other.

use std::str::FromStr;

/// The ways of sharing bearings among tracks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Association {
    /// Joint probabilistic data association: each track takes every bearing by its probability.
    #[default]
    Jpda,
    /// Global nearest neighbour: each track takes its bearing of the single likeliest assignment.
    Gnn,
}

impl FromStr for Association {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "jpda" => Ok(Self::Jpda),
            "gnn" => Ok(Self::Gnn),
            _ => Err(format!("'{name}' is no association method: choose jpda or gnn")),
        }
    }
}

/// A source that may have made a bearing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub source: usize,
    pub bearing: usize,
    /// The odds of that, against the source being unheard and the bearing false.
    pub odds: f32,
    /// The result: how far the other sources leave the bearing to this one, from 0 to 1.
    pub freedom: f32,
}

/// Belief propagation has all but settled after this many rounds.
const ROUNDS: usize = 8;

/// Working memory, kept between reports.
#[derive(Default)]
pub(crate) struct Associator {
    bids: Vec<f64>,
    demand: Vec<f64>,
}

impl Associator {
    /// Sets the `freedom` of each claim. Those of one source must be next to each other.
    pub(crate) fn settle(&mut self, method: Association, claims: &mut [Claim], bearings: usize) {
        match method {
            Association::Jpda => self.propagate(claims, bearings),
            Association::Gnn => assign(claims, bearings),
        }
    }

    /// JPDA's marginals by belief propagation (Williams and Lau, arXiv 1209.6299).
    fn propagate(&mut self, claims: &mut [Claim], bearings: usize) {
        let sources = claims.chunk_by(|a, b| a.source == b.source).count();
        // Where no source has a choice, nothing feeds back.
        let rounds = if sources < 2 {
            0
        } else if sources == claims.len() {
            1
        } else {
            ROUNDS
        };
        for _ in 0..rounds {
            self.bids.clear();
            self.demand.clear();
            self.demand.resize(bearings, 1.0);
            for own in claims.chunk_by(|a, b| a.source == b.source) {
                let worth = |claim: &Claim| f64::from(claim.odds * claim.freedom);
                let total = 1.0 + own.iter().map(worth).sum::<f64>();
                for claim in own {
                    let bid = f64::from(claim.odds) / (total - worth(claim)).max(1.0);
                    self.demand[claim.bearing] += bid;
                    self.bids.push(bid);
                }
            }
            let mut settled = true;
            for (claim, bid) in claims.iter_mut().zip(&self.bids) {
                let freedom = 1.0 / (self.demand[claim.bearing] - bid).max(1.0) as f32;
                settled &= (freedom - claim.freedom).abs() < 0.02 * freedom;
                claim.freedom = freedom;
            }
            if settled {
                break;
            }
        }
    }
}

/// The odds of a new track are low because it may not exist, and it needs bearings to show that it
/// does. So going without one costs this much more than the odds say.
const EAGERNESS: f64 = 1e4;

fn assign(claims: &mut [Claim], bearings: usize) {
    let sources = claims.chunk_by(|a, b| a.source == b.source).count();
    let mut costs = vec![0.0; sources * bearings];
    for (row, own) in claims.chunk_by(|a, b| a.source == b.source).enumerate() {
        for claim in own {
            costs[row * bearings + claim.bearing] = -(1.0 + f64::from(claim.odds) * EAGERNESS).ln();
        }
    }
    let (rows, columns) = lsap::solve(sources, bearings, &costs, false).unwrap_or_default();
    for (row, own) in claims.chunk_by_mut(|a, b| a.source == b.source).enumerate() {
        let column = rows.iter().position(|&assigned| assigned == row).map(|at| columns[at]);
        for claim in own {
            claim.freedom = f32::from(column == Some(claim.bearing));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BEARINGS: usize = 3;

    /// For each source, its odds on each bearing that it claims.
    fn any_claims() -> impl Strategy<Value = Vec<Claim>> {
        let odds = prop::option::of((-3.0..3f32).prop_map(f32::exp));
        prop::collection::vec(odds, BEARINGS..=4 * BEARINGS).prop_map(|all| {
            let claim = |(at, odds): (usize, Option<f32>)| {
                Some(Claim { source: at / BEARINGS, bearing: at % BEARINGS, odds: odds?, freedom: 1.0 })
            };
            all.into_iter().enumerate().filter_map(claim).collect()
        })
    }

    /// Every set of claims, by their places, in which no source or bearing comes twice.
    fn assignments(claims: &[Claim]) -> Vec<Vec<usize>> {
        claims.iter().enumerate().fold(vec![Vec::new()], |mut sets, (place, claim)| {
            let fits = |&other: &usize| claims[other].source != claim.source && claims[other].bearing != claim.bearing;
            let open = sets.iter().filter(|set| set.iter().all(fits));
            sets.extend(Vec::from_iter(open.map(|set| [&set[..], &[place]].concat())));
            sets
        })
    }

    proptest! {
        #[test]
        fn jpda_is_near_the_sum_over_all_assignments(mut claims in any_claims()) {
            Associator::default().settle(Association::Jpda, &mut claims, BEARINGS);
            let sets = assignments(&claims);
            let weight = |set: &Vec<usize>| set.iter().map(|&place| claims[place].odds).product::<f32>();
            let worth = |claim: &Claim| claim.odds * claim.freedom;
            // Belief propagation is exact where the claims form no loop, as on one bearing.
            let tolerance = if claims.iter().all(|claim| claim.bearing == claims[0].bearing) { 1e-4 } else { 0.2 };
            for (place, claim) in claims.iter().enumerate() {
                let exact = sets.iter().filter(|set| set.contains(&place)).map(weight).sum::<f32>()
                    / sets.iter().map(weight).sum::<f32>();
                let own = claims.iter().filter(|other| other.source == claim.source);
                let found = worth(claim) / (1.0 + own.map(worth).sum::<f32>());
                prop_assert!((found - exact).abs() < tolerance, "{found} for {exact}");
            }
        }

        #[test]
        fn gnn_takes_the_best_assignment(mut claims in any_claims()) {
            Associator::default().settle(Association::Gnn, &mut claims, BEARINGS);
            let (sets, taken) = (assignments(&claims), Vec::from_iter((0..claims.len()).filter(|&at| claims[at].freedom == 1.0)));
            let gain = |set: &Vec<usize>| set.iter().map(|&at| (f64::from(claims[at].odds) * EAGERNESS).ln_1p()).sum::<f64>();
            prop_assert!(sets.contains(&taken) && sets.iter().all(|set| gain(set) < gain(&taken) + 1e-9));
        }
    }
}
