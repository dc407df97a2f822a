use std::io::Cursor;

use hound::{SampleFormat, WavSpec, WavWriter};
use proptest::prelude::*;

use super::*;

const FRAMES: usize = 3000;

fn signal(channels: usize) -> Vec<f32> {
    (0..FRAMES * channels).map(|index| (index as f32 * 0.37).sin() * 0.9).collect()
}

fn wav(channels: u16, bits_per_sample: u16, sample_format: SampleFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    let mut writer =
        WavWriter::new(&mut bytes, WavSpec { channels, sample_rate: 16_000, bits_per_sample, sample_format }).unwrap();
    for sample in signal(channels.into()) {
        match sample_format {
            SampleFormat::Float => writer.write_sample(sample),
            SampleFormat::Int => {
                writer.write_sample((f64::from(sample) * 2f64.powi(i32::from(bits_per_sample) - 1)) as i32)
            }
        }
        .unwrap();
    }
    writer.finalize().unwrap();
    bytes.into_inner()
}

fn read(bytes: &[u8]) -> Result<Vec<f32>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    AudioFile::open(file.path()).and_then(|mut audio| audio.read_to_end()).map_err(|error| error.cause)
}

/// Stereo 16-bit audio, whose header of 44 bytes ends with the given length.
fn with_stated_length(length: u32) -> Vec<u8> {
    let mut bytes = wav(2, 16, SampleFormat::Int);
    bytes[40..44].copy_from_slice(&length.to_le_bytes());
    bytes
}

#[test]
fn every_sample_format_gives_the_signal() {
    let integers = [8, 16, 24, 32].map(|bits| (bits, SampleFormat::Int));
    for (bits, format) in integers.into_iter().chain([(32, SampleFormat::Float)]) {
        for channels in [1, 6, 64] {
            let (samples, expected) = (read(&wav(channels, bits, format)).unwrap(), signal(channels.into()));
            let step = 2f32.powi(1 - i32::from(bits.min(24)));
            assert_eq!(samples.len(), expected.len());
            assert!(samples.iter().zip(expected).all(|(a, b)| (a - b).abs() <= step), "{bits} bits");
        }
    }
}

#[test]
fn an_unfinished_header_loses_no_audio() {
    let whole = read(&wav(2, 16, SampleFormat::Int));
    for length in [0, 4000, 0x7FFF_F000, 0x8000_0000, 0xFFFF_FFFF] {
        assert_eq!(read(&with_stated_length(length)), whole, "{length:#x}");
    }
}

#[test]
fn metadata_is_not_taken_for_audio() {
    let plain = wav(2, 16, SampleFormat::Int);
    let tagged = [&plain[..36], b"bext\x03\0\0\0abc\0", &plain[36..], b"LIST\x04\0\0\0INFO(c) \x04\0\0\0none"].concat();
    assert_eq!(read(&tagged), read(&plain));

    let unknown = with_stated_length(0xFFFF_FFFF);
    let lengths = [0, FRAMES as u64 * 4].map(u64::to_le_bytes).concat();
    let rf64 = [b"RF64", &unknown[4..12], b"ds64\x10\0\0\0", &lengths, &unknown[12..], b"iXML\x04\0\0\0<a/>"].concat();
    assert_eq!(read(&rf64), read(&plain));
}

#[test]
fn odd_and_cut_metadata_is_not_taken_for_audio() {
    let plain = wav(2, 16, SampleFormat::Int);
    let tagged = [&plain[..36], b"bext\x03\0\0\0abc", &plain[36..], b"LIST\0\x01\0\0INFO and then no more"].concat();
    assert_eq!(read(&tagged), read(&plain));
}

#[test]
fn joined_files_are_one_recording() {
    let plain = wav(2, 16, SampleFormat::Int);
    let joined = [&plain[..], b"LIST\x03\0\0\0abc\0", &plain, &with_stated_length(0)].concat();
    assert_eq!(read(&joined), Ok(read(&plain).unwrap().repeat(3)));
    let error = read(&[plain, wav(1, 16, SampleFormat::Int)].concat()).unwrap_err();
    assert!(error.contains("after 0.19 s: a recording in another format follows"), "{error}");
}

#[test]
fn twenty_four_bits_may_lie_at_either_end_of_four_bytes() {
    let expected = read(&wav(2, 24, SampleFormat::Int)).unwrap();
    let mut header = with_stated_length(0)[..44].to_vec();
    (header[32], header[34]) = (8, 24);
    for (shift, mask) in [(0, -1), (0, 0xFF_FFFF), (8, -1)] {
        let bytes = expected.iter().flat_map(|sample| (((sample * 8_388_608.0) as i32) << shift & mask).to_le_bytes());
        assert_eq!(read(&Vec::from_iter(header.iter().copied().chain(bytes))).as_ref(), Ok(&expected));
    }
}

/// The file is sparse, so it takes no room.
#[cfg(target_os = "linux")]
#[test]
fn a_length_that_wrapped_at_4_gib_is_read_to_its_end_and_no_further() {
    use std::os::unix::fs::FileExt;

    let (plain, file) = (wav(4, 32, SampleFormat::Int), tempfile::NamedTempFile::new().unwrap());
    let (header, data) = plain.split_at(plain.len() - FRAMES * 16);
    file.as_file().write_all_at(header, 0).unwrap();
    let end = [data, b"LIST\x0c\0\0\0INFOmetadata"].concat();
    file.as_file().write_all_at(&end, header.len() as u64 + (1 << 32)).unwrap();
    let (mut audio, mut count, mut last) = (AudioFile::open(file.path()).unwrap(), 0, None);
    while let Some(block) = audio.next_block().unwrap() {
        (count, last) = (count + block.len(), block.last().copied());
    }
    assert_eq!((count, last), ((1 << 30) + 4 * FRAMES, read(&plain).unwrap().pop()));
}

#[cfg(unix)]
#[test]
fn a_pipe_is_read_past_a_stale_header() {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let ((reader, mut writer), stale) = (io::pipe().unwrap(), with_stated_length(4002));
    writer.write_all(&stale).unwrap();
    let mut audio = AudioFile::open(Path::new(&format!("/dev/fd/{}", reader.as_raw_fd()))).unwrap();
    drop(writer);
    assert_eq!(audio.read_to_end().unwrap(), read(&wav(2, 16, SampleFormat::Int)).unwrap());
}

#[test]
fn faults_are_named() {
    let whole = wav(2, 16, SampleFormat::Int);
    let changed = |place: usize, bytes: &[u8]| [&whole[..place], bytes, &whole[place + bytes.len()..]].concat();
    let floats = [&wav(2, 32, SampleFormat::Float)[..68], &3e8f32.to_le_bytes().repeat(2 * FRAMES)].concat();
    let wide = wav(300, 8, SampleFormat::Int);
    for (bytes, expected) in [
        (&changed(32, &[2])[..], "no usable sample format"),
        (&changed(16, &[0xF0; 4]), "the header is damaged"),
        (&changed(0, b"FORM"), "not WAV, FLAC, Ogg Vorbis or MP3"),
        (&floats, "beyond 100000, where full scale is 1"),
        (&wide, "300 channels, and the limit is 256"),
        (&whole[..6445], "cut off: it holds 0.10 s of the 0.19 s"),
        (&whole[..30], "cut off within its header"),
        (&with_stated_length(0)[..44], "holds no audio"),
        (b"", "the file is empty"),
        (b"time_s,node\n1,a\n", "not WAV, FLAC, Ogg Vorbis or MP3"),
    ] {
        let error = read(bytes).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

proptest! {
    #[test]
    fn a_damaged_header_gives_finite_samples_or_an_error(place in 0..68usize, byte: u8) {
        let mut bytes = wav(3, 32, SampleFormat::Float);
        bytes[place] = byte;
        prop_assert!(read(&bytes).unwrap_or_default().iter().all(|sample| sample.is_finite()));
    }
}
