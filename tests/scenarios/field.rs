//! A node on a pole: outages, restarts, wrong clocks, bad boards, and what leaves it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;
use tyto_audio::{AudioFile, AudioWriter, Encoding};
use tyto_common::observations::read_reports;
use tyto_common::program::now;
use tyto_common::report::Content;
use tyto_common::time::Time;

use crate::process::{PATIENCE, Process, tyto};
use crate::site::{SQUARE, Server, Site, browser, free_address, number, soon};

pub(crate) const ONE_NODE: &str = "node = [{ position_m = [0, 0], heading_deg = 90 }]\n";
/// At 45 degrees from it.
pub(crate) const NORTH_EAST: &str = "source = [{ position_m = [10, 10] }]\n";
const ANY_SOUND: &str = "[[rule]]\nname = 'any sound'\n[[rule]]\nname = 'node gone deaf'\nenabled = false\n";

fn serve(site: &Site, address: &str, words: &str) -> Server {
    site.write("server.toml", ANY_SOUND);
    site.serve_with(&format!("--config server.toml --listen {address} --http 127.0.0.1:0 --data data {words}"))
}

/// Rewrites a recording frame by frame, under another name.
fn remix(site: &Site, name: &str, channels: usize, mut mix: impl FnMut(&[f32]) -> Vec<f32>) {
    let mut audio = AudioFile::open(&site.path("n1.wav")).unwrap();
    let samples = Vec::from_iter(audio.read_to_end().unwrap().chunks(audio.channels()).flat_map(&mut mix));
    let file = std::io::BufWriter::new(std::fs::File::create(site.path(name)).unwrap());
    let mut writer = AudioWriter::new(file, Encoding::WavFloat, audio.rate_hz(), channels).unwrap();
    writer.write(&samples).unwrap();
    writer.finish().unwrap();
}

/// The times of the reports that hold a sound, in order.
fn sound_times(site: &Site, file: &str) -> Vec<i64> {
    let reports = read_reports(&[site.path(file)], |error| panic!("{error}")).unwrap();
    let has_sound = |content: &Content| match content {
        Content::Bearings(bearings) => !bearings.is_empty(),
        other => matches!(other, Content::Onset(_)),
    };
    let mut times_us =
        Vec::from_iter(reports.iter().filter(|it| has_sound(&it.content)).map(|it| (it.time.nanos() + 500) / 1000));
    times_us.sort_unstable();
    times_us
}

pub(crate) fn sleep_until(time: Time) {
    std::thread::sleep(time.since(now()));
}

#[cfg(unix)]
#[test]
fn through_kills_of_node_and_server_and_a_stall_each_report_is_stored_once_with_its_true_time() {
    let (site, address, start) = (Site::new(24, &[ONE_NODE, NORTH_EAST]), free_address(), soon());
    let node = || {
        site.start(&format!(
            "edge run --input n1.wav --array array.csv --server {address} --start {start} --data spool"
        ))
    };
    let first = node();
    first.log.after("no link");
    assert!(node().fails().contains("another node is using spool"));
    sleep_until(start.plus_seconds(3.1));
    drop(first);

    let (server, second) = (serve(&site, &address, ""), node());
    second.log.after("connected to");
    second.signal("STOP");
    std::thread::sleep(Duration::from_secs(5));
    second.signal("CONT");
    sleep_until(start.plus_seconds(11.0));
    drop(server);
    // By then it has moved some reports from its journal to its archive.
    sleep_until(start.plus_seconds(19.1));
    drop(second);

    let _server = serve(&site, &address, "");
    node().succeeds();
    site.start("fusion export --data data --out stored.csv").succeeds();
    site.write("heard.csv", &site.start(&format!("edge observe n1.wav --array array.csv --start {start}")).succeeds());
    assert!(sound_times(&site, "heard.csv").len() > 100);
    assert_eq!(sound_times(&site, "stored.csv"), sound_times(&site, "heard.csv"));
    let left = std::fs::read_dir(site.path("spool")).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len());
    assert_eq!(left.sum::<u64>(), 0);
}

/// Has a node hear all of `n1.wav` while there is no server, and stops it. Gives its log.
#[cfg(unix)]
fn heard_in_an_outage(site: &Site, address: &str, words: &str) -> String {
    let start = now().plus_seconds(-1000.0);
    let node = site.start(&format!("edge run --input n1.wav --server {address} --start {start} --data spool {words}"));
    node.log.after("the recording has ended");
    node.signal("TERM");
    node.fails()
}

#[cfg(unix)]
#[test]
fn a_bang_in_an_outage_alerts_as_late_after_the_node_has_restarted() {
    let (site, address) =
        (Site::new(6, &[ONE_NODE, "bang = [{ position_m = [9, 9], times_s = [4] }]"]), free_address());
    heard_in_an_outage(&site, &address, "--array array.csv --journal lost-with-the-power");
    std::fs::remove_dir_all(site.path("lost-with-the-power")).unwrap();
    remix(&site, "silence.wav", 1, |_| vec![0.0]);
    let server = serve(&site, &address, "");
    let _node = site.start(&format!("edge run --input silence.wav --node n1 --server {address} --data spool"));
    let alert = server.watch.output.object(|line| line["type"] == "alert");
    assert!(alert["late"] == true && (number(&alert, "compass_deg") - 45.0).abs() < 5.0, "{alert}");
    server.problem("n1", "it has no model");
}

#[cfg(unix)]
#[test]
fn what_a_full_spool_drops_is_counted_and_shown_after_a_restart() {
    let site = Site::new(600, &["rate_hz = 8000\narray = { shape = 'single' }\n", ONE_NODE]);
    let address = free_address();
    let log = heard_in_an_outage(&site, &address, "--spool-mb 0.04");
    let count_after = |words: &str| -> u64 {
        log.split(words).skip(1).map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    let (lost, kept) = (count_after("has lost "), count_after("stopped, with "));
    assert!(lost > 1000 && kept > 500 && (3000..=3002).contains(&(lost + kept)), "{log}");
    let server = serve(&site, &address, "");
    let _node = site.start(&format!("edge run --input n1.wav --server {address} --data spool"));
    server.problem("n1", &format!("it has lost {lost} reports"));
}

#[test]
fn a_node_whose_disk_fails_reports_all_the_same_and_says_so() {
    let site = Site::new(30, &[ONE_NODE, NORTH_EAST]);
    let server = site.serve();
    let _node =
        site.start(&format!("edge run --input n1.wav --array array.csv --server {} --data n1.wav/x", server.address));
    server.problem("n1", "wait only in memory");
    server.watch.output.object(|line| line["type"] == "bearing");
}

#[test]
#[ignore = "needs libfaketime"]
fn clocks_that_are_an_hour_off_or_step_still_place_a_bang() {
    let site = Site::new(12, &[SQUARE, "bang = [{ position_m = [7, 19], times_s = [9] }]"]);
    let (server, start) = (site.serve(), soon().plus_seconds(1.0));
    let node = |n, ahead_s: f64| {
        site.write(&format!("clock{n}"), &format!("{ahead_s:+}"));
        let (address, start) = (&server.address, start.plus_seconds(ahead_s));
        let mut run = tyto(
            &format!("edge run --input n{n}.wav --array array.csv --server {address} --start {start}"),
            site.folder(),
        );
        run.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
            .env("FAKETIME_TIMESTAMP_FILE", format!("clock{n}"));
        Process::start(run.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1"))
    };
    let _nodes = [node(1, 3600.0), node(2, -1.7e9), node(3, 0.0), node(4, 0.0)];
    server.problem("n1", "3600 s ahead of the server's, so its times follow");
    sleep_until(start.plus_seconds(5.0));
    for (file, step) in [("clock3", "+0.02"), ("clock4", "-3600")] {
        site.write("step", step);
        std::fs::rename(site.path("step"), site.path(file)).unwrap();
    }
    server.problem("n4", "3600 s behind");
    let event = server.watch.output.object(|line| line["type"] == "event" && line["nodes"] == 4);
    let error_m = (number(&event, "x_m") - 7.0).hypot(number(&event, "y_m") - 19.0);
    assert!(error_m < 0.5 && (number(&event, "time_s") - start.seconds() - 9.0).abs() < 0.003, "{event}");
}

#[test]
fn a_board_that_starts_on_any_channel_gives_one_bearing_and_a_channel_that_dies_is_named() {
    let ring = "[[-0.0232, 0.0401, 0], [-0.0463, 0, 0], [-0.0232, -0.0401, 0], [0.0232, -0.0401, 0], [0.0463, 0, 0], \
                [0.0232, 0.0401, 0]]";
    let site = Site::new(8, &[&format!("array = {{ shape = 'points', points_m = {ring} }}\n"), ONE_NODE, NORTH_EAST]);
    site.write(
        "nodes.csv",
        &(0..8).fold("node,x_m,y_m,heading_deg\n".into(), |rows: String, n| rows + &format!("r{n},{n}e4,0,90\n")),
    );
    let (server, start) = (site.serve(), soon().plus_seconds(4.0));
    let _nodes = Vec::from_iter((0..8).map(|rotation| {
        let mut frames = 0;
        remix(&site, &format!("r{rotation}.wav"), 8, |frame| {
            let mut frame = [frame, &[0.0; 2]].concat();
            frames += 1;
            frame[2] *= f32::from(rotation != 3 || frames < 32_000);
            frame.rotate_right(rotation);
            frame
        });
        site.start(&format!(
            "edge run --input r{rotation}.wav --array respeaker-6 --server {} --start {start}",
            server.address
        ))
    }));
    server.problem("r3", "channel 3 is dead");
    for node in (0..8).map(|rotation| format!("r{rotation}")) {
        let is_late = |line: &Value| number(line, "time_s") > start.seconds() + 4.0;
        let bearing =
            server.watch.output.object(|line| line["type"] == "bearing" && line["node"] == *node && is_late(line));
        assert!((number(&bearing, "compass_deg") - 45.0).abs() < 3.0, "{bearing}");
    }
}

#[test]
fn the_doctor_tells_the_faults_apart() {
    let site = Site::new(4, &[ONE_NODE, NORTH_EAST]);
    let server = site.serve();
    remix(&site, "mono.wav", 1, |frame| frame[..1].into());
    remix(&site, "zeros.wav", 6, |_| vec![0.0; 6]);
    remix(&site, "dead.wav", 6, |frame| [&frame[..4], &[0.0], &frame[5..]].concat());
    let doctor = |words: &str| site.start(&format!("edge doctor --node n1 --data spool {words}"));
    let usual = format!("--server {} --no-labels", server.address);
    let well = doctor(&format!("--input n1.wav --array array.csv {usual}")).succeeds();
    assert!(well.contains("all 6 microphones") && well.contains("'n1' is placed") && well.contains("follow its own"));
    for (words, finding) in [
        (format!("--input mono.wav --array respeaker-usb {usual}"), "FAIL  channels  wrong firmware"),
        (format!("--input zeros.wav --array respeaker-usb {usual}"), "FAIL  signal    no signal"),
        (format!("--input dead.wav --array array.csv {usual}"), "FAIL  channels  channel 5 is dead"),
        (format!("--input n1.wav --server {}", server.address), "FAIL  model"),
        (format!("--input n1.wav --server {} --no-labels", free_address()), "FAIL  server"),
    ] {
        let doctor = doctor(&words);
        let findings = doctor.output.all();
        assert!(findings.contains(finding) && findings.matches("FAIL").count() == 1, "{findings}");
        doctor.fails();
    }
    assert!(!site.path("spool").exists());
    assert!(server.watch.output.objects("node").iter().all(|line| line["status"] == "offline"));
}

/// Passes one connection on to `address`. Gives its own address, and the count of bytes that the caller has sent.
fn tapped(address: &str) -> (String, Arc<AtomicUsize>) {
    let (listener, count) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicUsize>::default());
    let (own, address, counted) = (listener.local_addr().unwrap().to_string(), address.to_owned(), count.clone());
    std::thread::spawn(move || -> std::io::Result<()> {
        let (mut node, mut server) = (listener.accept()?.0, TcpStream::connect(address)?);
        let (mut from, mut to, mut bytes) = (server.try_clone()?, node.try_clone()?, [0; 4096]);
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        while let length @ 1.. = node.read(&mut bytes)? {
            counted.fetch_add(length, Ordering::Relaxed);
            server.write_all(&bytes[..length])?;
        }
        Ok(())
    });
    (own, count)
}

fn await_clips(server: &Server, expected: &str) {
    let deadline = Instant::now() + PATIENCE;
    while server.call("GET", "/api/clips", "").1 != expected {
        assert!(Instant::now() < deadline, "the clips never were {expected}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn speech_that_alerts_leaves_no_audio_on_the_wire_or_a_disk() {
    let site = Site::new(10, &[ONE_NODE, "source = [{ sound = 'voice', position_m = [5, 5], start_s = 1 }]"]);
    let server = serve(&site, "127.0.0.1:0", "");
    let (address, sent_bytes) = tapped(&server.address);
    let node = site.start(&format!("edge run --input n1.wav --array array.csv --server {address} --data spool"));
    server.watch.output.object(|line| line["type"] == "alert");
    let files = std::fs::read_dir(site.path("spool")).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len());
    let spool_bytes: u64 = files.sum();
    node.succeeds();
    // Half a second of one microphone would be more.
    assert!(sent_bytes.load(Ordering::Relaxed) < 16_000 && spool_bytes < 16_000);
    assert!(server.call("GET", "/api/clips", "").1 == "[]" && !site.path("data/clips").exists());
}

#[test]
fn a_node_that_offers_clips_gives_the_sound_of_an_alert_which_then_expires() {
    let site = Site::new(60, &[ONE_NODE, "bang = [{ position_m = [3, 0], times_s = [4] }]"]);
    let server = serve(&site, "127.0.0.1:0", "--keep-clips-hours 0.002");
    let _node = site.start(&format!("edge run --input n1.wav --array array.csv --server {} --clips", server.address));
    let id = server.watch.output.object(|line| line["type"] == "alert")["alert"].clone();
    await_clips(&server, &format!("[{id}]"));
    let mut answer = browser().get(format!("{}/api/clips/{id}", server.console)).call().unwrap();
    std::fs::write(site.path("clip.wav"), answer.body_mut().read_to_vec().unwrap()).unwrap();
    let samples = AudioFile::open(&site.path("clip.wav")).unwrap().read_to_end().unwrap();
    let bang = samples.iter().position(|sample| sample.abs() > 0.3).unwrap();
    assert!(samples.len() == 80_000 && bang.abs_diff(16_000) < 160, "{} {bang}", samples.len());

    await_clips(&server, "[]");
    assert_eq!(server.call("GET", &format!("/api/clips/{id}"), "").0, 404);
    assert_eq!(std::fs::read_dir(site.path("data/clips")).unwrap().count(), 0);
}

/// Runs a program as systemd would, and waits until it has said that it is ready, and three times that it is alive.
#[cfg(target_os = "linux")]
pub(crate) fn assert_feeds_the_watchdog(site: &Site, command: &mut Command) {
    let systemd = std::os::unix::net::UnixDatagram::bind(site.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    // The shell becomes the program, and so knows its id.
    let mut service = Command::new("sh");
    service.args(["-c", "WATCHDOG_PID=$$ exec \"$@\"", "sh"]).arg(command.get_program()).args(command.get_args());
    service.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(site.folder());
    let _service = Process::start(service.env("NOTIFY_SOCKET", site.path("notify")).env("WATCHDOG_USEC", "30000000"));
    let (mut said, mut bytes) = (String::new(), [0; 100]);
    while said.matches("WATCHDOG=1").count() < 3 {
        let length = systemd.recv(&mut bytes).unwrap();
        said += str::from_utf8(&bytes[..length]).unwrap();
    }
    assert!(said.starts_with("READY=1"), "{said}");
}

#[cfg(target_os = "linux")]
#[test]
fn the_server_feeds_the_watchdog() {
    let site = Site::new(1, &[ONE_NODE]);
    assert_feeds_the_watchdog(&site, &mut tyto("fusion serve --listen 127.0.0.1:0 --http 127.0.0.1:0", site.folder()));
}
