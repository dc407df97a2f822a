//! Tells when a node has said nothing. Empty reports leave no trace in a file, so silence is worked
//! out from the rate of the reports that hold something.

use tyto_common::report::REPORT_PERIOD;
use tyto_common::time::Time;

use crate::STEP_S;

/// Gaps between reports outside this range are no node's rate.
const PERIODS_S: (f32, f32) = (0.02, 5.0);
/// Gaps within this share of each other are the same period, with jitter.
const JITTER: f32 = 0.15;
/// A longer period is believed once this many gaps have matched it with no shorter one between.
const MATCHES: u32 = 2;
/// The same, once a period has been seen: gaps of two periods are common at a node that hears little.
const MATCHES_TO_SLOW: u32 = 12;
/// For this long after a late report, silence counts only once it is as old as the latest of them was.
const LATE_DOUBT_S: f64 = 5.0;
/// While reports go on coming late, the worst of their lateness is forgotten this fast, in s/s.
const DOUBT_FADING: f64 = 0.1;

#[derive(Clone)]
pub(crate) struct Cadence {
    period_s: f32,
    /// Whether the period has been seen, and is not merely assumed.
    seen: bool,
    /// The shortest gap since the period was last seen, and how often it has come.
    longer: (f32, u32),
    last_report: Option<Time>,
    /// The time up to which reports and silence are accounted for, while the node listens.
    covered: Option<Time>,
    /// How late reports have come, and when the last of those came.
    doubt: (f64, Time),
}

impl Default for Cadence {
    fn default() -> Self {
        Self {
            period_s: STEP_S,
            seen: false,
            longer: (f32::INFINITY, 0),
            last_report: None,
            covered: None,
            doubt: (0.0, Time::EARLIEST),
        }
    }
}

impl Cadence {
    pub(crate) fn period_s(&self) -> f32 {
        self.period_s
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.covered.is_some()
    }

    pub(crate) fn listen(&mut self, time: Time) {
        self.covered.get_or_insert(time);
    }

    pub(crate) fn stop(&mut self) {
        (self.covered, self.last_report) = (None, None);
    }

    pub(crate) fn came_late(&mut self, time: Time, now: Time) {
        let earlier_s = self.lateness_s(now).unwrap_or(0.0) - DOUBT_FADING * now.seconds_since(self.doubt.1).max(0.0);
        self.doubt = (now.seconds_since(time).max(earlier_s), now);
    }

    /// How late the reports may be that are still on their way.
    fn lateness_s(&self, now: Time) -> Option<f64> {
        (now < self.doubt.1.plus_seconds(LATE_DOUBT_S)).then_some(self.doubt.0)
    }

    /// Takes note of a report that holds bearings.
    pub(crate) fn reported(&mut self, time: Time) {
        if let Some(last) = self.last_report {
            self.learn(time.seconds_since(last) as f32);
        }
        self.last_report = self.last_report.max(Some(time));
        self.covered = self.covered.max(Some(time));
    }

    fn learn(&mut self, gap_s: f32) {
        if !(PERIODS_S.0..=PERIODS_S.1).contains(&gap_s) {
            return;
        }
        if gap_s < self.period_s * (1.0 + JITTER) {
            let same = gap_s > self.period_s * (1.0 - JITTER);
            self.period_s += (gap_s - self.period_s) * if same { 0.1 } else { 0.5 };
            (self.seen, self.longer) = (true, (f32::INFINITY, 0));
        } else if gap_s < self.longer.0 * (1.0 - JITTER) {
            self.longer = (gap_s, 1);
        } else if gap_s < self.longer.0 * (1.0 + JITTER) {
            self.longer.1 += 1;
            if self.longer.1 >= if self.seen { MATCHES_TO_SLOW } else { MATCHES } {
                (self.period_s, self.seen, self.longer) = (gap_s, true, (f32::INFINITY, 0));
            }
        }
    }

    /// The time of the next empty report that the node must have made, before the report at `next`
    /// or, without one, up to the step at `now`.
    pub(crate) fn next_silence(&mut self, next: Option<Time>, now: Time) -> Option<Time> {
        let mut covered = self.covered?;
        let (period_s, late_s) = (f64::from(self.period_s), self.lateness_s(now));
        // Steps that were skipped as idle had no source to tell of the silence.
        let skipped = (now.seconds_since(covered) - late_s.unwrap_or(0.0) - 2.0 * f64::from(STEP_S)) / period_s;
        if skipped > 2.0 {
            covered = covered.plus_seconds((skipped.floor() - 1.0) * period_s);
        }
        let on_grid = self.last_report.unwrap_or(covered)
            == self.last_report.unwrap_or(covered).floor_to(REPORT_PERIOD)
            && (self.period_s - STEP_S).abs() < 1e-4;
        let (due, slack_s) = if on_grid {
            (covered.floor_to(REPORT_PERIOD) + REPORT_PERIOD, 0.0)
        } else {
            (covered.plus_seconds(period_s), f64::from(JITTER) * period_s)
        };
        let overdue = match next {
            Some(next) => next.seconds_since(due) > 0.5 * period_s,
            None => now.seconds_since(due) >= slack_s,
        };
        if !overdue || late_s.is_some_and(|late_s| now.seconds_since(due) < late_s - 0.5 * period_s) {
            return None;
        }
        self.covered = Some(due);
        Some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(step: u32) -> Time {
        Time::ZERO + REPORT_PERIOD * step
    }

    #[test]
    fn the_silence_of_a_node_that_is_late_counts_as_late() {
        for late in [1, 5] {
            let mut cadence = Cadence::default();
            cadence.came_late(at(50), at(50 + late));
            cadence.reported(at(50));
            let silences = [50, 51, 52].map(|step| cadence.next_silence(None, at(step + late)));
            assert_eq!(silences, [None, Some(at(51)), Some(at(52))]);
        }
    }

    #[test]
    fn one_long_wait_is_forgotten_among_short_ones() {
        let mut cadence = Cadence::default();
        cadence.came_late(at(0), at(5));
        (5..55).for_each(|step| cadence.came_late(at(step), at(step + 1)));
        assert_eq!(cadence.lateness_s(at(55)), Some(0.2));
    }
}
