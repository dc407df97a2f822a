//! Learns the small errors in the nodes' headings from the sources that three or more of them hear.
//!
//! A track leans towards a wrong heading, so its residuals understate the error. Instead each second of
//! each track gives a set of equations from which the track's own place is eliminated, and all of them
//! are solved together.

/// How wrong headings are first taken to be, and how many nodes that belief is worth.
const HEADING_SD_RAD: f32 = 0.01;
const HEADING_PRIOR_NODES: f32 = 0.3;
/// The precision, per squared radian, past which old equations fade.
const HEADING_MEMORY: f32 = 1e6;
/// No sighting is taken to be better than this.
const SIGHTING_FLOOR_RAD: f32 = 0.005;
/// Sightings whose squared misfit per degree of freedom is this count half.
const MISFIT_SCALE: f32 = 20.0;
/// A row's own precision overstates what is known of its node by about this much, since errors that shift every track
/// alike hardly show.
const ENTANGLEMENT: f32 = 4.5;
/// Over-relaxed Gauss-Seidel sweeps in each solve. The next solve carries on from there.
const SWEEPS: usize = 8;
const RELAXATION: f32 = 1.5;
/// A node is tied to no more others than this.
const MOST_TIES: usize = 64;

/// What one node made of one track over a short while.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub node: usize,
    /// From the node to the track.
    pub offset_m: [f32; 2],
    /// The mean of the bearings as reported, less the track's.
    pub residual_rad: f32,
    pub var_rad2: f32,
}

/// One row of the normal equations.
#[derive(Clone, Default)]
struct Row {
    own: f32,
    ties: Vec<(u32, f32)>,
    target: f32,
}

pub(crate) struct Survey {
    rows: Vec<Row>,
    errors_rad: Vec<f32>,
    /// How wrong this site's headings tend to be. Where they prove good, the estimates stay near zero.
    var_rad2: f32,
}

impl Survey {
    pub(crate) fn new(nodes: usize) -> Self {
        Self {
            rows: vec![Row::default(); nodes],
            errors_rad: vec![0.0; nodes],
            var_rad2: HEADING_SD_RAD * HEADING_SD_RAD,
        }
    }

    /// How far counter-clockwise of the truth the node's bearings lie.
    pub(crate) fn error_rad(&self, node: usize) -> f32 {
        self.errors_rad[node]
    }

    /// The variance of a node's heading before anything is learned of it.
    pub(crate) fn var_rad2(&self) -> f32 {
        self.var_rad2
    }

    /// Drops what is known of a node's heading. The others keep what they learned with its help.
    pub(crate) fn forget(&mut self, node: usize) {
        let error_rad = std::mem::take(&mut self.errors_rad[node]);
        for row in &mut self.rows {
            for (_, weight) in row.ties.extract_if(.., |tie| tie.0 as usize == node) {
                row.target -= weight * error_rad;
            }
        }
        self.rows[node] = Row::default();
    }

    /// Keeps what is known of the nodes that `kept` gives a new index, among `nodes` in all.
    pub(crate) fn renumber(&mut self, kept: &[Option<usize>], nodes: usize) {
        let old = std::mem::replace(self, Self { var_rad2: self.var_rad2, ..Self::new(nodes) });
        for ((mut row, &error_rad), index) in old.rows.into_iter().zip(&old.errors_rad).zip(kept) {
            let Some(index) = *index else { continue };
            row.ties.retain_mut(|(other, weight)| {
                let new = kept[*other as usize];
                match new {
                    Some(new) => *other = new as u32,
                    None => row.target -= *weight * old.errors_rad[*other as usize],
                }
                new.is_some()
            });
            (self.rows[index], self.errors_rad[index]) = (row, error_rad);
        }
    }

    pub(crate) fn add(&mut self, sightings: &[Sighting]) {
        if sightings.len() < 3 {
            return;
        }
        // Each sighting's weight, and the derivative of its angle by the track's place, times that weight.
        let (mut xx, mut xy, mut yy) = (0.0, 0.0, 0.0);
        let mut lines = Vec::with_capacity(sightings.len());
        for &Sighting { offset_m: [x_m, y_m], var_rad2, .. } in sightings {
            let weight = 1.0 / (var_rad2 + SIGHTING_FLOOR_RAD * SIGHTING_FLOOR_RAD);
            let range_m2 = x_m * x_m + y_m * y_m;
            let [u, v] = [-y_m / range_m2, x_m / range_m2];
            (xx, xy, yy) = (xx + weight * u * u, xy + weight * u * v, yy + weight * v * v);
            lines.push((weight, weight * u, weight * v));
        }
        let determinant = xx * yy - xy * xy;
        if !determinant.is_finite() || determinant <= 1e-3 * xx * yy {
            return;
        }
        let entry = |i: usize, j: usize| {
            let ((weight, a, b), (_, c, d)) = (lines[i], lines[j]);
            (if i == j { weight } else { 0.0 }) - (a * (yy * c - xy * d) + b * (xx * d - xy * c)) / determinant
        };
        let count = sightings.len();
        let left = |i: usize| sightings[i].residual_rad - self.errors_rad[sightings[i].node];
        let misfit: f32 = (0..count).map(|i| left(i) * (0..count).map(|j| entry(i, j) * left(j)).sum::<f32>()).sum();
        // Bearings that meet badly may not be of one source.
        let trust = 1.0 / (1.0 + misfit.max(0.0) / (MISFIT_SCALE * (count - 2) as f32));
        for (i, sighting) in sightings.iter().enumerate() {
            let row = &mut self.rows[sighting.node];
            if row.own > HEADING_MEMORY {
                row.fade(0.9);
            }
            for (j, other) in sightings.iter().enumerate() {
                let weight = trust * entry(i, j);
                row.target += weight * other.residual_rad;
                if i == j {
                    row.own += weight.max(0.0);
                } else if let Some(tie) = row.ties.iter_mut().find(|tie| tie.0 as usize == other.node) {
                    tie.1 += weight;
                } else if row.ties.len() < MOST_TIES {
                    row.ties.push((other.node as u32, weight));
                } else {
                    row.target -= weight * self.errors_rad[other.node];
                }
            }
        }
    }

    pub(crate) fn solve(&mut self) {
        let prior = 1.0 / self.var_rad2;
        for _ in 0..SWEEPS {
            for (node, row) in self.rows.iter().enumerate() {
                let others: f32 =
                    row.ties.iter().map(|&(other, weight)| weight * self.errors_rad[other as usize]).sum();
                let error_rad = &mut self.errors_rad[node];
                *error_rad += RELAXATION * ((row.target - others) / (row.own + prior) - *error_rad);
                *error_rad = error_rad.clamp(-0.3, 0.3);
            }
        }
        // The spread that makes the estimates likeliest, counting each node by how well it is known.
        let known: f32 = self.rows.iter().map(|row| row.own / (row.own + ENTANGLEMENT * prior)).sum();
        let squares: f32 = self.errors_rad.iter().map(|error| error * error).sum();
        self.var_rad2 =
            (squares + HEADING_PRIOR_NODES * HEADING_SD_RAD * HEADING_SD_RAD) / (known + HEADING_PRIOR_NODES);
    }
}

impl Row {
    fn fade(&mut self, kept: f32) {
        self.own *= kept;
        self.target *= kept;
        self.ties.iter_mut().for_each(|tie| tie.1 *= kept);
    }
}
