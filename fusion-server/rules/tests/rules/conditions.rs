//! Each condition lets a sound through or holds it back, and says which it did.

use tyto_common::site::Node;
use tyto_rules::{Hours, Rule, Zone};

use crate::yard::{Noise, Yard, noise, shed, square};

const INSIDE: [f64; 2] = [30.0, 40.0];
const OUTSIDE: [f64; 2] = [70.0, 60.0];

fn hours(text: &str) -> Option<Hours> {
    text.to_owned().try_into().ok()
}

#[test]
fn each_condition_that_fails_is_named() {
    let (zone, min_level_db) = (Some("shed".into()), Some(-30.0));
    let strict =
        Rule { zone, min_level_db, min_duration_s: 3.0, hours: hours("22:00-02:30"), ..Rule::on("dog", &["dog"]) };
    let dog = noise("dog", INSIDE);
    Yard::new(std::slice::from_ref(&strict)).lasting(&dog, 1.0..8.0).only(15.0);
    let by_day = Rule { hours: hours("2:30-24:00"), ..strict.clone() };
    for (rule, noise, end_s, words) in [
        (&strict, noise("bird", INSIDE), 8.0, "no rule asks for the label 'bird'"),
        (&strict, Noise { labels: vec![], ..dog.clone() }, 8.0, "it has no label"),
        (&strict, Noise { labels: vec![("dog", 0.4)], ..dog.clone() }, 8.0, "as dog is 0.40, under 0.5"),
        (&strict, noise("dog", OUTSIDE), 8.0, "outside the zone 'shed'"),
        (&strict, Noise { level_db: -40.0, ..dog.clone() }, 8.0, "under -30 dB"),
        (&strict, dog.clone(), 3.0, "under 3 s"),
        (&by_day, dog.clone(), 8.0, "outside the hours 02:30-00:00"),
    ] {
        let reasons = Yard::new(std::slice::from_ref(rule)).lasting(&noise, 1.0..end_s).none(15.0);
        assert!(reasons.contains(words) && reasons.lines().count() == 1, "{words}: {reasons}");
    }
}

#[test]
fn among_thousands_of_nodes_a_threat_alerts_as_soon_and_other_sounds_are_still_explained() {
    let mut large = square();
    let far = |n: u32| Node {
        name: format!("far{n}").into(),
        position_m: [1e4 + 100.0 * f64::from(n % 70), 100.0 * f64::from(n / 70), 0.0],
        ..Node::default()
    };
    large.nodes.extend((0..5000).map(far));
    let rules = [Rule::on("scream", &["scream"])];
    let [among_few, among_many] = [square(), large.clone()].map(|site| {
        let mut yard = Yard::of(&site, &rules);
        let alert = yard.lasting(&noise("scream", INSIDE), 1.5..5.0).only(8.0);
        (yard.told[0].0, alert.evidence.len())
    });
    assert_eq!(among_many, among_few);
    let reasons = Yard::of(&large, &rules).lasting(&noise("bird", INSIDE), 1.0..8.0).none(12.0);
    assert!(reasons.contains("no rule asks for the label 'bird'"), "{reasons}");
}

#[test]
fn anything_loud_alerts_inside_its_zone_and_not_outside() {
    let rules = [Rule { zone: Some("shed".into()), min_level_db: Some(-50.0), ..Rule::on("loud", &[]) }];
    let bang = |place_m| Noise { labels: vec![], level_db: 0.0, ..noise("", place_m) };
    assert_eq!(Yard::new(&rules).bang(&bang(INSIDE), 5.0).only(12.0).message, "sound in shed, 50 m north-east of n0");
    let echo = Noise { nodes: 0..1, level_db: -15.0, ..bang(INSIDE) };
    Yard::new(&rules).bang(&bang(OUTSIDE), 5.0).bang(&echo, 5.4).lasting(&bang(OUTSIDE), 6.0..10.0).none(20.0);

    let lone = |nodes| Noise { nodes, ..bang(INSIDE) };
    assert_eq!(Yard::new(&rules).bang(&lone(0..1), 5.0).only(12.0).place, None);
    assert!(Yard::new(&rules).bang(&lone(2..3), 5.0).none(12.0).contains("has no position"));
}

#[test]
fn a_lone_threat_counts_for_a_zone_that_its_direction_crosses() {
    let rules = [Rule { zone: Some("shed".into()), ..Rule::on("scream", &["scream"]) }];
    let lone = |place_m| Noise { nodes: 2..3, ..noise("scream", place_m) };
    Yard::new(&rules).bang(&lone(INSIDE), 5.0).only(10.0);
    Yard::new(&rules).bang(&lone([110.0, 20.0]), 5.0).none(10.0);
}

#[test]
fn rules_and_zones_that_cannot_be_right_are_refused() {
    let rule = Rule::on("a", &["dog"]);
    for (rules, words) in [
        (vec![rule.clone(), rule.clone()], "two rules named 'a'"),
        (vec![Rule::default()], "name is empty"),
        (vec![Rule { min_confidence: 50.0, ..rule.clone() }], "rule 'a': min_confidence is 50"),
        (vec![Rule { min_duration_s: f64::NAN, ..rule }], "min_duration_s is NaN"),
    ] {
        assert!(Rule::check_all(&rules).unwrap_err().contains(words), "{words}");
    }
    assert_eq!([hours("22-06"), hours("25:00-06:00"), hours("22:00")], [None; 3]);
    let line = Zone { points_m: vec![[0.0, 0.0], [1.0, 1.0], [2.0, 2.0]], ..shed() };
    assert!(Zone::check_all(&[line]).unwrap_err().contains("no area"));
}
