//! Tells the empty reports that only carry on a span of listening. Neither the tracker nor the history needs those.

use std::time::Duration;

use tyto_common::report::{Content, Report};
use tyto_common::time::Time;

/// Reports that are further apart than this are of different spans.
const MAX_GAP: Duration = Duration::from_secs(1);
/// A new span begins this often, so that any minute of the history says who was listening.
pub(crate) const LONGEST_SPAN: Duration = Duration::from_secs(60);

/// One node's present spans, each as its first and last time.
#[derive(Default)]
pub(super) struct Spans {
    /// Of the reports that the tracker takes.
    timely: Option<(Time, Time)>,
    /// Of a backlog.
    late: Option<(Time, Time)>,
    offline: Option<Time>,
}

impl Spans {
    /// Whether the report says anything new.
    pub(super) fn is_news(&mut self, report: &Report, is_late: bool) -> bool {
        let time = report.time;
        if report.content == Content::Offline {
            *self = Self { offline: self.offline.max(Some(time)), ..Self::default() };
            return true;
        }
        let span = if is_late { &mut self.late } else { &mut self.timely };
        let carried_on = span.filter(|&(first, last)| {
            (first..=last + MAX_GAP).contains(&time)
                && time < first + LONGEST_SPAN
                && self.offline.is_none_or(|offline| offline <= first || time < offline)
        });
        *span = Some(carried_on.map_or((time, time), |(first, last)| (first, last.max(time))));
        carried_on.is_none() || !matches!(&report.content, Content::Bearings(all) if all.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_news(spans: &mut Spans, time_s: f64, content: Content, is_late: bool) -> bool {
        spans.is_news(&Report { node: "n".into(), time: Time::from_seconds(time_s), content }, is_late)
    }

    fn silence() -> Content {
        Content::Bearings(Vec::new())
    }

    #[test]
    fn silence_takes_a_report_a_minute_even_beside_a_backlog() {
        let spans = &mut Spans::default();
        let both = (0..600).flat_map(|n| [(1000.0 + f64::from(n) / 5.0, false), (f64::from(n) / 5.0, true)]);
        let kept: Vec<_> = both.filter(|&(time_s, late)| is_news(spans, time_s, silence(), late)).collect();
        assert_eq!(kept, [(1000.0, false), (0.0, true), (1060.0, false), (60.0, true)]);
    }

    #[test]
    fn the_tracker_learns_that_a_node_listens_after_a_backlog_and_after_going_offline() {
        let spans = &mut Spans::default();
        assert!(is_news(spans, 4.6, silence(), true) && is_news(spans, 4.8, silence(), false));
        assert!(is_news(spans, 5.1, Content::Offline, false));
        assert!(is_news(spans, 5.0, silence(), false) && is_news(spans, 5.2, silence(), false));
        assert!(!is_news(spans, 5.4, silence(), false));
    }
}
