"""Made-up sound at an array: plane waves, diffuse noise, and the bound on how well a direction can be known."""

from pathlib import Path

import numpy as np
from harness import read_table
from numpy.typing import NDArray

Floats = NDArray[np.float64]

RATE_HZ = 16_000
SPEED_MPS = 343.2


def read_array(path: Path) -> Floats:
    """The places of an array file's microphones."""
    return np.array([[float(row[axis]) for axis in ("x_m", "y_m", "z_m")] for row in read_table(path)])


def level_unit(azimuth_deg: float) -> Floats:
    """The unit vector towards a point on the horizon."""
    return np.array([np.cos(np.radians(azimuth_deg)), np.sin(np.radians(azimuth_deg)), 0.0])


def plane_wave(samples: Floats, places: Floats, azimuth_deg: float) -> Floats:
    """By frame and microphone, with unit power."""
    hz = np.fft.rfftfreq(len(samples), 1 / RATE_HZ)
    turns = np.outer(hz, places @ level_unit(azimuth_deg) / SPEED_MPS)
    spectrum = np.fft.rfft(samples / samples.std())[:, None] * np.exp(2j * np.pi * turns)
    return np.fft.irfft(spectrum, len(samples), axis=0)


def pink(rng: np.random.Generator, length: int) -> Floats:
    """Noise with equal power in each octave above 100 Hz, and unit power in all."""
    hz = np.fft.rfftfreq(length, 1 / RATE_HZ)
    samples = np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) / np.sqrt(np.maximum(hz, 100)), length)
    return samples / float(samples.std())


def diffuse(rng: np.random.Generator, places: Floats, length: int) -> Floats:
    """Pink noise from every direction at once, with a hundredth as much that is each microphone's own."""
    spectra = np.fft.rfft([pink(rng, length) for _ in places]).T
    spacings = np.linalg.norm(places[:, None] - places, axis=2)
    for band in np.array_split(np.arange(len(spectra)), 1000):
        coherence = np.sinc(2 * band.mean() * RATE_HZ / length * spacings / SPEED_MPS)
        spectra[band] = spectra[band] @ np.linalg.cholesky(0.99 * coherence + 0.01 * np.eye(len(places))).T
    return np.fft.irfft(spectra, length, axis=0)


def rms_above(samples: Floats, hz: float) -> float:
    """The level of the first microphone above a frequency, in units that depend on the length."""
    return float(np.linalg.norm(np.fft.rfft(samples[:, 0])[round(hz * len(samples) / RATE_HZ) :]))


def steady_sound(kind: str, rng: np.random.Generator, length: int) -> Floats:
    """A sound without a pause: `hiss`, `engine`, `rotor`, `siren`, `alarm` or `tone`."""
    time_s = np.arange(length) / RATE_HZ

    def harmonics(hz: Floats, orders: range, fall: float) -> Floats:
        phase = 2 * np.pi * np.cumsum(hz) / RATE_HZ
        return np.asarray(np.sum([np.sin(order * phase + rng.uniform(0, 6)) / order**fall for order in orders], axis=0))

    match kind:
        case "engine":
            return harmonics(45 + np.sin(time_s), range(1, 40), 1) + 0.2 * pink(rng, length)
        case "rotor":
            return harmonics(170 + 4 * np.sin(2 * time_s), range(1, 25), 0.8) + 0.2 * pink(rng, length)
        case "siren":
            return harmonics(1000 + 400 * np.sin(1.5 * time_s), range(1, 4, 2), 2)
        case "alarm":
            return harmonics(np.where(time_s % 1 < 0.5, 800.0, 970.0), range(1, 4, 2), 1)
        case "tone":
            return harmonics(np.full(length, 1010.0), range(1, 2), 0)
    return pink(rng, length)


def bound_deg(places: Floats, azimuth_deg: float, snr_db: float, band_hz: tuple[float, float], seconds: float) -> float:
    """The Cramér-Rao bound for a Gaussian source on the horizon, in noise that is independent between microphones."""
    across_m = (places - places.mean(axis=0)) @ level_unit(azimuth_deg + 90)
    snr, count = 10 ** (snr_db / 10), len(places)
    wavenumber_squares = (2 * np.pi / SPEED_MPS) ** 2 * (band_hz[1] ** 3 - band_hz[0] ** 3) / 3 * seconds
    information = 2 * count * snr**2 / (1 + count * snr) * float(across_m @ across_m) * wavenumber_squares
    return float(np.degrees(information**-0.5))
