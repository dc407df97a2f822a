//! Least squares over the unknowns of the nodes, with each sound's own unknowns eliminated as it is added.

use nalgebra::{DMatrix, DVector, Matrix4, Vector4};

/// One linearised measurement.
pub(crate) struct Equation {
    pub error: f64,
    pub weight: f64,
    /// By the sound's own unknowns.
    pub own: Vector4<f64>,
    /// By the shared unknowns. Those without an index are held fixed.
    pub shared: [(Option<usize>, f64); 6],
}

/// The normal equations of the shared unknowns.
pub(crate) struct Equations {
    information: DMatrix<f64>,
    pull: DVector<f64>,
}

impl Equations {
    pub(crate) fn new(unknowns: usize) -> Self {
        Self { information: DMatrix::zeros(unknowns, unknowns), pull: DVector::zeros(unknowns) }
    }

    /// Adds the belief that an unknown should change by `change`, give or take `sigma`.
    pub(crate) fn believe(&mut self, index: usize, change: f64, sigma: f64) {
        self.information[(index, index)] += sigma.powi(-2);
        self.pull[index] += change * sigma.powi(-2);
    }

    /// Adds one sound's measurements. `vague` is what is known of its own unknowns without them.
    pub(crate) fn add(&mut self, equations: &[Equation], vague: Matrix4<f64>, weight: f64) {
        let (mut own, mut own_pull) = (vague, Vector4::zeros());
        for equation in equations {
            own += equation.own * equation.own.transpose() * equation.weight;
            own_pull += equation.own * (equation.weight * equation.error);
        }
        let Some(own_covariance) = own.cholesky().map(|factor| factor.inverse()) else { return };
        let mut links: Vec<(usize, Vector4<f64>)> = Vec::new();
        for equation in equations {
            let terms = || equation.shared.iter().filter_map(|&(index, slope)| Some((index?, slope)));
            for (row, slope) in terms() {
                let weighted = slope * equation.weight;
                self.pull[row] += weight * weighted * equation.error;
                terms().for_each(|(column, other)| self.information[(column, row)] += weight * weighted * other);
                match links.iter_mut().find(|link| link.0 == row) {
                    Some(link) => link.1 += equation.own * weighted,
                    None => links.push((row, equation.own * weighted)),
                }
            }
        }
        for (row, link) in &links {
            let through = own_covariance * link * weight;
            self.pull[*row] -= through.dot(&own_pull);
            links.iter().for_each(|(column, other)| self.information[(*column, *row)] -= through.dot(other));
        }
    }

    /// The best change of each unknown, and a way to their covariance. `None` if rounding has spoilt the equations.
    pub(crate) fn solve(self) -> Option<(DVector<f64>, impl FnOnce() -> DMatrix<f64>)> {
        let factor = self.information.cholesky()?;
        let step = factor.solve(&self.pull);
        step.iter().all(|change| change.is_finite()).then_some((step, move || factor.inverse()))
    }
}

/// For values that matter only beside each other: the sigma of each against the rest of the largest group whose
/// members are known to `limit` against one of them. Those outside that group get `None`.
pub(crate) fn relative_sigmas(covariance: &DMatrix<f64>, indices: &[Option<usize>], limit: f64) -> Vec<Option<f64>> {
    let all = || indices.iter().flatten().copied();
    let are_tied =
        |a: usize, b: usize| covariance[(a, a)] + covariance[(b, b)] - 2.0 * covariance[(a, b)] < limit * limit;
    let Some(hub) = all().max_by_key(|&hub| all().filter(|&other| are_tied(hub, other)).count()) else {
        return vec![None; indices.len()];
    };
    let group: Vec<usize> = all().filter(|&other| are_tied(hub, other)).collect();
    let with_mean =
        |index: usize| group.iter().map(|&other| covariance[(other, index)]).sum::<f64>() / group.len() as f64;
    let of_mean = group.iter().map(|&index| with_mean(index)).sum::<f64>() / group.len() as f64;
    let sigma = |index: usize| (covariance[(index, index)] - 2.0 * with_mean(index) + of_mean).max(0.0).sqrt();
    indices.iter().map(|index| index.filter(|&index| group.len() > 2 && are_tied(hub, index)).map(sigma)).collect()
}
