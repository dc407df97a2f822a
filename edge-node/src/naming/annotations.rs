//! Label files that Audacity and Raven open beside a recording. Both are text with tabs.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use tyto_common::program::create_output;
use tyto_learn::{RATE_HZ, Segment};

#[derive(clap::Args)]
pub(super) struct AnnotationArgs {
    /// Also write each recording's events as Audacity labels, to NAME.labels.txt in this folder
    #[arg(long, value_name = "DIR", requires = "events")]
    audacity: Option<PathBuf>,
    /// Also write them as a Raven selection table, to NAME.selections.txt in this folder
    #[arg(long, value_name = "DIR", requires = "events")]
    raven: Option<PathBuf>,
}

fn stem(recording: &Path) -> String {
    recording.file_stem().unwrap_or_default().to_string_lossy().into()
}

impl AnnotationArgs {
    /// Makes the folders, and refuses recordings whose label files would overwrite each other.
    pub(super) fn prepare(&self, recordings: &[PathBuf]) -> anyhow::Result<()> {
        for folder in [&self.audacity, &self.raven].into_iter().flatten() {
            let mut stems = HashMap::new();
            for recording in recordings {
                if let Some(other) = stems.insert(stem(recording), recording) {
                    bail!("{} and {} would share one label file", other.display(), recording.display());
                }
            }
            std::fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
        }
        Ok(())
    }

    pub(super) fn write(&self, recording: &Path, segments: &[Segment]) -> anyhow::Result<()> {
        let mut audacity = String::new();
        let mut raven = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tAnnotation\tConfidence\n".to_owned();
        for (number, Segment { start_s, end_s, label }) in (1..).zip(segments) {
            let (span, name, top_hz) = (format!("{start_s:.2}\t{end_s:.2}"), &label.name, RATE_HZ / 2);
            writeln!(audacity, "{span}\t{name}")?;
            writeln!(raven, "{number}\tSpectrogram 1\t1\t{span}\t0\t{top_hz}\t{name}\t{:.3}", label.confidence)?;
        }
        for (folder, suffix, text) in [(&self.audacity, "labels", audacity), (&self.raven, "selections", raven)] {
            if let Some(path) = folder.as_ref().map(|folder| folder.join(format!("{}.{suffix}.txt", stem(recording)))) {
                create_output(&path, &[recording])?
                    .write_all(text.as_bytes())
                    .with_context(|| path.display().to_string())?;
            }
        }
        Ok(())
    }
}
