//! Keeps the history within its age and size. It never touches an alert or a setting.

use std::time::Duration;

use anyhow::ensure;
use rusqlite::{OptionalExtension, Transaction};
use tyto_common::time::Time;

use super::Store;

const DAY_S: f64 = 86_400.0;
/// One go deletes at most so many rows, so that commits never wait long.
const MOST_ROWS: usize = 500;
/// And gives at most so many free pages back to the disk.
const MOST_PAGES: i64 = 2000;

/// How much history is kept.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    age: Duration,
    bytes: i64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: Duration::from_secs_f64(30.0 * DAY_S), bytes: 5_000_000_000 }
    }
}

/// What one go at the history has done.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Trimmed {
    /// The size, not the age, has removed what came up to this time.
    pub(crate) cut_short: Option<Time>,
    /// What is never removed is over the size on its own.
    pub(crate) is_overgrown: bool,
    pub(crate) is_finished: bool,
}

fn pragma(db: &Transaction, name: &str) -> rusqlite::Result<i64> {
    db.prepare_cached(&format!("PRAGMA {name}"))?.query_row([], |row| row.get(0))
}

/// A table's first row: when it came, its table and its id.
fn oldest(db: &Transaction, table: &'static str, time: &str) -> rusqlite::Result<Option<(i64, &'static str, i64)>> {
    let mut select = db.prepare_cached(&format!("SELECT {time}, rowid FROM {table} ORDER BY rowid LIMIT 1"))?;
    select.query_row([], |row| Ok((row.get(0)?, table, row.get(1)?))).optional()
}

impl Retention {
    /// What is not given has its default.
    pub(crate) fn new(days: Option<f64>, gigabytes: Option<f64>) -> anyhow::Result<Self> {
        let mut retention = Self::default();
        if let Some(days) = days {
            ensure!(days > 0.0 && days <= 36_500.0, "the history cannot be kept for {days} days; give up to 36500");
            retention.age = Duration::from_secs_f64(days * DAY_S);
        }
        if let Some(gigabytes) = gigabytes {
            ensure!(gigabytes >= 0.001, "the history cannot be kept in {gigabytes} GB; give at least 0.001");
            retention.bytes = (gigabytes * 1e9) as i64;
        }
        Ok(retention)
    }

    /// Observations and tracks go together, by when they came. Events are few, so for size they go last.
    fn trim(&self, db: &Transaction, now: Time) -> rusqlite::Result<Trimmed> {
        let (horizon_ns, most_pages) = ((now - self.age).nanos(), self.bytes / pragma(db, "page_size")?);
        let mut trimmed = Trimmed::default();
        for _ in 0..MOST_ROWS {
            let bulk = [oldest(db, "observations", "step_ns")?, oldest(db, "tracks", "step_ns")?];
            let candidates = [bulk.into_iter().flatten().min(), oldest(db, "events", "time_ns")?].into_iter().flatten();
            let is_too_large = pragma(db, "page_count")? - pragma(db, "freelist_count")? > most_pages;
            let mut doomed = candidates.filter(|&(time_ns, ..)| is_too_large || time_ns < horizon_ns);
            let Some((time_ns, table, id)) = doomed.next() else {
                (trimmed.is_finished, trimmed.is_overgrown) = (true, is_too_large);
                break;
            };
            db.prepare_cached(&format!("DELETE FROM {table} WHERE rowid = ?"))?.execute([id])?;
            trimmed.cut_short = trimmed.cut_short.max((time_ns >= horizon_ns).then_some(Time::from_nanos(time_ns)));
        }
        // A run's changes are needed for as long as any of its reports are left.
        let kept_ns = oldest(db, "observations", "step_ns")?.map_or(now.nanos(), |(step_ns, ..)| step_ns);
        let sql = "DELETE FROM changes WHERE id < (
            SELECT max(id) FROM changes WHERE body ->> 'change' = 'start' AND step_ns <= ?)";
        db.execute(sql, [kept_ns])?;
        db.execute("DELETE FROM receipts WHERE step_ns < ?", [horizon_ns])?;

        // Free pages are used again, so the file need only shrink once the limit has been lowered.
        let spare = (pragma(db, "page_count")? - most_pages - most_pages / 20).min(pragma(db, "freelist_count")?);
        if spare > 0 {
            db.pragma(None, "incremental_vacuum", spare.min(MOST_PAGES), |_| Ok(()))?;
            trimmed.is_finished &= spare <= MOST_PAGES;
        }
        Ok(trimmed)
    }
}

impl Store {
    /// Call it again soon unless it has finished.
    pub(crate) fn trim(&self, retention: Retention, now: Time) -> anyhow::Result<Trimmed> {
        self.write(|db| retention.trim(db, now))
    }
}
