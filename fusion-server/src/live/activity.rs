//! What each node is hearing now, and what ails the server. Only the console shows these.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tyto_common::report::{Content, Label, Name, Report};
use tyto_common::table::rounded;
use tyto_common::time::Time;
use tyto_proto::v1;

/// Bearings are drawn for this long after their time.
const RAYS_LAST: Duration = Duration::from_millis(500);
/// A level or a clock reading is shown for this long.
const READINGS_LAST: Duration = Duration::from_secs(3);
const LABELS_LAST: Duration = Duration::from_secs(60);
const TOP_LABELS: usize = 3;
/// A packet's delay makes a clock seem behind, so the highest reading is kept, and let sink this fast in s/s.
const CLOCK_SINKING: f64 = 1e-3;
/// A reading this far below the kept one is a step of the clock.
const CLOCK_STEP_S: f64 = 1.0;

#[derive(Default)]
struct Hearing {
    /// When its last batch came.
    spoke: Time,
    level_db: Option<f32>,
    /// As it seems from the times of its batches, for a node that gives no account of its own.
    clock_ahead_s: Option<f64>,
    health: Option<v1::Health>,
    azimuths_deg: (Time, Vec<f64>),
    labels: (Time, Vec<Label>),
}

#[derive(Default)]
pub(crate) struct Activity {
    nodes: Mutex<HashMap<Name, Hearing>>,
    notices: Mutex<BTreeMap<&'static str, String>>,
}

impl Activity {
    pub(super) fn note_batch(&self, node: &Name, batch: &v1::Batch, now: Time) {
        let mut nodes = self.nodes.lock();
        let hearing = nodes.entry(node.clone()).or_default();
        let kept_s = hearing.clock_ahead_s.map(|ahead_s| ahead_s - CLOCK_SINKING * now.seconds_since(hearing.spoke));
        hearing.clock_ahead_s = batch.sent_time_ns.map(|sent_ns| {
            let read_s = Time::from_nanos(sent_ns).seconds_since(now);
            kept_s.filter(|kept_s| (read_s..read_s + CLOCK_STEP_S).contains(kept_s)).unwrap_or(read_s)
        });
        (hearing.spoke, hearing.level_db) = (now, batch.level_db);
        if let Some(health) = &batch.health {
            hearing.health = Some(v1::Health { troubles: Vec::new(), ..*health });
        }
    }

    /// Takes one node's reports, once they are checked and corrected.
    pub(super) fn note_reports(&self, node: &Name, reports: &[Report]) {
        let mut nodes = self.nodes.lock();
        let Some(hearing) = nodes.get_mut(node) else { return };
        for Report { time, content, .. } in reports {
            let most = if matches!(content, Content::Labels { .. }) { TOP_LABELS } else { usize::MAX };
            let labels = Vec::from_iter(content.labels().take(most).cloned());
            if !labels.is_empty() && *time >= hearing.labels.0 {
                hearing.labels = (*time, labels);
            }
            if let Content::Bearings(all) = content
                && *time >= hearing.azimuths_deg.0
            {
                hearing.azimuths_deg.0 = *time;
                hearing.azimuths_deg.1.splice(.., all.iter().map(|it| rounded(it.direction.azimuth.degrees(), 1)));
            }
        }
    }

    pub(super) fn forget(&self, node: &Name) {
        self.nodes.lock().remove(node);
    }

    /// The azimuths at `time`, by node.
    pub(crate) fn rays(&self, time: Time) -> Value {
        let nodes = self.nodes.lock();
        let all = nodes.iter().map(|(node, hearing)| (node, &hearing.azimuths_deg));
        let fresh = all.filter(|(_, (heard, azimuths_deg))| !azimuths_deg.is_empty() && time < *heard + RAYS_LAST);
        fresh.map(|(node, (_, azimuths_deg))| json!({"node": &**node, "azimuths_deg": azimuths_deg})).collect()
    }

    /// The level, clock and latest labels of each node that is speaking.
    pub(crate) fn nodes(&self, now: Time) -> Value {
        let describe = |(node, hearing): (&Name, &Hearing)| {
            let labels = hearing.labels.1.iter().filter(|_| now < hearing.labels.0 + LABELS_LAST);
            let labels = labels.map(|label| json!({"label": &*label.name, "confidence": rounded(label.confidence, 2)}));
            let health = hearing.health.as_ref();
            let ahead_s = health.map(|health| health.clock_ahead_s).or(hearing.clock_ahead_s);
            json!({
                "node": &**node,
                "level_db": hearing.level_db.map(|level_db| rounded(level_db.into(), 1)),
                "clock_ahead_s": ahead_s.map(|ahead_s| rounded(ahead_s, 4)),
                "clock_sigma_s": health.map(|health| rounded(health.clock_sigma_s.into(), 6)),
                "clock_drift_ppm": health.map(|health| rounded(health.clock_drift_ppm.into(), 1)),
                "follows_server": health.map(|health| health.follows_server),
                "waiting": health.map(|health| health.waiting),
                "dropped": health.map(|health| health.dropped),
                "labels": Value::from_iter(labels),
            })
        };
        self.nodes.lock().iter().filter(|(_, hearing)| now < hearing.spoke + READINGS_LAST).map(describe).collect()
    }

    /// Puts a banner on the console, or with `None` takes it down. Each `topic` has at most one.
    pub(crate) fn set_notice(&self, topic: &'static str, notice: Option<String>) {
        match notice {
            Some(notice) => self.notices.lock().insert(topic, notice),
            None => self.notices.lock().remove(topic),
        };
    }

    pub(crate) fn notices(&self) -> Vec<String> {
        self.notices.lock().values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clocks_error_is_read_from_the_least_delayed_batch() {
        let (activity, node) = (Activity::default(), Name::from("gate"));
        for (now_s, delay_s) in [(10.0, 0.2), (10.2, 0.001), (10.4, 0.3)] {
            let sent_time_ns = Some(Time::from_seconds(now_s - delay_s + 0.05).nanos());
            activity.note_batch(&node, &v1::Batch { sent_time_ns, ..Default::default() }, Time::from_seconds(now_s));
        }
        let ahead_s = activity.nodes(Time::from_seconds(11.0))[0]["clock_ahead_s"].as_f64().unwrap();
        assert!((ahead_s - 0.05).abs() < 0.002, "{ahead_s}");
        assert_eq!(activity.nodes(Time::from_seconds(20.0)), json!([]));
    }
}
