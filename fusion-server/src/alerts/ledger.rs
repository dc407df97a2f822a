//! Numbers each revision of an alert, stores it with its deliveries, and only then makes it known.
//!
//! If the store fails, alerts are made known all the same, and wait in memory until it works again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use prost::Message;
use rusqlite::{OptionalExtension, Transaction};
use tyto_common::geo::Anchor;
use tyto_common::time::Time;
use tyto_proto::v1::{self, AlertState};

use super::wire;
use crate::delivery::{Couriers, Parcel};
use crate::live::Board;
use crate::store::{Store, decoded};

/// A store that has failed is tried again this often.
const RETRY_S: f64 = 1.0;
/// The most alerts that wait for it.
const MAX_UNSAVED: usize = 100_000;
/// What a start reads back: so many alerts that are open or ongoing, and so many of the latest.
const READ_BACK: &str = "SELECT body FROM alerts WHERE id IN (
    SELECT * FROM (SELECT id FROM alerts WHERE is_unsettled ORDER BY cursor DESC LIMIT 10000)
    UNION SELECT * FROM (SELECT id FROM alerts ORDER BY cursor DESC LIMIT 100)
) ORDER BY cursor";

/// What the store has yet to be told.
#[derive(Default)]
struct Unsaved {
    alerts: BTreeMap<u64, Arc<v1::Alert>>,
    parcels: BTreeMap<u64, Parcel>,
    /// The ids of stored parcels that need no more delivery.
    finished: Vec<u64>,
    /// Alerts that were dropped from here.
    lost: u64,
}

impl Unsaved {
    fn write(&self, db: &Transaction) -> rusqlite::Result<()> {
        for alert in self.alerts.values() {
            let is_unsettled = alert.ongoing || alert.state() == AlertState::Open;
            let row = (alert.id as i64, alert.cursor as i64, alert.time_ns, alert.encode_to_vec(), is_unsettled);
            db.prepare_cached("REPLACE INTO alerts VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
        }
        for Parcel { id, target, alert } in self.parcels.values() {
            let row = (*id as i64, target, alert.encode_to_vec());
            db.prepare_cached("REPLACE INTO deliveries VALUES (?, ?, ?)")?.execute(row)?;
        }
        let mut delete = db.prepare_cached("DELETE FROM deliveries WHERE id = ?")?;
        self.finished.iter().try_for_each(|&id| delete.execute([id as i64]).map(drop))
    }
}

pub(super) struct Ledger {
    store: Arc<Store>,
    board: Arc<Board>,
    couriers: Arc<Couriers>,
    /// The highest of an alert's id, and the last cursor or parcel id.
    last_id: u64,
    last_number: u64,
    ongoing: HashMap<u64, Arc<v1::Alert>>,
    unsaved: Unsaved,
    /// When the store last failed, unless it has worked since.
    failed: Option<Time>,
    /// By rule, since the start.
    pub(super) raised: BTreeMap<String, u64>,
}

impl Ledger {
    /// Also gives the stored alerts of which more may yet be heard.
    pub(super) fn open(
        store: Arc<Store>,
        board: Arc<Board>,
        couriers: Arc<Couriers>,
        now: Time,
    ) -> anyhow::Result<(Self, Vec<v1::Alert>)> {
        let highest = |sql| store.read(|db| db.query_row(sql, [], |row| row.get::<_, Option<i64>>(0)));
        let highest = |sql| anyhow::Ok(highest(sql)?.unwrap_or(0).unsigned_abs());
        // The clock is past the numbers that a full disk lost, and the store past those of a clock that was ahead.
        let (micros, cursor) = (now.nanos().unsigned_abs() / 1000, highest("SELECT max(cursor) FROM alerts")?);
        let last_id = highest("SELECT max(id) FROM alerts")?.max(micros);
        let last_number = highest("SELECT max(id) FROM deliveries")?.max(cursor).max(micros);
        let alerts: Vec<v1::Alert> =
            store.read(|db| db.prepare(READ_BACK)?.query_map([], |row| decoded(row, 0))?.collect())?;
        couriers.resume(store.read(|db| {
            let mut rows = db.prepare("SELECT id, target, body FROM deliveries ORDER BY id")?;
            let parcel = |row: &rusqlite::Row| {
                let id = row.get::<_, i64>(0)?.unsigned_abs();
                Ok(Parcel { id, target: row.get(1)?, alert: Arc::new(decoded(row, 2)?) })
            };
            rows.query_map([], parcel)?.collect()
        })?);
        board.resume_alerts(alerts.clone(), cursor);

        let (ongoing, unsaved, raised) = Default::default();
        Ok((Self { store, board, couriers, last_id, last_number, ongoing, unsaved, failed: None, raised }, alerts))
    }

    pub(super) fn first_id(&self) -> u64 {
        self.last_id + 1
    }

    fn latest(&self, id: u64) -> anyhow::Result<Option<v1::Alert>> {
        if let Some(alert) = self.ongoing.get(&id).or(self.unsaved.alerts.get(&id)) {
            return Ok(Some(v1::Alert::clone(alert)));
        }
        let sql = "SELECT body FROM alerts WHERE id = ?";
        self.store.read(|db| db.query_row(sql, [id as i64], |row| decoded(row, 0)).optional())
    }

    /// Call it at every step, with whatever the rules gave.
    pub(super) fn enter(&mut self, alerts: &[tyto_rules::Alert], anchor: Option<Anchor>, now: Time) {
        let mut revised = BTreeMap::new();
        for alert in alerts {
            let before = if alert.id > self.last_id {
                tracing::warn!("alert {}: {}", alert.id, alert.message);
                *self.raised.entry(alert.rule.clone()).or_default() += 1;
                self.last_id = alert.id;
                Some(v1::Alert { state: AlertState::Open.into(), raised_ns: now.nanos(), ..v1::Alert::default() })
            } else {
                let unread = |error: &_| tracing::warn!("alert {} cannot be revised: {error:#}", alert.id);
                revised.remove(&alert.id).or_else(|| self.latest(alert.id).inspect_err(unread).ok().flatten())
            };
            revised.extend(before.map(|before| (alert.id, wire::revise(&before, alert, anchor))));
        }
        self.commit(revised.into_values().collect(), now);
    }

    /// Gives the alert as it then is, if there is one of this id.
    pub(super) fn set_state(&mut self, id: u64, state: AlertState, now: Time) -> anyhow::Result<Option<v1::Alert>> {
        if let Some(alert) = self.latest(id)?.filter(|alert| alert.state() != state) {
            self.commit(vec![v1::Alert { state: state.into(), ..alert }], now);
        }
        self.latest(id)
    }

    fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Each becomes the revision after the one that it bears.
    fn commit(&mut self, mut alerts: Vec<v1::Alert>, now: Time) {
        let (mut parcels, couriers) = (Vec::new(), self.couriers.clone());
        for alert in &mut alerts {
            (alert.revision, alert.cursor) = (alert.revision + 1, self.number());
            let alert = Arc::new(alert.clone());
            for target in couriers.wanting(&alert) {
                parcels.push(Parcel { id: self.number(), target: target.into(), alert: alert.clone() });
            }
            match alert.ongoing {
                true => self.ongoing.insert(alert.id, alert.clone()),
                false => self.ongoing.remove(&alert.id),
            };
            self.unsaved.alerts.insert(alert.id, alert);
        }
        self.unsaved.parcels.extend(parcels.iter().map(|parcel| (parcel.id, parcel.clone())));
        for id in couriers.take_finished() {
            if self.unsaved.parcels.remove(&id).is_none() {
                self.unsaved.finished.push(id);
            }
        }
        self.save(now);
        if !alerts.is_empty() {
            self.board.post_alerts(alerts);
            parcels.into_iter().for_each(|parcel| couriers.hand_over(parcel));
        }
    }

    fn save(&mut self, now: Time) {
        let Unsaved { alerts, parcels, finished, .. } = &self.unsaved;
        let is_resting = self.failed.is_some_and(|failed| now.seconds_since(failed).abs() < RETRY_S);
        if is_resting || alerts.is_empty() && parcels.is_empty() && finished.is_empty() {
            return;
        }
        let Err(error) = self.store.write(|db| self.unsaved.write(db)) else {
            (self.unsaved, self.failed) = Default::default();
            return self.board.activity.set_notice("alerts", None);
        };
        let Unsaved { alerts, lost, .. } = &mut self.unsaved;
        while alerts.len() > MAX_UNSAVED && alerts.pop_first().is_some() {
            *lost += 1;
        }
        let lost = if *lost > 0 { format!(" {lost} older ones are already lost.") } else { String::new() };
        let notice = format!("Alerts go on, but are not being saved, so a restart would lose them: {error:#}.{lost}");
        if self.failed.replace(now).is_none() {
            tracing::warn!("{notice}");
        }
        self.board.activity.set_notice("alerts", Some(notice));
    }
}
