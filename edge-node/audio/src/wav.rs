//! WAV as recorders leave it. The crates for it refuse RF64, and lose the audio behind a header
//! that a power cut or a pipe left unfinished.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use crate::Header;

const BLOCK_FRAMES: usize = 2048;
pub(crate) const FORMAT_INTEGER: u64 = 1;
pub(crate) const FORMAT_FLOAT: u64 = 3;
pub(crate) const FORMAT_EXTENSIBLE: u64 = 0xFFFE;

/// Turns a block's bytes into samples.
type Convert = fn(&[u8], &mut Vec<f32>);

pub(crate) struct Wav {
    data: io::Take<File>,
    frame_bytes: usize,
    convert: Convert,
    bytes: Vec<u8>,
}

/// The little-endian number at `start`, or 0 past the end.
fn field(bytes: &[u8], start: usize, length: usize) -> u64 {
    bytes.iter().skip(start).take(length).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[inline(always)]
fn each<const N: usize>(bytes: &[u8], samples: &mut Vec<f32>, read: impl Fn([u8; N]) -> f32) {
    samples.extend(bytes.as_chunks::<N>().0.iter().map(|&sample| read(sample)));
}

fn converter(format: u64, sample_bytes: u64) -> Option<Convert> {
    const SCALE: f32 = 1.0 / 2_147_483_648.0;
    Some(match (format, sample_bytes) {
        (FORMAT_INTEGER, 1) => |bytes, out| each(bytes, out, |[byte]| (f32::from(byte) - 128.0) / 128.0),
        (FORMAT_INTEGER, 2) => |bytes, out| each(bytes, out, |b| f32::from(i16::from_le_bytes(b)) / 32768.0),
        (FORMAT_INTEGER, 3) => {
            |bytes, out| each(bytes, out, |[a, b, c]| i32::from_le_bytes([0, a, b, c]) as f32 * SCALE)
        }
        (FORMAT_INTEGER, 4) => |bytes, out| each(bytes, out, |b| i32::from_le_bytes(b) as f32 * SCALE),
        (FORMAT_FLOAT, 4) => |bytes, out| each(bytes, out, |b| finite(f32::from_le_bytes(b))),
        (FORMAT_FLOAT, 8) => |bytes, out| each(bytes, out, |b| finite(f64::from_le_bytes(b) as f32)),
        _ => return None,
    })
}

fn finite(sample: f32) -> f32 {
    if sample.is_finite() { sample } else { 0.0 }
}

/// How many bytes of audio follow, or `None` for all up to the end.
fn data_length(file: &mut File, stated: u64) -> io::Result<Option<u64>> {
    // What arecord, sox and ffmpeg write while they do not know: just 2 or 4 GiB.
    let is_placeholder = (0x7FFF_0000..=0x8000_0000).contains(&stated) || (0xFFFF_0000..=0xFFFF_FFFF).contains(&stated);
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(Some(stated).filter(|_| stated > 0 && !is_placeholder));
    }
    let start = file.stream_position()?;
    let present = metadata.len().saturating_sub(start);
    if stated > present {
        return Ok(Some(if is_placeholder { present } else { stated }));
    }
    // The stated length is right if metadata or nothing follows. If audio does, the header is
    // stale, or its count wrapped at 4 GiB.
    let mut after = Vec::new();
    file.seek(SeekFrom::Start(start + stated))?;
    file.by_ref().take(9).read_to_end(&mut after)?;
    file.seek(SeekFrom::Start(start))?;
    let is_metadata = |bytes: &[u8]| {
        let is_chunk = bytes.iter().take(4).all(|byte| byte.is_ascii_alphanumeric() || b" _".contains(byte))
            && field(bytes, 4, 4) <= present - stated;
        is_chunk || bytes.starts_with(b"TAG") || bytes.starts_with(b"ID3")
    };
    let padding = (stated % 2) as usize;
    let ends_there = after.len() < 8 || is_metadata(&after) || is_metadata(&after[padding..]);
    Ok(Some(if ends_there { stated } else { present }))
}

impl Wav {
    /// Reads the chunks up to the audio. The file's first twelve bytes are already read.
    pub(crate) fn open(mut file: File) -> io::Result<(Self, Header)> {
        let (mut format, mut long_length) = (Vec::new(), None);
        let stated = loop {
            let mut chunk = [0; 8];
            file.read_exact(&mut chunk)?;
            let length = field(&chunk, 4, 4);
            if chunk.starts_with(b"data") {
                break long_length.filter(|_| length == 0xFFFF_FFFF).unwrap_or(length);
            }
            let (mut body, mut start) = (file.by_ref().take(length + length % 2), Vec::new());
            body.by_ref().take(40).read_to_end(&mut start)?;
            io::copy(&mut body, &mut io::sink())?;
            match &chunk[..4] {
                b"fmt " => format = start,
                b"ds64" => long_length = Some(field(&start, 8, 8)),
                name if !name.iter().all(|byte| (b' '..=b'~').contains(byte)) => {
                    return Err(io::Error::other("the header is damaged"));
                }
                _ => {}
            }
        };
        let (channels, frame_bytes) = (field(&format, 2, 2), field(&format, 12, 2));
        let encoding = field(&format, if field(&format, 0, 2) == FORMAT_EXTENSIBLE { 24 } else { 0 }, 2);
        if channels == 0 || frame_bytes % channels != 0 {
            return Err(io::Error::other("the header is damaged: it gives no usable sample format"));
        }
        let convert = converter(encoding, frame_bytes / channels).ok_or_else(|| {
            io::Error::other(format!("WAV encoding {encoding:#x} is not supported; convert it to PCM or float"))
        })?;
        let length = data_length(&mut file, stated)?;
        let header = Header {
            rate_hz: field(&format, 4, 4) as u32,
            channels: channels as usize,
            frames: length.map(|length| length / frame_bytes),
        };
        let data = file.take(length.unwrap_or(u64::MAX));
        Ok((Self { data, frame_bytes: frame_bytes as usize, convert, bytes: Vec::new() }, header))
    }

    /// Replaces `samples` with the next block, and says whether there was one.
    pub(crate) fn decode(&mut self, samples: &mut Vec<f32>) -> io::Result<bool> {
        let block_bytes = BLOCK_FRAMES * self.frame_bytes;
        self.bytes.clear();
        self.bytes.reserve(block_bytes);
        let count = self.data.by_ref().take(block_bytes as u64).read_to_end(&mut self.bytes)?;
        samples.clear();
        (self.convert)(&self.bytes[..count - count % self.frame_bytes], samples);
        Ok(!samples.is_empty())
    }
}
