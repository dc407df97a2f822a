//! `tyto-fusion replay`: observations in, tracks and events out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator, ProgressStyle};
use tyto_common::event::Event;
use tyto_common::observations::read_reports;
use tyto_common::report::{Content, Name, REPORT_PERIOD, Report};
use tyto_common::site::{Corrections, Site};
use tyto_common::track::{Track, TrackStatus};
use tyto_engine::{Engine, Step};
use tyto_locate::Locator;

use crate::config::{Resolved, Setup, SiteArgs};
use crate::output::{Directions, Sheet};
use crate::plot::Plot;

/// Faults of one kind are named up to this many, and then only counted.
const NAMED_FAULTS: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Observations files; - is standard input
    #[arg(required = true, value_name = "OBSERVATIONS.csv")]
    observations: Vec<PathBuf>,
    /// Write the tracks here: CSV, or GeoJSON for a .geojson name
    #[arg(long, value_name = "FILE")]
    tracks: Option<PathBuf>,
    /// Write the events here: CSV, or GeoJSON for a .geojson name
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Write the lasting sounds that only one node hears here, as CSV
    #[arg(long, value_name = "FILE")]
    directions: Option<PathBuf>,
    /// Draw the nodes, the tracks and their 95% ellipses here
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Let each track's rows gain from what was heard after them
    #[arg(long)]
    smooth: bool,
    #[command(flatten)]
    site: SiteArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let Resolved { mut setup, mut inputs, .. } = args.site.resolve()?;
    setup.tracking.smooth = args.smooth;
    inputs.extend(args.observations.iter().cloned());
    let mut unused = Unused::default();
    let (reports, bad_rows) = read_observations(&args.observations, &setup.site, &mut unused)?;

    let has_bearings =
        reports.iter().any(|report| matches!(&report.content, Content::Bearings(all) if !all.is_empty()));
    let has_onsets = reports.iter().any(|report| matches!(report.content, Content::Onset(_)));
    let (tracks_path, events_path) = match (args.tracks.as_deref(), args.events.as_deref()) {
        (None, None) if has_onsets && !has_bearings => (None, Some(Path::new("-"))),
        (None, None) => (Some(Path::new("-")), None),
        named => named,
    };
    let outputs = [tracks_path, events_path, args.directions.as_deref(), args.plot.as_deref()];
    let mut named = HashSet::new();
    let are_distinct = outputs.into_iter().flatten().all(|path| named.insert(path));
    ensure!(are_distinct, "--tracks, --events, --directions and --plot need a file each");
    let mut plot = args.plot.as_deref().map(|path| Plot::create(path, &inputs)).transpose()?;
    let mut directions = args.directions.as_deref().map(|path| Directions::create(path, &inputs)).transpose()?;
    let anchor = setup.site.anchor;
    let mut tracks_sheet = tracks_path.map(|path| Sheet::<Track>::create(path, anchor, &inputs)).transpose()?;
    let events_sheet = events_path.map(|path| Sheet::<Event>::create(path, anchor, &inputs)).transpose()?;

    let events = if has_onsets { locate(&setup, &reports, &mut unused) } else { Vec::new() };
    let mut track_count = 0;
    let mut write = |tracks: &[Track]| {
        for track in tracks.iter().filter(|track| track.status != TrackStatus::Ended) {
            track_count += usize::from(track.status == TrackStatus::Started);
            tracks_sheet.iter_mut().try_for_each(|sheet| sheet.write(track))?;
            plot.iter_mut().for_each(|plot| plot.add(track));
        }
        anyhow::Ok(())
    };
    let smoothed = track(&setup, reports, &mut unused, |step| {
        directions.iter_mut().try_for_each(|directions| directions.write(step))?;
        if args.smooth { Ok(()) } else { write(&step.tracks) }
    })?;
    write(&smoothed)?;
    directions.map(Directions::finish).transpose()?;
    plot.map(|plot| plot.finish(&setup.site)).transpose()?;
    tracks_sheet.map(Sheet::finish).transpose()?;
    if let Some(mut sheet) = events_sheet {
        events.iter().try_for_each(|event| sheet.write(event))?;
        sheet.finish()?;
    }

    unused.log();
    eprintln!("{}, {}", counted(track_count, "track"), counted(events.len(), "event"));
    ensure!(bad_rows == 0, "{} could not be read; the results use the rest", counted(bad_rows, "row"));
    Ok(())
}

/// The corrected reports of the site's nodes in time order, and how many rows could not be read.
pub(crate) fn read_observations(
    paths: &[PathBuf],
    site: &Site,
    unused: &mut Unused,
) -> anyhow::Result<(Vec<Report>, usize)> {
    let mut bad_rows = 0;
    let mut reports = read_reports(paths, |error| {
        bad_rows += 1;
        if bad_rows <= NAMED_FAULTS {
            tracing::error!("{error}");
        }
    })?;
    keep_known_nodes(&mut reports, site, unused)?;
    Corrections::new(site).apply_all(&mut reports);
    Ok((reports, bad_rows))
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// How many reports of each node were not used, by cause.
#[derive(Default)]
pub(crate) struct Unused(BTreeMap<(Name, String), usize>);

impl Unused {
    fn count(&mut self, node: &Name, cause: impl ToString) {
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

fn keep_known_nodes(reports: &mut Vec<Report>, site: &Site, unused: &mut Unused) -> anyhow::Result<()> {
    let known: HashSet<&Name> = site.nodes.iter().map(|node| &node.name).collect();
    let first = reports.first().map(|report| report.node.clone());
    for report in reports.extract_if(.., |report| !known.contains(&report.node)) {
        unused.count(&report.node, tyto_engine::Refusal::UnknownNode);
    }
    match first.zip(site.nodes.first()).filter(|_| reports.is_empty()) {
        Some((observed, listed)) => anyhow::bail!(
            "every observation is from an unknown node: they have names like '{observed}', and the nodes file like '{}'",
            listed.name
        ),
        None => Ok(()),
    }
}

/// Shown only on a terminal, and cleared at the end.
fn progress(task: &'static str, reports: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}");
    ProgressBar::new(reports as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(task)
        .with_finish(ProgressFinish::AndClear)
}

/// Runs the engine over reports in time order, and gives the smoothed rows if the set-up asks for them.
fn track(
    setup: &Setup,
    reports: Vec<Report>,
    unused: &mut Unused,
    mut take: impl FnMut(&Step) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Track>> {
    let mut engine = Engine::new(&setup.site, &setup.tracking);
    let mut advance = |engine: &mut Engine, time| {
        let mut taken = Ok(());
        engine.advance(time, &mut |step| {
            if taken.is_ok() {
                taken = take(step);
            }
        });
        engine
            .take_notices()
            .iter()
            .for_each(|notice| tracing::warn!("at {} s: {notice}", time.floor_to(REPORT_PERIOD)));
        taken
    };
    let (bar, end) = (progress("tracking", reports.len()), reports.last().map(|last| last.time.ceil_to(REPORT_PERIOD)));
    for report in reports.into_iter().progress_with(bar) {
        advance(&mut engine, report.time - Duration::from_nanos(1))?;
        let node = report.node.clone();
        if let Err(refusal) = engine.push(report) {
            unused.count(&node, refusal);
        }
    }
    end.map_or(Ok(()), |end| advance(&mut engine, end))?;
    Ok(engine.finish())
}

/// Runs the locator over reports in time order, and gives each event's last revision, in time order.
fn locate(setup: &Setup, reports: &[Report], unused: &mut Unused) -> Vec<Event> {
    let mut locator = Locator::new(&setup.site, &setup.locating);
    let mut latest = HashMap::new();
    let mut keep = |event: &Event| drop(latest.insert(event.id.clone(), event.clone()));
    for report in reports.iter().progress_with(progress("locating", reports.len())) {
        locator.advance((report.time - Duration::from_nanos(1)).floor_to(REPORT_PERIOD), &mut keep);
        if let Err(refusal) = locator.push(report) {
            unused.count(&report.node, refusal);
        }
    }
    locator.finish(&mut keep);
    locator.take_notices().iter().for_each(|notice| tracing::warn!("{notice}"));
    let mut events: Vec<Event> = latest.into_values().filter(|event| !event.withdrawn).collect();
    events.sort_by(|a, b| (a.time, &a.id).cmp(&(b.time, &b.id)));
    events
}
