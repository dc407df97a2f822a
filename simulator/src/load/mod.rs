//! `tyto-sim load`: plays a folder's observations to a server, one connection per node.

mod call;
mod script;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io::{self, Write};
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, Sleep};
use tonic::Streaming;
use tyto_common::program::now;
use tyto_common::report::{Content, Name, REPORT_PERIOD};
use tyto_common::time::Time;
use tyto_proto::{CHECK_PERIOD, DEFAULT_ADDRESS, ServerUrl, v1};

use call::Call;
use script::{Rows, Scripts};

const SECOND: Duration = Duration::from_secs(1);
/// So many connections are being made at once.
const DIALLING: usize = 64;
/// How long the server may take over the last reports.
const PATIENCE: Duration = Duration::from_secs(10);
/// Nodes hang up this long after their last report, so that the work of closing does not count as its latency.
const LINGER: Duration = SECOND;
const NO_ANSWER: &str = "the server does not answer";
/// Reports leave on this grid, since waking for each alone costs more than sending it.
const TICK: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder with observations.csv.
    #[arg(value_name = "SCENE_DIR")]
    scene: PathBuf,
    /// The server, which must have the folder's nodes: its address on this machine, or a simulator's enrolment.
    #[arg(long, value_name = "URL", default_value = DEFAULT_ADDRESS)]
    server: ServerUrl,
    /// Play the folder so many times, end to end.
    #[arg(long, value_name = "TIMES", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: u32,
}

/// What became of one node's reports.
#[derive(Default)]
struct Tally {
    /// Each report's own time, and when it was sent.
    sent: Vec<(Time, Time)>,
    acknowledged: u64,
    failure: Option<String>,
}

async fn dial_all(server: &ServerUrl, nodes: &BTreeMap<Name, Rows>) -> Result<Vec<(Name, Call)>> {
    let (mut nodes, mut dialling, mut calls) = (nodes.iter(), JoinSet::new(), Vec::new());
    loop {
        for (node, rows) in nodes.by_ref().take(DIALLING - dialling.len()) {
            let (labels, boot_id, node) = (script::labels(rows), rand::random(), node.clone());
            let hello = v1::Hello { node: node.to_string(), boot_id, labels, offers_clips: false };
            let opening = tokio::time::timeout(PATIENCE, Call::open(server.clone(), hello));
            dialling.spawn(async move { anyhow::Ok((node, opening.await.context(NO_ANSWER)??)) });
        }
        let Some(dialled) = dialling.join_next().await else { return Ok(calls) };
        calls.push(dialled?.with_context(|| format!("after {} nodes", calls.len()))?);
    }
}

/// Sends each report at its own time, and as often as a real node a probe and its health. Like one, it gathers its
/// bearings if the server asks.
async fn play(mut call: Call, reports: impl Iterator<Item = (Time, Content)>, tally: &mut Tally) -> Result<()> {
    let (mut reports, mut alarm) = ((0..).zip(reports), pin!(tokio::time::sleep(Duration::ZERO)));
    let (mut gather, mut last) = (Duration::ZERO, Time::EARLIEST);
    let mut next_check = now() + CHECK_PERIOD.mul_f64(1.0 + rand::random::<f64>());
    loop {
        let mut batch = v1::Batch::default();
        for (sequence, (time, content)) in reports.by_ref() {
            let report = v1::Report::new(sequence, time, &content);
            let is_last = report.ends_batch(batch.reports.len() + 1, gather);
            batch.reports.push(report);
            last = time;
            if is_last {
                break;
            }
        }
        if batch.reports.is_empty() {
            break;
        }
        alarm.as_mut().reset(Instant::now() + last.ceil_to(TICK).since(now()));
        ensure!(listen(&mut call, alarm.as_mut(), &mut gather, tally).await?, "the server has ended the call");
        let sent = now();
        batch.sent_time_ns = Some(sent.nanos());
        if sent >= next_check {
            (batch.probe, batch.health) = (Some(sent.nanos()), Some(v1::Health::default()));
            next_check = sent + CHECK_PERIOD;
        }
        tally.sent.extend(batch.reports.iter().map(|report| (report.time(), sent)));
        call.send(Some(&batch.into()))?;
    }
    listen(&mut call, pin!(tokio::time::sleep(LINGER)), &mut gather, tally).await?;
    call.send(None)?;
    ensure!(!listen(&mut call, pin!(tokio::time::sleep(PATIENCE)), &mut gather, tally).await?, NO_ANSWER);
    Ok(())
}

/// Takes the server's replies until the alarm, and says whether the call is still open.
async fn listen(call: &mut Call, mut alarm: Pin<&mut Sleep>, gather: &mut Duration, tally: &mut Tally) -> Result<bool> {
    loop {
        let reply = tokio::select! {
            biased;
            () = &mut alarm => return Ok(true),
            reply = poll_fn(|context| call.poll_reply(context)) => reply?,
        };
        let Some(reply) = reply else { return Ok(false) };
        tally.acknowledged += reply.acknowledged.iter().map(|run| run.last - run.first + 1).sum::<u64>();
        *gather = reply.gather_ms.map_or(*gather, |gather_ms| Duration::from_millis(gather_ms.into()));
    }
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

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(Arguments { scene, server, repeat }: &Arguments) -> Result<()> {
    let Scripts { mut nodes, span: (first, last) } = Scripts::read(scene)?;
    rlimit::increase_nofile_limit(u64::MAX)?;
    let calls = dial_all(server, &nodes).await.with_context(|| format!("cannot connect to {server}"))?;
    let (ended, end) = oneshot::channel();
    let updates = tokio::spawn(subscribe(server.watch(Default::default()).await?, end));
    let start = (now() + SECOND / 2).ceil_to(SECOND);
    let round = last.ceil_to(REPORT_PERIOD).since(first);
    let shift = move |time: Time| start + time.since(first);
    tracing::info!("{} nodes are connected, and play for {:.0} s", calls.len(), (round * *repeat).as_secs_f64());

    let mut playing = JoinSet::new();
    for (node, call) in calls {
        let (rows, end) = (nodes.remove(&node).unwrap_or_default(), last + round * (repeat - 1));
        let reports = script::with_silence(script::repeated(rows, round, *repeat), end);
        playing.spawn(async move {
            let (reports, mut tally) = (reports.map(move |(time, content)| (shift(time), content)), Tally::default());
            let played = play(call, reports, &mut tally).await;
            Tally { failure: played.err().map(|error| format!("node '{node}': {error:#}")), ..tally }
        });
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
