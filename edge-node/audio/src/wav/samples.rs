//! What a WAV file's `fmt ` chunk says, and turning its bytes into samples.

use std::io;

use super::field;

pub(crate) const FORMAT_INTEGER: u64 = 1;
pub(crate) const FORMAT_FLOAT: u64 = 3;
pub(crate) const FORMAT_EXTENSIBLE: u64 = 0xFFFE;
const I32_SCALE: f32 = 1.0 / 2_147_483_648.0;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    U8,
    I16,
    I24,
    I24InFourBytes,
    I32,
    F32,
    F64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct SampleFormat {
    pub rate_hz: u32,
    pub channels: usize,
    pub frame_bytes: usize,
    kind: Kind,
}

#[inline(always)]
fn each<const N: usize>(bytes: &[u8], samples: &mut Vec<f32>, read: impl Fn([u8; N]) -> f32) {
    samples.extend(bytes.as_chunks::<N>().0.iter().map(|&sample| read(sample)));
}

fn from_24_bits([low, middle, high]: [u8; 3]) -> f32 {
    i32::from_le_bytes([0, low, middle, high]) as f32 * I32_SCALE
}

impl SampleFormat {
    pub(super) fn parse(chunk: &[u8]) -> io::Result<Self> {
        let damaged = || io::Error::other("the header is damaged: it gives no usable sample format");
        let (channels, frame_bytes, bits) = (field(chunk, 2, 2), field(chunk, 12, 2), field(chunk, 14, 2));
        let encoding = field(chunk, if field(chunk, 0, 2) == FORMAT_EXTENSIBLE { 24 } else { 0 }, 2);
        if channels == 0 || frame_bytes % channels != 0 {
            return Err(damaged());
        }
        let kind = match (encoding, bits.div_ceil(8), frame_bytes / channels) {
            (FORMAT_INTEGER, 1, 1) => Kind::U8,
            (FORMAT_INTEGER, 2, 2) => Kind::I16,
            (FORMAT_INTEGER, 3, 3) => Kind::I24,
            (FORMAT_INTEGER, 3, 4) => Kind::I24InFourBytes,
            (FORMAT_INTEGER, 4, 4) => Kind::I32,
            (FORMAT_FLOAT, 4, 4) => Kind::F32,
            (FORMAT_FLOAT, 8, 8) => Kind::F64,
            (FORMAT_INTEGER | FORMAT_FLOAT, ..) => return Err(damaged()),
            _ => {
                let cause = format!("WAV encoding {encoding:#x} is not supported; convert it to PCM or float");
                return Err(io::Error::other(cause));
            }
        };
        let rate_hz = field(chunk, 4, 4) as u32;
        Ok(Self { rate_hz, channels: channels as usize, frame_bytes: frame_bytes as usize, kind })
    }

    /// Appends whole frames to `samples`.
    pub(super) fn convert(self, bytes: &[u8], samples: &mut Vec<f32>) {
        match self.kind {
            Kind::U8 => each(bytes, samples, |[byte]| (f32::from(byte) - 128.0) / 128.0),
            Kind::I16 => each(bytes, samples, |b| f32::from(i16::from_le_bytes(b)) / 32768.0),
            Kind::I24 => each(bytes, samples, from_24_bits),
            // `arecord -f S24_LE` fills the low three bytes. Other writers leave the lowest zero.
            Kind::I24InFourBytes if bytes.iter().step_by(4).any(|&lowest| lowest != 0) => {
                each(bytes, samples, |[low, middle, high, _]| from_24_bits([low, middle, high]));
            }
            Kind::I24InFourBytes | Kind::I32 => each(bytes, samples, |b| i32::from_le_bytes(b) as f32 * I32_SCALE),
            Kind::F32 => each(bytes, samples, f32::from_le_bytes),
            Kind::F64 => each(bytes, samples, |b| f64::from_le_bytes(b) as f32),
        }
    }

    pub(super) fn is_float(self) -> bool {
        matches!(self.kind, Kind::F32 | Kind::F64)
    }
}
