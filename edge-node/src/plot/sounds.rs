//! What a classifier hears in a recording, and what it makes of it.

use plotters::prelude::*;
use tyto_common::report::{Label, Name};
use tyto_learn::{FrameFeatures, HOP, NAMELESS, RATE_HZ, Sketch, Verdict};

use super::heat::{heat, scale};
use super::{Area, Figure, INK, chart, colour, font, frame, mesh};

/// In pixels: the width of the panels, and of the margin to their right that holds their keys.
const WIDTH: u32 = 960;
const KEY_WIDTH: u32 = 170;
/// And the heights of a heat map, of a label's lane, and of what lies above and below the lanes.
const MAP_HEIGHT: u32 = 250;
const LANE_HEIGHT: u32 = 40;
const FRAME_HEIGHT: u32 = 90;
/// A confidence of 1 fills this share of its lane.
const LANE_FILL: f64 = 0.85;
/// When there are twice this many columns, neighbours are joined, so a long recording takes no more room.
const COLUMNS: usize = 200;
/// The spectrogram joins this many bins into a cell, and shows this range of levels.
const BINS_PER_CELL: usize = 6;
const RANGE_DB: f32 = 70.0;
/// Every printed label has a lane. Others that reach this confidence fill up to this many lanes.
const LEAST_CONFIDENCE: f32 = 0.1;
const USUAL_LANES: usize = 6;

/// A row of `classify`'s output, with its span in seconds if it is an event.
pub(crate) type Finding = (Option<[f64; 2]>, Label);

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
    /// Takes the verdict on each cut in order.
    pub(crate) fn add_verdict(&mut self, verdict: &Verdict) {
        self.confidences.add(verdict.0.iter().copied(), f32::max);
    }

    /// Takes each cut of the recording in order.
    pub(crate) fn add_audio(&mut self, start: u64, cut: &[f32]) {
        if start == 0 {
            self.first_s = cut.len() as f64 / 2.0 / f64::from(RATE_HZ);
        }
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

    fn length_s(&self) -> f64 {
        self.end as f64 / f64::from(RATE_HZ)
    }

    pub(crate) fn draw(&self, figure: Figure, title: &str, labels: &[Name], printed: &[Finding]) -> anyhow::Result<()> {
        let levels_db = self.powers.means(|power| 10.0 * power.log10());
        let top_db = levels_db.iter().flatten().copied().fold(-100.0, f32::max);
        let levels_db = levels_db.iter().map(|column| column.iter().map(|level| level - top_db).collect()).collect();
        let maps = [
            (title, ("frequency (kHz)", 0.0..8.0), levels_db, ("dB re loudest", -RANGE_DB..0.0)),
            ("MFCCs", ("coefficient", 0.5..13.5), self.mfccs.means(|mean| mean), ("value", -8.0..12.0)),
            ("Chroma", ("semitones above C", -0.5..11.5), self.chroma.means(|mean| mean), ("share of top", 0.0..1.0)),
        ];
        let lanes = self.lanes(labels, printed);
        let height = maps.len() as u32 * MAP_HEIGHT + lanes.len().max(1) as u32 * LANE_HEIGHT + FRAME_HEIGHT;
        figure.draw((WIDTH + KEY_WIDTH, height), |page| {
            let mut rest = page.clone();
            for (title, axis, columns, (unit, range)) in maps {
                let row;
                (row, rest) = rest.split_vertically(MAP_HEIGHT);
                let (panel, key) = row.split_horizontally(WIDTH);
                heat(&mut chart(&panel, title, ("time (s)", 0.0..self.length_s()), axis)?, &columns, range.clone())?;
                scale(&key, unit, range)?;
            }
            self.draw_lanes(&rest, &Vec::from_iter(lanes.iter().map(|&label| (label, &labels[label]))), printed)
        })
    }

    /// The labels to draw: the printed ones, and then the likeliest.
    fn lanes(&self, labels: &[Name], printed: &[Finding]) -> Vec<usize> {
        let peak = |label: usize| self.confidences.columns.iter().map(|column| column[label]).fold(0.0, f32::max);
        let mut order: Vec<usize> = (0..labels.len()).collect();
        order.sort_by(|&a, &b| peak(b).total_cmp(&peak(a)));
        let (mut lanes, rest): (Vec<_>, Vec<_>) =
            order.into_iter().partition(|&label| printed.iter().any(|(_, one)| one.name == labels[label]));
        let room = USUAL_LANES.saturating_sub(lanes.len());
        lanes.extend(rest.into_iter().filter(|&label| peak(label) >= LEAST_CONFIDENCE).take(room));
        lanes
    }

    /// Each label's confidence in a lane of its own, over the spans of its events.
    fn draw_lanes(&self, area: &Area, lanes: &[(usize, &Name)], printed: &[Finding]) -> anyhow::Result<()> {
        let has_events = printed.iter().any(|(span_s, _)| span_s.is_some());
        let title = if has_events { "Smoothed confidence, and events in orange" } else { "Smoothed confidence" };
        let (count, panel) = (lanes.len().max(1) as f64, area.split_horizontally(WIDTH).0);
        let mut chart = frame(&panel, title, 0.0..self.length_s(), 0.0..count)?;
        mesh(&mut chart).disable_y_mesh().y_labels(0).x_desc("time (s)").y_desc("0 to 1").draw()?;
        for (index, &(label, name)) in lanes.iter().enumerate() {
            let floor = count - 1.0 - index as f64;
            let spans_s = printed.iter().filter(|(_, one)| one.name == *name).filter_map(|(span_s, _)| *span_s);
            for [start_s, end_s] in spans_s {
                let corners = [(start_s, floor + LANE_FILL), (end_s, floor)];
                chart.draw_series(
                    [colour(4).mix(0.5).filled(), colour(1).into()].map(|style| Rectangle::new(corners, style)),
                )?;
            }
            chart.draw_series([PathElement::new([(0.0, floor), (self.length_s(), floor)], INK.mix(0.4))])?;
            let ink = if NAMELESS.contains(&&**name) { INK.mix(0.6) } else { colour(0).to_rgba() };
            let line = self.line(label, self.length_s()).map(|(time_s, share)| (time_s, floor + LANE_FILL * share));
            chart.draw_series(LineSeries::new(line, ink.filled().stroke_width(2)).point_size(1))?;
            let ((x, y), (left, top)) = (chart.backend_coord(&(self.length_s(), floor + 0.6)), area.get_base_pixel());
            area.draw_text(name, &font(14), (x - left + 8, y - top))?;
        }
        Ok(())
    }

    /// Each confidence stands at the middle of its windows.
    fn line(&self, label: usize, length_s: f64) -> impl Iterator<Item = (f64, f64)> {
        let (span, hop_s) = (f64::from(1 << self.confidences.halvings), HOP as f64 / f64::from(RATE_HZ));
        let time_s =
            move |index| (self.first_s + ((index as f64 + 0.5) * span - 0.5) * hop_s).min(length_s - self.first_s);
        self.confidences.columns.iter().enumerate().map(move |(index, column)| (time_s(index), column[label].into()))
    }
}
