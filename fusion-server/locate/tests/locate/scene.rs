//! Makes onsets with propagation code of its own, and runs the locator over them.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::time::Duration;

use rand::prelude::*;
use rand_distr::StandardNormal;
use tyto_common::angle::Heading;
use tyto_common::event::Event;
use tyto_common::report::{Content, Direction, Onset, Report, Sound};
use tyto_common::site::{Node, Site};
use tyto_common::time::Time;
use tyto_locate::{ClockNotice, Locator, Settings};

pub(crate) type Place = [f64; 2];

pub(crate) struct Scene {
    pub site: Site,
    pub settings: Settings,
    pub reports: Vec<Report>,
    pub rng: StdRng,
    pub speed_mps: f64,
    pub wind_mps: Place,
    pub time_noise_s: f64,
    /// `None` for single microphones.
    pub bearing_noise_deg: Option<f64>,
    pub clocks_s: Vec<f64>,
    pub earshot_m: f64,
    /// Of the sounds, above the nodes.
    pub height_m: f64,
    pub notices: Vec<ClockNotice>,
}

pub(crate) fn ring(count: usize, radius_m: f64) -> Vec<Place> {
    let place = |index: usize| {
        let (angle, radius_m) = (TAU * index as f64 / count as f64, radius_m * (1.0 + 0.1 * (index % 3) as f64));
        [radius_m * angle.cos(), radius_m * angle.sin()]
    };
    (0..count).map(place).collect()
}

pub(crate) fn grid(side: usize, spacing_m: f64) -> Vec<Place> {
    let jitter = |index: usize, salt: usize| (index * salt % 17) as f64 / 60.0;
    let place = |n: usize| [(n % side) as f64 + jitter(n, 5), (n / side) as f64 + jitter(n, 11)].map(|x| x * spacing_m);
    (0..side * side).map(place).collect()
}

pub(crate) fn error_m(event: &Event, [x_m, y_m]: Place) -> f64 {
    (event.fix.position_m[0] - x_m).hypot(event.fix.position_m[1] - y_m)
}

/// Whether a place lies inside the event's 95% ellipse.
pub(crate) fn covers(event: &Event, [x_m, y_m]: Place) -> bool {
    let (fix, dx, dy) = (&event.fix, event.fix.position_m[0] - x_m, event.fix.position_m[1] - y_m);
    let form = fix.var_y_m2 * dx * dx - 2.0 * fix.cov_xy_m2 * dx * dy + fix.var_x_m2 * dy * dy;
    form / (fix.var_x_m2 * fix.var_y_m2 - fix.cov_xy_m2.powi(2)) < 5.99
}

impl Scene {
    pub(crate) fn new(places: &[Place], seed: u64) -> Self {
        let node = |(index, &[x_m, y_m]): (usize, &Place)| Node {
            name: format!("n{index}").into(),
            position_m: [x_m, y_m, 0.0],
            heading: Some(Heading::from_degrees(37.0 * index as f64)),
            ..Node::default()
        };
        let site = Site { nodes: places.iter().enumerate().map(node).collect(), anchor: None };
        let listening =
            |node: &Node| Report { node: node.name.clone(), time: Time::ZERO, content: Content::Bearings(vec![]) };
        Self {
            reports: site.nodes.iter().map(listening).collect(),
            site,
            settings: Settings::default(),
            rng: StdRng::seed_from_u64(seed),
            speed_mps: 343.2,
            wind_mps: [0.0; 2],
            time_noise_s: 0.0005,
            bearing_noise_deg: None,
            clocks_s: vec![0.0; places.len()],
            earshot_m: f64::INFINITY,
            height_m: 0.0,
            notices: Vec::new(),
        }
    }

    pub(crate) fn with_arrays(self) -> Self {
        Self { bearing_noise_deg: Some(2.0), ..self }
    }

    pub(crate) fn normal(&mut self) -> f64 {
        self.rng.sample(StandardNormal)
    }

    pub(crate) fn anywhere(&mut self, reach_m: f64) -> Place {
        [(); 2].map(|()| self.rng.random_range(-reach_m..reach_m))
    }

    pub(crate) fn onset(&mut self, node: usize, time_s: f64, angle_rad: f64, level_db: f64) {
        let (time_noise, angle_noise, level_noise) = (self.normal(), self.normal(), self.normal());
        let Node { name, heading, .. } = &self.site.nodes[node];
        let direction = self.bearing_noise_deg.map(|sigma_deg| Direction {
            azimuth: heading.unwrap().azimuth_of(angle_rad + sigma_deg.to_radians() * angle_noise),
            sigma_deg: Some(sigma_deg),
            ..Direction::default()
        });
        let sound = Sound { id: Some(self.reports.len() as u64), level_db: Some(level_db + level_noise), label: None };
        let onset = Onset { direction, sound, time_sigma_s: Some(self.time_noise_s), event: None };
        let time = Time::from_seconds(time_s + self.clocks_s[node] + self.time_noise_s * time_noise);
        self.reports.push(Report { node: name.clone(), time, content: Content::Onset(Box::new(onset)) });
    }

    /// A wavefront is a circle whose centre drifts with the wind.
    pub(crate) fn bang(&mut self, time_s: f64, [x_m, y_m]: Place, level_db: f64) {
        for node in 0..self.site.nodes.len() {
            let [node_x_m, node_y_m, _] = self.site.nodes[node].position_m;
            let (mut travel_s, mut dx, mut dy) = (0.0, 0.0, 0.0);
            for _ in 0..8 {
                (dx, dy) = (x_m + self.wind_mps[0] * travel_s - node_x_m, y_m + self.wind_mps[1] * travel_s - node_y_m);
                travel_s = dx.hypot(dy).hypot(self.height_m) / self.speed_mps;
            }
            if dx.hypot(dy) < self.earshot_m {
                self.onset(node, time_s + travel_s, dy.atan2(dx), level_db - 20.0 * dx.hypot(dy).log10());
            }
        }
    }

    /// Onsets that each node hears alone.
    pub(crate) fn hail(&mut self, from_s: f64, to_s: f64, rate_hz: f64, level_db: f64) {
        for node in 0..self.site.nodes.len() {
            for _ in 0..((to_s - from_s) * rate_hz) as usize {
                let (time_s, angle_rad) = (self.rng.random_range(from_s..to_s), self.rng.random_range(0.0..TAU));
                let level_db = level_db + 4.0 * self.normal();
                self.onset(node, time_s, angle_rad, level_db);
            }
        }
    }

    /// Gives every onset so far without a name this one.
    pub(crate) fn name(&mut self, name: &str) {
        for report in &mut self.reports {
            if let Content::Onset(onset) = &mut report.content {
                onset.event.get_or_insert(name.into());
            }
        }
    }

    /// Every revision, with the locator's time when it came, if each report is delivered `delay_s` after its time.
    pub(crate) fn revisions(&mut self, mut delay_s: impl FnMut(&Report) -> f64) -> Vec<(Time, Event)> {
        let mut due: Vec<_> =
            self.reports.iter().map(|report| (report.time.plus_seconds(delay_s(report)), report)).collect();
        due.sort_by_key(|(time, _)| *time);
        let (mut locator, mut all) = (Locator::new(&self.site, &self.settings), Vec::new());
        let (mut now, step) = (Time::ZERO, Duration::from_millis(200));
        for (time, report) in due {
            while now + step < time {
                now = now + step;
                locator.advance(now, &mut |event| all.push((now, event.clone())));
            }
            locator.push(report).unwrap();
        }
        locator.finish(&mut |event| all.push((now + step, event.clone())));
        self.notices = locator.take_notices();
        all
    }

    pub(crate) fn events(&mut self) -> Vec<Event> {
        standing(self.revisions(|_| 0.0))
    }
}

/// The last revision of each event that was not withdrawn, in order of time.
pub(crate) fn standing(revisions: Vec<(Time, Event)>) -> Vec<Event> {
    let mut latest = BTreeMap::new();
    for (_, event) in revisions {
        let before = latest.insert(event.id.clone(), event.clone());
        assert_eq!(event.revision, before.map_or(1, |before: Event| before.revision + 1));
    }
    let mut events: Vec<Event> = latest.into_values().filter(|event| !event.withdrawn).collect();
    events.sort_by_key(|event| event.time);
    events
}

/// Asserts that there is one event for each place, in that order.
#[track_caller]
pub(crate) fn assert_at(events: &[Event], places: &[Place], within_m: f64) {
    let found: Vec<_> =
        events.iter().map(|event| (event.time.seconds(), event.fix.position_m, event.nodes.len())).collect();
    assert_eq!(events.len(), places.len(), "{found:.2?}");
    assert!(
        events.iter().zip(places).all(|(event, &place)| error_m(event, place) < within_m),
        "{found:.2?} {places:.2?}"
    );
}
