//! What each node of a folder says, with the empty reports that a file leaves out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tyto_common::observations::read_reports;
use tyto_common::report::{Content, Name, REPORT_PERIOD};
use tyto_common::site::Site;
use tyto_common::time::Time;

/// One node's rows, in order of time.
pub(super) type Rows = Vec<(Time, Content)>;

/// A folder's rows by node.
pub(super) struct Scripts {
    pub(super) nodes: BTreeMap<Name, Rows>,
    /// The whole second before the first row, and the time of the last.
    pub(super) span: (Time, Time),
}

impl Scripts {
    /// A node of `nodes.csv` that has no rows is silent throughout.
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let (path, mut bad_row) = (folder.join("observations.csv"), None);
        let reports = read_reports(&[&path], |error| bad_row = bad_row.take().or(Some(error)))?;
        bad_row.map_or(Ok(()), Err)?;
        let (first, last) =
            reports.first().zip(reports.last()).with_context(|| format!("{} is empty", path.display()))?;
        let span = (first.time.floor_to(Duration::from_secs(1)), last.time);
        let mut nodes = BTreeMap::<_, Rows>::new();
        for report in reports {
            nodes.entry(report.node).or_default().push((report.time, report.content));
        }
        if folder.join("nodes.csv").exists() {
            for node in Site::read(&folder.join("nodes.csv"))?.nodes {
                // Out of step with one another, as real nodes' packets are.
                let first = span.0 + REPORT_PERIOD.mul_f64((nodes.len() % 100) as f64 / 100.0);
                nodes.entry(node.name).or_insert_with(|| vec![(first, Content::Bearings(Vec::new()))]);
            }
        }
        Ok(Self { nodes, span })
    }
}

/// The labels that a node's rows use.
pub(super) fn labels(rows: &Rows) -> Vec<String> {
    let labels = rows.iter().flat_map(|(_, content)| content.labels());
    BTreeSet::from_iter(labels.map(|label| &*label.name)).into_iter().map(Into::into).collect()
}

/// The rows so many times, each a `round` later than the last.
pub(super) fn repeated(rows: Rows, round: Duration, times: u32) -> impl Iterator<Item = (Time, Content)> {
    let count = rows.len();
    (0..count * times as usize).map(move |index| {
        let (time, content) = rows[index % count].clone();
        (time + round * (index / count) as u32, content)
    })
}

/// The rows, with an empty report wherever a listening node would have sent one, and `Offline` for the first after `end`.
pub(super) fn with_silence(
    rows: impl Iterator<Item = (Time, Content)>,
    end: Time,
) -> impl Iterator<Item = (Time, Content)> {
    let (mut rows, mut due) = (rows.peekable(), None::<Time>);
    std::iter::from_fn(move || {
        let (time, content) = match (due, rows.peek()) {
            (Some(due), None) if due > end => (due, Content::Offline),
            (Some(due), next) if next.is_none_or(|row| due + REPORT_PERIOD / 2 <= row.0) => {
                (due, Content::Bearings(Vec::new()))
            }
            _ => rows.next()?,
        };
        due = match content {
            Content::Offline => None,
            Content::Bearings(_) => Some(time + REPORT_PERIOD),
            _ => due.or(Some(time + REPORT_PERIOD)).map(|due| due.max(time)),
        };
        Some((time, content))
    })
}

#[cfg(test)]
mod tests {
    use tyto_common::report::Bearing;

    use super::*;

    #[test]
    fn silence_is_filled_in_only_while_the_node_listens() {
        let heard = || Content::Bearings(vec![Bearing::default()]);
        let rows = [(0.05, heard()), (0.65, heard()), (0.7, Content::Offline), (2.0, heard())];
        let rows = rows.into_iter().map(|(time_s, content)| (Time::from_seconds(time_s), content));
        let times: Vec<_> = with_silence(rows, Time::from_seconds(2.3)).map(|(time, _)| time.seconds()).collect();
        assert_eq!(times, [0.05, 0.25, 0.45, 0.65, 0.7, 2.0, 2.2, 2.4]);
    }

    #[test]
    fn a_repeat_comes_a_round_later() {
        let rows = [0.2, 0.6].map(|time_s| (Time::from_seconds(time_s), Content::Bearings(Vec::new())));
        let times = repeated(rows.into(), Duration::from_secs(1), 2).map(|(time, _)| time.seconds());
        assert_eq!(Vec::from_iter(times), [0.2, 0.6, 1.2, 1.6]);
    }
}
