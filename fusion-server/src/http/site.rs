//! Placing, turning, removing and calibrating nodes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use tyto_common::program::now;
use tyto_common::site::Site;

use super::{Answer, blocking};
use crate::calibrate::from_history;
use crate::change::{Change, SiteRows};
use crate::live::Keeper;
use crate::site::{NodeEdit, changes_for};
use crate::store::Store;

const MAX_MINUTES: f64 = 24.0 * 60.0;

type Refusal = (StatusCode, String);

struct Parts {
    keeper: Keeper,
    store: Arc<Store>,
    calibrating: Mutex<()>,
}

pub(crate) fn router(keeper: Keeper, store: Arc<Store>) -> Router {
    Router::new()
        .route("/api/site", get(read))
        .route("/api/site/nodes", put(edit))
        .route("/api/site/nodes/{name}", delete(remove))
        .route("/api/calibrate", post(calibrate))
        .with_state(Arc::new(Parts { keeper, store, calibrating: Mutex::new(()) }))
}

async fn read(State(parts): State<Arc<Parts>>) -> Answer<SiteRows> {
    blocking(move || Ok((&parts.keeper.site()).into())).await
}

async fn change(
    parts: Arc<Parts>,
    plan: impl FnOnce(&Site) -> Result<Vec<Change>, Refusal> + Send + 'static,
) -> Answer<()> {
    blocking(move || parts.keeper.edit(plan)).await?.0.map(Json)
}

async fn edit(State(parts): State<Arc<Parts>>, Json(edits): Json<Vec<NodeEdit>>) -> Answer<()> {
    change(parts, move |site| changes_for(site, &edits).map_err(|cause| (StatusCode::BAD_REQUEST, cause))).await
}

async fn remove(State(parts): State<Arc<Parts>>, Path(node): Path<String>) -> Answer<()> {
    change(parts, move |site| match site.nodes.iter().any(|listed| *listed.name == node) {
        true => Ok(vec![Change::Removal { node }]),
        false => Err((StatusCode::NOT_FOUND, format!("the site has no node '{node}'"))),
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Period {
    minutes: f64,
}

async fn calibrate(State(parts): State<Arc<Parts>>, Json(Period { minutes }): Json<Period>) -> Answer<Vec<NodeEdit>> {
    if minutes <= 0.0 || minutes > MAX_MINUTES {
        return Err((StatusCode::BAD_REQUEST, format!("minutes must be above 0, and at most {MAX_MINUTES}")));
    }
    let found = blocking(move || {
        let Some(_turn) = parts.calibrating.try_lock() else {
            return Ok(Err((StatusCode::CONFLICT, "a calibration is already running".into())));
        };
        let (site, air) = (parts.keeper.site(), parts.keeper.intake.air());
        let found = from_history(&parts.store, &site, air, now() - Duration::from_secs_f64(60.0 * minutes)..now());
        Ok(found.map_err(|error| (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}"))))
    });
    found.await?.0.map(Json)
}
