//! The sound of alerts, for the page.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};

use super::blocking;
use crate::live::Board;

pub(crate) fn router(board: Arc<Board>) -> Router {
    let list = get(async |State(board): State<Arc<Board>>| Json(board.clips.alerts()));
    Router::new().route("/api/clips", list).route("/api/clips/{alert}", get(clip)).with_state(board)
}

async fn clip(
    State(board): State<Arc<Board>>,
    Path(alert): Path<u64>,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let Json(file) = blocking(move || Ok(board.clips.read(alert)?)).await?;
    let file = file.ok_or((StatusCode::NOT_FOUND, format!("alert {alert} has no clip, or that has expired")))?;
    Ok(([(header::CONTENT_TYPE, "audio/wav")], file))
}
