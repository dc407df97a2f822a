//! The `scene` and `score` commands, run as a user would.

use std::fs;
use std::path::Path;
use std::process::Command;

use tyto_common::array::Array;
use tyto_common::observations::read_reports;
use tyto_common::site::Site;

const SMALL: &str = "duration_s = 3
    source = [{ name = '=walker', path_m = [[5, 5], [50, 5]], speed_mps = 2 }]
    bang = [{ position_m = [9, 9], times_s = [1] }]
    node = [
        { name = 'gate', position_m = [0, 0], heading_deg = 10, heading_error_deg = 5 },
        { name = 'shed', position_m = [20, 0], array = { shape = 'single' } },
    ]";

/// Standard output, or standard error if the program fails.
fn sim(folder: &Path, words: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tyto-sim"));
    let done = command.current_dir(folder).args(words.split(' ')).output().expect("the program was built");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if done.status.success() { Ok(text(&done.stdout)) } else { Err(text(&done.stderr)) }
}

fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().expect("there is a place for temporary files");
    for (name, text) in files {
        fs::write(folder.path().join(name), text).expect("the folder is writable");
    }
    folder
}

#[test]
fn a_scene_folder_holds_what_the_other_programs_read_and_repeats() {
    let folder = folder_with(&[("small.toml", SMALL)]);
    let [out, again] = ["out", "again"].map(|name| {
        sim(folder.path(), &format!("scene small.toml --seed 7 --out {name}")).unwrap();
        folder.path().join(name)
    });
    for (wav, array, channels) in [("gate.wav", "array.csv", 6), ("shed.wav", "shed.array.csv", 1)] {
        let audio = hound::WavReader::open(out.join(wav)).unwrap();
        assert_eq!((audio.spec().channels as usize, audio.duration()), (channels, 48_000));
        assert_eq!(Array::read(&out.join(array)).unwrap().channels_needed(), channels);
    }
    assert_eq!(Site::read(&out.join("nodes.csv")).unwrap().nodes[0].heading.unwrap().degrees(), 10.0);
    assert!(fs::read_to_string(out.join("truth-nodes.csv")).unwrap().contains("gate,15,"));
    assert!(fs::read_to_string(out.join("truth-events.csv")).unwrap().contains("bang1,1,9,9,1.5,bang"));
    assert!(fs::read_to_string(out.join("truth.csv")).unwrap().contains("3,'=walker,11,5,1.5,noise"));
    assert!(read_reports(&[out.join("observations.csv")], |error| panic!("{error}")).unwrap().len() > 15);
    for file in fs::read_dir(&out).unwrap().map(|entry| entry.unwrap()) {
        assert!(fs::read(file.path()).unwrap() == fs::read(again.join(file.file_name())).unwrap(), "{file:?}");
    }
}

#[test]
fn only_an_earlier_scene_is_replaced() {
    let replay =
        "duration_s = 1\nnode = [{ position_m = [0, 0] }]\nsource = [{ file = 'out/gate.wav', position_m = [3, 0] }]";
    let folder = folder_with(&[("small.toml", SMALL), ("replay.toml", replay), ("nodes.csv", "mine")]);
    let path = folder.path();
    assert!(sim(path, "scene small.toml --out .").unwrap_err().contains("nodes.csv exists"));
    assert_eq!(fs::read_to_string(path.join("nodes.csv")).unwrap(), "mine");

    sim(path, "scene small.toml --out out").unwrap();
    assert!(sim(path, "scene replay.toml --out out").unwrap_err().contains("gate.wav is an input"));
    sim(path, "scene replay.toml --out other").unwrap();
    fs::write(path.join("out/mine.wav"), "mine").unwrap();
    sim(path, "scene quiet --no-audio --out out").unwrap();
    assert!(path.join("out/mine.wav").exists() && !path.join("out/gate.wav").exists());
}

#[test]
fn mistakes_are_named_and_nothing_is_written() {
    let missing = "grid = { nodes = 2, spacing_m = 9 }\nsource = [{ file = 'owl.wav', position_m = [3, 0] }]";
    let large = "grid = { nodes = 5000, spacing_m = 9 }";
    let folder = folder_with(&[("bad.toml", "\nduration = 5"), ("missing.toml", missing), ("large.toml", large)]);
    for (scene, expected) in [
        ("yard", "there are demo, crossing"),
        ("absent.toml", "absent.toml: "),
        ("bad.toml", "bad.toml, line 2: unknown field `duration`"),
        ("missing.toml", "owl.wav: "),
        ("large.toml", "use --no-audio"),
    ] {
        let error = sim(folder.path(), &format!("scene {scene} --out out")).unwrap_err();
        assert!(error.contains(expected) && !folder.path().join("out").exists(), "{error}");
    }
}

#[test]
fn live_tracks_are_scored_from_their_start() {
    let tracks = "time_s,track,x_m,y_m\n1800000001,a,7,8\n1800000002,b,9,6\n1800000002.9,b,,\n";
    let folder =
        folder_with(&[("small.toml", SMALL), ("live.csv", tracks), ("bad.csv", "time_s,track,x_m,y_m\n1,a,2,\n")]);
    sim(folder.path(), "scene small.toml --no-audio --out out").unwrap();
    let output = sim(folder.path(), "score out live.csv --start 1800000000").unwrap();
    let score: serde_json::Value = serde_json::from_str(&output).unwrap();
    assert_eq!((score["gospa_per_source_m"].as_f64(), score["switches"].as_u64()), (Some(3.0), Some(1)));
    assert!(score["inside_95"].is_null());
    assert!(sim(folder.path(), "score out live.csv").unwrap_err().contains("--start"));
    assert!(sim(folder.path(), "score out bad.csv").unwrap_err().contains("bad.csv, line 2: y_m is empty"));
}
