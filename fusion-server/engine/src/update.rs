//! Takes one report of one node into every source that the node may hear.

use std::f32::consts::PI;
use std::ops::Range;

use tyto_common::report::Bearing;
use tyto_common::time::Time;

use crate::STEP_S;
use crate::association::{Association, Associator, Claim};
use crate::compass::Verdict;
use crate::evidence::{self, Ear, Likelihood, Ray};
use crate::filter::Forecast;
use crate::hearing::{Angle, View};
use crate::lanes::{Lanes, wrap};
use crate::learning::{NodeLore, Residual, Trial};
use crate::motion::{X, Y};
use crate::network::Network;
use crate::notice::Notice;
use crate::sensor::{Heard, Spare};
use crate::source::{Link, Source};

/// The number of bearings over which a source's level residuals are averaged.
const RESIDUAL_MEMORY: f32 = 20.0;
/// Residuals are held within this many standard deviations.
const SURVEY_CLIP: f32 = 3.0;
/// Where clutter is thinner than this, a bearing that is only partly free may well be a new source.
const NEWCOMER_DENSITY: f32 = 0.05;
/// The least free share of a bearing that feeds a lone sound, and that makes a spare.
const LONE_FREE: f32 = 0.25;
const SPARE_FREE: f32 = 0.08;
/// A track that took this share of a bearing was surely in the report.
const CERTAIN_SHARE: f32 = 0.9;
/// A bearing with another track within this angle counts for less in the survey of headings.
const CROWD_RAD: f32 = 0.3;
const CROWDED_WEIGHT: f32 = 0.5;
/// A bearing with less than this share of a source's likelihood is left out of its update.
const LEAST_SHARE: f32 = 1e-3;
/// The ground's echo and a tilted array bend elevations by about this much.
const ELEVATION_BIAS_RAD: f32 = 0.044;

// The next five apply as far as nodes smooth their bearings over time, as those that follow real sounds do.
/// Sources within this angle of a bearing may be blended in it, which errs by this share of the angle between them.
const BLEND_RAD: f32 = 0.19;
const BLEND_SHARE: f32 = 0.21;
/// The chance that a bearing beside a proven track that went unheard is that track's after all, and starts nothing.
const SHADE: f32 = 0.69;
/// A source's levels swing, and stay off for a while, so their variance counts this much more.
const SMOOTH_LEVEL_WIDENING: f32 = 0.88;
/// The share of their weight that lone sounds lose.
const SMOOTH_LONE_LOSS: f32 = 0.81;

/// Lone sounds count this many times more against a proven track, which can do without a doubtful bearing.
const PROVEN_CAUTION: f32 = 2.5;

/// One source's part in a report.
struct Party {
    source: usize,
    link: usize,
    view: View,
    ear: Ear,
    forecasts: Range<usize>,
    claims: Range<usize>,
    gist: Gist,
    /// The chance of going unheard while sounding.
    missed: f32,
    is_track: bool,
    /// How long before the step the sound left the source.
    ago_s: f32,
}

/// What lies behind a [`Claim`].
struct Match {
    ray: Ray,
    /// The density of hearing the source as this ray is multiplied by this, to give odds against clutter.
    scale: f32,
    /// Those odds.
    ratio: f32,
}

/// Forecasts boiled down to one.
#[derive(Clone, Copy)]
struct Gist {
    angle_rad: f32,
    var_angle: f32,
    level_db: f32,
    var_level: f32,
}

impl Gist {
    #[inline(always)]
    fn new(forecasts: &[Forecast]) -> Self {
        let (about_rad, about_db) = (forecasts[0].angle_rad.0[1], forecasts[0].level_db.0[1]);
        let mut sums = [Lanes::ZERO; 4];
        for forecast in forecasts {
            let (angle, level) = ((forecast.angle_rad - about_rad).wrapped(), forecast.level_db - about_db);
            sums[0] += forecast.weight * angle;
            sums[1] += forecast.weight * (angle.squared() + forecast.var_angle);
            sums[2] += forecast.weight * level;
            sums[3] += forecast.weight * (level.squared() + forecast.var_level);
        }
        let (angle, level) = (sums[0].sum(), sums[2].sum());
        Self {
            angle_rad: about_rad + angle,
            var_angle: (sums[1].sum() - angle * angle).max(0.0),
            level_db: about_db + level,
            var_level: (sums[3].sum() - level * level).max(0.0),
        }
    }
}

/// How much of a bearing the sources took.
#[derive(Clone, Copy, Default)]
struct Taken {
    /// The density of false bearings there, and the part of that which is due to lone sounds.
    clutter: f32,
    lones: f32,
    by_any: f32,
    by_tracks: f32,
    /// The chance that it is a blend or a lagging bearing of a track that did not take it.
    shaded: f32,
    /// The track that took most of it, and its share.
    taker: Option<(u64, f32)>,
}

/// Working memory, kept between reports.
#[derive(Default)]
pub(crate) struct Updater {
    heard: Vec<Heard>,
    /// The directions that the node only holds on to. They repeat what is known, so no source takes them.
    held: Vec<Ray>,
    taken: Vec<Taken>,
    parties: Vec<Party>,
    forecasts: Vec<Forecast>,
    elevations: Vec<Forecast>,
    claims: Vec<Claim>,
    matches: Vec<Match>,
    associator: Associator,
    expected_rad: Vec<f32>,
    /// The site's, as of this report.
    smoothness: f32,
}

/// Which report it is.
#[derive(Clone, Copy)]
pub(crate) struct Occasion {
    pub node: usize,
    pub time: Time,
    /// The time of the step, which is that of the sources' states.
    pub now: Time,
    pub association: Association,
}

impl Updater {
    #[inline(always)]
    pub(crate) fn report(&mut self, network: &mut Network, sources: &mut [Source], at: Occasion, bearings: &[Bearing]) {
        self.smoothness = network.lore.smoothness;
        self.place(network, at.node, bearings);
        if self.smoothness > 0.0 {
            self.allow_for_blends(network, sources, at.node);
        }
        self.parties.clear();
        self.forecasts.clear();
        self.claims.clear();
        self.matches.clear();
        for &(index, link) in &network.sensors[at.node].sources {
            self.claim(network, at, &sources[index], (index, link));
        }
        self.check_heading(network, sources, at.node);
        if network.sensors[at.node].compass.is_turned() {
            return;
        }
        self.associator.settle(at.association, &mut self.claims, self.heard.len());
        for party in 0..self.parties.len() {
            self.absorb(network, at, &mut sources[self.parties[party].source], party);
        }
        self.keep_leftovers(network, at);
    }

    fn place(&mut self, network: &mut Network, node: usize, bearings: &[Bearing]) {
        let sensor = &mut network.sensors[node];
        self.heard.clear();
        self.held.clear();
        self.taken.clear();
        for bearing in bearings {
            let heard = sensor.place(bearing, &network.lore, network.survey.error_rad(node));
            if bearing.direction.is_held {
                self.held.extend(heard.rays());
                continue;
            }
            if let Some(level_db) = heard.rays()[0].level_db {
                network.lore.saw_level(level_db);
            }
            let lones: f32 = heard.rays().iter().map(|ray| sensor.lones.density(ray) * self.lone_worth()).sum();
            let random: f32 = heard.rays().iter().map(|ray| sensor.lore.clutter_density(&network.lore, ray)).sum();
            self.taken.push(Taken { clutter: random + lones, lones, ..Taken::default() });
            self.heard.push(heard);
        }
    }

    /// A node that cannot tell two sources apart follows a blend of the two, and states too small a sigma for either.
    #[inline(never)]
    fn allow_for_blends(&mut self, network: &Network, sources: &[Source], node: usize) {
        let links = network.sensors[node].sources.iter().filter(|&&(index, _)| sources[index].is_proven());
        let tracks = links.map(|&(index, link)| sources[index].links[link].angle_rad);
        for bearing in 0..self.heard.len() {
            let miss_rad = |heard: &Heard, track_rad: f32| wrap(track_rad - heard.rays()[0].angle_rad);
            let own = &self.heard[bearing];
            let (count, low_rad, high_rad) = tracks
                .clone()
                .filter(|&track| {
                    self.heard.iter().all(|other| miss_rad(other, track).abs() >= miss_rad(own, track).abs())
                })
                .map(|track| miss_rad(own, track))
                .filter(|miss_rad| miss_rad.abs() < BLEND_RAD)
                .fold((0, PI, -PI), |(count, low, high), miss| (count + 1, miss.min(low), miss.max(high)));
            if count > 1 {
                self.heard[bearing].widen((BLEND_SHARE * self.smoothness * (high_rad - low_rad)).powi(2));
            }
        }
    }

    /// Smoothed bearings repeat themselves whatever made them, which then says little for a lone sound.
    fn lone_worth(&self) -> f32 {
        1.0 - SMOOTH_LONE_LOSS * self.smoothness
    }

    /// Shows the node's compass where the sure tracks in earshot lie. The node's learned reach is no guide here,
    /// since a turned node seems deaf.
    #[inline(never)]
    fn check_heading(&mut self, network: &mut Network, sources: &[Source], node: usize) {
        let is_expected = |party: &&Party| sources[party.source].is_sure();
        self.expected_rad.clear();
        self.expected_rad.extend(self.parties.iter().filter(is_expected).map(|party| party.gist.angle_rad));
        if self.expected_rad.is_empty() || network.is_thinned {
            return;
        }
        let sensor = &mut network.sensors[node];
        for heard in &self.heard {
            // A linear array is turned if neither of its two sides agrees, so its nearer side speaks for it.
            let miss_rad = |ray: &Ray| {
                self.expected_rad.iter().fold(PI, |least, track| wrap(ray.angle_rad - track).abs().min(least))
            };
            let ray =
                heard.rays().iter().min_by(|a, b| miss_rad(a).total_cmp(&miss_rad(b))).unwrap_or(&heard.rays()[0]);
            let Some(verdict) = sensor.compass.compare(ray.angle_rad, ray.var_rad2, &self.expected_rad) else {
                continue;
            };
            let name = sensor.node.name.clone();
            network.notices.push(match verdict {
                Verdict::Turned(miss_rad) => Notice::Turned {
                    node: name,
                    by_deg: wrap(miss_rad + network.survey.error_rad(node)).to_degrees().into(),
                },
                Verdict::Restored => Notice::Restored { node: name },
            });
            // What was learned while its bearings missed is wrong.
            sensor.lore = NodeLore::default();
            network.survey.forget(node);
            break;
        }
    }

    /// Works out the odds that a source made each bearing near its forecast.
    #[inline(always)]
    fn claim(&mut self, network: &Network, at: Occasion, source: &Source, (index, link): (usize, usize)) {
        let view = network.view(at.node, source.origin_m, at.now.seconds_since(at.time) as f32);
        let on_the_way_s = range_m2(&view, source).sqrt() * view.air.slowness_s_per_m;
        let has_arrived = at.time.seconds_since(source.began) as f32 > on_the_way_s;
        let sensor = &network.sensors[at.node];
        let mut ear = sensor.lore.ear(&network.lore, source.levelled);
        ear.var_level_db2 = source.var_level_db2(ear.var_level_db2) * (1.0 + SMOOTH_LEVEL_WIDENING * self.smoothness);
        let (first_forecast, first_claim) = (self.forecasts.len(), self.claims.len());
        source.belief.forecast(&view, &mut self.forecasts);
        let forecasts = &self.forecasts[first_forecast..];
        let gist = Gist::new(forecasts);
        for (bearing, heard) in self.heard.iter().enumerate() {
            for &(mut ray) in heard.rays() {
                if wrap(ray.angle_rad - gist.angle_rad).abs() > evidence::gate_rad(gist.var_angle, &ray) {
                    continue;
                }
                let Taken { clutter, lones, .. } = self.taken[bearing];
                let caution = if source.is_proven() { PROVEN_CAUTION * (1.0 - self.smoothness) * lones } else { 0.0 };
                let rivalry = source.id.map_or(0.0, |id| sensor.lones.rivalry(&ray, id) * self.lone_worth());
                let mut scale = source.labels.odds(&heard.labels) / (clutter + caution + rivalry);
                if !source.levelled && ray.level_db.take().is_some() {
                    scale *= 0.03;
                }
                let mut density = Lanes::ZERO;
                for forecast in forecasts {
                    density += forecast.weight * ear.heard(forecast, &ray).value;
                }
                self.matches.push(Match { ray, scale, ratio: density.sum() * scale });
                self.claims.push(Claim { source: index, bearing, odds: 0.0, freedom: 1.0 });
            }
        }
        let matches = &self.matches[first_claim..];
        // The gaps between barks or blows say nothing against a source that has yet to prove itself.
        let is_held = |ray: &Ray| evidence::may_mask(gist.angle_rad, gist.var_angle, ray);
        let is_excused = !has_arrived || !source.is_proven() && self.held.iter().any(is_held);
        if is_excused && matches.iter().all(|found| found.ratio < 1.0) {
            self.matches.truncate(first_claim);
            return self.claims.truncate(first_claim);
        }
        let mut missed = Lanes::ZERO;
        for forecast in forecasts {
            missed += forecast.weight * unheard(&ear, forecast, matches).value;
        }
        let missed = missed.sum();
        let unheard = 1.0 / source.odds + 1.0 - source.sounding + source.sounding * missed;
        for (claim, found) in self.claims[first_claim..].iter_mut().zip(matches) {
            claim.odds = source.sounding * found.ratio / unheard;
        }
        let (forecasts, claims) = (first_forecast..self.forecasts.len(), first_claim..self.claims.len());
        self.parties.push(Party {
            source: index,
            link,
            view,
            ear,
            forecasts,
            claims,
            gist,
            missed,
            is_track: source.id.is_some(),
            ago_s: view.age_s + on_the_way_s,
        });
    }

    /// Updates a source with its share of each bearing.
    #[inline(always)]
    fn absorb(&mut self, network: &mut Network, at: Occasion, source: &mut Source, party: usize) {
        let party = &self.parties[party];
        let (claims, matches) = (&self.claims[party.claims.clone()], &self.matches[party.claims.clone()]);
        let ratios = claims.iter().zip(matches).map(|(claim, found)| claim.freedom * found.ratio);
        let total = party.missed + ratios.clone().sum::<f32>();
        let (sounding, was_sure) = (source.sounding, source.is_sure());
        source.belief.correct(
            &self.forecasts[party.forecasts.clone()],
            #[inline(always)]
            |forecast| {
                let mut sum = unheard(&party.ear, forecast, matches);
                for (claim, found) in claims.iter().zip(matches) {
                    if claim.freedom * found.ratio > LEAST_SHARE * total {
                        sum = sum + party.ear.heard(forecast, &found.ray).affine(claim.freedom * found.scale, 0.0);
                    }
                }
                sum.affine(sounding, 1.0 - sounding)
            },
        );
        source.weigh(party.link, total, party.view.age_s < 2.0 * STEP_S);
        // Going unheard beside another sound is no sure silence.
        if total > 1.0 || matches.is_empty() {
            source.hush.add(party.ago_s, total);
        }
        source.links[party.link].angle_rad = party.gist.angle_rad;
        let mut crowd = 0.0;
        for ((claim, found), ratio) in claims.iter().zip(matches).zip(ratios) {
            let share = source.sounding * ratio / total;
            self.taken[claim.bearing].by_any += share * source.existence();
            if source.id.is_some() {
                self.taken[claim.bearing].by_tracks += share * source.existence();
            }
            if source.is_proven() && wrap(found.ray.angle_rad - party.gist.angle_rad).abs() < BLEND_RAD {
                let shaded = &mut self.taken[claim.bearing].shaded;
                *shaded = shaded.max(SHADE * self.smoothness * source.sounding * party.missed / total);
            }
            if share < 0.5 {
                crowd += f32::from(evidence::may_mask(party.gist.angle_rad, party.gist.var_angle, &found.ray));
                continue;
            }
            let heard = &self.heard[claim.bearing];
            source.labels.add(&heard.labels, share);
            if let Some(elevation) = &heard.elevation {
                absorb_elevation(source, &party.view, elevation, share, &mut self.elevations);
            }
            if let Some(id) = source.id.filter(|_| was_sure) {
                self.taken[claim.bearing].taker = Some((id, share));
                let is_near = |other: &&Party| wrap(other.gist.angle_rad - party.gist.angle_rad).abs() < CROWD_RAD;
                let is_alone =
                    self.parties.iter().filter(is_near).all(|other| other.source == party.source || !other.is_track);
                learn_from_bearing(network, at.node, source, party, &found.ray, share);
                if network.sensors[at.node].lones.crowds(&found.ray, id) {
                    continue;
                }
                note_residual(
                    network,
                    at.node,
                    &mut source.links[party.link],
                    &party.gist,
                    &found.ray,
                    if is_alone { share } else { CROWDED_WEIGHT * share },
                );
            }
        }
        // A miss beside another sound may be masking, which says nothing of the node's reach.
        if was_sure && crowd < 0.5 {
            let fade_db = party.ear.fade_db2(party.gist.var_level).sqrt();
            let audible = 1.0 / (1.0 + ((party.ear.threshold_db - party.gist.level_db) / fade_db).min(20.0).exp());
            let trial = Trial {
                heard: 1.0 - party.missed / total,
                chance: audible * party.ear.ceiling,
                audible,
                fade_db,
                weight: 1.0,
            };
            network.sensors[at.node].lore.learn_reach(&mut network.lore, source.levelled, trial);
        }
    }

    /// What no source took is clutter, a lone sound, or the start of a new source.
    fn keep_leftovers(&self, network: &mut Network, at: Occasion) {
        let sensor = &mut network.sensors[at.node];
        let mut false_bearings = 0.0;
        let newcomers = NEWCOMER_DENSITY / sensor.choosiness.powi(2);
        for (heard, taken) in self.heard.iter().zip(&self.taken) {
            let [free, trackless] =
                [taken.by_any, taken.by_tracks].map(|by| (1.0 - by).max(0.0) * (1.0 - taken.shaded));
            false_bearings += free;
            if let Some(level_db) = heard.rays()[0].level_db.filter(|_| free > 0.05) {
                sensor.lore.learn_clutter_level(&mut network.lore, level_db, free);
            }
            for ray in heard.rays() {
                if trackless > LONE_FREE {
                    sensor.lones.add(ray, heard, trackless, at.time, sensor.cadence.period_s());
                }
                let boost = (newcomers / taken.clutter).max(1.0);
                let free = free * boost / (free * boost + 1.0 - free);
                if free > SPARE_FREE {
                    let (elevation, clutter, (sin, cos)) = (heard.elevation, taken.clutter, ray.angle_rad.sin_cos());
                    sensor.spares.push(Spare {
                        time: at.time,
                        ray: *ray,
                        along: [cos, sin],
                        elevation,
                        free,
                        clutter,
                        is_repeated: taken.lones > 0.0,
                        tried: false,
                    });
                }
            }
        }
        for (heard, taken) in self.heard.iter().zip(&self.taken) {
            let Some((id, share)) = taken.taker else { continue };
            for ray in heard.rays() {
                sensor.lones.meet(ray, id, share > CERTAIN_SHARE, at.time, sensor.cadence.period_s());
            }
        }
        sensor.lore.learn_clutter(&mut network.lore, false_bearings);
    }
}

fn range_m2(view: &View, source: &Source) -> f32 {
    (source.moments.mean[X] - view.node_m[X]).powi(2) + (source.moments.mean[Y] - view.node_m[Y]).powi(2)
}

/// The chance that a sounding source is in none of the bearings.
#[inline(always)]
fn unheard(ear: &Ear, forecast: &Forecast, near: &[Match]) -> Likelihood {
    let mut heard = ear.audible(forecast);
    for found in near {
        heard = heard * ear.unmasked(forecast, &found.ray);
    }
    heard.affine(-1.0, 1.0)
}

#[inline(always)]
fn absorb_elevation(source: &mut Source, view: &View, elevation: &Ray, share: f32, forecasts: &mut Vec<Forecast>) {
    let ray = Ray { var_rad2: elevation.var_rad2 + ELEVATION_BIAS_RAD * ELEVATION_BIAS_RAD, ..*elevation };
    forecasts.clear();
    source.belief.forecast(&View { angle: Angle::Elevation, ..*view }, forecasts);
    source.belief.correct(
        forecasts,
        #[inline(always)]
        |forecast| evidence::along(forecast, &ray).affine(share, 1.02 - share),
    );
}

/// Keeps a bearing's residual for the survey of headings.
fn note_residual(network: &mut Network, node: usize, link: &mut Link, gist: &Gist, ray: &Ray, weight: f32) {
    let sigma_rad = (gist.var_angle + ray.var_rad2).sqrt();
    let residual = (wrap(ray.angle_rad - gist.angle_rad) / sigma_rad).clamp(-SURVEY_CLIP, SURVEY_CLIP);
    if let Some(earlier) = link.last_residual.replace(residual) {
        network.lore.learn_persistence(earlier, residual);
    }
    let reported_rad = residual * sigma_rad + network.survey.error_rad(node);
    link.residual_rad.add(reported_rad, weight / ray.var_rad2, f32::INFINITY);
}

fn learn_from_bearing(network: &mut Network, node: usize, source: &mut Source, party: &Party, ray: &Ray, weight: f32) {
    let (lore, gist, ear) = (&mut network.sensors[node].lore, &party.gist, &party.ear);
    let angle_rad = wrap(ray.angle_rad - gist.angle_rad);
    let residual = Residual { angle_rad, var_forecast_rad2: gist.var_angle, var_ray_rad2: ray.var_rad2, weight };
    lore.learn_angle(&mut network.lore, &residual);
    let Some(level_db) = ray.level_db else { return };
    // Near the threshold only the louder moments are heard.
    let (var_db2, fade_db) = (gist.var_level + ear.var_level_db2, ear.fade_db2(gist.var_level).sqrt());
    let unheard = 1.0 / (1.0 + ((gist.level_db - ear.threshold_db) / fade_db).min(20.0).exp());
    let residual_db = level_db - gist.level_db - var_db2 * unheard / fade_db;
    source.swing.follow(node, residual_db / var_db2.sqrt(), &mut network.lore.swings);
    // What all nodes agree on belongs to the source, and would otherwise drift into the gains.
    source.usual_residual.add(residual_db, weight, RESIDUAL_MEMORY);
    let residual_db = residual_db - source.usual_residual.or(0.0, 0.1);
    lore.learn_gain(residual_db, weight / var_db2);
    let range = (range_m2(&party.view, source) + 0.01 * party.view.reference_m2).ln();
    source.usual_range.add(range, weight, 20.0);
    let nearness = source.usual_range.or(range, 0.1) - range;
    let excess_db2 = residual_db.powi(2).min(9.0 * var_db2) - gist.var_level;
    let weight = weight * (ear.var_level_db2 / var_db2).powi(2);
    source.var_level.add(excess_db2, weight, 100.0);
    network.lore.learn_levels(residual_db, nearness, var_db2, excess_db2, weight);
}
