//! The classic features of 40 ms frames, one every 20 ms.

use std::f32::consts::{LN_10, PI};
use std::ops::Range;

use crate::RATE_HZ;
use crate::matrix::{Matrix, dot, scale, sum};
use crate::model::Impression;
use crate::spectrum::{HANN, Stft, take_logs, take_roots};
use crate::window::Window;

const FRAME: usize = 640;
const BANDS: usize = 40;
const MFCCS: usize = 13;
const NOTES: [&str; 12] = ["c", "c#", "d", "d#", "e", "f", "f#", "g", "g#", "a", "a#", "b"];
/// Below this, one bin spans several notes; above it, there are few notes.
const CHROMA_HZ: Range<f32> = 100.0..5000.0;
/// The roll-off is the frequency below which this share of the magnitudes lies.
const ROLL_OFF_SHARE: f32 = 0.85;
/// Frames this far below a sound's loudest count as silent.
const RANGE_DB: f32 = 20.0;
/// A band counts as holding at least this share of the power, so that faint noise or a codec changes no coefficient.
const BAND_FLOOR: f32 = 1e-3;
/// The features after the MFCCs and the chroma.
const OTHERS: [&str; 8] = [
    "chroma_mean",
    "chroma_deviation",
    "centroid_hz",
    "roll_off_hz",
    "zero_crossings_hz",
    "attack_db",
    "crest_db",
    "rms_db",
];
/// Where a row has its level.
const RMS: usize = FrameFeatures::WIDTH - 1;

/// Computes them.
pub struct FrameFeatures {
    stft: Stft,
    bins_hz: Vec<f32>,
    /// By bin and band, by band and coefficient, and by bin and note.
    mel: Matrix,
    cosines: Matrix,
    notes: Matrix,
}

/// A stretch of audio as a plot shows it. Each has a row for each frame.
pub struct Sketch {
    /// From 0 Hz to half the sample rate.
    pub powers: Matrix,
    /// From the first coefficient up. The zeroth is only the level.
    pub mfccs: Matrix,
    /// From C up, as shares of the strongest note.
    pub chroma: Matrix,
}

impl Default for FrameFeatures {
    fn default() -> Self {
        let stft = Stft::new(HANN, FRAME, Self::HOP, 1024);
        let bins_hz: Vec<f32> = (0..stft.bins()).map(|bin| bin as f32 * stft.bin_hz()).collect();
        let cosine = |band, order| {
            (PI * (order + 1) as f32 * (band as f32 + 0.5) / BANDS as f32).cos() * (2.0 / BANDS as f32).sqrt()
        };
        let note = |hz: f32| ((12.0 * (hz / 440.0).log2()).round() + 9.0).rem_euclid(12.0) as usize;
        Self {
            mel: stft.mel_weights(BANDS, 50.0..7500.0),
            cosines: Matrix::from_fn(BANDS, MFCCS, cosine),
            notes: Matrix::from_fn(stft.bins(), NOTES.len(), |bin, to| {
                f32::from(CHROMA_HZ.contains(&bins_hz[bin]) && note(bins_hz[bin]) == to)
            }),
            bins_hz,
            stft,
        }
    }
}

impl FrameFeatures {
    /// The samples from one frame to the next.
    pub const HOP: usize = 320;
    pub(crate) const WIDTH: usize = MFCCS + NOTES.len() + OTHERS.len();
    pub(super) const TIMBRE: usize = Self::WIDTH - NOTES.len();

    /// All features but the notes, which change with a sound's pitch and not with its kind.
    pub(super) fn timbre() -> impl Iterator<Item = usize> {
        (0..MFCCS).chain(MFCCS + NOTES.len()..Self::WIDTH)
    }

    pub(super) fn name(feature: usize) -> String {
        match feature.checked_sub(MFCCS) {
            None => format!("mfcc_{}", feature + 1),
            Some(note) if note < NOTES.len() => format!("chroma_{}", NOTES[note]),
            Some(other) => OTHERS[other - NOTES.len()].into(),
        }
    }

    /// For any number of samples.
    pub fn sketch(&self, samples: &[f32]) -> Sketch {
        let powers = self.stft.powers(samples);
        let (mut bands, mut chroma) = (powers.times(&self.mel), powers.times(&self.notes));
        for (bands, chroma) in bands.rows_mut().zip(chroma.rows_mut()) {
            scale(bands, (sum(bands) + 1e-20).recip());
            scale(chroma, chroma.iter().copied().fold(1e-20, f32::max).recip());
        }
        take_logs(bands.values_mut(), BAND_FLOOR);
        Sketch { mfccs: bands.times(&self.cosines), powers, chroma }
    }

    /// A row for each frame but the first, which has none before it to measure an attack from.
    pub(crate) fn of(&self, window: &Window) -> Matrix {
        let Sketch { powers: mut magnitudes, mfccs, chroma } = self.sketch(&window.samples);
        take_roots(magnitudes.values_mut());
        let (mut values, mut last_db) = (Vec::new(), None);
        for (index, frame) in self.stft.frames(&window.samples).enumerate() {
            let rms_db = 10.0 / LN_10 * (dot(frame, frame) / FRAME as f32 + 1e-10).ln() - window.gain_db;
            let Some(attack_db) = last_db.replace(rms_db).map(|last_db| rms_db - last_db) else { continue };
            let (magnitudes, chroma) = (magnitudes.row(index), chroma.row(index));
            let (total, chroma_mean) = (sum(magnitudes) + 1e-20, sum(chroma) / 12.0);
            let deviation = (dot(chroma, chroma) / 12.0 - chroma_mean * chroma_mean).max(0.0).sqrt();
            let mut above = (1.0 - ROLL_OFF_SHARE) * total;
            let roll_off = magnitudes.iter().rposition(|magnitude| {
                above -= magnitude;
                above < 0.0
            });
            let crossings: u32 = frame.iter().zip(&frame[1..]).map(|(a, b)| u32::from((*a > 0.0) != (*b > 0.0))).sum();
            values.extend(mfccs.row(index).iter().chain(chroma));
            values.extend([
                chroma_mean,
                deviation,
                dot(magnitudes, &self.bins_hz) / total,
                self.bins_hz[roll_off.unwrap_or(0)],
            ]);
            values.extend([
                crossings as f32 * RATE_HZ as f32 / FRAME as f32,
                attack_db,
                window.peak_db() - rms_db,
                rms_db,
            ]);
        }
        Matrix::new(Self::WIDTH, values)
    }

    /// The frames that are not silent, with their levels counted from the loudest.
    pub(crate) fn pool(impressions: &[Impression]) -> Matrix {
        let frames = || impressions.iter().flat_map(|impression| impression.features.rows());
        let top_db = frames().map(|frame| frame[RMS]).fold(f32::MIN, f32::max);
        let mut loud = Matrix::from_rows(Self::WIDTH, frames().filter(|frame| frame[RMS] > top_db - RANGE_DB));
        loud.rows_mut().for_each(|frame| frame[RMS] -= top_db);
        loud
    }
}
