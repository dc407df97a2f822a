//! Takes a recording through beams, if there are any, and denoisers, and into files.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tyto_audio::{AudioFile, Resampler};
use tyto_denoise::{Denoiser, Overview, Settings};
use tyto_dsp::Format;

use super::options::{BeamArgs, CleaningArgs, MethodName};
use super::output::Output;
use super::steering::{SteeredBeams, Steering};
use crate::listener::format_of;
use crate::plot::{self, Figure};

/// A sample of the noise must be at least this long, and no more than this much of it is used.
const LEAST_NOISE_S: f64 = 0.2;
const MOST_NOISE_S: usize = 60;
/// The most samples a second that are cleaned, of which the denoisers hold ten seconds: 64 channels at 192 kHz.
const MOST_SAMPLES_HZ: usize = 64 * 192_000;

/// Turns interleaved audio into the channels that are cleaned.
enum Splitter<'a> {
    Channels(usize),
    Beams(Box<SteeredBeams<'a>>),
}

impl<'a> Splitter<'a> {
    /// Also gives an empty buffer for each channel.
    fn new(steering: Option<&'a Steering>, format: Format) -> anyhow::Result<(Self, Vec<Vec<f32>>)> {
        let (splitter, count) = match steering {
            Some(steering) => (Self::Beams(Box::new(SteeredBeams::new(steering, format)?)), steering.targets.len()),
            None => (Self::Channels(format.channels), format.channels),
        };
        Ok((splitter, vec![Vec::new(); count]))
    }

    fn push(&mut self, interleaved: &[f32], outputs: &mut [Vec<f32>]) {
        match self {
            Self::Beams(beams) => beams.push(interleaved, outputs),
            Self::Channels(1) => outputs[0].extend_from_slice(interleaved),
            Self::Channels(count) => {
                for (offset, output) in outputs.iter_mut().enumerate() {
                    output.extend(interleaved.chunks_exact(*count).map(|frame| frame[offset]));
                }
            }
        }
    }

    fn finish(self, outputs: &mut [Vec<f32>]) {
        if let Self::Beams(beams) = self {
            beams.finish(outputs);
        }
    }
}

/// The sample of the noise for each channel that is cleaned, or one for all, at the rate of the audio in `format`.
fn read_noise(path: &Path, steering: Option<&Steering>, format: Format) -> anyhow::Result<Vec<Vec<f32>>> {
    let (mut audio, name) = (AudioFile::open(path)?, path.display());
    let own = format_of(&audio);
    let (has, wanted) = (own.channels, format.channels);
    let fits = has == wanted || (has == 1 && steering.is_none());
    ensure!(fits, "{name}: the noise has {has} channel(s), and the recording {wanted}");
    let (mut splitter, mut channels) = Splitter::new(steering, own).with_context(|| name.to_string())?;
    let resampler = || Resampler::new(own.rate_hz, format.rate_hz).with_context(|| name.to_string());
    resampler()?;
    while channels[0].len() < MOST_NOISE_S * own.rate_hz as usize
        && let Some(block) = audio.next_block()?
    {
        splitter.push(block, &mut channels);
    }
    splitter.finish(&mut channels);
    let is_long = channels[0].len() as f64 >= LEAST_NOISE_S * f64::from(own.rate_hz);
    ensure!(is_long, "{name}: a sample of the noise must last at least {LEAST_NOISE_S} s");
    ensure!(channels.iter().flatten().any(|&sample| sample != 0.0), "{name}: the sample of the noise is silent");
    channels.iter().map(|samples| Ok(resampler()?.whole(samples))).collect()
}

/// A recording that is open, with its options checked.
pub(super) struct Job<'a> {
    path: &'a Path,
    audio: AudioFile,
    /// Read before any file is written, so that a recording with no audio replaces nothing.
    first_block: Vec<f32>,
    cleaning: &'a CleaningArgs,
    settings: Settings,
    /// The files that must not be written.
    pub inputs: Vec<PathBuf>,
}

impl<'a> Job<'a> {
    pub(super) fn open(
        path: &'a Path,
        cleaning: &'a CleaningArgs,
        beams: &BeamArgs,
        default: MethodName,
    ) -> anyhow::Result<Self> {
        let (settings, mut audio) = (cleaning.settings(default)?, AudioFile::open(path)?);
        tyto_audio::RateError::check(audio.rate_hz()).with_context(|| path.display().to_string())?;
        let first_block = audio.next_block()?.unwrap_or_default().to_vec();
        let inputs = cleaning.inputs().chain([path.into()]).chain(beams.array.iter().map(PathBuf::from)).collect();
        Ok(Self { path, audio, first_block, cleaning, settings, inputs })
    }

    /// Writes all the channels to one file, or one to each. A damaged recording is cleaned as far as it goes.
    pub(super) fn run(mut self, steering: Option<&Steering>, paths: &[PathBuf]) -> anyhow::Result<()> {
        let (format, name) = (format_of(&self.audio), || self.path.display().to_string());
        let (mut splitter, mut channels) = Splitter::new(steering, format).with_context(name)?;
        let (count, rate_hz) = (channels.len(), format.rate_hz as usize);
        let most = MOST_SAMPLES_HZ / rate_hz;
        ensure!(count <= most, "{}: it has {count} channels, and the limit at {rate_hz} Hz is {most}", name());
        let noise = self.cleaning.noise.as_ref().map(|path| read_noise(path, steering, format)).transpose()?;
        let mut denoisers = Vec::new();
        for channel in 0..channels.len() {
            self.settings.noise = noise.as_ref().map(|samples| samples[channel % samples.len()].clone());
            denoisers.push(Denoiser::new(&self.settings, format.rate_hz)?);
        }
        let figure = self.cleaning.plot.as_ref().map(|path| Figure::create(path, &self.inputs)).transpose()?;
        let create = |path: &PathBuf| Output::create(path, format.rate_hz, channels.len() / paths.len(), &self.inputs);
        let mut sink = Sink {
            outputs: paths.iter().map(create).collect::<Result<_, _>>()?,
            clean: channels.clone(),
            overviews: if figure.is_some() { overviews(self.path, paths, format) } else { Vec::new() },
        };

        let reference = steering.map_or(0, Steering::reference);
        let mut next = Ok(Some(&self.first_block[..]));
        while let Ok(Some(block)) = next {
            if let Some((_, before)) = sink.overviews.first_mut() {
                before.push(block.chunks_exact(format.channels).map(|frame| frame[reference]));
            }
            splitter.push(block, &mut channels);
            sink.clean(&mut denoisers, &mut channels)?;
            next = self.audio.next_block();
        }
        splitter.finish(&mut channels);
        sink.clean(&mut denoisers, &mut channels)?;
        denoisers.into_iter().zip(&mut sink.clean).for_each(|(denoiser, clean)| denoiser.finish(clean));
        sink.write()?;
        sink.outputs.into_iter().try_for_each(Output::finish)?;
        figure.map_or(Ok(()), |figure| plot::cleaning::draw(figure, &sink.overviews))?;
        next.map(drop).context("only the start of the recording was cleaned")
    }
}

fn overviews(input: &Path, outputs: &[PathBuf], format: Format) -> Vec<(String, Overview)> {
    let named = |when: &str, path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().replace(char::is_control, " ");
        (format!("{when}: {name}"), Overview::new(format.rate_hz))
    };
    [named("Before", input)].into_iter().chain(outputs.iter().map(|path| named("After", path))).collect()
}

/// Where cleaned channels go.
struct Sink {
    clean: Vec<Vec<f32>>,
    outputs: Vec<Output>,
    /// For the plot: of the input, and then of each output's first channel.
    overviews: Vec<(String, Overview)>,
}

impl Sink {
    /// Empties `channels`.
    fn clean(&mut self, denoisers: &mut [Denoiser], channels: &mut [Vec<f32>]) -> anyhow::Result<()> {
        for ((denoiser, channel), clean) in denoisers.iter_mut().zip(channels).zip(&mut self.clean) {
            denoiser.push(channel, clean);
            channel.clear();
        }
        self.write()
    }

    fn write(&mut self) -> anyhow::Result<()> {
        let each = self.clean.len() / self.outputs.len();
        for (index, (output, channels)) in self.outputs.iter_mut().zip(self.clean.chunks(each)).enumerate() {
            output.write(channels)?;
            if let Some((_, after)) = self.overviews.get_mut(index + 1) {
                after.push(channels[0].iter().copied());
            }
        }
        self.clean.iter_mut().for_each(Vec::clear);
        Ok(())
    }
}
