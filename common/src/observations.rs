//! Reports as rows of an observations file.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use crate::angle::Azimuth;
use crate::report::{Bearing, Content, Direction, Label, MAX_BEARINGS, Name, Onset, Report, Sound, check_name};
use crate::table::{Column, Row, TableError, TableReader, TableWriter};
use crate::time::Time;

const HEADER: [&str; 14] = [
    "time_s",
    "node",
    "kind",
    "azimuth_deg",
    "elevation_deg",
    "sigma_deg",
    "elevation_sigma_deg",
    "axis_deg",
    "level_db",
    "sound",
    "label",
    "confidence",
    "time_sigma_s",
    "event",
];

/// Reads observations files into reports, in order of time and then node.
///
/// A file that cannot be opened is an error. A bad row goes to `on_bad_row` and is left out.
pub fn read_reports(
    paths: &[impl AsRef<Path>],
    mut on_bad_row: impl FnMut(TableError),
) -> Result<Vec<Report>, TableError> {
    let mut reports = Gathered::default();
    for path in paths {
        reports.read(TableReader::open(path.as_ref(), &HEADER[..2])?, &mut on_bad_row)?;
    }
    Ok(reports.in_order())
}

#[derive(Default)]
struct Gathered {
    reports: Vec<Report>,
    names: HashSet<Name>,
}

impl Gathered {
    fn read(&mut self, mut table: TableReader, on_bad_row: &mut impl FnMut(TableError)) -> Result<(), TableError> {
        let mut columns = [table.column(HEADER[0])?; HEADER.len()];
        for (column, name) in columns.iter_mut().zip(HEADER) {
            *column = table.column(name)?;
        }
        while let Some(row) = table.next_row().transpose() {
            match row.and_then(|row| self.parse(row, columns)) {
                Ok(mut report) => {
                    if !self.reports.last_mut().is_some_and(|last| absorb(last, &mut report)) {
                        self.reports.push(report);
                    }
                }
                Err(error) => on_bad_row(error),
            }
        }
        Ok(())
    }

    fn name(&mut self, text: &str) -> Name {
        self.names.get(text).cloned().unwrap_or_else(|| {
            let name = Name::from(text);
            self.names.insert(name.clone());
            name
        })
    }

    fn parse(&mut self, row: Row, columns: [Column; HEADER.len()]) -> Result<Report, TableError> {
        let [
            time,
            node,
            kind,
            azimuth,
            elevation,
            sigma,
            elevation_sigma,
            axis,
            level,
            id,
            label,
            confidence,
            time_sigma,
            event,
        ] = columns;
        let (time, node) = (row.required(time, Row::time)?, row.required(node, Row::text)?);
        let direction = match row.number(azimuth)? {
            Some(azimuth_deg) => Some(Direction {
                azimuth: Azimuth::from_degrees(azimuth_deg),
                elevation_deg: row.number(elevation)?,
                sigma_deg: row.number(sigma)?,
                elevation_sigma_deg: row.number(elevation_sigma)?,
                axis: row.number(axis)?.map(Azimuth::from_degrees),
            }),
            None => None,
        };
        let confidence = row.number(confidence)?.unwrap_or(1.0);
        let label = row.text(label)?.map(|name| Label { name: self.name(name), confidence });
        let sound = Sound { id: row.count(id)?, level_db: row.number(level)?, label };
        let event = row.text(event)?.map(|name| self.name(name));
        let kind = row.text(kind)?.unwrap_or(if event.is_some() || direction.is_none() { "onset" } else { "bearing" });
        let is = |name: &str| kind.eq_ignore_ascii_case(name);
        let content = if is("bearing") {
            let direction = direction.ok_or_else(|| row.error("a bearing needs an azimuth_deg"))?;
            Content::Bearings(vec![Bearing { direction, sound }])
        } else if is("onset") {
            Content::Onset(Onset { direction, sound, time_sigma_s: row.number(time_sigma)?, event })
        } else if is("label") {
            let (sound, label) =
                sound.id.zip(sound.label).ok_or_else(|| row.error("a label row needs a sound and a label"))?;
            Content::Labels { sound, labels: vec![label] }
        } else if is("listening") {
            Content::Bearings(Vec::new())
        } else if is("offline") {
            Content::Offline
        } else {
            return Err(row.error(format!("kind '{kind}' is none of bearing, onset, label, listening and offline")));
        };
        check_name("node", node).and_then(|()| content.check()).map_err(|cause| row.error(cause))?;
        Ok(Report { node: self.name(node), time, content })
    }

    /// The order does not depend on that of the rows. Where one recording ends as the next begins,
    /// `Offline` comes first, so that the node goes on listening.
    fn in_order(mut self) -> Vec<Report> {
        let rank = |report: &Report| match &report.content {
            Content::Offline => (0, 0),
            Content::Bearings(_) => (1, 0),
            Content::Onset(_) => (2, 0),
            Content::Labels { sound, .. } => (3, *sound),
        };
        self.reports.sort_by(|a, b| a.time.cmp(&b.time).then_with(|| a.node.cmp(&b.node)).then(rank(a).cmp(&rank(b))));
        self.reports.dedup_by(|next, last| absorb(last, next));
        for report in &mut self.reports {
            if let Content::Bearings(bearings) = &mut report.content {
                bearings.sort_by(|a, b| a.direction.azimuth.degrees().total_cmp(&b.direction.azimuth.degrees()));
                bearings.dedup();
            }
        }
        self.reports
    }
}

/// Moves `next` into `last` if they are rows of one report.
fn absorb(last: &mut Report, next: &mut Report) -> bool {
    if last.time != next.time || last.node != next.node {
        return false;
    }
    match (&mut last.content, &mut next.content) {
        (Content::Bearings(all), Content::Bearings(more)) if all.len() + more.len() <= MAX_BEARINGS => {
            all.reserve_exact(more.len());
            all.append(more);
            true
        }
        (Content::Labels { sound, labels }, Content::Labels { sound: other, labels: more }) if sound == other => {
            labels.append(more);
            true
        }
        (last, next) => last == next,
    }
}

/// Writes reports as an observations file.
///
/// Silence takes no rows: an empty report is written, as `listening`, only if it is a node's first
/// or follows its `offline`.
pub struct ObservationWriter<W: Write> {
    table: TableWriter<W>,
    listening: HashSet<Name>,
}

impl<W: Write> ObservationWriter<W> {
    /// Writes the header.
    pub fn new(output: W) -> io::Result<Self> {
        Ok(Self { table: TableWriter::new(output, &HEADER)?, listening: HashSet::new() })
    }

    /// Writes one report's rows.
    pub fn write(&mut self, report: &Report) -> io::Result<()> {
        let Report { node, time, content } = report;
        let starts = !self.listening.contains(node) && self.listening.insert(node.clone());
        let mut row = |kind, direction, sound: &Sound, onset| {
            write_row(&mut self.table, (*time, node, kind), direction, sound, onset)
        };
        match content {
            Content::Bearings(bearings) if bearings.is_empty() && starts => {
                row("listening", None, &Sound::default(), None)
            }
            Content::Bearings(bearings) => {
                bearings.iter().try_for_each(|bearing| row("bearing", Some(bearing.direction), &bearing.sound, None))
            }
            Content::Onset(onset) => row("onset", onset.direction, &onset.sound, Some(onset)),
            Content::Labels { sound, labels } => labels.iter().try_for_each(|label| {
                row("label", None, &Sound { id: Some(*sound), level_db: None, label: Some(label.clone()) }, None)
            }),
            Content::Offline => {
                self.listening.remove(node);
                row("offline", None, &Sound::default(), None)
            }
        }
    }

    /// See [`TableWriter::flush`].
    pub fn flush(&mut self) -> io::Result<()> {
        self.table.flush()
    }
}

fn write_row(
    table: &mut TableWriter<impl Write>,
    (time, node, kind): (Time, &str, &str),
    direction: Option<Direction>,
    sound: &Sound,
    onset: Option<&Onset>,
) -> io::Result<()> {
    table
        .value(Some(time))
        .text(node)
        .text(kind)
        .number(direction.map(|d| d.azimuth.degrees()), 2)
        .number(direction.and_then(|d| d.elevation_deg), 2)
        .number(direction.and_then(|d| d.sigma_deg), 2)
        .number(direction.and_then(|d| d.elevation_sigma_deg), 2)
        .number(direction.and_then(|d| d.axis).map(Azimuth::degrees), 2)
        .number(sound.level_db, 1)
        .value(sound.id)
        .text(sound.label.as_ref().map(|label| &*label.name))
        .number(sound.label.as_ref().map(|label| label.confidence), 3)
        .number(onset.and_then(|onset| onset.time_sigma_s), 9)
        .text(onset.and_then(|onset| onset.event.as_deref()))
        .end_row()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const ROWS: [&str; 8] = [
        "0.000,a,listening,,,,,,,,,,,",
        "0.200,a,bearing,10,5,1.5,4,,-30,7,,,,",
        "0.200,a,bearing,200.25,,,,90,,,dog,0.5,,",
        "0.200,b,bearing,30,,,,,,,,,,",
        "0.312500,b,onset,,,,,,-3,2,,,0.0001,shot",
        "1.000,a,label,,,,,,,7,bird,0.75,,",
        "2.000,a,offline,,,,,,,,,,,",
        "2.000,a,listening,,,,,,,,,,,",
    ];

    fn read(text: String) -> (Vec<Report>, Vec<String>) {
        let (mut reports, mut errors) = (Gathered::default(), Vec::new());
        let table = TableReader::new("o.csv", io::Cursor::new(text), &HEADER[..2]).unwrap();
        reports.read(table, &mut |error| errors.push(error.to_string())).unwrap();
        (reports.in_order(), errors)
    }

    fn file(rows: &[&str]) -> String {
        format!("{}\n{}\n", HEADER.join(","), rows.join("\n"))
    }

    #[test]
    fn without_a_kind_a_row_is_an_onset_if_it_has_an_event_or_no_azimuth() {
        let (reports, _) = read("time_s,node,azimuth_deg,event\n1,a,10,\n2,a,10,e\n3,a,,\n".into());
        let onsets: Vec<_> = reports.iter().map(|report| matches!(report.content, Content::Onset(_))).collect();
        assert_eq!(onsets, [false, true, true]);
    }

    #[test]
    fn a_bad_row_is_named_and_the_rest_are_kept() {
        let (reports, errors) =
            read("time_s,node,azimuth_deg,elevation_deg\n1,a,nan,\n1e15,a,5,\n2,a,5,100\n3,a,5,\n".into());
        assert_eq!(reports.len(), 1);
        assert!(errors[0].contains("line 2: azimuth_deg is 'nan'"), "{errors:?}");
        assert!(errors[1].contains("line 3: time_s '1e15' is an impossible time"), "{errors:?}");
        assert!(errors[2].contains("line 4: elevation_deg is 100"), "{errors:?}");
    }

    proptest! {
        #[test]
        fn rows_in_any_order_are_written_back_the_same(rows in Just(ROWS.to_vec()).prop_shuffle()) {
            let (reports, errors) = read(file(&rows));
            prop_assert!(errors.is_empty());
            let mut bytes = Vec::new();
            let mut writer = ObservationWriter::new(&mut bytes).unwrap();
            reports.iter().try_for_each(|report| writer.write(report)).unwrap();
            drop(writer);
            prop_assert_eq!(String::from_utf8(bytes).unwrap(), file(&ROWS));
        }
    }
}
