//! Turns what the locator believes into events and their revisions, and learns from those that have settled.

use std::collections::BTreeMap;

use tyto_common::event::Event;
use tyto_common::report::{Label, Name};
use tyto_common::track::Fix;

use crate::arrival::{Arrival, Source, USUAL_ROUGHNESS, median};
use crate::clocks::{AGREE_SIGMAS, ClockNotice};
use crate::echo::source_level_db;
use crate::fit::Fit;
use crate::gather::World;
use crate::incidents::{Candidate, Record};
use crate::place::place;
use crate::repeats::Repeats;
use crate::search::shared_onsets;

/// A node that gave a sound no onset is judged by one that nothing else explains within this many seconds.
pub(crate) const STRAY_S: f64 = 1.0;
/// Clocks are judged against paths at least this rough. One place heard again and again, whose detours stay the same,
/// gets the usual roughness.
const FINEST_JUDGED: f64 = 0.003;
/// Notices that nobody takes are dropped beyond this many.
const MAX_NOTICES: usize = 1000;

pub(crate) struct Publisher {
    pub next_id: u64,
    pub repeats: Repeats,
    pub notices: Vec<ClockNotice>,
}

impl Record {
    pub(crate) fn is_published(&self) -> bool {
        self.event.as_ref().is_some_and(|event| !event.withdrawn)
    }

    /// Places the arrivals unless they are the ones already placed, and says whether it did.
    pub(crate) fn place(
        &mut self,
        world: &World,
        arrivals: &[Arrival],
        start: Option<&Source>,
        known: &[&Candidate],
    ) -> bool {
        if arrivals.len() == self.placed.len() && shared_onsets(arrivals, &self.placed) == arrivals.len() {
            return false;
        }
        let with_doubt = |arrival: &Arrival| Arrival { doubt: world.clocks.doubt(arrival.ear.node), ..*arrival };
        self.placed = arrivals.iter().map(with_doubt).collect();
        self.placed.sort_by_key(|arrival| (arrival.reading.time, arrival.ear.node));
        self.placement = place(world, &self.placed, start, known);
        true
    }

    pub(crate) fn withdraw(&mut self, emit: &mut impl FnMut(&Event)) {
        if let Some(event) = self.event.as_mut().filter(|event| !event.withdrawn) {
            (event.revision, event.withdrawn) = (event.revision + 1, true);
            emit(event);
        }
    }

    /// The label with the greatest mean probability over the nodes that gave any.
    fn label(&mut self, world: &World) -> Option<Label> {
        for Arrival { ear, reading, .. } in self.placed.iter().filter(|arrival| arrival.ear.wall.is_none()) {
            if let Some(labels) = reading.sound.and_then(|sound| world.histories[ear.node].labels(sound)) {
                self.labels.insert(ear.node, labels.to_vec());
            }
        }
        self.labels.retain(|node, _| self.placed.iter().any(|arrival| arrival.ear.node == *node));
        let mut means: BTreeMap<&Name, f64> = BTreeMap::new();
        for label in self.labels.values().flatten() {
            *means.entry(&label.name).or_default() += label.confidence / self.labels.len() as f64;
        }
        let (name, confidence) = means.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Label { name: name.clone(), confidence: confidence.min(1.0) })
    }
}

impl Publisher {
    /// Emits a revision if the record says anything new. `moved` tells that it has been placed afresh.
    pub(crate) fn publish(
        &mut self,
        world: &World,
        record: &mut Record,
        (name, moved): (Option<&Name>, bool),
        emit: &mut impl FnMut(&Event),
    ) {
        let label = record.label(world);
        let Some(placement) = &record.placement else { return record.withdraw(emit) };
        let (fit, old) = (&placement.fit, record.event.as_ref());
        let revision = old.map_or(1, |old| old.revision + 1);
        let event = match old {
            Some(old) if !moved && !old.withdrawn && old.label == label => return,
            Some(old) if !moved => Event { revision, withdrawn: false, label, ..old.clone() },
            _ => {
                let id = old.map(|old| &old.id).or(name).cloned().unwrap_or_else(|| {
                    self.next_id += 1;
                    (self.next_id - 1).to_string().into()
                });
                let mut nodes: Vec<Name> = Vec::new();
                for name in record.placed.iter().map(|arrival| &world.layout.stations[arrival.ear.node].name) {
                    if !nodes.contains(name) {
                        nodes.push(name.clone());
                    }
                }
                let (fix, level_db) = (self.fix(world, &id, fit), source_level_db(&record.placed, &fit.source));
                let (time, time_sigma_s) = (fit.source.time, fit.time_sigma_s);
                Event { time, id, revision, withdrawn: false, fix, time_sigma_s, level_db, label, nodes }
            }
        };
        emit(record.event.insert(event));
    }

    fn fix(&mut self, world: &World, id: &Name, fit: &Fit) -> Fix {
        let (position_m, covariance_m2) =
            if world.medium.solid { self.repeats.refine(id, fit) } else { (fit.source.position_m, fit.covariance_m2) };
        Fix {
            position_m: position_m.into(),
            var_x_m2: covariance_m2.m11,
            cov_xy_m2: covariance_m2.m12,
            var_y_m2: covariance_m2.m22,
            var_z_m2: covariance_m2.m33,
        }
    }

    /// Lets the roughness and the clocks learn from an event, once. `others` are the nodes that might have heard it.
    pub(crate) fn learn(&mut self, world: &mut World, record: &mut Record, others: &[usize]) {
        let Some(placement) = record.placement.as_ref().filter(|_| record.is_published() && !record.learnt) else {
            return;
        };
        record.learnt = true;
        let is_new = world.sounding.learn(&placement.fit, record.placed[0].ear.spacing_m);
        if is_new || world.medium.solid {
            world.roughness.learn(placement);
        }
        let source = &placement.best.source;
        let direct = record.placed.iter().filter(|arrival| arrival.ear.wall.is_none());
        direct.clone().for_each(|arrival| world.aims[arrival.ear.node].learn(arrival, &placement.best));
        let strays = others.iter().filter(|&&node| record.placed.iter().all(|arrival| arrival.ear.node != node));
        let strays = strays.filter_map(|&node| {
            let ear = world.layout.ear(node);
            let near = world.histories[node].near(world.due(source, ear).0, STRAY_S);
            let first = near.first().filter(|heard| heard.owner.is_none() && heard.is_surprising())?;
            Some(world.arrival(ear, first))
        });
        let roughness = placement.roughness.max(if is_new { FINEST_JUDGED } else { USUAL_ROUGHNESS });
        let judged: Vec<_> = (direct.copied().chain(strays))
            .map(|arrival| (arrival.ear.node, arrival.lateness_s(source), arrival.sigma_s(source, roughness)))
            .collect();
        // Of two clocks, nobody can say which is wrong.
        let mut all_s: Vec<f64> = judged.iter().map(|(_, late_s, _)| *late_s).collect();
        let Some(middle_s) = median(&mut all_s).filter(|_| judged.len() > 2) else { return };
        let sigmas = |&(_, late_s, sigma_s): &(usize, f64, f64)| (late_s - middle_s) / sigma_s;
        let majority = 2 * judged.iter().filter(|verdict| sigmas(verdict).abs() < AGREE_SIGMAS).count() > judged.len();
        for verdict @ &(node, late_s, _) in &judged {
            if !world.clocks.judge(node, majority.then(|| sigmas(verdict)), is_new) {
                continue;
            }
            // What the air and the paths seemed to be may have been this clock's doing.
            world.sounding = Default::default();
            if world.clocks.is_set_aside(node) && majority {
                world.roughness = Default::default();
            }
            if self.notices.len() < MAX_NOTICES {
                let late_s = world.clocks.is_set_aside(node).then_some(late_s - middle_s);
                self.notices.push(ClockNotice { node: world.layout.stations[node].name.clone(), late_s });
            }
        }
    }
}
