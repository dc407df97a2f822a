//! What a node does about its clock.
//!
//! Audio is timed by a steady clock that never steps. Each report then carries a correction, to the `system`'s clock or
//! by the `offset` from the server's, whichever is the better.

mod offset;
mod system;

use tyto_common::report::REPORT_PERIOD;
use tyto_common::time::Time;
use tyto_proto::v1::{self, report::Content};

pub(super) use offset::Offset;
pub(super) use system::{Reading, Uptime, steady_now};

/// A system clock that is this good is kept by GPS or PTP.
const PRECISE_S: f64 = 100e-6;
/// It is kept unless the server's is further from it than this, where tracking would suffer.
const PRECISE_WITHIN_S: f64 = 0.1;
/// What is allowed for the reading of clocks.
const MARGIN_S: f64 = 200e-6;
/// The error of a time that nothing vouches for, and the most that is ever stated.
const UNKNOWN_S: f64 = 600.0;
/// Bearings, which rest on ten times as much sound, are moved up to this far onto a step of the tracker.
const ON_STEP_S: f64 = 0.02;
/// Of [`Uptime::began_ns`].
const UPTIME_SIGMA_S: f64 = 0.005;

/// Which clock a node's times follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Trust {
    /// The better of the two
    #[default]
    Auto,
    /// The system's, which GPS or PTP keeps right
    Own,
    /// The server's
    Server,
}

/// What is taken off a steady time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Correction {
    pub(super) ahead_s: f64,
    pub(super) sigma_s: f64,
    pub(super) follows_server: bool,
}

impl Correction {
    fn stamp(self, report: &mut v1::Report) {
        report.clock_ahead_ns = Time::from_seconds(self.ahead_s).nanos();
        // Or a clock that is about right would have its bearings fall now into one step, and now into the next.
        let step = (report.time() + REPORT_PERIOD / 2).floor_to(REPORT_PERIOD);
        if matches!(report.content, Some(Content::Bearings(_))) && report.time().seconds_since(step).abs() < ON_STEP_S {
            report.clock_ahead_ns = report.time_ns.saturating_sub(step.nanos());
        }
        report.clock_sigma_s = Some(self.sigma_s.min(UNKNOWN_S) as f32);
    }
}

/// It reads no clock itself.
pub(super) struct Clock {
    trust: Trust,
    /// The server is on this machine, or at least seems so.
    is_beside_server: bool,
    /// Nothing is known of the drift before this, so an old recording is corrected as of then.
    born: Time,
    uptime: Option<Uptime>,
    system: Reading,
    pub(super) offset: Offset,
}

impl Clock {
    pub(super) fn new(trust: Trust, is_beside_server: bool, born: Time, uptime: Option<Uptime>) -> Self {
        Self { trust, is_beside_server, born, uptime, system: Reading::default(), offset: Offset::default() }
    }

    pub(super) fn take_reading(&mut self, reading: Reading) {
        let has_stepped = (reading.lead_s - self.system.lead_s).abs() > reading.blur_s;
        self.system = Reading { lead_s: if has_stepped { reading.lead_s } else { self.system.lead_s }, ..reading };
    }

    /// `None` while nothing vouches for any clock.
    pub(super) fn correction(&self, time: Time) -> Option<Correction> {
        let Reading { lead_s, sigma_s: claim_s, .. } = self.system;
        let own = |sigma_s| Correction { ahead_s: lead_s, sigma_s, follows_server: false };
        let found = match (self.trust, self.offset.at(time.max(self.born))) {
            (Trust::Own, _) => return Some(own(claim_s.unwrap_or(PRECISE_S).min(PRECISE_S))),
            (Trust::Auto, None) => return claim_s.filter(|_| !self.is_beside_server).map(own),
            (_, found) => found?,
        };
        let gap_s = (found.ahead_s - lead_s).abs();
        let agrees = |within_s| self.trust == Trust::Auto && gap_s <= found.reach_s + MARGIN_S + within_s;
        Some(match claim_s {
            _ if self.is_beside_server && agrees(0.0) => own(0.0),
            Some(sigma_s) if sigma_s <= PRECISE_S && agrees(PRECISE_WITHIN_S) => own(sigma_s),
            Some(sigma_s) if sigma_s < found.sigma_s() && agrees(3.0 * sigma_s) => own(sigma_s),
            _ if found.is_rough && agrees(0.0) => own(found.sigma_s().hypot(gap_s)),
            _ => Correction { ahead_s: found.ahead_s, sigma_s: found.sigma_s(), follows_server: true },
        })
    }

    /// Gives a report of this run its correction, if one is known that is surer than any that it has.
    pub(super) fn stamp(&self, report: &mut v1::Report) {
        let is_surer = |new: &Correction| report.clock_sigma_s.is_none_or(|sigma_s| (new.sigma_s as f32) < sigma_s);
        if let Some(correction) = self.correction(Time::from_nanos(report.time_ns)).filter(is_surer) {
            correction.stamp(report);
        }
    }

    /// The same for a report of an earlier run, which ended before it knew the time.
    pub(super) fn stamp_earlier(&self, report: &mut v1::Report, then: Option<&Uptime>) {
        let Some(found) = self.correction(self.born).filter(|_| report.clock_sigma_s.is_none()) else { return };
        let correction = match then.zip(self.uptime.as_ref()).filter(|(then, now)| then.id == now.id) {
            Some((then, now)) => {
                let shift_s = Time::from_nanos(then.began_ns).seconds_since(Time::from_nanos(now.began_ns));
                let age_s = self.born.seconds_since(Time::from_nanos(report.time_ns)) + shift_s;
                // Within what the uptime can tell, the two runs started from one clock.
                let (shift_s, blur_s) =
                    if shift_s.abs() < 3.0 * UPTIME_SIGMA_S { (0.0, 0.0) } else { (shift_s, UPTIME_SIGMA_S) };
                let drifted_s = if found.follows_server { offset::CRYSTAL * age_s.abs() } else { 0.0 };
                Correction { ahead_s: found.ahead_s + shift_s, sigma_s: found.sigma_s + blur_s + drifted_s, ..found }
            }
            // A clock that is ahead now was ahead then. One that is behind may have stopped while the power was off.
            None => Correction { ahead_s: found.ahead_s.max(0.0), sigma_s: UNKNOWN_S, ..found },
        };
        correction.stamp(report);
    }

    /// The clock's part of the node's health.
    pub(super) fn health(&self, now: Time) -> v1::Health {
        let correction = self.correction(now);
        let ahead_s = self.offset.at(now).map_or(0.0, |found| found.ahead_s - self.system.lead_s);
        v1::Health {
            clock_ahead_s: ahead_s,
            clock_sigma_s: correction.map_or(UNKNOWN_S, |it| it.sigma_s) as f32,
            clock_drift_ppm: self.offset.drift_ppm() as f32,
            follows_server: correction.is_some_and(|it| it.follows_server),
            ..v1::Health::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use tyto_common::report::Content;

    use super::*;

    fn at(seconds: f64) -> Time {
        Time::from_seconds(1e9 + seconds)
    }

    /// After ten probes that take 4 ms each way.
    fn clock(trust: Trust, claim_s: Option<f64>, ahead_s: f64) -> Clock {
        let uptime = Uptime { id: "now".into(), began_ns: at(-100.0).nanos() };
        let mut clock = Clock::new(trust, false, at(0.0), Some(uptime));
        clock.take_reading(Reading { sigma_s: claim_s, ..Reading::default() });
        for sent_s in (0..10).map(|count| 2.0 * f64::from(count)) {
            clock.offset.take(at(sent_s), at(sent_s + 0.004 - ahead_s), at(sent_s + 0.008));
        }
        clock
    }

    #[test]
    fn the_better_clock_is_followed() {
        let (gps, ntp) = (Some(2e-6), Some(0.01));
        for (trust, claim_s, ahead_s, follows_server) in [
            (Trust::Auto, None, 0.001, true),
            (Trust::Auto, None, 3600.0, true),
            (Trust::Auto, ntp, 0.001, true),
            (Trust::Auto, gps, 0.03, false),
            (Trust::Auto, gps, 3600.0, true),
            (Trust::Auto, Some(0.001), 0.002, false),
            (Trust::Auto, Some(0.001), 0.03, true),
            (Trust::Own, None, 3600.0, false),
            (Trust::Server, gps, 0.001, true),
        ] {
            let found = clock(trust, claim_s, ahead_s).correction(at(19.0)).unwrap();
            assert_eq!(found.follows_server, follows_server, "{trust:?} {claim_s:?} {ahead_s}");
            assert!((found.ahead_s - if follows_server { ahead_s } else { 0.0 }).abs() < 1e-6);
            assert_eq!(found.sigma_s > 0.002, follows_server);
        }
    }

    #[test]
    fn a_step_of_the_system_clock_moves_only_the_times_that_follow_it() {
        for (trust, claim_s, expected_s) in [(Trust::Auto, None, 0.0), (Trust::Own, Some(1e-6), -0.02)] {
            let mut clock = clock(trust, claim_s, 0.0);
            clock.take_reading(Reading { lead_s: -0.02, blur_s: 1e-5, sigma_s: claim_s });
            assert!((clock.correction(at(19.0)).unwrap().ahead_s - expected_s).abs() < 1e-6);
            assert!((clock.health(at(19.0)).clock_ahead_s - 0.02).abs() < 1e-6);
        }
    }

    #[test]
    fn bearings_that_are_nearly_on_a_step_are_put_on_it_and_onsets_never_are() {
        let (bearings, onset) = (Content::Bearings(Vec::new()), Content::Onset(Default::default()));
        for (content, ahead_s, expected_s) in
            [(&bearings, -0.001, 1.0), (&bearings, 0.201, 0.8), (&bearings, 0.05, 0.95), (&onset, -0.001, 1.001)]
        {
            let mut report = v1::Report::new(0, at(1.0), content);
            clock(Trust::Auto, None, ahead_s).stamp(&mut report);
            assert!(report.time().seconds_since(at(expected_s)).abs() < 1e-5, "{ahead_s}");
        }
    }

    #[test]
    fn a_correction_gives_way_only_to_a_surer_one() {
        for (sigma_s, expected_ns) in [(0.1, 0), (0.001, 50_000_000)] {
            let heard = v1::Report::new(0, at(1.0), &Content::Offline);
            let mut report = v1::Report { clock_ahead_ns: 50_000_000, clock_sigma_s: Some(sigma_s), ..heard };
            clock(Trust::Auto, None, 0.0).stamp(&mut report);
            assert!(report.clock_ahead_ns.abs_diff(expected_ns) < 1000);
        }
    }

    #[test]
    fn what_was_heard_before_the_time_was_known_is_put_right_afterwards() {
        let heard = |time_s| v1::Report::new(0, at(time_s), &Content::Offline);
        let mut report = heard(1.0);
        Clock::new(Trust::Auto, false, at(0.0), None).stamp(&mut report);
        assert_eq!(report, heard(1.0));
        let clock = clock(Trust::Auto, None, -3600.0);
        clock.stamp(&mut report);
        assert!(report.time().seconds_since(at(3601.0)).abs() < 0.001);

        // That run's clock was 500 s further behind, and the report came 10 s after the machine started.
        for (id, expected_s, is_sure) in [("now", 3510.0, true), ("before", -590.0, false)] {
            let mut report = heard(-590.0);
            clock.stamp_earlier(&mut report, Some(&Uptime { id: id.into(), began_ns: at(-600.0).nanos() }));
            assert!(report.time().seconds_since(at(expected_s)).abs() < 0.001, "{id}");
            assert_eq!(report.clock_sigma_s.unwrap() < 0.1, is_sure);
        }
    }
}
