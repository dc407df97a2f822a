//! Tyto's fusion engine: reports in, tracks out. It does no I/O and reads no clock.

mod agility;
mod association;
mod birth;
mod cadence;
mod compass;
mod evidence;
mod filter;
mod hearing;
mod hindsight;
mod hush;
mod inbox;
mod labels;
mod lanes;
mod layout;
mod learning;
mod lone;
mod motion;
mod network;
mod notice;
mod ranging;
mod sensor;
mod sharpness;
mod source;
mod survey;
mod swing;
mod tracker;
mod update;

use std::collections::HashMap;
use std::time::Duration;

use tyto_common::air::{DEFAULT_TEMPERATURE_C, sound_speed_mps};
use tyto_common::report::{Content, Name, REPORT_PERIOD, Report};
use tyto_common::site::Site;
use tyto_common::time::Time;
use tyto_common::track::{LoneBearing, Track};

pub use association::Association;
pub use filter::Filter;
use hearing::Air;
use inbox::{Entry, Inbox, MOST_WAITING};
use layout::Layout;
use network::Network;
pub use notice::Notice;
pub use ranging::{Decibels, Ranging};
use tracker::Tracker;

const STEP_S: f32 = REPORT_PERIOD.as_millis() as f32 / 1000.0;
/// A report this far behind the last step still updates tracks.
pub const MAX_LATENESS: Duration = Duration::from_secs(2);

/// What a user may choose. Everything else is learned from the layout and the reports.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The speed of sound.
    pub wave_speed_mps: f64,
    /// The air's velocity, east and north.
    pub wind_mps: [f64; 2],
    /// The id of the first track.
    pub first_id: u64,
    /// How bearings are shared among tracks.
    pub association: Association,
    /// How each track's uncertainty is carried.
    pub filter: Filter,
    /// What lets one node alone give a position.
    pub ranging: Ranging,
    /// Whether to keep every step for [`Engine::finish`]. Memory then grows with the tracks' length.
    pub smooth: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            wave_speed_mps: sound_speed_mps(DEFAULT_TEMPERATURE_C),
            wind_mps: [0.0; 2],
            first_id: 1,
            association: Association::default(),
            filter: Filter::default(),
            ranging: Ranging::default(),
            smooth: false,
        }
    }
}

/// What is known at one time on the grid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Step {
    /// A multiple of [`REPORT_PERIOD`].
    pub time: Time,
    /// By id. A track that has long been silent or is in doubt is left out, until it either comes back
    /// under the same id or ends.
    pub tracks: Vec<Track>,
    /// The lasting sounds that only one node hears.
    pub lone_bearings: Vec<LoneBearing>,
}

/// Why a report was not taken.
#[derive(Debug, thiserror::Error, Clone, PartialEq)]
pub enum Refusal {
    /// The site has no such node.
    #[error("the node is not in the nodes file")]
    UnknownNode,
    /// Its bearings cannot be turned into the site's frame.
    #[error("the node has no heading, so its bearings cannot be used")]
    NoHeading,
    /// It is more than [`MAX_LATENESS`] behind the last step.
    #[error("the report came more than {} s late", MAX_LATENESS.as_secs())]
    TooLate,
    /// Too many of the node's reports are waiting for their time.
    #[error("{MOST_WAITING} of the node's reports are already waiting: its clock is ahead, or it sends too fast")]
    TooMany,
}

/// Turns the reports of a site's nodes into tracks.
pub struct Engine {
    /// A node without a heading has no index.
    names: HashMap<Name, Option<usize>>,
    inbox: Inbox,
    tracker: Tracker,
    /// The last time on the grid that `advance` has reached.
    time: Option<Time>,
    step: Step,
}

impl Engine {
    /// An engine that has heard nothing yet.
    pub fn new(site: &Site, settings: &Settings) -> Self {
        let network = Network::new(Air::new(settings.wave_speed_mps, settings.wind_mps), settings.filter);
        let mut engine = Self {
            names: HashMap::new(),
            inbox: Inbox::default(),
            tracker: Tracker::new(network, settings),
            time: None,
            step: Step::default(),
        };
        engine.set_site(site);
        engine
    }

    /// Places, turns, adds or removes nodes, in the same frame. Tracks go on, and a node that is unchanged
    /// keeps what was learned of it.
    pub fn set_site(&mut self, site: &Site) {
        let aimed: Vec<_> = site.nodes.iter().filter(|node| node.heading.is_some()).collect();
        // Working through the nodes by neighbourhood keeps each source in the processor's cache.
        let layout = Layout::new(aimed.iter().map(|node| [node.position_m[0], node.position_m[1]]));
        let nodes: Vec<_> = layout.order().map(|index| aimed[index]).collect();
        self.names = site.nodes.iter().map(|node| (node.name.clone(), None)).collect();
        self.names.extend(nodes.iter().enumerate().map(|(index, node)| (node.name.clone(), Some(index))));
        let old = self.tracker.network.sensors.iter();
        let moves: Vec<_> = old.map(|sensor| self.names.get(&sensor.node.name).copied().flatten()).collect();
        self.inbox.renumber(&moves, nodes.len());
        self.tracker.set_nodes(&nodes, &moves);
    }

    /// What has come up since the last call.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.tracker.network.notices)
    }

    /// With [`Settings::smooth`], every track's rows in the light of all reports, by time and id. Else nothing.
    pub fn finish(self) -> Vec<Track> {
        self.tracker.finish()
    }

    /// Changes the speed of sound and the wind from the next step on.
    pub fn set_air(&mut self, wave_speed_mps: f64, wind_mps: [f64; 2]) {
        self.tracker.network.air = Air::new(wave_speed_mps, wind_mps);
    }

    /// Says whether some nodes' bearings are being left out. Sources that the rest hear then lack tracks, and bearings
    /// to those look like a turned node's, so no heading is judged meanwhile.
    pub fn set_thinned(&mut self, is_thinned: bool) {
        self.tracker.network.is_thinned = is_thinned;
    }

    /// Takes a report that has passed [`Content::check`], to be used in the first step that is not before it.
    ///
    /// Reports may come in any order. An onset only shows that its node is listening.
    pub fn push(&mut self, Report { node, time, content }: Report) -> Result<(), Refusal> {
        let Some(node) = *self.names.get(&node).ok_or(Refusal::UnknownNode)? else {
            let has_bearings = matches!(&content, Content::Bearings(bearings) if !bearings.is_empty());
            return if has_bearings { Err(Refusal::NoHeading) } else { Ok(()) };
        };
        if self.time.is_some_and(|now| time + MAX_LATENESS < now) && content != Content::Offline {
            return Err(Refusal::TooLate);
        }
        self.inbox.push(Entry { node, time, content }).then_some(()).ok_or(Refusal::TooMany)
    }

    /// Runs each step up to and including `time`. Steps with nothing to hear or follow are skipped.
    pub fn advance(&mut self, time: Time, emit: &mut impl FnMut(&Step)) {
        let last = time.floor_to(REPORT_PERIOD);
        while self.time < Some(last) {
            let next = self.time.map(|time| time + REPORT_PERIOD);
            let due = if self.tracker.is_idle() {
                self.inbox.first_step().map(|first| next.unwrap_or(first).max(first))
            } else {
                next
            };
            let Some(now) = due.filter(|&due| due <= last) else { break };
            self.time = Some(now);
            self.step.time = now;
            self.tracker.step(&self.inbox.take(now), &mut self.step);
            emit(&self.step);
        }
        self.time = self.time.max(Some(last));
    }
}
