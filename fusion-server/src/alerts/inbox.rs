//! What has come for the rules since their last step.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tyto_common::event::Event;
use tyto_common::report::{Content, Report};
use tyto_common::site::Site;
use tyto_common::time::Time;
use tyto_common::track::Track;
use tyto_rules::Sentry;

/// Past so many waiting reports, bearings are dropped, and past twice as many, onsets and labels too.
const MAX_WAITING: usize = 500_000;

#[derive(Default)]
struct Tray {
    site: Option<Site>,
    reports: Vec<Report>,
    dropped: usize,
    tracks: Option<Vec<Track>>,
    events: Vec<Event>,
}

#[derive(Default)]
pub(crate) struct Inbox {
    tray: Mutex<Tray>,
    /// Since the start.
    pub(crate) reports: AtomicU64,
    pub(crate) events: AtomicU64,
}

impl Inbox {
    pub(crate) fn new(site: &Site) -> Self {
        let inbox = Self::default();
        inbox.take_site(site);
        inbox
    }

    /// They must be checked and corrected, and may be of any age and from any node.
    pub(crate) fn take_reports(&self, reports: impl ExactSizeIterator<Item = Report>) {
        self.reports.fetch_add(reports.len() as u64, Ordering::Relaxed);
        for report in reports {
            let most = match &report.content {
                Content::Bearings(bearings) if bearings.is_empty() => continue,
                Content::Offline => continue,
                Content::Bearings(_) => MAX_WAITING,
                Content::Onset(_) | Content::Labels { .. } => 2 * MAX_WAITING,
            };
            let mut tray = self.tray.lock();
            if tray.reports.len() < most { tray.reports.push(report) } else { tray.dropped += 1 }
        }
    }

    pub(crate) fn take_site(&self, site: &Site) {
        self.tray.lock().site = Some(site.clone());
    }

    pub(crate) fn take_tracks(&self, tracks: &[Track]) {
        let tracks = tracks.to_vec();
        self.tray.lock().tracks = Some(tracks);
    }

    pub(crate) fn take_events(&self, events: &[Event]) {
        self.events.fetch_add(events.iter().filter(|event| event.revision == 1).count() as u64, Ordering::Relaxed);
        self.tray.lock().events.extend_from_slice(events);
    }

    pub(super) fn empty_into(&self, sentry: &mut Sentry, now: Time) {
        let Tray { site, reports, dropped, tracks, events } = std::mem::take(&mut *self.tray.lock());
        if dropped > 0 {
            tracing::warn!("the alert rules cannot keep up, and have dropped {dropped} reports");
        }
        site.inspect(|site| sentry.set_site(site, now));
        reports.iter().for_each(|report| sentry.hear(report, now));
        tracks.inspect(|tracks| sentry.take_tracks(tracks, now));
        events.iter().for_each(|event| sentry.take_event(event, now));
    }
}
