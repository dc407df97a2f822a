//! The last half minute of one microphone, in memory, from which the server may have a few seconds for an alert.

use std::collections::VecDeque;
use std::time::Duration;

use tyto_audio::Resampler;
use tyto_common::time::Time;
use tyto_proto::{CLIP_RATE_HZ, LONGEST_CLIP, v1};

const TAPE_S: usize = 30;
/// After a jump of more than this, what is on the tape no longer has its time.
const BREAK_S: f64 = 0.1;
/// Whatever a server asks, it gets at most so many clips in this time.
const RATION: (usize, Duration) = (60, Duration::from_secs(3600));
const PIECE_BYTES: usize = 4000;
/// A clip's loudest sample, since a distant sound would otherwise be too faint to hear.
const PEAK: f32 = 0.7 * i16::MAX as f32;

struct Clip {
    alert: u64,
    bytes: Vec<u8>,
    sent: usize,
}

#[derive(Default)]
pub(super) struct Clips {
    tape: VecDeque<f32>,
    rate_hz: u32,
    /// When the tape ends.
    end: Time,
    /// By alert, the stretches that have yet to be heard in full.
    asked: Vec<(u64, [Time; 2])>,
    /// The latest requests that were granted.
    granted: VecDeque<(Time, u64)>,
    cut: VecDeque<Clip>,
}

impl Clips {
    /// Takes samples that were heard up to `end`.
    pub(super) fn record(&mut self, samples: impl ExactSizeIterator<Item = f32>, rate_hz: u32, end: Time) {
        let expected = self.end.plus_samples(samples.len() as u64, rate_hz);
        if rate_hz != self.rate_hz || end.seconds_since(expected).abs() > BREAK_S {
            self.tape.clear();
        }
        self.tape.extend(samples.map(|sample| if sample.is_finite() { sample } else { 0.0 }));
        self.tape.drain(..self.tape.len().saturating_sub(TAPE_S * rate_hz as usize));
        (self.rate_hz, self.end) = (rate_hz, end);
        for (alert, span) in self.asked.extract_if(.., |(_, [_, to])| *to <= end).collect::<Vec<_>>() {
            let clip = self.pcm(span).map(|bytes| Clip { alert, bytes, sent: 0 });
            self.cut.extend(clip);
            self.cut.drain(..self.cut.len().saturating_sub(RATION.0));
        }
    }

    fn pcm(&self, span: [Time; 2]) -> Option<Vec<u8>> {
        let ago = |time| (self.end.seconds_since(time) * f64::from(self.rate_hz)).round() as usize;
        let [from, to] = span.map(|time| self.tape.len().saturating_sub(ago(time)));
        let heard = Vec::from_iter(self.tape.range(from..to).copied());
        let mean = heard.iter().sum::<f32>() / heard.len().max(1) as f32;
        let heard = Vec::from_iter(heard.iter().map(|sample| sample - mean));
        let samples = Resampler::new(self.rate_hz, CLIP_RATE_HZ).ok().filter(|_| from < to)?.whole(&heard);
        let gain = PEAK / samples.iter().fold(1e-6, |peak: f32, sample| peak.max(sample.abs()));
        Some(samples.iter().flat_map(|sample| ((sample * gain) as i16).to_le_bytes()).collect())
    }

    pub(super) fn ask(&mut self, alert: u64, [from, to]: [Time; 2], now: Time) {
        self.granted.retain(|&(time, _)| now < time + RATION.1);
        let is_new = self.granted.iter().all(|&(_, granted)| granted != alert);
        if is_new && self.granted.len() < RATION.0 && from < to && from < now {
            tracing::info!("a clip of sound goes to the server, for alert {alert}");
            self.granted.push_back((now, alert));
            self.asked.drain(..self.asked.len().saturating_sub(RATION.0));
            self.asked.push((alert, [from, to.min(from + LONGEST_CLIP)]));
        }
    }

    /// On a new connection, a clip starts again.
    pub(super) fn rewind(&mut self) {
        self.cut.iter_mut().for_each(|clip| clip.sent = 0);
    }

    pub(super) fn take_piece(&mut self) -> Option<v1::ClipPiece> {
        let Clip { alert, bytes, sent } = self.cut.front_mut()?;
        let samples = Vec::from_iter(bytes[*sent..].iter().copied().take(PIECE_BYTES));
        *sent += samples.len();
        let piece = v1::ClipPiece { alert: *alert, samples, is_last: *sent == bytes.len() };
        self.cut.pop_front_if(|_| piece.is_last);
        Some(piece)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A second of silence, with a click in its middle if it is the eleventh.
    fn hear(clips: &mut Clips, second: u32) {
        let samples = (0..16_000).map(|index| if (second, index) == (10, 8000) { 0.01 } else { 0.0 });
        clips.record(samples, 16_000, Time::from_seconds(f64::from(second + 1)));
    }

    #[test]
    fn a_clip_is_cut_once_it_is_heard_and_is_no_longer_than_the_limit() {
        let mut clips = Clips::default();
        (0..11).for_each(|second| hear(&mut clips, second));
        clips.ask(7, [9.5, 100.0].map(Time::from_seconds), Time::from_seconds(11.0));
        assert_eq!(clips.take_piece(), None);
        (11..15).for_each(|second| hear(&mut clips, second));
        clips.take_piece();
        clips.rewind();
        let bytes = Vec::from_iter(std::iter::from_fn(|| clips.take_piece()).flat_map(|piece| piece.samples));
        let samples = Vec::from_iter(bytes.as_chunks().0.iter().map(|&pair| i16::from_le_bytes(pair)));
        assert_eq!((samples.len(), samples.iter().position(|&sample| sample > 20_000)), (80_000, Some(16_000)));
    }

    #[test]
    fn a_server_cannot_listen_for_longer_than_its_ration() {
        let mut clips = Clips::default();
        (0..1000).for_each(|alert| clips.ask(alert, [0.0, 0.01].map(Time::from_seconds), Time::from_seconds(0.5)));
        hear(&mut clips, 0);
        assert_eq!(std::iter::from_fn(|| clips.take_piece()).count(), RATION.0);
    }
}
