//! Audio from a sound card.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use cpal::traits::{DeviceTrait, HostTrait, StreamTrait};
use cpal::{BufferSize, Device, ErrorKind, FromSample, SampleFormat, SizedSample, Stream, StreamConfig};
use cpal::{SupportedBufferSize, SupportedStreamConfigRange};
use tyto_common::array::Array;
use tyto_common::program::now;
use tyto_common::time::Time;
use tyto_dsp::Format;

use super::Node;
use super::run::DeviceArgs;
use super::sample_clock::SampleClock;
use crate::presets::Board;

/// The best first.
const FORMATS: [SampleFormat; 4] = [SampleFormat::I32, SampleFormat::I24, SampleFormat::F32, SampleFormat::I16];
/// Enough for directions and labels, and the cheapest to process. Else the next higher rate is taken.
const USUAL_RATE_HZ: u32 = 16_000;
/// A block is this share of a second. The card's own buffer holds two, which a busy machine must not overrun.
const BLOCKS_PER_SECOND: u32 = 40;
/// Ten seconds of blocks may wait for the pipeline.
const WAITING_BLOCKS: usize = 400;
/// A device that gives nothing for this long is opened again.
const STALLED: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(1);

enum Message {
    /// Interleaved frames, with the time read for the first. `follows` is false if audio was lost before them.
    Block {
        samples: Vec<f32>,
        read: Time,
        follows: bool,
    },
    Fault(cpal::Error),
}

/// Listens for ever: a device that is missing or lost is waited for. Fails only if the audio does not fit the array.
pub(super) fn run(node: &Node, args: &DeviceArgs) -> anyhow::Result<()> {
    let channels = |array: &Array| Board::of(array).map_or(array.channels_needed(), |board| board.channels);
    let needed = node.hearing.array.as_ref().map_or(1, channels);
    let mut last_cause = String::new();
    loop {
        // ALSA would print its own complaints at every try. Each call drops those that were kept from the last.
        #[cfg(target_os = "linux")]
        let _ = alsa::Output::local_error_handler();
        let cause = match find(args.device.as_deref()).and_then(|device| open(&device, args, needed)) {
            Ok((_stream, format, messages)) => {
                last_cause.clear();
                listen(node, format, &messages)?
            }
            Err(error) => format!("{error:#}"),
        };
        if cause != last_cause {
            tracing::warn!("{}: no audio, and it is tried again: {cause}", node.name);
        }
        last_cause = cause;
        std::thread::sleep(RETRY_AFTER);
    }
}

/// Returns why the audio has ended.
fn listen(node: &Node, format: Format, messages: &Receiver<Message>) -> anyhow::Result<String> {
    let (mut listener, mut clock) = (node.listener(format, now())?, SampleClock::new(format.rate_hz));
    let mut emit = |report| node.uplink.send(&report);
    let cause = loop {
        let lost = match messages.recv_timeout(STALLED) {
            Ok(Message::Block { samples, read, follows }) => {
                if !follows {
                    clock.restart();
                }
                listener.resync(clock.time_of(read, (samples.len() / format.channels) as u64));
                node.uplink.measure(&samples, format);
                listener.push(&samples, &mut emit);
                !follows
            }
            Ok(Message::Fault(error)) if error.kind() == ErrorKind::Xrun => {
                clock.restart();
                true
            }
            Ok(Message::Fault(error)) => break error.to_string(),
            Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break "the device gives nothing".into(),
        };
        if lost {
            tracing::warn!("{}: some audio was lost, as the machine did not keep up", node.name);
        }
    };
    listener.finish(&mut emit);
    Ok(cause)
}

fn id_of(device: &Device) -> String {
    device.id().map(|id| id.id().to_owned()).unwrap_or_default()
}

/// By its id, or else by a part of its id or description. Of a card's many names, the direct one is taken.
fn find(name: Option<&str>) -> anyhow::Result<Device> {
    let host = cpal::default_host();
    let Some(name) = name else { return host.default_input_device().context("there is no default input device") };
    let devices: Vec<Device> = host.input_devices()?.collect();
    let titles: Vec<_> = devices.iter().map(|device| format!("{} ({device})", id_of(device))).collect();
    let exact = name.parse().ok().and_then(|id| host.device_by_id(&id));
    let exact = exact.or_else(|| host.device_by_id(&cpal::DeviceId::new(host.id(), name)));
    let wanted = name.to_lowercase();
    let partial = devices.into_iter().zip(&titles).filter(|(_, title)| title.to_lowercase().contains(&wanted));
    let partial = partial.min_by_key(|(_, title)| !title.starts_with("hw:")).map(|(device, _)| device);
    exact.or(partial).with_context(|| format!("no input device is named '{name}'; there are [{}]", titles.join(", ")))
}

/// The fewest channels that hold the array, then the rate nearest above the usual one, then the best format.
fn choose(
    offers: &[SupportedStreamConfigRange],
    args: &DeviceArgs,
    needed: usize,
) -> Option<(StreamConfig, SampleFormat)> {
    let fitting = offers.iter().filter_map(|offer| {
        let (format, channels) = (offer.sample_format(), offer.channels());
        let rank = FORMATS.iter().position(|&known| known == format)?;
        let rate_hz = args.rate.unwrap_or(USUAL_RATE_HZ.clamp(offer.min_sample_rate(), offer.max_sample_rate()));
        let fits = offer.contains_rate(rate_hz)
            && args.channels.map_or(usize::from(channels) >= needed, |asked| asked == channels)
            && args.sample_format.as_ref().is_none_or(|asked| *asked == format.to_string());
        let buffer_size = match *offer.buffer_size() {
            SupportedBufferSize::Range { min, max } => {
                BufferSize::Fixed((rate_hz / BLOCKS_PER_SECOND).min(max).max(min))
            }
            SupportedBufferSize::Unknown => BufferSize::Default,
        };
        let order = (channels, rate_hz < USUAL_RATE_HZ, rate_hz.abs_diff(USUAL_RATE_HZ), rank);
        fits.then_some((order, (StreamConfig { channels, sample_rate: rate_hz, buffer_size }, format)))
    });
    fitting.min_by_key(|(order, _)| *order).map(|(_, choice)| choice)
}

fn describe(offers: &[SupportedStreamConfigRange]) -> String {
    let span = |least: fn(&SupportedStreamConfigRange) -> u32, most: fn(&SupportedStreamConfigRange) -> u32| {
        let (least, most) = (offers.iter().map(least).min().unwrap_or(0), offers.iter().map(most).max().unwrap_or(0));
        if least == most { least.to_string() } else { format!("{least} to {most}") }
    };
    let formats = std::collections::BTreeSet::from_iter(offers.iter().map(|offer| offer.sample_format().to_string()));
    format!(
        "{} channels at {} Hz as [{}]",
        span(|offer| offer.channels().into(), |offer| offer.channels().into()),
        span(|offer| offer.min_sample_rate(), |offer| offer.max_sample_rate()),
        Vec::from_iter(formats).join(", ")
    )
}

fn open(device: &Device, args: &DeviceArgs, needed: usize) -> anyhow::Result<(Stream, Format, Receiver<Message>)> {
    let id = id_of(device);
    let offers: Vec<_> = device.supported_input_configs().with_context(|| id.clone())?.collect();
    let Some((config, sample_format)) = choose(&offers, args, needed) else {
        bail!(
            "{id} offers {}, which does not fit the options and an array of {needed} channels. Too few channels \
             often mean the wrong firmware; for packed 24-bit samples, name the card's plughw: device",
            describe(&offers)
        );
    };
    let (sender, messages) = mpsc::sync_channel(WAITING_BLOCKS);
    let stream = match sample_format {
        SampleFormat::I32 => build::<i32>(device, config, sender),
        SampleFormat::I24 => build::<cpal::I24>(device, config, sender),
        SampleFormat::F32 => build::<f32>(device, config, sender),
        _ => build::<i16>(device, config, sender),
    };
    let stream = stream.and_then(|stream| stream.play().map(|()| stream)).map_err(|error| anyhow!("{id}: {error}"))?;
    tracing::info!("capturing {} channels of {sample_format} at {} Hz from {id}", config.channels, config.sample_rate);
    Ok((stream, Format { rate_hz: config.sample_rate, channels: config.channels.into() }, messages))
}

fn build<T>(device: &Device, config: StreamConfig, sender: SyncSender<Message>) -> Result<Stream, cpal::Error>
where
    T: SizedSample,
    f32: FromSample<T>,
{
    let (faults, mut follows) = (sender.clone(), true);
    let on_block = move |block: &[T], info: &cpal::InputCallbackInfo| {
        // The stream's own clock is not UTC, but it tells how long ago the first frame was captured.
        let stamps = info.timestamp();
        let read = now() - stamps.callback.saturating_duration_since(stamps.capture);
        let samples = block.iter().map(|&sample| sample.to_sample()).collect();
        follows = sender.try_send(Message::Block { samples, read, follows }).is_ok();
    };
    device.build_input_stream(config, on_block, move |error| drop(faults.try_send(Message::Fault(error))), None)
}
