//! Runs the alert rules on the live network.
//!
//! The `inbox` gathers what comes from the nodes and the workers, and one thread takes it through the rules of the
//! `book`. The `ledger` stores each alert, and then announces it and hands it over for delivery.

mod book;
mod inbox;
mod ledger;
pub(crate) mod routes;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tyto_common::program::now;
use tyto_common::report::Name;
use tyto_common::time::Time;
use tyto_rules::{Rule, Sentry, Zone};

use crate::config::ConfigFile;
use crate::delivery::{Couriers, Target};
use crate::live::Board;
use crate::store::Store;
use book::Book;
pub(crate) use inbox::Inbox;
use ledger::Ledger;

/// How often the rules are applied.
const PERIOD: Duration = Duration::from_millis(100);
/// How often the warnings and the list of expected nodes are brought up to date.
const CHORES_S: f64 = 2.0;
/// The document of the nodes that should come back after a restart.
const EXPECTED: &str = "expected nodes";
/// They are given this much longer to do so.
const RETURN_WITHIN: Duration = Duration::from_secs(20);

/// What the configuration file says of alerts.
#[derive(Default)]
pub(crate) struct Settings {
    time_zone: Option<TimeZone>,
    rules: Vec<Rule>,
    zones: Vec<Zone>,
    targets: Vec<Target>,
}

impl Settings {
    pub(crate) fn take_from(file: &mut ConfigFile) -> anyhow::Result<Self> {
        let (rules, zones) = (std::mem::take(&mut file.rule), std::mem::take(&mut file.zone));
        Rule::check_all(&rules).and(Zone::check_all(&zones)).map_err(|cause| anyhow!(cause))?;
        let targets = Target::all(std::mem::take(&mut file.webhook), std::mem::take(&mut file.mqtt))?;
        let time_zone = file.timezone.as_deref().map(TimeZone::get).transpose();
        Ok(Self {
            time_zone: time_zone.context("timezone must be a name such as Europe/Paris")?,
            rules,
            zones,
            targets,
        })
    }
}

/// All that changes.
struct Desk {
    sentry: Sentry,
    book: Book,
    ledger: Ledger,
    /// As last stored, and as last logged.
    expected: Vec<Name>,
    warnings: Vec<String>,
    chores_done: Time,
}

pub(crate) struct Alerts {
    desk: Mutex<Desk>,
    pub(crate) couriers: Arc<Couriers>,
    board: Arc<Board>,
    store: Arc<Store>,
}

impl Alerts {
    /// Works until it is dropped. The receiver is woken if it stops before that.
    pub(crate) fn start(
        Settings { time_zone, rules, zones, targets }: Settings,
        board: Arc<Board>,
        store: Arc<Store>,
    ) -> anyhow::Result<(Arc<Self>, oneshot::Receiver<()>)> {
        let (time_zone, time) = (time_zone.unwrap_or_else(TimeZone::system), now());
        let couriers = Arc::new(Couriers::start(targets, &time_zone)?);
        let (ledger, earlier) =
            Ledger::open(store.clone(), board.clone(), couriers.clone(), time).context("the stored alerts")?;
        let (book, mut sentry) = (Book::open(&store, rules, zones)?, Sentry::new(time_zone, ledger.first_id()));
        sentry.set_rules(&book.rules(), &book.zones(), time);
        board.inbox.empty_into(&mut sentry, time);
        earlier.into_iter().for_each(|alert| sentry.resume(wire::recall(alert), time));
        let expected: Vec<String> = store.document(EXPECTED)?.unwrap_or_default();
        let expected = Vec::from_iter(expected.into_iter().map(Name::from));
        sentry.expect(&expected, time + RETURN_WITHIN);

        let desk = Mutex::new(Desk { sentry, book, ledger, expected, warnings: Vec::new(), chores_done: time });
        let alerts = Arc::new(Self { desk, couriers, board, store });
        let (weak, (running, stopped)) = (Arc::downgrade(&alerts), oneshot::channel());
        std::thread::Builder::new().name("alerts".into()).spawn(move || {
            let _running = running;
            while let Some(alerts) = weak.upgrade() {
                alerts.step();
                drop(alerts);
                std::thread::sleep(PERIOD);
            }
        })?;
        Ok((alerts, stopped))
    }

    fn step(&self) {
        let mut desk = self.desk.lock();
        let time = now();
        self.board.inbox.empty_into(&mut desk.sentry, time);
        for (node, is_listening) in self.board.take_status_changes() {
            desk.sentry.set_listening(&node, is_listening, time);
        }
        let alerts = desk.sentry.step(time);
        desk.ledger.enter(&alerts, self.board.anchor(), time);
        self.board.clips.take_alerts(&alerts, time);
        if time.seconds_since(desk.chores_done).abs() >= CHORES_S {
            desk.chores_done = time;
            self.do_chores(&mut desk);
        }
        // Or a thread that is behind would keep the console waiting.
        parking_lot::MutexGuard::unlock_fair(desk);
    }

    fn do_chores(&self, desk: &mut Desk) {
        let warnings = self.warnings(&desk.book);
        warnings.iter().filter(|it| !desk.warnings.contains(it)).for_each(|warning| tracing::warn!("{warning}"));
        self.board.activity.set_notice("rules", (!warnings.is_empty()).then(|| warnings.join("\n")));
        self.board.activity.set_notice("deliveries", self.couriers.trouble());
        desk.warnings = warnings;
        self.board.clips.expire(now());

        let expected = desk.sentry.expected_nodes();
        let names = || Vec::from_iter(expected.iter().map(|name| &**name));
        // A disk that is full has its own notice.
        if expected != desk.expected && self.store.put_document(EXPECTED, &names()).is_ok() {
            desk.expected = expected;
        }
    }

    fn warnings(&self, book: &Book) -> Vec<String> {
        book.warnings(|label| self.board.lacks_label(label))
    }

    /// By rule, since the start.
    pub(crate) fn raised(&self) -> Vec<(String, u64)> {
        self.desk.lock().ledger.raised.clone().into_iter().collect()
    }
}
