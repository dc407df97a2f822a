//! Changes the sample rate of one channel, as it streams.

use std::ops::RangeInclusive;

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler as _};

/// The transforms may be as long as two seconds of audio, so the rates are bounded.
const RATE_RANGE_HZ: RangeInclusive<u32> = 1000..=768_000;
/// The filter's length at the lower rate. It passes 96% of the band.
const FILTER_SAMPLES: usize = 512;

/// A sample rate that cannot be converted.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a sample rate of {0} Hz is outside {low} to {high}", low = RATE_RANGE_HZ.start(), high = RATE_RANGE_HZ.end())]
pub struct RateError(pub u32);

impl RateError {
    /// Refuses a rate that no recording has.
    pub fn check(rate_hz: u32) -> Result<(), Self> {
        if RATE_RANGE_HZ.contains(&rate_hz) { Ok(()) } else { Err(Self(rate_hz)) }
    }
}

/// Converts a stream to another rate. The output is aligned with the input and lasts as long.
pub struct Resampler {
    /// Absent if the rates are equal.
    filter: Option<Fft<f32>>,
    waiting: Vec<f32>,
    /// Output samples still to be dropped, which are the filter's delay.
    early: usize,
    rates_hz: [u64; 2],
    taken: u64,
    given: u64,
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl Resampler {
    /// With equal rates, it copies.
    pub fn new(from_hz: u32, to_hz: u32) -> Result<Self, RateError> {
        RateError::check(from_hz).and(RateError::check(to_hz))?;
        let (from, to) = (from_hz as usize, to_hz as usize);
        let filter = (from != to).then(|| {
            // An even number of the rates' common periods makes the delay a whole number of samples.
            let divisor = greatest_common_divisor(from, to);
            let periods = FILTER_SAMPLES.div_ceil(from.min(to) / divisor).next_multiple_of(2);
            Fft::new(from, to, periods * from / divisor, 1, FixedSync::Both).expect("no rate or size is zero")
        });
        let early = filter.as_ref().map_or(0, Fft::output_delay);
        Ok(Self { filter, waiting: Vec::new(), early, rates_hz: [from_hz.into(), to_hz.into()], taken: 0, given: 0 })
    }

    /// Takes any number of samples, and appends those that are ready to `output`.
    pub fn push(&mut self, input: &[f32], output: &mut Vec<f32>) {
        self.taken += input.len() as u64;
        self.convert(input, output);
    }

    /// Appends the rest. In all there are the input's samples times the ratio of the rates, rounded up.
    pub fn finish(&mut self, output: &mut Vec<f32>) {
        let Some(chunk) = self.filter.as_ref().map(Fft::input_frames_next) else { return };
        let due = (self.taken * self.rates_hz[1]).div_ceil(self.rates_hz[0]);
        while self.given < due {
            self.convert(&vec![0.0; chunk], output);
        }
        output.truncate(output.len() - (self.given - due) as usize);
        self.given = due;
    }

    /// Converts a whole clip.
    pub fn whole(mut self, input: &[f32]) -> Vec<f32> {
        let mut output = Vec::new();
        self.push(input, &mut output);
        self.finish(&mut output);
        output
    }

    fn convert(&mut self, input: &[f32], output: &mut Vec<f32>) {
        let Some(filter) = &mut self.filter else { return output.extend_from_slice(input) };
        let (chunk, made, start) = (filter.input_frames_next(), filter.output_frames_next(), output.len());
        self.waiting.extend_from_slice(input);
        output.resize(start + self.waiting.len() / chunk * made, 0.0);
        for (from, to) in self.waiting.chunks_exact(chunk).zip(output[start..].chunks_exact_mut(made)) {
            let from = InterleavedSlice::new(from, 1, chunk).expect("it holds a chunk");
            let mut to = InterleavedSlice::new_mut(to, 1, made).expect("it holds a chunk");
            filter.process_into_buffer(&from, &mut to, None).expect("the chunks have the sizes that it asked for");
        }
        self.waiting.drain(..self.waiting.len() / chunk * chunk);
        let dropped = self.early.min(output.len() - start);
        output.drain(start..start + dropped);
        self.early -= dropped;
        self.given += (output.len() - start) as u64;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn tone(rate_hz: u32, count: usize) -> Vec<f32> {
        (0..count).map(|n| (std::f64::consts::TAU * 1234.0 * n as f64 / f64::from(rate_hz)).sin() as f32).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        #[test]
        fn keeps_time_and_length(
            rates_hz in prop::array::uniform2(prop::sample::select(vec![8000, 11_025, 16_000, 44_100, 48_000])),
            count in 0usize..20_000,
            piece in 1usize..5000,
        ) {
            let [from_hz, to_hz] = rates_hz;
            let (mut resampler, mut output) = (Resampler::new(from_hz, to_hz).unwrap(), Vec::new());
            tone(from_hz, count).chunks(piece).for_each(|piece| resampler.push(piece, &mut output));
            resampler.finish(&mut output);
            prop_assert_eq!(output.len(), (count * to_hz as usize).div_ceil(from_hz as usize));
            let (expected, edge) = (tone(to_hz, output.len()), to_hz as usize / 20);
            for index in edge..output.len().saturating_sub(edge) {
                prop_assert!((output[index] - expected[index]).abs() < 1e-3);
            }
        }
    }

    #[test]
    fn refuses_absurd_rates() {
        assert_eq!(Resampler::new(16_000, u32::MAX).err(), Some(RateError(u32::MAX)));
    }
}
