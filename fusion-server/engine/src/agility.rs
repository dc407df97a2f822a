//! Learns how often sources change course. The fewer turns a filter expects, the longer it can average.

use crate::STEP_S;
use crate::filter::Moments;
use crate::learning::Mean;
use crate::motion::{VX, VY};

/// The changes of course per second for which the motion models are set.
const USUAL_TURNS_PER_S: f32 = 0.05;
/// What is assumed counts as this many seconds of watching, for the site and then for one source.
const SITE_PRIOR_S: f32 = 8.0;
const OWN_PRIOR_S: f32 = 30.0;
const SITE_MEMORY_S: f32 = 600.0;
const OWN_MEMORY_S: f32 = 60.0;
/// However steady a source has been, it may still turn.
const LEAST_AGILITY: f32 = 0.1;
const MOST_AGILITY: f32 = 1.5;
/// A course is known once the squared speed is this many times its variance.
const KNOWN_COURSE: f32 = 3.0;
/// A velocity that differs from the course by this share of the speed is a new course.
const TURN_SHARE: f32 = 0.9;
/// A curve that takes longer than this to show is no turn.
const COURSE_MEMORY_S: f32 = 8.0;

/// The turns per second of a site's tracks.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TurnRate(Mean);

/// Where one source has been heading, and how often that has changed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Course {
    velocity_mps: Option<[f32; 2]>,
    turns: Mean,
}

impl Course {
    /// Takes in one step of a sure track.
    pub(crate) fn follow(&mut self, Moments { mean, cov }: &Moments, site: &mut TurnRate) {
        let (now, var) = ([mean[VX], mean[VY]], cov[VX][VX] + cov[VY][VY]);
        let square = |[east, north]: [f32; 2]| east * east + north * north;
        let Some(course) = &mut self.velocity_mps else {
            self.velocity_mps = Some(now).filter(|&now| square(now) > KNOWN_COURSE * var);
            return;
        };
        let change = [now[0] - course[0], now[1] - course[1]];
        let has_turned = square(change) > (TURN_SHARE * TURN_SHARE * square(*course)).max(KNOWN_COURSE * var);
        let pull = STEP_S / COURSE_MEMORY_S;
        *course = [course[0] + pull * change[0], course[1] + pull * change[1]];
        if has_turned {
            self.velocity_mps = None;
        }
        let turns_per_s = f32::from(has_turned) / STEP_S;
        self.turns.add(turns_per_s, STEP_S, OWN_MEMORY_S);
        site.0.add(turns_per_s, STEP_S, SITE_MEMORY_S);
    }

    /// How much likelier than usual the source is to begin a manoeuvre.
    pub(crate) fn agility(&self, site: &TurnRate) -> f32 {
        let turns_per_s = self.turns.or(site.0.or(USUAL_TURNS_PER_S, SITE_PRIOR_S), OWN_PRIOR_S);
        (turns_per_s / USUAL_TURNS_PER_S).clamp(LEAST_AGILITY, MOST_AGILITY)
    }
}
