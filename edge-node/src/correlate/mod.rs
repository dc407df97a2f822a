//! `tyto-edge observe --correlate`: synchronised recordings in, onsets that share an `event` out.

mod table;

use std::io;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use tyto_audio::AudioFile;
use tyto_common::array::Array;
use tyto_common::report::Report;
use tyto_common::time::Time;
use tyto_dsp::correlate::{Correlator, MAX_DELAY_S};
use tyto_dsp::{RATE_RANGE_HZ, SetupError};

use crate::recordings::{Recording, Timeline};

/// The nodes are read side by side, this much at a time.
const STRIDE_S: f64 = 2.0;
/// Calls that could not be timed are named up to this many.
const NAMED_CALLS: usize = 10;

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("correlation").args(["correlate", "calls"]).multiple(true)
    .conflicts_with_all(["model", "denoise", "denoise_model", "method", "mask"]))]
pub(crate) struct Args {
    /// Time calls that have no sharp start, such as birdsong, by comparing synchronised recordings
    #[arg(long)]
    correlate: bool,
    /// The calls to correlate: a Raven or BirdNET table, or start_s,end_s,low_hz,high_hz [default: find them]
    #[arg(long, value_name = "TABLE")]
    calls: Option<PathBuf>,
    /// The longest that a call takes from one node that hears it to another
    #[arg(long, value_name = "SECONDS", default_value_t = 0.5, requires = "correlation")]
    max_delay: f64,
}

impl Args {
    pub(crate) fn is_wanted(&self) -> bool {
        self.correlate || self.calls.is_some()
    }
}

/// Hands over the onsets of every call, and counts the files that failed.
pub(crate) fn correlate_all(
    args: &Args,
    timelines: &[Timeline],
    array: Option<&Array>,
    mut take: impl FnMut(Report) -> io::Result<()>,
) -> anyhow::Result<usize> {
    let Args { calls, max_delay, .. } = args;
    ensure!(
        *max_delay > 0.0 && *max_delay <= MAX_DELAY_S,
        "--max-delay {max_delay} is not within 0 to {MAX_DELAY_S} s"
    );
    ensure!(timelines.len() > 1, "--correlate compares nodes, and all the recordings are of one");
    let calls = calls.as_deref().map(|path| table::read(path, timelines)).transpose()?;
    let names = timelines.iter().map(|timeline| timeline.node.clone()).collect();
    let mut correlator = Correlator::new(names, calls, *max_delay);
    let channel = array.map_or(1, |array| array.microphones()[0].channel);
    let mut feeds: Vec<_> = timelines.iter().map(|timeline| Feed::new(timeline, channel)).collect();
    let (mut failures, mut reports) = (0, Vec::new());
    while let Some(from) = feeds.iter().filter_map(Feed::next_time).min() {
        let until = from.plus_seconds(STRIDE_S);
        for (node, feed) in feeds.iter_mut().enumerate() {
            while feed.next_time().is_some_and(|time| time < until) {
                if let Err(error) = feed.read(|start, rate_hz, samples| correlator.push(node, start, rate_hz, samples))
                {
                    tracing::error!("{error:#}");
                    failures += 1;
                }
            }
        }
        correlator.advance(until, &mut |report| reports.push(report));
        reports.drain(..).try_for_each(&mut take)?;
    }
    let summary = correlator.finish(&mut |report| reports.push(report));
    reports.into_iter().try_for_each(take)?;
    for call in summary.untimed.iter().take(NAMED_CALLS) {
        tracing::warn!("the call at {} s was found at fewer than two nodes", call.span.start);
    }
    let (timed, repeated, untimed) = (summary.timed, summary.repeated, summary.untimed.len());
    match args.calls {
        Some(_) => eprintln!("calls: {timed} timed, {repeated} the same sound as another row, {untimed} not timed"),
        None => eprintln!("calls: {timed} timed"),
    }
    Ok(failures)
}

/// One channel of one node's recordings. Each file starts when its name says, as those of a synchronised recorder do.
struct Feed<'a> {
    waiting: &'a [Recording],
    channel: usize,
    /// With its start, and the frames read so far.
    open: Option<(AudioFile, Time, u64)>,
    /// Where the last file ended, if it was read to its end.
    end: Option<Time>,
    samples: Vec<f32>,
}

impl<'a> Feed<'a> {
    fn new(timeline: &'a Timeline, channel: usize) -> Self {
        Self { waiting: &timeline.recordings, channel, open: None, end: None, samples: Vec::new() }
    }

    /// When the next sample was heard. `None` at the end.
    fn next_time(&self) -> Option<Time> {
        match &self.open {
            Some((audio, start, frames)) => Some(start.plus_samples(*frames, audio.rate_hz())),
            None => self.waiting.first()?.start.or(self.end),
        }
    }

    /// Takes one step: opens the next file, reads a block, or closes the file.
    fn read(&mut self, push: impl FnOnce(Time, u32, &[f32])) -> anyhow::Result<()> {
        let Some(time) = self.next_time() else { return Ok(()) };
        let Some((mut audio, start, frames)) = self.open.take() else { return self.open_next(time) };
        let (rate_hz, channels) = (audio.rate_hz(), audio.channels());
        match audio.next_block()? {
            Some(block) => {
                self.samples.clear();
                self.samples.extend(block[self.channel - 1..].iter().step_by(channels));
                push(time, rate_hz, &self.samples);
                self.open = Some((audio, start, frames + self.samples.len() as u64));
            }
            None => self.end = Some(time),
        }
        Ok(())
    }

    fn open_next(&mut self, start: Time) -> anyhow::Result<()> {
        let Some(Recording { path, .. }) = self.waiting.split_off_first() else { return Ok(()) };
        self.end = None;
        let audio = AudioFile::open(path)?;
        let (rate_hz, channels) = (audio.rate_hz(), audio.channels());
        let fault = match self.channel {
            _ if !RATE_RANGE_HZ.contains(&rate_hz) => Err(SetupError::Rate(rate_hz)),
            needed if needed > channels => Err(SetupError::TooFewChannels { needed, channels }),
            _ => Ok(()),
        };
        fault.with_context(|| path.display().to_string())?;
        self.open = Some((audio, start, 0));
        Ok(())
    }
}
