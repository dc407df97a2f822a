//! The `tree` kind: decision trees judge each frame by its classic features, and the frames vote.

mod familiar;
mod features;
mod grow;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::matrix::{Matrix, add_scaled, place_of_max};
use crate::model::{Example, Opinion};
use familiar::Familiar;
pub use features::{FrameFeatures, Sketch};

/// How trees are grown.
#[derive(Clone, Copy, Debug)]
pub struct TreeShape {
    /// More than one make a random forest.
    pub trees: usize,
    /// The most questions that a frame is asked.
    pub depth: usize,
    /// The least share of the training that a leaf holds.
    pub min_leaf_share: f32,
}

impl TreeShape {
    /// The deepest tree that can be grown or read.
    pub const MAX_DEPTH: usize = 32;

    /// A lone tree is kept small enough to read, and a forest's trees are grown out.
    pub fn of(trees: usize) -> Self {
        if trees == 1 {
            Self { trees, depth: 5, min_leaf_share: 0.005 }
        } else {
            Self { trees, depth: 14, min_leaf_share: 0.0005 }
        }
    }
}

/// A tree is a list of these. A split is followed by its lower side.
#[derive(Serialize, Deserialize)]
enum Node {
    Split {
        feature: usize,
        threshold: f32,
        above: usize,
    },
    /// Each class's share.
    Leaf(Vec<f32>),
}

fn leaf<'a>(tree: &'a [Node], frame: &[f32]) -> &'a [f32] {
    let mut place = 0;
    loop {
        match &tree[place] {
            Node::Leaf(shares) => return shares,
            Node::Split { feature, threshold, above } => {
                place = if frame[*feature] > *threshold { *above } else { place + 1 }
            }
        }
    }
}

/// Where the branch at `place` ends, if it is sound.
fn end_of(tree: &[Node], place: usize, depth: usize, classes: usize) -> Option<usize> {
    match tree.get(place)? {
        Node::Leaf(shares) => {
            (shares.len() == classes && shares.iter().all(|share| (0.0..=1.001).contains(share))).then_some(place + 1)
        }
        &Node::Split { feature, above, .. } => {
            let depth = depth.checked_sub(1).filter(|_| feature < FrameFeatures::WIDTH)?;
            end_of(tree, end_of(tree, place + 1, depth, classes).filter(|&end| end == above)?, depth, classes)
        }
    }
}

fn rules(tree: &[Node], place: usize, depth: usize, labels: &[String]) -> String {
    let indent = "  ".repeat(depth);
    match &tree[place] {
        Node::Leaf(shares) => {
            let best = place_of_max(shares);
            format!("{indent}{} ({:.0}%)\n", labels[best], 100.0 * shares[best])
        }
        Node::Split { feature, threshold, above } => {
            let [low, high] = [place + 1, *above].map(|side| rules(tree, side, depth + 1, labels));
            format!("{indent}if {} <= {threshold:.3}\n{low}{indent}else\n{high}", FrameFeatures::name(*feature))
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Forest {
    trees: Vec<Vec<Node>>,
    classes: usize,
    familiar: Familiar,
}

impl Forest {
    pub(crate) fn fit(shape: TreeShape, examples: &[Example], classes: usize, noises: &[Matrix], seed: u64) -> Self {
        let frames = grow::Frames::new(examples, classes);
        let grow = |tree| frames.grow(shape, &mut Xoshiro256PlusPlus::seed_from_u64(seed.wrapping_add(tree as u64)));
        let familiar = Familiar::fit(examples, classes, noises);
        Self { trees: (0..shape.trees).into_par_iter().map(grow).collect(), classes, familiar }
    }

    pub(crate) fn judge(&self, frames: &Matrix) -> Opinion {
        let (mut shares, vote) = (vec![0.0; self.classes], 1.0 / (self.trees.len() * frames.height()) as f32);
        for tree in &self.trees {
            frames.rows().for_each(|frame| add_scaled(&mut shares, leaf(tree, frame), vote));
        }
        Opinion { shares, strangeness: self.familiar.strangeness(frames) }
    }

    pub(crate) fn rules(&self, labels: &[String]) -> String {
        let text = |(index, tree): (usize, &Vec<Node>)| format!("tree {}\n{}", index + 1, rules(tree, 0, 1, labels));
        self.trees.iter().enumerate().map(text).collect()
    }

    pub(crate) fn is_sound(&self, classes: usize) -> bool {
        let trees = self.trees.iter().all(|tree| end_of(tree, 0, TreeShape::MAX_DEPTH, classes).is_some());
        trees && !self.trees.is_empty() && self.classes == classes && self.familiar.is_sound()
    }
}
