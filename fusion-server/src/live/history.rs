//! The service that answers queries.

use std::sync::Arc;

use tokio::sync::Mutex;
use tonic::{Request, Response, Status};
use tyto_proto::v1;

use crate::store::Store;

pub(super) struct Service {
    store: Arc<Store>,
    /// The store answers one query at a time, so the others wait here and not each on a thread.
    turn: Mutex<()>,
}

impl Service {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { store, turn: Mutex::new(()) }
    }
}

#[tonic::async_trait]
impl v1::history_server::History for Service {
    async fn query(&self, request: Request<v1::QueryRequest>) -> Result<Response<v1::Page>, Status> {
        let query = request.into_inner().try_into().map_err(Status::invalid_argument)?;
        let (_turn, store) = (self.turn.lock().await, self.store.clone());
        let page = tokio::task::spawn_blocking(move || store.page(query)).await;
        let page = page.unwrap_or_else(|panic| Err(panic.into()));
        page.map(Response::new).map_err(|error| Status::internal(format!("{error:#}")))
    }
}
