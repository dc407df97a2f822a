//! The service that nodes call.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use tyto_common::program::now;
use tyto_common::report::{Name, check_name};
use tyto_common::time::Time;
use tyto_proto::v1::node_message::Content;
use tyto_proto::{MAX_BATCH_REPORTS, cause_of, v1};

use super::board::Board;
use super::intake::Intake;
use super::ledger::Ledger;
use super::link::{Link, Outcome};
use crate::access::Peer;

/// How often a link is looked at.
const TICK: Duration = Duration::from_secs(1);
/// After so many reports and messages in one tick, a node's connection is not read until the next.
const MAX_PER_TICK: usize = 1000;
/// How long a new call may take to say hello.
const HELLO_WITHIN: Duration = Duration::from_secs(10);
/// How long a node that has finished waits for its last reports to be stored.
const FLUSH_WITHIN: Duration = Duration::from_secs(5);
/// So many nodes that are not placed may be connected at once.
const MAX_UNLISTED: usize = 1000;
/// So many messages may wait for a node to read them.
const REPLIES: usize = 4;

type Replies = mpsc::Sender<Result<v1::ServerMessage, Status>>;

/// The listed nodes that have ever connected, and the unlisted ones that are connected now.
#[derive(Default)]
struct Roster {
    links: HashMap<Name, Arc<Mutex<Link>>>,
    /// Those that were unlisted when they connected.
    unlisted: HashSet<Name>,
}

#[derive(Clone)]
pub(super) struct Service {
    board: Arc<Board>,
    intake: Arc<Intake>,
    roster: Arc<Mutex<Roster>>,
}

/// One node's call.
struct Call {
    service: Service,
    node: Name,
    link: Arc<Mutex<Link>>,
    turn: u64,
    outcome: Outcome,
    /// Some of its reports found no room in the history.
    has_unkept: bool,
}

impl Service {
    pub(super) fn new(board: Arc<Board>, intake: Arc<Intake>) -> Self {
        Self { board, intake, roster: Arc::default() }
    }

    /// A history that cannot be read must not keep a node from being heard.
    async fn receipt(&self, node: &Name, boot_id: u64) -> Vec<v1::SequenceRange> {
        let receipt = self.intake.recorder.receipt((node.clone(), boot_id)).await;
        receipt.inspect_err(|error| tracing::warn!("node '{node}': {error:#}")).unwrap_or_default()
    }

    async fn admit(&self, hello: &v1::Hello) -> Result<Call, Status> {
        check_name("node", &hello.node).map_err(Status::invalid_argument)?;
        hello.labels.iter().try_for_each(|label| check_name("label", label)).map_err(Status::invalid_argument)?;
        let node = Name::from(hello.node.as_str());
        // The site's own copy, which every worker's table then finds in the cache when it compares.
        let node = self.intake.listed(&node).map_or(node, |listed| listed.name);
        let receipt = self.receipt(&node, hello.boot_id).await;
        let mut roster = self.roster.lock();
        if !roster.links.contains_key(&node) {
            if self.intake.listed(&node).is_none() {
                if roster.unlisted.len() >= MAX_UNLISTED {
                    roster.unlisted.retain(|node| self.intake.listed(node).is_none());
                }
                if roster.unlisted.len() >= MAX_UNLISTED {
                    return Err(Status::resource_exhausted(format!(
                        "{MAX_UNLISTED} unknown nodes are already connected"
                    )));
                }
                roster.unlisted.insert(node.clone());
            }
            roster.links.insert(node.clone(), Arc::new(Mutex::new(Link::new(node.clone()))));
        }
        let (link, mut outcome) = (roster.links[&node].clone(), Outcome::default());
        let mut held = link.lock();
        let taken = || Status::already_exists(format!("another node named '{node}' is already connected"));
        let turn = held.open(hello.boot_id, now(), &mut outcome).ok_or_else(taken)?;
        held.ledger(None).into_iter().for_each(|ledger| ledger.recall(&receipt));
        self.board.offer_labels(&hello.labels);
        self.board.clips.greet(&node, hello.offers_clips);
        self.pass_on(&node, &mut held, &mut outcome);
        drop(held);
        Ok(Call { service: self.clone(), node, link, turn, outcome, has_unkept: false })
    }

    /// Call it with the node's link locked, so that what two of its connections say stays in order.
    fn pass_on(&self, node: &Name, link: &mut Link, outcome: &mut Outcome) {
        self.intake.take(link, outcome);
        if !outcome.reports.is_empty() {
            self.board.activity.note_reports(node, &outcome.reports);
            self.board.inbox.take_reports(outcome.reports.drain(..));
        }
        for (concern, problem) in outcome.problems.drain(..) {
            problem.iter().for_each(|problem| tracing::warn!("node '{node}': {problem}"));
            self.board.set_problem(node, concern, problem);
        }
        if let Some(status) = outcome.status.take() {
            self.board.set_status(node, status);
        }
    }
}

impl Call {
    /// Fails if a newer connection of the node has taken over.
    fn with_link<T>(&mut self, act: impl FnOnce(&mut Link, &mut Outcome) -> T) -> Result<T, Status> {
        let mut link = self.link.lock();
        if link.turn() != self.turn {
            return Err(Status::aborted("a newer connection of this node has taken over"));
        }
        let result = act(&mut link, &mut self.outcome);
        self.service.pass_on(&self.node, &mut link, &mut self.outcome);
        Ok(result)
    }

    fn take_clip(&self, piece: &v1::ClipPiece) {
        let (board, alert) = (self.service.board.clone(), piece.alert);
        let Some(bytes) = board.clips.take_piece(&self.node, piece) else { return };
        tokio::task::spawn_blocking(move || {
            if let Err(error) = board.clips.keep(alert, &bytes, now()) {
                tracing::warn!("the clip of alert {alert} cannot be kept: {error:#}");
            }
        });
    }

    /// Says whether the node should be answered at once.
    async fn take(&mut self, batch: v1::Batch, came: Time) -> Result<bool, Status> {
        batch.clip.iter().for_each(|piece| self.take_clip(piece));
        if let Some(boot_id) = batch.boot_id
            && self.link.lock().ledger(batch.boot_id).is_none()
        {
            let mut ledger = Ledger::new(boot_id);
            ledger.recall(&self.service.receipt(&self.node, boot_id).await);
            if !self.with_link(|link, _| link.add_earlier(ledger))? {
                return Err(Status::resource_exhausted("too many earlier boots are waiting for the disk"));
            }
        }
        let (listed, relief) = (self.service.intake.listed(&self.node), self.service.intake.relief());
        self.outcome.is_unkept = !self.service.intake.recorder.has_room();
        self.has_unkept |= self.outcome.is_unkept;
        self.with_link(|link, outcome| {
            link.set_listed(listed, outcome);
            let is_news = link.set_relief(relief);
            link.take(batch, came, outcome);
            is_news
        })
    }

    async fn answer(&mut self, echo: Option<v1::Echo>, replies: &Replies) -> Result<(), Status> {
        let (commits, clip) =
            (self.service.intake.recorder.commits(), self.service.board.clips.next_request(&self.node));
        let message = v1::ServerMessage { echo, clip, ..Default::default() };
        let message = self.with_link(|link, outcome| link.tick(now(), commits, message, outcome))?;
        let Some(message) = message else { return Ok(()) };
        let sent = replies.send_timeout(Ok(message), TICK).await;
        sent.map_err(|_| Status::resource_exhausted("the node does not read its acknowledgements"))
    }

    /// Acknowledges all that has come. Other nodes keep the recorder busy, so that may take more than one commit.
    async fn settle(&mut self, replies: &Replies) -> Result<(), Status> {
        self.with_link(|link, _| link.finish())?;
        loop {
            self.answer(None, replies).await?;
            if self.link.lock().is_settled() {
                return Ok(());
            }
            self.service.intake.recorder.flushed().await;
        }
    }

    async fn converse(&mut self, mut messages: Streaming<v1::NodeMessage>, replies: &Replies) -> Result<(), Status> {
        let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut count = 0;
        loop {
            tokio::select! {
                // Reports that are waiting go first, or a server that was held up would take its nodes for stalled.
                biased;
                message = messages.message(), if count < MAX_PER_TICK => {
                    let Some(message) = message? else {
                        // If the disk takes longer, the node will send those reports again.
                        return tokio::time::timeout(FLUSH_WITHIN, self.settle(replies)).await.unwrap_or(Ok(()));
                    };
                    let (batch, came) = (batch_of(message)?, now());
                    // The rest of the queue is for acknowledgements, and for the call's last word.
                    let (probe, has_room) = (batch.probe, replies.capacity() > REPLIES / 2);
                    self.service.board.activity.note_batch(&self.node, &batch, came);
                    count += batch.reports.len().max(1);
                    if (self.take(batch, came).await? || probe.is_some()) && has_room {
                        self.answer(probe.map(|probe| v1::Echo { probe, time_ns: now().nanos() }), replies).await?;
                    }
                }
                _ = ticks.tick() => {
                    count = 0;
                    self.answer(None, replies).await?;
                    // A node sends a report again only on a new call.
                    if self.has_unkept && self.service.intake.recorder.has_caught_up() {
                        return Err(Status::unavailable("the history has room again for the reports that it missed"));
                    }
                }
            }
        }
    }

    fn hang_up(mut self, ending: &Result<(), Status>) {
        let roster = self.service.roster.clone();
        let mut roster = roster.lock();
        if self.with_link(Link::close).is_err() {
            return;
        }
        self.service.intake.forget(&self.node);
        roster.unlisted.remove(&self.node);
        if self.service.intake.listed(&self.node).is_none() {
            roster.links.remove(&self.node);
            self.service.board.clips.greet(&self.node, false);
        }
        drop(roster);
        match ending {
            Ok(()) => tracing::info!("node '{}' has left", self.node),
            Err(status) => tracing::warn!("node '{}' is lost: {}", self.node, cause_of(status)),
        }
    }
}

fn batch_of(message: v1::NodeMessage) -> Result<v1::Batch, Status> {
    match message.content {
        Some(Content::Batch(batch)) if batch.reports.len() <= MAX_BATCH_REPORTS => Ok(batch),
        _ => Err(Status::invalid_argument(format!("a batch of at most {MAX_BATCH_REPORTS} reports was expected"))),
    }
}

#[tonic::async_trait]
impl v1::ingest_server::Ingest for Service {
    type StreamReportsStream = ReceiverStream<Result<v1::ServerMessage, Status>>;

    async fn check(&self, request: Request<v1::CheckRequest>) -> Result<Response<v1::CheckReply>, Status> {
        let (time_ns, node) = (now().nanos(), &request.get_ref().node);
        Peer::of(request.extensions())?.speaks_for(node)?;
        let listed = self.intake.listed(&node.as_str().into());
        let (is_placed, has_heading) = (listed.is_some(), listed.is_some_and(|node| node.heading.is_some()));
        Ok(Response::new(v1::CheckReply { time_ns, is_placed, has_heading }))
    }

    async fn stream_reports(
        &self,
        request: Request<Streaming<v1::NodeMessage>>,
    ) -> Result<Response<Self::StreamReportsStream>, Status> {
        let (peer, mut messages) = (Peer::of(request.extensions())?, request.into_inner());
        let first = tokio::time::timeout(HELLO_WITHIN, messages.message()).await.unwrap_or(Ok(None))?;
        let Some(Content::Hello(hello)) = first.and_then(|message| message.content) else {
            return Err(Status::invalid_argument("a node's first message must be a Hello"));
        };
        peer.speaks_for(&hello.node)?;
        let refused = |status: &Status| tracing::warn!("a node is refused: {}", status.message());
        let mut call = self.admit(&hello).await.inspect_err(refused)?;
        tracing::info!("node '{}' has connected", call.node);
        let (replies, receiver) = mpsc::channel(REPLIES);
        tokio::spawn(async move {
            let ending = call.converse(messages, &replies).await;
            call.hang_up(&ending);
            if let Err(status) = ending {
                let _ = replies.try_send(Err(status));
            }
        });
        Ok(Response::new(receiver.into()))
    }
}
