//! Reads the observations that a command is given, and accounts for those that it cannot use.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use tyto_common::observations::{self, Observations};
use tyto_common::report::{Name, Report};
use tyto_common::site::Site;
use tyto_common::time::Time;

use crate::change::Change;
use crate::output::counted;

/// Faults of one kind are named up to this many, and then only counted.
const NAMED_FAULTS: usize = 10;

/// What the files hold, and how many of their rows could not be read.
pub(crate) fn read_observations(paths: &[PathBuf]) -> anyhow::Result<(Observations<Change>, usize)> {
    let mut bad_rows = 0;
    let observations = observations::read_observations(paths, Change::parse, |error| {
        bad_rows += 1;
        if bad_rows <= NAMED_FAULTS {
            tracing::error!("{error}");
        }
    })?;
    Ok((observations, bad_rows))
}

/// Fails the command, once its results are out, if it has left out any rows.
pub(crate) fn check_rows(bad_rows: usize) -> anyhow::Result<()> {
    anyhow::ensure!(bad_rows == 0, "{} could not be read; the results use the rest", counted(bad_rows, "row"));
    Ok(())
}

/// How many reports of each node were not used, by cause.
#[derive(Default)]
pub(crate) struct Unused(BTreeMap<(Name, String), usize>);

impl Unused {
    pub(crate) fn count(&mut self, node: &Name, cause: impl ToString) {
        *self.0.entry((node.clone(), cause.to_string())).or_default() += 1;
    }

    pub(crate) fn log(&self) {
        for ((node, cause), &count) in self.0.iter().take(NAMED_FAULTS) {
            tracing::warn!("node '{node}': {} not used: {cause}", counted(count, "report"));
        }
        if self.0.len() > NAMED_FAULTS {
            tracing::warn!("and {} more like these", self.0.len() - NAMED_FAULTS);
        }
    }
}

/// Keeps the reports of the nodes that any of the sites lists.
pub(crate) fn keep_known_nodes<'a>(
    reports: &mut Vec<(Option<Time>, Report)>,
    sites: impl IntoIterator<Item = &'a Site>,
    unused: &mut Unused,
) -> anyhow::Result<()> {
    let mut nodes = sites.into_iter().flat_map(|site| &site.nodes).peekable();
    let (first, listed) = (reports.first().map(|(_, report)| report.node.clone()), nodes.peek().copied());
    let known: HashSet<&Name> = nodes.map(|node| &node.name).collect();
    for (_, report) in reports.extract_if(.., |(_, report)| !known.contains(&report.node)) {
        unused.count(&report.node, tyto_engine::Refusal::UnknownNode);
    }
    match first.zip(listed).filter(|_| reports.is_empty()) {
        Some((observed, listed)) => anyhow::bail!(
            "every observation is from an unknown node: they have names like '{observed}', and the nodes file like '{}'",
            listed.name
        ),
        None => Ok(()),
    }
}
