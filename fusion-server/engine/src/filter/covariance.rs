//! The covariance of the state under each model. Only one triangle is kept, since a large network's sources are too
//! many for the processor's cache.

use std::ops::{Index, IndexMut};

use crate::lanes::Lanes;
use crate::motion::{SIZE, State};

/// Repeats a block for each entry of the state, so that every place in the triangle is known when compiling.
macro_rules! for_each_entry {
    ($i:ident, $body:block) => {
        for_each_entry!($i, $body, 0 1 2 3 4 5 6 7 8)
    };
    ($i:ident, $body:block, $($entry:literal)*) => {{
        $({
            let $i: usize = $entry;
            $body
        })*
    }};
}
pub(super) use for_each_entry;
const _: () = assert!(SIZE == 9, "for_each_entry lists the entries");

/// It is indexed by two entries of the state, in either order.
#[derive(Clone)]
pub(super) struct Covariance([Lanes; SIZE * (SIZE + 1) / 2]);

impl Default for Covariance {
    fn default() -> Self {
        Self([Lanes::ZERO; _])
    }
}

#[inline(always)]
fn place(i: usize, j: usize) -> usize {
    i.max(j) * (i.max(j) + 1) / 2 + i.min(j)
}

impl Index<(usize, usize)> for Covariance {
    type Output = Lanes;
    #[inline(always)]
    fn index(&self, (i, j): (usize, usize)) -> &Lanes {
        &self.0[place(i, j)]
    }
}

impl IndexMut<(usize, usize)> for Covariance {
    #[inline(always)]
    fn index_mut(&mut self, (i, j): (usize, usize)) -> &mut Lanes {
        &mut self.0[place(i, j)]
    }
}

impl Covariance {
    #[inline(always)]
    pub(super) fn row(&self, i: usize) -> State {
        let mut row = [Lanes::ZERO; SIZE];
        for_each_entry!(j, { row[j] = self[(i, j)] });
        row
    }

    /// The covariance after a linear map of the state.
    #[inline(always)]
    pub(super) fn carry(&mut self, map: impl Fn(&mut State)) {
        let mut half = [[Lanes::ZERO; SIZE]; SIZE];
        for_each_entry!(i, {
            let mut row = self.row(i);
            map(&mut row);
            for_each_entry!(j, { half[j][i] = row[j] });
        });
        for_each_entry!(i, {
            let mut row = half[i];
            map(&mut row);
            for j in 0..=i {
                self[(i, j)] = row[j];
            }
        });
    }

    pub(super) fn scaled(&self, factor: f32) -> Self {
        Self(self.0.map(|entry| entry * factor))
    }

    /// The lower triangular root (Cholesky). A direction with no variance gets a column of zeros.
    pub(super) fn root(&self) -> [State; SIZE] {
        let mut root = [[Lanes::ZERO; SIZE]; SIZE];
        for j in 0..SIZE {
            let (var, row) = (self[(j, j)], root[j]);
            let per_pivot = 1.0 / (var - dot(&row, &row)).max(var * 1e-4).max(1e-12).sqrt();
            for i in j..SIZE {
                root[i][j] = (self[(i, j)] - dot(&root[i], &row)) * per_pivot;
            }
        }
        root
    }
}

#[inline(always)]
pub(super) fn dot(a: &State, b: &State) -> Lanes {
    let mut sum = a[0] * b[0];
    for i in 1..SIZE {
        sum += a[i] * b[i];
    }
    sum
}
