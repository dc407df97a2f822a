//! Beams on a ring of six microphones.

use std::f64::consts::TAU;

use proptest::prelude::*;
use realfft::RealFftPlanner;
use realfft::num_complex::Complex32;
use tyto_common::angle::Azimuth;
use tyto_common::array::{Array, Microphone};
use tyto_common::report::{Bearing, Direction, Sound};
use tyto_denoise::{Aim, BeamKind, Beams, Survey};
use tyto_dsp::Format;

use crate::sounds::*;

const MICROPHONES: usize = 6;
const RADIUS_M: f64 = 0.0463;
const SPEED_MPS: f64 = 343.0;

fn angle_rad(microphone: usize) -> f64 {
    TAU * microphone as f64 / MICROPHONES as f64
}

fn level(azimuth_deg: f64) -> Aim {
    Aim { azimuth_deg, elevation_deg: 0.0 }
}

fn beams(kind: BeamKind, aim_deg: f64, nulls: &[Aim], faulty: &[usize]) -> Beams {
    let place = |index| [RADIUS_M * angle_rad(index).cos(), RADIUS_M * angle_rad(index).sin(), 0.0];
    let array = Array::new((0..MICROPHONES).map(|index| Microphone { channel: index + 1, position_m: place(index) }));
    let format = Format { rate_hz: RATE_HZ, channels: MICROPHONES };
    let mut beams = Beams::new(&array.unwrap(), format, SPEED_MPS, kind, 1).unwrap();
    beams.aim(&[level(aim_deg)], nulls, faulty);
    beams
}

fn formed(mut beams: Beams, interleaved: &[f32], piece: usize) -> Vec<f32> {
    let mut outputs = [Vec::new()];
    interleaved.chunks(piece * MICROPHONES).for_each(|piece| beams.push(piece, &mut outputs));
    beams.finish(&mut outputs);
    outputs.concat()
}

/// The interleaved channels of a plane wave that the first microphone hears as `sound`.
fn arriving(sound: &[f32], azimuth_deg: f64) -> Vec<f32> {
    let (mut planner, count) = (RealFftPlanner::new(), sound.len());
    let mut spectrum = vec![Complex32::ZERO; count / 2 + 1];
    planner.plan_fft_forward(count).process(&mut sound.to_vec(), &mut spectrum).unwrap();
    spectrum[count / 2] = Complex32::ZERO;
    let ahead_s = |microphone| RADIUS_M * (angle_rad(microphone) - azimuth_deg.to_radians()).cos() / SPEED_MPS;
    let channels: [_; MICROPHONES] = std::array::from_fn(|microphone| {
        let step_rad = (TAU * f64::from(RATE_HZ) / count as f64 * (ahead_s(microphone) - ahead_s(0))) as f32;
        let shift = |(bin, value)| value * Complex32::from_polar(1.0 / count as f32, step_rad * bin as f32);
        let (mut shifted, mut channel) = (spectrum.iter().enumerate().map(shift).collect::<Vec<_>>(), vec![0.0; count]);
        planner.plan_fft_inverse(count).process(&mut shifted, &mut channel).unwrap();
        channel
    });
    (0..count).flat_map(|frame| channels.each_ref().map(|channel| channel[frame])).collect()
}

#[test]
fn delay_and_sum_passes_its_source_and_averages_hiss() {
    let sound = hiss(2.0, 0.1, 1);
    let heard = sum(&arriving(&sound, 130.0), &hiss(12.0, 0.1, 2));
    let snr_db = snr_db(&sound, &formed(beams(BeamKind::DelayAndSum, 130.0, &[], &[]), &heard, 500));
    assert!((snr_db - 7.78).abs() < 0.2, "{snr_db}");
}

#[test]
fn a_null_or_mvdr_rejects_a_source_60_degrees_away() {
    let wanted = hiss(4.0, 0.1, 1);
    let heard = sum(&arriving(&wanted, 20.0), &arriving(&hiss(4.0, 0.1, 2), 80.0));
    let last_snr_db = |kind, nulls: &[Aim]| {
        snr_db(during(&wanted, 2.0..4.0), during(&formed(beams(kind, 20.0, nulls, &[]), &heard, 500), 2.0..4.0))
    };
    assert!(last_snr_db(BeamKind::DelayAndSum, &[]) < 8.0);
    assert!(last_snr_db(BeamKind::DelayAndSum, &[level(20.0), level(80.0)]) > 17.0);
    assert!(last_snr_db(BeamKind::Mvdr, &[level(80.0)]) > 17.0);
    let adapted_db = last_snr_db(BeamKind::Mvdr, &[]);
    assert!(adapted_db > 12.0, "{adapted_db}");
}

#[test]
fn mvdr_does_not_cancel_a_loud_source_that_is_a_little_off_its_aim() {
    let sound = hiss(3.0, 0.1, 1);
    let gains = [1.0, 1.1, 0.9, 1.05, 0.95, 1.0].iter().cycle();
    let uneven: Vec<_> = arriving(&sound, 24.0).iter().zip(gains).map(|(sample, gain)| sample * gain).collect();
    let output = formed(beams(BeamKind::Mvdr, 20.0, &[], &[]), &sum(&uneven, &hiss(18.0, 0.001, 2)), 500);
    let snr_db = snr_db(&sound, &output);
    assert!(snr_db > 10.0, "{snr_db}");
}

#[test]
fn a_faulty_channel_is_left_out() {
    let sound = hiss(1.0, 0.1, 1);
    let mut heard = arriving(&sound, 200.0);
    heard.iter_mut().skip(2).step_by(MICROPHONES).zip(hiss(1.0, 1.0, 2)).for_each(|(sample, roar)| *sample = roar);
    assert!(snr_db(&sound, &formed(beams(BeamKind::Mvdr, 200.0, &[level(90.0)], &[3]), &heard, 500)) > 20.0);
}

#[test]
fn a_survey_joins_a_source_across_a_pause_and_drops_a_blip() {
    let mut survey = Survey::default();
    for (id, azimuth_deg, reports) in [(1, 358.0, 0..20), (2, 90.0, 5..40), (3, 200.0, 30..32), (4, 4.0, 100..120)] {
        let direction = Direction { azimuth: Azimuth::from_degrees(azimuth_deg), ..Direction::default() };
        let bearings = [Bearing { direction, sound: Sound { id: Some(id), ..Sound::default() } }];
        reports.for_each(|report| survey.add(0.2 * f64::from(report), &bearings));
    }
    let sources = survey.sources();
    assert_eq!(sources.iter().map(|source| source.mean_aim().azimuth_deg.round()).collect::<Vec<_>>(), [1.0, 90.0]);
    assert_eq!([6.0, 18.0].map(|time_s| sources[0].aim_at(time_s).azimuth_deg.round()), [358.0, 4.0]);
    assert!(sources[1].is_about(12.0) && !sources[1].is_about(23.0));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn any_input_gives_as_many_finite_samples_however_it_is_cut(
        frames in 0..6000usize,
        sigma in prop::sample::select(vec![0.0, 1e-9, 0.1, 3e4, f32::NAN]),
        null_deg in 0.0..360.0,
        piece in 1..3000usize,
    ) {
        let input = &hiss(3.0, sigma, 1)[..frames * MICROPHONES];
        let form = |piece| formed(beams(BeamKind::Mvdr, 0.0, &[level(null_deg)], &[]), input, piece);
        let output = form(piece);
        prop_assert_eq!(output.len(), frames);
        prop_assert!(output.iter().all(|sample| sample.is_finite()) && output == form(6000));
    }
}
