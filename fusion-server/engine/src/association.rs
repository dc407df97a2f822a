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
