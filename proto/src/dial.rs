//! How nodes and clients reach a server.

use std::error::Error;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

use crate::v1::fusion_client::FusionClient;
use crate::v1::ingest_client::IngestClient;
use crate::v1::{Update, WatchRequest};

/// Where a server listens unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7180";

/// A link that carries nothing for this long is probed.
const PROBE_AFTER: Duration = Duration::from_secs(2);
/// A link that answers neither a probe nor a new connection within this time is dead.
const PATIENCE: Duration = Duration::from_secs(5);
/// Room for the snapshot of the largest network.
const MAX_UPDATE_BYTES: usize = 64 << 20;

/// A server's address: `HOST:PORT` or `http://HOST:PORT`.
#[derive(Clone, Debug)]
pub struct ServerUrl(Arc<Endpoint>);

impl FromStr for ServerUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = if text.contains("://") { text.into() } else { format!("http://{text}") };
        let endpoint = Endpoint::from_shared(url)
            .ok()
            .filter(|endpoint| endpoint.uri().scheme_str() == Some("http") && endpoint.uri().port().is_some())
            .ok_or_else(|| format!("'{text}' is not a server's address, such as http://{DEFAULT_ADDRESS}"))?;
        let endpoint = endpoint.connect_timeout(PATIENCE).http2_keep_alive_interval(PROBE_AFTER);
        Ok(Self(Arc::new(endpoint.keep_alive_timeout(PATIENCE))))
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.uri().to_string().trim_end_matches('/'))
    }
}

impl ServerUrl {
    async fn connect(&self) -> Result<Channel, Status> {
        self.0.connect().await.map_err(|error| Status::from_error(error.into()))
    }

    /// A node's own new connection.
    pub async fn ingest(&self) -> Result<IngestClient<Channel>, Status> {
        Ok(IngestClient::new(self.connect().await?))
    }

    /// A client's own new connection.
    pub async fn fusion(&self) -> Result<FusionClient<Channel>, Status> {
        Ok(FusionClient::new(self.connect().await?).max_decoding_message_size(MAX_UPDATE_BYTES))
    }

    /// Subscribes on a new connection.
    pub async fn watch(&self, request: WatchRequest) -> Result<Streaming<Update>, Status> {
        Ok(self.fusion().await?.watch(request).await?.into_inner())
    }
}

/// Why a call failed: the server's own words, or else the deepest cause, such as a refused connection.
pub fn cause_of(status: &Status) -> String {
    let deepest = std::iter::successors(status.source(), |&error| error.source()).last();
    deepest.map_or_else(|| status.message().into(), ToString::to_string)
}
