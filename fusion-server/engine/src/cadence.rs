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
/// After a late report, silence may only be more of them on their way, for this long.
const LATE_DOUBT_S: f64 = 5.0;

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
    doubted_until: Time,
}

impl Default for Cadence {
    fn default() -> Self {
        Self {
            period_s: STEP_S,
            seen: false,
            longer: (f32::INFINITY, 0),
            last_report: None,
            covered: None,
            doubted_until: Time::EARLIEST,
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

    pub(crate) fn came_late(&mut self, now: Time) {
        self.doubted_until = now.plus_seconds(LATE_DOUBT_S);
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
        let period_s = f64::from(self.period_s);
        // Steps that were skipped as idle had no source to tell of the silence.
        let skipped = (now.seconds_since(covered) - 2.0 * f64::from(STEP_S)) / period_s;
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
        if !overdue || now < self.doubted_until {
            return None;
        }
        self.covered = Some(due);
        Some(due)
    }
}
