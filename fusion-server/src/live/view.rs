//! What one client sees of the board.

use std::collections::{HashSet, VecDeque};

use tyto_proto::v1::{self, TrackStatus};

/// The most labels in a filter.
const MAX_LABELS: usize = 1000;
/// A client that was shown an event or an alert gets its revisions until it has been shown so many others.
const FOLLOWED: usize = 1000;

/// One client's filter, and what it has been shown.
#[derive(Default)]
pub(super) struct View {
    area: Option<v1::Area>,
    /// In lower case.
    labels: HashSet<String>,
    /// Those of them that have drawn no warning yet.
    undoubted_labels: Vec<String>,
    tracks: HashSet<u64>,
    events: VecDeque<String>,
    alerts: VecDeque<u64>,
    /// Those in the area.
    nodes: HashSet<String>,
    sent_ns: i64,
}

/// Whether something is shown: because it passes the filter, or because it once did.
fn follow<Id: Clone + PartialEq>(followed: &mut VecDeque<Id>, id: &Id, passes: bool) -> bool {
    let is_followed = followed.contains(id);
    if passes && !is_followed {
        followed.truncate(FOLLOWED - 1);
        followed.push_front(id.clone());
    }
    passes || is_followed
}

impl View {
    pub(super) fn new(v1::WatchRequest { area, labels, .. }: v1::WatchRequest) -> Result<Self, String> {
        if area.is_some_and(|area| !(area.min_x_m <= area.max_x_m && area.min_y_m <= area.max_y_m)) {
            return Err("the area's edges must be numbers, with west not beyond east and south not beyond north".into());
        }
        if labels.len() > MAX_LABELS {
            return Err(format!("a filter may have at most {MAX_LABELS} labels"));
        }
        let labels: HashSet<_> = labels.iter().map(|label| label.trim().to_lowercase()).collect();
        Ok(Self { area, undoubted_labels: labels.iter().cloned().collect(), labels, ..Self::default() })
    }

    fn covers(&self, fix: Option<&v1::Fix>) -> bool {
        self.area.is_none_or(|v1::Area { min_x_m, min_y_m, max_x_m, max_y_m }| {
            fix.is_some_and(|fix| (min_x_m..=max_x_m).contains(&fix.x_m) && (min_y_m..=max_y_m).contains(&fix.y_m))
        })
    }

    fn wants(&self, label: Option<&v1::Label>) -> bool {
        self.labels.is_empty() || label.is_some_and(|label| self.labels.contains(&label.name.to_lowercase()))
    }

    fn track(&mut self, track: &v1::Track) -> Option<v1::Track> {
        if track.status() == TrackStatus::Ended {
            self.tracks.remove(&track.id).then(|| track.clone())
        } else if self.covers(track.fix.as_ref()) && self.wants(track.label.as_ref()) {
            self.tracks.insert(track.id);
            Some(track.clone())
        } else {
            let left = || v1::Track { status: TrackStatus::Left.into(), fix: None, ..track.clone() };
            self.tracks.remove(&track.id).then(left)
        }
    }

    fn event(&mut self, event: &v1::Event) -> Option<v1::Event> {
        let passes = self.covers(event.fix.as_ref()) && self.wants(event.label.as_ref());
        follow(&mut self.events, &event.id, passes).then(|| event.clone())
    }

    /// An alert without a position is where its nodes are.
    fn alert(&mut self, alert: &v1::Alert) -> Option<v1::Alert> {
        let is_covered = self.covers(alert.fix.as_ref())
            || alert.fix.is_none() && alert.evidence.iter().any(|evidence| self.covers(evidence.fix.as_ref()));
        let passes = is_covered && self.wants(alert.label.as_ref());
        follow(&mut self.alerts, &alert.id, passes).then(|| alert.clone())
    }

    /// The client's share of an update, unless that is nothing at all: not even a new time, which is the heartbeat.
    pub(super) fn of(&mut self, all: &v1::Update, lacks_label: impl Fn(&str) -> bool) -> Option<v1::Update> {
        if all.snapshot {
            self.tracks.clear();
        }
        let nodes: Vec<_> = all.nodes.iter().filter(|node| self.covers(node.fix.as_ref())).cloned().collect();
        if self.area.is_some() {
            self.nodes.extend(nodes.iter().map(|node| node.name.clone()));
        }
        let lone_bearings = all.lone_bearings.iter().filter(|bearing| {
            (self.area.is_none() || self.nodes.contains(&bearing.node)) && self.wants(bearing.label.as_ref())
        });
        let update = v1::Update {
            lone_bearings: lone_bearings.cloned().collect(),
            tracks: all.tracks.iter().filter_map(|track| self.track(track)).collect(),
            events: all.events.iter().filter_map(|event| self.event(event)).collect(),
            alerts: all.alerts.iter().filter_map(|alert| self.alert(alert)).collect(),
            nodes,
            warnings: self
                .undoubted_labels
                .extract_if(.., |label| lacks_label(label))
                .map(|label| format!("no node offers the label '{label}', so nothing will match it"))
                .collect(),
            ..*all
        };
        let is_empty = update == v1::Update { time_ns: all.time_ns, cursor: all.cursor, ..v1::Update::default() };
        if is_empty && all.time_ns == self.sent_ns {
            return None;
        }
        self.sent_ns = all.time_ns;
        Some(update)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(labels: &[&str]) -> View {
        let area = Some(v1::Area { min_x_m: 0.0, min_y_m: 0.0, max_x_m: 10.0, max_y_m: 10.0 });
        View::new(v1::WatchRequest { area, labels: labels.iter().map(|&label| label.into()).collect(), resume: None })
            .unwrap()
    }

    fn at(x_m: f64) -> Option<v1::Fix> {
        Some(v1::Fix { x_m, ..v1::Fix::default() })
    }

    fn status_seen(view: &mut View, status: TrackStatus, x_m: f64, label: &str) -> Option<TrackStatus> {
        let label = Some(v1::Label { name: label.into(), confidence: 1.0 });
        let tracks = vec![v1::Track { id: 1, status: status.into(), fix: at(x_m), label, ..v1::Track::default() }];
        Some(view.of(&v1::Update { tracks, ..v1::Update::default() }, |_| false)?.tracks[0].status())
    }

    #[test]
    fn a_track_that_stops_passing_the_filter_says_so_once() {
        use TrackStatus::{Ended, Heard, Left};
        let view = &mut view(&["Dog"]);
        assert_eq!(status_seen(view, Heard, -1.0, "dog"), None);
        assert_eq!(status_seen(view, Heard, 5.0, "dog"), Some(Heard));
        assert_eq!(status_seen(view, Heard, 11.0, "dog"), Some(Left));
        assert_eq!(status_seen(view, Heard, 11.0, "dog"), None);
        assert_eq!(status_seen(view, Heard, 5.0, "DOG"), Some(Heard));
        assert_eq!(status_seen(view, Heard, 5.0, "bird"), Some(Left));
        assert_eq!(status_seen(view, Ended, 5.0, "dog"), None);
    }

    #[test]
    fn an_event_that_was_shown_is_followed_out_of_the_area() {
        let mut view = view(&[]);
        let mut is_shown = |id: &str, x_m| {
            let events = vec![v1::Event { id: id.into(), fix: at(x_m), ..v1::Event::default() }];
            view.of(&v1::Update { events, ..v1::Update::default() }, |_| false).is_some()
        };
        assert_eq!([is_shown("a", 5.0), is_shown("a", 50.0), is_shown("b", 50.0)], [true, true, false]);
    }

    #[test]
    fn silence_gives_heartbeats_and_a_missing_label_one_warning() {
        let mut view = view(&["drone"]);
        let update = |step: i64| v1::Update { time_ns: step * 200_000_000, ..v1::Update::default() };
        let sent: Vec<_> = [1, 2, 2, 3].into_iter().filter_map(|step| view.of(&update(step), |_| true)).collect();
        assert_eq!(sent.iter().map(|update| update.warnings.len()).collect::<Vec<_>>(), [1, 0, 0]);
    }
}
