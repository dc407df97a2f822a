//! Live capture from fake ALSA devices, which read their samples from a pipe or a file.

use std::io::Write;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use tyto_audio::AudioFile;
use tyto_common::program::now;
use tyto_common::time::Time;

use crate::field::{NORTH_EAST, ONE_NODE, assert_feeds_the_watchdog, sleep_until};
use crate::process::{Process, tyto};
use crate::site::{Server, Site, number};

/// What the node asks of a card at 16 kHz.
const BLOCK_FRAMES: usize = 400;

/// ALSA's words for a card that reads its samples from `source`.
fn card(name: &str, description: &str, source: &str) -> String {
    format!(
        "pcm.{name} {{ type file; slave.pcm {{ type null }}; file \"/dev/null\"; infile \"{source}\"; format raw; {} }}\n",
        shown(description)
    )
}

fn shown(description: &str) -> String {
    format!("hint {{ show on; description \"{description}\" }}")
}

fn encoded(samples: &[f32], format: &str) -> Vec<u8> {
    let bytes = |&sample: &f32| match format {
        "i16" => ((sample * 32_768.0 * 8.0) as i16).to_le_bytes().to_vec(),
        "i24" => ((sample * 8_388_608.0) as i32).to_le_bytes().to_vec(),
        "packed" => ((sample * 8_388_608.0) as i32).to_le_bytes()[..3].to_vec(),
        "i32" => ((sample * 2_147_483_648.0) as i32).to_le_bytes().to_vec(),
        _ => sample.to_le_bytes().to_vec(),
    };
    samples.iter().flat_map(bytes).collect()
}

fn recording(site: &Site) -> Vec<f32> {
    AudioFile::open(&site.path("n1.wav")).unwrap().read_to_end().unwrap()
}

/// Plays the recording into the pipe `n1.pipe` from the time that it gives. While `is_cut` is set, audio is lost.
fn play(site: &Site, format: &'static str, is_cut: Arc<AtomicBool>) -> Time {
    Process::start(Command::new("mkfifo").arg(site.path("n1.pipe"))).succeeds();
    // Open for reading too, so that the pipe stays whole while the node probes the card.
    let mut pipe = std::fs::File::options().read(true).write(true).open(site.path("n1.pipe")).unwrap();
    let (samples, start) = (recording(site), now());
    std::thread::spawn(move || {
        for (count, block) in (1..).zip(samples.chunks(6 * BLOCK_FRAMES)) {
            let bytes = encoded(block, format);
            sleep_until(start.plus_samples(count * BLOCK_FRAMES as u64, 16_000));
            if !is_cut.load(Ordering::Relaxed) {
                pipe.write_all(&bytes).unwrap();
            }
        }
    });
    start
}

/// `tyto-edge` with the cards of the file `cards`.
fn edge(site: &Site, words: &str) -> Command {
    let mut command = tyto(&format!("edge {words}"), site.folder());
    command.env("ALSA_CONFIG_PATH", site.path("cards"));
    command
}

fn node(site: &Site, server: &Server, settings: &str) -> Process {
    site.write("n1.toml", &format!("node = 'n1'\narray = 'array.csv'\nserver = '{}'\n{settings}", server.address));
    Process::start(&mut edge(site, "run --config n1.toml"))
}

fn assert_hears_the_source(server: &Server, after: Time) {
    let bearing = server.watch.output.object(|it| it["type"] == "bearing" && number(it, "time_s") > after.seconds());
    assert!((number(&bearing, "compass_deg") - 45.0).abs() < 2.0, "{bearing}");
}

#[test]
#[ignore = "needs TYTO_BIN with the capture feature"]
fn a_card_gives_the_same_direction_in_every_sample_format() {
    for format in ["i16", "i24", "i32", "f32"] {
        let site = Site::new(30, &[ONE_NODE, NORTH_EAST]);
        let server = site.serve();
        site.write("cards", &card("fake", "fake array", "n1.pipe"));
        let start = play(&site, format, Arc::default());
        let node = node(&site, &server, &format!("device = 'fake'\nsample_format = '{format}'"));
        node.log.after(&format!("capturing 6 channels of {format} at 16000 Hz"));
        assert_hears_the_source(&server, start);
    }
}

#[test]
#[ignore = "needs TYTO_BIN with the capture feature"]
fn a_card_with_only_packed_samples_is_read_through_its_plug() {
    let site = Site::new(30, &[ONE_NODE, NORTH_EAST]);
    let server = site.serve();
    // No plugin offers only packed samples, so the bare card offers only another kind that cpal cannot read.
    let bare =
        format!("pcm.hw0 {{ type mulaw; slave {{ pcm {{ type null }}; format S16_LE }}; {} }}\n", shown("array"));
    let plug = format!("pcm.plughw0 {{ type plug; slave {{ pcm raw; format S24_3LE }}; {} }}\n", shown("array"));
    site.write("cards", &[bare, plug, card("raw", "inner", "n1.pipe")].concat());
    let start = play(&site, "packed", Arc::default());
    let node = node(&site, &server, "");
    node.log.after("from plughw0");
    assert_hears_the_source(&server, start);
}

#[test]
#[ignore = "needs TYTO_BIN with the capture feature"]
fn a_card_that_comes_late_and_then_stops_raises_an_alert_and_recovers_each_time() {
    let (site, is_cut) = (Site::new(90, &[ONE_NODE, NORTH_EAST]), Arc::<AtomicBool>::default());
    site.write("server.toml", "[[rule]]\nname = 'node gone deaf'\nlabels = ['deaf node']\nmin_duration_s = 2");
    let server = site.serve_with("--listen 127.0.0.1:0 --config server.toml");
    let alert = |passes: &dyn Fn(&Value) -> bool| server.watch.output.object(|it| it["type"] == "alert" && passes(it));
    site.write("cards", "");
    let _node = node(&site, &server, "device = 'respeaker'");
    server.problem("n1", "no card: no input device is named 'respeaker'");
    let first = alert(&|_| true)["alert"].clone();

    let start = play(&site, "i32", is_cut.clone());
    site.write("cards", &card("hw0", "ReSpeaker", "n1.pipe"));
    assert_hears_the_source(&server, start);
    alert(&|it| it["alert"] == first && it["ongoing"] == false);

    is_cut.store(true, Ordering::Relaxed);
    server.problem("n1", "the card gives nothing");
    let second = alert(&|it| it["alert"] != first)["alert"].clone();
    is_cut.store(false, Ordering::Relaxed);
    assert_hears_the_source(&server, now());
    alert(&|it| it["alert"] == second && it["ongoing"] == false);
}

#[test]
#[ignore = "needs TYTO_BIN with the capture feature"]
fn a_bang_after_lost_audio_keeps_its_true_time() {
    let site = Site::new(30, &[ONE_NODE, "bang = [{ position_m = [0.5, 0], times_s = [5, 12] }]"]);
    let (server, is_cut) = (site.serve_with("--listen 127.0.0.1:0 --data data"), Arc::<AtomicBool>::default());
    site.write("cards", &card("hw0", "array", "n1.pipe"));
    let (node, start) = (node(&site, &server, ""), play(&site, "i32", is_cut.clone()));
    for (time_s, cuts) in [(7.0, true), (7.2, false), (15.0, false)] {
        sleep_until(start.plus_seconds(time_s));
        is_cut.store(cuts, Ordering::Relaxed);
    }
    node.log.after("s of audio were lost");
    let onsets = || {
        let page: Value = server.call("GET", "/api/history/observations", "").1.parse().unwrap();
        let rows = page["rows"].as_array().unwrap().iter().filter(|row| row["kind"] == "onset");
        Vec::from_iter(rows.map(|row| number(row, "time_s") - start.seconds()))
    };
    std::thread::sleep(Duration::from_secs(1));
    // The fake card misstates its own delay, by the same amount before and after.
    let times_s = onsets();
    assert!(
        matches!(times_s[..], [first, last] if (first - 5.0).abs() < 0.05 && (last - first - 7.0).abs() < 0.005),
        "{times_s:?}"
    );
}

#[test]
#[ignore = "needs TYTO_BIN with the capture feature"]
fn the_doctor_tells_no_card_from_no_signal_from_wrong_firmware_and_finds_a_card_under_any_number() {
    let site = Site::new(4, &[ONE_NODE, NORTH_EAST]);
    let server = site.serve();
    std::fs::write(site.path("sound.raw"), encoded(&recording(&site), "i32")).unwrap();
    let mono = "pcm.hw0 { type multi; slaves.a { pcm { type null }; channels 1 }; bindings.0 { slave a; channel 0 };";
    let (array, webcam) = (|name| card(name, "ReSpeaker", "sound.raw"), |name| card(name, "Webcam", "/dev/zero"));
    for (cards, finding) in [
        (String::new(), "FAIL  card      no card"),
        (card("hw0", "ReSpeaker", "/dev/zero"), "FAIL  signal    no signal"),
        (format!("{mono} {} }}", shown("ReSpeaker")), "FAIL  card      wrong firmware"),
        (array("hw0") + &webcam("hw1"), "Hz from hw0\nok    signal"),
        (webcam("hw0") + &array("hw1"), "Hz from hw1\nok    signal"),
    ] {
        site.write("cards", &cards);
        let words = format!("doctor --node n1 --array respeaker-usb --device respeaker --server {}", server.address);
        let findings = Process::start(&mut edge(&site, &words)).output.all();
        assert!(findings.contains(finding), "{findings}");
    }
}

#[test]
#[ignore = "needs TYTO_BIN with the capture feature"]
fn a_node_whose_card_gives_zeros_is_deaf() {
    let site = Site::new(1, &[ONE_NODE]);
    let server = site.serve();
    site.write("cards", &card("hw0", "array", "/dev/zero"));
    let _node = node(&site, &server, "");
    server.problem("n1", "no signal");
    assert!(server.watch.output.objects("node").iter().all(|line| line["status"] != "listening"));
}

#[test]
#[ignore = "needs TYTO_BIN with the capture feature"]
fn a_node_feeds_the_watchdog_while_it_waits_for_its_card() {
    let site = Site::new(1, &[ONE_NODE]);
    let server = site.serve();
    site.write("cards", "");
    assert_feeds_the_watchdog(&site, &mut edge(&site, &format!("run --server {}", server.address)));
}
