//! Steadies the verdict on each window of a recording by those on its neighbours.

use std::collections::VecDeque;

use crate::HOP;
use crate::classifier::{Classifier, Verdict};
use crate::matrix::{dot, peak, quantile};
use crate::vocabulary::{SUDDEN_THREATS, THREATS};

/// Levels are followed in blocks of 10 ms.
pub(crate) const BLOCK: usize = 160;
/// A sound stands alone if its peak has this many times the power of all that is just before and after its window.
const ALONE_RATIO: f32 = 100.0;
/// With no neighbour to bear it out, its window must be this sure. Drips and clicks are often half taken for glass.
const ALONE_CONFIDENCE: f32 = 0.8;

/// How a window's verdict is steadied by its neighbours. The number of windows is odd, and 1 changes nothing.
#[derive(Clone, Copy, Debug)]
pub enum Smoothing {
    /// Each label gets the median of its confidences.
    Median(usize),
    /// Each window votes for its likeliest label.
    Majority(usize),
}

/// A window of a recording.
#[derive(Clone)]
pub struct Judged {
    /// What it is thought to hold.
    pub verdict: Verdict,
    pub(crate) first_block: usize,
    /// By block.
    pub(crate) powers: Vec<f32>,
}

/// Takes the windows of one recording in order, and gives them back steadied, a few windows later.
pub struct Smoother<'a> {
    classifier: &'a Classifier,
    smoothing: Smoothing,
    /// The windows that are still needed.
    recent: VecDeque<Judged>,
    /// The place among them of the first that is not settled.
    next: usize,
}

impl<'a> Smoother<'a> {
    /// For the verdicts of this classifier.
    pub fn new(classifier: &'a Classifier, smoothing: Smoothing) -> Self {
        Self { classifier, smoothing, recent: VecDeque::new(), next: 0 }
    }

    /// The windows to each side that have a say.
    fn reach(&self) -> usize {
        let (Smoothing::Median(windows) | Smoothing::Majority(windows)) = self.smoothing;
        windows / 2
    }

    /// Takes the next cut of a [`Cutter`](crate::Cutter), and the verdict on it.
    pub fn push(&mut self, start: u64, cut: &[f32], verdict: Verdict) -> Option<Judged> {
        let powers = cut.chunks(BLOCK).map(|block| dot(block, block)).collect();
        self.recent.push_back(Judged { verdict, first_block: (start / BLOCK as u64) as usize, powers });
        (self.recent.len() > self.next + self.reach()).then(|| self.settle())
    }

    /// The windows that are left, once the recording has ended.
    pub fn finish(&mut self) -> Vec<Judged> {
        (self.next..self.recent.len()).map(|_| self.settle()).collect()
    }

    fn settle(&mut self) -> Judged {
        let settled = Judged { verdict: self.steadied(), ..self.recent[self.next].clone() };
        if self.next == self.reach() {
            self.recent.pop_front();
        } else {
            self.next += 1;
        }
        settled
    }

    fn steadied(&self) -> Verdict {
        // Fewer windows hear a sound at either end of the recording, so fewer have a say there.
        let (own, reach) = (&self.recent[self.next].verdict, self.next.min(self.recent.len() - 1 - self.next));
        if reach == 0 || self.is_lone_threat() {
            return own.clone();
        }
        let near: Vec<_> = self.recent.range(self.next - reach..=self.next + reach).map(|one| &one.verdict).collect();
        match self.smoothing {
            Smoothing::Median(_) => self.median(&near),
            Smoothing::Majority(_) => majority(&near, own),
        }
    }

    /// A short sound with quiet around it may be named by one window only, and its neighbours heard nothing else.
    fn is_lone_threat(&self) -> bool {
        let [before, own, after] = [self.next - 1, self.next, self.next + 1].map(|place| &self.recent[place]);
        let (best, hop) = (own.verdict.best(), HOP / BLOCK);
        let mut beside = before.powers.iter().take(hop).chain(after.powers.iter().rev().take(hop));
        let limit = peak(&own.powers) / ALONE_RATIO;
        self.classifier.is_among(best, SUDDEN_THREATS)
            && own.verdict.0[best] >= ALONE_CONFIDENCE
            && beside.all(|&near| near < limit)
    }

    /// A threat is kept only where most windows find some threat likelier than none.
    fn median(&self, near: &[&Verdict]) -> Verdict {
        let labels = 0..self.classifier.labels().len();
        let threats: Vec<usize> = labels.clone().filter(|&label| self.classifier.is_among(label, THREATS)).collect();
        let median = |labels: &[usize]| {
            let sums = near.iter().map(|verdict| labels.iter().map(|&label| verdict.0[label]).sum());
            quantile(sums.collect(), 0.5).unwrap_or(0.0)
        };
        let is_calm = median(&threats) < 0.5;
        Verdict(labels.map(|label| if is_calm && threats.contains(&label) { 0.0 } else { median(&[label]) }).collect())
    }
}

/// The label with the most votes gets their mean confidence. A tie goes to the window's own, but one vote wins nothing.
fn majority(near: &[&Verdict], own: &Verdict) -> Verdict {
    let votes = |label| near.iter().filter(move |verdict| verdict.best() == label).map(move |verdict| verdict.0[label]);
    let candidates = near.iter().chain([&own]).map(|verdict| verdict.best());
    let mut shares = vec![0.0; own.0.len()];
    if let Some(label) = candidates.max_by_key(|&label| votes(label).count()).filter(|&label| votes(label).count() > 1)
    {
        shares[label] = votes(label).sum::<f32>() / votes(label).count() as f32;
    }
    Verdict(shares)
}
