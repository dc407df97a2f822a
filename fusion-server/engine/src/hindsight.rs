//! Looks back along a finished track, so that each row gains from what was heard after it.
//!
//! This is the Rauch-Tung-Striebel smoother on the mixture's moments.

use nalgebra::{Matrix6, Vector6};
use tyto_common::track::{Track, TrackStatus};

use crate::STEP_S;
use crate::filter::Moments;

/// A change of velocity that the filter made in one step counts as noise, by this share of its square.
/// The models' mixture hides a turn's noise until the turn shows.
const SWERVE: f64 = 0.5;
const LEAST_NOISE: f64 = 1e-6;
/// Errors that last from step to step do not average out, so at least this share of the variance stays.
const LEAST_LEFT: f64 = 0.15;

/// Position and velocity, with their covariance.
type Kinematics = (Vector6<f32>, Matrix6<f32>);

fn kinematics(Moments { mean, cov }: &Moments) -> Kinematics {
    (Vector6::from_fn(|i, _| mean[i]), Matrix6::from_fn(|i, j| cov[i][j]))
}

struct Stage {
    row: Track,
    is_shown: bool,
    /// The covariance before the step's reports.
    foreseen: Matrix6<f32>,
    filtered: Kinematics,
}

/// The step after the one being smoothed.
struct Later {
    mean: Vector6<f64>,
    cov: Matrix6<f64>,
    filtered: Vector6<f64>,
    foreseen: Matrix6<f64>,
}

/// Every step of one source.
#[derive(Default)]
pub(crate) struct History {
    stages: Vec<Stage>,
    foreseen: Matrix6<f32>,
}

impl History {
    pub(crate) fn foresee(&mut self, moments: &Moments) {
        self.foreseen = kinematics(moments).1;
    }

    pub(crate) fn add(&mut self, row: Track, is_shown: bool, moments: &Moments) {
        self.stages.push(Stage { row, is_shown, foreseen: self.foreseen, filtered: kinematics(moments) });
    }

    /// Adds the smoothed rows, from the source's first step to the last in which it was shown and heard.
    pub(crate) fn smooth(mut self, id: u64, rows: &mut Vec<Track>) {
        let is_heard = |stage: &Stage| stage.is_shown && stage.row.status == TrackStatus::Heard;
        self.stages.truncate(self.stages.iter().rposition(is_heard).map_or(0, |last| last + 1));
        let mut motion = Matrix6::<f64>::identity();
        motion.fixed_view_mut::<3, 3>(0, 3).fill_diagonal(STEP_S.into());
        let label = self.stages.last().and_then(|last| last.row.label.clone());
        let mut later: Option<Later> = None;
        for Stage { row, foreseen, filtered, .. } in self.stages.into_iter().rev() {
            let (own, own_cov) = (filtered.0.cast::<f64>(), filtered.1.cast::<f64>());
            let (mut mean, mut cov) = (own, own_cov);
            if let Some(next) = &later {
                let carried = motion * own_cov * motion.transpose();
                let noise = Vector6::from_fn(|i, _| {
                    let swerve = if i < 3 { 0.0 } else { SWERVE * (next.filtered[i] - own[i]).powi(2) };
                    (next.foreseen[(i, i)] - carried[(i, i)]).max(LEAST_NOISE).max(swerve)
                });
                let ahead = carried + Matrix6::from_diagonal(&noise);
                if let Some(root) = ahead.cholesky() {
                    let gain = root.solve(&(motion * own_cov)).transpose();
                    mean += gain * (next.mean - motion * own);
                    cov += gain * (next.cov - ahead) * gain.transpose();
                }
            }
            later = Some(Later { mean, cov, filtered: own, foreseen: foreseen.cast() });
            let mut row = Track { id, label: label.clone(), ..row };
            for axis in 0..3 {
                row.fix.position_m[axis] += mean[axis] - own[axis];
                row.velocity_mps[axis] = mean[3 + axis];
            }
            let gained = (own_cov - cov) * (1.0 - LEAST_LEFT);
            row.fix.var_x_m2 -= gained[(0, 0)];
            row.fix.cov_xy_m2 -= gained[(0, 1)];
            row.fix.var_y_m2 -= gained[(1, 1)];
            row.fix.var_z_m2 -= gained[(2, 2)];
            rows.push(row);
        }
    }
}
