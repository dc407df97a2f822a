//! `tyto-fusion serve`: the server as a program.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use tyto_common::program;

use crate::access::{Policy, Port};
use crate::config::{SiteArgs, TrackingArgs, address_of, usual_folder};
use crate::live::{Intake, Server};
use crate::store::{Retention, Store};

/// How often the weather file is looked at.
const WEATHER_PERIOD: Duration = Duration::from_secs(1);
/// Fewer than the 61 tasks that tokio runs between its looks at the sockets. A backlog then waits in the kernel, in
/// order, and not in the queue through which the tracker wakes the clients.
const SOCKETS_PER_TURN: usize = 32;
const CLIP_HOURS: f64 = 24.0;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    site: SiteArgs,
    #[command(flatten)]
    tracking: TrackingArgs,
    /// Where nodes and clients reach the gRPC services [default: 127.0.0.1:7180, and every address after `enroll`]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where the web console and /metrics are [default: 127.0.0.1:7181, and every address after `share`]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Ask programs on this machine for an enrolment or a login too, as behind a proxy
    #[arg(long)]
    members_only: bool,
    /// The folder of the history and the settings [default: tyto/server-PORT in your data folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Observations, tracks and events are removed after this long; alerts never are [default: 30]
    #[arg(long, value_name = "DAYS")]
    keep_days: Option<f64>,
    /// The oldest go sooner if the history would be larger than this [default: 5]
    #[arg(long, value_name = "GB")]
    keep_gb: Option<f64>,
    /// Clips from the nodes that offer them are removed after this long. With 0, none is asked for [default: 24]
    #[arg(long, value_name = "HOURS")]
    keep_clips_hours: Option<f64>,
    /// A TOML file of temperature_c and wind_mps, read again whenever it changes
    #[arg(long, value_name = "FILE")]
    weather: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    // One core is left to the tracker, whose every step a client waits for.
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get() - 1).max(1);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(workers).max_io_events_per_tick(SOCKETS_PER_TURN).enable_all();
    runtime.build()?.block_on(serve(args))
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let mut resolved = args.site.resolve()?;
    args.tracking.apply(&mut resolved)?;
    resolved.setup.retention =
        Retention::new(args.keep_days.or(resolved.file.keep_days), args.keep_gb.or(resolved.file.keep_gb))?;
    let (listen, http) = (args.listen.or(resolved.file.listen), args.http.or(resolved.file.http));
    let address = address_of(listen.as_deref().unwrap_or(tyto_proto::DEFAULT_ADDRESS))?;
    // Each node holds a connection, and the usual soft limit is 1,024 files.
    rlimit::increase_nofile_limit(u64::MAX)?;
    let usual = (address.port() != 0).then(|| usual_folder(address.port()));
    let folder = args.data.or(resolved.file.data).map(Ok).or(usual).transpose()?;
    let store = open_store(folder.as_deref())?;
    let widening = [listen.is_none().then_some(Port::Grpc), http.is_none().then_some(Port::Console)];
    let members_only = args.members_only || resolved.file.members_only;
    let policy = Policy { folder: folder.clone(), members_only, widening: widening.into_iter().flatten().collect() };
    let mut server = Server::bind_with(policy, resolved.setup, address, store)?;
    server.alerting = resolved.alerting;
    let clip_hours = args.keep_clips_hours.or(resolved.file.keep_clips_hours).unwrap_or(CLIP_HOURS);
    folder.iter().try_for_each(|folder| server.board().clips.open(folder, clip_hours))?;
    let console = server.open_console(http.as_deref().map(address_of).transpose()?)?;
    if let Some(path) = args.weather.or(resolved.file.weather) {
        let (intake, mut seen) = (server.intake(), modified(&path));
        read_weather(&path, &intake)?;
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(WEATHER_PERIOD).await;
                if std::mem::replace(&mut seen, modified(&path)) != seen
                    && let Err(error) = read_weather(&path, &intake)
                {
                    tracing::warn!("the weather stays as it was: {error:#}");
                }
            }
        });
    }
    tracing::info!("the console is at http://{console}");
    tracing::info!("serving {} nodes, with gRPC on {}", server.site().nodes.len(), server.address());
    #[cfg(target_os = "linux")]
    tokio::spawn(report_alive(server.board()));
    server.run().await
}

/// Tells systemd, if that is there, that the server is ready, and then each second that its tracker still steps.
#[cfg(target_os = "linux")]
async fn report_alive(board: Arc<crate::live::Board>) {
    let (_, mut last) = (sd_notify::notify(&[sd_notify::NotifyState::Ready]), None);
    while sd_notify::watchdog_enabled().is_some() {
        let time = board.figures().time;
        if last.replace(time) != Some(time) {
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Watchdog]);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn open_store(folder: Option<&Path>) -> anyhow::Result<Arc<Store>> {
    let Some(folder) = folder else {
        tracing::info!("with no fixed port and no --data, the history ends with this run, and nobody can be enrolled");
        return Store::temporary();
    };
    Store::open(folder).inspect(|_| tracing::info!("the history is in {}", folder.display()))
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|facts| facts.modified()).ok()
}

fn read_weather(path: &Path, intake: &Intake) -> anyhow::Result<()> {
    intake.set_air(program::read_toml(path)?).map_err(|cause| anyhow!("{}: {cause}", path.display()))
}
