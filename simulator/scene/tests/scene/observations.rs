use tyto_common::angle::wrap_deg;
use tyto_common::report::{Bearing, Content};
use tyto_scene::World;

use crate::{SPEED_MPS, world};

const EXACT: &str = "observations = { sigma_deg = 0, onset_sigma_s = 0, false_bearings = 0 }\n";
/// Its azimuths are counted from east.
const NODE: &str = "node = [{ position_m = [0, 0], heading_deg = 90 }]\n";

fn bearings(world: &World) -> Vec<(f64, Bearing)> {
    let rows = world.reports().filter_map(|report| match report.content {
        Content::Bearings(bearings) => Some(bearings.into_iter().map(move |bearing| (report.time.seconds(), bearing))),
        _ => None,
    });
    rows.flatten().collect()
}

#[test]
fn a_bearing_points_to_where_the_source_was() {
    let source = "source = [{ level_db = 120, path_m = [[-300, 200], [9000, 200]], speed_mps = 30 }]";
    let found = bearings(&world(&format!("{EXACT}{NODE}{source}")));
    assert!(found.len() > 200);
    for (heard_s, bearing) in found.into_iter().filter(|(heard_s, _)| *heard_s > 2.0) {
        let x_m = 200.0 / bearing.direction.azimuth.degrees().to_radians().tan();
        assert!(((x_m + 300.0) / 30.0 + x_m.hypot(200.0) / SPEED_MPS - heard_s).abs() < 1e-5);
    }
}

#[test]
fn sigmas_and_levels_are_honest() {
    let text =
        format!("duration_s = 600\nobservations.false_bearings = 0\n{NODE}source = [{{ position_m = [0, 50] }}]");
    let found = bearings(&world(&text));
    let mean = |value: fn(&Bearing) -> f64| found.iter().map(|row| value(&row.1)).sum::<f64>() / found.len() as f64;
    let inside =
        mean(|b| f64::from((b.direction.azimuth.degrees() - 90.0).abs() < 2.0 * b.direction.sigma_deg.unwrap()));
    assert!((0.92..0.96).contains(&inside), "{inside}");
    assert!((mean(|b| b.sound.level_db.unwrap()) - (85.0 - 33.98 - 0.25 - 120.0)).abs() < 0.15);
    assert!((found.len() as f64 / 3000.0 - 0.95).abs() < 0.015);
}

#[test]
fn a_turned_line_reports_one_side_and_a_lone_microphone_none() {
    let text = "source = [{ position_m = [10, -10] }]
        [[node]]
        position_m = [0, 0]
        heading_deg = 90
        heading_error_deg = 5
        array = { shape = 'line', microphones = 4, spacing_m = 0.04 }
        [[node]]
        position_m = [5, 5]
        array = { shape = 'single' }";
    let found = bearings(&world(&format!("{EXACT}{text}")));
    assert!(found.len() > 250);
    for (_, Bearing { direction, .. }) in found {
        assert!(wrap_deg(direction.azimuth.degrees() - 40.0).abs() < 1e-6, "{direction:?}");
        assert!(direction.axis.is_some_and(|axis| axis.degrees() == 0.0));
    }
}

#[test]
fn a_louder_source_masks_one_behind_it() {
    let sources = "source = [{ position_m = [20, 0] }, { position_m = [40, 2], level_db = 88 }]";
    let found = bearings(&world(&format!("{EXACT}{NODE}{sources}")));
    let masked = found.iter().filter(|(_, bearing)| bearing.direction.azimuth.degrees() > 1.0).count();
    assert!(found.len() > 290 && masked < 30, "{masked} of {}", found.len());
}

#[test]
fn onsets_in_a_plate_keep_their_nanoseconds() {
    let text = "air.wave_speed_mps = 5000\narray.shape = 'single'
        node = [{ position_m = [0.3, 0.4, 0], clock_offset_s = 2e-6 }]
        bang = [{ position_m = [0, 0, 0], times_s = [7.000000123] }]";
    let world = world(&format!("{EXACT}{text}"));
    let onsets = world.reports().filter(|report| matches!(report.content, Content::Onset(_)));
    assert_eq!(onsets.map(|report| report.time.nanos()).collect::<Vec<_>>(), [7_000_102_123]);
    assert_eq!(world.events()[0].time_s, 7.000000123);
}

#[test]
fn an_offline_node_says_so_once_and_comes_back() {
    let world = world("duration_s = 5\nnode = [{ position_m = [0, 0], offline_s = [[1, 3]] }]");
    let offline: Vec<_> = world.reports().map(|report| report.content == Content::Offline).collect();
    assert_eq!(offline, [&[false; 5][..], &[true], &[false; 10], &[true]].concat());
}

#[test]
fn bursts_take_their_share_of_the_time() {
    let source = "source = [{ position_m = [9, 0], bursts = { on_s = [0.5, 1.5], off_s = [2, 4] } }]";
    let world = world(&format!("duration_s = 1200\n{EXACT}{NODE}{source}"));
    assert!((bearings(&world).len() as f64 / 6000.0 / 0.95 - 0.25).abs() < 0.02);
    assert!((1..20).all(|second| world.truth_at(second.into()).len() == 1));
}
