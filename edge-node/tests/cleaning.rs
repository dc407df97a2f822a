//! `denoise`, `separate` and `train-denoiser`, as a user runs them.

#![allow(clippy::unwrap_used)]

use std::fs::{self, File};
use std::process::Command;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;
use tyto_audio::{AudioFile, AudioWriter, Encoding};

const RATE: usize = 16_000;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, rate_hz: u32, channels: &[Vec<f32>]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let file = File::create(self.path(name)).unwrap();
        let mut writer = AudioWriter::new(file, Encoding::WavFloat, rate_hz, channels.len()).unwrap();
        let frames = (0..channels[0].len()).flat_map(|frame| channels.iter().map(move |channel| channel[frame]));
        writer.write(&frames.collect::<Vec<_>>()).unwrap();
        writer.finish().unwrap();
    }

    /// The rate, the number of channels and the interleaved samples.
    fn read(&self, name: &str) -> (u32, usize, Vec<f32>) {
        let mut audio = AudioFile::open(&self.path(name)).unwrap();
        (audio.rate_hz(), audio.channels(), audio.read_to_end().unwrap())
    }

    /// Standard output if it succeeds, and standard error if it fails.
    fn run(&self, line: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tyto-edge"));
        let done = command.args(line.split(' ')).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if done.status.success() { Ok(text(done.stdout)) } else { Err(text(done.stderr)) }
    }
}

fn hiss(count: usize, peak: f32, seed: u64) -> Vec<f32> {
    let mut random = StdRng::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-peak..peak)).collect()
}

fn beeps(count: usize) -> Vec<f32> {
    (0..count).map(|n| if n % RATE > RATE / 2 { 0.1 * (0.4 * n as f32).sin() } else { 0.0 }).collect()
}

fn noisy(clean: &[f32], seed: u64) -> Vec<f32> {
    clean.iter().zip(hiss(clean.len(), 0.08, seed)).map(|(clean, noise)| clean + noise).collect()
}

fn snr_db<'a>(clean: &[f32], output: impl IntoIterator<Item = &'a f32>) -> f32 {
    let error: f32 = clean.iter().zip(output).map(|(clean, output)| (clean - output).powi(2)).sum();
    10.0 * (clean.iter().map(|sample| sample * sample).sum::<f32>() / error).log10()
}

#[test]
fn the_output_has_the_inputs_shape_and_is_cleaner() {
    let (folder, clean) = (Folder::new(), beeps(50_001));
    folder.write("<in>.wav", 22_050, &[noisy(&clean, 1), vec![0.0; clean.len()]]);
    folder.write("noise.wav", 48_000, &[hiss(48_000, 0.12, 2)]);
    for (name, options) in [("a.wav", "--plot a.svg"), ("b.FLAC", "--method Kalman --noise noise.wav")] {
        folder.run(&format!("denoise <in>.wav {name} {options}")).unwrap();
        let (rate_hz, channels, samples) = folder.read(name);
        assert_eq!((rate_hz, channels, samples.len()), (22_050, 2, 2 * clean.len()));
        assert!(snr_db(&clean, samples.iter().step_by(2)) > 12.0);
        assert!(samples[1..].iter().step_by(2).all(|&sample| sample == 0.0));
    }
    assert!(fs::read_to_string(folder.path("a.svg")).unwrap().contains("Before: &lt;in&gt;.wav"));
}

#[test]
fn a_mistake_is_named_and_damages_no_file() {
    let folder = Folder::new();
    for (name, count) in [("in.wav", RATE), ("old.wav", RATE), ("empty.wav", 0), ("brief.wav", 100)] {
        folder.write(name, 16_000, &[hiss(count, 0.1, 1)]);
    }
    folder.write("wide.wav", 768_000, &vec![hiss(100, 0.1, 1); 17]);
    fs::hard_link(folder.path("in.wav"), folder.path("link.wav")).unwrap();
    fs::write(folder.path("pair.csv"), "channel,x_m,y_m\n1,0,0\n2,0.1,0\n").unwrap();
    let before = fs::read(folder.path("in.wav")).unwrap();
    for (line, cause) in [
        ("in.wav ./in.wav", "also an input"),
        ("in.wav link.wav", "also an input"),
        ("in.wav old.wav --noise old.wav", "also an input"),
        ("in.wav out.mp3", "must end in .wav or .flac"),
        ("empty.wav old.wav", "empty.wav: the file holds no audio"),
        ("in.wav old.wav --noise brief.wav", "brief.wav: a sample of the noise must last"),
        ("wide.wav old.wav", "wide.wav: it has 17 channels, and the limit at 768000 Hz is 16"),
        ("in.wav old.wav --method vae", "needs --model"),
        ("in.wav old.wav --model pair.csv", "pair.csv: this is not a Tyto denoiser model"),
        ("in.wav old.wav --array pair.csv --towards 10", "it uses channel 2"),
        ("in.wav old.wav --array pair.csv --towards 10 --null 15", "12 degrees apart"),
        ("in.wav old.wav --towards 10", "--array"),
    ] {
        let error = folder.run(&format!("denoise {line}")).unwrap_err();
        assert!(error.contains(cause), "{line}: {error}");
        assert!(["in.wav", "old.wav"].iter().all(|name| fs::read(folder.path(name)).unwrap() == before), "{line}");
    }
}

#[test]
fn a_cut_off_recording_is_cleaned_as_far_as_it_goes() {
    let folder = Folder::new();
    folder.write("in.wav", 16_000, &[hiss(2 * RATE, 0.1, 1)]);
    let bytes = fs::read(folder.path("in.wav")).unwrap();
    fs::write(folder.path("in.wav"), &bytes[..bytes.len() - 4 * RATE]).unwrap();
    assert!(folder.run("denoise in.wav out.wav").unwrap_err().contains("in.wav: the file is cut off"));
    assert_eq!(folder.read("out.wav").2.len(), RATE);
}

#[test]
fn a_trained_model_cleans() {
    let (folder, clean) = (Folder::new(), beeps(3 * RATE));
    folder.write("clean/beeps/a.WAV", 16_000, std::slice::from_ref(&clean));
    folder.write("noise/a.wav", 44_100, &[hiss(100_000, 0.1, 1)]);
    folder.write("silent/a.wav", 16_000, &[vec![0.0; RATE]]);
    fs::write(folder.path("noise/._a.wav"), "what a Mac leaves behind").unwrap();
    folder.write("in.wav", 16_000, &[noisy(&clean, 2)]);
    assert!(folder.run("train-denoiser --clean silent --noise noise").unwrap_err().contains("all silent"));
    folder.run("train-denoiser --clean clean --noise noise --steps 200").unwrap();
    folder.run("denoise in.wav out.wav --model denoiser.model").unwrap();
    assert!(snr_db(&clean, &folder.read("out.wav").2) > 12.0);

    fs::write(folder.path("noise/0.wav"), "").unwrap();
    let log = folder.run("train-denoiser --clean clean --noise noise --steps 1 --out rest.model").unwrap_err();
    assert!(log.contains("0.wav: the file is empty") && folder.path("rest.model").metadata().unwrap().len() > 0);
}

/// Two sources, at 0 and 90 degrees, on a square whose side is three samples of travel.
fn two_sources(folder: &Folder) -> [Vec<f32>; 2] {
    let sounds = [(1, 3000), (2, 4700)].map(|(seed, burst)| {
        let gate = |(n, sample)| if n / burst % 3 == 0 { 0.0 } else { sample };
        hiss(6 * RATE + 3, 0.1, seed).into_iter().enumerate().map(gate).collect::<Vec<f32>>()
    });
    let corners = [(0, 0), (3, 0), (3, 3), (0, 3)];
    let heard =
        corners.map(|(x, y)| sounds[0][x..].iter().zip(&sounds[1][y..]).take(6 * RATE).map(|(a, b)| a + b).collect());
    folder.write("yard.wav", 16_000, &heard);
    fs::write(folder.path("array.csv"), "channel,x_m,y_m\n1,0,0\n2,0.06435,0\n3,0.06435,0.06435\n4,0,0.06435\n")
        .unwrap();
    sounds
}

#[test]
fn separate_finds_each_source_and_replaces_nothing() {
    let folder = Folder::new();
    let sounds = two_sources(&folder);
    let table = folder.run("separate yard.wav --array array.csv --out parts").unwrap();
    let rows: Vec<Vec<_>> = table.lines().skip(1).map(|line| line.split(',').collect()).collect();
    assert_eq!(rows.len(), 2, "{table}");
    for (sound, azimuth_deg) in sounds.iter().zip([0.0, 90.0]) {
        let is_near = |row: &&Vec<&str>| (row[1].parse::<f32>().unwrap() - azimuth_deg).to_radians().cos() > 0.99;
        let (_, _, samples) = folder.read(rows.iter().find(is_near).unwrap()[0]);
        assert_eq!(samples.len(), 6 * RATE);
        assert!(snr_db(sound, &samples) > 10.0, "{}", snr_db(sound, &samples));
    }
    assert!(
        folder.run("separate yard.wav --array array.csv --out parts").unwrap_err().contains("yard-1.wav: it exists")
    );
}

#[test]
fn denoise_aims_and_nulls() {
    let folder = Folder::new();
    let [_, north] = two_sources(&folder);
    let snr_db = |options: &str| {
        folder.run(&format!("denoise yard.wav out.wav --array array.csv --method none {options}")).unwrap();
        snr_db(&north, &folder.read("out.wav").2)
    };
    let plain_db = snr_db("--beam das --towards 90");
    assert!(plain_db > 3.0);
    for options in ["--beam das --towards -270 --null others", "--beam das --null 0", "--towards 90,0"] {
        assert!(snr_db(options) > plain_db + 3.0, "{options}: {} dB beside {plain_db}", snr_db(options));
    }
}
