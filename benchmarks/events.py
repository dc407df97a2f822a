"""Sudden sounds: accuracy on field data and on scenes, and speed beside a plain solver."""

import json
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import Bench, Run, Word, arguments, read_table, run
from scipy.optimize import least_squares

# The survey of the firing places is a phone's GPS fix.
SURVEY_SIGMA_M = 2.5


def weather(folder: Path) -> list[Word]:
    """The options for a set's own weather."""
    if not (folder / "conditions.csv").exists():
        return []
    [row] = read_table(folder / "conditions.csv")
    wind = ["--wind", f"{row['wind_east_mps']},{row['wind_north_mps']}"] if row["wind_east_mps"] else []
    return ["--temperature", row["temperature_c"], *wind]


def replay(bench: Bench, folder: Path, observations: str, *words: Word) -> Run:
    options = ["--nodes", folder / "nodes.csv", "--events", "-", *weather(folder), *words]
    return run(bench.fusion, "replay", *options, "-", stdin=observations)


@dataclass
class Tally:
    """The scorer's results, pooled over folders."""

    bench: Bench
    scorer_words: tuple[Word, ...] = ()
    true: int = 0
    found: int = 0
    extra: int = 0
    inside: float = 0
    cpu_s: float = 0

    def __post_init__(self) -> None:
        self.errors_m: list[float] = []

    def add(self, folder: Path, events: Run, truth: str = "truth.csv") -> None:
        path = self.bench.scratch / "events.csv"
        path.write_text(events.output)
        words = [folder, path, "--json", "--truth", truth, *self.scorer_words]
        score = json.loads(self.bench.script("field/score_events.py", *words).output)
        self.true += score["true_events"]
        self.found += score["found"]
        self.extra += score["extra_events"]
        self.inside += (score["inside_95_share"] or 0) * score["scored_ellipses"]
        self.cpu_s += events.cpu_s
        # The scorer gives no single errors, so pair as it does: by name, or else by time.
        located = read_table(path)
        for true in read_table(folder / truth):
            gaps = [(e["event"] != true["event"]) * abs(float(e["time_s"]) - float(true["time_s"])) for e in located]
            if gaps and min(gaps) <= 0.25:
                event = located.pop(gaps.index(min(gaps)))
                self.errors_m.append(math.hypot(*(float(event[c]) - float(true[c]) for c in ("x_m", "y_m"))))

    def show(self, name: str, found: float, extra: float, median_m: float | None, p95_m: float | None = None) -> None:
        show, errors_m = self.bench.show, self.errors_m or [math.inf]
        show(f"{name}: found of {self.true}", self.found, at_least=found)
        show(f"{name}: extra events", self.extra, at_most=extra)
        show(f"{name}: median error, m", float(np.median(errors_m)), at_most=median_m)
        show(f"{name}: 95th percentile, m", float(np.percentile(errors_m, 95)), at_most=p95_m)
        show(f"{name}: share inside the 95% ellipse", self.inside / max(self.found, 1))


def plain_solver_s(folder: Path) -> float:
    """CPU time of SciPy's soft-L1 least squares on the pulses that the vendor chose, which needs no search."""
    nodes = {row["node"]: (float(row["x_m"]), float(row["y_m"])) for row in read_table(folder / "nodes.csv")}
    shots = defaultdict(list)
    for row in read_table(folder / "observations.csv"):
        shots[row["event"]].append((*nodes[row["node"]], float(row["time_s"])))
    began = time.process_time()
    for pulses in map(np.array, shots.values()):
        first = pulses[pulses[:, 2].argmin()]

        def misfit_s(source: np.ndarray, pulses: np.ndarray = pulses - first) -> np.ndarray:
            return np.asarray(pulses[:, 2] - source[2] - np.linalg.norm(pulses[:, :2] - source[:2], axis=1) / 331)

        least_squares(misfit_s, [10, 10, -0.3], loss="soft_l1", f_scale=0.005, x_scale=[331, 331, 1])
    return time.process_time() - began


def gunshots(bench: Bench) -> None:
    sites, survey = bench.data / "field/pittsburgh-gunshots", ("--truth-sigma-m", SURVEY_SIGMA_M)
    pulses, folders = Tally(bench, survey), sorted(path.parent for path in sites.glob("*/all-pulses.csv"))
    for folder in folders:
        pulses.add(folder, replay(bench, folder, (folder / "all-pulses.csv").read_text()))
    pulses.show("gunshots, all pulses", 0.98 * pulses.true, 0.02 * pulses.true, 5, 10)
    if not bench.quick:
        bench.show("gunshots, all pulses: CPU per shot, ms", 1e3 * pulses.cpu_s / pulses.true)
        chosen = Tally(bench, survey)
        for folder in folders:
            chosen.add(folder, replay(bench, folder, (folder / "observations.csv").read_text()))
        chosen.show("gunshots, chosen pulses", chosen.true, 0, 5, 10)
        bench.show("gunshots, chosen pulses: CPU per shot, ms", 1e3 * chosen.cpu_s / chosen.true)
        bench.show("gunshots, chosen pulses: SciPy's CPU over ours", sum(map(plain_solver_s, folders)) / chosen.cpu_s)
    audio = Tally(bench, survey)
    for folder in sorted(sites.glob("*-audio")):
        audio.add(folder, replay(bench, folder, run(bench.edge, "observe", *sorted(folder.glob("*.wav"))).output))
    audio.show("gunshots, audio", audio.true * 17 / 18, audio.true * 2 / 18, 5)


def bangs(bench: Bench) -> None:
    tally, tracks = Tally(bench), bench.scratch / "tracks.csv"
    track_rows = 0
    for seed in (1,) if bench.quick else (1, 2, 3):
        scene = bench.audio_scene("bangs", seed)
        tally.add(scene, replay(bench, scene, bench.observe(scene), "--tracks", tracks))
        track_rows += len(read_table(tracks))
    tally.show("bangs", tally.true, 0, 0.25)
    bench.show("bangs: rows of tracks", track_rows, at_most=0)
    quiet = bench.audio_scene("quiet", 1)
    bench.show("quiet: events", len(replay(bench, quiet, bench.observe(quiet)).output.splitlines()) - 1, at_most=0)


def bearings(bench: Bench) -> None:
    folder = bench.data / "field/sustech-bearings/square-2m"
    for name, file, median_m in (("good", "observations.csv", 0.08), ("bad", "observations-unsynced.csv", 0.11)):
        tally = Tally(bench)
        tally.add(folder, replay(bench, folder, (folder / file).read_text()))
        tally.show(f"square-2m, {name} clocks", 0.98 * tally.true, 0, median_m)


def birds(bench: Bench) -> None:
    folder = bench.data / "field/locar-birds"
    recordings = sorted(folder.glob("*.wav"))
    given = Tally(bench)
    onsets = run(bench.edge, "observe", "--correlate", "--calls", folder / "labels.csv", *recordings)
    given.add(folder, replay(bench, folder, onsets.output), "reference.csv")
    bench.show("birds, from the table: songs within 2 m, of 7", sum(e <= 2 for e in given.errors_m), at_least=6)
    bench.show("birds, from the table: median distance, m", float(np.median(given.errors_m)))
    found = Tally(bench)
    onsets = run(bench.edge, "observe", "--correlate", *recordings)
    found.add(folder, replay(bench, folder, onsets.output), "reference.csv")
    bench.show("birds, no table: songs within 2 m, of 7", sum(e <= 2 for e in found.errors_m))
    bench.show("birds, no table: other events", found.extra)


def plate(bench: Bench) -> None:
    scene, tally = bench.scratch / "plate", Tally(bench)
    run(bench.sim, "scene", "plate", "--seed", 1, "--out", scene)
    events = replay(bench, scene, (scene / "observations.csv").read_text(), "--wave-speed", 5400)
    tally.add(scene, events, "truth-events.csv")
    tally.show("plate", tally.true, 0, 0.01)


def hail(bench: Bench) -> None:
    """Onsets that belong to nothing, at 50 a second at every node of a grid."""
    rng, seconds = np.random.default_rng(1), 10
    for side in (5, 10):
        nodes = [f"n{n},{150 * (n % side) + rng.uniform(0, 50)},{150 * (n // side)},0" for n in range(side**2)]
        (bench.scratch / "nodes.csv").write_text("\n".join(["node,x_m,y_m,heading_deg", *nodes, ""]))
        for kind in ("microphones", "arrays"):
            lines = ["time_s,node,kind,azimuth_deg,level_db"]
            for node in range(side**2):
                for time_s in rng.uniform(0, seconds, 50 * seconds):
                    azimuth = f"{rng.uniform(0, 360):.1f}" if kind == "arrays" else ""
                    lines.append(f"{time_s:.5f},n{node},onset,{azimuth},{rng.normal(-50, 6):.1f}")
            events, name = replay(bench, bench.scratch, "\n".join([*lines, ""])), f"hail on {side**2} {kind}"
            times_s = [float(row["time_s"]) for row in read_table(events.output)]
            bench.show(f"{name}: events in the first second", sum(time_s < 1 for time_s in times_s))
            bench.show(f"{name}: events after it", sum(time_s >= 1 for time_s in times_s))
            bench.show(f"{name}: CPU per node and second, ms", 1e3 * events.cpu_s / side**2 / seconds)


def main() -> None:
    parts = {part.__name__: part for part in (gunshots, bangs, bearings, birds, plate, hail)}
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, help="run only these parts")
    args = parser.parse_args()
    bench = Bench(args)
    for name in args.only or [name for name in parts if not (bench.quick and name == "hail")]:
        parts[name](bench)
    bench.finish()


if __name__ == "__main__":
    main()
