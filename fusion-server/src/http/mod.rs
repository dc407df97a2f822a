//! The web console and its JSON API. Every request passes the `guard` first.

mod files;
mod guard;
pub(crate) mod stream;

use axum::Router;

/// The page's own files and `api`, behind the guard.
pub(crate) fn console(api: Router) -> Router {
    api.fallback(files::serve).layer(axum::middleware::from_fn(guard::guard))
}
