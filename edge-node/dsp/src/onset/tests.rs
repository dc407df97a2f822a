use std::f64::consts::TAU;

use rand::prelude::*;
use rand_distr::StandardNormal;
use tyto_common::array::{Array, Microphone};
use tyto_common::report::{Content, Onset};
use tyto_common::time::Time;

use crate::{Format, Pipeline, Settings};

const RATE_HZ: u32 = 16_000;

/// A blast wave, with its edge spread over a few samples.
fn blast(age_s: f64) -> f64 {
    let phase = age_s.max(0.0) / 0.0015;
    0.2 * (1.0 - phase) * (-phase).exp() * (0.5 + 0.5 * (age_s / 5e-5).tanh())
}

fn ring() -> Array {
    let microphone = |index: usize| {
        let (sin, cos) = (TAU * index as f64 / 6.0).sin_cos();
        Microphone { channel: index + 1, position_m: [0.0463 * cos, 0.0463 * sin, 0.0] }
    };
    Array::new((0..6).map(microphone)).unwrap()
}

/// How much sooner than the centre a microphone hears a wave from this azimuth.
fn lead_s([x_m, y_m, _]: [f64; 3], azimuth_deg: f64) -> f64 {
    (x_m * azimuth_deg.to_radians().cos() + y_m * azimuth_deg.to_radians().sin()) / 343.2
}

/// Each onset in two seconds of sound and noise: its time, when it was emitted, and itself.
fn onsets(array: &Array, sound: impl Fn([f64; 3], f64) -> f64) -> Vec<(f64, f64, Onset)> {
    let format = Format { rate_hz: RATE_HZ, channels: array.channels_needed() };
    let mut pipeline = Pipeline::new("n".into(), array, format, Time::ZERO, &Settings::default()).unwrap();
    let (mut rng, mut found) = (StdRng::seed_from_u64(1), Vec::new());
    for time_s in (0..2 * RATE_HZ).map(|frame| f64::from(frame) / f64::from(RATE_HZ)) {
        let sample = |at: &Microphone| sound(at.position_m, time_s) + 3e-4 * rng.sample::<f64, _>(StandardNormal);
        let frame: Vec<f32> = array.microphones().iter().map(sample).map(|value| value as f32).collect();
        pipeline.push(&frame, &mut |report| {
            if let Content::Onset(onset) = report.content {
                found.push((report.time.seconds(), time_s, *onset));
            }
        });
    }
    found
}

#[test]
fn one_microphone_times_a_bang_to_a_tenth_of_a_millisecond_and_says_so_within_a_tenth_of_a_second() {
    for at_s in [0.5, 0.70131, 0.90277] {
        let found = onsets(&Array::single(), |_, time_s| blast(time_s - at_s));
        let [(time_s, emitted_s, onset)] = &found[..] else { panic!("{found:?}") };
        assert!((time_s - at_s).abs() < 1e-4 && emitted_s - at_s < 0.1 && onset.direction.is_none(), "{found:?}");
    }
}

#[test]
fn a_bang_does_not_hide_a_much_quieter_one_after_it() {
    let found = onsets(&Array::single(), |_, time_s| 4.0 * blast(time_s - 0.5) + 0.1 * blast(time_s - 1.0));
    assert_eq!(Vec::from_iter(found.iter().map(|onset| (onset.0 * 1e3).round())), [500.0, 1000.0]);
}

#[test]
fn the_direction_is_that_of_the_first_wavefront_and_not_of_a_louder_echo() {
    for azimuth_deg in [10.0, 133.0, 260.0] {
        let wave = |at_m, time_s: f64, azimuth_deg| blast(time_s - 1.0 + lead_s(at_m, azimuth_deg));
        let sound =
            |at_m, time_s| wave(at_m, time_s, azimuth_deg) + 1.3 * wave(at_m, time_s - 0.008, azimuth_deg + 70.0);
        let found = onsets(&ring(), sound);
        let [(time_s, _, Onset { direction: Some(direction), .. })] = &found[..] else { panic!("{found:?}") };
        assert!((time_s - 1.0).abs() < 1e-4 && (direction.azimuth.degrees() - azimuth_deg).abs() < 1.5, "{found:?}");
    }
}

#[test]
fn every_round_of_automatic_fire_is_an_onset() {
    let sound = |_, time_s: f64| (0..15).map(|round| blast(time_s - 0.4 - 0.075 * f64::from(round))).sum();
    assert_eq!(onsets(&Array::single(), sound).len(), 15);
}

#[test]
fn a_scream_is_one_onset_and_a_steady_engine_is_none() {
    let scream = |_, time_s: f64| 0.1 * ((time_s - 1.0) / 0.03).clamp(0.0, 1.0) * (TAU * 1500.0 * time_s).sin();
    let found = onsets(&Array::single(), scream);
    let [(time_s, _, onset)] = &found[..] else { panic!("{found:?}") };
    assert!((time_s - 1.0).abs() < 3.0 * onset.time_sigma_s.unwrap(), "{found:?}");
    assert_eq!(onsets(&Array::single(), |_, time_s| blast(time_s % 0.02 - 0.001)), []);
}
