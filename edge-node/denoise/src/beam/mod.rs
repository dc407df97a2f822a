//! Beams: one channel for each source, from all of an array's.

mod survey;
mod weights;

use std::f64::consts::TAU;

use fearless_simd::{Level, dispatch};
use realfft::num_complex::{Complex32, Complex64};
use tyto_audio::RateError;
use tyto_common::array::Array;
use tyto_dsp::lanes::{ComplexLanes, LANES};
use tyto_dsp::{Format, SetupError};

use crate::stft::{Transform, sane};
pub use survey::{Source, Survey};
use weights::{Beam, Scene};

/// Frames are twice as long as the direction finder's, so that the ground's echo falls within one.
const STRETCH: usize = 2;
/// An adaptive beam's weights are renewed once in this many frames.
const RENEWAL_FRAMES: u64 = 4;
/// A null any nearer to a beam's aim would cancel its source, unless both directions were exact.
pub const NEAREST_NULL_DEG: f64 = 12.0;
/// Sound from within half this angle of a beam's aim counts as its own source.
const GUARD_DEG: f64 = 2.0 * NEAREST_NULL_DEG;

/// A direction in the array's frame.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Aim {
    /// Counter-clockwise from the array's +x axis.
    pub azimuth_deg: f64,
    /// Up from its xy plane.
    pub elevation_deg: f64,
}

impl Aim {
    fn unit(self) -> nalgebra::Vector3<f64> {
        let (azimuth, elevation) = (self.azimuth_deg.to_radians(), self.elevation_deg.to_radians());
        [azimuth.cos() * elevation.cos(), azimuth.sin() * elevation.cos(), elevation.sin()].into()
    }

    /// The angle to another direction.
    pub fn degrees_from(self, other: Self) -> f64 {
        self.unit().angle(&other.unit()).to_degrees()
    }
}

/// How a beam's weights are chosen. Either kind passes its own direction unchanged, and can have nulls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BeamKind {
    /// From the geometry alone.
    DelayAndSum,
    /// To let through the least of whatever is heard from elsewhere.
    Mvdr,
}

/// Forms beams as an array's audio streams. Each gives its source at the times when the first microphone heard it.
pub struct Beams {
    level: Level,
    array: Array,
    channels: usize,
    /// The phase that a metre of path makes in the first bin.
    bin_rad_per_m: f64,
    transform: Transform,
    /// By microphone: the last hop, and what there is of the next.
    samples: Vec<Vec<f32>>,
    /// The channels that are left out.
    faulty: Vec<usize>,
    aims: Vec<Aim>,
    nulls: Vec<Aim>,
    scene: Scene,
    beams: Vec<Beam>,
    tails: Vec<Vec<f32>>,
    frames: u64,
    is_stale: bool,
    /// Frames of audio taken and not yet given back.
    owed: usize,
}

impl Beams {
    /// Makes `count` beams. They point along the x axis until they are aimed.
    pub fn new(
        array: &Array,
        format: Format,
        wave_speed_mps: f64,
        kind: BeamKind,
        count: usize,
    ) -> Result<Self, SetupError> {
        RateError::check(format.rate_hz).map_err(|_| SetupError::Rate(format.rate_hz))?;
        if array.channels_needed() > format.channels {
            return Err(SetupError::TooFewChannels { needed: array.channels_needed(), channels: format.channels });
        }
        let (hop, microphones) = (STRETCH * tyto_dsp::hop_samples(format.rate_hz), array.microphones().len());
        let scene = Scene::new(microphones, hop / LANES);
        let mut beams = Self {
            level: Level::new(),
            array: array.clone(),
            channels: format.channels,
            bin_rad_per_m: TAU * f64::from(format.rate_hz) / (2 * hop) as f64 / wave_speed_mps,
            transform: Transform::new(hop),
            samples: vec![vec![0.0; hop]; microphones],
            faulty: Vec::new(),
            aims: Vec::new(),
            nulls: Vec::new(),
            beams: (0..count).map(|_| Beam::new(&scene, kind)).collect(),
            scene,
            tails: vec![Vec::new(); count],
            frames: 0,
            is_stale: true,
            owed: 0,
        };
        beams.aim(&vec![Aim::default(); count], &[], &[]);
        Ok(beams)
    }

    /// Points each beam at the aim of the same index, and leaves out the `faulty` channels.
    ///
    /// A beam gets all the `nulls` but those within [`NEAREST_NULL_DEG`] of its aim, so they may include the aims.
    pub fn aim(&mut self, aims: &[Aim], nulls: &[Aim], faulty: &[usize]) {
        if (aims, nulls, faulty) == (&self.aims, &self.nulls, &self.faulty) {
            return;
        }
        (self.aims, self.nulls, self.faulty, self.is_stale) = (aims.into(), nulls.into(), faulty.into(), true);
        let used = self.array.microphones().iter().filter(|microphone| !faulty.contains(&microphone.channel));
        self.scene.used = used.count().max(1) as f32;
        self.scene.nulls = nulls.iter().map(|&null| self.wave(null)).collect();
        for (index, &aim) in aims.iter().enumerate().take(self.beams.len()) {
            let turned = |by_deg| self.wave(Aim { azimuth_deg: aim.azimuth_deg + by_deg, ..aim });
            let [wave, guards @ ..] = [0.0, -GUARD_DEG, GUARD_DEG].map(turned);
            let nulls = (0..nulls.len()).filter(|&null| nulls[null].degrees_from(aim) >= NEAREST_NULL_DEG).collect();
            let beam = &mut self.beams[index];
            (beam.wave, beam.guards, beam.nulls) = (wave, guards, nulls);
        }
    }

    /// The phases of a plane wave at the microphones in use, by tile and microphone.
    fn wave(&self, aim: Aim) -> Vec<ComplexLanes> {
        let (microphones, unit) = (self.array.microphones(), aim.unit());
        let mut wave = vec![ComplexLanes::default(); self.scene.cells.len()];
        for (index, microphone) in microphones.iter().enumerate().filter(|(_, m)| !self.faulty.contains(&m.channel)) {
            let offset_m =
                nalgebra::Vector3::from(microphone.position_m) - nalgebra::Vector3::from(microphones[0].position_m);
            let (step, mut phasor) = (Complex64::cis(self.bin_rad_per_m * unit.dot(&offset_m)), Complex64::ONE);
            for tile in wave[index..].iter_mut().step_by(microphones.len()) {
                for lane in 0..LANES {
                    (tile.re.0[lane], tile.im.0[lane]) = (phasor.re as f32, phasor.im as f32);
                    phasor *= step;
                }
            }
        }
        wave
    }

    /// Takes any number of whole interleaved frames, and appends what is ready of each beam to its output.
    pub fn push(&mut self, mut interleaved: &[f32], outputs: &mut [Vec<f32>]) {
        let (hop, channels) = (self.transform.hop, self.channels);
        while interleaved.len() >= channels {
            let count = (2 * hop - self.samples[0].len()).min(interleaved.len() / channels);
            let (piece, rest) = interleaved.split_at(count * channels);
            for (samples, microphone) in self.samples.iter_mut().zip(self.array.microphones()) {
                samples.extend(piece.chunks_exact(channels).map(|frame| sane(frame[microphone.channel - 1])));
            }
            (interleaved, self.owed) = (rest, self.owed + count);
            if self.samples[0].len() == 2 * hop {
                self.owed -= if self.frames > 0 { hop } else { 0 };
                self.end_frame(outputs);
            }
        }
    }

    /// Appends the rest.
    pub fn finish(mut self, outputs: &mut [Vec<f32>]) {
        let ends: Vec<_> = outputs.iter().map(|output| output.len() + self.owed).collect();
        self.push(&vec![0.0; 2 * self.transform.hop * self.channels], outputs);
        outputs.iter_mut().zip(ends).for_each(|(output, end)| output.truncate(end));
    }

    #[inline(always)]
    fn analyse(&mut self) {
        let (hop, count) = (self.transform.hop, self.samples.len());
        for (index, (samples, microphone)) in self.samples.iter_mut().zip(self.array.microphones()).enumerate() {
            self.transform.analyse(samples);
            samples.drain(..hop);
            let gain = if self.faulty.contains(&microphone.channel) { 0.0 } else { self.scene.gains[index] };
            let tiles = self.scene.cells[index..].iter_mut().step_by(count);
            for (tile, bins) in tiles.zip(self.transform.bins.as_chunks::<LANES>().0) {
                for (lane, bin) in bins.iter().enumerate() {
                    (tile.re.0[lane], tile.im.0[lane]) = (gain * bin.re, gain * bin.im);
                }
            }
        }
    }

    /// Each step is dispatched alone. As one function they take the compiler a minute.
    fn end_frame(&mut self, outputs: &mut [Vec<f32>]) {
        let (level, hop) = (self.level, self.transform.hop);
        dispatch!(level, _ => self.analyse());
        dispatch!(level, simd => self.scene.measure(simd));
        self.scene.balance();
        let is_due = self.frames.is_multiple_of(RENEWAL_FRAMES);
        for ((beam, tail), output) in self.beams.iter_mut().zip(&mut self.tails).zip(outputs) {
            if beam.is_adaptive() {
                dispatch!(level, simd => beam.learn(simd, &self.scene));
            }
            if self.is_stale || (is_due && beam.is_adaptive()) {
                dispatch!(level, simd => beam.renew(simd, &self.scene));
            }
            // The last bin, at half the sample rate, has no phase to steer by.
            self.transform.bins[hop] = Complex32::ZERO;
            dispatch!(level, simd => beam.form(simd, &self.scene, &mut self.transform.bins));
            self.transform.synthesise(tail, output);
        }
        (self.frames, self.is_stale) = (self.frames + 1, false);
    }
}
