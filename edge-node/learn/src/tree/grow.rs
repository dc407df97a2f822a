//! Grows a decision tree by the Gini criterion, on features that are first sorted into bins.

use rand::prelude::*;

use super::{FrameFeatures, Node, TreeShape};
use crate::matrix::{add_scaled, scale};
use crate::model::Example;

const BINS: usize = 64;
const WIDTH: usize = FrameFeatures::WIDTH;
/// An example gives at most this many frames, evenly spread. Its neighbours tell little more.
const MOST_FRAMES: usize = 100;

#[derive(Clone, Copy)]
struct Frame {
    bins: [u8; WIDTH],
    class: usize,
    weight: f32,
}

/// The frames of all the examples.
pub(super) struct Frames {
    /// By feature: where each bin but the last ends.
    edges: Vec<Vec<f32>>,
    /// By example.
    frames: Vec<Vec<Frame>>,
    classes: usize,
}

fn spread<'a>(example: &Example<'a>) -> impl ExactSizeIterator<Item = &'a [f32]> + use<'a> {
    example.rows.rows().step_by(example.rows.height().div_ceil(MOST_FRAMES))
}

impl Frames {
    pub(super) fn new(examples: &[Example], classes: usize) -> Self {
        let edges = |feature: usize| {
            let mut values: Vec<f32> = examples.iter().flat_map(spread).step_by(3).map(|row| row[feature]).collect();
            values.sort_unstable_by(f32::total_cmp);
            (1..BINS).map(|bin| values[bin * values.len() / BINS]).collect()
        };
        let edges: Vec<Vec<f32>> = (0..WIDTH).map(edges).collect();
        let frames = |example: &Example| {
            let weight = example.weight / spread(example).len() as f32;
            let bins = |row: &[f32]| {
                std::array::from_fn(|feature| edges[feature].partition_point(|&edge| edge < row[feature]) as u8)
            };
            spread(example).map(|row| Frame { bins: bins(row), class: example.class, weight }).collect()
        };
        Self { frames: examples.iter().map(frames).collect(), edges, classes }
    }

    /// A lone tree sees everything. One of a forest sees a bootstrap of the examples, and a few features at each split.
    pub(super) fn grow(&self, shape: TreeShape, random: &mut impl Rng) -> Vec<Node> {
        let (count, is_lone) = (self.frames.len(), shape.trees == 1);
        let drawn = (0..count).map(|example| if is_lone { example } else { random.random_range(0..count) });
        let mut frames: Vec<Frame> = drawn.flat_map(|example| &self.frames[example]).copied().collect();
        let least_weight = shape.min_leaf_share * frames.iter().map(|frame| frame.weight).sum::<f32>();
        let tried = if is_lone { WIDTH } else { WIDTH / 4 };
        let mut grower = Grower { all: self, least_weight, tried, random, nodes: Vec::new() };
        grower.branch(&mut frames, shape.depth);
        grower.nodes
    }
}

struct Grower<'a, R> {
    all: &'a Frames,
    least_weight: f32,
    tried: usize,
    random: &'a mut R,
    nodes: Vec<Node>,
}

/// The total weight, and the purity times that weight. A split gains what it adds to the second.
fn purity(weights: impl Iterator<Item = f32>) -> (f32, f32) {
    let (total, squares) =
        weights.fold((0.0, 0.0), |(total, squares), weight| (total + weight, squares + weight * weight));
    (total, squares / f32::max(total, 1e-20))
}

impl<R: Rng> Grower<'_, R> {
    fn branch(&mut self, frames: &mut [Frame], depth: usize) {
        let mut weights = vec![0.0; self.all.classes];
        frames.iter().for_each(|frame| weights[frame.class] += frame.weight);
        let Some((feature, bin)) = (depth > 0).then(|| self.best_split(frames, &weights)).flatten() else {
            let total: f32 = weights.iter().sum();
            scale(&mut weights, total.recip());
            return self.nodes.push(Node::Leaf(weights));
        };
        frames.sort_by_key(|frame| usize::from(frame.bins[feature]) > bin);
        let (low, high) = frames.split_at_mut(frames.partition_point(|frame| usize::from(frame.bins[feature]) <= bin));
        let place = self.nodes.len();
        self.nodes.push(Node::Leaf(Vec::new()));
        self.branch(low, depth - 1);
        self.nodes[place] = Node::Split { feature, threshold: self.all.edges[feature][bin], above: self.nodes.len() };
        self.branch(high, depth - 1);
    }

    /// The feature, and the last bin of the lower side.
    fn best_split(&mut self, frames: &[Frame], weights: &[f32]) -> Option<(usize, usize)> {
        let (classes, (total, unsplit)) = (weights.len(), purity(weights.iter().copied()));
        let features = rand::seq::index::sample(self.random, WIDTH, self.tried).into_vec();
        let mut tallies = vec![0.0; features.len() * BINS * classes];
        for frame in frames {
            for (place, &feature) in features.iter().enumerate() {
                tallies[(place * BINS + usize::from(frame.bins[feature])) * classes + frame.class] += frame.weight;
            }
        }
        // The margins keep rounding from passing for a gain, or for a side that holds something.
        let (mut best, mut best_purity, least_weight) =
            (None, unsplit + 1e-4 * total, self.least_weight.max(1e-3 * total));
        for (tallies, feature) in tallies.chunks_exact(BINS * classes).zip(features) {
            let mut low = vec![0.0; classes];
            for (bin, tally) in tallies.chunks_exact(classes).take(BINS - 1).enumerate() {
                add_scaled(&mut low, tally, 1.0);
                let (below, above) =
                    (purity(low.iter().copied()), purity(weights.iter().zip(&low).map(|(all, low)| all - low)));
                if below.0.min(above.0) >= least_weight && below.1 + above.1 > best_purity {
                    (best, best_purity) = (Some((feature, bin)), below.1 + above.1);
                }
            }
        }
        best
    }
}
