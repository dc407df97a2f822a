//! `tyto-edge run`: a sound card or a recording in, reports out to the server.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use tyto_audio::AudioFile;
use tyto_common::program::now;
use tyto_common::report::check_name;
use tyto_common::time::Time;
use tyto_dsp::Format;
use tyto_proto::{DEFAULT_ADDRESS, ServerUrl};

use super::{Node, config};
use crate::listener::{Hearing, HearingArgs};
use crate::naming::NamingArgs;
use crate::recordings::{self, ClockArgs};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A TOML file whose keys are these options. Options win
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The node's name in the server's nodes file [default: the enrolment's, else the --input file's or the host's]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The server's address on this machine, or the file that `tyto-fusion enroll` wrote
    #[arg(long, value_name = "URL", default_value = DEFAULT_ADDRESS)]
    server: ServerUrl,
    #[command(flatten)]
    hearing: HearingArgs,
    #[command(flatten)]
    naming: NamingArgs,
    #[command(flatten)]
    device: DeviceArgs,
    /// Play this recording at its true pace, from --start or from now, and exit once the server has everything
    #[arg(long, value_name = "AUDIO", conflicts_with = "device")]
    input: Option<PathBuf>,
    #[command(flatten)]
    clock: ClockArgs,
}

/// Which sound card, and how it is opened.
#[derive(clap::Args)]
pub(super) struct DeviceArgs {
    /// The sound card: its ALSA name, or a part of its description [default: the system's]
    #[arg(long, value_name = "NAME")]
    pub(super) device: Option<String>,
    /// The card's sample rate in Hz [default: 16000, or the next higher that it offers]
    #[arg(long, value_name = "HZ")]
    pub(super) rate: Option<u32>,
    /// The card's number of channels [default: the fewest that hold the array]
    #[arg(long, value_name = "COUNT")]
    pub(super) channels: Option<u16>,
    /// The card's samples [default: the first of these that it offers]
    #[arg(long, value_name = "NAME", value_parser = ["i32", "i24", "f32", "i16"])]
    pub(super) sample_format: Option<String>,
}

pub(crate) fn run(mut args: Args) -> anyhow::Result<()> {
    if let Some(path) = &args.config {
        args = config::read(path, std::env::args_os().skip(2))?;
    }
    let (hearing, start) = (args.hearing.resolve()?, args.clock.start()?);
    anyhow::ensure!(start.is_none() || args.input.is_some(), "--start goes with --input");
    let name = args.node.or(args.server.node().map(Into::into)).unwrap_or_else(|| match &args.input {
        Some(path) => recordings::node_of(path),
        None => gethostname::gethostname().to_string_lossy().into(),
    });
    check_name("node", &name).map_err(|cause| anyhow!(cause))?;
    let hearing = Hearing { naming: args.naming.resolve()?, ..hearing };
    let connect = || Node::start(name.into(), hearing, args.server);
    match &args.input {
        Some(path) => play(AudioFile::open(path)?, path, start, connect()?),
        #[cfg(feature = "capture")]
        None => super::capture::run(&connect()?, &args.device),
        #[cfg(not(feature = "capture"))]
        None => anyhow::bail!(
            "this build cannot use a sound card. Give --input AUDIO, or install ALSA's headers (libasound2-dev) and \
             build with `cargo build --release -p tyto-edge --features capture`"
        ),
    }
}

/// What comes before a fault in the file is still delivered.
fn play(mut audio: AudioFile, path: &Path, start: Option<Time>, node: Node) -> anyhow::Result<()> {
    let format = Format { rate_hz: audio.rate_hz(), channels: audio.channels() };
    let mut player = node.player(format, start.unwrap_or_else(now)).with_context(|| path.display().to_string())?;
    let played = loop {
        match audio.next_block() {
            Ok(Some(block)) => player.play(block),
            ending => break ending.map(drop),
        }
    };
    player.finish();
    // Said at once, since the server may be long in coming.
    let played = played.inspect_err(|error| tracing::error!("{error}"));
    node.finish();
    played.map_err(|_| anyhow!("{} could not be played in full", path.display()))
}
