//! Reads WAV, FLAC, Ogg Vorbis and MP3 recordings in flat memory, writes WAV and FLAC, and resamples.

mod compressed;
mod resample;
mod wav;
mod writer;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use compressed::Compressed;
use tyto_common::array::MAX_CHANNELS;
use wav::Wav;

pub use resample::{RateError, Resampler};
pub use writer::{AudioWriter, Encoding};

const EXTENSIONS: [&str; 7] = ["wav", "wave", "rf64", "flac", "ogg", "oga", "mp3"];

/// Whether a file in a folder is named as a recording that can be read.
pub fn has_audio_extension(path: &Path) -> bool {
    path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

/// What is wrong with a recording.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct AudioError {
    /// The file as the user named it.
    pub path: PathBuf,
    /// In plain words.
    pub cause: String,
}

/// What a file says of itself.
#[derive(Clone, Copy)]
struct Header {
    rate_hz: u32,
    channels: usize,
    /// The length that it promises.
    frames: Option<u64>,
    /// What it cannot be longer than, however wrong that is.
    most_frames: Option<u64>,
}

enum Decoder {
    Wav(Wav),
    Compressed(Compressed),
}

/// A recording being read from start to end.
pub struct AudioFile {
    path: PathBuf,
    header: Header,
    decoder: Decoder,
    samples: Vec<f32>,
    frames_read: u64,
}

fn open_decoder(path: &Path) -> io::Result<(Decoder, Header)> {
    let mut file = File::open(path)?;
    let mut magic = Vec::new();
    file.by_ref().take(wav::MAGIC_BYTES as u64).read_to_end(&mut magic)?;
    let (decoder, header) = match &magic[..] {
        [] => return Err(io::Error::other("the file is empty")),
        magic if magic.len() < wav::MAGIC_BYTES => return Err(io::ErrorKind::UnexpectedEof.into()),
        magic if wav::is_wav(magic) => Wav::open(file).map(|(wav, header)| (Decoder::Wav(wav), header))?,
        magic => Compressed::open(file, magic).map(|(decoder, header)| (Decoder::Compressed(decoder), header))?,
    };
    let Header { channels, rate_hz, .. } = header;
    if channels > MAX_CHANNELS {
        return Err(io::Error::other(format!("it has {channels} channels, and the limit is {MAX_CHANNELS}")));
    }
    if rate_hz == 0 || channels == 0 {
        return Err(io::Error::other(format!("the header is damaged: it gives {channels} channels at {rate_hz} Hz")));
    }
    Ok((decoder, header))
}

impl AudioFile {
    /// Opens a recording. Its kind is told from its content, not its name. A pipe must carry WAV.
    pub fn open(path: &Path) -> Result<Self, AudioError> {
        let (decoder, header) = open_decoder(path).map_err(|error| {
            let cut_off = error.kind() == io::ErrorKind::UnexpectedEof;
            let cause = if cut_off { "the file is cut off within its header".into() } else { error.to_string() };
            AudioError { path: path.into(), cause }
        })?;
        Ok(Self { path: path.into(), header, decoder, samples: Vec::new(), frames_read: 0 })
    }

    /// Frames per second.
    pub fn rate_hz(&self) -> u32 {
        self.header.rate_hz
    }

    /// Samples per frame.
    pub fn channels(&self) -> usize {
        self.header.channels
    }

    /// What the recording lasts at most, if that can be told without reading it.
    pub fn longest_s(&self) -> Option<f64> {
        self.header.most_frames.map(|frames| frames as f64 / f64::from(self.header.rate_hz))
    }

    /// How many of the samples read so far were NaN or infinite. They are given as zeros.
    pub fn non_numbers(&self) -> u64 {
        if let Decoder::Wav(wav) = &self.decoder { wav.non_numbers } else { 0 }
    }

    /// The next few thousand interleaved frames, with full scale at ±1, or `None` at the end.
    ///
    /// A file that is cut off or damaged gives all that comes before the fault, and then an error.
    pub fn next_block(&mut self) -> Result<Option<&[f32]>, AudioError> {
        let decoded = match &mut self.decoder {
            Decoder::Wav(wav) => wav.decode(&mut self.samples),
            Decoder::Compressed(compressed) => compressed.decode(&mut self.samples),
        };
        let seconds = |frames| frames as f64 / f64::from(self.header.rate_hz);
        let read_s = seconds(self.frames_read);
        let cause = match (decoded, self.header.frames) {
            (Ok(true), _) => {
                self.frames_read += (self.samples.len() / self.header.channels) as u64;
                return Ok(Some(&self.samples));
            }
            (Err(error), _) if error.kind() != io::ErrorKind::UnexpectedEof => {
                format!("the file is damaged after {read_s:.2} s: {error}")
            }
            (_, Some(frames)) if self.frames_read < frames => {
                format!("the file is cut off: it holds {read_s:.2} s of the {:.2} s in its header", seconds(frames))
            }
            (Err(_), _) => format!("the file is cut off after {read_s:.2} s"),
            _ if self.frames_read == 0 => "the file holds no audio".into(),
            _ => return Ok(None),
        };
        Err(AudioError { path: self.path.clone(), cause })
    }

    /// All the remaining interleaved frames. For clips, not for long recordings.
    pub fn read_to_end(&mut self) -> Result<Vec<f32>, AudioError> {
        let mut all = Vec::new();
        while let Some(block) = self.next_block()? {
            all.extend_from_slice(block);
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests;
