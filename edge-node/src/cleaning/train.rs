//! `tyto-edge train-denoiser`: folders of clean sound and of noise in, a model out.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tyto_audio::{AudioFile, Resampler, has_audio_extension};
use tyto_common::program;
use tyto_denoise::{MAX_CLIP_S, Progress, TRAINING_RATE_HZ, Training};

const CLIP_SAMPLES: usize = MAX_CLIP_S * TRAINING_RATE_HZ as usize;
/// Of a folder with more clips than this, a random choice is kept. They take at most 1.3 GB.
const MAX_CLIPS: usize = 2000;
/// A clip that is shorter, or that never passes this value, has nothing to teach.
const LEAST_SAMPLES: usize = TRAINING_RATE_HZ as usize / 20;
const LEAST_PEAK: f32 = 1e-6;
/// Progress is shown this many times.
const REPORTS: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder of the sounds to keep. Folders within it are read too
    #[arg(long, value_name = "DIR")]
    clean: PathBuf,
    /// A folder of the noise to remove
    #[arg(long, value_name = "DIR")]
    noise: PathBuf,
    /// The model file to write
    #[arg(long, value_name = "MODEL", default_value = "denoiser.model")]
    out: PathBuf,
    /// How many batches to learn from
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// The same recordings, steps and seed give the same model
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

/// The recordings under a folder, in order of name. Hidden files are left out.
fn recordings(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let is_hidden = |entry: &walkdir::DirEntry| entry.depth() > 0 && entry.file_name().as_encoded_bytes()[0] == b'.';
    let mut paths = Vec::new();
    for entry in walkdir::WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !is_hidden(entry))
    {
        let entry = entry.map_err(|error| anyhow::anyhow!("{error}"))?;
        if entry.file_type().is_file() && has_audio_extension(entry.path()) {
            paths.push(entry.into_path());
        }
    }
    ensure!(!paths.is_empty(), "{}: it holds no WAV, FLAC, Ogg or MP3 file", folder.display());
    Ok(paths)
}

/// Hands over a recording's first channel, clip by clip.
fn read_clips(path: &Path, mut take: impl FnMut(&[f32])) -> anyhow::Result<()> {
    let mut audio = AudioFile::open(path)?;
    let mut resampler =
        Resampler::new(audio.rate_hz(), TRAINING_RATE_HZ).with_context(|| path.display().to_string())?;
    let (channels, mut samples) = (audio.channels(), Vec::new());
    while let Some(block) = audio.next_block()? {
        resampler.push(&block.iter().copied().step_by(channels).collect::<Vec<_>>(), &mut samples);
        if samples.len() >= CLIP_SAMPLES {
            take(samples.drain(..CLIP_SAMPLES).as_slice());
        }
    }
    resampler.finish(&mut samples);
    take(&samples);
    Ok(())
}

/// A file that cannot be read in full is named, and counted in `failures`.
fn load(folder: &Path, paths: &[PathBuf], random: &mut StdRng, failures: &mut usize) -> anyhow::Result<Vec<Vec<f32>>> {
    let (mut clips, mut seen) = (Vec::new(), 0);
    for path in paths {
        let read = read_clips(path, |clip| {
            if clip.len() >= LEAST_SAMPLES && clip.iter().any(|sample| sample.abs() > LEAST_PEAK) {
                seen += 1;
                if clips.len() < MAX_CLIPS {
                    clips.push(clip.to_vec());
                } else if let Some(replaced) = clips.get_mut(random.random_range(0..seen)) {
                    *replaced = clip.to_vec();
                }
            }
        });
        *failures += usize::from(read.inspect_err(|error| tracing::error!("{error:#}")).is_err());
    }
    ensure!(
        !clips.is_empty(),
        "{}: its recordings are all silent, unreadable or shorter than 0.05 s",
        folder.display()
    );
    let minutes = clips.iter().map(Vec::len).sum::<usize>() as f64 / f64::from(TRAINING_RATE_HZ) / 60.0;
    tracing::info!("{}: using {minutes:.1} minutes of {} recording(s)", folder.display(), paths.len());
    Ok(clips)
}

pub(crate) fn run(Args { clean, noise, out, steps, seed }: Args) -> anyhow::Result<()> {
    let (clean_paths, noise_paths) = (recordings(&clean)?, recordings(&noise)?);
    let (mut random, mut failures) = (StdRng::seed_from_u64(seed), 0);
    let clean = load(&clean, &clean_paths, &mut random, &mut failures)?;
    let noise = load(&noise, &noise_paths, &mut random, &mut failures)?;
    // A name that cannot be written is refused now, and an older model is kept until the new one is ready.
    let name = || out.display().to_string();
    OpenOptions::new().append(true).create(true).open(&out).with_context(name)?;

    let (steps, start, mut shown) = (steps as usize, Instant::now(), 0);
    let model = tyto_denoise::train(&Training { clean: &clean, noise: &noise, steps, seed }, |progress| {
        let Progress { steps: done, reconstruction, kl } = progress;
        if done * REPORTS / steps > std::mem::replace(&mut shown, done * REPORTS / steps) {
            let left_s = start.elapsed().as_secs_f64() * (steps - done) as f64 / done as f64;
            tracing::info!(
                "step {done} of {steps}: reconstruction {reconstruction:.2}, KL {kl:.2}, {left_s:.0} s left"
            );
        }
    });
    program::create_output(&out, &[clean_paths, noise_paths].concat())?
        .write_all(&model.to_bytes())
        .with_context(name)?;
    tracing::info!("wrote {}", out.display());
    ensure!(failures == 0, "{} was trained without the {failures} recording(s) named above", out.display());
    Ok(())
}
