//! Finds the directions in one block of spectra.
//!
//! Every method is the same loop. `cells` are taken from the block and weighed against the noise `floor`. A direction
//! is proposed, by a `poll` of the cells over a grid of waves or by the delays of `pairs`. It is moved off the grid
//! by `refine`, it claims the cells that it explains, and the rest propose the next.

mod ballot;
mod cells;
mod diffuse;
mod floor;
mod pairs;
mod poll;
mod refine;
mod subspace;

use fearless_simd::{Level, dispatch, prelude::*};

use self::ballot::{Ballot, misfit, pooled};
use self::cells::{Cells, Heard};
use self::diffuse::DiffuseNoise;
use self::floor::Floor;
use self::pairs::Pairs;
use self::poll::{Baseline, Poll};
use self::refine::{Refined, Refiner};
use crate::geometry::{Geometry, Vector};
use crate::health::Member;
use crate::lanes::{Lanes, TINY, splat};
use crate::settings::Method;
use crate::spectrum::{Block, MAX_FRAMES};
use crate::steering::{SLOTS, Steering};

/// The most candidates from one block: four sources, and an echo that outvotes the weakest.
const MAX_CANDIDATES: usize = 5;
/// A source claims all of a cell that it explains nearly as well as the best wave does.
const CLAIM: f32 = 1.2;
/// Peaks weaker than this, or than this share of the strongest, are not worth refining.
const LEAST_EVIDENCE: f32 = 0.03;
const LEAST_EVIDENCE_SHARE: f32 = 0.02;
/// A candidate with this much evidence is no fluke: it is kept out of the floor, and keeps the search awake.
const REAL_EVIDENCE: f32 = 0.2;
/// While nothing stands above the floor, one block in this many is searched, for a source that crept in.
const DOZING_BLOCKS: u32 = 5;
/// The frames that one bang touches.
const BANG_FRAMES: usize = 4;
/// The evidence of a bang and its dying tail, over that of those frames.
const WITH_TAIL: f64 = 1.1;
/// A weaker candidate takes a cell's power from a stronger one only with a misfit this much smaller.
const TAKEOVER: f32 = 0.6;
/// A cell's power counts towards a level in full from this fit up. Wind and other sources fit worse.
const OWNED_FIT: f32 = 0.7;
/// Without a poll, every cell is taken to have this fit to its best wave.
const USUAL_BEST_FIT: f32 = 0.85;
/// Among the cells that a fluke left, noise is no longer even, and would seem stronger than the fluke. So a
/// candidate has at most this many times the evidence of any before it.
const RECOUNT_SLACK: f64 = 1.5;
/// A block is crowded if subspaces hold this share of its weight. Slownesses this near a candidate are then its own.
const CROWDED_SHARE: f32 = 0.3;
const TAKEN: f64 = 0.15;
/// Blocks of made-up noise that a poll's bias is learned from.
const REHEARSALS: usize = 10;

/// A direction found in one block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub slowness: Vector,
    /// The error of the slowness along the array's longest axis.
    pub sigma: f64,
    /// How far its votes stand above those of other directions.
    pub evidence: f64,
    /// The part of the evidence that came from outside its strongest moment: none for a bang.
    pub lasting: f64,
    /// How badly the cells that voted for it fit it: near 0 in free air, and more with reverberation or noise.
    pub murk: f64,
    /// Its mean square at a microphone.
    pub power: f64,
    /// How long before the end of the block it was heard, on average.
    pub age_s: f64,
}

enum Proposer {
    Poll(Poll),
    Pairs(Pairs),
}

/// The direction finder for one set of microphones.
pub(crate) struct Finder {
    level: Level,
    method: Method,
    steering: Steering,
    floor: Floor,
    cells: Cells,
    baseline: Baseline,
    proposer: Proposer,
    refiner: Refiner,
    /// By cell: the candidate that it belongs to, and their fit.
    owner: Vec<Lanes>,
    owner_fit: Vec<Lanes>,
    /// By tile: how well diffuse noise fits the wave that suits it best.
    chance_fit: Vec<Lanes>,
    /// How many more quiet blocks may go unsearched.
    dozing: u32,
    candidates: Vec<Candidate>,
}

/// The factor that brings a method's evidence to the scale of the default's, which the follower expects.
fn evidence_scale(method: Method) -> f32 {
    match method {
        Method::Vote | Method::Music => 1.0,
        Method::Srp | Method::Gcc => 0.3,
        Method::Das => 2.0,
    }
}

impl Finder {
    pub(crate) fn new(geometry: Geometry, method: Method, block: &Block) -> Self {
        let level = Level::new();
        let mut steering = Steering::new(geometry, block.bin_hz, method == Method::Vote);
        let cells = Cells::new(method, &steering);
        let count = cells.weight.len();
        let per_cell = |value: f32| vec![Lanes([value; _]); count];
        let mut baseline = Baseline { least: per_cell(1.0 - USUAL_BEST_FIT), mean: per_cell(0.0) };
        let proposer = if method == Method::Gcc {
            for (means, diffuse) in baseline.mean.chunks_mut(cells.slots).zip(&steering.diffuse_fit) {
                means.fill(*diffuse);
            }
            Proposer::Pairs(Pairs::new(&steering.geometry, block.bin_hz))
        } else {
            Proposer::Poll(dispatch!(level, simd => Poll::new(simd, &mut steering, &cells)))
        };
        let mut finder = Self {
            level,
            method,
            floor: Floor::new(steering.tiles),
            baseline,
            proposer,
            refiner: Refiner::new(method, &steering, &cells),
            owner: per_cell(0.0),
            owner_fit: per_cell(0.0),
            chance_fit: steering.diffuse_fit.clone(),
            dozing: 0,
            candidates: Vec::with_capacity(MAX_CANDIDATES),
            cells,
            steering,
        };
        finder.rehearse(block);
        finder
    }

    /// Learns what diffuse noise votes for, from made-up blocks of it.
    ///
    /// At low frequencies it looks like a source overhead, or broadside to a line. And a wave with few neighbours on
    /// the grid is the best of more cells. Left in, either would be a phantom that never fades.
    fn rehearse(&mut self, like: &Block) {
        let Proposer::Poll(poll) = &mut self.proposer else { return };
        let (mut noise, mut floor) = (DiffuseNoise::new(&self.steering, like), Floor::new(self.steering.tiles));
        let members: Vec<_> =
            (0..self.steering.microphones).map(|microphone| Member { microphone, gain: 1.0 }).collect();
        self.chance_fit.fill(Lanes::default());
        for _ in 0..REHEARSALS {
            let block = noise.next_block(self.level);
            floor.measure(self.level, block, &members, &self.steering);
            self.cells.choose(self.level, Heard { block, members: &members, floor: &floor, steering: &self.steering });
            poll.hold(self.level, self.method, &mut self.steering, &mut self.cells, &mut self.baseline);
            dispatch!(self.level, simd => {
                poll.rehearse(simd, &self.cells, &self.baseline);
                let share = 1.0 / (REHEARSALS * self.cells.slots) as f32;
                for (cell, least) in self.baseline.least.iter().enumerate() {
                    let sum = &mut self.chance_fit[cell / self.cells.slots];
                    sum.set(sum.get(simd) + (-least.get(simd) + 1.0) * share);
                }
            });
        }
        poll.settle_bias();
        // The first real block must not be measured against made-up noise.
        self.cells = Cells::new(self.method, &self.steering);
    }

    pub(crate) fn geometry(&self) -> &Geometry {
        &self.steering.geometry
    }

    /// What the last search found, strongest first.
    pub(crate) fn candidates(&self) -> &[Candidate] {
        &self.candidates
    }

    /// `members` are the microphones of its geometry, in the same order.
    pub(crate) fn search(&mut self, block: &Block, members: &[Member]) {
        self.candidates.clear();
        if block.frames < SLOTS {
            return;
        }
        self.owner_fit.fill(Lanes::default());
        let stirred = self.floor.measure(self.level, block, members, &self.steering);
        self.floor.judge_steadiness();
        if (stirred || self.dozing == 0) && !self.floor.is_silent(&self.steering) {
            let heard = Heard { block, members, floor: &self.floor, steering: &self.steering };
            self.cells.choose(self.level, heard);
            dispatch!(self.level, simd => self.find_candidates(simd, block));
            let is_real = |candidate: &Candidate| candidate.evidence > REAL_EVIDENCE.into();
            self.dozing = if self.candidates.iter().any(is_real) { 0 } else { DOZING_BLOCKS - 1 };
        } else {
            dispatch!(self.level, simd => self.cells.skip(simd, &self.floor));
            self.dozing = self.dozing.saturating_sub(1);
        }
        dispatch!(self.level, simd => self.share_out_power(simd));
    }

    #[inline(always)]
    fn find_candidates<S: Simd>(&mut self, simd: S, block: &Block) {
        if let Proposer::Poll(poll) = &mut self.proposer {
            poll.hold(self.level, self.method, &mut self.steering, &mut self.cells, &mut self.baseline);
            poll.count(simd, &self.cells, &self.baseline);
        }
        let (scale, mut least, mut most) = (evidence_scale(self.method), LEAST_EVIDENCE, f64::INFINITY);
        // A source's claim on a subspace takes as much from its neighbours' votes as from its own. So it would be
        // found again, and they would seem to be its aliases.
        let is_crowded = self.cells.pooled_share(simd) > CROWDED_SHARE;
        for _ in 0..MAX_CANDIDATES {
            let is_open = |slowness: Vector| {
                !is_crowded || self.candidates.iter().all(|found| (found.slowness - slowness).xy().norm() > TAKEN)
            };
            let (wave, start) = match &mut self.proposer {
                Proposer::Poll(poll) => match poll.leader(is_open) {
                    (wave, lead) if lead * scale >= least => (wave, poll.slowness(wave)),
                    _ => break,
                },
                Proposer::Pairs(pairs) => (0, pairs.locate(simd, &self.steering, &self.cells)),
            };
            let refined = self.refiner.refine(simd, &mut self.steering, &self.cells, &self.baseline.least, start);
            let is_new = is_open(refined.slowness);
            let mut candidate = self.claim(simd, refined, block);
            candidate.evidence = candidate.evidence.min(most);
            most = most.min(RECOUNT_SLACK * candidate.evidence);
            if let Proposer::Poll(poll) = &mut self.proposer {
                poll.count(simd, &self.cells, &self.baseline);
                if !is_new || !is_crowded && poll.is_aliased(&self.steering.geometry, wave, refined.wavenumber) {
                    continue;
                }
            }
            if candidate.evidence < least.into() {
                break;
            }
            least = least.max(LEAST_EVIDENCE_SHARE * candidate.evidence as f32);
            self.take_cells(simd);
            self.candidates.push(candidate);
        }
    }

    /// Counts the evidence for the refined wave, and takes the weight from the cells that it explains.
    #[inline(always)]
    fn claim<S: Simd>(&mut self, simd: S, refined: Refined, block: &Block) -> Candidate {
        let zero = splat(simd, 0.0);
        let (mut by_frame, mut support, mut moment) = ([zero; MAX_FRAMES], zero, zero);
        let bias = match &self.proposer {
            Proposer::Poll(poll) => poll.bias_near(refined.slowness),
            Proposer::Pairs(_) => &[],
        };
        let (mut murk, slots) = (zero, self.cells.slots);
        for cell in 0..self.cells.weight.len() {
            let (fits, pool) = (&self.refiner.fits.as_chunks().0[cell / SLOTS], self.cells.pool(cell / SLOTS));
            let ballot = Ballot::new(simd, self.method, pool, fits, cell % SLOTS, &self.baseline.least[cell]);
            let (weight, frame) = (self.cells.weight[cell].get(simd), self.cells.frame[cell].get(simd));
            let lead =
                weight * (ballot.vote - self.baseline.mean[cell].get(simd) - *bias.get(cell / slots).unwrap_or(&0.0));
            murk += lead.max(0.0) * ballot.misfit;
            let nearest = frame.round_ties_even();
            for (index, sum) in by_frame.iter_mut().enumerate() {
                *sum += nearest.simd_eq(index as f32).select(lead, zero);
            }
            (support, moment) = (support + lead.max(0.0), lead.max(0.0).mul_add(frame, moment));
            self.cells.weight[cell].set(weight - weight * (ballot.nearness * CLAIM).min(1.0) * ballot.share);
        }
        let mut leads = [0.0; MAX_FRAMES];
        for (lead, sum) in leads.iter_mut().zip(by_frame) {
            *lead = f64::from(sum.reduce_sum() * evidence_scale(self.method));
        }
        let evidence: f64 = leads.iter().sum();
        let bang = leads.windows(BANG_FRAMES).map(|moment| moment.iter().sum()).fold(0.0, f64::max);
        let frame = moment.reduce_sum() / (support.reduce_sum() + TINY);
        Candidate {
            slowness: refined.slowness,
            sigma: refined.sigma,
            evidence,
            lasting: (evidence - WITH_TAIL * bang).max(0.0),
            murk: (murk.reduce_sum() / (support.reduce_sum() + TINY)).into(),
            power: 0.0,
            age_s: (block.frames as f64 - f64::from(frame)) * block.hop_s,
        }
    }

    /// Gives the next candidate the cells that the refined wave fits clearly better than their owners do.
    #[inline(always)]
    fn take_cells<S: Simd>(&mut self, simd: S) {
        let index = splat(simd, self.candidates.len() as f32);
        for ((owner, owner_fit), fit) in self.owner.iter_mut().zip(&mut self.owner_fit).zip(&self.refiner.fits) {
            let (old, new) = (owner_fit.get(simd), fit.get(simd));
            let taken = misfit(new).simd_lt(misfit(old) * TAKEOVER) | old.simd_eq(0.0);
            owner.set(taken.select(index, owner.get(simd)));
            owner_fit.set(taken.select(new, old));
        }
    }

    /// Shares each cell's power between the candidate that owns it and the floor.
    #[inline(always)]
    fn share_out_power<S: Simd>(&mut self, simd: S) {
        let (zero, slots) = (splat(simd, 0.0), self.cells.slots);
        let mut powers = [zero; MAX_CANDIDATES];
        // A wave fits noise by chance, by one part in as many as there are microphones.
        let chance = 1.0 / self.steering.microphones as f32;
        for tile in 0..self.steering.tiles {
            let in_band = self.steering.wavenumber[tile].get(simd).simd_gt(0.0);
            let (mut explained, by_chance) = (zero, self.chance_fit[tile].get(simd));
            for cell in tile * slots..(tile + 1) * slots {
                let (fit, power) = (self.owner_fit[cell].get(simd), self.cells.power[cell].get(simd));
                let share = (fit - chance) * (1.0 / (1.0 - chance));
                let clean = (share * (1.0 / OWNED_FIT)).clamp(0.0, 1.0);
                let own = in_band.select(
                    power * clean * clean * self.floor.clearance(simd, tile, power * slots as f32 + TINY),
                    zero,
                );
                let fits = &self.owner_fit.as_chunks().0[cell / SLOTS];
                let fit = pooled(simd, self.cells.pool(cell / SLOTS), fits, cell % SLOTS).min(1.0);
                for (index, (candidate, sum)) in self.candidates.iter().zip(&mut powers).enumerate() {
                    let owned = self.owner[cell].get(simd).simd_eq(index as f32);
                    *sum += owned.select(own, zero);
                    if candidate.evidence > REAL_EVIDENCE.into() {
                        explained += owned.select(power * (fit - by_chance) / (-by_chance + 1.0), zero);
                    }
                }
            }
            let unexplained = (-explained / self.floor.mean_power(simd, tile) + 1.0).clamp(0.001, 1.0);
            self.floor.learn(simd, tile, unexplained);
        }
        for (candidate, power) in self.candidates.iter_mut().zip(powers) {
            candidate.power = power.reduce_sum().into();
        }
    }
}
