//! What a node's microphones record.
//!
//! Each route of each source is resampled at its times of emission, which gives the true delay and Doppler shift at
//! the node's centre. Overlapping frames of that go to the frequency domain, where absorption and each microphone's
//! own small delay are exact. One inverse transform per microphone then serves all the routes.

mod kernels;
mod noise;
mod renderer;
mod synth;
mod waveform;

pub use renderer::Renderer;
pub use waveform::{MAX_RECORDING_S, Recording};
pub(crate) use waveform::{Origin, Sound};
