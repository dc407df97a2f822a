//! The running node: audio in as it happens, reports out to the server.

#[cfg(feature = "capture")]
mod capture;
mod config;
mod meter;
mod outbox;
pub(crate) mod run;
#[cfg(any(test, feature = "capture"))]
mod sample_clock;
mod uplink;

use std::time::Duration;

use tyto_common::program::now;
use tyto_common::report::Name;
use tyto_common::time::Time;
use tyto_dsp::Format;
use tyto_proto::ServerUrl;

use crate::listener::{Hearing, Listener};
use crate::naming::Naming;
use uplink::Uplink;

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
        let labels = hearing.naming.as_ref().map_or_else(Vec::new, Naming::labels);
        let uplink = Uplink::start(&name, labels, server)?;
        Ok(Self { name, hearing, uplink })
    }

    fn listener(&self, format: Format, start: Time) -> anyhow::Result<Listener> {
        Listener::new(&self.name, &self.hearing, format, start)
    }

    /// For audio that is heard at its true pace from `start`. What lies in the past is heard at once.
    pub fn player(&self, format: Format, start: Time) -> anyhow::Result<Player<'_>> {
        let (listener, live_from) = (self.listener(format, start)?, now());
        Ok(Player { uplink: &self.uplink, listener, format, start, live_from, frames: 0 })
    }

    /// Waits until the server has every report, and hangs up.
    pub fn finish(self) {
        self.uplink.wait_until_delivered();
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
    listener: Listener,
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
            std::thread::sleep(heard.since(now()));
            self.listener.set_patient(heard < self.live_from);
            // Unlike a microphone, a recording can wait, so nothing of it need be dropped.
            self.uplink.wait_for_room();
            self.uplink.measure(piece, self.format);
            self.listener.push(piece, &mut |report| self.uplink.send(&report));
        }
    }

    /// The audio has ended.
    pub fn finish(self) {
        self.listener.finish(&mut |report| self.uplink.send(&report));
    }
}
