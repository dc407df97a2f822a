//! Instants as integer nanoseconds, and their text forms.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Nanoseconds from the start of a recording, or from the Unix epoch when live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

/// Why a text is not a time.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    /// Neither a number nor a date that can be read one way only.
    #[error("'{0:.60}' is not a time: write seconds, or a date with the year first as in 2026-05-17T04:30:00Z")]
    Unreadable(String),
    /// Outside [`Time::EARLIEST`] to [`Time::LATEST`].
    #[error("'{0:.60}' is an impossible time: it must be in seconds, and lie between 1970 and 2200")]
    Impossible(String),
}

impl Time {
    /// The start of a recording, or the Unix epoch.
    pub const ZERO: Time = Time(0);
    /// The earliest time accepted: a day before zero, which leaves room for a slow clock.
    pub const EARLIEST: Time = Time(-86_400 * NANOS_PER_SECOND);
    /// The latest time accepted: the start of the year 2200.
    pub const LATEST: Time = Time(7_258_118_400 * NANOS_PER_SECOND);

    /// From whole nanoseconds.
    pub const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    /// Whole nanoseconds.
    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// From seconds, to the nearest nanosecond that a float can tell.
    pub fn from_seconds(seconds: f64) -> Self {
        Self::ZERO.plus_seconds(seconds)
    }

    /// Seconds. For a Unix time a float resolves only 0.2 µs, so prefer [`Self::seconds_since`].
    pub fn seconds(self) -> f64 {
        self.seconds_since(Self::ZERO)
    }

    /// Negative if `earlier` is in fact later.
    pub fn seconds_since(self, earlier: Time) -> f64 {
        self.0.saturating_sub(earlier.0) as f64 / NANOS_PER_SECOND as f64
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    /// Moves either way.
    pub fn plus_seconds(self, seconds: f64) -> Self {
        Self(self.0.saturating_add((seconds * NANOS_PER_SECOND as f64).round() as i64))
    }

    /// The time of the sample that comes `count` samples after the one at this time.
    pub fn plus_samples(self, count: u64, rate_hz: u32) -> Self {
        let nanos = i128::from(count) * i128::from(NANOS_PER_SECOND) / i128::from(rate_hz);
        Self(self.0.saturating_add(i64::try_from(nanos).unwrap_or(i64::MAX)))
    }

    /// The last multiple of `step` that is not after this time.
    pub fn floor_to(self, step: Duration) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(nanos_of(step))))
    }

    /// The first multiple of `step` that is not before this time.
    pub fn ceil_to(self, step: Duration) -> Self {
        (self + (step - Duration::from_nanos(1))).floor_to(step)
    }

    /// Whether it lies from [`Self::EARLIEST`] to [`Self::LATEST`].
    pub fn is_possible(self) -> bool {
        (Self::EARLIEST..=Self::LATEST).contains(&self)
    }

    /// Reads seconds, or a year-first date and time. A date with no offset is taken in `zone`.
    pub fn parse(text: &str, zone: &TimeZone) -> Result<Self, TimeError> {
        let nanos = decimal_nanos(text)
            .or_else(|| text.parse::<f64>().ok().filter(|s| s.is_finite()).map(|s| (s * 1e9) as i128))
            .or_else(|| date_nanos(text, zone))
            .ok_or_else(|| TimeError::Unreadable(text.into()))?;
        i64::try_from(nanos)
            .ok()
            .map(Time)
            .filter(|time| time.is_possible())
            .ok_or_else(|| TimeError::Impossible(text.into()))
    }
}

fn nanos_of(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

/// Plain decimal seconds, without the rounding that a float would bring.
fn decimal_nanos(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut nanos = i128::from(whole.parse::<i64>().ok()?.unsigned_abs()) * i128::from(NANOS_PER_SECOND);
    let mut place = NANOS_PER_SECOND;
    for digit in fraction.chars() {
        place /= 10;
        nanos += i128::from(i64::from(digit.to_digit(10)?) * place);
    }
    Some(if whole.starts_with('-') { -nanos } else { nanos })
}

fn date_nanos(text: &str, zone: &TimeZone) -> Option<i128> {
    let text = text.replace(" UTC", "Z").replacen('/', "-", if text.get(4..5) == Some("/") { 2 } else { 0 });
    let pieces = Pieces::parse(&text).ok()?;
    let zone = match pieces.to_numeric_offset() {
        Some(offset) => TimeZone::fixed(offset),
        None => pieces.to_time_zone().ok()?.unwrap_or_else(|| zone.clone()),
    };
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Some(zone.to_timestamp(local).ok()?.as_nanosecond())
}

impl FromStr for Time {
    type Err = TimeError;

    fn from_str(text: &str) -> Result<Self, TimeError> {
        Self::parse(text, &TimeZone::UTC)
    }
}

/// Exact seconds, with at least three decimals.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (nanos, per_second) = (self.0.unsigned_abs(), NANOS_PER_SECOND.unsigned_abs());
        let (mut fraction, mut width) = (nanos % per_second, 9);
        while width > 3 && fraction % 1000 == 0 {
            fraction /= 1000;
            width -= 3;
        }
        let sign = if self.0 < 0 { "-" } else { "" };
        write!(f, "{sign}{}.{fraction:0width$}", nanos / per_second)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(SystemTime::UNIX_EPOCH) {
            Ok(after) => Self::ZERO + after,
            Err(before) => Self::ZERO - before.duration(),
        }
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(nanos_of(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, duration: Duration) -> Time {
        Time(self.0.saturating_sub(nanos_of(duration)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn dates_are_read_in_their_usual_spellings() {
        let expected = Time::from_nanos(1_778_992_200_250_000_000);
        for text in [
            "1778992200.25",
            "2026-05-17T04:30:00.25Z",
            "2026-05-17 04:30:00.25",
            "2026/05/17 04:30:00.25 UTC",
            "2026-05-17T06:30:00.25+02:00",
        ] {
            assert_eq!(text.parse(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn doubtful_times_are_refused() {
        assert!(matches!("01/02/2026 10:00".parse::<Time>(), Err(TimeError::Unreadable(_))));
        assert!(matches!("NaN".parse::<Time>(), Err(TimeError::Unreadable(_))));
        assert!(matches!("1778992200250".parse::<Time>(), Err(TimeError::Impossible(_))));
        assert!(matches!("1e300".parse::<Time>(), Err(TimeError::Impossible(_))));
    }

    proptest! {
        #[test]
        fn text_keeps_every_nanosecond(nanos in Time::EARLIEST.0..Time::LATEST.0, small in -2_000_000_000i64..0) {
            for time in [Time(nanos), Time(small)] {
                prop_assert_eq!(time.to_string().parse(), Ok(time));
            }
        }

        #[test]
        fn the_grid_brackets_a_time(nanos in Time::EARLIEST.0..Time::LATEST.0) {
            let (time, step) = (Time(nanos), Duration::from_millis(200));
            let (floor, ceil) = (time.floor_to(step), time.ceil_to(step));
            prop_assert!(floor <= time && time <= ceil && ceil <= floor + step);
            prop_assert_eq!(ceil.ceil_to(step), ceil);
        }
    }
}
