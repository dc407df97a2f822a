//! Sound in, live tracks and events out.

use serde_json::Value;
use tyto_common::program::now;

use crate::site::{SQUARE, Site, WALKER, free_address, number, soon};

#[test]
fn two_nodes_are_enough_to_track_a_source() {
    let nodes = "node = [{ position_m = [0, 0] }, { position_m = [30, 0] }]\n";
    let (_, score) = Site::new(12, &[nodes, WALKER]).run(2);
    assert!(number(&score, "missed_share") < 0.35 && number(&score, "rmse_m") < 1.5, "{score}");
    assert_eq!(score["false_tracks"], 0.0, "{score}");
}

#[test]
fn two_sources_that_cross_keep_their_tracks() {
    let other = "[[source]]\nsound = 'noise'\npath_m = [[22, 26], [12, 2]]\nspeed_mps = 1.5\n";
    let (_, score) = Site::new(16, &[SQUARE, WALKER, other]).run(4);
    assert!(number(&score, "gospa_per_source_m") < 2.0 && score["switches"] == 0, "{score}");
}

#[test]
fn silence_gives_no_track_and_no_event() {
    let (server, _) = Site::new(8, &[SQUARE, "noise = { wind_db = 60 }"]).run(4);
    let lines = &server.watch.output;
    assert!(lines.objects("node").iter().filter(|line| line["status"] == "listening").count() >= 4);
    assert_eq!([lines.objects("track"), lines.objects("event")].concat(), [] as [Value; 0]);
}

#[test]
fn a_track_outlives_a_node_and_ends_after_the_last() {
    let site = Site::new(60, &[SQUARE, WALKER]);
    let server = site.serve();
    let mut nodes = site.play(4, &server.address, soon());
    let id = server.track_after(now())["track"].clone();

    let (_, died) = (drop(nodes.pop()), now());
    let is_gone = |line: &Value| line["status"] == "offline" && number(line, "time_s") > died.seconds() - 1.0;
    server.watch.output.object(|line| line["node"] == "n4" && is_gone(line));
    assert_eq!(server.track_after(died.plus_seconds(4.0))["track"], id);

    drop(nodes);
    let last = server.watch.output.object(|line| line["status"] == "ended" && line["track"] == id);
    assert!(last.get("x_m").is_none(), "{last}");
}

#[test]
fn nodes_wait_for_a_late_server_and_come_back_to_a_restarted_one() {
    let (site, address) = (Site::new(60, &[SQUARE, WALKER]), free_address());
    let nodes = site.play(4, &address, now());
    nodes.iter().for_each(|node| drop(node.log.after("no link")));
    let first_id = || site.serve_with(&format!("--listen {address}")).track_after(now())["track"].as_u64().unwrap();
    let (before, after) = (first_id(), first_id());
    assert!(after > before, "{before} {after}");
}

#[test]
fn a_recording_that_ended_long_ago_is_still_delivered() {
    let (site, address) = (Site::new(30, &[SQUARE, WALKER]), free_address());
    let node = site.play(1, &address, now().plus_seconds(-100.0)).remove(0);
    node.log.after("no link");
    let server = site.serve_with(&format!("--listen {address}"));
    node.succeeds();
    server.serve.log.after("too late for tracking");
}

#[test]
fn a_bang_is_placed_in_air_that_changed_while_the_server_ran() {
    let scene = "air = { temperature_c = -10 }\nbang = [{ position_m = [7, 19], times_s = [3] }]\n";
    let site = Site::new(6, &[SQUARE, scene]);
    site.write("weather.toml", "temperature_c = 35");
    let server = site.serve_with("--listen 127.0.0.1:0 --weather weather.toml");
    site.write("weather.toml", "temperature_c = -10\nwind_mps = [0, 0]");
    server.serve.log.after("325.2 m/s");
    let start = soon();
    site.play(4, &server.address, start).into_iter().for_each(|node| drop(node.succeeds()));

    let event = server.watch.output.object(|line| line["type"] == "event" && line["nodes"] == 4);
    let error_m = (number(&event, "x_m") - 7.0).hypot(number(&event, "y_m") - 19.0);
    assert!(error_m < 0.2 && (number(&event, "time_s") - start.seconds() - 3.0).abs() < 0.002, "{event}");
    assert!(server.watch.output.objects("event").iter().all(|line| line["event"] == event["event"]));
    assert!(server.watch.output.objects("track").is_empty());
}

#[test]
fn load_has_every_report_acknowledged() {
    let site = Site::new(5, &["audio = false\ngrid = { nodes = 25, spacing_m = 100 }\n", WALKER]);
    let server = site.serve();
    let result: Value = site.start(&format!("sim load . --server {}", server.address)).succeeds().parse().unwrap();
    assert!(number(&result, "sent") >= 25.0 * 24.0 && result["sent"] == result["acknowledged"], "{result}");
    assert!(number(&result, "p99_latency_s") > 0.0);
    assert!(!server.watch.output.objects("track").is_empty());
}

#[test]
fn the_demo_ends_with_its_error() {
    let output = Site::new(1, &[SQUARE]).start("sim demo --headless --seconds 10").succeeds();
    let gospa_m: f64 = output.lines().last().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    assert!(gospa_m < 3.0, "{output}");
}
