//! Keeps strangers and other web pages out.
//!
//! A browser that is let in, by its login or by being on this machine, is a way in for others too: by a form or a fetch
//! from another page, or by a foreign name that is made to resolve to this server.

use std::net::IpAddr;

use axum::extract::{ConnectInfo, Request};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use tyto_proto::SERVER_NAME;

use crate::access::{Peer, Role};

/// Images may come from anywhere, since the user may name a server of map tiles.
const POLICY: &str = "default-src 'self'; img-src 'self' data: http: https:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "strict-origin"),
    ("cache-control", "no-store"),
];

/// How a request has come.
#[derive(Clone, Copy)]
enum Way {
    /// In plain text, from this machine.
    Local,
    /// Under TLS, to this address of the server's.
    Encrypted(IpAddr),
}

impl Way {
    fn is_own(self, authority: &Authority) -> bool {
        let host = authority.host().to_ascii_lowercase();
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
        let is_loopback = host == "localhost" || address.is_some_and(|address| address.is_loopback());
        let Self::Encrypted(called) = self else { return is_loopback };
        let machine = gethostname::gethostname().to_string_lossy().to_ascii_lowercase();
        is_loopback || address == Some(called) || [SERVER_NAME, &machine, &format!("{machine}.local")].contains(&&*host)
    }
}

fn only_reads(request: &Request) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
}

fn check(request: &Request, way: Way) -> Result<(), &'static str> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let (scheme, misnamed) = match way {
        Way::Local => ("http://", "the console answers only to localhost or a loopback address"),
        Way::Encrypted(_) => ("https://", "the console answers only to its machine's own address or host name"),
    };
    let host = header("host").unwrap_or_default();
    if !host.parse().is_ok_and(|authority| way.is_own(&authority)) {
        return Err(misnamed);
    }
    let only_reads = only_reads(request);
    let follows_link = only_reads && request.uri().path() == "/" && header("sec-fetch-dest") == Some("document");
    let is_foreign = header("origin").is_some_and(|origin| origin.strip_prefix(scheme) != Some(host))
        || header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
    if is_foreign && !follows_link {
        return Err("the console does not answer other web pages");
    }
    // No form can send this type, and no other page may without asking first.
    if !only_reads && !header("content-type").is_some_and(|kind| kind.starts_with("application/json")) {
        return Err("a change needs Content-Type: application/json");
    }
    Ok(())
}

/// The `NAME:PASSWORD` of HTTP's basic scheme.
fn login(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

async fn answer(peer: Peer, request: Request, next: Next) -> Response {
    if request.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    {
        return tonic::Status::unimplemented("this is the console's port; the server's log names that of gRPC")
            .into_http();
    }
    let way = if peer.is_local() { Way::Local } else { Way::Encrypted(peer.called()) };
    let forbid = |cause| {
        peer.log_refusal(cause);
        (StatusCode::FORBIDDEN, cause).into_response()
    };
    if let Err(cause) = check(&request, way) {
        return forbid(cause);
    }
    let role = match (way, login(request.headers())) {
        (Way::Local, _) => Ok(Role::Operator),
        (_, Some(login)) => peer.log_in(&login).await,
        (_, None) => Err("the console needs a login, which `tyto-fusion share` prints".into()),
    };
    match role {
        Ok(role) if role == Role::Operator || only_reads(&request) => next.run(request).await,
        Ok(_) => forbid("this login can only look; `tyto-fusion share --operator` makes one that can change things"),
        Err(cause) => {
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Tyto", charset="UTF-8""#)];
            (StatusCode::UNAUTHORIZED, challenge, cause).into_response()
        }
    }
}

pub(super) async fn guard(ConnectInfo(peer): ConnectInfo<Peer>, request: Request, next: Next) -> Response {
    let mut response = answer(peer, request, next).await;
    let headers = HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(line: &str, headers: &[(&str, &str)]) -> bool {
        passes_by(Way::Local, line, headers)
    }

    fn passes_by(way: Way, line: &str, headers: &[(&str, &str)]) -> bool {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path);
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        check(&request.body(Default::default()).unwrap(), way).is_ok()
    }

    #[test]
    fn from_afar_only_the_machines_own_names_and_pages_are_answered() {
        let passes = |headers: &[_]| passes_by(Way::Encrypted([192, 0, 2, 1].into()), "GET /api/site", headers);
        let (host, named) = (("host", "192.0.2.1:7181"), format!("{}.local", gethostname::gethostname().display()));
        assert!(passes(&[("host", &named)]) && passes(&[host, ("origin", "https://192.0.2.1:7181")]));
        assert!(!passes(&[("host", "192.0.2.2:7181")]) && !passes(&[("host", "tyto-server.example.org")]));
        assert!(!passes(&[host, ("origin", "http://192.0.2.1:7181")]));
    }

    #[test]
    fn only_loopback_names_are_answered() {
        for host in ["127.0.0.1:7181", "LOCALHOST:9000", "[::1]:7181"] {
            assert!(passes("GET /", &[("host", host)]), "{host}");
        }
        for host in ["example.org", "127.0.0.1.example.org", "localhost.example.org:7181", ""] {
            assert!(!passes("GET /", &[("host", host)]), "{host}");
        }
    }

    #[test]
    fn another_page_may_only_link_to_the_console() {
        let (host, json) = (("host", "localhost:7181"), ("content-type", "application/json"));
        let link = [host, ("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
        assert!(passes("GET /", &link) && !passes("GET /api/site", &link));
        assert!(passes("PUT /api/zones", &[host, json, ("origin", "http://localhost:7181")]));
        assert!(!passes("PUT /api/zones", &[host, json, ("origin", "http://localhost:8000")]));
        assert!(!passes("POST /api/calibrate", &[host, ("content-type", "text/plain")]));
    }
}
