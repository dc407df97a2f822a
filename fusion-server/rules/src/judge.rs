//! Whether one sound meets one rule, and if not, why.

use jiff::tz::TimeZone;
use tyto_common::report::Label;
use tyto_common::time::Time;

use crate::ears::{Ear, Hearing, compasses_deg};
use crate::rule::Rule;
use crate::silenced::Miss;
use crate::sources::{Source, SourceId};
use crate::zone::{Zone, along, flat};

/// A sound without a position is given this long to get one, or the longer time if the rule has a zone.
const PLACING_S: (f64, f64) = (1.0, 2.5);
/// A sound that one node hears is taken to be this near. If it is a named threat, it may be as far as the second.
pub(crate) const LONE_RANGE_M: (f64, f64) = (5.0, 300.0);
/// An echo comes at most this long after its sound, and at most this much louder.
pub(crate) const ECHO_S: f64 = 1.5;
const ECHO_DB: f64 = 3.0;
/// A track that meets a rule this soon after its sound began has met it from the start.
const YOUNG_S: f64 = 3.0;
/// What a classifier says when it cannot tell.
const NO_OPINION: [&str; 2] = ["other", "unknown"];

/// One node's part in a sound.
#[derive(Clone, Copy)]
pub(crate) struct Witness<'a> {
    pub ear: &'a Ear,
    pub hearing: &'a Hearing,
}

/// A track or an event with the nodes that hear it, or what one node alone hears. It has at least one witness.
pub(crate) struct Sound<'a> {
    pub source: Option<(&'a SourceId, &'a Source)>,
    pub witnesses: &'a [Witness<'a>],
}

/// What a node's labels say for a rule.
pub(crate) struct Vote {
    /// The likeliest of the rule's labels, with the confidence of them all.
    pub label: Label,
    pub span: (Time, Time),
}

/// A sound that meets a rule, its duration aside.
pub(crate) struct Match<'a> {
    pub source: Option<(&'a SourceId, &'a Source)>,
    /// The most telling first.
    pub witnesses: Vec<(Witness<'a>, Option<Vote>)>,
    pub span: (Time, Time),
    pub level_db: Option<f64>,
}

/// A rule with all that it refers to.
pub(crate) struct Judge<'a> {
    pub rule: &'a Rule,
    pub zone: Option<&'a Zone>,
    pub time_zone: &'a TimeZone,
    /// Whether the site has the nodes to place a sound.
    pub can_place: bool,
    pub now: Time,
}

impl Judge<'_> {
    /// The surest of a sound's recent labellings, over the span of all that are sure enough.
    fn vote(&self, hearing: &Hearing) -> Option<Vote> {
        let (mut best, mut span) = (None::<Label>, (Time::LATEST, Time::EARLIEST));
        for guess in &hearing.guesses {
            let named = guess.labels.iter().filter(|label| self.rule.names(&label.name));
            let Some(top) = named.clone().max_by(|a, b| a.confidence.total_cmp(&b.confidence)) else { continue };
            let confidence = named.map(|label| label.confidence).sum::<f64>().min(1.0);
            if self.is_sure(confidence) {
                span = (span.0.min(guess.span.0), span.1.max(guess.span.1));
            }
            if best.as_ref().is_none_or(|best| confidence > best.confidence) {
                best = Some(Label { name: top.name.clone(), confidence });
            }
        }
        let within = |time: Time| time.clamp(hearing.first, hearing.last);
        Some(Vote { label: best?, span: (within(span.0), within(span.1)) })
    }

    /// Confidences travel in single precision, which makes 0.7 a little less than that.
    fn is_sure(&self, confidence: f64) -> bool {
        confidence + 1e-6 >= self.rule.min_confidence
    }

    fn agrees(&self, hearing: &Hearing) -> bool {
        self.rule.labels.is_empty() || self.vote(hearing).is_some_and(|vote| self.is_sure(vote.label.confidence))
    }

    /// The sound as its labels allow it to be.
    fn by_label<'a>(&self, sound: &Sound<'a>) -> Result<Match<'a>, Miss> {
        let is_any = self.rule.labels.is_empty();
        let best = sound.witnesses.iter().filter(|_| !is_any).filter_map(|witness| self.vote(witness.hearing));
        match best.map(|vote| vote.label).max_by(|a, b| a.confidence.total_cmp(&b.confidence)) {
            None if !is_any => return Err(Miss::Label),
            Some(label) if !self.is_sure(label.confidence) => return Err(Miss::Unsure(label)),
            _ => {}
        }
        let sure = |hearing| self.vote(hearing).filter(|vote| self.is_sure(vote.label.confidence));
        let mut witnesses: Vec<_> = sound.witnesses.iter().map(|&it| (it, sure(it.hearing))).collect();
        let weight = |(witness, vote): &(Witness, Option<Vote>)| {
            vote.as_ref().map_or(witness.hearing.level_db().unwrap_or(-1e3) - 1e3, |vote| vote.label.confidence)
        };
        witnesses.sort_by(|a, b| weight(b).total_cmp(&weight(a)).then_with(|| a.0.ear.name.cmp(&b.0.ear.name)));

        // Some nodes may hear a threat in line with a track that the others know to be something else.
        let (mut source, first_node) = (sound.source, &witnesses[0].0.ear.name);
        let others = witnesses.iter().filter(|(witness, _)| witness.ear.name != *first_node);
        let knows = |label: &Label| label.confidence > 0.5 && !NO_OPINION.contains(&&*label.name);
        let denies = |(witness, vote): &&(Witness, Option<Vote>)| {
            vote.is_none() && witness.hearing.likeliest().is_some_and(knows)
        };
        let (denials, votes) =
            (others.clone().filter(denies).count(), witnesses.iter().filter(|it| it.1.is_some()).count());
        let is_alone = others.clone().all(|(it, _)| self.vote(it.hearing).is_none_or(|it| it.label.confidence < 0.1));
        if !is_any && matches!(source, Some((SourceId::Track(_), _))) && denials > if is_alone { 0 } else { votes } {
            source = None;
            witnesses.truncate(1);
        }
        let level_db = source.and_then(|(_, source)| source.level_db).or(witnesses[0].0.hearing.level_db());
        Ok(Match { span: self.span(source, &witnesses), source, witnesses, level_db })
    }

    fn span(&self, source: Option<(&SourceId, &Source)>, witnesses: &[(Witness, Option<Vote>)]) -> (Time, Time) {
        let join = |a: (Time, Time), b: (Time, Time)| (a.0.min(b.0), a.1.max(b.1));
        let voted = witnesses.iter().filter_map(|(_, vote)| Some(vote.as_ref()?.span)).reduce(join);
        let heard = witnesses.iter().map(|(it, _)| (it.hearing.first, it.hearing.last)).reduce(join);
        let (first, last) = voted.or(heard).unwrap_or((self.now, self.now));
        let peak = witnesses[0].0.hearing.level_db.filter(|_| self.rule.min_level_db.is_some());
        let is_old = last.seconds_since(first) > YOUNG_S;
        match (source, peak) {
            (Some((SourceId::Event(_), event)), _) => (event.time, event.time),
            // It has not been in the zone, or loud, for as long as it has been heard.
            (Some(_), _) if is_old && (self.rule.zone.is_some() || peak.is_some()) => (last, last),
            (None, Some((_, time))) if is_old => (time.clamp(first, last), last),
            _ => (first, last),
        }
    }

    /// Whether a node's unplaced sound is another view of a placed one, such as its echo.
    fn is_shadow(&self, Witness { ear, hearing }: Witness) -> bool {
        hearing.source.is_none()
            && ear.hearings.iter().filter(|placed| placed.source.is_some()).any(|placed| {
                let louder_db = hearing.level_db().zip(placed.level_db()).map_or(0.0, |(own, other)| own - other);
                (-ECHO_S..).contains(&hearing.first.seconds_since(placed.first))
                    && hearing.last.seconds_since(placed.last) < ECHO_S
                    && louder_db < ECHO_DB
                    && self.agrees(placed)
            })
    }

    fn in_zone(&self, found: &Match) -> Result<(), Miss> {
        let Some(zone) = self.zone else { return self.rule.zone.as_ref().map_or(Ok(()), |_| Err(Miss::NoZone)) };
        if let Some((_, source)) = found.source {
            return zone.contains(flat(source.fix.position_m)).then_some(()).ok_or(Miss::Outside);
        }
        let Witness { ear, hearing } = found.witnesses[0].0;
        let node = flat(ear.position_m.ok_or(Miss::Unplaced)?);
        let (near_m, far_m) = LONE_RANGE_M;
        let ranges_m = [near_m, if self.rule.labels.is_empty() { near_m } else { far_m }];
        let is_inside = match compasses_deg(ear.heading, hearing.direction) {
            [None, _] => zone.contains(node),
            both => both.iter().flatten().any(|&degrees| zone.meets(ranges_m.map(|it| along(node, degrees, it)))),
        };
        is_inside.then_some(()).ok_or(Miss::Unplaced)
    }

    pub(crate) fn judge<'a>(&self, sound: &Sound<'a>) -> Result<Match<'a>, Miss> {
        let found = self.by_label(sound)?;
        let first = found.witnesses[0].0;
        if found.source.is_none() {
            let wait_s = if self.rule.zone.is_some() { PLACING_S.1 } else { PLACING_S.0 };
            if self.can_place && first.ear.position_m.is_some() && self.now.seconds_since(first.hearing.first) < wait_s
            {
                return Err(Miss::Waiting);
            } else if self.is_shadow(first) {
                return Err(Miss::Echo);
            }
        }
        self.in_zone(&found)?;
        if self.rule.min_level_db.is_some_and(|least_db| found.level_db.is_none_or(|level_db| level_db < least_db)) {
            return Err(Miss::Quiet(found.level_db));
        }
        let is_on = [found.span.0, found.span.1].iter().any(|&time| self.rule.applies_at(time, self.time_zone));
        if is_on { Ok(found) } else { Err(Miss::Hours) }
    }
}
