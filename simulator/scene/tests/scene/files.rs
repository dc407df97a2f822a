use proptest::prelude::*;
use tyto_scene::Scene;

const NODE: &str = "[[node]]\nposition_m = [0, 0]\n";

#[test]
fn every_built_in_scene_reports_and_renders() {
    for name in Scene::built_in_names() {
        let world = Scene::built_in(name).unwrap().world(1);
        assert!(world.reports().all(|report| report.content.check().is_ok()), "{name}");
        assert!(name == "district" || world.renderer(0).is_ok(), "{name}");
    }
    assert!(Scene::built_in("nope").err().unwrap().to_string().contains("demo, crossing"));
}

#[test]
fn mistakes_are_named_with_their_line() {
    for (rest, expected) in [
        ("heading = 3", "line 3: unknown field `heading`"),
        ("gain_db = nan", "line 3: NaN is outside"),
        ("name = '../up'", "line 3: the node name '../up' cannot name a file"),
        ("name = 'c:d'", "cannot name a file"),
        ("offline_s = [[5, 2]]", "line 3: write two numbers, the smaller first"),
        ("array = { shape = 'ring', microphones = 4, radius_m = 0 }", "line 3: channels 1 and 2 are in the same place"),
        ("[[node]]\nname = 'N1'\nposition_m = [1, 1]", "line 3: two nodes are called 'N1'"),
        ("[[node]]\nname = 'b'", "line 3: a node needs a position_m"),
        ("[[source]]\nposition_m = [1, 2, 3, 4]", "line 4: a place is"),
        ("[[source]]\nsound = 'cat'", "line 4: unknown variant `cat`, expected one of `noise`"),
        ("[[source]]\nsound = 'siren'", "line 3: a source needs position_m or path_m"),
        ("[[source]]\npath_m = [[0, 0], [9, 9]]\nspeed_mps = 300", "line 3: 300 m/s is above 137"),
        ("[air]\ntemperature_c = 293", "line 4: 293.0 is outside -70 to 60"),
        ("[[bang]]\nposition_m = [1, 1]\ntimes_s = [70]", "line 3: a bang comes after"),
        ("[grid]\nnodes = 100000\nspacing_m = 1", "the scene has 100001 nodes"),
        ("[[source", "line 3: "),
    ] {
        let error = Scene::from_toml(&format!("{NODE}{rest}")).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(Scene::from_toml("").err().unwrap().to_string().contains("has 0 nodes"));
}

#[test]
fn faults_change_neither_the_truth_nor_what_the_owner_believes() {
    let text = "grid = { nodes = 9, spacing_m = 50, jitter_m = 9 }\nwalkers = [{ count = 4 }]\n";
    let [clean, faulty] = ["", "faults = { heading_sigma_deg = 5 }"].map(|more| crate::world(&format!("{text}{more}")));
    assert_eq!((clean.site(), clean.truth_at(33.0)), (faulty.site(), faulty.truth_at(33.0)));
    assert_eq!(clean.site().nodes[0].heading, Some(clean.nodes()[0].true_heading));
    assert_ne!(faulty.site().nodes[0].heading, Some(faulty.nodes()[0].true_heading));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    /// Each `#` becomes an ordinary number, or now and then an extreme one.
    #[test]
    fn a_scene_that_is_accepted_gives_finite_results(
        numbers in prop::collection::vec(
            prop_oneof![6 => Just("1"), 4 => Just("2"), 2 => Just("0"), 2 => Just("1e-300"), 1 => Just("60"), 1 => Just("1e5")],
            20,
        )
    ) {
        let template = "duration_s = 2\nrate_hz = 8000\nground_reflection = 1\nair = { wind_mps = [#, 0] }
            node = [{ position_m = [#, 1, #], clock_offset_s = #, clock_step = { at_s = 0.1, by_s = # } }]
            source = [{ path_m = [[#, 1, #], [#, #]], speed_mps = #, turn_s = #, loop = true }]
            wall = [{ from_m = [#, #], to_m = [#, #] }]
            bang = [{ position_m = [#, 1, #], times_s = [0], level_db = # }]
            walkers = [{ count = 1, speed_mps = [0, #], bursts = { on_s = [0.1, 1], off_s = [0, #] } }]";
        let text = numbers.iter().fold(template.to_owned(), |text, number| text.replacen('#', number, 1));
        if let Ok(scene) = Scene::from_toml(&text) {
            let (world, mut samples) = (scene.world(1), vec![0.0; 12_000]);
            world.renderer(0).unwrap().render(&mut samples);
            prop_assert!(samples.iter().all(|sample| sample.abs() <= 1.0), "{}", text);
            prop_assert!(world.truth_at(1.0).iter().flat_map(|source| source.position_m).all(f64::is_finite));
            prop_assert!(world.reports().all(|report| report.content.check().is_ok() && report.time.is_possible()));
        }
    }
}
