//! Turns the verdicts on a recording's windows into stretches that each hold one named sound.

use std::collections::VecDeque;

use tyto_common::report::Label;

use crate::classifier::{Classifier, Verdict};
use crate::matrix::{dot, quantile};
use crate::{OTHER, RATE_HZ, UNKNOWN};

/// Levels are followed in blocks of 10 ms.
const BLOCK: usize = 160;
/// A sound begins and ends where it passes this share of its peak power, and this many times the background's.
const PEAK_SHARE: f32 = 1e-3;
const BACKGROUND_RATIO: f32 = 4.0;
/// The share of a stretch that is quieter than its background.
const BACKGROUND_QUANTILE: f32 = 0.1;

/// How a window's verdict is steadied by its neighbours. The number of windows is odd, and 1 changes nothing.
#[derive(Clone, Copy, Debug)]
pub enum Smoothing {
    /// Each label gets the median of its confidences.
    Median(usize),
    /// Each window votes for its likeliest label.
    Majority(usize),
}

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
    fn span_s(&self) -> [f64; 2] {
        let peak = self.powers.iter().copied().fold(0.0, f32::max);
        let background = quantile(self.powers.clone(), BACKGROUND_QUANTILE).unwrap_or(0.0);
        let stands_out = peak > BACKGROUND_RATIO.powi(2) * background;
        let floor = (PEAK_SHARE * peak).max(if stands_out { BACKGROUND_RATIO * background } else { 0.0 });
        let first = self.powers.iter().position(|&power| power >= floor).unwrap_or(0);
        let last = self.powers.iter().rposition(|&power| power >= floor).unwrap_or(0);
        [first, last + 1].map(|block| ((self.first_block + block) * BLOCK) as f64 / f64::from(RATE_HZ))
    }
}

/// Finds the [`Segment`]s of one recording, in order. Neighbours of different labels may overlap by up to a window.
pub struct Segmenter<'a> {
    classifier: &'a Classifier,
    smoothing: Smoothing,
    min_confidence: f32,
    /// The windows that are still needed. Each is a run of its own.
    recent: VecDeque<(Verdict, Run)>,
    /// The place among them of the first that is not settled.
    next: usize,
    open: Option<Run>,
}

impl<'a> Segmenter<'a> {
    /// For the verdicts of this classifier. `other` and `unknown` make no segments.
    pub fn new(classifier: &'a Classifier, smoothing: Smoothing, min_confidence: f32) -> Self {
        Self { classifier, smoothing, min_confidence, recent: VecDeque::new(), next: 0, open: None }
    }

    /// The windows to each side that have a say.
    fn reach(&self) -> usize {
        let (Smoothing::Median(windows) | Smoothing::Majority(windows)) = self.smoothing;
        windows / 2
    }

    /// Takes the next cut of a [`Cutter`](crate::Cutter), and the verdict on it.
    pub fn push(&mut self, start: u64, cut: &[f32], verdict: Verdict, emit: &mut impl FnMut(Segment)) {
        let (label, powers) = (verdict.best(), cut.chunks(BLOCK).map(|block| dot(block, block)).collect());
        let run = Run { label, confidence: verdict.0[label], first_block: (start / BLOCK as u64) as usize, powers };
        self.recent.push_back((verdict, run));
        if self.recent.len() > self.next + self.reach() {
            self.settle(emit);
        }
    }

    /// The recording has ended.
    pub fn finish(mut self, emit: &mut impl FnMut(Segment)) {
        while self.next < self.recent.len() {
            self.settle(emit);
        }
        self.close(emit);
    }

    fn smoothed(&self) -> (usize, f32) {
        // Fewer windows hear a sound at either end of the recording, so fewer have a say there.
        let reach = self.next.min(self.recent.len() - 1 - self.next);
        let near = || self.recent.range(self.next - reach..=self.next + reach);
        let of = |label: usize| near().map(move |(verdict, _)| verdict.0[label]);
        if let Smoothing::Median(_) = self.smoothing {
            let median = |label| quantile(of(label).collect(), 0.5).unwrap_or(0.0);
            let medians = Verdict((0..self.classifier.labels().len()).map(median).collect());
            return (medians.best(), medians.0[medians.best()]);
        }
        let runs = || near().map(|(_, run)| run);
        let votes = |label| runs().filter(move |run| run.label == label).map(|run| run.confidence);
        // A tie leaves the window its own label.
        let candidates = runs().chain([&self.recent[self.next].1]).map(|run| run.label);
        let label = candidates.max_by_key(|&label| votes(label).count()).unwrap_or(0);
        (label, votes(label).sum::<f32>() / votes(label).count() as f32)
    }

    fn settle(&mut self, emit: &mut impl FnMut(Segment)) {
        let (label, confidence) = self.smoothed();
        let is_named = ![OTHER, UNKNOWN].contains(&&*self.classifier.labels()[label]);
        let is_sound = is_named && confidence > 0.0 && confidence >= self.min_confidence;
        if !is_sound || self.open.as_ref().is_some_and(|run| run.label != label) {
            self.close(emit);
        }
        if is_sound {
            let Run { first_block, powers, .. } = &self.recent[self.next].1;
            let run = self.open.get_or_insert(Run { label, confidence, first_block: *first_block, powers: Vec::new() });
            run.confidence = run.confidence.max(confidence);
            run.powers.truncate(first_block - run.first_block);
            run.powers.extend(powers);
        }
        if self.next == self.reach() {
            self.recent.pop_front();
        } else {
            self.next += 1;
        }
    }

    fn close(&mut self, emit: &mut impl FnMut(Segment)) {
        if let Some(run) = self.open.take() {
            let [start_s, end_s] = run.span_s();
            let name = self.classifier.labels()[run.label].clone();
            emit(Segment { start_s, end_s, label: Label { name, confidence: run.confidence.min(1.0).into() } });
        }
    }
}
