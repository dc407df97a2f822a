//! Names the sounds in an excerpt: a beam towards each, a denoiser if one was asked for, and the classifier.

use std::collections::VecDeque;

use anyhow::anyhow;
use tyto_audio::Resampler;
use tyto_common::array::Array;
use tyto_common::report::{Content, Label, Name, Report};
use tyto_denoise::{Aim, BeamKind, Beams, Denoiser, Settings};
use tyto_dsp::Format;
use tyto_learn::{Impression, RATE_HZ, Window};

use super::Naming;
use super::excerpts::{Excerpt, LEAD_IN_S};

const LEAD_IN: usize = (LEAD_IN_S * RATE_HZ as f64) as usize;
/// A lasting sound is judged by its latest few windows. Those of so many sounds are kept.
const JUDGED_WINDOWS: usize = 3;
const KEPT_SOUNDS: usize = 16;
/// A report holds the likeliest few labels, less those that are hardly possible.
const MOST_LABELS: usize = 3;
const LEAST_CONFIDENCE: f64 = 0.05;

pub(super) struct Namer {
    node: Name,
    naming: Naming,
    array: Array,
    format: Format,
    wave_speed_mps: f64,
    /// By lasting sound, the most recently heard first.
    memory: VecDeque<(u64, Vec<Impression>)>,
}

impl Namer {
    pub(super) fn new(node: Name, naming: Naming, array: Array, format: Format, wave_speed_mps: f64) -> Self {
        Self { node, naming, array, format, wave_speed_mps, memory: VecDeque::new() }
    }

    /// A report for each sound that is not silent.
    pub(super) fn name(&mut self, excerpt: &Excerpt) -> anyhow::Result<Vec<Report>> {
        let (mut beams, mut reports) = (self.beams(excerpt)?.into_iter(), Vec::new());
        for target in &excerpt.targets {
            let audio = target.aim.and_then(|_| beams.next()).unwrap_or_else(|| self.one_microphone(excerpt));
            let Some(window) = self.window(&audio, excerpt.is_sudden)? else { continue };
            let impression = self.naming.classifier.hear(&window).map_err(|cause| anyhow!(cause))?;
            let labels = match target.sounds[..] {
                [sound] if !excerpt.is_sudden => self.judge_lasting(sound, impression),
                _ => self.judge(&[impression]),
            };
            reports.extend(target.sounds.iter().map(|&sound| Report {
                node: self.node.clone(),
                time: excerpt.time,
                content: Content::Labels { sound, labels: labels.clone() },
            }));
        }
        Ok(reports)
    }

    /// For the targets that have an aim.
    fn beams(&self, excerpt: &Excerpt) -> anyhow::Result<Vec<Vec<f32>>> {
        let aims: Vec<Aim> = excerpt.targets.iter().filter_map(|target| target.aim).collect();
        let mut outputs = vec![Vec::new(); aims.len()];
        if !aims.is_empty() {
            let mut beams = Beams::new(&self.array, self.format, self.wave_speed_mps, BeamKind::Mvdr, aims.len())?;
            beams.aim(&aims, &excerpt.nulls, &excerpt.faulty);
            beams.push(&excerpt.interleaved, &mut outputs);
            beams.finish(&mut outputs);
        }
        Ok(outputs)
    }

    /// The first that works.
    fn one_microphone(&self, excerpt: &Excerpt) -> Vec<f32> {
        let channels = || self.array.microphones().iter().map(|microphone| microphone.channel);
        let channel = channels().find(|channel| !excerpt.faulty.contains(channel)).or(channels().next()).unwrap_or(1);
        excerpt.interleaved.chunks_exact(self.format.channels).map(|frame| frame[channel - 1]).collect()
    }

    /// What comes before an onset is noise. A lasting sound's noise is taken from its quietest moments.
    fn window(&self, audio: &[f32], is_sudden: bool) -> anyhow::Result<Option<Window>> {
        let audio = Resampler::new(self.format.rate_hz, RATE_HZ)?.whole(audio);
        let noise = is_sudden.then(|| audio[..LEAD_IN].to_vec());
        let settings = Settings { noise, hold_noise: true, ..Settings::recording(self.naming.denoise.clone()) };
        Ok(Window::new(&Denoiser::new(&settings, RATE_HZ)?.whole(&audio)[LEAD_IN..]))
    }

    fn judge_lasting(&mut self, sound: u64, impression: Impression) -> Vec<Label> {
        let known = self.memory.iter().position(|(other, _)| *other == sound);
        let mut impressions = known.and_then(|place| self.memory.remove(place)).map_or_else(Vec::new, |known| known.1);
        impressions.insert(0, impression);
        impressions.truncate(JUDGED_WINDOWS);
        let labels = self.judge(&impressions);
        self.memory.push_front((sound, impressions));
        self.memory.truncate(KEPT_SOUNDS);
        labels
    }

    fn judge(&self, impressions: &[Impression]) -> Vec<Label> {
        let classifier = &self.naming.classifier;
        let mut labels = classifier.ranked(&classifier.judge(impressions));
        labels.truncate(labels.partition_point(|label| label.confidence >= LEAST_CONFIDENCE).clamp(1, MOST_LABELS));
        labels
    }
}
