"""Denoising and separation: each method's gain, what must survive it, its effect on classification, and its speed."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from harness import Bench, Run, Word, arguments, read_table, run
from numpy.typing import NDArray

Sound = NDArray[np.float64]
RATE_HZ = 16_000
NOISES = ("rain", "wind", "engine")
EVENTS = ("dog", "siren", "glass_breaking", "chirping_birds", "crying_baby", "fireworks")
# The least gains in dB, on speech and on events.
TARGETS: dict[str, tuple[float | None, float | None]] = {
    "wiener": (8.5, 7.7),
    "subtraction": (7, 7),
    "kalman": (6, 6),
    "vae": (None, 7),
    "rnnoise": (None, None),
}


def read(path: Path) -> Sound:
    """A file's samples."""
    samples: Sound = soundfile.read(path)[0]
    return samples


def decibels(power_ratio: float) -> float:
    """Of a ratio of powers."""
    return float(10 * np.log10(power_ratio + 1e-30))


def power(sound: Sound) -> float:
    """The mean square."""
    return float(np.mean(sound**2))


def kept_db(clean: Sound, output: Sound) -> float:
    """The output's projection on the clean sound."""
    return decibels(max(float(output @ clean / (clean @ clean)), 0) ** 2)


def si_sdr_db(clean: Sound, output: Sound) -> float:
    """The scale-invariant ratio of signal to distortion, with the means taken off."""
    clean, output = clean - clean.mean(), output - output.mean()
    target = clean * (output @ clean) / (clean @ clean)
    return decibels(power(target) / (power(output - target) + 1e-30))


def at_level(sound: Sound, level_db: float, seconds: float | None = None) -> Sound:
    """At a level relative to full scale, and looped to a length."""
    sound = np.resize(sound, round(seconds * RATE_HZ)) if seconds else sound
    scaled: Sound = sound * np.sqrt(10 ** (level_db / 10) / power(sound))
    return scaled


class Trial:
    """The program, and the recordings that no pair was made from."""

    def __init__(self, bench: Bench, model: Path | None) -> None:
        self.bench, self.sounds = bench, bench.data / "sounds"
        self.model = model or bench.scratch / "denoiser.model"
        origins = [
            row[part] for row in read_table(self.sounds / "event_pairs/origin.csv") for part in ("event", "noise")
        ]
        used = {f"freesound-{origin.split('-')[2]}" for origin in origins if origin.startswith("ESC-50")}
        self.others = [row for row in read_table(self.sounds / "esc50/labels.csv") if row["source_id"] not in used]

    def clips(self, label: str, count: int, *, steady: bool = False) -> list[Sound]:
        """Clips of a class, each from another recording. Steady ones keep within 6 dB from second to second."""
        found: list[Sound] = []
        for row in {row["source_id"]: row for row in self.others if row["label"] == label}.values():
            clip = read(self.sounds / "esc50" / row["file"])
            levels = clip.reshape(5, -1).var(axis=1)
            if not steady or levels.max() < 4 * levels.min():
                found.append(clip - clip.mean())
            if len(found) == count:
                break
        return found

    def write(self, name: str, sound: Sound) -> Path:
        """A file in the scratch folder."""
        soundfile.write(self.bench.scratch / name, sound, RATE_HZ, "FLOAT")
        return self.bench.scratch / name

    def run(self, noisy: Path, output: Path, method: str) -> Run:
        """`denoise` on a file."""
        if method == "vae" and not self.model.exists():
            self.train()
        words: list[Word] = ["--model", self.model] if method == "vae" else []
        return run(self.bench.edge, "denoise", noisy, output, "--method", method, *words)

    def clean(self, noisy: Sound, method: str = "wiener") -> Sound:
        """What `denoise` makes of a sound."""
        self.run(self.write("noisy.wav", noisy), self.bench.scratch / "clean.wav", method)
        return read(self.bench.scratch / "clean.wav")

    def pairs(self, name: str) -> list[tuple[Sound, Sound]]:
        """A set's clean and noisy sounds."""
        folder = self.sounds / name
        return [(read(folder / row["clean"]), read(folder / row["noisy"])) for row in read_table(folder / "pairs.csv")]

    def other_pairs(self) -> list[tuple[Sound, Sound]]:
        """Made like `event_pairs`, from other recordings and partly other classes."""
        noises = [clip for label in NOISES for clip in self.clips(label, 7, steady=True)]
        pairs = []
        for index, clip in enumerate(clip for label in EVENTS for clip in self.clips(label, 9)):
            start = max(range(0, 3 * RATE_HZ + 1, 2000), key=lambda start: power(clip[start:][: 2 * RATE_HZ]))
            event = at_level(clip[start:][: 2 * RATE_HZ], -30 + 5 * (index % 3))
            clean = np.concatenate([np.zeros(RATE_HZ), event])
            pairs.append((clean, clean + at_level(noises[5 * index % len(noises)][: 3 * RATE_HZ], -30)))
        return pairs

    def gains_db(self, pairs: list[tuple[Sound, Sound]], method: str, skip: int = 0) -> tuple[float, float]:
        """The mean gain after the first samples, and the least that is kept of any sound."""
        gains, kept = [], []
        for clean, noisy in pairs:
            output = self.clean(noisy, method)[skip:]
            gains.append(si_sdr_db(clean[skip:], output) - si_sdr_db(clean[skip:], noisy[skip:]))
            kept.append(kept_db(clean[skip:], output))
        return float(np.mean(gains)), min(kept)

    def train(self) -> None:
        """On ESC-50's folds 1 to 4, less every recording that `event_pairs` draws on."""
        for row in self.others[:: 4 if self.bench.quick else 1]:
            folder = self.bench.scratch / ("noise" if row["label"] in NOISES else "clean")
            folder.mkdir(exist_ok=True)
            if row["fold"] != "5":
                (folder / Path(row["file"]).name).symlink_to(self.sounds / "esc50" / row["file"])
        folders: list[Word] = ["--clean", self.bench.scratch / "clean", "--noise", self.bench.scratch / "noise"]
        steps: list[Word] = ["--steps", 2000] if self.bench.quick else []
        done = run(self.bench.edge, "train-denoiser", *folders, "--out", self.model, *steps)
        self.bench.show("vae: CPU s of training", done.cpu_s, at_most=None if self.bench.quick else 600)
        self.bench.show("vae: peak MiB of training", done.peak_mib)


def gains(trial: Trial) -> None:
    """Every method on the pairs."""
    show, speech, events = trial.bench.show, trial.pairs("speech_pairs"), trial.pairs("event_pairs")
    others = trial.other_pairs()
    for method, (on_speech, on_events) in TARGETS.items():
        show(f"{method}: dB gained on speech_pairs", trial.gains_db(speech, method)[0], at_least=on_speech)
        gain_db, least_db = trial.gains_db(events, method, RATE_HZ)
        show(f"{method}: dB gained on event_pairs", gain_db, at_least=on_events)
        show(f"{method}: dB of the deepest cut of an event", -least_db, at_most=10 if method == "wiener" else None)
        if not trial.bench.quick:
            show(f"{method}: dB gained on other events", trial.gains_db(others, method, RATE_HZ)[0])
    clean_db = np.mean([si_sdr_db(clean, trial.clean(clean)) for clean, _ in speech])
    show("clean speech: dB of SI-SDR", float(clean_db), at_least=20)
    cut = [(clean[RATE_HZ:], noisy[RATE_HZ:]) for clean, noisy in events]
    gain_db, least_db = trial.gains_db(cut, "wiener")
    show("event_pairs without their lead-in: dB gained", gain_db, at_least=3)
    show("event_pairs without their lead-in: dB of the deepest cut", -least_db)


def sirens(trial: Trial) -> Iterator[tuple[str, Sound]]:
    """35 s of each."""
    time_s = np.arange(35 * RATE_HZ) / RATE_HZ
    for name, swing_hz, sweep_hz in (("steady", 0, 1), ("wail", 350, 0.2), ("yelp", 350, 3.5)):
        phase = 2 * np.pi * np.cumsum(1000 + swing_hz * np.sin(2 * np.pi * sweep_hz * time_s)) / RATE_HZ
        yield name, np.sin(phase) + 0.3 * np.sin(2 * phase) + 0.3 * np.sin(3 * phase)
    for index, clip in enumerate(trial.clips("siren", 6, steady=True)):
        yield f"recorded {index + 1}", clip


def survival(trial: Trial) -> None:
    """Long sirens at 5 dB over rain, judged on their last 5 s."""
    rain, last = at_level(trial.clips("rain", 1, steady=True)[0], -30, 40), slice(-5 * RATE_HZ, None)
    for name, siren in sirens(trial):
        clean = np.concatenate([np.zeros(5 * RATE_HZ), at_level(siren, -25, 35)])
        for when, start in (("after 5 s of noise", 0), ("from the start", 5 * RATE_HZ)):
            cut_db = -kept_db(clean[last], trial.clean((clean + rain)[start:])[last])
            trial.bench.show(f"35 s siren, {name}, {when}: dB cut", cut_db, at_most=6)


def steps(trial: Trial) -> None:
    """Noise that rises by 10 dB at 12 s. It is followed once a second of it is cut to within 3 dB as deep as it would
    be, had it always been that loud, or by 20 dB."""
    noises = {"white": [np.random.default_rng(1).standard_normal(24 * RATE_HZ)]}
    noises |= {label: trial.clips(label, 3, steady=True) for label in NOISES}
    for name, clips in noises.items():
        times_s = []
        for clip in clips:
            loud = at_level(clip, -30, 24)
            stepped = np.concatenate([loud[: 12 * RATE_HZ] / np.sqrt(10), loud[12 * RATE_HZ :]])
            outputs = np.stack([loud / 10, trial.clean(loud) * np.sqrt(2), trial.clean(stepped)])[:, 12 * RATE_HZ :]
            windows = np.lib.stride_tricks.sliding_window_view(outputs, RATE_HZ, axis=1)[:, :: RATE_HZ // 4]
            deep, usual, left = (windows**2).mean(axis=2)
            times_s.append(float(np.argmax(np.append(left <= np.maximum(deep, usual), True))) / 4)
        trial.bench.show(f"10 dB step in {name} noise: s to follow, at worst", max(times_s), at_most=5)


def spectrogram(sound: Sound) -> NDArray[np.complex128]:
    """By bin and frame."""
    return np.fft.rfft(np.lib.stride_tricks.sliding_window_view(sound, 2048)[::512] * np.hanning(2048)).T


def sir_db(output: Sound, wanted: Sound, other: Sound) -> float:
    """The ratio of the parts of the output that any fixed filters of the two sources explain."""
    sources = np.stack([spectrogram(wanted), spectrogram(other)], axis=2)
    filters = np.linalg.pinv(sources) @ spectrogram(output)[..., None]
    parts = (np.abs(sources * filters.transpose(0, 2, 1)) ** 2).sum(axis=(0, 1))
    return decibels(parts[0] / parts[1])


def two_sources(trial: Trial, sounds: tuple[str, str], azimuth_deg: float, heard: tuple[bool, bool]) -> Path:
    """A scene with two sources 60 degrees apart, 15 m from the default ring of six, over ground and in a breeze."""
    text = "duration_s = 12\nground_reflection = 0.5\n[[node]]\nposition_m = [0, 0, 2]\nheading_deg = 90\n"
    text += "[noise]\nwind_db = 40\n" if all(heard) else "[noise]\nambient_db = 0\nmicrophone_db = 0\n"
    for sound, angle, is_heard in zip(sounds, np.radians([azimuth_deg, azimuth_deg + 60]), heard, strict=True):
        place = f"position_m = [{15 * np.cos(angle)}, {15 * np.sin(angle)}]"
        text += f"[[source]]\n{sound}\n{place}\nlevel_db = {85 if is_heard else 0}\n"
    (trial.bench.scratch / "two.toml").write_text(text)
    run(trial.bench.sim, "scene", trial.bench.scratch / "two.toml", "--out", trial.bench.scratch / "two")
    return trial.bench.scratch / "two"


def separation(trial: Trial) -> None:
    """`separate`, left to find the sources by itself."""
    talk = np.concatenate([clean for clean, _ in trial.pairs("speech_pairs")])
    played = {"man": talk[: 12 * RATE_HZ], "woman": talk[-12 * RATE_HZ :]}
    played |= {label: np.concatenate(trial.clips(label, 3)) for label in ("chainsaw", "crying_baby", "dog", "siren")}
    sounds = {name: f"file = '{trial.write(f'{name}.wav', sound)}'" for name, sound in played.items()}
    sounds |= {name: f"sound = '{name}'" for name in ("noise", "engine", "drone")}
    cases = [("man", "woman"), ("chainsaw", "crying_baby"), ("dog", "siren"), ("engine", "drone"), ("noise", "noise")]
    for index, (first, second) in enumerate(cases[: 2 if trial.bench.quick else None]):
        pair, azimuth_deg = (sounds[first], sounds[second]), 10 + 67 * index
        alone = [read(two_sources(trial, pair, azimuth_deg, (n == 0, n == 1)) / "n1.wav")[:, 0] for n in range(2)]
        scene = two_sources(trial, pair, azimuth_deg, (True, True))
        channels = read(scene / "n1.wav")
        uneven = channels * 10 ** (np.array([0, 1, -1, 0.5, -0.5, 0.7]) / 20)
        for variant, sound, beam in (("", channels, "mvdr"), (", das", channels, "das"), (", uneven", uneven, "mvdr")):
            words: list[Word] = ["--array", scene / "array.csv", "--beam", beam, "--out", scene / f"{index}{variant}"]
            table = run(trial.bench.edge, "separate", trial.write("mixed.wav", sound), *words).output
            found = read_table(table)
            gains_db = []
            for own, (wanted, other) in enumerate((alone, alone[::-1])):
                misses = [abs((float(row["azimuth_deg"]) - azimuth_deg - 60 * own + 180) % 360 - 180) for row in found]
                output = read(Path(found[int(np.argmin(misses))]["file"]))
                gains_db.append(sir_db(output, wanted, other) - sir_db(channels[:, 0], wanted, other))
            name = f"{first} and {second}{variant}: dB of SIR gained, at least"
            trial.bench.show(name, min(gains_db), at_least=15)
            if not variant:
                trial.bench.show(f"{first} and {second}: files written", len(found), at_least=2, at_most=2)


def accuracy(trial: Trial, files: list[Path], labels: list[str], *words: Word) -> float:
    """The share that `classify` gets right."""
    table = read_table(run(trial.bench.edge, "classify", *files, *words).output)
    found = {row["file"]: row["label"] for row in table}
    return float(np.mean([found[str(file)] == label for file, label in zip(files, labels, strict=True)]))


def classification(trial: Trial) -> None:
    """The loudest second of each clip in folds 4 and 5 of `events9`, at 0 dB, after a second of the noise alone."""
    os.environ["TYTO_MODELS"] = str(trial.sounds / "models/yamnet")
    folder, model, length = trial.sounds / "events9", trial.bench.scratch / "events9.model", 15_600
    noises = trial.clips("rain", 8, steady=True) + trial.clips("wind", 8, steady=True)
    taught, tested = ["file,label"], []
    for index, row in enumerate(read_table(folder / "labels.csv")):
        clip = read(folder / row["file"])
        clip = np.pad(clip, (0, max(0, length - len(clip))))
        event = clip[max(range(0, len(clip) - length + 1, 400), key=lambda start: power(clip[start:][:length])) :]
        event = at_level(event[:length], -26)
        if row["fold"] in "123":
            taught.append(f"{trial.write(f'taught-{index}.wav', event)},{row['label']}")
        else:
            noise = at_level(noises[index % len(noises)][: RATE_HZ + length], -26)
            tested.append((row["label"], noise + np.pad(event, (RATE_HZ, 0))))
    (trial.bench.scratch / "labels.csv").write_text("\n".join(taught))
    run(trial.bench.edge, "train", trial.bench.scratch / "labels.csv", "--out", model)
    labels = [label for label, _ in tested]
    known = [index for index, label in enumerate(labels) if label not in ("drone", "other")]
    for method in ("none", *TARGETS):
        files = [trial.write(f"{n}.wav", trial.clean(noisy, method)[RATE_HZ:]) for n, (_, noisy) in enumerate(tested)]
        share = accuracy(trial, [files[index] for index in known], [labels[index] for index in known])
        trial.bench.show(f"{method}: share of {len(known)} named at 0 dB, untrained", share)
        share = accuracy(trial, files, labels, "--model", model)
        trial.bench.show(f"{method}: share of {len(files)} named at 0 dB, trained", share)


def speed(trial: Trial) -> None:
    """CPU time of the whole process, files included, beside that of noisereduce's one call on samples in memory."""
    import noisereduce

    show, output = trial.bench.show, trial.bench.scratch / "clean.wav"
    sound = np.concatenate([noisy for name in ("event_pairs", "speech_pairs") for _, noisy in trial.pairs(name)])
    files = {seconds: trial.bench.scratch / f"{seconds}.wav" for seconds in (60, 600, 3600)}
    for seconds, path in files.items():
        soundfile.write(path, np.resize(sound.astype(np.float32), seconds * RATE_HZ), RATE_HZ, "PCM_16")
    cpu_s = {method: min(trial.run(files[600], output, method).cpu_s for _ in range(3)) for method in TARGETS}
    for method, spent_s in cpu_s.items():
        show(f"{method}: CPU ms per s of audio", spent_s / 0.6)
    for kind, stationary in (("default", False), ("stationary", True)):
        samples, start_s = read(files[600]), time.process_time()
        noisereduce.reduce_noise(samples, RATE_HZ, stationary=stationary)
        spent_s = time.process_time() - start_s
        show(f"noisereduce, {kind}: CPU ms per s of audio", spent_s / 0.6)
        show(f"wiener: times as fast as noisereduce, {kind}", spent_s / cpu_s["wiener"], at_least=10)
    minute, hour = (trial.run(files[seconds], output, "wiener") for seconds in (60, 3600))
    show("wiener: peak MiB for a minute", minute.peak_mib)
    show("wiener: peak MiB for an hour", hour.peak_mib, at_most=minute.peak_mib + 1)


def main() -> None:
    """Run the benchmark."""
    quick = [gains, survival, steps, separation]
    parts = {part.__name__: part for part in [*quick, classification, speed]}
    parser = arguments(__doc__)
    parser.add_argument("--model", type=Path, help="an autoencoder's file, which is trained only if it is not there")
    parser.add_argument("--only", nargs="+", choices=parts, help="the parts to run")
    args = parser.parse_args()
    trial = Trial(Bench(args), args.model)
    for name in args.only or [part.__name__ for part in (quick if args.quick else parts.values())]:
        parts[name](trial)
    trial.bench.finish()


if __name__ == "__main__":
    main()
