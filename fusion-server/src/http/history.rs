//! The history's queries, as JSON.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::{Code, Request};
use tyto_common::time::Time;
use tyto_proto::v1;
use tyto_proto::v1::history_server::History;

use super::{Answer, blocking};
use crate::output::{lines, observation_lines};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    from_s: Option<String>,
    to_s: Option<String>,
    #[serde(default)]
    limit: u32,
    #[serde(default)]
    cursor: String,
}

/// The page is one more client of `history`.
pub(crate) fn router<H: History>(history: Arc<H>) -> Router {
    Router::new().route("/api/history/{table}", get(page)).with_state(history)
}

async fn page<H: History>(
    State(history): State<Arc<H>>,
    Path(table): Path<String>,
    Query(Wanted { from_s, to_s, limit, cursor }): Query<Wanted>,
) -> Answer<Value> {
    let nanos = |name, text: Option<String>| {
        let time = text.map(|text| text.parse().map(Time::nanos)).transpose();
        time.map_err(|error| (StatusCode::BAD_REQUEST, format!("{name} {error}")))
    };
    let table = v1::Table::from_str_name(&format!("TABLE_{}", table.to_uppercase())).unwrap_or_default().into();
    let request =
        v1::QueryRequest { table, from_ns: nanos("from_s", from_s)?, to_ns: nanos("to_s", to_s)?, limit, cursor };
    let page = history.query(Request::new(request)).await.map_err(|status| match status.code() {
        Code::InvalidArgument => (StatusCode::BAD_REQUEST, status.message().into()),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, status.message().into()),
    })?;
    blocking(move || {
        let v1::Page { observations, tracks, events, alerts, next } = page.into_inner();
        let mut rows = Vec::from_iter(lines(v1::Update { tracks, events, alerts, ..Default::default() }));
        for observation in observations {
            rows.extend(observation_lines(observation)?);
        }
        let mut page = json!({"rows": null, "next": (!next.is_empty()).then_some(next)});
        page["rows"] = rows.into();
        Ok(page)
    })
    .await
}
