//! The recent tracks and events, and which of the nodes' sounds belong to each.

use std::collections::HashMap;

use rstar::RTree;
use rstar::primitives::GeomWithData;
use tyto_common::angle::wrap_deg;
use tyto_common::event::Event;
use tyto_common::report::Name;
use tyto_common::time::Time;
use tyto_common::track::{Fix, Track, TrackStatus};

use crate::ears::{Ear, Ears, Hearing, compasses_deg};
use crate::zone::{Point, compass_deg, distance_m, flat};

/// Near enough for any air, since every use has a wide margin.
pub(crate) const SOUND_MPS: f64 = 343.0;
/// A source is remembered for this long after it last came.
const KEPT_S: f64 = 15.0;
/// A node's sound is tried against so many of the nearest tracks.
const NEAREST_TRACKS: usize = 8;
/// A sound and a track must be this close in time. A sound that is younger than this may still change its track.
const TOGETHER_S: f64 = 3.0;
/// What a bearing may be off by, besides its own error and the source's: headings, and a bearing's age.
const SLACK_DEG: f64 = 6.0;
const USUAL_SIGMA_DEG: f64 = 2.0;
/// How far a node's level may be from what the track's level and range foretell.
const SLACK_DB: f64 = 15.0;

/// What placed a sound.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SourceId {
    /// By its id.
    Track(u64),
    /// By its id.
    Event(Name),
}

pub(crate) struct Source {
    pub fix: Fix,
    pub time: Time,
    /// At 1 m.
    pub level_db: Option<f64>,
    velocity_mps: [f64; 3],
    came: Time,
}

/// The radius that holds a source, at about three standard deviations.
pub(crate) fn doubt_m(fix: &Fix) -> f64 {
    2.0 * (fix.var_x_m2 + fix.var_y_m2).sqrt()
}

impl Source {
    /// How ill a node's sound fits this track, where 1 is the limit.
    fn misfit(&self, ear: (Point, [Option<f64>; 2]), hearing: &Hearing) -> Option<f64> {
        let ((node, compasses_deg), here) = (ear, flat(self.fix.position_m));
        let (range_m, age_s) = (distance_m(node, here).max(1.0), self.time.seconds_since(hearing.last));
        let expected_db = self.level_db.map(|level_db| level_db - 20.0 * range_m.log10());
        let off_db = expected_db.zip(hearing.level_db()).map_or(0.0, |(expected_db, db)| (db - expected_db).abs());
        if age_s.abs() > TOGETHER_S || off_db > SLACK_DB {
            return None;
        }
        let then = [0, 1].map(|axis| here[axis] - self.velocity_mps[axis] * (age_s + range_m / SOUND_MPS));
        let sigma_deg = hearing.direction?.sigma_deg.unwrap_or(USUAL_SIGMA_DEG);
        let gate_deg = SLACK_DEG + 2.0 * sigma_deg + doubt_m(&self.fix).atan2(range_m).to_degrees() / 2.0;
        let expected_deg = compass_deg(node, then);
        let off_deg = compasses_deg.iter().flatten().map(|degrees| wrap_deg(degrees - expected_deg).abs());
        let misfit = off_deg.reduce(f64::min)? / gate_deg;
        (misfit < 1.0).then_some(misfit + 0.3 * off_db / SLACK_DB)
    }
}

#[derive(Default)]
pub(crate) struct Sources {
    pub all: HashMap<SourceId, Source>,
    /// The tracks of the latest step.
    tracks: RTree<GeomWithData<Point, u64>>,
}

impl Sources {
    pub(crate) fn take_tracks(&mut self, tracks: &[Track], now: Time) {
        let is_placed = |track: &&Track| track.fix.position_m.iter().all(|metres| metres.is_finite());
        let live = tracks.iter().filter(|track| track.status != TrackStatus::Ended).filter(is_placed);
        for &Track { id, fix, time, level_db, velocity_mps, .. } in live.clone() {
            self.all.insert(SourceId::Track(id), Source { fix, time, level_db, velocity_mps, came: now });
        }
        self.tracks = RTree::bulk_load(live.map(|it| GeomWithData::new(flat(it.fix.position_m), it.id)).collect());
    }

    /// Each of its nodes gives it the onset that is nearest to when it was due there.
    pub(crate) fn take_event(&mut self, event: &Event, ears: &mut Ears, now: Time) {
        let (id, &Event { fix, time, level_db, .. }) = (SourceId::Event(event.id.clone()), event);
        if event.withdrawn {
            self.all.remove(&id);
            return;
        }
        for node in &event.nodes {
            let Some(Ear { position_m: Some(position_m), hearings, .. }) = ears.all.get_mut(node) else { continue };
            let travel_s = distance_m(flat(*position_m), flat(fix.position_m)) / SOUND_MPS;
            let off_s = |hearing: &Hearing| (hearing.first.seconds_since(time) - travel_s).abs();
            let onsets = hearings.iter_mut().filter(|hearing| hearing.is_sudden && off_s(hearing) < 0.5 + travel_s);
            if let Some(onset) = onsets.min_by(|a, b| off_s(a).total_cmp(&off_s(b))) {
                onset.source = Some(id.clone());
                onset.refresh(now);
            }
        }
        self.all.insert(id, Source { fix, time, level_db, velocity_mps: [0.0; 3], came: now });
    }

    fn nearest_tracks(&self, node: Point) -> Vec<(&SourceId, &Source)> {
        let near = self.tracks.nearest_neighbor_iter(node).take(NEAREST_TRACKS);
        near.filter_map(|track| self.all.get_key_value(&SourceId::Track(track.data))).collect()
    }

    /// Gives each of a node's fresh sounds the track that it points at, unless an event has it.
    pub(crate) fn claim(&self, ear: &mut Ear, now: Time) {
        let mut near = None;
        for hearing in ear.hearings.iter_mut().filter(|hearing| hearing.is_fresh(now)) {
            let own = hearing.source.as_ref().and_then(|id| self.all.get(id));
            let aim = ear.position_m.map(|node| (flat(node), compasses_deg(ear.heading, hearing.direction)));
            let Some(aim @ (node, [Some(_), _])) = aim else {
                hearing.source.take_if(|_| own.is_none());
                continue;
            };
            let is_settled = |source: &Source| {
                matches!(hearing.source, Some(SourceId::Event(_)))
                    || source.time.seconds_since(hearing.last).abs() > TOGETHER_S / 2.0 && hearing.last < source.time
                    || now.seconds_since(hearing.first) > TOGETHER_S && source.misfit(aim, hearing).is_some()
            };
            if !own.is_some_and(is_settled) {
                let near = near.get_or_insert_with(|| self.nearest_tracks(node)).iter();
                let fits = near.filter_map(|&(id, source)| Some((source.misfit(aim, hearing)?, id)));
                hearing.source = fits.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, id)| id.clone());
            }
        }
    }

    pub(crate) fn forget_old(&mut self, now: Time) {
        self.all.retain(|_, source| now.seconds_since(source.came) < KEPT_S);
    }
}
