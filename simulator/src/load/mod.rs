//! `tyto-sim load`: plays a folder's observations to a server, one connection per node.

mod script;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};
use tyto_common::program::now;
use tyto_common::report::{Content, Name, REPORT_PERIOD};
use tyto_common::time::Time;
use tyto_proto::{DEFAULT_ADDRESS, ServerUrl, cause_of, v1};

use script::{Rows, Scripts};

const SECOND: Duration = Duration::from_secs(1);
/// So many connections are being made at once.
const DIALLING: usize = 64;
/// How long the server may take over the last reports.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder with observations.csv.
    #[arg(value_name = "SCENE_DIR")]
    scene: PathBuf,
    /// The server, which must have the folder's nodes: its address on this machine, or a simulator's enrolment.
    #[arg(long, value_name = "URL", default_value = DEFAULT_ADDRESS)]
    server: ServerUrl,
}

/// What became of one node's reports.
#[derive(Default)]
struct Tally {
    /// Each report's own time, and when it was sent.
    sent: Vec<(Time, Time)>,
    acknowledged: u64,
    failure: Option<String>,
}

struct Call {
    node: Name,
    messages: mpsc::Sender<v1::NodeMessage>,
    replies: Streaming<v1::ServerMessage>,
}

async fn dial(server: ServerUrl, node: Name, labels: Vec<String>) -> Result<Call, Status> {
    let (messages, receiver) = mpsc::channel(1);
    let _ = messages
        .try_send(v1::Hello { node: node.to_string(), boot_id: rand::random(), labels, offers_clips: false }.into());
    let replies = server.ingest().await?.stream_reports(ReceiverStream::new(receiver)).await?.into_inner();
    Ok(Call { node, messages, replies })
}

async fn dial_all(server: &ServerUrl, nodes: &BTreeMap<Name, Rows>) -> Result<Vec<Call>> {
    let (mut nodes, mut dialling, mut calls) = (nodes.iter(), JoinSet::new(), Vec::new());
    loop {
        for (node, rows) in nodes.by_ref().take(DIALLING - dialling.len()) {
            dialling.spawn(dial(server.clone(), node.clone(), script::labels(rows)));
        }
        let Some(dialled) = dialling.join_next().await else { return Ok(calls) };
        calls.push(dialled?.map_err(|status| anyhow!("after {} nodes: {}", calls.len(), cause_of(&status)))?);
    }
}

/// Sends each report at its own time.
async fn play(Call { node, messages, mut replies }: Call, reports: impl Iterator<Item = (Time, Content)>) -> Tally {
    let mut tally = Tally::default();
    let speak = async {
        for (sequence, (time, content)) in (0..).zip(reports) {
            tokio::time::sleep(time.since(now())).await;
            let Ok(slot) = messages.reserve().await else { break };
            let sent = now();
            slot.send(v1::NodeMessage::batch(vec![v1::Report::new(sequence, time, &content)], sent, None));
            tally.sent.push((time, sent));
        }
        drop(messages);
        tokio::time::sleep(PATIENCE).await;
    };
    let listen = async {
        while let Some(reply) = replies.message().await? {
            tally.acknowledged += reply.acknowledged.iter().map(|run| run.last - run.first + 1).sum::<u64>();
        }
        Ok::<_, Status>(())
    };
    let failure = tokio::select! {
        () = speak => Some("the server does not answer".into()),
        listened = listen => listened.err().as_ref().map(cause_of),
    };
    Tally { failure: failure.map(|cause| format!("node '{node}': {cause}")), ..tally }
}

/// Each update's time and when it came, until one has passed the time that `end` gives.
async fn subscribe(mut updates: Streaming<v1::Update>, mut end: oneshot::Receiver<Time>) -> Vec<(Time, Time)> {
    let (mut seen, mut last) = (Vec::new(), None);
    while let Ok(Ok(Some(update))) = tokio::time::timeout(PATIENCE, updates.message()).await {
        let time = Time::from_nanos(update.time_ns);
        seen.push((time, now()));
        last = last.or(end.try_recv().ok());
        if last.is_some_and(|last| time >= last) {
            break;
        }
    }
    seen
}

/// From each report's time to the first update that covers that time and came after the report was sent.
fn latencies_s(tallies: &[Tally], updates: &[(Time, Time)]) -> Vec<f64> {
    let latency_s = |&(time, sent): &(Time, Time)| {
        let first = updates.partition_point(|&(covered, came)| covered < time || came < sent);
        updates.get(first).map_or(f64::INFINITY, |&(_, came)| came.seconds_since(time))
    };
    let mut all: Vec<_> = tallies.iter().flat_map(|tally| &tally.sent).map(latency_s).collect();
    all.sort_unstable_by(f64::total_cmp);
    all
}

#[tokio::main]
pub(crate) async fn run(Arguments { scene, server }: &Arguments) -> Result<()> {
    let Scripts { mut nodes, span: (first, last) } = Scripts::read(scene)?;
    rlimit::increase_nofile_limit(u64::MAX)?;
    let calls = dial_all(server, &nodes).await.with_context(|| format!("cannot connect to {server}"))?;
    let (ended, end) = oneshot::channel();
    let updates = tokio::spawn(subscribe(server.watch(Default::default()).await?, end));
    let start = (now() + SECOND / 2).ceil_to(SECOND);
    let shift = move |time: Time| start + time.since(first);
    tracing::info!("{} nodes are connected, and play for {:.0} s", calls.len(), last.seconds_since(first));

    let mut playing = JoinSet::new();
    for call in calls {
        let reports = script::with_silence(nodes.remove(&call.node).unwrap_or_default(), last);
        playing.spawn(play(call, reports.map(move |(time, content)| (shift(time), content))));
    }
    let tallies = playing.join_all().await;
    let _ = ended.send(now() + REPORT_PERIOD);
    let latencies_s = latencies_s(&tallies, &updates.await?);
    let quantile_s = |share: f64| latencies_s.get((latencies_s.len() as f64 * share) as usize).copied();
    let (sent, acknowledged) = (latencies_s.len(), tallies.iter().map(|tally| tally.acknowledged).sum::<u64>());
    let result = serde_json::json!({
        "nodes": tallies.len(),
        "start_s": start.seconds_since(first),
        "sent": sent,
        "acknowledged": acknowledged,
        "median_latency_s": quantile_s(0.5),
        "p99_latency_s": quantile_s(0.99),
    });
    writeln!(io::stdout(), "{result}")?;
    let failures: Vec<_> = tallies.iter().filter_map(|tally| tally.failure.as_ref()).collect();
    ensure!(failures.is_empty(), "{} nodes lost their link, such as {}", failures.len(), failures[0]);
    Ok(())
}
