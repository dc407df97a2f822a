//! Takes alerts to webhooks and MQTT brokers. Each has a `courier` of its own, so none holds up another.
//!
//! Addresses, headers and passwords stay in `webhook` and `mqtt`, which put none of them in an error.

mod courier;
mod mqtt;
mod template;
mod webhook;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jiff::tz::TimeZone;
use serde_json::Value;
use tyto_common::report::check_name;
use tyto_proto::v1;

use crate::output;
use courier::Courier;
pub(crate) use courier::Tally;
pub(crate) use mqtt::MqttTable;
pub(crate) use webhook::WebhookTable;

/// How long a receiver may take over one message.
const PATIENCE: Duration = Duration::from_secs(10);

/// One revision of an alert, on its way to one target.
#[derive(Clone)]
pub(crate) struct Parcel {
    pub(crate) id: u64,
    pub(crate) target: String,
    pub(crate) alert: Arc<v1::Alert>,
}

struct Failure {
    cause: String,
    /// The receiver is up, and will not have this one message.
    is_rejection: bool,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, is_rejection: false }
    }
}

/// A way to one receiver.
trait Road: Send {
    /// Returns once the receiver has confirmed it.
    fn send(&mut self, alert: &Value) -> Result<(), Failure>;

    /// Called about once a second while nothing waits. `None` says nothing of the receiver.
    fn idle(&mut self) -> Option<Result<(), Failure>> {
        None
    }
}

/// A receiver of the configuration file.
pub(crate) struct Target {
    name: String,
    kind: &'static str,
    /// Whether it gets every revision, or each alert once.
    revisions: bool,
    road: Box<dyn Road>,
}

impl Target {
    pub(crate) fn all(webhooks: Vec<WebhookTable>, brokers: Vec<MqttTable>) -> anyhow::Result<Vec<Self>> {
        let webhooks = webhooks.into_iter().map(WebhookTable::target).zip(1..);
        let webhooks = webhooks.map(|(target, number)| target.with_context(|| format!("[[webhook]] number {number}")));
        let brokers = brokers.into_iter().map(MqttTable::target).zip(1..);
        let brokers = brokers.map(|(target, number)| target.with_context(|| format!("[[mqtt]] number {number}")));
        let (targets, mut names) = (webhooks.chain(brokers).collect::<anyhow::Result<Vec<_>>>()?, HashSet::new());
        for Self { name, .. } in &targets {
            check_name("delivery", name).map_err(|cause| anyhow!(cause))?;
            ensure!(names.insert(name), "two deliveries are named '{name}'; give each a name of its own");
        }
        Ok(targets)
    }
}

/// An alert as `watch` prints it, and with its local `time` for people.
fn keys(alert: &v1::Alert, time_zone: &TimeZone) -> Value {
    let time = jiff::Timestamp::from_nanosecond(alert.time_ns.into()).unwrap_or_default();
    let mut keys = output::alert(alert);
    keys["time"] = time.to_zoned_datetime(time_zone.clone()).strftime("%F %T %Z").to_string().into();
    keys
}

/// They stop when this is dropped.
pub(crate) struct Couriers(Vec<Arc<Courier>>);

impl Couriers {
    pub(crate) fn start(targets: Vec<Target>, time_zone: &TimeZone) -> std::io::Result<Self> {
        targets.into_iter().map(|target| Courier::start(target, time_zone.clone())).collect::<Result<_, _>>().map(Self)
    }

    fn named(&self, name: &str) -> Option<&Arc<Courier>> {
        self.0.iter().find(|courier| courier.name == name)
    }

    /// The names of the targets that get this revision.
    pub(crate) fn wanting(&self, alert: &v1::Alert) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|courier| courier.revisions || alert.revision == 1).map(|courier| &*courier.name)
    }

    pub(crate) fn hand_over(&self, parcel: Parcel) {
        if let Some(courier) = self.named(&parcel.target) {
            courier.add(parcel);
        }
    }

    /// Takes what an earlier run left undelivered.
    pub(crate) fn resume(&self, parcels: Vec<Parcel>) {
        let mut strays = BTreeMap::<_, usize>::new();
        for parcel in parcels {
            match self.named(&parcel.target) {
                Some(courier) => courier.add(parcel),
                None => *strays.entry(parcel.target).or_default() += 1,
            }
        }
        for (name, count) in strays {
            tracing::warn!("{count} alerts wait for the delivery '{name}', which is no longer in the configuration");
        }
    }

    /// The ids of the parcels that were delivered or dropped since the last call.
    pub(crate) fn take_finished(&self) -> Vec<u64> {
        self.0.iter().flat_map(|courier| courier.take_finished()).collect()
    }

    pub(crate) fn tallies(&self) -> Vec<Tally> {
        self.0.iter().map(|courier| courier.tally()).collect()
    }

    /// In words for the console, if alerts are not getting through.
    pub(crate) fn trouble(&self) -> Option<String> {
        let words = |Tally { name, waiting, last_error, .. }| {
            Some(format!("Alerts are not reaching {name}, and {waiting} are waiting: {}.", last_error?))
        };
        let stuck = self.tallies().into_iter().filter(|tally| tally.waiting > 0);
        Some(Vec::from_iter(stuck.filter_map(words)).join("\n")).filter(|words| !words.is_empty())
    }

    /// Sends a made-up alert, once. `None` if there is no such target.
    pub(crate) async fn test(&self, name: &str) -> Option<Result<(), String>> {
        Some(self.named(name)?.test().await)
    }
}

impl Drop for Couriers {
    fn drop(&mut self) {
        self.0.iter().for_each(|courier| courier.stop());
    }
}
