//! `tyto-fusion export`: a server's history as files. The server may be running.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tyto_common::event::Event;
use tyto_common::observations::ExportWriter;
use tyto_common::report::{Content, REPORT_PERIOD, Report};
use tyto_common::time::Time;
use tyto_common::track::Track;
use tyto_proto::v1;

use crate::change::Change;
use crate::config::ServerArgs;
use crate::live::LONGEST_SPAN;
use crate::output::counted;
use crate::output::{AlertRecord, Record, Sheet, create, is_geojson};
use crate::store::{Row, Store};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Table {
    /// The nodes' reports and the server's set-up, for `replay`
    Observations,
    Tracks,
    /// The last revision of each that was not withdrawn
    Events,
    Alerts,
    /// The nodes as they are now, as a nodes file
    Nodes,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to export
    #[arg(default_value = "observations")]
    table: Table,
    /// From this time on: Unix seconds, or a date and time, in UTC unless it gives an offset
    #[arg(long, value_name = "TIME")]
    from: Option<Time>,
    /// Up to, but not including, this time
    #[arg(long, value_name = "TIME")]
    to: Option<Time>,
    /// Write here, and not to standard output: CSV, or GeoJSON for a .geojson name
    #[arg(long, value_name = "FILE", default_value = "-", hide_default_value = true)]
    out: PathBuf,
    #[command(flatten)]
    server: ServerArgs,
}

struct Export<'a> {
    store: &'a Store,
    period: Range<Time>,
    out: &'a Path,
    /// The history's own files.
    inputs: Vec<PathBuf>,
}

pub(crate) fn run(Args { table, from, to, out, server }: Args) -> anyhow::Result<()> {
    let (folder, _) = server.resolve()?;
    let store = Store::open_to_read(&folder)?;
    let period = from.unwrap_or(Time::EARLIEST)..to.unwrap_or(Time::LATEST);
    ensure!(period.start <= period.end, "--to is before --from");
    let export = Export { store: &store, period, out: &out, inputs: Store::files(&folder) };
    let place = |fix: Option<v1::Fix>| fix?.lat_lon();
    let (count, noun) = match table {
        Table::Observations => (export.observations()?, "report"),
        Table::Tracks => (export.sheet(|track: v1::Track| Some((track.fix?.lat_lon(), Track::from(track))))?, "row"),
        Table::Events => (
            export.sheet(|event: v1::Event| (!event.withdrawn).then(|| (place(event.fix), Event::from(event))))?,
            "event",
        ),
        Table::Alerts => {
            (export.sheet(|alert: v1::Alert| Some((place(alert.fix), AlertRecord::new(&alert))))?, "alert")
        }
        Table::Nodes => {
            let site = store.site()?.site;
            site.write(export.csv()?).with_context(|| out.display().to_string())?;
            (site.nodes.len(), "node")
        }
    };
    eprintln!("{}", counted(count, noun));
    Ok(())
}

impl Export<'_> {
    fn csv(&self) -> anyhow::Result<Box<dyn Write>> {
        ensure!(!is_geojson(self.out), "{}: only tracks, events and alerts can be GeoJSON", self.out.display());
        create(self.out, &self.inputs)
    }

    /// Each row keeps the place on the Earth that it had then, even if the site's origin has moved since.
    fn sheet<T: Row, R: Record>(
        &self,
        record: impl Fn(T) -> Option<(Option<tyto_common::geo::LatLon>, R)>,
    ) -> anyhow::Result<usize> {
        let (mut sheet, mut count) = (Sheet::create(self.out, self.store.site()?.site.anchor, &self.inputs)?, 0);
        self.store.each(self.period.clone(), |row| {
            let Some((place, record)) = record(row) else { return Ok(()) };
            count += 1;
            sheet.write_at(&record, place)
        })?;
        sheet.finish().map(|()| count)
    }

    fn observations(&self) -> anyhow::Result<usize> {
        let (Range { start: from, end: to }, name) = (self.period.clone(), || self.out.display().to_string());
        let mut changes = self.store.changes(from, to)?;
        // A run that goes on past the period stops at its end.
        if changes.last().is_some_and(|(_, last)| *last != Change::Stop) {
            changes.push((to.ceil_to(REPORT_PERIOD), Change::Stop));
        }
        // What a running server stores from here on is of a later step, and a backlog could keep it coming for hours.
        let last_step = if to == Time::LATEST { changes.last().map_or(to, |(step, _)| *step) } else { Time::LATEST };
        let mut writer = ExportWriter::new(self.csv()?).with_context(name)?;
        for (step, change) in &changes {
            writer.write_setup(*step, &serde_json::to_string(change)?).with_context(name)?;
        }
        for (step, report) in self.listening()? {
            writer.write(step, &report).with_context(name)?;
        }
        let mut count = 0;
        self.store.each(from..to.min(last_step + LONGEST_SPAN), |observation: v1::Observation| {
            let step = Time::from_nanos(observation.step_ns);
            if step <= last_step {
                writer.write(step, &observation.into_report().map_err(anyhow::Error::msg)?).with_context(name)?;
                count += 1;
            }
            Ok(())
        })?;
        writer.flush().with_context(name).map(|()| count)
    }

    /// An empty report of each node that was listening as the period began.
    fn listening(&self) -> anyhow::Result<Vec<(Time, Report)>> {
        let (from, mut last) = (self.period.start, BTreeMap::new());
        self.store.each(from - (LONGEST_SPAN + 5 * REPORT_PERIOD)..from, |observation: v1::Observation| {
            let (step, offset_s) = (observation.step_ns, observation.correction().clock_offset_s);
            let Report { node, content, .. } = observation.into_report().map_err(anyhow::Error::msg)?;
            last.insert(node, (Time::from_nanos(step), offset_s, content));
            Ok(())
        })?;
        let restarted = self.store.changes(from, from)?.first().map_or(Time::EARLIEST, |(step, _)| *step);
        last.retain(|_, (step, _, content)| *content != Content::Offline && *step >= restarted);
        let report =
            |node, offset_s| Report { node, time: from.plus_seconds(offset_s), content: Content::Bearings(vec![]) };
        Ok(last
            .into_iter()
            .map(|(node, (_, offset_s, _))| (from.ceil_to(REPORT_PERIOD), report(node, offset_s)))
            .collect())
    }
}
