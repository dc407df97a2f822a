//! A scene file, read and checked as a whole.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::Spanned;

use crate::audio::Recording;
use crate::medium::Medium;
use crate::node::{grid_columns, node_name};
use crate::source::source_name;
use crate::spec::{BurstSpec, MAX_NODES, MAX_SOURCES, SceneSpec, SourceSpec};
use crate::world::World;

const BUILT_IN: [(&str, &str); 9] = [
    ("demo", include_str!("../scenes/demo.toml")),
    ("crossing", include_str!("../scenes/crossing.toml")),
    ("callers", include_str!("../scenes/callers.toml")),
    ("drone", include_str!("../scenes/drone.toml")),
    ("bangs", include_str!("../scenes/bangs.toml")),
    ("faults", include_str!("../scenes/faults.toml")),
    ("quiet", include_str!("../scenes/quiet.toml")),
    ("district", include_str!("../scenes/district.toml")),
    ("plate", include_str!("../scenes/plate.toml")),
];

const MAX_WALLS: usize = 64;
/// The widest grid, which keeps its nodes within the range of other places.
const MAX_GRID_SIDE_M: f64 = 100_000.0;
/// Sources and the wind stay below this share of the wave speed. Even both together are then subsonic.
const MAX_MACH: f64 = 0.4;
/// Shorter bursts would be all ramp, and their timetable long.
const MIN_BURST_S: f64 = 0.1;

/// What is wrong with a scene, and where.
#[derive(Debug, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct SceneError {
    /// Counted from 1, if one line is to blame.
    pub line: Option<usize>,
    /// In plain words.
    pub cause: String,
}

impl SceneError {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self { line: None, cause: cause.into() }
    }

    fn at(text: &str, offset: Option<usize>, cause: impl Into<String>) -> Self {
        let line = offset.map(|offset| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1);
        Self { line, cause: cause.into() }
    }
}

/// Nodes, sources and weather, with chance still undecided.
pub struct Scene {
    pub(crate) spec: SceneSpec,
    pub(crate) recordings: HashMap<PathBuf, Arc<Recording>>,
}

impl Scene {
    /// The names that [`Self::built_in`] knows.
    pub fn built_in_names() -> [&'static str; BUILT_IN.len()] {
        BUILT_IN.map(|(name, _)| name)
    }

    /// One of the scenes that come with Tyto.
    pub fn built_in(name: &str) -> Result<Self, SceneError> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name).ok_or_else(|| {
            let known = Self::built_in_names().join(", ");
            SceneError::new(format!("no built-in scene is called '{name}'; there are {known}"))
        })?;
        Self::from_toml(text)
    }

    /// Reads the text of a scene file.
    pub fn from_toml(text: &str) -> Result<Self, SceneError> {
        let spec: SceneSpec = toml::from_str(text)
            .map_err(|error| SceneError::at(text, error.span().map(|span| span.start), error.message()))?;
        check_nodes(&spec)
            .and_then(|()| check_surroundings(&spec))
            .and_then(|()| check_sources(&spec))
            .map_err(|(offset, cause)| SceneError::at(text, offset, cause))?;
        Ok(Self { spec, recordings: HashMap::new() })
    }

    /// Whether the scene asks for audio as well as observations.
    pub fn wants_audio(&self) -> bool {
        self.spec.audio
    }

    /// The recordings that the scene names, each once and as written. Only audio needs them.
    pub fn recording_files(&self) -> Vec<PathBuf> {
        let of_sources = self.spec.source.iter().map(|source| &source.get_ref().file);
        let of_bangs = self.spec.bang.iter().map(|bang| &bang.get_ref().file);
        let mut files: Vec<_> = of_sources.chain(of_bangs).flatten().cloned().collect();
        files.sort();
        files.dedup();
        files
    }

    /// Hands over the samples of one of [`Self::recording_files`].
    pub fn set_recording(&mut self, file: &Path, recording: Recording) {
        self.recordings.insert(file.into(), Arc::new(recording));
    }

    /// Settles everything that the scene leaves to chance.
    pub fn world(&self, seed: u64) -> World {
        World::new(self, seed)
    }
}

/// The offset in the text of what is to blame, and the cause.
type Fault = (Option<usize>, String);

fn require<T>(holds: bool, part: &Spanned<T>, cause: impl ToString) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err((Some(part.span().start), cause.to_string())) }
}

fn check_nodes(spec: &SceneSpec) -> Result<(), Fault> {
    let mut count = spec.node.len();
    if let Some(part) = &spec.grid {
        let grid = part.get_ref();
        let side_m = f64::from(grid_columns(grid)) * grid.spacing_m.0;
        require(side_m > 0.0 && side_m <= MAX_GRID_SIDE_M, part, "a grid must be wider than 0 and at most 100 km")?;
        count += grid.nodes.0 as usize;
    }
    if !(1..=MAX_NODES as usize).contains(&count) {
        return Err((None, format!("the scene has {count} nodes; give it 1 to {MAX_NODES}, by [[node]] or [grid]")));
    }
    // Some file systems take upper and lower case for the same.
    let mut names: HashSet<_> = (spec.node.len()..count).map(|index| node_name(None, index).to_lowercase()).collect();
    for (index, part) in spec.node.iter().enumerate() {
        let name = node_name(part.get_ref().name.as_ref(), index);
        require(part.get_ref().position_m.is_some(), part, "a node needs a position_m")?;
        require(names.insert(name.to_lowercase()), part, format_args!("two nodes are called '{name}'"))?;
    }
    Ok(())
}

fn check_surroundings(spec: &SceneSpec) -> Result<(), Fault> {
    require(spec.gospa_cutoff_m.get_ref().0 > 0.0, &spec.gospa_cutoff_m, "gospa_cutoff_m must be above 0")?;
    check_speed(spec, &spec.air, spec.air.get_ref().wind_mps.0.norm())?;
    for (index, part) in spec.wall.iter().enumerate() {
        require(index < MAX_WALLS, part, format_args!("a scene has at most {MAX_WALLS} walls"))?;
        require(
            (part.get_ref().to_m.0 - part.get_ref().from_m.0).norm() > 0.0,
            part,
            "a wall's ends are in one place",
        )?;
    }
    Ok(())
}

fn check_speed<T>(spec: &SceneSpec, part: &Spanned<T>, speed_mps: f64) -> Result<(), Fault> {
    let limit_mps = MAX_MACH * Medium::new(spec.air.get_ref()).speed_mps;
    let cause = format_args!("{speed_mps} m/s is above {limit_mps:.0}, which is {MAX_MACH} of the wave speed");
    require(speed_mps <= limit_mps, part, cause)
}

fn check_bursts<T>(part: &Spanned<T>, bursts: Option<BurstSpec>) -> Result<(), Fault> {
    let long_enough = bursts.is_none_or(|bursts| bursts.on_s.0[0] >= MIN_BURST_S);
    require(long_enough, part, format_args!("a burst lasts at least {MIN_BURST_S} s"))
}

fn check_source(spec: &SceneSpec, part: &Spanned<SourceSpec>) -> Result<(), Fault> {
    let source = part.get_ref();
    let is_synthetic = source.sound.is_some() || source.pitch_hz.is_some();
    require(source.file.is_none() || !is_synthetic, part, "a source with a file has no sound or pitch_hz")?;
    require(
        source.position_m.is_some() == source.path_m.is_empty(),
        part,
        "a source needs position_m or path_m, not both",
    )?;
    require(source.path_m.is_empty() || source.speed_mps.0 > 0.0, part, "a path needs a speed_mps above 0")?;
    let in_band = source.pitch_hz.is_none_or(|pitch| pitch.0 <= f64::from(spec.rate_hz.0) / 4.0);
    require(in_band, part, "pitch_hz is above a quarter of the scene's rate_hz")?;
    let in_order = source.start_s.zip(source.end_s).is_none_or(|(start, end)| start.0 < end.0);
    require(in_order, part, "end_s is not after start_s")?;
    check_speed(spec, part, source.speed_mps.0)?;
    check_bursts(part, source.bursts)
}

fn check_sources(spec: &SceneSpec) -> Result<(), Fault> {
    let mut lasting = spec.source.len();
    for part in &spec.walkers {
        check_speed(spec, part, part.get_ref().speed_mps.0[1])?;
        check_bursts(part, part.get_ref().bursts)?;
        lasting += part.get_ref().count.0 as usize;
    }
    let mut count = lasting;
    for part in &spec.bang {
        let times_s = &part.get_ref().times_s;
        require(!times_s.is_empty(), part, "times_s is empty")?;
        let in_time = times_s.iter().all(|time| time.0 < f64::from(spec.duration_s.0));
        require(in_time, part, "a bang comes after the scene's duration_s")?;
        count += times_s.len();
    }
    if count > MAX_SOURCES as usize {
        return Err((None, format!("the scene has {count} sources, walkers and bangs; the limit is {MAX_SOURCES}")));
    }
    let mut names: HashSet<_> = (spec.source.len()..lasting).map(|index| source_name(None, index)).collect();
    for (index, part) in spec.source.iter().enumerate() {
        let name = source_name(part.get_ref().name.as_ref(), index);
        require(names.insert(name.clone()), part, format_args!("two sources are called '{name}'"))?;
        check_source(spec, part)?;
    }
    Ok(())
}
