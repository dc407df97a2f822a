//! `tyto-edge observe`: recordings in, observations out.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};

use anyhow::{Context, bail, ensure};
use rayon::prelude::*;
use tyto_audio::AudioFile;
use tyto_common::observations::ObservationWriter;
use tyto_common::report::{Name, Report};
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
/// A stretch whose turn to print has not come works this many batches ahead: some three hours of audio.
const BATCHES_AHEAD: usize = 200;
/// For each core, so many stretches may wait for their turn to print.
const STRETCHES_AHEAD: usize = 8;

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

/// Splits one node's recordings where it is sure to have been offline, which is where its work starts afresh.
fn stretches(mut recordings: &[Recording]) -> impl Iterator<Item = &[Recording]> {
    let latest_end = |Recording { path, start }: &Recording| {
        // A pipe can be opened only once. A file that cannot be opened is named when its turn comes.
        let longest_s =
            path.is_file().then(|| AudioFile::open(path).map_or(Some(0.0), |audio| audio.longest_s()))??;
        // A file may begin up to a second after its name says.
        Some((*start)?.plus_seconds(longest_s + SEAMLESS_S))
    };
    std::iter::from_fn(move || {
        let mut end = Time::EARLIEST;
        let last = recordings.windows(2).position(|pair| {
            end = latest_end(&pair[0]).map_or(Time::LATEST, |own| own.max(end));
            pair[1].start.is_some_and(|start| start.seconds_since(end) >= SEAMLESS_S)
        });
        recordings.split_off(..last.map_or(recordings.len(), |last| last + 1)).filter(|stretch| !stretch.is_empty())
    })
}

/// Works on several stretches at once, and hands their reports over node by node. Counts the files that failed.
fn observe_all(
    timelines: &[Timeline],
    hearing: &Hearing,
    mut take: impl FnMut(Report) -> io::Result<()>,
) -> io::Result<usize> {
    let (queue, queued) = mpsc::sync_channel(STRETCHES_AHEAD * rayon::current_num_threads());
    let stop = AtomicBool::new(false);
    let all = timelines.iter().flat_map(|it| stretches(&it.recordings).map(|stretch| (&it.node, stretch)));
    // The bridge takes the stretches in order, so the one being printed is always being worked on.
    let jobs = all.map_while(move |stretch| {
        let (sender, receiver) = mpsc::sync_channel(BATCHES_AHEAD);
        queue.send(receiver).ok().map(|()| (stretch, sender))
    });
    std::thread::scope(|scope| {
        let work = |((node, stretch), sender)| observe(node, stretch, hearing, &sender, &stop);
        let workers = scope.spawn(move || jobs.par_bridge().map(work).sum());
        let taken = queued.into_iter().flatten().flatten().try_for_each(&mut take);
        stop.store(true, Ordering::Relaxed);
        let failures = workers.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        taken.map(|()| failures)
    })
}

/// One stretch's work. A file that fails is named, and the next is tried.
fn observe(
    node: &Name,
    stretch: &[Recording],
    hearing: &Hearing,
    sender: &SyncSender<Vec<Report>>,
    stop: &AtomicBool,
) -> usize {
    let (mut batch, mut failures) = (Vec::new(), 0);
    let mut emit = |report| {
        batch.push(report);
        if batch.len() == BATCH_REPORTS {
            // If the writer is gone, `stop` ends the work.
            let _ = sender.send(std::mem::take(&mut batch));
        }
    };
    let mut progress = Progress { node, hearing, stop, current: None, end: None };
    for recording in stretch {
        if let Err(error) = progress.hear(recording, &mut emit) {
            tracing::error!("{error:#}");
            failures += 1;
        }
    }
    progress.go_offline(&mut emit);
    let _ = sender.send(batch);
    failures
}

/// How far one node has come along a stretch.
struct Progress<'a> {
    node: &'a Name,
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
                let listener = Listener::new(self.node, self.hearing, format, start);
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

#[cfg(test)]
mod tests {
    use tyto_audio::{AudioWriter, Encoding};

    use super::*;

    #[test]
    fn one_nodes_files_are_shared_out_at_its_gaps() {
        let folder = tempfile::tempdir().unwrap();
        let recording = |(start_s, length_s): (u32, usize)| {
            let path = folder.path().join(format!("{start_s}.wav"));
            let mut writer = AudioWriter::new(std::fs::File::create(&path).unwrap(), Encoding::Wav24, 8000, 1).unwrap();
            writer.write(&vec![0.0; 8000 * length_s]).and_then(|()| writer.finish()).unwrap();
            Recording { path, start: Some(Time::from_seconds(start_s.into())) }
        };
        // The second follows on, and the fourth and fifth lie within the third.
        let recordings = [(0, 2), (2, 2), (10, 20), (12, 1), (25, 1), (40, 1)].map(recording);
        assert_eq!(Vec::from_iter(stretches(&recordings).map(<[_]>::len)), [2, 3, 1]);
    }
}
