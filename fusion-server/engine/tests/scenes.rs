//! The engine through its public calls, on small scenes of exact geometry and seeded noise.

use std::time::Duration;

use proptest::prelude::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use tyto_common::angle::{Azimuth, Heading};
use tyto_common::report::{Bearing, Content, Direction, Label, Report, Sound};
use tyto_common::site::{Node, Site};
use tyto_common::time::Time;
use tyto_common::track::{Fix, Track, TrackStatus};
use tyto_engine::{Association, Engine, Filter, Notice, Refusal, Settings, Step};

/// Where a source is at a time, or nothing while it is silent.
type Path = fn(f64) -> Option<[f64; 2]>;
const WALKER: Path = |time_s| Some([10.0 + 1.2 * time_s, 20.0 + 0.3 * time_s]);
const CROSSER: Path = |time_s| Some([34.0 - 0.1 * time_s, 50.0 - 1.2 * time_s]);

fn site(nodes: usize) -> Site {
    let corners = [[0.0, 0.0, 0.0], [60.0, 0.0, 0.0], [60.0, 60.0, 0.0], [0.0, 60.0, 0.0]];
    let node = |(index, &position_m): (usize, &[f64; 3])| Node {
        name: format!("n{index}").into(),
        position_m,
        heading: Some(Heading::from_degrees(70.0 * index as f64)),
        ..Node::default()
    };
    Site { nodes: corners[..nodes].iter().enumerate().map(node).collect(), anchor: None }
}

/// Five reports a second from each node, empty ones too. Sources are at -35 dB at 1 m.
fn hear(site: &Site, paths: &[Path], seconds: u32) -> Vec<Report> {
    let mut random = SmallRng::seed_from_u64(1);
    let mut reports = Vec::new();
    for (step, node) in (1..=5 * seconds).flat_map(|step| site.nodes.iter().map(move |node| (step, node))) {
        let time = Time::from_nanos(i64::from(step) * 200_000_000);
        let bearing = |(index, path): (usize, &Path)| {
            let offset = |time_s| path(time_s).map(|[x, y]| (x - node.position_m[0], y - node.position_m[1]));
            let (x, y) = offset(time.seconds())?;
            let (x, y) = offset(time.seconds() - x.hypot(y) / 343.2)?;
            let mut noise = || random.sample::<f64, _>(StandardNormal);
            let azimuth = node.heading?.azimuth_of(y.atan2(x) + 1.5f64.to_radians() * noise());
            let label = Some(Label { name: ["dog", "car"][index].into(), confidence: 0.8 });
            let sound = Sound { id: None, level_db: Some(-35.0 - 20.0 * x.hypot(y).log10() + 2.0 * noise()), label };
            Some(Bearing { direction: Direction { azimuth, sigma_deg: Some(1.5), ..Direction::default() }, sound })
        };
        let content = Content::Bearings(paths.iter().enumerate().filter_map(bearing).collect());
        reports.push(Report { node: node.name.clone(), time, content });
    }
    reports
}

fn feed(engine: &mut Engine, reports: &[Report]) -> Vec<Step> {
    let mut steps = Vec::new();
    for reports in reports.chunk_by(|a, b| a.time == b.time) {
        reports.iter().for_each(|report| assert_eq!(engine.push(report.clone()), Ok(())));
        engine.advance(reports[0].time, &mut |step| steps.push(step.clone()));
    }
    steps
}

fn rows(steps: Vec<Step>) -> Vec<Track> {
    steps.into_iter().flat_map(|step| step.tracks).filter(|row| row.status != TrackStatus::Ended).collect()
}

fn track(site: &Site, settings: &Settings, reports: &[Report]) -> Vec<Track> {
    rows(feed(&mut Engine::new(site, settings), reports))
}

/// The mean distance from the path, once it is checked that the rows are many and of one track.
fn error_m(rows: &[Track], path: Path) -> f64 {
    assert!(rows.len() > 50 && rows.iter().all(|row| row.id == rows[0].id), "{} rows, {:?}", rows.len(), rows.last());
    let distance_m = |row: &Track| {
        let [x, y] = path(row.time.seconds()).unwrap_or([f64::NAN; 2]);
        (row.fix.position_m[0] - x).hypot(row.fix.position_m[1] - y)
    };
    rows.iter().map(distance_m).sum::<f64>() / rows.len() as f64
}

#[test]
fn every_filter_and_association_follows_a_walker() {
    let (site, mut settings) = (site(4), Settings::default());
    let reports = hear(&site, &[WALKER], 15);
    for filter in [Filter::Ekf, Filter::Ukf, Filter::Particle] {
        for association in [Association::Jpda, Association::Gnn] {
            (settings.filter, settings.association) = (filter, association);
            let error_m = error_m(&track(&site, &settings, &reports), WALKER);
            assert!(error_m < 0.7, "{filter:?} {association:?}: {error_m}");
        }
    }
}

#[test]
fn two_nodes_are_enough() {
    assert!(error_m(&track(&site(2), &Settings::default(), &hear(&site(2), &[WALKER], 30)), WALKER) < 1.0);
}

#[test]
fn crossing_sources_keep_their_ids_and_labels() {
    let all = track(&site(4), &Settings::default(), &hear(&site(4), &[WALKER, CROSSER], 35));
    let (dogs, cars): (Vec<_>, Vec<_>) = all.into_iter().partition(|row| &*row.label.as_ref().unwrap().name == "dog");
    assert!(error_m(&dogs, WALKER) < 0.7 && error_m(&cars, CROSSER) < 0.7);
}

#[test]
fn a_label_follows_within_seconds_when_the_sound_changes() {
    let mut reports = hear(&site(4), &[WALKER], 35);
    for report in reports.iter_mut().filter(|report| report.time.seconds() > 30.0) {
        let Content::Bearings(heard) = &mut report.content else { continue };
        heard[0].sound.label = Some(Label { name: "scream".into(), confidence: 0.8 });
    }
    let rows = track(&site(4), &Settings::default(), &reports);
    assert!(error_m(&rows, WALKER) < 0.7 && &*rows.last().unwrap().label.as_ref().unwrap().name == "scream");
}

#[test]
fn a_source_that_pauses_keeps_its_id() {
    let caller: Path = |time_s| WALKER(time_s).filter(|_| !(10.0..16.0).contains(&time_s));
    let rows = track(&site(4), &Settings::default(), &hear(&site(4), &[caller], 30));
    assert!(error_m(&rows, WALKER) < 1.0 && rows.last().unwrap().time.seconds() == 30.0);
}

#[test]
fn held_bearings_keep_no_track_alive() {
    let mut reports = hear(&site(4), &[WALKER], 20);
    for report in reports.iter_mut().filter(|report| report.time.seconds() > 15.0) {
        let Content::Bearings(heard) = &mut report.content else { continue };
        heard[0].direction.is_held = true;
    }
    let last_s = track(&site(4), &Settings::default(), &reports).last().unwrap().time.seconds();
    assert!((15.0..16.0).contains(&last_s), "{last_s}");
}

#[test]
fn a_source_that_is_heard_once_a_second_beside_a_steady_one_is_tracked() {
    let mut reports = hear(&site(4), &[WALKER, CROSSER], 15);
    for report in reports.iter_mut().filter(|report| report.time.nanos() % 1_000_000_000 != 0) {
        let Content::Bearings(heard) = &mut report.content else { continue };
        heard[0].direction.is_held = true;
    }
    let mut rows = track(&site(4), &Settings::default(), &reports);
    rows.retain(|row| &*row.label.as_ref().unwrap().name == "dog");
    assert!(error_m(&rows, WALKER) < 1.5);
}

#[test]
fn nodes_that_never_report_delay_no_track() {
    let (mut larger, reports) = (site(4), hear(&site(4), &[WALKER, CROSSER], 15));
    let absent = |index: u32| Node {
        name: format!("absent{index}").into(),
        position_m: [3000.0, 60.0 * f64::from(index), 0.0],
        ..site(1).nodes[0].clone()
    };
    larger.nodes.extend((0..5).map(absent));
    let starts = |site: &Site| {
        let rows = track(site, &Settings::default(), &reports).into_iter();
        Vec::from_iter(rows.filter(|row| row.status == TrackStatus::Started).map(|row| row.time))
    };
    assert_eq!((starts(&larger).len(), starts(&larger)), (2, starts(&site(4))));
}

#[test]
fn a_steady_source_is_not_waited_for_after_a_pause() {
    let path: Path = |time_s| WALKER(time_s).filter(|_| time_s < 20.0 || (23.0..26.0).contains(&time_s));
    let rows = track(&site(4), &Settings::default(), &hear(&site(4), &[path], 35));
    assert!(rows.iter().all(|row| row.id == rows[0].id) && (25.8..27.0).contains(&rows.last().unwrap().time.seconds()));
}

#[test]
fn a_track_follows_the_level_of_a_source_that_swells_and_fades() {
    let (site, swing_db) = (site(4), |time: Time| 8.0 * (0.6 * time.seconds()).sin());
    let mut reports = hear(&site, &[WALKER], 30);
    for Report { time, content, .. } in &mut reports {
        let Content::Bearings(heard) = content else { continue };
        heard[0].sound.level_db = heard[0].sound.level_db.map(|level_db| level_db + swing_db(*time));
    }
    let rows = track(&site, &Settings::default(), &reports);
    let off_db = |row: &Track| (row.level_db.unwrap() + 35.0 - swing_db(row.time)).abs();
    let mean_off_db = rows.iter().map(off_db).sum::<f64>() / rows.len() as f64;
    assert!(error_m(&rows, WALKER) < 0.7 && mean_off_db < 3.0, "{mean_off_db}");
}

#[test]
fn a_far_source_is_given_up_before_its_last_sound_has_reached_every_node() {
    let mut site = site(4);
    site.nodes.iter_mut().for_each(|node| node.position_m = node.position_m.map(|part| 8.0 * part));
    let path: Path = |time_s| Some([60.0 + time_s, 40.0]);
    let mut reports = hear(&site, &[path], 24);
    for report in &mut reports {
        let [x_m, y_m, _] = site.nodes.iter().find(|node| node.name == report.node).unwrap().position_m;
        if report.time.seconds() > 20.0 + (x_m - 80.0).hypot(y_m - 40.0) / 343.2 {
            report.content = Content::Bearings(Vec::new());
        }
    }
    // The furthest node hears it until 21.7 s.
    let last_s = track(&site, &Settings::default(), &reports).last().unwrap().time.seconds();
    assert!((20.0..21.5).contains(&last_s), "{last_s}");
}

#[test]
fn a_fan_beside_a_node_stays_a_direction_while_a_walker_passes_behind_it() {
    let (site, path): (_, Path) = (site(4), |time_s| Some([10.0 + time_s, 45.0 - 0.8 * time_s]));
    let mut reports = hear(&site, &[path], 40);
    for (report, fan) in reports.iter_mut().zip(hear(&site, &[|_| Some([25.0, 25.0])], 40)).step_by(4) {
        let (Content::Bearings(heard), Content::Bearings(fan)) = (&mut report.content, fan.content) else { continue };
        let level_db = |bearing: &Bearing| bearing.sound.level_db;
        if (report.time.seconds() - 19.5).abs() > 5.0 {
            heard.extend(fan);
        } else if level_db(&fan[0]) > level_db(&heard[0]) {
            *heard = fan;
        }
    }
    let steps = feed(&mut Engine::new(&site, &Settings::default()), &reports);
    assert!(matches!(&steps.last().unwrap().lone_bearings[..], [fan] if (fan.compass_deg - 45.0).abs() < 3.0));
    assert!(error_m(&rows(steps), path) < 1.0);
}

#[test]
fn empty_reports_and_later_ones_change_nothing() {
    let caller: Path = |time_s| WALKER(time_s).filter(|_| time_s % 30.0 > 22.0 || time_s < 3.0);
    let (site, settings) = (site(4), Settings::default());
    let mut reports = hear(&site, &[caller], 29);
    let all = track(&site, &settings, &reports);
    assert!(all.len() > 30);
    reports.retain(|report| report.content != Content::Bearings(Vec::new()));
    assert_eq!(track(&site, &settings, &reports), all);
    let cut = track(&site, &settings, &reports[..reports.len() - 40]);
    assert_eq!(cut, all[..cut.len()]);
}

#[test]
fn one_node_gives_a_direction_and_with_known_levels_a_rough_place() {
    let (site, mut settings) = (site(1), Settings::default());
    let reports = hear(&site, &[|_| Some([30.0, 30.0])], 15);
    let steps = feed(&mut Engine::new(&site, &settings), &reports);
    assert!((steps.last().unwrap().lone_bearings[0].compass_deg - 45.0).abs() < 2.0);
    assert!(rows(steps).is_empty());

    // The source is 3 dB quieter than it is said to be.
    (settings.ranging.sensitivity.other, settings.ranging.source_level.other) = (Some(-26.0), Some(88.0));
    let rows = track(&site, &settings, &reports);
    let (error_m, Fix { var_x_m2, var_y_m2, .. }) = (error_m(&rows, |_| Some([30.0, 30.0])), rows[40].fix);
    assert!((12.0..24.0).contains(&error_m) && error_m.powi(2) < var_x_m2 + var_y_m2, "{error_m}");
}

#[test]
fn hindsight_is_closer_than_the_filter() {
    let mut engine = Engine::new(&site(4), &Settings { smooth: true, ..Settings::default() });
    let filtered = rows(feed(&mut engine, &hear(&site(4), &[WALKER], 30)));
    let smoothed = engine.finish();
    assert!(smoothed.len() >= filtered.len() && error_m(&smoothed, WALKER) < 0.8 * error_m(&filtered, WALKER));
}

#[test]
fn a_turned_node_is_named_and_trusted_again_once_turned_back() {
    let (site, mut turned) = (site(4), site(4));
    turned.nodes[1].heading = Some(Heading::from_degrees(70.0 + 40.0));
    let path: Path = |time_s| Some([30.0 + 15.0 * (0.1 * time_s).cos(), 30.0 + 15.0 * (0.1 * time_s).sin()]);
    let mut reports = hear(&site, &[path], 70);
    reports[200..900].clone_from_slice(&hear(&turned, &[path], 70)[200..900]);
    let mut engine = Engine::new(&site, &Settings::default());
    assert!(error_m(&rows(feed(&mut engine, &reports)), path) < 1.0);
    let notices = engine.take_notices();
    let [Notice::Turned { node, by_deg }, Notice::Restored { .. }] = &notices[..] else { panic!("{notices:?}") };
    assert!(&**node == "n1" && (by_deg - 40.0).abs() < 3.0, "{notices:?}");

    let mut thinned = Engine::new(&site, &Settings::default());
    thinned.set_thinned(true);
    feed(&mut thinned, &reports);
    assert!(thinned.take_notices().is_empty());
}

#[test]
fn a_track_goes_on_while_nodes_come_and_go() {
    let (mut now, reports) = (site(2), hear(&site(4), &[WALKER], 30));
    let (mut engine, mut all) = (Engine::new(&now, &Settings::default()), Vec::new());
    for (part, names) in reports.chunks(200).zip([0..2, 0..4, 1..4]) {
        now.nodes = site(4).nodes[names].to_vec();
        engine.set_site(&now);
        let is_listed = |report: &&Report| now.nodes.iter().any(|node| node.name == report.node);
        all.extend(rows(feed(&mut engine, &part.iter().filter(is_listed).cloned().collect::<Vec<_>>())));
    }
    assert!(error_m(&all, WALKER) < 1.0 && all.len() > 135);
    assert_eq!(engine.push(reports[0].clone()), Err(Refusal::UnknownNode));
    assert_eq!(engine.push(reports[1].clone()), Err(Refusal::TooLate));
    engine.set_site(&Site::default());
    let mut last = Step::default();
    engine.advance(reports[599].time + Duration::from_millis(200), &mut |step| last = step.clone());
    assert_eq!(last.tracks[0].status, TrackStatus::Ended);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]
    #[test]
    fn wild_reports_in_any_order_give_the_same_finite_tracks(
        wild in prop::collection::vec((0..200usize, 0.0..360.0, prop::option::of(0.0..360.0), prop::option::of(-1e3..1e3)), 0..60),
    ) {
        let mut reports = hear(&site(4), &[WALKER], 10);
        for (at, degrees, sigma_deg, level_db) in wild {
            let direction = Direction { azimuth: Azimuth::from_degrees(degrees), sigma_deg, ..Direction::default() };
            if let Content::Bearings(bearings) = &mut reports[at].content {
                bearings.push(Bearing { direction, sound: Sound { level_db, ..Sound::default() } });
            }
        }
        let rows = track(&site(4), &Settings::default(), &reports);
        prop_assert!(rows.iter().all(|row| row.fix.position_m[0].is_finite() && row.fix.var_x_m2 > 0.0));
        reports.chunks_mut(4).for_each(<[Report]>::reverse);
        prop_assert_eq!(track(&site(4), &Settings::default(), &reports), rows);
    }
}
