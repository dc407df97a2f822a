//! Improves a guess: aims, clocks, gains, rough positions, the air and the places of all sounds, together.

use nalgebra::DMatrix;

use crate::equations::{Equation, Equations};
use crate::network::{Guess, Network};
use crate::sound::{Kind, Model, Sound};
use crate::{Point, median};

/// An aim that no sound decides is left with this sigma, and one step turns none by more than the second number.
const VAGUE_RAD: f64 = 1.0;
const MOST_TURN_RAD: f64 = 0.3;
/// The same for a clock, in crossing times.
const VAGUE_CROSSINGS: f64 = 3.0;
/// Most gains are within this of the others, but any is possible.
const GAIN_SIGMA_DB: f64 = 4.0;
/// How far the fall of level may be from that of free space: for each tenfold range, and for each metre.
const SPREADING_SIGMA_DB: f64 = 3.0;
const ABSORPTION_SIGMA_DB: f64 = 0.005;
/// The first unknowns are the air's three, and then these two.
const CARRY: [usize; 2] = [3, 4];
/// The median size of a normal error, in sigmas.
const MEDIAN_SIGMAS: f64 = 0.6745;
/// Errors are never taken to be less than the first multiple of the stated ones, nor more than the second.
const ERROR_SCALES: (f64, f64) = (1.0, 5.0);

/// Where one node's unknowns are among all.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unknowns {
    pub turn: Option<usize>,
    pub clock: Option<usize>,
    pub gain: Option<usize>,
    pub position: Option<[usize; 2]>,
}

/// How well an adjusted guess is known.
pub(crate) struct Spread {
    pub unknowns: Vec<Unknowns>,
    pub covariance: DMatrix<f64>,
}

impl Spread {
    pub(crate) fn sigma(&self, index: usize) -> f64 {
        self.covariance[(index, index)].sqrt()
    }

    pub(crate) fn turn_sigma_rad(&self, node: usize) -> f64 {
        self.unknowns[node].turn.map_or(VAGUE_RAD, |index| self.sigma(index))
    }
}

fn number_unknowns(Model { network, guess }: Model) -> (Vec<Unknowns>, usize) {
    let mut count = CARRY[1] + 1;
    let mut next = || {
        count += 1;
        count - 1
    };
    let unknowns = (guess.poses.iter().zip(&network.position_sigmas_m))
        .map(|(pose, &sigma_m)| Unknowns {
            turn: pose.aim.map(|_| next()),
            clock: pose.clock_s.filter(|_| !pose.clock_is_held).map(|_| next()),
            gain: pose.is_used().then(&mut next),
            position: (sigma_m > 0.0 && pose.is_used()).then(|| [next(), next()]),
        })
        .collect();
    (unknowns, count)
}

fn linearise(model: Model, sounds: &[Sound], unknowns: &[Unknowns], count: usize) -> Equations {
    let Model { network, guess } = model;
    let mut all = Equations::new(count);
    (0..3)
        .for_each(|part| all.believe(part, network.air_mps[part] - guess.air_mps[part], network.air_sigmas_mps[part]));
    all.believe(CARRY[0], -guess.carry_db[0], SPREADING_SIGMA_DB);
    all.believe(CARRY[1], -guess.carry_db[1], ABSORPTION_SIGMA_DB * network.spacing_m);
    for (node, own) in unknowns.iter().enumerate() {
        let pose = &guess.poses[node];
        own.turn.inspect(|&index| all.believe(index, 0.0, VAGUE_RAD));
        own.gain.inspect(|&index| all.believe(index, -pose.gain_db, GAIN_SIGMA_DB.hypot(pose.gain_db)));
        if let Some((index, clock_s)) = own.clock.zip(pose.clock_s) {
            all.believe(index, -clock_s, VAGUE_CROSSINGS * network.crossing_s());
        }
        for (index, back_m) in own.position.into_iter().flatten().zip(&(network.given_m[node] - pose.position_m)) {
            all.believe(index, *back_m, network.position_sigmas_m[node]);
        }
    }
    let mut equations = Vec::new();
    for sound in sounds {
        equations.clear();
        for (own, misfit) in
            sound.cues.iter().flat_map(|cue| model.misfits(sound, cue).map(|misfit| (unknowns[cue.node], misfit)))
        {
            let [x, y] = [0, 1].map(|axis| (own.position.map(|both| both[axis]), -misfit.slope[axis]));
            let [east, north] = [0, 1].map(|axis| (Some(1 + axis), misfit.slope[axis] * misfit.travel_s));
            let spacings = misfit.travel_s * guess.air_mps[0] / network.spacing_m;
            let shared = match misfit.kind {
                Kind::Direction => [(own.turn, -1.0), x, y, east, north, (None, 0.0)],
                Kind::Time => [(own.clock, 1.0), x, y, east, north, (Some(0), -misfit.travel_s / guess.air_mps[0])],
                Kind::Level => {
                    [(own.gain, 1.0), x, y, (Some(CARRY[0]), spacings.log10()), (Some(CARRY[1]), spacings), (None, 0.0)]
                }
            };
            let error = misfit.sigmas * misfit.sigma;
            equations.push(Equation { error, weight: misfit.weight(), own: misfit.slope, shared });
        }
        all.add(&equations, model.vague_information(), sound.weight);
    }
    all
}

/// Takes up to `steps` Gauss-Newton steps, keeping each sound's cues. The result gives the spread on demand.
pub(crate) fn adjust(
    network: &Network,
    guess: &mut Guess,
    sounds: &mut [Sound],
    steps: usize,
) -> Option<impl FnOnce() -> Spread + use<>> {
    let (unknowns, count) = number_unknowns(Model { network, guess });
    let mut last = None;
    for _ in 0..steps {
        let (step, covariance) = linearise(Model { network, guess }, sounds, &unknowns, count).solve()?;
        last = Some(covariance);
        let change = |index: Option<usize>| index.map_or(0.0, |index| step[index]);
        let moved_m = |own: &Unknowns| own.position.map_or(Point::zeros(), |both| both.map(|index| step[index]).into());
        let as_angle = |own: &Unknowns| {
            (change(own.turn).abs().max(change(own.clock).abs() / network.crossing_s()))
                .max(moved_m(own).norm() / network.spacing_m)
        };
        let largest_rad = unknowns.iter().map(as_angle).fold(0.0, f64::max);
        let share = (MOST_TURN_RAD / largest_rad).min(1.0);
        (0..3).for_each(|part| guess.air_mps[part] += share * step[part]);
        (0..2).for_each(|part| guess.carry_db[part] += share * step[CARRY[part]]);
        for (pose, own) in guess.poses.iter_mut().zip(&unknowns) {
            pose.aim.iter_mut().for_each(|aim| aim.turn_rad += share * change(own.turn));
            pose.clock_s.iter_mut().for_each(|clock_s| *clock_s += share * change(own.clock));
            pose.gain_db += share * change(own.gain);
            pose.position_m += share * moved_m(own);
        }
        sounds.iter_mut().for_each(|sound| Model { network, guess }.fit(sound, 4));
        if largest_rad < 2e-4 && unknowns.iter().all(|own| change(own.gain).abs() < 0.05) {
            break;
        }
    }
    last.map(|covariance| move || Spread { unknowns, covariance: covariance() })
}

/// Sets the guess's error scales from how well the sounds fit, where there are enough of them.
pub(crate) fn learn_errors(network: &Network, guess: &mut Guess, sounds: &[Sound]) {
    let model = Model { network, guess };
    let mut sizes = [Vec::new(), Vec::new(), Vec::new()];
    for sound in sounds {
        let misfits: Vec<_> = sound.cues.iter().flat_map(|cue| model.misfits(sound, cue)).collect();
        let slopes = || misfits.iter().map(|misfit| misfit.slope / misfit.sigma);
        let information = slopes().fold(model.vague_information(), |sum, slope| sum + slope * slope.transpose());
        let Some(factor) = information.cholesky() else { continue };
        for (misfit, slope) in misfits.iter().zip(slopes()) {
            // The sound's own place has taken up the rest of the error.
            let left = 1.0 - slope.dot(&factor.solve(&slope));
            sizes[misfit.kind as usize].extend((left > 0.1).then(|| misfit.sigmas.abs() / left.sqrt()));
        }
    }
    for (scale, sizes) in guess.error_scales.iter_mut().zip(sizes).filter(|(_, sizes)| sizes.len() >= 30) {
        let size = median(sizes).unwrap_or(MEDIAN_SIGMAS) / MEDIAN_SIGMAS;
        *scale = (*scale * size).clamp(ERROR_SCALES.0, ERROR_SCALES.1);
    }
}
