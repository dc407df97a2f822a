//! A site whose nodes report as real ones do: numbered sounds first, and their labels a second later.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::tz::{Offset, TimeZone};
use tyto_common::angle::Heading;
use tyto_common::report::{Bearing, Content, Direction, Label, Onset, Report, Sound};
use tyto_common::site::{Node, Site};
use tyto_common::time::Time;
use tyto_engine::Engine;
use tyto_locate::Locator;
use tyto_rules::{Alert, Rule, Sentry, Zone};

pub(crate) const ALL: Range<usize> = 0..4;

pub(crate) fn at(time_s: f64) -> Time {
    Time::from_seconds(time_s)
}

/// Nodes `n0` to `n3` at the corners of a 100 m square, from the south-west and counter-clockwise.
pub(crate) fn square() -> Site {
    let corners = [[0.0, 0.0, 0.0], [100.0, 0.0, 0.0], [100.0, 100.0, 0.0], [0.0, 100.0, 0.0]];
    let node = |(position_m, n): ([f64; 3], u32)| {
        let heading = Some(Heading::from_degrees(70.0 * f64::from(n)));
        Node { name: format!("n{n}").into(), position_m, heading, ..Node::default() }
    };
    Site { nodes: corners.into_iter().zip(0..).map(node).collect(), anchor: None }
}

/// The south-west quarter, with `n0` inside.
pub(crate) fn shed() -> Zone {
    Zone { name: "shed".into(), points_m: vec![[-5.0, -5.0], [50.0, -5.0], [50.0, 50.0], [-5.0, 50.0]] }
}

#[derive(Clone)]
pub(crate) struct Noise {
    pub place_m: [f64; 2],
    /// At 1 m.
    pub level_db: f64,
    pub labels: Vec<(&'static str, f64)>,
    pub nodes: Range<usize>,
}

pub(crate) fn noise(label: &'static str, place_m: [f64; 2]) -> Noise {
    Noise { place_m, level_db: -20.0, labels: vec![(label, 0.9)], nodes: ALL }
}

pub(crate) struct Yard {
    pub sentry: Sentry,
    /// How the nodes really stand.
    truth: Site,
    engine: Engine,
    locator: Locator,
    /// By node and step.
    bearings: BTreeMap<(usize, i64), Vec<Bearing>>,
    others: Vec<Report>,
    sounds: u64,
    /// A node, and the span in which its reports are held back.
    pub outage: Option<(&'static str, Range<f64>)>,
    steps: i64,
    /// Each revision, with when it came.
    pub told: Vec<(f64, Alert)>,
}

impl Yard {
    pub(crate) fn new(rules: &[Rule]) -> Self {
        Self::of(&square(), rules)
    }

    /// With what the server believes of the square. Its clock is two hours ahead of UTC.
    pub(crate) fn of(site: &Site, rules: &[Rule]) -> Self {
        let mut sentry = Sentry::new(TimeZone::fixed(Offset::constant(2)), 1);
        Rule::check_all(rules).unwrap();
        sentry.set_site(site, at(0.0));
        sentry.set_rules(rules, &[shed()], at(0.0));
        let (engine, locator) = (Engine::new(site, &Default::default()), Locator::new(site, &Default::default()));
        let (bearings, others, told) = Default::default();
        Self { sentry, truth: square(), engine, locator, bearings, others, sounds: 0, outage: None, steps: 0, told }
    }

    /// The delay, the direction and the sound at one node.
    fn reach(&self, node: usize, noise: &Noise) -> (f64, Direction, Sound) {
        let Node { position_m, heading, .. } = self.truth.nodes[node];
        let (east_m, north_m) = (noise.place_m[0] - position_m[0], noise.place_m[1] - position_m[1]);
        let (azimuth, range_m) = (heading.unwrap().azimuth_of(north_m.atan2(east_m)), east_m.hypot(north_m));
        let sound =
            Sound { id: Some(self.sounds), level_db: Some(noise.level_db - 20.0 * range_m.log10()), label: None };
        (range_m / 343.2, Direction { azimuth, sigma_deg: Some(1.5), ..Direction::default() }, sound)
    }

    fn say(&mut self, node: usize, time_s: f64, content: Content) {
        self.others.push(Report { node: self.truth.nodes[node].name.clone(), time: at(time_s), content });
    }

    fn label(&mut self, node: usize, time_s: f64, noise: &Noise) {
        let labels = noise.labels.iter().map(|&(name, confidence)| Label { name: name.into(), confidence }).collect();
        if !noise.labels.is_empty() {
            self.say(node, time_s, Content::Labels { sound: self.sounds, labels });
        }
    }

    pub(crate) fn bang(&mut self, noise: &Noise, time_s: f64) -> &mut Self {
        self.sounds += 1;
        for node in noise.nodes.clone() {
            let (delay_s, direction, sound) = self.reach(node, noise);
            let onset = Onset { direction: Some(direction), sound, time_sigma_s: Some(2e-4), event: None };
            self.say(node, time_s + delay_s, Content::Onset(Box::new(onset)));
            self.label(node, time_s + delay_s + 1.0, noise);
        }
        self
    }

    pub(crate) fn lasting(&mut self, noise: &Noise, span_s: Range<f64>) -> &mut Self {
        self.sounds += 1;
        self.goes_on(noise, span_s)
    }

    /// The last sound goes on under its number, as this.
    pub(crate) fn goes_on(&mut self, noise: &Noise, span_s: Range<f64>) -> &mut Self {
        for node in noise.nodes.clone() {
            let (delay_s, direction, sound) = self.reach(node, noise);
            let steps = ((span_s.start + delay_s) * 5.0).ceil() as i64..((span_s.end + delay_s) * 5.0).ceil() as i64;
            for step in steps.clone() {
                self.bearings.entry((node, step)).or_default().push(Bearing { direction, sound: sound.clone() });
            }
            steps.step_by(5).for_each(|step| self.label(node, step as f64 / 5.0 + 1.0, noise));
        }
        self
    }

    /// Gives the latest revision of each alert so far.
    pub(crate) fn until(&mut self, end_s: f64) -> Vec<Alert> {
        while (self.steps as f64) < end_s * 5.0 {
            self.steps += 1;
            let now = Time::from_nanos(self.steps * 200_000_000);
            for node in ALL {
                let bearings = self.bearings.remove(&(node, self.steps)).unwrap_or_default();
                let node = self.truth.nodes[node].name.clone();
                self.others.push(Report { node, time: now, content: Content::Bearings(bearings) });
            }
            let is_cut =
                |node: &str| self.outage.as_ref().is_some_and(|it| it.0 == node && it.1.contains(&now.seconds()));
            let mut due = Vec::from_iter(self.others.extract_if(.., |it| it.time <= now && !is_cut(&it.node)));
            due.sort_by_key(|report| report.time);
            for report in due {
                self.sentry.hear(&report, now);
                let _ = (self.locator.push(&report), self.engine.push(report));
            }
            let behind = now.plus_seconds(-0.2);
            self.engine.advance(behind, &mut |step| self.sentry.take_tracks(&step.tracks, now));
            self.locator.advance(behind, &mut |event| self.sentry.take_event(event, now));
            self.told.extend(self.sentry.step(now).into_iter().map(|alert| (now.seconds(), alert)));
        }
        BTreeMap::from_iter(self.told.iter().map(|(_, alert)| (alert.id, alert.clone()))).into_values().collect()
    }

    /// There must be exactly one by then.
    #[track_caller]
    pub(crate) fn only(&mut self, end_s: f64) -> Alert {
        let mut alerts = self.until(end_s);
        assert_eq!(alerts.len(), 1, "{alerts:#?} {:#?}", self.sentry.silenced());
        alerts.remove(0)
    }

    /// There must be none by then. Gives the reasons.
    #[track_caller]
    pub(crate) fn none(&mut self, end_s: f64) -> String {
        assert_eq!(self.until(end_s), []);
        self.sentry.silenced().into_iter().map(|sound| sound.reason + "\n").collect()
    }
}

pub(crate) fn error_m(alert: &Alert, [x_m, y_m]: [f64; 2]) -> f64 {
    let [east_m, north_m, _] = alert.place.as_ref().unwrap().1.position_m;
    (east_m - x_m).hypot(north_m - y_m)
}
