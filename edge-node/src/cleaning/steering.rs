//! Where beams point over the course of a recording.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use tyto_audio::AudioFile;
use tyto_common::array::Array;
use tyto_common::report::{Content, REPORT_PERIOD, Report};
use tyto_common::time::Time;
use tyto_denoise::{Aim, BeamKind, Beams, NEAREST_NULL_DEG, Source, Survey};
use tyto_dsp::Format;

use super::options::{BeamArgs, Null};
use crate::listener::{Hearing, Listener, format_of};

/// A source found this near to a direction that the user named is the one that they meant.
const MEANT_DEG: f64 = 20.0;
/// A channel is left out this long before its fault was noticed.
const FAULT_LEAD_S: f64 = 2.0;

/// What a beam points at.
pub(super) enum Target {
    Named(Aim),
    Found(Source),
}

impl Target {
    fn aim_at(&self, time_s: f64) -> Aim {
        match self {
            Self::Named(aim) => *aim,
            Self::Found(source) => source.aim_at(time_s),
        }
    }
}

/// The plan for one recording.
pub(super) struct Steering {
    array: Array,
    wave_speed_mps: f64,
    kind: BeamKind,
    pub targets: Vec<Target>,
    named_nulls: Vec<Aim>,
    /// Each is nulled while it is about.
    found_nulls: Vec<Source>,
    faults: Faults,
}

/// The channels that are faulty from each time on.
type Faults = Vec<(f64, Vec<usize>)>;

/// Listens to a whole recording as a node would.
fn survey(path: &Path, hearing: &Hearing) -> anyhow::Result<(Vec<Source>, Faults)> {
    let (mut audio, name) = (AudioFile::open(path)?, path.display().to_string());
    let (format, start) = (format_of(&audio), Time::default());
    let mut listener = Listener::new(&name.as_str().into(), hearing, format, start).context(name)?;
    let (mut survey, mut faults, mut frames) = (Survey::default(), vec![(f64::MIN, Vec::new())], 0);
    let mut take = |report: Report| {
        if let Content::Bearings(bearings) = report.content {
            survey.add(report.time.seconds_since(start), &bearings);
        }
    };
    // Damage ends the survey. It is reported when the cleaning comes to it.
    while let Ok(Some(block)) = audio.next_block() {
        listener.push(block, &mut take);
        frames += block.len() / format.channels;
        let faulty: Vec<_> = listener.faults().iter().map(|fault| fault.channel).collect();
        if faults.last().is_some_and(|(_, last)| *last != faulty) {
            faults.push((frames as f64 / f64::from(format.rate_hz), faulty));
        }
    }
    listener.finish(&mut take);
    Ok((survey.sources(), faults))
}

impl Steering {
    /// Aims at the named directions, or else at up to `most` of the sources in the recording, which may be none.
    ///
    /// With `keep_apart`, each beam has nulls on the other beams' targets.
    pub(super) fn plan(path: &Path, args: &BeamArgs, most: usize, keep_apart: bool) -> anyhow::Result<Self> {
        let hearing = args.hearing()?;
        let array = hearing.array.clone().context("--array is needed, to tell where each microphone is")?;
        ensure!(array.microphones().len() > 1, "a beam needs an array of two or more microphones");
        let mut named_nulls: Vec<_> =
            args.null.iter().filter_map(|null| if let Null::At(aim) = null { Some(*aim) } else { None }).collect();
        for (index, aim) in args.towards.iter().enumerate() {
            let mut others = named_nulls.iter().chain(&args.towards[..index]);
            if let Some(near) = others.find(|other| other.degrees_from(*aim) < NEAREST_NULL_DEG) {
                let (a, b) = (aim.azimuth_deg, near.azimuth_deg);
                bail!("a beam cannot tell {a} from {b} degrees: directions must be {NEAREST_NULL_DEG} degrees apart");
            }
        }
        let nulls_others = args.null.contains(&Null::Others) || (keep_apart && args.towards.is_empty());
        let (sources, faults) = if path.is_file() {
            survey(path, &hearing)?
        } else {
            let is_all_named = !args.towards.is_empty() && !nulls_others;
            ensure!(is_all_named, "{}: sources cannot be sought in a pipe; name them with --towards", path.display());
            Default::default()
        };
        let targets = if args.towards.is_empty() {
            let is_nulled =
                |source: &Source| named_nulls.iter().any(|null| null.degrees_from(source.mean_aim()) < MEANT_DEG);
            let wanted: Vec<_> = sources.iter().filter(|source| !is_nulled(source)).collect();
            if wanted.len() > most {
                tracing::info!("found {} sources, and took the {most} heard longest", wanted.len());
            }
            wanted.into_iter().take(most).cloned().map(Target::Found).collect()
        } else {
            named_nulls.extend(args.towards.iter().filter(|_| keep_apart));
            args.towards.iter().copied().map(Target::Named).collect()
        };
        let found_nulls = if nulls_others { sources } else { Vec::new() };
        let wave_speed_mps = hearing.settings.wave_speed_mps;
        Ok(Self { array, wave_speed_mps, kind: args.kind(), targets, named_nulls, found_nulls, faults })
    }

    /// The place in a frame of the microphone that the beams are aligned with.
    pub(super) fn reference(&self) -> usize {
        self.array.microphones()[0].channel - 1
    }

    fn point(&self, beams: &mut Beams, time_s: f64) {
        let aims: Vec<_> = self.targets.iter().map(|target| target.aim_at(time_s)).collect();
        let is_meant = |aim: Aim| {
            self.targets
                .iter()
                .any(|target| matches!(target, Target::Named(named) if named.degrees_from(aim) < MEANT_DEG))
        };
        let about = self.found_nulls.iter().filter(|source| source.is_about(time_s));
        let found = about.map(|source| source.aim_at(time_s)).filter(|&aim| !is_meant(aim));
        let nulls: Vec<_> = self.named_nulls.iter().copied().chain(found).collect();
        let known = self.faults.partition_point(|&(from_s, _)| from_s <= time_s + FAULT_LEAD_S);
        let current = self.faults.partition_point(|&(from_s, _)| from_s <= time_s).saturating_sub(1);
        let faulty: Vec<_> = self.faults[current..known].iter().flat_map(|(_, channels)| channels).copied().collect();
        beams.aim(&aims, &nulls, &faulty);
    }
}

/// Beams that follow a [`Steering`].
pub(super) struct SteeredBeams<'a> {
    steering: &'a Steering,
    beams: Beams,
    format: Format,
    frames: u64,
}

impl<'a> SteeredBeams<'a> {
    pub(super) fn new(steering: &'a Steering, format: Format) -> anyhow::Result<Self> {
        let Steering { array, wave_speed_mps, kind, targets, .. } = steering;
        Ok(Self {
            steering,
            beams: Beams::new(array, format, *wave_speed_mps, *kind, targets.len())?,
            format,
            frames: 0,
        })
    }

    pub(super) fn push(&mut self, mut interleaved: &[f32], outputs: &mut [Vec<f32>]) {
        let (channels, rate_hz) = (self.format.channels, f64::from(self.format.rate_hz));
        let period = (REPORT_PERIOD.as_secs_f64() * rate_hz) as u64;
        while !interleaved.is_empty() {
            if self.frames.is_multiple_of(period) {
                self.steering.point(&mut self.beams, self.frames as f64 / rate_hz);
            }
            let count = ((period - self.frames % period) as usize).min(interleaved.len() / channels);
            let (piece, rest) = interleaved.split_at(count * channels);
            self.beams.push(piece, outputs);
            (interleaved, self.frames) = (rest, self.frames + count as u64);
        }
    }

    pub(super) fn finish(self, outputs: &mut [Vec<f32>]) {
        self.beams.finish(outputs);
    }
}
