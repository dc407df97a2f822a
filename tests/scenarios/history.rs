//! What the server stores, and what can be had back.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tyto_common::angle::Azimuth;
use tyto_common::observations::read_reports;
use tyto_common::program::now;
use tyto_common::report::{Bearing, Content, Label, Onset, Report, Sound};
use tyto_common::time::Time;
use tyto_proto::v1;

use crate::site::{SQUARE, Server, Site, WALKER, call, free_address, number, soon};
use crate::talker::Talker;

const NO_AUDIO: &str = "audio = false\n";

fn serve_at(site: &Site, address: &str) -> Server {
    site.serve_with(&format!("--listen {address} --http 127.0.0.1:0 --data data"))
}

fn export(site: &Site, words: &str) -> String {
    site.start(&format!("fusion export --data data {words}")).succeeds()
}

fn reports_in(site: &Site, file: &str) -> Vec<Report> {
    read_reports(&[site.path(file)], |error| panic!("{error}")).unwrap()
}

fn stored_reports(site: &Site) -> Vec<Report> {
    export(site, "--out export.csv");
    reports_in(site, "export.csv")
}

fn numbered(id: u64) -> Content {
    Content::Bearings(vec![Bearing { sound: Sound { id: Some(id), ..Sound::default() }, ..Bearing::default() }])
}

/// The numbers of a node's [`numbered`] reports, in order.
fn numbers_of(reports: &[Report], node: &str) -> Vec<u64> {
    let bearings = reports.iter().filter(|report| *report.node == *node).flat_map(|report| match &report.content {
        Content::Bearings(all) => &all[..],
        _ => &[],
    });
    let mut numbers: Vec<_> = bearings.filter_map(|bearing| bearing.sound.id).collect();
    numbers.sort_unstable();
    numbers
}

fn json_at(url: &str) -> Value {
    let (status, text) = call("GET", url, "");
    assert_eq!(status, 200, "{text}");
    text.parse().unwrap()
}

/// Every row of a query, page by page.
fn rows(console: &str, query: &str) -> Vec<Value> {
    let (mut rows, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(at) = cursor {
        let page = json_at(&format!("{console}/api/history/{query}&cursor={at}"));
        rows.extend(page["rows"].as_array().unwrap().iter().cloned());
        cursor = page["next"].as_str().map(Into::into);
    }
    rows
}

async fn until(time: Time) {
    tokio::time::sleep(time.since(now())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn twenty_kills_lose_nothing_that_was_acknowledged_and_double_nothing() {
    let (site, address) = (Site::new(1, &[NO_AUDIO, SQUARE]), free_address());
    let talkers = [("n1", Talker::new(&address, "n1")), ("n2", Talker::new(&address, "n2").hanging_up())];
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    for _ in 0..20 {
        let server = serve_at(&site, &address);
        for _ in 0..random.random_range(1..150) {
            talkers.iter().for_each(|(_, talker)| talker.say(now(), numbered));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        drop(server.serve);
        let stored = stored_reports(&site);
        for (node, talker) in &talkers {
            let numbers = BTreeSet::from_iter(numbers_of(&stored, node));
            assert!(numbers.is_superset(&talker.acknowledged().into_iter().collect()), "{node}");
        }
    }
    let server = serve_at(&site, &address);
    for (node, talker) in &talkers {
        talker.delivered().await;
        // A file's reader would merge a report with its double.
        let mut stored = rows(&server.console, "observations?limit=700");
        stored.retain(|row| row["node"] == *node && row["kind"] == "bearing");
        assert_eq!(Vec::from_iter(stored.iter().map(|row| row["sound"].as_u64().unwrap())), talker.acknowledged());
    }
}

/// Plays the scene from `start`. One node's reports come late, and another is cut off for a while.
async fn play_badly(reports: Vec<Report>, address: String, start: Time) {
    let talkers = ["n1", "n2", "n3", "n4"].map(|node| (node, Talker::new(&address, node)));
    let sent = |Report { node, time, .. }: &Report| match (&**node, time.seconds()) {
        ("n2", time_s) => time_s + 0.9,
        ("n3", 3.0..7.0) => 7.0,
        (_, time_s) => time_s,
    };
    let silence = (0..70).flat_map(|step| {
        let (time, content) = (Time::from_seconds(0.013 + 0.2 * f64::from(step)), Content::Bearings(Vec::new()));
        ["n3", "n4"].map(|node| Report { node: node.into(), time, content: content.clone() })
    });
    let is_heard = |report: &Report| &*report.node != "n4" || !(4.0..6.0).contains(&report.time.seconds());
    let mut reports: Vec<_> = reports.into_iter().filter(is_heard).chain(silence).collect();
    reports.sort_by(|a, b| sent(a).total_cmp(&sent(b)));
    for report in reports {
        until(start.plus_seconds(sent(&report))).await;
        let (_, talker) = talkers.iter().find(|(node, _)| **node == *report.node).unwrap();
        talker.say(start.plus_seconds(report.time.seconds()), |_| report.content);
    }
    for (_, talker) in &talkers {
        talker.delivered().await;
    }
}

/// Each row's time, id, position, velocity and covariance, as they are written.
fn track_rows(table: &str) -> Vec<Vec<&str>> {
    table.lines().skip(1).map(|row| row.split(',').take(12).collect()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_of_an_export_gives_the_live_tracks_through_outages_edits_and_a_restart() {
    let (site, address) = (Site::new(14, &[NO_AUDIO, SQUARE, WALKER]), free_address());
    let (first, start) = (serve_at(&site, &address), soon());
    let playing = tokio::spawn(play_badly(reports_in(&site, "observations.csv"), address.clone(), start));
    first.track_after(start.plus_seconds(4.0));
    let edit = r#"[{"node": "n1", "z_m": 2.5, "gain_db": 1.7, "clock_offset_s": 0.03}]"#;
    assert_eq!(first.call("PUT", "/api/site/nodes", edit).0, 200);
    let mut client = v1::fusion_client::FusionClient::connect(format!("http://{address}")).await.unwrap();
    client.set_weather(v1::Weather { temperature_c: Some(-3.0), ..Default::default() }).await.unwrap();
    let watched = first.track_after(start.plus_seconds(5.0));
    until(start.plus_seconds(8.5)).await;
    drop(first);
    let second = serve_at(&site, &address);
    playing.await.unwrap();

    // The server is still running.
    let live = export(&site, "tracks");
    export(&site, "--out export.csv");
    let replayed = site.start("fusion replay export.csv").succeeds();
    let (live, mut replayed) = (track_rows(&live), track_rows(&replayed));
    // Each run's last steps may have been taken and not yet stored.
    let time = |row: &[&str]| row[0].parse::<Time>().unwrap();
    let last_of = |id: &str| live.iter().filter(|row| row[1] == id).map(|row| time(row)).max();
    let stored_times = BTreeSet::from_iter(live.iter().map(|row| time(row)));
    replayed.retain(|row| stored_times.contains(&time(row)) || last_of(row[1]) > Some(time(row)));
    assert_eq!(live, replayed);
    let is_watched = |row: &&Vec<&str>| {
        time(row).seconds() == number(&watched, "time_s") && row[1].parse().ok() == watched["track"].as_u64()
    };
    assert_eq!(live.iter().find(is_watched).unwrap()[2].parse(), Ok(number(&watched, "x_m")));
    assert_eq!(rows(&second.console, "tracks?limit=7")[0]["x_m"], live[0][2].parse::<f64>().unwrap());

    // What came too late for the tracker is in the history all the same.
    let of_outage = |reports: Vec<Report>, start: Time| {
        let is_then =
            |report: &&Report| &*report.node == "n3" && (3.01..6.99).contains(&report.time.seconds_since(start));
        reports
            .iter()
            .filter(is_then)
            .filter(|it| matches!(&it.content, Content::Bearings(all) if !all.is_empty()))
            .count()
    };
    let sent = of_outage(reports_in(&site, "observations.csv"), Time::ZERO);
    assert!(sent > 5 && of_outage(reports_in(&site, "export.csv"), start) == sent);
    let overruled = site.start("fusion replay --nodes nodes.csv export.csv");
    overruled.log.after("leave out --nodes");
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn while_the_disk_takes_nothing_tracking_goes_on_and_nothing_is_acknowledged_or_lost() {
    let site = Site::new(80, &[NO_AUDIO, SQUARE, "[[source]]\npath_m = [[8, 12], [24, 18]]\nspeed_mps = 0.2\n"]);
    let server = site.serve_on_small_disk("--listen 127.0.0.1:0");
    server.set_disk_full(true);
    let talker = Talker::new(&server.address, "stray");
    talker.say(now(), numbered);
    let _load = site.start(&format!("sim load . --server {}", server.address));
    server.notices(|notices| notices.contains("The history cannot be written"));
    let track = server.track_after(now().plus_seconds(3.0));
    assert!(talker.acknowledged().is_empty());

    server.set_disk_full(false);
    server.notices(|notices| !notices.contains("history"));
    talker.delivered().await;
    assert_eq!(numbers_of(&stored_reports(&site), "stray"), [0]);
    assert!(rows(&server.console, "tracks?limit=0").contains(&track));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_site_is_set_up_with_no_nodes_file_and_its_names_stay_text() {
    const NAMES: [&str; 4] = ["'); DROP TABLE events;--", "=SUM(A1,\"x\")", "@<b>/é", "+plain"];
    const LABEL: &str = "=cmd|' /C calc'!A0";
    let site = Site::new(1, &[NO_AUDIO, SQUARE]);
    let serve = || site.start("fusion serve --listen 127.0.0.1:0 --http 127.0.0.1:0 --data data");
    let process = serve();
    let address = process.log.after("gRPC on ");
    let talkers = NAMES.map(|node| Talker::new(&address, node));
    let server = site.watching(process);
    server.watch.output.object(|line| line["node"] == NAMES[0] && line["x_m"].is_null());

    let places = NAMES.iter().zip([[0, 0], [30, 0], [30, 30], [0, 30]]);
    let edits: Value = places.map(|(node, [x_m, y_m])| json!({"node": node, "x_m": x_m, "y_m": y_m})).collect();
    assert_eq!(server.call("PUT", "/api/site/nodes", &edits.to_string()).0, 200);
    let placed = server.watch.output.object(|line| line["node"] == NAMES[1] && line["x_m"] == 30.0);
    let refusal = server.call("POST", "/api/calibrate", r#"{"minutes": 5}"#);
    assert!(refusal.0 == 422 && refusal.1.starts_with("no sound was heard by three nodes"), "{refusal:?}");
    // The locator has the site two steps after the board, and each edit is posted with a step.
    let mut step = placed;
    for z_m in [1.0, 2.0, 0.5] {
        server.call("PUT", "/api/site/nodes", &json!([{"node": NAMES[3], "z_m": z_m}]).to_string());
        step = server.watch.output.object(|line| line["node"] == NAMES[3] && line["z_m"] == z_m);
    }
    let time = Time::from_seconds(number(&step, "time_s") + 1.0);
    let sound = Sound { label: Some(Label { name: LABEL.into(), confidence: 1.0 }), ..Sound::default() };
    let onset = Content::Onset(Box::new(Onset { sound, event: Some("-shot".into()), ..Onset::default() }));
    talkers.iter().for_each(|talker| talker.say(time, |_| onset.clone()));
    server.watch.output.object(|line| line["event"] == "-shot");
    talkers[0].say(now(), |_| Content::Bearings(vec![Bearing::default()]));
    talkers[0].delivered().await;

    let events = rows(&server.console, "events?limit=1");
    assert!(events.len() == 1 && events[0]["label"] == LABEL, "{events:?}");
    let stored = stored_reports(&site).into_iter().filter(|report| report.content == onset);
    assert_eq!(BTreeSet::from_iter(stored.map(|report| report.node.to_string())), NAMES.map(String::from).into());
    for table in ["observations", "events", "nodes"] {
        let text = export(&site, table);
        let cells = text.split(['\n', ',']).map(|cell| cell.trim_start_matches('"'));
        let is_formula = |cell: &&str| cell.starts_with(['=', '+', '-', '@']) && cell.parse::<f64>().is_err();
        assert_eq!(Vec::from_iter(cells.filter(is_formula)), [""; 0], "{table}");
    }

    assert_eq!(server.call("DELETE", "/api/site/nodes/%40%3Cb%3E%2F%C3%A9", "").0, 200);
    assert_eq!(server.call("DELETE", "/api/site/nodes/other", "").0, 404);
    drop(server);
    let again = serve();
    let stored = json_at(&format!("{}/api/site", again.log.after("the console is at ")));
    let names = stored["nodes"].as_array().unwrap().iter().map(|node| node["node"].as_str().unwrap());
    assert_eq!(Vec::from_iter(names), [NAMES[0], NAMES[1], NAMES[3]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_period_is_queried_and_exported_and_mistakes_are_named() {
    let site = Site::new(1, &[NO_AUDIO, SQUARE]);
    site.write("nodes.csv", "node,lat,lon,heading\na,60,10,0\nb,60.001,10,0\nc,60,10.002,0\n");
    let server = serve_at(&site, "127.0.0.1:0");
    let (talkers, time) = (["a", "b", "c"].map(|node| Talker::new(&server.address, node)), soon());
    talkers.iter().for_each(|it| {
        it.say(time, |_| Content::Onset(Box::new(Onset { event: Some("e".into()), ..Onset::default() })))
    });
    server.watch.output.object(|line| line["event"] == "e");
    // A backlog of silence, with one sound in it.
    for step in 0..500 {
        let mut bearing = Bearing::default();
        bearing.direction.azimuth = Azimuth::from_degrees(12.5);
        let content = Content::Bearings(Vec::from_iter((step == 100).then_some(bearing)));
        talkers[0].say(Time::from_nanos(1_000_000_000_000 + step * 200_000_000), |_| content);
    }
    talkers[0].delivered().await;

    let mut client = v1::history_client::HistoryClient::connect(format!("http://{}", server.address)).await.unwrap();
    let table = v1::Table::Observations.into();
    let page = client.query(v1::QueryRequest { table, to_ns: Some(2_000_000_000_000), ..Default::default() }).await;
    let times = page.unwrap().into_inner().observations.into_iter().map(|observation| observation.time().seconds());
    assert_eq!(Vec::from_iter(times), [1000.0, 1020.0, 1060.0]);
    let period = export(&site, "--from 1010 --to 1970-01-01T00:17:10");
    let period = Vec::from_iter(period.lines().skip(1).map(|row| row.split(",,").next().unwrap()));
    assert_eq!(period, ["1010.000,a,listening", "1020.000,a,bearing,12.5"]);
    export(&site, "events --out events.geojson");
    let map: Value = std::fs::read_to_string(site.path("events.geojson")).unwrap().parse().unwrap();
    assert!((map["features"][0]["geometry"]["coordinates"][0].as_f64().unwrap() - 10.001).abs() < 1e-3, "{map}");
    let date = map["features"][0]["properties"]["time"].as_str().unwrap().parse::<Time>().unwrap();
    assert!((date.seconds() - map["features"][0]["properties"]["time_s"].as_f64().unwrap()).abs() < 1e-3, "{map}");

    for (query, words) in [
        ("events;--", "the table is none of"),
        ("events?from_s=soon", "from_s 'soon'"),
        ("events?from_s=2&to_s=1", "ends before it begins"),
        ("events?cursor=1%20OR%201", "not one that the server gave"),
    ] {
        let (status, text) = server.call("GET", &format!("/api/history/{query}"), "");
        assert!(status == 400 && text.contains(words), "{status} {text}");
    }
    for (words, expected) in [
        ("export --data nowhere", "give the server's --data"),
        ("export --data data --out data/history.sqlite", "is not overwritten"),
        ("export --data data --out reports.geojson", "only tracks, events and alerts"),
        ("serve --keep-days 0", "cannot be kept for 0 days"),
    ] {
        let log = site.start(&format!("fusion {words}")).fails();
        assert!(log.contains(expected), "{log}");
    }
}
