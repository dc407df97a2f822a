//! Enrolments and logins. The server treats loopback as it does another machine; `benchmarks/links.py` uses real ones.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use tonic::Code;
use tyto_common::program::{now, read_toml};
use tyto_proto::{Enrolment, SERVER_NAME, ServerUrl, trusting, v1};

use crate::process::Process;
use crate::site::{SQUARE, Site, WALKER};

const TRANSPORTS: [&str; 2] = ["", "--quic"];

/// A server that lets in only its members.
pub(crate) struct Guarded {
    serve: Process,
    pub(crate) site: Site,
    pub(crate) address: String,
}

impl Guarded {
    pub(crate) fn new() -> Self {
        let site = Site::new(60, &[SQUARE, WALKER]);
        let words = "fusion serve --nodes nodes.csv --listen 127.0.0.1:0 --http 127.0.0.1:0 --data data --members-only";
        let serve = site.start(words);
        Self { address: serve.log.after("gRPC on "), serve, site }
    }

    pub(crate) fn run(&self, words: &str) -> Process {
        self.site.start(&format!("fusion {words} --data data"))
    }

    fn node(&self, words: &str) -> Process {
        self.site.start(&format!("edge run --input n1.wav --array array.csv {words}"))
    }

    fn enrolment(&self, name: &str) -> Enrolment {
        read_toml(&self.site.path(name)).unwrap()
    }

    /// A TLS connection that shows no certificate.
    fn anonymous(&self, address: &str, authority: &str) -> StreamOwned<ClientConnection, TcpStream> {
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let tls =
            tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(trusting(authority).unwrap());
        let connection = ClientConnection::new(Arc::new(tls.with_no_client_auth()), SERVER_NAME.try_into().unwrap());
        StreamOwned::new(connection.unwrap(), TcpStream::connect(address).unwrap())
    }
}

/// Sends a request, and reads until the connection ends.
fn exchange(mut stream: impl Read + Write, request: &str) -> String {
    let mut answer = Vec::new();
    let _ = stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_end(&mut answer));
    String::from_utf8_lossy(&answer).into()
}

#[test]
fn enrolled_nodes_on_both_transports_give_a_viewer_tracks() {
    let guarded = Guarded::new();
    assert_eq!(guarded.run("enroll n1 n2 --out keys").succeeds(), "keys/n1.tyto\nkeys/n2.tyto");
    guarded.run("enroll n3 n4 --quic --out keys").succeeds();
    guarded.run("enroll ann --role viewer --quic").succeeds();
    #[cfg(unix)]
    for secret in ["keys/n1.tyto", "data/access.sqlite"] {
        let mode = std::os::unix::fs::MetadataExt::mode(&guarded.site.path(secret).metadata().unwrap());
        assert_eq!(mode & 0o777, 0o600, "{secret}");
    }
    let start = now();
    let _nodes = [1, 2, 3, 4].map(|n| {
        guarded.site.write(&format!("keys/n{n}.toml"), &format!("server = 'n{n}.tyto'"));
        guarded
            .site
            .start(&format!("edge run --config keys/n{n}.toml --input n{n}.wav --array array.csv --start {start}"))
    });
    let watch = guarded.site.start("fusion watch --server ann.tyto");
    for node in ["n1", "n2", "n3", "n4"] {
        watch.output.object(|line| line["node"] == node && line["status"] == "listening");
    }
    watch.output.object(|line| line["status"] == "heard");
}

#[test]
fn plain_text_and_a_missing_certificate_are_refused() {
    let guarded = Guarded::new();
    let watch = guarded.site.start(&format!("fusion watch --server {}", guarded.address));
    guarded.serve.log.after("127.0.0.1 is refused: it speaks plain text to gRPC");
    guarded.run("enroll n1").succeeds();
    assert_eq!(exchange(guarded.anonymous(&guarded.address, &guarded.enrolment("n1.tyto").authority), "PRI"), "");
    guarded.serve.log.after("127.0.0.1 is refused: it has no certificate");
    assert_eq!(watch.output.all(), "");
}

#[test]
fn a_foreign_certificate_and_a_foreign_server_are_refused() {
    for transport in TRANSPORTS {
        let guarded = Guarded::new();
        guarded.run(&format!("enroll n2 {transport}")).succeeds();
        guarded
            .site
            .start(&format!("fusion enroll n1 --data other --address {} {transport}", guarded.address))
            .succeeds();
        let wary = guarded.node("--server n1.tyto");
        wary.log.after("the enrolment is another server's");
        guarded.serve.log.after("is refused: it trusts only a foreign authority");

        let text = std::fs::read_to_string(guarded.site.path("n1.tyto")).unwrap();
        let [foreign, own] = ["n1.tyto", "n2.tyto"].map(|name| guarded.enrolment(name).authority);
        guarded.site.write("trusting.tyto", &text.replace(&foreign, &own));
        let _trusting = guarded.node("--server trusting.tyto");
        guarded.serve.log.after("is refused: its certificate is foreign");
    }
}

#[test]
fn a_revoked_member_is_cut_off_and_stays_out_until_it_is_enrolled_anew() {
    for transport in TRANSPORTS {
        let guarded = Guarded::new();
        guarded.run(&format!("enroll n2 {transport}")).succeeds();
        guarded.run(&format!("enroll ann --role viewer {transport}")).succeeds();
        let (node, watch) = (guarded.node("--server n2.tyto"), guarded.site.start("fusion watch --server ann.tyto"));
        watch.output.object(|line| line["node"] == "n2" && line["status"] == "listening");
        assert!(guarded.run("enroll n3 n2 --out new").fails().contains("'n2' is a member already"));
        assert_eq!(guarded.site.path("new").read_dir().unwrap().count(), 0);

        assert!(guarded.run("revoke nobody n2 ann").fails().contains("has no member 'nobody'"));
        assert!(watch.fails().contains("is lost"));
        node.log.after("'n2' is revoked");
        guarded.serve.log.after("is refused: 'n2' is revoked");
        guarded.run(&format!("enroll n2 --out new {transport}")).succeeds();
        guarded.node("--server new/n2.tyto").log.after("connected to");
        let members = "ann,viewer,enrolment,true\nn2,node,enrolment,true\nn2,node,enrolment,false";
        assert_eq!(guarded.run("members").succeeds(), format!("name,role,holds,revoked\n{members}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_member_keeps_to_its_role_and_its_name() {
    for transport in TRANSPORTS {
        let guarded = Guarded::new();
        for role in ["node", "viewer", "operator"] {
            guarded.run(&format!("enroll {role} --role {role} {transport}")).succeeds();
            let server: ServerUrl = guarded.site.path(&format!("{role}.tyto")).to_str().unwrap().parse().unwrap();
            let watched = server.watch(Default::default()).await.err().map(|status| status.code());
            assert_eq!(watched, (role == "node").then_some(Code::PermissionDenied));
            let changed = server.fusion().await.unwrap().set_weather(v1::Weather::default()).await;
            assert_eq!(
                changed.err().map(|status| status.code()),
                (role != "operator").then_some(Code::PermissionDenied)
            );
        }
        guarded.node("--server node.tyto --node n1").log.after("the node 'node' may not speak as 'n1'");
        guarded.serve.log.after("is refused: the node 'node' may not speak as 'n1'");
        guarded.node("--server operator.tyto --node operator").log.after("may not call tyto.v1.Ingest/StreamReports");
    }
}

#[test]
fn the_console_takes_only_its_logins_and_only_encrypted() {
    let guarded = Guarded::new();
    let share = |words| {
        let printed = guarded.run(words);
        let [address, name, password] = ["https://", "name:", "password:"].map(|key| printed.output.after(key));
        (address, BASE64_STANDARD.encode(format!("{}:{}", name.trim(), password.trim())))
    };
    let ((address, viewer), (_, operator)) = (share("share"), share("share ann --operator"));
    let authority = std::fs::read_to_string(guarded.site.path("data/authority.pem")).unwrap();
    let request = |line: &str, host: &str, login: &str| {
        let json = "content-type: application/json\r\ncontent-length: 2\r\nconnection: close\r\n\r\n{}";
        format!("{line} HTTP/1.1\r\nhost: {host}\r\nauthorization: Basic {login}\r\n{json}")
    };
    let status = |line, host: &str, login: &str| {
        exchange(guarded.anonymous(&address, &authority), &request(line, host, login))[9..12].to_owned()
    };
    assert_eq!(status("GET /", &address, &viewer), "200");
    assert_eq!(status("GET /", &address, ""), "401");
    assert_eq!(status("GET /api/nodes", &address, &BASE64_STANDARD.encode("viewer:guess")), "401");
    assert_eq!(status("GET /", "example.org", &viewer), "403");
    assert_eq!(status("PUT /api/documents/background", &address, &viewer), "403");
    assert!(status("PUT /api/documents/background", &address, &operator).starts_with('2'));
    let plain = exchange(TcpStream::connect(&address).unwrap(), &request("GET /", &address, &viewer));
    assert!(plain.starts_with("HTTP/1.1 400") && plain.contains("https://"), "{plain}");

    let mut live = guarded.anonymous(&address, &authority);
    live.write_all(request("GET /api/live", &address, &viewer).as_bytes()).unwrap();
    live.read_exact(&mut [0]).unwrap();
    guarded.run("revoke viewer").succeeds();
    guarded.serve.log.after("'viewer' is revoked, and cut off");
    assert!(exchange(live, "").contains("200 OK"));
    assert_eq!(status("GET /", &address, &viewer), "401");
}
