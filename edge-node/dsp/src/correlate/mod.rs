//! Times calls that have no sharp start, by cross-correlating synchronised recordings.
//!
//! Each node's `recording` holds the last half minute of sound and its spectrogram. A call is given, or the `finder`
//! finds it there. The node that hears it best is the reference, against which `delay` measures the others.

mod delay;
mod finder;
mod recording;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;

use tyto_common::report::{Content, Label, Name, Onset, Report, Sound};
use tyto_common::time::Time;

use delay::{Delay, Matcher, NOISE_PROMINENCE};
use recording::Recording;

/// Only so much of a longer call is correlated.
const MAX_CALL_S: f64 = 10.0;
/// The greatest delay between nodes that can be asked for: 1.7 km.
pub const MAX_DELAY_S: f64 = 5.0;
/// Calls are taken in rounds of this length, loudest first.
const ROUND_S: f64 = 5.0;
/// A call is timed at no more than this many nodes, those that hear it best.
const MAX_NODES: usize = 32;
/// Nobody vouches for a call that the finder picks, so it needs this prominence at this many nodes, or at three on a
/// smaller site. Faint harmonics and repeated notes often match at one or two by chance.
const FOUND: (f32, usize) = (18.0, 4);
/// Two calls that overlap are one if their delays agree this well at most of their nodes.
const SAME_DELAY_S: f64 = 0.002;

/// A stretch of time and a band that hold one call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    /// When one of the nodes hears it.
    pub span: Range<Time>,
    /// May reach beyond what the recordings hold.
    pub band_hz: Range<f64>,
    /// The `event` value of its onsets. Without one it is numbered, and dropped if it is an earlier call over again.
    pub name: Option<Name>,
    /// What made it.
    pub label: Option<Label>,
    /// The node whose recording the span refers to. Otherwise it is the one that hears most there.
    pub heard_at: Option<usize>,
    /// The only nodes to use. Empty means all.
    pub nodes: Vec<usize>,
}

/// What became of the calls.
#[derive(Debug, Default)]
pub struct Summary {
    /// How many gave onsets.
    pub timed: u64,
    /// How many turned out to be one of those over again.
    pub repeated: u64,
    /// The given calls that fewer than two nodes were found to hear.
    pub untimed: Vec<Call>,
}

/// A call at one node.
#[derive(Clone, Copy)]
struct Arrival {
    node: usize,
    time: Time,
    sigma_s: f64,
}

/// A call that has been timed.
struct Timed {
    /// The reference first.
    arrivals: Vec<Arrival>,
    length_s: f64,
    band_hz: Range<f64>,
}

impl Timed {
    fn span_at(&self, node: usize) -> Option<Range<Time>> {
        let arrival = self.arrivals.iter().find(|arrival| arrival.node == node)?;
        Some(arrival.time..arrival.time.plus_seconds(self.length_s))
    }

    /// Whether it overlaps `other` and comes from the same place, as a harmonic does, or the same call at another node.
    fn repeats(&self, other: &Timed) -> bool {
        let shift_s = |arrival: &Arrival| Some(arrival.time.seconds_since(other.span_at(arrival.node)?.start));
        let shifts_s: Vec<f64> = self.arrivals.iter().filter_map(shift_s).collect();
        shifts_s.iter().filter(|shift_s| (-self.length_s..other.length_s).contains(shift_s)).any(|shift_s| {
            let agreeing = shifts_s.iter().filter(|each_s| (*each_s - shift_s).abs() < SAME_DELAY_S).count();
            agreeing >= 2 && 2 * agreeing > shifts_s.len()
        })
    }
}

fn overlap<T: PartialOrd>(a: &Range<T>, b: &Range<T>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Takes every node's audio side by side, in flat memory, and gives onsets that share an `event`.
pub struct Correlator {
    names: Vec<Name>,
    recordings: Vec<Recording>,
    max_delay_s: f64,
    /// Those still to come, in order of time. `None` if the calls are to be found.
    calls: Option<VecDeque<Call>>,
    /// Calls that begin before this have been dealt with.
    done: Option<Time>,
    recent: Vec<Timed>,
    matcher: Matcher,
    summary: Summary,
}

impl Correlator {
    /// `max_delay_s` is the longest that a call takes from one node that hears it to another.
    pub fn new(names: Vec<Name>, calls: Option<Vec<Call>>, max_delay_s: f64) -> Self {
        let calls = calls.map(|mut calls| {
            calls.sort_by_key(|call| call.span.start);
            calls.into()
        });
        Self {
            recordings: names.iter().map(|_| Recording::default()).collect(),
            names,
            max_delay_s: max_delay_s.clamp(0.0, MAX_DELAY_S),
            calls,
            done: None,
            recent: Vec::new(),
            matcher: Matcher::default(),
            summary: Summary::default(),
        }
    }

    /// Adds one channel of a node's audio, whose first sample was heard at `start`. Keep the nodes within a few
    /// seconds of each other, and call [`Self::advance`] as they go.
    pub fn push(&mut self, node: usize, start: Time, rate_hz: u32, samples: &[f32]) {
        self.recordings[node].push(start, rate_hz, samples);
    }

    /// Says that all audio before `time` has been pushed.
    pub fn advance(&mut self, time: Time, emit: &mut impl FnMut(Report)) {
        let needed_s = ROUND_S + MAX_CALL_S + self.max_delay_s;
        while let Some(from) = self.next_round().filter(|from| time.seconds_since(*from) >= needed_s) {
            self.round(from..from.plus_seconds(ROUND_S), emit);
        }
    }

    /// Deals with the rest.
    pub fn finish(mut self, emit: &mut impl FnMut(Report)) -> Summary {
        while let Some(from) = self.next_round() {
            self.round(from..from.plus_seconds(ROUND_S), emit);
        }
        self.summary.untimed.extend(self.calls.into_iter().flatten());
        self.summary
    }

    /// The first moment not yet dealt with at which any node has audio.
    fn next_round(&self) -> Option<Time> {
        self.recordings.iter().filter_map(|recording| recording.first_from(self.done.unwrap_or(Time::EARLIEST))).min()
    }

    fn round(&mut self, round: Range<Time>, emit: &mut impl FnMut(Report)) {
        let given = self.calls.is_some();
        let calls: Vec<Call> = match &mut self.calls {
            Some(calls) => {
                // Where two rows turn out to be one sound, the surer label stands.
                let confidence = |call: &Call| call.label.as_ref().map_or(0.0, |label| label.confidence);
                let mut due: Vec<_> =
                    calls.drain(..calls.partition_point(|call| call.span.start < round.end)).collect();
                due.sort_by(|a, b| confidence(b).total_cmp(&confidence(a)));
                due
            }
            None => finder::find(&mut self.recordings, &round),
        };
        for call in calls {
            let known = |timed: &Timed| {
                let span = call.heard_at.and_then(|node| timed.span_at(node));
                overlap(&timed.band_hz, &call.band_hz) && span.is_some_and(|span| overlap(&span, &call.span))
            };
            if !given && self.recent.iter().any(known) {
                continue;
            }
            match self.time(&call) {
                Some(timed) if call.name.is_none() && self.recent.iter().any(|other| timed.repeats(other)) => {
                    self.summary.repeated += 1
                }
                Some(timed) => {
                    self.report(&call, &timed, emit);
                    self.recent.push(timed);
                }
                None if given => self.summary.untimed.push(call),
                None => {}
            }
        }
        self.done = Some(round.end);
        let oldest = round.end.plus_seconds(-ROUND_S - self.max_delay_s);
        self.recent.retain(|timed| timed.arrivals[0].time.plus_seconds(timed.length_s) > oldest);
        self.recordings.iter_mut().for_each(|recording| recording.forget_before(oldest));
    }

    fn time(&mut self, call: &Call) -> Option<Timed> {
        let span = call.span.start..call.span.end.min(call.span.start.plus_seconds(MAX_CALL_S));
        let nodes = (0..self.recordings.len()).filter(|node| call.nodes.is_empty() || call.nodes.contains(node));
        let mut heard: Vec<_> = nodes
            .filter_map(|node| Some((node, self.recordings[node].take(&span)?.profile(&span, &call.band_hz))))
            .collect();
        heard.sort_by(|a, b| b.1.strength.total_cmp(&a.1.strength));
        heard.sort_by_key(|(node, _)| Some(*node) != call.heard_at);
        heard.truncate(MAX_NODES);
        let (_, profile) = heard.first()?;
        let takes: Vec<_> = heard.iter().map(|(node, _)| self.recordings[*node].held(&span)).collect::<Option<_>>()?;
        let (min_prominence, min_nodes) = match self.calls {
            Some(_) => (NOISE_PROMINENCE, 2),
            None => (FOUND.0, FOUND.1.min(takes.len() - 1).max(takes.len().min(3))),
        };
        let delays = self.matcher.delays(&takes, &span, profile, self.max_delay_s, min_prominence);
        let arrival = |(&(node, _), delay): (&(usize, _), Option<Delay>)| {
            delay.map(|Delay { seconds, sigma_s }| Arrival {
                node,
                time: profile.sounding.start.plus_seconds(seconds),
                sigma_s,
            })
        };
        let arrivals: Vec<_> = heard.iter().zip(delays).filter_map(arrival).collect();
        let length_s = profile.sounding.end.seconds_since(profile.sounding.start);
        (arrivals.len() >= min_nodes.max(2)).then_some(Timed { arrivals, length_s, band_hz: call.band_hz.clone() })
    }

    fn report(&mut self, call: &Call, timed: &Timed, emit: &mut impl FnMut(Report)) {
        self.summary.timed += 1;
        // The time keeps the names of separate runs apart, should their onsets be replayed together.
        let millis = Time::from_nanos(timed.arrivals[0].time.nanos() / 1_000_000 * 1_000_000);
        let event = call.name.clone().unwrap_or_else(|| format!("call{}-{millis}", self.summary.timed).into());
        for &Arrival { node, time, sigma_s } in &timed.arrivals {
            let span = time..time.plus_seconds(timed.length_s);
            let level_db =
                self.recordings[node].take(&span).and_then(|take| take.profile(&span, &timed.band_hz).level_db);
            let sound = Sound { id: None, level_db, label: call.label.clone() };
            let onset = Onset { direction: None, sound, time_sigma_s: Some(sigma_s), event: Some(event.clone()) };
            emit(Report { node: self.names[node].clone(), time, content: Content::Onset(Box::new(onset)) });
        }
    }
}
