//! The latest audio of one node, with a coarse spectrogram and its noise.

use std::f32::consts::TAU;
use std::ops::Range;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};
use tyto_common::array::MAX_SAMPLE;
use tyto_common::time::Time;

use crate::lanes::TINY;
use crate::spectrum::hop_samples;

/// Bins of the spectrogram are pooled into bands of about 250 Hz, which steadies them.
const BINS_PER_BAND: usize = 8;
/// The noise in a band is the power that this share of the frames stay under, times the second.
const NOISE: (f64, f32) = (0.2, 1.5);
/// The noise is judged on one frame in so many.
const NOISE_STRIDE: usize = 3;
/// A call sounds from the first to the last frame that has this share of its greatest power.
const SOUNDING_SHARE: f32 = 0.05;

/// An unbroken stretch of audio.
pub(super) struct Take {
    pub rate_hz: u32,
    /// When the stretch began, and how many hops of it have been forgotten.
    origin: Time,
    forgotten: usize,
    pub samples: Vec<f32>,
    hop: usize,
    fft: Arc<dyn RealToComplex<f32>>,
    window: Vec<f32>,
    pub bands: usize,
    /// By frame and band. Frame n is centred on the end of hop n.
    pub powers: Vec<f32>,
    /// By band. Empty when audio has been added since.
    pub noise: Vec<f32>,
}

/// What a stretch of time and a band hold at one node.
pub(super) struct Profile {
    pub band_hz: Range<f64>,
    /// For each band of the spectrogram, the share of its power that is not noise.
    pub gains: Vec<f32>,
    /// The power above the noise, by which nodes are ranked.
    pub strength: f32,
    pub sounding: Range<Time>,
    pub level_db: Option<f64>,
}

impl Take {
    fn new(origin: Time, rate_hz: u32) -> Self {
        let hop = hop_samples(rate_hz);
        // Band powers add up to the mean square, since that of a Hann window is 3/8.
        let scale = (2.0 / 0.375f32).sqrt() / (2 * hop) as f32;
        let window = (0..2 * hop).map(|n| scale * (0.5 - 0.5 * (TAU * n as f32 / (2 * hop) as f32).cos())).collect();
        let (fft, bands) = (RealFftPlanner::new().plan_fft_forward(2 * hop), hop / BINS_PER_BAND);
        Self { rate_hz, origin, forgotten: 0, samples: vec![], hop, fft, window, bands, powers: vec![], noise: vec![] }
    }

    pub(super) fn time_of(&self, sample: usize) -> Time {
        self.origin.plus_samples((self.forgotten * self.hop + sample) as u64, self.rate_hz)
    }

    fn span(&self) -> Range<Time> {
        self.time_of(0)..self.time_of(self.samples.len())
    }

    /// The first sample at or after a time, or the number of samples.
    pub(super) fn sample_at(&self, time: Time) -> usize {
        ((time.seconds_since(self.time_of(0)) * f64::from(self.rate_hz)).ceil() as usize).min(self.samples.len())
    }

    pub(super) fn frames(&self) -> usize {
        self.powers.len() / self.bands
    }

    /// From the start of the first frame to the middle of the one after the last.
    pub(super) fn span_of(&self, frames: Range<usize>) -> Range<Time> {
        self.time_of(frames.start * self.hop)..self.time_of((frames.end + 1) * self.hop)
    }

    pub(super) fn frame_s(&self) -> f64 {
        self.hop as f64 / f64::from(self.rate_hz)
    }

    pub(super) fn band_width_hz(&self) -> f64 {
        BINS_PER_BAND as f64 / (2.0 * self.frame_s())
    }

    /// Brings the spectrogram and the noise up to date.
    pub(super) fn analyse(&mut self) {
        if !self.noise.is_empty() {
            return;
        }
        let (mut input, mut bins, mut scratch) =
            (self.fft.make_input_vec(), self.fft.make_output_vec(), self.fft.make_scratch_vec());
        for frame in self.samples.windows(2 * self.hop).step_by(self.hop).skip(self.powers.len() / self.bands) {
            for ((input, sample), weight) in input.iter_mut().zip(frame).zip(&self.window) {
                *input = sample * weight;
            }
            self.fft.process_with_scratch(&mut input, &mut bins, &mut scratch).expect("the transform made the buffers");
            let bands = bins.chunks_exact(BINS_PER_BAND).take(self.bands);
            self.powers.extend(bands.map(|band| band.iter().map(|bin| bin.norm_sqr()).sum::<f32>()));
        }
        for band in 0..self.bands {
            let column = self.powers.iter().skip(band).step_by(NOISE_STRIDE * self.bands);
            let mut powers: Vec<f32> = column.copied().collect();
            let rank = (powers.len() as f64 * NOISE.0) as usize;
            let low = if powers.is_empty() { 0.0 } else { *powers.select_nth_unstable_by(rank, f32::total_cmp).1 };
            self.noise.push(NOISE.1 * low + TINY);
        }
    }

    pub(super) fn profile(&self, span: &Range<Time>, band_hz: &Range<f64>) -> Profile {
        let [first, last] = [span.start, span.end].map(|time| (self.sample_at(time) / self.hop).min(self.frames()));
        let band_hz = band_hz.start..band_hz.end.min(f64::from(self.rate_hz) / 2.0);
        let high = ((band_hz.end / self.band_width_hz()).ceil() as usize).min(self.bands);
        let bands = ((band_hz.start / self.band_width_hz()) as usize).min(high)..high;
        let frames = || self.powers.chunks_exact(self.bands).take(last).skip(first.saturating_sub(1));
        let (mut gains, mut strength) = (vec![0.0; self.bands], 0.0);
        for band in bands.clone() {
            let mean = frames().map(|frame| frame[band]).sum::<f32>() / frames().len().max(1) as f32;
            let excess = (mean - self.noise[band]).max(0.0);
            gains[band] = excess / (mean + TINY);
            // Wind is loud but stands little above its own noise.
            strength += excess * gains[band].powi(4);
        }
        let above =
            |frame: &[f32]| bands.clone().map(|band| (frame[band] - self.noise[band]) * gains[band].powi(4)).sum();
        let course: Vec<f32> = frames().map(above).collect();
        let peak = course.iter().copied().fold(0.0, f32::max);
        let sounds = |power: &f32| *power >= SOUNDING_SHARE * peak;
        let (from, to) = (course.iter().position(sounds).unwrap_or(0), course.iter().rposition(sounds).unwrap_or(0));
        let sounding = self.span_of(first.max(1) + from..first.max(1) + to);
        Profile { band_hz, gains, strength, sounding, level_db: (peak > 0.0).then(|| 10.0 * f64::from(peak).log10()) }
    }
}

#[derive(Default)]
pub(super) struct Recording {
    pub takes: Vec<Take>,
}

impl Recording {
    pub(super) fn push(&mut self, start: Time, rate_hz: u32, samples: &[f32]) {
        let continues = |take: &Take| {
            take.rate_hz == rate_hz && take.span().end.seconds_since(start).abs() < 0.5 / f64::from(rate_hz)
        };
        if !self.takes.last().is_some_and(continues) {
            self.takes.push(Take::new(start, rate_hz));
        }
        if let Some(take) = self.takes.last_mut() {
            take.samples.extend(samples.iter().map(|&sample| if sample.abs() <= MAX_SAMPLE { sample } else { 0.0 }));
            take.noise.clear();
        }
    }

    /// The first moment from `time` on that has audio.
    pub(super) fn first_from(&self, time: Time) -> Option<Time> {
        self.takes.iter().map(Take::span).find(|span| span.end > time).map(|span| span.start.max(time))
    }

    fn index(&self, span: &Range<Time>) -> Option<usize> {
        let shared = |take: &Take| take.span().end.min(span.end).nanos() - take.span().start.max(span.start).nanos();
        (0..self.takes.len())
            .filter(|&index| shared(&self.takes[index]) > 0)
            .max_by_key(|&index| shared(&self.takes[index]))
    }

    /// The take that holds the most of a span.
    pub(super) fn held(&self, span: &Range<Time>) -> Option<&Take> {
        self.index(span).map(|index| &self.takes[index])
    }

    /// The same, analysed.
    pub(super) fn take(&mut self, span: &Range<Time>) -> Option<&Take> {
        let take = self.index(span).map(|index| &mut self.takes[index])?;
        take.analyse();
        Some(take)
    }

    pub(super) fn forget_before(&mut self, time: Time) {
        self.takes.retain(|take| take.span().end > time);
        for take in &mut self.takes {
            let hops = take.sample_at(time) / take.hop;
            take.samples.drain(..hops * take.hop);
            take.powers.drain(..hops.min(take.frames()) * take.bands);
            take.forgotten += hops;
        }
    }
}
