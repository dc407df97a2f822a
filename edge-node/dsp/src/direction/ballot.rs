//! How each method turns a wave's fits to the cells of one bin into their votes for it.

use fearless_simd::{f32x16, prelude::*};

use crate::lanes::{Lanes, TINY};
use crate::settings::Method;
use crate::steering::SLOTS;

/// How near to a perfect fit the cleanest cell is trusted to be, which sets how narrow its vote is.
const SHARPNESS: f32 = 0.97;

/// What a cell's fit leaves unexplained, never quite zero.
#[inline(always)]
pub(super) fn misfit<S: Simd>(fit: f32x16<S>) -> f32x16<S> {
    fit.mul_add(-SHARPNESS, 1.0)
}

/// One cell's view of one wave.
#[derive(Clone, Copy)]
pub(super) struct Ballot<S: Simd> {
    /// What the wave leaves unexplained.
    pub misfit: f32x16<S>,
    /// How well it does beside the best wave, from 0 to 1. This falls off fastest where the cell is clean.
    pub nearness: f32x16<S>,
    /// The part that this cell has in the fit, where cells are judged together.
    pub share: f32x16<S>,
    pub vote: f32x16<S>,
}

/// A cell's fit, or where `pool` is 1 that of the whole subspace in which it is one eigenvector.
#[inline(always)]
pub(super) fn pooled<S: Simd>(simd: S, pool: Option<&Lanes>, values: &[Lanes; SLOTS], slot: usize) -> f32x16<S> {
    let own = values[slot].get(simd);
    let Some(pool) = pool else { return own };
    let all = (values[0].get(simd) + values[1].get(simd)) + (values[2].get(simd) + values[3].get(simd));
    pool.get(simd).mul_add(all - own, own)
}

impl<S: Simd> Ballot<S> {
    /// `least` is the cell's misfit to its best wave.
    #[inline(always)]
    pub(super) fn new(
        simd: S,
        method: Method,
        pool: Option<&Lanes>,
        fits: &[Lanes; SLOTS],
        slot: usize,
        least: &Lanes,
    ) -> Self {
        let (own, fit) = (fits[slot].get(simd), pooled(simd, pool, fits, slot));
        let misfit = misfit(fit);
        let nearness = (least.get(simd) / misfit).min(1.0);
        let share = if pool.is_some() { own / (fit + TINY) } else { f32x16::splat(simd, 1.0) };
        let vote = match method {
            Method::Vote => nearness * nearness * share,
            Method::Music => nearness * share,
            Method::Srp | Method::Gcc | Method::Das => own,
        };
        Self { misfit, nearness, share, vote }
    }
}
