//! `tyto-fusion watch`: a server's updates as JSON Lines.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tonic::Status;
use tyto_proto::{DEFAULT_ADDRESS, ServerUrl, cause_of, v1};

use crate::config::parse_numbers;
use crate::output::lines;

/// How long to go on trying a server that may just be starting.
const CONNECT_WITHIN: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server's address on this machine, or the file that `tyto-fusion enroll` wrote
    #[arg(long, value_name = "URL", default_value = DEFAULT_ADDRESS)]
    server: ServerUrl,
    /// Only what lies in this rectangle, in the site's metres
    #[arg(long, value_name = "WEST,SOUTH,EAST,NORTH", allow_hyphen_values = true, value_parser = parse_numbers::<4>)]
    area: Option<[f64; 4]>,
    /// Only the sounds with one of these labels
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    label: Vec<String>,
    /// Keeps in this file how far it has come, and starts with the events and alerts that came since
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
}

fn read_cursor(path: &Path) -> anyhow::Result<Option<v1::Cursor>> {
    if !path.try_exists()? {
        return Ok(None);
    }
    let text = std::fs::read_to_string(path)?;
    let [events, alerts] = serde_json::from_str(&text).context("this is not a cursor that watch wrote")?;
    Ok(Some(v1::Cursor { events, alerts }))
}

fn write_cursor(path: &Path, v1::Cursor { events, alerts }: v1::Cursor) -> io::Result<()> {
    tyto_common::program::write_whole(path, format!("[{events}, {alerts}]\n"))
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(Args { server, area, label: labels, cursor: file }: Args) -> anyhow::Result<()> {
    let area = area.map(|[min_x_m, min_y_m, max_x_m, max_y_m]| v1::Area { min_x_m, min_y_m, max_x_m, max_y_m });
    let named = || file.clone().unwrap_or_default().display().to_string();
    let mut resume = file.as_deref().map(read_cursor).transpose().with_context(named)?.flatten();
    let (request, began) = (v1::WatchRequest { area, labels, resume }, tokio::time::Instant::now());
    let mut updates = loop {
        match server.watch(request.clone()).await {
            Ok(updates) => break updates,
            Err(status) if status.code() == tonic::Code::Unavailable && began.elapsed() < CONNECT_WITHIN => {}
            Err(status) => bail!("cannot watch {server}: {}", cause_of(&status)),
        }
        tokio::time::sleep(RETRY_AFTER).await;
    };
    let lost = |status: Status| anyhow!("the server at {server} is lost: {}", cause_of(&status));
    let mut output = BufWriter::new(io::stdout().lock());
    while let Some(update) = updates.message().await.map_err(lost)? {
        if update.lagged {
            tracing::warn!("the output was read too slowly, so some rows of tracks are missing");
        }
        update.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let reached = update.cursor.filter(|&cursor| resume.replace(cursor) != Some(cursor));
        lines(update).try_for_each(|line| writeln!(output, "{line}"))?;
        output.flush()?;
        if let Some((path, cursor)) = file.as_deref().zip(reached) {
            write_cursor(path, cursor).with_context(named)?;
        }
    }
    bail!("the server at {server} has stopped")
}
