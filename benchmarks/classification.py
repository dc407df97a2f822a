"""How well sounds are named: trained and untrained, in clips, in long recordings and by a network; and at what cost."""

import csv
import os
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from harness import Bench, Word, arguments, read_table, run
from numpy.typing import NDArray
from scipy import signal

Samples = NDArray[np.float32]
RATE_HZ = 16_000
WINDOW = 15_600
HOP = 7680
THREATS = {"scream", "gunshot", "explosion", "glass"}
# The set, the kind, the target, and whether the quick run includes it.
TABLE = [
    ("scream", "embedding", 0.95, True),
    ("scream", "tree", 0.85, True),
    ("vehicles", "eigen", 0.82, True),
    ("vehicles", "embedding", 0.87, False),
    ("sesa", "embedding", 0.87, False),
    ("esc50", "embedding", 0.92, False),
    ("drone", "embedding", None, False),
]


@dataclass(frozen=True)
class Clip:
    """A row of a labels file."""

    path: Path
    label: str
    fold: int

    def samples(self) -> Samples:
        """Its audio."""
        return np.asarray(soundfile.read(self.path, dtype="float32")[0])


def share(flags: Iterable[bool]) -> float:
    """How many are true."""
    return float(np.mean(list(flags)))


def loudest(samples: Samples) -> Samples:
    """The loudest window, at a peak of 0.7."""
    samples = np.pad(samples, (0, max(0, WINDOW - len(samples))))
    energy = np.append(0, np.cumsum(samples.astype(float) ** 2))
    window = samples[int(np.argmax(energy[WINDOW:] - energy[:-WINDOW])) :][:WINDOW]
    return np.asarray(0.7 * window / (np.abs(window).max() + 1e-9), np.float32)


class Classification(Bench):
    """The parts of this benchmark."""

    def clips(self, name: str) -> list[Clip]:
        """A labelled set."""
        folder = self.data / "sounds" / name
        return [Clip(folder / r["file"], r["label"], int(r["fold"])) for r in read_table(folder / "labels.csv")]

    def saved(self, name: str, samples: Samples) -> Path:
        """A WAV file of these samples."""
        soundfile.write(self.scratch / f"{name}.wav", samples, RATE_HZ, "FLOAT")
        return self.scratch / f"{name}.wav"

    def remade(self, tag: str, clips: list[Clip], sounds: Iterable[Samples]) -> list[Clip]:
        """The same clips with other audio."""
        paths = [self.saved(f"{tag}-{index}", sound) for index, sound in enumerate(sounds)]
        return [Clip(path, clip.label, clip.fold) for path, clip in zip(paths, clips, strict=True)]

    def train(self, clips: list[Clip], *words: Word) -> tuple[Path, float, float]:
        """The model, which the next one replaces; its accuracy; and the CPU time."""
        labels, model = self.scratch / "labels.csv", self.scratch / "model"
        with labels.open("w", newline="") as file:
            csv.writer(file).writerows([("file", "label", "fold"), *((c.path, c.label, c.fold) for c in clips)])
        done = run(self.edge, "train", labels, "--out", model, *words)
        return model, float(done.output.split()[1]), done.cpu_s

    def labels(self, clips: list[Clip], *words: Word) -> list[str]:
        """What each clip is called."""
        return [row["label"] for row in read_table(run(self.edge, "classify", *(c.path for c in clips), *words).output)]

    def accuracy(self, clips: list[Clip], *words: Word) -> float:
        """The share of clips that get their own label."""
        return share(clip.label == label for clip, label in zip(clips, self.labels(clips, *words), strict=True))

    def held_out(self, clips: list[Clip], versions: dict[str, list[Clip]], *words: Word) -> dict[str, float]:
        """The accuracy on each version of the clips, of models trained on the other folds of the first."""
        right = Counter[str]()
        for fold in range(1, 6):
            model, _, _ = self.train(clips, "--test-fold", fold, *words)
            for name, version in versions.items():
                tested = [clip for clip in version if clip.fold == fold]
                given = self.labels(tested, "--model", model)
                right[name] += sum(clip.label == label for clip, label in zip(tested, given, strict=True))
        return {name: count / len(clips) for name, count in right.items()}

    def table(self) -> None:
        """Each kind with its defaults."""
        for name, kind, target, is_quick in TABLE:
            if is_quick or not self.quick:
                self.show(f"{name}, {kind}: accuracy", self.train(self.clips(name), "--kind", kind)[1], at_least=target)

    def variants(self) -> None:
        """The other head, and a forest."""
        for name in ("scream", "sesa", "vehicles"):
            clips = self.clips(name)
            self.show(f"{name}, --head mlp: accuracy", self.train(clips, "--head", "mlp")[1])
            self.show(f"{name}, --trees 50: accuracy", self.train(clips, "--kind", "tree", "--trees", 50)[1])

    def untrained(self) -> None:
        """YAMNet's own labels, on events9 and on real shots."""
        whole = self.clips("events9")
        cut = self.remade("cut", whole, (loudest(clip.samples()) for clip in whole))
        for name, clips in [("loudest window", cut)] + [("whole clips", whole)] * (not self.quick):
            pairs = list(zip((clip.label for clip in clips), self.labels(clips), strict=True))
            classes = {true for true, _ in pairs} - {"drone", "other"}
            recall = np.mean([share(given == true for true, given in pairs if true == label) for label in classes])
            false = share(given in THREATS - {"explosion"} for true, given in pairs if true == "other")
            self.show(f"events9 untrained, {name}: mean recall", float(recall), at_least=0.8)
            self.show(f"events9 untrained, {name}: false threats", false, at_most=0.0299)
        shots = sorted((self.data / "field/pittsburgh-gunshots").glob("*/*.wav"))
        events = read_table(run(self.edge, "classify", "--events", *shots).output)
        found = {event["file"] for event in events if event["label"] in ("gunshot", "explosion")}
        self.show("pittsburgh-gunshots: recordings with a bang", len(found) / len(shots), at_least=0.9)

    def false_threats(self) -> None:
        """ESC-50 end to end, less breaking glass and fireworks."""
        clips = [clip for clip in self.clips("esc50") if clip.label not in ("glass_breaking", "fireworks")]
        samples = np.concatenate([clip.samples() for clip in clips])
        events = read_table(run(self.edge, "classify", "--events", self.saved("harmless", samples)).output)
        threats, hours = [event for event in events if event["label"] in THREATS], len(samples) / RATE_HZ / 3600
        for least in (0, 0.9):
            count = sum(float(event["confidence"]) >= least for event in threats)
            self.show(f"false threats per hour at a confidence of {least} or more", count / hours)
        print(Counter(event["label"] for event in threats).most_common())
        glass = [clip.path for clip in self.clips("esc50") if clip.label == "glass_breaking"]
        for windows in (3, 1):
            events = read_table(run(self.edge, "classify", "--events", "--smooth-windows", windows, *glass).output)
            found = {event["file"] for event in events if event["label"] == "glass"}
            self.show(f"of {len(glass)} glass breaks, found with --smooth-windows {windows}", len(found))

    def additions(self) -> None:
        """Small models beside YAMNet, as on a node: on their own sounds, on others that it knows, and on drones."""
        esc50, drones = self.clips("esc50"), self.clips("drone")
        taught = [clip for clip in esc50 if clip.label in ("dog", "chainsaw", "rooster")]
        names = {"siren": "siren", "clock_alarm": "alarm", "chirping_birds": "bird", "crow": "bird"}
        known = [Clip(clip.path, names[clip.label], clip.fold) for clip in esc50 if clip.label in names][::2]
        strangers = [clip for clip in esc50 if clip not in taught][::10]
        self.show("sirens, alarms and birds, YAMNet alone: accuracy", self.accuracy(known))
        for kind, words in (("forest", ["--kind", "tree", "--trees", "20"]), ("embedding", [])):
            model, _, _ = self.train(taught, "--test-fold", 1, *words)
            alone: list[Word] = ["--model", model]
            unknown = share(label == "unknown" for label in self.labels(strangers, *alone))
            self.show(f"three classes, {kind}: the other 47 called unknown", unknown)
            self.show(f"sirens, alarms and birds, with that {kind}", self.accuracy(known, *alone, "--with-yamnet"))
            for name, clips in (("three classes", taught), ("drone", drones[::2])):
                if name == "drone":
                    self.train(clips, "--test-fold", 1, *words)
                tested = [clip for clip in clips if clip.fold == 1 and clip.label != "other"]
                self.show(f"{name}, {kind} alone: recall", self.accuracy(tested, *alone))
                self.show(f"{name}, {kind} with YAMNet: recall", self.accuracy(tested, *alone, "--with-yamnet"))

    def noise(self) -> None:
        """events9's loudest windows in rain or wind of the same fold."""
        random, whole = np.random.default_rng(1), self.clips("events9")
        weather = [clip for clip in self.clips("esc50") if clip.label in ("rain", "wind")]
        noises = {fold: [loudest(clip.samples()) for clip in weather if clip.fold == fold] for fold in range(1, 6)}
        sounds = [loudest(clip.samples()) for clip in whole]
        chosen = [noises[clip.fold][random.integers(len(noises[clip.fold]))] for clip in whole]
        versions = {"clean": self.remade("clean", whole, sounds)}
        for snr_db in (10, 0):
            mixed = (s + n * s.std() / n.std() * 10 ** (-snr_db / 20) for s, n in zip(sounds, chosen, strict=True))
            versions[f"{snr_db} dB"] = self.remade(f"snr{snr_db}", whole, mixed)
        for name, accuracy in self.held_out(versions["clean"], versions).items():
            self.show(f"events9 trained, {name}: accuracy", accuracy)

    def unknown(self) -> None:
        """Sounds that a model never saw, and vehicles at another pitch."""
        vehicles, strangers = self.clips("vehicles"), self.clips("esc10")[::4]
        for kind in ("eigen", "tree", "embedding"):
            model, _, _ = self.train(vehicles, "--kind", kind, "--test-fold", 1)
            unknown = share(label == "unknown" for label in self.labels(strangers, "--model", model))
            self.show(f"vehicles, {kind}: esc10 called unknown", unknown)
        given: list[str] = []
        for unseen in ("bus", "car", "tram"):
            model, _, _ = self.train([clip for clip in vehicles if clip.label != unseen], "--kind", "eigen")
            given += self.labels([clip for clip in vehicles if clip.label == unseen], "--model", model)
        self.show("vehicles, eigen: a third vehicle called unknown", share(label == "unknown" for label in given))
        versions = {
            f"{percent}%": self.remade(
                f"speed{percent}", vehicles, (signal.resample_poly(clip.samples(), 100, percent) for clip in vehicles)
            )
            for percent in (95, 105)
        }
        for name, accuracy in self.held_out(vehicles, versions, "--kind", "eigen").items():
            self.show(f"vehicles, eigen, pitch at {name}: accuracy", accuracy)

    def replay(self, scene: Path, option: str, *words: Word) -> list[dict[str, str]]:
        """A scene's tracks or events."""
        result, heard = self.scratch / "result.csv", self.observe(scene, *words)
        run(self.fusion, "replay", "--nodes", scene / "nodes.csv", "-", option, result, stdin=heard)
        return read_table(result)

    def yard(self) -> None:
        """Two sounds at once. A track's row belongs to the nearest source within 10 m."""
        model, _, cpu_s = self.train(self.clips("esc10"))
        self.show("training on esc10, CPU s", cpu_s, at_most=None if self.quick else 30)
        for seed in (1,) if self.quick else (1, 2, 3):
            scene, right = self.audio_scene("yard", seed), dict[str, list[bool]]()
            truth = read_table(scene / "truth.csv")
            for row in self.replay(scene, "--tracks", "--model", model):
                time_s = float(row["time_s"])
                now = [(apart_m(row, true), true["label"]) for true in truth if float(true["time_s"]) == time_s]
                if now and min(now)[0] < 10:
                    right.setdefault(min(now)[1], []).append(row["label"] == min(now)[1])
            for label in ("chainsaw", "crying_baby"):
                self.show(f"yard {seed}: {label} rightly labelled", share(right.get(label, [False])), at_least=0.9)

    def garden(self) -> None:
        """Real barks and breaking glass among three ReSpeaker nodes whose clocks differ."""
        names, esc50 = {"dog": "dog", "glass_breaking": "glass"}, self.clips("esc50")
        clips, random = [clip for clip in esc50 if clip.label in names and clip.fold > 3], np.random.default_rng(1)
        lines = [
            f"duration_s = {4 * len(clips) + 5}\nground_reflection = 0.3\nnoise = {{ ambient_db = 40, wind_db = 45 }}",
            "array = { shape = 'ring', microphones = 4, radius_m = 0.032 }",
        ]
        for place, offset_s in (("0, 0", 0), ("30, 0", 0.01), ("15, 26", -0.01)):
            lines.append(f"[[node]]\nposition_m = [{place}, 2.5]\nclock_offset_s = {offset_s}")
        for index, clip in enumerate(clips):
            samples, (x_m, y_m) = clip.samples(), random.dirichlet([2, 2, 2]) @ [[0, 0], [30, 0], [15, 26]]
            start = max(0, int(np.argmax(np.abs(samples) > 0.3 * np.abs(samples).max())) - RATE_HZ // 20)
            path = self.saved(f"bang-{index}", samples[start : start + RATE_HZ])
            lines.append(f"[[bang]]\nposition_m = [{x_m}, {y_m}, 1]\ntimes_s = [{4 + 4 * index}]\nlevel_db = 110")
            lines.append(f"file = '{path}'\nlabel = '{names[clip.label]}'")
        (self.scratch / "garden.toml").write_text("\n".join(lines))
        scene = self.scratch / "garden"
        run(self.sim, "scene", self.scratch / "garden.toml", "--out", scene)
        others = [clip for clip in esc50 if clip.label not in names][::20]
        lesson = [Clip(c.path, names.get(c.label, "other"), c.fold) for c in esc50 if c.label in names or c in others]
        model, _, _ = self.train([clip for clip in lesson if clip.fold <= 3])
        for name, words, target in (("untrained", [], None), ("trained on other clips", ["--model", str(model)], 0.9)):
            events, placed, named = self.replay(scene, "--events", *words), [], []
            for true in read_table(scene / "truth-events.csv"):
                timely = [event for event in events if -0.2 < float(event["time_s"]) - float(true["time_s"]) < 1]
                near = [event["label"] for event in timely if apart_m(event, true) < 3]
                placed.append(bool(near))
                named.append(near[:1] == [true["label"]])
            self.show(f"garden, {name}: placed within 3 m", share(placed))
            self.show(f"garden, {name}: placed and named", share(named), at_least=target)

    def speed(self) -> None:
        """Ten minutes of continuous sound, beside ONNX Runtime on as many patches. Its front end is not counted."""
        samples = np.concatenate([clip.samples() for clip in self.clips("vehicles")[::2]])[: 600 * RATE_HZ]
        recording, seconds = self.saved("traffic", samples), len(samples) / RATE_HZ
        ours_s, theirs_s = [], []
        for _ in range(3):
            ours_s.append(run(self.edge, "classify", "--events", recording).cpu_s)
            theirs_s.append(onnx_runtime_s(self.data, len(samples) // HOP))
        self.show("classify --events, CPU ms per second of audio", 1000 * min(ours_s) / seconds)
        self.show("ONNX Runtime, CPU ms per second of audio", 1000 * min(theirs_s) / seconds)
        self.show("their ratio", min(ours_s) / min(theirs_s), at_most=1)


def onnx_runtime_s(data: Path, patches: int) -> float:
    """ONNX Runtime's CPU time for YAMNet on one thread, without its start or the front end."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(data / "sounds/models/yamnet/yamnet.onnx", options)
    patch = np.random.default_rng(1).normal(-2, 2, (1, 1, 96, 64)).astype(np.float32)
    before = time.process_time()
    for _ in range(patches):
        session.run(None, {"logmel": patch})
    return time.process_time() - before


def apart_m(a: dict[str, str], b: dict[str, str]) -> float:
    """The level distance between two rows."""
    return float(np.hypot(float(a["x_m"]) - float(b["x_m"]), float(a["y_m"]) - float(b["y_m"])))


def main() -> None:
    """Run the parts that were asked for."""
    quick = ["table", "untrained", "yard"]
    slow = ["variants", "false_threats", "additions", "noise", "unknown", "garden", "speed"]
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=quick + slow, help="the parts to run")
    args = parser.parse_args()
    bench = Classification(args)
    os.environ["TYTO_MODELS"] = str(bench.data / "sounds/models")
    for part in args.only or quick + ([] if args.quick else slow):
        getattr(bench, part)()
    bench.finish()


if __name__ == "__main__":
    main()
