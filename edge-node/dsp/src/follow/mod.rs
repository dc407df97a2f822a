//! Follows directions from block to block, and decides which of them are sources.
//!
//! A direction has a `course`, and gathers evidence from the `credit` of the candidates near it. With enough it
//! becomes a source and gets a number. It is reported until its evidence fades, and keeps its number through a pause.

mod course;
mod credit;

use tyto_common::report::{Bearing, Direction, REPORT_PERIOD, Sound};

use self::course::Course;
use self::credit::credit;
use crate::direction::Candidate;
use crate::filter;
use crate::geometry::Geometry;
use crate::lanes::TINY;
use crate::settings::Sector;

const PERIOD_S: f64 = REPORT_PERIOD.as_secs_f64();
/// The most sources that a node reports at once.
const MAX_SOURCES: usize = 4;
/// The most directions that are followed, sources or not.
const MAX_FOLLOWED: usize = 16;

/// The evidence at which a direction is first reported, and reported again after a pause.
const CONFIRM: f64 = 1.7;
const RESUME: f64 = 1.45;
/// Evidence stops here, so that a loud source is let go as soon as a faint one.
const CAP: f64 = 1.95;
/// Below these a source pauses, and a direction that never was one is dropped.
const RELEASE: f64 = 1.2;
const FORGET: f64 = 0.03;
/// How much of the evidence must have come from outside single moments, so that a bang starts no source.
const LEAST_LASTING: f64 = 0.5;
/// What a single moment counts towards that all the same, so that the fourth bark or blow in a row does start one.
const MOMENT_LASTING: f64 = 0.16;
/// A candidate with less than this share of its direction's power is the dying tail of what came before.
const TAIL_SHARE: f64 = 0.02;
/// What evidence keeps from one report to the next in silence, and while another sound may be hiding the source.
const KEEP_SILENT: f64 = 0.67;
const KEEP_HIDDEN: f64 = 0.945;
/// A candidate with this much evidence may hide any other.
const HIDING: f64 = 0.45;
/// The further share that a direction keeps until it is a source, so that chance does not add up to one.
const KEEP_UNCONFIRMED: f64 = 0.85;
/// The share of its usual credit that a source loses in each report. One that stood out is soon missed.
const MISSED_SHARE: f64 = 0.016;
/// The gain of the usual credit: about a second of memory.
const USUAL_GAIN: f64 = 0.2;
/// A source keeps its number through a pause of this length.
const MAX_PAUSE_S: f64 = 4.0;
/// Directions within this share of the gate have run into each other.
const MERGE_SHARE: f64 = 0.6;
/// No source starts this close to a stronger one, about 12 degrees: the ground and near walls put echoes there.
const SHADOW: f64 = 0.21;
/// What the evidence so far counts against a new candidate's credit, in the level.
const LEVEL_INERTIA: f64 = 0.15;
/// What errors in the microphones' places and phases leave of any bearing: about a fifth of a degree.
const LEAST_SIGMA: f64 = 0.0036;

/// One direction.
struct Followed {
    /// Given when it first becomes a source.
    id: Option<u64>,
    reported: bool,
    course: Course,
    evidence: f64,
    /// The recent evidence that was not all in one moment.
    lasting: f64,
    usual_credit: f64,
    power: f64,
    /// Since it was last reported.
    paused_s: f64,
}

impl Followed {
    fn new(course: Course) -> Self {
        Self {
            id: None,
            reported: false,
            course,
            evidence: 0.0,
            lasting: 0.0,
            usual_credit: 0.0,
            power: 0.0,
            paused_s: 0.0,
        }
    }

    /// Steps on by one report, in which evidence keeps the share `keep`.
    fn fade(&mut self, keep: f64) {
        self.course.coast();
        let keep = if self.id.is_some() { keep } else { keep * KEEP_UNCONFIRMED };
        self.evidence = (self.evidence * keep - MISSED_SHARE * self.usual_credit).max(0.0);
        self.lasting *= keep;
        self.paused_s += PERIOD_S;
        if !self.reported {
            self.usual_credit *= 1.0 - USUAL_GAIN;
        }
    }

    fn gather(&mut self, candidate: &Candidate, credit: f64) {
        if candidate.power >= TAIL_SHARE * self.power {
            self.lasting += (credit * candidate.lasting / candidate.evidence).max(MOMENT_LASTING * credit.min(1.0));
        }
        self.power = filter::alpha(self.power, candidate.power, credit / (credit + LEVEL_INERTIA * self.evidence));
        self.usual_credit = filter::alpha(self.usual_credit, credit, USUAL_GAIN);
        self.evidence = (self.evidence + credit).min(CAP);
    }

    /// Starts or stops reporting it. Either moves the evidence clear of the threshold, so that it does not flicker.
    fn decide(&mut self, shadowed: bool) {
        let needed = if self.id.is_some() { RESUME } else { CONFIRM };
        if self.reported && self.evidence <= RELEASE {
            (self.reported, self.evidence) = (false, 0.0);
        } else if !self.reported && !shadowed && self.lasting >= LEAST_LASTING && self.evidence > needed {
            (self.reported, self.evidence) = (true, self.evidence.max(CONFIRM));
        }
        if self.reported {
            self.paused_s = 0.0;
        }
    }
}

/// The directions that one node follows, strongest first.
pub(crate) struct Follower {
    followed: Vec<Followed>,
    last_id: u64,
}

impl Follower {
    pub(crate) fn new() -> Self {
        Self { followed: Vec::with_capacity(MAX_FOLLOWED), last_id: 0 }
    }

    pub(crate) fn forget(&mut self) {
        self.followed.clear();
    }

    /// Takes the candidates of a block that ended `ahead_s` after the report's time.
    pub(crate) fn step(&mut self, geometry: &Geometry, candidates: &[Candidate], ahead_s: f64) {
        let strongest = candidates.iter().max_by(|a, b| a.evidence.total_cmp(&b.evidence));
        let hiding = strongest.map_or(0.0, |strongest| (strongest.evidence / HIDING).min(1.0));
        for followed in &mut self.followed {
            followed.fade(filter::alpha(KEEP_SILENT, KEEP_HIDDEN, hiding));
        }
        for candidate in candidates {
            self.assign(geometry, candidate, strongest.unwrap_or(candidate), ahead_s - candidate.age_s);
        }
        self.settle(geometry);
    }

    /// Gives a candidate to the nearest direction, or to a source before any other, or starts a direction with it.
    fn assign(&mut self, geometry: &Geometry, candidate: &Candidate, strongest: &Candidate, heard_s: f64) {
        let cost = |followed: &Followed| {
            let course = &followed.course;
            let distance = course.distance(geometry, candidate.slowness, heard_s) / course.gate(candidate.sigma);
            (distance < 1.0).then(|| distance + f64::from(!followed.reported))
        };
        let has_room = self.followed.len() < MAX_FOLLOWED;
        let near = self.followed.iter_mut().filter_map(|followed| Some((cost(followed)?, followed)));
        let nearest = near.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, followed)| followed);
        let credit = credit(geometry, candidate, strongest, nearest.as_ref().is_some_and(|nearest| nearest.reported));
        match nearest {
            Some(followed) if credit > 0.0 && followed.course.unfed_s > 0.0 => {
                followed.course.correct(geometry, candidate, credit, heard_s);
                followed.gather(candidate, credit);
            }
            None if credit > 0.0 && has_room => {
                let mut followed = Followed::new(Course::new(candidate, credit));
                followed.gather(candidate, credit);
                self.followed.push(followed);
            }
            _ => {}
        }
    }

    /// Decides which directions are reported, and drops those that have faded or run into a stronger one.
    fn settle(&mut self, geometry: &Geometry) {
        let rank = |followed: &Followed| followed.evidence + followed.usual_credit + f64::from(followed.reported);
        self.followed.sort_unstable_by(|a, b| rank(b).total_cmp(&rank(a)));
        let mut index = 0;
        while let Some((stronger, [followed, ..])) = self.followed.split_at_mut_checked(index) {
            let apart = |other: &Followed| other.course.distance(geometry, followed.course.slowness(), 0.0);
            let is_same = |other: &Followed| apart(other) < MERGE_SHARE * other.course.gate(0.0);
            if let Some(same) = stronger.iter_mut().find(|other| is_same(other)) {
                same.id = same.id.or(followed.id);
                self.followed.remove(index);
                continue;
            }
            let shadowed = stronger.iter().any(|other| other.reported && apart(other) < SHADOW);
            followed.decide(shadowed);
            if followed.reported && followed.id.is_none() {
                self.last_id += 1;
                followed.id = Some(self.last_id);
            }
            if followed.evidence > FORGET || (followed.id.is_some() && followed.paused_s < MAX_PAUSE_S) {
                index += 1;
            } else {
                self.followed.remove(index);
            }
        }
    }

    /// The sources outside the `masks`. Their least sigma grows by `widening`, for microphones that are left out.
    pub(crate) fn bearings(&self, geometry: &Geometry, masks: &[Sector], widening: f64) -> Vec<Bearing> {
        let bearing = |Followed { id, course, power, .. }: &Followed| Bearing {
            direction: Direction {
                is_held: course.unfed_s > 0.0,
                ..geometry.direction(course.slowness(), course.stale_sigma().hypot(LEAST_SIGMA * widening))
            },
            sound: Sound { id: *id, level_db: Some(10.0 * power.max(TINY.into()).log10()), label: None },
        };
        let sources = self.followed.iter().filter(|followed| followed.reported).map(bearing);
        sources.filter(|bearing| !masks.iter().any(|mask| mask.holds(&bearing.direction))).take(MAX_SOURCES).collect()
    }
}
