//! A port: takes TCP connections, in plain text from this machine and under TLS from any.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Context as _;
use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use rustls::{AlertDescription, CertificateError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tyto_proto::Transport;

use super::crowd::STRANGER_LASTS;
use super::gate::{Gate, Peer};
use super::guest::Guest;
use super::quic;
use super::register::Port;

/// Connections that the kernel holds for us, as when a whole network comes back at once.
const BACKLOG: u32 = 4096;
/// The first byte of a TLS handshake, and of no HTTP request.
const TLS_HANDSHAKE: u8 = 0x16;
const USE_HTTPS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\nBegin this address with https://\n";

pub(crate) fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {address}"))
}

/// The connections that a port has let in. Dropping it closes the port.
pub(crate) struct Door {
    guests: mpsc::Receiver<Guest>,
    address: SocketAddr,
    _porter: JoinSet<()>,
}

/// What takes a port's connections through the gate.
pub(super) struct Porter {
    pub(super) gate: Arc<Gate>,
    port: Port,
    tls: TlsAcceptor,
    guests: mpsc::Sender<Guest>,
}

impl Door {
    pub(crate) fn open(gate: &Arc<Gate>, port: Port, listener: TcpListener) -> anyhow::Result<Self> {
        let (address, (sender, guests), mut tasks) = (listener.local_addr()?, mpsc::channel(64), JoinSet::new());
        let tls = gate.authority.server_tls((port == Port::Grpc).then_some(Transport::Tcp))?.into();
        let porter = Arc::new(Porter { gate: gate.clone(), port, tls, guests: sender });
        if port == Port::Grpc {
            tasks.spawn(quic::keep(porter.clone(), gate.reach(port, address)));
        }
        tasks.spawn(porter.keep(listener, address));
        Ok(Self { guests, address, _porter: tasks })
    }
}

impl Porter {
    async fn keep(self: Arc<Self>, mut listener: TcpListener, address: SocketAddr) {
        let reach = self.gate.reach(self.port, address);
        if reach != address {
            tokio::select! {
                biased;
                () = self.gate.peopled(self.port) => {}
                () = self.accept(&mut listener) => {}
            }
            drop(listener);
            listener = loop {
                let opened = |_: &_| tracing::info!("{} is open to members, on {reach}", self.port.name());
                let wide = listen(reach).inspect(opened).inspect_err(|error| tracing::error!("{error:#}"));
                match wide.or_else(|_| listen(address)) {
                    Ok(listener) => break listener,
                    Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                }
            };
        }
        self.accept(&mut listener).await;
    }

    async fn accept(self: &Arc<Self>, listener: &mut TcpListener) {
        loop {
            // Unlike tokio's own, this waits out a lack of file descriptors.
            let (stream, from) = Listener::accept(listener).await;
            let porter = self.clone();
            self.usher(from, async move { porter.greet(stream, from).await });
        }
    }

    /// Passes on the guest that a handshake gives, or logs why it gives none. One that just hangs up is no news.
    pub(super) fn usher(
        self: &Arc<Self>,
        from: SocketAddr,
        handshake: impl Future<Output = Result<Guest, Option<String>>> + Send + 'static,
    ) {
        let porter = self.clone();
        tokio::spawn(async move {
            match tokio::time::timeout(STRANGER_LASTS, Box::pin(handshake)).await {
                Ok(Ok(guest)) => drop(porter.guests.send(guest).await),
                Ok(Err(Some(reason))) => porter.gate.log_refusal(from.ip(), reason),
                Ok(Err(None)) | Err(_) => tracing::debug!("{from} has not finished its handshake"),
            }
        });
    }

    async fn greet(&self, mut stream: TcpStream, from: SocketAddr) -> Result<Guest, Option<String>> {
        stream.set_nodelay(true).map_err(reason)?;
        let (peer, cut) = self.gate.arrive(from.ip(), stream.local_addr().map_err(reason)?.ip())?;
        if peer.is_trusted() && !begins_tls(&stream).await? {
            peer.admit_as_local();
            return Ok(Guest { wire: Box::new(stream), peer, cut });
        }
        peer.challenge()?;
        if !begins_tls(&stream).await? {
            // Closing on what is unread would reset the connection, and lose the answer.
            if self.port == Port::Console && stream.read(&mut [0; 4096]).await.is_ok() {
                let _ = stream.write_all(USE_HTTPS).await;
            }
            return Err(Some(format!("it speaks plain text to {}", self.port.name())));
        }
        let stream = self.tls.accept(stream).await.map_err(reason)?;
        if let Some([certificate, ..]) = stream.get_ref().1.peer_certificates() {
            peer.show_certificate(certificate).await;
        }
        Ok(Guest { wire: Box::new(stream), peer, cut })
    }
}

async fn begins_tls(stream: &TcpStream) -> Result<bool, Option<String>> {
    let mut first = [0];
    if stream.peek(&mut first).await.map_err(reason)? == 0 { Err(None) } else { Ok(first == [TLS_HANDSHAKE]) }
}

fn reason(error: io::Error) -> Option<String> {
    let error: &rustls::Error = error.get_ref()?.downcast_ref()?;
    Some(match error {
        rustls::Error::NoCertificatesPresented => explain(AlertDescription::CertificateRequired, true, error),
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            explain(AlertDescription::UnknownCA, true, error)
        }
        // A browser says this each time, even when its user has accepted the certificate.
        rustls::Error::AlertReceived(AlertDescription::CertificateUnknown) => return None,
        rustls::Error::AlertReceived(alert) => explain(*alert, false, error),
        _ => format!("its handshake has failed: {error}"),
    })
}

/// Why a handshake has ended with an alert, which is either `ours` or the caller's.
pub(super) fn explain(alert: AlertDescription, ours: bool, error: &dyn std::fmt::Display) -> String {
    match (alert, ours) {
        (AlertDescription::CertificateRequired, true) => "it has no certificate".into(),
        (AlertDescription::UnknownCA, true) => "its certificate is foreign: another authority has signed it".into(),
        (AlertDescription::UnknownCA, false) => "it trusts only a foreign authority, not this server's".into(),
        _ => format!("its handshake has failed: {error}"),
    }
}

impl tokio_stream::Stream for Door {
    type Item = io::Result<Guest>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.guests.poll_recv(context).map(|guest| guest.map(Ok))
    }
}

impl Listener for Door {
    type Io = Guest;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Guest, SocketAddr) {
        let Some(guest) = self.guests.recv().await else { return std::future::pending().await };
        (guest, self.address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl Connected<IncomingStream<'_, Door>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Door>) -> Self {
        stream.io().peer.clone()
    }
}
