//! Nodes that stop listening.

use tyto_common::report::Name;
use tyto_common::site::Site;
use tyto_rules::Rule;

use crate::yard::{Yard, at};

#[test]
fn a_node_alerts_each_time_that_it_stays_deaf_and_says_when_it_is_back() {
    let (mut yard, node) = (Yard::new(&Rule::defaults()), Name::from("n1"));
    let mut set = |is_listening, time_s| {
        let alerts = yard.until(time_s);
        yard.sentry.set_listening(&node, is_listening, at(time_s));
        Vec::from_iter(alerts.into_iter().map(|alert| alert.message))
    };
    assert!([set(false, 1.0), set(true, 10.0), set(false, 20.0)].concat().is_empty());
    assert_eq!(set(true, 31.0), ["node n1 is not listening"]);
    assert_eq!(set(false, 40.0), ["node n1 is no longer deaf"]);
    assert_eq!(set(true, 51.0).len(), 2);
}

#[test]
fn ten_thousand_nodes_that_drop_together_are_one_alert() {
    let mut yard = Yard::new(&Rule::defaults());
    for node in 0..10_000 {
        yard.sentry.set_listening(&format!("n{node}").into(), false, at(f64::from(node) * 2e-3));
    }
    assert_eq!(yard.only(40.0).message, "10000 nodes (n0, n1, n10, …) are not listening");
}

#[test]
fn an_expected_node_is_missed_once_and_a_removed_one_never() {
    let mut yard = Yard::new(&Rule::defaults());
    yard.sentry.expect(&["n0", "n1", "gone"].map(Name::from), at(5.0));
    yard.sentry.set_listening(&"n0".into(), true, at(0.0));
    assert_eq!(yard.only(16.0).message, "node n1 is not listening");
    assert_eq!(yard.sentry.expected_nodes(), ["n0".into()]);
    yard.sentry.set_listening(&"n0".into(), false, at(16.0));
    yard.sentry.set_site(&Site::default(), at(16.0));
    assert!(!yard.only(60.0).ongoing);
}
