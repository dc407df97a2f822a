//! A Tyto node's signal processing: samples in, reports out.
//!
//! [`Pipeline`] joins the stages. Each hop of audio becomes a `spectrum`; once per report, `health` judges the
//! channels, `direction` finds candidate directions in the spectra since the last report, and `follow` turns
//! candidates into sources that last.

pub mod correlate;
mod direction;
pub mod filter;
mod follow;
pub mod geometry;
mod health;
pub mod lanes;
mod onset;
mod pipeline;
mod settings;
mod spectrum;
mod steering;

pub use health::{ChannelFault, Fault, is_flat};
pub use pipeline::Pipeline;
pub use settings::{Format, Method, RATE_RANGE_HZ, Sector, Settings, SetupError};
pub use spectrum::hop_samples;
