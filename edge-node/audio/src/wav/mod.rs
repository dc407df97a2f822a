//! WAV as recorders leave it. The crates for it refuse RF64, and lose the audio behind a header
//! that a power cut or a pipe left unfinished.
//!
//! Nothing here seeks, so a pipe is read just as a file is.

mod samples;

use std::fs::File;
use std::io::{self, Read};

use samples::SampleFormat;
pub(crate) use samples::{FORMAT_EXTENSIBLE, FORMAT_FLOAT, FORMAT_INTEGER};
use tyto_common::array::MAX_SAMPLE;

use crate::Header;

const BLOCK_FRAMES: usize = 2048;
/// `RIFF`, a length and `WAVE`.
pub(crate) const MAGIC_BYTES: usize = 12;
/// A chunk's name and length.
const TITLE_BYTES: usize = 8;
/// No chunk of metadata is longer.
const MAX_CHUNK_BYTES: u64 = 128 << 20;

pub(crate) struct Wav {
    /// The samples so far that were NaN or infinite.
    pub(crate) non_numbers: u64,
    input: Lookahead,
    format: SampleFormat,
    /// The length of the audio by the last header, and what is left of it.
    stated_bytes: u64,
    left_bytes: u64,
    /// Whether the file is cut off if it ends before that.
    is_promised: bool,
    /// Between blocks, a part of a frame.
    bytes: Vec<u8>,
}

/// A file whose next bytes can be looked at before they are read.
struct Lookahead {
    file: File,
    ahead: Vec<u8>,
}

impl Lookahead {
    /// Gives fewer than `count` only at the end.
    fn peek(&mut self, count: usize) -> io::Result<&[u8]> {
        self.file.by_ref().take(count.saturating_sub(self.ahead.len()) as u64).read_to_end(&mut self.ahead)?;
        Ok(&self.ahead)
    }

    /// Appends `count` bytes, or all that are left, and says how many.
    fn read(&mut self, count: u64, bytes: &mut Vec<u8>) -> io::Result<u64> {
        let known = count.min(self.ahead.len() as u64);
        bytes.extend(self.ahead.drain(..known as usize));
        Ok(known + self.file.by_ref().take(count - known).read_to_end(bytes)? as u64)
    }

    fn skip(&mut self, count: u64) -> io::Result<()> {
        let known = count.min(self.ahead.len() as u64);
        self.ahead.drain(..known as usize);
        io::copy(&mut self.file.by_ref().take(count - known), &mut io::sink()).map(drop)
    }
}

/// The little-endian number at `start`, or 0 past the end.
fn field(bytes: &[u8], start: usize, length: usize) -> u64 {
    bytes.iter().skip(start).take(length).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Whether a WAV file starts so.
pub(crate) fn is_wav(bytes: &[u8]) -> bool {
    matches!(bytes.get(..4), Some(b"RIFF" | b"RF64" | b"BW64")) && bytes.get(8..MAGIC_BYTES) == Some(b"WAVE")
}

/// Whether a chunk of metadata starts so. Audio all but never does.
fn is_metadata(bytes: &[u8]) -> bool {
    bytes.len() >= TITLE_BYTES
        && bytes[..4].iter().all(|byte| (b' '..=b'~').contains(byte))
        && field(bytes, 4, 4) <= MAX_CHUNK_BYTES
}

/// Whether a length of audio is what writers state while they do not know it: none, or just 2 or 4 GiB.
fn is_placeholder(length: u64) -> bool {
    matches!(length, 0 | 0x7FFF_0000..=0x8000_0000 | 0xFFFF_0000..=0xFFFF_FFFF)
}

/// Reads the chunks up to the audio, and gives its format and stated length.
fn read_header(input: &mut Lookahead) -> io::Result<(SampleFormat, u64)> {
    let (mut format, mut long_length) = (Vec::new(), None);
    loop {
        let mut title = Vec::new();
        if input.read(TITLE_BYTES as u64, &mut title)? < TITLE_BYTES as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (name, length) = (&title[..4], field(&title, 4, 4));
        if name == b"data" {
            return Ok((
                SampleFormat::parse(&format)?,
                long_length.filter(|_| length == 0xFFFF_FFFF).unwrap_or(length),
            ));
        }
        if !is_metadata(&title) {
            return Err(io::Error::other("the header is damaged"));
        }
        let mut start = Vec::new();
        let count = input.read(length.min(40), &mut start)?;
        input.skip(length - count)?;
        // Some writers forget the byte that makes a chunk's length even.
        if length % 2 == 1 && !matches!(input.peek(4)?.get(..4), Some(b"data" | b"fmt " | b"LIST")) {
            input.skip(1)?;
        }
        match name {
            b"fmt " => format = start,
            b"ds64" => long_length = Some(field(&start, 8, 8)),
            _ => {}
        }
    }
}

impl Wav {
    /// The file's first [`MAGIC_BYTES`] are already read.
    pub(crate) fn open(file: File) -> io::Result<(Self, Header)> {
        let metadata = file.metadata()?;
        let mut input = Lookahead { file, ahead: Vec::new() };
        let (format, stated_bytes) = read_header(&mut input)?;
        let (is_promised, frame_bytes) = (!is_placeholder(stated_bytes), format.frame_bytes as u64);
        let header = Header {
            rate_hz: format.rate_hz,
            channels: format.channels,
            frames: is_promised.then_some(stated_bytes / frame_bytes),
            most_frames: metadata.is_file().then_some(metadata.len() / frame_bytes),
        };
        Ok((
            Self {
                input,
                format,
                stated_bytes,
                left_bytes: stated_bytes,
                is_promised,
                bytes: Vec::new(),
                non_numbers: 0,
            },
            header,
        ))
    }

    /// Looks past the stated end of the audio, and says whether there is more.
    fn go_on(&mut self) -> io::Result<bool> {
        let (mut last_length, mut has_ended) = (self.stated_bytes, false);
        loop {
            let ahead = self.input.peek(MAGIC_BYTES + 1)?;
            let starts = || (0..=(last_length % 2) as usize).filter_map(|pad| Some((pad as u64, ahead.get(pad..)?)));
            if let Some((pad, _)) = starts().find(|(_, next)| is_wav(next)) {
                self.input.skip(pad + MAGIC_BYTES as u64)?;
                return self.join().map(|()| true);
            }
            let Some((pad, next)) = starts().find(|(_, next)| is_metadata(next)) else {
                let is_tag = starts().any(|(_, next)| next.starts_with(b"TAG") || next.starts_with(b"ID3"));
                // If audio follows, the header is stale, or its count wrapped at 4 GiB.
                let is_audio = !has_ended && !is_tag && ahead.len() >= TITLE_BYTES;
                (self.left_bytes, self.is_promised) = (if is_audio { 1 << 32 } else { 0 }, false);
                return Ok(is_audio);
            };
            (last_length, has_ended) = (field(next, 4, 4), true);
            self.input.skip(pad + TITLE_BYTES as u64 + last_length)?;
        }
    }

    /// Goes on after another header, as where files were joined.
    fn join(&mut self) -> io::Result<()> {
        let (format, length) = read_header(&mut self.input)?;
        if format != self.format {
            return Err(io::Error::other("a recording in another format follows"));
        }
        (self.stated_bytes, self.left_bytes, self.is_promised) = (length, length, !is_placeholder(length));
        self.bytes.clear();
        Ok(())
    }

    /// Replaces `samples` with the next block, and says whether there was one.
    pub(crate) fn decode(&mut self, samples: &mut Vec<f32>) -> io::Result<bool> {
        let frame_bytes = self.format.frame_bytes;
        while self.bytes.len() < frame_bytes {
            if self.left_bytes == 0 && !self.go_on()? {
                return Ok(false);
            }
            let wanted = (BLOCK_FRAMES * frame_bytes).min(self.left_bytes.try_into().unwrap_or(usize::MAX));
            self.bytes.reserve(wanted);
            let count = self.input.read(wanted as u64, &mut self.bytes)?;
            if count == 0 && wanted > 0 {
                return if self.is_promised { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(false) };
            }
            self.left_bytes -= count;
        }
        let whole = self.bytes.len() - self.bytes.len() % frame_bytes;
        samples.clear();
        self.format.convert(&self.bytes[..whole], samples);
        self.bytes.drain(..whole);
        if self.format.is_float() {
            self.non_numbers += samples.iter().filter(|sample| !sample.is_finite()).count() as u64;
            samples.iter_mut().for_each(|sample| *sample = if sample.is_finite() { *sample } else { 0.0 });
            if 2 * samples.iter().filter(|it| it.abs() > MAX_SAMPLE).count() > samples.len() {
                return Err(io::Error::other(format!("its samples are beyond {MAX_SAMPLE}, where full scale is 1")));
            }
        }
        Ok(true)
    }
}
