//! The running node: audio in as it happens, reports out to the server.
//!
//! Audio from `capture` or a recording goes through a `feed`, whose reports get a correction from the `clock` and wait
//! in the `outbox`. From there the `line` sends what the `talk` picks, and the `spool` keeps the rest on the disk.

mod bookmark;
#[cfg(feature = "capture")]
mod capture;
#[cfg(feature = "capture")]
mod card;
mod channels;
mod clips;
mod clock;
mod config;
pub(crate) mod doctor;
mod feed;
mod line;
mod meter;
mod outbox;
pub(crate) mod run;
#[cfg(any(test, feature = "capture"))]
mod sample_clock;
mod spool;
mod state;
mod talk;
mod uplink;

use std::time::Duration;

use tyto_common::report::Name;
use tyto_common::time::Time;
use tyto_dsp::Format;
use tyto_proto::ServerUrl;

use crate::listener::Hearing;
use crate::naming::Naming;
use clock::steady_now;
use feed::Feed;
use uplink::{Options, Uplink};

/// Played audio comes in pieces of this length, as from a sound card.
const PIECE: Duration = Duration::from_millis(10);

/// A node that reports to a server, whether or not that is there yet.
pub struct Node {
    name: Name,
    hearing: Hearing,
    uplink: Uplink,
}

impl Node {
    /// Starts to connect in the background.
    pub fn start(name: Name, hearing: Hearing, server: ServerUrl) -> anyhow::Result<Self> {
        Self::start_with(name, hearing, server, Options::default())
    }

    fn start_with(name: Name, hearing: Hearing, server: ServerUrl, options: Options) -> anyhow::Result<Self> {
        let labels = hearing.naming.as_ref().map_or_else(Vec::new, Naming::labels);
        let uplink = Uplink::start(&name, labels, server, options)?;
        Ok(Self { name, hearing, uplink })
    }

    /// For audio that is heard at its true pace from `start`. What lies in the past is heard at once.
    pub fn player(&self, format: Format, start: Time) -> anyhow::Result<Player<'_>> {
        let (feed, live_from) = (Feed::new(self, format, start)?, steady_now());
        Ok(Player { uplink: &self.uplink, feed, format, start, live_from, frames: 0 })
    }

    /// Waits until the server has every report, and hangs up.
    pub fn finish(self) {
        if self.uplink.shared.lock().talk.is_none() {
            tracing::info!("{}: the recording has ended, and its reports wait for the server", self.name);
        }
        self.uplink.wait_until(|state| state.waiting() == 0);
        self.uplink.shared.lock().bookmark = None;
        self.hang_up();
    }

    /// Takes its leave of the server, whether or not that has every report.
    pub fn hang_up(self) {
        self.uplink.hang_up();
    }
}

/// Plays audio to a [`Node`].
pub struct Player<'a> {
    uplink: &'a Uplink,
    feed: Feed<'a>,
    format: Format,
    start: Time,
    /// What was heard before this is not live, and can wait for its labels.
    live_from: Time,
    frames: u64,
}

impl Player<'_> {
    /// Returns once the last of these interleaved frames has been heard.
    pub fn play(&mut self, interleaved: &[f32]) {
        let Format { rate_hz, channels } = self.format;
        let piece_frames = (f64::from(rate_hz) * PIECE.as_secs_f64()) as usize;
        for piece in interleaved.chunks(piece_frames * channels) {
            self.frames += (piece.len() / channels) as u64;
            let heard = self.start.plus_samples(self.frames, rate_hz);
            std::thread::sleep(heard.since(steady_now()));
            self.feed.listener.set_patient(heard < self.live_from);
            // Unlike a microphone, a recording can wait, so nothing of it need be dropped.
            self.uplink.wait_until(|state| state.outbox.has_room());
            self.feed.push(piece, heard);
        }
    }

    /// The audio has ended.
    pub fn finish(self) {
        self.feed.finish();
    }
}
