//! What is taken for noise, and what is not.

use std::f64::consts::TAU;

use tyto_denoise::{Denoiser, Method, Settings};

use crate::sounds::*;

fn clean_with(settings: Settings, noisy: &[f32]) -> Vec<f32> {
    Denoiser::new(&settings, RATE_HZ).unwrap().whole(noisy)
}

fn usual() -> Settings {
    Settings::recording(Method::Wiener)
}

#[test]
fn long_sirens_survive_with_or_without_a_lead_in() {
    for (swing_hz, sweep_hz) in [(0.0, 0.0), (350.0, 0.2), (350.0, 3.5)] {
        for start_s in [0.0, 2.0] {
            let hz = |time_s: f64| 1000.0 + swing_hz * (TAU * sweep_hz * time_s).sin();
            let siren = tone(37.0, hz, |time_s| if time_s < start_s { 0.0 } else { 0.05 });
            let output = clean_with(usual(), &sum(&siren, &hiss(37.0, 0.03, 1)));
            let snr_db = snr_db(during(&siren, 32.0..37.0), during(&output, 32.0..37.0));
            assert!(snr_db > 12.0, "{sweep_hz} Hz from {start_s} s: {snr_db} dB");
        }
    }
}

#[test]
fn a_tone_that_fades_in_is_not_learnt() {
    let alarm = tone(30.0, |_| 800.0, |time_s| 0.1 * 10f64.powf((time_s - 30.0) / 15.0));
    let output = clean_with(usual(), &sum(&alarm, &hiss(30.0, 0.03, 1)));
    assert!(snr_db(during(&alarm, 27.0..30.0), during(&output, 27.0..30.0)) > 15.0);
}

#[test]
fn a_step_in_the_noise_is_followed_unless_it_is_held() {
    let noisy = [hiss(3.0, 0.01, 1), hiss(8.0, 0.0316, 2)].concat();
    let cut_db =
        |settings| level_db(during(&noisy, 7.0..8.0)) - level_db(during(&clean_with(settings, &noisy), 7.0..8.0));
    assert!(cut_db(usual()) > 20.0);
    assert!(cut_db(Settings { hold_noise: true, ..usual() }) < 3.0);
}

#[test]
fn a_faint_sound_is_kept_once_the_noise_has_fallen() {
    let faint: Vec<_> = calls(18.0, 900.0).iter().map(|sample| 0.1 * sample).collect();
    let output = clean_with(usual(), &sum(&faint, &[hiss(12.0, 0.05, 1), hiss(6.0, 0.002, 2)].concat()));
    assert!(snr_db(during(&faint, 16.0..18.0), during(&output, 16.0..18.0)) > 15.0);
}

#[test]
fn a_recording_may_begin_with_its_event() {
    let roar = [hiss(1.5, 0.1, 1), vec![0.0; samples(1.5)]].concat();
    let noisy = sum(&roar, &hiss(3.0, 0.02, 2));
    assert!(snr_db(&roar, &clean_with(usual(), &noisy)) > snr_db(&roar, &noisy) + 1.0);
}

#[test]
fn a_whine_is_removed_only_if_the_sample_has_it() {
    let whine = |seed| sum(&tone(8.0, |_| 2000.0, |_| 0.1), &hiss(8.0, 0.01, seed));
    let left_db = |settings| level_db(during(&clean_with(settings, &whine(1)), 6.0..7.5)) - level_db(&whine(1));
    assert!(left_db(usual()) > -1.0);
    assert!(left_db(Settings { noise: Some(whine(2)), ..usual() }) < -20.0);
}
