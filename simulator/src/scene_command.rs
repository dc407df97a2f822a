//! `tyto-sim scene`: writes a scene's files.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rayon::prelude::*;
use tyto_audio::{AudioFile, AudioWriter, Encoding};
use tyto_common::observations::ObservationWriter;
use tyto_common::program::read_text;
use tyto_common::table::TableWriter;
use tyto_scene::{MAX_RECORDING_S, Node, Recording, Renderer, Scene, TrueSource, World};

use crate::scene_folder::{Facts, TRUTH_FILE, write_file};

/// Audio for more nodes than this is taken for an oversight: a minute of it is 17 GB.
const MAX_AUDIO_NODES: usize = 1000;
/// What a WAV file's 32-bit sizes can count, less its header.
const MAX_WAV_BYTES: u64 = (1 << 32) - 200;
const SAMPLE_BYTES: u64 = 3;
const NO_AUDIO_HINT: &str = "use --no-audio, or put audio = false in the scene";

const OBSERVATIONS_FILE: &str = "observations.csv";
const NODES_FILE: &str = "nodes.csv";
const ARRAY_FILE: &str = "array.csv";
const TRUE_NODES_FILE: &str = "truth-nodes.csv";
const TRUE_EVENTS_FILE: &str = "truth-events.csv";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[arg(value_name = "NAME|FILE.toml", help = format!("A scene file, or one of: {}", Scene::built_in_names().join(", ")))]
    scene: PathBuf,
    /// The same seed gives the same files.
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    /// The folder to write. A scene written there earlier is replaced.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Write everything but the WAV files.
    #[arg(long)]
    no_audio: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { scene: name, seed, out: folder, no_audio } = arguments;
    let mut scene = read_scene(name)?;
    let with_audio = scene.wants_audio() && !no_audio;
    let mut inputs = vec![name.clone()];
    for file in scene.recording_files() {
        let path = name.with_file_name("").join(&file);
        if with_audio {
            scene.set_recording(&file, read_recording(&path)?);
        }
        inputs.push(path);
    }
    let world = scene.world(*seed);
    let recorded = if with_audio { check_audio(&world).map(|()| world.nodes())? } else { &[] };
    let unusual: Vec<_> = recorded.iter().filter(|node| *node.array != *world.array()).collect();

    let tables = [OBSERVATIONS_FILE, NODES_FILE, ARRAY_FILE, TRUTH_FILE, TRUE_NODES_FILE, TRUE_EVENTS_FILE];
    let of_nodes = recorded.iter().map(wav_name).chain(unusual.iter().copied().map(array_name));
    let facts = Facts {
        scene: name.file_stem().unwrap_or_default().to_string_lossy().into(),
        seed: *seed,
        duration_s: world.duration_s(),
        gospa_cutoff_m: world.gospa_cutoff_m(),
        wave_speed_mps: world.wave_speed_mps(),
        wind_mps: world.wind_mps(),
        files: tables.into_iter().map(String::from).chain(of_nodes).collect(),
    };
    facts.claim(folder, &inputs)?;

    write_file(folder, NODES_FILE, |output| Ok(world.site().write(output)?))?;
    write_file(folder, ARRAY_FILE, |output| Ok(world.array().write(output)?))?;
    for node in unusual {
        write_file(folder, &array_name(node), |output| Ok(node.array.write(output)?))?;
    }
    write_file(folder, TRUTH_FILE, |output| write_truth(&world, output))?;
    write_file(folder, TRUE_NODES_FILE, |output| write_true_nodes(&world, output))?;
    write_file(folder, TRUE_EVENTS_FILE, |output| write_true_events(&world, output))?;
    write_file(folder, OBSERVATIONS_FILE, |output| write_observations(&world, output))?;
    recorded.par_iter().enumerate().try_for_each(|(index, node)| {
        write_file(folder, &wav_name(node), |output| write_wav(&world, world.renderer(index)?, output))
    })?;
    let content = if with_audio { "audio and observations" } else { "observations" };
    eprintln!("wrote {} s of {content} from {} nodes to {}", world.duration_s(), world.nodes().len(), folder.display());
    Ok(())
}

fn wav_name(node: &Node) -> String {
    format!("{}.wav", node.name)
}

fn array_name(node: &Node) -> String {
    format!("{}.array.csv", node.name)
}

/// A bare word is a built-in scene, and anything else a file.
fn read_scene(name: &Path) -> Result<Scene> {
    if let Some(word) = name.to_str().filter(|name| !name.contains(['.', '/', '\\'])) {
        return Ok(Scene::built_in(word)?);
    }
    let (file, text) = (name.display(), read_text(name)?);
    Scene::from_toml(&text).map_err(|error| anyhow!("{file}{} {error}", if error.line.is_some() { "," } else { ":" }))
}

/// The first channel. A mix of the channels of an array's recording would be comb-filtered.
fn read_recording(path: &Path) -> Result<Recording> {
    let mut audio = AudioFile::open(path)?;
    let (rate_hz, channels, mut samples) = (audio.rate_hz(), audio.channels(), Vec::new());
    while let Some(block) = audio.next_block()? {
        samples.extend(block.iter().step_by(channels));
        if samples.len() as u64 > u64::from(MAX_RECORDING_S) * u64::from(rate_hz) {
            // It will be refused, so the rest need not be read.
            break;
        }
    }
    Recording::new(samples, rate_hz).with_context(|| path.display().to_string())
}

/// Refuses, before anything is written, audio that could not be.
fn check_audio(world: &World) -> Result<()> {
    let nodes = world.nodes().len();
    ensure!(nodes <= MAX_AUDIO_NODES, "audio is for at most {MAX_AUDIO_NODES} nodes, not {nodes}; {NO_AUDIO_HINT}");
    let channel_bytes = u64::from(world.duration_s()) * u64::from(world.rate_hz()) * SAMPLE_BYTES;
    for node in world.nodes() {
        let fits = channel_bytes * node.array.microphones().len() as u64 <= MAX_WAV_BYTES;
        ensure!(fits, "{} would pass the 4 GiB that WAV allows; shorten the scene, {NO_AUDIO_HINT}", wav_name(node));
    }
    world.renderer(0).map(drop).map_err(|error| anyhow!("{error}; {NO_AUDIO_HINT}"))
}

fn write_wav(world: &World, mut renderer: Renderer, output: impl Write + Seek) -> Result<()> {
    // At 16 bits, rounding would be as loud as a microphone's own hiss.
    let mut writer = AudioWriter::new(output, Encoding::Wav24, world.rate_hz(), renderer.channels())?;
    let mut second = vec![0.0; world.rate_hz() as usize * renderer.channels()];
    for _ in 0..world.duration_s() {
        renderer.render(&mut second);
        writer.write(&second)?;
    }
    Ok(writer.finish()?)
}

fn write_observations(world: &World, output: impl Write) -> Result<()> {
    let mut writer = ObservationWriter::new(output)?;
    world.reports().try_for_each(|report| writer.write(&report))?;
    Ok(writer.flush()?)
}

/// Ends a row of either kind of truth.
fn end_with_place(table: &mut TableWriter<impl Write>, source: &TrueSource) -> Result<()> {
    let [x_m, y_m, z_m] = source.position_m;
    Ok(table.number(x_m, 4).number(y_m, 4).number(z_m, 4).text(&*source.label).end_row()?)
}

fn write_truth(world: &World, output: impl Write) -> Result<()> {
    let mut table = TableWriter::new(output, &["time_s", "source", "x_m", "y_m", "z_m", "label"])?;
    for second in 0..=world.duration_s() {
        for source in world.truth_at(second.into()) {
            end_with_place(table.value(Some(second)).text(&*source.name), &source)?;
        }
    }
    Ok(table.flush()?)
}

fn write_true_events(world: &World, output: impl Write) -> Result<()> {
    let mut table = TableWriter::new(output, &["event", "time_s", "x_m", "y_m", "z_m", "label"])?;
    for event in world.events() {
        end_with_place(table.text(&*event.source.name).number(event.time_s, 9), &event.source)?;
    }
    Ok(table.flush()?)
}

fn write_true_nodes(world: &World, output: impl Write) -> Result<()> {
    let mut table = TableWriter::new(output, &["node", "heading_deg", "gain_db", "clock_offset_s", "clock_drift_ppm"])?;
    for node in world.nodes() {
        table.text(&*node.name).number(node.true_heading.degrees(), 3).number(node.gain_db, 2);
        table.number(node.clock.offset_s, 9).number(node.clock.drift_ppm, 3).end_row()?;
    }
    Ok(table.flush()?)
}
