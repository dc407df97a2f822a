//! The way in to the tracker, the locator and the history.
//!
//! Each report and each change is stamped here with the step that will take it, which is all that a replay needs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tyto_common::report::{Content, Name, REPORT_PERIOD, Report};
use tyto_common::site::{Correction, Node, Site};
use tyto_common::time::Time;
use tyto_engine::MAX_LATENESS;
use tyto_proto::v1;

use super::link::{Link, Outcome};
use super::pace::{Relief, Waits};
use super::recorder::Recorder;
use super::spans::Spans;
use crate::change::{Change, changed};
use crate::config::Setup;
use crate::weather::{Air, StatedAir};

/// The most reports that wait for a worker: twenty seconds of 10,000 nodes.
const MAX_WAITING: usize = 1_000_000;

/// What has come for one worker since its last step. The changes go before the reports.
#[derive(Default)]
pub(super) struct Tray {
    pub(super) site: Option<Arc<Site>>,
    pub(super) air: Option<Air>,
    pub(super) reports: Vec<Report>,
    pub(super) dropped: usize,
    /// For the tracker: what has held it up, and how many nodes are speaking.
    pub(super) waits: Waits,
    pub(super) nodes: usize,
}

impl Tray {
    fn add(&mut self, report: Report) {
        if self.reports.len() < MAX_WAITING {
            self.reports.push(report);
        } else {
            self.dropped += 1;
        }
    }
}

#[derive(Default)]
struct State {
    /// The first step that will see what comes now.
    step: Time,
    tracker: Tray,
    locator: Tray,
    relief: Relief,
    air: StatedAir,
    site: Arc<Site>,
    listed: HashMap<Name, Node>,
    spans: HashMap<Name, Spans>,
    /// They wait for the next trays, so that one step's reports are all treated alike.
    changes: Vec<Change>,
}

impl State {
    fn set_site(&mut self, site: Site) {
        let listed: HashMap<_, _> = site.nodes.iter().map(|node| (node.name.clone(), node.clone())).collect();
        // The tracker must be told afresh that a changed node is listening.
        self.spans.retain(|name, _| listed.get(name) == self.listed.get(name));
        (self.site, self.listed) = (Arc::new(site), listed);
    }
}

/// The workers stop when it is dropped.
pub(crate) struct Intake {
    state: Mutex<State>,
    pub(super) recorder: Arc<Recorder>,
    first_air: StatedAir,
}

impl Intake {
    /// Records the server's start. `step` will be the tracker's first.
    pub(super) fn new(setup: &Setup, step: Time, recorder: Arc<Recorder>) -> Self {
        let start = Change::Start { first_id: setup.tracking.first_id, anchor: setup.site.anchor.map(Into::into) };
        let nodes = setup.site.nodes.iter().map(|node| Change::Node(node.into()));
        let changes = [start, Change::Air(setup.air)].into_iter().chain(nodes);
        recorder.add(|batch| changes.for_each(|change| batch.add_change(step, change)));
        let mut state = State { step, air: setup.air, ..State::default() };
        state.set_site(setup.site.clone());
        Self { state: Mutex::new(state), recorder, first_air: setup.air }
    }

    /// A node's entry in the site.
    pub(super) fn listed(&self, node: &Name) -> Option<Node> {
        self.state.lock().listed.get(node).cloned()
    }

    pub(super) fn note_queue(&self, queue: Duration) {
        self.state.lock().tracker.waits.queue = queue;
    }

    pub(super) fn relief(&self) -> Relief {
        self.state.lock().relief
    }

    pub(super) fn set_relief(&self, relief: Relief) {
        self.state.lock().relief = relief;
    }

    /// Records a link's reports as they are, corrects them in place, and hands copies to both workers.
    pub(super) fn take(&self, link: &mut Link, outcome: &mut Outcome) {
        let earlier_boot = outcome.earlier_boot.take();
        let Some(node) = outcome.reports.first().map(|report| report.node.clone()) else { return };
        let came = link.last_message();
        let Some(ledger) = link.ledger(earlier_boot) else { return };
        let State { step, tracker, locator, listed, spans, .. } = &mut *self.state.lock();
        let correction = listed.get(&node).map(|node| node.correction).unwrap_or_default();
        let (spans, mut observations) = (spans.entry(node.clone()).or_default(), Vec::new());
        let mut newest = None;
        for (report, sent) in outcome.reports.iter_mut().zip(outcome.sent.drain(..)) {
            let boot_id = sent.is_some().then_some(ledger.boot_id);
            let raw = sent.unwrap_or_else(|| v1::Report::new(0, report.time, &report.content));
            correction.apply(report);
            if matches!(report.content, Content::Bearings(_)) {
                newest = newest.max(Some(report.time));
            }
            if spans.is_news(report, report.time + MAX_LATENESS + REPORT_PERIOD < *step) {
                tracker.add(report.clone());
                observations.push(v1::Observation {
                    node: node.to_string(),
                    boot_id,
                    report: Some(raw),
                    correction: (correction != Correction::default()).then(|| correction.into()),
                    step_ns: step.nanos(),
                });
            }
            // To the locator, bearings only show that their node is listening.
            locator.add(match report.content {
                Content::Bearings(_) => Report { node: node.clone(), content: Content::Bearings(vec![]), ..*report },
                _ => report.clone(),
            });
        }
        // The tracker does not wait for bearings that were gathered.
        let lateness = newest.map_or(Duration::ZERO, |time| came.since(time.ceil_to(REPORT_PERIOD)));
        tracker.waits.lateness = tracker.waits.lateness.max(lateness);
        if !observations.is_empty() && !outcome.is_unkept {
            self.recorder.add(|batch| {
                observations.iter().for_each(|observation| batch.add_observation(observation));
                batch.add_receipt((node, ledger.boot_id), ledger.receipt());
            });
        }
    }

    /// The node has hung up.
    pub(super) fn forget(&self, node: &Name) {
        self.state.lock().spans.remove(node);
    }

    /// They take effect within two steps.
    pub(super) fn change(&self, changes: impl IntoIterator<Item = Change>) {
        self.state.lock().changes.extend(changes);
    }

    /// What `stated` leaves out goes back to what the server was started with.
    pub(crate) fn set_air(&self, stated: StatedAir) -> Result<(), String> {
        let stated = stated.or(self.first_air);
        let Air { wave_speed_mps, wind_mps: [east, north], .. } = stated.checked()?;
        self.change([Change::Air(stated)]);
        tracing::info!("sound now travels at {wave_speed_mps:.1} m/s, in a wind of {east},{north} m/s");
        Ok(())
    }

    pub(crate) fn air(&self) -> StatedAir {
        self.state.lock().air
    }

    /// The tracker is about to run up to `time`, so what comes from now on is for the step after.
    pub(super) fn tracker_tray(&self, time: Time) -> Tray {
        let state = &mut *self.state.lock();
        let tray = Tray { nodes: state.spans.len(), ..std::mem::take(&mut state.tracker) };
        // It holds until the next has been measured, which takes longer than a step when the queue is long.
        state.tracker.waits.queue = tray.waits.queue;
        let changes = std::mem::take(&mut state.changes);
        state.step = state.step.max(time + REPORT_PERIOD);
        if changes.iter().any(Change::alters_site) {
            state.set_site(changed(&state.site, &changes));
            (state.tracker.site, state.locator.site) = (Some(state.site.clone()), Some(state.site.clone()));
        }
        for change in changes {
            if let Change::Air(stated) = change {
                state.air = stated;
                [state.tracker.air, state.locator.air] = [stated.checked().ok(); 2];
            }
            self.recorder.add(|batch| batch.add_change(state.step, change));
        }
        tray
    }

    pub(super) fn locator_tray(&self) -> Tray {
        std::mem::take(&mut self.state.lock().locator)
    }
}
