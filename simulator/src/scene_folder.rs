//! The folder that a scene is written to, and its `scene.json`.

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const FACTS_FILE: &str = "scene.json";
/// The lasting sources at each whole second.
pub(crate) const TRUTH_FILE: &str = "truth.csv";

/// What `scene.json` says. A scene made by another program needs only the duration and the cutoff.
#[derive(Serialize, Deserialize)]
pub(crate) struct Facts {
    #[serde(skip_deserializing)]
    pub(crate) scene: String,
    #[serde(skip_deserializing)]
    pub(crate) seed: u64,
    pub(crate) duration_s: u32,
    pub(crate) gospa_cutoff_m: f64,
    #[serde(skip_deserializing)]
    pub(crate) wave_speed_mps: f64,
    #[serde(skip_deserializing)]
    pub(crate) wind_mps: [f64; 2],
    /// The folder's other files that belong to the scene.
    #[serde(default)]
    pub(crate) files: Vec<String>,
}

impl Facts {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(FACTS_FILE);
        let read = || -> Result<Self> {
            let facts: Self = serde_json::from_reader(BufReader::new(File::open(&path)?))?;
            ensure!((1..=10_000_000).contains(&facts.duration_s), "duration_s must be from 1 to 10,000,000");
            ensure!(
                facts.gospa_cutoff_m > 0.0 && facts.gospa_cutoff_m <= 1e6,
                "gospa_cutoff_m must be above 0 and at most 1,000,000"
            );
            Ok(facts)
        };
        read().with_context(|| path.display().to_string())
    }

    /// Makes `folder` ready for this scene's files, and writes `scene.json`.
    ///
    /// An earlier scene's files are removed, so that `*.wav` finds no stale node. No other file is touched, and
    /// nor are the `inputs`.
    pub(crate) fn claim(&self, folder: &Path, inputs: &[PathBuf]) -> Result<()> {
        fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
        let mut earlier = Self::read(folder).map(|facts| facts.files).unwrap_or_default();
        earlier.retain(|name| Path::new(name).file_name() == Some(name.as_ref()));
        if !earlier.is_empty() {
            earlier.push(FACTS_FILE.into());
        }
        for name in self.files.iter().map(String::as_str).chain([FACTS_FILE]) {
            let path = folder.join(name);
            let is_free = path.symlink_metadata().is_err() || earlier.iter().any(|old| old == name);
            ensure!(is_free, "{} exists, and tyto-sim did not write it; choose another --out", path.display());
        }
        let inputs: Vec<_> = inputs.iter().filter_map(|input| input.canonicalize().ok()).collect();
        let stale: Vec<_> =
            earlier.iter().map(|name| folder.join(name)).filter(|path| path.symlink_metadata().is_ok()).collect();
        for path in &stale {
            let is_input = path.canonicalize().is_ok_and(|path| inputs.contains(&path));
            ensure!(
                !is_input,
                "{} is an input of this scene and would be replaced; choose another --out",
                path.display()
            );
        }
        for path in &stale {
            fs::remove_file(path).with_context(|| format!("cannot replace {}", path.display()))?;
        }
        write_file(folder, FACTS_FILE, |output| {
            serde_json::to_writer_pretty(&mut *output, self)?;
            Ok(writeln!(output)?)
        })
    }
}

/// Creates a file, and names it in any error.
pub(crate) fn write_file(
    folder: &Path,
    name: &str,
    fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
) -> Result<()> {
    let path = folder.join(name);
    let write = || -> Result<()> {
        let mut output = BufWriter::with_capacity(1 << 16, File::create_new(&path)?);
        fill(&mut output)?;
        Ok(output.flush()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
