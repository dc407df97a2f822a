//! `train`, `classify`, `fetch-model` and a node's labels, as a user runs them. None of this needs YAMNet.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

const RATE_HZ: u32 = 16_000;

/// Many partials, over two octaves from `lowest_hz`.
fn chord(lowest_hz: f64, time_s: f64) -> f64 {
    let partial =
        |k: i32| (TAU * (lowest_hz * 2f64.powf(f64::from(k) / 12.0) * time_s + f64::from(k * k) * 0.37)).sin();
    (0..24).map(partial).sum::<f64>() / 100.0
}

/// A folder to work in, with clips of the classes `high` and `low`.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        for (class, lowest_hz) in [("high", 1500.0), ("low", 350.0)] {
            std::fs::create_dir_all(desk.path(&format!("clips/{class}"))).unwrap();
            for clip in 0..5 {
                let lowest_hz = lowest_hz * (0.94 + 0.03 * f64::from(clip));
                desk.record(&format!("clips/{class}/{clip}.wav"), 1, 1, |time_s, _| chord(lowest_hz, time_s));
            }
        }
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn record(&self, name: &str, channels: u16, seconds: u32, sound: impl Fn(f64, u16) -> f64) {
        let spec = hound::WavSpec {
            channels,
            sample_rate: RATE_HZ,
            bits_per_sample: 16,
            sample_format: hound::SampleFormat::Int,
        };
        let mut file = hound::WavWriter::create(self.path(name), spec).unwrap();
        for time_s in (0..seconds * RATE_HZ).map(|frame| f64::from(frame) / f64::from(RATE_HZ)) {
            (0..channels).for_each(|channel| file.write_sample((32767.0 * sound(time_s, channel)) as i16).unwrap());
        }
    }

    /// Whether it succeeded, its output and its log. Only the variable that says where models are is set.
    fn run(&self, words: &str) -> (bool, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tyto-edge"));
        command.args(words.split(' ')).current_dir(&self.0).env_clear().env("TYTO_MODELS", "models");
        let output = command.output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    fn output(&self, words: &str) -> String {
        let (succeeded, output, log) = self.run(words);
        assert!(succeeded, "{log}");
        output
    }

    /// Gives the output.
    fn fails(&self, words: &str, expected: &str) -> String {
        let (succeeded, output, log) = self.run(words);
        assert!(!succeeded && log.contains(expected), "{log}");
        output
    }

    fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }
}

#[test]
fn a_folder_of_classes_gives_a_model_that_labels_clips_and_marks_events() {
    let desk = Desk::new();
    let report = desk.output("train clips --kind tree --rules --out m");
    assert!(
        report.contains("on 10 held-out clips") && report.contains("recall") && report.contains("  if "),
        "{report}"
    );
    assert!(
        desk.output("classify clips/low/2.wav --model m").starts_with("file,label,confidence\nclips/low/2.wav,low,")
    );

    desk.record("long.wav", 2, 6, |time_s, _| if (2.0..4.0).contains(&time_s) { chord(1500.0, time_s) } else { 0.0 });
    let events = desk.output("classify long.wav --model m --events --audacity . --raven . --plot p.svg");
    assert!(events.starts_with("file,start_s,end_s,label,confidence\nlong.wav,2,4,high,"), "{events}");
    assert_eq!(desk.text("long.labels.txt"), "2.00\t4.00\thigh\n");
    assert!(desk.text("long.selections.txt").contains("\n1\tSpectrogram 1\t1\t2.00\t4.00\t0\t8000\thigh\t"));
    assert!(["MFCCs", "Chroma", "high", "events", "dB"].iter().all(|word| desk.text("p.svg").contains(word)));
    desk.output("classify clips/high/2.wav --model m --top 3 --plot p.svg");
    assert!(["\nhigh\n", "\nlow\n", "\nunknown\n"].iter().all(|lane| desk.text("p.svg").contains(lane)));
}

#[test]
fn nothing_is_passed_over_in_silence() {
    let desk = Desk::new();
    std::fs::write(desk.path("clips/low/notes.txt"), "").unwrap();
    let (_, _, log) = desk.run("train clips --kind tree --out m");
    assert!(log.contains("notes.txt is not a WAV") && log.contains("written to m"), "{log}");
    desk.fails("classify clips/low/1.wav --model m --min-confidence 0.9", "--events");
    desk.fails("classify clips/low/1.wav --model m --smooth majority", "--events");

    let (sample_rate, sample_format) = (RATE_HZ, hound::SampleFormat::Float);
    let spec = hound::WavSpec { channels: 1, sample_rate, bits_per_sample: 32, sample_format };
    let mut file = hound::WavWriter::create(desk.path("nan.wav"), spec).unwrap();
    [0.1, f32::NAN, f32::INFINITY].into_iter().for_each(|sample| file.write_sample(sample).unwrap());
    file.finalize().unwrap();
    assert!(desk.run("classify nan.wav --model m --events").2.contains("nan.wav: 2 sample(s) are NaN"));
}

#[test]
fn what_is_wrong_is_named_and_the_rest_is_done() {
    let desk = Desk::new();
    std::fs::write(desk.path("clips/low/bad.wav"), "RIFF").unwrap();
    desk.fails("train clips --kind eigen --out m", "bad.wav");
    assert!(desk.fails("classify clips/low/bad.wav clips/low/1.wav --model m", "bad.wav").contains("1.wav,low"));

    let model = std::fs::read(desk.path("m")).unwrap();
    std::fs::write(desk.path("cut"), &model[..model.len() / 2]).unwrap();
    desk.fails("classify clips/low/1.wav --model cut", "cut: the model file is damaged");
    desk.fails("observe clips/low/1.wav --model cut", "cut: the model file is damaged");

    std::fs::write(desk.path("l.csv"), "file,label\nclips/low/0.wav,low\nclips/low/1.wav,LOW\nclips/high/0.wav,high\n")
        .unwrap();
    desk.fails("train l.csv --kind tree --out m", "clips, but 'high' has only one");
    desk.fails("train clips --kind tree --out clips/low/0.wav", "is also an input");
    desk.fails("train clips --out m", "fetch-model");
    desk.fails("classify clips/low/1.wav", "fetch-model");
    let (succeeded, _, log) = desk.run("observe clips/low/1.wav");
    assert!(succeeded && log.contains("fetch-model"), "{log}");
}

#[test]
fn two_sounds_at_once_get_two_labels() {
    let desk = Desk::new();
    let angle_rad = |channel: u16| TAU * f64::from(channel) / 6.0;
    let row =
        |channel| format!("{},{},{}\n", channel + 1, 0.1 * angle_rad(channel).cos(), 0.1 * angle_rad(channel).sin());
    std::fs::write(desk.path("array.csv"), (0..6).map(row).fold("channel,x_m,y_m\n".to_owned(), |all, row| all + &row))
        .unwrap();
    desk.record("node.wav", 6, 6, |time_s, channel| {
        let from = |degrees: f64| time_s + 0.1 * (angle_rad(channel) - degrees.to_radians()).cos() / 343.2;
        let hiss = 1e-4 * (1e9 * (time_s + f64::from(channel)).powi(2)).sin();
        hiss + if time_s > 1.0 { chord(1500.0, from(40.0)) + chord(350.0, from(200.0)) } else { 0.0 }
    });
    desk.output("train clips --kind tree --trees 10 --copies 8 --out m");
    let observations = desk.output("observe node.wav --array array.csv --model m");
    assert_eq!(observations, desk.output("observe node.wav --array array.csv --model m"));

    let rows: Vec<Vec<&str>> = observations.lines().map(|line| line.split(',').collect()).collect();
    let [kind, azimuth, sound, label, confidence] = ["kind", "azimuth_deg", "sound", "label", "confidence"]
        .map(|name| rows[0].iter().position(|head| *head == name).unwrap());
    let is_sure = |row: &&Vec<&str>| row[kind] == "label" && row[confidence].parse::<f64>().unwrap() > 0.5;
    let last_labels: BTreeMap<_, _> = rows.iter().filter(is_sure).map(|row| (row[sound], row[label])).collect();
    for (degrees, expected) in [(40.0, "high"), (200.0, "low")] {
        let is_there =
            |row: &&Vec<&str>| row[kind] == "bearing" && (row[azimuth].parse::<f64>().unwrap() - degrees).abs() < 10.0;
        assert_eq!(last_labels.get(rows.iter().rfind(is_there).unwrap()[sound]), Some(&expected), "{observations}");
    }
    assert_eq!(rows[rows.len() - 1][kind], "offline");
}

/// Answers one request on loopback, and gives the command that makes it.
fn fetch_from(status: &'static str, body: Vec<u8>) -> String {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let command = format!("fetch-model --url http://{}/yamnet.tflite", server.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut client, _) = server.accept().unwrap();
        BufReader::new(&client).lines().map(Result::unwrap).find(String::is_empty);
        write!(client, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        client.write_all(&body).unwrap();
    });
    command
}

#[test]
fn a_wrong_download_is_not_kept() {
    let desk = Desk::new();
    desk.fails(&fetch_from("200 OK", b"<html>Please log in</html>".into()), "SHA-256");
    desk.fails(&fetch_from("404 Not Found", Vec::new()), "404");
    assert_eq!(desk.path("models").read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs TYTO_DATA, the folder of data sets"]
fn the_right_download_is_kept_and_gives_labels() {
    let (desk, data) = (Desk::new(), PathBuf::from(std::env::var_os("TYTO_DATA").unwrap()));
    desk.output(&fetch_from("200 OK", std::fs::read(data.join("sounds/models/yamnet/yamnet.tflite")).unwrap()));
    desk.record("tone.wav", 1, 1, |time_s, _| 0.1 * (TAU * 440.0 * time_s).sin());
    assert!(desk.output("classify tone.wav --all-classes --top 3").contains("Sine wave"));
}
