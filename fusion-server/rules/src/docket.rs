//! One rule's incidents, and which of them each sound belongs to.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tyto_common::time::Time;

use crate::Key;
use crate::alert::{Alert, Outbox};
use crate::incident::{Candidate, Incident};
use crate::judge::Match;
use crate::rule::Rule;
use crate::silenced::Miss;
use crate::sources::SourceId;

/// The most incidents of one rule that are not over.
const MAX_OPEN: usize = 5000;
/// So many that are over wait for late reports, each for this long.
const KEPT_CLOSED: (usize, f64) = (1000, 86_400.0);
/// A sound that has not come for this long is no longer known by its key.
const BOUND_S: f64 = 60.0;

struct Binding {
    incident: u64,
    /// Whether it came with a position.
    was_placed: bool,
    came: Time,
}

pub(crate) struct Docket {
    pub rule: Arc<Rule>,
    incidents: BTreeMap<u64, Incident>,
    bound: HashMap<Key, Binding>,
    count: u64,
}

impl Docket {
    pub(crate) fn new(rule: Arc<Rule>) -> Self {
        Self { rule, incidents: BTreeMap::new(), bound: HashMap::new(), count: 0 }
    }

    /// The alert must have evidence.
    pub(crate) fn resume(&mut self, alert: Alert, now: Time) {
        self.count += 1;
        self.incidents.insert(self.count, Incident::resumed(alert, now));
    }

    fn incident_of(&self, candidate: &Candidate, [own, witness]: &[Key; 2]) -> Option<u64> {
        let found = candidate.found;
        let in_time = |incident: &Incident| incident.is_in_time(found.span, &self.rule);
        let bound = |key| self.bound.get(key).filter(|it| self.incidents.get(&it.incident).is_some_and(in_time));
        // A source whose track breaks off and starts again is still the one that the node follows.
        let is_track = matches!(found.source, Some((SourceId::Track(_), _)));
        if let Some(binding) = bound(own).or(bound(witness).filter(|binding| is_track && binding.was_placed)) {
            return Some(binding.incident);
        }
        let others = self.incidents.iter().filter(|(_, incident)| in_time(incident));
        let near = others.filter_map(|(&number, incident)| Some((number, incident.distance_m(candidate)?)));
        near.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(number, _)| number)
    }

    /// Fails if the sound is part of no alert yet.
    pub(crate) fn file(&mut self, found: &Match, now: Time) -> Result<(), Miss> {
        let (candidate, witness) = (Candidate::new(found), Key::Hearing(found.witnesses[0].0.hearing.key));
        let keys = [found.source.map_or(witness.clone(), |(id, _)| Key::Source(id.clone())), witness];
        let number = match self.incident_of(&candidate, &keys) {
            Some(number) => number,
            None if self.incidents.len() >= MAX_OPEN + KEPT_CLOSED.0 => return Err(Miss::Crowded),
            None => {
                self.count += 1;
                self.count
            }
        };
        let incident = self.incidents.entry(number).or_insert_with(|| Incident::new(&self.rule, &candidate, now));
        incident.add(candidate, now);
        for key in keys {
            self.bound.insert(key, Binding { incident: number, was_placed: found.source.is_some(), came: now });
        }
        let lasted_s = incident.lasted_s();
        if incident.is_raised() || lasted_s >= self.rule.min_duration_s { Ok(()) } else { Err(Miss::Brief(lasted_s)) }
    }

    /// An event is withdrawn, or has moved out of the zone.
    pub(crate) fn retract(&mut self, event: &SourceId, is_withdrawn: bool) {
        let bound = self.bound.get(&Key::Source(event.clone()));
        if let Some(incident) = bound.and_then(|binding| self.incidents.get_mut(&binding.incident)) {
            // The nodes still heard the threat that they named.
            incident.retract(event, is_withdrawn && !self.rule.labels.is_empty());
        }
    }

    pub(crate) fn tell(&mut self, now: Time, ends: bool, outbox: &mut Outbox) {
        self.incidents.values_mut().for_each(|incident| incident.tell(&self.rule, now, ends, outbox));
    }

    pub(crate) fn forget_old(&mut self, now: Time) {
        self.bound.retain(|_, binding| now.seconds_since(binding.came) < BOUND_S);
        let mut closed = self.incidents.values().filter(|incident| incident.is_closed()).count();
        self.incidents.retain(|_, incident| {
            let age_s = now.seconds_since(incident.came);
            if !incident.is_closed() {
                return incident.is_raised() || age_s <= self.rule.max_pause_s;
            }
            closed -= 1;
            closed < KEPT_CLOSED.0 && age_s < KEPT_CLOSED.1
        });
    }
}
