//! Which node made each recording, and when.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use tyto_common::report::{Name, check_name, normal_name};
use tyto_common::time::Time;

/// The length of `YYYYMMDD_HHMMSS`.
const STAMP_LENGTH: usize = 15;

/// The options that place recordings in time.
#[derive(clap::Args, Clone, Default)]
pub(crate) struct ClockArgs {
    /// The time of the first sample: Unix seconds, or a date and time such as 2026-05-17T04:30:00
    #[arg(long, value_name = "TIME", allow_negative_numbers = true)]
    start: Option<String>,
    /// The zone of dates in --start and in file names, such as Europe/Berlin or -05:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<String>,
}

impl ClockArgs {
    fn zone(&self) -> anyhow::Result<TimeZone> {
        let Some(name) = &self.timezone else { return Ok(TimeZone::UTC) };
        let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name);
        zone.map_err(|_| {
            anyhow!("--timezone '{name}' is neither a name such as Europe/Berlin nor an offset such as -05:00")
        })
    }

    pub(crate) fn start(&self) -> anyhow::Result<Option<Time>> {
        let zone = self.zone()?;
        self.start.as_deref().map(|text| Time::parse(text, &zone)).transpose().context("--start")
    }
}

/// One file of a node's timeline.
#[derive(Debug, PartialEq)]
pub(crate) struct Recording {
    pub(crate) path: PathBuf,
    /// `None` if it follows straight on from the one before.
    pub(crate) start: Option<Time>,
}

/// One node's recordings, in order.
#[derive(Debug, PartialEq)]
pub(crate) struct Timeline {
    pub(crate) node: Name,
    pub(crate) recordings: Vec<Recording>,
}

/// Splits a field recorder's `NODE_YYYYMMDD_HHMMSS`. With the stamp alone, the folder names the node.
fn node_and_start(path: &Path, zone: &TimeZone) -> (String, Option<Time>) {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let stamped = || {
        let (prefix, stamp) = stem.split_at_checked(stem.len().checked_sub(STAMP_LENGTH)?)?;
        let local = DateTime::strptime("%Y%m%d_%H%M%S", stamp).ok()?;
        let start = Time::from_nanos(zone.to_timestamp(local).ok()?.as_nanosecond().try_into().ok()?);
        let node = match prefix {
            "" => std::path::absolute(path).ok()?.parent()?.file_name()?.to_string_lossy().into(),
            _ => prefix.strip_suffix('_')?.to_owned(),
        };
        start.is_possible().then_some((node, Some(start)))
    };
    stamped().unwrap_or((stem.to_string(), None))
}

/// The node that a file's name gives.
pub(crate) fn node_of(path: &Path) -> String {
    node_and_start(path, &TimeZone::UTC).0
}

/// Groups files by node, in the order in which the nodes first appear.
///
/// Under `--node`, files whose names give no time follow one another in the order given.
pub(crate) fn timelines(paths: &[PathBuf], node: Option<&str>, clock: &ClockArgs) -> anyhow::Result<Vec<Timeline>> {
    let (zone, given_start) = (clock.zone()?, clock.start()?);
    let (mut timelines, mut places) = (Vec::<Timeline>::new(), HashMap::new());
    for path in paths {
        let (named_node, start) = node_and_start(path, &zone);
        let name = Name::from(normal_name(node.unwrap_or(&named_node)));
        check_name("node", &name).map_err(|cause| anyhow!("{}: {cause}", path.display()))?;
        let recording = Recording { path: path.clone(), start };
        let place = *places.entry(name.clone()).or_insert(timelines.len());
        let Some(timeline) = timelines.get_mut(place) else {
            timelines.push(Timeline { node: name, recordings: vec![recording] });
            continue;
        };
        let first = &timeline.recordings[0];
        if first.start.is_some() != start.is_some() || node.is_none() && start.is_none() {
            bail!(
                "{} and {} are both of node '{name}', and their names do not give their order; name them NODE_YYYYMMDD_HHMMSS",
                first.path.display(),
                path.display()
            );
        }
        timeline.recordings.push(recording);
    }
    let earliest = timelines.iter().flat_map(|timeline| &timeline.recordings).filter_map(|it| it.start).min();
    // --start moves all dated files alike, as for recorders whose common clock was wrong.
    let shift_ns = given_start.zip(earliest).map_or(0, |(start, earliest)| start.nanos() - earliest.nanos());
    for Timeline { recordings, .. } in &mut timelines {
        recordings.sort_by_key(|recording| recording.start);
        for start in recordings.iter_mut().filter_map(|recording| recording.start.as_mut()) {
            *start = Time::from_nanos(start.nanos().saturating_add(shift_ns));
        }
        let Recording { path, start } = &mut recordings[0];
        if start.is_none() && earliest.is_some() && given_start.is_none() {
            tracing::warn!("{}: its name has no date, so it starts at 0, long before the other files", path.display());
        }
        start.get_or_insert(given_start.unwrap_or(Time::ZERO));
    }
    Ok(timelines)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts(paths: &[&str], node: Option<&str>, clock: ClockArgs) -> Vec<(String, Vec<Option<f64>>)> {
        let paths: Vec<PathBuf> = paths.iter().map(Into::into).collect();
        let starts = |timeline: &Timeline| timeline.recordings.iter().map(|r| r.start.map(Time::seconds)).collect();
        timelines(&paths, node, &clock)
            .unwrap()
            .iter()
            .map(|timeline| (timeline.node.to_string(), starts(timeline)))
            .collect()
    }

    #[test]
    fn a_recorders_names_give_node_and_time() {
        let clock = ClockArgs { start: None, timezone: Some("+01:00".into()) };
        let paths = ["x/S4_A_19700102_010100.wav", "gate.flac", "S4_A_19700102_010000.WAV", "moth/19700102_010000.WAV"];
        let expected = [
            ("S4_A".into(), vec![Some(86_400.0), Some(86_460.0)]),
            ("gate".into(), vec![Some(0.0)]),
            ("moth".into(), vec![Some(86_400.0)]),
        ];
        assert_eq!(starts(&paths, None, clock), expected);
    }

    #[test]
    fn a_named_nodes_files_follow_one_another_from_the_start() {
        let clock = ClockArgs { start: Some("1970-01-01 00:01:00".into()), timezone: None };
        assert_eq!(starts(&["b.wav", "a.wav"], Some("n"), clock), [("n".into(), vec![Some(60.0), None])]);
    }

    #[test]
    fn a_given_start_keeps_dated_nodes_in_step() {
        let clock = ClockArgs { start: Some("10".into()), timezone: None };
        let expected = [("a".into(), vec![Some(12.0)]), ("b".into(), vec![Some(10.0)])];
        assert_eq!(starts(&["a_20260517_043002.wav", "b_20260517_043000.wav"], None, clock), expected);
    }

    #[test]
    fn a_name_from_macos_is_the_one_that_people_type() {
        assert_eq!(starts(&["Tu\u{308}r.wav"], None, ClockArgs::default())[0].0, "T\u{fc}r");
    }

    #[test]
    fn two_files_of_one_name_are_refused() {
        let error = timelines(&["may/a.wav".into(), "june/a.wav".into()], None, &ClockArgs::default()).unwrap_err();
        assert!(error.to_string().contains("both of node 'a'"), "{error}");
    }
}
