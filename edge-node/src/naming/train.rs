//! `tyto-edge train`: labelled clips in, a model and its accuracy out.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{ValueEnum, value_parser};
use rayon::prelude::*;
use tyto_common::program::create_output;
use tyto_learn::{Clip, FrontEnd, HeadKind, Network, RATE_HZ, Recipe, Trainer, TreeShape};

use super::labelled::{Entry, Labelled};
use super::{in_file, progress, read_model_file, read_mono, weights};

/// A recording is held whole while it is studied.
const MAX_CLIP_HOURS: usize = 4;
/// Each fold costs a training.
const MAX_FOLDS: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A CSV file with the columns file, label and optionally fold; or a folder that holds a folder of clips per class
    labels: PathBuf,
    /// Where the model goes
    #[arg(long, value_name = "MODEL")]
    out: PathBuf,
    #[arg(long, value_enum, default_value_t = Kind::Embedding)]
    kind: Kind,
    /// Train on the other folds and report on this one [default: report on each fold in turn, then train on all]
    #[arg(long, value_name = "K")]
    test_fold: Option<usize>,
    /// Also learn each clip in this many copies with noise and changes of level and speed
    #[arg(long, value_name = "N", default_value_t = Trainer::COPIES as u8, value_parser = value_parser!(u8).range(..=32))]
    copies: u8,
    /// The same clips and seed give the same model
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    embedding: EmbeddingArgs,
    #[command(flatten)]
    tree: TreeArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    /// A head on a pretrained network: the most accurate
    Embedding,
    /// A decision tree or a forest on classic features: needs no download
    Tree,
    /// Principal components of each class's spectra: for vehicles
    Eigen,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "For --kind embedding")]
struct EmbeddingArgs {
    /// [default: kernel]
    #[arg(long, value_enum)]
    head: Option<Head>,
    /// An ONNX network to use in YAMNet's place. It takes 96 frames of 64 log-mel bands
    #[arg(long, value_name = "FILE")]
    network: Option<PathBuf>,
    /// How that network's input is made [default: vggish]
    #[arg(long, value_enum, requires = "network")]
    front_end: Option<Front>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Head {
    /// Kernel ridge regression
    Kernel,
    /// Two layers of 100 ReLUs and a softmax
    Mlp,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Front {
    /// A Hamming window and powers
    Vggish,
    /// A Hann window and magnitudes
    Yamnet,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "For --kind tree")]
struct TreeArgs {
    /// More than one make a random forest [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    trees: Option<u16>,
    /// The most questions that a frame is asked [default: 5, or 14 in a forest]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=TreeShape::MAX_DEPTH as i64))]
    depth: Option<u8>,
    /// The least share of the training in a leaf [default: 0.005, or 0.0005 in a forest]
    #[arg(long, value_name = "SHARE")]
    min_leaf: Option<f32>,
    /// Print the model as rules
    #[arg(long)]
    rules: bool,
}

impl Args {
    fn recipe(&self) -> anyhow::Result<Recipe> {
        let Self { kind, embedding, tree, .. } = self;
        ensure!(
            *kind == Kind::Tree || *tree == TreeArgs::default(),
            "--trees, --depth, --min-leaf and --rules go with --kind tree"
        );
        ensure!(
            *kind == Kind::Embedding || *embedding == EmbeddingArgs::default(),
            "--head and --network go with --kind embedding"
        );
        Ok(match kind {
            Kind::Embedding => {
                let front_end =
                    if embedding.front_end == Some(Front::Yamnet) { FrontEnd::Yamnet } else { FrontEnd::Vggish };
                let file = embedding.network.as_deref().map(read_model_file).transpose()?;
                let head = if embedding.head == Some(Head::Mlp) { HeadKind::Perceptron } else { HeadKind::Kernel };
                Recipe::Embedding(file.map_or(Network::Yamnet, |file| Network::Onnx { file, front_end }), head)
            }
            Kind::Tree => {
                let usual = TreeShape::of(tree.trees.map_or(1, usize::from));
                let min_leaf_share = tree.min_leaf.unwrap_or(usual.min_leaf_share);
                ensure!(
                    (0.0..=0.5).contains(&min_leaf_share),
                    "--min-leaf is {min_leaf_share}, not a share from 0 to 0.5"
                );
                Recipe::Tree(TreeShape { depth: tree.depth.map_or(usual.depth, usize::from), min_leaf_share, ..usual })
            }
            Kind::Eigen => Recipe::Eigen,
        })
    }

    /// The folds to report on.
    fn tested_folds(&self, entries: &[Entry]) -> anyhow::Result<BTreeSet<usize>> {
        let (name, folds) = (self.labels.display(), entries.iter().map(|entry| entry.fold).collect::<BTreeSet<_>>());
        match self.test_fold {
            Some(fold) if folds.contains(&fold) => Ok([fold].into()),
            Some(fold) => bail!("{name}: no clip is in fold {fold}; the folds are {folds:?}"),
            None if folds.len() > MAX_FOLDS => bail!("{name}: {} folds, and the limit is {MAX_FOLDS}", folds.len()),
            None => Ok(folds),
        }
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let (recipe, set) = (args.recipe()?, Labelled::read(&args.labels)?);
    set.check_counts(&args.labels, set.entries.iter())?;
    let (folds, folder) = (args.tested_folds(&set.entries)?, args.out.with_file_name("."));
    ensure!(
        folder.is_dir() && !args.out.is_dir(),
        "{}: this is not a file in a folder that exists",
        args.out.display()
    );
    let yamnet = match (weights::yamnet(), &recipe) {
        (Err(error), Recipe::Embedding(Network::Yamnet, _)) => {
            return Err(error.context("--kind tree needs no download, but --kind embedding does"));
        }
        (Err(error), _) => {
            tracing::info!(
                "on a node, this model's labels will hide those of YAMNet's that are not threats: {error:#}"
            );
            None
        }
        (Ok(yamnet), _) => Some(yamnet),
    };
    let network = args.embedding.network.as_ref().unwrap_or(&args.labels);
    let trainer =
        Trainer::new(recipe, set.labels.clone(), yamnet, args.copies.into(), args.seed).map_err(in_file(network))?;

    let (clips, failures) = study_all(&trainer, &set, &args.labels)?;
    let (mut confusion, bar) = (trainer.confusion(), progress("training", folds.len() as u64 + 1, "{pos} of {len}")?);
    let mut last = None;
    for &fold in &folds {
        last = trainer.fit(&clips, Some(fold));
        last.iter().for_each(|model| trainer.test(model, &clips, fold, &mut confusion));
        bar.inc(1);
    }
    let model = if args.test_fold.is_some() { last } else { trainer.fit(&clips, None) };
    let model = model.with_context(|| format!("{}: no usable clip is left to train on", args.labels.display()))?;
    drop(bar);

    let inputs: Vec<&PathBuf> = set.entries.iter().map(|entry| &entry.path).chain([&args.labels, network]).collect();
    create_output(&args.out, &inputs)?.write_all(&model.to_bytes()).with_context(|| args.out.display().to_string())?;
    let rules = model.rules().filter(|_| args.tree.rules).map_or_else(String::new, |rules| format!("\n{rules}"));
    write!(io::stdout(), "{confusion}{rules}")?;
    tracing::info!("the model is written to {}", args.out.display());
    ensure!(failures == 0, "{} was trained without the {failures} clip(s) named above", args.out.display());
    Ok(())
}

/// The clips that can be used, and how many could not be read. Each of the others is named.
fn study_all(trainer: &Trainer, set: &Labelled, source: &Path) -> anyhow::Result<(Vec<Clip>, usize)> {
    let bar = progress("listening", set.entries.len() as u64, "{pos} of {len} clips")?;
    let studied: Vec<_> = set.entries.par_iter().map(|entry| study(trainer, entry)).inspect(|_| bar.inc(1)).collect();
    drop(bar);
    let (mut usable, mut failures) = (Vec::new(), 0);
    for (entry, clip) in set.entries.iter().zip(studied) {
        match clip {
            Ok(Some(clip)) => usable.push((entry, clip)),
            Ok(None) => tracing::warn!("{}: it is silent, and is left out", entry.path.display()),
            Err(error) => {
                tracing::error!("{error:#}");
                failures += 1;
            }
        }
    }
    set.check_counts(source, usable.iter().map(|&(entry, _)| entry))?;
    Ok((usable.into_iter().map(|(_, clip)| clip).collect(), failures))
}

fn study(trainer: &Trainer, entry: &Entry) -> anyhow::Result<Option<Clip>> {
    let mut samples = Vec::new();
    read_mono(&entry.path, |piece| {
        samples.extend_from_slice(piece);
        let is_short = samples.len() <= MAX_CLIP_HOURS * 3600 * RATE_HZ as usize;
        ensure!(is_short, "{}: it is longer than {MAX_CLIP_HOURS} hours", entry.path.display());
        Ok(())
    })?;
    trainer.study(&samples, entry.class, entry.fold).map_err(in_file(&entry.path))
}
