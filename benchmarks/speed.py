"""Every command and API, on half the usual input and on ten times the usual, beside a peer or a floor."""

import csv
import io
import json
import math
import os
import random
import shutil
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from typing import Any

import grpc
import noisereduce
import soundfile
from classification import HOP, RATE_HZ, onnx_runtime_s
from direction import METHODS
from events import plain_solver_s
from harness import ROOT, Bench, Run, Word, arguments, read_table, run
from live import follow, serving, started, usage
from scipy import fft, signal

# Inputs as multiples of the usual one.
SMALL, LARGE = 0.5, 10
# How much faster than its input a cost may grow, given the noise of a shared machine. A square gives 20.
MOST_GROWTH = 3
# What is quicker is done again, and its least time counts.
ENOUGH_S = 0.2
LIVE_S = 6
FRAME = 512
# Near the equator, so that a degree is as long each way.
METRES_PER_DEGREE = 111_000


@dataclass(frozen=True)
class Floor:
    """What a peer takes for the same job, or a library for a part of it that cannot be left out."""

    name: str
    cpu_s: float


@dataclass(frozen=True)
class Cost:
    """One job at one size."""

    cpu_s: float
    peak_mib: float
    floor: Floor

    def growth_from(self, small: "Cost") -> float:
        """Over that of the input. Among more nodes each hears more, and the floor shows by how much."""
        return self.cpu_s / small.cpu_s / max(LARGE / SMALL, self.floor.cpu_s / small.floor.cpu_s)

    def cells(self) -> list[str]:
        """CPU, its ratio to the floor, and memory."""
        return [short(1000 * self.cpu_s), short(self.cpu_s / self.floor.cpu_s), f"{self.peak_mib:.0f}"]


Costs = Iterator[tuple[str, Cost]]


def short(number: float) -> str:
    """Two significant digits, without an exponent."""
    return f"{float(f'{number:.2g}'):,g}"


def least_s(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    """The CPU time of some work."""
    times_s: list[float] = []
    while sum(times_s) < ENOUGH_S and len(times_s) < 5:
        began_s = clock()
        work()
        times_s.append(clock() - began_s)
    return min(times_s)


def cost(floor: Floor, *command: Word) -> Cost:
    """A whole process, with its start and its files."""
    runs = [run(*command)]
    while sum(done.cpu_s for done in runs) < ENOUGH_S and len(runs) < 3:
        runs.append(run(*command))
    return beside(floor, min(runs, key=lambda done: done.cpu_s))


@cache
def bare_start() -> Floor:
    """A program that does nothing."""
    return Floor("`true`", min(run("true").cpu_s for _ in range(5)))


def beside(floor: Floor, done: Run) -> Cost:
    """A finished program's cost. No program can take less than a start, however little it has to do."""
    return Cost(done.cpu_s, done.peak_mib, Floor(floor.name, max(floor.cpu_s, bare_start().cpu_s)))


def spectra(files: list[Path]) -> Floor:
    """Decoding, and a 32 ms spectrum of each channel every 16 ms."""
    window = signal.windows.hann(FRAME).astype("float32")

    def work() -> None:
        for file in files:
            for block in soundfile.blocks(file, 64 * FRAME, dtype="float32", always_2d=True, fill_value=0):
                for _ in range(2):
                    fft.rfft(block.T.reshape(-1, FRAME) * window)

    return Floor("spectra", least_s(work))


def parsing(table: Path) -> Floor:
    """Reading a table's rows."""
    return Floor("read CSV", least_s(lambda: read_table(table)))


def writing(table: Path) -> Floor:
    """Writing a table's rows from numbers in memory."""

    def typed(cell: str) -> float | str:
        try:
            return float(cell)
        except ValueError:
            return cell

    rows = [list(map(typed, row)) for row in csv.reader(io.StringIO(table.read_text()))]
    return Floor("write CSV", least_s(lambda: csv.writer(io.StringIO()).writerows(rows)))


def grid(nodes: float, seconds: float, more: str = "") -> str:
    """A scene of observations with a walker for every three nodes."""
    return (
        f"duration_s = {seconds:.0f}\naudio = false\n{more}\n"
        f"grid = {{ nodes = {nodes:.0f}, spacing_m = 110, jitter_m = 25 }}\n"
        f"walkers = [{{ count = {math.ceil(nodes / 3)}, level_db = [85, 93], speed_mps = [1, 5] }}]\n"
    )


def shots(count: float, seconds: float, side_m: float) -> str:
    """Bangs at random places in a square, evenly spread over a time."""
    draw = random.Random(7)
    return "".join(
        f"[[bang]]\nposition_m = [{draw.uniform(0, side_m)}, {draw.uniform(0, side_m)}]\nlabel = 'gunshot'\n"
        f"times_s = [{0.5 + shot * (seconds - 3) / count}]\n"
        for shot in range(round(count))
    )


def put_on_earth(scene: Path) -> None:
    """Give a scene's nodes by latitude and longitude, which GeoJSON needs."""
    lines = ["node,latitude,longitude,altitude_m,heading_deg"]
    for row in read_table(scene / "nodes.csv"):
        north, east = (float(row[axis]) / METRES_PER_DEGREE for axis in ("y_m", "x_m"))
        lines.append(f"{row['node']},{north},{east},{row['z_m']},{row['heading_deg']}")
    (scene / "nodes.csv").write_text("\n".join(lines))


@contextmanager
def mirror(folder: Path) -> Iterator[str]:
    """A web server on loopback that gives one file of a folder, and its address."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"


@dataclass
class Jobs:
    """Each part gives the costs of its jobs at this multiple of the usual size."""

    bench: Bench
    scale: float
    models: dict[str, Path] = field(default_factory=dict)

    def out(self, name: str) -> Path:
        """A file for a result."""
        return self.bench.scratch / name

    def clips(self, each: int) -> tuple[Path, list[Path]]:
        """A folder with so many clips of ESC-50's first five classes, and its files."""
        sounds, folder = self.bench.data / "sounds/esc50", self.out(f"clips-{each}")
        rows = read_table(sounds / "labels.csv")
        for label in sorted({row["label"] for row in rows})[:5]:
            (folder / label).mkdir(parents=True)
            for row in [row for row in rows if row["label"] == label][:each]:
                shutil.copy(sounds / row["file"], folder / label)
        return folder, sorted(folder.glob("*/*"))

    def start(self) -> Costs:
        """Commands that have next to nothing to do, and an enrolment for each of 20 nodes."""
        bench, floor = self.bench, bare_start()
        for program in (bench.edge, bench.fusion, bench.sim):
            yield f"{program.name} --version", cost(floor, program, "--version")
        yield "array --plot", cost(floor, bench.edge, "array", "uma-16", "--plot", self.out("array.svg"))
        yield "demo, 3 s", beside(floor, run(bench.sim, "demo", "--headless", "--seconds", 3))
        with mirror(bench.data / "sounds/models/yamnet") as url:
            folder = f"TYTO_MODELS={self.out(f'models-{self.scale}')}"
            fetched = run("env", folder, bench.edge, "fetch-model", "--url", f"{url}/yamnet.tflite")
        yield "fetch-model, from loopback", beside(floor, fetched)
        names, data = [f"n{n}" for n in range(round(20 * self.scale))], self.out(f"members-{self.scale}")
        words: list[Word] = ["--data", data]
        yield "enroll", beside(floor, run(bench.fusion, "enroll", *names, *words, "--address=localhost", "--out", data))
        yield "share", cost(floor, bench.fusion, "share", *words)
        yield "members", cost(floor, bench.fusion, "members", *words)
        yield "revoke", beside(floor, run(bench.fusion, "revoke", *names, *words))

    def training(self) -> Costs:
        """20 clips of 5 s."""
        folder, files = self.clips(round(4 * self.scale))
        floor, edge = spectra(files), self.bench.edge
        network = self.network(sum(soundfile.info(file).duration for file in files))
        options = ["--kind embedding", "--kind tree", "--kind tree --trees 10", "--kind eigen"]
        for option in options + ["--head mlp"] * (not self.bench.quick):
            model = self.models[option] = self.out(f"{option.replace(' ', '')}.model")
            peer = floor if "tree" in option or "eigen" in option else network
            yield f"train {option}", cost(peer, edge, "train", folder, "--out", model, *option.split())
        yield "classify, each clip", cost(network, edge, "classify", *files)
        words: list[Word] = ["--clean", folder, "--noise", files[0].parent, "--steps", round(200 * self.scale)]
        self.models["vae"] = self.out("vae.model")
        yield "train-denoiser, 200 steps", cost(floor, edge, "train-denoiser", *words, "--out", self.models["vae"])

    def network(self, seconds: float) -> Floor:
        """YAMNet on so much audio. Each patch costs the same, so a hundred are timed."""
        return Floor("ONNX Runtime", onnx_runtime_s(self.bench.data, 100) / 100 * seconds * RATE_HZ / HOP)

    def audio(self) -> Costs:
        """A minute of an engine, a bird and a shot every 10 s, at four nodes of four microphones."""
        bench, seconds = self.bench, 60 * self.scale
        scene, made = bench.simulate(
            f"duration_s = {seconds:.0f}\nground_reflection = 0.2\ngrid = {{ nodes = 4, spacing_m = 35 }}\n"
            "array = { shape = 'ring', microphones = 4, radius_m = 0.04 }\n"
            "walkers = [{ count = 1, sound = 'engine', level_db = [80, 80] }, { count = 1, sound = 'chirps' }]\n"
            + shots(seconds / 10, seconds, 35)
        )
        files = sorted(scene.glob("*.wav"))
        everyone, floor = spectra(files), spectra(files[:1])
        yield "scene, with audio", beside(everyone, made)
        yield "observe --correlate", cost(everyone, bench.edge, "observe", "--correlate", *files)
        node: list[Word] = [files[0], "--array", scene / "array.csv"]
        for method in METHODS:
            words: list[Word] = [bench.edge, "observe", *node, "--no-labels"]
            yield f"observe --method {method}", cost(floor, *words, "--method", method)
        yield "observe --plot", cost(floor, *words, "--plot", self.out("plot.svg"))
        yield "observe, with labels", cost(self.network(seconds), bench.edge, "observe", *node)
        with serving(bench, scene, "--http", "127.0.0.1:0") as (_, address):
            words = ["--input", *node, "--server", address]
            yield "doctor", cost(self.network(3), bench.edge, "doctor", *words)
            past: list[Word] = ["--start", round(time.time() - seconds - 10), "--no-labels"]
            yield "run --input, catching up", beside(floor, run(bench.edge, "run", *words, *past))
        for beam in ("mvdr", "das"):
            words = ["--beam", beam, "--sources", 2, "--out", self.out(f"{beam}-{self.scale}")]
            yield f"separate --beam {beam}", beside(floor, run(bench.edge, "separate", *node, *words))
        yield "denoise --array", cost(floor, bench.edge, "denoise", *node, self.out("clean.wav"))
        yield from self.one_channel(files[0], seconds)

    def one_channel(self, recording: Path, seconds: float) -> Costs:
        """The first microphone of a recording, cleaned and named."""
        edge, mono = self.bench.edge, self.out("mono.wav")
        samples = soundfile.read(recording, dtype="float32")[0][:, 0].copy()
        soundfile.write(mono, samples, RATE_HZ, "PCM_24")
        peer = Floor("noisereduce", least_s(lambda: noisereduce.reduce_noise(samples, RATE_HZ)))
        words: list[Word] = [edge, "denoise", mono, self.out("clean.wav")]
        for method in ("wiener", "subtraction", "kalman", "rnnoise"):
            yield f"denoise --method {method}", cost(peer, *words, "--method", method)
        if "vae" in self.models:
            yield "denoise --method vae", cost(peer, *words, "--model", self.models["vae"])
        yield "denoise --plot", cost(peer, *words, "--plot", self.out("plot.svg"))
        yield "denoise, to FLAC", cost(peer, edge, "denoise", mono, self.out("clean.flac"))
        network, floor, words = self.network(seconds), spectra([mono]), [edge, "classify", "--events", mono]
        yield "classify --events", cost(network, *words)
        yield "classify --events --plot", cost(network, *words, "--plot", self.out("plot.svg"))
        for kind, against in (("embedding", network), ("tree", floor), ("eigen", floor)):
            if model := self.models.get(f"--kind {kind}"):
                yield f"classify --events, {kind}", cost(against, *words, "--model", model)

    def replay(self, scene: Path, *words: Word) -> list[Word]:
        """The command that replays a scene."""
        return [self.bench.fusion, "replay", "--nodes", scene / "nodes.csv", scene / "observations.csv", *words]

    def wide(self) -> Costs:
        """20 s of 10 nodes, and of more."""
        bench = self.bench
        scene, made = bench.simulate(grid(10 * self.scale, 20))
        observations, tracks = scene / "observations.csv", self.out("tracks.csv")
        floor = parsing(observations)
        yield "scene --no-audio", beside(writing(observations), made)
        yield "replay", (replayed := cost(floor, *self.replay(scene, "--tracks", tracks)))
        scorer = Floor("SciPy scorer", bench.script("tracking/score.py", scene, tracks).cpu_s)
        yield "score", cost(scorer, bench.sim, "score", scene, tracks)
        for option in ("--association gnn", "--filter ukf", "--filter particle", "--smooth"):
            yield f"replay {option}", cost(floor, *self.replay(scene, *option.split()))
        yield "calibrate", cost(Floor("`replay`", replayed.cpu_s), bench.fusion, "calibrate", *self.replay(scene)[2:])

    def long(self) -> Costs:
        """Five minutes of six nodes, and longer."""
        scene, _ = self.bench.simulate(grid(6, 300 * self.scale))
        put_on_earth(scene)
        floor = parsing(scene / "observations.csv")
        yield "replay", (replayed := cost(floor, *self.replay(scene)))
        yield "replay --smooth", cost(floor, *self.replay(scene, "--smooth"))
        for option, name in (("--tracks", "a.geojson"), ("--directions", "a.csv"), ("--plot", "a.svg")):
            yield f"replay {option} {name}", cost(floor, *self.replay(scene, option, self.out(name)))
        words = self.replay(scene)[2:]
        yield "calibrate", cost(Floor("`replay`", replayed.cpu_s), self.bench.fusion, "calibrate", *words)

    def sudden(self) -> Costs:
        """30 shots among nine single microphones."""
        count = 30 * self.scale
        site = "audio = false\narray = { shape = 'single' }\ngrid = { nodes = 9, spacing_m = 120, jitter_m = 30 }\n"
        text = f"duration_s = {3 * count:.0f}\n{site}observations = {{ event_names = NAMED }}\n"
        named, blind = (
            self.bench.simulate(text.replace("NAMED", flag) + shots(count, 3 * count, 240), flag)[0]
            for flag in ("true", "false")
        )
        peer = Floor("SciPy fit", plain_solver_s(named))
        yield "replay, onsets with an event", cost(peer, *self.replay(named))
        yield "replay, onsets without", cost(peer, *self.replay(blind))

    def live(self) -> Costs:
        """6 s of 50 nodes, with a shot for every ten, through a server; then its history."""
        bench, nodes, data = self.bench, 50 * self.scale, self.out(f"history-{self.scale}")
        bangs = shots(nodes / 10, LIVE_S, 110 * (math.sqrt(nodes) - 1))
        scene, _ = bench.simulate(grid(nodes, LIVE_S, "observations = { labels = true }") + bangs)
        put_on_earth(scene)
        floor = Floor("`replay`", run(*self.replay(scene)).cpu_s)
        with serving(bench, scene, "--data", data, "--http", "127.0.0.1:0") as (server, address):
            yield "serve, to its first line", so_far(bare_start(), server.pid)
            with started(bench.fusion, "watch", "--server", address, log=self.out("watch.log")) as watch:
                lines: list[Any] = []
                follow(watch, lines)
                yield "load", beside(floor, run(bench.sim, "load", scene, "--server", address))
                yield "serve", so_far(floor, server.pid)
                yield "watch", so_far(encoding(lines), watch.pid)
            yield from self.queries(server.pid, address)
        for table in ("observations", "tracks", "events", "alerts", "nodes"):
            words: list[Word] = [bench.fusion, "export", table, "--data", data, "--out"]
            run(*words, self.out("export.csv"))
            floor = writing(self.out("export.csv"))
            yield f"export {table}", cost(floor, *words, self.out("export.csv"))
            if table == "tracks":
                yield "export tracks, GeoJSON", cost(floor, *words, self.out("export.geojson"))

    def queries(self, pid: int, address: str) -> Costs:
        """The server's CPU time for each call, and for every page of each table."""
        console = self.out("serve.log").read_text().split("the console is at ")[1].split()[0]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        sys.path.append(str(ROOT / "proto"))
        history, history_calls = map(vars, grpc.protos_and_services("tyto/v1/history.proto"))
        fusion, fusion_calls = map(vars, grpc.protos_and_services("tyto/v1/fusion.proto"))
        channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])

        def served(floor: Floor, call: Callable[[], object]) -> Cost:
            return Cost(least_s(call, cpu_clock(pid)), usage(pid)[1], floor)

        def get(path: str) -> bytes:
            with opener.open(console + path) as response:
                return bytes(response.read())

        def over_http(table: str) -> list[object]:
            page = json.loads(get(f"/api/history/{table}"))
            rows: list[object] = page["rows"]
            while page["next"]:
                page = json.loads(get(f"/api/history/{table}?cursor={page['next']}"))
                rows += page["rows"]
            return rows

        def over_grpc(table: str) -> None:
            request = history["QueryRequest"](table=f"TABLE_{table.upper()}")
            while cursor := history_calls["HistoryStub"](channel).Query(request).next:
                request.cursor = cursor

        def snapshot() -> None:
            next(fusion_calls["FusionStub"](channel).Watch(fusion["WatchRequest"]()))

        for table in ("observations", "tracks", "events", "alerts"):
            floor = encoding(over_http(table))
            yield f"GET /api/history/{table}", served(floor, partial(over_http, table))
            yield f"History/Query, {table}", served(floor, partial(over_grpc, table))
        floor = encoding(json.loads(get("/api/site")))
        for path in ("/api/site", "/api/nodes", "/api/rules", "/api/silenced", "/metrics"):
            yield f"GET {path}", served(floor, partial(get, path))
        yield "Fusion/Watch, a snapshot", served(floor, snapshot)
        yield "GET /api/live, a snapshot", served(floor, lambda: opener.open(console + "/api/live").readline())


def encoding(answer: object) -> Floor:
    """Writing values that are in memory as JSON."""
    return Floor("write JSON", least_s(lambda: json.dumps(answer)))


def cpu_clock(pid: int) -> Callable[[], float]:
    """The CPU time of a running program, finer than /proc has it. The id is that of Linux's clock_getcpuclockid."""
    return partial(time.clock_gettime, ~pid << 3 | 2)


def so_far(floor: Floor, pid: int) -> Cost:
    """A running program's cost."""
    return Cost(cpu_clock(pid)(), usage(pid)[1], floor)


def main() -> None:
    """Print the table of docs/speed.md, and check that no cost grows much faster than its input."""
    parts = {
        part.__name__: part
        for part in (Jobs.training, Jobs.audio, Jobs.wide, Jobs.long, Jobs.sudden, Jobs.live, Jobs.start)
    }
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, help="these parts; `audio` uses the models of `training`")
    args = parser.parse_args()
    bench = Bench(args)
    os.environ["TYTO_MODELS"] = str(bench.data / "sounds/models")
    sizes = [Jobs(bench, scale) for scale in ([SMALL] if bench.quick else [SMALL, LARGE])]
    growths: dict[str, float] = {}
    print("| job | beside | small: ms | ratio | MiB | large: ms | ratio | MiB |\n" + "|---" * 8 + "|")
    for name in args.only or parts:
        small, *others = (dict(parts[name](jobs)) for jobs in sizes)
        print(f"| **{name}** " + "| " * 7 + "|")
        for job, first in small.items():
            cells = [cell for costs in (small, *others) for cell in costs[job].cells()]
            print(f"| `{job}` | {first.floor.name} | {' | '.join(cells)} |", flush=True)
            growths |= {f"{name}: {job}": large[job].growth_from(first) for large in others}
    print()
    for job in sorted(growths, key=growths.__getitem__, reverse=True)[:5]:
        bench.show(f"{job}: growth over its input's", growths[job], at_most=MOST_GROWTH)
    bench.finish()


if __name__ == "__main__":
    main()
