//! Joins the stages, and keeps the time.

use std::time::Duration;

use tyto_common::array::{Array, Microphone};
use tyto_common::report::{Content, Name, Onset, REPORT_PERIOD, Report};
use tyto_common::time::Time;

use crate::direction::Finder;
use crate::follow::Follower;
use crate::geometry::Geometry;
use crate::health::{ChannelFault, Health};
use crate::onset::Detector;
use crate::settings::{Format, RATE_RANGE_HZ, Settings, SetupError};
use crate::spectrum::Analyser;

/// A report draws on audio up to this long after its own time, so that it catches a sound's start.
const LOOK_AHEAD: Duration = Duration::from_millis(188);
/// A jump of the clock up to this size is a correction; a larger one is a break in the audio.
const MAX_CORRECTION_S: f64 = 0.025;
/// After a longer break, sources may be anywhere.
const MAX_FOLLOWED_BREAK_S: f64 = 1.0;

/// One node's signal processing.
pub struct Pipeline {
    node: Name,
    array: Array,
    format: Format,
    settings: Settings,
    /// When the frame was heard from which `frames` counts.
    anchor: Time,
    frames: u64,
    /// When the audio last began after a break. No report is older.
    began: Time,
    next_report: Time,
    analyser: Analyser,
    health: Health,
    /// Absent if the microphones in use give no azimuth.
    finder: Option<Finder>,
    follower: Follower,
    onsets: Detector,
}

fn onset_report(node: &Name, now: Time, ago_s: f64, onset: Onset) -> Report {
    Report { node: node.clone(), time: now.plus_seconds(-ago_s), content: Content::Onset(Box::new(onset)) }
}

fn geometry_of<'a>(
    microphones: impl Iterator<Item = &'a Microphone>,
    format: Format,
    settings: &Settings,
) -> Option<Geometry> {
    let positions_m: Vec<_> = microphones.map(|microphone| microphone.position_m).collect();
    Geometry::new(&positions_m, format.rate_hz, settings.wave_speed_mps)
}

impl Pipeline {
    /// For audio whose first frame was heard at `start`.
    pub fn new(
        node: Name,
        array: &Array,
        format: Format,
        start: Time,
        settings: &Settings,
    ) -> Result<Self, SetupError> {
        if !RATE_RANGE_HZ.contains(&format.rate_hz) {
            return Err(SetupError::Rate(format.rate_hz));
        }
        if array.channels_needed() > format.channels {
            return Err(SetupError::TooFewChannels { needed: array.channels_needed(), channels: format.channels });
        }
        if !(settings.wave_speed_mps.is_finite() && settings.wave_speed_mps > 0.0) {
            return Err(SetupError::WaveSpeed(settings.wave_speed_mps));
        }
        let mut pipeline = Self {
            node,
            array: array.clone(),
            format,
            settings: settings.clone(),
            anchor: start,
            frames: 0,
            began: start,
            next_report: start.floor_to(REPORT_PERIOD),
            onsets: Detector::new(array, format, geometry_of(array.microphones().iter(), format, settings)),
            analyser: Analyser::new(array, format),
            health: Health::new(array),
            finder: None,
            follower: Follower::new(),
        };
        pipeline.fit_finder();
        Ok(pipeline)
    }

    /// Builds the direction finder for the microphones that are in use.
    fn fit_finder(&mut self) {
        let members = self.health.members().iter().map(|member| &self.array.microphones()[member.microphone]);
        let geometry = geometry_of(members, self.format, &self.settings);
        let old_axis = self.finder.take().map(|finder| finder.geometry().mirror_axis());
        if old_axis != geometry.as_ref().map(Geometry::mirror_axis) {
            self.follower.forget();
        }
        self.finder = geometry.map(|geometry| Finder::new(geometry, self.settings.method, &self.analyser.block));
    }

    /// When the next frame will have been heard.
    pub fn now(&self) -> Time {
        self.anchor.plus_samples(self.frames, self.format.rate_hz)
    }

    /// Takes any number of whole interleaved frames, with full scale at ±1. How audio is cut into calls changes nothing.
    ///
    /// Emits a report of bearings, if only an empty one, for every whole multiple of [`REPORT_PERIOD`]. A node
    /// that [is deaf](Self::is_deaf) says instead that it is offline, so that its silence is no evidence.
    pub fn push(&mut self, mut interleaved: &[f32], emit: &mut impl FnMut(Report)) {
        let channels = self.format.channels;
        while interleaved.len() >= channels {
            let count = self.analyser.wanted().min(interleaved.len() / channels);
            let (piece, rest) = interleaved.split_at(count * channels);
            interleaved = rest;
            self.frames += count as u64;
            let (node, now) = (&self.node, self.now());
            self.onsets
                .push(piece, self.health.faults(), &mut |ago_s, onset| emit(onset_report(node, now, ago_s, onset)));
            if self.analyser.take(piece) {
                let next_hop = self.now().plus_seconds(self.analyser.block.hop_s);
                if next_hop > self.next_report + LOOK_AHEAD {
                    self.report(emit);
                }
            }
        }
    }

    /// Says that the next frame was heard at `time`: after an overrun or a gap, or to correct drift.
    ///
    /// What was learned about the noise and the channels is kept.
    pub fn resync(&mut self, time: Time) {
        let jump_s = time.seconds_since(self.now()).abs();
        (self.anchor, self.frames) = (time, 0);
        if jump_s > MAX_CORRECTION_S {
            self.analyser.restart();
            self.onsets.restart();
            (self.began, self.next_report) = (time, time.floor_to(REPORT_PERIOD));
        }
        if jump_s > MAX_FOLLOWED_BREAK_S {
            self.follower.forget();
        }
    }

    /// Reports on the audio that is left, and then that the node is offline.
    pub fn finish(&mut self, emit: &mut impl FnMut(Report)) {
        let (node, now) = (&self.node, self.now());
        self.onsets.finish(self.health.faults(), &mut |ago_s, onset| emit(onset_report(node, now, ago_s, onset)));
        while self.next_report < self.now() {
            self.report(emit);
        }
        emit(Report { node: self.node.clone(), time: self.now(), content: Content::Offline });
    }

    /// The channels that are left out now.
    pub fn channel_faults(&self) -> &[ChannelFault] {
        self.health.faults()
    }

    /// Whether every channel has been [flat](crate::is_flat) for some seconds.
    pub fn is_deaf(&self) -> bool {
        self.health.is_deaf()
    }

    /// Whether all the microphones have ever clipped for longer than a bang lasts.
    pub fn was_overdriven(&self) -> bool {
        self.health.was_overdriven()
    }

    fn report(&mut self, emit: &mut impl FnMut(Report)) {
        let was_deaf = self.is_deaf();
        let (time, ahead_s) = (self.next_report, self.now().seconds_since(self.next_report));
        if self.health.judge(&self.analyser.block) {
            self.fit_finder();
        }
        let members = self.health.members();
        let bearings = self.finder.as_mut().map_or_else(Vec::new, |finder| {
            finder.search(&self.analyser.block, members);
            self.follower.step(finder.geometry(), finder.candidates(), ahead_s);
            let widening = self.array.microphones().len() as f64 / members.len() as f64;
            self.follower.bearings(finder.geometry(), &self.settings.masks, widening)
        });
        self.analyser.block.clear();
        self.next_report = time + REPORT_PERIOD;
        if time >= self.began && !(was_deaf && self.is_deaf()) {
            let content = if self.is_deaf() { Content::Offline } else { Content::Bearings(bearings) };
            emit(Report { node: self.node.clone(), time, content });
        }
    }
}
