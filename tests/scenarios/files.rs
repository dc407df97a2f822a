//! Recordings through `observe` and `replay`.

use serde_json::Value;

use crate::site::{SQUARE, Site, WALKER, number};

#[test]
fn recordings_become_tracks() {
    let site = Site::new(20, &[SQUARE, WALKER]);
    site.write("heard.csv", &site.start("edge observe n1.wav n2.wav n3.wav n4.wav --array array.csv").succeeds());
    let replay = site.start("fusion replay --nodes nodes.csv heard.csv --tracks tracks.csv");
    replay.log.after("1 track, 0 events");
    replay.succeeds();
    let score: Value = site.start("sim score . tracks.csv").succeeds().parse().unwrap();
    assert!(number(&score, "gospa_per_source_m") < 1.0, "{score}");
}

#[test]
fn a_bad_recording_is_named_and_the_rest_are_heard() {
    let site = Site::new(4, &[SQUARE, WALKER]);
    let whole = std::fs::read(site.path("n1.wav")).unwrap();
    std::fs::write(site.path("n1.wav"), &whole[..whole.len() / 2]).unwrap();
    let observe = site.start("edge observe n1.wav gone.wav n2.wav --array array.csv");
    let (rows, log) = (observe.output.all(), observe.fails());
    assert!(log.contains("n1.wav: the file is cut off") && log.contains("gone.wav: No such file"), "{log}");
    assert!(rows.contains(",n1,bearing,") && rows.contains(",n2,bearing,"));
}

#[test]
fn an_array_that_does_not_fit_the_audio_is_refused() {
    let site = Site::new(1, &[SQUARE]);
    site.write("wide.csv", "channel,x_m,y_m\n1,0,0\n8,0.1,0\n");
    for command in ["observe", "run --input"] {
        let log = site.start(&format!("edge {command} n1.wav --array wide.csv")).fails();
        assert!(log.contains("n1.wav") && log.contains('8') && log.contains('6'), "{log}");
    }
}
