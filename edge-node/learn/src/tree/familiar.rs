//! The sounds that a forest knows. Its trees send any frame to some leaf, so they cannot tell that a sound is new.

use serde::{Deserialize, Serialize};

use super::FrameFeatures;
use crate::matrix::{Matrix, Scaler, add_scaled, quantile};
use crate::model::Example;
use crate::novelty::{Limits, Nearest, choose};

/// Unlike a mean and a deviation, these are not moved by the few odd frames in which a sound begins or ends.
const QUARTILES: [f32; 3] = [0.25, 0.5, 0.75];
const WIDTH: usize = QUARTILES.len() * FrameFeatures::TIMBRE;
/// The usual squared distance between two examples of one class.
const LEAST_DISTANCE: f32 = 2.0 * WIDTH as f32;

/// The quartiles, over a sound's frames, of each feature of its timbre.
fn outline(frames: &Matrix) -> Vec<f32> {
    let quartiles = |feature: usize| {
        let values: Vec<f32> = frames.rows().map(|frame| frame[feature]).collect();
        QUARTILES.map(|share| quantile(values.clone(), share).unwrap_or(0.0))
    };
    FrameFeatures::timbre().flat_map(quartiles).collect()
}

fn distances<'a>(kept: &'a Matrix, outline: &'a [f32]) -> impl Iterator<Item = f32> {
    kept.rows().map(move |row| row.iter().zip(outline).map(|(a, b)| (a - b) * (a - b)).sum())
}

/// Outlines, each value in units of its spread within a class.
#[derive(Serialize, Deserialize)]
pub(super) struct Familiar {
    scaler: Scaler,
    kept: Matrix,
    noises: Matrix,
    limits: Limits,
}

impl Familiar {
    pub(super) fn fit(examples: &[Example], classes: usize, noises: &[Matrix]) -> Self {
        let mut offsets = Vec::new();
        for class in 0..classes {
            let own = examples.iter().filter(|example| example.class == class);
            let mut outlines = Matrix::from_rows(WIDTH, own.map(|example| outline(example.rows)));
            let mean = outlines.mean();
            outlines.rows_mut().for_each(|row| add_scaled(row, &mean, -1.0));
            offsets.extend_from_slice(outlines.values());
        }
        let (scaler, chosen) = (Scaler::fit(&Matrix::new(WIDTH, offsets), 0.0), choose(examples, classes));
        let scaled = |frames: &Matrix| scaler.apply(&outline(frames));
        let kept = Matrix::from_rows(WIDTH, chosen.iter().map(|example| scaled(example.rows)));
        let noises = Matrix::from_rows(WIDTH, noises.iter().map(scaled));
        let nearest = |example: &Example| {
            let own = scaled(example.rows);
            Nearest::new(example.to_strangers(&chosen, distances(&kept, &own)), distances(&noises, &own))
        };
        let limits = Limits::fit(examples, &Vec::from_iter(examples.iter().map(nearest)), LEAST_DISTANCE);
        Self { scaler, kept, noises, limits }
    }

    pub(super) fn strangeness(&self, frames: &Matrix) -> f32 {
        let own = self.scaler.apply(&outline(frames));
        self.limits.strangeness(Nearest::new(distances(&self.kept, &own), distances(&self.noises, &own)))
    }

    pub(super) fn is_sound(&self) -> bool {
        let outlines = [&self.kept, &self.noises].iter().all(|rows| rows.is_sound(rows.height(), WIDTH));
        outlines && self.scaler.is_sound(WIDTH) && self.limits.is_sound()
    }
}
