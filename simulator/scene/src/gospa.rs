//! Scores tracks against the truth by GOSPA (Rahmathullah, García-Fernández and Svensson), with p = 1 and alpha = 2.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use tyto_common::report::Name;
use tyto_common::time::Time;
use tyto_common::track::{Fix, Track, TrackStatus};

use crate::world::TrueSource;

/// A track counts at a whole second if it has a row at most this much earlier.
const MAX_AGE_NANOS: i64 = 600_000_000;
const NANOS_PER_SECOND: i64 = 1_000_000_000;
/// The squared Mahalanobis distance within which 95% of a two-dimensional normal lies: -2 ln 0.05.
const ELLIPSE_95: f64 = 5.991_464_547;
/// For identities, a source's last track is this many cutoffs cheaper than any other, so that it is kept.
const LOYALTY: f64 = 1000.0;

/// How well tracks follow the truth. Distances are horizontal.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Score {
    /// The mean over the seconds: the sum of the three parts below.
    pub gospa_m: f64,
    /// The same total for each second of each source. Having no tracks scores half the cutoff.
    pub gospa_per_source_m: f64,
    /// The distances of the matched pairs.
    pub localisation_m: f64,
    /// Half the cutoff for each source with no track.
    pub missed_m: f64,
    /// Half the cutoff for each track with no source.
    pub false_m: f64,
    /// Over the matched pairs, if there are any.
    pub rmse_m: Option<f64>,
    /// The share of the sources' seconds with no track.
    pub missed_share: f64,
    /// The mean number of tracks with no source.
    pub false_tracks: f64,
    /// How often a source went from one track to another.
    pub switches: u64,
    /// The share of matched sources inside their track's 95% ellipse, if any has one.
    pub inside_95: Option<f64>,
}

/// A track's latest row before a whole second, moved on to that second.
struct Estimate {
    age_nanos: i64,
    fix: Fix,
}

/// Gathers tracks, in any order, and scores them at each whole second.
pub struct Scorer {
    cutoff_m: f64,
    start: Time,
    /// By second and then by track.
    estimates: HashMap<i64, BTreeMap<u64, Estimate>>,
}

#[derive(Default)]
struct Totals {
    sources: usize,
    tracks: usize,
    matched: usize,
    distance_m: f64,
    squares_m2: f64,
    ellipses: usize,
    inside: usize,
    switches: u64,
}

/// A source and a track, by their indices, that are closer than the cutoff.
#[derive(Clone, Copy)]
struct Pair {
    source: usize,
    track: usize,
    distance_m: f64,
}

impl Scorer {
    /// `start` is what the tracks' clock read at the scene's time zero.
    pub fn new(cutoff_m: f64, start: Time) -> Self {
        Self { cutoff_m, start, estimates: HashMap::new() }
    }

    /// Takes one row. The row that ends a track is ignored, and a covariance of NaN is none.
    pub fn push(&mut self, track: &Track) {
        let nanos = track.time.nanos().saturating_sub(self.start.nanos());
        let age_nanos = nanos.saturating_neg().rem_euclid(NANOS_PER_SECOND);
        if track.status == TrackStatus::Ended || age_nanos > MAX_AGE_NANOS {
            return;
        }
        let tracks = self.estimates.entry(nanos.saturating_add(age_nanos) / NANOS_PER_SECOND).or_default();
        if tracks.get(&track.id).is_none_or(|known| known.age_nanos >= age_nanos) {
            let age_s = Time::from_nanos(age_nanos).seconds();
            let position_m = std::array::from_fn(|axis| track.fix.position_m[axis] + track.velocity_mps[axis] * age_s);
            tracks.insert(track.id, Estimate { age_nanos, fix: Fix { position_m, ..track.fix } });
        }
    }

    /// Scores the seconds from 1 to `duration_s`. There is no warm-up, so a slow start costs.
    pub fn score(&self, duration_s: u32, mut truth_at: impl FnMut(f64) -> Vec<TrueSource>) -> Score {
        let (mut totals, mut owners) = (Totals::default(), HashMap::new());
        for second in 1..=duration_s {
            let estimates = self.estimates.get(&second.into()).into_iter().flatten();
            let mut tracks: Vec<_> = estimates.map(|(&id, estimate)| (id, estimate.fix)).collect();
            tracks.sort_by(|a, b| a.1.position_m[0].total_cmp(&b.1.position_m[0]));
            self.add_second(&truth_at(second.into()), &tracks, &mut owners, &mut totals);
        }
        let share = |part: f64, whole: usize| (whole > 0).then(|| part / whole as f64);
        let (seconds, sources) = (f64::from(duration_s.max(1)), totals.sources.max(1) as f64);
        let (missed, unmatched) = ((totals.sources - totals.matched) as f64, (totals.tracks - totals.matched) as f64);
        let total_m = totals.distance_m + self.cutoff_m / 2.0 * (missed + unmatched);
        Score {
            gospa_m: total_m / seconds,
            gospa_per_source_m: total_m / sources,
            localisation_m: totals.distance_m / seconds,
            missed_m: self.cutoff_m / 2.0 * missed / seconds,
            false_m: self.cutoff_m / 2.0 * unmatched / seconds,
            rmse_m: share(totals.squares_m2, totals.matched).map(f64::sqrt),
            missed_share: missed / sources,
            false_tracks: unmatched / seconds,
            switches: totals.switches,
            inside_95: share(totals.inside as f64, totals.ellipses),
        }
    }

    /// `tracks` are in order of x. `owners` holds each source's last track.
    fn add_second(
        &self,
        truth: &[TrueSource],
        tracks: &[(u64, Fix)],
        owners: &mut HashMap<Name, u64>,
        totals: &mut Totals,
    ) {
        totals.sources += truth.len();
        totals.tracks += tracks.len();
        for group in linked_groups(self.close_pairs(truth, tracks), truth.len(), tracks.len()) {
            for pair in assign(&group, |pair| pair.distance_m - self.cutoff_m) {
                totals.matched += 1;
                totals.distance_m += pair.distance_m;
                totals.squares_m2 += pair.distance_m.powi(2);
                if let Some(inside) = is_inside(&tracks[pair.track].1, truth[pair.source].position_m) {
                    totals.ellipses += 1;
                    totals.inside += usize::from(inside);
                }
            }
            let is_kept = |pair: &Pair| owners.get(&truth[pair.source].name) == Some(&tracks[pair.track].0);
            let cost = |pair: &Pair| pair.distance_m - self.cutoff_m * if is_kept(pair) { 1.0 + LOYALTY } else { 1.0 };
            for pair in assign(&group, cost) {
                let id = tracks[pair.track].0;
                let last = owners.insert(truth[pair.source].name.clone(), id);
                totals.switches += u64::from(last.is_some_and(|last| last != id));
            }
        }
    }

    fn close_pairs(&self, truth: &[TrueSource], tracks: &[(u64, Fix)]) -> Vec<Pair> {
        let mut pairs = Vec::new();
        for (source, &TrueSource { position_m: [x_m, y_m, _], .. }) in truth.iter().enumerate() {
            let west_of = |limit_m: f64| tracks.partition_point(|(_, fix)| fix.position_m[0] < limit_m);
            let strip = (west_of(x_m - self.cutoff_m)..west_of(x_m + self.cutoff_m)).map(|track| {
                let [east_m, north_m, _] = tracks[track].1.position_m;
                Pair { source, track, distance_m: (east_m - x_m).hypot(north_m - y_m) }
            });
            pairs.extend(strip.filter(|pair| pair.distance_m < self.cutoff_m));
        }
        pairs
    }
}

/// `None` if the fix has no covariance. One that is not positive definite contains nothing.
fn is_inside(fix: &Fix, true_m: [f64; 3]) -> Option<bool> {
    let (dx_m, dy_m) = (fix.position_m[0] - true_m[0], fix.position_m[1] - true_m[1]);
    let determinant = fix.var_x_m2 * fix.var_y_m2 - fix.cov_xy_m2.powi(2);
    let form = fix.var_y_m2 * dx_m.powi(2) - 2.0 * fix.cov_xy_m2 * dx_m * dy_m + fix.var_x_m2 * dy_m.powi(2);
    (!determinant.is_nan()).then_some(fix.var_x_m2 > 0.0 && determinant > 0.0 && form <= ELLIPSE_95 * determinant)
}

/// Splits pairs into groups that share no source or track, so that thousands of sources make only small problems.
fn linked_groups(pairs: Vec<Pair>, sources: usize, tracks: usize) -> impl Iterator<Item = Vec<Pair>> {
    fn root(parents: &mut [usize], mut member: usize) -> usize {
        while parents[member] != member {
            parents[member] = parents[parents[member]];
            member = parents[member];
        }
        member
    }
    let mut parents: Vec<_> = (0..sources + tracks).collect();
    for pair in &pairs {
        let joined = root(&mut parents, sources + pair.track);
        parents[joined] = root(&mut parents, pair.source);
    }
    let mut groups = BTreeMap::<usize, Vec<Pair>>::new();
    for pair in pairs {
        groups.entry(root(&mut parents, pair.source)).or_default().push(pair);
    }
    groups.into_values()
}

/// The pairs, no two sharing a source or a track, with the least total `cost`. Every cost is negative.
fn assign(pairs: &[Pair], cost: impl Fn(&Pair) -> f64) -> Vec<Pair> {
    let (mut rows, mut columns, mut cells) = (HashMap::new(), HashMap::new(), HashMap::new());
    for pair in pairs {
        let (row, column) = (rows.len(), columns.len());
        cells.insert((*rows.entry(pair.source).or_insert(row), *columns.entry(pair.track).or_insert(column)), *pair);
    }
    let mut costs = vec![0.0; rows.len() * columns.len()];
    for ((row, column), pair) in &cells {
        costs[row * columns.len() + column] = cost(pair);
    }
    let (rows, columns) = lsap::solve(rows.len(), columns.len(), &costs, false).expect("every cost is finite");
    rows.into_iter().zip(columns).filter_map(|cell| cells.get(&cell).copied()).collect()
}
