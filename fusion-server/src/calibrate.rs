//! `tyto-fusion calibrate`: observations in, a corrected nodes file out.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::ensure;
use tyto_calibrate::{Calibration, Lack, MAX_NODES, NodeCalibration, Refusal, Settings, calibrate};
use tyto_common::report::Name;
use tyto_common::site::{Corrections, Node, NodesFile, Site};
use tyto_common::table::rounded;
use tyto_common::time::Time;
use tyto_proto::v1;

use crate::config::{NO_NODES, Resolved, SiteArgs};
use crate::input::{Unused, check_rows, keep_known_nodes, read_observations};
use crate::output::counted;
use crate::site::NodeEdit;
use crate::store::Store;
use crate::weather::StatedAir;

/// A message names this many nodes, and counts the rest.
const NAMED_NODES: usize = 10;
/// A running server holds at most so many in memory for a calibration.
const MAX_STORED_REPORTS: usize = 1_000_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Observations files; - is standard input
    #[arg(required = true, value_name = "OBSERVATIONS.csv")]
    observations: Vec<PathBuf>,
    /// Refine the positions too: each x and y is off by about this much (one standard deviation)
    #[arg(long, value_name = "METRES")]
    position_sigma: Option<f64>,
    /// Nodes whose positions are exact, and are not moved
    #[arg(long, value_name = "NODE,...", value_delimiter = ',', requires = "position_sigma")]
    surveyed: Vec<String>,
    #[command(flatten)]
    site: SiteArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let Resolved { setup, mut nodes_file, .. } = args.site.resolve()?;
    ensure!(!setup.site.nodes.is_empty(), NO_NODES);
    let mut unused = Unused::default();
    let (mut observations, bad_rows) = read_observations(&args.observations)?;
    keep_known_nodes(&mut observations.reports, [&setup.site], &mut unused)?;
    let mut reports: Vec<_> = observations.reports.into_iter().map(|(_, report)| report).collect();
    Corrections::new(&setup.site).apply_all(&mut reports);
    unused.log();
    let settings = Settings {
        weather: setup.locating.weather,
        position_sigma_m: args.position_sigma.unwrap_or(0.0),
        surveyed: args.surveyed.iter().map(|name| name.trim().into()).collect(),
    };
    let calibration = calibrate(&setup.site, &reports, &settings)?;
    calibration.nodes.iter().enumerate().for_each(|(node, found)| enter(&mut nodes_file, node, found));
    nodes_file.write(io::stdout().lock())?;
    summarise(&setup.site, &calibration);
    check_rows(bad_rows)
}

/// What the stored reports of a period say of each node, as edits that the user may then make.
pub(crate) fn from_history(
    store: &Store,
    site: &Site,
    air: StatedAir,
    period: Range<Time>,
) -> anyhow::Result<Vec<NodeEdit>> {
    ensure!(site.nodes.len() <= MAX_NODES, Refusal::TooManyNodes(site.nodes.len()));
    let mut reports = Vec::new();
    store.each(period, |observation: v1::Observation| {
        ensure!(
            reports.len() < MAX_STORED_REPORTS,
            "that is more than {MAX_STORED_REPORTS} reports; take fewer minutes"
        );
        observation.into_report().map(|report| reports.push(report)).map_err(anyhow::Error::msg)
    })?;
    // With today's corrections, whatever they were then.
    Corrections::new(site).apply_all(&mut reports);
    reports.sort_by_key(|report| report.time);
    let settings = Settings { weather: air.checked().map_err(anyhow::Error::msg)?.weather, ..Settings::default() };
    let edit = |(node, found): (&Node, NodeCalibration)| NodeEdit {
        node: node.name.to_string(),
        heading_deg: found.heading.ok().map(|heading| rounded(heading.value.degrees(), 2)),
        heading_sigma_deg: found.heading.ok().map(|heading| rounded(heading.sigma, 2)),
        gain_db: found.gain_db.ok().map(|gain| rounded(gain.value, 2)),
        clock_offset_s: found.clock_offset_s.ok().map(|clock| rounded(clock.value, clock_decimals(clock.sigma))),
        mirrored: Some(found.mirrored),
        ..NodeEdit::default()
    };
    Ok(site.nodes.iter().zip(calibrate(site, &reports, &settings)?.nodes).map(edit).collect())
}

/// Microseconds in air, and nanoseconds in a plate.
fn clock_decimals(sigma_s: f64) -> i32 {
    if sigma_s > 1e-5 { 6 } else { 9 }
}

/// Writes what was found into a node's row. What was not found stays as it was.
fn enter(file: &mut NodesFile, node: usize, found: &NodeCalibration) {
    if let Ok(heading) = found.heading {
        file.set_number(node, "heading_deg", heading.value.degrees(), 2);
        file.set_number(node, "heading_sigma_deg", heading.sigma, 2);
    }
    if found.mirrored != file.site.nodes[node].correction.mirrored {
        file.set(node, "mirrored", if found.mirrored { "yes" } else { "no" });
    }
    if let Ok(gain) = found.gain_db {
        file.set_number(node, "gain_db", gain.value, 2);
        file.set_number(node, "gain_sigma_db", gain.sigma, 2);
    }
    if let Ok(clock) = found.clock_offset_s {
        let decimals = clock_decimals(clock.sigma);
        file.set_number(node, "clock_offset_s", clock.value, decimals);
        file.set_number(node, "clock_sigma_s", clock.sigma, decimals);
    }
    if let Ok(position) = found.position_m {
        file.set_position(node, position.value);
        file.set_number(node, "position_sigma_m", position.sigma, 4);
    }
}

fn summarise(site: &Site, calibration: &Calibration) {
    let names = |chosen: &dyn Fn(usize, &NodeCalibration) -> bool| {
        let nodes = calibration.nodes.iter().enumerate().filter(|(node, found)| chosen(*node, found));
        let names: Vec<&Name> = nodes.map(|(node, _)| &site.nodes[node].name).collect();
        let mut list: Vec<String> = names.iter().take(NAMED_NODES).map(|name| format!("'{name}'")).collect();
        list.extend((names.len() > NAMED_NODES).then(|| format!("and {} more", names.len() - NAMED_NODES)));
        (!list.is_empty()).then(|| list.join(", "))
    };
    if let Some(names) = names(&|node, found| found.mirrored && !site.nodes[node].correction.mirrored) {
        tracing::warn!(
            "mirrored array at {names}: it is upside down, or its channels are in reverse order. \
             The `mirrored` column makes up for that"
        );
    }
    let lacks = |found: &NodeCalibration| {
        [found.heading.err(), found.gain_db.err(), found.clock_offset_s.err(), found.position_m.err()]
    };
    if let Some(names) = names(&|_, found| lacks(found)[..3] == [Some(Lack::NoData); 3]) {
        tracing::warn!("nothing was heard by {names}");
    }
    let mut counts = Vec::new();
    for (kind, noun) in ["heading", "gain", "clock offset", "position"].into_iter().enumerate() {
        if let Some(names) = names(&|_, found| lacks(found)[kind] == Some(Lack::Undecided)) {
            tracing::warn!("the sounds do not decide the {noun} of {names}, which is left as it was");
        }
        let count = calibration.nodes.iter().filter(|found| lacks(found)[kind].is_none()).count();
        counts.extend((count > 0).then(|| counted(count, noun)));
    }
    eprintln!("{} from {}", counts.join(", "), counted(calibration.sounds, "sound"));
}
