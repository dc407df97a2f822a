//! `tyto-edge denoise`: a recording in, a cleaner one out.

use std::path::PathBuf;

use anyhow::{bail, ensure};

use super::job::Job;
use super::options::{BeamArgs, CleaningArgs, MethodName};
use super::output::encoding_of;
use super::steering::{Steering, Target};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A WAV, FLAC, Ogg Vorbis or MP3 file
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// A .wav or .flac file. It gets all the input's channels, or with --array one beam
    #[arg(value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    cleaning: CleaningArgs,
    #[command(flatten)]
    beams: BeamArgs,
}

pub(crate) fn run(Args { input, output, cleaning, beams }: Args) -> anyhow::Result<()> {
    encoding_of(&output)?;
    ensure!(beams.towards.len() <= 1, "denoise forms one beam; for several directions, use `tyto-edge separate`");
    let job = Job::open(&input, &cleaning, &beams, MethodName::Wiener)?;
    let steering = beams.array.is_some().then(|| Steering::plan(&input, &beams, 1, false)).transpose()?;
    match steering.as_ref().map(|steering| steering.targets.first()) {
        Some(None) => bail!("{}: no source was found to aim at; name a direction with --towards", input.display()),
        Some(Some(Target::Found(source))) => {
            tracing::info!("following the source at about {:.0} degrees", source.mean_aim().azimuth_deg);
        }
        _ => {}
    }
    job.run(steering.as_ref(), &[output])
}
