//! A server's own certificate authority.
//!
//! Its certificates hold from 1970 to 9999, so that neither a node's wrong clock nor a forgotten renewal ends one.
//! Only revocation does.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData, date_time_ymd,
};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use serde::{Deserialize, Serialize};
use tyto_proto::{SERVER_NAME, Transport, trusting};

/// The SHA-256, in hexadecimal, of a certificate or of a login's `NAME:PASSWORD`.
pub(super) fn fingerprint(credential: &[u8]) -> String {
    digest(&SHA256, credential).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A certificate and its key, in PEM.
#[derive(Deserialize, Serialize)]
pub(super) struct Identity {
    pub(super) certificate: String,
    pub(super) key: String,
}

impl Identity {
    fn der(&self) -> anyhow::Result<CertificateDer<'static>> {
        Ok(CertificateDer::from_pem_slice(self.certificate.as_bytes())?)
    }

    pub(super) fn fingerprint(&self) -> anyhow::Result<String> {
        Ok(fingerprint(&self.der()?))
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> anyhow::Result<Self> {
        let (own_key, key) = (KeyPair::from_pem(&self.key)?, KeyPair::generate()?);
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &Issuer::new(authority_params(&own_key), own_key))?;
        Ok(Self { certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

#[derive(Deserialize, Serialize)]
pub(super) struct Authority {
    pub(super) root: Identity,
    pub(super) server: Identity,
}

fn params_for(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (date_time_ymd(1970, 1, 1), date_time_ymd(9999, 12, 31));
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// Each authority has a name of its own, so that another's certificate is told as foreign rather than as forged.
fn authority_params(key: &KeyPair) -> CertificateParams {
    let mut params = params_for(&format!("Tyto authority {}", &fingerprint(key.der_bytes())[..16]));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

impl Authority {
    pub(super) fn generate() -> anyhow::Result<Self> {
        let key = KeyPair::generate()?;
        let root = Identity { certificate: authority_params(&key).self_signed(&key)?.pem(), key: key.serialize_pem() };
        let mut params = params_for(SERVER_NAME);
        params.subject_alt_names = vec![rcgen::SanType::DnsName(SERVER_NAME.try_into()?)];
        Ok(Self { server: root.issue(params, ExtendedKeyUsagePurpose::ServerAuth)?, root })
    }

    /// A member's identity, which cannot pass for a server's.
    pub(super) fn issue(&self, name: &str) -> anyhow::Result<Identity> {
        self.root.issue(params_for(name), ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// A secret for one purpose, which is the same after a restart.
    pub(super) fn secret(&self, purpose: &str) -> String {
        fingerprint(format!("{purpose}\n{}", self.server.key).as_bytes())
    }

    /// For gRPC over a transport, which demands a certificate; or else for the console, which does not.
    pub(super) fn server_tls(&self, transport: Option<Transport>) -> anyhow::Result<Arc<ServerConfig>> {
        let provider = Arc::new(default_provider());
        let roots = Arc::new(trusting(&self.root.certificate)?);
        let verifier = match transport {
            Some(_) => WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut tls = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![self.server.der()?], PrivateKeyDer::from_pem_slice(self.server.key.as_bytes())?)?;
        tls.alpn_protocols = vec![transport.map_or(b"http/1.1".into(), Transport::protocol)];
        (tls.session_storage, tls.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(Arc::new(tls))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;

    use super::*;

    /// Whether the authority's members take this for their server, and whether their server takes it for a member.
    fn passes(authority: &Authority, identity: &Identity, unix_s: u64) -> (bool, bool) {
        let (provider, roots) =
            (Arc::new(default_provider()), Arc::new(trusting(&authority.root.certificate).unwrap()));
        let (shown, now) = (identity.der().unwrap(), UnixTime::since_unix_epoch(Duration::from_secs(unix_s)));
        let member = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone()).build().unwrap();
        let server = WebPkiClientVerifier::builder_with_provider(roots, provider).build().unwrap();
        let as_server = member.verify_server_cert(&shown, &[], &SERVER_NAME.try_into().unwrap(), &[], now);
        (as_server.is_ok(), server.verify_client_cert(&shown, &[], now).is_ok())
    }

    #[test]
    fn certificates_hold_whatever_the_clock_reads_and_only_for_their_own_side() {
        let (authority, other) = (Authority::generate().unwrap(), Authority::generate().unwrap());
        let member = authority.issue(SERVER_NAME).unwrap();
        for unix_s in [0, 1_800_000_000, 200_000_000_000] {
            assert_eq!(passes(&authority, &authority.server, unix_s), (true, false));
            assert_eq!(passes(&authority, &member, unix_s), (false, true));
            assert_eq!(passes(&other, &authority.server, unix_s), (false, false));
            assert_eq!(passes(&other, &member, unix_s), (false, false));
        }
    }
}
