//! Joins the stages, and keeps the time.

use std::time::Duration;

use tyto_common::array::Array;
use tyto_common::report::{Content, Name, Onset, REPORT_PERIOD, Report};
use tyto_common::time::Time;

use crate::direction::Finder;
use crate::follow::Follower;
use crate::geometry::Geometry;
use crate::health::ChannelFault;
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
    format: Format,
    /// When the frame was heard from which `frames` counts.
    anchor: Time,
    frames: u64,
    /// When the audio last began after a break. No report is older.
    began: Time,
    next_report: Time,
    analyser: Analyser,
    /// Absent if the microphones give no azimuth.
    finder: Option<Finder>,
    follower: Follower,
    onsets: Detector,
}

fn onset_report(node: &Name, now: Time, ago_s: f64, onset: Onset) -> Report {
    Report { node: node.clone(), time: now.plus_seconds(-ago_s), content: Content::Onset(onset) }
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
        let analyser = Analyser::new(array, format);
        let positions_m: Vec<_> = array.microphones().iter().map(|microphone| microphone.position_m).collect();
        let geometry = Geometry::new(&positions_m, format.rate_hz, settings.wave_speed_mps);
        Ok(Self {
            node,
            format,
            anchor: start,
            frames: 0,
            began: start,
            next_report: start.floor_to(REPORT_PERIOD),
            onsets: Detector::new(array, format, geometry.clone()),
            finder: geometry.map(|geometry| Finder::new(geometry, &analyser.block)),
            analyser,
            follower: Follower::default(),
        })
    }

    /// When the next frame will have been heard.
    fn now(&self) -> Time {
        self.anchor.plus_samples(self.frames, self.format.rate_hz)
    }

    /// Takes any number of whole interleaved frames, with full scale at ±1. How audio is cut into calls changes nothing.
    ///
    /// Emits a report of bearings, if only an empty one, for every whole multiple of [`REPORT_PERIOD`].
    pub fn push(&mut self, mut interleaved: &[f32], emit: &mut impl FnMut(Report)) {
        let channels = self.format.channels;
        while interleaved.len() >= channels {
            let count = self.analyser.wanted().min(interleaved.len() / channels);
            let (piece, rest) = interleaved.split_at(count * channels);
            interleaved = rest;
            self.frames += count as u64;
            let (node, now) = (&self.node, self.now());
            self.onsets.push(piece, &[], &mut |ago_s, onset| emit(onset_report(node, now, ago_s, onset)));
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
        self.onsets.finish(&[], &mut |ago_s, onset| emit(onset_report(node, now, ago_s, onset)));
        while self.next_report < self.now() {
            self.report(emit);
        }
        emit(Report { node: self.node.clone(), time: self.now(), content: Content::Offline });
    }

    /// The channels that are left out now.
    pub fn channel_faults(&self) -> &[ChannelFault] {
        &[]
    }

    fn report(&mut self, emit: &mut impl FnMut(Report)) {
        let (time, ahead_s) = (self.next_report, self.now().seconds_since(self.next_report));
        let bearings = self.finder.as_mut().map_or_else(Vec::new, |finder| {
            finder.search(&self.analyser.block);
            self.follower.step(finder.geometry(), finder.candidates(), ahead_s);
            self.follower.bearings(finder.geometry())
        });
        self.analyser.block.frames = 0;
        self.next_report = time + REPORT_PERIOD;
        if time >= self.began {
            emit(Report { node: self.node.clone(), time, content: Content::Bearings(bearings) });
        }
    }
}
