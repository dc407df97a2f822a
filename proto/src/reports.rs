//! Reports to and from the wire.

use std::time::Duration;

use tyto_common::angle::Azimuth;
use tyto_common::report::{Bearing, Content, Direction, Label, Name, Onset, REPORT_PERIOD, Report, Sound};
use tyto_common::site::Correction;
use tyto_common::time::Time;

use crate::v1;

pub(crate) fn narrow(number: Option<f64>) -> Option<f32> {
    number.map(|number| number as f32)
}

impl From<&Label> for v1::Label {
    fn from(label: &Label) -> Self {
        Self { name: label.name.to_string(), confidence: label.confidence as f32 }
    }
}

impl From<&v1::Label> for Label {
    fn from(label: &v1::Label) -> Self {
        Self { name: label.name.as_str().into(), confidence: label.confidence.into() }
    }
}

impl From<Direction> for v1::Direction {
    fn from(direction: Direction) -> Self {
        Self {
            azimuth_deg: direction.azimuth.degrees() as f32,
            elevation_deg: narrow(direction.elevation_deg),
            sigma_deg: narrow(direction.sigma_deg),
            elevation_sigma_deg: narrow(direction.elevation_sigma_deg),
            axis_deg: narrow(direction.axis.map(Azimuth::degrees)),
            held: direction.is_held,
        }
    }
}

impl From<v1::Direction> for Direction {
    fn from(direction: v1::Direction) -> Self {
        // Rounded again once it is within a turn, so that it is the same when it has been stored.
        let azimuth =
            |degrees: f32| Azimuth::from_degrees((Azimuth::from_degrees(degrees.into()).degrees() as f32).into());
        Self {
            azimuth: azimuth(direction.azimuth_deg),
            elevation_deg: direction.elevation_deg.map(f64::from),
            sigma_deg: direction.sigma_deg.map(f64::from),
            elevation_sigma_deg: direction.elevation_sigma_deg.map(f64::from),
            axis: direction.axis_deg.map(azimuth),
            is_held: direction.held,
        }
    }
}

impl From<&Sound> for v1::Sound {
    fn from(sound: &Sound) -> Self {
        Self { id: sound.id, level_db: narrow(sound.level_db), label: sound.label.as_ref().map(Into::into) }
    }
}

impl From<&v1::Sound> for Sound {
    fn from(sound: &v1::Sound) -> Self {
        Self { id: sound.id, level_db: sound.level_db.map(f64::from), label: sound.label.as_ref().map(Into::into) }
    }
}

impl From<&Content> for v1::report::Content {
    fn from(content: &Content) -> Self {
        let bearing = |Bearing { direction, sound }: &Bearing| v1::Bearing {
            direction: Some((*direction).into()),
            sound: Some(sound.into()),
        };
        match content {
            Content::Bearings(all) => Self::Bearings(v1::Bearings { bearings: all.iter().map(bearing).collect() }),
            Content::Onset(onset) => Self::Onset(v1::Onset {
                direction: onset.direction.map(Into::into),
                sound: Some((&onset.sound).into()),
                time_sigma_s: narrow(onset.time_sigma_s),
                event: onset.event.as_deref().map(Into::into),
            }),
            Content::Labels { sound, labels } => {
                Self::Labels(v1::SoundLabels { sound: *sound, labels: labels.iter().map(Into::into).collect() })
            }
            Content::Offline => Self::Offline(v1::Offline {}),
        }
    }
}

impl TryFrom<&v1::report::Content> for Content {
    type Error = &'static str;

    fn try_from(content: &v1::report::Content) -> Result<Self, Self::Error> {
        use v1::report::Content as Wire;
        let sound = |sound: &Option<v1::Sound>| sound.as_ref().map(Sound::from).unwrap_or_default();
        Ok(match content {
            Wire::Bearings(v1::Bearings { bearings }) if bearings.iter().any(|it| it.direction.is_none()) => {
                return Err("a bearing has no direction");
            }
            Wire::Bearings(v1::Bearings { bearings }) => {
                let bearing = |it: &v1::Bearing| Bearing {
                    direction: it.direction.unwrap_or_default().into(),
                    sound: sound(&it.sound),
                };
                Self::Bearings(bearings.iter().map(bearing).collect())
            }
            Wire::Onset(onset) => Self::Onset(Box::new(Onset {
                direction: onset.direction.map(Into::into),
                sound: sound(&onset.sound),
                time_sigma_s: onset.time_sigma_s.map(f64::from),
                event: onset.event.as_deref().map(Into::into),
            })),
            Wire::Labels(v1::SoundLabels { sound, labels }) => {
                Self::Labels { sound: *sound, labels: labels.iter().map(Into::into).collect() }
            }
            Wire::Offline(_) => Self::Offline,
        })
    }
}

impl v1::Report {
    /// The wire form. The node's name travels once, in its `Hello`.
    pub fn new(sequence: u64, time: Time, content: &Content) -> Self {
        Self { sequence, time_ns: time.nanos(), content: Some(content.into()), ..Self::default() }
    }

    /// Its time, less the error that the node has found in its own clock.
    pub fn time(&self) -> Time {
        Time::from_nanos(self.time_ns.saturating_sub(self.clock_ahead_ns))
    }

    /// Whether a batch that has this as report number `count` must leave, when the server asks to `gather`.
    pub fn ends_batch(&self, count: usize, gather: Duration) -> bool {
        count as u128 * REPORT_PERIOD.as_millis() >= gather.as_millis()
            || !matches!(self.content, Some(v1::report::Content::Bearings(_)))
    }

    /// What `node` has said, with its clock's error taken out, or the first value in it that cannot be right.
    pub fn checked(&self, node: &Name) -> Result<Report, String> {
        let time = self.time();
        if !time.is_possible() {
            return Err(format!("{time} is an impossible time"));
        }
        let mut content = Content::try_from(self.content.as_ref().ok_or("it has no content")?)?;
        if let (Content::Onset(onset), Some(clock_sigma_s)) = (&mut content, self.clock_sigma_s) {
            // In the wire's precision, so that a stored report is the one that was used.
            onset.time_sigma_s = Some(narrow(onset.time_sigma_s).unwrap_or(0.0).hypot(clock_sigma_s).into());
        }
        content.check()?;
        Ok(Report { node: node.clone(), time, content })
    }
}

impl From<Correction> for v1::Correction {
    fn from(Correction { gain_db, clock_offset_s, mirrored }: Correction) -> Self {
        Self { gain_db, clock_offset_s, mirrored }
    }
}

impl v1::Observation {
    /// What the server took out of the report.
    pub fn correction(&self) -> Correction {
        let v1::Correction { gain_db, clock_offset_s, mirrored } = self.correction.unwrap_or_default();
        Correction { gain_db, clock_offset_s, mirrored }
    }

    /// When the sound was heard, once the node's clock is corrected.
    pub fn time(&self) -> Time {
        self.correction().time(self.report.as_ref().map_or(Time::ZERO, v1::Report::time))
    }

    /// The report as its node sent it.
    pub fn into_report(self) -> Result<Report, String> {
        self.report.ok_or("it has no report")?.checked(&self.node.into())
    }
}

impl From<v1::Hello> for v1::NodeMessage {
    fn from(hello: v1::Hello) -> Self {
        Self { content: Some(v1::node_message::Content::Hello(hello)) }
    }
}

impl From<v1::Batch> for v1::NodeMessage {
    fn from(batch: v1::Batch) -> Self {
        Self { content: Some(v1::node_message::Content::Batch(batch)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent_and_received(time: Time, content: &Content) -> Result<Content, String> {
        v1::Report::new(0, time, content).checked(&"gate".into()).map(|report| report.content)
    }

    #[test]
    fn every_kind_of_report_comes_through() {
        let direction = Direction {
            azimuth: Azimuth::from_degrees(12.5),
            elevation_deg: Some(-3.0),
            sigma_deg: Some(1.5),
            elevation_sigma_deg: Some(4.0),
            axis: Some(Azimuth::from_degrees(90.0)),
            is_held: true,
        };
        let label = Label { name: "dog".into(), confidence: 0.75 };
        let sound = Sound { id: Some(7), level_db: Some(-30.5), label: Some(label.clone()) };
        for content in [
            Content::Bearings(Vec::new()),
            Content::Bearings(vec![Bearing { direction, sound: sound.clone() }, Bearing::default()]),
            Content::Onset(Box::new(Onset {
                direction: None,
                sound,
                time_sigma_s: Some(0.25),
                event: Some("shot".into()),
            })),
            Content::Labels { sound: 7, labels: vec![label] },
            Content::Offline,
        ] {
            assert_eq!(sent_and_received(Time::ZERO, &content), Ok(content));
        }
    }

    #[test]
    fn a_clocks_error_is_taken_out_and_its_doubt_widens_an_onset() {
        let onset = |sigma_s| Content::Onset(Box::new(Onset { time_sigma_s: Some(sigma_s), ..Onset::default() }));
        let raw = v1::Report::new(0, Time::from_nanos(i64::MAX), &onset(0.75));
        let sent = v1::Report { clock_ahead_ns: i64::MAX - 5, clock_sigma_s: Some(1.0), ..raw };
        let report = sent.checked(&"gate".into()).unwrap();
        assert_eq!((report.time, report.content), (Time::from_nanos(5), onset(1.25)));
    }

    #[test]
    fn what_cannot_be_right_is_named() {
        let direction = Direction { azimuth: Azimuth::from_degrees(f64::NAN), ..Direction::default() };
        let nan = Content::Bearings(vec![Bearing { direction, ..Bearing::default() }]);
        assert_eq!(sent_and_received(Time::ZERO, &nan), Err("azimuth_deg is NaN or infinite".into()));
        assert!(sent_and_received(Time::from_nanos(i64::MAX), &Content::Offline).unwrap_err().contains("impossible"));
    }
}
