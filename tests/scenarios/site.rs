//! A simulated site in a temporary folder, with its server and nodes.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tyto_common::program::now;
use tyto_common::time::Time;

use crate::process::{PATIENCE, Process, tyto};

/// Four nodes, `n1` to `n4`, at the corners of a 30 m square.
pub(crate) const SQUARE: &str = "grid = { nodes = 4, spacing_m = 30 }\n";
/// One source that walks across it.
pub(crate) const WALKER: &str = "[[source]]\nsound = 'engine'\npath_m = [[8, 12], [24, 18]]\nspeed_mps = 1\n";

pub(crate) struct Site(tempfile::TempDir);

/// A server, and `watch` on it.
pub(crate) struct Server {
    pub(crate) serve: Process,
    pub(crate) watch: Process,
    pub(crate) address: String,
    /// The console's URL.
    pub(crate) console: String,
}

/// A whole second by which programs that start now are ready.
pub(crate) fn soon() -> Time {
    (now() + Duration::from_secs(1)).ceil_to(Duration::from_secs(1))
}

/// An address on which nothing listens yet.
pub(crate) fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

impl Site {
    /// `parts` are the rest of a scene file.
    pub(crate) fn new(duration_s: u32, parts: &[&str]) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        site.write("scene.toml", &format!("duration_s = {duration_s}\n{}", parts.concat()));
        site.start("sim scene scene.toml --out .").succeeds();
        site
    }

    pub(crate) fn folder(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn start(&self, words: &str) -> Process {
        Process::start(&mut tyto(words, self.folder()))
    }

    pub(crate) fn serve(&self) -> Server {
        self.serve_with("--listen 127.0.0.1:0")
    }

    /// Returns once `watch` has its snapshot.
    pub(crate) fn serve_with(&self, words: &str) -> Server {
        self.watching(self.start(&format!("fusion serve --nodes nodes.csv {words}")))
    }

    /// A server in the folder `data`, for [`Server::set_disk_full`].
    #[cfg(target_os = "linux")]
    pub(crate) fn serve_on_small_disk(&self, words: &str) -> Server {
        // With that signal ignored, a write past the limit on files fails as one to a full disk does.
        let plain = tyto(&format!("fusion serve --nodes nodes.csv --data data {words}"), self.folder());
        let mut command = std::process::Command::new("sh");
        command.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]).arg(plain.get_program()).args(plain.get_args());
        self.watching(Process::start(command.current_dir(self.folder())))
    }

    /// Returns once `watch` has seen a node.
    pub(crate) fn watching(&self, serve: Process) -> Server {
        let address = serve.log.after("gRPC on ");
        let watch = self.start(&format!("fusion watch --server {address}"));
        watch.output.object(|line| line["type"] == "node");
        Server { console: serve.log.after("the console is at "), serve, watch, address }
    }

    /// Plays the recordings of nodes `n1` to `n{count}`.
    pub(crate) fn play(&self, count: usize, address: &str, start: Time) -> Vec<Process> {
        let words = |n| format!("edge run --input n{n}.wav --array array.csv --server {address} --start {start}");
        (1..=count).map(|n| self.start(&words(n))).collect()
    }

    /// What `tyto-sim score` makes of the tracks that `watch` has printed.
    pub(crate) fn score(&self, server: &Server, start: Time) -> Value {
        let columns = ["time_s", "track", "x_m", "y_m", "vx_mps", "vy_mps"];
        let row = |line: Value| columns.map(|column| line[column].to_string().replace("null", "")).join(",");
        let rows: Vec<_> = server.watch.output.objects("track").into_iter().map(row).collect();
        self.write("tracks.csv", &format!("{}\n{}", columns.join(","), rows.join("\n")));
        self.start(&format!("sim score . tracks.csv --start {start}")).succeeds().parse().unwrap()
    }

    /// Plays the whole scene, and scores it.
    pub(crate) fn run(&self, nodes: usize) -> (Server, Value) {
        let (server, start) = (self.serve(), soon());
        self.play(nodes, &server.address, start).into_iter().for_each(|node| drop(node.succeeds()));
        let score = self.score(&server, start);
        (server, score)
    }
}

/// Gives the status and the text of the answer. `body` is JSON, or empty.
pub(crate) fn call(method: &str, url: &str, body: &str) -> (u16, String) {
    let request = ureq::http::Request::builder().method(method).uri(url).header("content-type", "application/json");
    let mut response = browser().run(request.body(body).unwrap()).unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

pub(crate) fn browser() -> ureq::Agent {
    ureq::Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(PATIENCE)).build().into()
}

impl Server {
    /// As in `call("GET", "/api/site", "")`.
    pub(crate) fn call(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        call(method, &format!("{}{path}", self.console), body)
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn set_disk_full(&self, is_full: bool) {
        let limits = Some((if is_full { 0 } else { rlimit::INFINITY }, rlimit::INFINITY));
        rlimit::prlimit(self.serve.id().cast_signed(), rlimit::Resource::FSIZE, limits, None).unwrap();
    }

    /// Waits for the console to be told something that passes a test.
    pub(crate) fn notices(&self, passes: impl Fn(&str) -> bool) {
        let stream = browser().get(format!("{}/api/live", self.console)).call().unwrap().into_body().into_reader();
        let messages = BufReader::new(stream).lines().map(Result::unwrap);
        let mut messages = messages.filter_map(|line| line.strip_prefix("data: ")?.parse::<Value>().ok());
        assert!(messages.any(|message| passes(&message["notices"].to_string())));
    }

    /// Waits for a track that is heard after `time`.
    pub(crate) fn track_after(&self, time: Time) -> Value {
        self.watch.output.object(|line| line["status"] == "heard" && number(line, "time_s") > time.seconds())
    }

    /// Waits for a node to have a problem with these words in it.
    pub(crate) fn problem(&self, node: &str, words: &str) {
        self.watch.output.object(|line| line["node"] == node && line["problems"].to_string().contains(words));
        self.serve.log.after(words);
    }
}

pub(crate) fn number(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap_or_else(|| panic!("no number '{key}' in {object}"))
}
