//! What one commit adds to the history.

use std::collections::{BTreeMap, HashMap};

use prost::Message;
use rusqlite::{OptionalExtension, Transaction};
use tyto_common::report::{Name, REPORT_PERIOD};
use tyto_common::time::Time;
use tyto_proto::v1;

use super::Store;
use super::query::{PAGE_SPAN, Row};
use crate::change::Change;

/// One run of one node: its name and boot id.
pub(crate) type Boot = (Name, u64);

/// Encoded [`v1::Page`]s, by the second that their rows lie in.
#[derive(Default)]
struct Pages(BTreeMap<Time, Vec<u8>>);

impl Pages {
    /// `field` is the row's number in a page. Gives its size.
    fn add(&mut self, field: u32, row: &impl Row) -> usize {
        let page = self.0.entry(row.time().floor_to(PAGE_SPAN)).or_default();
        let before = page.len();
        prost::encoding::message::encode(field, row, page);
        page.len() - before
    }

    fn write(&self, db: &Transaction, table: &str, step: Time) -> rusqlite::Result<()> {
        let mut insert = db.prepare_cached(&format!("INSERT INTO {table} VALUES (NULL, ?, ?, ?)"))?;
        self.0.iter().try_for_each(|(second, body)| insert.execute((second.nanos(), step.nanos(), body)).map(drop))
    }
}

#[derive(Default)]
pub(crate) struct Batch {
    changes: Vec<(Time, Change)>,
    observations: Pages,
    receipts: HashMap<Boot, v1::ServerMessage>,
    tracks: Pages,
    events: Vec<v1::Event>,
    /// The step that was being gathered for.
    reached: Option<Time>,
    bytes: usize,
}

impl Batch {
    pub(crate) fn add_change(&mut self, step: Time, change: Change) {
        self.reached = self.reached.max(Some(step));
        self.changes.push((step, change));
    }

    pub(crate) fn add_observation(&mut self, observation: &v1::Observation) {
        self.reached = self.reached.max(Some(Time::from_nanos(observation.step_ns)));
        self.bytes += self.observations.add(1, observation);
    }

    /// `runs` are all that the boot has delivered. Each stored report must be covered by a receipt in its own batch.
    pub(crate) fn add_receipt(&mut self, boot: Boot, runs: Vec<v1::SequenceRange>) {
        self.bytes += size_of::<(Boot, v1::ServerMessage)>() + size_of_val(&runs[..]);
        self.receipts.insert(boot, v1::ServerMessage { acknowledged: runs, ..Default::default() });
    }

    pub(crate) fn add_track(&mut self, track: &v1::Track) {
        self.reached = self.reached.max(Some(track.time() + REPORT_PERIOD));
        self.bytes += self.tracks.add(2, track);
    }

    pub(crate) fn add_event(&mut self, event: v1::Event) {
        self.bytes += size_of::<v1::Event>() + event.encoded_len();
        self.events.push(event);
    }

    pub(crate) fn receipt(&self, boot: &Boot) -> Option<Vec<v1::SequenceRange>> {
        self.receipts.get(boot).map(|receipt| receipt.acknowledged.clone())
    }

    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.reached.is_none() && self.events.is_empty()
    }

    pub(crate) fn write(&self, db: &Transaction) -> rusqlite::Result<()> {
        if let Some(reached) = self.reached {
            self.write_changes(db, reached)?;
            self.observations.write(db, v1::Observation::TABLE, reached)?;
            self.tracks.write(db, v1::Track::TABLE, reached)?;
            let mut replace = db.prepare_cached("REPLACE INTO receipts VALUES (?, ?, ?, ?)")?;
            for ((node, boot_id), receipt) in &self.receipts {
                replace.execute((&**node, boot_id.cast_signed(), reached.nanos(), receipt.encode_to_vec()))?;
            }
        }
        for event in &self.events {
            // A name that nodes gave to a sound may come again for another, whose revisions count from 1.
            if event.revision > 1 {
                let sql = "DELETE FROM events WHERE cursor = (SELECT max(cursor) FROM events WHERE id = ?)";
                db.prepare_cached(sql)?.execute([&event.id])?;
            }
            let row = (event.cursor.cast_signed(), &event.id, event.time_ns, event.encode_to_vec());
            db.prepare_cached("REPLACE INTO events VALUES (?, ?, ?, ?)")?.execute(row)?;
        }
        Ok(())
    }

    /// The last change is always a stop, which each commit moves on. So a run has one however it ends.
    fn write_changes(&self, db: &Transaction, reached: Time) -> rusqlite::Result<()> {
        let mut stop_ns = reached.nanos();
        if !matches!(self.changes.first(), Some((_, Change::Start { .. }))) {
            let sql = "DELETE FROM changes WHERE id = (SELECT max(id) FROM changes) RETURNING step_ns";
            stop_ns = db.query_row(sql, [], |row| row.get(0)).optional()?.unwrap_or(stop_ns).max(stop_ns);
        }
        let mut insert = db.prepare_cached("INSERT INTO changes VALUES (NULL, ?, ?)")?;
        for (step, change) in self.changes.iter().chain([&(Time::from_nanos(stop_ns), Change::Stop)]) {
            let body =
                serde_json::to_string(change).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
            insert.execute((step.nanos(), body))?;
        }
        Ok(())
    }
}

impl Store {
    /// The sequence numbers that a boot is known to have delivered.
    pub(crate) fn receipt(&self, (node, boot_id): &Boot) -> anyhow::Result<Vec<v1::SequenceRange>> {
        let sql = "SELECT body FROM receipts WHERE node = ? AND boot = ?";
        let body: Option<Vec<u8>> =
            self.read(|db| db.query_row(sql, (&**node, boot_id.cast_signed()), |row| row.get(0)).optional())?;
        Ok(v1::ServerMessage::decode(&*body.unwrap_or_default())?.acknowledged)
    }

    /// The first id of the latest start.
    pub(crate) fn last_first_id(&self) -> anyhow::Result<u64> {
        let sql = "SELECT coalesce(max(body ->> 'first_id'), 0) FROM changes WHERE body ->> 'change' = 'start'";
        self.read(|db| db.query_row(sql, [], |row| row.get(0))).map(i64::cast_unsigned)
    }

    /// The changes before `to`, since the last start that is not after `from`.
    pub(crate) fn changes(&self, from: Time, to: Time) -> anyhow::Result<Vec<(Time, Change)>> {
        let sql = "SELECT step_ns, body FROM changes WHERE step_ns < ?2 AND id >= (
            SELECT coalesce(max(id), 0) FROM changes WHERE body ->> 'change' = 'start' AND step_ns <= ?1) ORDER BY id";
        let rows: Vec<(i64, String)> =
            self.read(|db| db.prepare(sql)?.query_map([from.nanos(), to.nanos()], |row| row.try_into())?.collect())?;
        rows.iter().map(|(step_ns, body)| Ok((Time::from_nanos(*step_ns), serde_json::from_str(body)?))).collect()
    }
}
