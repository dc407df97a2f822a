//! The tracker and the locator, each on its own thread and driven by the server's clock alone.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tyto_common::program::now;
use tyto_common::report::{Content, REPORT_PERIOD, Report};
use tyto_common::time::Time;
use tyto_engine::{Engine, Notice};
use tyto_locate::Locator;

use super::board::{Board, Concern};
use crate::config::Setup;
use crate::weather::{Air, StatedAir};

/// How far the workers stay behind the clock, so that reports are in before their step.
pub(super) const DELAY: Duration = Duration::from_millis(250);
/// The most reports that wait for a worker: twenty seconds of 10,000 nodes.
const MAX_WAITING: usize = 1_000_000;

/// What has come for one worker since its last step.
#[derive(Default)]
struct Tray {
    reports: Vec<Report>,
    dropped: usize,
    air: Option<Air>,
}

impl Tray {
    fn add(&mut self, reports: impl ExactSizeIterator<Item = Report>) {
        if self.reports.len() < MAX_WAITING {
            self.reports.extend(reports);
        } else {
            self.dropped += reports.len();
        }
    }
}

/// The way in to the workers. They stop when it is dropped.
pub(crate) struct Intake {
    tracker: Arc<Mutex<Tray>>,
    locator: Arc<Mutex<Tray>>,
    first_air: StatedAir,
}

impl Intake {
    /// Hands the reports to both workers, and leaves the list empty.
    pub(super) fn take(&self, reports: &mut Vec<Report>) {
        if reports.is_empty() {
            return;
        }
        // To the locator, bearings only show that their node is listening.
        let without_bearings = |report: &Report| match report.content {
            Content::Bearings(_) => Report { node: report.node.clone(), content: Content::Bearings(vec![]), ..*report },
            _ => report.clone(),
        };
        self.locator.lock().add(reports.iter().map(without_bearings));
        self.tracker.lock().add(reports.drain(..));
    }

    /// What `stated` leaves out goes back to what the server was started with.
    pub(crate) fn set_air(&self, stated: StatedAir) -> Result<(), String> {
        let air = stated.or(self.first_air).checked()?;
        for tray in [&self.tracker, &self.locator] {
            tray.lock().air = Some(air);
        }
        let Air { wave_speed_mps, wind_mps: [east, north], .. } = air;
        tracing::info!("sound now travels at {wave_speed_mps:.1} m/s, in a wind of {east},{north} m/s");
        Ok(())
    }
}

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
    pub(super) fn start(mut setup: Setup, board: &Arc<Board>) -> std::io::Result<Self> {
        // No server makes a million ids a second, so a later start is past every id of an earlier one.
        let first_id = now().nanos().unsigned_abs() / 1000;
        (setup.tracking.first_id, setup.locating.first_id) = (first_id, first_id);
        let intake = Intake { tracker: Arc::default(), locator: Arc::default(), first_air: setup.air };
        let (signal, stopped) = mpsc::channel(1);

        let (mut engine, posts) = (Engine::new(&setup.site, &setup.tracking), board.clone());
        spawn("tracker", &intake.tracker, &signal, move |tray, time| track(&mut engine, tray, time, &posts))?;
        let (mut locator, posts) = (Locator::new(&setup.site, &setup.locating), board.clone());
        spawn("locator", &intake.locator, &signal, move |tray, time| locate(&mut locator, &tray, time, &posts))?;
        Ok(Self { intake: Arc::new(intake), stopped })
    }

    pub(super) fn intake(&self) -> Arc<Intake> {
        self.intake.clone()
    }

    /// Returns only if a worker has stopped. A server that went on without it would look well and find nothing.
    pub(super) async fn failed(&mut self) {
        self.stopped.recv().await;
    }
}

/// Calls `step` for each time on the grid, [`DELAY`] after it. Times that pass during a slow step come as one.
fn spawn(
    name: &'static str,
    tray: &Arc<Mutex<Tray>>,
    signal: &mpsc::Sender<()>,
    mut step: impl FnMut(Tray, Time) + Send + 'static,
) -> std::io::Result<()> {
    let (tray, signal) = (Arc::downgrade(tray), StopSignal(signal.clone()));
    let work = move || {
        let _signal = signal;
        let mut done = Time::EARLIEST;
        while let Some(tray) = Weak::upgrade(&tray) {
            let behind = now() - DELAY;
            let time = behind.floor_to(REPORT_PERIOD);
            if time == done {
                std::thread::sleep((time + REPORT_PERIOD).since(behind));
                continue;
            }
            let tray = std::mem::take(&mut *tray.lock());
            if tray.dropped > 0 {
                tracing::warn!("the {name} cannot keep up, and has dropped {} reports", tray.dropped);
            }
            step(tray, time);
            done = time;
        }
    };
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop)
}

fn track(engine: &mut Engine, tray: Tray, time: Time, board: &Board) {
    if let Some(air) = tray.air {
        engine.set_air(air.wave_speed_mps, air.wind_mps);
    }
    for report in tray.reports {
        // The node's link has already named every cause for which the engine refuses a report.
        let _ = engine.push(report);
    }
    let mut posted = None;
    engine.advance(time, &mut |step| {
        board.post_step(step);
        posted = Some(step.time);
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
}

fn locate(locator: &mut Locator, tray: &Tray, time: Time, board: &Board) {
    if let Some(air) = tray.air {
        locator.set_weather(air.weather);
    }
    for report in &tray.reports {
        // As for the engine.
        let _ = locator.push(report);
    }
    let mut events = Vec::new();
    locator.advance(time, &mut |event| events.push(event.clone()));
    board.post_events(&events);
    for notice in locator.take_notices() {
        tracing::warn!("{notice}");
        board.set_problem(&notice.node, Concern::ArrivalTimes, notice.late_s.map(|_| notice.to_string()));
    }
}
