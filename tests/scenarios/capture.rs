//! Live capture from a fake ALSA device, which reads its samples from a pipe.

use std::io::Write;
use std::process::Command;

use tyto_audio::AudioFile;
use tyto_common::program::now;

use crate::process::{Process, tyto};
use crate::site::{SQUARE, Site, number};

/// What the node asks of a card at 16 kHz.
const BLOCK_FRAMES: usize = 400;

/// A node whose card hears its recording from now on, in samples of `format`.
fn captured(site: &Site, node: &str, address: &str, format: &'static str) -> Process {
    let pipe = site.path(&format!("{node}.pipe"));
    Process::start(Command::new("mkfifo").arg(&pipe)).succeeds();
    let card = format!(
        "pcm.fake {{ type file; slave.pcm {{ type null }}; file \"/dev/null\"; infile \"{}\"; format raw; \
         hint {{ show on; description \"fake array\" }} }}",
        pipe.display()
    );
    site.write(&format!("{node}.alsa"), &card);
    let samples = AudioFile::open(&site.path(&format!("{node}.wav"))).unwrap().read_to_end().unwrap();
    std::thread::spawn(move || -> std::io::Result<()> {
        // Open for reading too, so that the pipe stays whole while the node probes the card.
        let (mut pipe, start) = (std::fs::File::options().read(true).write(true).open(pipe)?, now());
        for (count, block) in (1..).zip(samples.chunks(6 * BLOCK_FRAMES)) {
            std::thread::sleep(start.plus_samples(count * BLOCK_FRAMES as u64, 16_000).since(now()));
            let bytes = |&sample: &f32| match format {
                "i16" => ((sample * 32_768.0 * 8.0) as i16).to_le_bytes().to_vec(),
                "i24" => ((sample * 8_388_608.0) as i32).to_le_bytes().to_vec(),
                "i32" => ((sample * 2_147_483_648.0) as i32).to_le_bytes().to_vec(),
                _ => sample.to_le_bytes().to_vec(),
            };
            pipe.write_all(&block.iter().flat_map(bytes).collect::<Vec<_>>())?;
        }
        Ok(())
    });
    let settings = format!("node = '{node}'\narray = 'array.csv'\nserver = '{address}'\nsample_format = '{format}'");
    site.write(&format!("{node}.toml"), &settings);
    let mut run = tyto(&format!("edge run --config {node}.toml --device fake"), site.folder());
    Process::start(run.env("ALSA_CONFIG_PATH", site.path(&format!("{node}.alsa"))))
}

#[test]
#[ignore = "needs TYTO_BIN with the capture feature"]
fn a_card_gives_the_same_direction_in_every_sample_format() {
    for format in ["i16", "i24", "i32", "f32"] {
        let site = Site::new(30, &["node = [{ position_m = [0, 0] }]\nsource = [{ position_m = [10, 10] }]"]);
        let server = site.serve();
        let node = captured(&site, "n1", &server.address, format);
        node.log.after(&format!("capturing 6 channels of {format} at 16000 Hz"));
        let bearing = server.watch.output.object(|line| line["type"] == "bearing");
        assert!((number(&bearing, "compass_deg") - 45.0).abs() < 2.0, "{format}: {bearing}");
    }
}

#[test]
#[ignore = "needs TYTO_BIN with the capture feature"]
fn a_node_without_its_card_says_so_and_shows_as_deaf() {
    let site = Site::new(1, &[SQUARE]);
    let server = site.serve();
    site.write("none.alsa", "");
    let mut run = tyto(&format!("edge run --node n1 --device respeaker --server {}", server.address), site.folder());
    let node = Process::start(run.env("ALSA_CONFIG_PATH", site.path("none.alsa")));
    node.log.after("no input device is named 'respeaker'");
    server.watch.output.object(|line| line["node"] == "n1" && line["status"] == "deaf");
}
