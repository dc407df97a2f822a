//! What is happening now, for the page.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio_stream::StreamExt;
use tyto_common::program::now;
use tyto_common::time::Time;
use tyto_proto::v1::fusion_server::Fusion;

use crate::live::Activity;
use crate::output::lines;

/// The page is one more client of `fusion`.
pub(crate) fn router<F: Fusion>(fusion: Arc<F>, activity: Arc<Activity>) -> Router {
    let live = Router::new().route("/api/live", get(live)).with_state((fusion, activity.clone()));
    live.route("/api/nodes", get(async move || Json(activity.nodes(now()))))
}

async fn live<F: Fusion>(
    State((fusion, activity)): State<(Arc<F>, Arc<Activity>)>,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let updates = fusion.watch(tonic::Request::new(Default::default())).await;
    let updates = updates.map_err(|status| (StatusCode::SERVICE_UNAVAILABLE, status.message().into()))?;
    Ok(Sse::new(updates.into_inner().map(move |update| {
        let update = update?;
        let (time, snapshot) = (Time::from_nanos(update.time_ns), update.snapshot);
        let mut message = json!({"time_s": time.seconds(), "snapshot": snapshot, "notices": activity.notices()});
        message["rays"] = activity.rays(time);
        message["lines"] = Value::from_iter(lines(update));
        Ok::<_, tonic::Status>(Event::default().data(message.to_string()))
    })))
}
