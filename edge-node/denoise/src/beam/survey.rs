//! Gathers a recording's bearings into sources.

use std::collections::BTreeMap;

use tyto_common::report::{Bearing, REPORT_PERIOD};

use super::Aim;

/// A sound that starts within this angle of where another ended is that source again.
const SAME_SOURCE_DEG: f64 = 20.0;
/// A source must be heard for this long, or for this share of the time of the longest.
const LEAST_HEARD_S: f64 = 1.0;
const LEAST_HEARD_SHARE: f64 = 0.5;
/// An aim is the mean of the bearings within this time. Bearings are noisier than sources are quick.
const SMOOTHING_S: f64 = 0.5;
/// A source that is masked gets no bearings, so it may be sounding this long before and after those it gets.
const ABOUT_S: f64 = 10.0;

/// Where one source was.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// In order of time, and never empty.
    bearings: Vec<(f64, Aim)>,
}

impl Source {
    /// When it was first and last heard.
    pub fn span_s(&self) -> [f64; 2] {
        [self.bearings[0].0, self.bearings[self.bearings.len() - 1].0]
    }

    /// For how long it was heard in all.
    pub fn heard_s(&self) -> f64 {
        self.bearings.len() as f64 * REPORT_PERIOD.as_secs_f64()
    }

    /// Its direction when it was heard nearest to this time.
    pub fn aim_at(&self, time_s: f64) -> Aim {
        let nearest_s = self.nearest_s(time_s);
        mean_aim(&self.bearings[self.first_from(nearest_s - SMOOTHING_S)..self.first_from(nearest_s + SMOOTHING_S)])
    }

    /// Whether it was heard within a few seconds of this time.
    pub fn is_about(&self, time_s: f64) -> bool {
        (self.nearest_s(time_s) - time_s).abs() <= ABOUT_S
    }

    fn first_from(&self, time_s: f64) -> usize {
        self.bearings.partition_point(|&(heard_s, _)| heard_s < time_s)
    }

    fn nearest_s(&self, time_s: f64) -> f64 {
        let next = self.first_from(time_s).min(self.bearings.len() - 1);
        let [before_s, after_s] = [next.saturating_sub(1), next].map(|index| self.bearings[index].0);
        if time_s - before_s < after_s - time_s { before_s } else { after_s }
    }

    /// Its mean direction.
    pub fn mean_aim(&self) -> Aim {
        mean_aim(&self.bearings)
    }

    /// How far `other` starts from where this source then is.
    fn degrees_from(&self, other: &Self) -> f64 {
        let [start_s, _] = other.span_s();
        self.aim_at(start_s).degrees_from(other.aim_at(start_s))
    }
}

fn mean_aim(bearings: &[(f64, Aim)]) -> Aim {
    let sum: nalgebra::Vector3<f64> = bearings.iter().map(|(_, aim)| aim.unit()).sum();
    let azimuth_deg = sum.y.atan2(sum.x).to_degrees().rem_euclid(360.0);
    Aim { azimuth_deg, elevation_deg: sum.z.atan2(sum.xy().norm()).to_degrees() }
}

/// Takes a node's bearings, and gives the sources behind them.
#[derive(Default)]
pub struct Survey {
    /// By the node's number for each, which it does not keep through a long pause.
    sounds: BTreeMap<Option<u64>, Source>,
}

impl Survey {
    /// Takes one report's bearings. Reports come in order of time.
    pub fn add(&mut self, time_s: f64, bearings: &[Bearing]) {
        for Bearing { direction, sound } in bearings {
            let aim =
                Aim { azimuth_deg: direction.azimuth.degrees(), elevation_deg: direction.elevation_deg.unwrap_or(0.0) };
            self.sounds.entry(sound.id).or_default().bearings.push((time_s, aim));
        }
    }

    /// The sources, the one heard longest first.
    pub fn sources(self) -> Vec<Source> {
        let mut sources: Vec<Source> = Vec::new();
        for sound in self.sounds.into_values() {
            let candidates = sources.iter_mut().map(|source| (source.degrees_from(&sound), source));
            let had_ended = |source: &Source| source.span_s()[1] < sound.span_s()[0] + SMOOTHING_S;
            let candidates = candidates.filter(|(degrees, source)| *degrees < SAME_SOURCE_DEG && had_ended(source));
            match candidates.min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((_, source)) => {
                    let [_, end_s] = source.span_s();
                    source.bearings.extend(sound.bearings.into_iter().filter(|&(time_s, _)| time_s > end_s));
                }
                None => sources.push(sound),
            }
        }
        sources.sort_by_key(|source| std::cmp::Reverse(source.bearings.len()));
        let least_s = sources.first().map_or(0.0, |longest| LEAST_HEARD_S.min(LEAST_HEARD_SHARE * longest.heard_s()));
        sources.retain(|source| source.heard_s() >= least_s);
        sources
    }
}
