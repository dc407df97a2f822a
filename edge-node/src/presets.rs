//! Arrays by name or from a file.

use std::path::Path;

use anyhow::{anyhow, bail};
use tyto_common::array::{Array, Microphone};

/// A microphone board that users can buy.
pub(crate) struct Board {
    pub(crate) name: &'static str,
    pub(crate) product: &'static str,
    /// How many it delivers, microphones or not.
    pub(crate) channels: usize,
    /// What its owner should know.
    pub(crate) note: &'static str,
    /// The channel of the first microphone. The rest follow it.
    first_channel: usize,
    places_mm: &'static [[f64; 2]],
}

#[rustfmt::skip]
pub(crate) const BOARDS: [Board; 9] = [
    Board {
        name: "respeaker-4", product: "ReSpeaker 4-Mic HAT", channels: 4, first_channel: 1,
        note: "its driver sometimes starts with the channels as 3, 4, 1, 2, which turns every bearing by 180 degrees",
        places_mm: &[[-40.5, 0.0], [0.0, 40.5], [40.5, 0.0], [0.0, -40.5]],
    },
    Board {
        name: "respeaker-6", product: "ReSpeaker 6-Mic circular kit", channels: 8, first_channel: 1,
        note: "channels 7 and 8 are playback, and its driver sometimes starts with all eight rotated",
        places_mm: &[[-23.2, 40.1], [-46.3, 0.0], [-23.2, -40.1], [23.2, -40.1], [46.3, 0.0], [23.2, 40.1]],
    },
    Board {
        name: "respeaker-usb", product: "ReSpeaker USB Mic Array v2.0", channels: 6, first_channel: 2,
        note: "it needs the 6-channel firmware, in which channel 1 is processed and channel 6 is playback",
        places_mm: &[[-32.0, 0.0], [0.0, -32.0], [32.0, 0.0], [0.0, 32.0]],
    },
    Board {
        name: "respeaker-xvf3800", product: "ReSpeaker XVF3800 USB 4-Mic Array", channels: 6, first_channel: 3,
        note: "it needs the 6-channel USB firmware, in which channels 1 and 2 are processed; the 44 mm variant needs an array file",
        places_mm: &[[33.0, -33.0], [33.0, 33.0], [-33.0, 33.0], [-33.0, -33.0]],
    },
    Board {
        name: "matrix-creator", product: "MATRIX Creator", channels: 8, first_channel: 1,
        note: "all eight channels are microphones",
        places_mm: &[
            [20.091, -48.504], [-20.091, -48.504], [-48.504, -20.091], [-48.504, 20.091],
            [-20.091, 48.504], [20.091, 48.504], [48.504, 20.091], [48.504, -20.091],
        ],
    },
    Board {
        name: "matrix-voice", product: "MATRIX Voice", channels: 8, first_channel: 1,
        note: "all eight channels are microphones",
        places_mm: &[
            [0.0, 0.0], [-38.13, 3.58], [-20.98, 32.04], [11.97, 36.38],
            [35.91, 13.32], [32.81, -19.77], [5.0, -37.97], [-26.57, -27.58],
        ],
    },
    Board {
        name: "uma-8", product: "miniDSP UMA-8", channels: 8, first_channel: 1,
        note: "channel 8 is not used",
        places_mm: &[[0.0, 0.0], [0.0, 43.0], [37.0, 21.0], [37.0, -21.0], [0.0, -43.0], [-37.0, -21.0], [-37.0, 21.0]],
    },
    Board {
        name: "uma-16", product: "miniDSP UMA-16", channels: 16, first_channel: 1,
        note: "published layouts differ in the sign of x, so check with a sound from 0 degrees",
        places_mm: &[
            [21.0, -63.0], [63.0, -63.0], [21.0, -21.0], [63.0, -21.0],
            [21.0, 21.0], [63.0, 21.0], [21.0, 63.0], [63.0, 63.0],
            [-63.0, 63.0], [-21.0, 63.0], [-63.0, 21.0], [-21.0, 21.0],
            [-63.0, -21.0], [-21.0, -21.0], [-63.0, -63.0], [-21.0, -63.0],
        ],
    },
    Board {
        name: "ps-eye", product: "PlayStation Eye", channels: 4, first_channel: 1,
        note: "the lens faces 0 degrees, and the middle two channels are swapped",
        places_mm: &[[0.0, -30.0], [0.0, 10.0], [0.0, -10.0], [0.0, 30.0]],
    },
];

impl Board {
    fn microphones(&self) -> impl Iterator<Item = Microphone> {
        let microphone =
            |(channel, &[x, y]): (_, &[f64; 2])| Microphone { channel, position_m: [x / 1e3, y / 1e3, 0.0] };
        (self.first_channel..).zip(self.places_mm).map(microphone)
    }

    /// The board that has just these microphones.
    pub(crate) fn of(array: &Array) -> Option<&'static Board> {
        BOARDS.iter().find(|board| board.microphones().eq(array.microphones().iter().copied()))
    }
}

/// What is wrong if this array's audio has so many channels.
pub(crate) fn firmware_fault(array: &Array, channels: usize) -> Option<String> {
    let Board { product, channels: due, note, .. } = Board::of(array).filter(|board| board.channels != channels)?;
    Some(format!("wrong firmware or preset: {channels} channel(s) come, and a {product} gives {due}: {note}"))
}

/// The array that an `ARRAY` argument names. In a preset's name, letter case and punctuation do not matter.
pub(crate) fn resolve(name: &str) -> anyhow::Result<Array> {
    let path = Path::new(name);
    if path.exists() && !path.is_dir() {
        return Ok(Array::read(path)?);
    }
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let Some(board) = BOARDS.iter().find(|board| plain(board.name) == plain(name)) else {
        bail!("the array '{name}' is neither a file nor one of {}", BOARDS.map(|board| board.name).join(", "));
    };
    Array::new(board.microphones()).map_err(|cause| anyhow!(cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_fits_its_boards_channels_and_is_recognised() {
        for board in &BOARDS {
            let array = resolve(&board.name.to_uppercase().replace('-', "_")).unwrap();
            assert!(array.channels_needed() <= board.channels, "{}", board.name);
            assert_eq!(Board::of(&array).unwrap().name, board.name);
        }
    }

    #[test]
    fn an_unknown_name_lists_the_presets() {
        assert!(resolve("respeaker").unwrap_err().to_string().contains("respeaker-4, respeaker-6"));
    }
}
