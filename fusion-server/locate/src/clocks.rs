//! Finds out the nodes whose arrival times keep disagreeing with the others'.

use tyto_common::report::Name;

/// How often the time of a sound node is off, through a detour or a vague start.
const USUAL_DOUBT: f64 = 0.05;
/// The doubt of a time that is set aside: it then only hints at which sound it belongs to.
const FULL_DOUBT: f64 = 1.0;
/// A time further out than this many sigmas disagrees.
pub(crate) const AGREE_SIGMAS: f64 = 4.0;
/// So does one further out than this, if the times before it have been too, and on the same side.
const BIAS_SIGMAS: f64 = 1.5;
/// The weight of the latest sound in a node's share of disagreements.
const PACE: f64 = 0.3;
/// A node is set aside above this share, which three in a row reach, and trusted again below the second.
const LIMITS: (f64, f64) = (0.65, 0.3);

/// A change in whether a node's arrival times are used.
#[derive(Clone, Debug, PartialEq)]
pub struct ClockNotice {
    /// Whose times.
    pub node: Name,
    /// How late its last onset was, if its times are now set aside. `None` once they agree again.
    pub late_s: Option<f64>,
}

impl std::fmt::Display for ClockNotice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let node = &self.node;
        match self.late_s {
            Some(late_s) => write!(
                f,
                "the arrival times of node '{node}' are set aside, being {:+.3} ms off: check its clock and position",
                late_s * 1e3
            ),
            None => write!(f, "the arrival times of node '{node}' agree with the others again"),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Clock {
    disagreement: f64,
    /// The running mean of its lateness, in sigmas.
    bias: f64,
    set_aside: bool,
}

#[derive(Default)]
pub(crate) struct Clocks(Vec<Clock>);

impl Clocks {
    /// Trusts a node that is new, or has been moved.
    pub(crate) fn restart(&mut self, node: usize) {
        self.0.resize(self.0.len().max(node + 1), Clock::default());
        self.0[node] = Clock::default();
    }

    pub(crate) fn is_set_aside(&self, node: usize) -> bool {
        self.0[node].set_aside
    }

    /// The probability that the node's next time is off.
    pub(crate) fn doubt(&self, node: usize) -> f64 {
        if self.is_set_aside(node) { FULL_DOUBT } else { USUAL_DOUBT.max(self.0[node].disagreement) }
    }

    /// Notes by how many sigmas a node was late for one sound, or `None` if no clocks agreed on it. Says whether that
    /// changed its standing. Only a sound from a new place can show a bias, since one place always has the same detours.
    pub(crate) fn judge(&mut self, node: usize, sigmas: Option<f64>, is_new: bool) -> bool {
        let clock = &mut self.0[node];
        if let Some(sigmas) = sigmas.filter(|sigmas| is_new && sigmas.abs() < AGREE_SIGMAS) {
            clock.bias += PACE * (sigmas - clock.bias);
        }

        let biased = |sigmas: f64| clock.bias.abs() > BIAS_SIGMAS && sigmas * clock.bias.signum() > BIAS_SIGMAS;
        let agrees = sigmas.is_some_and(|sigmas| sigmas.abs() < AGREE_SIGMAS && !biased(sigmas));
        clock.disagreement += PACE * (f64::from(!agrees) - clock.disagreement);
        let before = clock.set_aside;
        clock.set_aside = clock.disagreement > if before { LIMITS.1 } else { LIMITS.0 };
        clock.set_aside != before
    }
}
