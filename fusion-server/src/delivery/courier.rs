//! One target's queue, and the thread that tries until each alert has arrived.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::Serialize;
use tokio::sync::oneshot;
use tyto_common::program::now;
use tyto_proto::v1;

use super::{Failure, Parcel, Road, Target, keys};

/// Past so many waiting alerts, the oldest revision is dropped, or else the oldest alert.
const MAX_WAITING: usize = 10_000;
/// The pause after a failure doubles between these. A new alert ends it.
const PAUSES: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(10));
const IDLE_PERIOD: Duration = Duration::from_secs(1);

/// How a target is doing, since the start.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Tally {
    pub(crate) name: String,
    kind: &'static str,
    pub(crate) waiting: usize,
    pub(crate) delivered: u64,
    pub(crate) failures: u64,
    pub(crate) dropped: u64,
    /// Until something next works.
    pub(crate) last_error: Option<String>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Parcel>,
    finished: Vec<u64>,
    test: Option<oneshot::Sender<Result<(), String>>>,
    tally: Tally,
    /// Something has come since the thread last looked.
    has_news: bool,
    has_stopped: bool,
}

pub(super) struct Courier {
    pub(super) name: String,
    pub(super) revisions: bool,
    state: Mutex<State>,
    news: Condvar,
}

pub(super) fn test_alert() -> v1::Alert {
    let (time_ns, state) = (now().nanos(), v1::AlertState::Open.into());
    let (rule, message) = ("test".into(), "a test from Tyto".into());
    let times = v1::Alert { time_ns, last_ns: time_ns, raised_ns: time_ns, ..v1::Alert::default() };
    v1::Alert { revision: 1, state, rule, message, ..times }
}

impl Courier {
    pub(super) fn start(target: Target, time_zone: TimeZone) -> std::io::Result<Arc<Self>> {
        let Target { name, kind, revisions, mut road } = target;
        let state = State { tally: Tally { name: name.clone(), kind, ..Tally::default() }, ..State::default() };
        let courier = Arc::new(Self { name, revisions, state: Mutex::new(state), news: Condvar::new() });
        let own = courier.clone();
        std::thread::Builder::new().name("courier".into()).spawn(move || own.work(&mut *road, &time_zone))?;
        Ok(courier)
    }

    fn tell(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.has_news = true;
        self.news.notify_one();
    }

    pub(super) fn add(&self, parcel: Parcel) {
        self.tell(|state| {
            state.waiting.push_back(parcel);
            if state.waiting.len() > MAX_WAITING {
                let index = state.waiting.iter().position(|parcel| parcel.alert.revision > 1).unwrap_or(0);
                state.finished.extend(state.waiting.remove(index).map(|parcel| parcel.id));
                state.tally.dropped += 1;
                if state.tally.dropped.is_power_of_two() {
                    tracing::warn!("delivery '{}' is full, and has dropped {} alerts", self.name, state.tally.dropped);
                }
            }
        });
    }

    pub(super) async fn test(&self) -> Result<(), String> {
        let (asker, answer) = oneshot::channel();
        self.tell(|state| state.test = Some(asker));
        answer.await.unwrap_or_else(|_| Err("a newer test has taken its place".into()))
    }

    pub(super) fn stop(&self) {
        self.tell(|state| state.has_stopped = true);
    }

    pub(super) fn take_finished(&self) -> Vec<u64> {
        std::mem::take(&mut self.state.lock().finished)
    }

    pub(super) fn tally(&self) -> Tally {
        let state = self.state.lock();
        Tally { waiting: state.waiting.len(), ..state.tally.clone() }
    }

    fn work(&self, road: &mut dyn Road, time_zone: &TimeZone) {
        let (mut state, mut pause) = (self.state.lock(), PAUSES.0);
        while !state.has_stopped {
            state.has_news = false;
            let (test, parcel) = (state.test.take(), state.waiting.front().cloned());
            let outcome = MutexGuard::unlocked(&mut state, || match (&test, &parcel) {
                (Some(_), _) => Some(road.send(&keys(&test_alert(), time_zone))),
                (None, Some(parcel)) => Some(road.send(&keys(&parcel.alert, time_zone))),
                (None, None) => road.idle(),
            });
            if let Some(outcome) = &outcome {
                self.note(&mut state.tally, outcome);
                match (test, parcel) {
                    (Some(asker), _) => drop(asker.send(state.tally.last_error.clone().map_or(Ok(()), Err))),
                    (None, Some(parcel)) => state.settle(parcel.id, outcome),
                    (None, None) => {}
                }
            }
            let has_failed = matches!(outcome, Some(Err(_)));
            if !state.has_news && (has_failed || state.waiting.is_empty()) {
                self.news.wait_for(&mut state, if has_failed { pause } else { IDLE_PERIOD });
            }
            pause = if has_failed { PAUSES.1.min(2 * pause) } else { PAUSES.0 };
        }
    }

    fn note(&self, tally: &mut Tally, outcome: &Result<(), Failure>) {
        let error = outcome.as_ref().err().map(|failure| failure.cause.clone());
        match &error {
            _ if error == tally.last_error => {}
            Some(cause) => tracing::warn!("delivery '{}' fails: {cause}", self.name),
            None => tracing::info!("delivery '{}' works again", self.name),
        }
        tally.failures += u64::from(error.is_some());
        tally.last_error = error;
    }
}

impl State {
    /// The parcel may have been dropped while it was on its way.
    fn settle(&mut self, id: u64, outcome: &Result<(), Failure>) {
        match outcome {
            _ if self.waiting.front().is_none_or(|parcel| parcel.id != id) => {}
            Ok(()) => {
                self.finished.extend(self.waiting.pop_front().map(|parcel| parcel.id));
                self.tally.delivered += 1;
            }
            Err(Failure { is_rejection: true, .. }) => self.waiting.rotate_left(1),
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use serde_json::Value;

    use super::*;

    /// Is down for the first two tries, and never takes alert 1.
    struct Fussy(usize, mpsc::Sender<Value>);

    impl Road for Fussy {
        fn send(&mut self, alert: &Value) -> Result<(), Failure> {
            self.0 += 1;
            if self.0 <= 2 || alert["alert"] == 1 {
                return Err(Failure { cause: "no".into(), is_rejection: self.0 > 2 });
            }
            self.1.send(alert["alert"].clone()).map_err(|error| error.to_string().into())
        }
    }

    #[test]
    fn alerts_are_retried_in_order_and_a_rejected_one_blocks_no_other() {
        let (sender, arrived) = mpsc::channel();
        let target = Target { name: "fussy".into(), kind: "test", revisions: false, road: Box::new(Fussy(0, sender)) };
        let courier = Courier::start(target, TimeZone::UTC).unwrap();
        for id in 1..=3 {
            courier.add(Parcel { id, target: "fussy".into(), alert: Arc::new(v1::Alert { id, ..test_alert() }) });
        }
        assert_eq!(Vec::from_iter(arrived.iter().take(2)), [2, 3]);
        courier.stop();
        assert_eq!(arrived.iter().count(), 0);
        assert_eq!((courier.take_finished(), courier.tally().waiting), (vec![2, 3], 1));
    }
}
