//! Acoustic emissions in a plate and a beam.

use tyto_locate::Weather;

use crate::scene::{Place, Scene, assert_at, covers, error_m};

const PLATE: [Place; 4] = [[-0.25, -0.2], [0.25, -0.2], [0.25, 0.2], [-0.25, 0.2]];

fn steel(sensors: &[Place], seed: u64) -> Scene {
    let mut scene = Scene::new(sensors, seed);
    (scene.speed_mps, scene.time_noise_s) = (5000.0, 1e-6);
    scene.settings.weather = Weather::new(None, Some(5000.0), None).unwrap();
    scene
}

#[test]
fn repeated_emissions_refine_each_of_two_places() {
    let (mut inside, places) = (0, [[0.08, -0.05], [-0.1, 0.1]].repeat(30));
    for seed in 0..20 {
        let mut scene = steel(&PLATE, seed);
        for (index, &place) in places.iter().enumerate() {
            scene.bang(1.0 + 0.013 * index as f64, place, 0.0);
        }
        let events = scene.events();
        assert_at(&events, &places, 0.02);
        assert_at(&events[58..], &places[58..], 0.004);
        assert!(events[58].fix.var_x_m2 < events[0].fix.var_x_m2 / 10.0);
        inside += usize::from(covers(&events[58], places[58]));
    }
    assert!(inside >= 18, "{inside}");
}

#[test]
fn two_sensors_place_an_emission_along_a_beam() {
    let mut scene = steel(&[[0.0, 0.0], [1.2, 1.6]], 1);
    scene.bang(1.0, [0.3, 0.4], 0.0);
    let events = scene.events();
    assert_at(&events, &[[0.3, 0.4]], 0.015);
    assert!(error_m(&events[0], [0.3, 0.4]) > 0.0 && (events[0].time.seconds() - 1.0).abs() < 5e-6);
}

#[test]
fn a_plate_may_stand_upright() {
    let mut scene = steel(&PLATE, 1);
    scene.bang(1.0, [0.1, 0.05], 0.0);
    scene.site.nodes.iter_mut().for_each(|node| node.position_m.swap(1, 2));
    let [x_m, y_m, z_m] = scene.events()[0].fix.position_m;
    assert!((x_m - 0.1).hypot(z_m - 0.05) < 0.015 && y_m.abs() < 0.001);
}
