//! The one file that lets a node or a client reach a server on another machine.
//!
//! It is TOML with PEM inside, so that programs which read PEM take it as it is.

use std::fmt;
use std::sync::Arc;

use anyhow::Context;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};

/// The name in every server's certificate. Its own authority tells it from the others, so its address may change.
pub const SERVER_NAME: &str = "tyto-server";
/// Of an enrolment's file name.
pub const ENROLMENT_EXTENSION: &str = "tyto";

/// What carries gRPC, under TLS 1.3 either way.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// As any gRPC library speaks it.
    Tcp,
    /// HTTP/2 on one QUIC stream.
    Quic,
}

impl Transport {
    /// Its name in the TLS handshake.
    pub fn protocol(self) -> Vec<u8> {
        match self {
            Self::Tcp => b"h2".into(),
            Self::Quic => b"tyto-h2".into(),
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Tcp { "TCP" } else { "QUIC" })
    }
}

/// An enrolment's file.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Enrolment {
    /// `HOST:PORT`.
    pub server: String,
    /// How to get there.
    pub transport: Transport,
    /// The node that this lets its holder be. The server goes by its own record, not by this.
    pub node: Option<String>,
    /// The holder's, in PEM. It comes before the authority's, as in a chain.
    pub certificate: String,
    /// The only signer whose server is believed, in PEM.
    pub authority: String,
    /// The holder's secret, in PEM.
    pub key: String,
}

impl Enrolment {
    /// TLS settings that trust only the authority, and show the certificate.
    pub fn tls(&self) -> anyhow::Result<ClientConfig> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).context("bad `certificate`")?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).context("bad `key`")?;
        let mut tls = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(trusting(&self.authority).context("bad `authority`")?)
            .with_client_auth_cert(vec![certificate], key)
            .context("the `key` and the `certificate` do not make a pair")?;
        tls.alpn_protocols = vec![self.transport.protocol()];
        Ok(tls)
    }
}

/// Trusts one authority, given in PEM.
pub fn trusting(authority: &str) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
    Ok(roots)
}
