//! Reads a table of calls: a Raven selection table, BirdNET's results, or plain time and band columns.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;

use tyto_common::report::{Label, normal_name};
use tyto_common::table::{Column, Row, TableError, TableReader};
use tyto_common::time::Time;
use tyto_dsp::correlate::Call;

use crate::recordings::Timeline;

/// Three years. A greater time is Unix time, and not a time into the recordings.
const MAX_OFFSET_S: f64 = 1e8;

struct Columns {
    span: [Column; 2],
    band: [Column; 2],
    event: Column,
    label: Column,
    confidence: Column,
    nodes: Column,
    file: Column,
    file_offset: Column,
}

impl Columns {
    fn of(table: &TableReader) -> Result<Self, TableError> {
        let first_of = |name: &'static str, others: &[&'static str]| {
            let first = table.column(name)?;
            others
                .iter()
                .try_fold(first, |found, other| if found.is_present() { Ok(found) } else { table.column(other) })
        };
        Ok(Self {
            span: [table.column("start_s")?, table.column("end_s")?],
            band: [first_of("low_hz", &["low_freq_hz"])?, first_of("high_hz", &["high_freq_hz"])?],
            event: table.column("event")?,
            label: first_of("label", &["common_name", "species", "annotation"])?,
            confidence: table.column("confidence")?,
            nodes: table.column("nodes")?,
            file: first_of("file", &["begin_path", "begin_file", "filepath"])?,
            file_offset: table.column("file_offset_s")?,
        })
    }
}

/// What the cells of a table can refer to.
struct Recordings<'a> {
    /// The earliest start.
    start: Time,
    nodes: HashMap<&'a str, usize>,
    /// By stem: the node and the start of each file of that name.
    files: HashMap<&'a OsStr, Vec<(&'a Path, usize, Time)>>,
}

impl<'a> Recordings<'a> {
    fn new(timelines: &'a [Timeline]) -> Self {
        let mut files: HashMap<_, Vec<_>> = HashMap::new();
        for (node, timeline) in timelines.iter().enumerate() {
            for recording in &timeline.recordings {
                let Some((stem, start)) = recording.path.file_stem().zip(recording.start) else { continue };
                files.entry(stem).or_default().push((&*recording.path, node, start));
            }
        }
        let start = files.values().flatten().map(|&(.., start)| start).min().unwrap_or(Time::ZERO);
        let nodes = timelines.iter().enumerate().map(|(node, timeline)| (&*timeline.node, node)).collect();
        Self { start, nodes, files }
    }

    /// The table may come from another computer, so only a file's stem counts, and its folder where stems are alike.
    fn file(&self, cell: &str) -> Option<(usize, Time)> {
        let cell = cell.replace('\\', "/");
        let folder = |path: &Path| path.parent()?.file_name().map(OsStr::to_owned);
        match &self.files.get(Path::new(&cell).file_stem()?)?[..] {
            [only] => Some(only),
            alike => alike.iter().find(|(path, ..)| folder(path) == folder(Path::new(&cell))),
        }
        .map(|&(_, node, start)| (node, start))
    }
}

/// `None` for a row about a file that is not among the recordings.
fn call(row: Row, columns: &Columns, recordings: &Recordings) -> Result<Option<Call>, TableError> {
    let [start, end] = columns.span.map(|column| row.required(column, Row::time));
    let (start, end) = (start?, end?);
    let (length_s, into_s) = (end.seconds_since(start), start.seconds());
    if length_s < 0.0 || into_s < 0.0 {
        return Err(row.error(format!("the call runs from {start} to {end} s")));
    }
    let (heard_at, start) = match row.text(columns.file)?.map(|cell| recordings.file(cell)) {
        Some(None) => return Ok(None),
        file if into_s > MAX_OFFSET_S => (file.flatten().map(|(node, _)| node), start),
        Some(Some((node, from))) => (Some(node), from.plus_seconds(row.number(columns.file_offset)?.unwrap_or(into_s))),
        None => (None, recordings.start.plus_seconds(into_s)),
    };
    let band_hz = row.number(columns.band[0])?.unwrap_or(0.0)..row.number(columns.band[1])?.unwrap_or(f64::INFINITY);
    if band_hz.is_empty() || band_hz.start < 0.0 {
        return Err(row.error(format!("the call's band runs from {} to {} Hz", band_hz.start, band_hz.end)));
    }
    let confidence = row.number(columns.confidence)?.unwrap_or(1.0);
    if !(0.0..=1.0).contains(&confidence) {
        return Err(row.error(format!("confidence is {confidence}, outside 0 to 1")));
    }
    let is_gap = |c: char| c.is_whitespace() || c == ',' || c == ';';
    let listed = normal_name(row.text(columns.nodes)?.unwrap_or_default());
    let listed = listed.split(is_gap).filter(|name| !name.is_empty());
    let node = |name: &str| {
        let unknown = || row.error(format!("nodes names '{name}', which made none of the recordings"));
        recordings.nodes.get(name).copied().ok_or_else(unknown)
    };
    Ok(Some(Call {
        span: start..start.plus_seconds(length_s),
        band_hz,
        name: row.name(columns.event)?,
        label: row.name(columns.label)?.map(|name| Label { name, confidence }),
        heard_at,
        nodes: listed.map(node).collect::<Result<_, _>>()?,
    }))
}

pub(super) fn read(path: &Path, timelines: &[Timeline]) -> Result<Vec<Call>, TableError> {
    from_table(TableReader::open(path, &["start_s", "end_s"])?, timelines)
}

fn from_table(mut table: TableReader, timelines: &[Timeline]) -> Result<Vec<Call>, TableError> {
    let (columns, recordings) = (Columns::of(&table)?, Recordings::new(timelines));
    let (mut calls, mut names, mut elsewhere) = (Vec::new(), HashSet::new(), 0);
    while let Some(row) = table.next_row()? {
        match call(row, &columns, &recordings)? {
            Some(Call { name: Some(name), .. }) if !names.insert(name.clone()) => {
                return Err(row.error(format!("event '{name}' is listed twice")));
            }
            Some(call) => calls.push(call),
            None => elsewhere += 1,
        }
    }
    if elsewhere > 0 && calls.is_empty() {
        return Err(table.error("every row is about a file that is not among the recordings"));
    } else if elsewhere > 0 {
        tracing::warn!("{}", table.error(format!("rows about files that are not among the recordings: {elsewhere}")));
    }
    Ok(calls)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recordings::{ClockArgs, timelines};

    /// 100 s and 160 s into 1970, in two folders.
    fn calls(text: &'static str) -> Result<Vec<Call>, String> {
        let paths = ["a/19700101_000140.wav", "b/19700101_000140.wav", "b/19700101_000240.wav"].map(Into::into);
        let timelines = timelines(&paths, None, &ClockArgs::default()).unwrap();
        let table = TableReader::new("calls", text.as_bytes(), &["start_s", "end_s"]);
        table.and_then(|table| from_table(table, &timelines)).map_err(|error| error.to_string())
    }

    #[test]
    fn raven_birdnet_and_plain_tables_name_the_same_call() {
        for (text, heard_at) in [
            ("start_s,end_s,label\n63,66,Wren\n", None),
            ("Selection\tView\tBegin Time (s)\tEnd Time (s)\tAnnotation\n1\tSpectrogram 1\t63\t66\tWren\n", None),
            (
                "Start (s),End (s),Scientific name,Common name,File\n3,6,T. t.,Wren,C:\\b\\19700101_000240.flac\n",
                Some(1),
            ),
            (
                "Begin Time (s)\tEnd Time (s)\tCommon Name\tBegin Path\tFile Offset (s)\n\
                 900\t903\tWren\t/card/b/19700101_000140.wav\t63\n9\t12\tOwl\t/card/other.wav\t9\n",
                Some(1),
            ),
        ] {
            let [call] = &calls(text).unwrap()[..] else { panic!("{text}") };
            assert_eq!(call.span, Time::from_seconds(163.0)..Time::from_seconds(166.0), "{text}");
            assert_eq!((&*call.label.as_ref().unwrap().name, call.heard_at), ("Wren", heard_at));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("from_s,to_s\n2,1\n", "line 2: the call runs from 2"),
            ("from_s,to_s,low_hz,high_hz\n1,2,8000,2000\n", "from 8000 to 2000 Hz"),
            ("from_s,to_s,nodes\n1,2,a c\n", "nodes names 'c'"),
            ("from_s,to_s,event\n1,2,x\n3,4,x\n", "line 3: event 'x' is listed twice"),
            ("from_s,to_s,file\n1,2,c.wav\n", "not among the recordings"),
            ("when,what\n1,2\n", "start_s"),
        ] {
            let error = calls(text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
