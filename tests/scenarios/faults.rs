//! Bad nodes and bad settings are named, and the server goes on.

use tokio_stream::wrappers::ReceiverStream;
use tyto_common::angle::Azimuth;
use tyto_common::program::now;
use tyto_common::report::{Bearing, Content, Direction};
use tyto_common::time::Time;
use tyto_proto::{ServerUrl, v1};

use crate::site::{SQUARE, Site, WALKER, soon};

/// Sends one bearing as `node`, and gives the server's notices.
async fn notices(address: &str, node: &str, time: Time, azimuth_deg: f64) -> String {
    let direction = Direction { azimuth: Azimuth::from_degrees(azimuth_deg), ..Direction::default() };
    let report = v1::Report::new(0, time, &Content::Bearings(vec![Bearing { direction, ..Bearing::default() }]));
    let (messages, receiver) = tokio::sync::mpsc::channel(2);
    messages.try_send(v1::Hello { node: node.into(), ..Default::default() }.into()).unwrap();
    messages.try_send(v1::Batch { reports: vec![report], ..Default::default() }.into()).unwrap();
    let mut client = address.parse::<ServerUrl>().unwrap().ingest().await.unwrap();
    let mut replies = client.stream_reports(ReceiverStream::new(receiver)).await.unwrap().into_inner();
    let mut notices = String::new();
    loop {
        let reply = replies.message().await.unwrap().unwrap();
        notices.extend(reply.notices);
        if reply.acknowledged == [v1::SequenceRange { first: 0, last: 0 }] {
            return notices;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_bad_node_is_told_why_and_tracking_goes_on() {
    let site = Site::new(60, &[SQUARE, WALKER]);
    let listed = std::fs::read_to_string(site.path("nodes.csv")).unwrap();
    site.write("nodes.csv", &format!("{listed}blind,15,0,1,\nnan,15,30,1,0\nfuture,0,15,1,0\nnever,30,15,1,0\n"));
    let server = site.serve();
    let _nodes = site.play(4, &server.address, soon());
    for (node, time, azimuth_deg, words) in [
        ("stray", Time::ZERO, 0.0, "not in the nodes file"),
        ("blind", now(), 0.0, "no heading"),
        ("nan", now(), f64::NAN, "azimuth_deg is NaN"),
        ("future", now().plus_seconds(3600.0), 0.0, "s in the future"),
        ("never", Time::from_nanos(i64::MIN), 0.0, "impossible time"),
    ] {
        let told = notices(&server.address, node, time, azimuth_deg).await;
        assert!(told.contains(words), "{told}");
        server.problem(node, words);
    }
    server.track_after(now());
}

#[test]
fn a_second_node_of_one_name_is_refused_until_the_first_has_gone() {
    let site = Site::new(60, &[SQUARE]);
    let server = site.serve();
    let first = site.play(1, &server.address, now()).remove(0);
    first.log.after("connected to");
    let second = site.play(1, &server.address, now()).remove(0);
    second.log.after("another node named 'n1' is already connected");
    drop(first);
    second.log.after("connected to");
}
