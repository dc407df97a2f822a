//! The nodes as they were given, and one guess at the truth about them.

use std::f64::consts::FRAC_PI_2;

use tyto_common::angle::Heading;
use tyto_common::site::Site;

use crate::{Point, Settings, median};

/// A sound is looked for at one node and this many of its nearest.
const NEIGHBOURS: usize = 12;

/// What does not change while calibrating.
pub(crate) struct Network {
    pub given_m: Vec<Point>,
    pub heights_m: Vec<f64>,
    /// Zero for a position that is exact.
    pub position_sigmas_m: Vec<f64>,
    /// Each node itself, and then the others from the nearest on.
    pub around: Vec<Vec<usize>>,
    /// The usual distance from a node to its third nearest.
    pub spacing_m: f64,
    /// The speed of sound and the wind east and north, as expected.
    pub air_mps: [f64; 3],
    pub air_sigmas_mps: [f64; 3],
    /// How far above or below the nodes a sound without an elevation may be.
    pub height_doubt_m: f64,
}

impl Network {
    pub(crate) fn new(site: &Site, settings: &Settings) -> Self {
        let given_m: Vec<_> = site.nodes.iter().map(|node| Point::from_row_slice(&node.position_m[..2])).collect();
        let nearest = |node: usize| {
            let mut all: Vec<usize> = (0..given_m.len()).collect();
            all.sort_by_key(|&other| (other != node, (given_m[other] - given_m[node]).norm_squared().to_bits()));
            all[..all.len().min(NEIGHBOURS + 1)].to_vec()
        };
        let around: Vec<_> = (0..given_m.len()).map(nearest).collect();
        let third_m = |near: &Vec<usize>| (given_m[near[3.min(near.len() - 1)]] - given_m[near[0]]).norm();
        let spacing_m = median(around.iter().map(third_m)).unwrap_or(0.0).max(1e-3);
        let (air_mps, air_sigmas_mps) = settings.weather.expected_mps();
        let is_rough = |name| !settings.surveyed.contains(name);
        Self {
            heights_m: site.nodes.iter().map(|node| node.position_m[2]).collect(),
            position_sigmas_m: (site.nodes.iter())
                .map(|node| if is_rough(&node.name) { settings.position_sigma_m } else { 0.0 })
                .collect(),
            height_doubt_m: if settings.weather.is_solid() {
                0.0
            } else {
                (0.3 * spacing_m).min(1.0) + 0.02 * spacing_m
            },
            given_m,
            around,
            spacing_m,
            air_mps,
            air_sigmas_mps,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.given_m.len()
    }

    /// How long a sound takes to cross the usual spacing.
    pub(crate) fn crossing_s(&self) -> f64 {
        self.spacing_m / self.air_mps[0]
    }
}

/// How an array is mounted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Aim {
    /// Where its +x axis points, counter-clockwise from east.
    pub turn_rad: f64,
    pub mirrored: bool,
}

impl Aim {
    /// Multiplies an azimuth to make it run counter-clockwise.
    pub(crate) fn sense(self) -> f64 {
        if self.mirrored { -1.0 } else { 1.0 }
    }

    pub(crate) fn site_angle_rad(self, azimuth_rad: f64) -> f64 {
        self.turn_rad + self.sense() * azimuth_rad
    }

    pub(crate) fn heading(self) -> Heading {
        Heading::from_degrees((FRAC_PI_2 - self.turn_rad).to_degrees())
    }
}

/// One node in one guess.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pose {
    pub position_m: Point,
    /// Without it the node's directions are not used.
    pub aim: Option<Aim>,
    /// How far its clock is ahead. Without it the node's arrival times are not used.
    pub clock_s: Option<f64>,
    /// Its clock is known to be right, and is not adjusted.
    pub clock_is_held: bool,
    pub gain_db: f64,
}

impl Pose {
    pub(crate) fn is_used(&self) -> bool {
        self.aim.is_some() || self.clock_s.is_some()
    }
}

/// One guess at all that is sought.
#[derive(Clone, Debug)]
pub(crate) struct Guess {
    pub poses: Vec<Pose>,
    pub air_mps: [f64; 3],
    /// How much louder than in free space a sound is for each tenfold range, and for each spacing of range.
    pub carry_db: [f64; 2],
    /// How wrong the aims, clocks, gains and rough positions may still be.
    pub slack: Slack,
    /// The real errors of directions, times and levels, as multiples of the stated ones.
    pub error_scales: [f64; 3],
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slack {
    pub aim_rad: f64,
    pub clock_s: f64,
    pub gain_db: f64,
    /// A share of each position's sigma.
    pub position_share: f64,
}

impl Slack {
    /// What goes with aims that are off by this much, before clocks are sought.
    pub(crate) const fn of_aims(aim_deg: f64) -> Self {
        Self { aim_rad: aim_deg.to_radians(), clock_s: 0.0, gain_db: 0.7 * aim_deg, position_share: aim_deg / 4.0 }
    }
}

impl Guess {
    /// Nothing is known but the given positions and air.
    pub(crate) fn blank(network: &Network) -> Self {
        let pose = |&position_m| Pose { position_m, aim: None, clock_s: None, clock_is_held: false, gain_db: 0.0 };
        Self {
            poses: network.given_m.iter().map(pose).collect(),
            air_mps: network.air_mps,
            carry_db: [0.0; 2],
            slack: Slack::default(),
            error_scales: [1.0; 3],
        }
    }

    pub(crate) fn aimed(&self) -> impl Iterator<Item = usize> {
        (0..self.poses.len()).filter(|&node| self.poses[node].aim.is_some())
    }
}
