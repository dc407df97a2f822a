//! What one node has heard lately, and how surprising each onset was.

use std::collections::VecDeque;
use std::time::Duration;

use tyto_common::report::Label;
use tyto_common::time::Time;

use crate::arrival::Reading;
use crate::incidents::Key;

/// How long onsets and events wait for a late node.
pub(crate) const MEMORY: Duration = Duration::from_secs(60);
/// Ten seconds of hail.
const MAX_ONSETS: usize = 512;
const MAX_LABELLED_SOUNDS: usize = 64;

/// How often a quiet node hears an onset that no other does.
const QUIET_HZ: f64 = 0.008;
/// An onset with less clutter than this came out of quiet.
const SURPRISING_HZ: f64 = 0.2;
/// Echoes of an onset come at these rates, which die away with these time constants: from near walls, and far ones.
const ECHOES: [(f64, f64); 2] = [(6.0, 0.15), (1.0, 1.0)];
pub(crate) const ECHO_SPAN_S: f64 = 4.0;
/// Whatever their level, since a node in a sound's shadow can hear an echo louder than the sound.
const UNREST_HZ: f64 = 0.04;
/// An onset this much weaker than an earlier one is as likely as not to pass for its echo, give or take the second.
const ECHO_DROP_DB: (f64, f64) = (4.0, 2.0);
/// Unexplained onsets are counted over these spans either way, to find the rate of hail or of a busy street. So many
/// in each make no crowd yet, being a few shots in a row or their echoes.
const CROWDS: [(f64, f64); 4] = [(0.25, 2.0), (1.5, 3.0), (8.0, 3.0), (60.0, 2.0)];
/// Those within this many decibels of an onset count so many times, since a crowd's levels lie closer together than
/// those of events. Louder ones count once, and fainter ones not at all.
pub(crate) const ALIKE_DB: f64 = 6.0;
const ALIKE_WEIGHT: f64 = 2.0;
/// At most this share of a crowd falls into a rhythm that another node shares.
const RHYTHMIC_SHARE: f64 = 0.05;

/// More unexplained onsets than this within so many seconds either way are more than echoes can make.
const STORM: (usize, f64) = (20, 1.0);
/// New onsets have the crowd counted again for this many before them.
const RECOUNTED: usize = 6;
/// No more than this many either way are counted.
const CROWD_ONSETS: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Heard {
    pub reading: Reading,
    /// The rate of onsets like it that belong to no new source: the hypothesis that every event must beat.
    pub clutter_hz: f64,
    /// The part of that which is echoes.
    pub echo_hz: f64,
    /// Whether another node has heard the same gaps between onsets.
    pub rhythmic: bool,
    pub owner: Option<Key>,
}

impl Heard {
    /// Whether it came out of quiet: neither echoes nor a crowd account for it.
    pub(crate) fn is_surprising(&self) -> bool {
        self.clutter_hz < SURPRISING_HZ
    }
}

#[derive(Default)]
pub(crate) struct History {
    /// In order of time, each time once.
    onsets: Vec<Heard>,
    labels: VecDeque<(u64, Vec<Label>)>,
    since: Option<Time>,
    until: Option<Time>,
}

impl History {
    /// Notes any report but `Offline`.
    pub(crate) fn note_listening(&mut self, time: Time) {
        match self.until {
            Some(until) if time > until => (self.since, self.until) = (Some(time), None),
            Some(until) if time == until => self.until = None,
            _ => self.since = self.since.or(Some(time)),
        }
    }

    pub(crate) fn note_offline(&mut self, time: Time) {
        if self.since.is_none_or(|since| since <= time) {
            self.until = Some(time);
        }
    }

    pub(crate) fn forget_onsets(&mut self) {
        self.onsets.clear();
    }

    pub(crate) fn listens(&self, time: Time) -> bool {
        self.since.is_some_and(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }

    /// The onsets within `span_s` of a time.
    #[inline]
    pub(crate) fn near(&self, time: Time, span_s: f64) -> &[Heard] {
        let span = (span_s * 1e9) as i64;
        let (from, to) = (time.nanos().saturating_sub(span), time.nanos().saturating_add(span));
        let rest = &self.onsets[self.onsets.partition_point(|heard| heard.reading.time.nanos() < from)..];
        &rest[..rest.iter().take_while(|heard| heard.reading.time.nanos() <= to).count()]
    }

    /// Whether the node hears many onsets around a time that neither a source nor a rhythm explains.
    pub(crate) fn is_stormy(&self, time: Time) -> bool {
        self.near(time, STORM.1).iter().filter(|heard| heard.owner.is_none() && !heard.rhythmic).count() > STORM.0
    }

    fn index(&self, time: Time) -> Result<usize, usize> {
        self.onsets.binary_search_by_key(&time, |heard| heard.reading.time)
    }

    pub(crate) fn get(&self, time: Time) -> Option<&Heard> {
        self.index(time).ok().map(|index| &self.onsets[index])
    }

    pub(crate) fn set_owner(&mut self, time: Time, owner: Option<Key>) {
        if let Ok(index) = self.index(time) {
            self.onsets[index].owner = owner;
        }
    }

    /// Notes that a sound was due here at `first_db`, `age_s` before an onset. A node in its shadow hears only echoes.
    pub(crate) fn note_aftermath(&mut self, time: Time, age_s: f64, first_db: Option<f64>) {
        if let Ok(index) = self.index(time) {
            let heard = &mut self.onsets[index];
            heard.echo_hz = heard.echo_hz.max(echo_rate_hz(age_s, first_db, heard.reading.level_db));
            heard.clutter_hz = heard.clutter_hz.max(QUIET_HZ + heard.echo_hz);
        }
    }

    /// Adds onsets that are in order of time and were heard up to `now`. One that is already there is left out.
    pub(crate) fn add(&mut self, readings: &[Reading], now: Time) {
        let (Some(first), Some(last)) = (readings.first(), readings.last()) else { return };
        let stale = self.onsets.partition_point(|heard| heard.reading.time < first.time - MEMORY);
        self.onsets.drain(..stale.max(self.onsets.len().saturating_sub(MAX_ONSETS)));
        for &reading in readings {
            if let Err(index) = self.index(reading.time) {
                let echo_hz = echo_hz(&reading, &self.onsets[..index]);
                self.onsets.insert(index, Heard { reading, clutter_hz: 0.0, echo_hz, rhythmic: false, owner: None });
            }
        }
        // The first stones of a hailstorm turn out to be part of a crowd only afterwards.
        let from = self.onsets.partition_point(|heard| heard.reading.time < first.time).saturating_sub(RECOUNTED);
        let to = self.onsets.partition_point(|heard| heard.reading.time <= last.time);
        (from..to).for_each(|index| self.recount(index, now));
    }

    /// Notes that an onset is part of a shared rhythm, and says whether that is news.
    pub(crate) fn note_rhythm(&mut self, time: Time, now: Time) -> bool {
        let Some(index) = self.index(time).ok().filter(|&index| !self.onsets[index].rhythmic) else { return false };
        self.onsets[index].rhythmic = true;
        self.recount(index, now);
        true
    }

    fn recount(&mut self, index: usize, now: Time) {
        // The first round of a burst stays as surprising as it was, which tells it from the rounds after it.
        let crowd_hz = match &self.onsets[index] {
            heard if heard.rhythmic => RHYTHMIC_SHARE * self.crowd_hz(index, heard.reading.time),
            _ => self.crowd_hz(index, now),
        };
        let heard = &mut self.onsets[index];
        heard.clutter_hz = QUIET_HZ + crowd_hz.max(heard.echo_hz);
    }

    /// Counts the onsets up to `now`.
    fn crowd_hz(&self, index: usize, now: Time) -> f64 {
        let reading = &self.onsets[index].reading;
        let mut counts = [(0.0, 0.0); CROWDS.len()];
        let nearby = self.onsets[index.saturating_sub(CROWD_ONSETS)..]
            .iter()
            .take(2 * CROWD_ONSETS)
            .take_while(|heard| heard.reading.time <= now);
        for heard in nearby.filter(|heard| heard.owner.is_none() && heard.reading.time != reading.time) {
            let weight = match heard.reading.louder_than_db(reading) {
                Some(louder_db) if louder_db < -ALIKE_DB => continue,
                Some(louder_db) if louder_db < ALIKE_DB => ALIKE_WEIGHT,
                _ => 1.0,
            };
            let apart_s = heard.reading.time.seconds_since(reading.time).abs();
            for ((count, total), _) in counts.iter_mut().zip(CROWDS).filter(|(_, (span_s, _))| apart_s <= *span_s) {
                *count += 1.0;
                *total += weight;
            }
        }
        let rate_hz = |(&(count, total), (span_s, free)): (&(f64, f64), (f64, f64))| {
            total * (1.0 - free / count).max(0.0) / (span_s + now.seconds_since(reading.time).clamp(0.0, span_s))
        };
        counts.iter().zip(CROWDS).map(rate_hz).fold(0.0, f64::max)
    }

    pub(crate) fn set_labels(&mut self, sound: u64, labels: Vec<Label>) {
        self.labels.retain(|(other, _)| *other != sound);
        self.labels.push_front((sound, labels));
        self.labels.truncate(MAX_LABELLED_SOUNDS);
    }

    pub(crate) fn labels(&self, sound: u64) -> Option<&[Label]> {
        self.labels.iter().find(|(other, _)| *other == sound).map(|(_, labels)| &labels[..])
    }
}

/// The rate of echoes at `level_db`, `age_s` after a sound at `first_db`.
fn echo_rate_hz(age_s: f64, first_db: Option<f64>, level_db: Option<f64>) -> f64 {
    let drop_db = first_db.zip(level_db).map_or(ECHO_DROP_DB.0, |(first_db, level_db)| first_db - level_db);
    let rate_hz: f64 = ECHOES.iter().map(|(rate_hz, decay_s)| rate_hz * (-age_s / decay_s).exp()).sum();
    UNREST_HZ + rate_hz / (1.0 + ((ECHO_DROP_DB.0 - drop_db) / ECHO_DROP_DB.1).exp())
}

/// The rate of echoes like `reading`, from whichever of the onsets before it would give the most.
fn echo_hz(reading: &Reading, before: &[Heard]) -> f64 {
    let ages = before.iter().rev().map(|heard| (reading.time.seconds_since(heard.reading.time), &heard.reading));
    let rate_hz = |(age_s, earlier): (f64, &Reading)| echo_rate_hz(age_s, earlier.level_db, reading.level_db);
    ages.take(16).take_while(|(age_s, _)| *age_s < ECHO_SPAN_S).map(rate_hz).fold(0.0, f64::max)
}
