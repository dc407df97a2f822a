//! Cuts audio into the windows that every model listens to.

use tyto_common::array::MAX_SAMPLE;

use crate::matrix::{dot, scale, sum};
use crate::{HOP, WINDOW};

/// Each window is scaled to this peak, so that neither distance nor a microphone's gain changes a label.
const PEAK: f32 = 0.5;
/// A window that swings no further than this is silence. It is less than one step of 16-bit audio.
const SILENT_PEAK: f32 = 2e-5;
/// What is left at the end gets a window of its own if it is longer than this: 100 ms.
const LEAST_TAIL: usize = 1600;
/// A clip is judged by this many windows at most: some ten seconds.
pub(crate) const CLIP_WINDOWS: usize = 20;
/// Windows this far below a sound's loudest say nothing about it.
pub(crate) const RANGE_DB: f32 = 40.0;

/// [`WINDOW`] samples that are not silence, without their offset and at a standard level.
#[derive(Clone)]
pub struct Window {
    pub(crate) samples: Vec<f32>,
    /// The level that it had, relative to full scale.
    pub(crate) level_db: f32,
    /// What it was raised by.
    pub(crate) gain_db: f32,
}

impl Window {
    /// The level that its largest sample had.
    pub(crate) fn peak_db(&self) -> f32 {
        20.0 * PEAK.log10() - self.gain_db
    }

    /// Pads fewer samples with zeros, and ignores more. Gives `None` for silence.
    pub fn new(samples: &[f32]) -> Option<Self> {
        let clean = |&sample: &f32| if sample.abs() <= MAX_SAMPLE { sample } else { 0.0 };
        let mut samples: Vec<f32> = samples[..samples.len().min(WINDOW)].iter().map(clean).collect();
        let offset = sum(&samples) / samples.len() as f32;
        samples.iter_mut().for_each(|sample| *sample -= offset);
        // The bits of positive floats are in their order, and whole numbers have a vectorised maximum.
        let peak = f32::from_bits(samples.iter().map(|sample| sample.abs().to_bits()).max()?);
        (peak > SILENT_PEAK).then(|| {
            let level_db = 10.0 * (dot(&samples, &samples) / WINDOW as f32).log10();
            scale(&mut samples, PEAK / peak);
            samples.resize(WINDOW, 0.0);
            Self { samples, level_db, gain_db: 20.0 * (PEAK / peak).log10() }
        })
    }
}

/// Cuts a stream every [`HOP`] samples. The last cut ends with the stream, and is short only if the stream is.
#[derive(Default)]
pub struct Cutter {
    held: Vec<f32>,
    /// The place in the stream of the first held sample, and of the next cut.
    held_from: u64,
    next: u64,
}

impl Cutter {
    /// Takes any number of samples. Each cut comes with its place in the stream.
    pub fn push(&mut self, samples: &[f32], mut emit: impl FnMut(u64, &[f32])) {
        self.held.extend_from_slice(samples);
        while let Some(cut) = self.held[(self.next - self.held_from) as usize..].get(..WINDOW) {
            emit(self.next, cut);
            self.next += HOP as u64;
        }
        let spent = (self.next - self.held_from).saturating_sub(HOP as u64);
        self.held.drain(..spent as usize);
        self.held_from += spent;
    }

    /// Cuts what is left.
    pub fn finish(self, mut emit: impl FnMut(u64, &[f32])) {
        let start = self.held.len().saturating_sub(WINDOW);
        if self.next == 0 || start > LEAST_TAIL {
            emit(self.held_from + start as u64, &self.held[start..]);
        }
    }
}

/// Keeps the windows that a clip of any length is judged by: its loudest.
#[derive(Default)]
pub struct Loudest {
    cutter: Cutter,
    windows: Vec<Window>,
}

fn offer(windows: &mut Vec<Window>, cut: &[f32]) {
    if let Some(window) = Window::new(cut) {
        windows.insert(windows.partition_point(|other| other.level_db >= window.level_db), window);
        windows.truncate(CLIP_WINDOWS);
    }
}

impl Loudest {
    /// The windows of a whole clip.
    pub fn of(samples: &[f32]) -> Vec<Window> {
        let mut loudest = Self::default();
        loudest.push(samples);
        loudest.finish()
    }

    /// Takes any number of samples.
    pub fn push(&mut self, samples: &[f32]) {
        self.cutter.push(samples, |_, cut| offer(&mut self.windows, cut));
    }

    /// The windows, loudest first. A silent clip has none.
    pub fn finish(mut self) -> Vec<Window> {
        self.cutter.finish(|_, cut| offer(&mut self.windows, cut));
        let floor_db = self.windows.first().map_or(0.0, |loudest| loudest.level_db - RANGE_DB);
        self.windows.retain(|window| window.level_db > floor_db);
        self.windows
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_offset_and_what_is_not_audio_are_silence() {
        for value in [0.0, 0.25, f32::NAN, f32::INFINITY] {
            assert!(Window::new(&[value; WINDOW]).is_none(), "{value}");
        }
        assert!(Window::new(&[]).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn cuts_cover_the_stream_however_it_comes(length in 1..60_000usize, piece in 100..40_000usize) {
            let samples: Vec<f32> = (0..length).map(|place| place as f32).collect();
            let (mut cutter, mut covered) = (Cutter::default(), 0);
            let mut check = |start: u64, cut: &[f32]| {
                assert!(start as usize <= covered && cut == &samples[start as usize..][..WINDOW.min(length)]);
                covered = start as usize + cut.len();
            };
            samples.chunks(piece).for_each(|piece| cutter.push(piece, &mut check));
            cutter.finish(&mut check);
            prop_assert!(covered > 0 && covered + LEAST_TAIL >= length);
        }
    }
}
