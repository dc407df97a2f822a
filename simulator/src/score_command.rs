//! `tyto-sim score`: compares a tracks file with a scene's truth.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tyto_common::table::{Column, Row, TableError, TableReader};
use tyto_common::time::Time;
use tyto_common::track::{Fix, Track, TrackStatus};
use tyto_scene::{Scorer, TrueSource};

use crate::scene_folder::{Facts, TRUTH_FILE};

/// Tracks that begin this long after the scene's end are on another clock.
const LATE_S: f64 = 60.0;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder with scene.json and truth.csv.
    #[arg(value_name = "SCENE_DIR")]
    scene: PathBuf,
    /// The tracks, or - for standard input.
    #[arg(value_name = "TRACKS.csv")]
    tracks: PathBuf,
    /// When a live run of the scene started, as Unix seconds or a date and time.
    #[arg(long, value_name = "TIME", default_value = "0", allow_negative_numbers = true)]
    start: Time,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let facts = Facts::read(&arguments.scene)?;
    let mut truth = read_truth(&arguments.scene.join(TRUTH_FILE))?;
    let (mut scorer, mut earliest) = (Scorer::new(facts.gospa_cutoff_m, arguments.start), None::<Time>);
    read_tracks(&arguments.tracks, |track| {
        earliest = Some(earliest.map_or(track.time, |earliest| earliest.min(track.time)));
        scorer.push(track);
    })?;
    if let Some(earliest) = earliest {
        let in_scene = earliest.seconds_since(arguments.start) <= f64::from(facts.duration_s) + LATE_S;
        ensure!(in_scene, "the tracks begin at {earliest}, long after the scene; for a live run, give its --start");
    }
    let score = scorer.score(facts.duration_s, |time_s| truth.remove(&Time::from_seconds(time_s)).unwrap_or_default());
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&score)?)?)
}

fn columns<const N: usize>(table: &TableReader, names: [&'static str; N]) -> Result<[Column; N], TableError> {
    let mut columns = [table.column(names[0])?; N];
    for (column, name) in columns.iter_mut().zip(names) {
        *column = table.column(name)?;
    }
    Ok(columns)
}

/// Only what is scored: heights and labels are left out.
fn read_truth(path: &Path) -> Result<HashMap<Time, Vec<TrueSource>>, TableError> {
    let names = ["time_s", "source", "x_m", "y_m"];
    let mut table = TableReader::open(path, &names)?;
    let ([time, source, x, y], mut truth) = (columns(&table, names)?, HashMap::<_, Vec<_>>::new());
    while let Some(row) = table.next_row()? {
        truth.entry(row.required(time, Row::time)?).or_default().push(TrueSource {
            name: row.required(source, Row::text)?.into(),
            position_m: [row.required(x, Row::number)?, row.required(y, Row::number)?, 0.0],
            label: Default::default(),
        });
    }
    Ok(truth)
}

/// Hands over each row that has a position. A track's name may be any text.
fn read_tracks(path: &Path, mut take: impl FnMut(&Track)) -> Result<(), TableError> {
    let required = ["time_s", "track", "x_m", "y_m"];
    let mut table = TableReader::open(path, &required)?;
    let [time, track, x, y] = columns(&table, required)?;
    let [vx, vy, var_x, cov_xy, var_y] = columns(&table, ["vx_mps", "vy_mps", "var_x_m2", "cov_xy_m2", "var_y_m2"])?;
    let mut ids = HashMap::<String, u64>::new();
    while let Some(row) = table.next_row()? {
        if row.number(x)?.is_none() && row.number(y)?.is_none() {
            continue;
        }
        let (name, next_id) = (row.required(track, Row::text)?, ids.len() as u64);
        let number_or = |column, unknown: f64| row.number(column).map(|number| number.unwrap_or(unknown));
        take(&Track {
            time: row.required(time, Row::time)?,
            id: *ids.entry(name.into()).or_insert(next_id),
            status: TrackStatus::Heard,
            fix: Fix {
                position_m: [row.required(x, Row::number)?, row.required(y, Row::number)?, 0.0],
                var_x_m2: number_or(var_x, f64::NAN)?,
                cov_xy_m2: number_or(cov_xy, f64::NAN)?,
                var_y_m2: number_or(var_y, f64::NAN)?,
                var_z_m2: f64::NAN,
            },
            velocity_mps: [number_or(vx, 0.0)?, number_or(vy, 0.0)?, 0.0],
            existence: 1.0,
            level_db: None,
            label: None,
        });
    }
    Ok(())
}
