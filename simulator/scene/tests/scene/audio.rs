use std::f64::consts::TAU;
use std::path::Path;

use proptest::prelude::*;
use realfft::num_complex::Complex;
use tyto_scene::{Recording, Scene, World};

use crate::{SPEED_MPS, world};

const RATE_HZ: f64 = 16_000.0;
/// No noise, and a full scale at which a source's default level is an RMS of 0.1 at 1 m.
const CLEAN: &str = "full_scale_db = 105\nnoise = { ambient_db = -100, microphone_db = -100 }\n";
const SINGLE: &str = "array = { shape = 'single' }\n";
const NO_ABSORPTION: &str = "air = { wave_speed_mps = 343.2 }\n";
const NODE: &str = "node = [{ position_m = [0, 0] }]\n";

/// The first node's channels.
fn record(world: &World, seconds: f64) -> Vec<Vec<f64>> {
    let mut renderer = world.renderer(0).expect("the scene has few sounds");
    let channels = renderer.channels();
    let mut samples = vec![0.0; (seconds * RATE_HZ) as usize * channels];
    renderer.render(&mut samples);
    (0..channels).map(|channel| samples[channel..].iter().step_by(channels).map(|&x| x.into()).collect()).collect()
}

fn mono(text: &str, seconds: f64) -> Vec<f64> {
    record(&world(&format!("{CLEAN}{SINGLE}{text}")), seconds).remove(0)
}

fn rms(samples: &[f64]) -> f64 {
    (samples.iter().map(|x| x * x).sum::<f64>() / samples.len() as f64).sqrt()
}

fn decibels(ratio: f64) -> f64 {
    20.0 * ratio.log10()
}

/// The RMS of the difference from a wave given by time, relative to that of the samples.
fn error_db(samples: &[f64], expected: impl Fn(f64) -> f64) -> f64 {
    let errors: Vec<_> = samples.iter().enumerate().map(|(k, x)| x - expected(k as f64 / RATE_HZ)).collect();
    decibels(rms(&errors) / rms(samples))
}

/// A tone of the default level as heard `range_m` away.
fn tone(pitch_hz: f64, emitted_s: f64, range_m: f64) -> f64 {
    0.1 * 2f64.sqrt() / range_m * (TAU * pitch_hz * emitted_s).sin()
}

fn loudest_s(samples: &[f64]) -> f64 {
    (0..samples.len()).max_by(|&a, &b| samples[a].total_cmp(&samples[b])).unwrap_or(0) as f64 / RATE_HZ
}

#[test]
fn each_microphone_hears_its_own_delay_and_spreading() {
    // The array's +x axis points north, so its +y axis points west.
    let text = "array = { shape = 'points', points_m = [[0.1, 0], [0, 0.2], [-0.05, 0, 0.3]] }
        node = [{ position_m = [1, 2, 3], heading_deg = 0 }]
        source = [{ sound = 'tone', pitch_hz = 3700, position_m = [9, 7, 1] }]";
    let channels = record(&world(&format!("{CLEAN}{NO_ABSORPTION}{text}")), 1.5);
    for (channel, [x_m, y_m, z_m]) in channels.iter().zip([[1.0, 2.1, 3.0], [0.8, 2.0, 3.0], [1.0, 1.95, 3.3]]) {
        let range_m = f64::hypot(9.0 - x_m, 7.0 - y_m).hypot(1.0 - z_m);
        let error_db = error_db(&channel[16_000..], |time_s| tone(3700.0, 1.0 + time_s - range_m / SPEED_MPS, range_m));
        assert!(error_db < -70.0, "{error_db} dB");
    }
}

#[test]
fn a_passing_source_has_the_exact_doppler_shift_at_every_microphone() {
    let text = "array = { shape = 'line', microphones = 2, spacing_m = 0.3 }
        node = [{ position_m = [0, 0], heading_deg = 90 }]
        source = [{ sound = 'tone', pitch_hz = 2000, path_m = [[-90, 20], [900, 20]], speed_mps = 30 }]";
    let channels = record(&world(&format!("{CLEAN}{NO_ABSORPTION}{text}")), 6.0);
    for (channel, microphone_m) in channels.iter().zip([-0.15, 0.15]) {
        let error_db = error_db(&channel[16_000..], |time_s| {
            // The travel time T solves (cT)² = (x - vT)² + y², where x is where the source is by now.
            let (x_m, margin) = (30.0 * (1.0 + time_s) - 90.0 - microphone_m, SPEED_MPS.powi(2) - 900.0);
            let travel_s = (((30.0 * x_m).powi(2) + margin * (x_m * x_m + 400.0)).sqrt() - 30.0 * x_m) / margin;
            tone(2000.0, 1.0 + time_s - travel_s, travel_s * SPEED_MPS)
        });
        assert!(error_db < -50.0, "{error_db} dB");
    }
}

#[test]
fn an_approaching_tone_rises_by_the_doppler_ratio() {
    let samples =
        mono(&format!("{NODE}source = [{{ sound = 'tone', path_m = [[300, 0], [0, 0]], speed_mps = 40 }}]"), 4.0);
    let cycles = samples[32_000..].windows(2).filter(|pair| pair[0] < 0.0 && pair[1] >= 0.0).count();
    assert!((cycles as f64 / 2.0 - 1000.0 / (1.0 - 40.0 / SPEED_MPS)).abs() <= 0.5, "{cycles}");
}

#[test]
fn doubling_the_range_costs_six_decibels_and_the_absorption() {
    // ISO 9613-2 gives 22.9 dB per km at this frequency, 20 °C and 70% humidity.
    let [near, far] = [200, 400].map(|x_m| {
        let text = format!("{NODE}source = [{{ sound = 'tone', pitch_hz = 3981, position_m = [{x_m}, 0] }}]");
        rms(&mono(&text, 2.5)[24_000..])
    });
    assert!((decibels(near / far) - 6.02 - 0.2 * 22.9).abs() < 0.03, "{}", decibels(near / far));
}

#[test]
fn the_ground_adds_a_mirror_image() {
    let text = "ground_reflection = 0.5\nsource = [{ sound = 'tone', position_m = [4, 0] }]";
    let samples = mono(&format!("{NO_ABSORPTION}{NODE}{text}"), 1.5);
    let both = |time_s: f64| {
        let heard = |range_m: f64| tone(1000.0, 1.0 + time_s - range_m / SPEED_MPS, range_m);
        heard(4.0) + 0.5 * heard(5.0)
    };
    assert!(error_db(&samples[16_000..], both) < -70.0);
}

#[test]
fn a_bang_comes_with_the_wind_and_echoes_only_where_there_is_wall() {
    let bang = "bang = [{ position_m = [80, 0], times_s = [0.25], level_db = 120 }]\n";
    let samples = mono(&format!("{NODE}{bang}air = {{ temperature_c = 0, wind_mps = [-10, 0] }}"), 1.0);
    assert!((loudest_s(&samples) - 0.25 - 80.0 / 341.3).abs() < 1.5e-4);
    let peak = (loudest_s(&samples) * RATE_HZ) as usize;
    assert!(samples[..peak - 16].iter().all(|early| early.abs() < 2e-3 * samples[peak]));

    let with_wall =
        |from_m| mono(&format!("{NODE}{bang}wall = [{{ from_m = [{from_m}, 150], to_m = [99, 150] }}]"), 1.5);
    assert!((loudest_s(&with_wall(39)[16_000..]) + 1.0 - 0.25 - f64::hypot(80.0, 300.0) / SPEED_MPS).abs() < 1.5e-4);
    assert!(rms(&with_wall(41)[16_000..]) < 1e-8);
}

#[test]
fn a_faulty_clock_shifts_stretches_and_cuts_the_recording() {
    let text = "node = [{ position_m = [0, 0], clock_offset_s = -2.0003, clock_drift_ppm = 500, gain_db = -20, \
        clock_step = { at_s = 3, by_s = 0.0207 } }]\nsource = [{ sound = 'tone', position_m = [10, 0] }]";
    let samples = mono(&format!("{NO_ABSORPTION}{text}"), 2.0);
    for (from, step_s) in [(0, 0.0), (17_000, 0.0207)] {
        let true_s = |time_s| (from as f64 / RATE_HZ + time_s + 2.0003 - step_s) / 1.0005;
        let expected = |time_s| 0.1 * tone(1000.0, true_s(time_s) - 10.0 / SPEED_MPS, 10.0);
        assert!(error_db(&samples[from..][..15_000], expected) < -70.0);
    }
}

#[test]
fn pauses_lifetimes_and_outages_are_silent() {
    let text = "node = [{ position_m = [0, 0], offline_s = [[5, 6]] }]
        source = [{ position_m = [1, 0], start_s = 1, end_s = 7, silent_s = [[3, 4]] }]";
    let samples = mono(text, 8.0);
    let sounding: Vec<_> = samples.chunks(16_000).map(|second| rms(&second[800..15_200]) > 1e-6).collect();
    assert_eq!(sounding, [false, true, true, false, true, false, true, false]);
}

#[test]
fn every_sound_has_its_level_and_goes_on_past_its_loop() {
    for sound in ["noise", "tone", "engine", "drone", "siren", "voice", "chirps"] {
        let samples = mono(&format!("{NODE}source = [{{ sound = '{sound}', position_m = [1, 0] }}]"), 20.0);
        for part in [&samples[..64_000], &samples[256_000..]] {
            let level_db = decibels(rms(part) / 0.1);
            assert!((-2.5..1.5).contains(&level_db), "{sound}: {level_db} dB");
        }
    }
}

#[test]
fn a_recording_is_resampled_and_played_at_the_level_asked() {
    let text = format!("{CLEAN}{SINGLE}{NO_ABSORPTION}{NODE}source = [{{ file = 'a/owl.wav', position_m = [2, 0] }}]");
    let mut scene = Scene::from_toml(&text).unwrap();
    assert!(scene.world(1).renderer(0).is_err());
    let samples = (0..88_200).map(|k| (5.0 + 3.0 * (TAU * 1500.0 * f64::from(k) / 44_100.0).sin()) as f32).collect();
    scene.set_recording(Path::new("a/owl.wav"), Recording::new(samples, 44_100).unwrap());
    let world = scene.world(1);
    let expected = |time_s| tone(1500.0, 1.0 + time_s - 2.0 / SPEED_MPS, 2.0);
    assert!(error_db(&record(&world, 1.5)[0][16_000..], expected) < -70.0);
    assert_eq!(&*world.truth_at(1.0)[0].label, "owl");
}

/// The real part of the coherence of two channels around a frequency.
fn coherence(channels: &[Vec<f64>], frequency_hz: f64) -> f64 {
    let weight =
        |k: usize| Complex::cis(TAU * frequency_hz * k as f64 / RATE_HZ) * (1.0 - (TAU * k as f64 / 256.0).cos());
    let weights: Vec<_> = (0..256).map(weight).collect();
    let bin = |frame: &[f64]| frame.iter().zip(&weights).map(|(x, weight)| weight * x).sum::<Complex<f64>>();
    let [a, b] = [0, 1].map(|channel| channels[channel].chunks_exact(256).map(bin).collect::<Vec<_>>());
    let inner = |a: &[Complex<f64>], b: &[Complex<f64>]| a.iter().zip(b).map(|(a, b)| (a * b.conj()).re).sum::<f64>();
    inner(&a, &b) / (inner(&a, &a) * inner(&b, &b)).sqrt()
}

#[test]
fn ambient_noise_is_diffuse_and_wind_is_not() {
    let pair = format!("{NODE}array = {{ shape = 'line', microphones = 2, spacing_m = 0.1 }}\n");
    let ambient = record(&world(&format!("{pair}noise = {{ ambient_db = 60, microphone_db = -100 }}")), 60.0);
    assert!((decibels(rms(&ambient[1])) + 60.0).abs() < 0.1);
    for frequency_hz in [300.0, 1000.0, 1716.0, 2500.0, 4300.0] {
        let (phase, found) = (TAU * frequency_hz * 0.1 / SPEED_MPS, coherence(&ambient, frequency_hz));
        assert!((found - phase.sin() / phase).abs() < 0.04, "{found} at {frequency_hz} Hz");
    }
    let wind = record(&world(&format!("{pair}noise = {{ ambient_db = -100, wind_db = 60 }}")), 60.0);
    assert!(coherence(&wind, 200.0).abs() < 0.1);
    let mut levels_db: Vec<_> = wind[0].chunks(4000).map(|part| 120.0 + decibels(rms(part))).collect();
    levels_db.sort_by(f64::total_cmp);
    assert!((levels_db[120] - 60.0).abs() < 2.0 && levels_db[216] - levels_db[24] > 8.0, "{levels_db:?}");
}

#[test]
fn a_seed_repeats_and_another_differs() {
    let [first, again, other] = [1, 1, 2].map(|seed| record(&Scene::built_in("crossing").unwrap().world(seed), 0.1));
    assert!(first == again && first != other);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(8))]

    #[test]
    fn block_sizes_change_nothing(sizes in prop::collection::vec(0..3000usize, 1..12)) {
        let world = Scene::built_in("demo").unwrap().world(1);
        let mut whole = vec![0.0; sizes.iter().sum()];
        world.renderer(2).unwrap().render(&mut whole);
        let (mut renderer, mut pieces) = (world.renderer(2).unwrap(), Vec::new());
        for size in sizes {
            let mut block = vec![9.0; size];
            renderer.render(&mut block);
            pieces.append(&mut block);
        }
        prop_assert!(whole == pieces);
    }
}
