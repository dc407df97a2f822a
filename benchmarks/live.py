"""The live network beside a replay of the same recordings, and the server under load."""

import csv
import json
import math
import os
import statistics
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import Bench, Word, arguments, read_table, run

COLUMNS = ["track", "x_m", "y_m", "vx_mps", "vy_mps", "var_x_m2", "cov_xy_m2", "var_y_m2"]
PEER_GOSPA_M = 2.59
# Enough of a district to have a track in every step.
CORNER = "0,0,700,700"

Arrivals = list[tuple[float, dict[str, Any]]]


@contextmanager
def started(*command: Word, log: Path) -> Iterator[subprocess.Popen[str]]:
    """A program that is ended on the way out."""
    with log.open("w") as errors:
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, text=True)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def serving(
    bench: Bench, scene: Path, *words: Word, listen: str = "127.0.0.1:0"
) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """A server for a scene's nodes, and its address."""
    log = bench.scratch / "serve.log"
    words = ("--nodes", scene / "nodes.csv", "--listen", listen, *words)
    with started(bench.fusion, "serve", *words, log=log) as server:
        while "gRPC on " not in (text := log.read_text()):
            if server.poll() is not None:
                raise SystemExit(text)
            time.sleep(0.05)
        yield server, text.split("gRPC on ")[1].split()[0]


def memory_mib(pid: int, field: str) -> float:
    """One of a running program's measures of memory."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def usage(pid: int) -> tuple[float, float]:
    """A running program's CPU time in seconds, and its peak memory in MiB."""
    ticks = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), memory_mib(pid, "VmHWM")


def follow(program: subprocess.Popen[str], lines: Arrivals) -> None:
    """Add each line of JSON that a program prints, with when it came."""
    threading.Thread(target=lambda: lines.extend((time.time(), json.loads(it)) for it in program.stdout or [])).start()


def play(bench: Bench, scene: Path, address: str) -> int:
    """Play a scene's recordings through one node each, and give their start."""
    start = int(time.time()) + 3
    words: list[Word] = ["--array", scene / "array.csv", "--server", address, "--start", start]
    nodes = [
        threading.Thread(target=run, args=[bench.edge, "run", "--input", it, *words]) for it in scene.glob("*.wav")
    ]
    for node in nodes:
        node.start()
    for node in nodes:
        node.join()
    return start


def watched(bench: Bench, scene: Path, *words: Word) -> tuple[int, Arrivals]:
    """Play a scene into a server of its own. Gives the start, and each line of `watch` with its arrival."""
    lines: Arrivals = []
    with (
        serving(bench, scene, *words) as (_, address),
        started(bench.fusion, "watch", "--server", address, log=bench.scratch / "watch.log") as watch,
    ):
        follow(watch, lines)
        return play(bench, scene, address), lines


def live_gospa_m(bench: Bench, scene: Path, rows: Iterable[dict[str, Any]], start_s: float) -> float:
    """GOSPA per source, of the tracks of a scene that was played from this time."""
    table: list[list[Any]] = [["time_s", *COLUMNS]]
    table += ([round(float(it["time_s"]) - start_s, 3), *map(it.get, COLUMNS)] for it in rows)
    return bench.score_tracks(scene, "\n".join(",".join(map(str, row)) for row in table))["gospa_per_source_m"]


def tracks(bench: Bench, seed: int) -> None:
    """GOSPA live and replayed, and how old a track's update is when the client has it."""
    scene = bench.audio_scene("yard", seed)
    replayed = run(bench.fusion, "replay", "--nodes", scene / "nodes.csv", "-", stdin=bench.observe(scene)).output
    replay_m = bench.score_tracks(scene, replayed)["gospa_per_source_m"]
    bench.show(f"yard {seed}: GOSPA of observe | replay, m", replay_m, at_most=PEER_GOSPA_M)

    start, lines = watched(bench, scene)
    rows = [(came, line) for came, line in lines if line["type"] == "track" and "x_m" in line]
    live_m = live_gospa_m(bench, scene, (row for _, row in rows), start)
    bench.show(f"yard {seed}: GOSPA through watch, m", live_m, at_most=PEER_GOSPA_M)
    if not bench.quick:
        bench.show(f"yard {seed}: live / replay", live_m / replay_m, at_most=1.1)
        # A step's time is that of the reports in it, which is when the nodes heard the sound.
        ages_s = [came - line["time_s"] for came, line in rows]
        bench.show(
            f"yard {seed}: 99th percentile of an update's age, s", statistics.quantiles(ages_s, n=100)[98], at_most=0.5
        )


def events(bench: Bench) -> None:
    """From a shot's arrival at the last node that an event names, to the client."""
    scene = bench.audio_scene("bangs", 1)
    _, lines = watched(bench, scene)
    places = {row["node"]: (row["x_m"], row["y_m"], row["z_m"]) for row in read_table(scene / "nodes.csv")}
    first = [(came, line) for came, line in lines if line["type"] == "event" and line["revision"] == 1]
    withdrawn = {line["event"] for _, line in lines if line.get("withdrawn")}

    def delay_s(came: float, event: dict[str, Any]) -> float:
        x_m, y_m, z_m = map(float, places[event["heard_by"][-1]])
        range_m = ((event["x_m"] - x_m) ** 2 + (event["y_m"] - y_m) ** 2 + (event["z_m"] - z_m) ** 2) ** 0.5
        return float(came - event["time_s"] - range_m / 343.2)

    bench.show("bangs 1: events that stand", len(first) - len(withdrawn), at_least=12, at_most=12)
    bench.show("bangs 1: events withdrawn", len(withdrawn))
    bench.show("bangs 1: longest wait after the last arrival, s", max(delay_s(*it) for it in first), at_most=1)


def until_used_s(bench: Bench, data: Path, lines: Arrivals) -> float:
    """The 99th percentile, from a stored bearing's time to a client's having the step that the server put it in."""
    came = {round(line["time_s"], 1): came for came, line in lines if line["type"] == "track"}
    run(bench.fusion, "export", "--data", data, "--out", export := bench.scratch / "export.csv")
    with export.open() as file:
        times = ((float(row["time_s"]), float(row["step_s"])) for row in csv.DictReader(file) if row["azimuth_deg"])
        # A report that comes early waits for its own step.
        steps = ((time_s, round(max(step_s, math.ceil(5 * time_s) / 5), 1)) for time_s, step_s in times)
        return statistics.quantiles((came[step] - time_s for time_s, step in steps if step in came), n=100)[98]


def load(bench: Bench, nodes: int) -> None:
    """A district's traffic, with the load generator on the same machine."""
    scene, data = bench.bearing_scene("district", 1, nodes), bench.scratch / f"history-{nodes}"
    lines: Arrivals = []
    with (
        serving(bench, scene, "--data", data) as (server, address),
        started(bench.fusion, "watch", "--server", address, "--area", CORNER, log=bench.scratch / "log") as watch,
    ):
        follow(watch, lines)
        began = time.monotonic()
        result = json.loads(run(bench.sim, "load", scene, "--server", address).output)
        cpu_s, peak_mib = usage(server.pid)
        cores = cpu_s / (time.monotonic() - began)
    bench.show(f"{nodes} nodes: reports not acknowledged", result["sent"] - result["acknowledged"], at_most=0)
    bench.show(f"{nodes} nodes: 99th percentile of latency, s", result["p99_latency_s"], at_most=0.5)
    bench.show(f"{nodes} nodes: median latency, s", result["median_latency_s"])
    bench.show(f"{nodes} nodes: 99th percentile to the step that used it, s", until_used_s(bench, data, lines))
    for state in ("busy", "overloaded"):
        bench.show(f"{nodes} nodes: times {state}", (bench.scratch / "serve.log").read_text().count(f"is {state}"))
    bench.show(f"{nodes} nodes: server's cores", cores)
    bench.show(f"{nodes} nodes: server's peak memory, MiB", peak_mib, at_most=2048)
    stored = read_table(run(bench.fusion, "export", "tracks", "--data", data).output)
    bench.show(f"{nodes} nodes: GOSPA, live, m", live_gospa_m(bench, scene, stored, result["start_s"]))
    replayed = run(bench.fusion, "replay", "--nodes", scene / "nodes.csv", scene / "observations.csv").output
    bench.show(f"{nodes} nodes: GOSPA, replayed, m", bench.score_tracks(scene, replayed)["gospa_per_source_m"])


def soak(bench: Bench, nodes: int, minutes: int) -> None:
    """That traffic again and again, with the server's memory read each minute."""
    scene, resident_mib = bench.bearing_scene("district", 1, nodes), []
    with (
        serving(bench, scene, "--data", bench.scratch / "history") as (server, address),
        started(bench.sim, "load", scene, "--server", address, "--repeat", minutes, log=bench.scratch / "log") as sim,
    ):
        for _ in range(minutes):
            time.sleep(60)
            resident_mib.append(memory_mib(server.pid, "VmRSS"))
        result = json.loads(sim.communicate()[0])
    print("MiB by minute:", *map(round, resident_mib))
    third = minutes // 3
    growth = max(resident_mib[-third:]) / max(resident_mib[third:-third])
    bench.show(f"{nodes} nodes, {minutes} min: memory in the last third over the second", growth, at_most=1.05)
    bench.show(f"{nodes} nodes, {minutes} min: not acknowledged", result["sent"] - result["acknowledged"], at_most=0)
    bench.show(f"{nodes} nodes, {minutes} min: 99th percentile of latency, s", result["p99_latency_s"])


def main() -> None:
    """Run the checks."""
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=["tracks", "events", "load", "soak"], help="one part; soak only if named")
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 3000, 5000], help="the sizes of the load")
    args = parser.parse_args()
    bench = Bench(args)
    if args.only in (None, "tracks"):
        for seed in [1] if bench.quick else [1, 2, 3]:
            tracks(bench, seed)
    if args.only in (None, "events") and not bench.quick:
        events(bench)
    if args.only in (None, "load") and not bench.quick:
        for nodes in args.nodes:
            load(bench, nodes)
    if args.only == "soak":
        soak(bench, args.nodes[-1], minutes=30)
    bench.finish()


if __name__ == "__main__":
    main()
