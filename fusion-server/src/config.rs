//! A site's set-up, from options and the configuration file. Options win.

use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use tyto_common::program;
use tyto_common::site::{NodesFile, Site};
use tyto_engine::{Association, Decibels, Filter, Ranging};
use tyto_rules::{Rule, Zone};

use crate::alerts;
use crate::delivery::{MqttTable, WebhookTable};
use crate::store::Retention;
use crate::walls::{self, WallEnds};
use crate::weather::StatedAir;

pub(crate) const NO_NODES: &str = "give --nodes NODES.csv, or set `nodes` in the configuration file";

/// No two servers have one port, so none shares this folder with another.
pub(crate) fn usual_folder(port: u16) -> anyhow::Result<PathBuf> {
    let home = dirs::data_local_dir().context("there is no home folder for the history; give --data DIR")?;
    Ok(home.join(format!("tyto/server-{port}")))
}

/// Of a name's addresses, an IPv4 one is taken.
pub(crate) fn address_of(text: &str) -> anyhow::Result<SocketAddr> {
    let address = text.to_socket_addrs().ok().and_then(Iterator::min);
    address.with_context(|| format!("'{text}' is not an address such as 127.0.0.1:7180"))
}

/// The configuration file.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConfigFile {
    nodes: Option<PathBuf>,
    pub(crate) listen: Option<String>,
    pub(crate) http: Option<String>,
    #[serde(default)]
    pub(crate) members_only: bool,
    pub(crate) data: Option<PathBuf>,
    pub(crate) weather: Option<PathBuf>,
    pub(crate) keep_days: Option<f64>,
    pub(crate) keep_gb: Option<f64>,
    pub(crate) keep_clips_hours: Option<f64>,
    temperature_c: Option<f64>,
    wave_speed_mps: Option<f64>,
    wind_mps: Option<[f64; 2]>,
    #[serde(default, rename = "wall")]
    walls: Vec<WallEnds>,
    /// By node, or `default`.
    #[serde(default)]
    sensitivity_db: HashMap<String, f64>,
    /// By label, or `default`.
    #[serde(default)]
    source_level_db: HashMap<String, f64>,
    pub(crate) timezone: Option<String>,
    #[serde(default)]
    pub(crate) rule: Vec<Rule>,
    #[serde(default)]
    pub(crate) zone: Vec<Zone>,
    #[serde(default)]
    pub(crate) webhook: Vec<WebhookTable>,
    #[serde(default)]
    pub(crate) mqtt: Vec<MqttTable>,
}

/// If the file has receivers, its errors quote none of it, since that may be a secret.
fn read_discreetly(path: &Path) -> anyhow::Result<ConfigFile> {
    program::read_toml(path).map_err(|error| {
        if !program::read_text(path).is_ok_and(|text| text.contains("webhook") || text.contains("mqtt")) {
            return error;
        }
        let words = error.root_cause().to_string();
        let (place, cause) = (words.lines().next().unwrap_or_default(), words.lines().last().unwrap_or_default());
        let expected = cause.rfind(", expected ").filter(|_| cause.starts_with("invalid ")).map(|at| &cause[at + 2..]);
        anyhow!("{}: {place}: {}", path.display(), expected.unwrap_or(cause))
    })
}

impl ConfigFile {
    /// The paths in it then start from its folder.
    fn read(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let (mut file, folder) = (read_discreetly(path)?, path.parent().unwrap_or(path));
        for named in [&mut file.nodes, &mut file.data, &mut file.weather].into_iter().flatten() {
            *named = folder.join(&named);
        }
        Ok(file)
    }
}

/// Which server is meant.
#[derive(clap::Args)]
pub(crate) struct ServerArgs {
    /// The server's configuration file, if it has one
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The server's folder, if it was given one
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

impl ServerArgs {
    /// Its folder, and the port that it is configured to have for gRPC.
    pub(crate) fn resolve(self) -> anyhow::Result<(PathBuf, u16)> {
        let file = ConfigFile::read(self.config.as_deref())?;
        let port = address_of(file.listen.as_deref().unwrap_or(tyto_proto::DEFAULT_ADDRESS))?.port();
        Ok((self.data.or(file.data).map_or_else(|| usual_folder(port), Ok)?, port))
    }
}

/// The options that describe a site.
#[derive(clap::Args)]
pub(crate) struct SiteArgs {
    /// A TOML configuration file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The nodes file: each node's name, place and heading
    #[arg(long, value_name = "NODES.csv")]
    nodes: Option<PathBuf>,
    /// The air's temperature in Celsius [default: 20]
    #[arg(long, value_name = "CELSIUS", allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// The speed of sound in m/s, instead of a temperature
    #[arg(long, value_name = "M/S", conflicts_with = "temperature")]
    wave_speed: Option<f64>,
    /// The air's velocity in m/s
    #[arg(long, value_name = "EAST,NORTH", allow_hyphen_values = true, value_parser = parse_numbers::<2>)]
    wind: Option<[f64; 2]>,
}

/// The options of the commands that track.
#[derive(clap::Args)]
pub(crate) struct TrackingArgs {
    /// How bearings are shared among tracks: jpda or gnn [default: jpda]
    #[arg(long, value_name = "NAME")]
    association: Option<Association>,
    /// How each track's uncertainty is carried: ekf, ukf or particle [default: ekf]
    #[arg(long, value_name = "NAME")]
    filter: Option<Filter>,
    /// The level_db that a node reports for 94 dB SPL. With --source-level, one node alone gives a rough position
    #[arg(long, value_name = "DB", allow_negative_numbers = true)]
    sensitivity: Option<f64>,
    /// The usual level of the sources, in dB SPL at 1 m
    #[arg(long, value_name = "DB")]
    source_level: Option<f64>,
}

/// A table of the configuration file, with the option that overrides its `default`.
fn decibels(
    what: &str,
    table: &HashMap<String, f64>,
    option: Option<f64>,
    range: RangeInclusive<f64>,
) -> anyhow::Result<Decibels> {
    for value in table.values().chain(&option) {
        ensure!(range.contains(value), "a {what} of {value} dB is outside {} to {}", range.start(), range.end());
    }
    Ok(Decibels { named: table.clone(), other: option.or(table.get("default").copied()) })
}

/// So many numbers with commas between them.
pub(crate) fn parse_numbers<const N: usize>(text: &str) -> Result<[f64; N], String> {
    let numbers: Option<Vec<f64>> = text.split(',').map(|part| part.trim().parse().ok()).collect();
    numbers.and_then(|numbers| numbers.try_into().ok()).ok_or(format!("write {N} numbers with commas between them"))
}

/// All that the engines need to know of a site.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// The nodes file's nodes, if one is given. A server adds what it has stored.
    pub site: Site,
    /// What was said of the air. The two settings below already follow it.
    pub air: StatedAir,
    /// For sustained sounds.
    pub tracking: tyto_engine::Settings,
    /// For sudden sounds.
    pub locating: tyto_locate::Settings,
    /// As they were given. `locating` has them in the site's frame.
    pub walls: Vec<WallEnds>,
    /// How much history a server keeps.
    pub retention: Retention,
}

/// A set-up with where it came from.
pub(crate) struct Resolved {
    pub(crate) setup: Setup,
    pub(crate) file: ConfigFile,
    pub(crate) alerting: alerts::Settings,
    /// The nodes file, to be changed and written back.
    pub(crate) nodes_file: NodesFile,
    /// The files that were read.
    pub(crate) inputs: Vec<PathBuf>,
}

impl TrackingArgs {
    pub(crate) fn apply(&self, Resolved { setup, file, .. }: &mut Resolved) -> anyhow::Result<()> {
        setup.tracking.association = self.association.unwrap_or_default();
        setup.tracking.filter = self.filter.unwrap_or_default();
        setup.tracking.ranging = self.ranging(file, &setup.site)?;
        Ok(())
    }

    fn ranging(&self, file: &ConfigFile, site: &Site) -> anyhow::Result<Ranging> {
        let sensitivity = decibels("sensitivity", &file.sensitivity_db, self.sensitivity, -120.0..=120.0)?;
        let source_level = decibels("source level", &file.source_level_db, self.source_level, 0.0..=200.0)?;
        let mut unknown = sensitivity.named.clone();
        for name in site.nodes.iter().map(|node| &*node.name).chain(["default"]) {
            unknown.remove(name);
        }
        if let Some(name) = unknown.keys().min().filter(|_| !site.nodes.is_empty()) {
            anyhow::bail!("[sensitivity_db] names '{name}', which is not in the nodes file");
        }
        let is_given = |levels: &Decibels| levels.other.is_some() || !levels.named.is_empty();
        ensure!(
            is_given(&sensitivity) == is_given(&source_level),
            "a range from one node needs both a sensitivity and a source level"
        );
        Ok(Ranging { sensitivity, source_level })
    }
}

impl SiteArgs {
    /// Whether the command line itself names a nodes file.
    pub(crate) fn names_nodes(&self) -> bool {
        self.nodes.is_some()
    }

    /// What the command line itself says of the air.
    pub(crate) fn air(&self) -> StatedAir {
        StatedAir { temperature_c: self.temperature, wave_speed_mps: self.wave_speed, wind_mps: self.wind }
    }

    pub(crate) fn resolve(&self) -> anyhow::Result<Resolved> {
        let mut file = ConfigFile::read(self.config.as_deref())?;
        let nodes = self.nodes.clone().or(file.nodes.take());
        let ConfigFile { temperature_c, wave_speed_mps, wind_mps, .. } = file;
        let stated = self.air().or(StatedAir { temperature_c, wave_speed_mps, wind_mps });
        let air = stated.checked().map_err(|cause| anyhow!(cause))?;

        let nodes_file = nodes.as_deref().map(NodesFile::read).transpose()?.unwrap_or_default();
        let mut setup = Setup { site: nodes_file.site.clone(), air: stated, ..Setup::default() };
        setup.locating.weather = air.weather;
        (setup.tracking.wave_speed_mps, setup.tracking.wind_mps) = (air.wave_speed_mps, air.wind_mps);
        let named = || self.config.clone().unwrap_or_default().display().to_string();
        setup.locating.walls = walls::resolve(&file.walls, setup.site.anchor).with_context(named)?;
        setup.walls.clone_from(&file.walls);
        let alerting = alerts::Settings::take_from(&mut file).with_context(named)?;
        Ok(Resolved { setup, file, alerting, nodes_file, inputs: self.config.iter().cloned().chain(nodes).collect() })
    }
}
