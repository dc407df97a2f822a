//! A node that says what a test tells it to, and keeps each report until it is acknowledged.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;
use tyto_common::report::Content;
use tyto_common::time::Time;
use tyto_proto::{ServerUrl, v1};

use crate::process::PATIENCE;

#[derive(Default)]
struct Outbox {
    said: u64,
    waiting: BTreeMap<u64, v1::Report>,
    /// Earlier ones have been sent on the present connection.
    unsent: u64,
    hangs_up: bool,
}

/// It falls silent when it is dropped.
pub(crate) struct Talker {
    outbox: Arc<Mutex<Outbox>>,
    task: JoinHandle<()>,
}

async fn converse(server: &ServerUrl, node: &str, outbox: &Mutex<Outbox>) -> Result<(), tonic::Status> {
    let (messages, receiver) = mpsc::channel(1);
    messages.try_send(v1::Hello { node: node.into(), boot_id: u64::MAX, ..Default::default() }.into()).unwrap();
    let mut replies = server.ingest().await?.stream_reports(ReceiverStream::new(receiver)).await?.into_inner();
    outbox.lock().unwrap().unsent = 0;
    let speak = async move {
        loop {
            let (reports, hangs_up) = {
                let Outbox { waiting, unsent, hangs_up, .. } = &mut *outbox.lock().unwrap();
                let reports: Vec<_> = waiting.range(*unsent..).take(500).map(|(_, report)| report.clone()).collect();
                *unsent = reports.last().map_or(*unsent, |last| last.sequence + 1);
                (reports, *hangs_up)
            };
            let content = Some(v1::node_message::Content::Batch(v1::Batch { reports, ..Default::default() }));
            if messages.send(v1::NodeMessage { content }).await.is_err() || hangs_up {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let listen = async {
        while let Some(reply) = replies.message().await? {
            let is_acknowledged =
                |sequence: &u64| reply.acknowledged.iter().any(|run| (run.first..=run.last).contains(sequence));
            outbox.lock().unwrap().waiting.retain(|sequence, _| !is_acknowledged(sequence));
        }
        Ok(())
    };
    tokio::join!(speak, listen).1
}

impl Talker {
    /// It connects to whichever server has this address, again and again.
    pub(crate) fn new(address: &str, node: &str) -> Self {
        let (outbox, server, node) = (Arc::<Mutex<Outbox>>::default(), address.parse().unwrap(), node.to_owned());
        let shared = outbox.clone();
        let task = tokio::spawn(async move {
            loop {
                let _ = converse(&server, &node, &shared).await;
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        });
        Self { outbox, task }
    }

    /// It ends each call after one batch, which has the server answer the moment that it has committed.
    pub(crate) fn hanging_up(self) -> Self {
        self.outbox.lock().unwrap().hangs_up = true;
        self
    }

    /// `content` is given the report's sequence number.
    pub(crate) fn say(&self, time: Time, content: impl FnOnce(u64) -> Content) {
        let Outbox { said, waiting, .. } = &mut *self.outbox.lock().unwrap();
        waiting.insert(*said, v1::Report::new(*said, time, &content(*said)));
        *said += 1;
    }

    pub(crate) fn acknowledged(&self) -> Vec<u64> {
        let Outbox { said, waiting, .. } = &*self.outbox.lock().unwrap();
        (0..*said).filter(|sequence| !waiting.contains_key(sequence)).collect()
    }

    /// Waits until all that it has said is acknowledged.
    pub(crate) async fn delivered(&self) {
        let wait = async {
            while !self.outbox.lock().unwrap().waiting.is_empty() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(PATIENCE, wait).await.unwrap();
    }
}

impl Drop for Talker {
    fn drop(&mut self) {
        self.task.abort();
    }
}
