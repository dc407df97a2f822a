//! What a replay feeds the engines, in the order in which a server took it or would have.

use std::ops::Range;

use tyto_common::report::{REPORT_PERIOD, Report};
use tyto_common::site::{Corrections, Site};
use tyto_common::time::Time;
use tyto_proto::v1;

use crate::change::{Change, changed};
use crate::config::{Setup, SiteArgs};
use crate::site::are_alike;
use crate::weather::Air;

/// Something that happens to the engines, before the reports of its step.
pub(crate) enum Turn {
    Start(Box<Setup>),
    Site(Site),
    Air(Air),
    Stop,
}

/// A turn, or a report that is owned or borrowed.
pub(crate) enum Cue<'a, R> {
    Turn(&'a Turn),
    Report(R),
}

/// The turns of a replay, each with its step, in order.
pub(crate) struct Turns(Vec<(Time, Turn)>);

impl Turns {
    /// An export's `changes` hold over the `setup`, but for what the command line gives.
    pub(crate) fn new(setup: &Setup, args: &SiteArgs, changes: &[(Time, Change)]) -> anyhow::Result<Self> {
        let mut turns = vec![(Time::EARLIEST, Turn::Start(Box::new(setup.clone())))];
        let (mut site, mut is_overruled) = (Site::default(), false);
        let is_apart = |change: &Change| matches!(change, Change::Start { .. } | Change::Stop);
        for group in changes.chunk_by(|a, b| a.0 == b.0 && !is_apart(&b.1) && a.1 != Change::Stop) {
            let ((step, first), changes) = (&group[0], group.iter().map(|(_, change)| change));
            let alters_site = changes.clone().any(Change::alters_site);
            if alters_site {
                site = changed(&site, changes.clone());
                is_overruled |= args.names_nodes() && !are_alike(&site, &setup.site);
            }
            let new_site = (alters_site && !args.names_nodes()).then(|| site.clone());
            match first {
                Change::Stop => turns.push((*step, Turn::Stop)),
                Change::Start { first_id, .. } => {
                    let mut setup = Setup { site: new_site.unwrap_or_else(|| setup.site.clone()), ..setup.clone() };
                    (setup.tracking.first_id, setup.locating.first_id) = (*first_id, *first_id);
                    turns.push((*step, Turn::Start(Box::new(setup))));
                }
                _ => turns.extend(new_site.map(|site| (*step, Turn::Site(site)))),
            }
            for change in changes {
                if let Change::Air(stated) = change {
                    turns.push((*step, Turn::Air(args.air().or(*stated).checked().map_err(anyhow::Error::msg)?)));
                }
            }
        }
        if is_overruled {
            tracing::warn!("the server's nodes differed from this file's; leave out --nodes to get what it gave live");
        }
        Ok(Self(turns))
    }

    /// Each site, with the steps for which it holds.
    pub(crate) fn sites(&self) -> Vec<(Range<Time>, &Site)> {
        let mut sites: Vec<(Range<Time>, &Site)> = Vec::new();
        for (step, turn) in &self.0 {
            let site = match turn {
                Turn::Start(setup) => &setup.site,
                Turn::Site(site) => site,
                Turn::Air(_) | Turn::Stop => continue,
            };
            sites.last_mut().into_iter().for_each(|(steps, _)| steps.end = *step);
            sites.push((*step..Time::from_nanos(i64::MAX), site));
        }
        sites
    }

    /// Corrects reports that are in order of time, and puts them in order of step.
    /// One that no server has stamped is taken at the first step that is not before it.
    pub(crate) fn schedule(&self, reports: Vec<(Option<Time>, Report)>) -> Vec<(Time, Report)> {
        let corrections =
            Vec::from_iter(self.sites().into_iter().map(|(steps, site)| (steps.end, Corrections::new(site))));
        let scheduled = |(step, mut report): (Option<Time>, Report)| {
            if step.is_some() {
                // Back to the very numbers that came over the wire.
                report.content = (&v1::report::Content::from(&report.content)).try_into().unwrap_or(report.content);
            }
            let when = step.unwrap_or(report.time);
            corrections[corrections.partition_point(|(end, _)| *end <= when)].1.apply(&mut report);
            (step.unwrap_or(report.time.ceil_to(REPORT_PERIOD)), report)
        };
        let mut reports: Vec<_> = reports.into_iter().map(scheduled).collect();
        let order = |(a_step, a): &(Time, Report), (b_step, b): &(Time, Report)| {
            (a_step, a.time).cmp(&(b_step, b.time)).then_with(|| a.node.cmp(&b.node))
        };
        if !reports.is_sorted_by(|a, b| order(a, b).is_le()) {
            reports.sort_by(order);
        }
        reports
    }

    /// The turns among scheduled reports. Each comes with the time that the engines must have reached before it.
    pub(crate) fn among<R>(
        &self,
        reports: impl Iterator<Item = (Time, R)>,
    ) -> impl Iterator<Item = (Time, Cue<'_, R>)> {
        let (mut turns, mut reports) = (self.0.iter().peekable(), reports.peekable());
        std::iter::from_fn(move || {
            let (step, cue) = match turns.next_if(|(step, _)| reports.peek().is_none_or(|(next, _)| step <= next)) {
                Some((step, turn)) => (*step, Cue::Turn(turn)),
                None => reports.next().map(|(step, report)| (step, Cue::Report(report)))?,
            };
            Some((step - REPORT_PERIOD, cue))
        })
    }
}
