//! `tyto-edge doctor`: checks all that `run` needs, and says what to do about each fault.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use tyto_audio::AudioFile;
use tyto_common::array::Array;
use tyto_common::report::Name;
use tyto_common::time::Time;
use tyto_dsp::{Format, is_flat};
use tyto_proto::{cause_of, v1};

use super::channels::{Aligner, power};
use super::clock::{Clock, Reading, steady_now};
use super::feed::NO_ORDER;
use super::line::answered;
use super::run::Args;
use crate::listener::{Hearing, Listener, NO_SIGNAL, OVERDRIVEN, format_of};
use crate::presets::{Board, firmware_fault};

/// Long enough for a bad channel to be found out.
const LISTEN_S: usize = 3;
const PROBES: usize = 8;
/// A time that is less sure than this moves a sudden sound by over a metre.
const GOOD_SIGMA_S: f64 = 0.003;

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Good,
    Doubtful,
    Bad,
}

/// Prints each finding as it is made.
#[derive(Default)]
struct Findings {
    failed: Vec<&'static str>,
}

impl Findings {
    fn say(&mut self, verdict: Verdict, topic: &'static str, words: impl std::fmt::Display) -> io::Result<()> {
        self.failed.extend((verdict == Verdict::Bad && !self.failed.contains(&topic)).then_some(topic));
        writeln!(io::stdout(), "{:<5} {topic:<9} {words}", ["ok", "warn", "FAIL"][verdict as usize])
    }

    /// Says an error, and gives what there is to go on with.
    fn passed<T>(&mut self, topic: &'static str, result: anyhow::Result<T>) -> io::Result<Option<T>> {
        result.map(Some).or_else(|error| self.say(Verdict::Bad, topic, format!("{error:#}")).map(|()| None))
    }
}

/// A few seconds of interleaved frames, and where they are from.
type Heard = (String, Format, Vec<f32>);

fn from_file(path: &Path) -> anyhow::Result<Heard> {
    let (mut audio, mut samples) = (AudioFile::open(path)?, Vec::new());
    let format @ Format { rate_hz, channels } = format_of(&audio);
    while samples.len() < LISTEN_S * rate_hz as usize * channels
        && let Some(block) = audio.next_block()?
    {
        samples.extend(block);
    }
    Ok((format!("{channels} channels at {rate_hz} Hz from {}", path.display()), format, samples))
}

#[cfg(feature = "capture")]
fn from_card(args: &Args, array: Option<&Array>, findings: &mut Findings) -> anyhow::Result<Heard> {
    use super::card::{Card, Message, STALLED, devices, is_numbered};

    for (_, title) in devices()? {
        writeln!(io::stdout(), "{:<5} {:<9} {title}", "", "device")?;
    }
    if let Some(name) = args.device.device.as_deref().filter(|name| is_numbered(name)) {
        findings.say(Verdict::Doubtful, "card", format!("'{name}' may be another card after a boot; give its name"))?;
    }
    let (card, mut samples, mut gaps) = (Card::open(&args.device, array)?, Vec::new(), 0);
    let deadline = (steady_now() + STALLED).plus_seconds(2.0 * LISTEN_S as f64);
    while samples.len() < LISTEN_S * card.format.rate_hz as usize * card.format.channels {
        ensure!(steady_now() < deadline, "{}: the audio comes too slowly", card.title);
        match card.next() {
            Message::Block { samples: block, .. } => samples.extend(block),
            Message::Overrun => gaps += 1,
            Message::Fault(cause) => anyhow::bail!("{}: {cause}", card.title),
        }
    }
    if gaps > 0 {
        findings.say(Verdict::Doubtful, "card", format!("it overran {gaps} times, so the machine is too busy"))?;
    }
    Ok((card.title, card.format, samples))
}

#[cfg(not(feature = "capture"))]
fn from_card(_: &Args, _: Option<&Array>, _: &mut Findings) -> anyhow::Result<Heard> {
    anyhow::bail!(super::run::NO_CAPTURE)
}

fn check_audio(args: &Args, node: &Name, hearing: &Hearing, findings: &mut Findings) -> io::Result<()> {
    let heard = args.input.as_deref().map_or_else(|| from_card(args, hearing.array.as_ref(), findings), from_file);
    let Some((title, format, mut samples)) = findings.passed("card", heard)? else { return Ok(()) };
    findings.say(Verdict::Good, "card", title)?;
    let (array, channels) = (hearing.array.clone().unwrap_or_else(Array::single), format.channels);
    if let Some(fault) = firmware_fault(&array, channels) {
        return findings.say(Verdict::Bad, "channels", fault);
    }
    let listener = Listener::new(node, hearing, format, Time::ZERO);
    let Some(mut listener) = findings.passed("channels", listener)? else { return Ok(()) };
    let used = || array.microphones().iter().map(|microphone| microphone.channel);
    if is_flat(&samples, channels, used()) {
        return findings.say(Verdict::Bad, "signal", NO_SIGNAL);
    }
    if let Some(mut aligner) = Board::of(&array).and_then(|board| Aligner::new(board, channels)) {
        samples = aligner.align(&samples).into();
        match aligner.rotation {
            None => findings.say(Verdict::Bad, "channels", NO_ORDER)?,
            Some(places) => {
                findings.say(Verdict::Good, "channels", format!("put in order, from {places} places off"))?
            }
        }
    }
    let level = |channel| format!("{:.0}", 10.0 * power(&samples, channels, channel - 1).log10());
    findings.say(Verdict::Good, "signal", format!("{} dB", Vec::from_iter(used().map(level)).join(" ")))?;
    listener.push(&samples, &mut drop);
    if listener.was_overdriven() {
        findings.say(Verdict::Doubtful, "signal", OVERDRIVEN)?;
    }
    listener.faults().iter().try_for_each(|fault| findings.say(Verdict::Bad, "channels", fault))?;
    match (listener.faults(), used().count()) {
        ([], 1) => findings.say(Verdict::Doubtful, "channels", "one microphone gives no directions; give --array"),
        ([], count) => findings.say(Verdict::Good, "channels", format!("all {count} microphones are alike")),
        _ => Ok(()),
    }
}

fn check_model(args: &Args, findings: &mut Findings) -> io::Result<()> {
    match findings.passed("model", args.naming.resolve())? {
        Some(Some(naming)) => findings.say(Verdict::Good, "model", format!("{} labels", naming.labels().len())),
        Some(None) if args.naming.no_labels => findings.say(Verdict::Good, "model", "none is wanted"),
        Some(None) => {
            findings.say(Verdict::Bad, "model", "without one no threat is named; run `tyto-edge fetch-model`")
        }
        None => Ok(()),
    }
}

/// Nothing is left behind, since the node may run as another user.
fn check_spool(args: &Args, node: &str, findings: &mut Findings) -> io::Result<()> {
    let Some(place) = findings.passed("spool", args.spool(node))?.flatten() else { return Ok(()) };
    let nearest = place.folder.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
    let written = tempfile::tempfile_in(nearest).and_then(|mut file| file.write_all(&[0; 4096]));
    let written = written.with_context(|| format!("{} cannot be written", place.folder.display()));
    let words = format!("up to {} MB in {}", place.most_bytes as f64 / 1e6, place.folder.display());
    findings.passed("spool", written)?.map_or(Ok(()), |()| findings.say(Verdict::Good, "spool", words))
}

#[tokio::main(flavor = "current_thread")]
async fn ask(args: &Args, node: &str, clock: &mut Clock) -> Result<v1::CheckReply, tonic::Status> {
    let (mut client, mut reply) = (answered(args.server.ingest()).await?, v1::CheckReply::default());
    for _ in 0..PROBES {
        let sent = steady_now();
        reply = answered(client.check(v1::CheckRequest { node: node.into() })).await?.into_inner();
        clock.offset.take(sent, Time::from_nanos(reply.time_ns), steady_now());
    }
    Ok(reply)
}

fn check_server(args: &Args, node: &str, findings: &mut Findings) -> io::Result<()> {
    let (server, mut clock) = (&args.server, Clock::new(args.clock, args.server.is_plain(), steady_now(), None));
    let reply = ask(args, node, &mut clock).map_err(|status| anyhow!("{server}: {}", cause_of(&status)));
    let Some(reply) = findings.passed("server", reply)? else { return Ok(()) };
    let (verdict, standing) = match reply {
        v1::CheckReply { is_placed: false, .. } => (Verdict::Doubtful, "is not placed; do that in the console"),
        v1::CheckReply { has_heading: false, .. } => (Verdict::Doubtful, "has no heading, so its bearings go unused"),
        _ => (Verdict::Good, "is placed"),
    };
    findings.say(verdict, "server", format!("{server} answers, and '{node}' {standing}"))?;

    clock.take_reading(Reading::now());
    let v1::Health { clock_ahead_s, clock_sigma_s, follows_server, .. } = clock.health(steady_now());
    let (whose, sigma_ms) = (if follows_server { "the server's" } else { "its own" }, clock_sigma_s * 1e3);
    let words = format!("{clock_ahead_s:+.4} s from the server's. Times follow {whose}, to {sigma_ms:.1} ms");
    if !follows_server && clock_ahead_s.abs() > 1.0 {
        findings.say(Verdict::Bad, "clock", format!("{words}, and are too far off to be tracked"))
    } else if f64::from(clock_sigma_s) > GOOD_SIGMA_S {
        findings.say(Verdict::Doubtful, "clock", format!("{words}; sudden sounds are placed better with GPS time"))
    } else {
        findings.say(Verdict::Good, "clock", words)
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let (args, mut findings) = (args.completed()?, Findings::default());
    let (node, hearing) = (args.name()?, args.hearing.resolve()?);
    check_audio(&args, &node, &hearing, &mut findings)?;
    check_model(&args, &mut findings)?;
    check_spool(&args, &node, &mut findings)?;
    check_server(&args, &node, &mut findings)?;
    let privacy = if args.clips { "clips of alerting sounds go to the server" } else { "no audio is stored or sent" };
    findings.say(Verdict::Good, "privacy", privacy)?;
    ensure!(findings.failed.is_empty(), "these need mending: {}", findings.failed.join(", "));
    Ok(())
}
