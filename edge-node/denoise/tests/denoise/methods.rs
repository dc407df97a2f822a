//! What holds for every method.

use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use tyto_denoise::{Denoiser, Method, Model, Settings, Training, train};

use crate::sounds::*;

fn trained(steps: usize) -> Model {
    let (clean, noise) = ([300.0, 700.0, 1500.0, 3000.0].map(|hz| calls(3.0, hz)), [hiss(4.0, 0.1, 1)]);
    train(&Training { clean: &clean, noise: &noise, steps, seed: 1 }, |_| ())
}

/// The first four keep any sound. The model has been through its file.
static METHODS: LazyLock<[Method; 6]> = LazyLock::new(|| {
    let vae = Method::Vae(Arc::new(Model::from_bytes(&trained(300).to_bytes()).unwrap()));
    [Method::Wiener, Method::Subtraction, Method::Kalman, vae, Method::RnNoise, Method::None]
});

fn denoiser(method: &Method, rate_hz: u32) -> Denoiser {
    Denoiser::new(&Settings::live(method.clone()), rate_hz).unwrap()
}

#[test]
fn calls_and_bangs_come_out_cleaner() {
    let decay = |(index, sample): (usize, f32)| sample * (-(((index + 8000) % 16_000) as f32) / 400.0).exp();
    let bangs: Vec<_> = hiss(4.0, 0.5, 2).into_iter().enumerate().map(decay).collect();
    for (index, method) in METHODS[..4].iter().enumerate() {
        for (clean, least_db) in [(calls(4.0, 900.0), 12.0), (bangs.clone(), 3.0)] {
            let noisy = sum(&clean, &hiss(4.0, 0.04, 3));
            let gain_db = snr_db(&clean, &denoiser(method, RATE_HZ).whole(&noisy)) - snr_db(&clean, &noisy);
            assert!(gain_db > least_db, "method {index} gains {gain_db} dB");
        }
    }
}

#[test]
fn rnnoise_keeps_a_voice_in_time() {
    let harmonic = |number: u32| {
        let number = f64::from(number);
        let amplitude = move |time_s: f64| 0.1 / number * (9.0 * time_s).sin().max(0.0);
        tone(3.0, |time_s| number * (200.0 + 30.0 * (5.0 * time_s).sin()), amplitude)
    };
    let voice = (2..12).map(harmonic).fold(harmonic(1), |all, next| sum(&all, &next));
    let snr_db = snr_db(&voice, &denoiser(&Method::RnNoise, RATE_HZ).whole(&sum(&voice, &hiss(3.0, 0.003, 1))));
    assert!(snr_db > 8.0, "{snr_db}");
}

#[test]
fn an_offset_from_zero_makes_no_thump() {
    let noisy = sum(&calls(3.0, 900.0), &hiss(3.0, 0.01, 3));
    let raised = Vec::from_iter(noisy.iter().map(|sample| sample + 0.4));
    for method in &METHODS[..4] {
        let [plain, raised] = [&noisy, &raised].map(|input| denoiser(method, RATE_HZ).whole(input));
        assert!(snr_db(&plain, &raised) > 30.0, "{}", snr_db(&plain, &raised));
    }
}

#[test]
fn silence_stays_silent() {
    let input = [vec![0.0; samples(1.0)], hiss(1.0, 0.1, 1), vec![0.0; samples(2.0)]].concat();
    for method in &*METHODS {
        let output = denoiser(method, RATE_HZ).whole(&input);
        assert!(level_db(during(&output, 0.0..0.8)) < -200.0 && level_db(during(&output, 3.0..4.0)) < -150.0);
    }
}

#[test]
fn a_live_stream_is_never_far_behind() {
    for method in &*METHODS {
        let (mut denoiser, mut output) = (denoiser(method, RATE_HZ), Vec::new());
        for (index, piece) in hiss(1.0, 0.1, 1).chunks(160).enumerate() {
            denoiser.push(piece, &mut output);
            assert!(index < 25 || output.len() + samples(0.14) >= 160 * (index + 1));
        }
    }
}

#[test]
fn training_is_repeatable_and_its_file_refuses_damage() {
    let mut bytes = trained(5).to_bytes();
    assert_eq!(bytes, trained(5).to_bytes());
    bytes[5000] ^= 1;
    assert!(Model::from_bytes(&bytes).is_err_and(|cause| cause.contains("damaged")));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(60))]

    #[test]
    fn any_input_gives_as_many_finite_samples_however_it_is_cut(
        method in 0..6usize,
        rate_hz in prop::sample::select(vec![1000, 8000, 16_000, 22_050, 44_100, 96_000]),
        seconds in prop_oneof![0.0..0.01, 0.0..0.7],
        sigma in prop::sample::select(vec![1e-30, 1e-9, 0.1, 3e4]),
        strays in prop::collection::vec(prop::num::f32::ANY, 0..4),
        piece in 1..5000usize,
    ) {
        let input = [hiss(seconds, sigma, 1), strays, hiss(seconds, 0.1, 2)].concat();
        let (mut streamed, mut output) = (denoiser(&METHODS[method], rate_hz), Vec::new());
        input.chunks(piece).for_each(|piece| streamed.push(piece, &mut output));
        streamed.finish(&mut output);
        prop_assert_eq!(output.len(), input.len());
        prop_assert!(output.iter().all(|sample| sample.is_finite()));
        prop_assert!(output == denoiser(&METHODS[method], rate_hz).whole(&input));
    }
}
