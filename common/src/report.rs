//! What a node tells the server, in its own frame and by its own clock.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use unicode_normalization::UnicodeNormalization;

use crate::angle::Azimuth;
use crate::time::Time;

/// How often a listening node reports, and how often the engine steps.
pub const REPORT_PERIOD: Duration = Duration::from_millis(200);
/// The most bearings that one report may hold.
pub const MAX_BEARINGS: usize = 64;
/// The longest name of a node, a label or an event, in bytes.
const MAX_NAME_BYTES: usize = 200;

/// The name of a node, a label or an event. Cheap to copy.
pub type Name = Arc<str>;

/// One statement by one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// Who speaks.
    pub node: Name,
    /// When the node heard it.
    pub time: Time,
    /// What it says.
    pub content: Content,
}

/// The kinds of statement. A node listens from any report until its next `Offline`.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// The sustained sounds heard at this time, each from another source. Empty means silence.
    Bearings(Vec<Bearing>),
    /// The first arrival of a sudden sound. It is rare, and unboxed would make every report three times as large.
    Onset(Box<Onset>),
    /// What an earlier bearing or onset turned out to be.
    Labels {
        /// The [`Sound::id`] that they are about.
        sound: u64,
        /// The likeliest labels.
        labels: Vec<Label>,
    },
    /// The node stops listening, so its silence is no longer evidence.
    Offline,
}

/// Where a sound comes from, in the array's frame.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Direction {
    /// Counter-clockwise from the array's +x axis.
    pub azimuth: Azimuth,
    /// Up from the array's xy plane, where the geometry gives it.
    pub elevation_deg: Option<f64>,
    /// The standard deviation of the azimuth.
    pub sigma_deg: Option<f64>,
    /// The standard deviation of the elevation, if it is not that of the azimuth.
    pub elevation_sigma_deg: Option<f64>,
    /// The line of a linear array: the source may as well be on its other side.
    pub axis: Option<Azimuth>,
    /// Whether the node did not hear the sound this time, and only holds on to its direction.
    pub is_held: bool,
}

/// What is known of a sound besides its direction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sound {
    /// The node's own number for it, the same for as long as the node follows it.
    pub id: Option<u64>,
    /// Relative to full scale, or to any other fixed reference.
    pub level_db: Option<f64>,
    /// Its label, where that is known at once.
    pub label: Option<Label>,
}

/// A direction to a sustained sound.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bearing {
    /// Where it comes from.
    pub direction: Direction,
    /// What it is like.
    pub sound: Sound,
}

/// The first arrival of a sudden sound.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Onset {
    /// Where it comes from, if the node can tell.
    pub direction: Option<Direction>,
    /// What it is like.
    pub sound: Sound,
    /// The standard deviation of the arrival time.
    pub time_sigma_s: Option<f64>,
    /// Onsets that share this are known to be one sound.
    pub event: Option<Name>,
}

/// One guess at what a sound is.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    /// Such as `dog`.
    pub name: Name,
    /// Its probability, from 0 to 1.
    pub confidence: f64,
}

/// One spelling for names that look alike: macOS keeps accents apart from their letters in file names, and pasted
/// text has no-break spaces.
pub fn normal_name(name: &str) -> Cow<'_, str> {
    if name.is_ascii() { name.into() } else { name.replace('\u{a0}', " ").nfc().collect() }
}

/// Refuses a name that is empty, too long, or holds control characters.
pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    if name.trim().is_empty() {
        Err(format!("the {what} name is empty"))
    } else if name.len() > MAX_NAME_BYTES {
        Err(format!("the {what} name is longer than {MAX_NAME_BYTES} bytes"))
    } else if name.contains(char::is_control) {
        Err(format!("the {what} name {name:?} holds a control character"))
    } else {
        Ok(())
    }
}

pub(crate) fn check_range(field: &str, value: Option<f64>, range: RangeInclusive<f64>) -> Result<(), String> {
    match value {
        Some(value) if !value.is_finite() => Err(format!("{field} is NaN or infinite")),
        Some(value) if !range.contains(&value) => {
            Err(format!("{field} is {value}, outside {} to {}", range.start(), range.end()))
        }
        _ => Ok(()),
    }
}

impl Direction {
    fn check(&self) -> Result<(), String> {
        check_range("azimuth_deg", Some(self.azimuth.degrees()), 0.0..=360.0)?;
        check_range("axis_deg", self.axis.map(Azimuth::degrees), 0.0..=360.0)?;
        check_range("elevation_deg", self.elevation_deg, -90.0..=90.0)?;
        check_range("sigma_deg", self.sigma_deg, 0.0..=360.0)?;
        check_range("elevation_sigma_deg", self.elevation_sigma_deg, 0.0..=360.0)
    }
}

impl Sound {
    fn check(&self) -> Result<(), String> {
        check_range("level_db", self.level_db, -1000.0..=1000.0)?;
        self.label.iter().try_for_each(Label::check)
    }
}

impl Label {
    fn check(&self) -> Result<(), String> {
        check_name("label", &self.name)?;
        check_range("confidence", Some(self.confidence), 0.0..=1.0)
    }
}

impl Content {
    /// Every label that it holds.
    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        let (bearings, onset, labels): (&[_], _, &[_]) = match self {
            Content::Bearings(bearings) => (bearings, None, &[]),
            Content::Onset(onset) => (&[], Some(onset), &[]),
            Content::Labels { labels, .. } => (&[], None, labels),
            Content::Offline => (&[], None, &[]),
        };
        let sounds = bearings.iter().map(|bearing| &bearing.sound).chain(onset.map(|onset| &onset.sound));
        sounds.flat_map(|sound| &sound.label).chain(labels)
    }

    /// Names the first value that cannot be right. Everything from outside passes through here.
    ///
    /// A sigma of zero passes, since rounding makes those: whoever divides by one sets a floor.
    pub fn check(&self) -> Result<(), String> {
        match self {
            Content::Bearings(bearings) if bearings.len() > MAX_BEARINGS => {
                Err(format!("{} bearings in one report, and the limit is {MAX_BEARINGS}", bearings.len()))
            }
            Content::Bearings(bearings) => {
                bearings.iter().try_for_each(|bearing| bearing.direction.check().and(bearing.sound.check()))
            }
            Content::Onset(onset) => {
                onset.direction.iter().try_for_each(Direction::check)?;
                onset.event.iter().try_for_each(|event| check_name("event", event))?;
                check_range("time_sigma_s", onset.time_sigma_s, 0.0..=3600.0)?;
                onset.sound.check()
            }
            Content::Labels { labels, .. } => labels.iter().try_for_each(Label::check),
            Content::Offline => Ok(()),
        }
    }
}
