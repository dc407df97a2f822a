"""The simulator: its scorer against the reference scorer, and its speed beside pyroomacoustics."""

import json
import random
import time
from pathlib import Path

from harness import Bench, arguments, read_table, run

SECONDS = 60
RATE_HZ = 16_000
NODES = [[0.0, 0.0, 2.5], [60.0, 0.0, 2.5], [60.0, 40.0, 2.5], [0.0, 40.0, 2.5]]
SOURCES = [[14.0, 9.0, 1.5], [50.0, 14.0, 1.5], [36.0, 33.0, 1.5]]


def spoiled_truth(scene: Path, cutoff_m: float) -> str:
    """Tracks with every kind of mistake: errors, gaps, stale rows, swaps and duplicates."""
    draw = random.Random(1)
    rows = ["time_s,track,x_m,y_m,vx_mps,vy_mps,var_x_m2,cov_xy_m2,var_y_m2"]
    for true in read_table(scene / "truth.csv"):
        for copy in range(draw.choice([0, 1, 1, 1, 2, 3])):
            time_s = float(true["time_s"]) - draw.choice([0, 0.2, 0.6, 0.7])
            x_m, y_m = (float(true[axis]) + draw.gauss(0, 0.4 * cutoff_m) for axis in ("x_m", "y_m"))
            motion = f"{draw.gauss(0, 2)},{draw.gauss(0, 2)}"
            ellipse = ",".join(str(share * cutoff_m**2) for share in (0.1, draw.uniform(-0.12, 0.12), 0.1))
            rows.append(f"{time_s:.1f},{true['source']}-{copy},{x_m},{y_m},{motion},{ellipse}")
    return "\n".join(rows) + "\n"


def disagreement(bench: Bench, scene: Path) -> float:
    """The largest difference between the two scorers over all their figures."""
    tracks = spoiled_truth(scene, json.loads((scene / "scene.json").read_text())["gospa_cutoff_m"])
    ours: dict[str, float] = json.loads(run(bench.sim, "score", scene, "-", stdin=tracks).output)
    return max(abs(ours[name] - value) for name, value in bench.score_tracks(scene, tracks).items())


def peer_cpu_s() -> float:
    """pyroomacoustics on the still scene with only its floor reflecting: no noise, no files, imports left out."""
    import numpy as np
    import pyroomacoustics as pra

    signals = np.random.default_rng(1).standard_normal((len(SOURCES), SECONDS * RATE_HZ))
    start_s = time.process_time()
    walls = dict.fromkeys(("east", "west", "north", "south", "ceiling"), 1.0)
    room = pra.ShoeBox([70, 50, 20], RATE_HZ, materials=pra.make_materials(**walls, floor=0.91), max_order=1)
    for (x_m, y_m, z_m), signal in zip(SOURCES, signals, strict=True):
        room.add_source([x_m + 5, y_m + 5, z_m], signal=signal)
    for x_m, y_m, z_m in NODES:
        room.add_microphone_array(np.vstack([pra.circular_2D_array([x_m + 5, y_m + 5], 6, 0, 0.0463), [z_m] * 6]))
    room.simulate()
    return time.process_time() - start_s


def speed(bench: Bench) -> None:
    """CPU time of the whole process, files included."""
    nodes = "".join(f"[[node]]\nposition_m = {place}\n" for place in NODES)
    sources = "".join(f"[[source]]\nposition_m = {place}\n" for place in SOURCES)
    _, ours = bench.simulate(f"duration_s = {SECONDS}\nground_reflection = 0.3\n{nodes}{sources}")
    bench.show("still yard: CPU s", ours.cpu_s)
    bench.show("still yard: times as fast as pyroomacoustics", peer_cpu_s() / ours.cpu_s)
    bench.show("still yard: peak MiB", ours.peak_mib)
    _, longer = bench.simulate(f"duration_s = {10 * SECONDS}\nground_reflection = 0.3\n{nodes}{sources}")
    bench.show("still yard, ten times as long: CPU s", longer.cpu_s)
    bench.show("still yard, ten times as long: peak MiB", longer.peak_mib)
    bench.show("demo: CPU s", run(bench.sim, "scene", "demo", "--out", bench.scratch / "timed").cpu_s)
    for count in (1000, 10_000):
        walkers = f"walkers = [{{ count = {count * 3 // 10}, level_db = [86, 94], speed_mps = [1, 6] }}]"
        _, city = bench.simulate(
            f"audio = false\ngrid = {{ nodes = {count}, spacing_m = 150, jitter_m = 35 }}\n{walkers}"
        )
        bench.show(f"{count} nodes as observations: CPU s", city.cpu_s)
        bench.show(f"{count} nodes as observations: peak MiB", city.peak_mib)


def main() -> None:
    """Run the benchmark."""
    bench = Bench(arguments(__doc__).parse_args())
    scenes = [bench.bearing_scene(name, 1) for name in ("crossing", "ghosts", "fast")]
    for name in ("demo", "district"):
        scenes.append(bench.scratch / name)
        run(bench.sim, "scene", name, "--no-audio", "--out", scenes[-1])
    for scene in scenes:
        bench.show(f"{scene.name}: difference from the reference scorer", disagreement(bench, scene), at_most=1e-6)
    if not bench.quick:
        speed(bench)
    bench.finish()


if __name__ == "__main__":
    main()
