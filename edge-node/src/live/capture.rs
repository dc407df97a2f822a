//! Listens to a sound card for ever: one that is missing, lost or silent is waited for.

use std::time::Duration;

use tyto_common::array::Array;
use tyto_dsp::is_flat;

use super::Node;
use super::card::{Card, Message, STALLED, is_numbered};
use super::clock::steady_now;
use super::feed::Feed;
use super::run::DeviceArgs;
use super::sample_clock::SampleClock;
use super::state::Trouble;
use crate::listener::NO_SIGNAL;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Tells systemd, if that is there, that the node is at work. A node that hangs in a driver is then restarted.
fn report_alive() {
    #[cfg(target_os = "linux")]
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready, sd_notify::NotifyState::Watchdog]);
}

/// Fails only if the audio does not fit the array.
pub(super) fn run(node: &Node, args: &DeviceArgs) -> anyhow::Result<()> {
    if let Some(name) = args.device.as_deref().filter(|name| is_numbered(name)) {
        tracing::warn!("'{name}' may be another card after the next boot; `tyto-edge doctor` lists names that last");
    }
    loop {
        report_alive();
        let card = Card::open(args, node.hearing.array.as_ref());
        let cause = match &card {
            Ok(card) => listen(node, card)?,
            Err(error) => format!("{error:#}"),
        };
        node.uplink.shared.lock().set_trouble(Trouble::Card, Some(format!("it waits for audio: {cause}")));
        // Only now, since a driver that has stalled may hang here.
        drop(card);
        std::thread::sleep(RETRY_AFTER);
    }
}

/// Returns why the audio has ended. The node counts as listening only from the first sign of a signal.
fn listen(node: &Node, card: &Card) -> anyhow::Result<String> {
    let (format, array) = (card.format, node.hearing.array.clone().unwrap_or_else(Array::single));
    let (mut feed, mut clock, mut has_overrun) = (None, SampleClock::new(format.rate_hz), false);
    let (mut last_signal, mut last_report, mut lost_s) = (steady_now(), steady_now(), None::<f64>);
    let log_loss =
        |lost_s: &f64| tracing::warn!("{}: {lost_s:.3} s of audio were lost, and the time is taken afresh", node.name);
    let cause = loop {
        let message = card.next();
        if steady_now() > last_report + RETRY_AFTER {
            report_alive();
            last_report = steady_now();
            // Only here, so that a card that keeps overrunning does not flood the log.
            lost_s.take().inspect(log_loss);
        }
        let (samples, read, follows) = match message {
            Message::Block { samples, read, follows } => (samples, read, follows && !std::mem::take(&mut has_overrun)),
            Message::Overrun if steady_now() > last_signal + STALLED => break "the card only overruns".into(),
            Message::Overrun => {
                has_overrun = true;
                continue;
            }
            Message::Fault(cause) => break cause,
        };
        if !follows {
            clock.restart();
        }
        let frames = (samples.len() / format.channels) as u64;
        let time = clock.time_of(read, frames);
        if !is_flat(&samples, format.channels, array.microphones().iter().map(|microphone| microphone.channel)) {
            last_signal = steady_now();
            if feed.is_none() {
                tracing::info!("{}: capturing {}", node.name, card.title);
                node.uplink.shared.lock().set_trouble(Trouble::Card, None);
                feed = Some(Feed::new(node, format, time)?);
            }
        } else if steady_now() > last_signal + STALLED {
            break NO_SIGNAL.into();
        }
        let Some(feed) = &mut feed else { continue };
        if let Some(gap_s) = clock.take_gap_s() {
            *lost_s.get_or_insert(0.0) += gap_s;
            feed.restart(time);
        }
        feed.listener.resync(time);
        feed.push(&samples, time.plus_samples(frames, format.rate_hz));
    };
    lost_s.inspect(log_loss);
    feed.into_iter().for_each(Feed::finish);
    Ok(cause)
}
