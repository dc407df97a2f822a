//! `tyto-fusion replay`: observations in, tracks and events out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator, ProgressStyle};
use tyto_common::event::Event;
use tyto_common::observations::{self, Observations};
use tyto_common::report::{Content, Name, Report};
use tyto_common::site::Site;
use tyto_common::time::Time;
use tyto_common::track::{Track, TrackStatus};
use tyto_engine::{Engine, Step};
use tyto_locate::Locator;

use crate::change::Change;
use crate::config::{NO_NODES, Resolved, SiteArgs};
use crate::output::{Directions, Sheet};
use crate::plot::Plot;
use crate::script::{Cue, Turn, Turns};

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
    let (Observations { mut reports, setups }, bad_rows) = read_observations(&args.observations)?;
    ensure!(!setup.site.nodes.is_empty() || !setups.is_empty(), NO_NODES);
    let turns = Turns::new(&setup, &args.site, &setups)?;
    let sites = turns.sites();
    let site = sites.last().map_or(&setup.site, |(_, site)| site);
    keep_known_nodes(&mut reports, sites.iter().map(|(_, site)| *site), &mut unused)?;
    let reports = turns.schedule(reports);

    let has_bearings =
        reports.iter().any(|(_, report)| matches!(&report.content, Content::Bearings(all) if !all.is_empty()));
    let has_onsets = reports.iter().any(|(_, report)| matches!(report.content, Content::Onset(_)));
    let (tracks_path, events_path) = match (args.tracks.as_deref(), args.events.as_deref()) {
        (None, None) if has_onsets && !has_bearings => (None, Some(Path::new("-"))),
        (None, None) => (Some(Path::new("-")), None),
        named => named,
    };
    let outputs = [tracks_path, events_path, args.directions.as_deref(), args.plot.as_deref()];
    let mut named = HashSet::new();
    for path in outputs.into_iter().flatten() {
        ensure!(
            named.insert(std::path::absolute(path)?),
            "--tracks, --events, --directions and --plot need a file each"
        );
        // No output is emptied while another is bound to fail.
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        ensure!(folder.is_none_or(Path::is_dir), "{}: its folder does not exist", path.display());
    }
    let mut plot = args.plot.as_deref().map(|path| Plot::create(path, &inputs)).transpose()?;
    let mut directions = args.directions.as_deref().map(|path| Directions::create(path, &inputs)).transpose()?;
    let anchor = site.anchor;
    let mut tracks_sheet = tracks_path.map(|path| Sheet::<Track>::create(path, anchor, &inputs)).transpose()?;
    let events_sheet = events_path.map(|path| Sheet::<Event>::create(path, anchor, &inputs)).transpose()?;

    let events = if has_onsets { locate(&turns, &reports, &mut unused) } else { Vec::new() };
    let mut track_count = 0;
    let mut write = |tracks: &[Track]| {
        for track in tracks.iter().filter(|track| track.status != TrackStatus::Ended) {
            track_count += usize::from(track.status == TrackStatus::Started);
            tracks_sheet.iter_mut().try_for_each(|sheet| sheet.write(track, &track.fix))?;
            plot.iter_mut().for_each(|plot| plot.add(track));
        }
        anyhow::Ok(())
    };
    let smoothed = track(&turns, reports, &mut unused, |step| {
        directions.iter_mut().try_for_each(|directions| directions.write(step))?;
        if args.smooth { Ok(()) } else { write(&step.tracks) }
    })?;
    write(&smoothed)?;
    directions.map(Directions::finish).transpose()?;
    plot.map(|plot| plot.finish(site)).transpose()?;
    tracks_sheet.map(Sheet::finish).transpose()?;
    if let Some(mut sheet) = events_sheet {
        events.iter().try_for_each(|event| sheet.write(event, &event.fix))?;
        sheet.finish()?;
    }

    unused.log();
    if events_path.is_none() && !events.is_empty() {
        tracing::info!("there are events too, which --events FILE lists");
    }
    eprintln!("{}, {}", counted(track_count, "track"), counted(events.len(), "event"));
    ensure!(bad_rows == 0, "{} could not be read; the results use the rest", counted(bad_rows, "row"));
    Ok(())
}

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

/// Shown only on a terminal, and cleared at the end.
fn progress(task: &'static str, reports: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}");
    ProgressBar::new(reports as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(task)
        .with_finish(ProgressFinish::AndClear)
}

/// Runs the engine over scheduled reports, and gives the smoothed rows if the set-up asks for them.
fn track(
    turns: &Turns,
    reports: Vec<(Time, Report)>,
    unused: &mut Unused,
    mut take: impl FnMut(&Step) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Track>> {
    let mut advance = |engine: &mut Engine, time| {
        let mut taken = Ok(());
        engine.advance(time, &mut |step| {
            if taken.is_ok() {
                taken = take(step);
            }
        });
        engine.take_notices().iter().for_each(|notice| tracing::warn!("at {time} s: {notice}"));
        taken
    };
    let (bar, end) = (progress("tracking", reports.len()), reports.last().map(|(step, _)| *step));
    let (mut running, mut smoothed) = (None::<Engine>, Vec::new());
    for (reached, cue) in turns.among(reports.into_iter().progress_with(bar)) {
        running.iter_mut().try_for_each(|engine| advance(engine, reached))?;
        match (cue, &mut running) {
            (Cue::Turn(Turn::Start(setup)), running) => {
                smoothed.extend(
                    running.replace(Engine::new(&setup.site, &setup.tracking)).into_iter().flat_map(Engine::finish),
                );
            }
            (Cue::Turn(Turn::Stop), running) => smoothed.extend(running.take().into_iter().flat_map(Engine::finish)),
            (Cue::Turn(Turn::Site(site)), Some(engine)) => engine.set_site(site),
            (Cue::Turn(Turn::Air(air)), Some(engine)) => engine.set_air(air.wave_speed_mps, air.wind_mps),
            (Cue::Report(report), Some(engine)) => {
                let node = report.node.clone();
                engine.push(report).unwrap_or_else(|refusal| unused.count(&node, refusal));
            }
            (Cue::Report(report), None) => unused.count(&report.node, "the export ends before the step that took it"),
            (Cue::Turn(_), None) => {}
        }
    }
    running.as_mut().zip(end).map_or(Ok(()), |(engine, end)| advance(engine, end))?;
    smoothed.extend(running.into_iter().flat_map(Engine::finish));
    Ok(smoothed)
}

/// Runs the locator over scheduled reports, and gives each event's last revision, in time order.
fn locate(turns: &Turns, reports: &[(Time, Report)], unused: &mut Unused) -> Vec<Event> {
    let (mut running, mut latest) = (None::<Locator>, HashMap::new());
    let mut keep = |event: &Event| drop(latest.insert(event.id.clone(), event.clone()));
    let finish = |locator: Option<Locator>, keep: &mut dyn FnMut(&Event)| {
        let Some(mut locator) = locator else { return };
        locator.finish(&mut |event| keep(event));
        locator.take_notices().iter().for_each(|notice| tracing::warn!("{notice}"));
    };
    let reports =
        reports.iter().map(|(step, report)| (*step, report)).progress_with(progress("locating", reports.len()));
    for (reached, cue) in turns.among(reports) {
        running.iter_mut().for_each(|locator| locator.advance(reached, &mut keep));
        match (cue, &mut running) {
            (Cue::Turn(Turn::Start(setup)), running) => {
                finish(running.replace(Locator::new(&setup.site, &setup.locating)), &mut keep);
            }
            (Cue::Turn(Turn::Site(site)), Some(locator)) => locator.set_site(site),
            (Cue::Turn(Turn::Air(air)), Some(locator)) => locator.set_weather(air.weather),
            (Cue::Report(report), Some(locator)) => {
                locator.push(report).unwrap_or_else(|refusal| unused.count(&report.node, refusal));
            }
            (Cue::Turn(Turn::Stop), _) | (_, None) => {}
        }
    }
    finish(running, &mut keep);
    let mut events: Vec<Event> = latest.into_values().filter(|event| !event.withdrawn).collect();
    events.sort_by(|a, b| (a.time, &a.id).cmp(&(b.time, &b.id)));
    events
}
