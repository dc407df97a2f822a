//! Why recent sounds raised no alert.

use std::collections::HashMap;
use std::sync::Arc;

use tyto_common::report::{Label, Name};
use tyto_common::time::Time;

use crate::Key;
use crate::judge::Sound;
use crate::rule::Rule;

/// So many sounds are remembered, of those that came near to a rule and of the rest.
const KEPT: usize = 10_000;
/// So many of each kind are told.
const TOLD: usize = 100;
const MAX_NODES: usize = 8;

/// The condition that a sound failed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Miss {
    Label,
    /// It may yet get a position.
    Waiting,
    Echo,
    NoZone,
    Unplaced,
    Outside,
    Unsure(Label),
    Quiet(Option<f64>),
    Hours,
    Brief(f64),
    Crowded,
}

impl Miss {
    /// Higher is nearer to an alert.
    pub(crate) fn nearness(&self) -> f64 {
        match self {
            Self::Label | Self::Waiting => 0.0,
            Self::Unsure(label) if label.confidence < 0.05 => 0.0,
            Self::Echo | Self::NoZone => 1.0,
            Self::Unplaced | Self::Outside => 2.0,
            Self::Unsure(label) => 3.0 + label.confidence,
            Self::Quiet(level_db) => 6.0 + level_db.unwrap_or(-1e3) / 1e3,
            Self::Hours => 8.0,
            Self::Brief(_) | Self::Crowded => 9.0,
        }
    }

    fn words(&self, rule: &Rule) -> String {
        let (zone, least_db) = (rule.zone.as_deref().unwrap_or_default(), rule.min_level_db.unwrap_or_default());
        let cause = match self {
            Self::Label | Self::Waiting => "it has none of the rule's labels".into(),
            Self::Echo => "it is taken for an echo of a sound that has a position".into(),
            Self::NoZone => format!("there is no zone '{zone}'"),
            Self::Unplaced => format!("it has no position, and does not seem to come from the zone '{zone}'"),
            Self::Outside => format!("it is outside the zone '{zone}'"),
            Self::Unsure(Label { name, confidence }) => {
                format!("its confidence as {name} is {confidence:.2}, under {}", rule.min_confidence)
            }
            Self::Quiet(Some(level_db)) => format!("its level is {level_db:.1} dB, under {least_db} dB"),
            Self::Quiet(None) => "it came without a level".into(),
            Self::Hours => format!("it is outside the hours {}", rule.hours.map(String::from).unwrap_or_default()),
            Self::Brief(lasted_s) => format!("it has lasted {lasted_s:.1} s, under {} s", rule.min_duration_s),
            Self::Crowded => "the rule has too many incidents at once".into(),
        };
        format!("rule '{}': {cause}", rule.name)
    }
}

/// A sound that raised no alert.
#[derive(Clone, Debug, PartialEq)]
pub struct Silenced {
    /// When it was last heard.
    pub time: Time,
    /// Its likeliest label.
    pub label: Option<Name>,
    /// Some of those that heard it.
    pub nodes: Vec<Name>,
    /// What it lacked for the rule that it came nearest to, in words.
    pub reason: String,
}

#[derive(Default)]
struct Entry {
    time: Time,
    label: Option<Name>,
    nodes: Vec<Name>,
    nearest: Option<(Miss, Arc<Rule>)>,
    has_alerted: bool,
}

#[derive(Default)]
pub(crate) struct Log {
    entries: HashMap<Key, Entry>,
}

impl Log {
    pub(crate) fn note(&mut self, key: Key, sound: &Sound, nearest: Option<(Miss, &Arc<Rule>)>, has_alerted: bool) {
        let entry = self.entries.entry(key).or_default();
        entry.has_alerted |= has_alerted;
        let hearings = sound.witnesses.iter().map(|witness| witness.hearing);
        entry.time = hearings.clone().map(|hearing| hearing.last).fold(entry.time, Time::max);
        let likeliest = hearings.filter_map(|it| it.likeliest()).max_by(|a, b| a.confidence.total_cmp(&b.confidence));
        entry.label = likeliest.map(|label| label.name.clone()).or(entry.label.take());
        for witness in sound.witnesses.iter().take(MAX_NODES) {
            if entry.nodes.len() < MAX_NODES && !entry.nodes.contains(&witness.ear.name) {
                entry.nodes.push(witness.ear.name.clone());
            }
        }
        let kept = entry.nearest.as_ref().map_or(f64::MIN_POSITIVE, |(miss, _)| miss.nearness());
        if let Some((miss, rule)) = nearest.filter(|(miss, _)| miss.nearness() >= kept) {
            entry.nearest = Some((miss, rule.clone()));
        }
    }

    /// For a node's sound that has become part of a track or an event.
    pub(crate) fn forget(&mut self, key: &Key) {
        self.entries.remove(key);
    }

    /// The time of the newest to drop, among those that came near to no rule, and among those that did.
    fn oldest(&self) -> [Time; 2] {
        [false, true].map(|is_near| {
            let alike = self.entries.values().filter(|entry| entry.nearest.is_some() == is_near);
            let mut times: Vec<_> = alike.map(|entry| entry.time).collect();
            let older = times.len().checked_sub(KEPT + 1);
            older.map_or(Time::EARLIEST, |older| *times.select_nth_unstable(older).1)
        })
    }

    pub(crate) fn forget_old(&mut self) {
        if self.entries.len() > 3 * KEPT {
            let oldest = self.oldest();
            self.entries.retain(|_, entry| entry.time > oldest[usize::from(entry.nearest.is_some())]);
        }
    }

    /// The newest first.
    pub(crate) fn latest(&self) -> Vec<Silenced> {
        let (mut all, mut told) = (Vec::from_iter(self.entries.values().filter(|it| !it.has_alerted)), [0; 2]);
        all.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.time));
        all.retain(|entry| {
            let told = &mut told[usize::from(entry.nearest.is_some())];
            *told += 1;
            *told <= TOLD
        });
        let tell = |Entry { time, label, nodes, nearest, .. }: &Entry| {
            let reason = match (nearest, label) {
                (Some((miss, rule)), _) => miss.words(rule),
                (None, Some(label)) => format!("no rule asks for the label '{label}'"),
                (None, None) => "it has no label, and no rule asks for any sound".into(),
            };
            Silenced { time: *time, label: label.clone(), nodes: nodes.clone(), reason }
        };
        all.into_iter().map(tell).collect()
    }
}
