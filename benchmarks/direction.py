"""Direction finding: real recordings, simulated scenes, steady sounds, the Cramér-Rao bound, and CPU beside ODAS."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import odas
import soundfile
import wavefield
from harness import Bench, Row, Run, Word, arguments, read_table, run
from wavefield import RATE_HZ, Floats

METHODS = ["vote", "srp", "gcc", "music", "das"]
# The least found and the most false, in percent.
TARGETS = {"aira_anechoic": (98, 2), "aira_office": (96, 2), "estick_linear": (97, 1)}
TOLERANCE_DEG = 10
# Tyto's preset, and ODAS's configuration for the same board.
BOARDS = {"respeaker-4": "respeaker_4_mic_array", "matrix-creator": "matrix_creator"}
SOUNDS = ["hiss", "engine", "rotor", "siren", "alarm", "tone"]


def bearings(observations: str) -> dict[str, list[Row]]:
    """The bearings of each node."""
    nodes = defaultdict(list)
    for row in read_table(observations):
        if row["kind"] == "bearing":
            nodes[row["node"]].append(row)
    return nodes


def column(rows: list[Row], name: str) -> Floats:
    """One column as numbers."""
    return np.array([float(row[name]) for row in rows])


def apart_deg(first: Floats, second: Floats | float) -> Floats:
    """The angle between azimuths."""
    return np.abs((first - second + 180) % 360 - 180)


def true_azimuths(node: Row, path: list[Row], times_s: Floats, margin_s: float) -> Floats:
    """Where a node hears a source at these times, or NaN. The truth has whole seconds, so its ends need a margin."""
    emitted_s = column(path, "time_s")
    places = np.array([column(path, axis) - float(node[axis]) for axis in ("x_m", "y_m", "z_m")])
    fine_s = np.arange(emitted_s[0] - margin_s, emitted_s[-1] + margin_s + 0.01, 0.05)
    places = np.column_stack([2 * places[:, 0] - places[:, 1], places, 2 * places[:, -1] - places[:, -2]])
    east, north, up = (np.interp(fine_s, [emitted_s[0] - 1, *emitted_s, emitted_s[-1] + 1], axis) for axis in places)
    heard_s = fine_s + np.sqrt(east**2 + north**2 + up**2) / wavefield.SPEED_MPS
    azimuths_deg = np.degrees(np.unwrap(np.arctan2(north, east))) - 90 + float(node["heading_deg"])
    return np.asarray(np.interp(times_s, heard_s, azimuths_deg, left=np.nan, right=np.nan))


class Directions:
    """The checks for one method. Only the default has targets."""

    def __init__(self, bench: Bench, method: str) -> None:
        self.bench, self.method = bench, method

    def show(self, name: str, value: float, at_least: float | None = None, at_most: float | None = None) -> None:
        """Print a figure."""
        bounds = {"at_least": at_least, "at_most": at_most} if self.method == METHODS[0] else {}
        self.bench.show(f"{self.method}: {name}", value, **bounds)

    def observe(self, array: Word, *audio: Path) -> Run:
        """Run `observe`."""
        return run(self.bench.edge, "observe", *audio, "--array", array, "--method", self.method)

    def hear_set(self, name: str) -> dict[str, list[Row]]:
        """The bearings in each recording of a set."""
        folder = self.bench.data / "arrays" / name
        files = [folder / row["file"] for row in read_table(folder / "files.csv")]
        found = bearings(self.observe(folder / "array.csv", *files).output)
        return {file.stem: found[file.stem] for file in files}

    def real(self) -> None:
        """The recordings with true directions, by their own scorer, and those with only noise."""
        for name, (found, false) in TARGETS.items():
            for stem, rows in self.hear_set(name).items():
                lines = [f"{row['time_s']},{row['azimuth_deg']}" for row in rows]
                (self.bench.scratch / f"{stem}.csv").write_text("\n".join(["time_s,azimuth_deg", *lines]))
            truth = self.bench.data / "arrays" / name / "truth.csv"
            scores = json.loads(self.bench.script("arrays/score_bearings.py", truth, self.bench.scratch).output)
            self.show(f"{name} found, %", 100 * scores["found_share"], at_least=found)
            self.show(f"{name} false, %", 100 * (scores["false_share"] or 0), at_most=false)
            self.show(f"{name} median error, degrees", scores["median_deg"] or np.nan)
        heard = [stem for stem, rows in self.hear_set("respeaker4_hat").items() if rows]
        self.show("respeaker4_hat speech files with reports", sum("speech" in stem for stem in heard), at_least=4)
        self.show("respeaker4_hat noise files with reports", sum("speech" not in stem for stem in heard), at_most=0)

    def scenes(self, seeds: list[int]) -> None:
        """Bearings and sigmas on moving and echoing sources, and silence where nothing lasts."""
        for name in ("yard", "hall", "flyover"):
            scored = [self.score_scene(self.bench.audio_scene(name, seed)) for seed in seeds]
            errors, sigmas, found = (np.concatenate(part) for part in zip(*scored, strict=True))
            near = errors <= TOLERANCE_DEG
            self.show(f"{name} bearings within 10 degrees, %", 100 * near.mean(), at_least=90)
            self.show(f"{name} of those within two sigmas, %", 100 * (errors <= 2 * sigmas)[near].mean(), 85, 99)
            self.show(f"{name} rms error of those, degrees", float(np.sqrt(np.mean(errors[near] ** 2))))
            self.show(f"{name} sources found, %", 100 * found.mean(), at_least=95 if name == "yard" else None)
        for name in ("quiet", "bangs"):
            heard = [self.bench.observe(self.bench.audio_scene(name, seed), "--method", self.method) for seed in seeds]
            sounds = Counter(
                (k, row["node"], row["sound"])
                for k, text in enumerate(heard)
                for rows in bearings(text).values()
                for row in rows
            )
            self.show(f"{name} bearings", sounds.total(), at_most=0 if name == "quiet" else None)
            self.show(f"{name} longest sound, s", 0.2 * max(sounds.values(), default=0), at_most=0.5)

    def score_scene(self, scene: Path) -> tuple[Floats, Floats, Floats]:
        """Each bearing's error and sigma; and for each report and source over 15 degrees from the rest, if it is found."""
        heard, truth = bearings(self.bench.observe(scene, "--method", self.method)), read_table(scene / "truth.csv")
        paths = [[row for row in truth if row["source"] == source] for source in {row["source"] for row in truth}]
        times_s = np.arange(0, json.loads((scene / "scene.json").read_text())["duration_s"], 0.2)
        errors, sigmas, found = [], [], []
        for node in read_table(scene / "nodes.csv"):
            rows = heard[node["node"]]
            steps = np.rint(column(rows, "time_s") / 0.2).astype(int)
            true_deg = np.array([true_azimuths(node, path, times_s, 1) for path in paths])
            off = np.nan_to_num(apart_deg(true_deg[:, steps], column(rows, "azimuth_deg")), nan=180)
            errors.append(off.min(axis=0))
            sigmas.append(column(rows, "sigma_deg"))
            for index, path in enumerate(paths):
                own = true_azimuths(node, path, times_s, 0)
                crowded = (apart_deg(np.delete(true_deg, index, axis=0), own) <= 15).any(axis=0)
                due = np.flatnonzero(~np.isnan(own) & ~crowded)
                found.append(np.isin(due, steps[off[index] <= TOLERANCE_DEG]))
        return np.concatenate(errors), np.concatenate(sigmas), np.concatenate(found).astype(float)

    def places(self, preset: str) -> Floats:
        """Where a preset's microphones are."""
        path = self.bench.scratch / "array.csv"
        path.write_text(run(self.bench.edge, "array", preset, "--csv").output)
        return wavefield.read_array(path)

    def record(self, samples: Floats, name: str = "made") -> Path:
        """Write a 16-bit WAV file at 30 dB below full scale."""
        path = self.bench.scratch / f"{name}.wav"
        soundfile.write(path, 0.03 * samples / samples.std(), RATE_HZ, "PCM_16")
        return path

    def steady(self, seconds: int) -> None:
        """Sounds 6 dB above diffuse noise, both in all and above 300 Hz, from the first sample to the last."""
        rng, length = np.random.default_rng(1), seconds * RATE_HZ
        for preset in ("respeaker-4", "matrix-creator", "ps-eye"):
            places = self.places(preset)
            noise = wavefield.diffuse(rng, places, length)
            for kind in SOUNDS:
                azimuth_deg = rng.uniform(-50, 50)
                wave = wavefield.plane_wave(wavefield.steady_sound(kind, rng, length), places, azimuth_deg)
                gain = 2 * max(1, wavefield.rms_above(noise, 300) / wavefield.rms_above(wave, 300))
                rows = bearings(self.observe(preset, self.record(gain * wave + noise)).output)["made"]
                near = apart_deg(column(rows, "azimuth_deg"), azimuth_deg) <= TOLERANCE_DEG
                held = np.sum(np.unique(column(rows, "time_s")[near]) >= 2) / (5 * (seconds - 2))
                self.show(f"{preset} {kind} held after 2 s, %", 100 * held, at_least=98)
                if not near.all():
                    self.show(f"{preset} {kind} false, %", 100 * (1 - near.mean()), at_most=2)

    def noise_curve(self) -> None:
        """Error against the signal-to-noise ratio, for white noise from 12 directions in white noise."""
        rng, places, length = np.random.default_rng(1), self.places("respeaker-4"), 6 * RATE_HZ
        azimuths_deg = rng.uniform(0, 360, 12)
        waves = [wavefield.plane_wave(rng.standard_normal(length), places, azimuth) for azimuth in azimuths_deg]
        noises = rng.standard_normal((len(waves), length, len(places)))
        for snr_db in (-10, -5, 0, 10, 20):
            files = [self.record(wave * 10 ** (snr_db / 20) + noises[k], str(k)) for k, wave in enumerate(waves)]
            heard = bearings(self.observe("respeaker-4", *files).output)
            settled = [[row for row in heard[file.stem] if float(row["time_s"]) >= 2] for file in files]
            errors = np.concatenate(
                [apart_deg(column(settled[k], "azimuth_deg"), a) for k, a in enumerate(azimuths_deg)]
            )
            near = errors[errors <= TOLERANCE_DEG]
            self.show(f"{snr_db} dB found, %", 100 * len(near) / (20 * len(files)))
            self.show(f"{snr_db} dB rms error, degrees", float(np.sqrt(np.mean(near**2))) if len(near) else np.nan)
            for seconds in (0.2, 2) if self.method == METHODS[0] else ():
                bound = wavefield.bound_deg(places, 0, snr_db, (200, 7480), seconds)
                self.bench.show(f"bound at {snr_db} dB for {seconds} s, degrees", bound)

    def speed(self, odaslive: Path | None, hours: int) -> None:
        """The whole process on a minute of two sources that never pause, and on hours of it."""
        rng, length = np.random.default_rng(1), 60 * RATE_HZ
        talk, _ = soundfile.read(self.bench.data / "arrays/aira_office/1source.flac", start=2 * RATE_HZ)
        for preset, board in BOARDS.items():
            places = self.places(preset)
            voices = [np.resize(np.roll(talk[:, 0], shift), length) for shift in (0, len(talk) // 2)]
            waves = [wavefield.plane_wave(voice, places, a) for voice, a in zip(voices, (40, 170), strict=True)]
            path = self.record(waves[0] + waves[1] + 0.1 * wavefield.diffuse(rng, places, length))
            ours = min((self.observe(preset, path) for _ in range(3)), key=lambda done: done.cpu_s)
            self.show(f"{len(places)} microphones, ms of CPU per second", 1000 * ours.cpu_s / 60)
            self.show(f"{len(places)} microphones, peak MiB", ours.peak_mib)
            if odaslive and self.method == METHODS[0]:
                samples, _ = soundfile.read(path, dtype="int16")
                self.beside_odas(ours, odaslive, board, samples)
        if self.method == METHODS[0]:
            long = run(self.bench.edge, "observe", *[path] * (60 * hours), "--array", preset, "--node", "long")
            self.show(f"8 microphones, {hours} h, peak MiB", long.peak_mib, at_most=ours.peak_mib + 1)

    def beside_odas(self, ours: Run, odaslive: Path, board: str, samples: Floats) -> None:
        """ODAS's start-up is taken off its time, and Tyto's is not."""
        raw, runs = self.bench.scratch / "odas.raw", []
        for part in (samples, samples[:256]):
            part.tofile(raw)
            runs.append(min((odas.locate_and_track(odaslive, board, raw) for _ in range(2)), key=lambda r: r.cpu_s))
        cpu_s = runs[0].cpu_s - runs[1].cpu_s
        self.bench.show("ODAS, ms of CPU per second", 1000 * cpu_s / 60)
        self.bench.show("ODAS, peak MiB", runs[0].peak_mib, at_least=ours.peak_mib)
        self.bench.show("ODAS's CPU over Tyto's", cpu_s / ours.cpu_s, at_least=10)


def main() -> None:
    """Run the parts that were asked for."""
    parts = ["real", "scenes", "steady", "noise", "speed"]
    parser = arguments(__doc__)
    parser.add_argument("--odas", type=Path, help="the odaslive program, built within its source tree")
    parser.add_argument("--only", nargs="+", choices=parts, help="just these parts")
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="just these methods")
    parser.add_argument("--seeds", nargs="+", type=int, help="of the scenes")
    parser.add_argument("--hours", type=int, default=10, help="of audio for the check of memory")
    args = parser.parse_args()
    bench = Bench(args)
    parts = args.only or (parts[:3] if bench.quick else parts)
    for method in args.methods or (METHODS[:1] if bench.quick else METHODS):
        directions = Directions(bench, method)
        if "real" in parts:
            directions.real()
        if "scenes" in parts:
            directions.scenes(args.seeds or ([1] if bench.quick else [1, 2, 3]))
        if "steady" in parts and method == METHODS[0]:
            directions.steady(12 if bench.quick else 60)
        if "noise" in parts:
            directions.noise_curve()
        if "speed" in parts:
            directions.speed(args.odas, args.hours)
    bench.finish()


if __name__ == "__main__":
    main()
