//! Other people's clients, as the manual shows them.

use std::process::Command;

use tyto_common::program::now;

use crate::access::Guarded;
use crate::process::{Process, repository};
use crate::site::{SQUARE, Server, Site, WALKER};

fn tracking() -> (Site, Server, Vec<Process>) {
    let site = Site::new(60, &[SQUARE, WALKER]);
    let server = site.serve();
    let nodes = site.play(4, &server.address, now());
    (site, server, nodes)
}

#[test]
fn a_filter_keeps_to_its_area_and_a_late_client_starts_from_a_snapshot() {
    let (site, server, _nodes) = tracking();
    let id = server.track_after(now())["track"].clone();
    let watch = |area| site.start(&format!("fusion watch --server {} --area {area}", server.address));
    let (inside, outside) = (watch("-1,-1,31,29"), watch("29,29,40,40"));
    inside.output.object(|line| line["track"] == id);
    outside.output.object(|line| line["node"] == "n4");
    server.track_after(now());
    assert_eq!(inside.output.objects("node").iter().find(|line| line["node"] == "n4"), None);
    assert!(outside.output.objects("track").is_empty());
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_finds_the_services_and_receives_tracks() {
    let (_site, server, _nodes) = tracking();
    let grpcurl = |request: &str, method: &str| {
        Process::start(Command::new("grpcurl").args(["-plaintext", "-d", request, &server.address, method]))
    };
    assert!(grpcurl("", "list").succeeds().contains("tyto.v1.Ingest"));
    assert!(grpcurl(r#"{"service": "tyto.v1.Fusion"}"#, "grpc.health.v1.Health/Check").succeeds().contains("SERVING"));
    grpcurl(r#"{"wind": {"east_mps": -0.5}}"#, "tyto.v1.Fusion/SetWeather").succeeds();
    server.serve.log.after("in a wind of -0.5,0 m/s");
    grpcurl("{}", "tyto.v1.Fusion/Watch").output.after("TRACK_STATUS_HEARD");
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_takes_an_enrolment() {
    let guarded = Guarded::new();
    guarded.run("enroll ann --role viewer").succeeds();
    let words = "-servername tyto-server -cacert ann.tyto -cert ann.tyto -key ann.tyto";
    let mut grpcurl = Command::new("grpcurl");
    grpcurl.args(words.split(' ')).args([&guarded.address, "tyto.v1.Fusion/Watch"]).current_dir(guarded.site.folder());
    Process::start(&mut grpcurl).output.after("NODE_STATUS_OFFLINE");
}

#[test]
#[ignore = "needs Python with grpcio-tools"]
fn the_python_client_receives_tracks_with_and_without_an_enrolment() {
    let site = Site::new(60, &[SQUARE, WALKER]);
    let server = site.serve_with("--listen 127.0.0.1:0 --data data");
    let _nodes = site.play(4, &server.address, now());
    site.start("fusion enroll ann --role viewer --data data").succeeds();
    let python = || Command::new("python3");
    let words = "-m grpc_tools.protoc --python_out=. --grpc_python_out=. tyto/v1/fusion.proto tyto/v1/label.proto -I";
    Process::start(python().args(words.split(' ')).arg(repository().join("proto")).current_dir(site.folder()))
        .succeeds();
    let script = repository().join("docs/follow.py");
    for way in [server.address.clone(), site.path("ann.tyto").display().to_string()] {
        let client = Process::start(python().arg(&script).arg(way).env("PYTHONPATH", site.folder()));
        client.output.after(&format!("track {} ", server.track_after(now())["track"]));
    }
}
