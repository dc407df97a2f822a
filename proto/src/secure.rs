//! An encrypted byte stream to a server, over TCP or QUIC.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quinn::crypto::rustls::QuicClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use crate::enrolment::{Enrolment, SERVER_NAME, Transport};

/// How long one dial waits for the server's first packet.
const ANSWER_WITHIN: Duration = Duration::from_secs(4);
/// How long it then waits for the rest of the handshake.
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(6);
/// A silent server is called afresh this often, since one attempt backs off to seconds between its packets.
const KNOCK_PERIOD: Duration = Duration::from_millis(300);
/// After this long a silence, a dial makes one attempt for each address: a metered link pays for every packet.
const EAGER_FOR: Duration = Duration::from_secs(180);

/// Any connection.
pub trait Wire: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Wire for T {}

/// What both ends of a QUIC connection set. Only the caller opens a stream, and only one.
pub fn quic_transport() -> Arc<quinn::TransportConfig> {
    let mut transport = quinn::TransportConfig::default();
    transport.max_concurrent_bidi_streams(1u8.into()).max_concurrent_uni_streams(0u8.into());
    // Longer than the pauses between HTTP/2's probes, which are what finds a dead link.
    transport.max_idle_timeout(Some(quinn::VarInt::from_u32(45_000).into()));
    transport.datagram_receive_buffer_size(None).mtu_discovery_config(None);
    Arc::new(transport)
}

enum Client {
    Tcp(TlsConnector),
    Quic(quinn::ClientConfig),
}

/// Dials as one enrolment.
pub(crate) struct Dialler {
    address: String,
    client: Client,
    silent_since: Mutex<Option<Instant>>,
}

impl Dialler {
    pub(crate) fn new(enrolment: &Enrolment) -> anyhow::Result<Self> {
        let tls = Arc::new(enrolment.tls()?);
        let client = match enrolment.transport {
            Transport::Tcp => Client::Tcp(tls.into()),
            Transport::Quic => {
                let mut quic = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
                quic.transport_config(quic_transport());
                Client::Quic(quic)
            }
        };
        Ok(Self { address: enrolment.server.clone(), client, silent_since: Mutex::default() })
    }

    pub(crate) async fn dial(&self) -> io::Result<Box<dyn Wire>> {
        let wire: Box<dyn Wire> = match &self.client {
            Client::Tcp(tls) => {
                let stream = self.first_answer(TcpStream::connect).await?;
                stream.set_nodelay(true)?;
                let name = ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?;
                Box::new(within(HANDSHAKE_WITHIN, tls.connect(name, stream)).await?)
            }
            Client::Quic(quic) => {
                let connecting = self.first_answer(|address| knock_quic(quic.clone(), address)).await?;
                let (send, receive) =
                    within(HANDSHAKE_WITHIN, async { Ok(connecting.await?.open_bi().await?) }).await?;
                Box::new(tokio::io::join(receive, send))
            }
        };
        Ok(wire)
    }

    /// Starts attempts at the server's addresses in turn, until one is answered or every address has refused.
    async fn first_answer<T: Send + 'static, F>(&self, knock: impl Fn(SocketAddr) -> F) -> io::Result<T>
    where
        F: Future<Output = io::Result<T>> + Send + 'static,
    {
        let mut addresses: Vec<_> = tokio::net::lookup_host(&self.address).await?.collect();
        let is_eager = self.silent_since.lock().get_or_insert_with(Instant::now).elapsed() < EAGER_FOR;
        let most = if is_eager { usize::MAX } else { addresses.len() };
        let (mut attempts, mut started, mut ticks) = (JoinSet::new(), 0, tokio::time::interval(KNOCK_PERIOD));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let answered = within(ANSWER_WITHIN, async {
            let mut failure = io::Error::other("its name has no address");
            while let Some(&address) = addresses.first() {
                tokio::select! {
                    biased;
                    Some(ended) = attempts.join_next() => match ended? {
                        (_, Ok(answer)) => return Ok(answer),
                        (address, Err(error)) => {
                            addresses.retain(|&other| other != address);
                            failure = error;
                            ticks.reset_immediately();
                        }
                    },
                    _ = ticks.tick() => if started < most {
                        let attempt = knock(address);
                        attempts.spawn(async move { (address, attempt.await) });
                        addresses.rotate_left(1);
                        started += 1;
                    },
                }
            }
            Err(failure)
        });
        answered.await.inspect(|_| *self.silent_since.lock() = None)
    }
}

/// The socket is bound to no one address, so that the connection follows the machine to a new one.
async fn knock_quic(quic: quinn::ClientConfig, server: SocketAddr) -> io::Result<quinn::Connecting> {
    let any = if server.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() };
    let connecting = quinn::Endpoint::client(any)?.connect_with(quic, server, SERVER_NAME);
    let mut connecting = connecting.map_err(io::Error::other)?;
    connecting.handshake_data().await?;
    Ok(connecting)
}

async fn within<T>(patience: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(patience, step).await.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer"))?
}
