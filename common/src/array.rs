//! Where a node's microphones sit: the array file.

use std::io::{self, Write};
use std::path::Path;

use crate::table::{Row, TableError, TableReader, TableWriter};

/// The most microphones in one array.
pub const MAX_MICROPHONES: usize = 32;
/// The most channels in a recording or a device.
pub const MAX_CHANNELS: usize = 256;
/// Samples beyond this, where full scale is 1, are not audio, and their powers would overflow.
pub const MAX_SAMPLE: f32 = 1e5;
/// Microphones further apart than this were most likely measured in centimetres or millimetres.
const MAX_SPACING_M: f64 = 3.0;
/// Microphones closer than this are in one place.
const MIN_SPACING_M: f64 = 0.001;

/// One microphone of an array.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Microphone {
    /// Its channel in the audio, counted from 1.
    pub channel: usize,
    /// In the array's own frame.
    pub position_m: [f64; 3],
}

/// One to [`MAX_MICROPHONES`] microphones, each with its own channel and place.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    microphones: Vec<Microphone>,
}

impl Array {
    /// Checks the microphones against each other.
    pub fn new(microphones: impl IntoIterator<Item = Microphone>) -> Result<Self, String> {
        let mut array = Self { microphones: Vec::new() };
        microphones.into_iter().try_for_each(|microphone| array.add(microphone))?;
        if array.microphones.is_empty() { Err("no microphone is listed".into()) } else { Ok(array) }
    }

    /// A lone microphone on the first channel.
    pub fn single() -> Self {
        Self { microphones: vec![Microphone { channel: 1, position_m: [0.0; 3] }] }
    }

    fn add(&mut self, new: Microphone) -> Result<(), String> {
        let channel = new.channel;
        if !(1..=MAX_CHANNELS).contains(&channel) {
            return Err(format!("channel {channel} is outside 1 to {MAX_CHANNELS}: channels count from 1"));
        }
        if self.microphones.len() == MAX_MICROPHONES {
            return Err(format!("an array has at most {MAX_MICROPHONES} microphones"));
        }
        for old in &self.microphones {
            let [x_m, y_m, z_m] = std::array::from_fn(|axis| old.position_m[axis] - new.position_m[axis]);
            let (spacing_m, other) = (x_m.hypot(y_m).hypot(z_m), old.channel);
            if other == channel {
                return Err(format!("channel {channel} is listed twice"));
            }
            if spacing_m < MIN_SPACING_M {
                return Err(format!("channels {other} and {channel} are in the same place"));
            }
            if spacing_m > MAX_SPACING_M || spacing_m.is_nan() {
                return Err(format!(
                    "channels {other} and {channel} are {spacing_m:.1} m apart, and the limit is {MAX_SPACING_M} m; are the positions in metres?"
                ));
            }
        }
        self.microphones.push(new);
        Ok(())
    }

    /// In the order given.
    pub fn microphones(&self) -> &[Microphone] {
        &self.microphones
    }

    /// How many channels the audio must have at least.
    pub fn channels_needed(&self) -> usize {
        self.microphones.iter().map(|microphone| microphone.channel).max().unwrap_or(1)
    }

    /// Reads an array file.
    pub fn read(path: &Path) -> Result<Self, TableError> {
        let mut table = TableReader::open(path, &["channel", "x_m", "y_m"])?;
        let (channel, x, y, z) =
            (table.column("channel")?, table.column("x_m")?, table.column("y_m")?, table.column("z_m")?);
        let mut array = Self { microphones: Vec::new() };
        while let Some(row) = table.next_row()? {
            let channel = row.required(channel, Row::count)? as usize;
            let position_m =
                [row.required(x, Row::number)?, row.required(y, Row::number)?, row.number(z)?.unwrap_or(0.0)];
            array.add(Microphone { channel, position_m }).map_err(|cause| row.error(cause))?;
        }
        Self::new(array.microphones).map_err(|cause| table.error(cause))
    }

    /// Writes an array file.
    pub fn write(&self, output: impl Write) -> io::Result<()> {
        let mut table = TableWriter::new(output, &["channel", "x_m", "y_m", "z_m"])?;
        for &Microphone { channel, position_m: [x_m, y_m, z_m] } in &self.microphones {
            table.value(Some(channel)).number(x_m, 6).number(y_m, 6).number(z_m, 6).end_row()?;
        }
        table.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_named() {
        for (second, x_m, expected) in [
            (0, 0.1, "channels count from 1"),
            (1, 0.1, "listed twice"),
            (2, 0.0, "same place"),
            (2, 46.3, "in metres?"),
        ] {
            let pair =
                [(1, 0.0), (second, x_m)].map(|(channel, x_m)| Microphone { channel, position_m: [x_m, 0.0, 0.0] });
            let error = Array::new(pair).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
