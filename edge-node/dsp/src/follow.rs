//! Follows directions from block to block, and decides which of them are sources.

use tyto_common::report::{Bearing, REPORT_PERIOD, Sound};

use crate::direction::{Candidate, MAX_SOURCES};
use crate::filter::{self, AlphaBeta, Gains};
use crate::geometry::{Geometry, Vector};

const PERIOD_S: f64 = REPORT_PERIOD.as_secs_f64();
/// Taken off each candidate's evidence: what noise alone gives, and a share of the strongest for its echoes.
const NOISE_EVIDENCE: f64 = 0.015;
const ECHO_SHARE: f64 = 0.06;
/// The evidence at which a direction becomes a source, the most it keeps, and where each kind is dropped.
const CONFIRM: f64 = 1.7;
const CAP: f64 = 1.9;
const RELEASE: f64 = 1.33;
const FORGET: f64 = 0.03;
/// The share of its evidence that a direction keeps per report, in silence and beside a source that may mask it.
const KEEP_SILENT: f64 = 0.15;
const KEEP_MASKED: f64 = 0.95;
const MASKING: f64 = 0.9;
/// How far a candidate may be from a direction that it feeds, in slowness.
const GATE: f64 = 0.13;
/// How much a direction's evidence counts against a candidate's in moving it.
const INERTIA: f64 = 0.15;
/// The error that no amount of sound removes, and the factor on what the cells' scatter suggests.
const SIGMA_FLOOR: f64 = 0.01;
const SIGMA_SCALE: f64 = 2.0;

struct Followed {
    /// Given when it is confirmed.
    id: Option<u64>,
    slowness: AlphaBeta<Vector>,
    sigma: f64,
    evidence: f64,
    power: f64,
    fed: bool,
}

#[derive(Default)]
pub(crate) struct Follower {
    followed: Vec<Followed>,
    last_id: u64,
}

/// How far apart two slownesses are in azimuth, which a reflection off the ground or a ceiling keeps.
fn separation(geometry: &Geometry, a: Vector, b: Vector) -> f64 {
    let (a, b) = (geometry.unit(a).xy(), geometry.unit(b).xy());
    let along = (a.norm() - b.norm()).abs();
    ((a - b).norm_squared() - 0.9 * along * along).max(0.0).sqrt()
}

impl Follower {
    pub(crate) fn forget(&mut self) {
        self.followed.clear();
    }

    /// Takes the candidates of a block that ended `ahead_s` after the report's time.
    pub(crate) fn step(&mut self, geometry: &Geometry, candidates: &[Candidate], ahead_s: f64) {
        let strongest = candidates.first().map_or(0.0, |candidate| candidate.evidence);
        let keep = filter::alpha(KEEP_SILENT, KEEP_MASKED, (strongest / MASKING).min(1.0));
        for followed in &mut self.followed {
            followed.slowness.coast(PERIOD_S);
            followed.evidence *= keep;
            followed.fed = false;
        }
        for candidate in candidates {
            let gained = candidate.evidence * candidate.lasting - NOISE_EVIDENCE - ECHO_SHARE * strongest;
            if gained <= 0.0 {
                continue;
            }
            let heard_s = ahead_s - candidate.age_s;
            let distance =
                |followed: &Followed| separation(geometry, followed.slowness.at(heard_s), candidate.slowness);
            let nearest = self.followed.iter_mut().min_by(|a, b| distance(a).total_cmp(&distance(b)));
            let followed = match nearest.filter(|followed| distance(followed) < GATE) {
                Some(followed) if followed.fed => continue,
                Some(followed) => followed,
                None => {
                    let slowness = AlphaBeta { value: candidate.slowness, rate: Vector::zeros() };
                    let last = self.followed.len();
                    self.followed.push(Followed {
                        id: None,
                        slowness,
                        sigma: 0.0,
                        evidence: 0.0,
                        power: 0.0,
                        fed: false,
                    });
                    &mut self.followed[last]
                }
            };
            let gain = gained / (gained + INERTIA * followed.evidence);
            let surprise = candidate.slowness - followed.slowness.at(heard_s);
            followed.slowness.correct(surprise, PERIOD_S, Gains { alpha: gain, beta: 0.15 * gain });
            followed.sigma = filter::alpha(followed.sigma, candidate.sigma, gain);
            followed.power = filter::alpha(followed.power, candidate.power, gain);
            followed.evidence = (followed.evidence + gained).min(CAP);
            followed.fed = true;
            if followed.id.is_none() && followed.evidence > CONFIRM {
                self.last_id += 1;
                followed.id = Some(self.last_id);
            }
        }
        self.followed.sort_unstable_by(|a, b| b.evidence.total_cmp(&a.evidence));
        let mut index = 0;
        while let Some(followed) = self.followed.get(index) {
            let alone = (self.followed[..index].iter())
                .all(|other| separation(geometry, other.slowness.value, followed.slowness.value) > 0.75 * GATE);
            if alone && followed.evidence > if followed.id.is_some() { RELEASE } else { FORGET } {
                index += 1;
            } else {
                self.followed.remove(index);
            }
        }
    }

    pub(crate) fn bearings(&self, geometry: &Geometry) -> Vec<Bearing> {
        let sources = self.followed.iter().filter(|followed| followed.id.is_some()).take(MAX_SOURCES);
        sources
            .map(|source| Bearing {
                direction: geometry.direction(source.slowness.value, SIGMA_FLOOR.hypot(SIGMA_SCALE * source.sigma)),
                sound: Sound { id: source.id, level_db: Some(10.0 * (source.power + 1e-20).log10()), label: None },
            })
            .collect()
    }
}
