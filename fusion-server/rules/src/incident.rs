//! One thing that happened, however many sounds, nodes, tracks and events tell of it.

use tyto_common::angle::wrap_deg;
use tyto_common::time::Time;
use tyto_common::track::Fix;

use crate::alert::{Alert, Evidence, MAX_EVIDENCE, Outbox};
use crate::ears::compasses_deg;
use crate::judge::{ECHO_S, LONE_RANGE_M, Match, Vote, Witness};
use crate::rule::Rule;
use crate::sources::{SOUND_MPS, SourceId, doubt_m};
use crate::zone::{Point, along, compass_deg, cross, distance_m, flat};

/// Two positions this near, besides their errors, are one place.
const SAME_PLACE_M: f64 = 25.0;
/// Two directions this near are one.
const SAME_WAY_DEG: f64 = 30.0;
/// Two nodes this near may hear one sound.
const EARSHOT_M: f64 = 1500.0;
/// A sound that was over for this long when it came is late.
const LATE_S: f64 = 10.0;
/// An alert is revised after a quarter of its age, within these bounds. A first position does not wait.
const REVISING_S: (f64, f64) = (0.5, 10.0);
/// The source that places an incident gives way to another once it has been silent for this long.
const SILENT_S: f64 = 1.0;

/// The latest of one node's sounds in an incident.
struct Testimony {
    evidence: Evidence,
    span: (Time, Time),
    /// Its confidence in the rule's labels, or else its level, far below that.
    weight: f64,
}

impl Testimony {
    fn new((Witness { ear, hearing }, vote): &(Witness, Option<Vote>)) -> Self {
        let voted = vote.as_ref().map(|vote| &vote.label);
        let evidence = Evidence {
            node: ear.name.clone(),
            position_m: ear.position_m,
            compasses_deg: compasses_deg(ear.heading, hearing.direction),
            azimuth_deg: hearing.direction.map(|direction| direction.azimuth.degrees()),
            level_db: hearing.level_db(),
            label: voted.or(hearing.likeliest()).cloned(),
        };
        let weight = voted.map_or(evidence.level_db.unwrap_or(-1e3) - 1e3, |label| label.confidence);
        Self { evidence, span: vote.as_ref().map_or((hearing.first, hearing.last), |vote| vote.span), weight }
    }

    fn node(&self) -> Option<Point> {
        self.evidence.position_m.map(flat)
    }

    /// Whether it may have heard something at this place.
    fn points_at(&self, fix: &Fix) -> bool {
        let (here, Some(node)) = (flat(fix.position_m), self.node()) else { return false };
        let range_m = distance_m(node, here);
        let gate_deg = || SAME_WAY_DEG / 2.0 + (SAME_PLACE_M / 2.0 + doubt_m(fix)).atan2(range_m).to_degrees();
        let is_aimed = |degrees: &f64| wrap_deg(degrees - compass_deg(node, here)).abs() < gate_deg();
        match self.evidence.compasses_deg {
            [None, _] => range_m < LONE_RANGE_M.1,
            both => range_m < EARSHOT_M && both.iter().flatten().any(is_aimed),
        }
    }

    /// Whether the two began together, given the way between the nodes, or one node hears both at once. Directions
    /// are not asked, since echoes come from anywhere.
    fn coincides(&self, other: &Self) -> bool {
        if self.evidence.node == other.evidence.node {
            return gap_s(self.span, other.span) < ECHO_S;
        }
        let apart_m = self.node().zip(other.node()).map_or(LONE_RANGE_M.1, |(own, other)| distance_m(own, other));
        apart_m < EARSHOT_M && self.span.0.seconds_since(other.span.0).abs() < ECHO_S + apart_m / SOUND_MPS
    }

    /// Whether the two may be of one place.
    fn agrees(&self, other: &Self) -> bool {
        if self.evidence.node == other.evidence.node {
            let azimuths_deg = self.evidence.azimuth_deg.zip(other.evidence.azimuth_deg);
            return azimuths_deg.is_none_or(|(own, other)| wrap_deg(own - other).abs() < SAME_WAY_DEG);
        }
        let Some((own, others)) = self.node().zip(other.node()) else { return false };
        let ray = |node, degrees| [node, along(node, degrees, LONE_RANGE_M.1)];
        match self.evidence.compasses_deg[0].zip(other.evidence.compasses_deg[0]) {
            Some((own_deg, other_deg)) => cross(ray(own, own_deg), ray(others, other_deg)),
            None => distance_m(own, others) < LONE_RANGE_M.1,
        }
    }
}

/// Negative if they overlap.
fn gap_s(one: (Time, Time), other: (Time, Time)) -> f64 {
    one.0.max(other.0).seconds_since(one.1.min(other.1))
}

/// A match, made ready to be held against many incidents.
pub(crate) struct Candidate<'a> {
    pub found: &'a Match<'a>,
    testimonies: Vec<Testimony>,
}

impl<'a> Candidate<'a> {
    pub(crate) fn new(found: &'a Match<'a>) -> Self {
        Self { found, testimonies: found.witnesses.iter().take(MAX_EVIDENCE).map(Testimony::new).collect() }
    }

    fn centre(&self) -> Option<Point> {
        self.found.source.map(|(_, source)| flat(source.fix.position_m)).or(self.testimonies[0].node())
    }
}

pub(crate) struct Incident {
    /// Its id is zero until it is raised. Its message and evidence are those last told.
    alert: Alert,
    testimonies: Vec<Testimony>,
    centre: Option<Point>,
    /// When the source that places it was last heard.
    placed: Time,
    /// Whether it rests on more than one track or event.
    has_many_sources: bool,
    /// When anything of it last came.
    pub came: Time,
    /// When it was raised, and last told, and what was told then.
    told: Option<(Time, Time, Alert)>,
}

impl Incident {
    pub(crate) fn new(rule: &Rule, candidate: &Candidate, now: Time) -> Self {
        let (first, last) = candidate.found.span;
        Self {
            alert: Alert { rule: rule.name.clone(), zone: rule.zone.clone(), first, last, ..Alert::default() },
            testimonies: Vec::new(),
            centre: None,
            placed: Time::EARLIEST,
            has_many_sources: false,
            came: now,
            told: None,
        }
    }

    /// Goes on from an earlier run's last word.
    pub(crate) fn resumed(alert: Alert, now: Time) -> Self {
        let span = (alert.first, alert.last);
        let testimony = |evidence: &Evidence| {
            let weight = evidence.label.as_ref().map_or(-1e3, |label| label.confidence);
            Testimony { evidence: evidence.clone(), span, weight }
        };
        let testimonies = Vec::from_iter(alert.evidence.iter().map(testimony));
        let centre = alert.place.as_ref().map(|(_, fix)| flat(fix.position_m)).or(testimonies[0].node());
        let (placed, told) = (alert.last, Some((now, now, alert.clone())));
        Self { alert, testimonies, centre, placed, has_many_sources: true, came: now, told }
    }

    pub(crate) fn lasted_s(&self) -> f64 {
        self.alert.last.seconds_since(self.alert.first)
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.told.is_some()
    }

    /// Whether its last word has been said.
    pub(crate) fn is_closed(&self) -> bool {
        self.told.as_ref().is_some_and(|(.., told)| !told.ongoing)
    }

    pub(crate) fn is_in_time(&self, span: (Time, Time), rule: &Rule) -> bool {
        !self.alert.withdrawn && gap_s((self.alert.first, self.alert.last), span) <= rule.max_pause_s
    }

    /// How far off a sound is, if it can be part of this. Two that both have positions must be in one place.
    pub(crate) fn distance_m(&self, candidate: &Candidate) -> Option<f64> {
        let apart_m = self.centre.zip(candidate.centre()).map_or(EARSHOT_M, |(own, other)| distance_m(own, other));
        if apart_m > 2.0 * EARSHOT_M {
            return None;
        }
        let (own, new) = (&self.testimonies, &candidate.testimonies);
        let any_pair = |holds: fn(&Testimony, &Testimony) -> bool| own.iter().any(|a| new.iter().any(|b| holds(a, b)));
        let belongs = match (&self.alert.place, candidate.found.source) {
            (Some((_, fix)), Some((_, source))) => apart_m < SAME_PLACE_M + doubt_m(fix) + doubt_m(&source.fix),
            (Some((_, fix)), None) => new[0].points_at(fix) || any_pair(Testimony::coincides),
            (None, Some((_, source))) => own[0].points_at(&source.fix) || any_pair(Testimony::coincides),
            (None, None) => any_pair(Testimony::coincides) || any_pair(Testimony::agrees),
        };
        belongs.then_some(apart_m)
    }

    pub(crate) fn add(&mut self, candidate: Candidate, now: Time) {
        let (alert, found) = (&mut self.alert, candidate.found);
        (alert.first, alert.last, self.came) = (alert.first.min(found.span.0), alert.last.max(found.span.1), now);
        if let Some((id, source)) = found.source {
            let is_own = alert.place.as_ref().map(|(own, _)| own == id);
            self.has_many_sources |= is_own == Some(false);
            alert.level_db.take_if(|_| is_own.is_none());
            if is_own != Some(false) || found.span.1.seconds_since(self.placed) > SILENT_S {
                (alert.place, self.placed) = (Some((id.clone(), source.fix)), found.span.1);
                self.centre = candidate.centre();
            }
        }
        self.centre = self.centre.or(candidate.centre());
        if found.source.is_some() == alert.place.is_some() && found.level_db > alert.level_db {
            alert.level_db = found.level_db;
        }
        for new in candidate.testimonies {
            match self.testimonies.iter_mut().find(|old| old.evidence.node == new.evidence.node) {
                // A sound's own echo, or what the node could not name, does not replace it.
                Some(old) if old.weight > 0.0 && new.weight < 0.0 => {}
                Some(old) if new.weight < old.weight && new.span.0 != old.span.0 && old.coincides(&new) => {
                    old.span.1 = old.span.1.max(new.span.1);
                }
                Some(old) if new.span.1 < old.span.0 && !old.coincides(&new) => {}
                Some(old) => *old = new,
                None => self.testimonies.push(new),
            }
        }
        self.testimonies.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        self.testimonies.truncate(MAX_EVIDENCE);
        let best = self.testimonies.iter().find_map(|testimony| testimony.evidence.label.as_ref());
        if best.map(|label| label.confidence) > alert.label.as_ref().map(|label| label.confidence) {
            alert.label = best.cloned();
        }
    }

    /// The event that placed it is no more, or is not where the rule asks.
    pub(crate) fn retract(&mut self, event: &SourceId, stands_unplaced: bool) {
        if self.has_many_sources || self.alert.place.as_ref().is_none_or(|(own, _)| own != event) {
            return;
        }
        if stands_unplaced {
            (self.alert.place, self.alert.level_db) = (None, self.testimonies[0].evidence.level_db);
        } else {
            self.alert.withdrawn = true;
        }
    }

    /// Raises or revises its alert, if that is due. `ends` closes it whatever the time.
    pub(crate) fn tell(&mut self, rule: &Rule, now: Time, ends: bool, outbox: &mut Outbox) {
        let alert = &mut self.alert;
        alert.ongoing = !ends && !alert.withdrawn && now.seconds_since(alert.last) <= rule.max_pause_s;
        let raised = match &self.told {
            Some((raised, at, told)) => {
                let outline = |alert: &Alert| (alert.ongoing, alert.withdrawn, alert.place.is_some());
                let wait_s = (now.seconds_since(*raised) / 4.0).clamp(REVISING_S.0, REVISING_S.1);
                if outline(told) == outline(alert) && (self.came <= *at || now.seconds_since(*at) < wait_s) {
                    return;
                }
                *raised
            }
            None if ends || alert.withdrawn || alert.last.seconds_since(alert.first) < rule.min_duration_s => return,
            None => {
                (alert.id, alert.late) = (outbox.new_id(), now.seconds_since(alert.last) > LATE_S);
                now
            }
        };
        let evidence = Vec::from_iter(self.testimonies.iter().map(|testimony| testimony.evidence.clone()));
        if self.told.as_ref().is_none_or(|(.., told)| told.evidence != evidence || told.place != alert.place) {
            alert.evidence = evidence;
            alert.message = alert.describe();
        }
        if self.told.as_ref().is_none_or(|(.., told)| told != alert) {
            outbox.alerts.push(alert.clone());
        }
        self.told = Some((raised, now, alert.clone()));
    }
}
