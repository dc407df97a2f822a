//! Keeps other web pages out.
//!
//! The console has no login, so a browser on this machine is the way in: by a form or a fetch from another page, or by
//! a foreign name that is made to resolve to loopback.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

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

fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn check(request: &Request) -> Result<(), &'static str> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header("host").unwrap_or_default();
    if !host.parse().is_ok_and(|authority| is_loopback(&authority)) {
        return Err("the console answers only to localhost or a loopback address");
    }
    let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
    let follows_link = only_reads && request.uri().path() == "/" && header("sec-fetch-dest") == Some("document");
    let is_foreign = header("origin").is_some_and(|origin| origin.strip_prefix("http://") != Some(host))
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

pub(super) async fn guard(request: Request, next: Next) -> Response {
    let mut response = match check(&request) {
        Ok(()) => next.run(request).await,
        Err(cause) => (StatusCode::FORBIDDEN, cause).into_response(),
    };
    let headers = HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(line: &str, headers: &[(&str, &str)]) -> bool {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path);
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        check(&request.body(Default::default()).unwrap()).is_ok()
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
