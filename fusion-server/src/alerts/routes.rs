//! The alerts' part of the JSON API.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tyto_common::program::now;
use tyto_common::table::rounded;
use tyto_proto::v1::AlertState;
use tyto_rules::{Rule, Silenced, Zone};

use super::Alerts;
use super::book::{Book, Refusal};
use crate::delivery::Tally;
use crate::http::{Answer, blocking};
use crate::output;

type Shared = State<Arc<Alerts>>;

pub(crate) fn router(alerts: Arc<Alerts>) -> Router {
    Router::new()
        .route("/api/alerts/{id}/state", post(set_state))
        .route("/api/rules", get(rules).put(set_rules))
        .route("/api/zones", get(zones).put(set_zones))
        .route("/api/silenced", get(silenced))
        .route("/api/deliveries", get(deliveries))
        .route("/api/deliveries/{name}/test", post(test))
        .with_state(alerts)
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Open,
    Acknowledged,
    False,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    state: Verdict,
}

async fn set_state(State(alerts): Shared, Path(id): Path<u64>, Json(change): Json<Change>) -> Answer<Value> {
    let state = match change.state {
        Verdict::Open => AlertState::Open,
        Verdict::Acknowledged => AlertState::Acknowledged,
        Verdict::False => AlertState::False,
    };
    let Json(alert) = blocking(move || alerts.desk.lock().ledger.set_state(id, state, now())).await?;
    alert.map(|alert| Json(output::alert(&alert))).ok_or((StatusCode::NOT_FOUND, format!("there is no alert {id}")))
}

async fn rules(State(alerts): Shared) -> Answer<Vec<Rule>> {
    blocking(move || Ok(alerts.desk.lock().book.rules())).await
}

async fn zones(State(alerts): Shared) -> Answer<Vec<Zone>> {
    blocking(move || Ok(alerts.desk.lock().book.zones())).await
}

async fn edit(
    alerts: Arc<Alerts>,
    change: impl FnOnce(&mut Book, &crate::Store) -> Result<(), Refusal> + Send + 'static,
) -> Answer<Value> {
    let Json(done) = blocking(move || {
        let desk = &mut *alerts.desk.lock();
        match change(&mut desk.book, &alerts.store) {
            Ok(()) => desk.sentry.set_rules(&desk.book.rules(), &desk.book.zones(), now()),
            Err(Refusal::Invalid(cause)) => return Ok(Err(cause)),
            Err(Refusal::NotStored(error)) => return Err(error.context("it cannot be saved, so nothing has changed")),
        }
        Ok(Ok(alerts.warnings(&desk.book)))
    })
    .await?;
    done.map(|warnings| Json(json!({"warnings": warnings}))).map_err(|cause| (StatusCode::BAD_REQUEST, cause))
}

async fn set_rules(State(alerts): Shared, Json(rules): Json<Vec<Rule>>) -> Answer<Value> {
    edit(alerts, |book, store| book.set_rules(rules, store)).await
}

async fn set_zones(State(alerts): Shared, Json(zones): Json<Vec<Zone>>) -> Answer<Value> {
    edit(alerts, |book, store| book.set_zones(zones, store)).await
}

async fn silenced(State(alerts): Shared) -> Answer<Value> {
    let describe = |Silenced { time, label, nodes, reason }| {
        let nodes = Vec::from_iter(nodes.iter().map(|node| &**node));
        json!({"time_s": rounded(time.seconds(), 3), "label": label.as_deref(), "nodes": nodes, "reason": reason})
    };
    blocking(move || Ok(alerts.desk.lock().sentry.silenced().into_iter().map(describe).collect())).await
}

async fn deliveries(State(alerts): Shared) -> Json<Vec<Tally>> {
    Json(alerts.couriers.tallies())
}

async fn test(State(alerts): Shared, Path(name): Path<String>) -> Answer<()> {
    match alerts.couriers.test(&name).await {
        Some(Ok(())) => Ok(Json(())),
        Some(Err(cause)) => Err((StatusCode::BAD_GATEWAY, format!("the test has not reached {name}: {cause}"))),
        None => Err((StatusCode::NOT_FOUND, format!("there is no delivery named '{name}'"))),
    }
}
