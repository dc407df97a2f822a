//! How the tracker keeps time: how long it waits for reports, and which nodes it leaves out when it cannot keep up.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use tyto_common::report::REPORT_PERIOD;

/// The furthest that the workers stay behind the clock, so that reports are in before their step.
pub(super) const DELAY: Duration = Duration::from_millis(250);
/// The tracker waits this much longer than the latest report of late took, and forgets that by this much a step.
const MARGIN: Duration = Duration::from_millis(70);
const EASING: Duration = Duration::from_millis(5);

/// The strain is the share of a step that the tracker works, or that a connection waits to be read. Nodes are left out
/// while it is above this, and taken back under the second. It is averaged with the third as its gain.
const OVERWORKED: f64 = 0.9;
const AT_EASE: f64 = 0.7;
const STRAIN_GAIN: f64 = 0.2;
/// The factors by which the share of nodes in use then changes in a step.
const SHEDDING: f64 = 0.93;
const RESTORING: f64 = 1.01;
/// A tracker that is slow with so few nodes has another trouble than load.
const LEAST_NODES: f64 = 500.0;

/// The share of the nodes that is in use for tracks.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Share(f64);

impl Default for Share {
    fn default() -> Self {
        Self(1.0)
    }
}

impl Share {
    #[cfg(test)]
    pub(super) const NONE: Self = Self(0.0);

    pub(super) fn is_whole(self) -> bool {
        self.0 == 1.0
    }

    /// Those in use are scattered evenly, and stay the same from step to step.
    pub(super) fn holds(self, node: &str) -> bool {
        let place = || BuildHasherDefault::<DefaultHasher>::default().hash_one(node) as f64 / u64::MAX as f64;
        self.is_whole() || place() < self.0
    }

    /// What users should know, if nodes are left out.
    pub(super) fn notice(self) -> Option<String> {
        (!self.is_whole()).then(|| {
            let percent = (20.0 * self.0).floor().max(1.0) * 5.0;
            format!(
                "The server is overloaded, so tracks rest on about {percent}% of the nodes. \
                 The reports of all are still stored, and still raise alerts."
            )
        })
    }
}

pub(super) struct Pace {
    delay: Duration,
    strain: f64,
    pub(super) share: Share,
}

impl Default for Pace {
    fn default() -> Self {
        Self { delay: DELAY, strain: 0.0, share: Share::default() }
    }
}

impl Pace {
    /// How far behind the clock to run the next step.
    pub(super) fn delay(&self) -> Duration {
        self.delay
    }

    /// Takes in one turn of the tracker: how long after their step the slowest bearings came, and how long it worked
    /// or connections waited, whichever is longer.
    pub(super) fn note(&mut self, lateness: Duration, strained: Duration, nodes: usize) {
        self.delay = (lateness + MARGIN).max(self.delay.saturating_sub(EASING)).min(DELAY);
        self.strain += STRAIN_GAIN * (strained.div_duration_f64(REPORT_PERIOD).min(2.0) - self.strain);
        let factor = match self.strain {
            OVERWORKED.. => SHEDDING,
            ..AT_EASE => RESTORING,
            _ => 1.0,
        };
        self.share = Share((self.share.0 * factor).max(LEAST_NODES / nodes as f64).min(1.0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(pace: &mut Pace, steps: usize, lateness_ms: u64, whole_work_s: f64, nodes: usize) {
        for _ in 0..steps {
            pace.note(Duration::from_millis(lateness_ms), Duration::from_secs_f64(whole_work_s * pace.share.0), nodes);
        }
    }

    #[test]
    fn it_waits_for_the_slowest_node_and_no_longer() {
        let mut pace = Pace::default();
        run(&mut pace, 50, 10, 0.0, 4);
        assert_eq!(pace.delay(), Duration::from_millis(80));
        run(&mut pace, 1, 900, 0.0, 4);
        assert_eq!(pace.delay(), DELAY);
    }

    #[test]
    fn overload_leaves_out_as_many_nodes_as_it_must_until_it_is_over() {
        let mut pace = Pace::default();
        run(&mut pace, 200, 0, 0.4, 10_000);
        let used = (0..10_000).filter(|node| pace.share.holds(&node.to_string())).count();
        assert!((2800..4600).contains(&used) && pace.share.notice().is_some(), "{used}");
        run(&mut pace, 200, 0, 0.1, 10_000);
        assert_eq!(pace.share.notice(), None);
    }

    #[test]
    fn neither_a_stall_nor_a_slow_machine_costs_a_small_site_a_node() {
        let (mut small, mut large) = (Pace::default(), Pace::default());
        run(&mut small, 100, 0, 1.0, 100);
        run(&mut large, 1, 0, 60.0, 10_000);
        assert_eq!((small.share.notice(), large.share.notice()), (None, None));
    }
}
