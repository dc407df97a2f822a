//! Reports as rows of an observations file.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;

use crate::angle::Azimuth;
use crate::report::{
    Bearing, Content, Direction, Label, MAX_BEARINGS, Name, Onset, Report, Sound, check_name, normal_name,
};
use crate::table::{Column, Row, TableError, TableReader, TableWriter};
use crate::time::Time;

/// The last two are only in a server's exports.
const HEADER: [&str; 17] = [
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
    "held",
    "step_s",
    "setup",
];
const PLAIN_COLUMNS: usize = HEADER.len() - 2;

/// All that observations files hold. `S` is what their `setup` rows say.
pub struct Observations<S> {
    /// In order of time and then node. Those of an export come with the tracker's first step after their arrival.
    pub reports: Vec<(Option<Time>, Report)>,
    /// In order of time, and else as they were written.
    pub setups: Vec<(Time, S)>,
}

/// A file that cannot be opened is an error. A bad row goes to `on_bad_row` and is left out.
pub fn read_observations<S>(
    paths: &[impl AsRef<Path>],
    parse_setup: fn(&str) -> Result<S, String>,
    mut on_bad_row: impl FnMut(TableError),
) -> Result<Observations<S>, TableError> {
    let mut gathered = Gathered::new(parse_setup);
    for path in paths {
        gathered.read(TableReader::open(path.as_ref(), &HEADER[..2])?, &mut on_bad_row)?;
    }
    let file = if let [only] = paths { only.as_ref().display().to_string() } else { "the observations".into() };
    Ok(gathered.in_order(|cause| on_bad_row(TableError { file: file.clone(), line: None, cause })))
}

/// Only the reports of [`read_observations`].
pub fn read_reports(paths: &[impl AsRef<Path>], on_bad_row: impl FnMut(TableError)) -> Result<Vec<Report>, TableError> {
    Ok(read_observations(paths, |_| Ok(()), on_bad_row)?.reports.into_iter().map(|(_, report)| report).collect())
}

type Stepped = (Option<Time>, Report);

struct Gathered<S> {
    reports: Vec<Stepped>,
    setups: Vec<(Time, S)>,
    parse_setup: fn(&str) -> Result<S, String>,
    names: HashSet<Name>,
}

impl<S> Gathered<S> {
    fn new(parse_setup: fn(&str) -> Result<S, String>) -> Self {
        Self { reports: Vec::new(), setups: Vec::new(), parse_setup, names: HashSet::new() }
    }

    fn read(&mut self, mut table: TableReader, on_bad_row: &mut impl FnMut(TableError)) -> Result<(), TableError> {
        let mut columns = [table.column(HEADER[0])?; HEADER.len()];
        for (column, name) in columns.iter_mut().zip(HEADER) {
            *column = table.column(name)?;
        }
        while let Some(row) = table.next_row().transpose() {
            row.and_then(|row| self.add(row, columns)).unwrap_or_else(&mut *on_bad_row);
        }
        Ok(())
    }

    fn add(&mut self, row: Row, columns: [Column; HEADER.len()]) -> Result<(), TableError> {
        let [time, _, kind, .., step, setup] = columns;
        if row.text(kind)?.is_some_and(|kind| kind.eq_ignore_ascii_case("setup")) {
            let setup = (self.parse_setup)(row.required(setup, Row::text)?).map_err(|cause| row.error(cause))?;
            self.setups.push((row.required(time, Row::time)?, setup));
            return Ok(());
        }
        let mut report = (row.time(step)?, self.parse(row, columns)?);
        if !self.reports.last_mut().is_some_and(|last| absorb(last, &mut report)) {
            self.reports.push(report);
        }
        Ok(())
    }

    fn name(&mut self, text: &str) -> Name {
        let text = &*normal_name(text);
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
            held,
            ..,
        ] = columns;
        let (time, node) = (row.required(time, Row::time)?, row.required(node, Row::text)?);
        let direction = match row.number(azimuth)? {
            Some(azimuth_deg) => Some(Direction {
                azimuth: Azimuth::from_degrees(azimuth_deg),
                elevation_deg: row.number(elevation)?,
                sigma_deg: row.number(sigma)?,
                elevation_sigma_deg: row.number(elevation_sigma)?,
                axis: row.number(axis)?.map(Azimuth::from_degrees),
                is_held: row.count(held)?.is_some_and(|held| held > 0),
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
            Content::Onset(Box::new(Onset { direction, sound, time_sigma_s: row.number(time_sigma)?, event }))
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
    /// `Offline` comes first, so that the node goes on listening. Bearings past the limit are left out, and
    /// `on_excess` is told.
    fn in_order(mut self, mut on_excess: impl FnMut(String)) -> Observations<S> {
        let rank = |report: &Report| match &report.content {
            Content::Offline => (0, 0),
            Content::Bearings(_) => (1, 0),
            Content::Onset(_) => (2, 0),
            Content::Labels { sound, .. } => (3, *sound),
        };
        // Rows are usually in order of time already, and then this moves nothing and needs no memory.
        self.reports.sort_by_key(|(_, report)| report.time);
        for together in self.reports.chunk_by_mut(|(_, a), (_, b)| a.time == b.time) {
            together.sort_by(|(_, a), (_, b)| a.node.cmp(&b.node).then(rank(a).cmp(&rank(b))));
        }
        self.reports.dedup_by(|next, last| absorb(last, next));
        self.reports.dedup_by(|next, last| {
            let is_excess = are_together(last, next) && rank(&last.1) == (1, 0) && rank(&next.1) == (1, 0);
            if is_excess {
                let Report { node, time, .. } = &last.1;
                on_excess(format!(
                    "node '{node}' has more than {MAX_BEARINGS} bearings at {time} s; were the times rounded?"
                ));
            }
            is_excess
        });
        for (_, report) in &mut self.reports {
            if let Content::Bearings(bearings) = &mut report.content {
                bearings.sort_by(|a, b| a.direction.azimuth.degrees().total_cmp(&b.direction.azimuth.degrees()));
                bearings.dedup();
            }
        }
        self.setups.sort_by_key(|(time, _)| *time);
        Observations { reports: self.reports, setups: self.setups }
    }
}

fn are_together((last_step, last): &Stepped, (next_step, next): &Stepped) -> bool {
    last.time == next.time && last_step == next_step && last.node == next.node
}

/// Moves `next` into `last` if they are rows of one report.
fn absorb(last: &mut Stepped, next: &mut Stepped) -> bool {
    if !are_together(last, next) {
        return false;
    }
    match (&mut last.1.content, &mut next.1.content) {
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
        Ok(Self { table: TableWriter::new(output, &HEADER[..PLAIN_COLUMNS])?, listening: HashSet::new() })
    }

    /// Writes one report's rows.
    pub fn write(&mut self, report: &Report) -> io::Result<()> {
        let Report { node, content, .. } = report;
        let starts = !self.listening.contains(node) && self.listening.insert(node.clone());
        match content {
            Content::Bearings(bearings) if bearings.is_empty() && !starts => return Ok(()),
            Content::Offline => drop(self.listening.remove(node)),
            _ => {}
        }
        let rounded = |table: &mut TableWriter<W>, number, decimals| _ = table.number(number, decimals);
        lines(content).iter().try_for_each(|line| line.write(&mut self.table, report, rounded).end_row())
    }

    /// See [`TableWriter::flush`].
    pub fn flush(&mut self) -> io::Result<()> {
        self.table.flush()
    }
}

/// Writes what a server has stored: every report, with each number exactly as it travelled.
pub struct ExportWriter<W: Write>(TableWriter<W>);

impl<W: Write> ExportWriter<W> {
    /// Writes the header.
    pub fn new(output: W) -> io::Result<Self> {
        TableWriter::new(output, &HEADER).map(Self)
    }

    /// `step` is the tracker's first after the report came.
    pub fn write(&mut self, step: Time, report: &Report) -> io::Result<()> {
        let exact = |table: &mut TableWriter<W>, number: Option<f64>, _| _ = table.value(number.map(|it| it as f32));
        (lines(&report.content).iter())
            .try_for_each(|line| line.write(&mut self.0, report, exact).value(Some(step)).text(None).end_row())
    }

    /// Writes a row of the kind `setup`.
    pub fn write_setup(&mut self, time: Time, setup: &str) -> io::Result<()> {
        let table = self.0.value(Some(time)).text(None).text("setup");
        (3..HEADER.len() - 1).fold(table, |table, _| table.text(None)).text(setup).end_row()
    }

    /// See [`TableWriter::flush`].
    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// What one row holds besides its report's time and node.
#[derive(Default)]
pub struct Line<'a> {
    /// The word in the column `kind`.
    pub kind: &'static str,
    /// Of a bearing or an onset.
    pub direction: Option<Direction>,
    /// For a row of the kind `label`, its id and that label.
    pub sound: Sound,
    /// For a row of that kind.
    pub onset: Option<&'a Onset>,
}

/// The rows that a report takes.
pub fn lines(content: &Content) -> Vec<Line<'_>> {
    let bare = |kind| Line { kind, ..Line::default() };
    match content {
        Content::Bearings(all) if all.is_empty() => vec![bare("listening")],
        Content::Bearings(all) => (all.iter().cloned())
            .map(|Bearing { direction, sound }| Line { direction: Some(direction), sound, ..bare("bearing") })
            .collect(),
        Content::Onset(onset) => {
            vec![Line { kind: "onset", direction: onset.direction, sound: onset.sound.clone(), onset: Some(onset) }]
        }
        Content::Labels { sound, labels } => (labels.iter().cloned())
            .map(|label| Line {
                sound: Sound { id: Some(*sound), level_db: None, label: Some(label) },
                ..bare("label")
            })
            .collect(),
        Content::Offline => vec![bare("offline")],
    }
}

impl Line<'_> {
    /// Fills the plain columns. `number` adds a number, of which so many decimals are of use.
    fn write<'t, W: Write>(
        &self,
        table: &'t mut TableWriter<W>,
        report: &Report,
        number: impl Fn(&mut TableWriter<W>, Option<f64>, i32),
    ) -> &'t mut TableWriter<W> {
        let Self { kind, direction, sound, onset } = self;
        table.value(Some(report.time)).text(&*report.node).text(*kind);
        let angles_deg = direction.map_or([None; 5], |it| {
            let (azimuth_deg, axis_deg) = (Some(it.azimuth.degrees()), it.axis.map(Azimuth::degrees));
            [azimuth_deg, it.elevation_deg, it.sigma_deg, it.elevation_sigma_deg, axis_deg]
        });
        angles_deg.into_iter().for_each(|angle_deg| number(table, angle_deg, 2));
        number(table, sound.level_db, 1);
        table.value(sound.id).text(sound.label.as_ref().map(|label| &*label.name));
        number(table, sound.label.as_ref().map(|label| label.confidence), 3);
        number(table, onset.and_then(|onset| onset.time_sigma_s), 9);
        table.text(onset.and_then(|onset| onset.event.as_deref()));
        table.value(direction.is_some_and(|it| it.is_held).then_some(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const ROWS: [&str; 8] = [
        "0.000,a,listening,,,,,,,,,,,,",
        "0.200,a,bearing,10,5,1.5,4,,-30,7,,,,,",
        "0.200,a,bearing,200.25,,,,90,,,dog,0.5,,,",
        "0.200,b,bearing,30,,,,,,,,,,,1",
        "0.312500,b,onset,,,,,,-3,2,,,0.0001,shot,",
        "1.000,a,label,,,,,,,7,bird,0.75,,,",
        "2.000,a,offline,,,,,,,,,,,,",
        "2.000,a,listening,,,,,,,,,,,,",
    ];

    fn read(text: String) -> (Vec<Report>, Vec<String>) {
        let (mut reports, mut errors) = (Gathered::new(|_| Ok(())), Vec::new());
        let table = TableReader::new("o.csv", io::Cursor::new(text), &HEADER[..2]).unwrap();
        reports.read(table, &mut |error| errors.push(error.to_string())).unwrap();
        (reports.in_order(|cause| errors.push(cause)).reports.into_iter().map(|(_, report)| report).collect(), errors)
    }

    fn file(rows: &[&str]) -> String {
        format!("{}\n{}\n", HEADER[..PLAIN_COLUMNS].join(","), rows.join("\n"))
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

    #[test]
    fn a_report_of_too_many_bearings_is_named_and_cut() {
        let rows: String = (0..2 * (MAX_BEARINGS + 1)).map(|row| format!("1.77899E+09,{},{row}\n", row % 2)).collect();
        let (reports, errors) = read(format!("time_s,node,azimuth_deg\n{rows}"));
        assert_eq!(Vec::from_iter(reports.iter().map(|report| lines(&report.content).len())), [MAX_BEARINGS; 2]);
        assert!(errors.len() == 2 && errors[0].contains("node '0' has more than 64 bearings"), "{errors:?}");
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
