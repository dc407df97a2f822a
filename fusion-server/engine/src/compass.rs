//! Notices a node that has been turned: its bearings keep missing the tracks, all by the same angle.
//!
//! A fan or a reflection can keep one angle to a track only while the track keeps its direction from
//! the node, so the misses must have been seen over a spread of directions.

use std::f32::consts::TAU;

use crate::lanes::wrap;

const BINS: usize = 72;
const BIN_RAD: f32 = TAU / BINS as f32;
/// A bearing within this, or within its own sigma, of a track agrees with it.
const AGREEING_RAD: f32 = 0.07;
/// The counts are judged and faded after this many bearings, so they span about a hundred.
const ROUND: u32 = 10;
const KEPT: f32 = 0.92;
/// A verdict needs this many bearings, and this many times as many as the other verdict has.
const LEAST_VOTES: f32 = 30.0;
const MAJORITY: f32 = 3.0;
/// The least standard deviation of the directions in which a turn must have been seen.
const LEAST_SPREAD_RAD: f32 = 0.06;

/// The bearings that missed a track by about one angle.
#[derive(Clone, Copy, Default)]
struct Bin {
    count: f32,
    /// The sums of the misses' offsets from the bin's middle, and of their directions as unit vectors.
    offset_rad: f32,
    along: [f32; 2],
}

impl Bin {
    fn add(&mut self, other: Bin, weight: f32) {
        self.count += other.count * weight;
        self.offset_rad += other.offset_rad * weight;
        self.along = [0, 1].map(|axis| self.along[axis] + other.along[axis] * weight);
    }
}

/// A change of mind about a node.
pub(crate) enum Verdict {
    /// Its bearings lie this far counter-clockwise of the tracks.
    Turned(f32),
    Restored,
}

#[derive(Default)]
pub(crate) struct Compass {
    /// Empty until a bearing misses.
    bins: Vec<Bin>,
    agreeing: f32,
    bearings: u32,
    is_turned: bool,
}

impl Compass {
    pub(crate) fn is_turned(&self) -> bool {
        self.is_turned
    }

    /// Compares a bearing with the directions of the sure tracks in earshot.
    pub(crate) fn compare(&mut self, angle_rad: f32, var_rad2: f32, tracks_rad: &[f32]) -> Option<Verdict> {
        let limit_rad2 = var_rad2.max(AGREEING_RAD * AGREEING_RAD);
        if tracks_rad.iter().any(|track_rad| wrap(angle_rad - track_rad).powi(2) < limit_rad2) {
            self.agreeing += 1.0;
        } else {
            self.bins.resize(BINS, Bin::default());
            for track_rad in tracks_rad {
                let miss_rad = (angle_rad - track_rad).rem_euclid(TAU);
                // Midway, since both must sweep together. One that moves alone leaves the bins before it spreads.
                let (place, (sin, cos)) = (miss_rad / BIN_RAD, (track_rad + 0.5 * miss_rad).sin_cos());
                let miss = Bin { count: 1.0, offset_rad: (place - place.round()) * BIN_RAD, along: [cos, sin] };
                self.bins[place.round() as usize % BINS].add(miss, 1.0);
            }
        }
        self.bearings += 1;
        if self.bearings < ROUND {
            return None;
        }
        let verdict = self.judge();
        (self.bearings, self.agreeing) = (0, self.agreeing * KEPT);
        self.bins.iter_mut().for_each(|bin| bin.add(*bin, KEPT - 1.0));
        if verdict.is_some() {
            *self = Self { is_turned: !self.is_turned, ..Self::default() };
        }
        verdict
    }

    fn judge(&self) -> Option<Verdict> {
        let around = |middle: usize| [BINS - 1, 0, 1].map(|step| self.bins[(middle + step) % BINS]);
        let votes = |middle: usize| around(middle).iter().map(|bin| bin.count).sum::<f32>();
        // Bins at either side of zero hold opposite midway directions, and misses so small are the survey's.
        let peak = (2..self.bins.len().saturating_sub(1))
            .map(|middle| (middle, votes(middle)))
            .max_by(|a, b| a.1.total_cmp(&b.1));
        let (middle, votes) = peak.unwrap_or_default();
        if self.is_turned {
            return (self.agreeing > LEAST_VOTES.max(2.0 * votes)).then_some(Verdict::Restored);
        }
        if votes < LEAST_VOTES.max(MAJORITY * self.agreeing) {
            return None;
        }
        let ([below, _, above], mut sum) = (around(middle), Bin::default());
        around(middle).into_iter().for_each(|bin| sum.add(bin, 1.0 / votes));
        let var_along_rad2 = 1.0 - sum.along[0].powi(2) - sum.along[1].powi(2);
        let miss_rad = (middle as f32 + (above.count - below.count) / votes) * BIN_RAD + sum.offset_rad;
        (var_along_rad2 > LEAST_SPREAD_RAD * LEAST_SPREAD_RAD).then_some(Verdict::Turned(wrap(miss_rad)))
    }
}
