//! Lets a network calibrate itself from sounds at unknown places. It does no I/O and reads no clock.
//!
//! `lasting` and `sudden` boil reports down to `moments`. Under a guess at the nodes, `matching` sorts each
//! moment's cues into sounds, and `adjust` improves the guess from those. `search` and `headings` supply the first
//! guess at the aims, and `clocks` that at the clocks. The `verdict` adjusts once more, on moments that are split by
//! `following` tracks where sources are many, and says what is sure enough to tell.

mod adjust;
mod clocks;
mod equations;
mod following;
mod headings;
mod lasting;
mod matching;
mod moments;
mod network;
mod search;
mod sound;
mod sudden;
mod verdict;

use std::collections::HashMap;

use tyto_common::angle::Heading;
use tyto_common::report::{Content, Name, Report};
use tyto_common::site::Site;
use tyto_locate::Weather;

use moments::{Moment, most_varied};
use network::Network;

/// The most nodes that are calibrated in one go.
pub const MAX_NODES: usize = 1000;
/// Of a longer record, this many moments of each kind, lasting and sudden, are used.
const MOST_MOMENTS: usize = 900;

/// East and north, in metres.
type Point = nalgebra::Vector2<f64>;

/// What the user knows.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The air while the sounds were heard.
    pub weather: Weather,
    /// How far off each x and y may be, as a standard deviation. At zero no node is moved.
    pub position_sigma_m: f64,
    /// Nodes whose positions are exact all the same.
    pub surveyed: Vec<Name>,
}

/// A value and its standard deviation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate<T> {
    /// The likeliest value.
    pub value: T,
    /// In the value's unit: degrees for a heading, and along each axis for a position.
    pub sigma: f64,
}

/// Why a value is not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// It was not asked for, or the node reported nothing of the kind that would show it.
    NoData,
    /// The sounds allow other values as well.
    Undecided,
}

/// A value, or why there is none.
pub type Finding<T> = Result<Estimate<T>, Lack>;

/// What was found out about one node. Each value replaces that of the site, and is not added to it.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeCalibration {
    /// Of its array, once any mirroring is undone.
    pub heading: Finding<Heading>,
    /// Whether its azimuths run clockwise. This is as in the site unless the heading is found.
    pub mirrored: bool,
    /// How much louder it reports a sound than the median node does.
    pub gain_db: Finding<f64>,
    /// How far its clock is ahead of the others.
    pub clock_offset_s: Finding<f64>,
    /// East and north, if its position was rough.
    pub position_m: Finding<[f64; 2]>,
}

/// What was found out about a site.
#[derive(Clone, Debug, PartialEq)]
pub struct Calibration {
    /// In the site's order.
    pub nodes: Vec<NodeCalibration>,
    /// How many sounds this rests on. A lasting sound counts once a second.
    pub sounds: usize,
}

/// Why there is no calibration at all.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// More than [`MAX_NODES`].
    #[error("{0} nodes are too many: calibrate at most {MAX_NODES} neighbours at a time")]
    TooManyNodes(usize),
    /// A setting makes no sense.
    #[error("the sigma of the positions is {0} m, and must be from 0 to half the nodes' spacing, which is {1:.3} m")]
    PositionSigma(f64, f64),
    /// A surveyed node is not in the site.
    #[error("the surveyed node '{0}' is not in the nodes file")]
    UnknownNode(Name),
    /// Two rays always cross and two times always fit, so nothing can be learned.
    #[error("no sound was heard by three nodes at once, and it takes three to show an error")]
    TooFewHear,
    /// The sounds fit more than one answer, or none.
    #[error(
        "the sounds do not decide any heading or clock: it takes sounds from several well-spread places, \
         each heard by three arrays or four single microphones, and positions that are right"
    )]
    Undecided,
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The upper middle value.
fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// Calibrates a site from reports in time order, to which the site's own corrections have been applied.
///
/// The site's headings are not used. Reports of nodes that it does not list are skipped.
pub fn calibrate(site: &Site, reports: &[Report], settings: &Settings) -> Result<Calibration, Refusal> {
    let count = site.nodes.len();
    if count > MAX_NODES {
        return Err(Refusal::TooManyNodes(count));
    }
    let indices: HashMap<&Name, usize> = site.nodes.iter().map(|node| &node.name).zip(0..).collect();
    if let Some(unknown) = settings.surveyed.iter().find(|name| !indices.contains_key(name)) {
        return Err(Refusal::UnknownNode(unknown.clone()));
    }
    let network = Network::new(site, settings);
    if !(0.0..=network.spacing_m / 2.0).contains(&settings.position_sigma_m) {
        return Err(Refusal::PositionSigma(settings.position_sigma_m, network.spacing_m));
    }

    let (mut bearings, mut onsets) = (vec![Vec::new(); count], vec![Vec::new(); count]);
    // The middle report is a safe origin even if some clock is years off.
    let origin = reports.get(reports.len() / 2).map(|report| report.time).unwrap_or_default();
    for (&node, report) in reports.iter().filter_map(|report| Some((indices.get(&report.node)?, report))) {
        let time_s = report.time.seconds_since(origin);
        match &report.content {
            Content::Bearings(all) => bearings[node].extend(all.iter().map(|bearing| (time_s, bearing))),
            Content::Onset(onset) => onsets[node].push((time_s, &**onset)),
            Content::Labels { .. } | Content::Offline => {}
        }
    }
    let rough_clocks_s = sudden::rough_clocks_s(&onsets, &network);
    let kinds = [lasting::moments(&bearings, &rough_clocks_s), sudden::moments(&onsets, &rough_clocks_s, &network)];
    let is_shared = |moment: &&Moment| moment.cues.chunk_by(|a, b| a.node == b.node).count() > 2;
    let moments: Vec<&Moment> = (kinds.iter())
        .flat_map(|kind| most_varied(&kind.iter().filter(is_shared).collect::<Vec<_>>(), MOST_MOMENTS, |_| true))
        .collect();
    if moments.is_empty() {
        return Err(Refusal::TooFewHear);
    }

    let mut guess = headings::find(&network, &moments);
    clocks::draw_in(&network, &mut guess, &most_varied(&moments, MOST_MOMENTS / 4, |_| true));
    let heard: Vec<_> =
        bearings.iter().zip(&onsets).map(|(bearings, onsets)| verdict::Heard::new(bearings, onsets)).collect();
    let record = following::Record { site, reports, bearings: &bearings, origin, rough_clocks_s: &rough_clocks_s };
    verdict::conclude(&record, &network, guess, &moments, &heard).ok_or(Refusal::Undecided)
}
