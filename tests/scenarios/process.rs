//! Starts programs, and waits for what they print.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

/// Only a test that fails waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(folder) = std::env::var_os("TYTO_BIN") {
        return folder.into();
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--quiet", "--workspace", "--bins"]);
    // Build scripts that watch these would otherwise run again, and again at the next `cargo test`.
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
    {
        cargo.env_remove(name);
    }
    assert!(cargo.args((!cfg!(debug_assertions)).then_some("--release")).status().unwrap().success());
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
});

/// One of Tyto's programs, as in `tyto("edge observe a.wav", folder)`. No word may hold a space.
pub(crate) fn tyto(words: &str, folder: &Path) -> Command {
    let (program, words) = words.split_once(' ').unwrap();
    let mut command = Command::new(PROGRAMS.join(format!("tyto-{program}")));
    command.args(words.split_whitespace()).current_dir(folder).env("TYTO_MODELS", folder).env("XDG_DATA_HOME", folder);
    command
}

#[derive(Default)]
struct Received {
    lines: Vec<String>,
    has_ended: bool,
}

/// The lines of one stream.
#[derive(Clone, Default)]
pub(crate) struct Lines(Arc<Mutex<Received>>);

impl Lines {
    fn of(stream: impl Read + Send + 'static) -> Self {
        let lines = Self::default();
        let received = lines.0.clone();
        std::thread::spawn(move || {
            BufReader::new(stream)
                .lines()
                .map_while(Result::ok)
                .for_each(|line| received.lock().unwrap().lines.push(line));
            received.lock().unwrap().has_ended = true;
        });
        lines
    }

    fn wait<T>(&self, mut find: impl FnMut(&[String], bool) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            {
                let Received { lines, has_ended } = &*self.0.lock().unwrap();
                if let Some(found) = find(lines, *has_ended) {
                    return found;
                }
                let last = lines[lines.len().saturating_sub(30)..].join("\n");
                assert!(!has_ended && Instant::now() < deadline, "what was awaited never came, after:\n{last}");
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Waits for a line that holds `text`, and gives what follows that.
    pub(crate) fn after(&self, text: &str) -> String {
        self.wait(|lines, _| lines.iter().find_map(|line| Some(line.split_once(text)?.1.to_owned())))
    }

    /// Waits for a line of JSON that passes a test.
    pub(crate) fn object(&self, passes: impl Fn(&Value) -> bool) -> Value {
        self.wait(|lines, _| lines.iter().map(|line| serde_json::from_str(line).unwrap()).find(&passes))
    }

    /// The lines of JSON so far that have this `type`.
    pub(crate) fn objects(&self, kind: &str) -> Vec<Value> {
        let lines = self.wait(|lines, _| Some(lines.to_vec()));
        lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|it| it["type"] == kind).collect()
    }

    /// Waits for the stream's end.
    pub(crate) fn all(&self) -> String {
        self.wait(|lines, has_ended| has_ended.then(|| lines.join("\n")))
    }
}

/// A program that is killed when this is dropped.
pub(crate) struct Process {
    child: Child,
    pub(crate) output: Lines,
    pub(crate) log: Lines,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Self {
        let piped = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { output: Lines::of(child.stdout.take().unwrap()), log: Lines::of(child.stderr.take().unwrap()), child }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// As in `signal("TERM")`.
    #[cfg(unix)]
    pub(crate) fn signal(&self, name: &str) {
        Self::start(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())])).succeeds();
    }

    /// Waits for it to end well, and gives its output.
    pub(crate) fn succeeds(mut self) -> String {
        let log = self.log.all();
        assert!(self.child.wait().unwrap().success(), "{log}");
        self.output.all()
    }

    /// Waits for it to end with an error, not a panic, and gives its log.
    pub(crate) fn fails(mut self) -> String {
        let log = self.log.all();
        assert_eq!(self.child.wait().unwrap().code(), Some(1), "{log}");
        log
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
