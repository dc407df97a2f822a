"""The tracker: GOSPA from bearings and from audio, with faulty nodes, and its speed beside Stone Soup."""

import csv
import json
import random
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from harness import Bench, Row, Run, arguments, read_table, run

# GOSPA per source: the better Stone Soup tracker, the oracle and the target.
SCENES = {
    "single": (1.48, 1.16, 1.32),
    "crossing": (1.84, 0.79, 1.32),
    "ghosts": (3.11, 1.44, 2.27),
    "clutter": (2.23, 1.15, 1.69),
    "fast": (21.7, 11.6, 16.6),
    "intermittent": (2.56, 1.61, 2.08),
    "district": (5.84, 2.59, 4.22),
}
AUDIO_TARGETS_M = {"yard": 1.3, "hall": 0.45, "flyover": 3.5}
PEER_SWITCHES = 43
GOSPA = "gospa_per_source_m"


def replay(bench: Bench, folder: Path, *words: str) -> Run:
    """Replay a folder's observations."""
    return run(bench.fusion, "replay", "--nodes", folder / "nodes.csv", folder / "observations.csv", *words)


def score(bench: Bench, scene: Path, tracks: str) -> dict[str, float]:
    """Tyto's own scorer, which starts faster than the reference and is checked against it in simulator.py."""
    scores: dict[str, float] = json.loads(run(bench.sim, "score", scene, "-", stdin=tracks).output)
    return scores


def rewritten(bench: Bench, nodes: list[Row], observations: list[Row]) -> Path:
    """A scratch folder with these two tables."""
    for name, rows in (("nodes.csv", nodes), ("observations.csv", observations)):
        with (bench.scratch / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    return bench.scratch


def spoiled(bench: Bench, scene: Path) -> Path:
    """Every heading 2 degrees off, every clock 50 ms off, and a fifth of the reports lost."""
    draw, nodes = random.Random(scene.name), read_table(scene / "nodes.csv")
    offsets_s = {node["node"]: draw.choice([-0.05, 0.05]) for node in nodes}
    for node in nodes:
        node["heading_deg"] = str(float(node["heading_deg"]) + draw.choice([-2, 2]))
    kept: dict[tuple[str, str], bool] = {}
    rows = [
        row | {"time_s": f"{float(row['time_s']) + offsets_s[row['node']]:.4f}"}
        for row in read_table(scene / "observations.csv")
        if kept.setdefault((row["time_s"], row["node"]), draw.random() > 0.2)
    ]
    return rewritten(bench, nodes, rows)


def changed_rows(bench: Bench, scene: Path) -> int:
    """How many of the first half minute's track rows change when the rest of the input is cut off."""
    rows = [row for row in read_table(scene / "observations.csv") if float(row["time_s"]) <= 30]
    cut = replay(bench, rewritten(bench, read_table(scene / "nodes.csv"), rows)).output.splitlines()
    return sum(a != b for a, b in zip(cut, replay(bench, scene).output.splitlines(), strict=False))


def bearings(bench: Bench) -> None:
    """Quick mode takes three seeds, and asks only that each scene beats Stone Soup on them."""
    removed, switches = [], 0.0
    for name, (peer_m, oracle_m, target_m) in SCENES.items():
        seeds = range(1, 4 if name == "district" or bench.quick else 11)
        scenes = [bench.bearing_scene(name, seed) for seed in seeds]
        scores = [score(bench, scene, replay(bench, scene).output) for scene in scenes]
        gospa_m = mean(one[GOSPA] for one in scores)
        removed.append((peer_m - gospa_m) / (peer_m - oracle_m))
        switches += sum(one["switches"] for one in scores)
        if bench.quick:
            bench.show(f"{name}: GOSPA, m", gospa_m, at_most=peer_mean_m(bench, name, seeds))
            continue
        bench.show(f"{name}: GOSPA, m", gospa_m, at_most=target_m)
        bench.show(f"{name}: inside the 95% ellipse", mean(s["inside_95"] for s in scores), at_least=0.9, at_most=0.98)
        faulty_m = mean(score(bench, scene, replay(bench, spoiled(bench, scene)).output)[GOSPA] for scene in scenes)
        bench.show(f"{name}: GOSPA with faults, as a ratio", faulty_m / gospa_m, at_most=2)
    if not bench.quick:
        bench.show("share of the peer's excess removed", mean(removed), at_least=2 / 3)
    bench.show("identity switches", switches, at_most=PEER_SWITCHES)
    bench.show("rows changed by cutting the input", changed_rows(bench, bench.bearing_scene("ghosts", 1)), at_most=0)


def peer_mean_m(bench: Bench, name: str, seeds: Sequence[int]) -> float:
    """The better Stone Soup tracker's recorded GOSPA over these seeds."""
    rows = [
        r
        for r in read_table(bench.data / "tracking/peer_results.csv")
        if r["scene"] == name and int(r["seed"]) in seeds
    ]
    return min(mean(float(row[GOSPA]) for row in rows if row["mode"] == mode) for mode in ("gnn", "jpda"))


def audio(bench: Bench) -> None:
    """From recordings, through `observe | replay`."""

    def tracks(scene: Path) -> str:
        words = ("replay", "--nodes", scene / "nodes.csv", "-", "--tracks", "-")
        return run(bench.fusion, *words, stdin=bench.observe(scene)).output

    for name, target_m in AUDIO_TARGETS_M.items():
        scenes = [bench.audio_scene(name, seed) for seed in (1, 2, 3)]
        gospa_m = mean(score(bench, scene, tracks(scene))[GOSPA] for scene in scenes)
        bench.show(f"{name}: GOSPA from audio, m", gospa_m, at_most=target_m)
    for name in ("quiet", "bangs"):
        rows = sum(len(tracks(bench.audio_scene(name, seed)).splitlines()) - 1 for seed in (1, 2, 3))
        bench.show(f"{name}: track rows", rows, at_most=0)


def options(bench: Bench) -> None:
    """What each option gains and costs."""
    for name in ("single", "ghosts", "fast"):
        scenes = [bench.bearing_scene(name, seed) for seed in (1, 2, 3)]
        for option in ("--filter=ekf", "--filter=ukf", "--filter=particle", "--association=gnn", "--smooth"):
            runs = [replay(bench, scene, option) for scene in scenes]
            gospa_m = mean(score(bench, scene, one.output)[GOSPA] for scene, one in zip(scenes, runs, strict=True))
            bench.show(f"{name} {option}: GOSPA, m", gospa_m)
            bench.show(f"{name} {option}: CPU s", mean(one.cpu_s for one in runs))


def speed(bench: Bench) -> None:
    """The whole process, files included, against Stone Soup's tracking loop alone."""

    def timed(scene: Path) -> tuple[Run, float]:
        done = replay(bench, scene, "--tracks", str(bench.scratch / "tracks.csv"))
        with (scene / "observations.csv").open() as file:
            return done, (sum(1 for _ in file) - 1) / done.cpu_s

    district = bench.bearing_scene("district", 1)
    rate = max(timed(district)[1] for _ in range(3))
    words = ("--mode", "gnn", "--until", 15, "--out", bench.scratch / "peer.csv")
    peer_rate = json.loads(bench.script("tracking/peer_stonesoup.py", district, *words).output)["bearings_per_cpu_s"]
    bench.show("district: bearings per CPU second", rate)
    bench.show("district: times as fast as Stone Soup's GNN", rate / peer_rate, at_least=100)
    city, city_rate = timed(bench.bearing_scene("district", 1, nodes=10_000))
    bench.show("10,000 nodes: CPU s for 60 s", city.cpu_s, at_most=60)
    bench.show("10,000 nodes: peak MiB", city.peak_mib, at_most=2048)
    bench.show("10,000 nodes: cost per bearing against 100 nodes", rate / city_rate, at_most=1.5)


def main() -> None:
    """Run the benchmark."""
    parts = {part.__name__: part for part in (bearings, audio, options, speed)}
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=parts, help="run one part")
    args = parser.parse_args()
    bench = Bench(args)
    for name in [args.only] if args.only else ["bearings"] if bench.quick else parts:
        parts[name](bench)
    bench.finish()


if __name__ == "__main__":
    main()
