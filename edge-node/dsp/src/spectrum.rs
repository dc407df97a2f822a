//! Cuts audio into overlapping frames and keeps their spectra until the next report.

use std::f32::consts::TAU;
use std::sync::Arc;

use fearless_simd::{Level, dispatch, f32x16, prelude::*};
use realfft::num_complex::Complex32;
use realfft::{RealFftPlanner, RealToComplex};
use tyto_common::array::{Array, MAX_SAMPLE};

use crate::health::is_flat;
use crate::lanes::{ComplexLanes, LANES, splat};
use crate::settings::Format;

/// The time from one frame to the next. A frame is two hops long: short enough that one voice fills a bin.
const HOP_S: f64 = 0.016;
/// Little is heard above this outdoors, and leaving it out makes the search cost the same at every rate.
const TOP_HZ: f64 = 8000.0;
/// The most frames in a block: a report period of the shortest hops, and one to spare.
pub(crate) const MAX_FRAMES: usize = 16;

/// A flat peak is clipping only in a hop that swings at least this far. Quiet audio repeats its values by chance.
const LEAST_CLIPPED_SWING: f32 = 0.02;

/// The number of samples nearest to 16 ms that fills whole vectors and has a quick transform.
pub fn hop_samples(rate_hz: u32) -> usize {
    let ideal = (HOP_S * f64::from(rate_hz)).round() as usize;
    let sizes = (4..=12).flat_map(|twos| [1, 3, 5, 9, 15, 25, 27, 45].map(|odd| odd << twos));
    sizes.min_by_key(|size: &usize| size.abs_diff(ideal)).unwrap_or(ideal)
}

/// What one microphone's samples showed since the last report.
#[derive(Clone, Copy, Default)]
pub(crate) struct Waveform {
    /// Whether they changed at all.
    pub has_signal: bool,
    /// How many sat flat on the peak of their hop.
    pub clipped: f32,
    /// The most from trough to peak in a hop.
    pub swing: f32,
}

/// The spectra of the frames since the last report. Bin powers add up to the frame's mean square.
pub(crate) struct Block {
    /// By frame, microphone and tile.
    spectra: Vec<ComplexLanes>,
    /// By microphone.
    pub waveforms: Vec<Waveform>,
    pub frames: usize,
    pub microphones: usize,
    pub tiles: usize,
    pub bin_hz: f64,
    pub hop: usize,
    pub hop_s: f64,
}

impl Block {
    /// An empty block for other microphones and bins, at the same sample rate.
    pub(crate) fn resized(&self, microphones: usize, tiles: usize) -> Self {
        let spectra = vec![ComplexLanes::default(); MAX_FRAMES * microphones * tiles];
        Self { spectra, waveforms: vec![Waveform::default(); microphones], frames: 0, microphones, tiles, ..*self }
    }

    #[inline(always)]
    pub(crate) fn spectrum_mut(&mut self, frame: usize, microphone: usize) -> &mut [ComplexLanes] {
        &mut self.spectra[(frame * self.microphones + microphone) * self.tiles..][..self.tiles]
    }

    pub(crate) fn clear(&mut self) {
        self.frames = 0;
        self.waveforms.fill(Waveform::default());
    }

    /// One microphone's tiles in one frame, from 0 Hz up.
    #[inline(always)]
    pub(crate) fn spectrum(&self, frame: usize, microphone: usize) -> &[ComplexLanes] {
        &self.spectra[(frame * self.microphones + microphone) * self.tiles..][..self.tiles]
    }
}

/// The short-time Fourier transform of an array's channels.
pub(crate) struct Analyser {
    level: Level,
    channels: usize,
    /// Each microphone's place in an interleaved frame.
    offsets: Vec<usize>,
    hop: usize,
    /// For each microphone, the last hop and then the one being filled.
    samples: Vec<f32>,
    filled: usize,
    /// Whether the last hop holds audio. A frame that began with made-up silence would look like an onset.
    primed: bool,
    window: Vec<f32>,
    fft: Arc<dyn RealToComplex<f32>>,
    windowed: Vec<f32>,
    bins: Vec<Complex32>,
    scratch: Vec<Complex32>,
    pub block: Block,
}

impl Analyser {
    pub(crate) fn new(array: &Array, format: Format) -> Self {
        let (hop, rate_hz) = (hop_samples(format.rate_hz), f64::from(format.rate_hz));
        let (size, microphones) = (2 * hop, array.microphones().len());
        let bin_hz = rate_hz / size as f64;
        let tiles = ((TOP_HZ / bin_hz) as usize).min(hop).div_ceil(LANES);
        let fft = RealFftPlanner::new().plan_fft_forward(size);
        // A Hann window, whose mean square is 3/8. It keeps a DC offset within the two lowest bins.
        let scale = (2.0 / 0.375f32).sqrt() / size as f32;
        let window = (0..size).map(|n| scale * (0.5 - 0.5 * (TAU * n as f32 / size as f32).cos())).collect();
        let spectra = vec![ComplexLanes::default(); MAX_FRAMES * microphones * tiles];
        Self {
            level: Level::new(),
            channels: format.channels,
            offsets: array.microphones().iter().map(|microphone| microphone.channel - 1).collect(),
            hop,
            samples: vec![0.0; microphones * size],
            filled: 0,
            primed: false,
            window,
            windowed: vec![0.0; size],
            bins: vec![Complex32::ZERO; (hop + 1).max(tiles * LANES)],
            scratch: fft.make_scratch_vec(),
            fft,
            block: Block {
                spectra,
                waveforms: vec![Waveform::default(); microphones],
                hop,
                frames: 0,
                microphones,
                tiles,
                bin_hz,
                hop_s: hop as f64 / rate_hz,
            },
        }
    }

    /// How many more frames of audio complete the hop.
    pub(crate) fn wanted(&self) -> usize {
        self.hop - self.filled
    }

    /// Takes at most [`Self::wanted`] interleaved frames, and says whether they completed a hop.
    pub(crate) fn take(&mut self, interleaved: &[f32]) -> bool {
        let count = interleaved.len() / self.channels;
        for (samples, &offset) in self.samples.chunks_exact_mut(2 * self.hop).zip(&self.offsets) {
            let new = &mut samples[self.hop + self.filled..][..count];
            for (sample, frame) in new.iter_mut().zip(interleaved.chunks_exact(self.channels)) {
                *sample = frame[offset];
            }
        }
        self.filled += count;
        let complete = self.filled == self.hop;
        if complete {
            dispatch!(self.level, simd => self.end_hop(simd));
        }
        complete
    }

    /// Forgets the audio so far, which what comes next does not continue.
    pub(crate) fn restart(&mut self) {
        (self.filled, self.primed) = (0, false);
        self.block.clear();
    }

    #[inline(always)]
    fn end_hop<S: Simd>(&mut self, simd: S) {
        let block = &mut self.block;
        let keep = self.primed && block.frames < MAX_FRAMES;
        for (microphone, samples) in self.samples.chunks_exact_mut(2 * self.hop).enumerate() {
            clean(simd, &mut samples[self.hop - 1..], &mut block.waveforms[microphone]);
            if keep {
                for ((windowed, sample), weight) in self.windowed.iter_mut().zip(&*samples).zip(&self.window) {
                    *windowed = sample * weight;
                }
                self.fft
                    .process_with_scratch(&mut self.windowed, &mut self.bins[..=self.hop], &mut self.scratch)
                    .expect("the buffers were sized for this transform");
                let first = (block.frames * block.microphones + microphone) * block.tiles;
                for (tile, bins) in block.spectra[first..][..block.tiles].iter_mut().zip(self.bins.as_chunks().0) {
                    split(simd, bins, tile);
                }
            }
            samples.copy_within(self.hop.., 0);
        }
        block.frames += usize::from(keep);
        (self.filled, self.primed) = (0, true);
    }
}

/// Zeroes the samples of a hop that are not audio, and notes what they show. `samples` starts one before the hop.
#[inline(always)]
fn clean<S: Simd>(simd: S, samples: &mut [f32], waveform: &mut Waveform) {
    let (zero, one) = (splat(simd, 0.0), splat(simd, 1.0));
    let (mut low, mut high) = (splat(simd, MAX_SAMPLE), splat(simd, -MAX_SAMPLE));
    for chunk in samples[1..].as_chunks_mut().0 {
        let raw = f32x16::load_array_ref(simd, chunk);
        let sample = raw.abs().simd_le(MAX_SAMPLE).select(raw, zero);
        sample.store_array(chunk);
        (low, high) = (low.min(sample), high.max(sample));
    }
    let (low, high, mut flat) = (low.reduce_min(), high.reduce_max(), zero);
    if high - low >= LEAST_CLIPPED_SWING {
        for (before, chunk) in samples.as_chunks().0.iter().zip(samples[1..].as_chunks().0) {
            let sample = f32x16::load_array_ref(simd, chunk);
            let at_peak = sample.simd_eq(high) | sample.simd_eq(low);
            flat += (at_peak & sample.simd_eq(f32x16::load_array_ref(simd, before))).select(one, zero);
        }
    }
    waveform.has_signal |= !is_flat(&samples[1..], 1, [1]);
    waveform.clipped += flat.reduce_sum();
    waveform.swing = waveform.swing.max(high - low);
}

#[inline(always)]
fn split<S: Simd>(_: S, bins: &[Complex32; LANES], tile: &mut ComplexLanes) {
    for (lane, bin) in bins.iter().enumerate() {
        (tile.re.0[lane], tile.im.0[lane]) = (bin.re, bin.im);
    }
}
