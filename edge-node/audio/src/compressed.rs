//! FLAC, Ogg Vorbis and MP3, through symphonia.

use std::fs::File;
use std::io::{self, Seek};

use symphonia::core::codecs::audio::well_known::{CODEC_ID_MP3, CODEC_ID_VORBIS};
use symphonia::core::codecs::audio::{AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::{FormatOptions, FormatReader, TrackType};
use symphonia::core::io::{MediaSourceStream, MediaSourceStreamOptions};
use symphonia::core::meta::MetadataOptions;

use crate::Header;

/// How AIFF, CAF, AU, Wave64, big-endian WAV and other RIFF files start. A search of their audio may find what passes for MP3.
const FOREIGN: [&[u8]; 6] = [b"FORM", b"caff", b".snd", b"riff", b"RIFX", b"RIFF"];

pub(crate) struct Compressed {
    container: Box<dyn FormatReader>,
    decoder: Box<dyn AudioDecoder>,
    track: u32,
    channels: usize,
    /// For each channel of the file, where the decoder puts it. Empty if it stays in place.
    decoded_places: &'static [usize],
    /// Where the next packet must start, or else audio was lost and every later time would be wrong.
    next_start: Option<i64>,
}

/// Symphonia sorts Vorbis channels as loudspeakers. Microphones must keep the order of the file.
fn vorbis_places(channels: usize) -> &'static [usize] {
    match channels {
        3 => &[0, 2, 1],
        5 => &[0, 2, 1, 3, 4],
        6 => &[0, 2, 1, 4, 5, 3],
        7 => &[0, 2, 1, 5, 6, 4, 3],
        8 => &[0, 2, 1, 6, 7, 4, 5, 3],
        _ => &[],
    }
}

/// Whether FFmpeg wrote it. It moves channels to the loudspeaker order that symphonia undoes.
fn is_from_ffmpeg(container: &mut dyn FormatReader) -> bool {
    container.metadata().current().is_some_and(|revision| {
        let per_track = revision.per_track.iter().flat_map(|track| &track.metadata.tags);
        revision
            .media
            .tags
            .iter()
            .chain(per_track)
            .any(|tag| tag.raw.key.eq_ignore_ascii_case("encoder") && tag.raw.value.to_string().starts_with("Lav"))
    })
}

fn io_error(error: Error) -> io::Error {
    match error {
        Error::IoError(error) => error,
        error => io::Error::other(error),
    }
}

impl Compressed {
    /// `magic` is how the file starts.
    pub(crate) fn open(mut file: File, magic: &[u8]) -> io::Result<(Self, Header)> {
        let unknown = || io::Error::other("this is not WAV, FLAC, Ogg Vorbis or MP3 audio, or its header is damaged");
        if FOREIGN.iter().any(|start| magic.starts_with(start)) {
            return Err(unknown());
        }
        file.rewind().map_err(|_| io::Error::other("a pipe must carry WAV audio"))?;
        let stream = MediaSourceStream::new(Box::new(file), MediaSourceStreamOptions::default());
        let mut container = symphonia::default::get_probe()
            .probe(&Hint::new(), stream, FormatOptions::default(), MetadataOptions::default())
            .map_err(|error| if let Error::IoError(error) = error { error } else { unknown() })?;
        let from_ffmpeg = is_from_ffmpeg(container.as_mut());
        let track = container.default_track(TrackType::Audio).ok_or_else(unknown)?;
        let codec = track.codec_params.as_ref().and_then(|codec| codec.audio()).ok_or_else(unknown)?;
        let decoder = symphonia::default::get_codecs()
            .make_audio_decoder(codec, &AudioDecoderOptions::default())
            .map_err(|_| unknown())?;
        let channels = codec.channels.as_ref().map_or(0, |channels| channels.count());
        // An MP3 file states its length only in the encoder's tag, which also gives the delay.
        let frames = track.num_frames.filter(|_| codec.codec != CODEC_ID_MP3 || track.delay.is_some());
        let header = Header { rate_hz: codec.sample_rate.unwrap_or(0), channels, frames, most_frames: frames };
        let decoded_places = if codec.codec == CODEC_ID_VORBIS && !from_ffmpeg { vorbis_places(channels) } else { &[] };
        Ok((Self { track: track.id, container, decoder, channels, decoded_places, next_start: None }, header))
    }

    /// Replaces `samples` with the next block, and says whether there was one.
    pub(crate) fn decode(&mut self, samples: &mut Vec<f32>) -> io::Result<bool> {
        while let Some(packet) = self.container.next_packet().map_err(io_error)? {
            if packet.track_id != self.track {
                continue;
            }
            let (start, frames) = (packet.pts.get(), packet.block_dur().get() as i64);
            if self.next_start.replace(start + frames).is_some_and(|expected| start > expected) {
                return Err(io::Error::other("part of the audio is missing"));
            }
            let block = self.decoder.decode(&packet).map_err(io_error)?;
            if block.spec().channels().count() != self.channels {
                return Err(io::Error::other("the number of channels changes"));
            }
            block.copy_to_vec_interleaved(samples);
            if !self.decoded_places.is_empty() {
                for frame in samples.chunks_exact_mut(self.channels) {
                    let decoded: [f32; 8] = std::array::from_fn(|place| frame.get(place).copied().unwrap_or(0.0));
                    frame.iter_mut().zip(self.decoded_places).for_each(|(sample, &place)| *sample = decoded[place]);
                }
            }
            if !samples.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
