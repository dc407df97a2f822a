//! One unbroken stream of audio into a node, from a card or a recording.

use std::time::Duration;

use tyto_common::array::Array;
use tyto_common::time::Time;
use tyto_dsp::Format;

use super::Node;
use super::channels::Aligner;
use super::clock::steady_now;
use super::state::Trouble;
use crate::listener::Listener;
use crate::presets::{Board, firmware_fault};

/// The order of the channels should be plain within this time.
const ORDER_WITHIN: Duration = Duration::from_secs(2);
pub(super) const NO_ORDER: &str = "the board's two playback channels are not the only silent ones, so the order of \
    its channels cannot be told, and its bearings may be turned";

pub(super) struct Feed<'a> {
    node: &'a Node,
    pub(super) listener: Listener,
    format: Format,
    aligner: Option<Aligner>,
    began: Time,
}

impl<'a> Feed<'a> {
    pub(super) fn new(node: &'a Node, format: Format, start: Time) -> anyhow::Result<Self> {
        let (listener, array) = (Listener::new(&node.name, &node.hearing, format, start)?, node.hearing.array.as_ref());
        let fault = array.and_then(|array| firmware_fault(array, format.channels));
        node.uplink.shared.lock().set_trouble(Trouble::Firmware, fault);
        let aligner = array.and_then(Board::of).and_then(|board| Aligner::new(board, format.channels));
        Ok(Self { node, listener, format, aligner, began: start })
    }

    /// Audio has been lost, and the driver may have started again on another channel.
    #[cfg(feature = "capture")]
    pub(super) fn restart(&mut self, time: Time) {
        self.aligner.iter_mut().for_each(|aligner| aligner.rotation = None);
        self.began = time;
    }

    /// Takes interleaved frames that were heard up to `end`.
    pub(super) fn push(&mut self, interleaved: &[f32], end: Time) {
        let (uplink, Format { rate_hz, channels }) = (&self.node.uplink, self.format);
        let interleaved = self.aligner.as_mut().map_or(interleaved, |aligner| aligner.align(interleaved));
        self.listener.push(interleaved, &mut |report| uplink.send(&report));

        let faults = self.listener.faults();
        let mut state = uplink.shared.lock();
        state.meter.push(interleaved, self.format, steady_now());
        state.channel_faults = faults.iter().map(ToString::to_string).collect();
        if let Some(clips) = &mut state.clips {
            let microphones = self.node.hearing.array.iter().flat_map(Array::microphones).map(|it| it.channel);
            let mut sound = microphones.filter(|&channel| faults.iter().all(|fault| fault.channel != channel));
            let index = sound.next().map_or(0, |channel| channel - 1);
            clips.record(interleaved.chunks_exact(channels).map(|frame| frame[index]), rate_hz, end);
        }
        let is_lost = self.aligner.as_ref().is_some_and(|it| it.rotation.is_none()) && end > self.began + ORDER_WITHIN;
        state.set_trouble(Trouble::Order, is_lost.then(|| NO_ORDER.into()));
    }

    /// The audio has ended.
    pub(super) fn finish(self) {
        let uplink = &self.node.uplink;
        self.listener.finish(&mut |report| uplink.send(&report));
        uplink.shared.lock().channel_faults.clear();
    }
}
