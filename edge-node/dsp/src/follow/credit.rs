//! How much of a candidate's evidence is left once chance and echoes have had their share.

use crate::direction::Candidate;
use crate::geometry::Geometry;

/// The evidence that chance gives some direction in any block.
const CHANCE: f64 = 0.02;
/// What chance adds to that per unit of murk: reverberation and noise leave clumps of cells that agree.
const MURKY_CHANCE: f64 = 0.2;
/// What it adds for a direction straight up, where noise that is alike at all microphones seems to come from.
const RAISED_CHANCE: f64 = 1.2;
/// What it adds, per square of the strongest candidate's sigma, for the others: a wide lobe claims the noise on its
/// own side, and what is left seems to come from the other.
const WIDE_CHANCE: f64 = 350.0;
/// It is more for an array that mirrors sources, where the noise has fewer directions to spread over. Either stops here.
const MIRRORED_WIDE_CHANCE: f64 = 800.0;
const MAX_WIDE_CHANCE: f64 = 0.45;
/// The share of the strongest candidate's evidence that its echoes give another direction, in free air...
const ECHO: f64 = 0.03;
/// ... and what that grows by per unit of murk, straight up where ceilings are, and for a direction not yet reported.
const MURKY_ECHO: f64 = 0.15;
const RAISED_ECHO: f64 = 0.55;
const UNKNOWN_ECHO: f64 = 0.02;
/// Evidence well above this means that the direct sound fills nearly every cell, and leaves few to its echoes.
const SATURATED: f64 = 5.0;
/// What the strongest candidate's evidence is worth, and that of the others, which had only the cells that it left.
const STRONGEST_WORTH: f64 = 1.15;
const WEAKER_WORTH: f64 = 2.0;

/// What `candidate` adds to the evidence of its direction. `reported` says whether that is already a source.
pub(super) fn credit(geometry: &Geometry, candidate: &Candidate, strongest: &Candidate, reported: bool) -> f64 {
    let raised = 1.0 - geometry.unit(candidate.slowness).xy().norm();
    let above_chance = candidate.evidence - CHANCE - MURKY_CHANCE * strongest.murk - RAISED_CHANCE * raised;
    if candidate.evidence >= strongest.evidence {
        return STRONGEST_WORTH * above_chance;
    }
    let wide = if geometry.mirror_axis().is_some() { MIRRORED_WIDE_CHANCE } else { WIDE_CHANCE };
    let echo = ECHO + MURKY_ECHO * strongest.murk + RAISED_ECHO * raised + if reported { 0.0 } else { UNKNOWN_ECHO };
    WEAKER_WORTH
        * (above_chance
            - (wide * strongest.sigma.powi(2)).min(MAX_WIDE_CHANCE)
            - echo * strongest.evidence / (1.0 + strongest.evidence / SATURATED))
}
