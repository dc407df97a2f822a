//! `tyto-edge separate`: an array's recording in, one file for each source out.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use tyto_common::table::TableWriter;

use super::job::Job;
use super::options::{BeamArgs, CleaningArgs, MethodName};
use super::steering::{Steering, Target};

const MAX_SOURCES: u8 = 32;

#[derive(clap::Args)]
#[command(mut_arg("array", |array| array.required(true)))]
pub(crate) struct Args {
    /// A WAV, FLAC, Ogg Vorbis or MP3 file
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The folder for NAME-1.wav, NAME-2.wav and so on, where NAME is the input's
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Write at most this many sources: those heard longest
    #[arg(long, value_name = "N", default_value_t = 8, conflicts_with = "towards")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_SOURCES)))]
    sources: u8,
    #[command(flatten)]
    cleaning: CleaningArgs,
    #[command(flatten)]
    beams: BeamArgs,
}

pub(crate) fn run(Args { input, out, sources, cleaning, beams }: Args) -> anyhow::Result<()> {
    ensure!(beams.towards.len() <= MAX_SOURCES.into(), "at most {MAX_SOURCES} sources can be separated");
    let job = Job::open(&input, &cleaning, &beams, MethodName::None)?;
    let steering = Steering::plan(&input, &beams, sources.into(), true)?;
    let count = steering.targets.len();
    ensure!(count > 0, "{}: no source was found; name directions with --towards", input.display());
    let path = |number: usize| {
        let mut name = input.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number}.wav"));
        out.join(name)
    };
    let paths: Vec<_> = (1..=count).map(path).collect();
    // A recorder's own files may be numbered in the same way, so none is ever replaced.
    let in_the_way = paths.iter().find(|path| path.symlink_metadata().is_ok());
    in_the_way.map_or(Ok(()), |path| {
        Err(anyhow::anyhow!("{}: it exists; remove it or choose another --out", path.display()))
    })?;
    std::fs::create_dir_all(&out).with_context(|| out.display().to_string())?;
    job.run(Some(&steering), &paths)?;

    let mut table =
        TableWriter::new(io::stdout().lock(), &["file", "azimuth_deg", "elevation_deg", "start_s", "end_s"])?;
    for (path, target) in paths.iter().zip(&steering.targets) {
        let (aim, span_s) = match target {
            Target::Named(aim) => (*aim, [None, None]),
            Target::Found(source) => (source.mean_aim(), source.span_s().map(|time_s| Some(format!("{time_s:.1}")))),
        };
        table.text(&*path.to_string_lossy()).number(aim.azimuth_deg, 1).number(aim.elevation_deg, 1);
        let [start_s, end_s] = span_s;
        table.value(start_s).value(end_s).end_row()?;
    }
    Ok(table.flush()?)
}
