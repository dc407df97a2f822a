//! The position and the ellipse of one sound, given its arrivals, or nothing if they do not decide a point.

use nalgebra::Matrix3;

use crate::Point;
use crate::arrival::{Arrival, Source, USUAL_ROUGHNESS, median, redundancy};
use crate::fit::{Fit, Problem};
use crate::gather::World;
use crate::incidents::Candidate;
use crate::layout::Ground;
use crate::search::log_source_rate;
use crate::seeds;
use crate::weather::{Air, Medium};

/// The roughnesses that a site may have, from a laboratory to a cluttered room, and how common each is.
const ROUGHNESSES: [(f64, f64); 6] =
    [(0.0001, 0.04), (0.0003, 0.04), (0.001, 0.07), (0.003, 0.2), (USUAL_ROUGHNESS, 0.5), (0.025, 0.15)];
/// Two of them, by index.
const USUAL: usize = 4;
const FINE: usize = 2;
/// With more arrivals than this, the others outvote one that is off.
const FEW: usize = 8;
/// The chance that a sound's paths are not as rough as those of the sounds before it.
const CHANGE: f64 = 0.05;
/// Seeds come from this many of the first arrivals, and at most so many of them are fitted.
const SEED_ARRIVALS: usize = 6;
const FITTED_SEEDS: usize = 6;
/// Another answer widens the ellipse if its odds against the best are at least these.
const RIVAL_ODDS: f64 = 0.05;
/// A source this many sigmas of height below the nodes is a quarter as likely as one above them.
const BURIED_SIGMAS: f64 = 0.4;
/// The odds that a source is far above the nodes, as on a roof or in the air, and then its height and the sigma of that
/// in spacings.
const ALOFT_ODDS: f64 = 0.02;
const ALOFT_SPACINGS: (f64, f64) = (0.4, 0.25);
/// An ellipse whose long sigma exceeds this share of the distance to the nodes is a direction, not a point.
const MAX_BLUR: f64 = 0.3;

/// One more hypothesis follows the roughnesses: that the clocks are not synchronised at all. This is its chance.
const LOOSE: usize = ROUGHNESSES.len();
const LOOSE_SHARE: f64 = 0.15;

type PerRoughness = [f64; LOOSE + 1];

fn usual_share(index: usize) -> f64 {
    ROUGHNESSES.get(index).map_or(LOOSE_SHARE, |(_, share)| share * (1.0 - LOOSE_SHARE))
}

/// The probability of each roughness, learnt from the sounds so far.
pub(crate) struct Roughness(PerRoughness);

impl Default for Roughness {
    fn default() -> Self {
        Self(std::array::from_fn(usual_share))
    }
}

impl Roughness {
    fn given(&self, likelihoods: &PerRoughness) -> PerRoughness {
        let products: PerRoughness = std::array::from_fn(|index| self.0[index] * likelihoods[index]);
        products.map(|product| product / products.iter().sum::<f64>())
    }

    pub(crate) fn learn(&mut self, placement: &Placement) {
        let learnt = self.given(&placement.likelihoods);
        self.0 = std::array::from_fn(|index| (1.0 - CHANGE) * learnt[index] + CHANGE * usual_share(index));
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub fit: Fit,
    /// The best answer alone. Between it and a rival, where `fit` may lie, the arrivals agree with nothing.
    pub best: Fit,
    /// The likeliest.
    pub roughness: f64,
    likelihoods: PerRoughness,
    /// Over all roughnesses.
    log_evidence: f64,
}

/// `start` is where the search found the sound, and `known` are the places of the sounds before it.
pub(crate) fn place(
    world: &World,
    arrivals: &[Arrival],
    start: Option<&Source>,
    known: &[&Candidate],
) -> Option<Placement> {
    let medium = &world.sounding.medium(&world.medium, world.now);
    let fits = distinct_fits(world, medium, arrivals, start, known);
    let (best_score, best, ground) = fits.first()?;
    if redundancy(arrivals, ground.free_axes) < 0 {
        return None;
    }
    let mut placement = over_roughness(world, medium, arrivals, best, ground)?;
    let tight = 1.0 - world.roughness.given(&placement.likelihoods)[LOOSE];
    let rivals = fits[1..].iter().map(|(score, fit, _)| (fit, tight * (score - best_score).exp()));
    let modes: Vec<_> =
        [(&placement.fit, 1.0)].into_iter().chain(rivals.filter(|(_, odds)| *odds > RIVAL_ODDS)).collect();
    placement.fit = blend(&modes);
    if let Some(high) = aloft(world, medium, arrivals, best, ground) {
        let odds = ALOFT_ODDS * (high.log_evidence - placement.log_evidence).min(50.0).exp();
        if odds > RIVAL_ODDS {
            let fit = blend(&[(&placement.fit, 1.0), (&high.fit, odds)]);
            placement = Placement { fit, ..if odds > 1.0 { high } else { placement } };
        }
    }
    let Fit { source, covariance_m2, .. } = &placement.fit;
    let mut ranges_m: Vec<f64> = arrivals.iter().map(|arrival| source.path(&arrival.ear).0).collect();
    let on_ground_m2 = ground.axes.tr_mul(covariance_m2) * ground.axes;
    let long_m = on_ground_m2.fixed_view::<2, 2>(0, 0).symmetric_eigenvalues().max().sqrt();
    let blur = if redundancy(arrivals, ground.free_axes) > 0 { MAX_BLUR } else { MAX_BLUR / 3.0 };
    (long_m < blur * median(&mut ranges_m)?).then_some(placement)
}

/// The sound as if it came from far above `level`. On a rough site that looks like one more detour, so it is judged at
/// every roughness. It takes two measurements to spare.
fn aloft(world: &World, medium: &Medium, arrivals: &[Arrival], level: &Fit, ground: &Ground) -> Option<Placement> {
    if medium.solid || redundancy(arrivals, ground.free_axes) < 2 {
        return None;
    }
    let mut ground = *ground;
    ground.origin_m.z += ALOFT_SPACINGS.0 * ground.spacing_m;
    ground.sigma_m.z = ALOFT_SPACINGS.1 * ground.spacing_m;
    let seed =
        seeds::at(level.source.position_m.xy().push(ground.origin_m.z), &arrivals[arrivals.len() / 2], medium.air);
    let fit = Problem::new(arrivals, &ground, medium).solve(&seed)?;
    over_roughness(world, medium, arrivals, &fit, &ground)
}

/// The local optima, best first, each with its log odds.
fn distinct_fits(
    world: &World,
    medium: &Medium,
    arrivals: &[Arrival],
    start: Option<&Source>,
    known: &[&Candidate],
) -> Vec<(f64, Fit, Ground)> {
    let Some(first) = arrivals.first() else { return Vec::new() };
    let ground_at = |source: &Source| world.ground(source, world.layout.nearest(&source.position_m, first.ear.node));
    let home = world.layout.ground(&first.ear.node_m, first.ear.node, world.medium.solid);
    let few = &arrivals[..arrivals.len().min(SEED_ARRIVALS)];
    let seeds = (0..few.len()).flat_map(|index| seeds::around(&few[index], &few[index + 1..], &home, medium.air));
    let mut ranked: Vec<_> = seeds.map(|seed| (agreement(arrivals, &seed), seed)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));

    let mut fits: Vec<(f64, Fit, Ground)> = Vec::new();
    let add = |fits: &mut Vec<(f64, Fit, Ground)>, seed: &Source| {
        let ground = ground_at(seed);
        let problem = Problem::new(arrivals, &ground, medium);
        if let Some(fit) = problem.solve(seed) {
            let there = ground_at(&fit.source);
            let log_prior = log_source_rate(&fit, arrivals, &there, known)
                + if medium.solid { 0.0 } else { log_unburied(&fit, &there) };
            fits.push((fit.log_evidence() + log_prior, fit, ground));
            fits.sort_by(|a, b| b.0.total_cmp(&a.0));
        }
    };
    let mut tried: Vec<Source> = Vec::new();
    for seed in start.into_iter().chain(ranked.iter().map(|(_, seed)| seed)) {
        let apart = |other: &Source| (other.position_m - seed.position_m).norm() > 0.05 * home.spacing_m;
        if tried.len() < FITTED_SEEDS && tried.iter().all(apart) {
            tried.push(*seed);
            add(&mut fits, seed);
        }
    }
    // From the nodes' own level, times give a fit no reason to rise.
    if let Some((_, best, ground)) = fits.first() {
        let raised_m = best.source.position_m + ground.axes.column(2) * (1.5 * ground.sigma_m.z);
        let raised = seeds::at(raised_m, &arrivals[arrivals.len() / 2], best.source.air);
        add(&mut fits, &raised);
    }
    let mut distinct: Vec<(f64, Fit, Ground)> = Vec::new();
    for found in fits {
        if distinct.iter().all(|(_, kept, _)| kept.sigmas_squared(&found.1.source.position_m, &Matrix3::zeros()) > 1.0)
        {
            distinct.push(found);
        }
    }
    distinct
}

/// Times fit a source below the nodes as well as its mirror image above them, but the ground is in the way.
fn log_unburied(fit: &Fit, ground: &Ground) -> f64 {
    let depth = (ground.origin_m.z - fit.source.position_m.z).max(0.0) / (BURIED_SIGMAS * ground.sigma_m.z);
    -2.0 * (depth * depth).ln_1p()
}

/// The log density of the arrivals, given a source.
fn agreement(arrivals: &[Arrival], source: &Source) -> f64 {
    let log_density = |arrival: &Arrival| {
        let time = arrival.time_misfit(arrival.lateness_s(source), arrival.sigma_s(source, USUAL_ROUGHNESS));
        let directions = arrival.direction_misfits(&arrival.apparent_m(source, source.path(&arrival.ear).1));
        directions.iter().flatten().fold(time.density, |density, misfit| density * misfit.density).ln()
    };
    arrivals.iter().map(log_density).sum()
}

/// Fits again at each roughness, and averages the fits by how well each explains the arrivals.
fn over_roughness(
    world: &World,
    medium: &Medium,
    arrivals: &[Arrival],
    usual: &Fit,
    ground: &Ground,
) -> Option<Placement> {
    let mut fits = vec![usual.clone(); ROUGHNESSES.len()];
    for index in (0..USUAL).rev().chain(USUAL + 1..ROUGHNESSES.len()) {
        let from = &fits[if index < USUAL { index + 1 } else { index - 1 }];
        let problem = Problem { roughness: ROUGHNESSES[index].0, ..Problem::new(arrivals, ground, medium) };
        let mut fit = problem.solve(&from.source).unwrap_or_else(|| from.clone());
        // Among few nodes, one time that is off drags the fit so far that it hides itself. Try doing without each.
        for odd in (0..arrivals.len()).filter(|_| index == FINE && arrivals.len() <= FEW) {
            let mut others = arrivals.to_vec();
            others[odd].doubt = 1.0;
            let start = Problem { arrivals: &others, ..problem }.solve(&usual.source);
            fit = start
                .and_then(|start| problem.solve(&start.source))
                .filter(|other| other.log_evidence() > fit.log_evidence())
                .unwrap_or(fit);
        }
        fits[index] = fit;
    }
    // Only directions can show that no clock is right, and place a sound if so.
    let loosened: Vec<_> = arrivals.iter().map(|arrival| Arrival { doubt: 1.0, ..*arrival }).collect();
    let sights =
        arrivals.iter().filter(|arrival| arrival.reading.sight.is_some() && arrival.ear.wall.is_none()).count();
    fits.extend((sights > 2).then(|| Problem::new(&loosened, ground, medium).solve(&usual.source)).flatten());
    let top = fits.iter().map(Fit::log_evidence).fold(f64::MIN, f64::max);
    let likelihoods: PerRoughness =
        std::array::from_fn(|index| fits.get(index).map_or(0.0, |fit| (fit.log_evidence() - top).exp()));
    let shares = world.roughness.given(&likelihoods);
    let likeliest = (0..fits.len()).max_by(|&a, &b| shares[a].total_cmp(&shares[b]))?;
    let fit = blend(&fits.iter().zip(shares).collect::<Vec<_>>());
    Some(Placement {
        best: fit.clone(),
        fit,
        roughness: ROUGHNESSES.get(likeliest).map_or(USUAL_ROUGHNESS, |(roughness, _)| *roughness),
        likelihoods,
        log_evidence: top + likelihoods.iter().zip(world.roughness.0).map(|(own, share)| own * share).sum::<f64>().ln(),
    })
}

/// The mean and the spread of one or more weighted fits.
fn blend(fits: &[(&Fit, f64)]) -> Fit {
    let total: f64 = fits.iter().map(|(_, weight)| weight).sum();
    let shares = || fits.iter().map(|&(fit, weight)| (fit, weight / total));
    let first = fits[0].0;
    let position_m: Point = shares().map(|(fit, share)| fit.source.position_m * share).sum();
    let time = first
        .source
        .time
        .plus_seconds(shares().map(|(fit, share)| fit.source.time.seconds_since(first.source.time) * share).sum());
    let air = Air::from_values(shares().map(|(fit, share)| fit.source.air.values() * share).sum());
    let air_spread = |(fit, share): (&Fit, f64)| {
        let offset = fit.source.air.values() - air.values();
        (fit.air_covariance + offset * offset.transpose()) * share
    };
    let spread_m2 = |(fit, share): (&Fit, f64)| {
        let offset_m = fit.source.position_m - position_m;
        (fit.covariance_m2 + offset_m * offset_m.transpose()) * share
    };
    let spread_s2 =
        |(fit, share): (&Fit, f64)| (fit.time_sigma_s.powi(2) + fit.source.time.seconds_since(time).powi(2)) * share;
    Fit {
        source: Source { position_m, time, air },
        covariance_m2: shares().map(spread_m2).sum(),
        shared_m2: shares().map(|(fit, share)| fit.shared_m2 * share).sum(),
        air_covariance: shares().map(air_spread).sum(),
        time_sigma_s: shares().map(spread_s2).sum::<f64>().sqrt(),
        ..*first
    }
}
