//! An audio file being written, whose errors name it.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tyto_audio::{AudioWriter, Encoding};
use tyto_common::program;

pub(super) struct Output {
    path: PathBuf,
    writer: AudioWriter<BufWriter<File>>,
    interleaved: Vec<f32>,
}

/// The encoding that a file's name asks for.
pub(super) fn encoding_of(path: &Path) -> anyhow::Result<Encoding> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("wav") => Ok(Encoding::WavFloat),
        Some("flac") => Ok(Encoding::Flac),
        _ => bail!("{}: sound is written as WAV or FLAC, so the name must end in .wav or .flac", path.display()),
    }
}

impl Output {
    /// Refuses to replace one of the `inputs`.
    pub(super) fn create(path: &Path, rate_hz: u32, channels: usize, inputs: &[PathBuf]) -> anyhow::Result<Self> {
        let (encoding, name) = (encoding_of(path)?, || path.display().to_string());
        // Audio that the encoding cannot hold is refused before an older file is emptied.
        AudioWriter::new(io::empty(), encoding, rate_hz, channels).with_context(name)?;
        let file = BufWriter::with_capacity(1 << 17, program::create_output(path, inputs)?);
        let writer = AudioWriter::new(file, encoding, rate_hz, channels).with_context(name)?;
        Ok(Self { path: path.into(), writer, interleaved: Vec::new() })
    }

    /// Appends as many samples to each of its channels.
    pub(super) fn write(&mut self, channels: &[Vec<f32>]) -> anyhow::Result<()> {
        let interleaved = if let [only] = channels {
            only
        } else {
            self.interleaved.resize(channels.len() * channels[0].len(), 0.0);
            for (offset, samples) in channels.iter().enumerate() {
                for (frame, &sample) in self.interleaved.chunks_exact_mut(channels.len()).zip(samples) {
                    frame[offset] = sample;
                }
            }
            &self.interleaved
        };
        self.writer.write(interleaved).with_context(|| self.path.display().to_string())
    }

    pub(super) fn finish(self) -> anyhow::Result<()> {
        self.writer.finish().with_context(|| self.path.display().to_string())
    }
}
