//! Proposes a source where spare bearings of different nodes meet.

use std::f32::consts::TAU;
use std::ops::Range;

use tyto_common::time::Time;

use crate::evidence::Ear;
use crate::filter::{Belief, Moments};
use crate::lanes::wrap;
use crate::motion::{LEVEL, VZ, X, Y, Z};
use crate::network::Network;
use crate::sensor::Spare;
use crate::source::Source;

/// Lines that meet at a smaller angle, or further off than so many times their nodes' distance, fix no place.
const LEAST_SINE: f32 = 0.1;
const FURTHEST: f32 = 6.0;
/// A bearing must be this free to be tried.
const SEED_FREE: f32 = 0.7;
/// The odds of a proposal of no merit, and their limits. Merit is tempered, since the best of many is taken.
const BIRTH_ODDS: f32 = 0.006;
const MOST_BIRTH_ODDS: f32 = 0.12;
const LEAST_BIRTH_ODDS: f32 = 5e-4;
const MERIT_POWER: f32 = 0.33;
/// Bearings of a moving source are from different moments, so their variances count for more.
const FIX_INFLATION: f32 = 1.8;
const VOTE_INFLATION: f32 = 2.0;
/// Without elevations, a source is at its nodes' height, give or take this share of its range.
const HEIGHT_SHARE: f32 = 0.04;
/// The squared distance in standard deviations within which a proposal is a source already known.
const SAME_PLACE: f32 = 1.0;
/// No first fix is vaguer than this share of its range.
const FIX_SPREAD: f32 = 0.3;
/// A silent node may be masked, so its silence counts for this much.
const SILENCE_WEIGHT: f32 = 0.7;
/// One node starts no more sources than this in a step, and tries no more crossings for one bearing.
const MOST_BIRTHS: usize = 8;
const MOST_CROSSINGS: usize = 24;

/// A spare bearing, as seen from the node whose bearing is being tried.
#[derive(Clone, Copy)]
struct Line {
    node: usize,
    from_m: [f32; 3],
    spare: Spare,
}

impl Line {
    /// A point's distance along the line, and to its left.
    fn locate(&self, [x_m, y_m]: [f32; 2]) -> (f32, f32) {
        let (dx, dy, [cos, sin]) = (x_m - self.from_m[0], y_m - self.from_m[1], self.spare.along);
        (dx * cos + dy * sin, dy * cos - dx * sin)
    }

    /// Where two lines meet, if they do so in front of both nodes and at a useful angle.
    fn crossing(&self, other: &Line) -> Option<[f32; 2]> {
        let sine = self.spare.along[0] * other.spare.along[1] - self.spare.along[1] * other.spare.along[0];
        let (ahead_m, aside_m) = other.locate([self.from_m[0], self.from_m[1]]);
        let (range_m, base_m) = (aside_m / sine, (ahead_m * ahead_m + aside_m * aside_m).sqrt());
        let point_m = [self.from_m[0] + range_m * self.spare.along[0], self.from_m[1] + range_m * self.spare.along[1]];
        let fair = |range_m: f32| range_m > 0.02 * base_m && range_m < FURTHEST * base_m;
        (sine.abs() > LEAST_SINE && fair(range_m) && fair(other.locate(point_m).0)).then_some(point_m)
    }
}

/// A neighbour of the node whose bearing is being tried.
struct Witness {
    node: usize,
    from_m: [f32; 3],
    /// For sounds without and with levels. A node that is not listening, or is turned, has no say.
    ears: Option<[Ear; 2]>,
    lines: Range<usize>,
}

/// A crossing of one of the node's own lines with another's.
struct Proposal {
    point_m: [f32; 2],
    pair: [usize; 2],
    level_db: f32,
    /// The log of how much likelier the bearings and silences are with a source there.
    merit: f32,
}

/// Working memory, kept between nodes.
#[derive(Default)]
pub(crate) struct Proposer {
    /// The node's own, then its witnesses'.
    lines: Vec<Line>,
    witnesses: Vec<Witness>,
    proposals: Vec<Proposal>,
}

impl Proposer {
    /// Tries the node's new spare bearings against those of its neighbours.
    pub(crate) fn propose(&mut self, network: &mut Network, sources: &mut Vec<Source>, node: usize, now: Time) {
        let sensor = &network.sensors[node];
        let origin_m = sensor.node.position_m;
        let seeds = sensor.spares.iter().filter(|spare| !spare.tried && spare.free > SEED_FREE);
        self.lines.clear();
        self.lines.extend(seeds.map(|&spare| Line { node, from_m: [0.0; 3], spare }));
        let own = self.lines.len();
        if own == 0 {
            return;
        }
        self.gather(network, node);
        let mut proposals = std::mem::take(&mut self.proposals);
        for seed in 0..own {
            let crossings = (own..self.lines.len())
                .filter_map(|other| Some((other, self.lines[seed].crossing(&self.lines[other])?)));
            let judged = crossings
                .take(MOST_CROSSINGS)
                .filter_map(|(other, point_m)| self.judge(network, [seed, other], point_m, |_| ()));
            proposals.extend(judged.max_by(|a, b| a.merit.total_cmp(&b.merit)));
        }
        proposals.sort_by(|a, b| b.merit.total_cmp(&a.merit));
        for proposal in proposals.drain(..).take(MOST_BIRTHS) {
            let odds = (BIRTH_ODDS * (MERIT_POWER * proposal.merit).exp()).min(MOST_BIRTH_ODDS);
            // A faint source has little merit at any one moment, but keeps coming back.
            let is_repeated = proposal.pair.iter().all(|&line| self.lines[line].spare.is_repeated);
            if odds < LEAST_BIRTH_ODDS * if is_repeated { 1.0 } else { network.sensors[node].choosiness } {
                continue;
            }
            let mut voters = Vec::with_capacity(1 + self.witnesses.len());
            voters.extend(proposal.pair.map(|line| self.lines[line]));
            self.judge(network, proposal.pair, proposal.point_m, |line| voters.push(*line));
            let Some(mut source) = start(network, &proposal, &voters, origin_m, odds, now) else { continue };
            let rivals = network.sensors[node].sources.iter().map(|&(index, _)| &sources[index]);
            if rivals.filter(|rival| !rival.is_dormant()).all(|rival| source.distance(rival, [X, Y]) > SAME_PLACE) {
                source.relink(network);
                for (index, link) in source.links.iter().enumerate() {
                    network.sensors[link.node].sources.push((sources.len(), index));
                }
                sources.push(source);
            }
        }
        self.proposals = proposals;
        network.sensors[node].spares.iter_mut().for_each(|spare| spare.tried = true);
    }

    fn gather(&mut self, network: &Network, node: usize) {
        let origin_m = network.sensors[node].node.position_m;
        self.witnesses.clear();
        for &node in &network.sensors[node].neighbours {
            let (sensor, first) = (&network.sensors[node], self.lines.len());
            let from_m = sensor.offset_m(origin_m);
            self.lines.extend(sensor.spares.iter().map(|&spare| Line { node, from_m, spare }));
            let ears =
                sensor.has_a_say().then(|| [false, true].map(|levelled| sensor.lore.ear(&network.lore, levelled)));
            self.witnesses.push(Witness { node, from_m, ears, lines: first..self.lines.len() });
        }
    }

    /// Weighs a crossing by its levels, by the other bearings through it and by the nodes that hear nothing there.
    /// Those bearings go to `vote`.
    fn judge(
        &self,
        network: &Network,
        lines: [usize; 2],
        point_m: [f32; 2],
        mut vote: impl FnMut(&Line),
    ) -> Option<Proposal> {
        let pair = lines.map(|line| &self.lines[line]);
        let levelled = pair.iter().all(|line| line.spare.ray.level_db.is_some());
        let var_db2 = network.lore.var_level_db2() + 4.0;
        let ranges_m = pair.map(|line| line.locate(point_m).0);
        let implied_db =
            |line: &Line, range_m: f32| line.spare.ray.level_db.unwrap_or(0.0) + network.loss_db(range_m * range_m);
        let levels_db = [0, 1].map(|k| implied_db(pair[k], ranges_m[k]));
        let mut merit = (pair[0].spare.free * pair[1].spare.free).ln();
        let level_db = if levelled {
            let misfit = (levels_db[0] - levels_db[1]).powi(2) / (2.0 * var_db2);
            if misfit > 16.0 {
                return None;
            }
            // A bearing that is unlike the node's clutter is the likelier to be a source.
            merit += -0.5 * misfit - (pair[0].spare.clutter * pair[1].spare.clutter / (0.003 * 0.003)).ln();
            0.5 * (levels_db[0] + levels_db[1])
        } else {
            merit -= (pair[0].spare.clutter * pair[1].spare.clutter / (0.05 * 0.05)).ln();
            6.0 + network.loss_db(ranges_m[0].max(ranges_m[1]).powi(2))
        };
        let sine = pair[0].spare.along[0] * pair[1].spare.along[1] - pair[0].spare.along[1] * pair[1].spare.along[0];
        let var_point_m2 =
            0.5 * (0..2).map(|k| ranges_m[k].powi(2) * pair[k].spare.ray.var_rad2).sum::<f32>() / (sine * sine);
        for witness in self.witnesses.iter().filter(|witness| witness.node != pair[1].node) {
            let (Some(ears), [x_m, y_m, _]) = (&witness.ears, witness.from_m) else { continue };
            let range_m2 = (point_m[0] - x_m).powi(2) + (point_m[1] - y_m).powi(2) + 1e-6;
            let (ear, expected_db) = (&ears[usize::from(levelled)], level_db - network.loss_db(range_m2));
            let chance = ear.ceiling / (1.0 + ((ear.threshold_db - expected_db) / ear.fade_db2(var_db2).sqrt()).exp());
            let fit = |line: &Line| {
                let (ahead_m, aside_m) = line.locate(point_m);
                let var_rad2 = VOTE_INFLATION * line.spare.ray.var_rad2 + var_point_m2 / range_m2;
                let (mut misfit, mut volume) = ((aside_m / ahead_m).powi(2) / var_rad2, TAU * var_rad2);
                if let Some(heard_db) = line.spare.ray.level_db {
                    misfit += if levelled { (heard_db - expected_db).powi(2) / (1.5 * var_db2) } else { 1.0 };
                    volume *= TAU * 1.5 * var_db2;
                }
                (ahead_m > 0.0 && misfit < 16.0)
                    .then(|| line.spare.free * (-0.5 * misfit).exp() / (volume.sqrt() * line.spare.clutter))
            };
            let fits =
                self.lines[witness.lines.clone()].iter().filter_map(|line| Some((fit(line)? * chance.max(0.3), line)));
            let best = fits.max_by(|a, b| a.0.total_cmp(&b.0));
            let missed = 1.0 - SILENCE_WEIGHT * chance;
            merit += (missed + best.map_or(0.0, |best| best.0)).ln();
            best.filter(|best| best.0 > 3.0 * missed).inspect(|best| vote(best.1));
        }
        Some(Proposal { point_m, pair: lines, level_db, merit })
    }
}

/// Fits a place to a proposal's voters, and makes a source there.
fn start(
    network: &Network,
    proposal: &Proposal,
    voters: &[Line],
    origin_m: [f64; 3],
    odds: f32,
    now: Time,
) -> Option<Source> {
    let point_m = &proposal.point_m;
    let count = voters.len() as f32;
    let mean = |of: &dyn Fn(&Line) -> f32| voters.iter().map(of).sum::<f32>() / count;
    let range_m = mean(&|line| line.locate(*point_m).0);
    let vague = (FIX_SPREAD * range_m).powi(-2);
    let (mut xx, mut xy, mut yy, mut pull) = (vague, 0.0, vague, [0.0; 2]);
    let (mut height, mut height_weight) = (0.0, 0.0);
    for line in voters {
        let ((ahead_m, aside_m), [cos, sin]) = (line.locate(*point_m), line.spare.along);
        let weight = 1.0 / (FIX_INFLATION * line.spare.ray.var_rad2 * ahead_m * ahead_m);
        (xx, xy, yy) = (xx + weight * sin * sin, xy - weight * sin * cos, yy + weight * cos * cos);
        pull = [pull[0] + weight * aside_m * sin, pull[1] - weight * aside_m * cos];
        if let Some(elevation) = line.spare.elevation {
            let slope = wrap(elevation.angle_rad).clamp(-1.4, 1.4).tan();
            let weight = 1.0 / ((elevation.var_rad2 + 0.01) * (ahead_m * (1.0 + slope * slope)).powi(2));
            (height, height_weight) = (height + weight * (line.from_m[2] + ahead_m * slope), height_weight + weight);
        }
    }
    let determinant = xx * yy - xy * xy;
    let mut fix = Moments::default();
    [fix.cov[X][X], fix.cov[X][Y], fix.cov[Y][X], fix.cov[Y][Y]] = [yy, -xy, -xy, xx].map(|entry| entry / determinant);
    for axis in [X, Y] {
        fix.mean[axis] = point_m[axis] + fix.cov[axis][X] * pull[0] + fix.cov[axis][Y] * pull[1];
    }
    (fix.mean[Z], fix.cov[Z][Z]) = if height_weight > 0.0 {
        (height / height_weight, 2.0 / height_weight)
    } else {
        (mean(&|line| line.from_m[2]), (HEIGHT_SHARE * range_m).powi(2))
    };
    fix.cov[VZ][VZ] = 1e-4;
    let levelled = voters[..2].iter().all(|line| line.spare.ray.level_db.is_some());
    let level_db = |line: &Line| {
        let loss_db = network.loss_db(line.locate(*point_m).0.powi(2) + (fix.mean[Z] - line.from_m[2]).powi(2));
        line.spare.ray.level_db.filter(|_| levelled).map_or(proposal.level_db, |level_db| level_db + loss_db)
    };
    fix.mean[LEVEL] = mean(&level_db);
    fix.cov[LEVEL][LEVEL] = if levelled { 2.0 + network.lore.var_level_db2() / count } else { 64.0 };
    let age_s = mean(&|line| now.seconds_since(line.spare.time) as f32) + range_m * network.air.slowness_s_per_m;
    let source = Source::new(
        Belief::new(network.filter, &fix, range_m, age_s),
        origin_m,
        levelled,
        now.plus_seconds(-f64::from(age_s)),
        odds,
    );
    (determinant > 0.0 && fix.mean.iter().all(|value| value.is_finite())).then_some(source)
}
