//! `tyto-fusion calibrate`: observations in, a corrected nodes file out.

use std::io;
use std::path::PathBuf;

use anyhow::ensure;
use tyto_calibrate::{Calibration, Lack, NodeCalibration, Settings, calibrate};
use tyto_common::report::Name;
use tyto_common::site::{NodesFile, Site};

use crate::config::{Resolved, SiteArgs};
use crate::replay::{Unused, counted, read_observations};

/// A message names this many nodes, and counts the rest.
const NAMED_NODES: usize = 10;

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
    let mut unused = Unused::default();
    let (reports, bad_rows) = read_observations(&args.observations, &setup.site, &mut unused)?;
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
    ensure!(bad_rows == 0, "{} could not be read; the results use the rest", counted(bad_rows, "row"));
    Ok(())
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
        // Microseconds in air, and nanoseconds in a plate.
        let decimals = if clock.sigma > 1e-5 { 6 } else { 9 };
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
