//! Keeps a connection to the server, on a thread of its own, and sends it the outbox.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};
use tyto_common::program::now;
use tyto_common::report::{Name, Report};
use tyto_dsp::Format;
use tyto_proto::{ServerUrl, cause_of, v1};

use super::meter::Meter;
use super::outbox::Outbox;

/// The most reports in one message.
const BATCH_REPORTS: usize = 100;
/// A backlog goes at this many reports per period: half of what a server takes, so that live ones never queue behind it.
const BACKLOG_PACE: (usize, Duration) = (50, Duration::from_millis(100));
/// With nothing to report, the node still speaks this often, or it would lose its name to a namesake.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The longest wait before another try doubles from the first of these to the second. Each wait is a random share of it.
const RETRY_WITHIN: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(2));
/// A server that takes longer than this to answer a hello is given up.
const GREETING_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Shared {
    outbox: Mutex<Outbox>,
    meter: Mutex<Meter>,
    pushed: Notify,
    acknowledged: Condvar,
}

/// The node's end of the line. Dropping it hangs up.
pub(super) struct Uplink {
    shared: Arc<Shared>,
    hang_up: oneshot::Sender<()>,
    thread: std::thread::JoinHandle<()>,
}

impl Uplink {
    /// `labels` are those that the node's classifier can give.
    pub(super) fn start(node: &Name, labels: Vec<String>, server: ServerUrl) -> std::io::Result<Self> {
        let (shared, (hang_up, hung_up)) = (Arc::<Shared>::default(), oneshot::channel());
        let hello = v1::Hello { node: node.to_string(), boot_id: rand::random(), labels };
        let line = Line { shared: shared.clone(), hello, server };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = std::thread::Builder::new().name("uplink".into());
        Ok(Self { shared, hang_up, thread: thread.spawn(move || runtime.block_on(line.keep_up(hung_up)))? })
    }

    /// Never waits for the network.
    pub(super) fn send(&self, report: &Report) {
        self.shared.outbox.lock().push(report);
        self.shared.pushed.notify_one();
    }

    /// Notes how loud this audio is.
    pub(super) fn measure(&self, interleaved: &[f32], format: Format) {
        self.shared.meter.lock().push(interleaved, format, now());
    }

    fn wait_until(&self, condition: fn(&Outbox) -> bool) {
        self.shared.acknowledged.wait_while(&mut self.shared.outbox.lock(), |outbox| !condition(outbox));
    }

    /// Waits until a few more reports are sure to drop none.
    pub(super) fn wait_for_room(&self) {
        self.wait_until(Outbox::has_room);
    }

    pub(super) fn wait_until_delivered(&self) {
        self.wait_until(Outbox::is_empty);
    }

    /// Returns once the server has been told.
    pub(super) fn hang_up(self) {
        drop(self.hang_up);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

struct Line {
    shared: Arc<Shared>,
    hello: v1::Hello,
    server: ServerUrl,
}

type Call = (mpsc::Sender<v1::NodeMessage>, Streaming<v1::ServerMessage>);

impl Line {
    async fn keep_up(self, mut hung_up: oneshot::Receiver<()>) {
        let (node, server) = (&self.hello.node, &self.server);
        let (mut patience, mut last_cause) = (Duration::ZERO, String::new());
        loop {
            let dial = async {
                tokio::time::sleep(patience.mul_f64(rand::random_range(0.25..1.0))).await;
                let dialled = tokio::time::timeout(GREETING_WITHIN, self.dial()).await;
                dialled.unwrap_or_else(|_| Err(Status::unavailable("it does not answer")))
            };
            let dialled = tokio::select! {
                dialled = dial => dialled,
                _ = &mut hung_up => return,
            };
            let status = match dialled {
                Ok(call) => {
                    tracing::info!("{node}: connected to {server}");
                    (patience, last_cause) = (Duration::ZERO, String::new());
                    let Err(status) = self.converse(call, &mut hung_up).await else { return };
                    status
                }
                Err(status) => status,
            };
            let cause = cause_of(&status);
            if cause != last_cause {
                tracing::warn!("{node}: no link to {server}, so reports are kept and it is tried again: {cause}");
            }
            (patience, last_cause) = ((2 * patience).clamp(RETRY_WITHIN.0, RETRY_WITHIN.1), cause);
        }
    }

    async fn dial(&self) -> Result<Call, Status> {
        let (messages, receiver) = mpsc::channel(1);
        // The channel is new, so it has room.
        let _ = messages.try_send(self.hello.clone().into());
        let replies = self.server.ingest().await?.stream_reports(ReceiverStream::new(receiver)).await?;
        Ok((messages, replies.into_inner()))
    }

    /// Succeeds only if the node has hung up.
    async fn converse(&self, (messages, mut replies): Call, hung_up: &mut oneshot::Receiver<()>) -> Result<(), Status> {
        self.shared.outbox.lock().rewind(now());
        tokio::select! {
            () = self.speak(messages) => return Err(self.listen(&mut replies).await),
            status = self.listen(&mut replies) => return Err(status),
            _ = hung_up => {}
        }
        // Our stream has now ended, and the server ends its own in answer.
        let _ = tokio::time::timeout(HEARTBEAT, self.listen(&mut replies)).await;
        Ok(())
    }

    /// Returns if the call has failed.
    async fn speak(&self, messages: mpsc::Sender<v1::NodeMessage>) {
        let (mut pace, mut spoke) = (tokio::time::interval(BACKLOG_PACE.1), Instant::now());
        pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while let Ok(slot) = messages.reserve().await {
            let most_old = tokio::select! {
                () = self.shared.pushed.notified() => 0,
                _ = pace.tick() => BACKLOG_PACE.0,
            };
            let reports = self.shared.outbox.lock().take(BATCH_REPORTS, most_old);
            if !reports.is_empty() || spoke.elapsed() >= HEARTBEAT {
                slot.send(v1::NodeMessage::batch(reports, now(), self.shared.meter.lock().level_db(now())));
                spoke = Instant::now();
            }
        }
    }

    /// Returns why the call has ended.
    async fn listen(&self, replies: &mut Streaming<v1::ServerMessage>) -> Status {
        let node = &self.hello.node;
        loop {
            let reply = match replies.message().await {
                Ok(Some(reply)) => reply,
                Ok(None) => return Status::unavailable("the server has ended the call"),
                Err(status) => return status,
            };
            let dropped = {
                let mut outbox = self.shared.outbox.lock();
                reply.acknowledged.into_iter().for_each(|range| outbox.acknowledge(range));
                outbox.take_dropped()
            };
            self.shared.acknowledged.notify_all();
            if dropped > 0 {
                tracing::warn!("{node}: the oldest {dropped} reports were dropped while the server was away");
            }
            reply.notices.iter().for_each(|notice| tracing::warn!("{node}: the server says: {notice}"));
        }
    }
}
