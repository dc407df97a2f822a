//! Writes WAV and FLAC. The crates for WAV stop at 4 GiB, which is four hours of a six-microphone array.

use std::io::{self, Seek, Write};

use flac_codec::encode::{FlacSampleWriter, Options};
use tyto_common::array::MAX_CHANNELS;

use crate::wav::{FORMAT_EXTENSIBLE, FORMAT_FLOAT, FORMAT_INTEGER};

const MAX_FLAC_CHANNELS: usize = 8;
/// What follows the format's number in the identifier of an extensible WAV's encoding.
const GUID_TAIL: [u8; 14] = [0, 0, 0, 0, 0x10, 0, 0x80, 0, 0, 0xAA, 0, 0x38, 0x9B, 0x71];

/// How samples are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// WAV with 24-bit integers. Samples beyond full scale clip.
    Wav24,
    /// WAV with 32-bit floats, which loses nothing.
    WavFloat,
    /// FLAC with 24-bit integers, for up to eight channels. Samples beyond full scale clip.
    Flac,
}

enum Sink<W: Write + Seek> {
    Wav { output: W, shape: WavShape, data_bytes: u64 },
    Flac(Box<FlacSampleWriter<W>>),
}

/// A recording being written. It is complete only after [`Self::finish`].
pub struct AudioWriter<W: Write + Seek>(Sink<W>);

#[derive(Clone, Copy)]
struct WavShape {
    rate_hz: u64,
    channels: u64,
    is_float: bool,
}

fn to_24_bits(sample: f32) -> i32 {
    const FULL_SCALE: f32 = 8_388_608.0;
    let scaled = (sample * FULL_SCALE).clamp(-FULL_SCALE, FULL_SCALE - 1.0);
    (f64::from(scaled) + 0.5f64.copysign(scaled.into())) as i32
}

/// Numbers of the given widths in bytes, little-endian.
fn fields(numbers: &[(u64, usize)]) -> Vec<u8> {
    numbers.iter().flat_map(|&(number, width)| number.to_le_bytes().into_iter().take(width)).collect()
}

impl WavShape {
    /// All that comes before the audio. It has one length for RIFF and RF64, so that either can replace the other.
    fn header(self, data_bytes: u64) -> Vec<u8> {
        let Self { rate_hz, channels, is_float } = self;
        let (encoding, bits) = if is_float { (FORMAT_FLOAT, 32) } else { (FORMAT_INTEGER, 24) };
        let (frame_bytes, is_extensible) = (channels * bits / 8, channels > 2);
        let tag = if is_extensible { FORMAT_EXTENSIBLE } else { encoding };
        let mut format =
            fields(&[(tag, 2), (channels, 2), (rate_hz, 4), (rate_hz * frame_bytes, 4), (frame_bytes, 2), (bits, 2)]);
        if is_extensible {
            format.extend(fields(&[(22, 2), (bits, 2), (0, 4), (encoding, 2)]).into_iter().chain(GUID_TAIL));
        } else if is_float {
            format.extend([0, 0]);
        }
        let riff_bytes = 56 + format.len() as u64 + data_bytes.next_multiple_of(2);
        let is_long = riff_bytes >= u32::MAX.into();
        let length = |bytes: u64| if is_long { u32::MAX } else { bytes as u32 }.to_le_bytes();
        let (kind, spare) = if is_long { (b"RF64", b"ds64") } else { (b"RIFF", b"JUNK") };
        let long_lengths = fields(&[(28, 4), (riff_bytes, 8), (data_bytes, 8), (data_bytes / frame_bytes, 8), (0, 4)]);
        let format_length = (format.len() as u32).to_le_bytes();
        let start: [&[u8]; 5] = [kind, &length(riff_bytes), b"WAVE", spare, &long_lengths];
        [start, [b"fmt ", &format_length, &format, b"data", &length(data_bytes)]].concat().concat()
    }
}

impl<W: Write + Seek> AudioWriter<W> {
    /// Starts a recording in an empty `output`. A WAV file that passes 4 GiB becomes RF64.
    pub fn new(mut output: W, encoding: Encoding, rate_hz: u32, channels: usize) -> io::Result<Self> {
        let (kind, most) = if encoding == Encoding::Flac { ("FLAC", MAX_FLAC_CHANNELS) } else { ("WAV", MAX_CHANNELS) };
        if !(1..=most).contains(&channels) {
            return Err(io::Error::other(format!("{kind} holds 1 to {most} channels, not {channels}")));
        }
        if encoding == Encoding::Flac {
            let flac = FlacSampleWriter::new(output, Options::fast(), rate_hz, 24, channels as u8, None);
            return Ok(Self(Sink::Flac(Box::new(flac.map_err(io::Error::other)?))));
        }
        let shape =
            WavShape { rate_hz: rate_hz.into(), channels: channels as u64, is_float: encoding == Encoding::WavFloat };
        output.write_all(&shape.header(0))?;
        Ok(Self(Sink::Wav { output, shape, data_bytes: 0 }))
    }

    /// Appends whole interleaved frames, with full scale at ±1.
    pub fn write(&mut self, samples: &[f32]) -> io::Result<()> {
        let integers = samples.iter().copied().map(to_24_bits);
        match &mut self.0 {
            Sink::Flac(flac) => flac.write(&integers.collect::<Vec<_>>()).map_err(io::Error::other),
            Sink::Wav { output, shape, data_bytes } => {
                let bytes = if shape.is_float {
                    samples.iter().map(|sample| sample.to_le_bytes()).collect::<Vec<_>>().into_flattened()
                } else {
                    integers.map(i32::to_le_bytes).map(|[a, b, c, _]| [a, b, c]).collect::<Vec<_>>().into_flattened()
                };
                *data_bytes += bytes.len() as u64;
                output.write_all(&bytes)
            }
        }
    }

    /// Writes the length into the header.
    pub fn finish(self) -> io::Result<()> {
        match self.0 {
            Sink::Flac(flac) => flac.finalize().map_err(io::Error::other),
            Sink::Wav { mut output, shape, data_bytes } => {
                output.write_all(&[0][..(data_bytes % 2) as usize])?;
                output.rewind()?;
                output.write_all(&shape.header(data_bytes))?;
                output.flush()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AudioFile;

    #[test]
    fn what_is_written_reads_back() {
        for encoding in [Encoding::Wav24, Encoding::WavFloat, Encoding::Flac] {
            for channels in [1, 2, 6] {
                let samples: Vec<f32> = (0..5001 * channels).map(|n| (n as f32 * 0.37).sin() * 1.2).collect();
                let file = tempfile::NamedTempFile::new().unwrap();
                let mut writer = AudioWriter::new(file.as_file(), encoding, 22_050, channels).unwrap();
                samples.chunks(700 * channels).for_each(|block| writer.write(block).unwrap());
                writer.finish().unwrap();
                let mut audio = AudioFile::open(file.path()).unwrap();
                assert_eq!((audio.rate_hz(), audio.channels(), audio.header.frames), (22_050, channels, Some(5001)));
                let limit = if encoding == Encoding::WavFloat { 2.0 } else { 1.0 };
                for (read, written) in audio.read_to_end().unwrap().iter().zip(&samples) {
                    assert!((read - written.clamp(-limit, limit)).abs() < 2e-7, "{encoding:?}: {read} for {written}");
                }
                if encoding != Encoding::Flac {
                    assert_eq!(hound::WavReader::open(file.path()).unwrap().duration(), 5001);
                }
            }
        }
    }

    #[test]
    fn a_long_recording_becomes_rf64() {
        let (shape, frames) = (WavShape { rate_hz: 48_000, channels: 6, is_float: true }, 200_000_000);
        assert_eq!(shape.header(frames * 24).len(), shape.header(0).len());
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, shape.header(frames * 24)).unwrap();
        assert_eq!(AudioFile::open(file.path()).unwrap().header.frames, Some(frames));
    }
}
