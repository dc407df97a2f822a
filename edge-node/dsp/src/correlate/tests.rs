use std::f64::consts::TAU;

use rand::prelude::*;
use rand_distr::StandardNormal;

use super::*;

const RATES_HZ: [u32; 5] = [16_000, 16_000, 22_050, 16_000, 16_000];
const DELAYS_S: [f64; 5] = [0.0, 0.08123, 0.15007, 0.04561, 0.21];

/// A warbling sweep of 0.3 s that swells and fades.
fn song(age_s: f64, low_hz: f64) -> f64 {
    if !(0.0..0.3).contains(&age_s) {
        return 0.0;
    }
    let phase = TAU * (low_hz * age_s + 2000.0 * age_s * age_s) + 6.0 * (TAU * 90.0 * age_s * age_s).sin();
    0.1 * (TAU * age_s / 0.6).sin().powi(2) * phase.sin()
}

/// Feeds the nodes a second at a time. `sound` takes the node and the time.
fn correlate(seconds: u32, calls: Option<Vec<Call>>, sound: impl Fn(usize, f64) -> f64) -> (Vec<Report>, Summary) {
    let mut correlator = Correlator::new((0..5).map(|node| node.to_string().into()).collect(), calls, 0.5);
    let (mut rng, mut reports) = (StdRng::seed_from_u64(1), Vec::new());
    for second in (0..seconds).map(f64::from) {
        for (node, rate_hz) in RATES_HZ.into_iter().enumerate() {
            let sample = |n| {
                sound(node, second + f64::from(n) / f64::from(rate_hz)) + 1e-3 * rng.sample::<f64, _>(StandardNormal)
            };
            let samples: Vec<f32> = (0..rate_hz).map(sample).map(|value| value as f32).collect();
            correlator.push(node, Time::from_seconds(second), rate_hz, &samples);
        }
        correlator.advance(Time::from_seconds(second + 1.0), &mut |report| reports.push(report));
    }
    let summary = correlator.finish(&mut |report| reports.push(report));
    (reports, summary)
}

fn heard(node: usize, time_s: f64) -> f64 {
    song(time_s - DELAYS_S[node], 2000.0) / (1.0 + 20.0 * DELAYS_S[node])
}

fn call(span_s: Range<f64>, band_hz: Range<f64>) -> Call {
    Call { span: Time::from_seconds(span_s.start)..Time::from_seconds(span_s.end), band_hz, ..Call::default() }
}

#[track_caller]
fn assert_delays(reports: &[Report], delays_s: [f64; 5]) {
    let made_s = |report: &Report| report.time.seconds() - delays_s[report.node.parse::<usize>().unwrap()];
    let errors_s: Vec<f64> = reports.iter().map(|report| made_s(report) - made_s(&reports[0])).collect();
    assert!(errors_s.len() == 5 && errors_s.iter().all(|error_s| error_s.abs() < 2e-4), "{errors_s:?}");
}

#[test]
fn each_call_is_found_once_and_timed_between_sample_rates() {
    // One of them straddles two rounds.
    let (reports, _) =
        correlate(24, None, |node, time_s| [1.0, 4.85, 21.0].map(|at_s| heard(node, time_s - at_s)).iter().sum());
    assert_eq!(reports.len(), 15);
    reports.chunks(5).for_each(|reports| assert_delays(reports, DELAYS_S));
}

#[test]
fn two_birds_at_once_are_told_apart_by_their_bands() {
    let other_s = [0.2, 0.0, 0.1, 0.17, 0.03];
    let sound = |node: usize, time_s| heard(node, time_s - 1.0) + song(time_s - 1.0 - other_s[node], 5000.0);
    let (reports, _) = correlate(3, Some(vec![call(1.0..1.4, 1500.0..4000.0), call(1.0..1.5, 4500.0..7000.0)]), sound);
    assert_delays(&reports[..5], DELAYS_S);
    assert_delays(&reports[5..], other_s);
}

#[test]
fn an_echo_at_the_reference_moves_no_delay() {
    let sound = |node, time_s| heard(node, time_s - 1.0) + if node == 0 { 0.9 * heard(0, time_s - 1.008) } else { 0.0 };
    assert_delays(&correlate(3, None, sound).0, DELAYS_S);
}

#[test]
fn every_row_of_a_table_is_accounted_for() {
    let labelled = |name: &str, confidence| Call {
        label: Some(Label { name: name.into(), confidence }),
        ..call(0.0..3.0, 0.0..15e3)
    };
    let unheard =
        [call(3.0..3.5, 0.0..8e3), call(1.0..1.0, 0.0..1.0), call(1.0..1.3, 9e3..1e4), call(50.0..51.0, 0.0..8e3)];
    let calls = [labelled("owl", 0.3), labelled("wren", 0.8)].into_iter().chain(unheard).collect();
    let (reports, summary) = correlate(4, Some(calls), |node, time_s| heard(node, time_s - 1.0));
    assert_delays(&reports, DELAYS_S);
    assert!(
        matches!(&reports[0].content, Content::Onset(onset) if &*onset.sound.label.as_ref().unwrap().name == "wren")
    );
    assert_eq!((summary.timed, summary.repeated, summary.untimed.len()), (1, 1, 4));
}

#[test]
fn noise_broken_samples_and_a_call_at_one_node_give_nothing() {
    let sound = |node, time_s| match node {
        0 => heard(0, time_s - 1.0),
        1 => f64::NAN,
        _ => 0.0,
    };
    assert_eq!(correlate(3, None, sound).0, []);
}
