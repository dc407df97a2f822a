//! The estimate of the noise's spectrum.
//!
//! It starts from a sample, or from the quietest frames of a preview. It then follows each bin whose power stays near
//! it, which covers every fall and any slow rise. The `rise` module tells it of sudden ones.

use super::Grid;
use super::rise::{GAUSSIAN_ROUGHNESS, Hum};
use crate::bins::{Neighbours, TINY, combine, mean, rough_exp2, rough_log2};
use crate::stft::Transform;

/// The first estimate is made from this share of the frames, and from at least this much audio.
const QUIET_SHARE: f32 = 0.2;
const LEAST_QUIET_S: f32 = 0.25;
/// A bin that is this many times what noise would give, by another measure, holds more than noise.
const SLACK: f32 = 2.0;
/// A bin is followed, over this time, while it is under this many times the estimate.
const FOLLOW_S: f32 = 0.6;
const GATE: f32 = 3.0;
/// Wind and traffic rumble in gusts, far above their mean. So the noise is taken to be twice its estimate at the first
/// of these frequencies, and up to 6 dB more with each octave down to the second.
const RUMBLE_HZ: f32 = 60.0;
const LOWEST_HZ: f32 = 15.0;
/// A steady tone under this is hum. Above it, it may be an alarm, a siren or a drone.
pub(super) const HUM_HZ: f32 = 300.0;
/// A tone's peak reaches this many bins of a short frame to each side: 125 Hz.
pub(super) const TONE_REACH: usize = 4;
/// No more of a peak is noise than this many times the level around it: 11 dB.
const TONE_HEIGHT: f32 = 12.0;

pub(super) struct Noise {
    grid: Grid,
    estimate: Vec<f32>,
    /// The spectrum of the user's sample, whose tones are noise for certain.
    sample: Vec<f32>,
    /// What the estimate is multiplied by for use.
    margin: Vec<f32>,
    /// The last frame's power, smoothed along frequency.
    last: Vec<f32>,
    hum: Hum,
    row: Vec<f32>,
    neighbours: Neighbours,
}

impl Noise {
    pub(super) fn new(grid: Grid) -> Self {
        let margin = |bin| 1.0 + (RUMBLE_HZ / (bin as f32 * grid.bin_hz()).max(LOWEST_HZ)).powi(2);
        let (margin, row) = ((0..grid.bins()).map(margin).collect(), vec![TINY; grid.bins()]);
        let (estimate, sample, last) = (row.clone(), row.clone(), row.clone());
        Self { grid, estimate, sample, margin, last, hum: Hum::new(grid), row, neighbours: Neighbours::default() }
    }

    /// The noise that a method should reckon with. It is never zero.
    #[inline(always)]
    pub(super) fn assumed(&mut self) -> &[f32] {
        for ((assumed, estimate), margin) in self.row.iter_mut().zip(&self.estimate).zip(&self.margin) {
            *assumed = estimate * margin + TINY;
        }
        &self.row
    }

    /// Makes the first estimate: from all of a sample, or from the quietest frames of other audio.
    #[inline(always)]
    pub(super) fn learn(&mut self, transform: &mut Transform, audio: &[f32], is_sample: bool) {
        let (hop, bins) = (self.grid.hop, self.grid.bins());
        let (mut powers, mut loudness) = (Vec::with_capacity(audio.len() / hop * bins), Vec::new());
        for frame in audio.windows(2 * hop).step_by(hop) {
            transform.analyse(frame);
            transform.power(&mut self.row);
            if mean(&self.row) > TINY {
                powers.extend_from_slice(&self.row);
                combine(&mut self.last, self.neighbours.mean(&self.row, 1), |_, power| rough_log2(power + TINY));
                loudness.push(mean(&self.last));
            }
        }
        self.last.fill(0.0);
        if loudness.is_empty() {
            return;
        }
        // A frame is judged with its neighbours, so that it is not chosen for being low by chance.
        let loudness = self.neighbours.mean(&loudness, 1);
        let mut chosen: Vec<_> = powers.chunks_exact(bins).zip(loudness).collect();
        if !is_sample {
            chosen.sort_by(|a, b| a.1.total_cmp(b.1));
            chosen.truncate((QUIET_SHARE * chosen.len() as f32).max(LEAST_QUIET_S / self.grid.hop_s).round() as usize);
        }
        let (mut sum, mut logs, share) = (vec![0.0; bins], vec![0.0; bins], 1.0 / chosen.len() as f32);
        for (power, _) in chosen {
            combine(&mut sum, power, |sum, power| sum + share * power);
            combine(&mut logs, power, |sum, power| sum + share * rough_log2(power + TINY));
        }
        if is_sample {
            self.estimate.copy_from_slice(&sum);
            self.sample = sum;
        } else {
            // A sweep that passes through a bin raises its mean, but hardly its geometric mean.
            combine(&mut sum, &logs, |mean, log| mean.min(SLACK * rough_exp2(log + GAUSSIAN_ROUGHNESS)));
            self.estimate.copy_from_slice(self.neighbours.mean(&sum, 1));
            self.spare_tones();
        }
    }

    /// Long frames smear a fast sweep until it looks like noise, so above hum they defer to short ones.
    #[inline(always)]
    pub(super) fn limit_by(&mut self, short: &Self) {
        for bin in self.grid.bins_under(HUM_HZ)..self.grid.bins() {
            let limit = SLACK * short.estimate[self.short_bin(bin)].max(self.sample[bin]);
            self.estimate[bin] = self.estimate[bin].min(limit);
        }
    }

    #[inline(always)]
    fn short_bin(&self, bin: usize) -> usize {
        (bin + self.grid.stretch / 2) >> self.grid.stretch.ilog2()
    }

    /// Moves towards a frame's power, wherever that holds no more than noise.
    #[inline(always)]
    pub(super) fn follow(&mut self, power: &[f32]) {
        let rate = self.grid.hop_s / FOLLOW_S;
        let bins = self.estimate.iter_mut().zip(&mut self.last).zip(power).zip(self.neighbours.mean(power, 1));
        for (((estimate, last), &power), &smoothed) in bins {
            let is_noise = 0.5 * (smoothed + *last) < GATE * *estimate;
            *estimate += if is_noise { rate * (power + TINY - *estimate) } else { 0.0 };
            *last = smoothed;
        }
        self.hum.watch(power, &mut self.estimate);
    }

    /// Rises to a floor, given in the bins of a short frame, and lets go of any tone that has crept in.
    #[inline(always)]
    pub(super) fn review(&mut self, floor: &[f32]) {
        for bin in 0..self.grid.bins() {
            self.row[bin] = floor[self.short_bin(bin)];
        }
        combine(&mut self.estimate, &self.row, f32::max);
        self.spare_tones();
    }

    #[inline(always)]
    fn spare_tones(&mut self) {
        self.row.copy_from_slice(self.neighbours.mean(&self.estimate, 1));
        self.neighbours.cut_peaks(&mut self.row, TONE_REACH * self.grid.stretch);
        let first = self.grid.bins_under(HUM_HZ);
        combine(&mut self.row, &self.sample, |level, sample| (TONE_HEIGHT * level).max(SLACK * sample));
        combine(&mut self.estimate[first..], &self.row[first..], f32::min);
    }
}
