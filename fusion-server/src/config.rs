//! A site's set-up, from options and the configuration file. Options win.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::Deserialize;
use tyto_common::site::Site;
use tyto_common::{air, program};
use tyto_engine::Association;
use tyto_locate::Weather;

/// The configuration file.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConfigFile {
    /// Relative to the file.
    nodes: Option<PathBuf>,
    temperature_c: Option<f64>,
    wave_speed_mps: Option<f64>,
    wind_mps: Option<[f64; 2]>,
}

/// The options that `serve` and `replay` share, so that a replay gives what the live run gave.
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
    #[arg(long, value_name = "EAST,NORTH", allow_hyphen_values = true, value_parser = parse_wind)]
    wind: Option<[f64; 2]>,
    /// How bearings are shared among tracks: jpda or gnn [default: jpda]
    #[arg(long, value_name = "NAME")]
    association: Option<Association>,
}

fn parse_wind(text: &str) -> Result<[f64; 2], &'static str> {
    let parts =
        || text.split_once(',').and_then(|(east, north)| east.trim().parse().ok().zip(north.trim().parse().ok()));
    parts().map(Into::into).ok_or("write two numbers, east and north, as in 3.5,-1")
}

/// All that the engines need to know of a site.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// The nodes.
    pub site: Site,
    /// For sustained sounds.
    pub tracking: tyto_engine::Settings,
    /// For sudden sounds.
    pub locating: tyto_locate::Settings,
}

/// A set-up with where it came from.
pub(crate) struct Resolved {
    pub(crate) setup: Setup,
    /// The files that were read.
    pub(crate) inputs: Vec<PathBuf>,
}

impl SiteArgs {
    pub(crate) fn resolve(&self) -> anyhow::Result<Resolved> {
        let file: ConfigFile = self.config.as_deref().map(program::read_toml).transpose()?.unwrap_or_default();
        let folder = self.config.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let nodes = self.nodes.clone().or(file.nodes.as_ref().map(|nodes| folder.join(nodes)));
        let nodes = nodes.context("give --nodes NODES.csv, or set `nodes` in the configuration file")?;
        let (temperature_c, wave_speed_mps) = match (self.temperature, self.wave_speed) {
            (None, None) => (file.temperature_c, file.wave_speed_mps),
            given => given,
        };
        let wind_mps = self.wind.or(file.wind_mps);

        let mut setup = Setup { site: Site::read(&nodes)?, ..Setup::default() };
        setup.locating.weather =
            Weather::new(temperature_c, wave_speed_mps, wind_mps).map_err(|cause| anyhow!(cause))?;
        setup.tracking.wave_speed_mps =
            air::wave_speed_mps(temperature_c, wave_speed_mps).map_err(|cause| anyhow!(cause))?;
        setup.tracking.wind_mps = wind_mps.unwrap_or_default();
        setup.tracking.association = self.association.unwrap_or_default();
        Ok(Resolved { setup, inputs: self.config.iter().cloned().chain([nodes]).collect() })
    }
}
