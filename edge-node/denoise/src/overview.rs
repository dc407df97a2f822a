//! A picture's worth of a recording of any length.

use crate::bins::{TINY, combine, mean};
use crate::stft::{Transform, sane};

/// At this many columns, each two become one.
const MAX_COLUMNS: usize = 400;
const MAX_BANDS: usize = 80;

/// A coarse spectrogram of one channel, in flat memory.
pub struct Overview {
    transform: Transform,
    rate_hz: u32,
    samples: Vec<f32>,
    power: Vec<f32>,
    /// The power in each band, summed over each column's frames.
    columns: Vec<Vec<f32>>,
    column_frames: usize,
    frames: usize,
}

impl Overview {
    /// For audio at this rate.
    pub fn new(rate_hz: u32) -> Self {
        let hop = tyto_dsp::hop_samples(rate_hz);
        let (transform, samples, power) = (Transform::new(hop), vec![0.0; hop / 2], vec![0.0; hop]);
        Self { transform, rate_hz, samples, power, columns: Vec::new(), column_frames: 1, frames: 0 }
    }

    /// Takes any number of samples.
    pub fn push(&mut self, samples: impl IntoIterator<Item = f32>) {
        self.samples.extend(samples.into_iter().map(sane));
        let hop = self.transform.hop;
        let (bands, frames) = (hop.min(MAX_BANDS), (self.samples.len() / hop).saturating_sub(1));
        for frame in 0..frames {
            self.transform.analyse(&self.samples[frame * hop..]);
            self.transform.power(&mut self.power);
            if self.frames == MAX_COLUMNS * self.column_frames {
                let join = |[a, b]: &[Vec<f32>; 2]| a.iter().zip(b).map(|(a, b)| a + b).collect();
                self.columns = self.columns.as_chunks().0.iter().map(join).collect();
                self.column_frames *= 2;
            }
            let column = self.frames / self.column_frames;
            self.columns.resize_with(column + 1, || vec![0.0; bands]);
            let powers: Vec<_> =
                (0..bands).map(|band| mean(&self.power[band * hop / bands..(band + 1) * hop / bands])).collect();
            combine(&mut self.columns[column], &powers, |sum, power| sum + power);
            self.frames += 1;
        }
        self.samples.drain(..frames * hop);
    }

    /// The time that each column covers.
    pub fn column_s(&self) -> f64 {
        (self.column_frames * self.transform.hop) as f64 / f64::from(self.rate_hz)
    }

    /// The frequency at the top of the last band. The bands are of one width.
    pub fn top_hz(&self) -> f64 {
        f64::from(self.rate_hz) / 2.0
    }

    /// Each whole column's level in each band. White noise has its own level, relative to full scale, in all of them.
    pub fn bands_db(&self) -> Vec<Vec<f32>> {
        self.whole().map(|column| column.iter().map(|&sum| self.decibels(sum)).collect()).collect()
    }

    /// Each whole column's level, relative to full scale.
    pub fn levels_db(&self) -> Vec<f32> {
        self.whole().map(|column| self.decibels(mean(column))).collect()
    }

    fn whole(&self) -> impl Iterator<Item = &Vec<f32>> {
        self.columns.iter().take(self.frames / self.column_frames)
    }

    fn decibels(&self, sum: f32) -> f32 {
        10.0 * (sum / self.column_frames as f32 + TINY).log10()
    }
}
