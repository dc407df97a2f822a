//! What a user asks to be told about.

use std::collections::HashSet;

use jiff::civil;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use tyto_common::report::check_name;
use tyto_common::time::Time;

/// The label by which a rule asks for nodes that have stopped listening.
pub const DEAF_NODE: &str = "deaf node";
const MAX_RULES: usize = 100;
const MAX_LABELS: usize = 100;
const DAY_S: f64 = 86_400.0;

/// A sound must meet all of a rule's conditions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// Unique among the rules.
    pub name: String,
    /// Whether it is applied.
    pub enabled: bool,
    /// In any letter case. None means any sound.
    pub labels: Vec<String>,
    /// What one node's confidences in these labels must add up to.
    pub min_confidence: f64,
    /// The name of the zone that the sound must be in.
    pub zone: Option<String>,
    /// At 1 m if the sound has a position, and else at the node.
    pub min_level_db: Option<f64>,
    /// How long the incident must have lasted, pauses included.
    pub min_duration_s: f64,
    /// When in the day it applies.
    pub hours: Option<Hours>,
    /// A longer pause ends an incident.
    pub max_pause_s: f64,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            name: String::new(),
            enabled: true,
            labels: Vec::new(),
            min_confidence: 0.5,
            zone: None,
            min_level_db: None,
            min_duration_s: 0.0,
            hours: None,
            max_pause_s: 30.0,
        }
    }
}

impl Rule {
    /// A rule on these labels alone.
    pub fn on(name: &str, labels: &[&str]) -> Self {
        Self { name: name.into(), labels: labels.iter().map(|&label| label.into()).collect(), ..Self::default() }
    }

    /// The rules of a site that has set none.
    pub fn defaults() -> Vec<Self> {
        vec![
            Self::on("scream", &["scream"]),
            // Nodes often disagree on which of the two they heard, and it is still one incident.
            Self::on("gunshot or explosion", &["gunshot", "explosion"]),
            Self::on("breaking glass", &["glass"]),
            Self { min_duration_s: 10.0, ..Self::on("node gone deaf", &[DEAF_NODE]) },
        ]
    }

    /// Names the first thing that cannot be right.
    pub fn check_all(rules: &[Self]) -> Result<(), String> {
        check_names("rule", rules.iter().map(|rule| &rule.name), MAX_RULES)?;
        rules.iter().try_for_each(|rule| rule.check().map_err(|cause| format!("rule '{}': {cause}", rule.name)))
    }

    fn check(&self) -> Result<(), String> {
        check_names("label", self.labels.iter(), MAX_LABELS)?;
        for (key, value, least, most) in [
            ("min_confidence", self.min_confidence, 0.0, 1.0),
            ("min_level_db", self.min_level_db.unwrap_or(0.0), -1000.0, 1000.0),
            ("min_duration_s", self.min_duration_s, 0.0, DAY_S),
            ("max_pause_s", self.max_pause_s, 1.0, DAY_S),
        ] {
            if !(least..=most).contains(&value) {
                return Err(format!("{key} is {value}, outside {least} to {most}"));
            }
        }
        Ok(())
    }

    pub(crate) fn names(&self, label: &str) -> bool {
        let is_same = |own: &str| match own.is_ascii() {
            true => own.eq_ignore_ascii_case(label),
            false => own.to_lowercase() == label.to_lowercase(),
        };
        self.labels.iter().any(|own| is_same(own))
    }

    pub(crate) fn applies_at(&self, time: Time, zone: &TimeZone) -> bool {
        self.hours.is_none_or(|Hours { from, until }| {
            let Ok(instant) = jiff::Timestamp::from_nanosecond(time.nanos().into()) else { return true };
            let clock = zone.to_datetime(instant).time();
            if from < until { from <= clock && clock < until } else { from <= clock || clock < until }
        })
    }
}

/// Refuses too many names, a bad one, and one that comes twice.
pub(crate) fn check_names<'a>(what: &str, names: impl Iterator<Item = &'a String>, most: usize) -> Result<(), String> {
    let mut seen = HashSet::new();
    for name in names {
        check_name(what, name)?;
        if name.trim() != name {
            return Err(format!("the {what} name '{name}' begins or ends with a space"));
        } else if !seen.insert(name) {
            return Err(format!("there are two {what}s named '{name}'"));
        } else if seen.len() > most {
            return Err(format!("there may be at most {most} {what}s"));
        }
    }
    Ok(())
}

/// A part of each day, written `22:00-06:00`. One that ends where it begins is the whole day.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Hours {
    from: civil::Time,
    until: civil::Time,
}

impl TryFrom<String> for Hours {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let clock = |part: &str| civil::Time::strptime("%H:%M", part.trim().replace("24:00", "00:00")).ok();
        let ends = text.split_once(['-', '–']);
        let hours = ends.and_then(|(from, until)| Some(Self { from: clock(from)?, until: clock(until)? }));
        hours.ok_or_else(|| format!("'{text}' is not a part of the day such as 22:00-06:00"))
    }
}

impl From<Hours> for String {
    fn from(Hours { from, until }: Hours) -> Self {
        format!("{}-{}", from.strftime("%H:%M"), until.strftime("%H:%M"))
    }
}
