//! Reports boiled down to moments: what each node heard at about one time.

use std::collections::HashMap;
use std::f64::consts::TAU;
use std::ops::Range;

use tyto_common::angle::wrap_rad;
use tyto_common::report::Direction;

/// The sigma of a direction that states none, and the least that is believed.
const USUAL_SIGMA_DEG: f64 = 5.0;
const LEAST_SIGMA_DEG: f64 = 0.5;
/// The error of one level: the part that averages out, and the part that does not.
const LEVEL_SIGMAS_DB: (f64, f64) = (2.5, 0.7);
/// No node gives one moment more cues than this.
pub(crate) const MOST_CUES: usize = 6;
/// Directions in different ones of these sectors are news to each other.
const SECTORS: f64 = 72.0;

/// A direction in an array's frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ray {
    pub azimuth_rad: f64,
    pub variance_rad2: f64,
    /// How fast the azimuth changes.
    pub rate_rad_s: f64,
    /// The line of a linear array.
    pub axis_rad: Option<f64>,
    pub elevation_rad: Option<f64>,
}

impl Ray {
    pub(crate) fn new(direction: &Direction) -> Self {
        Self {
            azimuth_rad: wrap_rad(direction.azimuth.degrees().to_radians()),
            variance_rad2: direction.sigma_deg.unwrap_or(USUAL_SIGMA_DEG).max(LEAST_SIGMA_DEG).to_radians().powi(2),
            rate_rad_s: 0.0,
            axis_rad: direction.axis.map(|axis| axis.degrees().to_radians()),
            elevation_rad: direction.elevation_deg.map(f64::to_radians),
        }
    }

    /// The azimuth and its rate: one pair, or the two that a linear array cannot tell apart.
    pub(crate) fn sides(&self) -> impl Iterator<Item = (f64, f64)> + use<> {
        let other = self.axis_rad.map(|axis_rad| (2.0 * axis_rad - self.azimuth_rad, -self.rate_rad_s));
        [(self.azimuth_rad, self.rate_rad_s)].into_iter().chain(other)
    }
}

/// When a sudden sound came, counted from the start of its moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub time_s: f64,
    pub variance_s2: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Level {
    pub db: f64,
    pub variance_db2: f64,
}

impl Level {
    /// The mean of so many reported levels.
    pub(crate) fn new(db: f64, count: usize) -> Self {
        Self { db, variance_db2: LEVEL_SIGMAS_DB.0.powi(2) / count as f64 + LEVEL_SIGMAS_DB.1.powi(2) }
    }
}

/// What one node heard of one sound.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cue {
    pub node: usize,
    pub ray: Option<Ray>,
    pub arrival: Option<Arrival>,
    pub level: Option<Level>,
}

/// Cues that may be of the same sounds, in order of node.
#[derive(Clone, Debug)]
pub(crate) struct Moment {
    pub cues: Vec<Cue>,
    /// When it was, if it is of lasting sounds.
    pub middle_s: Option<f64>,
}

impl Moment {
    /// Keeps each node's first cues. Fewer than two nodes make no moment.
    pub(crate) fn new(mut cues: Vec<Cue>) -> Option<Self> {
        cues.sort_by_key(|cue| cue.node);
        let by_node = || cues.chunk_by(|a, b| a.node == b.node);
        (by_node().count() > 1).then(|| Self {
            cues: by_node().flat_map(|own| own.iter().take(MOST_CUES)).copied().collect(),
            middle_s: None,
        })
    }

    /// The places of one node's cues.
    pub(crate) fn of(&self, node: usize) -> Range<usize> {
        let start = self.cues.partition_point(|cue| cue.node < node);
        start..start + self.cues[start..].iter().take_while(|cue| cue.node == node).count()
    }

    pub(crate) fn rays(&self, node: usize) -> impl Iterator<Item = &Ray> {
        self.cues[self.of(node)].iter().filter_map(|cue| cue.ray.as_ref())
    }

    pub(crate) fn is_sudden(&self) -> bool {
        self.cues.iter().any(|cue| cue.arrival.is_some())
    }
}

/// At most `count` moments, spread over time and favouring what the chosen nodes seldom hear.
///
/// So one passer-by is not lost in an hour of a fan's hum.
pub(crate) fn most_varied<'a>(moments: &[&'a Moment], count: usize, chosen: impl Fn(usize) -> bool) -> Vec<&'a Moment> {
    let kinds = |moment: &'a Moment| {
        let sector = |ray: Ray| (ray.azimuth_rad / TAU * SECTORS).floor() as i32;
        moment.cues.iter().filter(|cue| chosen(cue.node)).map(move |cue| (cue.node, cue.ray.map(sector)))
    };
    let heard: Vec<&Moment> = moments.iter().copied().filter(|moment| kinds(moment).nth(1).is_some()).collect();
    if heard.len() <= count {
        return heard;
    }
    let mut tally: HashMap<_, f64> = HashMap::new();
    heard.iter().flat_map(|moment| kinds(moment)).for_each(|kind| *tally.entry(kind).or_default() += 1.0);
    let news: Vec<f64> = heard.iter().map(|moment| kinds(moment).map(|kind| tally[&kind].recip()).sum()).collect();
    // No moment is taken twice, so the step shrinks until the rare ones no longer use up several turns.
    let mut step = news.iter().sum::<f64>() / count as f64;
    for _ in 0..8 {
        step = news.iter().map(|news| news.min(step)).sum::<f64>() / count as f64;
    }
    let mut owed = 0.0;
    let mut is_due = |news: f64| {
        owed += news.min(step);
        let due = owed >= step;
        owed -= if due { step } else { 0.0 };
        due
    };
    heard.into_iter().zip(news).filter(|&(_, news)| is_due(news)).map(|(moment, _)| moment).collect()
}
