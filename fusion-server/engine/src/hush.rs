//! Tells how long ago a source fell silent. Far nodes go on hearing it after near ones have stopped, so reports are
//! weighed in the order in which their sound left the source.

use crate::STEP_S;

/// Sound older than this many steps, from about a kilometre, is left out.
const STEPS: usize = 16;
/// The log of how much likelier the reports must be with a silence than without.
const SURE_SILENCE: f32 = 7.0;

/// For each step back in time, the log of how much likelier the reports are if the source sounded then.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hush([f32; STEPS]);

impl Hush {
    pub(crate) fn step(&mut self) {
        self.0.copy_within(..STEPS - 1, 1);
        self.0[0] = 0.0;
    }

    /// Takes in a report on the sound of `ago_s` before this step.
    pub(crate) fn add(&mut self, ago_s: f32, ratio: f32) {
        if let Some(evidence) = self.0.get_mut((ago_s / STEP_S) as usize) {
            *evidence += ratio.ln();
        }
    }

    /// The likeliest length of a silence that lasts until now, or zero if there is no sure one.
    pub(crate) fn silent_s(&self) -> f32 {
        let (mut silence, mut best) = (0.0, (SURE_SILENCE, 0));
        for (step, evidence) in self.0.iter().enumerate() {
            silence -= evidence;
            if silence > best.0 {
                best = (silence, step + 1);
            }
        }
        best.1 as f32 * STEP_S
    }
}
