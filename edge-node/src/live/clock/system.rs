//! Reads this machine's clocks.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tyto_common::program::now;
use tyto_common::time::Time;

/// A reading of two clocks that took longer than this was interrupted, and is made again.
const QUICK: Duration = Duration::from_micros(20);
const TRIES: usize = 8;

static START: LazyLock<(Instant, Time)> = LazyLock::new(|| {
    let (_, instant, time) = both();
    (instant, time)
});

/// The monotonic clock and the system's at one moment, and how long it took to read them.
fn both() -> (Duration, Instant, Time) {
    let read = || {
        let (before, time) = (Instant::now(), now());
        let took = before.elapsed();
        (took, before + took / 2, time)
    };
    (1..TRIES).fold(read(), |best, _| if best.0 <= QUICK { best } else { best.min(read()) })
}

/// The node's own time. It starts from the system's clock, and then never steps, whatever is done to that.
pub(crate) fn steady_now() -> Time {
    START.1 + START.0.elapsed()
}

/// The system's clock, as it is now.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reading {
    /// How far the steady time is ahead of it, which is the sum of its steps, reversed.
    pub(crate) lead_s: f64,
    /// How far the reading itself may be off.
    pub(crate) blur_s: f64,
    /// Its error, if something keeps it right.
    pub(crate) sigma_s: Option<f64>,
}

impl Reading {
    pub(crate) fn now() -> Self {
        let (start, (took, instant, time)) = (*START, both());
        let lead_s = (start.1 + instant.duration_since(start.0)).seconds_since(time);
        Self { lead_s, blur_s: (took + 2 * QUICK).as_secs_f64(), sigma_s: claimed_sigma_s() }
    }
}

/// What chrony, ntpd or the like has told the kernel.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn claimed_sigma_s() -> Option<f64> {
    /// For a clock that is kept right by something that does not say how well.
    const UNSTATED_S: f64 = 0.01;
    // SAFETY: the structure is plain integers, and with its `modes` zero the call only fills it in.
    let (result, state) = unsafe {
        let mut state: libc::timex = std::mem::zeroed();
        (libc::adjtimex(&raw mut state), state)
    };
    // systemd-timesyncd steers the kernel's loop and always states zero. phc2sys leaves the 16 s of an unset clock.
    let is_stated = state.esterror < 1_000_000 && (state.esterror > 0 || state.status & libc::STA_PLL == 0);
    let sigma_s = if is_stated { state.esterror.max(1) as f64 * 1e-6 } else { UNSTATED_S };
    (result >= 0 && state.status & libc::STA_UNSYNC == 0).then_some(sigma_s)
}

#[cfg(not(target_os = "linux"))]
fn claimed_sigma_s() -> Option<f64> {
    None
}

/// One start of the operating system. Programs that ran within it can compare their steady times.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Uptime {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    /// When it began, in the program's steady time, to 10 ms.
    #[prost(sfixed64, tag = "2")]
    pub(crate) began_ns: i64,
}

impl Uptime {
    pub(crate) fn now() -> Option<Self> {
        let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into();
        let up_s: f64 = std::fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
        Some(Self { id, began_ns: steady_now().plus_seconds(-up_s).nanos() })
    }
}
