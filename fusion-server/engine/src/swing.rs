//! Learns how fast a source's level changes. An engine is steady, and a voice swings by many decibels a second.
//!
//! While the filter allows too little change, successive level residuals lean the same way whichever node they are
//! from. So the allowance grows with their product, until they are unrelated.

use crate::learning::Mean;

/// The variance that a level gains per second: at least, and at most.
const STEADY_DB2_S: f32 = 0.004;
const WILD_DB2_S: f32 = 12.0;
/// What the product of two residuals, in standard deviations, adds to the log of that.
const GAIN: f32 = 0.54;
/// Residuals are held within the first. Products under the second count against a swing, so that chance adds up to none.
const CLIP: f32 = 2.5;
const CHANCE: f32 = 0.421;
/// A new source starts from the site's mean over this many bearings.
const SITE_MEMORY: f32 = 300.0;

/// How far the site's sources swing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Swings(Mean);

/// How far one source swings.
#[derive(Clone, Copy, Default)]
pub(crate) struct Swing {
    /// The log of its variance per second, over a steady source's.
    excess: Option<f32>,
    /// The latest residual, and its node.
    last: Option<(usize, f32)>,
}

impl Swing {
    fn excess(&self, site: &Swings) -> f32 {
        self.excess.unwrap_or_else(|| site.0.or(0.0, 1.0))
    }

    pub(crate) fn var_db2_s(&self, site: &Swings) -> f32 {
        STEADY_DB2_S * self.excess(site).exp()
    }

    /// Takes in how much louder than forecast a node heard the source, in standard deviations.
    pub(crate) fn follow(&mut self, node: usize, residual: f32, site: &mut Swings) {
        let residual = residual.clamp(-CLIP, CLIP);
        let Some((_, earlier)) = self.last.replace((node, residual)).filter(|last| last.0 != node) else { return };
        let excess =
            (self.excess(site) + GAIN * (earlier * residual - CHANCE)).clamp(0.0, (WILD_DB2_S / STEADY_DB2_S).ln());
        site.0.add(*self.excess.insert(excess), 1.0, SITE_MEMORY);
    }
}
