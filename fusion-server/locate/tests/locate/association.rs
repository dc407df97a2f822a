//! Which onsets belong together.

use rand::prelude::*;

use tyto_common::report::Content;

use crate::scene::{Scene, assert_at, grid, ring};

const SEEDS: u64 = 10;

/// Six single microphones, and five arrays.
fn sites() -> impl Iterator<Item = Scene> {
    (0..SEEDS).flat_map(|seed| [Scene::new(&ring(6, 150.0), seed), Scene::new(&ring(5, 150.0), seed).with_arrays()])
}

#[test]
fn shots_from_two_places_at_once_are_two_events() {
    for mut scene in sites() {
        let ([x1, y1], [x2, y2]) = (scene.anywhere(40.0), scene.anywhere(40.0));
        let places = [[x1 - 60.0, y1], [x2 + 60.0, y2]];
        scene.bang(1.0, places[0], 0.0);
        scene.bang(1.05, places[1], 0.0);
        assert_at(&scene.events(), &places, 3.0);
    }
}

#[test]
fn every_round_of_rapid_fire_is_an_event() {
    // Automatic, and as fast as a finger can go.
    for gaps_s in [0.099..0.101, 0.15..0.35] {
        let city = (0..2).map(|seed| Scene::new(&ring(8, 400.0), seed));
        for mut scene in sites().take(6).chain(city) {
            let (place, mut time_s) = (scene.anywhere(100.0), 1.0);
            for _ in 0..20 {
                scene.bang(time_s, place, 0.0);
                time_s += scene.rng.random_range(gaps_s.clone());
            }
            assert_at(&scene.events(), &[place; 20], 3.0);
        }
    }
}

#[test]
fn two_quick_shots_from_one_place_are_two_events() {
    for mut scene in sites() {
        let place = scene.anywhere(100.0);
        scene.bang(1.0, place, 0.0);
        scene.bang(1.15, place, 0.0);
        assert_at(&scene.events(), &[place; 2], 3.0);
    }
}

#[test]
fn the_echo_of_an_unlisted_wall_is_no_event() {
    for mut scene in sites() {
        let [x_m, y_m] = scene.anywhere(100.0);
        scene.bang(1.0, [x_m, y_m], 0.0);
        scene.bang(1.0, [x_m, 400.0 - y_m], -2.0);
        assert_at(&scene.events(), &[[x_m, y_m]], 3.0);
    }
}

#[test]
fn missed_arrivals_and_stray_echoes_change_nothing() {
    for seed in 0..SEEDS {
        let mut scene = Scene::new(&grid(4, 200.0), seed);
        let place = scene.anywhere(200.0).map(|offset_m| 300.0 + offset_m);
        scene.bang(1.0, place, 0.0);
        for node in 0..16 {
            let direct = scene.reports[16 + node].clone();
            let Content::Onset(onset) = direct.content else { unreachable!() };
            for _ in 0..3 {
                let later_s = direct.time.seconds() + scene.rng.random_range(0.04..1.0);
                scene.onset(node, later_s, 0.0, onset.sound.level_db.unwrap() - 7.0);
            }
        }
        (16..32).rev().step_by(4).for_each(|index| drop(scene.reports.remove(index)));
        assert_at(&scene.events(), &[place], 3.0);
    }
}

#[test]
fn hail_is_no_event_and_hides_no_shot() {
    for rate_hz in [0.5, 5.0, 50.0] {
        for mut scene in sites().take(6) {
            scene.hail(1.0, 21.0, rate_hz, -60.0);
            scene.bang(10.0, [20.0, -30.0], 0.0);
            // The first few stones are no crowd yet, so they can meet by chance.
            let mut events = scene.events();
            events.retain(|event| event.time.seconds() > 1.5);
            assert_at(&events, &[[20.0, -30.0]], 3.0);
        }
    }
}

#[test]
fn a_blast_that_four_hundred_nodes_hear_is_one_event() {
    let mut scene = Scene::new(&grid(20, 100.0), 1);
    scene.wind_mps = [3.0, 1.0];
    scene.bang(1.0, [730.0, 1020.0], 0.0);
    assert_at(&scene.events(), &[[730.0, 1020.0]], 3.0);
}

#[test]
fn arrays_with_unsynchronised_clocks_still_place_a_sound() {
    for seed in 0..SEEDS {
        let mut scene = Scene::new(&ring(3, 15.0), seed).with_arrays();
        scene.clocks_s = vec![0.0, 0.01, -0.01];
        let places: Vec<_> = (0..20).map(|_| scene.anywhere(7.0)).collect();
        for (index, &place) in places.iter().enumerate() {
            scene.bang(1.0 + 3.0 * index as f64, place, 0.0);
        }
        let events = scene.events();
        assert_at(&events, &places, 6.0);
        assert_at(&events[12..], &places[12..], 3.0);
    }
}

#[test]
fn a_bad_clock_is_found_out_and_set_aside() {
    for (mut scene, offset_s) in sites().zip([0.04, 0.06, 0.3, -0.04, -0.1].into_iter().cycle()) {
        scene.settings.weather = tyto_locate::Weather::new(Some(20.0), None, Some([0.0; 2])).unwrap();
        scene.clocks_s[2] = offset_s;
        let places: Vec<_> = (0..10).map(|_| scene.anywhere(90.0)).collect();
        for (index, &place) in places.iter().enumerate() {
            scene.bang(1.0 + 5.0 * index as f64, place, 0.0);
        }
        let events = scene.events();
        assert_at(&events, &places, 10.0);
        assert_at(&events[6..], &places[6..], 1.0);
        let [notice] = &scene.notices[..] else { panic!("{offset_s} {:?}", scene.notices) };
        assert!(&*notice.node == "n2" && (notice.late_s.unwrap() / offset_s - 1.0).abs() < 0.5, "{notice}");
    }
}

#[test]
fn a_named_sound_keeps_the_bearing_of_a_node_that_is_an_hour_off() {
    let mut scene = Scene::new(&ring(3, 15.0), 1).with_arrays();
    scene.clocks_s[1] = 3600.0;
    scene.bang(1.0, [3.0, 4.0], 0.0);
    scene.name("clap");
    let events = scene.events();
    assert_at(&events, &[[3.0, 4.0]], 1.0);
    assert_eq!((&*events[0].id, events[0].nodes.len()), ("clap", 3));
    assert!((events[0].time.seconds() - 1.0).abs() < 0.01);
}
