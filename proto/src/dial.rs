//! How nodes and clients reach a server.

use std::error::Error;
use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Status, Streaming};
use tyto_common::program::read_toml;

use crate::enrolment::{ENROLMENT_EXTENSION, Enrolment};
use crate::secure::{Dialler, Wire};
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

/// The way to a server: `HOST:PORT` or `http://HOST:PORT` on this machine, or the path of an [`Enrolment`].
#[derive(Clone)]
pub struct ServerUrl(Arc<Way>);

struct Way {
    endpoint: Endpoint,
    /// Without one, the connection is plain text.
    dialler: Option<Arc<Dialler>>,
    node: Option<String>,
    shown: String,
}

/// `HOST:PORT` as a URI.
fn uri_of(address: &str) -> Option<Uri> {
    let uri: Uri = format!("http://{address}").parse().ok()?;
    (uri.port().is_some() && uri.path() == "/").then_some(uri)
}

impl Way {
    fn plain(text: &str) -> anyhow::Result<Self> {
        let uri = uri_of(text.strip_prefix("http://").unwrap_or(text)).with_context(|| {
            format!("'{text}' is not a server's address, such as http://{DEFAULT_ADDRESS}, nor an enrolment's file")
        })?;
        let host = uri.host().unwrap_or_default();
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        ensure!(
            host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified()),
            "{host} is not a loopback address, so it takes an enrolment. Run `tyto-fusion enroll NAME` on the server, \
             and give the file that it writes in place of this address"
        );
        let shown = uri.to_string().trim_end_matches('/').into();
        Ok(Self { endpoint: Endpoint::from(uri).connect_timeout(PATIENCE), dialler: None, node: None, shown })
    }

    fn enrolled(path: &Path) -> anyhow::Result<Self> {
        let enrolment: Enrolment = read_toml(path)?;
        let dialler = Dialler::new(&enrolment).with_context(|| path.display().to_string())?;
        let Enrolment { server, transport, node, .. } = enrolment;
        let uri = uri_of(&server).with_context(|| format!("{}: `server` must be HOST:PORT", path.display()))?;
        let shown = format!("{server} over {transport}");
        Ok(Self { endpoint: uri.into(), dialler: Some(Arc::new(dialler)), node, shown })
    }
}

impl FromStr for ServerUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = Path::new(text);
        let is_file = path.is_file() || path.extension().is_some_and(|ending| ending == ENROLMENT_EXTENSION);
        let way = if is_file { Way::enrolled(path) } else { Way::plain(text) };
        let mut way = way.map_err(|error| format!("{error:#}"))?;
        way.endpoint = way.endpoint.http2_keep_alive_interval(PROBE_AFTER).keep_alive_timeout(PATIENCE);
        Ok(Self(Arc::new(way)))
    }
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.shown)
    }
}

impl ServerUrl {
    /// The node that its enrolment is for.
    pub fn node(&self) -> Option<&str> {
        self.0.node.as_deref()
    }

    /// Whether it is a loopback address, without an enrolment.
    pub fn is_plain(&self) -> bool {
        self.0.dialler.is_none()
    }

    async fn connect(&self) -> Result<Channel, Status> {
        let connected = match self.0.dialler.clone() {
            None => self.0.endpoint.connect().await,
            Some(dialler) => {
                let dial = move |_| {
                    let dialler = dialler.clone();
                    async move { dialler.dial().await.map(TokioIo::new) }
                };
                self.0.endpoint.connect_with_connector(tower::service_fn(dial)).await
            }
        };
        connected.map_err(|error| Status::from_error(error.into()))
    }

    /// A new connection on which nothing has been said yet.
    pub async fn wire(&self) -> std::io::Result<Box<dyn Wire>> {
        if let Some(dialler) = &self.0.dialler {
            return dialler.dial().await;
        }
        let address = self.0.endpoint.uri().authority().map_or("", |authority| authority.as_str());
        let stream = tokio::net::TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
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
    // The layers above rustls pass on only the text of its errors.
    match deepest.map_or_else(|| status.message().into(), ToString::to_string) {
        cause if cause.contains("UnknownIssuer") => "the enrolment is another server's (UnknownIssuer)".into(),
        cause if cause.contains("close_notify") => "the connection was cut".into(),
        cause => cause,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_text_never_leaves_the_machine() {
        for local in ["127.0.0.1:7180", "http://LOCALHOST:1/", "[::1]:7180", "0.0.0.0:7180"] {
            assert!(local.parse::<ServerUrl>().is_ok(), "{local}");
        }
        for (text, cause) in [
            ("192.0.2.1:7180", "takes an enrolment"),
            ("http://localhost.example.org:7180", "takes an enrolment"),
            ("localhost", "not a server's address"),
            ("https://localhost:7180", "not a server's address"),
            ("absent.tyto", "absent.tyto: "),
        ] {
            let error = text.parse::<ServerUrl>().err().unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }
}
