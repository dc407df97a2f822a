//! The commands that write cleaned sound, and what they share.

pub(crate) mod denoise;
mod job;
mod options;
mod output;
pub(crate) mod separate;
mod steering;
pub(crate) mod train;

pub(crate) use options::MethodName;
