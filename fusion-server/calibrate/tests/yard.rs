//! A yard of five faulty nodes, heard through a model of its own.

use std::f64::consts::TAU;

use proptest::prelude::{ProptestConfig, any, proptest};
use proptest::test_runner::RngSeed;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use tyto_calibrate::{Calibration, Lack, Refusal, Settings, calibrate};
use tyto_common::air::sound_speed_mps;
use tyto_common::angle::{Azimuth, Heading, wrap_deg};
use tyto_common::report::{Bearing, Content, Direction, Onset, Report, Sound};
use tyto_common::site::{Correction, Node, Site};
use tyto_common::time::Time;

const PLACES_M: [[f64; 2]; 5] = [[0.0, 0.0], [90.0, 6.0], [96.0, 80.0], [-4.0, 88.0], [50.0, -30.0]];

struct Yard {
    /// The truth, faults included.
    nodes: Vec<Node>,
    linear: bool,
    random: StdRng,
    reports: Vec<Report>,
}

impl Yard {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let node = |(index, [x_m, y_m]): (usize, [f64; 2])| Node {
            name: format!("n{index}").into(),
            position_m: [x_m, y_m, 0.0],
            heading: Some(Heading::from_degrees(random.random_range(0.0..360.0))),
            correction: Correction { gain_db: index as f64 - 2.0, ..Correction::default() },
        };
        Self { nodes: PLACES_M.into_iter().enumerate().map(node).collect(), linear: false, random, reports: Vec::new() }
    }

    fn noise(&mut self, sigma: f64) -> f64 {
        sigma * self.random.sample::<f64, _>(StandardNormal)
    }

    /// What a node makes of a sound, and how long that took to come.
    fn hear(&mut self, node: usize, [x_m, y_m]: [f64; 2]) -> (Bearing, f64) {
        let Node { position_m, heading, correction, .. } = self.nodes[node].clone();
        let (east_m, north_m) = (x_m - position_m[0], y_m - position_m[1]);
        let true_deg = heading.unwrap_or_default().azimuth_of(north_m.atan2(east_m)).degrees() + self.noise(1.0);
        let seen_deg = wrap_deg(if correction.mirrored { -true_deg } else { true_deg });
        let azimuth = Azimuth::from_degrees(if self.linear { seen_deg.abs() } else { seen_deg });
        let axis = self.linear.then(Azimuth::default);
        let level_db = Some(80.0 - 20.0 * east_m.hypot(north_m).log10() + correction.gain_db + self.noise(1.5));
        let direction = Direction { azimuth, sigma_deg: Some(1.0), axis, ..Direction::default() };
        let travel_s = east_m.hypot(north_m) / sound_speed_mps(20.0);
        (Bearing { direction, sound: Sound { level_db, ..Sound::default() } }, travel_s)
    }

    fn report(&mut self, node: usize, time_s: f64, content: Content) {
        let Node { name, correction, .. } = &self.nodes[node];
        let time = Time::from_seconds(time_s + correction.clock_offset_s);
        self.reports.push(Report { node: name.clone(), time, content });
    }

    /// Two sources go round in circles for a minute, and each report has a false bearing too.
    fn walk(mut self, radius_m: f64) -> Self {
        for (step, node) in (0..300).flat_map(|step| (0..PLACES_M.len()).map(move |node| (step, node))) {
            let time_s = 0.2 * f64::from(step) + 0.03 * node as f64;
            let (sine, cosine) = (TAU * time_s / 70.0).sin_cos();
            let places_m = [
                [35.0 + radius_m * cosine, 35.0 + radius_m * sine],
                [55.0 + radius_m * sine, 50.0 - radius_m * cosine],
            ];
            let stray_m = [self.noise(500.0), self.noise(500.0)];
            let bearings = places_m.into_iter().chain([stray_m]).map(|place_m| self.hear(node, place_m).0).collect();
            self.report(node, time_s, Content::Bearings(bearings));
        }
        self
    }

    /// Claps at random places and times, with an echo at the first node.
    fn clap(mut self, count: u32, with_directions: bool) -> Self {
        for clap in 0..count {
            let time_s = 8.0 * f64::from(clap) + self.random.random_range(0.0..5.0);
            let place_m = [0; 2].map(|_| self.random.random_range(-10.0..100.0));
            for (node, place_m) in
                (0..PLACES_M.len()).map(|node| (node, place_m)).chain([(0, [-80.0 - place_m[0], place_m[1]])])
            {
                let (Bearing { direction, sound }, travel_s) = self.hear(node, place_m);
                let direction = with_directions.then_some(direction);
                let time_s = time_s + travel_s + self.noise(2e-4);
                self.report(
                    node,
                    time_s,
                    Content::Onset(Box::new(Onset { direction, sound, time_sigma_s: Some(2e-4), event: None })),
                );
            }
        }
        self
    }

    fn site(&self) -> Site {
        let bare = |node: &Node| Node { name: node.name.clone(), position_m: node.position_m, ..Node::default() };
        Site { nodes: self.nodes.iter().map(bare).collect(), anchor: None }
    }

    fn calibrate_as(&self, site: &Site, settings: &Settings) -> Result<Calibration, Refusal> {
        let mut reports = self.reports.clone();
        reports.sort_by_key(|report| report.time);
        calibrate(site, &reports, settings)
    }

    fn calibrate(&self) -> Result<Calibration, Refusal> {
        self.calibrate_as(&self.site(), &Settings::default())
    }

    #[track_caller]
    fn check_headings(&self, found: &Calibration, within_deg: f64) {
        for (node, found) in self.nodes.iter().zip(&found.nodes) {
            let errors = found
                .heading
                .map(|heading| wrap_deg(heading.value.degrees() - node.heading.unwrap_or_default().degrees()));
            assert!(errors.is_ok_and(|error_deg| error_deg.abs() < within_deg), "{}: {errors:?}", node.name);
            assert_eq!(found.mirrored, node.correction.mirrored);
        }
    }

    #[track_caller]
    fn check_clocks(&self, found: &Calibration, within_s: f64) {
        for (node, found) in self.nodes.iter().zip(&found.nodes) {
            let error_s = found.clock_offset_s.map(|clock| clock.value - node.correction.clock_offset_s);
            assert!(error_s.is_ok_and(|error_s| error_s.abs() < within_s), "{error_s:?} {found:?}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn walkers_give_any_headings_and_the_gains(seed in any::<u64>()) {
        let yard = Yard::new(seed).walk(25.0);
        let found = yard.calibrate().unwrap();
        yard.check_headings(&found, 0.7);
        for (node, found) in yard.nodes.iter().zip(&found.nodes) {
            assert!((found.gain_db.unwrap().value - node.correction.gain_db).abs() < 0.7, "{found:?}");
            assert_eq!(found.clock_offset_s, Err(Lack::NoData));
        }
    }
}

#[test]
fn mirrored_arrays_are_found_out() {
    for mirrored in [1..2, 0..5] {
        let mut yard = Yard::new(2);
        yard.nodes[mirrored].iter_mut().for_each(|node| node.correction.mirrored = true);
        let yard = yard.walk(25.0);
        yard.check_headings(&yard.calibrate().unwrap(), 0.7);
    }
}

#[test]
fn linear_arrays_are_aimed() {
    let yard = Yard { linear: true, ..Yard::new(3) }.walk(25.0);
    yard.check_headings(&yard.calibrate().unwrap(), 1.0);
}

#[test]
fn sources_that_stand_still_decide_nothing() {
    assert_eq!(Yard::new(4).walk(0.0).calibrate(), Err(Refusal::Undecided));
    assert_eq!(Yard::new(4).calibrate(), Err(Refusal::TooFewHear));
}

#[test]
fn a_node_that_hears_something_else_gets_no_heading() {
    let mut yard = Yard::new(5).walk(25.0);
    let elsewhere = Yard::new(6).walk(0.0).reports.into_iter().filter(|report| &*report.node == "n4");
    yard.reports.retain(|report| &*report.node != "n4");
    yard.reports.extend(elsewhere);
    let mut found = yard.calibrate().unwrap();
    assert_eq!(found.nodes.pop().unwrap().heading, Err(Lack::Undecided));
    yard.check_headings(&found, 1.0);
}

#[test]
fn claps_give_headings_and_the_one_wrong_clock() {
    let mut yard = Yard::new(7);
    yard.nodes[3].correction.clock_offset_s = -41.237;
    let yard = yard.clap(25, true);
    let found = yard.calibrate().unwrap();
    yard.check_headings(&found, 1.0);
    yard.check_clocks(&found, 1e-3);
    assert_eq!(found.nodes[0].clock_offset_s.unwrap().value, 0.0);
}

#[test]
fn single_microphones_get_their_clocks() {
    let mut yard = Yard::new(8);
    for (node, offset_s) in yard.nodes.iter_mut().zip([0.03, -0.02, 0.0, 2.5, -0.045]) {
        node.correction.clock_offset_s = offset_s;
    }
    let yard = yard.clap(40, false);
    let found = yard.calibrate().unwrap();
    yard.check_clocks(&found, 2e-3);
    assert_eq!(found.nodes[0].heading, Err(Lack::NoData));
}

#[test]
fn rough_positions_are_refined() {
    let yard = Yard::new(9).walk(25.0).clap(25, true);
    let mut site = yard.site();
    site.nodes[2].position_m[0] += 4.0;
    site.nodes[3].position_m[1] -= 3.0;
    let surveyed = ["n0", "n1", "n4"].map(Into::into).into();
    let found = yard.calibrate_as(&site, &Settings { position_sigma_m: 3.0, surveyed, ..Settings::default() }).unwrap();
    yard.check_headings(&found, 1.0);
    assert_eq!(found.nodes[0].position_m, Err(Lack::NoData));
    for node in [2, 3] {
        let [x_m, y_m] = found.nodes[node].position_m.unwrap().value;
        assert!((x_m - PLACES_M[node][0]).hypot(y_m - PLACES_M[node][1]) < 0.7, "{x_m} {y_m}");
    }
}
