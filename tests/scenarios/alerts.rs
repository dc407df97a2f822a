//! From a sound to a person: rules, their editing, delivery and resuming.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tyto_common::program::now;
use tyto_common::report::{Content, Direction, Label, Onset, Sound};
use tyto_common::time::Time;

use crate::process::{PATIENCE, Process};
use crate::site::{SQUARE, Server, Site, free_address, number};
use crate::talker::Talker;

const LABELLED: &str = "audio = false\nobservations = { labels = true, false_bearings = 0 }\n";
const SCREAM: &str =
    "source = [{ sound = 'voice', label = 'scream', position_m = [10, 20], start_s = 1, end_s = 4 }]\n";
/// Nodes that come and go would add alerts of their own.
const NO_DEAF: &str = "[[rule]]\nname = 'node gone deaf'\nenabled = false\n";

/// Takes POSTs at an address, and gives each one's head and body. It answers the first `failures` with an error.
fn receiver(address: &str, failures: usize) -> mpsc::Receiver<(String, String)> {
    let (listener, (sender, posts)) = (TcpListener::bind(address).unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        for (count, stream) in listener.incoming().flatten().enumerate() {
            let mut reader = BufReader::new(&stream);
            let head =
                Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
            let Some(length) = head.iter().find_map(|line| line.strip_prefix("content-length: ")) else { continue };
            let mut body = String::new();
            let _ = reader.take(length.parse().unwrap()).read_to_string(&mut body);
            let status = if count < failures { "503 Busy" } else { "204 No Content" };
            let _ = write!(&stream, "HTTP/1.1 {status}\r\ncontent-length: 0\r\n\r\n");
            if count >= failures && sender.send((head.join("\n"), body)).is_err() {
                return;
            }
        }
    });
    posts
}

fn next_json(posts: &mpsc::Receiver<(String, String)>) -> Value {
    posts.recv_timeout(PATIENCE).unwrap().1.parse().unwrap()
}

fn serve(site: &Site, address: &str) -> Server {
    site.serve_with(&format!("--config server.toml --listen {address} --http 127.0.0.1:0 --data data"))
}

fn site_with(config: &str, parts: &[&str]) -> (Site, String) {
    let site = Site::new(5, &[&[LABELLED, SQUARE], parts].concat());
    site.write("server.toml", config);
    (site, free_address())
}

/// An onset, and then its label.
fn hear(talker: &Talker, label: &str, time: Time) {
    let (sound, labels) = (time.nanos().unsigned_abs(), vec![Label { name: label.into(), confidence: 0.9 }]);
    let (direction, heard) = (Some(Direction::default()), Sound { id: Some(sound), ..Sound::default() });
    talker.say(time, |_| Content::Onset(Box::new(Onset { direction, sound: heard, ..Onset::default() })));
    talker.say(time.plus_seconds(0.5), |_| Content::Labels { sound, labels });
}

fn alert(server: &Server, passes: impl Fn(&Value) -> bool) -> Value {
    server.watch.output.object(|line| line["type"] == "alert" && passes(line))
}

/// Waits for the answer to a GET to hold these words, and gives it.
fn awaited(server: &Server, path: &str, words: &str) -> String {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let (_, text) = server.call("GET", path, "");
        if text.contains(words) {
            return text;
        }
        assert!(Instant::now() < deadline, "no {words} in {text}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn a_scream_is_one_alert_that_reaches_a_webhook_and_a_phone_and_no_secret_shows() {
    let [hook, ntfy] = [free_address(), free_address()];
    let (posts, phone) = (receiver(&hook, 2), receiver(&ntfy, 0));
    let config = format!(
        "timezone = 'UTC'\n{NO_DEAF}[[webhook]]\nurl = 'http://{hook}/SECRET'\nheaders = {{ X-Key = 'SECRET' }}\n\
         [[webhook]]\npreset = 'ntfy'\nurl = 'http://{ntfy}/SECRET'\n"
    );
    let (site, address) = site_with(&config, &[SCREAM]);
    let server = serve(&site, &address);
    site.start(&format!("sim load . --server {address}")).succeeds();
    let placed = alert(&server, |alert| !alert["x_m"].is_null() && alert["evidence"].as_array().unwrap().len() == 4);
    assert!((number(&placed, "x_m") - 10.0).hypot(number(&placed, "y_m") - 20.0) < 3.0, "{placed}");
    assert!(server.watch.output.objects("alert").iter().all(|alert| alert["alert"] == placed["alert"]));

    let (head, body) = posts.recv_timeout(PATIENCE).unwrap();
    assert!(head.starts_with("POST /SECRET ") && head.contains("x-key: SECRET"), "{head}");
    assert_eq!(body.parse::<Value>().unwrap()["alert"], placed["alert"]);
    let (head, body) = phone.recv_timeout(PATIENCE).unwrap();
    assert!(head.contains("priority: high") && body.starts_with("scream, ") && body.ends_with(" UTC"), "{head}{body}");
    // The test comes next, so no revision was sent.
    assert_eq!(server.call("POST", "/api/deliveries/webhook/test", "{}").0, 200);
    assert_eq!(next_json(&posts)["rule"], "test");

    let metrics = awaited(&server, "/metrics", "tyto_deliveries_total{delivery=\"webhook\"} 1");
    assert!(metrics.contains("tyto_alerts_total{rule=\"scream\"} 1"), "{metrics}");
    let Server { serve, .. } = server;
    let log = serve.log.clone();
    drop(serve);
    assert!(log.all().contains("it answers 503") && !(log.all() + &metrics).contains("SECRET"));
}

#[test]
fn a_mistake_in_the_configuration_is_named_without_its_secret() {
    let (site, _) = site_with("", &[]);
    for (config, words) in [
        ("[[webhook]]\nurl = 'https://example.org/SECRET", "line 2"),
        ("[[webhook]]\nurl = 'example.org/SECRET'", "[[webhook]] number 1: its url"),
        ("[[webhook]]\nurl = 'https://example.org'\nheaders = 'Authorization: SECRET'", "expected a map"),
        ("[[mqtt]]\nhost = 'example.org'\npasword = 'SECRET'", "unknown field `pasword`"),
        ("[[rule]]\nname = 'night'\nhours = 'night'", "such as 22:00-06:00"),
    ] {
        site.write("server.toml", config);
        let log = site.start("fusion serve --config server.toml --nodes nodes.csv --listen 127.0.0.1:0").fails();
        assert!(log.contains("server.toml") && log.contains(words) && !log.contains("SECRET"), "{log}");
    }
    site.write("server.toml", "[[webhook]]\nurl = 'https://example.org/SECRET");
    for command in ["members", "export"] {
        let log = site.start(&format!("fusion {command} --config server.toml")).fails();
        assert!(log.contains("line 2") && !log.contains("SECRET"), "{log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rules_zones_and_states_are_edited_and_outlast_a_restart() {
    let (site, address) = site_with(NO_DEAF, &[]);
    let (server, talker) = (serve(&site, &address), Talker::new(&address, "n1"));
    hear(&talker, "dog", now());
    awaited(&server, "/api/silenced", "no rule asks for the label 'dog'");

    let zones =
        json!([{"name": "<yard>", "points_m": [[-9.0, -9.0], [9.0, -9.0], [9.0, 9.0], [-9.0, 9.0]]}]).to_string();
    assert_eq!(server.call("PUT", "/api/zones", &zones).0, 200);
    let mut rules: Vec<Value> = serde_json::from_str(&server.call("GET", "/api/rules", "").1).unwrap();
    rules.push(json!({"name": "a \"dog\"", "labels": ["Dog", "drone"], "zone": "<yard>"}));
    let (status, warnings) = server.call("PUT", "/api/rules", &json!(rules).to_string());
    assert!(status == 200 && warnings.contains("'drone'"), "{warnings}");
    for (path, words) in [("/api/zones", "still uses the zone"), ("/api/rules", "set in the configuration file")] {
        let (status, cause) = server.call("PUT", path, "[]");
        assert!(status == 400 && cause.contains(words), "{cause}");
    }

    hear(&talker, "dog", now());
    let id = alert(&server, |alert| alert["zone"] == "<yard>" && alert["node"] == "n1")["alert"].clone();
    awaited(&server, "/metrics", r#"tyto_alerts_total{rule="a \"dog\""} 1"#);
    assert_eq!(server.call("POST", &format!("/api/alerts/{id}/state"), r#"{"state": "false"}"#).0, 200);
    assert_eq!(server.call("POST", "/api/alerts/7/state", r#"{"state": "false"}"#).0, 404);
    drop(server);
    let server = serve(&site, &address);
    assert_eq!(alert(&server, |alert| alert["alert"] == id)["state"], "false");
    assert_eq!(server.call("GET", "/api/zones", "").1, zones);
    hear(&talker, "dog", now().plus_seconds(-600.0));
    assert!(alert(&server, |alert| alert["late"] == true)["alert"].as_u64() > id.as_u64());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_goes_deaf_alerts_and_its_return_is_told_after_a_restart() {
    let (site, address) =
        site_with("[[rule]]\nname = 'node gone deaf'\nlabels = ['deaf node']\nmin_duration_s = 1", &[]);
    let (server, talker) = (serve(&site, &address), Talker::new(&address, "n2"));
    talker.say(now(), |_| Content::Offline);
    let id = alert(&server, |alert| alert["message"] == "node n2 is not listening")["alert"].clone();
    drop((server, talker));
    let server = serve(&site, &address);
    let _load = site.start(&format!("sim load . --server {address}"));
    alert(&server, |alert| alert["alert"] == id && alert["ongoing"] == false);
}

#[tokio::test(flavor = "multi_thread")]
async fn twenty_kills_lose_no_alert_for_the_store_a_client_or_a_webhook_that_was_down() {
    let hook = free_address();
    let (site, address) = site_with(&format!("{NO_DEAF}[[webhook]]\nurl = 'http://{hook}'"), &[]);
    let (talker, mut announced) = (Talker::new(&address, "stray"), BTreeSet::new());
    let ids =
        |watch: &Process| Vec::from_iter(watch.output.objects("alert").iter().filter_map(|it| it["alert"].as_u64()));
    let resume = || site.start(&format!("fusion watch --server {address} --cursor cursor.json"));
    site.write("cursor.json", "[0, 0]");
    let (mut resumed, mut time) = (BTreeSet::new(), now().plus_seconds(-80_000.0));
    for kill in 0..20 {
        let (server, began) = (serve(&site, &address), time);
        let client = (kill % 7 == 3).then(resume);
        // Each is far enough from the last to be an incident of its own.
        let mut scream = || {
            time = time.plus_seconds(60.0);
            hear(&talker, "scream", time);
        };
        scream();
        alert(&server, |alert| number(alert, "time_s") > began.seconds() + 30.0);
        for _ in 0..kill * 7 % 23 {
            scream();
            tokio::time::sleep(Duration::from_millis(13)).await;
        }
        drop(server.serve);
        server.watch.output.all();
        announced.extend(ids(&server.watch));
        resumed.extend(client.iter().inspect(|client| drop(client.output.all())).flat_map(ids));
    }
    let (server, posts) = (serve(&site, &address), receiver(&hook, 0));
    let stored = site.start("fusion export --data data alerts").succeeds();
    let stored = BTreeSet::from_iter(stored.lines().skip(1).map(|row| row.split(',').nth(1).unwrap().parse().unwrap()));
    assert!(announced.len() >= 20 && stored.is_superset(&announced));
    let (client, mut posted) = (resume(), BTreeSet::new());
    for id in stored.difference(&resumed) {
        client.output.object(|line| line["alert"] == *id);
    }
    while !posted.is_superset(&stored) {
        assert!(posted.insert(next_json(&posts)["alert"].as_u64().unwrap()));
    }
    awaited(&server, "/api/deliveries", r#""waiting":0"#);
}

#[test]
fn a_client_resumes_events_across_a_restart() {
    let (site, address) = site_with("", &["bang = [{ position_m = [10, 20], times_s = [1] }]\n"]);
    let resume = || site.start(&format!("fusion watch --server {address} --cursor cursor.json"));
    let (server, client) = (serve(&site, &address), resume());
    while !site.path("cursor.json").exists() {
        client.output.object(|line| line["type"] == "node");
    }
    drop(client);
    site.start(&format!("sim load . --server {address}")).succeeds();
    let id = server.watch.output.object(|line| line["type"] == "event")["event"].clone();
    awaited(&server, "/api/history/events", id.as_str().unwrap());
    drop(server);
    let _server = serve(&site, &address);
    resume().output.object(|line| line["type"] == "event" && line["event"] == id);
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn with_a_full_disk_alerts_go_out_and_are_stored_once_there_is_room() {
    let hook = free_address();
    let (site, address) = site_with(&format!("{NO_DEAF}[[webhook]]\nurl = 'http://{hook}'"), &[]);
    let (server, posts) =
        (site.serve_on_small_disk(&format!("--config server.toml --listen {address}")), receiver(&hook, 0));
    server.set_disk_full(true);
    let talker = Talker::new(&address, "n1");
    hear(&talker, "glass", now());
    let id = next_json(&posts)["alert"].clone();
    server.notices(|notices| notices.contains("Alerts go on, but are not being saved"));
    assert_eq!(server.call("POST", &format!("/api/alerts/{id}/state"), r#"{"state": "acknowledged"}"#).0, 200);
    alert(&server, |alert| alert["state"] == "acknowledged");

    server.set_disk_full(false);
    server.notices(|notices| !notices.contains("not being saved"));
    drop(server);
    let server = serve(&site, &address);
    assert_eq!(alert(&server, |alert| alert["alert"] == id)["state"], "acknowledged");
    assert!(server.call("GET", "/api/deliveries", "").1.contains(r#""waiting":0,"delivered":0"#));
}

#[test]
#[ignore = "needs mosquitto and mosquitto_sub"]
fn a_scream_reaches_a_broker_that_was_down_over_a_restart_and_home_assistant_is_told_where() {
    let broker = free_address();
    let port = broker.rsplit(':').next().unwrap();
    let (site, address) = site_with(&format!("{NO_DEAF}[[mqtt]]\nhost = '127.0.0.1'\nport = {port}"), &[SCREAM]);
    let server = serve(&site, &address);
    site.start(&format!("sim load . --server {address}")).succeeds();
    let id = alert(&server, |_| true)["alert"].clone();
    assert_eq!(server.call("POST", "/api/deliveries/mqtt/test", "{}").0, 502);
    drop(server);

    let broker = Process::start(Command::new("mosquitto").args(["-v", "-p", port]));
    broker.log.after(" running");
    let client = Process::start(Command::new("mosquitto_sub").args(["-h", "127.0.0.1", "-p", port, "-v", "-t", "#"]));
    broker.log.after("Sending SUBACK");
    let server = serve(&site, &address);
    let message = |topic: &str| client.output.after(&format!("{topic} ")).parse::<Value>().unwrap();
    let config = message("homeassistant/event/tyto/alert/config");
    let event = message(config["state_topic"].as_str().unwrap());
    assert!(event["alert"] == id && config["event_types"].as_array().unwrap().contains(&event["event_type"]));
    let sensor = message("homeassistant/sensor/tyto/latest/config");
    assert_eq!(message(sensor["state_topic"].as_str().unwrap()), event);
    client.output.after(&format!("{} online", config["availability_topic"].as_str().unwrap()));
    drop(server);
    client.output.after("tyto/status offline");
}
