//! What the page keeps on the server for itself.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::Value;

use super::{Answer, blocking};
use crate::store::Store;

/// The map's floor plan, or its address for tiles.
const BACKGROUND: &str = "background";
const MAX_BYTES: usize = 8 << 20;

pub(crate) fn router(store: Arc<Store>) -> Router {
    let background = get(read).put(write).layer(DefaultBodyLimit::max(MAX_BYTES));
    Router::new().route("/api/documents/background", background).with_state(store)
}

async fn read(State(store): State<Arc<Store>>) -> Answer<Option<Value>> {
    blocking(move || store.document(BACKGROUND)).await
}

async fn write(State(store): State<Arc<Store>>, Json(document): Json<Value>) -> Answer<()> {
    blocking(move || store.put_document(BACKGROUND, &document)).await
}
