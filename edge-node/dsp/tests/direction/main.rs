//! The pipeline's bearings, on made-up sound.
#![cfg(test)]

mod field;

use std::f64::consts::TAU;

use proptest::prelude::*;
use tyto_common::angle::wrap_deg;
use tyto_common::report::{Bearing, Content};
use tyto_dsp::{ChannelFault, Fault, Method, Settings, is_flat};

use self::field::{Field, ring};

/// The reports after which a source has been found: two seconds.
const SETTLED: usize = 10;

fn board(seconds: usize) -> Field {
    Field::new(&ring(6, 0.0463), 16_000, seconds)
}

fn error_deg(bearing: &Bearing, azimuth_deg: f64) -> f64 {
    wrap_deg(bearing.direction.azimuth.degrees() - azimuth_deg).abs()
}

/// Each report holds these sources and no other.
#[track_caller]
fn assert_holds(reports: &[Vec<Bearing>], azimuths_deg: &[f64], tolerance_deg: f64) {
    assert!(!reports.is_empty());
    for bearings in reports {
        let has = |&azimuth: &f64| bearings.iter().any(|bearing| error_deg(bearing, azimuth) < tolerance_deg);
        assert!(bearings.len() == azimuths_deg.len() && azimuths_deg.iter().all(has), "{azimuths_deg:?}: {bearings:?}");
    }
}

fn last(reports: &[Vec<Bearing>]) -> &Bearing {
    &reports[reports.len() - 1][0]
}

/// Bursts of noise, `period_s` apart, like syllables.
fn syllables(period_s: f64) -> impl Fn(f64, f64) -> f64 {
    move |time_s, noise| 0.2 * noise * (-(time_s % period_s) / 0.02).exp()
}

#[test]
fn every_method_finds_a_source_and_nothing_in_noise() {
    let (silent, sounding) =
        (board(6), board(4).wave([123.0, 0.0], |time_s, noise| 0.05 * noise * time_s.floor().min(1.0)));
    for (name, method) in Method::NAMED {
        println!("{name}");
        let settings = Settings { method, ..Settings::default() };
        assert_holds(&silent.hear_with(&mut silent.pipeline(&settings)), &[], 0.0);
        assert_holds(&sounding.hear_with(&mut sounding.pipeline(&settings))[SETTLED..], &[123.0], 2.0);
    }
}

#[test]
fn four_sources_are_told_apart() {
    let sources = [(10.0, 0.23), (80.0, 0.29), (200.0, 0.31), (245.0, 0.37)];
    let field =
        sources.iter().fold(board(6), |field, &(azimuth, period_s)| field.wave([azimuth, 0.0], syllables(period_s)));
    assert_holds(&field.hear()[2 * SETTLED..], &sources.map(|source| source.0), 3.0);
}

#[test]
fn two_steady_sources_make_none_between_them() {
    for apart_deg in [25.0, 35.0, 45.0] {
        let reports = board(6).steady(100.0).steady(100.0 + apart_deg).hear();
        assert_holds(&reports[SETTLED..], &[100.0, 100.0 + apart_deg], 3.0);
    }
}

#[test]
fn a_steady_source_from_the_start_keeps_its_number_and_level() {
    let reports = board(60).steady(300.0).hear();
    assert_holds(&reports[2..], &[300.0], 2.0);
    let sound = &last(&reports).sound;
    assert_eq!(sound.id, Some(1));
    assert!((sound.level_db.unwrap() + 34.0).abs() < 3.0, "{sound:?}");
}

#[test]
fn a_source_keeps_its_number_through_a_pause_and_is_let_go_in_it() {
    let reports = board(7)
        .wave([45.0, 0.0], |time_s, noise| if (2.0..5.0).contains(&time_s) { 0.0 } else { 0.03 * noise })
        .hear();
    assert_holds(&reports[14..23], &[], 0.0);
    assert!(!reports[5][0].direction.is_held && reports[11..23].iter().flatten().all(|it| it.direction.is_held));
    assert_eq!((reports[5][0].sound.id, last(&reports).sound.id), (Some(1), Some(1)));
}

#[test]
fn a_tone_gets_a_wider_sigma_than_noise() {
    let tone = board(5).wave([70.0, 0.0], |time_s, _| 0.028 * (TAU * 900.0 * time_s).sin()).hear();
    assert_holds(&tone[SETTLED..], &[70.0], 4.0);
    assert!(last(&tone).direction.sigma_deg > last(&board(5).steady(70.0).hear()).direction.sigma_deg);
}

#[test]
fn a_tone_that_aliases_makes_no_false_source() {
    let field =
        Field::new(&ring(4, 0.15), 16_000, 4).wave([20.0, 0.0], |time_s, _| 0.05 * (TAU * 4000.0 * time_s).sin());
    assert!(field.hear().iter().flatten().all(|bearing| error_deg(bearing, 20.0) < 5.0));
}

#[test]
fn a_bang_starts_no_source() {
    let bang = |time_s: f64, noise: f64| if (2.05..2.055).contains(&time_s) { 0.3 * noise } else { 0.0 };
    assert_holds(&board(4).wave([10.0, 0.0], bang).hear(), &[], 0.0);
}

#[test]
fn a_line_reports_one_side_and_its_axis() {
    for count in [2, 4] {
        let line: Vec<_> = (0..count).map(|index| [0.0, 0.05 * f64::from(index), 0.0]).collect();
        let reports = Field::new(&line, 16_000, 4).steady(150.0).hear();
        assert_holds(&reports[SETTLED..], &[30.0], 4.0);
        let direction = last(&reports).direction;
        assert_eq!((direction.axis.unwrap().degrees(), direction.elevation_deg), (90.0, None));
    }
}

#[test]
fn planes_and_solids_give_elevation() {
    let solid = [ring(4, 0.1), vec![[0.0, 0.0, 0.12]]].concat();
    for (places, elevation_deg) in
        [(ring(6, 0.0463), 50.0), (ring(32, 0.2), 35.0), (solid.clone(), 40.0), (solid, -20.0)]
    {
        let reports = Field::new(&places, 16_000, 3).wave([222.0, elevation_deg], |_, noise| 0.03 * noise).hear();
        assert_holds(&reports[SETTLED..], &[222.0], 3.0);
        let direction = last(&reports).direction;
        assert!((direction.elevation_deg.unwrap() - elevation_deg).abs() < 4.0, "{direction:?}");
    }
}

#[test]
fn every_rate_gives_the_same_bearing() {
    for rate_hz in [8_000, 11_025, 22_050, 44_100, 48_000, 96_000, 192_000] {
        let reports = Field::new(&ring(4, 0.04), rate_hz, 4).steady(33.0).hear();
        assert_eq!(reports.len(), 20);
        assert_holds(&reports[SETTLED..], &[33.0], 3.0);
    }
}

#[test]
fn an_offset_clipping_and_stray_values_change_nothing() {
    let spoilers: [fn(usize, f32) -> f32; 3] = [
        |index, sample| sample + 0.1 * (index % 6) as f32,
        |_, sample| (100.0 * sample).clamp(-1.0, 1.0),
        |index, sample| [f32::NAN, f32::INFINITY, 1e30].get(index % 9973).copied().unwrap_or(sample),
    ];
    for spoil in spoilers {
        let mut field = board(4).steady(160.0);
        field.samples.iter_mut().enumerate().for_each(|(index, sample)| *sample = spoil(index, *sample));
        assert_holds(&field.hear()[SETTLED..], &[160.0], 2.0);
    }
}

#[test]
fn silence_and_no_audio_give_no_bearing() {
    let mut field = board(2);
    for level in [0.0, 0.5] {
        field.samples.fill(level);
        assert_holds(&field.hear(), &[], 0.0);
    }
    field.samples.clear();
    assert!(field.hear().is_empty());
}

#[test]
fn a_muted_array_is_offline_until_it_hears_again() {
    let mut field = board(8);
    field.samples[6 * 16_000..6 * 6 * 16_000].fill(0.25);
    let mut said = Vec::new();
    field.pipeline(&Settings::default()).push(&field.samples, &mut |report| said.push(report));
    let at = said.iter().position(|report| report.content == Content::Offline).unwrap();
    let [from_s, to_s] = [at, at + 1].map(|index| said[index].time.seconds());
    assert!((from_s - 4.0).abs() < 0.3 && (to_s - 6.0).abs() < 0.3, "{from_s} {to_s}");
    assert!(said[at + 1..].iter().all(|report| report.content != Content::Offline));
}

#[test]
fn large_tilted_and_downward_arrays_make_no_false_source() {
    let tilted = Vec::from_iter(ring(6, 0.05).iter().map(|&[x_m, y_m, _]| [0.866 * x_m, y_m, 0.5 * x_m]));
    let tetrahedron = vec![[0.03, 0.03, 0.03], [0.03, -0.03, -0.03], [-0.03, 0.03, -0.03], [-0.03, -0.03, 0.03]];
    for (places, towards) in [(ring(4, 1.0), [77.0, 40.0]), (tilted, [45.0, 0.0]), (tetrahedron, [250.0, -70.0])] {
        let reports = Field::new(&places, 16_000, 3).wave(towards, |_, noise| 0.03 * noise).hear();
        assert_holds(&reports[SETTLED..], &towards[..1], 4.0);
    }
}

#[test]
fn a_bad_channel_is_named_and_left_out_and_the_sigma_widens() {
    let healthy = last(&board(6).steady(260.0).hear()).direction.sigma_deg;
    for fault in [Fault::Dead, Fault::Clipping, Fault::Noisy] {
        let mut field = board(6).steady(260.0);
        let hiss = field.hiss(6 * 16_000, 0.03);
        for (frame, hiss) in field.samples.chunks_exact_mut(6).zip(hiss).skip(2 * 16_000) {
            frame[2] = match fault {
                Fault::Dead => 0.0,
                Fault::Clipping => frame[2].clamp(-0.015, 0.015),
                Fault::Noisy => hiss as f32,
            };
        }
        let mut pipeline = field.pipeline(&Settings::default());
        let reports = field.hear_with(&mut pipeline);
        assert_eq!(pipeline.channel_faults(), [ChannelFault { channel: 3, fault }]);
        assert_holds(&reports[SETTLED..], &[260.0], 3.0);
        assert!(last(&reports).direction.sigma_deg > healthy);
    }
}

#[test]
fn an_array_whose_channels_all_fail_gives_no_bearings() {
    let mut field = Field::new(&ring(2, 0.05), 16_000, 3).steady(100.0);
    for (index, frame) in field.samples.chunks_exact_mut(2).enumerate() {
        frame[0] *= 0.01;
        frame[1] = if index < 24_000 { frame[1] } else { 0.0 };
    }
    let mut pipeline = field.pipeline(&Settings::default());
    assert_holds(&field.hear_with(&mut pipeline)[5..], &[], 0.0);
    assert_eq!(pipeline.channel_faults().len(), 2);
}

#[test]
fn clipping_on_all_channels_is_noticed_and_coarse_steps_are_not_taken_for_it() {
    let was_overdriven = |change: fn(f32) -> f32| {
        let mut field = board(2).wave([70.0, 0.0], |time_s, _| 0.03 * (TAU * 100.0 * time_s).sin());
        field.samples.iter_mut().for_each(|sample| *sample = change(*sample));
        let mut pipeline = field.pipeline(&Settings::default());
        field.hear_with(&mut pipeline);
        pipeline.was_overdriven()
    };
    assert!(was_overdriven(|sample| (50.0 * sample).clamp(-1.0, 1.0)));
    assert!(!was_overdriven(|sample| 10.0 * sample) && !was_overdriven(|sample| (32.0 * sample).round() / 128.0));
}

#[test]
fn only_the_channels_in_use_count_as_a_signal() {
    let block = [0.5, 0.1, 0.5, 0.2];
    assert!(is_flat(&block, 2, [1]) && !is_flat(&block, 2, [1, 2]));
}

#[test]
fn a_mask_hides_only_its_sector() {
    let field = board(4).steady(355.0).wave([120.0, 0.0], syllables(0.23));
    let settings = Settings { masks: vec!["350:20".parse().unwrap()], ..Settings::default() };
    assert_holds(&field.hear_with(&mut field.pipeline(&settings))[SETTLED..], &[120.0], 3.0);
}

#[test]
fn a_report_leaves_within_a_fifth_of_a_second() {
    let field = board(3);
    let mut pipeline = field.pipeline(&Settings::default());
    let mut delays_s = Vec::new();
    for (index, millisecond) in field.samples.chunks(6 * 16).enumerate() {
        pipeline.push(millisecond, &mut |report| {
            if matches!(report.content, Content::Bearings(_)) {
                delays_s.push((index + 1) as f64 / 1000.0 - report.time.seconds());
            }
        });
    }
    assert!(delays_s.len() >= 14 && delays_s.iter().all(|&delay_s| delay_s < 0.19), "{delays_s:?}");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    #[test]
    fn any_ring_finds_any_azimuth(count in 3..9usize, radius_m in 0.03..0.3, azimuth_deg in 0.0..360.0) {
        assert_holds(&Field::new(&ring(count, radius_m), 16_000, 3).steady(azimuth_deg).hear()[SETTLED..], &[azimuth_deg], 3.0);
    }

    #[test]
    fn how_audio_is_cut_changes_nothing(frames in 1..5000usize) {
        let field = Field::new(&ring(3, 0.05), 8_000, 2).steady(10.0);
        let [whole, cut] = [field.samples.len(), 3 * frames].map(|size| {
            let (mut pipeline, mut reports) = (field.pipeline(&Settings::default()), Vec::new());
            field.samples.chunks(size).for_each(|piece| pipeline.push(piece, &mut |report| reports.push(report)));
            reports
        });
        prop_assert_eq!(whole, cut);
    }
}
