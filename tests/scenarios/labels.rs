//! Live labels, from a model that needs no download.

use serde_json::Value;

use crate::site::{SQUARE, Site, number, soon};

/// Six clips each of three of the simulator's sounds, recorded one at a time.
fn teach(site: &Site) {
    let mut labels = "file,label\n".to_owned();
    for (label, sound) in [
        ("engine", "source = [{ sound = 'engine', position_m = [15, 0] }]"),
        ("bird", "source = [{ sound = 'chirps', position_m = [15, 0] }]"),
        ("shot", "bang = [{ position_m = [15, 0], times_s = [0.2] }]"),
    ] {
        let one_microphone = "duration_s = 1\narray = { shape = 'single' }\nnode = [{ position_m = [0, 0] }]";
        site.write("lesson.toml", &format!("{one_microphone}\n{sound}"));
        for seed in 11..17 {
            site.start(&format!("sim scene lesson.toml --seed {seed} --out {label}{seed}")).succeeds();
            labels += &format!("{label}{seed}/n1.wav,{label}\n");
        }
    }
    site.write("labels.csv", &labels);
    site.start("edge train labels.csv --kind tree --trees 10 --copies 8 --out model").succeeds();
}

#[test]
fn two_sounds_at_once_and_a_bang_each_get_their_own_label() {
    let sounds = "source = [{ sound = 'engine', position_m = [8, 12] }, { sound = 'chirps', position_m = [22, 20] }]
                  bang = [{ position_m = [17, 6], times_s = [4] }]";
    let site = Site::new(60, &[SQUARE, sounds]);
    teach(&site);
    let (server, start) = (site.serve(), soon());
    let options = format!("--array array.csv --model model --server {} --start {start}", server.address);
    let _nodes = [1, 2, 3, 4].map(|n| site.start(&format!("edge run --input n{n}.wav {options}")));
    for (kind, label, [x_m, y_m]) in
        [("track", "engine", [8.0, 12.0]), ("track", "bird", [22.0, 20.0]), ("event", "shot", [17.0, 6.0])]
    {
        let is_there = |line: &Value| (number(line, "x_m") - x_m).hypot(number(line, "y_m") - y_m) < 2.0;
        let is_named = |line: &Value| line["type"] == kind && line["label"] == label && line.get("x_m").is_some();
        server.watch.output.object(|line| is_named(line) && is_there(line));
    }
    let filter = site.start(&format!("fusion watch --server {} --label bird --label drone", server.address));
    assert!(filter.log.after("no node offers the label").starts_with(" 'drone'"));
}

#[test]
fn the_demo_names_its_sounds() {
    let site = Site::new(1, &[SQUARE]);
    let demo = site.start("sim demo --headless --seconds 80");
    let watch = site.start(&format!("fusion watch --server {}", demo.log.after("watch --server ")));
    assert!(demo.log.after("to label real ones").contains("fetch-model"));
    for (kind, label) in [("track", "engine"), ("track", "voice"), ("track", "drone"), ("event", "gunshot")] {
        watch.output.object(|line| line["type"] == kind && line["label"] == label);
    }
}
