//! The server's present state, and the stream of its changes.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::broadcast;
use tyto_common::event::Event;
use tyto_common::geo::Anchor;
use tyto_common::report::Name;
use tyto_common::site::{Node, Site};
use tyto_common::time::Time;
use tyto_common::track::Fix;
use tyto_engine::Step;
use tyto_proto::v1::{self, NodeStatus};

use super::Activity;
use super::clips::Clips;
use crate::alerts::Inbox;

/// A client that is this many posts behind, three to six seconds, gets a fresh snapshot instead.
const MAX_LAG_POSTS: usize = 32;
/// So many revisions of events are kept for clients that lag.
const KEPT_EVENTS: usize = 10_000;
/// So many alerts are kept for snapshots. Those that have been dealt with go first.
const KEPT_ALERTS: usize = 1000;
/// A snapshot has so many of the latest alerts, open or not.
const LATEST_ALERTS: usize = 20;
/// So many different labels are remembered from what nodes offer.
const MAX_LABELS: usize = 10_000;

/// The kinds of thing that can be wrong with a node. It has at most one problem of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Concern {
    Placement,
    Clock,
    BadReport,
    Lateness,
    ArrivalTimes,
    Heading,
    OwnClock,
    Model,
    Loss,
    Troubles,
}

/// One change, shared by every client.
pub(super) struct Post {
    pub(super) update: v1::Update,
}

type Posts = broadcast::Receiver<Arc<Post>>;

/// Where a client's snapshot starts from.
#[derive(Clone, Copy)]
pub(super) enum Start {
    Afresh,
    /// It asks for what came after this cursor.
    Resumed(v1::Cursor),
    /// It fell behind after this one.
    Lagged(v1::Cursor),
}

/// The counts that `/metrics` gives.
pub(crate) struct Figures {
    /// Offline, deaf and listening.
    pub(crate) nodes: [u64; 3],
    /// That of the last step.
    pub(crate) time: Time,
    pub(crate) tracks: u64,
    pub(crate) open_alerts: u64,
}

struct NodeEntry {
    /// Its row of the nodes file.
    listed: Option<Node>,
    status: NodeStatus,
    problems: BTreeMap<Concern, String>,
}

struct State {
    cursor: v1::Cursor,
    last_step: Arc<Post>,
    events: VecDeque<v1::Event>,
    /// The latest revision of each, in order of cursor.
    alerts: Vec<v1::Alert>,
    /// Up to this cursor, only the store has every alert.
    forgotten_alerts: u64,
    /// For the alert rules: whether each node now listens.
    status_changes: Vec<(Name, bool)>,
    nodes: BTreeMap<Name, NodeEntry>,
    /// They go out with the next step.
    changed_nodes: BTreeSet<Name>,
    /// In lower case. `None` until a node has connected.
    offered_labels: Option<HashSet<String>>,
}

/// Where the workers and the links post, and clients read. Nobody holds its lock while waiting for anything.
pub(crate) struct Board {
    pub(crate) activity: Arc<Activity>,
    pub(crate) inbox: Inbox,
    pub(crate) clips: Clips,
    anchor: Option<Anchor>,
    state: Mutex<State>,
    posts: broadcast::Sender<Arc<Post>>,
}

impl NodeEntry {
    fn new(listed: Option<Node>) -> Self {
        Self { listed, status: NodeStatus::Offline, problems: BTreeMap::new() }
    }

    fn to_wire(&self, name: &Name, anchor: Option<Anchor>) -> v1::Node {
        let listed = self.listed.as_ref();
        v1::Node {
            name: name.to_string(),
            status: self.status.into(),
            fix: listed.map(|node| v1::Fix::new(&Fix { position_m: node.position_m, ..Fix::default() }, anchor)),
            heading_deg: listed.and_then(|node| node.heading).map(|heading| heading.degrees()),
            problems: self.problems.values().cloned().collect(),
        }
    }
}

impl Board {
    pub(super) fn new(site: &Site) -> Self {
        let state = State {
            cursor: v1::Cursor::default(),
            last_step: Arc::new(Post { update: v1::Update::default() }),
            events: VecDeque::new(),
            alerts: Vec::new(),
            forgotten_alerts: 0,
            status_changes: Vec::new(),
            nodes: site.nodes.iter().map(|node| (node.name.clone(), NodeEntry::new(Some(node.clone())))).collect(),
            changed_nodes: BTreeSet::new(),
            offered_labels: None,
        };
        Self {
            activity: Arc::default(),
            inbox: Inbox::new(site),
            clips: Clips::default(),
            anchor: site.anchor,
            state: Mutex::new(state),
            posts: broadcast::Sender::new(MAX_LAG_POSTS),
        }
    }

    fn post(&self, state: &mut State, update: v1::Update) -> Arc<Post> {
        let post = Arc::new(Post { update: v1::Update { cursor: Some(state.cursor), ..update } });
        // It fails only if there is no client.
        let _ = self.posts.send(post.clone());
        post
    }

    pub(super) fn post_step(&self, step: &Step) {
        self.inbox.take_tracks(&step.tracks);
        let mut update = v1::Update {
            time_ns: step.time.nanos(),
            tracks: step.tracks.iter().map(|track| v1::Track::new(track, self.anchor)).collect(),
            lone_bearings: step.lone_bearings.iter().map(Into::into).collect(),
            ..v1::Update::default()
        };
        let state = &mut *self.state.lock();
        for name in std::mem::take(&mut state.changed_nodes) {
            let Some(entry) = state.nodes.get(&name) else { continue };
            update.nodes.push(entry.to_wire(&name, self.anchor));
            if entry.listed.is_none() && entry.status == NodeStatus::Offline {
                state.nodes.remove(&name);
            }
        }
        state.last_step = self.post(state, update);
    }

    /// Gives them back as they were posted, each with its cursor.
    pub(super) fn post_events(&self, events: &[Event]) -> Vec<v1::Event> {
        if events.is_empty() {
            return Vec::new();
        }
        self.inbox.take_events(events);
        let state = &mut *self.state.lock();
        let stamped = |event| {
            state.cursor.events += 1;
            v1::Event { cursor: state.cursor.events, ..v1::Event::new(event, self.anchor) }
        };
        let events = events.iter().map(stamped).collect();
        let update = v1::Update { time_ns: state.last_step.update.time_ns, events, ..v1::Update::default() };
        let post = self.post(state, update);
        state.events.extend(post.update.events.iter().cloned());
        state.events.drain(..state.events.len().saturating_sub(KEPT_EVENTS));
        post.update.events.clone()
    }

    /// They must come in order of cursor.
    pub(crate) fn post_alerts(&self, alerts: Vec<v1::Alert>) {
        let revised: HashSet<_> = alerts.iter().map(|alert| alert.id).collect();
        let state = &mut *self.state.lock();
        state.alerts.retain(|kept| !revised.contains(&kept.id));
        state.alerts.extend(alerts.iter().cloned());
        state.cursor.alerts = alerts.last().map_or(state.cursor.alerts, |alert| alert.cursor);
        for spares_open in [true, false] {
            let (excess, older) =
                [KEPT_ALERTS, LATEST_ALERTS].map(|count| state.alerts.len().saturating_sub(count)).into();
            let gone = state.alerts.extract_if(..older, |alert| !spares_open || alert.state() != v1::AlertState::Open);
            state.forgotten_alerts = gone.take(excess).map(|alert| alert.cursor).fold(state.forgotten_alerts, u64::max);
        }
        self.post(state, v1::Update { time_ns: state.last_step.update.time_ns, alerts, ..v1::Update::default() });
    }

    /// Takes some of an earlier run's alerts, and the last cursor of them all.
    pub(crate) fn resume_alerts(&self, alerts: Vec<v1::Alert>, cursor: u64) {
        self.post_alerts(alerts);
        let mut state = self.state.lock();
        (state.cursor.alerts, state.forgotten_alerts) = (cursor, cursor);
    }

    /// The present state, and every post after it.
    ///
    /// A client that has missed more than the board remembers gets only the time, and the cursor up to which it must
    /// first read the store.
    pub(super) fn subscribe(&self, start: Start) -> Result<(Post, Posts), (i64, v1::Cursor)> {
        let state = self.state.lock();
        let step = &state.last_step.update;
        let seen = match start {
            Start::Afresh => state.cursor,
            Start::Resumed(seen) | Start::Lagged(seen) => seen,
        };
        let (events, alerts) = (state.cursor.events - state.events.len() as u64, state.forgotten_alerts);
        if seen.events < events || seen.alerts < alerts {
            return Err((step.time_ns, v1::Cursor { events, alerts }));
        }
        let missed = state.events.iter().filter(|event| event.cursor > seen.events);
        let alerts = state.alerts.iter().zip((0..state.alerts.len()).rev()).filter(|&(alert, age)| {
            let is_current = age < LATEST_ALERTS || alert.state() == v1::AlertState::Open;
            alert.cursor > seen.alerts || is_current && !matches!(start, Start::Resumed(_))
        });
        let update = v1::Update {
            time_ns: step.time_ns,
            snapshot: true,
            lagged: matches!(start, Start::Lagged(_)),
            tracks: step.tracks.clone(),
            events: missed.cloned().collect(),
            alerts: alerts.map(|(alert, _)| alert.clone()).collect(),
            cursor: Some(state.cursor),
            nodes: state.nodes.iter().map(|(name, entry)| entry.to_wire(name, self.anchor)).collect(),
            lone_bearings: step.lone_bearings.clone(),
            warnings: Vec::new(),
        };
        Ok((Post { update }, self.posts.subscribe()))
    }

    /// The nodes have been edited. The anchor stays.
    pub(super) fn set_site(&self, site: &Site) {
        self.inbox.take_site(site);
        let State { nodes, changed_nodes, .. } = &mut *self.state.lock();
        let listed: BTreeMap<_, _> = site.nodes.iter().map(|node| (&node.name, node)).collect();
        for &name in listed.keys() {
            nodes.entry(name.clone()).or_insert_with(|| NodeEntry::new(None));
        }
        for (name, entry) in nodes.iter_mut().filter(|(name, entry)| entry.listed.as_ref() != listed.get(name).copied())
        {
            entry.listed = listed.get(name).copied().cloned();
            // The tracker and the locator judge a changed node afresh.
            entry.problems.retain(|concern, _| !matches!(concern, Concern::Heading | Concern::ArrivalTimes));
            changed_nodes.insert(name.clone());
        }
    }

    /// Events' cursors count on from here, which must be past those of every earlier start.
    pub(super) fn set_event_cursor(&self, cursor: u64) {
        self.state.lock().cursor.events = cursor;
    }

    fn change_node(&self, node: &Name, change: impl FnOnce(&mut NodeEntry)) {
        let mut state = self.state.lock();
        change(state.nodes.entry(node.clone()).or_insert_with(|| NodeEntry::new(None)));
        state.changed_nodes.insert(node.clone());
    }

    pub(super) fn set_status(&self, node: &Name, status: NodeStatus) {
        if status == NodeStatus::Offline {
            self.activity.forget(node);
        }
        self.change_node(node, |entry| entry.status = status);
        self.state.lock().status_changes.push((node.clone(), status == NodeStatus::Listening));
    }

    pub(crate) fn take_status_changes(&self) -> Vec<(Name, bool)> {
        std::mem::take(&mut self.state.lock().status_changes)
    }

    pub(crate) fn anchor(&self) -> Option<Anchor> {
        self.anchor
    }

    pub(crate) fn figures(&self) -> Figures {
        let state = self.state.lock();
        let (step, statuses) =
            (&state.last_step.update, [NodeStatus::Offline, NodeStatus::Deaf, NodeStatus::Listening]);
        Figures {
            nodes: statuses.map(|status| state.nodes.values().filter(|entry| entry.status == status).count() as u64),
            time: Time::from_nanos(step.time_ns),
            tracks: step.tracks.iter().filter(|track| track.fix.is_some()).count() as u64,
            open_alerts: state.alerts.iter().filter(|alert| alert.state() == v1::AlertState::Open).count() as u64,
        }
    }

    pub(super) fn set_problem(&self, node: &Name, concern: Concern, problem: Option<String>) {
        self.change_node(node, |entry| match problem {
            Some(problem) => drop(entry.problems.insert(concern, problem)),
            None => drop(entry.problems.remove(&concern)),
        });
    }

    pub(super) fn offer_labels(&self, labels: &[String]) {
        let mut state = self.state.lock();
        let offered = state.offered_labels.get_or_insert_default();
        let room = MAX_LABELS.saturating_sub(offered.len());
        offered.extend(labels.iter().take(room).map(|label| label.to_lowercase()));
    }

    /// Whether nodes have connected, and none of them has offered this label, which is in lower case.
    pub(crate) fn lacks_label(&self, label: &str) -> bool {
        self.state.lock().offered_labels.as_ref().is_some_and(|offered| !offered.contains(label))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(id: &str) -> Event {
        let (time, fix, nodes) = (Time::ZERO, Fix::default(), Vec::new());
        let id = id.into();
        Event { time, id, revision: 1, withdrawn: false, fix, time_sigma_s: 0.0, level_db: None, label: None, nodes }
    }

    #[test]
    fn a_client_that_stops_reading_holds_up_nobody_and_misses_no_event() {
        let board = Board::new(&Site::default());
        board.post_events(&[event("before")]);
        let (first, mut posts) = board.subscribe(Start::Afresh).unwrap();
        assert!(first.update.snapshot && !first.update.lagged && first.update.events.is_empty());

        board.post_events(&[event("missed")]);
        (0..10 * MAX_LAG_POSTS).for_each(|_| board.post_step(&Step::default()));
        assert!(matches!(posts.try_recv(), Err(broadcast::error::TryRecvError::Lagged(_))));
        let (fresh, _) = board.subscribe(Start::Lagged(first.update.cursor.unwrap())).unwrap();
        assert!(fresh.update.snapshot && fresh.update.lagged);
        assert_eq!(fresh.update.events.iter().map(|event| &event.id).collect::<Vec<_>>(), ["missed"]);
    }

    #[test]
    fn open_alerts_outlast_the_others_and_a_client_that_missed_any_is_sent_to_the_store() {
        let board = Board::new(&Site::default());
        let before = board.subscribe(Start::Afresh).unwrap().0.update.cursor.unwrap();
        let state = |id| if id == 1 { v1::AlertState::Open } else { v1::AlertState::False }.into();
        let alert = |id| v1::Alert { id, cursor: id, state: state(id), ..v1::Alert::default() };
        board.post_alerts((1..=KEPT_ALERTS as u64 + 5).map(alert).collect());
        assert_eq!(board.subscribe(Start::Afresh).unwrap().0.update.alerts[0].id, 1);
        let (_, forgotten) = board.subscribe(Start::Resumed(before)).err().unwrap();
        assert_eq!(forgotten.alerts, 6);
        assert_eq!(board.subscribe(Start::Resumed(forgotten)).unwrap().0.update.alerts.len(), KEPT_ALERTS - 1);
    }

    #[test]
    fn a_node_that_is_not_listed_is_forgotten_once_it_has_gone() {
        let (board, name) = (Board::new(&Site::default()), Name::from("stray"));
        for (status, nodes) in [(NodeStatus::Listening, 1), (NodeStatus::Offline, 0)] {
            board.set_status(&name, status);
            board.post_step(&Step::default());
            assert_eq!(board.subscribe(Start::Afresh).unwrap().0.update.nodes.len(), nodes);
        }
    }
}
