//! Lateness, order, labels and bad input.

use proptest::prelude::*;
use tyto_common::report::{Content, Label, Onset, Report};
use tyto_common::site::Site;
use tyto_common::time::Time;
use tyto_locate::{Locator, Refusal, Wall};

use crate::scene::{Scene, assert_at, ring, standing};

/// A node takes 0.1 s to report, which the server's lag of 0.25 s covers. So this leaves 0.55 s for the network.
#[test]
fn an_event_comes_within_one_step_of_the_last_arrival_that_it_needs() {
    for seed in 0..20 {
        let ring = |count| Scene::new(&ring(count, 400.0), seed);
        for (mut scene, needed) in [(ring(8), 5), (ring(8).with_arrays(), 3), (ring(4), 4), (ring(3).with_arrays(), 3)]
        {
            let ([x_m, y_m], count) = (scene.anywhere(60.0), scene.site.nodes.len());
            scene.bang(1.0 + 0.01 * seed as f64, [x_m + 100.0, y_m], 0.0);
            let mut times: Vec<Time> = scene.reports[count..].iter().map(|report| report.time).collect();
            times.sort();
            let revisions = scene.revisions(|_| 0.0);
            assert!(revisions[0].0.seconds_since(times[needed - 1]) <= 0.2, "{seed} {count} {needed}");
            assert_eq!(standing(revisions)[0].nodes.len(), count);
        }
    }
}

#[test]
fn a_late_node_revises_the_event() {
    let mut scene = Scene::new(&ring(6, 100.0), 1);
    scene.bang(1.0, [10.0, 20.0], 0.0);
    let revisions = scene.revisions(|report| if &*report.node == "n3" { 30.0 } else { 0.0 });
    let [.., (_, before), (when, after)] = &revisions[..] else { panic!("{revisions:?}") };
    assert_eq!((before.nodes.len(), after.nodes.len(), &before.id), (5, 6, &after.id));
    assert!(when.seconds() > 30.0);
}

#[test]
fn labels_that_come_later_name_the_event() {
    for named in [false, true] {
        let mut scene = Scene::new(&ring(4, 50.0), 1).with_arrays();
        scene.bang(1.0, [10.0, 20.0], 0.0);
        if named {
            scene.name("shot");
        }
        for (node, name) in ["gunshot", "glass", "gunshot"].into_iter().enumerate() {
            let labels = vec![Label { name: name.into(), confidence: 0.9 }];
            let (content, node) = (Content::Labels { sound: 4 + node as u64, labels }, format!("n{node}").into());
            scene.reports.push(Report { node, time: Time::from_seconds(2.5), content });
        }
        let label = scene.events().remove(0).label.unwrap();
        assert!(&*label.name == "gunshot" && (label.confidence - 0.6).abs() < 1e-9);
    }
}

#[test]
fn nodes_can_be_added_moved_and_removed_while_it_runs() {
    let mut scene = Scene::new(&ring(6, 100.0), 1).with_arrays();
    scene.bang(1.0, [10.0, 20.0], 0.0);
    scene.bang(9.0, [-30.0, 5.0], 0.0);
    let (mut before, mut after) = (scene.site.clone(), scene.site.clone());
    before.nodes.truncate(5);
    before.nodes[4].position_m[0] += 60.0;
    after.nodes.remove(0);
    after.nodes.reverse();
    let (mut locator, mut revisions) = (Locator::new(&Site::default(), &scene.settings), Vec::new());
    for (site, span_s) in [(before, 0.0..5.0), (after, 5.0..15.0)] {
        locator.set_site(&site);
        for report in scene.reports.iter().filter(|report| span_s.contains(&report.time.seconds())) {
            assert_eq!(locator.push(report).is_ok(), site.nodes.iter().any(|node| node.name == report.node));
        }
        locator.advance(Time::from_seconds(span_s.end), &mut |event| revisions.push((Time::ZERO, event.clone())));
    }
    let events = standing(revisions);
    assert_at(&events, &[[10.0, 20.0], [-30.0, 5.0]], 2.0);
    let heard = |event: usize, node: &str| events[event].nodes.contains(&node.into());
    assert!(heard(0, "n0") && !heard(0, "n5") && !heard(1, "n0") && heard(1, "n4") && heard(1, "n5"));
}

#[test]
fn bad_reports_are_refused_by_cause() {
    let scene = Scene::new(&ring(3, 50.0), 1);
    let mut locator = Locator::new(&scene.site, &scene.settings);
    let report = |node: &str, time_sigma_s| Report {
        node: node.into(),
        time: Time::ZERO,
        content: Content::Onset(Box::new(Onset { time_sigma_s, ..Onset::default() })),
    };
    assert_eq!(locator.push(&report("x", None)), Err(Refusal::UnknownNode("x".into())));
    assert!(locator.push(&report("n0", Some(f64::NAN))).unwrap_err().to_string().contains("NaN"));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn delays_and_duplicates_leave_the_same_events(seed: u64, delays_s in prop::collection::vec(0.0..3.0, 7)) {
        let mut scene = Scene::new(&ring(6, 100.0), seed).with_arrays();
        let places = [scene.anywhere(70.0), scene.anywhere(70.0)];
        scene.bang(4.0, places[0], 0.0);
        scene.bang(5.0, places[1], 0.0);
        scene.reports.extend_from_within(6..9);
        let mut delays_s = delays_s.into_iter().cycle();
        assert_at(&standing(scene.revisions(|_| delays_s.next().unwrap())), &places, 2.0);
    }

    #[test]
    fn any_onsets_on_any_site_give_only_sound_ellipses(
        places in prop::collection::vec([-2..3, -2..3].prop_map(|place: [i32; 2]| place.map(|n| 10.0 * f64::from(n))), 1..7),
        onsets in prop::collection::vec((0..7usize, 0..12, -4.0..4.0), 0..30),
        arrays: bool,
        named: bool,
        walled: bool,
    ) {
        let mut scene = Scene::new(&places, 1);
        (scene.bearing_noise_deg, scene.time_noise_s) = (arrays.then_some(0.0), 0.0);
        scene.settings.walls.extend(Wall::new([-30.0, 10.0], [30.0, 10.0]).into_iter().filter(|_| walled));
        for (node, tick, angle_rad) in onsets {
            scene.onset(node % places.len(), 1.0 + 0.01 * f64::from(tick), angle_rad, 0.0);
        }
        if named {
            scene.name("one");
        }
        for (_, event) in scene.revisions(|_| 0.0) {
            let fix = event.fix;
            prop_assert!(fix.position_m.iter().all(|metres| metres.is_finite()) && event.time_sigma_s > 0.0);
            prop_assert!(fix.var_x_m2 > 0.0 && fix.var_z_m2 > 0.0 && fix.var_x_m2 * fix.var_y_m2 > fix.cov_xy_m2.powi(2));
        }
    }
}
