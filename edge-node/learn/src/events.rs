//! Turns the verdicts on a recording's windows into stretches that each hold one named sound.

use std::ops::Range;

use tyto_common::report::Label;

use crate::classifier::{Classifier, Verdict};
use crate::matrix::peak;
use crate::matrix::quantile;
use crate::smoothing::{BLOCK, Judged, Smoother, Smoothing};
use crate::{NAMELESS, RATE_HZ};

/// A sound begins and ends where it passes this share of its peak power, and this many times the background's.
const PEAK_SHARE: f32 = 1e-3;
const BACKGROUND_RATIO: f32 = 4.0;
/// The share of a stretch that is quieter than its background.
const BACKGROUND_QUANTILE: f32 = 0.1;

/// A stretch of a recording.
#[derive(Clone, Debug)]
pub struct Segment {
    /// From the start of the recording.
    pub start_s: f64,
    /// Likewise.
    pub end_s: f64,
    /// With its highest confidence in the stretch.
    pub label: Label,
}

/// Consecutive windows of one label.
struct Run {
    label: usize,
    confidence: f32,
    first_block: usize,
    powers: Vec<f32>,
}

impl Run {
    /// Windows overhang the sound, so the run is cut to where its level stands out. A steady sound fills it.
    fn blocks(&self) -> Range<usize> {
        let peak = peak(&self.powers);
        let background = quantile(self.powers.clone(), BACKGROUND_QUANTILE).unwrap_or(0.0);
        let stands_out = peak > BACKGROUND_RATIO.powi(2) * background;
        let floor = (PEAK_SHARE * peak).max(if stands_out { BACKGROUND_RATIO * background } else { 0.0 });
        let first = self.powers.iter().position(|&power| power >= floor).unwrap_or(0);
        let last = self.powers.iter().rposition(|&power| power >= floor).unwrap_or(0);
        self.first_block + first..self.first_block + last + 1
    }
}

/// Finds the [`Segment`]s of one recording, in order. None overlaps another.
pub struct Segmenter<'a> {
    classifier: &'a Classifier,
    smoother: Smoother<'a>,
    min_confidence: f32,
    open: Option<Run>,
    /// The run before it, with its blocks, whose end the next one may yet move.
    closed: Option<(Run, Range<usize>)>,
}

impl<'a> Segmenter<'a> {
    /// For the verdicts of this classifier. `other` and `unknown` make no segments.
    pub fn new(classifier: &'a Classifier, smoothing: Smoothing, min_confidence: f32) -> Self {
        Self { classifier, smoother: Smoother::new(classifier, smoothing), min_confidence, open: None, closed: None }
    }

    /// Takes the next cut of a [`Cutter`](crate::Cutter), and the verdict on it.
    pub fn push(&mut self, start: u64, cut: &[f32], verdict: Verdict, emit: &mut impl FnMut(Segment)) {
        if let Some(window) = self.smoother.push(start, cut, verdict) {
            self.take(window, emit);
        }
    }

    /// The recording has ended.
    pub fn finish(mut self, emit: &mut impl FnMut(Segment)) {
        self.smoother.finish().into_iter().for_each(|window| self.take(window, emit));
        self.close(emit);
        self.release(emit);
    }

    fn take(&mut self, Judged { verdict, first_block, powers }: Judged, emit: &mut impl FnMut(Segment)) {
        let label = verdict.best();
        let confidence = verdict.0[label];
        let is_named = !self.classifier.is_among(label, NAMELESS);
        let is_sound = is_named && confidence > 0.0 && confidence >= self.min_confidence;
        if !is_sound || self.open.as_ref().is_some_and(|run| run.label != label) {
            self.close(emit);
        }
        if is_sound {
            let run = self.open.get_or_insert(Run { label, confidence, first_block, powers: Vec::new() });
            run.confidence = run.confidence.max(confidence);
            run.powers.truncate(first_block - run.first_block);
            run.powers.extend(powers);
        }
    }

    /// Where two runs overlap, they meet at the later one's rise in level if it has one, and else halfway.
    fn close(&mut self, emit: &mut impl FnMut(Segment)) {
        let Some(run) = self.open.take() else { return };
        let mut blocks = run.blocks();
        if let Some((_, earlier)) = self.closed.as_mut().filter(|(_, earlier)| earlier.end > blocks.start) {
            if blocks.start <= run.first_block.max(earlier.start) {
                let halfway = blocks.start.max(earlier.start).midpoint(blocks.end.min(earlier.end));
                blocks.start = halfway.max(earlier.start + 1);
                blocks.end = blocks.end.max(blocks.start + 1);
            }
            earlier.end = blocks.start;
        }
        self.release(emit);
        self.closed = Some((run, blocks));
    }

    fn release(&mut self, emit: &mut impl FnMut(Segment)) {
        if let Some((run, blocks)) = self.closed.take() {
            let [start_s, end_s] = [blocks.start, blocks.end].map(|block| (block * BLOCK) as f64 / f64::from(RATE_HZ));
            let name = self.classifier.labels()[run.label].clone();
            emit(Segment { start_s, end_s, label: Label { name, confidence: run.confidence.min(1.0).into() } });
        }
    }
}
