//! The web console and its JSON API. Every request passes the `guard` first.

pub(crate) mod clips;
pub(crate) mod documents;
mod files;
mod guard;
pub(crate) mod history;
pub(crate) mod metrics;
pub(crate) mod site;
pub(crate) mod stream;

use axum::extract::connect_info::IntoMakeServiceWithConnectInfo;
use axum::http::StatusCode;
use axum::{Json, Router};

use crate::access::Peer;

/// JSON, or a status with its cause in plain text.
pub(crate) type Answer<T> = Result<Json<T>, (StatusCode, String)>;

/// Runs what waits for the store, off the threads that serve. Its error is the server's fault.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Answer<T> {
    let done = tokio::task::spawn_blocking(work).await.unwrap_or_else(|panic| Err(panic.into()));
    done.map(Json).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")))
}

/// The page's own files and `api`, behind the guard.
pub(crate) fn console(api: Router) -> IntoMakeServiceWithConnectInfo<Router, Peer> {
    api.fallback(files::serve).layer(axum::middleware::from_fn(guard::guard)).into_make_service_with_connect_info()
}
