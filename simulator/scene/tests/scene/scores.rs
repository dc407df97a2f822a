use proptest::prelude::*;
use tyto_common::time::Time;
use tyto_common::track::{Fix, Track, TrackStatus};
use tyto_scene::{Score, Scorer, TrueSource};

const CUTOFF_M: f64 = 10.0;

fn track(time_s: f64, id: u64, x_m: f64) -> Track {
    Track {
        time: Time::from_seconds(100.0 + time_s),
        id,
        status: TrackStatus::Heard,
        fix: Fix { position_m: [x_m, 0.0, 0.0], var_x_m2: 1.0, var_y_m2: 1.0, ..Fix::default() },
        velocity_mps: [0.0; 3],
        existence: 1.0,
        level_db: None,
        label: None,
    }
}

/// Against sources that stand on the x axis.
fn score(tracks: &[Track], sources_m: &[f64], duration_s: u32) -> Score {
    let mut scorer = Scorer::new(CUTOFF_M, Time::from_seconds(100.0));
    tracks.iter().for_each(|track| scorer.push(track));
    let source = |(k, &x_m): (usize, &f64)| TrueSource {
        name: k.to_string().into(),
        position_m: [x_m, 0.0, 50.0],
        label: "any".into(),
    };
    scorer.score(duration_s, |_| sources_m.iter().enumerate().map(source).collect())
}

#[test]
fn the_parts_add_up() {
    let found = score(&[track(1.0, 1, 3.0), track(1.0, 2, 101.0), track(1.0, 3, 500.0)], &[0.0, 100.0, 200.0], 1);
    assert_eq!((found.localisation_m, found.missed_m, found.false_m, found.gospa_m), (4.0, 5.0, 5.0, 14.0));
    assert_eq!((found.rmse_m, found.inside_95, found.false_tracks), (Some(5f64.sqrt()), Some(0.5), 1.0));
    assert_eq!(score(&[], &[0.0, 1.0], 9).gospa_per_source_m, CUTOFF_M / 2.0);
}

#[test]
fn only_the_latest_fresh_row_counts_and_it_is_moved_on() {
    let moving = Track { velocity_mps: [4.0, 0.0, 0.0], ..track(0.5, 1, 0.0) };
    let ended = Track { status: TrackStatus::Ended, ..track(0.9, 1, 7.0) };
    let found = score(&[track(1.01, 1, 8.0), ended, moving, track(0.4, 1, 9.0), track(0.39, 2, 0.0)], &[0.0], 1);
    assert_eq!(found.gospa_m, 2.0);
}

#[test]
fn a_source_keeps_its_track_while_that_is_near_and_switches_across_a_gap() {
    let tracks = [track(1.0, 1, 1.0), track(2.0, 1, 9.0), track(2.0, 2, 0.0), track(4.0, 2, 0.0)];
    assert_eq!([2, 4].map(|duration_s| score(&tracks, &[0.0], duration_s).switches), [0, 1]);
}

/// GOSPA by trying every assignment.
fn exhaustive_m(sources_m: &[f64], tracks_m: &[f64]) -> f64 {
    let Some((source_m, rest_m)) = sources_m.split_first() else { return CUTOFF_M / 2.0 * tracks_m.len() as f64 };
    let paired = (0..tracks_m.len())
        .map(|k| (source_m - tracks_m[k]).abs() + exhaustive_m(rest_m, &[&tracks_m[..k], &tracks_m[k + 1..]].concat()));
    paired.fold(CUTOFF_M / 2.0 + exhaustive_m(rest_m, tracks_m), f64::min)
}

proptest! {
    #[test]
    fn the_assignment_is_the_best_there_is(
        sources_m in prop::collection::vec(0.0..50.0, 0..6),
        tracks_m in prop::collection::vec(0.0..50.0, 0..6),
    ) {
        let tracks: Vec<_> = (0..).zip(&tracks_m).map(|(id, &x_m)| track(1.0, id, x_m)).collect();
        prop_assert!((score(&tracks, &sources_m, 1).gospa_m - exhaustive_m(&sources_m, &tracks_m)).abs() < 1e-9);
    }
}
