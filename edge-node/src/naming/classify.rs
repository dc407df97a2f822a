//! `tyto-edge classify`: recordings in, labels out.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use rayon::prelude::*;
use tyto_common::report::Label;
use tyto_common::table::TableWriter;
use tyto_learn::{Classifier, Cutter, Loudest, Segment, Segmenter, Smoother, Smoothing, Verdict, Window};

use super::annotations::AnnotationArgs;
use super::{in_file, read_model, read_mono, weights};
use crate::plot::Figure;
use crate::plot::sounds::{Finding, Sounds};

/// This many recordings, or windows of a long one, are shared out among the cores at a time.
const BATCH: usize = 64;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("smoothed").args(["events", "plot"]).multiple(true))]
pub(crate) struct Args {
    /// WAV, FLAC, Ogg Vorbis or MP3 files
    #[arg(required = true)]
    audio: Vec<PathBuf>,
    /// A model that `train` made. Its labels and `unknown` are given [default: YAMNet's labels]
    #[arg(long)]
    model: Option<PathBuf>,
    /// Add the model's labels to YAMNet's, as a node does
    #[arg(long, requires = "model")]
    with_yamnet: bool,
    /// Choose among all 521 of YAMNet's classes
    #[arg(long, conflicts_with = "model")]
    all_classes: bool,
    /// Print this many labels for each file, the likeliest first
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "events", value_parser = clap::value_parser!(u16).range(1..))]
    top: u16,
    /// Mark where each sound begins and ends, in place of one label for each file
    #[arg(long)]
    events: bool,
    /// How each window of --events and --plot is steadied by its neighbours
    #[arg(long, value_enum, default_value_t = Smooth::Median, requires = "smoothed")]
    smooth: Smooth,
    /// Over how many windows, 0.48 s apart: an odd number, where 1 turns smoothing off
    #[arg(long, value_name = "N", default_value_t = 3, requires = "smoothed")]
    smooth_windows: u8,
    /// Leave out events that are less sure than this
    #[arg(long, value_name = "SHARE", default_value_t = 0.3, requires = "events")]
    min_confidence: f32,
    #[command(flatten)]
    annotations: AnnotationArgs,
    /// Draw one recording's spectrogram, MFCCs, chroma and confidences
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Smooth {
    /// The median of each label's confidence
    Median,
    /// A vote of the likeliest labels
    Majority,
}

impl Args {
    fn classifier(&self) -> anyhow::Result<Classifier> {
        let Some(path) = &self.model else {
            let make = if self.all_classes { Classifier::all_classes } else { Classifier::pretrained };
            return Ok(make(weights::yamnet()?));
        };
        let model = read_model(path)?;
        let yamnet = (self.with_yamnet || model.needs_yamnet()).then(weights::yamnet).transpose()?;
        let make = if self.with_yamnet { Classifier::combined } else { Classifier::trained };
        make(model, yamnet).map_err(in_file(path))
    }

    fn smoothing(&self) -> Smoothing {
        match self.smooth {
            Smooth::Median => Smoothing::Median(self.smooth_windows.into()),
            Smooth::Majority => Smoothing::Majority(self.smooth_windows.into()),
        }
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(args.smooth_windows % 2 == 1, "--smooth-windows is {}, which is not odd", args.smooth_windows);
    ensure!((0.0..=1.0).contains(&args.min_confidence), "--min-confidence is {}, outside 0 to 1", args.min_confidence);
    ensure!(args.plot.is_none() || args.audio.len() == 1, "--plot draws one recording, not {}", args.audio.len());
    let classifier = args.classifier()?;
    args.annotations.prepare(&args.audio)?;
    let inputs: Vec<_> = args.audio.iter().chain(&args.model).collect();
    let figure = args.plot.as_ref().map(|path| Figure::create(path, &inputs)).transpose()?;
    let span_columns: &[&str] = if args.events { &["start_s", "end_s"] } else { &[] };
    let mut table = TableWriter::new(io::stdout(), &[&["file"], span_columns, &["label", "confidence"]].concat())?;
    let (mut failures, mut drawn) = (0, Vec::new());
    let (mut sounds, mut smoother) = (Sounds::default(), Smoother::new(&classifier, args.smoothing()));
    let mut see = |start, cut: &[f32], verdict: &Verdict| {
        sounds.add_audio(start, cut);
        smoother.push(start, cut, verdict.clone()).iter().for_each(|window| sounds.add_verdict(&window.verdict));
    };
    for paths in args.audio.chunks(BATCH) {
        let results: Vec<_> = if figure.is_some() {
            vec![findings(args, &classifier, &paths[0], &mut see)]
        } else {
            paths.par_iter().map(|path| findings(args, &classifier, path, |_, _, _| ())).collect()
        };
        for (path, (findings, outcome)) in paths.iter().zip(results) {
            for (span_s, label) in &findings {
                table.text(&*path.to_string_lossy());
                span_s.iter().flatten().for_each(|&time_s| _ = table.number(time_s, 2));
                table.text(&*label.name).number(label.confidence, 3).end_row()?;
            }
            drawn = findings;
            failures += usize::from(outcome.inspect_err(|error| tracing::error!("{error:#}")).is_err());
        }
        table.flush()?;
    }
    io::stdout().flush()?;
    ensure!(failures == 0, "{failures} of {} recordings could not be used in full", args.audio.len());
    if let Some(figure) = figure {
        let path = &args.audio[0];
        if !args.events {
            judge_windows(&classifier, path, |start, cut, verdict| see(start, cut, &verdict))?;
        }
        smoother.finish().iter().for_each(|window| sounds.add_verdict(&window.verdict));
        sounds.draw(figure, &path.to_string_lossy(), classifier.labels(), &drawn)?;
    }
    Ok(())
}

/// The events before a fault in the file are kept. `see` is shown each window that they come of.
fn findings(
    args: &Args,
    classifier: &Classifier,
    path: &Path,
    mut see: impl FnMut(u64, &[f32], &Verdict),
) -> (Vec<Finding>, anyhow::Result<()>) {
    if !args.events {
        return match judge_clip(classifier, path) {
            Ok(labels) => (labels.into_iter().take(args.top.into()).map(|label| (None, label)).collect(), Ok(())),
            Err(error) => (Vec::new(), Err(error)),
        };
    }
    let (mut segmenter, mut segments) = (Segmenter::new(classifier, args.smoothing(), args.min_confidence), Vec::new());
    let mut emit = |segment| segments.push(segment);
    let read = judge_windows(classifier, path, |start, cut, verdict| {
        see(start, cut, &verdict);
        segmenter.push(start, cut, verdict, &mut emit);
    });
    segmenter.finish(&mut emit);
    let outcome =
        if read.is_err() && segments.is_empty() { read } else { args.annotations.write(path, &segments).and(read) };
    (segments.into_iter().map(|Segment { start_s, end_s, label }| (Some([start_s, end_s]), label)).collect(), outcome)
}

fn judge_clip(classifier: &Classifier, path: &Path) -> anyhow::Result<Vec<Label>> {
    let mut loudest = Loudest::default();
    read_mono(path, |piece| {
        loudest.push(piece);
        Ok(())
    })?;
    let windows = loudest.finish();
    if windows.is_empty() {
        tracing::warn!("{}: it is silent", path.display());
    }
    let impressions: Result<Vec<_>, _> = windows.iter().map(|window| classifier.hear(window)).collect();
    Ok(classifier.ranked(&classifier.judge(&impressions.map_err(in_file(path))?)))
}

/// Gives each cut of a recording in order, with its first sample's place and the verdict on it.
fn judge_windows(
    classifier: &Classifier,
    path: &Path,
    mut take: impl FnMut(u64, &[f32], Verdict),
) -> anyhow::Result<()> {
    let mut judge = |cuts: &mut Vec<(u64, Vec<f32>)>| {
        let verdict = |(_, cut): &(u64, Vec<f32>)| {
            let impression = Window::new(cut).map(|window| classifier.hear(&window)).transpose()?;
            Ok(classifier.judge(impression.as_slice()))
        };
        let verdicts: Result<Vec<_>, _> = cuts.par_iter().map(verdict).collect();
        cuts.drain(..)
            .zip(verdicts.map_err(in_file(path))?)
            .for_each(|((start, cut), verdict)| take(start, &cut, verdict));
        Ok(())
    };
    let (mut cutter, mut cuts) = (Cutter::default(), Vec::new());
    let read = read_mono(path, |piece| {
        cutter.push(piece, |start, cut| cuts.push((start, cut.to_vec())));
        if cuts.len() >= BATCH { judge(&mut cuts) } else { Ok(()) }
    });
    cutter.finish(|start, cut| cuts.push((start, cut.to_vec())));
    judge(&mut cuts).and(read)
}
