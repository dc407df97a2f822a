"""What the benchmarks share: their arguments, running and timing programs, scenes, and the table of results."""

import argparse
import csv
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
Word = str | int | float | Path
Row = dict[str, str]


@dataclass(frozen=True)
class Run:
    """A finished program."""

    output: str
    cpu_s: float
    peak_mib: float


def run(*command: Word, stdin: str = "") -> Run:
    """Run a program to its end under GNU time, and fail with its message if it fails."""
    with tempfile.NamedTemporaryFile("r") as peak:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        words = ["/usr/bin/time", "-f", "%M", "-o", peak.name, *map(str, command)]
        done = subprocess.run(words, input=stdin, capture_output=True, text=True, check=False)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return Run(done.stdout, cpu_s, int(peak.read()) / 1024)


def read_table(table: str | Path) -> list[Row]:
    """The rows of a CSV text or file."""
    return list(csv.DictReader(io.StringIO(table if isinstance(table, str) else table.read_text())))


def arguments(description: str | None) -> argparse.ArgumentParser:
    """The arguments of every benchmark. Add to them, then hand the result to `Bench`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets, scene makers and scorers")
    programs = os.environ.get("TYTO_BIN", ROOT / "target/release")
    parser.add_argument("--bin", type=Path, default=programs, help="where Tyto's programs are")
    parser.add_argument("--cache", type=Path, default=ROOT / "target/scenes", help="where made scenes are kept")
    parser.add_argument("--quick", action="store_true", help="only the short checks, and no timing")
    return parser


class Bench:
    """One run of a benchmark."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.data: Path = args.data.resolve()
        self.cache: Path = args.cache.resolve()
        self.quick: bool = args.quick
        self.edge, self.fusion, self.sim = (args.bin.resolve() / f"tyto-{name}" for name in ("edge", "fusion", "sim"))
        self._scratch = tempfile.TemporaryDirectory()
        self.scratch = Path(self._scratch.name)
        self.met = self.missed = 0

    def script(self, path: str, *words: Word) -> Run:
        """Run one of the data folder's Python scripts."""
        return run(sys.executable, "-B", self.data / path, *words)

    def _scene(self, maker: str, name: str, seed: int, tag: str, words: Sequence[Word]) -> Path:
        folder = self.cache / f"{name}-{seed}{tag}"
        if not (folder / "scene.json").exists():
            self.script(f"{maker}/make_scene.py", name, "--seed", seed, "--out", folder, *words)
        return folder

    def audio_scene(self, name: str, seed: int) -> Path:
        """The folder of a scene of recordings, made on first use."""
        return self._scene("audio-scenes", name, seed, "", ["--sounds", self.data / "sounds/esc10"])

    def bearing_scene(self, name: str, seed: int, nodes: int | None = None) -> Path:
        """The folder of a scene of observations, made on first use."""
        return self._scene("tracking", name, seed, f"-{nodes}" if nodes else "", ["--nodes", nodes] if nodes else [])

    def simulate(self, toml: str, name: str = "scene") -> tuple[Path, Run]:
        """Write the scene of this text to a scratch folder."""
        path, folder = self.scratch / f"{name}.toml", self.scratch / name
        path.write_text(toml)
        return folder, run(self.sim, "scene", path, "--out", folder)

    def observe(self, scene: Path, *words: Word) -> str:
        """The observations of a scene's recordings."""
        return run(self.edge, "observe", *sorted(scene.glob("*.wav")), "--array", scene / "array.csv", *words).output

    def score_tracks(self, scene: Path, tracks: str) -> dict[str, float]:
        """GOSPA and its companions for the text of a tracks file."""
        path = self.scratch / "scored-tracks.csv"
        path.write_text(tracks)
        scores: dict[str, float] = json.loads(self.script("tracking/score.py", scene, path, "--json").output)
        return scores

    def show(self, name: str, value: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
        """Print a figure beside its target, if it has one."""
        bounds = [f"{sign} {bound:g}" for sign, bound in ((">=", at_least), ("<=", at_most)) if bound is not None]
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        self.met += bool(bounds) and met
        self.missed += not met
        print(f"{name:<60}{value:>12.4g}  {', '.join(bounds)}{'' if met else '  MISSED'}", flush=True)

    def finish(self) -> None:
        """Exit with a failure if a target was missed."""
        print(f"{self.met} passed, {self.missed} failed")
        sys.exit(1 if self.missed else 0)
