//! One incident is one alert, and two are two.

use proptest::prelude::*;
use tyto_common::event::Event;
use tyto_common::site::Site;
use tyto_rules::{Alert, Rule, SourceId};

use crate::yard::{Noise, Yard, at, error_m, noise, square};

const HERE: [f64; 2] = [30.0, 40.0];

#[test]
fn a_scream_that_gives_onsets_bearings_an_echo_a_track_and_an_event_is_one_alert() {
    let (mut yard, scream) = (Yard::new(&Rule::defaults()), noise("scream", HERE));
    let echo = Noise { place_m: [160.0, -30.0], nodes: 1..2, ..scream.clone() };
    let alert = yard.bang(&scream, 5.0).lasting(&scream, 5.0..8.0).lasting(&echo, 5.3..8.3).only(20.0);
    assert!(yard.told[0].0 <= 6.4 && yard.told[0].1.place.is_some(), "{:?}", yard.told[0]);
    assert!(error_m(&alert, HERE) < 3.0 && alert.ongoing && !alert.late);
    assert_eq!((&*alert.message, alert.evidence.len()), ("scream, 50 m north-east of n0", 4));
    assert!(!yard.only(60.0).ongoing);
}

#[test]
fn a_bout_of_barking_is_one_alert_and_the_next_bout_another() {
    let mut yard = Yard::new(&[Rule::on("dog", &["Dog"])]);
    for (bark, time_s) in [5.0, 5.7, 6.3, 12.0, 30.0, 31.0, 55.0, 100.0].into_iter().enumerate() {
        yard.bang(&Noise { nodes: [0..4, 0..1, 2..4][bark % 3].clone(), ..noise("dog", HERE) }, time_s);
    }
    let alerts = yard.until(110.0);
    assert_eq!(Vec::from_iter(alerts.iter().map(|alert| alert.first.seconds().round())), [5.0, 100.0]);
    assert_eq!((alerts[0].last.seconds().round(), alerts[0].ongoing), (55.0, false));
}

#[test]
fn nodes_that_disagree_between_gunshot_and_explosion_raise_one_alert() {
    let shot = Noise { labels: vec![("gunshot", 0.35), ("explosion", 0.3), ("other", 0.35)], ..noise("", HERE) };
    let alert = Yard::new(&Rule::defaults()).bang(&shot, 5.0).only(10.0);
    let label = alert.label.unwrap();
    assert!(&*label.name == "gunshot" && (label.confidence - 0.65).abs() < 1e-9);
    assert!(matches!(alert.place, Some((SourceId::Event(_), _))));
}

#[test]
fn two_shots_at_once_in_two_places_are_two_alerts() {
    let mut yard = Yard::new(&Rule::defaults());
    let alerts = yard.bang(&noise("gunshot", HERE), 5.0).bang(&noise("gunshot", [85.0, 70.0]), 5.15).until(10.0);
    assert_eq!(alerts.len(), 2);
    assert!(error_m(&alerts[0], HERE).min(error_m(&alerts[1], HERE)) < 1.0);
}

#[test]
fn a_threat_that_one_node_hears_alerts_with_its_direction() {
    let lone = Noise { nodes: 0..1, ..noise("glass", HERE) };
    let alert = Yard::new(&Rule::defaults()).bang(&lone, 5.0).only(7.0);
    assert_eq!((&*alert.message, alert.place), ("glass, heard by n0 to its north-east (37°)", None));
    let alert = Yard::of(&Site::default(), &Rule::defaults()).lasting(&lone, 5.0..5.5).only(7.0);
    assert_eq!(alert.message, "glass, heard by n0 at 323° counter-clockwise on its array");
}

#[test]
fn a_scream_in_line_with_a_mower_is_not_placed_at_the_mower() {
    let mut yard = Yard::new(&Rule::defaults());
    let scream = Noise { nodes: 0..1, level_db: -30.0, ..noise("scream", [10.0, 12.0]) };
    let alert = yard.lasting(&noise("vehicle", HERE), 1.0..20.0).lasting(&scream, 10.0..12.0).only(20.0);
    assert!(alert.place.is_none() && alert.evidence.len() == 1, "{alert:?}");
}

#[test]
fn a_threat_is_not_placed_on_a_track_that_most_nodes_call_something_else() {
    let mut yard = Yard::new(&Rule::defaults());
    let unsure = Noise { nodes: 1..4, labels: vec![("vehicle", 0.7), ("scream", 0.3)], ..noise("", HERE) };
    yard.lasting(&unsure, 1.0..20.0).goes_on(&Noise { nodes: 0..1, ..noise("vehicle", HERE) }, 1.0..10.0);
    let alert = yard.goes_on(&Noise { nodes: 0..1, ..noise("scream", HERE) }, 10.0..20.0).only(20.0);
    assert!(alert.place.is_none(), "{alert:?}");
}

#[test]
fn a_voice_that_turns_to_a_scream_alerts_from_then() {
    let mut yard = Yard::new(&Rule::defaults());
    yard.lasting(&noise("speech", HERE), 1.0..60.0).goes_on(&noise("scream", HERE), 60.0..61.0);
    let alert = yard.goes_on(&noise("speech", HERE), 61.0..120.0).only(120.0);
    assert!(error_m(&alert, HERE) < 3.0 && !alert.ongoing);
    assert!((59.0..63.0).contains(&alert.first.seconds()) && alert.last < at(63.0), "{alert:?}");
}

#[test]
fn what_was_heard_in_an_outage_alerts_on_arrival_unless_others_heard_it_too() {
    let mut yard = Yard::new(&Rule::defaults());
    yard.outage = Some(("n0", 1.0..300.0));
    let [voice, scream] = ["speech", "scream"].map(|label| Noise { nodes: 0..1, ..noise(label, HERE) });
    yard.lasting(&voice, 5.0..50.0).goes_on(&scream, 50.0..51.0).goes_on(&voice, 51.0..200.0);
    assert_eq!(yard.bang(&noise("gunshot", HERE), 100.0).only(299.0).evidence.len(), 3);
    let [shot, scream] = &yard.until(301.0)[..] else { panic!("{:#?}", yard.told) };
    assert!(shot.evidence.len() == 4 && !shot.late);
    assert!(scream.late && (49.0..52.0).contains(&scream.first.seconds()), "{scream:?}");
    assert!(scream.message.starts_with("reported late: scream"));
}

#[test]
fn a_withdrawn_event_withdraws_an_alert_only_if_no_node_named_the_threat() {
    let anything = Rule { zone: Some("shed".into()), ..Rule::on("anything", &[]) };
    let mut yard = Yard::new(&[Rule::on("shot", &["gunshot"]), anything]);
    let Some((SourceId::Event(id), fix)) = yard.bang(&noise("gunshot", HERE), 5.0).until(15.0).remove(0).place else {
        panic!("{:?}", yard.told)
    };
    let (time, nodes) = (at(5.0), Vec::new());
    let event =
        Event { time, id, revision: 9, withdrawn: true, fix, time_sigma_s: 0.0, level_db: None, label: None, nodes };
    yard.sentry.take_event(&event, at(15.0));
    let outline = |alert: &Alert| (alert.rule.clone(), alert.withdrawn, alert.place.is_some());
    let outlines = Vec::from_iter(yard.until(16.0).iter().map(outline));
    assert_eq!(outlines, [("anything".into(), true, true), ("shot".into(), false, false)]);
}

#[test]
fn editing_the_rules_keeps_an_incident_and_removing_its_rule_ends_it() {
    let mut yard = Yard::new(&Rule::defaults());
    yard.lasting(&noise("scream", HERE), 1.0..20.0).only(5.0);
    yard.sentry.set_rules(&[Rule { min_confidence: 0.6, ..Rule::on("scream", &["scream"]) }], &[], at(5.0));
    assert!(yard.only(10.0).ongoing);
    yard.sentry.set_rules(&[], &[], at(10.0));
    assert!(!yard.only(11.0).ongoing);
}

#[test]
fn an_incident_goes_on_across_a_restart() {
    let scream = noise("scream", HERE);
    let before = Alert { id: 0, ..Yard::new(&Rule::defaults()).lasting(&scream, 1.0..5.0).only(5.0) };
    let mut yard = Yard::new(&Rule::defaults());
    yard.sentry.resume(before, at(0.0));
    let after = yard.lasting(&scream, 8.0..12.0).only(50.0);
    assert!(after.id == 0 && after.first < at(2.0) && after.last > at(11.0) && !after.ongoing, "{after:?}");
}

proptest! {
    #[test]
    fn any_one_threat_is_one_alert_within_two_seconds(
        place_m in [-60.0..160.0, -60.0..160.0],
        (first, count, placed) in (0..4usize, 1..=4usize, 0..=4usize),
        (is_sudden, lasts_s) in prop_oneof![Just((true, 0.0)), (any::<bool>(), 0.3..5.0)],
    ) {
        let site = Site { nodes: square().nodes[..placed].to_vec(), anchor: None };
        let scream = Noise { nodes: first..(first + count).min(4), ..noise("scream", place_m) };
        let mut yard = Yard::of(&site, &Rule::defaults());
        if is_sudden {
            yard.bang(&scream, 3.0);
        }
        yard.lasting(&scream, 3.0..3.0 + lasts_s).only(15.0);
        prop_assert!(yard.told[0].0 <= 5.0);
    }
}
