//! `tyto-edge run`: a sound card or a recording in, reports out to the server.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use tyto_audio::AudioFile;
use tyto_common::report::{Name, check_name, normal_name};
use tyto_common::time::Time;
use tyto_proto::{DEFAULT_ADDRESS, ServerUrl};

use super::clock::{Trust, steady_now};
use super::spool::Place;
use super::uplink::Options;
use super::{Node, config};
use crate::listener::{Hearing, HearingArgs, format_of};
use crate::naming::NamingArgs;
use crate::recordings::{self, ClockArgs};

#[cfg(not(feature = "capture"))]
pub(super) const NO_CAPTURE: &str = "this build cannot use a sound card. Give --input AUDIO, or install ALSA's headers \
    (libasound2-dev) and build with `cargo build --release -p tyto-edge --features capture`";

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
    pub(super) server: ServerUrl,
    #[command(flatten)]
    pub(super) hearing: HearingArgs,
    #[command(flatten)]
    pub(super) naming: NamingArgs,
    #[command(flatten)]
    pub(super) device: DeviceArgs,
    /// Play this recording at its true pace, from --start or from now, and exit once the server has everything
    #[arg(long, value_name = "AUDIO", conflicts_with = "device")]
    pub(super) input: Option<PathBuf>,
    #[command(flatten)]
    timing: ClockArgs,
    /// Which clock the node's times follow
    #[arg(long, value_name = "WHICH", default_value = "auto", ignore_case = true)]
    pub(super) clock: Trust,
    /// Where reports wait for the server [default: tyto/node-NAME in your data folder; with --input, in memory]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The oldest reports are dropped if those in --data would take more than this
    #[arg(long, value_name = "MB", default_value_t = 200.0, value_parser = megabytes)]
    spool_mb: f64,
    /// Where the last seconds of reports are kept. A folder in memory spares an SD card [default: --data]
    #[arg(long, value_name = "DIR")]
    journal: Option<PathBuf>,
    /// Let the server have five seconds of sound for each alert. Without this, no audio ever leaves the node
    #[arg(long)]
    pub(super) clips: bool,
}

fn megabytes(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|size| (0.04..=1e5).contains(size)).ok_or("give a number from 0.04 to 100000".into())
}

/// Which sound card, and how it is opened.
#[derive(clap::Args)]
pub(super) struct DeviceArgs {
    /// The sound card: its ALSA name, or a part of its description [default: the first that fits the array, else the system's]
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

impl Args {
    /// With what the configuration file adds.
    pub(super) fn completed(self) -> anyhow::Result<Self> {
        match &self.config {
            Some(path) => config::read(path, std::env::args_os().skip(2)),
            None => Ok(self),
        }
    }

    pub(super) fn name(&self) -> anyhow::Result<Name> {
        let name = self.node.as_deref().or(self.server.node()).map_or_else(
            || match &self.input {
                Some(path) => recordings::node_of(path),
                None => gethostname::gethostname().to_string_lossy().into(),
            },
            String::from,
        );
        let name = normal_name(&name);
        check_name("node", &name).map_err(|cause| anyhow!(cause))?;
        Ok(name.into())
    }

    /// A recording needs no spool, since it can be played again.
    pub(super) fn spool(&self, node: &str) -> anyhow::Result<Option<Place>> {
        let folder = match (&self.data, &self.input) {
            (Some(folder), _) => folder.clone(),
            (None, Some(_)) => return Ok(None),
            (None, None) => {
                let home = dirs::data_local_dir().context("there is no home folder for the spool; give --data DIR")?;
                home.join(format!("tyto/node-{}", node.replace(['/', '\\'], "_")))
            }
        };
        let journal_folder = self.journal.clone().unwrap_or_else(|| folder.clone());
        Ok(Some(Place { folder, journal_folder, most_bytes: (self.spool_mb * 1e6) as u64 }))
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let args = args.completed()?;
    let (hearing, start, name) = (args.hearing.resolve()?, args.timing.start()?, args.name()?);
    anyhow::ensure!(start.is_none() || args.input.is_some(), "--start goes with --input");
    let hearing = Hearing { naming: args.naming.resolve()?, ..hearing };
    let options = Options {
        spool: args.spool(&name)?,
        trust: args.clock,
        offers_clips: args.clips,
        lacks_model: hearing.naming.is_none() && !args.naming.no_labels,
        playing: start,
        // A recording that is cut short has not been delivered.
        signalled_status: Some(args.input.is_some().into()),
    };
    let connect = || Node::start_with(name, hearing, args.server, options);
    match &args.input {
        Some(path) => play(AudioFile::open(path)?, path, start, connect()?),
        #[cfg(feature = "capture")]
        None => super::capture::run(&connect()?, &args.device),
        #[cfg(not(feature = "capture"))]
        None => anyhow::bail!(NO_CAPTURE),
    }
}

/// What comes before a fault in the file is still delivered.
fn play(mut audio: AudioFile, path: &Path, start: Option<Time>, node: Node) -> anyhow::Result<()> {
    let format = format_of(&audio);
    let mut player =
        node.player(format, start.unwrap_or_else(steady_now)).with_context(|| path.display().to_string())?;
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
