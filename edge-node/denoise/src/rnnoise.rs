//! RNNoise, at any rate and without its delay.

use nnnoiseless::DenoiseState;
use tyto_audio::{RateError, Resampler};

use crate::denoiser::Engine;

const RATE_HZ: u32 = 48_000;
const FRAME: usize = DenoiseState::FRAME_SIZE;
/// It works on the scale of 16-bit samples.
const FULL_SCALE: f32 = 32768.0;

pub(crate) struct RnNoise {
    state: Box<DenoiseState<'static>>,
    inward: Resampler,
    outward: Resampler,
    waiting: Vec<f32>,
    /// Its output is one frame late, so the first is dropped.
    is_primed: bool,
}

impl RnNoise {
    pub(crate) fn new(rate_hz: u32) -> Result<Self, RateError> {
        let (inward, outward) = (Resampler::new(rate_hz, RATE_HZ)?, Resampler::new(RATE_HZ, rate_hz)?);
        Ok(Self { state: DenoiseState::new(), inward, outward, waiting: Vec::new(), is_primed: false })
    }
}

impl Engine for RnNoise {
    fn push(&mut self, input: &[f32], output: &mut Vec<f32>) {
        self.inward.push(input, &mut self.waiting);
        let (frames, mut clean) = (self.waiting.as_chunks::<FRAME>().0, [0.0; FRAME]);
        for frame in frames {
            self.state.process_frame(&mut clean, &frame.map(|sample| sample * FULL_SCALE));
            if std::mem::replace(&mut self.is_primed, true) {
                self.outward.push(&clean.map(|sample| sample / FULL_SCALE), output);
            }
        }
        self.waiting.drain(..frames.len() * FRAME);
    }
}
