//! The `eigen` kind: a class is the mean and the principal components of its spectra, and the smallest residual wins.

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use crate::matrix::{Matrix, add_scaled, dot, place_of_max, quantile, scale, softmax, to_unit_length};
use crate::model::{Example, Impression, Opinion};
use crate::spectrum::{HANN, Stft, take_logs};
use crate::window::Window;

/// 200 ms.
const FRAME: usize = 3200;
/// Five frames span a window.
const FRAME_HOP: usize = 3100;
/// Band powers are raised to this, so that the engine's hum does not outweigh all else.
const EXPONENT: f32 = 0.2;
/// Frames this far below a sound's loudest are left out.
const RANGE_DB: f32 = 30.0;
const COMPONENTS: usize = 24;
/// A component that holds this share of the variance takes half of its part out of the residual, and larger ones more.
const HALF_SHARE: f32 = 0.004;
/// A residual is large if it passes those of this share of its class's held-out examples.
const LIMIT_QUANTILE: f32 = 0.98;
/// And this many times their median. A few like examples do not show how far a sound can vary.
const LEAST_LIMIT: f32 = 1.5;
/// Confidences go with the residuals to this power.
const SHARPNESS: f32 = -8.0;

/// Makes normalised spectra. The mel bands are wider than a Doppler shift of a few percent.
pub(crate) struct Spectra {
    stft: Stft,
    weights: Matrix,
}

impl Spectra {
    pub(crate) const WIDTH: usize = 64;

    pub(crate) fn new() -> Self {
        let stft = Stft::new(HANN, FRAME, FRAME_HOP, FRAME);
        Self { weights: stft.mel_weights(Self::WIDTH, 20.0..4000.0), stft }
    }

    /// A row of unit length for each frame that is not silent.
    pub(crate) fn of(&self, window: &Window) -> Matrix {
        let bands = self.stft.powers(&window.samples).times(&self.weights);
        let power = |row: &[f32]| row.iter().sum::<f32>();
        let floor = bands.rows().map(power).fold(0.0, f32::max) * 10f32.powf(-RANGE_DB / 10.0);
        let mut spectra = Matrix::from_rows(Self::WIDTH, bands.rows().filter(|row| power(row) >= floor));
        take_logs(spectra.values_mut(), 1e-12);
        spectra.values_mut().iter_mut().for_each(|value| *value = (EXPONENT * *value).exp());
        spectra.rows_mut().for_each(to_unit_length);
        spectra
    }

    pub(crate) fn pool(impressions: &[Impression]) -> Matrix {
        let loud = Impression::within(impressions, RANGE_DB);
        Matrix::from_rows(Self::WIDTH, loud.flat_map(|(impression, _)| impression.features.rows()))
    }
}

#[derive(Serialize, Deserialize)]
struct Signature {
    mean: Matrix,
    /// Each is scaled by the root of the share of its part that it takes out.
    components: Matrix,
}

impl Signature {
    fn fit(examples: &[&Example]) -> Self {
        let mut spectra = Matrix::from_rows(Spectra::WIDTH, examples.iter().flat_map(|example| example.rows.rows()));
        let weights = examples
            .iter()
            .flat_map(|example| vec![example.weight / example.rows.height() as f32; example.rows.height()]);
        let total: f32 = examples.iter().map(|example| example.weight).sum();
        let weights = Matrix::new(spectra.height(), weights.map(|weight| weight / total).collect());
        let mean = weights.times(&spectra);
        for (spectrum, weight) in spectra.rows_mut().zip(weights.values()) {
            add_scaled(spectrum, mean.values(), -1.0);
            scale(spectrum, weight.sqrt());
        }
        let covariance = spectra.transposed_times(&spectra);
        let covariance = DMatrix::from_row_slice(Spectra::WIDTH, Spectra::WIDTH, covariance.values()).cast::<f64>();
        let half = f64::from(HALF_SHARE) * covariance.trace() + 1e-9;
        let eigen = covariance.symmetric_eigen();
        let mut order: Vec<usize> = (0..Spectra::WIDTH).collect();
        order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
        let components = Matrix::from_fn(COMPONENTS, Spectra::WIDTH, |rank, band| {
            let variance = eigen.eigenvalues[order[rank]].max(0.0);
            (eigen.eigenvectors[(band, order[rank])] * (variance / (variance + half)).sqrt()) as f32
        });
        Self { mean, components }
    }

    /// The mean over the spectra of the logarithm of the squared residual.
    fn log_residual(&self, spectra: &Matrix) -> f32 {
        let mut centred = spectra.clone();
        centred.rows_mut().for_each(|spectrum| add_scaled(spectrum, self.mean.values(), -1.0));
        let parts = centred.times_transposed(&self.components);
        let log = |(whole, parts)| (dot(whole, whole) - dot(parts, parts)).max(1e-9).ln();
        centred.rows().zip(parts.rows()).map(log).sum::<f32>() / spectra.height() as f32
    }
}

/// A signature for each class, and the logarithm of the largest residual that it accepts.
#[derive(Serialize, Deserialize)]
pub(crate) struct Signatures(Vec<(Signature, f32)>);

impl Signatures {
    pub(crate) fn fit(examples: &[Example], classes: usize) -> Self {
        let class = |class| {
            let own: Vec<&Example> = examples.iter().filter(|example| example.class == class).collect();
            let signature = Signature::fit(&own);
            // Recordings that a signature was made from fit it too well to say what a large residual is.
            let mut residuals = Vec::new();
            for fold in 0..=own.iter().map(|example| example.fold).max().unwrap_or(0) {
                let (held_out, rest): (Vec<&Example>, Vec<_>) = own.iter().partition(|example| example.fold == fold);
                let fitted = (!held_out.is_empty() && !rest.is_empty()).then(|| Signature::fit(&rest));
                let originals = held_out.iter().filter(|example| example.is_original);
                residuals
                    .extend(originals.map(|example| fitted.as_ref().unwrap_or(&signature).log_residual(example.rows)));
            }
            let least = quantile(residuals.clone(), 0.5).unwrap_or(0.0) + LEAST_LIMIT.ln();
            (signature, quantile(residuals, LIMIT_QUANTILE).map_or(least, |limit| limit.max(least)))
        };
        Self((0..classes).map(class).collect())
    }

    pub(crate) fn judge(&self, spectra: &Matrix) -> Opinion {
        let logs: Vec<f32> = self.0.iter().map(|(signature, _)| signature.log_residual(spectra)).collect();
        let mut shares = logs.clone();
        scale(&mut shares, SHARPNESS);
        softmax(&mut shares);
        let best = place_of_max(&shares);
        Opinion { shares, strangeness: (logs[best] - self.0[best].1).exp() }
    }

    pub(crate) fn is_sound(&self, classes: usize) -> bool {
        let is_sound = |(Signature { mean, components }, limit): &(Signature, f32)| {
            mean.is_sound(1, Spectra::WIDTH) && components.is_sound(COMPONENTS, Spectra::WIDTH) && limit.is_finite()
        };
        self.0.len() == classes && self.0.iter().all(is_sound)
    }
}
