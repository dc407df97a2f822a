//! How far a recording has been reported, so that a node which is restarted on it says nothing twice.

use tyto_common::time::Time;
use tyto_proto::v1::{self, report::Content};

const KINDS: usize = 4;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Bookmark {
    /// The time of the recording's first sample, which tells one playing from another.
    #[prost(sfixed64, tag = "1")]
    start_ns: i64,
    /// The time of the last report of each kind, since only those of one kind are made in order of time.
    #[prost(sfixed64, repeated, tag = "2")]
    latest_ns: Vec<i64>,
    /// The same, of the earlier runs.
    #[prost(sfixed64, repeated, tag = "3")]
    resumed_ns: Vec<i64>,
}

fn kind(report: &v1::Report) -> usize {
    match report.content {
        Some(Content::Bearings(_)) => 0,
        Some(Content::Onset(_)) => 1,
        Some(Content::Labels(_)) => 2,
        Some(Content::Offline(_)) | None => 3,
    }
}

impl Bookmark {
    pub(super) fn new(start: Time) -> Self {
        Self { start_ns: start.nanos(), latest_ns: vec![i64::MIN; KINDS], resumed_ns: vec![i64::MIN; KINDS] }
    }

    pub(super) fn note(&mut self, report: &v1::Report) {
        if let Some(latest_ns) = self.latest_ns.get_mut(kind(report)) {
            *latest_ns = report.time_ns.max(*latest_ns);
        }
    }

    /// Goes on from an earlier run's, if that was of the same playing.
    pub(super) fn resume(&mut self, earlier: &Self) {
        if earlier.start_ns == self.start_ns {
            self.latest_ns.iter_mut().zip(&earlier.latest_ns).for_each(|(own, &other)| *own = other.max(*own));
            self.resumed_ns.clone_from(&self.latest_ns);
        }
    }

    pub(super) fn was_made_before(&self, report: &v1::Report) -> bool {
        report.time_ns <= self.resumed_ns[kind(report)]
    }
}
