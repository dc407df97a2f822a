//! What can be told from a block's channels alone: how loud they are, and whether they are in order.

use crate::presets::Board;

/// The boards whose drivers start on any channel, and whose last two channels are playback, and so silent.
const ROTATING: [&str; 1] = ["respeaker-6"];
/// The silent pair has less than this share of the power of every microphone.
const SILENT_SHARE: f32 = 0.05;

/// One channel's power. Its offset from zero is no sound.
pub(super) fn power(interleaved: &[f32], channels: usize, index: usize) -> f32 {
    let (samples, frames) = (interleaved.iter().skip(index).step_by(channels), (interleaved.len() / channels).max(1));
    let mean = samples.clone().sum::<f32>() / frames as f32;
    samples.map(|sample| (sample - mean).powi(2)).sum::<f32>() / frames as f32
}

/// Puts a board's channels back in their order.
pub(super) struct Aligner {
    channels: usize,
    /// How many places late they come, once the silent pair has been seen.
    pub(super) rotation: Option<usize>,
    aligned: Vec<f32>,
}

impl Aligner {
    /// `None` if the board needs none.
    pub(super) fn new(board: &Board, channels: usize) -> Option<Self> {
        let is_needed = ROTATING.contains(&board.name) && channels == board.channels;
        is_needed.then(|| Self { channels, rotation: None, aligned: Vec::new() })
    }

    fn find(&self, interleaved: &[f32]) -> Option<usize> {
        let powers = Vec::from_iter((0..self.channels).map(|index| power(interleaved, self.channels, index)));
        (0..self.channels).find(|rotation| {
            let mut turned = powers.iter().cycle().skip(*rotation).take(self.channels).copied();
            let quietest = turned.by_ref().take(self.channels - 2).fold(f32::INFINITY, f32::min);
            turned.all(|power| power < SILENT_SHARE * quietest)
        })
    }

    /// The order holds for as long as the stream is unbroken, so playback or a dead microphone cannot then mislead it.
    pub(super) fn align(&mut self, interleaved: &[f32]) -> &[f32] {
        self.rotation = self.rotation.or_else(|| self.find(interleaved));
        self.aligned.clear();
        self.aligned.extend(interleaved);
        let rotation = self.rotation.unwrap_or(0);
        self.aligned.chunks_exact_mut(self.channels).for_each(|frame| frame.rotate_left(rotation));
        &self.aligned
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::presets::BOARDS;

    fn aligner() -> Aligner {
        BOARDS.iter().find_map(|board| Aligner::new(board, 8)).unwrap()
    }

    /// A hundred frames in which so many of the eight channels are microphones.
    fn block(microphones: usize) -> Vec<f32> {
        (0..800).map(|index| (index as f32).powi(2).sin() * if index % 8 < microphones { 0.1 } else { 1e-4 }).collect()
    }

    #[test]
    fn every_rotation_is_undone() {
        for rotation in 0..8 {
            let mut turned = block(6);
            turned.chunks_mut(8).for_each(|frame| frame.rotate_right(rotation));
            assert_eq!(aligner().align(&turned), block(6));
        }
    }

    #[test]
    fn without_just_one_silent_pair_no_order_is_guessed() {
        for microphones in [0, 5, 8] {
            let mut aligner = aligner();
            aligner.align(&block(microphones));
            assert_eq!(aligner.rotation, None);
        }
    }
}
