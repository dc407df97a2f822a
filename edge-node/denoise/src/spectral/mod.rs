//! What the methods that work on a spectrum share: the frames, and the estimate of the noise.
//!
//! Short frames suit bangs and long ones suit tones, so the audio is cleaned in both and the two results are averaged.
//! Their errors differ, which makes the average better than either.

mod kalman;
mod noise;
mod rise;
mod rules;

use fearless_simd::{Level, dispatch};
use realfft::num_complex::Complex32;

use crate::bins::{TINY, mean};
use crate::denoiser::Engine;
use crate::stft::Transform;
pub(crate) use kalman::Kalman;
use noise::Noise;
use rise::Rise;
pub(crate) use rules::{Subtraction, Wiener};

/// Long frames are this many times as long as short ones.
const STRETCH: usize = 4;

/// The spacing of frames and of their bins.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub hop: usize,
    pub hop_s: f32,
    /// The frames' length over that of short ones.
    pub stretch: usize,
}

impl Grid {
    pub(crate) fn bins(self) -> usize {
        self.hop + 1
    }

    pub(crate) fn bin_hz(self) -> f32 {
        0.5 / self.hop_s
    }

    /// How many bins lie under a frequency.
    pub(crate) fn bins_under(self, hz: f32) -> usize {
        ((hz / self.bin_hz()).ceil() as usize).min(self.bins())
    }
}

/// A frame to be cleaned.
pub(crate) struct Frame<'a> {
    /// Counts from the frame that ends with the audio's first hop.
    pub index: usize,
    pub bins: &'a mut [Complex32],
    /// The noise's power in each bin.
    pub noise: &'a [f32],
    /// Each bin's power over the noise's.
    pub ratio: &'a [f32],
}

/// What one method does to a frame.
pub(crate) trait Rule: Send {
    /// Mark it `#[inline(always)]`, so that it is compiled for each processor's vectors.
    fn clean(&mut self, frame: Frame);

    fn clean_with(&mut self, level: Level, frame: Frame) {
        dispatch!(level, _ => self.clean(frame));
    }
}

/// The work at one frame length.
struct Layer {
    transform: Transform,
    /// The last hop, and what there is of the next.
    samples: Vec<f32>,
    frames: usize,
    power: Vec<f32>,
    ratio: Vec<f32>,
    noise: Noise,
    rule: Box<dyn Rule>,
    tail: Vec<f32>,
    /// Output that waits for the other layer's.
    ready: Vec<f32>,
}

impl Layer {
    fn new(grid: Grid, rule: Box<dyn Rule>) -> Self {
        let (transform, samples, row) = (Transform::new(grid.hop), vec![0.0; grid.hop], vec![0.0; grid.bins()]);
        let (noise, power, ratio) = (Noise::new(grid), row.clone(), row);
        Self { transform, samples, frames: 0, power, ratio, noise, rule, tail: Vec::new(), ready: Vec::new() }
    }

    fn wanted(&self) -> usize {
        2 * self.transform.hop - self.samples.len()
    }

    fn learn(&mut self, level: Level, audio: &[f32], is_sample: bool) {
        dispatch!(level, _ => self.noise.learn(&mut self.transform, audio, is_sample));
    }

    /// Takes at most [`Self::wanted`] samples, and says whether they completed a frame.
    fn take(&mut self, level: Level, input: &[f32], hold_noise: bool) -> bool {
        self.samples.extend_from_slice(input);
        let is_complete = self.wanted() == 0;
        if is_complete {
            dispatch!(level, _ => self.end_frame(level, hold_noise));
        }
        is_complete
    }

    #[inline(always)]
    fn end_frame(&mut self, level: Level, hold_noise: bool) {
        self.transform.analyse(&self.samples);
        self.samples.drain(..self.transform.hop);
        self.transform.power(&mut self.power);
        // Digital silence is a gap in the recording. It says nothing of the noise, and stays silent.
        if mean(&self.power) > TINY {
            if !hold_noise {
                self.noise.follow(&self.power);
            }
            let noise = self.noise.assumed();
            for ((ratio, power), noise) in self.ratio.iter_mut().zip(&self.power).zip(noise) {
                *ratio = power / noise;
            }
            let frame = Frame { index: self.frames, bins: &mut self.transform.bins, noise, ratio: &self.ratio };
            self.rule.clean_with(level, frame);
        }
        self.frames += 1;
        self.transform.synthesise(&mut self.tail, &mut self.ready);
    }
}

/// Cleans by a [`Rule`].
pub(crate) struct Spectral {
    level: Level,
    short: Layer,
    long: Layer,
    /// Absent if the noise is held.
    rise: Option<Rise>,
}

impl Spectral {
    pub(crate) fn new<R: Rule + 'static>(rate_hz: u32, hold_noise: bool, mut rule: impl FnMut(Grid) -> R) -> Self {
        let grids = [1, STRETCH].map(|stretch| {
            let hop = stretch * tyto_dsp::hop_samples(rate_hz);
            Grid { hop, hop_s: hop as f32 / rate_hz as f32, stretch }
        });
        let [short, long] = grids.map(|grid| Layer::new(grid, Box::new(rule(grid))));
        Self { level: Level::new(), short, long, rise: (!hold_noise).then(|| Rise::new(grids[0])) }
    }
}

impl Engine for Spectral {
    fn learn(&mut self, audio: &[f32], is_sample: bool) {
        self.short.learn(self.level, audio, is_sample);
        self.long.learn(self.level, audio, is_sample);
        self.long.noise.limit_by(&self.short.noise);
    }

    fn push(&mut self, mut input: &[f32], output: &mut Vec<f32>) {
        let Self { level, short, long, rise } = self;
        while let Some(piece) = input.split_off(..short.wanted().min(input.len())).filter(|piece| !piece.is_empty()) {
            if short.take(*level, piece, rise.is_none())
                && let Some(rise) = rise
            {
                dispatch!(*level, _ => if let Some(floor) = rise.watch(&short.power) {
                    for noise in [&mut short.noise, &mut long.noise] {
                        noise.review(floor);
                    }
                    long.noise.limit_by(&short.noise);
                });
            }
            if long.take(*level, piece, rise.is_none()) {
                output.extend(short.ready.iter().zip(&long.ready).map(|(a, b)| 0.5 * (a + b)));
                short.ready.drain(..long.ready.len());
                long.ready.clear();
            }
        }
    }
}
