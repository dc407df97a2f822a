//! Decides from the powers of blocks of 3 ms where a sudden sound begins.
//!
//! Two shapes count: an impulse, which stands above what came just before and falls again, and a swell out of quiet,
//! such as a scream. Both must also stand above the loud moments of the last seconds, which keeps the syllables of
//! speech and the revs of an engine out.

/// What an impulse is compared with: 30 ms, longer than the period of any voice or engine.
const BEFORE: usize = 10;
/// An impulse peaks within these blocks, and a swell is judged on those from there to the second.
pub(super) const NEAR: usize = 7;
pub(super) const AHEAD: usize = 30;
/// Room for those, and for the block before the one judged, which may hold the very start.
const HELD: usize = 64;
/// The blocks that must have been heard before the first is judged.
const WARM_UP: usize = 20;
/// After an impulse no other counts for 24 ms, and after any onset no swell counts for 0.3 s.
const IMPULSE_REST: usize = 8;
const SWELL_REST: usize = 100;

/// A block begins a sound only if it has this many times the power before it, and this share of the peak to come.
const START: f32 = 4.0;
const START_SHARE: f32 = 0.03;
/// An impulse's peak against the mean before it, the greatest before it, and the mean after it.
const OVER_MEAN: f32 = 8.0;
const OVER_PEAK: f32 = 3.0;
const OVER_AFTER: f32 = 3.0;
/// A jump this high within two blocks is an impulse even if it rings on, as a shot between houses does.
const JUMP: f32 = 30.0;
/// A swell's mean against the quiet before it.
const SWELL: f32 = 20.0;
/// Either against the loud moments.
const OVER_LOUD: f32 = 4.0;
/// The share of the way that the quiet level moves per block: it remembers about 0.15 s.
const QUIET_GAIN: f32 = 0.02;
/// The loud level climbs 40 dB and sinks 6 dB a second, and so settles where one block in eight is above it.
const LOUD_STEPS: (f32, f32) = (1.028, 0.9959);
/// Below this power the audio is digital silence. What follows that is most likely just the recording beginning,
/// unless it dies away at once or is louder than the second.
const SILENCE: f32 = 1e-15;
const LOUD_AFTER_SILENCE: f32 = 1e-3;

/// Where a sound begins.
pub(super) struct Rise {
    /// Counted from the first block.
    pub block: usize,
    /// How many blocks it takes to come within 6 dB of its peak, less the one that a sharp edge can straddle.
    pub blocks: usize,
    /// The blocks within which it peaks.
    pub span: usize,
}

pub(super) struct Trigger {
    /// A ring, written twice so that any stretch is one slice.
    powers: [f32; 2 * HELD],
    count: usize,
    quiet: f32,
    loud: f32,
    next_impulse: usize,
    next_swell: usize,
    /// Until this block the power is that of a bang which dies at once. It is no loud moment, or it would hide the next.
    bang_end: usize,
}

impl Default for Trigger {
    fn default() -> Self {
        Self {
            powers: [0.0; 2 * HELD],
            count: 0,
            quiet: 0.0,
            loud: 0.0,
            next_impulse: WARM_UP,
            next_swell: WARM_UP,
            bang_end: 0,
        }
    }
}

#[inline(always)]
fn mean(powers: &[f32]) -> f32 {
    powers.iter().sum::<f32>() / powers.len() as f32
}

fn greatest(powers: &[f32]) -> f32 {
    powers.iter().copied().fold(0.0, f32::max)
}

impl Trigger {
    /// Takes the next block's power, and judges the block [`AHEAD`] before it.
    #[inline(always)]
    pub(super) fn step(&mut self, power: f32) -> Option<Rise> {
        (self.powers[self.count % HELD], self.powers[self.count % HELD + HELD]) = (power, power);
        self.count += 1;
        let first = self.count.checked_sub(BEFORE + 1 + AHEAD)?;
        let (before, ahead) = (&self.powers[first % HELD..][..BEFORE], self.powers[(first + BEFORE + 1) % HELD]);
        let (recent, latest) = (mean(before), before[BEFORE - 1]);
        self.quiet = if first == 0 { recent } else { (self.quiet + (latest - self.quiet) * QUIET_GAIN).max(SILENCE) };
        let floor = recent.min(self.quiet).max(SILENCE);
        self.loud *= if latest > self.loud { LOUD_STEPS.0 } else { LOUD_STEPS.1 };
        if first >= self.bang_end {
            self.loud = self.loud.max(floor);
        }
        if ahead > START * floor { self.judge(first, recent) } else { None }
    }

    /// Judges the blocks still waiting, as though the last had lasted.
    pub(super) fn drain(&mut self) -> Vec<Rise> {
        let last = self.powers[(self.count + HELD - 1) % HELD];
        (NEAR..AHEAD).filter_map(|_| self.step(last)).collect()
    }

    fn judge(&mut self, first: usize, recent: f32) -> Option<Rise> {
        let (before, ahead) = self.powers[first % HELD..][..BEFORE + 1 + AHEAD].split_at(BEFORE + 1);
        let block = first + BEFORE + 1;
        let (near, far, after) = (greatest(&ahead[..NEAR]), greatest(ahead), mean(&ahead[NEAR..]));
        let impulse = block >= self.next_impulse
            && ahead[0] > (START * recent).max(START_SHARE * near)
            && near > (OVER_MEAN * recent).max(OVER_PEAK * greatest(&before[..BEFORE])).max(OVER_LOUD * self.loud)
            && (near > OVER_AFTER * after || greatest(&ahead[..2]) > JUMP * recent);
        let swell = block >= self.next_swell
            && ahead[0] > (START * self.quiet).max(START_SHARE * far)
            && after > (SWELL * self.quiet).max(OVER_LOUD * self.loud);
        if !impulse && !swell {
            return None;
        }
        (self.next_impulse, self.next_swell) = (block + IMPULSE_REST, block + SWELL_REST);
        if recent <= SILENCE && after < LOUD_AFTER_SILENCE && near < JUMP * after {
            (self.quiet, self.loud, self.next_impulse) = (after, after, block + WARM_UP);
            return None;
        }
        if impulse && near > JUMP * after {
            self.bang_end = block + SWELL_REST;
        }
        let (peak, span) = if impulse { (near, NEAR) } else { (far, AHEAD) };
        let blocks = ahead.iter().position(|&power| power > peak / 4.0).unwrap_or(0).saturating_sub(1);
        Some(Rise { block, blocks, span })
    }
}
