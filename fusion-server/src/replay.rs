//! `tyto-fusion replay`: observations in, tracks and events out.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator, ProgressStyle};
use tyto_common::event::Event;
use tyto_common::observations::Observations;
use tyto_common::report::{Content, Report};
use tyto_common::time::Time;
use tyto_common::track::{Track, TrackStatus};
use tyto_engine::{Engine, Step};
use tyto_locate::Locator;

use crate::config::{NO_NODES, Resolved, SiteArgs, TrackingArgs};
use crate::input::{Unused, check_rows, keep_known_nodes, read_observations};
use crate::output::{Directions, Sheet, counted};
use crate::plot::Plot;
use crate::script::{Cue, Turn, Turns};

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
    #[command(flatten)]
    tracking: TrackingArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut resolved = args.site.resolve()?;
    args.tracking.apply(&mut resolved)?;
    let Resolved { mut setup, mut inputs, .. } = resolved;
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
    check_rows(bad_rows)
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
