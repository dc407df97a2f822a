//! A node's known faults, and taking them out of its reports.

use std::collections::HashMap;

use super::Site;
use crate::angle::Azimuth;
use crate::report::{Content, Direction, Name, Report, Sound, check_range};
use crate::table::{Column, Row, TableError, TableReader};
use crate::time::Time;

const MAX_GAIN_DB: f64 = 300.0;

/// What is known to be wrong with one node's reports.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Correction {
    /// How much too loud its levels are.
    pub gain_db: f64,
    /// How far its clock is ahead.
    pub clock_offset_s: f64,
    /// Its azimuths run clockwise, as when the array is upside down or its channels are in reverse order.
    pub mirrored: bool,
}

impl Correction {
    pub(super) fn columns(table: &TableReader) -> Result<[Column; 3], TableError> {
        Ok([table.column("gain_db")?, table.column("clock_offset_s")?, table.column("mirrored")?])
    }

    pub(super) fn read(row: Row, [gain, clock, mirrored]: [Column; 3]) -> Result<Self, TableError> {
        let mirrored = match row.text(mirrored)?.unwrap_or("no").to_lowercase().as_str() {
            "yes" | "y" | "true" | "1" => true,
            "no" | "n" | "false" | "0" | "na" | "n/a" | "null" => false,
            other => return Err(row.error(format!("mirrored is '{other}'; write yes or no"))),
        };
        let (gain_db, clock_offset_s) = (row.number(gain)?.unwrap_or(0.0), row.number(clock)?.unwrap_or(0.0));
        let correction = Self { gain_db, clock_offset_s, mirrored };
        correction.check().map(|()| correction).map_err(|cause| row.error(cause))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        check_range("gain_db", Some(self.gain_db), -MAX_GAIN_DB..=MAX_GAIN_DB)?;
        check_range("clock_offset_s", Some(self.clock_offset_s), -Time::LATEST.seconds()..=Time::LATEST.seconds())
    }

    /// What a right clock read when the node's read `time`.
    pub fn time(&self, time: Time) -> Time {
        time.plus_seconds(-self.clock_offset_s).clamp(Time::EARLIEST, Time::LATEST)
    }

    /// Turns a report as the node sent it into what a faultless node would have sent.
    pub fn apply(&self, report: &mut Report) {
        report.time = self.time(report.time);
        match &mut report.content {
            Content::Bearings(all) => {
                all.iter_mut().for_each(|bearing| self.mend(Some(&mut bearing.direction), &mut bearing.sound));
            }
            Content::Onset(onset) => self.mend(onset.direction.as_mut(), &mut onset.sound),
            Content::Labels { .. } | Content::Offline => {}
        }
    }

    fn mend(&self, direction: Option<&mut Direction>, sound: &mut Sound) {
        sound.level_db = sound.level_db.map(|level_db| level_db - self.gain_db);
        if let Some(direction) = direction.filter(|_| self.mirrored) {
            let flip = |azimuth: Azimuth| azimuth.mirrored(Azimuth::default());
            (direction.azimuth, direction.axis) = (flip(direction.azimuth), direction.axis.map(flip));
        }
    }
}

/// The corrections of a whole site. Every report passes through them once, before an engine sees it.
#[derive(Clone, Debug, Default)]
pub struct Corrections(HashMap<Name, Correction>);

impl Corrections {
    /// Those that the nodes file gives.
    pub fn new(site: &Site) -> Self {
        let faulty = site.nodes.iter().filter(|node| node.correction != Correction::default());
        Self(faulty.map(|node| (node.name.clone(), node.correction)).collect())
    }

    /// Applies that of the report's node.
    pub fn apply(&self, report: &mut Report) {
        if let Some(correction) = self.0.get(&report.node) {
            correction.apply(report);
        }
    }

    /// Corrects reports that are in order of time and then node, and keeps them so.
    pub fn apply_all(&self, reports: &mut [Report]) {
        reports.iter_mut().for_each(|report| self.apply(report));
        if self.0.values().any(|correction| correction.clock_offset_s != 0.0) {
            reports.sort_by(|a, b| (a.time, &a.node).cmp(&(b.time, &b.node)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Onset;
    use crate::site::Node;

    fn onset(node: &str, time_s: f64, azimuth_deg: f64, level_db: f64) -> Report {
        let direction = Some(Direction { azimuth: Azimuth::from_degrees(azimuth_deg), ..Direction::default() });
        let sound = Sound { level_db: Some(level_db), ..Sound::default() };
        let content = Content::Onset(Box::new(Onset { direction, sound, ..Onset::default() }));
        Report { node: node.into(), time: Time::from_seconds(time_s), content }
    }

    #[test]
    fn faults_are_taken_out_and_the_order_is_kept() {
        let correction = Correction { gain_db: -6.0, clock_offset_s: 0.5, mirrored: true };
        let site = Site { nodes: vec![Node { name: "b".into(), correction, ..Node::default() }], anchor: None };
        let mut reports = [onset("a", 1.0, 10.0, 50.0), onset("b", 1.25, 10.0, 50.0)];
        Corrections::new(&site).apply_all(&mut reports);
        assert_eq!(reports, [onset("b", 0.75, 350.0, 56.0), onset("a", 1.0, 10.0, 50.0)]);
    }
}
