//! What a node says next on a connection. It does no I/O and reads no clock.
//!
//! Live reports go at once, unless a busy server asks for bearings to be gathered. The backlog and clips go in small
//! pieces, each with a probe, and the next only when that has been echoed. So they take what the link can spare, and a
//! live report never queues behind more than one piece.

use std::time::Duration;

use tyto_common::time::Time;
use tyto_proto::CHECK_PERIOD;
use tyto_proto::v1::{self, report::Content};

use super::state::State;

/// The most reports in one message: live ones, and those of a backlog.
const BATCH_REPORTS: (usize, usize) = (100, 50);
/// Pieces are at least this far apart, which makes a backlog about half of what a server takes.
const PIECE_SPACING: Duration = Duration::from_millis(90);
/// With nothing to report, the node still speaks this often, or it would lose its name to a namesake.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A connection begins with so many probes in a row, while the tracks come back.
const FIRST_PROBES: u32 = 8;

#[derive(Default)]
pub(super) struct Talk {
    echoes: u32,
    /// The oldest probe that has not been answered.
    awaited: Option<Time>,
    /// How long a stretch of bearings the server wants in each message.
    gather: Duration,
    /// When the last piece went, the last health, and the last message of any kind.
    carried: Option<Time>,
    checked: Option<Time>,
    spoke: Option<Time>,
}

fn is_due(last: Option<Time>, period: Duration, now: Time) -> bool {
    last.is_none_or(|last| now >= last + period)
}

/// The next piece of a clip, or else of the backlog.
fn piece(state: &mut State) -> Option<v1::Batch> {
    if let clip @ Some(_) = state.clips.as_mut().and_then(|clips| clips.take_piece()) {
        return Some(v1::Batch { clip, ..v1::Batch::default() });
    }
    let (mut reports, origin) = state.outbox.take_old(BATCH_REPORTS.1);
    if let Some(origin) = origin {
        reports.iter_mut().for_each(|report| state.clock.stamp_earlier(report, origin.uptime.as_ref()));
    }
    (!reports.is_empty()).then(|| v1::Batch { reports, boot_id: origin.map(|it| it.boot_id), ..v1::Batch::default() })
}

impl Talk {
    fn next(&mut self, state: &mut State, now: Time) -> Option<v1::Batch> {
        // No report leaves before the node knows what the time is, since the server refuses those from the future.
        let correction = state.clock.correction(now);
        let is_time = state.outbox.has_gathered(self.gather) || is_due(self.spoke, HEARTBEAT, now);
        let reports = correction.filter(|_| is_time).map_or_else(Vec::new, |_| state.outbox.take_live(BATCH_REPORTS.0));
        let (mut batch, is_clear) = (v1::Batch { reports, ..v1::Batch::default() }, self.awaited.is_none());
        let mut probes = is_clear && (self.echoes < FIRST_PROBES || correction.is_none());
        if is_clear
            && !probes
            && batch.reports.is_empty()
            && is_due(self.carried, PIECE_SPACING, now)
            && let Some(piece) = piece(state)
        {
            (batch, probes, self.carried) = (piece, true, Some(now));
        }
        if batch.reports.is_empty() && !probes && !is_due(self.spoke, HEARTBEAT, now) {
            return None;
        }
        if is_due(self.checked, CHECK_PERIOD, now) {
            batch.health = correction.map(|_| state.health(now));
            (probes, self.checked) = (true, correction.map(|_| now));
        }
        if probes {
            batch.probe = Some(now.nanos());
            self.awaited.get_or_insert(now);
        }
        for report in &mut batch.reports {
            if batch.boot_id.is_none() {
                state.clock.stamp(report);
            }
            // Only an onset's time is weighed by it.
            let is_onset = matches!(report.content, Some(Content::Onset(_)));
            report.clock_sigma_s.take_if(|&mut sigma_s| !is_onset || sigma_s == 0.0);
        }
        self.spoke = Some(now);
        let sent_time_ns = correction.map(|correction| now.plus_seconds(-correction.ahead_s).nanos());
        Some(v1::Batch { sent_time_ns, level_db: state.meter.level_db(now), ..batch })
    }
}

impl State {
    pub(super) fn connect(&mut self, now: Time) {
        self.talk = Some(Talk::default());
        self.outbox.rewind(now);
        self.clips.iter_mut().for_each(|clips| clips.rewind());
    }

    /// What to send now, if anything. Call it until it gives nothing.
    pub(super) fn next_batch(&mut self, now: Time) -> Option<v1::Batch> {
        let mut talk = self.talk.take()?;
        let batch = talk.next(self, now);
        self.talk = Some(talk);
        batch
    }

    pub(super) fn take_reply(&mut self, reply: &v1::ServerMessage, now: Time) {
        let earlier = reply.earlier.iter().map(|receipt| (Some(receipt.boot_id), &receipt.acknowledged));
        for (boot_id, ranges) in earlier.chain([(None, &reply.acknowledged)]) {
            ranges.iter().for_each(|&range| self.outbox.acknowledge(boot_id, range));
        }
        if let Some((gather_ms, talk)) = reply.gather_ms.zip(self.talk.as_mut()) {
            talk.gather = Duration::from_millis(gather_ms.into());
        }
        if let Some((echo, talk)) = reply.echo.zip(self.talk.as_mut()) {
            let sent = Time::from_nanos(echo.probe);
            self.clock.offset.take(sent, Time::from_nanos(echo.time_ns), now);
            talk.awaited.take_if(|awaited| *awaited <= sent);
            talk.echoes = talk.echoes.saturating_add(1);
        }
        if let Some((request, clips)) = reply.clip.zip(self.clips.as_mut()) {
            let ahead_s = self.clock.correction(now).map_or(0.0, |correction| correction.ahead_s);
            let span = [request.from_ns, request.to_ns].map(|time_ns| Time::from_nanos(time_ns).plus_seconds(ahead_s));
            clips.ask(request.alert, span, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use tyto_common::report::{self, Report};

    use super::*;
    use crate::live::clock::{Clock, Trust};

    const AHEAD_S: f64 = 3600.0;

    fn at(seconds: f64) -> Time {
        Time::from_seconds(1e9 + seconds)
    }

    fn hear(state: &mut State, time_s: f64) {
        state.push(&Report { node: "gate".into(), time: at(time_s), content: report::Content::Onset(Box::default()) });
    }

    /// The answer comes 10 ms after the probe left.
    fn echo(state: &mut State, batch: &v1::Batch) {
        let sent = Time::from_nanos(batch.probe.unwrap());
        let echo = Some(v1::Echo { probe: sent.nanos(), time_ns: sent.plus_seconds(0.005 - AHEAD_S).nanos() });
        state.take_reply(&v1::ServerMessage { echo, ..Default::default() }, sent.plus_seconds(0.01));
    }

    #[test]
    fn reports_wait_for_the_time_then_live_ones_go_first_and_the_backlog_a_piece_for_each_echo() {
        let state = &mut State::new("gate".into(), 1, Clock::new(Trust::Auto, false, at(0.0), None));
        (0..120).for_each(|_| hear(state, 0.0));
        hear(state, 9.9);
        state.connect(at(10.0));
        let mut sizes = Vec::new();
        for count in 0..FIRST_PROBES {
            let batch = state.next_batch(at(10.0 + 0.01 * f64::from(count))).unwrap();
            assert_eq!(state.next_batch(at(10.0 + 0.01 * f64::from(count))), None);
            for report in &batch.reports {
                assert!(report.time().seconds_since(at(9.9 - AHEAD_S)).abs() < 1e-4);
                assert!((0.002..0.004).contains(&report.clock_sigma_s.unwrap()));
            }
            sizes.push(batch.reports.len());
            echo(state, &batch);
        }
        assert_eq!(sizes, [0, 1, 0, 0, 0, 0, 0, 0]);

        let piece = state.next_batch(at(10.1)).unwrap();
        assert_eq!((piece.reports.len(), state.next_batch(at(10.5))), (50, None));
        hear(state, 10.4);
        assert_eq!(state.next_batch(at(10.6)).unwrap().reports[0].sequence, 121);
        echo(state, &piece);
        assert_eq!(state.next_batch(at(10.7)).unwrap().reports[0].sequence, 50);
    }

    #[test]
    fn bearings_are_gathered_while_the_server_asks_but_an_onset_goes_at_once() {
        let state = &mut State::new("gate".into(), 1, Clock::new(Trust::Auto, false, at(0.0), None));
        state.connect(at(0.0));
        for _ in 0..FIRST_PROBES {
            let batch = state.next_batch(at(0.0)).unwrap();
            echo(state, &batch);
        }
        let step = |state: &mut State, step: u8| {
            let time = at(0.2 * f64::from(step));
            state.push(&Report { node: "gate".into(), time, content: report::Content::Bearings(Vec::new()) });
            state.next_batch(time).map_or(0, |batch| batch.reports.len())
        };
        let ask = |gather_ms| v1::ServerMessage { gather_ms: Some(gather_ms), ..Default::default() };
        state.take_reply(&ask(400), at(0.1));
        assert_eq!([1, 2, 3, 4, 5].map(|it| step(state, it)), [0, 2, 0, 2, 0]);
        hear(state, 1.05);
        assert_eq!(state.next_batch(at(1.05)).unwrap().reports.len(), 2);
        state.take_reply(&ask(0), at(1.1));
        assert_eq!([6, 7].map(|it| step(state, it)), [1, 1]);
    }
}
