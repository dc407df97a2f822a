//! Finds the aims of a few neighbours from nothing.
//!
//! Every pair of aims of two nodes is tried. Their rays then cross at places that vote for the aim of each other
//! node, and only the right pair makes those votes agree. The best pairs are adjusted in full and compared.

use std::f32::consts::{FRAC_PI_2, FRAC_PI_4};
use std::f64::consts::TAU;

use rayon::prelude::*;
use tyto_common::angle::wrap_rad;

use crate::Point;
use crate::adjust::{Spread, adjust};
use crate::matching::{sounds_of, telling_sounds};
use crate::moments::{Moment, most_varied};
use crate::network::{Aim, Guess, Network, Slack};
use crate::sound::{Model, crossing_m, unit};

/// The aims tried for each of the two nodes, and the sectors in which the others' votes are counted.
const TURNS: usize = 64;
const SECTORS: usize = 128;
/// How many moments vote, with how many rays of each node, and how many moments judge the result.
const VOTING_MOMENTS: usize = 40;
const VOTING_RAYS: usize = 5;
const JUDGING_MOMENTS: usize = 100;
/// Two rays whose levels are less alike than this are not of one sound.
const LEAST_LIKENESS: f32 = 0.03;
/// How many of the best pairs are adjusted, with neither node mirrored and for each way of mirroring them.
const TRIED: [usize; 4] = [10, 3, 3, 4];
/// The slack of the aims in each round of adjustment, in degrees, and how many guesses stay in for it.
const ROUNDS: [(f64, usize); 5] = [(2.5, 20), (2.5, 20), (1.5, 10), (1.0, 6), (0.7, 6)];
/// Chance is measured with the nodes out of step by this many tenths of the moments.
const OUT_OF_STEP: [isize; 5] = [0, 2, -1, 1, -2];
/// Where chance scores more than this share of what is left, wrong aims can look right.
const CROWDED: f64 = 0.5;
/// A guess must lead by this much and by this share of its score to rule another out. A mirror costs as much.
const LEAD: (f64, f64) = (6.0, 0.04);
/// A node whose aim is vaguer than this is not built upon.
pub(crate) const FIRM_RAD: f64 = 6f64.to_radians();

/// One moment as the voting sees it. Each ray comes with its power, or NaN.
struct Ballot {
    /// Unit vectors in the frames of the two nodes.
    pair: [Vec<(Point, f32)>; 2],
    /// Each voter's azimuths, in sectors.
    voters: Vec<Vec<(usize, f32)>>,
}

fn sector(angle_rad: f32) -> usize {
    (angle_rad * (SECTORS as f64 / TAU) as f32 + (4 * SECTORS) as f32 + 0.5) as u32 as usize % SECTORS
}

/// The angle of a vector, to a tenth of a sector. The library's is several times slower.
fn rough_angle_rad(x: f32, y: f32) -> f32 {
    let ratio = (x.abs() - y.abs()) / (x.abs() + y.abs());
    let quadrant = FRAC_PI_4 - ratio * (0.9675 - 0.1821 * ratio * ratio);
    (FRAC_PI_2 - (FRAC_PI_2 - quadrant).copysign(x)).copysign(y)
}

/// 1 for equal powers or unknown ones, two thirds at 4 dB apart, and a fifth at 8 dB.
fn likeness(a: f32, b: f32) -> f32 {
    let likeness = (4.0 * a * b / ((a + b) * (a + b))).powi(2);
    if likeness.is_nan() { 1.0 } else { likeness }
}

impl Ballot {
    fn new(moment: &Moment, nodes: &[usize]) -> Self {
        let usual_db = crate::mean(moment.cues.iter().filter_map(|cue| Some(cue.level?.db))).unwrap_or(0.0);
        let rays = |node| {
            let cues = moment.cues[moment.of(node)].iter().filter_map(|cue| Some((cue.ray?, cue.level)));
            cues.take(VOTING_RAYS).flat_map(move |(ray, level)| {
                let power = level.map_or(f32::NAN, |level| 10f64.powf((level.db - usual_db) / 10.0) as f32);
                ray.sides().map(move |(azimuth_rad, _)| (azimuth_rad, power))
            })
        };
        let pair =
            [0, 1].map(|which| rays(nodes[which]).map(|(azimuth_rad, power)| (unit(azimuth_rad), power)).collect());
        let votes =
            |&node: &usize| rays(node).map(|(azimuth_rad, power)| (sector(azimuth_rad as f32), power)).collect();
        Self { voters: nodes[2..].iter().map(votes).collect(), pair }
    }
}

/// The highest peak, over what lies around it.
fn peak(votes: &[f32; SECTORS]) -> (f32, usize) {
    let wrapped: [f32; SECTORS + 12] = std::array::from_fn(|index| votes[(index + SECTORS - 6) % SECTORS]);
    let heights: [f32; SECTORS] = std::array::from_fn(|index| {
        let both = |away: usize| wrapped[index + 6 - away] + wrapped[index + 6 + away];
        wrapped[index + 6] + 0.8 * both(1) + 0.3 * both(2) - 0.25 * (both(4) + both(5) + both(6))
    });
    let highest = heights.iter().copied().fold(0.0, f32::max);
    (highest, heights.iter().position(|&height| height == highest).unwrap_or(0))
}

/// The strength of the vote under two aims, and then the aims of all the nodes.
fn vote(network: &Network, nodes: &[usize], ballots: &[Ballot], pair: [Aim; 2]) -> (f32, Vec<Aim>) {
    let from_m = network.given_m[nodes[0]];
    let apart_m = network.given_m[nodes[1]] - from_m;
    let turns = pair.map(|aim| (unit(aim.turn_rad), aim.sense()));
    let turned =
        |ray: &Point, (x_axis, sense): (Point, f64)| x_axis * ray.x + Point::new(-x_axis.y, x_axis.x) * (sense * ray.y);
    let mut votes = vec![[[0f32; SECTORS]; 2]; nodes.len() - 2];
    for ballot in ballots {
        for (first, first_power) in ballot.pair[0].iter().map(|(ray, power)| (turned(ray, turns[0]), power)) {
            for (second, second_power) in &ballot.pair[1] {
                let Some(along_m) = crossing_m(apart_m, first, turned(second, turns[1])) else { continue };
                let at_source = |power: f32, away_m: Point| power * away_m.norm_squared() as f32;
                let powers =
                    [at_source(*first_power, first * along_m), at_source(*second_power, first * along_m - apart_m)];
                let (weight, power) = (likeness(powers[0], powers[1]), (powers[0] * powers[1]).sqrt());
                // Crossings that are very near or very far all look alike to a voter.
                if weight < LEAST_LIKENESS || !(0.01..25.0).contains(&(along_m * along_m / apart_m.norm_squared())) {
                    continue;
                }
                for ((&node, azimuths), [plain, mirrored]) in nodes[2..].iter().zip(&ballot.voters).zip(&mut votes) {
                    let towards_m = from_m + first * along_m - network.given_m[node];
                    let seen = sector(rough_angle_rad(towards_m.x as f32, towards_m.y as f32));
                    for &(azimuth, own_power) in azimuths {
                        let weight = weight * likeness(power, at_source(own_power, towards_m)).max(LEAST_LIKENESS);
                        plain[(seen + SECTORS - azimuth) % SECTORS] += weight;
                        mirrored[(seen + azimuth) % SECTORS] += weight;
                    }
                }
            }
        }
    }
    // A voter is taken to be like the pair unless its votes clearly say otherwise.
    let favour = [[1.0, 0.85], [1.0, 1.0], [0.85, 1.0]][pair.iter().filter(|aim| aim.mirrored).count()];
    let (mut strength, mut aims) = (0.0, pair.to_vec());
    for both in &votes {
        let peaks =
            [0, 1].map(|way| peak(&both[way])).map(|(height, sector)| (height, sector as f64 * TAU / SECTORS as f64));
        let way = usize::from(peaks[1].0 * favour[1] > peaks[0].0 * favour[0]);
        strength += peaks[way].0 * favour[way];
        aims.push(Aim { turn_rad: peaks[way].1, mirrored: way == 1 });
    }
    (strength, aims)
}

/// The aims at the strongest local peaks of the vote.
fn starts(network: &Network, nodes: &[usize], moments: &[&Moment]) -> Vec<Vec<Aim>> {
    let ballots: Vec<_> = moments.iter().map(|moment| Ballot::new(moment, nodes)).collect();
    let mut starts = Vec::new();
    for (mirrors, tried) in TRIED.into_iter().enumerate() {
        let aim =
            |step: usize, bit: usize| Aim { turn_rad: step as f64 * TAU / TURNS as f64, mirrored: mirrors & bit != 0 };
        let pairs = (0..TURNS * TURNS).into_par_iter().map(|cell| [aim(cell / TURNS, 1), aim(cell % TURNS, 2)]);
        let grid: Vec<_> = pairs.map(|pair| vote(network, nodes, &ballots, pair)).collect();
        let mut order: Vec<usize> = (0..grid.len()).filter(|&cell| grid[cell].0 > 0.0).collect();
        order.sort_by(|&a, &b| grid[b].0.total_cmp(&grid[a].0));
        let is_near = |a: usize, b: usize| (a + TURNS + 2 - b) % TURNS <= 4;
        let mut peaks: Vec<usize> = Vec::new();
        for cell in order {
            let is_beside = |&peak: &usize| is_near(peak / TURNS, cell / TURNS) && is_near(peak % TURNS, cell % TURNS);
            if peaks.len() < tried && !peaks.iter().any(is_beside) {
                peaks.push(cell);
            }
        }
        starts.extend(peaks.into_iter().map(|cell| grid[cell].1.clone()));
    }
    starts
}

type Jury<'a> = (Vec<&'a Moment>, Vec<Moment>);

/// The moments, and the same with each node's cues taken from a little earlier or later.
///
/// Fans of rays cross in many places under any aims. What a guess scores on the jumbled moments is owed to that.
fn with_jumbled<'a>(moments: Vec<&'a Moment>, nodes: &[usize]) -> Jury<'a> {
    let count = moments.len() as isize;
    let jumble = |index: isize| {
        let own = |(&node, steps): (&usize, isize)| {
            let moment = moments[(index + steps * (count / 10).max(1)).rem_euclid(count) as usize];
            moment.cues[moment.of(node)].iter().copied()
        };
        Moment::new(nodes.iter().zip(OUT_OF_STEP).flat_map(own).collect())
    };
    let jumbled = (0..count).filter_map(jumble).collect();
    (moments, jumbled)
}

struct Trial {
    guess: Guess,
    /// What it scores on the real moments, less `chance`, which is what it scores on the jumbled ones.
    score: f64,
    chance: f64,
    spread: Option<Spread>,
}

impl Trial {
    fn improve(&mut self, network: &Network, (moments, jumbled): &Jury, slack_deg: f64) {
        let guess = &mut self.guess;
        guess.slack = Slack::of_aims(slack_deg);
        let mut sounds = telling_sounds(Model { network, guess }, moments);
        self.spread = adjust(network, guess, &mut sounds, 5).map(|spread| spread());
        let model = Model { network, guess };
        let score = |moment: &Moment| -> f64 {
            let telling = sounds_of(model, moment).into_iter().filter(|sound| model.surplus(sound) > 0);
            telling.map(|sound| sound.score.max(0.0)).sum()
        };
        self.chance = jumbled.iter().map(score).sum();
        self.score = moments.iter().map(|moment| score(moment)).sum::<f64>() - self.chance;
    }

    fn mirrors(&self) -> usize {
        self.guess.poses.iter().filter(|pose| pose.aim.is_some_and(|aim| aim.mirrored)).count()
    }

    fn is_crowded(&self) -> bool {
        self.chance > CROWDED * self.score
    }

    fn lead(&self) -> f64 {
        LEAD.0 + LEAD.1 * self.score
    }

    /// Arrays that are all mirrored have one mistake in common, so they cost no more than two.
    fn merit(&self) -> f64 {
        self.score - self.mirrors().min(2) as f64 * self.lead()
    }

    fn agrees(&self, other: &Self, node: usize, tolerance_rad: f64) -> bool {
        let aims = self.guess.poses[node].aim.zip(other.guess.poses[node].aim);
        aims.is_some_and(|(a, b)| a.mirrored == b.mirrored && wrap_rad(a.turn_rad - b.turn_rad).abs() < tolerance_rad)
    }
}

/// The best distinct guesses that come of taking the first two of `nodes` as the pair, the best first.
fn trials(network: &Network, nodes: &[usize], judging: &Jury) -> Vec<Trial> {
    let voting = most_varied(&judging.0, VOTING_MOMENTS, |node| nodes[..2].contains(&node));
    let trial = |aims: Vec<Aim>| {
        let mut guess = Guess::blank(network);
        let is_linear = |node| voting.iter().flat_map(|moment| moment.rays(node)).all(|ray| ray.axis_rad.is_some());
        for (&node, aim) in nodes.iter().zip(aims) {
            // A mirrored line is the same line, turned.
            let axis_rad = voting.iter().find_map(|moment| moment.rays(node).next()?.axis_rad);
            let plain = axis_rad.filter(|_| aim.mirrored && is_linear(node));
            let plain = plain.map(|axis_rad| Aim { turn_rad: aim.turn_rad - 2.0 * axis_rad, mirrored: false });
            guess.poses[node].aim = plain.or(Some(aim));
        }
        Trial { guess, score: 0.0, chance: 0.0, spread: None }
    };
    let mut trials: Vec<Trial> = starts(network, nodes, &voting).into_iter().map(trial).collect();
    let voting = with_jumbled(voting.clone(), nodes);
    for (round, (slack_deg, kept)) in ROUNDS.into_iter().enumerate() {
        let mut distinct: Vec<Trial> = Vec::new();
        for trial in trials {
            let is_same = |other: &Trial| nodes.iter().all(|&node| trial.agrees(other, node, 0.03));
            if distinct.len() < kept && !distinct.iter().any(is_same) {
                distinct.push(trial);
            }
        }
        trials = distinct;
        trials
            .par_iter_mut()
            .for_each(|trial| trial.improve(network, if round < 2 { &voting } else { judging }, slack_deg));
        trials.sort_by(|a, b| b.merit().total_cmp(&a.merit()));
    }
    trials
}

/// A few aims to build on.
pub(crate) struct Start {
    pub aims: Vec<(usize, Aim)>,
    /// Unless this many of them hold up, none is to be believed.
    pub needed: usize,
}

/// The aims that the sounds decide among `nodes`, if there are enough. The first two nodes are tried as the pair.
pub(crate) fn first_aims(network: &Network, moments: &[&Moment], nodes: &[usize]) -> Option<Start> {
    let is_heard = |moment: &&Moment| nodes.iter().filter(|&&node| moment.rays(node).next().is_some()).count() > 2;
    let heard: Vec<&Moment> = moments.iter().copied().filter(is_heard).collect();
    let judging = with_jumbled(most_varied(&heard, JUDGING_MOMENTS, |node| nodes.contains(&node)), nodes);
    let mut all = trials(network, nodes, &judging);
    if all.first()?.is_crowded() {
        // The vote may have missed the truth, so another pair gives a second opinion.
        all.extend(trials(network, &[&nodes[2..], &nodes[..2]].concat(), &judging));
        all.sort_by(|a, b| b.merit().total_cmp(&a.merit()));
    }
    let (best, others) = all.split_first()?;
    let spread = best.spread.as_ref().filter(|_| best.score > 2.0 * best.lead())?;
    let is_rival = |other: &&Trial| other.merit() > best.merit() - 0.9 * best.lead();
    let decided = |&node: &usize| {
        let sigma_rad = spread.turn_sigma_rad(node);
        let tolerance_rad = FIRM_RAD.max(4.0 * sigma_rad);
        let is_sure = others.iter().filter(is_rival).all(|rival| best.agrees(rival, node, tolerance_rad));
        Some((node, best.guess.poses[node].aim.filter(|_| is_sure && sigma_rad < FIRM_RAD)?))
    };
    // Three nodes are easily fooled by a crowd or a mirror, so a fourth must agree if there is one.
    let needed = if best.is_crowded() || best.mirrors() > 0 { nodes.len().clamp(3, 4) } else { 3 };
    Some(Start { aims: nodes.iter().filter_map(decided).collect(), needed }).filter(|start| start.aims.len() >= needed)
}
