//! Ties a sound card's count of frames to the system's clock.
//!
//! Audio reaches the program after a delay that varies, and the card's crystal runs a little fast or slow. So the
//! count gives the time, and the least delayed block of each second steers it gently.

use tyto_common::time::Time;
use tyto_dsp::filter::{AlphaBeta, Gains};

/// Each second's best reading is believed this far.
const GAINS: Gains = Gains::from_alpha(0.1);
/// A second whose best reading is further off than this has lost audio, or the system's clock has stepped.
const MAX_SURPRISE_S: f64 = 0.01;

pub(super) struct SampleClock {
    rate_hz: u32,
    /// The first block's time, and the frames since.
    origin: Option<(Time, u64)>,
    /// The true time less the counted time, at the start of this second.
    offset_s: AlphaBeta,
    /// The frames of this second so far, and the least by which one of its blocks came later than expected.
    second: (u64, f64),
}

impl SampleClock {
    pub(super) fn new(rate_hz: u32) -> Self {
        Self { rate_hz, origin: None, offset_s: AlphaBeta::default(), second: (0, f64::INFINITY) }
    }

    /// Audio has been lost, so the count starts again. The crystal's drift is kept.
    #[cfg(feature = "capture")]
    pub(super) fn restart(&mut self) {
        (self.origin, self.offset_s.value, self.second) = (None, 0.0, (0, f64::INFINITY));
    }

    /// The time of a block's first frame, given the time that was read for it, which is never too early.
    pub(super) fn time_of(&mut self, read: Time, frames: u64) -> Time {
        let elapsed_s = self.second.0 as f64 / f64::from(self.rate_hz);
        if elapsed_s >= 1.0 {
            let surprise_s = self.second.1;
            self.offset_s.coast(elapsed_s);
            if surprise_s.abs() > MAX_SURPRISE_S {
                self.offset_s.value += surprise_s;
            } else {
                self.offset_s.correct(surprise_s, elapsed_s, GAINS);
            }
            self.second = (0, f64::INFINITY);
        }
        let (origin, counted) = self.origin.get_or_insert((read, 0));
        let offset_s = self.offset_s.at(self.second.0 as f64 / f64::from(self.rate_hz));
        let time = origin.plus_samples(*counted, self.rate_hz).plus_seconds(offset_s);
        *counted += frames;
        self.second = (self.second.0 + frames, self.second.1.min(read.seconds_since(time)));
        time
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// The error of each block's time, for 10 ms blocks from a card that runs 80 ppm fast, read up to 8 ms late.
    fn errors_s(seconds: u32, lost_at_s: f64) -> Vec<f64> {
        let (mut clock, mut random) = (SampleClock::new(16_000), StdRng::seed_from_u64(1));
        let error_s = |block| {
            let counted_s = f64::from(block) * 0.01 * (1.0 - 80e-6);
            let true_s = counted_s + if counted_s > lost_at_s { 0.2 } else { 0.0 };
            clock.time_of(Time::from_seconds(true_s + random.random_range(0.0..0.008)), 160).seconds() - true_s
        };
        (0..seconds * 100).map(error_s).collect()
    }

    #[test]
    fn a_cards_drift_is_followed_through_the_jitter() {
        assert!(errors_s(600, f64::INFINITY)[12_000..].iter().all(|error_s| error_s.abs() < 0.0003));
    }

    #[test]
    fn audio_that_is_lost_without_a_word_is_noticed_within_two_seconds() {
        assert!(errors_s(140, 120.5)[12_250..].iter().all(|error_s| error_s.abs() < 0.001));
    }
}
