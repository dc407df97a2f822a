//! How the server keeps time: how long the tracker waits for reports, and what is spared when it cannot keep up.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use tyto_common::report::REPORT_PERIOD;

/// The furthest that the workers stay behind the clock, so that reports are in before their step.
pub(super) const DELAY: Duration = Duration::from_millis(250);
/// The tracker waits this much longer than the latest report of late took, and forgets that by this much a step.
const MARGIN: Duration = Duration::from_millis(70);
const EASING: Duration = Duration::from_millis(5);
/// Clients wait for the tracker's work too, so the longest delay falls by the first times the strain, down to the second.
const HURRY: (Duration, Duration) = (Duration::from_millis(300), Duration::from_millis(40));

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
/// A wait to be read that is longer than this has all nodes send their bearings in pairs, for so many steps.
const CROWDED: Duration = Duration::from_millis(40);
const PAIRED_STEPS: u32 = 1500;
/// How long a stretch of bearings goes into one message then, and into one of a node that is left out. The second is
/// still in time for the tracker when the node is taken back.
const GATHERED: (Duration, Duration) = (REPORT_PERIOD.saturating_mul(2), Duration::from_secs(1));

/// What the server spares itself.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Relief {
    pub(super) is_paired: bool,
    /// The share of the nodes that is not in use for tracks.
    pub(super) left_out: f64,
}

impl Relief {
    pub(super) fn is_overloaded(self) -> bool {
        self.left_out > 0.0
    }

    /// How much of a message's lateness may be the server's own doing. An overload takes a second to show.
    pub(super) fn own_delay_s(self) -> f64 {
        if self.is_overloaded() { f64::INFINITY } else { f64::from(self.is_paired) }
    }

    /// Those that are left out are scattered evenly, and stay the same from step to step.
    pub(super) fn leaves_out(self, node: &str) -> bool {
        let place = || BuildHasherDefault::<DefaultHasher>::default().hash_one(node) as f64 / u64::MAX as f64;
        self.is_overloaded() && place() <= self.left_out
    }

    /// How long a stretch of bearings the node should gather into each message.
    pub(super) fn gather(self, node: &str) -> Duration {
        match (self.leaves_out(node), self.is_paired) {
            (true, _) => GATHERED.1,
            (_, true) => GATHERED.0,
            _ => Duration::ZERO,
        }
    }

    /// What users should know, if nodes are left out.
    pub(super) fn notice(self) -> Option<String> {
        self.is_overloaded().then(|| {
            let percent = (20.0 * (1.0 - self.left_out)).floor().max(1.0) * 5.0;
            format!(
                "The server is overloaded, so tracks rest on about {percent}% of the nodes. \
                 The reports of all are still stored, and still raise alerts."
            )
        })
    }
}

/// What has held up one turn of the tracker.
#[derive(Clone, Copy, Default)]
pub(super) struct Waits {
    /// How long after their step the slowest bearings came.
    pub(super) lateness: Duration,
    /// How long connections last waited to be read.
    pub(super) queue: Duration,
}

pub(super) struct Pace {
    delay: Duration,
    strain: f64,
    paired_steps: u32,
    pub(super) relief: Relief,
}

impl Default for Pace {
    fn default() -> Self {
        Self { delay: DELAY, strain: 0.0, paired_steps: 0, relief: Relief::default() }
    }
}

impl Pace {
    /// How far behind the clock to run the next step.
    pub(super) fn delay(&self) -> Duration {
        self.delay
    }

    /// Takes in one turn of the tracker, with so many nodes speaking.
    pub(super) fn note(&mut self, Waits { lateness, queue }: Waits, work: Duration, nodes: usize) {
        self.strain += STRAIN_GAIN * (work.max(queue).div_duration_f64(REPORT_PERIOD).min(2.0) - self.strain);
        let longest = DELAY.saturating_sub(HURRY.0.mul_f64(self.strain)).max(HURRY.1);
        self.delay = (lateness + MARGIN).max(self.delay.saturating_sub(EASING)).min(longest);
        let factor = match self.strain {
            OVERWORKED.. => SHEDDING,
            ..AT_EASE => RESTORING,
            _ => 1.0,
        };
        let is_crowded = queue > CROWDED && nodes as f64 > LEAST_NODES;
        self.paired_steps = if is_crowded { PAIRED_STEPS } else { self.paired_steps.saturating_sub(1) };
        let used = ((1.0 - self.relief.left_out) * factor).max(LEAST_NODES / nodes as f64).min(1.0);
        self.relief = Relief { is_paired: self.paired_steps > 0, left_out: 1.0 - used };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(pace: &mut Pace, steps: usize, lateness_ms: u64, whole_work_s: f64, nodes: usize) {
        for _ in 0..steps {
            let waits = Waits { lateness: Duration::from_millis(lateness_ms), ..Waits::default() };
            pace.note(waits, Duration::from_secs_f64(whole_work_s * (1.0 - pace.relief.left_out)), nodes);
        }
    }

    #[test]
    fn it_waits_for_the_slowest_node_and_no_longer() {
        let mut pace = Pace::default();
        run(&mut pace, 50, 10, 0.0, 4);
        assert_eq!(pace.delay(), Duration::from_millis(80));
        run(&mut pace, 1, 900, 0.0, 4);
        assert_eq!(pace.delay(), DELAY);
        run(&mut pace, 50, 900, 0.1, 4);
        assert_eq!(pace.delay().as_millis(), 100);
    }

    #[test]
    fn overload_leaves_out_as_many_nodes_as_it_must_until_it_is_over() {
        let mut pace = Pace::default();
        run(&mut pace, 200, 0, 0.4, 10_000);
        let used = (0..10_000).filter(|node| !pace.relief.leaves_out(&node.to_string())).count();
        assert!((2800..4600).contains(&used) && pace.relief.notice().is_some(), "{used}");
        run(&mut pace, 200, 0, 0.1, 10_000);
        assert_eq!(pace.relief.notice(), None);
    }

    #[test]
    fn crowded_connections_pair_the_reports_of_a_large_site_for_a_while() {
        let (mut small, mut large) = (Pace::default(), Pace::default());
        let crowded = Waits { queue: Duration::from_millis(60), ..Waits::default() };
        small.note(crowded, Duration::ZERO, 100);
        large.note(crowded, Duration::ZERO, 5000);
        run(&mut large, 100, 0, 0.0, 5000);
        assert_eq!([&small, &large].map(|pace| pace.relief.gather("gate").as_millis()), [0, 400]);
        assert_eq!(large.relief.notice(), None);
        run(&mut large, 1400, 0, 0.0, 5000);
        assert_eq!(large.relief.gather("gate"), Duration::ZERO);
    }

    #[test]
    fn neither_a_stall_nor_a_slow_machine_costs_a_small_site_a_node() {
        let (mut small, mut large) = (Pace::default(), Pace::default());
        run(&mut small, 100, 0, 1.0, 100);
        run(&mut large, 1, 0, 60.0, 10_000);
        assert_eq!((small.relief.notice(), large.relief.notice()), (None, None));
    }
}
