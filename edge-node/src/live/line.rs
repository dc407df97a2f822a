//! Keeps a connection to the server, and carries the talk.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::transport::Channel;
use tyto_proto::v1::ingest_client::IngestClient;
use tyto_proto::{ServerUrl, cause_of, v1};

use super::clock::{Reading, steady_now};
use super::state::Shared;

/// How often the node asks itself whether something is due.
const TICK: Duration = Duration::from_millis(100);
/// The longest time from one try to the next doubles from the first of these to the second. Each is a random share of it.
const RETRY_WITHIN: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(2));
/// A server that takes longer than this to answer is given up.
const GREETING_WITHIN: Duration = Duration::from_secs(10);
/// How long a node that hangs up waits for the server's last word.
const FAREWELL_WITHIN: Duration = Duration::from_secs(1);

pub(super) struct Line {
    pub(super) shared: Arc<Shared>,
    pub(super) hello: v1::Hello,
    pub(super) server: ServerUrl,
}

pub(super) async fn answered<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    timeout(GREETING_WITHIN, call).await.unwrap_or_else(|_| Err(Status::unavailable("it does not answer")))
}

impl Line {
    /// Returns once `hang_up` has.
    pub(super) async fn keep_up(&self, hang_up: impl Future<Output = ()>) {
        let (node, server, mut hang_up) = (&self.hello.node, &self.server, pin!(hang_up));
        let (mut patience, mut last_cause, mut next_try) = (Duration::ZERO, String::new(), Instant::now());
        loop {
            let mut began = next_try;
            let dial = async {
                tokio::time::sleep_until(next_try).await;
                began = Instant::now();
                answered(server.ingest()).await
            };
            let dialled = tokio::select! {
                dialled = dial => dialled,
                () = &mut hang_up => return,
            };
            let mut was_admitted = false;
            let ending = match dialled {
                Ok(client) => self.converse(client, &mut was_admitted, hang_up.as_mut()).await,
                Err(status) => Err(status),
            };
            self.shared.lock().talk = None;
            let Err(status) = ending else { return };
            if was_admitted {
                (patience, last_cause, began) = (Duration::ZERO, String::new(), Instant::now());
            }
            let cause = cause_of(&status);
            if cause != last_cause {
                tracing::warn!("{node}: no link to {server}, so reports are kept and it is tried again: {cause}");
            }
            (patience, last_cause) = ((2 * patience).clamp(RETRY_WITHIN.0, RETRY_WITHIN.1), cause);
            // A try that waited in vain is followed at once, so that no pause falls on the link's return.
            next_try = began + patience.mul_f64(rand::random_range(0.25..1.0));
        }
    }

    /// Succeeds only if the node has hung up. Reports follow the hello without waiting, which saves a round trip.
    async fn converse(
        &self,
        client: IngestClient<Channel>,
        was_admitted: &mut bool,
        hang_up: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(), Status> {
        let (messages, receiver) = mpsc::channel(1);
        // The channel is new, so it has room.
        let _ = messages.try_send(self.hello.clone().into());
        self.shared.change(|state| state.connect(steady_now()));
        let mut listen = pin!(self.listen(client, receiver, was_admitted));
        tokio::select! {
            () = self.speak(messages) => return Err(listen.await),
            status = &mut listen => return Err(status),
            () = hang_up => {}
        }
        let _ = timeout(FAREWELL_WITHIN, listen).await;
        Ok(())
    }

    /// Returns if the call has failed.
    async fn speak(&self, messages: mpsc::Sender<v1::NodeMessage>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while let Ok(slot) = messages.reserve().await {
            let batch = {
                let mut state = self.shared.lock();
                state.clock.take_reading(Reading::now());
                state.next_batch(steady_now())
            };
            match batch {
                Some(batch) => slot.send(batch.into()),
                None => tokio::select! {
                    () = self.shared.news.notified() => {}
                    _ = ticks.tick() => {}
                },
            }
        }
    }

    /// Makes the call, and returns why it has ended.
    async fn listen(
        &self,
        mut client: IngestClient<Channel>,
        messages: mpsc::Receiver<v1::NodeMessage>,
        was_admitted: &mut bool,
    ) -> Status {
        let node = &self.hello.node;
        let mut replies = match answered(client.stream_reports(ReceiverStream::new(messages))).await {
            Ok(replies) => replies.into_inner(),
            Err(status) => return status,
        };
        tracing::info!("{node}: connected to {}", self.server);
        *was_admitted = true;
        loop {
            let reply = match replies.message().await {
                Ok(Some(reply)) => reply,
                Ok(None) => return Status::unavailable("the server has ended the call"),
                Err(status) => return status,
            };
            let received = steady_now();
            self.shared.change(|state| state.take_reply(&reply, received));
            reply.notices.iter().for_each(|notice| tracing::warn!("{node}: the server says: {notice}"));
        }
    }
}
