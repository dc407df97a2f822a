"""Self-calibration: headings with no starting guess, gains and clocks, and the honesty of the sigmas."""

import math
import statistics
from dataclasses import dataclass
from pathlib import Path

from harness import Bench, arguments, read_table, run

Table = dict[str, dict[str, str]]
GRID = "audio = false\nfaults = { gain_sigma_db = 1.5 }\n"
WALKERS = "level_db = [86, 94], speed_mps = [1, 4] }]\n"


def by_node(text: str) -> Table:
    """The rows of a nodes file."""
    return {row["node"]: row for row in read_table(text)}


@dataclass(frozen=True)
class Result:
    """A calibration beside the truth."""

    found: Table
    truth: Table

    def errors(self, column: str) -> list[float]:
        """For the nodes that have a value. Gains and clocks count from their median."""
        errors = [float(r[column]) - float(self.truth[n][column]) for n, r in self.found.items() if r.get(column)]
        if column == "heading_deg":
            return [math.remainder(error, 360) for error in errors]
        return [error - statistics.median(errors) for error in errors]

    def worst(self, column: str = "heading_deg") -> float:
        """Infinite if a node has no value."""
        errors = self.errors(column)
        return max(map(abs, errors)) if len(errors) == len(self.truth) else math.inf

    def heading_sigmas(self) -> list[float]:
        """Each heading's error in its stated sigmas."""
        stated = [float(row["heading_sigma_deg"]) for row in self.found.values() if row["heading_deg"]]
        return [error / sigma for error, sigma in zip(self.errors("heading_deg"), stated, strict=True)]


def calibrate(bench: Bench, scene: Path) -> Result:
    """Calibrate from the positions alone."""
    given = by_node((scene / "nodes.csv").read_text())
    bare = "node,x_m,y_m,z_m\n" + "".join(f"{n},{r['x_m']},{r['y_m']},{r['z_m']}\n" for n, r in given.items())
    done = run(bench.fusion, "calibrate", "--nodes", "-", scene / "observations.csv", stdin=bare)
    truth = scene / "truth-nodes.csv"
    return Result(by_node(done.output), by_node(truth.read_text()) if truth.exists() else given)


def rms(values: list[float]) -> float:
    """The root of the mean square."""
    return math.sqrt(statistics.fmean(value * value for value in values))


def headings(bench: Bench) -> None:
    """The tracking scenes and a real room."""
    for name in ("single", "ghosts"):
        results = [calibrate(bench, bench.bearing_scene(name, seed)) for seed in range(1, 2 if bench.quick else 21)]
        bench.show(f"{name}, seed 1: worst heading, deg", results[0].worst(), at_most=1)
        if not bench.quick:
            worst = [result.worst() for result in results]
            bench.show(
                f"{name}: share of seeds with all within 1 deg", statistics.fmean(w <= 1 for w in worst), at_least=1
            )
            bench.show(f"{name}: rms heading error, deg", rms([e for r in results for e in r.errors("heading_deg")]))
            bench.show(f"{name}: rms error in stated sigmas", rms([z for r in results for z in r.heading_sigmas()]))
    room = calibrate(bench, bench.data / "field/dortmund-bearings")
    bench.show("dortmund-bearings: worst heading, deg", room.worst(), at_most=3)


def faults(bench: Bench) -> None:
    """Gains and clocks, from twenty shots among nine nodes."""
    grid = "grid = { nodes = 9, spacing_m = 80, jitter_m = 20 }\nfaults = { gain_sigma_db = 3, clock_sigma_s = 0.05 }\n"
    shots = "".join(
        f"[[bang]]\nposition_m = [{shot * 67 % 170}, {shot * 41 % 160}]\ntimes_s = [{3 + 4 * shot}]\n"
        for shot in range(20)
    )
    result = calibrate(bench, bench.simulate(f"audio = false\nduration_s = 90\n{grid}{shots}")[0])
    bench.show("twenty shots: worst heading, deg", result.worst(), at_most=1)
    bench.show("twenty shots: worst gain, dB", result.worst("gain_db"), at_most=2)
    bench.show("twenty shots: worst clock, ms", 1e3 * result.worst("clock_offset_s"), at_most=1)


def long_and_wide(bench: Bench) -> None:
    """Headings from a long record, and of many nodes."""
    for nodes, walkers, seconds in ((6, 2, 3600), (100, 30, 60), (100, 30, 600)):
        grid = f"grid = {{ nodes = {nodes}, spacing_m = 120, jitter_m = 30 }}\n"
        scene, _ = bench.simulate(f"duration_s = {seconds}\n{GRID}{grid}walkers = [{{ count = {walkers}, {WALKERS}")
        result, name = calibrate(bench, scene), f"{nodes} nodes, {seconds} s"
        bench.show(f"{name}: headings found", len(result.errors("heading_deg")))
        bench.show(f"{name}: rms heading error, deg", rms(result.errors("heading_deg")))


def main() -> None:
    """Run the benchmark."""
    bench = Bench(arguments(__doc__).parse_args())
    headings(bench)
    faults(bench)
    if not bench.quick:
        long_and_wide(bench)
    bench.finish()


if __name__ == "__main__":
    main()
