//! Made-up sound at an array, and what a pipeline reports of it.

use std::f64::consts::TAU;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Distribution, StandardNormal, UnitSphere};
use realfft::RealFftPlanner;
use realfft::num_complex::Complex64;
use tyto_common::array::{Array, Microphone};
use tyto_common::report::{Bearing, Content, Report};
use tyto_common::time::Time;
use tyto_dsp::geometry::Vector;
use tyto_dsp::{Format, Pipeline, Settings};

const SPEED_MPS: f64 = 343.2;
/// Each bin of diffuse noise is the sum of this many waves from random directions.
const DIFFUSE_WAVES: usize = 4;

pub(crate) fn ring(count: usize, radius_m: f64) -> Vec<[f64; 3]> {
    let angles = (0..count).map(|index| TAU * index as f64 / count as f64);
    angles.map(|angle| [radius_m * angle.cos(), radius_m * angle.sin(), 0.0]).collect()
}

/// Interleaved audio, to which sounds are added.
pub(crate) struct Field {
    places_m: Vec<[f64; 3]>,
    rate_hz: u32,
    rng: Xoshiro256PlusPlus,
    pub samples: Vec<f32>,
}

impl Field {
    /// Diffuse white noise at -40 dB, with each microphone's own hiss 20 dB below that.
    pub(crate) fn new(places_m: &[[f64; 3]], rate_hz: u32, seconds: usize) -> Self {
        let (frames, rng) = (seconds * rate_hz as usize, Xoshiro256PlusPlus::seed_from_u64(1));
        let mut field = Self { places_m: places_m.into(), rate_hz, rng, samples: Vec::new() };
        field.samples = field.hiss(frames * places_m.len(), 0.001).into_iter().map(|sample| sample as f32).collect();
        for _ in 0..DIFFUSE_WAVES {
            let units: Vec<_> = (0..=frames / 2).map(|_| Vector::from(UnitSphere.sample(&mut field.rng))).collect();
            let sound = field.hiss(frames, 0.01 / (DIFFUSE_WAVES as f64).sqrt());
            field.mix(sound, |bin| units[bin]);
        }
        field
    }

    pub(crate) fn hiss(&mut self, count: usize, sigma: f64) -> Vec<f64> {
        StandardNormal.sample_iter(&mut self.rng).take(count).map(|value: f64| value * sigma).collect()
    }

    fn mix(&mut self, mut sound: Vec<f64>, unit_of_bin: impl Fn(usize) -> Vector) {
        let (frames, mut planner) = (sound.len(), RealFftPlanner::new());
        let mut spectrum = vec![Complex64::ZERO; frames / 2 + 1];
        planner.plan_fft_forward(frames).process(&mut sound, &mut spectrum).unwrap();
        (spectrum[0], spectrum[frames / 2]) = (Complex64::ZERO, Complex64::ZERO);
        let rad_per_m = TAU * f64::from(self.rate_hz) / frames as f64 / SPEED_MPS;
        for (channel, &place) in self.places_m.iter().enumerate() {
            let turn = |bin: usize| Complex64::cis(rad_per_m * bin as f64 * unit_of_bin(bin).dot(&Vector::from(place)));
            let mut shifted: Vec<_> = spectrum.iter().enumerate().map(|(bin, value)| value * turn(bin)).collect();
            planner.plan_fft_inverse(frames).process(&mut shifted, &mut sound).unwrap();
            for (frame, value) in self.samples.chunks_exact_mut(self.places_m.len()).zip(&sound) {
                frame[channel] += (value / frames as f64) as f32;
            }
        }
    }

    /// Adds a plane wave. `sound` takes the time and a sample of white noise of unit power.
    pub(crate) fn wave(mut self, [azimuth_deg, elevation_deg]: [f64; 2], sound: impl Fn(f64, f64) -> f64) -> Self {
        let ((sin, cos), (up, level)) = (azimuth_deg.to_radians().sin_cos(), elevation_deg.to_radians().sin_cos());
        let (noise, rate_hz) = (self.hiss(self.samples.len() / self.places_m.len(), 1.0), f64::from(self.rate_hz));
        let sound = noise.iter().enumerate().map(|(frame, &noise)| sound(frame as f64 / rate_hz, noise)).collect();
        self.mix(sound, |_| Vector::new(level * cos, level * sin, up));
        self
    }

    /// Adds steady white noise from the horizon, 6 dB above the diffuse noise.
    pub(crate) fn steady(self, azimuth_deg: f64) -> Self {
        self.wave([azimuth_deg, 0.0], |_, noise| 0.02 * noise)
    }

    pub(crate) fn pipeline(&self, settings: &Settings) -> Pipeline {
        let microphones = (1..).zip(&self.places_m).map(|(channel, &position_m)| Microphone { channel, position_m });
        let format = Format { rate_hz: self.rate_hz, channels: self.places_m.len() };
        Pipeline::new("node".into(), &Array::new(microphones).unwrap(), format, Time::ZERO, settings).unwrap()
    }

    /// The bearings of each report in turn.
    pub(crate) fn hear_with(&self, pipeline: &mut Pipeline) -> Vec<Vec<Bearing>> {
        let mut heard = Vec::new();
        let mut emit = |report: Report| {
            report.content.check().unwrap();
            if let Content::Bearings(bearings) = report.content {
                heard.push(bearings);
            }
        };
        pipeline.push(&self.samples, &mut emit);
        pipeline.finish(&mut emit);
        heard
    }

    pub(crate) fn hear(&self) -> Vec<Vec<Bearing>> {
        self.hear_with(&mut self.pipeline(&Settings::default()))
    }
}
