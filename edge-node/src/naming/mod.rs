//! Says what sounds are: the `classify`, `train` and `fetch-model` commands, and a node's labels.

mod annotations;
pub(crate) mod classify;
mod excerpts;
mod labelled;
mod labeller;
mod namer;
mod options;
pub(crate) mod train;
pub(crate) mod weights;

use std::path::Path;

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressStyle};
use tyto_audio::{AudioFile, Resampler};
use tyto_common::program::read_bounded;
use tyto_learn::{Model, RATE_HZ};

pub(crate) use labeller::Labeller;
pub use options::Naming;
pub(crate) use options::NamingArgs;

/// No model or network is larger than this.
const MAX_MODEL_MIB: u64 = 1024;

fn read_model_file(path: &Path) -> anyhow::Result<Vec<u8>> {
    read_bounded(path, MAX_MODEL_MIB).with_context(|| path.display().to_string())
}

/// Puts a cause down to a file.
fn in_file(path: &Path) -> impl Fn(String) -> anyhow::Error {
    move |cause| anyhow!("{}: {cause}", path.display())
}

fn read_model(path: &Path) -> anyhow::Result<Model> {
    Model::from_bytes(&read_model_file(path)?).map_err(in_file(path))
}

/// Hands over a recording piece by piece as the classifiers want it: the mean of its channels, at their rate.
fn read_mono(path: &Path, mut take: impl FnMut(&[f32]) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut audio = AudioFile::open(path)?;
    let mut resampler = Resampler::new(audio.rate_hz(), RATE_HZ).with_context(|| path.display().to_string())?;
    let (channels, mut mixed, mut resampled) = (audio.channels(), Vec::new(), Vec::new());
    while let Some(mut block) = audio.next_block()? {
        if channels > 1 {
            mixed.clear();
            mixed.extend(block.chunks_exact(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32));
            block = &mixed;
        }
        resampler.push(block, &mut resampled);
        take(&resampled)?;
        resampled.clear();
    }
    if let count @ 1.. = audio.non_numbers() {
        tracing::warn!("{}: {count} sample(s) are NaN or infinite, and count as zero", path.display());
    }
    resampler.finish(&mut resampled);
    take(&resampled)
}

/// A bar on standard error, if that is a terminal. `count` is the template of what it counts.
fn progress(title: &str, length: u64, count: &str) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template(&format!("{title} {{wide_bar}} {count}, {{eta}} left"))?;
    Ok(ProgressBar::new(length).with_style(style).with_finish(indicatif::ProgressFinish::AndClear))
}
