//! Finds a user's labelled clips, in a labels file or in a folder for each class.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tyto_audio::has_audio_extension;
use tyto_common::report::{check_name, normal_name};
use tyto_common::table::{Row, TableReader};

use super::in_file;

const MAX_CLASSES: usize = 1000;

/// A clip as the user lists it.
struct Listed {
    path: PathBuf,
    label: String,
    fold: Option<u64>,
}

pub(super) struct Entry {
    pub path: PathBuf,
    /// The place of its label.
    pub class: usize,
    pub fold: usize,
}

pub(super) struct Labelled {
    /// In alphabetical order. Labels that differ only in case are one, spelt as they first were.
    pub labels: Vec<String>,
    pub entries: Vec<Entry>,
}

impl Labelled {
    pub(super) fn read(source: &Path) -> anyhow::Result<Self> {
        let listed = if source.is_dir() { in_folders(source)? } else { in_table(source)? };
        let mut spellings = BTreeMap::new();
        for clip in &listed {
            spellings.entry(clip.label.to_lowercase()).or_insert_with(|| clip.label.clone());
        }
        let (keys, labels): (Vec<String>, Vec<String>) = spellings.into_iter().unzip();
        let (name, count) = (source.display(), labels.len());
        ensure!(
            count > 0,
            "{name}: no clips; give a CSV file with columns file and label, or a folder of class folders"
        );
        ensure!(count <= MAX_CLASSES, "{name}: {count} classes, and the limit is {MAX_CLASSES}");
        let class = |clip: &Listed| keys.binary_search(&clip.label.to_lowercase()).unwrap_or_default();
        let classes: Vec<usize> = listed.iter().map(class).collect();
        let given = listed.iter().map(|clip| clip.fold.map(|fold| fold as usize)).collect::<Option<Vec<_>>>();
        let folds = given.filter(|folds| folds.iter().any(|&fold| fold != folds[0]));
        let folds = folds.unwrap_or_else(|| tyto_learn::assign_folds(&classes));
        let entry = |((clip, class), fold): ((Listed, _), _)| Entry { path: clip.path, class, fold };
        Ok(Self { labels, entries: listed.into_iter().zip(classes).zip(folds).map(entry).collect() })
    }

    /// Refuses a class with fewer than two of these entries.
    pub(super) fn check_counts<'a>(
        &self,
        source: &Path,
        usable: impl Iterator<Item = &'a Entry>,
    ) -> anyhow::Result<()> {
        let mut counts = vec![0; self.labels.len()];
        usable.for_each(|entry| counts[entry.class] += 1);
        let scarce = self.labels.iter().zip(counts).filter(|&(_, count)| count < 2);
        let scarce: Vec<_> =
            scarce.map(|(label, count)| format!("'{label}' has {}", ["none", "only one"][count])).collect();
        ensure!(
            scarce.is_empty(),
            "{}: each class needs at least two usable clips, but {}",
            source.display(),
            scarce.join(", ")
        );
        Ok(())
    }
}

fn in_table(source: &Path) -> anyhow::Result<Vec<Listed>> {
    let mut table = TableReader::open(source, &["file", "label"])?;
    let (file, label, fold) = (table.column("file")?, table.column("label")?, table.column("fold")?);
    let (mut listed, mut seen) = (Vec::<Listed>::new(), HashMap::new());
    while let Some(row) = table.next_row()? {
        let (name, label, fold) = (row.required(file, Row::text)?, row.required(label, Row::name)?, row.count(fold)?);
        if listed.first().is_some_and(|first| first.fold.is_some() != fold.is_some()) {
            return Err(row.error("some rows have a fold and some have none").into());
        }
        let path = source.parent().unwrap_or(source).join(name.replace('\\', "/"));
        match seen.insert(path.clone(), label.to_lowercase()) {
            None => listed.push(Listed { path, label: label.to_string(), fold }),
            Some(earlier) if earlier == label.to_lowercase() => {}
            Some(earlier) => {
                return Err(row.error(format!("{name} is labelled both '{earlier}' and '{label}'")).into());
            }
        }
    }
    Ok(listed)
}

/// What a folder holds, by name, less what is hidden.
fn children(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let entries = folder
        .read_dir()
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .with_context(|| folder.display().to_string())?;
    let shown = entries.iter().filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let mut paths: Vec<PathBuf> = shown.map(std::fs::DirEntry::path).collect();
    paths.sort();
    Ok(paths)
}

fn in_folders(source: &Path) -> anyhow::Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for folder in children(source)?.into_iter().filter(|path| path.is_dir()) {
        let label = normal_name(folder.file_name().unwrap_or_default().to_string_lossy().trim()).into_owned();
        check_name("label", &label).map_err(in_file(&folder))?;
        let (clips, rest): (Vec<_>, Vec<_>) =
            children(&folder)?.into_iter().partition(|path| has_audio_extension(path));
        if let Some(first) = rest.first() {
            let fault = match rest.len() - 1 {
                0 => "is not a WAV, FLAC, Ogg or MP3 file, and is".into(),
                more => format!("and {more} more in its folder are not WAV, FLAC, Ogg or MP3 files, and are"),
            };
            tracing::warn!("{} {fault} left out", first.display());
        } else if clips.is_empty() {
            tracing::warn!("{} is empty, and is left out", folder.display());
        }
        listed.extend(clips.into_iter().map(|path| Listed { path, label: label.clone(), fold: None }));
    }
    Ok(listed)
}
