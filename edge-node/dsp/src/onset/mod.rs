//! Finds the first arrival of sudden sounds.
//!
//! Until there is one, the only work is to keep the audio on a `tape` and to follow one microphone's power, on which
//! the `trigger` fires. The arrival is then timed to a part of a sample, and its `wavefront` gives the direction.

mod tape;
#[cfg(test)]
mod tests;
mod trigger;
mod wavefront;

use std::f32::consts::TAU;

use fearless_simd::{Level, dispatch};
use tyto_common::array::Array;
use tyto_common::report::{Onset, Sound};

use crate::geometry::Geometry;
use crate::health::ChannelFault;
use crate::lanes::TINY;
use crate::settings::Format;
use tape::Tape;
use trigger::{Rise, Trigger};
use wavefront::Wavefront;

/// Onsets are numbered from here, clear of the numbers of sustained sounds.
const FIRST_ID: u64 = 1 << 32;
/// Wind and traffic lie below this, and are filtered out before an arrival is timed.
const HIGH_PASS_HZ: f32 = 200.0;
/// Blocks before the rise that are read: the filter settles in the first half and the noise is measured in the second.
const LEAD_BLOCKS: usize = 8;
/// The arrival is where the wave first passes this share of its early peak, and this many times the noise.
const PEAK_SHARE: f32 = 0.3;
const NOISE_SIGMAS: f32 = 3.5;
/// The least rise in the power of the slope.
const SLOPE_RISE: f32 = 3.0;
/// The error of the time as a share of how long the sound takes to rise, since nodes differ in where they catch it.
const RISE_SHARE: f64 = 0.25;

pub(crate) struct Detector {
    level: Level,
    rate_hz: f64,
    /// Counted from 1.
    channels: Vec<usize>,
    tape: Tape,
    trigger: Trigger,
    /// Absent if the microphones give no azimuth.
    wavefront: Option<Wavefront>,
    around: Vec<f32>,
    next_id: u64,
}

impl Detector {
    pub(crate) fn new(array: &Array, format: Format, geometry: Option<Geometry>) -> Self {
        let tape = Tape::new(format);
        Self {
            level: Level::new(),
            rate_hz: format.rate_hz.into(),
            channels: array.microphones().iter().map(|microphone| microphone.channel).collect(),
            trigger: Trigger::default(),
            wavefront: geometry.map(|geometry| Wavefront::new(geometry, format.rate_hz)),
            around: vec![0.0; (LEAD_BLOCKS + trigger::AHEAD) * tape.block],
            tape,
            next_id: FIRST_ID,
        }
    }

    /// Takes whole frames. Each onset comes with how many seconds before their end it reached the array's centre.
    pub(crate) fn push(&mut self, mut interleaved: &[f32], faults: &[ChannelFault], emit: &mut impl FnMut(f64, Onset)) {
        let (end, lead) = (self.tape.end_after(interleaved), self.lead(faults));
        dispatch!(self.level, simd => {
            while self.tape.fill(&mut interleaved) {
                if let Some(rise) = self.trigger.step(self.tape.last_power(simd, self.channels[lead])) {
                    self.describe(&rise, end, faults, emit);
                }
            }
        });
    }

    /// Judges the last of the audio, which has less after it than the trigger likes to see.
    pub(crate) fn finish(&mut self, faults: &[ChannelFault], emit: &mut impl FnMut(f64, Onset)) {
        for rise in self.trigger.drain() {
            self.describe(&rise, self.tape.end_after(&[]), faults, emit);
        }
    }

    /// Forgets the audio so far, which what comes next does not continue.
    pub(crate) fn restart(&mut self) {
        self.tape.restart();
        self.trigger = Trigger::default();
    }

    /// The first microphone that works.
    fn lead(&self, faults: &[ChannelFault]) -> usize {
        self.channels.iter().position(|&channel| works(channel, faults)).unwrap_or(0)
    }

    #[inline(never)]
    fn describe(&mut self, rise: &Rise, end: usize, faults: &[ChannelFault], emit: &mut impl FnMut(f64, Onset)) {
        let (block, lead) = (self.tape.block, self.lead(faults));
        let first = (rise.block - LEAD_BLOCKS) * block;
        self.tape.read(self.channels[lead], first, &mut self.around);
        if !is_broad(&self.around, block, rise) {
            return;
        }
        high_pass(&mut self.around, self.rate_hz as f32);
        let (offset, blur) = first_arrival(&self.around[..(LEAD_BLOCKS + 2) * block], block);
        let power = peak_power(&self.around[(LEAD_BLOCKS - 1) * block..(LEAD_BLOCKS + rise.span) * block], block);
        let (frame, rise_s) = (first as f64 + f64::from(offset), (rise.blocks * block) as f64 / self.rate_hz);
        let working = |microphone: usize| Some(self.channels[microphone]).filter(|&channel| works(channel, faults));
        let found = (self.wavefront.as_mut())
            .and_then(|wavefront| wavefront.find(self.level, &self.tape, &working, (lead, frame as usize), rise_s));
        let onset = Onset {
            direction: found.map(|(direction, _)| direction),
            sound: Sound { id: Some(self.next_id), level_db: Some(10.0 * power.log10()), label: None },
            time_sigma_s: Some((f64::from(blur) / self.rate_hz).hypot(RISE_SHARE * rise_s)),
            event: None,
        };
        self.next_id += 1;
        emit((end as f64 - frame) / self.rate_hz - found.map_or(0.0, |(_, ahead_s)| ahead_s), onset);
    }
}

fn works(channel: usize, faults: &[ChannelFault]) -> bool {
    faults.iter().all(|fault| fault.channel != channel)
}

/// Whether the wave's slope rises too, which weighs high frequencies more. In a gust it hardly does.
fn is_broad(samples: &[f32], block: usize, rise: &Rise) -> bool {
    let power = |from: usize, blocks: usize| {
        let slopes = samples[from * block..].windows(2).take(blocks * block).map(|pair| pair[1] - pair[0]);
        slopes.map(|slope| slope * slope).sum::<f32>() / blocks as f32
    };
    power(LEAD_BLOCKS + rise.blocks, 2) > SLOPE_RISE * power(0, LEAD_BLOCKS - 1) || rise.blocks > trigger::NEAR
}

/// Two one-pole stages. Being causal, they put nothing ahead of the arrival.
fn high_pass(samples: &mut [f32], rate_hz: f32) {
    let keep = (-TAU * HIGH_PASS_HZ / rate_hz).exp();
    let (mut input, mut middle, mut output) = (samples[0], 0.0, 0.0);
    for sample in samples {
        let next = keep * (middle + *sample - input);
        (input, middle, output) = (*sample, next, keep * (output + next - middle));
        *sample = output;
    }
}

/// The greatest mean square over a block's length, wherever that begins.
fn peak_power(samples: &[f32], block: usize) -> f64 {
    let square = |sample: &f32| f64::from(*sample).powi(2);
    let mut sum: f64 = samples[..block].iter().map(square).sum();
    let mut peak = sum.max(TINY.into());
    for (leaving, entering) in samples.iter().zip(&samples[block..]) {
        sum += square(entering) - square(leaving);
        peak = peak.max(sum);
    }
    peak / block as f64
}

/// The sample at which a wave begins, within a block of [`LEAD_BLOCKS`], and the error of that in samples.
fn first_arrival(samples: &[f32], block: usize) -> (f32, f32) {
    let from = (LEAD_BLOCKS - 1) * block;
    let before = &samples[LEAD_BLOCKS / 2 * block..from];
    let noise = (before.iter().map(|sample| sample * sample).sum::<f32>() / before.len() as f32).sqrt();
    let peak = samples[from..].iter().fold(f32::MIN_POSITIVE, |peak, sample| sample.abs().max(peak));
    let threshold = (PEAK_SHARE * peak).max(NOISE_SIGMAS * noise).min(0.9 * peak);
    let passes = |level: f32| (from..samples.len()).find(|&index| samples[index].abs() >= level).unwrap_or(from);
    let index = passes(threshold);
    let (low, high) = (samples[index - 1] * samples[index].signum(), samples[index].abs());
    let arrival = index as f32 - ((high - threshold) / (high - low).max(f32::MIN_POSITIVE)).clamp(0.0, 1.0);
    // Noise hides a weak first swing, so the less the wave stands out the likelier it is that a later one was caught.
    let climb = (passes(0.7 * peak) as f32 - arrival).max(1.0);
    (arrival, (climb / 2.0).hypot(block as f32 * noise / peak))
}
