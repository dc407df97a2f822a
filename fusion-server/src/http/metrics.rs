//! `/metrics`, for Prometheus.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use tyto_common::program::now;

use super::blocking;
use crate::alerts::Alerts;
use crate::delivery::Tally;
use crate::live::Board;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug)]
enum Values {
    One(f64),
    /// By the values of one label.
    By(&'static str, Vec<(String, f64)>),
}

/// Each metric's name, help, type and values.
#[derive(Debug)]
struct Readings(Vec<(&'static str, &'static str, MetricType, Values)>);

impl Collector for Readings {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, help, kind, values) in &self.0 {
            let mut metric = encoder.encode_descriptor(name, help, None, *kind)?;
            let write = |mut metric: MetricEncoder, value: &f64| match kind {
                Counter => metric.encode_counter::<NoLabelSet, _, f64>(value, None),
                _ => metric.encode_gauge(value),
            };
            match values {
                Values::One(value) => write(metric, value)?,
                Values::By(label, values) => {
                    for (name, value) in values {
                        write(metric.encode_family(&[(*label, name)])?, value)?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn read(board: &Board, alerts: &Alerts) -> Readings {
    let (figures, tallies) = (board.figures(), alerts.couriers.tallies());
    let one = |count: u64| Values::One(count as f64);
    let by = |label, counts: Vec<(String, u64)>| {
        Values::By(label, counts.into_iter().map(|it| (it.0, it.1 as f64)).collect())
    };
    let each = |pick: fn(&Tally) -> u64| by("delivery", tallies.iter().map(|it| (it.name.clone(), pick(it))).collect());
    let nodes = ["offline", "deaf", "listening"].map(String::from).into_iter().zip(figures.nodes).collect();
    let lag_s = Values::One(now().seconds_since(figures.time));
    Readings(vec![
        ("nodes", "Nodes that are listed or connected.", Gauge, by("status", nodes)),
        ("reports", "Reports accepted from nodes.", Counter, one(board.inbox.reports.load(Ordering::Relaxed))),
        ("tracker_lag_seconds", "The age of the tracker's last step.", Gauge, lag_s),
        ("tracks", "Tracks in that step.", Gauge, one(figures.tracks)),
        ("events", "Sudden sounds placed.", Counter, one(board.inbox.events.load(Ordering::Relaxed))),
        ("alerts", "Alerts raised.", Counter, by("rule", alerts.raised())),
        ("open_alerts", "Alerts that nobody has dealt with, up to 1,000.", Gauge, one(figures.open_alerts)),
        ("deliveries_waiting", "Alerts that have yet to arrive.", Gauge, each(|tally| tally.waiting as u64)),
        ("deliveries", "Alerts that have arrived.", Counter, each(|tally| tally.delivered)),
        ("delivery_failures", "Tries that have failed.", Counter, each(|tally| tally.failures)),
        ("deliveries_dropped", "Alerts that a full queue has dropped.", Counter, each(|tally| tally.dropped)),
        ("notices", "Warnings on the console, such as a full disk.", Gauge, one(board.activity.notices().len() as u64)),
    ])
}

pub(crate) fn router(board: Arc<Board>, alerts: Arc<Alerts>) -> Router {
    Router::new().route("/metrics", get(metrics)).with_state((board, alerts))
}

async fn metrics(
    State((board, alerts)): State<(Arc<Board>, Arc<Alerts>)>,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let Json(body) = blocking(move || {
        let (mut registry, mut body) = (Registry::with_prefix("tyto"), String::new());
        registry.register_collector(Box::new(read(&board, &alerts)));
        text::encode(&mut body, &registry)?;
        Ok(body)
    })
    .await?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], body))
}
