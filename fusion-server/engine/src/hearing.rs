//! What a node should hear of a source: its direction and level when the sound left it.

use crate::lanes::Lanes;
use crate::motion::{LEVEL, Planar, SIZE, SURGE, State, TURN, Travel, VX, VY, VZ, X, Y, Z};

/// The air between sources and nodes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Air {
    pub slowness_s_per_m: f32,
    pub wind_mps: [f32; 2],
}

impl Air {
    pub(crate) fn new(wave_speed_mps: f64, wind_mps: [f64; 2]) -> Self {
        Self { slowness_s_per_m: (1.0 / wave_speed_mps) as f32, wind_mps: wind_mps.map(|part| part as f32) }
    }
}

/// Which angle is asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Angle {
    /// Counter-clockwise from east.
    Bearing,
    /// Up from the horizon.
    Elevation,
}

/// One node's point of view on one source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    /// The node, in the source's own frame.
    pub node_m: [f32; 3],
    /// How long before the state's time the node heard it.
    pub age_s: f32,
    pub air: Air,
    /// The loss in decibels when the square of the range grows by a factor of e.
    pub spreading_db: f32,
    /// The square of the range at which the state's level holds.
    pub reference_m2: f32,
    pub angle: Angle,
}

/// Ranges below this share of the reference range are rounded off, since no source is a point.
const NEAREST_SHARE: f32 = 0.01;

/// The sound that reaches a node.
pub(crate) struct Arrival {
    pub angle_rad: Lanes,
    pub level_db: Lanes,
    pub ground_m2: Lanes,
    pub slant_m2: Lanes,
    offset_m: Planar,
    rise_m: Lanes,
    back_s: Lanes,
    travel: Travel,
}

impl View {
    #[inline(always)]
    pub(crate) fn arrival(&self, state: &State) -> Arrival {
        let [x_m, y_m, z_m] = self.node_m;
        let Air { slowness_s_per_m, wind_mps: [east_mps, north_mps] } = self.air;
        let now_m = Planar(state[X] - x_m, state[Y] - y_m);
        let rise_m = state[Z] - z_m;
        let nearest_m2 = self.reference_m2 * (NEAREST_SHARE * NEAREST_SHARE);
        // A wavefront spreads from a centre that drifts with the wind. One pass of the fixed point
        // leaves an error in the delay of the order of the Mach number squared.
        let delay = |offset_m: Planar| (offset_m.norm_squared() + rise_m.squared()).sqrt() * slowness_s_per_m;
        let centre = |shift: Planar, delay_s: Lanes| {
            Planar(now_m.0 + shift.0 + delay_s * east_mps, now_m.1 + shift.1 + delay_s * north_mps)
        };
        let rough_s = delay(now_m);
        let delay_s = delay(centre(Planar(state[VX], state[VY]).scaled(-rough_s - self.age_s), rough_s));
        let back_s = -delay_s - self.age_s;
        let travel = Travel::new(state, back_s);
        let offset_m = centre(travel.shift, delay_s);
        let rise_m = rise_m + state[VZ] * back_s;
        let ground_m2 = offset_m.norm_squared() + nearest_m2;
        let slant_m2 = ground_m2 + rise_m.squared();
        let angle_rad = match self.angle {
            Angle::Bearing => Lanes::atan2(offset_m.1, offset_m.0),
            Angle::Elevation => Lanes::atan2(rise_m, ground_m2.sqrt()),
        };
        let level_db = state[LEVEL] - (slant_m2 * (1.0 / self.reference_m2)).ln() * self.spreading_db;
        Arrival { angle_rad, level_db, ground_m2, slant_m2, offset_m, rise_m, back_s, travel }
    }

    /// The derivatives of the angle and of the level by the state.
    #[inline(always)]
    pub(crate) fn slopes(&self, arrival: &Arrival) -> [State; 2] {
        let Arrival { offset_m, rise_m, ground_m2, slant_m2, .. } = *arrival;
        let per_slant = 1.0 / slant_m2;
        let angle = match self.angle {
            Angle::Bearing => arrival.by_state(Planar(-offset_m.1, offset_m.0).scaled(1.0 / ground_m2), Lanes::ZERO),
            Angle::Elevation => {
                let ground_m = ground_m2.sqrt();
                arrival.by_state(offset_m.scaled(-rise_m * per_slant / ground_m), ground_m * per_slant)
            }
        };
        let fall = per_slant * (-2.0 * self.spreading_db);
        let mut level = arrival.by_state(offset_m.scaled(fall), rise_m * fall);
        level[LEVEL] = Lanes::ONE;
        [angle, level]
    }
}

impl Arrival {
    /// Turns a gradient by the place of emission into one by the present state.
    #[inline(always)]
    fn by_state(&self, ground: Planar, up: Lanes) -> State {
        let mut slope = [Lanes::ZERO; SIZE];
        Planar(slope[X], slope[Y]) = ground;
        Planar(slope[VX], slope[VY]) = ground.times(self.travel.by_velocity.conjugate());
        Planar(slope[SURGE], slope[TURN]) = ground.times(self.travel.by_manoeuvre.conjugate());
        (slope[Z], slope[VZ]) = (up, up * self.back_s);
        slope
    }
}
