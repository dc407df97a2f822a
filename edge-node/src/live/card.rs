//! Finds and opens a sound card.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use cpal::traits::{DeviceTrait, HostTrait, StreamTrait};
use cpal::{BufferSize, Device, ErrorKind, FromSample, SampleFormat, SizedSample, Stream, StreamConfig};
use cpal::{SupportedBufferSize, SupportedStreamConfigRange};
use tyto_common::array::Array;
use tyto_common::time::Time;
use tyto_dsp::Format;

use super::clock::steady_now;
use super::run::DeviceArgs;
use super::sample_clock::age_of_block;
use crate::presets::Board;

/// The best first.
const FORMATS: [SampleFormat; 4] = [SampleFormat::I32, SampleFormat::I24, SampleFormat::F32, SampleFormat::I16];
/// Enough for directions and labels, and the cheapest to process. Else the next higher rate is taken.
const USUAL_RATE_HZ: u32 = 16_000;
/// A block is this share of a second. The card's own buffer holds two, which a busy machine must not overrun.
const BLOCKS_PER_SECOND: u32 = 40;
/// Ten seconds of blocks may wait for the pipeline.
const WAITING_BLOCKS: usize = 400;
/// A card that gives nothing, or no signal, for this long is opened again.
pub(super) const STALLED: Duration = Duration::from_secs(3);
const NO_CARD_HINT: &str = "Check its cable; a HAT's driver must be built again after an update of the kernel";

pub(super) enum Message {
    /// Interleaved frames, with the time read for the first. `follows` is false if audio was lost before them.
    Block {
        samples: Vec<f32>,
        read: Time,
        follows: bool,
    },
    /// The card's own buffer has overrun.
    Overrun,
    Fault(String),
}

/// A card that is capturing, until this is dropped.
pub(super) struct Card {
    pub(super) format: Format,
    /// As in "6 channels of i16 at 16000 Hz from hw:CARD=Array,DEV=0".
    pub(super) title: String,
    messages: Receiver<Message>,
    _stream: Stream,
}

impl Card {
    /// The error begins with "no card" or "wrong firmware", where it is one of those.
    pub(super) fn open(args: &DeviceArgs, array: Option<&Array>) -> anyhow::Result<Self> {
        let mut first_error = None;
        for device in candidates(args.device.as_deref(), array.is_some())? {
            match open(device, args, array) {
                Ok(card) => return Ok(card),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error.unwrap_or_else(|| anyhow!("no card: there is no input device. {NO_CARD_HINT}")))
    }

    pub(super) fn next(&self) -> Message {
        self.messages.recv_timeout(STALLED).unwrap_or_else(|_| Message::Fault("the card gives nothing".into()))
    }
}

fn id_of(device: &Device) -> String {
    device.id().map(|id| id.id().to_owned()).unwrap_or_default()
}

/// A card as it is, with no conversion.
fn is_direct(device: &Device) -> bool {
    id_of(device).starts_with("hw")
}

/// Whether it names a card by the number that the card happened to get at boot.
pub(super) fn is_numbered(name: &str) -> bool {
    let card = name.split_once("hw:").map_or("", |(_, rest)| rest.trim_start_matches("CARD="));
    card.split(',').next().is_some_and(|card| card.parse::<u32>().is_ok())
}

/// The driver's own words for a card, which name a USB card's port.
#[cfg(target_os = "linux")]
fn place_of(id: &str) -> Option<String> {
    let card = std::ffi::CString::new(id.strip_prefix("hw:CARD=")?.split(',').next()?).ok()?;
    alsa::Card::from_str(&card).and_then(|card| card.get_longname()).ok()
}

#[cfg(not(target_os = "linux"))]
fn place_of(_: &str) -> Option<String> {
    None
}

/// Each input device with its id and description.
pub(super) fn devices() -> anyhow::Result<Vec<(Device, String)>> {
    // ALSA would print its own complaints at every try. Each call drops those that were kept from the last.
    #[cfg(target_os = "linux")]
    let _ = alsa::Output::local_error_handler();
    let titled = |device: Device| {
        let id = id_of(&device);
        let title = format!("{id} ({})", place_of(&id).unwrap_or_else(|| device.to_string().replace('\n', ", ")));
        (device, title)
    };
    Ok(cpal::default_host().input_devices()?.map(titled).collect())
}

fn by_id(id: &str) -> Option<Device> {
    let host = cpal::default_host();
    let whole = id.parse().ok().and_then(|id| host.device_by_id(&id));
    whole.or_else(|| host.device_by_id(&cpal::DeviceId::new(host.id(), id)))
}

/// The device of this id, or else the one with this in its id or description; of a card's many names, the direct one.
/// With no name: every card, after the system's default. That makes up channels, so an array gets it only for want of cards.
fn candidates(name: Option<&str>, is_array: bool) -> anyhow::Result<Vec<Device>> {
    let devices = devices()?;
    let Some(name) = name else {
        let cards = Vec::from_iter(devices.into_iter().map(|(device, _)| device).filter(is_direct));
        let usable = |device: &Device| device.supported_input_configs().is_ok();
        let default = cpal::default_host().default_input_device().filter(|_| !is_array || cards.is_empty());
        return Ok(default.filter(usable).into_iter().chain(cards).collect());
    };
    let wanted = name.to_lowercase();
    let partial = devices.iter().filter(|(_, title)| title.to_lowercase().contains(&wanted));
    let partial = partial.map(|(device, _)| device).min_by_key(|device| !is_direct(device)).cloned();
    let titles = || Vec::from_iter(devices.iter().map(|(_, title)| &**title)).join(", ");
    let missing = || format!("no card: no input device is named '{name}'; there are [{}]. {NO_CARD_HINT}", titles());
    Ok(vec![by_id(name).or(partial).with_context(missing)?])
}

/// cpal reads no packed 24-bit samples, so ALSA's plug unpacks them. It would as gladly make up channels and rates, so
/// only the card's own are offered.
#[cfg(target_os = "linux")]
fn unpacked(device: &Device) -> Option<(Device, Vec<SupportedStreamConfigRange>)> {
    let id = id_of(device);
    let plug = by_id(&format!("plug{id}")).filter(|_| is_direct(device))?;
    let mut offers = Vec::from_iter(plug.supported_input_configs().ok()?);
    let card = alsa::PCM::new(&id, alsa::Direction::Capture, true).ok()?;
    let own = alsa::pcm::HwParams::any(&card).ok()?;
    let usual_hz = [USUAL_RATE_HZ, 32_000, 44_100, 48_000, 96_000, own.get_rate_min().ok()?];
    let rates_hz = Vec::from_iter(usual_hz.into_iter().filter(|&rate_hz| own.test_rate(rate_hz).is_ok()));
    offers.retain(|offer| own.test_channels(offer.channels().into()).is_ok());
    let at = |offer: &SupportedStreamConfigRange, rate_hz| {
        SupportedStreamConfigRange::new(offer.channels(), rate_hz, rate_hz, *offer.buffer_size(), offer.sample_format())
    };
    Some((plug, offers.iter().flat_map(|offer| rates_hz.iter().map(move |&rate_hz| at(offer, rate_hz))).collect()))
}

#[cfg(not(target_os = "linux"))]
fn unpacked(_: &Device) -> Option<(Device, Vec<SupportedStreamConfigRange>)> {
    None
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

fn open(device: Device, args: &DeviceArgs, array: Option<&Array>) -> anyhow::Result<Card> {
    let board = array.and_then(Board::of);
    let needed = board.map_or(array.map_or(1, Array::channels_needed), |board| board.channels);
    let offers = match device.supported_input_configs() {
        Err(error) if error.kind() == ErrorKind::DeviceBusy => {
            bail!("{} is in use by another program, such as a running node", id_of(&device))
        }
        offers => Vec::from_iter(offers.with_context(|| id_of(&device))?),
    };
    let is_readable = offers.iter().any(|offer| FORMATS.contains(&offer.sample_format()));
    let (device, offers) = (!is_readable).then(|| unpacked(&device)).flatten().unwrap_or((device, offers));
    let id = id_of(&device);
    let Some((config, sample_format)) = choose(&offers, args, needed) else {
        let offered = describe(&offers);
        if !offers.is_empty() && offers.iter().all(|offer| usize::from(offer.channels()) < needed) {
            let note = board.map(|board| format!(". For a {}, {}", board.product, board.note)).unwrap_or_default();
            bail!("wrong firmware or card: {id} offers {offered}, and the array needs {needed} channels{note}");
        }
        bail!("{id} offers {offered}, which does not fit the options");
    };
    let (sender, messages) = mpsc::sync_channel(WAITING_BLOCKS);
    let stream = match sample_format {
        SampleFormat::I32 => build::<i32>(&device, config, sender),
        SampleFormat::I24 => build::<cpal::I24>(&device, config, sender),
        SampleFormat::F32 => build::<f32>(&device, config, sender),
        _ => build::<i16>(&device, config, sender),
    };
    let _stream = stream.and_then(|stream| stream.play().map(|()| stream)).map_err(|error| anyhow!("{id}: {error}"))?;
    let title = format!("{} channels of {sample_format} at {} Hz from {id}", config.channels, config.sample_rate);
    Ok(Card {
        format: Format { rate_hz: config.sample_rate, channels: config.channels.into() },
        title,
        messages,
        _stream,
    })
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
        let stated = stamps.callback.saturating_duration_since(stamps.capture);
        let read = steady_now() - age_of_block(stated, block.len() / usize::from(config.channels), config.sample_rate);
        let samples = block.iter().map(|&sample| sample.to_sample()).collect();
        follows = sender.try_send(Message::Block { samples, read, follows }).is_ok();
    };
    let on_error = move |error: cpal::Error| {
        let is_overrun = error.kind() == ErrorKind::Xrun;
        let _ = faults.try_send(if is_overrun { Message::Overrun } else { Message::Fault(error.to_string()) });
    };
    device.build_input_stream(config, on_block, on_error, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cards_number_is_told_from_its_name() {
        assert!(["hw:1,0", "plughw:CARD=2,DEV=0", "hw:3"].into_iter().all(is_numbered));
        assert!(!["hw:CARD=ArrayUAC10,DEV=0", "respeaker", "usb-1.2"].into_iter().any(is_numbered));
    }
}
