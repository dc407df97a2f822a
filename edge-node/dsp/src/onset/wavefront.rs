//! The direction of a sound's first few milliseconds, before its echoes arrive.

use std::f32::consts::PI;
use std::f64::consts::TAU;
use std::sync::Arc;

use fearless_simd::{Level, dispatch, prelude::*};
use realfft::num_complex::{Complex32, Complex64};
use realfft::{RealFftPlanner, RealToComplex};
use tyto_common::array::MAX_MICROPHONES;
use tyto_common::report::Direction;

use super::tape::Tape;
use crate::geometry::{Geometry, Vector};
use crate::lanes::{Complex, ComplexLanes, LANES, TINY, splat};

/// The stretch looked at is so many times as long as the sound takes to rise, within these limits.
const RISES: f64 = 2.0;
const SPAN_S: (f64, f64) = (0.004, 0.024);
/// The stretch fades in over this time before the arrival.
const FADE_IN_S: f64 = 0.001;
/// The noise is that of so many stretches before the arrival.
const NOISE_STRETCHES: usize = 4;
/// A frequency counts from this many times the noise's power, and counts half at the second more.
const SNR: (f32, f32) = (2.5, 8.0);
const REFINEMENTS: usize = 3;
/// Less agreement between the microphones than this, from 0 for noise to 1 for one wave, gives no direction.
const MIN_COHERENCE: f64 = 0.4;

pub(super) struct Wavefront {
    geometry: Geometry,
    rate_hz: f64,
    grid: Vec<Vector>,
    /// By tile of the grid and microphone: the turn from one bin to the next that undoes a wave's lead.
    turns: Vec<ComplexLanes>,
    fft: Arc<dyn RealToComplex<f32>>,
    window: Vec<f32>,
    samples: Vec<f32>,
    bins: Vec<Complex32>,
    scratch: Vec<Complex32>,
    noise: Vec<f32>,
    /// One bin in `stride` is used, since a short stretch has no finer detail.
    stride: usize,
    /// By bin used and microphone, each bin scaled to the root of its weight.
    spectra: Vec<Complex32>,
}

impl Wavefront {
    pub(super) fn new(geometry: Geometry, rate_hz: u32) -> Self {
        let rate_hz = f64::from(rate_hz);
        let longest_s = SPAN_S.1 + FADE_IN_S + 2.0 * geometry.aperture_m() / geometry.wave_speed_mps;
        let size = ((longest_s * rate_hz) as usize + 2).next_power_of_two();
        let (grid, fft) = (geometry.grid().slownesses, RealFftPlanner::new().plan_fft_forward(size));
        let rad_per_m = TAU * rate_hz / size as f64 / geometry.wave_speed_mps;
        let turn = |tile: &[Vector], position_m: &Vector| {
            let mut turn = ComplexLanes::default();
            for (lane, slowness) in tile.iter().enumerate() {
                (turn.im.0[lane], turn.re.0[lane]) = ((-rad_per_m * slowness.dot(position_m)) as f32).sin_cos();
            }
            turn
        };
        let by_tile = grid.chunks(LANES).flat_map(|tile| geometry.positions_m.iter().map(move |at_m| turn(tile, at_m)));
        Self {
            turns: by_tile.collect(),
            window: Vec::with_capacity(size),
            samples: fft.make_input_vec(),
            bins: fft.make_output_vec(),
            scratch: fft.make_scratch_vec(),
            noise: vec![0.0; size / 2 + 1],
            stride: 1,
            spectra: Vec::with_capacity((size / 2 + 1) * geometry.positions_m.len()),
            geometry,
            rate_hz,
            grid,
            fft,
        }
    }

    /// The direction of a wave that reached microphone `lead` at `frame`, and how long before the array's centre that
    /// was. `working` gives a microphone's channel, unless it is at fault.
    pub(super) fn find(
        &mut self,
        level: Level,
        tape: &Tape,
        working: &impl Fn(usize) -> Option<usize>,
        (lead, frame): (usize, usize),
        rise_s: f64,
    ) -> Option<(Direction, f64)> {
        let (span_s, speed_mps) = ((RISES * rise_s).clamp(SPAN_S.0, SPAN_S.1), self.geometry.wave_speed_mps);
        let count = (0..self.geometry.positions_m.len()).filter_map(working).count() as f64;
        if count < self.geometry.span().trace().round() + 1.0 {
            return None;
        }
        let lead_s = |geometry: &Geometry, microphone: usize, slowness: &Vector| {
            geometry.positions_m[microphone].dot(slowness) / speed_mps
        };
        // At first the stretch must hold the wave wherever it comes from. Then each microphone's is cut to fit.
        self.analyse(tape, working, frame, (span_s, self.geometry.aperture_m() / speed_mps), &[0; MAX_MICROPHONES]);
        let mut slowness = dispatch!(level, simd => self.search(simd));
        let mut delays = [0; MAX_MICROPHONES];
        for (microphone, delay) in delays.iter_mut().enumerate().take(self.geometry.positions_m.len()) {
            let delay_s = lead_s(&self.geometry, lead, &slowness) - lead_s(&self.geometry, microphone, &slowness);
            *delay = (delay_s * self.rate_hz).round() as isize;
        }
        self.analyse(tape, working, frame, (span_s, 0.0), &delays);
        let (mut sigma, mut agreement) = (1.0, 0.0);
        for _ in 0..REFINEMENTS {
            (slowness, sigma, agreement) = self.refine(slowness, &delays)?;
        }
        let coherent = (agreement - 1.0) / (count - 1.0) > MIN_COHERENCE;
        coherent.then(|| (self.geometry.direction(slowness, sigma), lead_s(&self.geometry, lead, &slowness)))
    }

    /// The spectrum of the slope of one stretch, which keeps wind from leaking upwards.
    fn transform(&mut self, tape: &Tape, channel: usize, first: usize) {
        let length = self.window.len();
        tape.read(channel, first, &mut self.samples[..=length]);
        for (index, weight) in self.window.iter().enumerate() {
            self.samples[index] = (self.samples[index + 1] - self.samples[index]) * weight;
        }
        self.samples[length..].fill(0.0);
        self.fft
            .process_with_scratch(&mut self.samples, &mut self.bins, &mut self.scratch)
            .expect("the buffers were sized for this transform");
    }

    fn analyse(
        &mut self,
        tape: &Tape,
        working: &impl Fn(usize) -> Option<usize>,
        frame: usize,
        (span_s, margin_s): (f64, f64),
        delays: &[isize],
    ) {
        let frames = |seconds: f64| (seconds * self.rate_hz) as usize;
        let (fade_in, early, fade_out) = (frames(FADE_IN_S / 2.0), frames(FADE_IN_S + margin_s), frames(span_s / 2.0));
        let length = early + frames(span_s + margin_s);
        let fade = |index: usize, over: usize| 0.5 - 0.5 * (PI * (index as f32 / over as f32).min(1.0)).cos();
        self.window.clear();
        self.window.extend((0..length).map(|index| fade(index + 1, fade_in) * fade(length - index, fade_out)));
        self.stride = (self.samples.len() / length.next_power_of_two()).max(1);

        let (count, first) = (self.geometry.positions_m.len(), frame.saturating_sub(early));
        let (bin_hz, band_hz) =
            ((self.stride as f64) * self.rate_hz / self.samples.len() as f64, self.geometry.band_hz());
        let used = (band_hz.end() / bin_hz) as usize + 1;
        self.noise.fill(TINY);
        for (stretch, channel) in (1..=NOISE_STRETCHES).zip((0..count).filter_map(working).cycle()) {
            self.transform(tape, channel, first.saturating_sub(stretch * length));
            for (noise, bin) in self.noise.iter_mut().zip(self.bins.iter().step_by(self.stride)) {
                *noise += bin.norm_sqr() / NOISE_STRETCHES as f32;
            }
        }
        self.spectra.clear();
        self.spectra.resize(used * count, Complex32::ZERO);
        for (microphone, channel) in (0..count).filter_map(|microphone| Some((microphone, working(microphone)?))) {
            self.transform(tape, channel, first.saturating_add_signed(delays[microphone]));
            for (values, bin) in self.spectra.chunks_exact_mut(count).zip(self.bins.iter().step_by(self.stride)) {
                values[microphone] = *bin;
            }
        }
        for (bin, (values, noise)) in self.spectra.chunks_exact_mut(count).zip(&self.noise).enumerate() {
            let power = values.iter().map(Complex32::norm_sqr).sum::<f32>() + TINY;
            let excess = (power / count as f32 / noise - SNR.0).clamp(0.0, 1e6);
            let weight = if band_hz.contains(&(bin as f64 * bin_hz)) { excess / (excess + SNR.1) } else { 0.0 };
            values.iter_mut().for_each(|value| *value *= (weight / power).sqrt());
        }
    }

    /// The slowness of the grid whose beam has the most power.
    #[inline(always)]
    fn search<S: Simd>(&self, simd: S) -> Vector {
        let count = self.geometry.positions_m.len();
        let mut best = (-1.0, self.grid[0]);
        for (tile, turns) in self.grid.chunks(LANES).zip(self.turns.chunks_exact(count)) {
            let mut phases = [Complex::splat(simd, [1.0, 0.0]); MAX_MICROPHONES];
            let mut steps = phases;
            for (step, turn) in steps.iter_mut().zip(turns) {
                *step = turn.get(simd);
                for _ in 0..self.stride.ilog2() {
                    *step = *step * *step;
                }
            }
            let mut power = splat(simd, 0.0);
            for values in self.spectra.chunks_exact(count) {
                let mut beam = Complex::zero(simd);
                for ((phase, step), value) in phases.iter_mut().zip(&steps).zip(values) {
                    beam = beam + *phase * Complex::splat(simd, [value.re, value.im]);
                    *phase = *phase * *step;
                }
                power += beam.power();
            }
            for (&power, &slowness) in power.as_slice().iter().zip(tile) {
                if power > best.0 {
                    best = (power, slowness);
                }
            }
        }
        best.1
    }

    /// One Gauss-Newton step on the phases: the slowness, its error, and the beam's power over one microphone's.
    fn refine(&self, slowness: Vector, delays: &[isize]) -> Option<(Vector, f64, f64)> {
        let (geometry, count) = (&self.geometry, self.geometry.positions_m.len());
        let rad_per_s = TAU * self.stride as f64 * self.rate_hz / self.samples.len() as f64;
        let (mut phases, mut steps) = ([Complex64::ONE; MAX_MICROPHONES], [Complex64::ONE; MAX_MICROPHONES]);
        for ((step, position_m), &delay) in steps.iter_mut().zip(&geometry.positions_m).zip(delays) {
            let lead_s = position_m.dot(&slowness) / geometry.wave_speed_mps + delay as f64 / self.rate_hz;
            *step = Complex64::cis(-rad_per_s * lead_s);
        }
        let (mut slope, mut curvature, mut misfit, mut beams, mut total) = (Vector::zeros(), 0.0, 0.0, 0.0, 0.0);
        let mut pulls = [0.0; MAX_MICROPHONES];
        for (bin, values) in self.spectra.chunks_exact(count).enumerate() {
            let aligned =
                |index: usize| phases[index] * Complex64::new(values[index].re.into(), values[index].im.into());
            let mean = (0..count).map(aligned).sum::<Complex64>() / count as f64;
            let wavenumber = bin as f64 * rad_per_s / geometry.wave_speed_mps;
            for (index, position_m) in geometry.positions_m.iter().enumerate() {
                let pull = (aligned(index) * mean.conj()).im * wavenumber;
                slope += position_m * pull;
                misfit += pull * pull;
                pulls[index] += pull;
                total += f64::from(values[index].norm_sqr());
            }
            curvature += mean.norm_sqr() * wavenumber * wavenumber;
            beams += mean.norm_sqr() * (count * count) as f64;
            phases.iter_mut().zip(&steps[..count]).for_each(|(phase, step)| *phase *= step);
        }
        // Neighbouring bins share their noise where the stretch is shorter than the transform.
        let sharing = (self.samples.len() / self.stride) as f64 / f64::from(self.window.iter().sum::<f32>());
        let noise_m2 = sharing * misfit / (count - 1) as f64;
        // What is the same in every bin, such as a microphone out of place, shows as a delay that no direction explains.
        let spare = (count as f64 - 1.0 - geometry.span().trace()).max(1.0);
        let variance_m2 =
            noise_m2.max(pulls.iter().map(|pull| pull * pull).sum::<f64>() / spare) / (curvature * curvature);
        let sigma = (variance_m2 / count as f64).sqrt() / geometry.radius_m;
        sigma
            .is_finite()
            .then(|| (geometry.constrain(slowness + geometry.compliance() * slope / curvature), sigma, beams / total))
    }
}
