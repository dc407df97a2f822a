//! Tyto's simulated scenes: sound propagation, truth and scoring.
//!
//! A [`Scene`] is a checked description. With a seed it becomes a [`World`], which gives the truth, each node's
//! audio through a [`Renderer`], or the nodes' reports with no audio at all. A [`Scorer`] compares tracks with the
//! truth. Nothing here is shared with the estimators, so that one mistake cannot cancel itself.
//!
//! ```
//! let world = tyto_scene::Scene::built_in("demo")?.world(1);
//! let mut renderer = world.renderer(0)?;
//! let mut block = vec![0.0; 160 * renderer.channels()];
//! renderer.render(&mut block);
//! assert_eq!(world.truth_at(5.0).len(), 3);
//! # Ok::<(), tyto_scene::SceneError>(())
//! ```

mod audio;
mod gospa;
mod hearing;
mod medium;
mod motion;
mod node;
mod propagation;
mod random;
mod scene;
mod sight;
mod source;
mod spec;
mod values;
mod world;

pub use audio::{MAX_RECORDING_S, Recording, Renderer};
pub use gospa::{Score, Scorer};
pub use node::{Clock, Node};
pub use scene::{Scene, SceneError};
pub use world::{TrueEvent, TrueSource, World};

/// East, north and up.
type Vector = nalgebra::Vector3<f64>;

/// The ratio of two amplitudes that are `level_db` apart.
fn amplitude(level_db: f64) -> f64 {
    (level_db * (std::f64::consts::LN_10 / 20.0)).exp()
}
