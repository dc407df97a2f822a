//! `tyto-edge observe`: recordings in, observations out.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};

use anyhow::{Context, bail, ensure};
use rayon::prelude::*;
use tyto_audio::AudioFile;
use tyto_common::observations::ObservationWriter;
use tyto_common::report::Report;
use tyto_common::time::Time;
use tyto_dsp::Format;

use crate::correlate;
use crate::listener::{Hearing, HearingArgs, Listener, format_of};
use crate::naming::NamingArgs;
use crate::plot::Figure;
use crate::plot::directions::Directions;
use crate::recordings::{self, ClockArgs, Recording, Timeline};

/// File names give whole seconds, so files this close are one recording.
const SEAMLESS_S: f64 = 1.0;
/// Reports travel to the writer in batches of this many.
const BATCH_REPORTS: usize = 256;
/// A node whose turn to print has not come works this many batches ahead: some three hours of audio.
const BATCHES_AHEAD: usize = 200;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// WAV, FLAC, Ogg Vorbis or MP3 files. A name such as NODE_20260517_043000.wav gives node and start
    #[arg(required = true)]
    audio: Vec<PathBuf>,
    /// The node that made the recordings [default: each file's name]
    #[arg(long)]
    node: Option<String>,
    /// Also draw direction against time to this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    hearing: HearingArgs,
    #[command(flatten)]
    naming: NamingArgs,
    #[command(flatten)]
    clock: ClockArgs,
    #[command(flatten)]
    correlation: correlate::Args,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut hearing = args.hearing.resolve()?;
    let timelines = recordings::timelines(&args.audio, args.node.as_deref(), &args.clock)?;
    if !args.correlation.is_wanted() {
        hearing.naming = args.naming.resolve()?;
    }
    let figure = args.plot.as_deref().map(|path| Figure::create(path, &args.audio)).transpose()?;
    let mut plot = figure.map(|figure| (figure, Directions::default()));
    let mut output = ObservationWriter::new(io::stdout().lock())?;
    let write = |report: Report| {
        if let Some((_, directions)) = &mut plot {
            directions.add(&report);
        }
        output.write(&report)
    };
    let failures = match args.correlation.is_wanted() {
        true => correlate::correlate_all(&args.correlation, &timelines, hearing.array.as_ref(), write)?,
        false => observe_all(&timelines, &hearing, write)?,
    };
    output.flush()?;
    io::stdout().flush()?;
    if let Some((figure, directions)) = plot {
        directions.draw(figure)?;
    }
    ensure!(failures == 0, "{failures} of {} recordings could not be used in full", args.audio.len());
    Ok(())
}

/// Works on several nodes at once, and hands their reports over node by node. Counts the files that failed.
fn observe_all(
    timelines: &[Timeline],
    hearing: &Hearing,
    mut take: impl FnMut(Report) -> io::Result<()>,
) -> io::Result<usize> {
    let (senders, receivers): (Vec<_>, Vec<_>) = timelines.iter().map(|_| mpsc::sync_channel(BATCHES_AHEAD)).unzip();
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        // The bridge takes the nodes in order, so the one being printed is always being worked on.
        let jobs = timelines.iter().zip(senders).par_bridge();
        let workers = scope.spawn(|| jobs.map(|(timeline, sender)| observe(timeline, hearing, &sender, &stop)).sum());
        let taken = receivers.into_iter().flatten().flatten().try_for_each(&mut take);
        stop.store(true, Ordering::Relaxed);
        let failures = workers.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        taken.map(|()| failures)
    })
}

/// One node's work. A file that fails is named, and the next is tried.
fn observe(timeline: &Timeline, hearing: &Hearing, sender: &SyncSender<Vec<Report>>, stop: &AtomicBool) -> usize {
    let (mut batch, mut failures) = (Vec::new(), 0);
    let mut emit = |report| {
        batch.push(report);
        if batch.len() == BATCH_REPORTS {
            // If the writer is gone, `stop` ends the work.
            let _ = sender.send(std::mem::take(&mut batch));
        }
    };
    let mut node = Progress { timeline, hearing, stop, current: None, end: None };
    for recording in &timeline.recordings {
        if let Err(error) = node.hear(recording, &mut emit) {
            tracing::error!("{error:#}");
            failures += 1;
        }
    }
    node.go_offline(&mut emit);
    let _ = sender.send(batch);
    failures
}

/// How far one node has come along its timeline.
struct Progress<'a> {
    timeline: &'a Timeline,
    hearing: &'a Hearing,
    stop: &'a AtomicBool,
    current: Option<(Listener, Format)>,
    /// Where the last file ended, if it was read to its end.
    end: Option<Time>,
}

impl Progress<'_> {
    fn go_offline(&mut self, emit: &mut impl FnMut(Report)) {
        if let Some((listener, _)) = self.current.take() {
            listener.finish(emit);
        }
    }

    fn hear(&mut self, recording: &Recording, emit: &mut impl FnMut(Report)) -> anyhow::Result<()> {
        let (name, last_end) = (recording.path.display(), self.end.take());
        let start =
            recording.start.or(last_end).with_context(|| format!("{name}: it follows a file of unknown length"))?;
        let gap_s = last_end.map_or(f64::INFINITY, |end| start.seconds_since(end));
        if gap_s <= -SEAMLESS_S {
            self.end = last_end;
            bail!("{name}: it starts {:.1} s before the node's previous recording ends", -gap_s);
        }
        let mut audio = AudioFile::open(&recording.path)?;
        let format = format_of(&audio);
        let continues = gap_s < SEAMLESS_S && self.current.as_ref().is_some_and(|(_, last)| *last == format);
        if !continues {
            self.go_offline(emit);
        }
        // A name's time is cut to the second, so a file cannot have begun before it.
        let start = last_end.filter(|_| continues).map_or(start, |end| end.max(start));
        let (listener, _) = match &mut self.current {
            Some(current) => current,
            vacant => {
                let listener = Listener::new(&self.timeline.node, self.hearing, format, start);
                vacant.insert((listener.with_context(|| name.to_string())?, format))
            }
        };
        if continues && gap_s > 0.0 {
            listener.resync(start);
        }
        listener.set_patient(true);
        let mut frames = 0;
        while !self.stop.load(Ordering::Relaxed)
            && let Some(block) = audio.next_block()?
        {
            listener.push(block, emit);
            frames += (block.len() / format.channels) as u64;
        }
        self.end = Some(start.plus_samples(frames, format.rate_hz));
        Ok(())
    }
}
