//! Direction against time, a panel for each node.

use std::collections::BTreeMap;

use plotters::prelude::*;
use tyto_common::report::{Content, Name, REPORT_PERIOD, Report};
use tyto_common::time::Time;

use super::{Area, Figure, INK, chart, colour};

const PANEL_SIZE: (u32, u32) = (1100, 300);
/// A panel keeps one mark for each of at most this many columns and each degree, however long the recording.
const COLUMNS: u32 = 1024;
/// Longer spans are labelled in hours.
const MAX_SPAN_IN_SECONDS_S: f64 = 7200.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// The other side of a linear array.
    Mirror,
    Bearing,
    Onset,
}

struct Panel {
    node: Name,
    start: Time,
    span_s: f64,
    column_s: f64,
    /// By kind, column and degree: the sound's number.
    marks: BTreeMap<(Kind, u32, u16), u64>,
}

/// Gathers reports, which come node by node.
#[derive(Default)]
pub(crate) struct Directions {
    panels: Vec<Panel>,
}

impl Directions {
    pub(crate) fn add(&mut self, report: &Report) {
        match self.panels.last_mut().filter(|panel| panel.node == report.node) {
            Some(panel) => panel.add(report),
            None => {
                let (node, column_s) = (report.node.clone(), REPORT_PERIOD.as_secs_f64());
                self.panels.push(Panel { node, start: report.time, span_s: 1.0, column_s, marks: BTreeMap::new() });
                self.add(report);
            }
        }
    }

    pub(crate) fn draw(&self, figure: Figure) -> anyhow::Result<()> {
        let count = self.panels.len().max(1);
        figure.draw((PANEL_SIZE.0, PANEL_SIZE.1 * count as u32), |page| {
            self.panels.iter().zip(page.split_evenly((count, 1))).try_for_each(|(panel, area)| panel.draw(&area))
        })
    }
}

impl Panel {
    fn add(&mut self, report: &Report) {
        let time_s = report.time.seconds_since(self.start);
        self.span_s = self.span_s.max(time_s);
        while self.span_s > self.column_s * f64::from(COLUMNS) {
            self.column_s *= 2.0;
            let halved = self.marks.iter().map(|(&(kind, column, degree), &id)| ((kind, column / 2, degree), id));
            self.marks = halved.collect();
        }
        let heard: Vec<_> = match &report.content {
            Content::Bearings(all) => all.iter().map(|one| (Kind::Bearing, one.direction, one.sound.id)).collect(),
            Content::Onset(onset) => onset.direction.iter().map(|&direction| (Kind::Onset, direction, None)).collect(),
            _ => Vec::new(),
        };
        let column = (time_s / self.column_s).round() as u32;
        for (kind, direction, id) in heard {
            let mirror = direction.axis.map(|axis| (Kind::Mirror, direction.azimuth.mirrored(axis)));
            for (kind, azimuth) in mirror.into_iter().chain([(kind, direction.azimuth)]) {
                self.marks.insert((kind, column, azimuth.degrees().round() as u16), id.unwrap_or(0));
            }
        }
    }

    fn draw(&self, area: &Area) -> anyhow::Result<()> {
        let (unit, unit_s) = if self.span_s > MAX_SPAN_IN_SECONDS_S { ("hours", 3600.0) } else { ("seconds", 1.0) };
        let since = if self.start.seconds().abs() < 1.0 {
            String::new()
        } else {
            format!(" after time {:.1}", self.start.seconds())
        };
        let x_axis = (&*format!("{unit}{since}"), 0.0..self.span_s / unit_s);
        let chart = chart(area, &self.node, x_axis, ("azimuth, degrees", -10.0..370.0))?;
        for (&(kind, column, degree), &id) in &self.marks {
            let place = (f64::from(column) * self.column_s / unit_s, f64::from(degree));
            let colour = colour(id.saturating_sub(1) as usize);
            match kind {
                Kind::Mirror => chart.plotting_area().draw(&Circle::new(place, 2, colour.mix(0.2).filled())),
                Kind::Bearing => chart.plotting_area().draw(&Circle::new(place, 2, colour.filled())),
                Kind::Onset => chart.plotting_area().draw(&Cross::new(place, 3, INK)),
            }?;
        }
        Ok(())
    }
}
