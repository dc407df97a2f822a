//! Finds how far the node's time is ahead of the server's, and how fast that changes.
//!
//! The server reads its clock between a probe's leaving and the echo's coming back, which bounds the offset on both
//! sides, whatever the link does. The quickest way out and the quickest way back of the last minutes give the tightest
//! bounds, and the estimate lies midway. A line through the probes, the quick ones weighing most, gives the drift.

use std::collections::VecDeque;

use tyto_common::time::Time;

/// So many probes give the drift, and the latest so many of them the offset.
const KEPT: (usize, usize) = (256, 48);
/// Fewer probes than this may all have been held up on one side.
const FEW: usize = 6;
/// After those, probes that come closer together than this are thinned out.
const SPACING_S: f64 = 1.5;
/// The spread of crystals' rates.
pub(super) const CRYSTAL: f64 = 50e-6;
/// How far a rate wanders with the weather.
const WANDER: f64 = 2e-6;
/// A probe that misses the bounds by more than this shows that a clock has stepped.
const STEP_S: f64 = 0.002;
/// No link's delay is steadier than this.
const LEAST_JITTER_S: f64 = 20e-6;

#[derive(Clone, Copy)]
struct Probe {
    time: Time,
    middle_s: f64,
    /// Half its round trip.
    reach_s: f64,
}

/// How far the node's time is ahead of the server's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub(crate) ahead_s: f64,
    /// The truth is within this of it, even if all the delay is on one side.
    pub(crate) reach_s: f64,
    /// It rests on few probes.
    pub(crate) is_rough: bool,
}

impl Estimate {
    /// Nothing tells how the delay is shared between the two ways.
    pub(crate) fn sigma_s(&self) -> f64 {
        self.reach_s / 3f64.sqrt()
    }
}

pub(crate) struct Offset {
    probes: VecDeque<Probe>,
    /// In s/s, with its standard deviation.
    drift: (f64, f64),
    /// The drift as it was known before the last step.
    prior: f64,
}

impl Default for Offset {
    fn default() -> Self {
        Self { probes: VecDeque::new(), drift: (0.0, CRYSTAL), prior: 0.0 }
    }
}

impl Offset {
    /// `sent` and `received` are in the node's time, and `read` in the server's.
    pub(crate) fn take(&mut self, sent: Time, read: Time, received: Time) {
        let reach_s = received.seconds_since(sent) / 2.0;
        if reach_s < 0.0 || !read.is_possible() {
            return;
        }
        let time = sent.plus_seconds(reach_s);
        let probe = Probe { time, middle_s: time.seconds_since(read), reach_s };
        if self.at(time).is_some_and(|it| (it.ahead_s - probe.middle_s).abs() > it.reach_s + reach_s + STEP_S) {
            (self.prior, self.probes) = (self.drift.0, VecDeque::new());
        }
        let count = self.probes.len();
        if count >= FEW && time.seconds_since(self.probes[count - 2].time) < SPACING_S {
            let last = &mut self.probes[count - 1];
            *last = if reach_s < last.reach_s { probe } else { *last };
        } else {
            self.probes.push_back(probe);
            self.probes.drain(..self.probes.len().saturating_sub(KEPT.0));
        }
        self.fit_drift(probe);
    }

    /// A probe's middle is off by at most what its trip took beyond the quickest.
    fn fit_drift(&mut self, origin: Probe) {
        let mut reaches_s = Vec::from_iter(self.probes.iter().map(|probe| probe.reach_s));
        reaches_s.sort_unstable_by(f64::total_cmp);
        let jitter_s = reaches_s[reaches_s.len() / 4] - reaches_s[0] + LEAST_JITTER_S;
        let points = self.probes.iter().map(|probe| {
            let weight = (probe.reach_s - reaches_s[0]).hypot(jitter_s).powi(-2);
            (weight, probe.time.seconds_since(origin.time), probe.middle_s - origin.middle_s)
        });
        let (total, sum_s) = points.clone().fold((0.0, 0.0), |sums, (w, t, _)| (sums.0 + w, sums.1 + w * t));
        let (spread, slope) = points.fold((CRYSTAL.powi(-2), self.prior * CRYSTAL.powi(-2)), |sums, (w, t, y)| {
            let t = t - sum_s / total;
            (sums.0 + w * t * t, sums.1 + w * t * y)
        });
        self.drift = (slope / spread, spread.sqrt().recip());
    }

    pub(crate) fn drift_ppm(&self) -> f64 {
        self.drift.0 * 1e6
    }

    /// For any time, once a probe has come back. The further from the probes, the wider it is.
    pub(crate) fn at(&self, time: Time) -> Option<Estimate> {
        let slack = 2.0 * self.drift.1 + WANDER;
        let bounds = self.probes.iter().rev().take(KEPT.1).map(|probe| {
            let age_s = time.seconds_since(probe.time);
            let (middle_s, reach_s) = (probe.middle_s + self.drift.0 * age_s, probe.reach_s + slack * age_s.abs());
            (middle_s - reach_s, middle_s + reach_s, reach_s)
        });
        let (least_s, most_s, quickest_s) = bounds.reduce(|a, b| (a.0.max(b.0), a.1.min(b.1), a.2.min(b.2)))?;
        // A step too small to notice pinches the bounds, so they are believed no tighter than one probe's.
        let reach_s = quickest_s.max((least_s - most_s) / 2.0);
        Some(Estimate { ahead_s: least_s.midpoint(most_s), reach_s, is_rough: self.probes.len() < FEW })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rand::prelude::*;

    use super::*;

    /// A link whose ways each take a least time, and then an exponential one.
    struct Link {
        random: StdRng,
        least_s: [f64; 2],
        jitter_s: f64,
    }

    fn at(seconds: f64) -> Time {
        Time::from_seconds(1e9 + seconds)
    }

    impl Link {
        /// Probes every 2 s, while the node is `ahead_s` of the server.
        fn run(&mut self, offset: &mut Offset, seconds: std::ops::Range<u32>, ahead_s: impl Fn(f64) -> f64) {
            for sent_s in seconds.step_by(2).map(f64::from) {
                let [out_s, back_s] = self.least_s.map(|it| it - self.jitter_s * self.random.random::<f64>().ln());
                offset.take(at(sent_s), at(sent_s + out_s - ahead_s(sent_s)), at(sent_s + out_s + back_s));
            }
        }
    }

    fn link(seed: u64, least_s: [f64; 2], jitter_s: f64) -> Link {
        Link { random: StdRng::seed_from_u64(seed), least_s, jitter_s }
    }

    #[test]
    fn on_wifi_a_drifting_clock_is_found_to_half_a_millisecond_and_held_through_an_outage() {
        let ahead_s = |time_s| 3600.0 + 80e-6 * time_s;
        for seed in 0..20 {
            let mut offset = Offset::default();
            link(seed, [0.001; 2], 0.004).run(&mut offset, 0..600, ahead_s);
            let error_s = |time_s| (offset.at(at(time_s)).unwrap().ahead_s - ahead_s(time_s)).abs();
            assert!(error_s(600.0) < 0.0005 && error_s(1200.0) < 0.002, "{} {}", error_s(600.0), error_s(1200.0));
            assert!((offset.drift_ppm() - 80.0).abs() < 2.0, "{}", offset.drift_ppm());
        }
    }

    #[test]
    fn a_step_is_followed_at_the_next_probe() {
        for step_s in [0.02, -3600.0] {
            let (mut offset, mut link) = (Offset::default(), link(1, [0.001; 2], 0.0005));
            link.run(&mut offset, 0..100, |_| 0.0);
            link.run(&mut offset, 100..101, |_| step_s);
            assert!((offset.at(at(101.0)).unwrap().ahead_s - step_s).abs() < 0.001);
        }
    }

    #[test]
    fn a_flood_of_probes_does_not_push_out_the_past() {
        let mut offset = Offset::default();
        for sent_s in (0..1000).map(|count| f64::from(count) * 0.1) {
            offset.take(at(sent_s), at(sent_s + 0.001), at(sent_s + 0.002));
        }
        assert!(offset.probes.len() < 150 && offset.probes[0].time < at(1.0));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(40))]
        #[test]
        fn the_truth_is_within_reach_on_any_link(
            seed: u64, least_s in [0.0..0.3, 0.0..0.3], jitter_s in 0.0..0.2, drift in -90e-6..90e-6, seconds in 1..300u32,
        ) {
            let (mut offset, ahead_s) = (Offset::default(), |time_s| 5.0 + drift * time_s);
            link(seed, least_s, jitter_s).run(&mut offset, 0..seconds, ahead_s);
            for time_s in [0.0, seconds.into(), f64::from(seconds) + 100.0] {
                let found = offset.at(at(time_s)).unwrap();
                prop_assert!((found.ahead_s - ahead_s(time_s)).abs() <= found.reach_s + 1e-4, "{found:?}");
            }
        }
    }
}
