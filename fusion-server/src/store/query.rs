//! A period's rows, page by page and in order of time.

use std::any::Any;
use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use prost::{DecodeError, Message};
use rusqlite::Connection;
use rusqlite::types::Type;
use tyto_common::time::Time;
use tyto_proto::v1;

use super::Store;

/// Observations and tracks are filed together by this stretch of their time.
pub(super) const PAGE_SPAN: Duration = Duration::from_secs(1);
const USUAL_ROWS: usize = 1000;
const MAX_ROWS: usize = 10_000;
/// Half of what gRPC libraries take by default.
const MAX_BYTES: usize = 2_000_000;
/// A whole period is read in pieces of this size, so that no read holds up the write-ahead log for long.
const PIECE_BYTES: usize = 8_000_000;

/// What a table holds.
pub(crate) trait Row: Message + Default + Sized + 'static {
    const TABLE: &str;
    /// How far the rows in a body may lie after the body's `time_ns`, which is a multiple of it.
    const SPAN: Duration = Duration::from_nanos(1);

    fn time(&self) -> Time;

    fn unpack(body: &[u8]) -> Result<Vec<Self>, DecodeError> {
        Ok(vec![Self::decode(body)?])
    }
}

impl Row for v1::Observation {
    const TABLE: &str = "observations";
    const SPAN: Duration = PAGE_SPAN;

    fn time(&self) -> Time {
        v1::Observation::time(self)
    }

    fn unpack(body: &[u8]) -> Result<Vec<Self>, DecodeError> {
        Ok(v1::Page::decode(body)?.observations)
    }
}

impl Row for v1::Track {
    const TABLE: &str = "tracks";
    const SPAN: Duration = PAGE_SPAN;

    fn time(&self) -> Time {
        Time::from_nanos(self.time_ns)
    }

    fn unpack(body: &[u8]) -> Result<Vec<Self>, DecodeError> {
        Ok(v1::Page::decode(body)?.tracks)
    }
}

impl Row for v1::Event {
    const TABLE: &str = "events";

    fn time(&self) -> Time {
        Time::from_nanos(self.time_ns)
    }
}

impl Row for v1::Alert {
    const TABLE: &str = "alerts";

    fn time(&self) -> Time {
        Time::from_nanos(self.time_ns)
    }
}

/// A row's place in its table's order: its time, its body's id, and its place in that body.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cursor(Time, i64, usize);

impl Cursor {
    fn first_at(time: Time) -> Self {
        Self(time, i64::MIN, 0)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}", self.0.nanos(), self.1, self.2)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let [time_ns, id, place] = text.splitn(3, '_').collect::<Vec<_>>().try_into().ok()?;
            Some(Self(Time::from_nanos(time_ns.parse().ok()?), id.parse().ok()?, place.parse().ok()?))
        };
        parse().ok_or("the cursor is not one that the server gave")
    }
}

/// A request for one page, checked.
#[derive(Clone, Copy)]
pub(crate) struct Query {
    table: v1::Table,
    from: Cursor,
    to: Time,
    most_rows: usize,
    most_bytes: usize,
}

impl TryFrom<v1::QueryRequest> for Query {
    type Error = &'static str;

    fn try_from(request: v1::QueryRequest) -> Result<Self, Self::Error> {
        let (from_ns, to_ns) = (request.from_ns.unwrap_or(i64::MIN), request.to_ns.unwrap_or(i64::MAX));
        if request.table() == v1::Table::Unspecified {
            return Err("the table is none of observations, tracks, events and alerts");
        }
        if from_ns > to_ns {
            return Err("the period ends before it begins");
        }
        let from = Cursor::first_at(Time::from_nanos(from_ns));
        Ok(Self {
            table: request.table(),
            from: if request.cursor.is_empty() { from } else { from.max(request.cursor.parse()?) },
            to: Time::from_nanos(to_ns),
            most_rows: if request.limit == 0 { USUAL_ROWS } else { MAX_ROWS.min(request.limit as usize) },
            most_bytes: MAX_BYTES,
        })
    }
}

/// What a page has left of its last span. A large network fills many pages each second, and without this every one
/// of them would unpack the whole second.
struct Rest<R> {
    /// In order, and not empty.
    rows: VecDeque<(Cursor, R)>,
    to: Time,
    /// The ids of the span's bodies, which show whether it has changed since.
    bodies: Vec<i64>,
}

/// The [`Rest`] of the latest page, of whichever table.
pub(super) type Kept = Option<Box<dyn Any + Send>>;

impl Query {
    /// The rest of the span that the query starts in, if that was kept and still holds.
    fn resume<R: Row>(&self, db: &Connection, span: Time, kept: &mut Kept) -> rusqlite::Result<Option<Rest<R>>> {
        let rest = kept.take().and_then(|kept| kept.downcast::<Rest<R>>().ok());
        let is_next = |rest: &Rest<R>| rest.to == self.to && rest.rows.front().is_some_and(|row| row.0 == self.from);
        let Some(rest) = rest.map(|rest| *rest).filter(is_next) else { return Ok(None) };
        let mut select = db.prepare_cached(&format!("SELECT rowid FROM {} WHERE time_ns = ? ORDER BY 1", R::TABLE))?;
        let bodies: Vec<i64> = select.query_map([span.nanos()], |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok((bodies == rest.bodies).then_some(rest))
    }

    /// The rows, and the cursor of the first that is left over.
    fn run<R: Row>(&self, db: &Connection, kept: &mut Kept) -> rusqlite::Result<(Vec<R>, Option<Cursor>)> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let first = self.from.0.clamp(Time::EARLIEST, Time::LATEST).floor_to(R::SPAN);
        let resumed = self.resume(db, first, kept)?;
        let first = if resumed.is_some() { first + R::SPAN } else { first };
        let mut fill = |mut span: Rest<R>| {
            while rows.len() < self.most_rows && bytes < self.most_bytes {
                let (_, row) = span.rows.pop_front()?;
                bytes += row.encoded_len();
                rows.push(row);
            }
            let next = span.rows.front()?.0;
            // Events and alerts are revised in place, so their ids would not show a change.
            *kept = (R::SPAN == PAGE_SPAN).then(|| Box::new(span) as _);
            Some(next)
        };
        if let Some(next) = resumed.and_then(&mut fill) {
            return Ok((rows, Some(next)));
        }
        let sql =
            format!("SELECT time_ns, rowid, body FROM {} WHERE time_ns >= ? AND time_ns < ? ORDER BY 1, 2", R::TABLE);
        let mut select = db.prepare_cached(&sql)?;
        let mut bodies = select.query([first.nanos(), self.to.nanos()])?;
        let mut body = bodies.next()?;
        while let Some(span_ns) = body.map(|body| body.get::<_, i64>(0)).transpose()? {
            // The bodies of one span came in several commits, so their rows interleave.
            let (mut span, mut ids) = (Vec::new(), Vec::new());
            while let Some(found) = body.filter(|body| body.get(0) == Ok(span_ns)) {
                let unpacked = R::unpack(found.get_ref(2)?.as_blob()?);
                let unpacked =
                    unpacked.map_err(|it| rusqlite::Error::FromSqlConversionFailure(2, Type::Blob, it.into()))?;
                let id = found.get(1)?;
                let placed = unpacked.into_iter().zip(0..).map(|(row, place)| (Cursor(row.time(), id, place), row));
                span.extend(placed.filter(|(cursor, _)| self.from <= *cursor && cursor.0 < self.to));
                ids.push(id);
                body = bodies.next()?;
            }
            span.sort_by_cached_key(|(cursor, _)| *cursor);
            if let Some(next) = fill(Rest { rows: span.into(), to: self.to, bodies: ids }) {
                return Ok((rows, Some(next)));
            }
        }
        Ok((rows, None))
    }
}

impl Store {
    pub(crate) fn page(&self, query: Query) -> anyhow::Result<v1::Page> {
        let (mut page, next) = (v1::Page::default(), &mut None);
        let kept = &mut *self.kept.lock();
        self.read(|db| {
            match query.table {
                v1::Table::Observations => (page.observations, *next) = query.run(db, kept)?,
                v1::Table::Tracks => (page.tracks, *next) = query.run(db, kept)?,
                v1::Table::Events => (page.events, *next) = query.run(db, kept)?,
                v1::Table::Alerts => (page.alerts, *next) = query.run(db, kept)?,
                v1::Table::Unspecified => {}
            }
            Ok(())
        })?;
        Ok(v1::Page { next: next.map(|cursor| cursor.to_string()).unwrap_or_default(), ..page })
    }

    /// Hands over each row of a period. The store is free while `take` runs.
    pub(crate) fn each<R: Row>(
        &self,
        period: Range<Time>,
        mut take: impl FnMut(R) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (table, mut next) = (v1::Table::Unspecified, Some(Cursor::first_at(period.start)));
        let mut kept = None;
        while let Some(from) = next {
            let query = Query { table, from, to: period.end, most_rows: usize::MAX, most_bytes: PIECE_BYTES };
            let rows;
            (rows, next) = self.read(|db| query.run(db, &mut kept))?;
            rows.into_iter().try_for_each(&mut take)?;
        }
        Ok(())
    }
}
