//! The tracker, the locator and the recorder, each on its own thread and driven by the server's clock alone.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tyto_common::geo::Anchor;
use tyto_common::program::now;
use tyto_common::report::{Content, REPORT_PERIOD};
use tyto_common::time::Time;
use tyto_engine::{Engine, Notice};
use tyto_locate::Locator;
use tyto_proto::v1;

use super::board::{Board, Concern};
use super::intake::{Intake, Tray};
use super::pace::{DELAY, Pace, Relief};
use super::recorder::{Recorder, keep_writing};
use crate::config::Setup;
use crate::store::Store;

pub(super) struct Workers {
    intake: Arc<Intake>,
    stopped: mpsc::Receiver<()>,
}

/// Sends when its thread ends, by a panic too.
struct StopSignal(mpsc::Sender<()>);

impl Drop for StopSignal {
    fn drop(&mut self) {
        let _ = self.0.try_send(());
    }
}

impl Workers {
    pub(super) fn start(setup: &Setup, board: &Arc<Board>, store: Arc<Store>) -> std::io::Result<Self> {
        // Not behind the clock, so that no step is also one of the run before.
        let start = now().floor_to(REPORT_PERIOD);
        let intake = Arc::new(Intake::new(setup, start + REPORT_PERIOD, Arc::new(Recorder::new(store))));
        let (signal, stopped) = mpsc::channel(1);
        board.post_step(&tyto_engine::Step { time: start, ..Default::default() });

        let (mut engine, anchor) = (Engine::new(&setup.site, &setup.tracking), setup.site.anchor);
        engine.advance(start, &mut |_| {});
        let (source, posts) = (Arc::downgrade(&intake), board.clone());
        spawn("tracker", &signal, move || {
            let mut pace = Pace::default();
            each_step(&source, start, |intake, time| {
                track(&mut engine, &mut pace, intake, time, &posts, anchor);
                pace.delay()
            });
        })?;
        let mut locator = Locator::new(&setup.site, &setup.locating);
        let (source, posts) = (Arc::downgrade(&intake), board.clone());
        spawn("locator", &signal, move || {
            each_step(&source, start, |intake, time| {
                locate(&mut locator, intake, time, &posts);
                DELAY
            });
        })?;
        let (recorder, retention, activity) =
            (Arc::downgrade(&intake.recorder), setup.retention, board.activity.clone());
        spawn("recorder", &signal, move || keep_writing(&recorder, retention, &activity))?;
        Ok(Self { intake, stopped })
    }

    pub(super) fn intake(&self) -> Arc<Intake> {
        self.intake.clone()
    }

    /// Returns only if a worker has stopped. A server that went on without it would look well and find nothing.
    pub(super) async fn failed(&mut self) {
        self.stopped.recv().await;
    }
}

fn spawn(name: &str, signal: &mpsc::Sender<()>, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let signal = StopSignal(signal.clone());
    let work = move || {
        let _signal = signal;
        work();
    };
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop)
}

/// Calls `step` for each time on the grid after `done`, as long after it as the last call asked. Times that pass during
/// a slow step come as one.
fn each_step(intake: &Weak<Intake>, mut done: Time, mut step: impl FnMut(&Intake, Time) -> Duration) {
    let mut delay = DELAY;
    std::thread::sleep(delay);
    while let Some(intake) = intake.upgrade() {
        let behind = now() - delay;
        let time = behind.floor_to(REPORT_PERIOD);
        // A longer delay puts the time back by less than two steps. More than that is a clock that was set back.
        if (done - REPORT_PERIOD..=done).contains(&time) {
            std::thread::sleep((done + REPORT_PERIOD).since(behind));
        } else {
            delay = step(&intake, time);
            done = time;
        }
    }
}

fn note_losses(worker: &str, tray: &Tray) {
    if tray.dropped > 0 {
        tracing::warn!("the {worker} cannot keep up, and has dropped {} reports", tray.dropped);
    }
}

fn track(engine: &mut Engine, pace: &mut Pace, intake: &Intake, time: Time, board: &Board, anchor: Option<Anchor>) {
    let (mut tray, began) = (intake.tracker_tray(time), Instant::now());
    note_losses("tracker", &tray);
    if let Some(site) = &tray.site {
        engine.set_site(site);
    }
    if let Some(air) = tray.air {
        engine.set_air(air.wave_speed_mps, air.wind_mps);
    }
    // As in a replay, which does not know the order in which one step's reports came.
    tray.reports.sort_by_cached_key(|report| (report.time, report.content != Content::Offline));
    for mut report in tray.reports {
        if pace.relief.leaves_out(&report.node) {
            report.content = Content::Offline;
        }
        // The node's link has already named every cause for which the engine refuses a report.
        let _ = engine.push(report);
    }
    let mut posted = None;
    engine.advance(time, &mut |step| {
        board.post_step(step);
        posted = Some(step.time);
        if intake.recorder.has_room() {
            let tracks: Vec<_> = step.tracks.iter().map(|track| v1::Track::new(track, anchor)).collect();
            intake.recorder.add(|batch| tracks.iter().for_each(|track| batch.add_track(track)));
        }
    });
    if posted != Some(time) {
        board.post_step(&tyto_engine::Step { time, ..Default::default() });
    }
    for notice in engine.take_notices() {
        tracing::warn!("{notice}");
        match &notice {
            Notice::Turned { node, .. } => board.set_problem(node, Concern::Heading, Some(notice.to_string())),
            Notice::Restored { node } => board.set_problem(node, Concern::Heading, None),
        }
    }
    let earlier = pace.relief;
    pace.note(tray.waits, began.elapsed(), tray.nodes);
    if pace.relief != earlier {
        intake.set_relief(pace.relief);
        engine.set_thinned(pace.relief.is_overloaded());
        board.activity.set_notice("load", pace.relief.notice());
        log_relief(earlier, pace.relief);
    }
}

fn log_relief(earlier: Relief, relief: Relief) {
    match (earlier.is_paired, relief.is_paired) {
        (false, true) => tracing::info!("the server is busy, so nodes send their bearings two reports at a time"),
        (true, false) => tracing::info!("nodes send each report as it comes again"),
        _ => {}
    }
    match (earlier.is_overloaded(), relief.is_overloaded()) {
        (false, true) => tracing::warn!("the server is overloaded, and leaves some nodes out of its tracks"),
        (true, false) => tracing::info!("every node is used for tracks again"),
        _ => {}
    }
}

fn locate(locator: &mut Locator, intake: &Intake, time: Time, board: &Board) {
    let tray = intake.locator_tray();
    note_losses("locator", &tray);
    if let Some(site) = &tray.site {
        locator.set_site(site);
    }
    if let Some(air) = tray.air {
        locator.set_weather(air.weather);
    }
    for report in &tray.reports {
        // As for the engine.
        let _ = locator.push(report);
    }
    let mut events = Vec::new();
    locator.advance(time, &mut |event| events.push(event.clone()));
    let events = board.post_events(&events);
    if intake.recorder.has_room() {
        intake.recorder.add(|batch| events.into_iter().for_each(|event| batch.add_event(event)));
    }
    for notice in locator.take_notices() {
        tracing::warn!("{notice}");
        board.set_problem(&notice.node, Concern::ArrivalTimes, notice.late_s.map(|_| notice.to_string()));
    }
}
