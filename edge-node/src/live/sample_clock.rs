//! Ties a sound card's count of frames to the node's steady clock.
//!
//! Audio reaches the program after a delay that varies, and the card's crystal runs a little fast or slow. So the
//! count gives the time, and the least delayed block of each second steers it gently.

use std::time::Duration;

use tyto_common::time::Time;
use tyto_dsp::filter::{AlphaBeta, Gains};

/// Each second's best reading is believed this far.
const GAINS: Gains = Gains::from_alpha(0.1);
/// A second whose best reading is further off than this has lost audio.
const MAX_SURPRISE_S: f64 = 0.01;
/// No card holds audio for longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// How long ago a block's first frame was heard. Some drivers state zero, or the whole age of the stream.
pub(super) fn age_of_block(stated: Duration, frames: usize, rate_hz: u32) -> Duration {
    let length = Duration::from_secs_f64(frames as f64 / f64::from(rate_hz));
    if stated > length + LONGEST_WAIT { length } else { stated.max(length) }
}

pub(super) struct SampleClock {
    rate_hz: u32,
    /// The first block's time, and the frames since.
    origin: Option<(Time, u64)>,
    /// The true time less the counted time, at the start of this second.
    offset_s: AlphaBeta,
    /// The frames of this second so far, and the least by which one of its blocks came later than expected.
    second: (u64, f64),
    /// When the next block was due, before the count started again.
    due: Option<Time>,
    gap_s: Option<f64>,
}

impl SampleClock {
    pub(super) fn new(rate_hz: u32) -> Self {
        Self {
            rate_hz,
            origin: None,
            offset_s: AlphaBeta::default(),
            second: (0, f64::INFINITY),
            due: None,
            gap_s: None,
        }
    }

    fn elapsed_s(&self) -> f64 {
        self.second.0 as f64 / f64::from(self.rate_hz)
    }

    fn expected(&self) -> Option<Time> {
        let (origin, counted) = self.origin?;
        Some(origin.plus_samples(counted, self.rate_hz).plus_seconds(self.offset_s.at(self.elapsed_s())))
    }

    /// Audio has been lost, so the count starts again. The crystal's drift is kept.
    pub(super) fn restart(&mut self) {
        self.due = self.expected().or(self.due);
        (self.origin, self.offset_s.value, self.second) = (None, 0.0, (0, f64::INFINITY));
    }

    /// How much audio was found missing before the last block, if any.
    pub(super) fn take_gap_s(&mut self) -> Option<f64> {
        self.gap_s.take()
    }

    /// The time of a block's first frame, given the time that was read for it, which is never too early.
    pub(super) fn time_of(&mut self, read: Time, frames: u64) -> Time {
        let elapsed_s = self.elapsed_s();
        if elapsed_s >= 1.0 {
            let surprise_s = self.second.1;
            self.offset_s.coast(elapsed_s);
            if surprise_s.abs() > MAX_SURPRISE_S {
                self.offset_s.value += surprise_s;
                self.gap_s = Some(surprise_s).filter(|&gap_s| gap_s > 0.0);
            } else {
                self.offset_s.correct(surprise_s, elapsed_s, GAINS);
            }
            self.second = (0, f64::INFINITY);
        }
        let mut time = self.expected().unwrap_or(read);
        let (origin, counted) = self.origin.get_or_insert((read, 0));
        // The first block may have been held up, and so may all but the best of the first second.
        if *counted < u64::from(self.rate_hz) && read < time {
            (*origin, time) = (origin.plus_seconds(read.seconds_since(time)), read);
        }
        *counted += frames;
        self.gap_s = self.due.take().map(|due| time.seconds_since(due).max(0.0)).or(self.gap_s);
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

    #[test]
    fn after_an_overrun_the_gap_is_counted_and_times_are_true_whatever_the_driver_states() {
        for stated_s in [0.0, 0.01, 5000.0] {
            let (mut clock, mut gaps_s) = (SampleClock::new(16_000), Vec::new());
            for block in (0..100).chain(120..200) {
                let (true_s, late_s) = (f64::from(block) * 0.01, if block == 120 { 0.004 } else { 0.0 });
                if block == 120 {
                    clock.restart();
                }
                let age = age_of_block(Duration::from_secs_f64(stated_s), 160, 16_000);
                let time = clock.time_of(Time::from_seconds(true_s + 0.01 + late_s) - age, 160);
                assert!((time.seconds() - true_s - late_s).abs() < 1e-6, "{stated_s} {block}");
                gaps_s.extend(clock.take_gap_s());
            }
            assert!(matches!(gaps_s[..], [gap_s] if (gap_s - 0.204).abs() < 1e-6), "{gaps_s:?}");
        }
    }
}
