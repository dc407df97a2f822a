//! Cleans sound without removing what a node listens for.
//!
//! A [`Denoiser`] cleans one channel by any [`Method`]. [`Beams`] turn an array's channels into one for each source,
//! and a [`Survey`] says where a recording's sources are. [`train`] makes the autoencoder's [`Model`].
//!
//! Denoisers and beams stream: they take any number of samples at a time, and what they give back is aligned with the
//! input and in the end just as long. How the input is cut into calls changes nothing.

mod beam;
mod bins;
mod denoiser;
mod overview;
mod rnnoise;
mod spectral;
mod stft;
mod vae;

pub use beam::{Aim, BeamKind, Beams, NEAREST_NULL_DEG, Source, Survey};
pub use denoiser::{Denoiser, Method, Settings};
pub use overview::Overview;
pub use vae::{MAX_CLIP_S, Model, Progress, TRAINING_RATE_HZ, Training, train};
