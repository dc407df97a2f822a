//! The delays of one call between recordings, by weighted cross-correlation in the call's band.
//!
//! An echo at the reference node gives a peak as good as the true one. But echoes differ from node to node, so the
//! nodes that match best serve as references too, and the peak on which they agree stands.

use std::f64::consts::{PI, TAU};
use std::ops::Range;

use realfft::RealFftPlanner;
use realfft::num_complex::{Complex32, Complex64};
use rustfft::FftPlanner;
use tyto_common::time::Time;

use super::recording::{Profile, Take};
use crate::lanes::TINY;

/// A stretch fades in and out over this time.
const FADE_S: f64 = 0.01;
/// A peak's prominence is its power over that of the correlation within half the call's length, or at least this.
const AROUND_S: f64 = 0.1;
/// Noise alone reaches a prominence of about this.
pub(super) const NOISE_PROMINENCE: f32 = 12.0;
/// A call that none of this many of the loudest nodes holds is given up.
const TRIES: usize = 3;
/// How many more nodes serve as references, and how far they may move a delay.
const WITNESSES: usize = 3;
const ECHO_S: f64 = 0.025;
/// A rival peak's odds are its share of the highest's power, to this power.
const RIVAL_POWER: i32 = 4;

/// How much later than the reference a node hears a call.
#[derive(Clone, Copy)]
pub(super) struct Delay {
    pub seconds: f64,
    pub sigma_s: f64,
}

/// The frequencies and the lags on which all the nodes are compared.
struct Grid {
    /// The transform's length. It is a whole number, so that bins line up between any two sample rates.
    seconds: usize,
    bins: Range<usize>,
    /// The band alone, shifted down to zero, gives the correlation's envelope at this many lags.
    lags: usize,
}

impl Grid {
    fn step_s(&self) -> f64 {
        self.seconds as f64 / self.lags as f64
    }

    fn steps(&self, seconds: f64) -> usize {
        (seconds / self.step_s()).ceil() as usize
    }
}

/// A node whose audio holds the call.
struct Match {
    index: usize,
    spectrum: Vec<Complex32>,
    /// Of the highest peak against the reference, counted from the most negative.
    lag: usize,
    prominence: f32,
    /// The envelope's power near that lag, summed over the references.
    powers: Vec<f32>,
}

pub(super) struct Matcher {
    real: RealFftPlanner<f32>,
    complex: FftPlanner<f32>,
}

impl Default for Matcher {
    fn default() -> Self {
        Self { real: RealFftPlanner::new(), complex: FftPlanner::new() }
    }
}

fn shifted(span: &Range<Time>, start_s: f64, end_s: f64) -> Range<Time> {
    span.start.plus_seconds(start_s)..span.end.plus_seconds(end_s)
}

fn peaks(powers: &[f32]) -> impl Iterator<Item = usize> {
    (1..powers.len() - 1).filter(|&lag| powers[lag] > powers[lag - 1] && powers[lag] >= powers[lag + 1])
}

fn highest(powers: &[f32]) -> Option<usize> {
    peaks(powers).max_by(|&a, &b| powers[a].total_cmp(&powers[b]))
}

fn around(powers: &[f32], lag: usize, reach: usize) -> &[f32] {
    &powers[lag.saturating_sub(reach)..powers.len().min(lag + reach + 1)]
}

/// The highest peak's lag, to a part of a step, and the spread that its rivals give it.
fn settle(powers: &[f32]) -> Option<(f64, f64)> {
    let lag = highest(powers)?;
    let odds = |rival: usize| f64::from(powers[rival] / powers[lag]).powi(RIVAL_POWER);
    let variance = peaks(powers).map(|rival| odds(rival) * (rival.abs_diff(lag) as f64).powi(2)).sum::<f64>()
        / peaks(powers).map(odds).sum::<f64>();
    let [before, at, after] = [lag - 1, lag, lag + 1].map(|lag| f64::from(powers[lag]).sqrt());
    Some((lag as f64 + 0.5 * (before - after) / (before - 2.0 * at + after), variance.sqrt()))
}

impl Matcher {
    /// For each take, the delay of the call that the first holds within `span`, if it is found there.
    pub(super) fn delays(
        &mut self,
        takes: &[&Take],
        span: &Range<Time>,
        profile: &Profile,
        max_delay_s: f64,
        min_prominence: f32,
    ) -> Vec<Option<Delay>> {
        let length_s = span.end.seconds_since(span.start);
        let seconds = (length_s + 2.0 * (max_delay_s + 2.0 * ECHO_S)).ceil() as usize;
        let [low, high] = [profile.band_hz.start, profile.band_hz.end].map(|hz| (hz * seconds as f64) as usize);
        let bins = low..high.max(low);
        let grid = Grid { seconds, lags: (2 * bins.len()).next_power_of_two(), bins };
        let gain = |bin: usize| profile.gains.get((bin as f64 / seconds as f64 / takes[0].band_width_hz()) as usize);
        let weights: Vec<f32> = grid.bins.clone().map(|bin| gain(bin).map_or(0.0, |gain| gain * gain)).collect();
        let template = self.template(takes[0], span, &grid, &weights);
        let (width_hz, zero, echo) = (width_hz(&template, &grid), grid.lags / 2, grid.steps(ECHO_S));
        let (mut delays, reach) = (vec![None; takes.len()], grid.steps(max_delay_s) + 1);
        // A band too narrow to time anything has too few lags to search, and an empty one has no width at all.
        if width_hz.is_nan() || reach + echo >= zero {
            return delays;
        }

        let mut matches = Vec::new();
        for (index, take) in takes.iter().enumerate().skip(1) {
            if index > TRIES && matches.is_empty() {
                break;
            }

            let spectrum = self.spectrum(take, &shifted(span, -max_delay_s, max_delay_s), span.start, &grid);
            let powers = self.envelope(&template, &spectrum, &grid);
            let Some(lag) = highest(around(&powers, zero, reach)).map(|lag| lag + zero - reach) else { continue };
            let near = around(&powers, lag, grid.steps((length_s * 0.5).max(AROUND_S)));
            let prominence = powers[lag] * near.len() as f32 / near.iter().sum::<f32>();
            if prominence > min_prominence {
                matches.push(Match { index, spectrum, lag, prominence, powers: around(&powers, lag, echo).to_vec() });
            }
        }
        matches.sort_by(|a, b| b.prominence.total_cmp(&a.prominence));
        let delay = |found: &Match| {
            let (lag, spread) = settle(&found.powers)?;
            let noise_s = f64::from(1.0 + 3.0 * NOISE_PROMINENCE / found.prominence) / (TAU * width_hz);
            let seconds = (lag + (found.lag - echo) as f64 - zero as f64) * grid.step_s();
            Some(Delay { seconds, sigma_s: noise_s.hypot(spread * grid.step_s()) })
        };
        for witness in 0..matches.len().min(WITNESSES) {
            let Some(Delay { seconds, .. }) = delay(&matches[witness]) else { continue };
            let template =
                self.template(takes[matches[witness].index], &shifted(span, seconds, seconds), &grid, &weights);
            for (_, found) in matches.iter_mut().enumerate().filter(|(other, _)| *other != witness) {
                let powers = self.envelope(&template, &found.spectrum, &grid);
                found.powers.iter_mut().zip(around(&powers, found.lag, echo)).for_each(|(sum, power)| *sum += power);
            }
        }
        delays[0] = Some(Delay { seconds: 0.0, sigma_s: 1.0 / (TAU * width_hz) });
        for found in &matches {
            delays[found.index] = delay(found);
        }
        delays
    }

    /// A call's spectrum, conjugated and weighted.
    fn template(&mut self, take: &Take, span: &Range<Time>, grid: &Grid, weights: &[f32]) -> Vec<Complex32> {
        let bins = self.spectrum(take, span, span.start, grid);
        bins.iter().zip(weights).map(|(value, weight)| value.conj() * weight).collect()
    }

    /// The power of the correlation's envelope over its mean, from the most negative lag on.
    fn envelope(&mut self, template: &[Complex32], spectrum: &[Complex32], grid: &Grid) -> Vec<f32> {
        let mut cross: Vec<_> = template.iter().zip(spectrum).map(|(a, b)| a * b).collect();
        let scale = 1.0 / (cross.iter().map(Complex32::norm_sqr).sum::<f32>() + TINY);
        cross.resize(grid.lags, Complex32::ZERO);
        self.complex.plan_fft_inverse(grid.lags).process(&mut cross);
        let (later, earlier) = cross.split_at(grid.lags / 2);
        earlier.iter().chain(later).map(|value| value.norm_sqr() * scale).collect()
    }

    /// The grid's bins of a span, with phases as of `origin`.
    ///
    /// Each is divided by its magnitude to the power 3/4. At 1 all would count alike, which best tells a call from its
    /// echoes; a little less keeps the bins that hold only noise down.
    fn spectrum(&mut self, take: &Take, span: &Range<Time>, origin: Time, grid: &Grid) -> Vec<Complex32> {
        let fft = self.real.plan_fft_forward(grid.seconds * take.rate_hz as usize);
        let (mut input, mut output) = (fft.make_input_vec(), fft.make_output_vec());
        let first = take.sample_at(span.start);
        let length = take.sample_at(span.end).saturating_sub(first).min(input.len());
        input[..length].copy_from_slice(&take.samples[first..][..length]);
        let fade = ((FADE_S * f64::from(take.rate_hz)) as usize).min(length / 2);
        for index in 0..fade {
            let weight = (0.5 - 0.5 * (PI * index as f64 / fade as f64).cos()) as f32;
            input[index] *= weight;
            input[length - 1 - index] *= weight;
        }
        fft.process(&mut input, &mut output).expect("the transform made the buffers");
        output.resize(output.len().max(grid.bins.end), Complex32::ZERO);
        let mut bins = output[grid.bins.clone()].to_vec();
        for value in &mut bins {
            let root = (value.norm_sqr() + TINY).sqrt().sqrt();
            *value /= root * root.sqrt();
        }
        let rad_per_bin = -TAU * take.time_of(first).seconds_since(origin) / grid.seconds as f64;
        let (mut phase, step) = (Complex64::cis(rad_per_bin * grid.bins.start as f64), Complex64::cis(rad_per_bin));
        for value in &mut bins {
            *value *= Complex32::new(phase.re as f32, phase.im as f32);
            phase *= step;
        }
        bins
    }
}

/// The standard deviation of a template's frequencies, which sets how well it can time anything.
fn width_hz(template: &[Complex32], grid: &Grid) -> f64 {
    let [total, first, second] = (0..).zip(template).fold([0.0; 3], |[total, first, second], (bin, value)| {
        let (weight, bin) = (f64::from(value.norm_sqr().sqrt()), f64::from(bin));
        [total + weight, first + weight * bin, second + weight * bin * bin]
    });
    ((second / total - (first / total).powi(2)).abs().sqrt() + 1.0) / grid.seconds as f64
}
