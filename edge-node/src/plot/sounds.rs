//! What a classifier hears in a recording, and what it makes of it.

use plotters::prelude::*;
use tyto_common::report::Name;
use tyto_learn::{FrameFeatures, HOP, RATE_HZ, Sketch, Verdict};

use super::heat::heat;
use super::{Figure, chart, colour, font};

const SIZE: (u32, u32) = (1000, 1000);
/// When there are twice this many columns, neighbours are joined, so a long recording takes no more room.
const COLUMNS: usize = 200;
/// The spectrogram joins this many bins into a cell, and shows this range of levels.
const BINS_PER_CELL: usize = 6;
const RANGE_DB: f32 = 70.0;
/// This many labels are drawn at most, and only those that reach this confidence.
const MOST_LINES: usize = 6;
const LEAST_CONFIDENCE: f32 = 0.1;

/// Columns of values over time, each the sum or the maximum of `span` that were added.
#[derive(Default)]
struct Strip {
    columns: Vec<Vec<f32>>,
    added: usize,
    /// The base-2 logarithm of the span.
    halvings: u32,
}

impl Strip {
    fn add(&mut self, values: impl Iterator<Item = f32>, join: fn(f32, f32) -> f32) {
        if self.added >> self.halvings == 2 * COLUMNS {
            let joined = |[a, b]: &[Vec<f32>; 2]| a.iter().zip(b).map(|(&a, &b)| join(a, b)).collect();
            (self.columns, self.halvings) =
                (self.columns.as_chunks().0.iter().map(joined).collect(), self.halvings + 1);
        }
        match self.columns.get_mut(self.added >> self.halvings) {
            Some(column) => column.iter_mut().zip(values).for_each(|(old, new)| *old = join(*old, new)),
            None => self.columns.push(values.collect()),
        }
        self.added += 1;
    }

    /// For a strip of sums: what `shown` makes of each mean.
    fn means(&self, shown: fn(f32) -> f32) -> Vec<Vec<f32>> {
        let count = |index: usize| (self.added - (index << self.halvings)).min(1 << self.halvings) as f32;
        let means = |(index, sums): (usize, &Vec<f32>)| sums.iter().map(|sum| shown(sum / count(index))).collect();
        self.columns.iter().enumerate().map(means).collect()
    }
}

#[derive(Default)]
pub(crate) struct Sounds {
    features: FrameFeatures,
    /// The samples that are not yet drawn, and the place in the recording where they end.
    rest: Vec<f32>,
    end: u64,
    powers: Strip,
    mfccs: Strip,
    chroma: Strip,
    confidences: Strip,
    /// The middle of the first window.
    first_s: f64,
}

impl Sounds {
    /// Takes each cut of the recording in order, with the verdict on it.
    pub(crate) fn add(&mut self, start: u64, cut: &[f32], verdict: &Verdict) {
        if start == 0 {
            self.first_s = cut.len() as f64 / 2.0 / f64::from(RATE_HZ);
        }
        self.confidences.add(verdict.0.iter().copied(), f32::max);
        self.rest.extend(
            cut[(self.end - start) as usize..].iter().map(|&sample| if sample.is_finite() { sample } else { 0.0 }),
        );
        self.end = start + cut.len() as u64;
        let Sketch { powers, mfccs, chroma } = self.features.sketch(&self.rest);
        self.rest.drain(..powers.height() * FrameFeatures::HOP);
        let sum = |a, b| a + b;
        powers
            .rows()
            .for_each(|row| self.powers.add(row.chunks_exact(BINS_PER_CELL).map(|bins| bins.iter().sum()), sum));
        mfccs.rows().for_each(|row| self.mfccs.add(row.iter().copied(), sum));
        chroma.rows().for_each(|row| self.chroma.add(row.iter().copied(), sum));
    }

    pub(crate) fn draw(&self, figure: Figure, title: &str, labels: &[Name]) -> anyhow::Result<()> {
        let (levels_db, length_s) =
            (self.powers.means(|power| 10.0 * power.log10()), self.end as f64 / f64::from(RATE_HZ));
        let top_db = levels_db.iter().flatten().copied().fold(-100.0, f32::max);
        let maps = [
            (title, ("frequency (kHz)", 0.0..8.0), levels_db, top_db - RANGE_DB..top_db),
            ("MFCCs", ("coefficient", 0.5..13.5), self.mfccs.means(|mean| mean), -8.0..12.0),
            ("Chroma", ("semitones above C", -0.5..11.5), self.chroma.means(|mean| mean), 0.0..1.0),
        ];
        figure.draw(SIZE, |page| {
            let (panels, time) = (page.split_evenly((4, 1)), || ("time (s)", 0.0..length_s));
            for (panel, (title, axis, columns, range)) in panels.iter().zip(maps) {
                heat(&mut chart(panel, title, time(), axis)?, &columns, range)?;
            }
            let mut chart = chart(&panels[3], "Labels", time(), ("confidence", 0.0..1.0))?;
            for (index, label) in self.likeliest(labels.len()).into_iter().enumerate() {
                let style = colour(index).stroke_width(2);
                let line = chart.draw_series(LineSeries::new(self.line(label, length_s), style).point_size(2))?;
                line.label(&*labels[label]).legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], style));
            }
            Ok(chart.configure_series_labels().label_font(font(14)).background_style(WHITE.mix(0.85)).draw()?)
        })
    }

    fn likeliest(&self, count: usize) -> Vec<usize> {
        let peak = |label: usize| self.confidences.columns.iter().map(|column| column[label]).fold(0.0, f32::max);
        let mut labels: Vec<usize> = (0..count).filter(|&label| peak(label) >= LEAST_CONFIDENCE).collect();
        labels.sort_by(|&a, &b| peak(b).total_cmp(&peak(a)));
        labels.truncate(MOST_LINES);
        labels
    }

    /// Each confidence stands at the middle of its windows.
    fn line(&self, label: usize, length_s: f64) -> impl Iterator<Item = (f64, f64)> {
        let (span, hop_s) = (f64::from(1 << self.confidences.halvings), HOP as f64 / f64::from(RATE_HZ));
        let time_s =
            move |index| (self.first_s + ((index as f64 + 0.5) * span - 0.5) * hop_s).min(length_s - self.first_s);
        self.confidences.columns.iter().enumerate().map(move |(index, column)| (time_s(index), column[label].into()))
    }
}
