//! What each node has heard of late: its bearings, onsets and labels, gathered into sounds.

use std::collections::HashMap;

use tyto_common::angle::{Azimuth, Heading};
use tyto_common::report::{Content, Direction, Label, Name, Report, Sound};
use tyto_common::site::Site;
use tyto_common::time::Time;

use crate::sources::SourceId;

/// A sound is judged for this long after anything about it came, and a label holds as long after a newer one.
const FRESH_S: f64 = 4.0;
/// A sound waits this long for its label. After a longer gap its id is taken for another sound's.
const KEPT_S: f64 = 15.0;
/// A bearing without an id continues a sound that was this near, in degrees and in seconds.
const CONTINUES: (f64, f64) = (15.0, 2.0);
/// A peak of level holds for this long.
const PEAK_S: f64 = 1.0;
/// A classifier's label is about this much sound before its time.
const LABELLED_S: f64 = 1.5;
/// The most sounds for a node, and labellings for a sound. The oldest go first.
const MAX_KEPT: usize = 1024;
/// Fewer bearings in a row than this come by chance.
const LASTING_BEARINGS: u32 = 3;

/// One labelling of a sound.
pub(crate) struct Guess {
    pub labels: Vec<Label>,
    /// The stretch of sound that it is about. The latest reaches to the end of time.
    pub span: (Time, Time),
    came: Time,
}

/// One sound at one node.
pub(crate) struct Hearing {
    /// Unique over all nodes.
    pub key: u64,
    id: Option<u64>,
    pub is_sudden: bool,
    bearings: u32,
    pub first: Time,
    pub last: Time,
    came: Time,
    pub direction: Option<Direction>,
    /// The recent peak, and its time.
    pub level_db: Option<(f64, Time)>,
    pub guesses: Vec<Guess>,
    /// The track or event that it belongs to.
    pub source: Option<SourceId>,
}

impl Hearing {
    pub(crate) fn is_fresh(&self, now: Time) -> bool {
        now.seconds_since(self.came) < FRESH_S
    }

    /// Only an id or an event can bring back a sound that is no longer fresh.
    fn is_kept(&self, now: Time) -> bool {
        now.seconds_since(self.came) < if self.id.is_some() || self.is_sudden { KEPT_S } else { FRESH_S }
    }

    /// Has it judged again.
    pub(crate) fn refresh(&mut self, now: Time) {
        self.came = now;
    }

    pub(crate) fn is_chance(&self) -> bool {
        !self.is_sudden && self.bearings < LASTING_BEARINGS && self.guesses.is_empty()
    }

    pub(crate) fn level_db(&self) -> Option<f64> {
        self.level_db.map(|(level_db, _)| level_db)
    }

    pub(crate) fn likeliest(&self) -> Option<&Label> {
        self.guesses.last()?.labels.iter().max_by(|a, b| a.confidence.total_cmp(&b.confidence))
    }

    fn hear(&mut self, time: Time, direction: Option<Direction>, sound: &Sound, now: Time) {
        // Until now it may have had only a label, whose time is later than the sound's.
        if self.bearings == 0 && !self.is_sudden {
            self.last = time;
        }
        if time >= self.last || self.direction.is_none() {
            self.direction = direction.or(self.direction);
        }
        (self.first, self.last) = (self.first.min(time), self.last.max(time));
        if let Some(level_db) = sound.level_db
            && self.level_db.is_none_or(|(peak_db, at)| {
                level_db > peak_db || time.seconds_since(at) > PEAK_S && now.seconds_since(time) < FRESH_S
            })
        {
            self.level_db = Some((level_db, time));
        }
        if let Some(label) = &sound.label {
            self.guess(std::slice::from_ref(label), time, time, now);
        }
    }

    fn guess(&mut self, labels: &[Label], from: Time, time: Time, now: Time) {
        if let Some(latest) = self.guesses.last_mut() {
            latest.came = now;
            if latest.labels == labels {
                return;
            }
            latest.span.1 = from.max(latest.span.0.plus_seconds(LABELLED_S).min(time));
        }
        self.guesses.retain(|guess| now.seconds_since(guess.came) < FRESH_S);
        self.guesses.drain(..self.guesses.len().saturating_sub(MAX_KEPT));
        self.guesses.push(Guess { labels: labels.to_vec(), span: (from, Time::LATEST), came: now });
    }

    /// How far a bearing without an id is from continuing it, in degrees.
    fn gap_deg(&self, time: Time, azimuth: Azimuth) -> Option<f64> {
        let is_open = self.id.is_none() && !self.is_sudden && time != self.last;
        let direction = self.direction.filter(|_| is_open && time.seconds_since(self.last).abs() < CONTINUES.1)?;
        let apart_deg = (direction.azimuth.degrees() - azimuth.degrees()).abs();
        Some(apart_deg.min(360.0 - apart_deg)).filter(|&gap_deg| gap_deg < CONTINUES.0)
    }
}

/// One node.
pub(crate) struct Ear {
    pub name: Name,
    pub position_m: Option<[f64; 3]>,
    pub heading: Option<Heading>,
    pub hearings: Vec<Hearing>,
    /// When it last gave a label that a rule names.
    pub alarmed: Option<Time>,
}

/// The compass bearing of a direction, and the other that a linear array cannot tell from it.
pub(crate) fn compasses_deg(heading: Option<Heading>, direction: Option<Direction>) -> [Option<f64>; 2] {
    let Some((heading, Direction { azimuth, axis, .. })) = heading.zip(direction) else { return [None; 2] };
    let compass_deg = |azimuth: Azimuth| Heading::from_degrees(heading.degrees() - azimuth.degrees()).degrees();
    [Some(compass_deg(azimuth)), axis.map(|axis| compass_deg(azimuth.mirrored(axis)))]
}

impl Ear {
    fn numbered(&self, id: u64, time: Time) -> Option<usize> {
        self.hearings.iter().rposition(|it| it.id == Some(id) && time.seconds_since(it.last).abs() < KEPT_S)
    }

    fn continued(&self, time: Time, azimuth: Azimuth) -> Option<usize> {
        let gaps = self.hearings.iter().enumerate().filter_map(|(index, it)| Some((index, it.gap_deg(time, azimuth)?)));
        gaps.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
    }

    /// The sound at `index`, or else a new one.
    fn touch(&mut self, index: Option<usize>, id: Option<u64>, [time, now]: [Time; 2], keys: &mut u64) -> &mut Hearing {
        let index = index.unwrap_or_else(|| {
            *keys += 1;
            self.hearings.drain(..self.hearings.len().saturating_sub(MAX_KEPT));
            self.hearings.push(Hearing {
                key: *keys,
                id,
                is_sudden: false,
                bearings: 0,
                first: time,
                last: time,
                came: now,
                direction: None,
                level_db: None,
                guesses: Vec::new(),
                source: None,
            });
            self.hearings.len() - 1
        });
        self.hearings[index].came = now;
        &mut self.hearings[index]
    }
}

/// The listed nodes, and the others that have heard something of late.
#[derive(Default)]
pub(crate) struct Ears {
    pub all: HashMap<Name, Ear>,
    /// How many of them are placed.
    pub placed: usize,
    keys: u64,
}

impl Ears {
    fn ear<'a>(all: &'a mut HashMap<Name, Ear>, name: &Name) -> &'a mut Ear {
        let new = || Ear { name: name.clone(), position_m: None, heading: None, hearings: Vec::new(), alarmed: None };
        all.entry(name.clone()).or_insert_with(new)
    }

    pub(crate) fn set_site(&mut self, site: &Site) {
        self.all.values_mut().for_each(|ear| (ear.position_m, ear.heading) = (None, None));
        for node in &site.nodes {
            let ear = Self::ear(&mut self.all, &node.name);
            (ear.position_m, ear.heading) = (Some(node.position_m), node.heading);
        }
        self.placed = site.nodes.len();
    }

    pub(crate) fn position_m(&self, node: &str) -> Option<[f64; 3]> {
        self.all.get(node)?.position_m
    }

    pub(crate) fn hear(
        &mut self,
        Report { node, time, content }: &Report,
        now: Time,
        is_named: impl Fn(&Label) -> bool,
    ) {
        let (ear, time, keys) = (Self::ear(&mut self.all, node), *time, &mut self.keys);
        if content.labels().any(is_named) {
            ear.alarmed = Some(now);
        }
        match content {
            Content::Bearings(bearings) => {
                for bearing in bearings {
                    let (id, azimuth) = (bearing.sound.id, bearing.direction.azimuth);
                    let index = id.map_or_else(|| ear.continued(time, azimuth), |id| ear.numbered(id, time));
                    let hearing = ear.touch(index, id, [time, now], keys);
                    hearing.hear(time, Some(bearing.direction), &bearing.sound, now);
                    hearing.bearings = hearing.bearings.saturating_add(1);
                }
            }
            Content::Onset(onset) => {
                let id = onset.sound.id;
                let hearing = ear.touch(id.and_then(|id| ear.numbered(id, time)), id, [time, now], keys);
                hearing.hear(time, onset.direction, &onset.sound, now);
                hearing.is_sudden = true;
            }
            Content::Labels { sound, labels } => {
                let hearing = ear.touch(ear.numbered(*sound, time), Some(*sound), [time, now], keys);
                hearing.guess(labels, time.plus_seconds(-LABELLED_S), time, now);
            }
            Content::Offline => {}
        }
    }

    pub(crate) fn forget_old(&mut self, now: Time) {
        self.all.retain(|_, ear| {
            ear.hearings.retain(|hearing| hearing.is_kept(now));
            ear.alarmed.take_if(|alarmed| now.seconds_since(*alarmed) >= KEPT_S);
            ear.position_m.is_some() || !ear.hearings.is_empty()
        });
    }
}
