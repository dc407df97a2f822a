//! Judges each channel against the others: which to leave out, and what gain evens out the rest.

use std::fmt;

use fearless_simd::{Level, dispatch, f32x16, prelude::*};
use tyto_common::array::Array;

use crate::filter;
use crate::geometry::Vector;
use crate::lanes::{Complex, LANES, Lanes, TINY, splat};
use crate::spectrum::{Block, Waveform};

/// Channels are compared over this many tiles, up to 3 kHz. Above that, a microphone's own hiss often outweighs a
/// quiet scene, and it says nothing about gain.
const TILES: usize = 6;
/// A channel this far below the others is dead, and one this far above is noisy. Gains differ by less.
const DEAD_DB: f32 = -20.0;
const NOISY_DB: f32 = 15.0;
/// A channel that has nothing in common with the others, and is this far below them, is dead rather than noisy.
const UNPLUGGED_DB: f32 = -6.0;
/// A channel is compared with this many of its nearest, so that a bad neighbour does not condemn it.
const NEIGHBOURS: usize = 3;
/// The coherence, above chance, that most channels must have for the lack of it to mean anything.
const TELLING_COHERENCE: f32 = 0.12;
/// A channel with less than this share of the usual coherence hears something else than the rest.
const STRAY_COHERENCE_SHARE: f32 = 0.25;
/// The share of clipped samples at which harmonics begin to mislead.
const CLIPPED_SHARE: f32 = 0.01;
/// Clipping within less than half of the range is not of the converter, or is only its coarse steps.
const OVERDRIVEN_SWING: f32 = 1.0;
/// How many reports in a row condemn a channel, and clear it. A knock on one microphone is over sooner.
const REPORTS_TO_FAIL: u32 = 3;
const REPORTS_TO_RECOVER: u32 = 10;
/// No microphone gives one value for this many reports, which is three seconds, unless it is muted or unpowered.
const REPORTS_TO_DEAFNESS: u32 = 15;
/// The gain, per report, with which differences in level are learned: about five seconds of memory.
const BALANCE_GAIN: f32 = 0.04;

/// Whether none of the `used` channels, counted from 1, ever changes. No microphone is that quiet.
pub fn is_flat(interleaved: &[f32], channels: usize, used: impl IntoIterator<Item = usize>) -> bool {
    used.into_iter().all(|channel| {
        let mut samples = interleaved.iter().skip(channel - 1).step_by(channels);
        let first = samples.next();
        samples.all(|sample| Some(sample) == first)
    })
}

/// Why a channel is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Silent, or nearly so, while the others hear sound.
    Dead,
    /// At its limit while the others are not.
    Clipping,
    /// Far louder than the others, or unrelated to them.
    Noisy,
}

/// A channel that is left out.
#[derive(Clone, Debug, PartialEq)]
pub struct ChannelFault {
    /// Counted from 1.
    pub channel: usize,
    /// What is wrong with it.
    pub fault: Fault,
}

impl fmt::Display for ChannelFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = match self.fault {
            Fault::Dead => "dead: it is silent while the others hear sound",
            Fault::Clipping => "clipping while the others are not",
            Fault::Noisy => "noisy: what it hears is unlike the others",
        };
        write!(f, "channel {} is {cause}", self.channel)
    }
}

/// A microphone that is in use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    /// Its place in the array.
    pub microphone: usize,
    /// The factor that brings it to the level of the others.
    pub gain: f32,
}

#[derive(Default)]
struct Channel {
    number: usize,
    neighbours: Vec<usize>,
    /// In the last block.
    level_db: f32,
    coherence: f32,
    clipped_share: f32,
    waveform: Waveform,
    /// Its lasting level beside the others.
    offset_db: f32,
    fault: Option<Fault>,
    /// For how many reports in a row it has seemed otherwise.
    doubts: u32,
}

/// The state of an array's channels.
pub(crate) struct Health {
    level: Level,
    channels: Vec<Channel>,
    /// By microphone and tile.
    powers: Vec<Lanes>,
    sorted: Vec<f32>,
    /// The blocks that the offsets have been learned from.
    learned: f32,
    /// For how many reports in a row every channel has been silent.
    silent_reports: u32,
    /// For how many reports in a row every channel in use has clipped. It stays once it is [`REPORTS_TO_FAIL`].
    clipped_reports: u32,
    faults: Vec<ChannelFault>,
    members: Vec<Member>,
}

impl Health {
    pub(crate) fn new(array: &Array) -> Self {
        let microphones = array.microphones();
        let place = |index: usize| Vector::from(microphones[index].position_m);
        let channels = microphones.iter().enumerate().map(|(own, microphone)| {
            let mut neighbours: Vec<_> = (0..microphones.len()).filter(|&other| other != own).collect();
            neighbours.sort_by(|&a, &b| (place(a) - place(own)).norm().total_cmp(&(place(b) - place(own)).norm()));
            neighbours.truncate(NEIGHBOURS);
            Channel { number: microphone.channel, neighbours, ..Channel::default() }
        });
        Self {
            level: Level::new(),
            channels: channels.collect(),
            powers: vec![Default::default(); microphones.len() * TILES],
            sorted: Vec::with_capacity(microphones.len()),
            learned: 0.0,
            silent_reports: 0,
            clipped_reports: 0,
            faults: Vec::with_capacity(microphones.len()),
            members: (0..microphones.len()).map(|microphone| Member { microphone, gain: 1.0 }).collect(),
        }
    }

    pub(crate) fn faults(&self) -> &[ChannelFault] {
        &self.faults
    }

    pub(crate) fn members(&self) -> &[Member] {
        &self.members
    }

    pub(crate) fn is_deaf(&self) -> bool {
        self.silent_reports >= REPORTS_TO_DEAFNESS
    }

    pub(crate) fn was_overdriven(&self) -> bool {
        self.clipped_reports >= REPORTS_TO_FAIL
    }

    /// Takes in a block, and says whether the set of members has changed.
    pub(crate) fn judge(&mut self, block: &Block) -> bool {
        if block.frames < 2 {
            return false;
        }
        dispatch!(self.level, simd => self.measure(simd, block));
        if !self.was_overdriven() {
            let clips = |it: &Channel| it.clipped_share > CLIPPED_SHARE && it.waveform.swing > OVERDRIVEN_SWING;
            let all_clip =
                !self.members.is_empty() && self.members.iter().all(|it| clips(&self.channels[it.microphone]));
            self.clipped_reports = if all_clip { self.clipped_reports + 1 } else { 0 };
        }
        // Silence is no reference: when most channels are dead, the few that hear are the good ones.
        let is_silent = |channel: &Channel| !channel.waveform.has_signal;
        let usual_db = self.median(|channel| (!is_silent(channel)).then_some(channel.level_db));
        self.silent_reports = if usual_db.is_some() { 0 } else { self.silent_reports.saturating_add(1) };
        let Some(usual_db) = usual_db.filter(|_| self.channels.len() > 1) else { return false };
        let usual_coherence = self.median(|channel| (!is_silent(channel)).then_some(channel.coherence)).unwrap_or(0.0);
        let usual_clipping = self.median(|channel| Some(-channel.clipped_share)).map_or(0.0, |share| -share);
        let mut changed = false;
        for channel in &mut self.channels {
            let offset_db = channel.level_db - usual_db;
            let telling = usual_coherence > TELLING_COHERENCE;
            let stray = telling && channel.coherence < STRAY_COHERENCE_SHARE * usual_coherence;
            let seen = if offset_db < DEAD_DB || (stray && offset_db < UNPLUGGED_DB) {
                Some(Fault::Dead)
            } else if channel.clipped_share > CLIPPED_SHARE + 10.0 * usual_clipping {
                Some(Fault::Clipping)
            } else if stray || offset_db > NOISY_DB {
                Some(Fault::Noisy)
            } else {
                channel
                    .fault
                    .filter(|&fault| fault == Fault::Noisy && !telling && channel.coherence < TELLING_COHERENCE)
            };
            channel.doubts = if seen.is_some() == channel.fault.is_some() { 0 } else { channel.doubts + 1 };
            if channel.doubts >= if seen.is_some() { REPORTS_TO_FAIL } else { REPORTS_TO_RECOVER } {
                (channel.fault, channel.doubts, changed) = (seen, 0, true);
            }
            if seen.is_none() {
                let gain = BALANCE_GAIN.max(1.0 / (self.learned + 1.0));
                channel.offset_db = filter::alpha(channel.offset_db, offset_db, gain);
            }
        }
        self.learned += 1.0;
        self.publish();
        changed
    }

    /// The upper median of what `value` gives for the channels.
    fn median(&mut self, value: impl Fn(&Channel) -> Option<f32>) -> Option<f32> {
        self.sorted.clear();
        self.sorted.extend(self.channels.iter().filter_map(value));
        self.sorted.sort_unstable_by(f32::total_cmp);
        self.sorted.get(self.sorted.len() / 2).copied()
    }

    fn publish(&mut self) {
        self.faults.clear();
        self.members.clear();
        let good = self.channels.iter().filter(|channel| channel.fault.is_none());
        // Gains average to 0 dB, so that levels stay those of the array as a whole.
        let mean_db = good.clone().map(|channel| channel.offset_db).sum::<f32>() / good.count().max(1) as f32;
        for (microphone, channel) in self.channels.iter().enumerate() {
            match channel.fault {
                Some(fault) => self.faults.push(ChannelFault { channel: channel.number, fault }),
                None => {
                    self.members.push(Member { microphone, gain: 10f32.powf((mean_db - channel.offset_db) / 20.0) })
                }
            }
        }
    }

    #[inline(always)]
    fn measure<S: Simd>(&mut self, simd: S, block: &Block) {
        let tiles = TILES.min(block.tiles);
        for (microphone, (channel, powers)) in self.channels.iter_mut().zip(self.powers.chunks_mut(TILES)).enumerate() {
            // The mean of the bins' logarithms, which wind and hum in a few bins hardly move.
            let mut logarithms = splat(simd, 0.0);
            for (tile, stored) in powers[..tiles].iter_mut().enumerate() {
                let mut power = splat(simd, TINY);
                for frame in 0..block.frames {
                    power += block.spectrum(frame, microphone)[tile].get(simd).power();
                }
                stored.set(power);
                logarithms += rough_db(power);
            }
            channel.level_db = logarithms.reduce_sum() / (tiles * LANES) as f32;
            channel.waveform = block.waveforms[microphone];
            channel.clipped_share = channel.waveform.clipped / (block.frames * block.hop) as f32;
        }
        for (own, channel) in self.channels.iter_mut().enumerate() {
            channel.coherence = 0.0;
            for &other in &channel.neighbours {
                let mut sum = splat(simd, 0.0);
                for tile in 0..tiles {
                    let mut cross = Complex::zero(simd);
                    for frame in 0..block.frames {
                        let (a, b) = (block.spectrum(frame, own)[tile], block.spectrum(frame, other)[tile]);
                        cross = cross + a.get(simd).conj_mul(b.get(simd));
                    }
                    let (a, b) = (self.powers[own * TILES + tile], self.powers[other * TILES + tile]);
                    sum += (cross * (a.get(simd).sqrt() * b.get(simd).sqrt()).recip()).power();
                }
                let above_chance = sum.reduce_sum() / (tiles * LANES) as f32 - 1.0 / block.frames as f32;
                channel.coherence = channel.coherence.max(above_chance);
            }
        }
    }
}

/// Decibels to within 0.15 dB, read off the bits of a float.
#[inline(always)]
fn rough_db<S: Simd>(power: f32x16<S>) -> f32x16<S> {
    const DB_PER_DOUBLING: f32 = 3.0103;
    let bits: f32x16<S> = power.to_bits().to_float();
    bits.mul_add(DB_PER_DOUBLING / (1 << 23) as f32, -126.95 * DB_PER_DOUBLING)
}
