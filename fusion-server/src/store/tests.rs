use proptest::prelude::*;
use prost::Message;
use tyto_common::time::Time;
use tyto_proto::v1;

use super::*;
use crate::change::Change;

fn refusal(folder: &Path) -> String {
    format!("{:#}", Store::open(folder).err().unwrap())
}

#[test]
fn a_folder_serves_one_server_at_a_time_and_keeps_its_documents() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    store.put_document("'; DROP TABLE documents", &[1, 2]).unwrap();
    assert!(refusal(folder.path()).contains("another server is using it"));
    drop(store);
    let store = Store::open(folder.path()).unwrap();
    assert_eq!(store.document("'; DROP TABLE documents").unwrap(), Some([1, 2]));
    assert_eq!(store.document::<u8>("other").unwrap(), None);
}

#[test]
fn a_newer_schema_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    Store::open(folder.path()).unwrap().write(|db| db.pragma_update(None, "user_version", 99)).unwrap();
    assert!(refusal(folder.path()).contains("a newer Tyto has written it"));
}

const DAY_S: f64 = 86_400.0;

fn commit(store: &Store, fill: impl FnOnce(&mut Batch)) {
    let mut batch = Batch::default();
    fill(&mut batch);
    store.write(|db| batch.write(db)).unwrap();
}

fn all<R: Row>(store: &Store) -> Vec<R> {
    let mut rows = Vec::new();
    let keep = |row| {
        rows.push(row);
        Ok(())
    };
    store.each(Time::EARLIEST..Time::LATEST, keep).unwrap();
    rows
}

fn trim(store: &Store, retention: Retention, now_s: f64) -> retention::Trimmed {
    let mut goes = std::iter::repeat_with(|| store.trim(retention, Time::from_seconds(now_s)).unwrap());
    goes.find(|trimmed| trimmed.is_finished).unwrap()
}

/// A start, an event, an alert, and 100 kB each of reports and tracks on each day.
fn ten_days() -> Arc<Store> {
    let store = Store::temporary().unwrap();
    for day in 0..10u32 {
        let time = Time::from_seconds(f64::from(day) * DAY_S);
        let (time_ns, bulk, id) = (time.nanos(), "x".repeat(100_000), u64::from(day));
        commit(&store, |batch| {
            batch.add_change(time, Change::Start { first_id: id, anchor: None });
            // By its own clock each report is from 1970.
            batch.add_observation(&v1::Observation { node: bulk.clone(), step_ns: time_ns, ..Default::default() });
            let label = Some(v1::Label { name: bulk, confidence: 1.0 });
            batch.add_track(&v1::Track { time_ns, label, ..Default::default() });
            batch.add_event(v1::Event { time_ns, cursor: id, ..Default::default() });
        });
        let alert = v1::Alert { time_ns, ..Default::default() }.encode_to_vec();
        let sql = "INSERT INTO alerts (cursor, time_ns, body) VALUES (?, ?, ?)";
        store.write(|db| db.execute(sql, (day, time_ns, alert))).unwrap();
    }
    store
}

fn counts(store: &Store) -> [usize; 4] {
    let (observations, tracks) = (all::<v1::Observation>(store).len(), all::<v1::Track>(store).len());
    [observations, tracks, all::<v1::Event>(store).len(), all::<v1::Alert>(store).len()]
}

#[test]
fn age_removes_all_but_alerts_and_the_set_up_of_what_is_left() {
    let store = ten_days();
    let trimmed = trim(&store, Retention::new(Some(3.0), None).unwrap(), 9.5 * DAY_S);
    assert_eq!((counts(&store), trimmed.cut_short), ([3, 3, 3, 10], None));
    let changes = store.changes(Time::EARLIEST, Time::LATEST).unwrap();
    assert_eq!((changes.len(), &changes[0].1), (6, &Change::Start { first_id: 7, anchor: None }));
    trim(&store, Retention::default(), 1000.0 * DAY_S);
    assert_eq!((counts(&store), store.last_first_id().unwrap()), ([0, 0, 0, 10], 9));
}

#[test]
fn size_removes_the_oldest_and_says_when_alerts_alone_are_too_much() {
    let (store, retention) = (ten_days(), Retention::new(None, Some(0.001)).unwrap());
    let trimmed = trim(&store, retention, 9.5 * DAY_S);
    assert!(trimmed.cut_short.is_some() && !trimmed.is_overgrown);
    // The limit falls between a day's observations and its tracks.
    assert_eq!(counts(&store), [4, 5, 10, 10]);
    assert_eq!(all::<v1::Track>(&store)[0].time().seconds(), 5.0 * DAY_S);
    let pages: i64 = store.read(|db| db.pragma_query_value(None, "page_count", |row| row.get(0))).unwrap();
    assert!(pages * 4096 <= 1_050_000, "{pages}");

    let alert = v1::Alert { message: "x".repeat(100_000), ..Default::default() }.encode_to_vec();
    store.write(|db| db.execute("UPDATE alerts SET body = ?", [alert])).unwrap();
    assert!(trim(&store, retention, 9.5 * DAY_S).is_overgrown);
    assert_eq!(counts(&store)[3], 10);
}

#[test]
fn a_revision_replaces_its_event_but_a_name_may_come_again() {
    let store = Store::temporary().unwrap();
    for (revision, cursor) in [1, 2, 1, 2, 3].into_iter().zip(1..) {
        commit(&store, |batch| {
            batch.add_event(v1::Event { id: "shot".into(), revision, cursor, ..Default::default() })
        });
    }
    assert_eq!(Vec::from_iter(all::<v1::Event>(&store).iter().map(|event| event.cursor)), [2, 5]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]
    #[test]
    fn pages_give_each_row_of_a_period_once_and_in_order(
        commits in prop::collection::vec(prop::collection::vec(-10..30i64, 0..20), 1..6),
        (from, length, limit) in (-12..30i64, 0..40i64, 1..9u32),
    ) {
        let (store, tick_ns) = (Store::temporary().unwrap(), 200_000_000);
        let (mut expected, mut ids) = (Vec::new(), 0..);
        for ticks in commits {
            let track = |(tick, id)| v1::Track { id, time_ns: tick * tick_ns, ..Default::default() };
            let tracks: Vec<_> = ticks.into_iter().zip(&mut ids).map(track).collect();
            commit(&store, |batch| tracks.iter().for_each(|track| batch.add_track(track)));
            expected.extend(tracks);
        }
        let (from_ns, to_ns) = (from * tick_ns, (from + length) * tick_ns);
        expected.retain(|track| (from_ns..to_ns).contains(&track.time_ns));
        expected.sort_by_key(|track| track.time_ns);
        let (table, from_ns, to_ns) = (v1::Table::Tracks.into(), Some(from_ns), Some(to_ns));
        let (mut found, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(at) = cursor {
            let request = v1::QueryRequest { table, from_ns, to_ns, limit, cursor: at };
            let page = store.page(request.try_into().unwrap()).unwrap();
            prop_assert!(page.tracks.len() <= limit as usize);
            found.extend(page.tracks);
            cursor = Some(page.next).filter(|next| !next.is_empty());
        }
        prop_assert_eq!(found, expected);
    }
}

#[test]
fn a_row_that_is_stored_between_two_pages_of_its_second_is_in_the_next() {
    let store = Store::temporary().unwrap();
    let add = |times_ns: &[i64]| {
        let tracks = times_ns.iter().map(|&time_ns| v1::Track { time_ns, ..Default::default() });
        commit(&store, |batch| tracks.for_each(|track| batch.add_track(&track)));
    };
    let mut request = v1::QueryRequest { table: v1::Table::Tracks.into(), limit: 2, ..Default::default() };
    let mut next_page = || {
        let page = store.page(request.clone().try_into().unwrap()).unwrap();
        request.cursor = page.next;
        Vec::from_iter(page.tracks.iter().map(|track| track.time_ns))
    };
    add(&[1, 2, 3, 4, 5, 7, 1_000_000_000]);
    assert_eq!([next_page(), next_page()], [[1, 2], [3, 4]]);
    add(&[6]);
    assert_eq!([next_page(), next_page()], [[5, 6], [7, 1_000_000_000]]);
}
