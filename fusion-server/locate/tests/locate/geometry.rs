//! Ellipses, what decides a point, and walls.

use tyto_locate::{Wall, Weather};

use crate::scene::{Scene, assert_at, covers, error_m, ring};

#[test]
fn ellipses_allow_for_weather_that_was_not_given() {
    for arrays in [false, true] {
        let mut inside = 0;
        for seed in 0..200 {
            let mut scene = Scene::new(&ring(6, 150.0), seed);
            scene.bearing_noise_deg = arrays.then_some(2.0);
            scene.speed_mps += 6.0 * scene.normal();
            scene.wind_mps = [(); 2].map(|()| 2.5 * scene.normal());
            let place = scene.anywhere(130.0);
            scene.bang(1.0, place, 0.0);
            inside += usize::from(matches!(&scene.events()[..], [event] if covers(event, place)));
        }
        assert!(inside >= 186, "{inside}");
    }
}

#[test]
fn a_sound_far_above_the_nodes_has_an_honest_ellipse() {
    let is_covered = |&seed: &u64| {
        let mut scene = Scene::new(&[ring(6, 70.0), vec![[0.0, 0.0]]].concat(), seed);
        scene.height_m = 50.0;
        let place = scene.anywhere(45.0);
        scene.bang(1.0, place, 0.0);
        matches!(&scene.events()[..], [event] if covers(event, place))
    };
    let inside = (0..40).filter(is_covered).count();
    assert!(inside >= 34, "{inside}");
}

#[test]
fn given_weather_is_used_and_narrows_the_ellipse() {
    let mut scene = Scene::new(&ring(5, 150.0), 1);
    (scene.speed_mps, scene.wind_mps, scene.time_noise_s) = (331.3, [-5.0, 3.0], 1e-4);
    scene.bang(1.0, [70.0, 40.0], 0.0);
    let unknown = scene.events().remove(0);
    scene.settings.weather = Weather::new(Some(0.0), None, Some([-5.0, 3.0])).unwrap();
    let known = scene.events().remove(0);
    assert!(error_m(&known, [70.0, 40.0]) < 0.15 && error_m(&unknown, [70.0, 40.0]) > 1.0);
    assert!(known.fix.var_x_m2 < unknown.fix.var_x_m2);
}

#[test]
fn sounds_from_several_places_reveal_the_weather() {
    let mut scene = Scene::new(&ring(6, 150.0), 2);
    (scene.speed_mps, scene.wind_mps, scene.time_noise_s) = (335.0, [-4.0, 3.0], 1e-4);
    let places: Vec<_> = (0..12).map(|_| scene.anywhere(130.0)).collect();
    for (index, &place) in places.iter().enumerate() {
        scene.bang(1.0 + 5.0 * index as f64, place, 0.0);
    }
    let events = scene.events();
    assert_at(&events[8..], &places[8..], 0.7);
    assert!(events.iter().zip(&places).all(|(event, &place)| covers(event, place)));
}

#[test]
fn geometry_that_cannot_decide_a_point_gives_none() {
    let line = [[0.0, 0.0], [50.0, 0.0], [110.0, 0.0], [150.0, 0.0], [200.0, 0.0]];
    let cases = [
        ("two times", Scene::new(&line[..2], 1), [20.0, 30.0]),
        ("one array", Scene::new(&line[..1], 1).with_arrays(), [20.0, 30.0]),
        ("parallel bearings", Scene::new(&line[..2], 1).with_arrays(), [150.0, 0.0]),
        ("either side of a line", Scene::new(&line, 1), [80.0, 60.0]),
        ("far away", Scene::new(&ring(5, 20.0), 1).with_arrays(), [1500.0, 900.0]),
    ];
    for (case, mut scene, place) in cases {
        scene.bang(1.0, place, 0.0);
        assert_eq!(scene.events(), [], "{case}");
        scene.name("known");
        assert_eq!(scene.events(), [], "{case}, named");
    }
}

#[test]
fn the_fewest_nodes_that_decide_a_point_give_one() {
    for seed in 0..20 {
        for mut scene in [Scene::new(&ring(3, 60.0), seed), Scene::new(&ring(2, 40.0), seed).with_arrays()] {
            let place = scene.anywhere(20.0);
            scene.bang(1.0, place, 0.0);
            assert_at(&scene.events(), &[place], 4.0);
        }
    }
}

#[test]
fn one_array_and_a_wall_place_a_sound() {
    for seed in 0..20 {
        let mut scene = Scene::new(&[[0.0, 0.0]], seed).with_arrays();
        let [x_m, y_m] = scene.anywhere(6.0);
        let place = [x_m + 18.0, y_m];
        scene.bang(1.0, place, 0.0);
        scene.bang(1.0, [place[0], 30.0 - place[1]], -3.0);
        assert_eq!(scene.events(), []);
        scene.settings.walls = vec![Wall::new([-50.0, 15.0], [50.0, 15.0]).unwrap()];
        for _ in ["found", "named"] {
            assert_at(&scene.events(), &[place], 6.0);
            scene.name("known");
        }
        // The bounce would miss a wall that ends sooner.
        scene.settings.walls = vec![Wall::new([-50.0, 15.0], [-10.0, 15.0]).unwrap()];
        assert_eq!(scene.events(), []);
    }
}

#[test]
fn impossible_settings_are_refused() {
    assert!(Wall::new([1.0, 1.0], [1.0, 1.0]).is_err() && Wall::new([f64::NAN, 1.0], [1.0, 1.0]).is_err());
    assert!(Weather::new(None, None, Some([f64::NAN, 0.0])).is_err());
    assert!(Weather::new(None, None, Some([100.0, 0.0])).is_err());
}
