//! gRPC's port on UDP, where each QUIC connection carries HTTP/2 on one stream.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{ConnectionError, Endpoint, EndpointConfig, Incoming, ServerConfig, TokioRuntime};
use quinn_proto::HashedConnectionIdGenerator;
use rustls::pki_types::CertificateDer;
use tokio::sync::oneshot;
use tyto_proto::{Transport, quic_transport};

use super::authority::Authority;
use super::door::{Porter, explain};
use super::gate::Peer;
use super::guest::Guest;
use super::register::Port;

/// Every node shares the one socket, and they all report at the same moment. The system may grant less.
const SOCKET_BUFFER_BYTES: usize = 16 << 20;
/// QUIC's error codes for TLS alerts start here (RFC 9000, section 20.1).
const FIRST_ALERT_CODE: u64 = 0x100;

fn bind(authority: &Authority, address: SocketAddr) -> anyhow::Result<Endpoint> {
    // With the keys of its last run, a restarted server can tell its old callers at once that it has forgotten them.
    let reset_key = hmac::Key::new(hmac::HMAC_SHA256, authority.secret("resets").as_bytes());
    let id_key = u64::from_str_radix(&authority.secret("connection ids")[..16], 16)?;
    let mut endpoint = EndpointConfig::new(Arc::new(reset_key));
    endpoint.cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)));
    endpoint.min_reset_interval(Duration::from_micros(100));
    let tls = QuicServerConfig::try_from(authority.server_tls(Some(Transport::Quic))?)?;
    let mut server = ServerConfig::with_crypto(Arc::new(tls));
    server.transport_config(quic_transport());
    let socket = UdpSocket::bind(address)?;
    let _ = socket2::SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_BYTES);
    Ok(Endpoint::new(endpoint, Some(server), socket, Arc::new(TokioRuntime))?)
}

/// Listens from when anybody is enrolled.
pub(super) async fn keep(porter: Arc<Porter>, address: SocketAddr) {
    let gate = &porter.gate;
    gate.peopled(Port::Grpc).await;
    let endpoint = match bind(&gate.authority, address) {
        Ok(endpoint) => endpoint,
        Err(error) => return tracing::error!("cannot listen for QUIC on {address}: {error:#}"),
    };
    while let Some(incoming) = endpoint.accept().await {
        // A packet's source may be made up, so under pressure a caller first shows that it receives there.
        if gate.is_pressed() && !incoming.remote_address_validated() {
            let _ = incoming.retry();
            continue;
        }
        let from = incoming.remote_address();
        match gate.arrive(from.ip(), address.ip()).and_then(|(peer, cut)| peer.challenge().map(|()| (peer, cut))) {
            Ok((peer, cut)) => porter.usher(from, async { greet(incoming, peer, cut).await.map_err(reason) }),
            Err(reason) => gate.log_refusal(from.ip(), reason),
        }
    }
}

async fn greet(incoming: Incoming, peer: Peer, cut: oneshot::Receiver<()>) -> Result<Guest, ConnectionError> {
    let connection = incoming.await?;
    let chain = connection.peer_identity().and_then(|chain| chain.downcast::<Vec<CertificateDer>>().ok());
    if let Some(certificate) = chain.as_ref().and_then(|chain| chain.first()) {
        peer.show_certificate(certificate).await;
    }
    let (send, receive) = connection.accept_bi().await?;
    Ok(Guest { wire: Box::new(tokio::io::join(receive, send)), peer, cut })
}

fn reason(error: ConnectionError) -> Option<String> {
    let (code, ours) = match &error {
        ConnectionError::TransportError(error) => (error.code, true),
        ConnectionError::ConnectionClosed(close) => (close.error_code, false),
        _ => return None,
    };
    let alert = u8::try_from(u64::from(code).checked_sub(FIRST_ALERT_CODE)?).ok()?;
    Some(explain(alert.into(), ours, &error))
}
