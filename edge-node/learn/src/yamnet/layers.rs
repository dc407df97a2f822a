//! YAMNet's layers. Maps are stored by time, frequency and channel.
//!
//! Nineteen twentieths of the arithmetic is in the 1x1 convolutions, which run on RTen's int8 matrix kernels with the
//! file's own int8 weights. Each point of their input is rounded on a scale of its own; all else is `f32`.

use fearless_simd::{f32x16, i32x16, prelude::*};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_tensor::NdTensorView;

use super::tflite::Weights;

const LANES: usize = 16;
/// Channels are worked on in pairs of vectors, and every layer has a whole number of pairs.
const PAIR: usize = 2 * LANES;
const TAPS: usize = 9;
const MOST_CHANNELS: usize = 1024;
/// The ceiling of ReLU6.
const CEILING: f32 = 6.0;

type Lanes = [f32; LANES];

/// The output of a layer.
#[derive(Default)]
pub(super) struct Map {
    pub frames: usize,
    pub bands: usize,
    pub channels: usize,
    /// Only grows, so that layers can share it.
    values: Vec<f32>,
}

/// The first `count` values of a buffer, which grows to hold them.
fn room<T: Copy + Default>(buffer: &mut Vec<T>, count: usize) -> &mut [T] {
    if buffer.len() < count {
        buffer.resize(count, T::default());
    }
    &mut buffer[..count]
}

impl Map {
    pub(super) fn reshape(&mut self, frames: usize, bands: usize, channels: usize) -> &mut [f32] {
        (self.frames, self.bands, self.channels) = (frames, bands, channels);
        room(&mut self.values, frames * bands * channels)
    }

    pub(super) fn values(&self) -> &[f32] {
        &self.values[..self.frames * self.bands * self.channels]
    }

    /// The 3x3 points that an output point reads, with zeros beyond the edges. A stride of 2 pads only the far edges.
    #[inline(always)]
    fn around(&self, frame: usize, band: usize, stride: usize) -> [&[f32]; TAPS] {
        static ZEROS: [f32; MOST_CHANNELS] = [0.0; MOST_CHANNELS];
        let mut points = [&ZEROS[..self.channels]; TAPS];
        for (tap, point) in points.iter_mut().enumerate() {
            let frame = (frame * stride + tap / 3).wrapping_sub(2 - stride);
            let band = (band * stride + tap % 3).wrapping_sub(2 - stride);
            if frame < self.frames && band < self.bands {
                *point = &self.values[(frame * self.bands + band) * self.channels..][..self.channels];
            }
        }
        points
    }
}

/// Points rounded to bytes, ready for a [`Pointwise`] layer.
#[derive(Default)]
pub(super) struct Rounded {
    bytes: Vec<u8>,
    /// By point: what one step of a byte is worth.
    steps: Vec<f32>,
    sums: Vec<i32>,
    point: Vec<f32>,
}

impl Rounded {
    /// Adds a point whose values lie from 0 to `peak`.
    #[inline(always)]
    fn push<S: Simd>(&mut self, simd: S, channels: usize, peak: f32, top_byte: f32) {
        let (start, gain) = (self.steps.len() * channels, top_byte / peak.max(1e-6));
        let bytes = &mut room(&mut self.bytes, start + channels)[start..];
        for (bytes, values) in bytes.as_chunks_mut::<PAIR>().0.iter_mut().zip(self.point.as_chunks::<PAIR>().0) {
            let low: i32x16<S> = f32x16::from_slice(simd, &values[..LANES]).mul_add(gain, 0.5).to_int();
            let high: i32x16<S> = f32x16::from_slice(simd, &values[LANES..]).mul_add(gain, 0.5).to_int();
            let (low, high) = low.relaxed_narrow(high).cast_unsigned().split();
            low.relaxed_narrow(high).store_array(bytes);
        }
        self.steps.push(gain.recip());
    }

    /// Holds just this one point.
    #[inline(always)]
    pub(super) fn set<S: Simd>(&mut self, simd: S, point: &[f32], next: &Pointwise) {
        self.steps.clear();
        room(&mut self.point, point.len()).copy_from_slice(point);
        self.push(simd, point.len(), point.iter().copied().fold(0.0, f32::max), next.top_byte);
    }
}

/// A 3x3 convolution in which each output channel reads one input channel, and then ReLU6.
pub(super) struct Spatial {
    stride: usize,
    /// For each vector of channels: the taps, and then the biases.
    weights: Vec<[Lanes; TAPS + 1]>,
}

impl Spatial {
    /// `place` finds a stored weight from its channel and tap.
    pub(super) fn new(stride: usize, weights: &Weights, place: impl Fn(usize, usize) -> usize) -> Self {
        let value = |channel: usize, tap| match tap {
            TAPS => weights.biases[channel],
            _ => f32::from(weights.values[place(channel, tap)]) * weights.scales[channel],
        };
        let vector = |first| std::array::from_fn(|tap| std::array::from_fn(|lane| value(first + lane, tap)));
        Self { stride, weights: (0..weights.biases.len()).step_by(LANES).map(vector).collect() }
    }

    /// Runs on a map of one channel, which every output channel reads.
    #[inline(always)]
    pub(super) fn spread<S: Simd>(&self, simd: S, input: &Map, output: &mut Map) {
        let (frames, bands, vectors) = (input.frames / self.stride, input.bands / self.stride, self.weights.len());
        let mut outputs = output.reshape(frames, bands, vectors * LANES).as_chunks_mut().0.iter_mut();
        for frame in 0..frames {
            for band in 0..bands {
                let around = input.around(frame, band, self.stride);
                for (weights, output) in self.weights.iter().zip(&mut outputs) {
                    let mut sum = f32x16::load_array_ref(simd, &weights[TAPS]);
                    for tap in 0..TAPS {
                        sum = f32x16::load_array_ref(simd, &weights[tap]).mul_add(around[tap][0], sum);
                    }
                    sum.max(0.0).min(CEILING).store_array(output);
                }
            }
        }
    }

    /// Runs on each channel of `map`, then runs `next`, whose output replaces the map.
    #[inline(always)]
    pub(super) fn separable<S: Simd>(&self, simd: S, next: &Pointwise, map: &mut Map, rounded: &mut Rounded) {
        let (frames, bands, channels) = (map.frames / self.stride, map.bands / self.stride, map.channels);
        rounded.steps.clear();
        for frame in 0..frames {
            for band in 0..bands {
                let (around, mut peak) = (map.around(frame, band, self.stride), f32x16::splat(simd, 0.0));
                let outputs = room(&mut rounded.point, channels).as_chunks_mut().0;
                for (vector, (weights, output)) in self.weights.iter().zip(outputs).enumerate() {
                    let mut sum = f32x16::load_array_ref(simd, &weights[TAPS]);
                    for tap in 0..TAPS {
                        let input = f32x16::load_array_ref(simd, &around[tap].as_chunks().0[vector]);
                        sum = f32x16::load_array_ref(simd, &weights[tap]).mul_add(input, sum);
                    }
                    sum = sum.max(0.0).min(CEILING);
                    peak = peak.max(sum);
                    sum.store_array(output);
                }
                rounded.push(simd, channels, peak.reduce_max(), next.top_byte);
            }
        }
        next.run(rounded, 0.0, CEILING, map.reshape(frames, bands, next.biases.len()));
    }
}

/// A 1x1 convolution, or a dense layer.
pub(super) struct Pointwise {
    inputs: usize,
    weights: PackedBMatrix<i8>,
    scales: Vec<f32>,
    biases: Vec<f32>,
    /// The byte that a point's peak is rounded to.
    top_byte: f32,
}

thread_local! {
    /// The best kernel for this processor. It cannot be handed between threads.
    static KERNEL: GemmExecutor<u8, i8, i32> = GemmExecutor::new();
}

impl Pointwise {
    pub(super) fn new(Weights { values, scales, biases }: Weights) -> Self {
        let inputs = values.len() / biases.len();
        let stored = NdTensorView::from_data([biases.len(), inputs], &values[..]);
        let weights = KERNEL.with(|kernel| kernel.prepack_b(stored.transposed()));
        // Without VNNI, x86 adds two products in 16 bits, which only inputs of seven bits cannot overflow.
        let top_byte = if KERNEL.with(GemmExecutor::may_saturate) { 127.0 } else { 255.0 };
        Self { inputs, weights, scales, biases, top_byte }
    }

    #[inline(always)]
    pub(super) fn run(&self, input: &mut Rounded, low: f32, high: f32, output: &mut [f32]) {
        let (points, channels) = (input.steps.len(), self.biases.len());
        let bytes = NdTensorView::from_data([points, self.inputs], &input.bytes[..points * self.inputs]);
        let sums = room(&mut input.sums, points * channels);
        let (points, weights) = (GemmInputA::Unpacked(bytes), GemmInputB::Packed(&self.weights));
        KERNEL.with(|kernel| kernel.gemm(sums, points, weights, GemmOptions::default())).expect("the shapes agree");
        for ((output, sums), step) in
            output.chunks_exact_mut(channels).zip(sums.chunks_exact(channels)).zip(&input.steps)
        {
            for (((output, &sum), scale), bias) in output.iter_mut().zip(sums).zip(&self.scales).zip(&self.biases) {
                *output = (sum as f32 * (scale * step) + bias).clamp(low, high);
            }
        }
    }
}
