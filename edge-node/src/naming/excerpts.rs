//! Decides when a node's sounds are listened to, and cuts out their audio.
//!
//! This is all of the labelling that runs beside the bearings: it only copies samples. In silence it cuts nothing.

use std::collections::VecDeque;

use tyto_common::report::{Bearing, Content, Direction, Report};
use tyto_common::time::Time;
use tyto_denoise::Aim;
use tyto_dsp::Format;
use tyto_learn::{RATE_HZ, WINDOW};

/// An excerpt is a lead-in, from which a beam and a denoiser learn, and then the window that is classified.
pub(super) const LEAD_IN_S: f64 = 0.3;
const WINDOW_S: f64 = WINDOW as f64 / RATE_HZ as f64;
/// Audio is taken in pieces no longer than this.
const PIECE_S: f64 = 0.05;
/// The window on lasting sounds is cut out this long after a report's time, so that their labels precede the next report.
const PAST_REPORT_S: f64 = 0.15;
/// Lasting sounds are listened to at every so many reports, which leaves no gap between windows. A new one is heard
/// more often until it fills its window, since the first holds little of it.
const USUAL_REPORTS: u32 = 5;
const LEAST_REPORTS: u32 = 2;
/// An onset's window begins this long before it, and also serves the onsets that follow within the second time.
const BEFORE_ONSET_S: f64 = 0.15;
const SHARED_S: f64 = 0.3;
/// Onsets this close share a beam, and so do all beyond the most beams.
const SAME_DEG: f64 = 20.0;
const MOST_BEAMS: usize = 3;
/// No beam keeps out an onset that is this much louder than its own sound, so a shot would lend its name to every
/// source in earshot. Such a window is passed over. From the sound's own direction it takes more, since barks and blows
/// peak far above their mean.
const DROWNING_DB: (f64, f64) = (25.0, 30.0);
/// An onset is reported this long after it, so a window on lasting sounds ends this much before it is cut out.
const ONSET_LAG_S: f64 = 0.1;

/// What one beam listens to.
pub(super) struct Target {
    /// Without one, a single microphone is used.
    pub aim: Option<Aim>,
    /// The sounds that get its labels.
    pub sounds: Vec<u64>,
    level_db: Option<f64>,
}

/// A recent onset.
struct Bang {
    frame: i64,
    aim: Option<Aim>,
    level_db: f64,
}

impl Bang {
    fn drowns(&self, target: &Target) -> bool {
        let is_elsewhere = self.aim.zip(target.aim).is_some_and(|(own, other)| own.degrees_from(other) >= SAME_DEG);
        let margin_db = if is_elsewhere { DROWNING_DB.0 } else { DROWNING_DB.1 };
        target.level_db.is_some_and(|level_db| self.level_db > level_db + margin_db)
    }
}

/// A stretch of audio, and what to name in it.
pub(super) struct Excerpt {
    /// When its last frame was heard.
    pub time: Time,
    pub interleaved: Vec<f32>,
    pub targets: Vec<Target>,
    /// The lasting sounds' directions.
    pub nulls: Vec<Aim>,
    /// The channels that are left out.
    pub faulty: Vec<usize>,
    /// Whether the targets are onsets.
    pub is_sudden: bool,
}

/// An excerpt whose audio is still to come.
struct Order {
    end_frame: i64,
    targets: Vec<Target>,
    nulls: Vec<Aim>,
    is_sudden: bool,
}

fn aim_at(direction: &Direction) -> Aim {
    Aim { azimuth_deg: direction.azimuth.degrees(), elevation_deg: direction.elevation_deg.unwrap_or(0.0) }
}

/// Keeps the last audio, and follows the reports on it.
pub(super) struct Excerpts {
    format: Format,
    /// Always full: before the audio there are zeros.
    tape: VecDeque<f32>,
    frames: i64,
    orders: Vec<Order>,
    /// The latest report's directions.
    aims: Vec<Aim>,
    /// The lasting sounds of the last order for them, and the reports since.
    ordered: Vec<u64>,
    reports_since: u32,
    /// The reports since an order last held a new sound.
    reports_since_new: u32,
    bangs: Vec<Bang>,
}

impl Excerpts {
    pub(super) fn new(format: Format) -> Self {
        let held_frames = ((LEAD_IN_S + WINDOW_S + ONSET_LAG_S + 3.0 * PIECE_S) * f64::from(format.rate_hz)) as usize;
        Self {
            format,
            tape: vec![0.0; held_frames * format.channels].into(),
            frames: 0,
            orders: Vec::new(),
            aims: Vec::new(),
            ordered: Vec::new(),
            reports_since: USUAL_REPORTS,
            reports_since_new: USUAL_REPORTS,
            bangs: Vec::new(),
        }
    }

    fn frames_in(&self, span_s: f64) -> i64 {
        (span_s * f64::from(self.format.rate_hz)).round() as i64
    }

    /// The most samples that may be recorded between two calls of [`Self::take`].
    pub(super) fn piece(&self) -> usize {
        self.frames_in(PIECE_S) as usize * self.format.channels
    }

    pub(super) fn record(&mut self, interleaved: &[f32]) {
        self.tape.drain(..interleaved.len());
        self.tape.extend(interleaved);
        self.frames += (interleaved.len() / self.format.channels) as i64;
    }

    /// `now` is the end of what has been recorded.
    pub(super) fn note(&mut self, report: &Report, now: Time) {
        let frame = self.frames + self.frames_in(report.time.seconds_since(now));
        match &report.content {
            Content::Bearings(bearings) => self.note_bearings(bearings, frame),
            Content::Onset(onset) => {
                let (oldest, aim) = (self.frames - (self.tape.len() / self.format.channels) as i64, onset.direction);
                self.bangs.retain(|bang| bang.frame > oldest);
                self.bangs.extend(onset.sound.level_db.map(|level_db| Bang {
                    frame,
                    aim: aim.as_ref().map(aim_at),
                    level_db,
                }));
                onset.sound.id.into_iter().for_each(|id| self.note_onset(id, onset.direction.as_ref(), frame));
            }
            Content::Labels { .. } | Content::Offline => {}
        }
    }

    fn note_bearings(&mut self, bearings: &[Bearing], frame: i64) {
        self.aims = bearings.iter().map(|bearing| aim_at(&bearing.direction)).collect();
        self.reports_since = self.reports_since.saturating_add(1);
        self.reports_since_new = self.reports_since_new.saturating_add(1);
        let ids: Vec<u64> = bearings.iter().filter_map(|bearing| bearing.sound.id).collect();
        let has_new = ids.iter().any(|id| !self.ordered.contains(id));
        let period = if has_new || self.reports_since_new < USUAL_REPORTS { LEAST_REPORTS } else { USUAL_REPORTS };
        // A window that reaches back before the audio holds a jump from nothing, which sounds like a bang.
        let is_too_soon = frame < self.frames_in(WINDOW_S);
        if is_too_soon || ids.is_empty() || self.reports_since < period {
            return;
        }
        let target = |(Bearing { sound, .. }, &aim): (&Bearing, _)| Target {
            aim: Some(aim),
            sounds: Vec::from_iter(sound.id),
            level_db: sound.level_db,
        };
        self.orders.push(Order {
            end_frame: frame + self.frames_in(PAST_REPORT_S),
            targets: bearings.iter().zip(&self.aims).map(target).collect(),
            nulls: self.aims.clone(),
            is_sudden: false,
        });
        (self.ordered, self.reports_since) = (ids, 0);
        if has_new {
            self.reports_since_new = 0;
        }
    }

    fn note_onset(&mut self, id: u64, direction: Option<&Direction>, frame: i64) {
        let end_frame = frame + self.frames_in(WINDOW_S - BEFORE_ONSET_S);
        let (target, shared) =
            (Target { aim: direction.map(aim_at), sounds: vec![id], level_db: None }, self.frames_in(SHARED_S));
        let Some(order) = self.orders.iter_mut().rfind(|order| order.is_sudden && end_frame - order.end_frame < shared)
        else {
            let nulls = self.aims.clone();
            return self.orders.push(Order { end_frame, targets: vec![target], nulls, is_sudden: true });
        };
        let apart_deg = |other: &Target| other.aim.zip(target.aim).map_or(0.0, |(a, b)| a.degrees_from(b));
        let is_full = order.targets.len() == MOST_BEAMS;
        let nearest = order.targets.iter_mut().min_by(|a, b| apart_deg(a).total_cmp(&apart_deg(b)));
        match nearest.filter(|nearest| is_full || apart_deg(nearest) < SAME_DEG) {
            Some(nearest) => nearest.sounds.push(id),
            None => order.targets.push(target),
        }
    }

    /// The audio has ended, so every excerpt ends with it at the latest.
    pub(super) fn end(&mut self) {
        self.orders.iter_mut().for_each(|order| order.end_frame = order.end_frame.min(self.frames));
    }

    /// The next excerpt whose audio is all there.
    pub(super) fn take(&mut self, now: Time, faulty: impl Iterator<Item = usize>) -> Option<Excerpt> {
        let due = self.orders.iter().position(|order| order.end_frame <= self.frames)?;
        let Order { mut end_frame, mut targets, nulls, is_sudden } = self.orders.remove(due);
        if !is_sudden {
            end_frame -= self.frames_in(ONSET_LAG_S);
            let frames = end_frame - self.frames_in(LEAD_IN_S + WINDOW_S)..end_frame;
            let bangs = self.bangs.iter().filter(|bang| frames.contains(&bang.frame));
            targets.retain(|target| !bangs.clone().any(|bang| bang.drowns(target)));
        }
        let (later, Format { rate_hz, channels }) = (self.frames - end_frame, self.format);
        let length = self.frames_in(LEAD_IN_S + WINDOW_S) as usize * channels;
        let start = (self.tape.len() - length).saturating_sub(later as usize * channels);
        Some(Excerpt {
            time: now.plus_seconds(-(later + 1) as f64 / f64::from(rate_hz)),
            interleaved: self.tape.make_contiguous()[start..][..length].to_vec(),
            targets,
            nulls,
            faulty: faulty.collect(),
            is_sudden,
        })
    }
}

#[cfg(test)]
mod tests {
    use tyto_common::angle::Azimuth;
    use tyto_common::report::{Onset, Sound};

    use super::*;

    fn towards(degrees: f64) -> Direction {
        Direction { azimuth: Azimuth::from_degrees(degrees), ..Direction::default() }
    }

    fn sound(id: u64) -> Sound {
        Sound { id: Some(id), ..Sound::default() }
    }

    /// Ten seconds of samples that each hold their own time, with what is said at each twentieth of a second.
    fn cut(said: impl Fn(u64) -> Option<Content>) -> Vec<Excerpt> {
        let (mut excerpts, mut cut) = (Excerpts::new(Format { rate_hz: 8000, channels: 1 }), Vec::new());
        for step in 0..200 {
            excerpts.record(&Vec::from_iter((400 * step..400 * (step + 1)).map(|frame| frame as f32 / 8000.0)));
            let now = Time::from_seconds((step + 1) as f64 / 20.0);
            if let Some(content) = said(step + 1) {
                excerpts.note(&Report { node: "n".into(), time: now, content }, now);
            }
            cut.extend(excerpts.take(now, std::iter::empty()));
        }
        cut
    }

    #[test]
    fn silence_gives_no_excerpt_and_a_lasting_sound_one_a_second_once_it_fills_a_window() {
        assert!(cut(|step| (step % 4 == 0).then(|| Content::Bearings(Vec::new()))).is_empty());
        let bearings = Content::Bearings(vec![Bearing { direction: towards(10.0), sound: sound(1) }]);
        let excerpts = cut(|step| (step % 4 == 0 && step >= 100).then(|| bearings.clone()));
        assert_eq!(excerpts.len(), 7);
        for (report_s, excerpt) in [5.0, 5.4, 5.8, 6.8, 7.8, 8.8, 9.8].into_iter().zip(excerpts) {
            let last_s = f64::from(*excerpt.interleaved.last().unwrap());
            assert!((last_s - excerpt.time.seconds()).abs() < 1e-5 && (last_s - report_s - 0.05).abs() < 1e-3);
        }
    }

    #[test]
    fn a_sound_that_is_there_from_the_start_is_heard_in_a_whole_window() {
        let bearings = Content::Bearings(vec![Bearing { direction: towards(10.0), sound: sound(1) }]);
        let first = cut(|step| (step % 4 == 0).then(|| bearings.clone())).remove(0);
        assert!((WINDOW_S..1.1).contains(&first.time.seconds()), "{}", first.time.seconds());
    }

    #[test]
    fn a_shot_does_not_lend_its_name_to_a_quiet_sound() {
        let heard = |id, level_db| Sound { level_db: Some(level_db), ..sound(id) };
        let bearing = |id, degrees, level_db| Bearing { direction: towards(degrees), sound: heard(id, level_db) };
        let bearings = vec![bearing(1, 110.0, -60.0), bearing(2, 100.0, -47.0), bearing(3, 200.0, -47.0)];
        let shot = Onset { direction: Some(towards(105.0)), sound: heard(4, -20.0), ..Onset::default() };
        let excerpts = cut(|step| match step {
            110 => Some(Content::Onset(Box::new(shot.clone()))),
            _ => (step % 4 == 0 && (100..160).contains(&step)).then(|| Content::Bearings(bearings.clone())),
        });
        let named = |excerpt: &Excerpt| Vec::from_iter(excerpt.targets.iter().map(|target| target.sounds[0]));
        let all: &[u64] = &[1, 2, 3];
        assert_eq!(Vec::from_iter(excerpts.iter().map(named)), [all, all, &[2], &[4], all, all]);
    }

    #[test]
    fn a_storm_of_onsets_is_all_named_at_a_bounded_cost() {
        let onset = |id| Onset { direction: Some(towards(77.0 * id as f64)), sound: sound(id), ..Onset::default() };
        let excerpts = cut(|step| (40..100).contains(&step).then(|| Content::Onset(Box::new(onset(step)))));
        assert!(excerpts.len() == 10 && excerpts.iter().all(|excerpt| excerpt.targets.len() == MOST_BEAMS));
        let targets = excerpts.into_iter().flat_map(|excerpt| excerpt.targets);
        let mut named: Vec<u64> = targets.flat_map(|target| target.sounds).collect();
        named.sort_unstable();
        assert_eq!(named, Vec::from_iter(40..100));
    }
}
