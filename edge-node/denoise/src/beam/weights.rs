//! A beam's weights, for sixteen bins at a time.
//!
//! Both kinds of beam are `w = C⁻¹a / (aᴴC⁻¹a)`, where `a` is the wave from their own direction and `C` the covariance
//! of what is to be rejected. `C` always holds the waves to be nulled and some uncorrelated noise, which bounds how
//! much wind and hiss a null may let in. For MVDR it also holds what was lately heard from elsewhere.

use fearless_simd::{f32x16, prelude::*};
use realfft::num_complex::Complex32;
use tyto_dsp::lanes::{Complex, ComplexLanes, LANES, Lanes, TINY, splat};

use super::BeamKind;

/// The share of the covariance that each frame renews, for a memory of about a second.
const RATE: f32 = 0.03;
/// The powers of the uncorrelated noise and of each nulled wave, where the usual power at a microphone is 1.
const LOADING: f32 = 0.01;
const NULL_POWER: f32 = 100.0;
/// The share of the output's scale that each frame renews.
const FIT_RATE: f32 = 0.1;
/// A cell is the beam's own only if its wave explains this share of it.
const LEAST_FIT: f32 = 0.6;
/// The microphones' gains are balanced over this many frames, and by at most this factor.
const BALANCE_FRAMES: f32 = 300.0;
const MAX_GAIN: f32 = 2.0;

/// What the beams share. Rows of complex values go by tile and microphone.
pub(super) struct Scene {
    microphones: usize,
    /// The frame's spectra.
    pub cells: Vec<ComplexLanes>,
    /// The wave from each null.
    pub nulls: Vec<Vec<ComplexLanes>>,
    /// By tile: the frame's power, summed over the microphones, and its running mean.
    power: Vec<Lanes>,
    usual_power: Vec<Lanes>,
    /// How many microphones are in use, and at least one.
    pub used: f32,
    /// By microphone: what its spectrum is multiplied by, and its share of each bin's power, summed over the tiles.
    pub gains: Vec<f32>,
    shares: Vec<Lanes>,
    balanced_frames: f32,
}

/// `aᴴb`.
#[inline(always)]
fn inner<S: Simd>(simd: S, a: &[ComplexLanes], b: &[ComplexLanes]) -> Complex<S> {
    let mut sum = Complex::zero(simd);
    for (a, b) in a.iter().zip(b) {
        sum = sum + a.get(simd).conj_mul(b.get(simd));
    }
    sum
}

/// Makes `matrix`, a lower triangle by rows, `keep` times itself plus `weight` times `v vᴴ`.
#[inline(always)]
fn add_outer<S: Simd>(simd: S, matrix: &mut [ComplexLanes], keep: f32, v: &[ComplexLanes], weight: f32x16<S>) {
    for (row, own) in v.iter().enumerate() {
        let own = own.get(simd) * weight;
        for (entry, other) in matrix[start(row)..=start(row) + row].iter_mut().zip(v) {
            entry.set(other.get(simd).conj_mul(own).add_scaled(entry.get(simd), splat(simd, keep)));
        }
    }
}

/// Moves a running mean. It never fades into the subnormal numbers, which are slow.
#[inline(always)]
fn follow<S: Simd>(simd: S, mean: &mut Lanes, value: f32x16<S>, rate: f32) {
    mean.set((value + TINY - mean.get(simd)).mul_add(rate, mean.get(simd)));
}

/// Where a row of a lower triangle starts.
#[inline(always)]
fn start(row: usize) -> usize {
    row * (row + 1) / 2
}

/// Replaces `v` with `(matrix + LOADING I)⁻¹ v`, by Cholesky's method. The matrix is spoiled.
#[inline(always)]
fn solve<S: Simd>(simd: S, matrix: &mut [ComplexLanes], v: &mut [ComplexLanes]) {
    let minus_one = splat(simd, -1.0);
    // The factor takes the matrix's place, with the reciprocals of its diagonal.
    for row in 0..v.len() {
        let (above, own) = matrix.split_at_mut(start(row));
        for column in 0..row {
            let other = &above[start(column)..];
            let rest = own[column].get(simd).add_scaled(inner(simd, &other[..column], own), minus_one);
            own[column].set(rest * other[column].re.get(simd));
        }
        // Rounding must not take the pivot under the loading.
        let rest = (own[row].re.get(simd) - inner(simd, &own[..row], own).re).max(splat(simd, 0.0));
        let scale = splat(simd, 1.0) / (rest + LOADING).sqrt();
        own[row].re.set(scale);
        let mut value = v[row].get(simd);
        for (factor, known) in own[..row].iter().zip(&*v) {
            value = value.add_scaled(factor.get(simd) * known.get(simd), minus_one);
        }
        v[row].set(value * scale);
    }
    for row in (0..v.len()).rev() {
        let own = &matrix[start(row)..];
        let value = v[row].get(simd) * own[row].re.get(simd);
        v[row].set(value);
        for (earlier, factor) in v[..row].iter_mut().zip(own) {
            earlier.set(earlier.get(simd).add_scaled(factor.get(simd).conj_mul(value), minus_one));
        }
    }
}

impl Scene {
    pub(super) fn new(microphones: usize, tiles: usize) -> Self {
        let (cells, power) = (vec![ComplexLanes::default(); tiles * microphones], vec![Lanes::default(); tiles]);
        Self {
            microphones,
            cells,
            nulls: Vec::new(),
            usual_power: power.clone(),
            power,
            used: microphones as f32,
            gains: vec![1.0; microphones],
            shares: vec![Lanes::default(); microphones],
            balanced_frames: 0.0,
        }
    }

    #[inline(always)]
    fn tile<'a>(&self, row: &'a [ComplexLanes], tile: usize) -> &'a [ComplexLanes] {
        &row[tile * self.microphones..][..self.microphones]
    }

    /// Takes note of new `cells`.
    #[inline(always)]
    pub(super) fn measure<S: Simd>(&mut self, simd: S) {
        self.shares.fill(Lanes::default());
        let tiles = self.cells.chunks_exact(self.microphones).zip(&mut self.power).zip(&mut self.usual_power);
        for ((cells, power), usual) in tiles {
            power.set(inner(simd, cells, cells).re + TINY);
            follow(simd, usual, power.get(simd), RATE);
            let scale = splat(simd, 1.0) / power.get(simd);
            for (share, cell) in self.shares.iter_mut().zip(cells) {
                share.set(cell.get(simd).power().mul_add(scale, share.get(simd)));
            }
        }
    }

    /// Moves the microphones' gains towards those at which they hear the same. A distant sound is equally loud at
    /// each, and an error of 1 dB would fill a null to -19 dB.
    pub(super) fn balance(&mut self) {
        let shares: Vec<f32> = self.shares.iter().map(|share| share.0.iter().sum()).collect();
        let total: f32 = shares.iter().sum();
        if total < 1.0 {
            return;
        }
        self.balanced_frames = (self.balanced_frames + 1.0).min(BALANCE_FRAMES);
        for (gain, share) in self.gains.iter_mut().zip(shares).filter(|&(_, share)| share > 0.0) {
            let excess = (share * self.used / total - 1.0).min(1.0);
            *gain = (*gain * (1.0 - 0.5 * excess / (1.0 + self.balanced_frames))).clamp(1.0 / MAX_GAIN, MAX_GAIN);
        }
    }
}

pub(super) struct Beam {
    /// The wave from its aim, and those from a little to each side.
    pub wave: Vec<ComplexLanes>,
    pub guards: [Vec<ComplexLanes>; 2],
    /// Which of the scene's nulls it has.
    pub nulls: Vec<usize>,
    /// By tile, the covariance of the cells that are not its own. Empty for delay-and-sum.
    heard: Vec<ComplexLanes>,
    weights: Vec<ComplexLanes>,
    /// By tile: the running means of the output times the plain sum, and of its power.
    fit: Vec<[Lanes; 2]>,
    matrix: Vec<ComplexLanes>,
}

impl Beam {
    pub(super) fn new(scene: &Scene, kind: BeamKind) -> Self {
        let matrix = vec![ComplexLanes::default(); start(scene.microphones)];
        let heard = matrix.repeat(if kind == BeamKind::Mvdr { scene.power.len() } else { 0 });
        Self {
            wave: Vec::new(),
            nulls: Vec::new(),
            guards: Default::default(),
            heard,
            weights: scene.cells.clone(),
            fit: vec![Default::default(); scene.power.len()],
            matrix,
        }
    }

    pub(super) fn is_adaptive(&self) -> bool {
        !self.heard.is_empty()
    }

    /// Adds the frame to the covariance, less the cells that come from the beam's own direction. With those in it,
    /// the least error in the aim or in a microphone's gain would let the beam cancel its own source.
    #[inline(always)]
    pub(super) fn learn<S: Simd>(&mut self, simd: S, scene: &Scene) {
        for (tile, heard) in self.heard.chunks_exact_mut(self.matrix.len()).enumerate() {
            let (cells, wave) = (scene.tile(&scene.cells, tile), scene.tile(&self.wave, tile));
            let mut rival = scene.power[tile].get(simd) * (scene.used * LEAST_FIT);
            for other in self.nulls.iter().map(|&null| &scene.nulls[null]).chain(&self.guards) {
                rival = rival.max(inner(simd, scene.tile(other, tile), cells).power());
            }
            let is_own = inner(simd, wave, cells).power().simd_ge(rival);
            add_outer(simd, heard, 1.0 - RATE, cells, is_own.select(splat(simd, 0.0), splat(simd, RATE)));
            // What has faded away would go on into the subnormal numbers, which are slow.
            for entry in heard {
                entry.re.set(entry.re.get(simd) + 1e-30);
                entry.im.set(entry.im.get(simd) + 1e-30);
            }
        }
    }

    #[inline(always)]
    pub(super) fn renew<S: Simd>(&mut self, simd: S, scene: &Scene) {
        let (size, count) = (self.matrix.len(), scene.microphones);
        for (tile, weights) in self.weights.chunks_exact_mut(count).enumerate() {
            // The covariance is in units of the usual power at one microphone.
            let scale = splat(simd, count as f32) / scene.usual_power[tile].get(simd);
            self.matrix.fill(ComplexLanes::default());
            for (entry, heard) in self.matrix.iter_mut().zip(self.heard.iter().skip(tile * size)) {
                entry.set(heard.get(simd) * scale);
            }
            for other in self.nulls.iter().map(|&null| &scene.nulls[null]) {
                add_outer(simd, &mut self.matrix, 1.0, scene.tile(other, tile), splat(simd, NULL_POWER));
            }
            let wave = scene.tile(&self.wave, tile);
            weights.copy_from_slice(wave);
            solve(simd, &mut self.matrix, weights);
            let scale = splat(simd, 1.0) / (inner(simd, wave, weights).re + TINY);
            for weight in weights {
                weight.set(weight.get(simd) * scale);
            }
        }
    }

    /// Writes the beam's spectrum for this frame.
    ///
    /// At low frequencies a null costs large weights, which raise wind and hiss. That part of the output is unlike the
    /// plain sum of the microphones, so each bin is scaled to fit that sum best. Elsewhere the scale is 1.
    #[inline(always)]
    pub(super) fn form<S: Simd>(&mut self, simd: S, scene: &Scene, bins: &mut [Complex32]) {
        let mut output = ComplexLanes::default();
        for (tile, (bins, [shared, power])) in bins.as_chunks_mut::<LANES>().0.iter_mut().zip(&mut self.fit).enumerate()
        {
            let cells = scene.tile(&scene.cells, tile);
            let own = inner(simd, scene.tile(&self.weights, tile), cells);
            let plain = inner(simd, scene.tile(&self.wave, tile), cells);
            follow(simd, shared, own.conj_mul(plain).re / scene.used, FIT_RATE);
            follow(simd, power, own.power(), FIT_RATE);
            output.set(own * (shared.get(simd) / power.get(simd)).max(splat(simd, 0.0)).min(splat(simd, 1.0)));
            for (lane, bin) in bins.iter_mut().enumerate() {
                *bin = Complex32::new(output.re.0[lane], output.im.0[lane]);
            }
        }
    }
}
