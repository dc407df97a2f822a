//! Starts and ends the threads that take a node's reports to the server and to the disk.

use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

use tokio::sync::oneshot;
use tyto_common::report::{Name, Report};
use tyto_common::time::Time;
use tyto_proto::{ServerUrl, v1};

use super::bookmark::Bookmark;
use super::clips::Clips;
use super::clock::{Clock, Reading, Trust, Uptime, steady_now};
use super::line::Line;
use super::spool::{Origin, Place, Spool};
use super::state::{Shared, State};

/// How a node in the field differs from one within another program.
#[derive(Default)]
pub(super) struct Options {
    pub(super) spool: Option<Place>,
    pub(super) trust: Trust,
    pub(super) offers_clips: bool,
    pub(super) lacks_model: bool,
    /// The start of the recording that it plays.
    pub(super) playing: Option<Time>,
    /// Told to stop by a signal, it takes its leave, saves its reports, and ends the program with this status.
    pub(super) signalled_status: Option<i32>,
}

/// The node's end of the line. Dropping it hangs up.
pub(super) struct Uplink {
    pub(super) shared: Arc<Shared>,
    hang_up: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

/// Returns when the program is asked to stop.
async fn signalled() -> std::io::Result<()> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(unix)]
    let terminate = terminate.recv();
    #[cfg(not(unix))]
    let terminate = std::future::pending::<()>();
    tokio::select! {
        _ = terminate => Ok(()),
        interrupted = tokio::signal::ctrl_c() => interrupted,
    }
}

/// A node that went on without one of its threads would look well and deliver nothing.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    let guarded = || std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    Builder::new().name(name.into()).spawn(|| guarded().unwrap_or_else(|_| std::process::abort()))
}

impl Uplink {
    /// `labels` are those that the node's classifier can give.
    pub(super) fn start(node: &Name, labels: Vec<String>, server: ServerUrl, options: Options) -> anyhow::Result<Self> {
        let Options { spool, trust, offers_clips, lacks_model, playing, signalled_status } = options;
        let (boot_id, uptime) = (rand::random(), Uptime::now());
        let mut state =
            State::new(node.clone(), boot_id, Clock::new(trust, server.is_plain(), steady_now(), uptime.clone()));
        (state.clips, state.bookmark) = (offers_clips.then(Clips::default), playing.map(Bookmark::new));
        state.lacks_model = lacks_model;
        let shared = Arc::new(Shared::new(state));

        let origin = Origin { node: node.to_string(), boot_id, uptime, bookmark: None };
        let spool = spool.map(|place| Spool::open(&place, origin, &shared)).transpose()?.flatten();
        let spool = spool.map(|spool| spawn("spool", || spool.keep())).transpose()?;
        let hello = v1::Hello { node: node.to_string(), boot_id, labels, offers_clips };
        let (line, (hang_up, hung_up)) = (Line { shared: shared.clone(), hello, server }, oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = spawn("uplink", move || {
            let mut status = None;
            runtime.block_on(line.keep_up(async {
                tokio::select! {
                    _ = hung_up => {}
                    Ok(()) = signalled(), if signalled_status.is_some() => status = signalled_status,
                }
            }));
            line.shared.change(|state| state.is_ending = true);
            spool.map(JoinHandle::join);
            // A look-up of the server's name may still be waiting.
            runtime.shutdown_background();
            if let Some(status) = status {
                tracing::info!("{}: stopped, with {} reports unsent", line.hello.node, line.shared.lock().waiting());
                std::process::exit(status);
            }
        })?;
        Ok(Self { shared, hang_up, thread })
    }

    /// Never waits for the network or the disk.
    pub(super) fn send(&self, report: &Report) {
        self.shared.change(|state| {
            state.clock.take_reading(Reading::now());
            state.push(report);
        });
    }

    pub(super) fn wait_until(&self, condition: impl Fn(&State) -> bool) {
        self.shared.changed.wait_while(&mut self.shared.lock(), |state| !condition(state));
    }

    /// Returns once the server has been told, and the spool has what the server lacks.
    pub(super) fn hang_up(self) {
        drop(self.hang_up);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}
