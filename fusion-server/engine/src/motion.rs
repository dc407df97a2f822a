//! How sources move: eight models side by side, and the chances of passing from one to another.
//!
//! Noise grows with the source's own speed, so the same models fit a walker and a drone.

use crate::lanes::{LANES, Lanes};

/// A source under each model. The constants below name the entries.
pub(crate) type State = [Lanes; SIZE];
pub(crate) const SIZE: usize = 9;
pub(crate) const X: usize = 0;
pub(crate) const Y: usize = 1;
pub(crate) const Z: usize = 2;
pub(crate) const VX: usize = 3;
pub(crate) const VY: usize = 4;
pub(crate) const VZ: usize = 5;
/// The level heard at the site's reference range.
pub(crate) const LEVEL: usize = 6;
/// The rate at which speed grows, per second; under constant acceleration, that along x.
pub(crate) const SURGE: usize = 7;
/// The turn rate in radians per second; under constant acceleration, that along y.
pub(crate) const TURN: usize = 8;
/// The entries from here on belong to one manoeuvre, and are drawn afresh with the next.
pub(crate) const SHARED: usize = SURGE;

/// Lanes, in order: standing, straight, a gentle curve, wide turns left and right, tight turns left
/// and right, and constant acceleration.
const fn by_model(still: f32, straight: f32, curve: f32, wide: f32, tight: f32, accelerating: f32) -> Lanes {
    Lanes([still, straight, curve, wide, wide, tight, tight, accelerating])
}
pub(crate) const STILL: usize = 0;
const MOVING: Lanes = by_model(0.0, 1.0, 1.0, 1.0, 1.0, 1.0);
const ACCELERATING: Lanes = by_model(0.0, 0.0, 0.0, 0.0, 0.0, 1.0);
const SIDE: Lanes = Lanes([0.0, 0.0, 0.0, 1.0, -1.0, 1.0, -1.0, 0.0]);

/// How often per second a source leaves each model.
const LEAVE_STILL: f32 = 0.031;
const LEAVE_STRAIGHT: f32 = 0.055;
const LEAVE_CURVE: f32 = 0.11;
const LEAVE_WIDE: f32 = 0.17;
const LEAVE_TIGHT: f32 = 0.26;
const LEAVE_ACCEL: f32 = 0.3;
/// The odds of entering each model, against going straight.
const ENTER_STILL: f32 = 0.036;
const ENTER_CURVE: f32 = 0.7;
const ENTER_WIDE: f32 = 0.39;
const ENTER_TIGHT: f32 = 0.21;
const ENTER_ACCEL: f32 = 0.04;
/// The rates of wide and tight turns, and their spread as a share.
const WIDE_RAD_S: f32 = 0.25;
const TIGHT_RAD_S: f32 = 0.49;
const TURN_SPREAD: f32 = 0.28;
/// The spread of a gentle curve's turn rate, and of the relative change of speed per second in curves and turns.
const CURVE_RAD_S: f32 = 0.015;
const CURVE_SURGE: f32 = 0.0059;
const TURN_SURGE: f32 = 0.019;
/// The spread of a constant acceleration: this, plus a share of the speed per second.
const ACCEL_MPS2: f32 = 0.31;
const ACCEL_SHARE: f32 = 0.082;
/// Above these speeds, tight turns and sudden stops grow rare.
const TIGHT_SPEED_MPS: f32 = 3.7;
const STOP_SPEED_MPS: f32 = 2.1;
/// The spread of the velocity with which a standing source sets off.
const SET_OFF_MPS: f32 = 0.64;
/// The variance that a velocity gains per second, as a share of the squared speed, which has a floor.
const STRAIGHT_NOISE: f32 = 3.2e-05;
const TURN_NOISE: f32 = 0.0013;
const SLOWEST_MPS: f32 = 0.48;
/// The same for the rate of climb, which dies away over a time.
const CLIMB_NOISE: f32 = 3.7e-4;
const CLIMB_MEMORY_S: f32 = 5.0;
/// The variance that the position gains per second.
const SWAY_M2_S: f32 = 0.002;
/// A new source's speeds: a walk, a share of its range per second, and flight.
const WALK_MPS: f32 = 0.72;
const BIRTH_SPEED_SHARE: f32 = 0.016;
const FLIGHT_MPS: f32 = 25.0;
/// The weight of a new source standing still, and the range from which it is as likely to fly.
const BIRTH_STILL: f32 = 0.091;
const BIRTH_FLIGHT_M: f32 = 340.0;

/// How the models trade places in one step. All who leave a model form one pool, which all share.
pub(crate) struct Switching {
    /// The chance of leaving each model.
    pub leave: Lanes,
    /// The share of the pool that goes to each model.
    pub enter: Lanes,
    /// The mean and variance of [`SURGE`] and [`TURN`] on entry.
    pub fresh: [(Lanes, Lanes); 2],
}

impl Switching {
    #[inline(always)]
    pub(crate) fn new(speed_mps: f32, agility: f32, step_s: f32) -> Self {
        let rate = by_model(LEAVE_STILL, LEAVE_STRAIGHT, LEAVE_CURVE, LEAVE_WIDE, LEAVE_TIGHT, LEAVE_ACCEL);
        let rarer_above = |limit_mps: f32| 1.0 / (1.0 + (speed_mps / limit_mps).powi(4));
        let (still, tight) = (ENTER_STILL * rarer_above(STOP_SPEED_MPS), ENTER_TIGHT * rarer_above(TIGHT_SPEED_MPS));
        let enter = by_model(still, 0.0, 0.0, ENTER_WIDE + ENTER_TIGHT - tight, tight, ENTER_ACCEL) * agility
            + by_model(0.0, 1.0, ENTER_CURVE, 0.0, 0.0, 0.0);
        let acceleration = ACCEL_MPS2 + ACCEL_SHARE * speed_mps;
        let turn = by_model(0.0, 0.0, 0.0, WIDE_RAD_S, TIGHT_RAD_S, 0.0);
        let turn_spread = turn * TURN_SPREAD + by_model(0.0, 0.0, CURVE_RAD_S, 0.0, 0.0, acceleration);
        let surge_spread = by_model(0.0, 0.0, CURVE_SURGE, TURN_SURGE, TURN_SURGE, acceleration);
        Self {
            leave: rate * step_s,
            enter: enter / enter.sum(),
            fresh: [(Lanes::ZERO, surge_spread.squared()), (turn * SIDE, turn_spread.squared())],
        }
    }

    /// The variance that each part of the velocity gains when a standing source sets off.
    pub(crate) fn set_off_m2_s2() -> f32 {
        SET_OFF_MPS * SET_OFF_MPS
    }
}

/// The weight of each model for a new source, and the variance of each part of its velocity.
///
/// The models start at different speeds, so that the first seconds choose among them. A source that
/// is heard from far off is loud, and more often a fast machine.
pub(crate) fn at_birth(range_m: f32) -> (Lanes, Lanes) {
    let flight = (range_m / BIRTH_FLIGHT_M).powi(2).min(1.0);
    let brisk_mps = (BIRTH_SPEED_SHARE * range_m).clamp(WALK_MPS, FLIGHT_MPS);
    let speed = by_model(0.0, WALK_MPS, brisk_mps, brisk_mps, WALK_MPS, FLIGHT_MPS);
    let speed = Lanes::from_fn(|lane| if lane == 2 && flight > 0.2 { FLIGHT_MPS } else { speed.0[lane] });
    let weight = by_model(BIRTH_STILL, 0.5, 0.3 + flight, 0.02, 0.02, 0.01 + 0.1 * flight);
    (weight / weight.sum(), speed.squared())
}

/// A horizontal vector as a complex number, so that a product turns and scales.
#[derive(Clone, Copy)]
pub(crate) struct Planar(pub Lanes, pub Lanes);

impl Planar {
    #[inline(always)]
    pub(crate) fn times(self, other: Planar) -> Planar {
        Planar(self.0 * other.0 - self.1 * other.1, self.0 * other.1 + self.1 * other.0)
    }

    #[inline(always)]
    pub(crate) fn conjugate(self) -> Planar {
        Planar(self.0, -self.1)
    }

    #[inline(always)]
    pub(crate) fn scaled(self, by: Lanes) -> Planar {
        Planar(self.0 * by, self.1 * by)
    }

    #[inline(always)]
    fn plus(self, other: Planar) -> Planar {
        Planar(self.0 + other.0, self.1 + other.1)
    }

    #[inline(always)]
    pub(crate) fn norm_squared(self) -> Lanes {
        self.0.squared() + self.1.squared()
    }
}

/// A stretch of a source's path, forwards or backwards in time, with its derivatives.
pub(crate) struct Travel {
    /// The horizontal displacement.
    pub shift: Planar,
    /// Its derivative by the velocity.
    pub by_velocity: Planar,
    /// Its derivative by [`SURGE`] and [`TURN`].
    pub by_manoeuvre: Planar,
}

#[inline(always)]
fn velocity(state: &State) -> Planar {
    Planar(state[VX], state[VY]).scaled(MOVING)
}

/// The velocity's relative rate of change, and the constant acceleration. One of them is zero.
#[inline(always)]
fn manoeuvre(state: &State) -> (Planar, Planar) {
    let both = Planar(state[SURGE], state[TURN]);
    (both.scaled(1.0 - ACCELERATING), both.scaled(ACCELERATING))
}

/// The acceleration's derivative by [`SURGE`] and [`TURN`].
#[inline(always)]
fn leverage(state: &State) -> Planar {
    velocity(state).scaled(1.0 - ACCELERATING).plus(Planar(ACCELERATING, Lanes::ZERO))
}

/// No manoeuvre is taken to have lasted longer than this when looking back along a path.
const LONGEST_MANOEUVRE_S: f32 = 3.0;

impl Travel {
    #[inline(always)]
    pub(crate) fn new(state: &State, span_s: Lanes) -> Self {
        let (rate, acceleration) = manoeuvre(state);
        let bent_s = span_s.max(-LONGEST_MANOEUVRE_S);
        // (exp(w) - 1) / w, to the third power of w.
        let w = rate.scaled(bent_s);
        let tail = w.times(Planar(1.0 / 6.0 + w.0 * (1.0 / 24.0), w.1 * (1.0 / 24.0)));
        let arc = w.times(Planar(0.5 + tail.0, tail.1));
        let by_velocity = Planar(1.0 + arc.0, arc.1).scaled(span_s * MOVING);
        let half_square = 0.5 * span_s * bent_s;
        Self {
            shift: by_velocity.times(velocity(state)).plus(acceleration.scaled(half_square)),
            by_velocity,
            by_manoeuvre: leverage(state).scaled(half_square),
        }
    }
}

/// One step forwards, linearised about a state.
pub(crate) struct Transition {
    travel: Travel,
    /// What the velocity is multiplied by.
    swing: Planar,
    velocity_by_manoeuvre: Planar,
    step_s: f32,
}

impl Transition {
    /// Moves `state` on by a step.
    #[inline(always)]
    pub(crate) fn advance(state: &mut State, step_s: f32) -> Self {
        let travel = Travel::new(state, step_s.into());
        let (rate, acceleration) = manoeuvre(state);
        let swing = rate.times(travel.by_velocity).plus(Planar(MOVING, Lanes::ZERO));
        let velocity_by_manoeuvre = leverage(state).scaled(step_s.into());
        Planar(state[VX], state[VY]) = swing.times(velocity(state)).plus(acceleration.scaled(step_s.into()));
        state[X] += travel.shift.0;
        state[Y] += travel.shift.1;
        climb(state, step_s);
        Self { travel, swing, velocity_by_manoeuvre, step_s }
    }

    /// Moves a small deviation from the state on by the same step.
    #[inline(always)]
    pub(crate) fn carry(&self, change: &mut State) {
        let (velocity, manoeuvre) = (Planar(change[VX], change[VY]), Planar(change[SURGE], change[TURN]));
        let shift = self.travel.by_velocity.times(velocity).plus(self.travel.by_manoeuvre.times(manoeuvre));
        change[X] += shift.0;
        change[Y] += shift.1;
        Planar(change[VX], change[VY]) = self.swing.times(velocity).plus(self.velocity_by_manoeuvre.times(manoeuvre));
        climb(change, self.step_s);
    }
}

#[inline(always)]
fn climb(state: &mut State, step_s: f32) {
    state[VZ] *= MOVING * (1.0 - step_s / CLIMB_MEMORY_S);
    state[Z] += state[VZ] * step_s;
}

/// The variance that each entry gains in a step, for a source of this mean square speed and swing of level.
#[inline(always)]
pub(crate) fn noise(speed_squared: Lanes, swing_db2_s: f32, step_s: f32) -> State {
    let scale = (speed_squared + SLOWEST_MPS * SLOWEST_MPS) * step_s;
    let mut noise = [Lanes::ZERO; SIZE];
    noise[X..=Z].fill((SWAY_M2_S * step_s).into());
    noise[VX..=VY].fill(scale * by_model(0.0, STRAIGHT_NOISE, STRAIGHT_NOISE, TURN_NOISE, TURN_NOISE, TURN_NOISE));
    noise[VZ] = scale * MOVING * CLIMB_NOISE;
    noise[LEVEL] = (swing_db2_s * step_s).into();
    noise
}

const _: () = assert!(LANES == 8, "each lane is one of the eight models");
