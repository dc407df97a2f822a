//! `tyto-sim demo`: the real server and real nodes on loopback, listening to a simulated yard.

mod lesson;
mod map;

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use console::Term;
use tokio::task::JoinSet;
use tyto_common::program::now;
use tyto_common::time::Time;
use tyto_common::track::{Track, TrackStatus};
use tyto_edge::{Format, Hearing, Naming, Node};
use tyto_fusion::{DEAF_NODE, Rule, Server, Setup, Store};
use tyto_proto::{ServerUrl, v1};
use tyto_scene::{Renderer, Scene, Scorer, World};

const SECOND: Duration = Duration::from_secs(1);
/// Audio is rendered in blocks of this share of a second.
const BLOCKS_PER_SECOND: usize = 50;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Print a line a second in place of the moving map.
    #[arg(long)]
    headless: bool,
    /// How long to run. Ctrl-C ends it early.
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=86_400))]
    seconds: u32,
    /// Decides the noise and the nodes' headings.
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

#[tokio::main]
pub(crate) async fn run(arguments: &Arguments) -> Result<()> {
    let world = Scene::built_in("demo")?.world(arguments.seed);
    let (setup, store) = (Setup { site: world.site(), ..Setup::default() }, Store::temporary()?);
    // The demo's nodes know other labels than those of the usual rules.
    let mut rules = vec![Rule::on("gunshot", &["gunshot"]), Rule::on("drone", &["drone"])];
    rules.extend(Rule::defaults().into_iter().filter(|rule| rule.labels == [DEAF_NODE]));
    store.put_document("rules", &rules)?;
    let mut server = Server::bind(setup, (Ipv4Addr::LOCALHOST, 0).into(), store)?;
    let url: ServerUrl = server.address().to_string().parse().map_err(|cause: String| anyhow!(cause))?;
    tracing::info!("to follow it from another terminal: tyto-fusion watch --server {url}");
    writeln!(io::stdout(), "The console is at http://{}", server.open_console(None)?)?;
    let serving = tokio::spawn(server.run());

    let renderers = (0..world.nodes().len()).map(|index| world.renderer(index)).collect::<Result<Vec<_>, _>>()?;
    let naming = Some(Naming::new(lesson::classifier()?));
    let start = (now() + SECOND / 2).ceil_to(SECOND);
    let (stop, mut nodes) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
    for (place, renderer) in world.site().nodes.into_iter().zip(renderers) {
        let hearing = Hearing { array: Some(world.array().clone()), naming: naming.clone(), ..Hearing::default() };
        let (node, rate_hz, stop) = (Node::start(place.name, hearing, url.clone())?, world.rate_hz(), stop.clone());
        nodes.spawn_blocking(move || play(node, renderer, rate_hz, start, &stop));
    }

    let (mut scorer, mut seconds) = (Scorer::new(world.gospa_cutoff_m(), start), 0);
    let mut screen = Screen::new(arguments.headless);
    let following = async {
        let mut updates = url.watch(Default::default()).await?;
        while seconds < arguments.seconds {
            let update: v1::Update = updates.message().await?.context("the server has stopped")?;
            let time_s = Time::from_nanos(update.time_ns).seconds_since(start);
            let tracks = update.tracks.into_iter().map(Track::from);
            let tracks: Vec<_> = tracks.filter(|track| track.status != TrackStatus::Ended).collect();
            tracks.iter().for_each(|track| scorer.push(track));
            if time_s > 0.0 && update.events.is_empty() && update.alerts.is_empty() {
                screen.show(&world, time_s, &tracks)?;
                seconds = time_s as u32;
            }
        }
        anyhow::Ok(())
    };
    let ending = tokio::select! {
        followed = following => followed,
        served = serving => served.unwrap_or_else(|panic| Err(panic.into())),
        interrupted = tokio::signal::ctrl_c() => interrupted.map_err(Into::into),
    };
    stop.store(true, Ordering::Relaxed);
    ending?;
    nodes.join_all().await.into_iter().collect::<Result<()>>()?;
    let score = scorer.score(seconds.min(arguments.seconds), |time_s| world.truth_at(time_s));
    let (gospa_m, found, false_tracks) = (score.gospa_per_source_m, 1.0 - score.missed_share, score.false_tracks);
    let details = format!("{:.0}% of the sources' time tracked, {false_tracks:.2} false tracks", 100.0 * found);
    Ok(writeln!(io::stdout(), "GOSPA {gospa_m:.2} m per source over {seconds} s ({details})")?)
}

fn play(node: Node, mut renderer: Renderer, rate_hz: u32, start: Time, stop: &AtomicBool) -> Result<()> {
    let channels = renderer.channels();
    let mut player = node.player(Format { rate_hz, channels }, start)?;
    let mut block = vec![0.0; rate_hz as usize / BLOCKS_PER_SECOND * channels];
    while !stop.load(Ordering::Relaxed) {
        renderer.render(&mut block);
        player.play(&block);
    }
    drop(player);
    node.hang_up();
    Ok(())
}

/// A map that is drawn over and over on a terminal, and a line a second anywhere else.
struct Screen {
    terminal: Option<Term>,
    drawn_lines: usize,
}

impl Screen {
    fn new(headless: bool) -> Self {
        Self { terminal: Some(Term::buffered_stdout()).filter(|term| term.is_term() && !headless), drawn_lines: 0 }
    }

    fn show(&mut self, world: &World, time_s: f64, tracks: &[Track]) -> io::Result<()> {
        let Some(terminal) = &self.terminal else {
            let place = |Track { label, fix, .. }: &Track| {
                let name = label.as_ref().map_or("?", |label| &label.name);
                format!("  {name} ({:.1}, {:.1})", fix.position_m[0], fix.position_m[1])
            };
            let places: String = tracks.iter().map(place).collect();
            if time_s.fract() == 0.0 {
                writeln!(io::stdout(), "{time_s:3} s  {} tracks{places}", tracks.len())?;
            }
            return Ok(());
        };
        let (rows, columns) = terminal.size();
        let lines = map::draw(&world.site(), &world.truth_at(time_s), tracks, time_s, [columns, rows].map(usize::from));
        terminal.clear_last_lines(self.drawn_lines)?;
        for line in &lines {
            terminal.write_line(&console::truncate_str(line, usize::from(columns) - 1, ""))?;
        }
        self.drawn_lines = lines.len();
        terminal.flush()
    }
}
