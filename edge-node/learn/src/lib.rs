//! Names sounds, and learns new ones from labelled clips. Nothing here reads a file or a clock.
//!
//! Mono audio at [`RATE_HZ`] is cut into [`Window`]s. A [`Classifier`] turns each into an [`Impression`], which is the
//! costly step, and judges any few impressions of one sound together. It speaks for YAMNet's own classes, for a trained
//! [`Model`] of any kind, or for both. A [`Trainer`] makes models, from the very same impressions.

mod classifier;
mod eigen;
mod embedding;
mod events;
mod matrix;
mod model;
mod novelty;
mod smoothing;
mod spectrum;
#[cfg(test)]
mod tests;
mod train;
mod tree;
mod vocabulary;
mod window;
mod yamnet;

pub use classifier::{Classifier, Verdict};
pub use embedding::{HeadKind, Network};
pub use events::{Segment, Segmenter};
pub use matrix::Matrix;
pub use model::{Impression, Model};
pub use smoothing::{Judged, Smoother, Smoothing};
pub use spectrum::FrontEnd;
pub use train::{Clip, Confusion, Recipe, Trainer, assign_folds};
pub use tree::{FrameFeatures, Sketch, TreeShape};
pub use window::{Cutter, Loudest, Window};
pub use yamnet::Yamnet;

/// The sample rate of all audio here.
pub const RATE_HZ: u32 = 16_000;
/// The samples in a window: 975 ms.
pub const WINDOW: usize = 15_600;
/// The samples from one window to the next: 480 ms.
pub const HOP: usize = 7680;

/// The label of a sound that is none of those worth naming.
const OTHER: &str = "other";
/// The label of a sound that is unlike a model's training, and of silence.
const UNKNOWN: &str = "unknown";
/// Those two, which name nothing.
pub const NAMELESS: &[&str] = &[OTHER, UNKNOWN];
