"""Simulated people whose truth is known, for each paradigm."""

from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import mne
import numpy as np
import pytest

from bcimtl import Decoder

CHANNELS = ["F3", "Fz", "C3", "Cz", "C4", "P3", "Pz", "P4"]
RATES = {"fast": 17.0, "slow": 11.0}
DURATIONS = {"motor-imagery": 2.0, "mental-task": 1.0, "erp": 0.75, "ssvep": 1.0}
CYCLES = {
    "motor-imagery": ["left", "right"],
    "mental-task": ["count", "rest", "rotate"],
    "erp": ["other", "other", "other", "target"],
    "ssvep": ["fast", "rest", "slow"],
}


@dataclass
class Person:
    epochs: mne.EpochsArray
    y: np.ndarray

    def __getitem__(self, rows):
        return Person(self.epochs[rows], self.y[rows])

    def changed(self, change):
        """With `change` applied to a copy of the samples."""
        data = self.epochs.get_data(copy=True)
        changed = change(data)
        data = data if changed is None else changed
        return Person(mne.EpochsArray(data, self.epochs.info, verbose="error"), self.y)


def _noise(rng, shape, amplitude):
    """Unit variance, with an amplitude spectrum over the frequencies that 128 Hz holds."""
    frequencies = np.fft.rfftfreq(shape[-1], 1 / 128)
    x = np.fft.irfft(np.fft.rfft(rng.standard_normal(shape)) * amplitude(frequencies), shape[-1])
    return x / x.std()


def _around(channel, rng):
    """A source under one channel, which differs a little between people."""
    return np.eye(len(CHANNELS))[CHANNELS.index(channel)] + 0.1 * rng.standard_normal(len(CHANNELS))


def simulate(paradigm, seed, n_trials=72, latency=0.0, strength=1.0):
    """Imagery weakens 10 Hz under C3 or C4 in the first second; the ERP peaks at Pz at 0.35 s."""
    rng = np.random.default_rng(seed)
    times = np.arange(round(128 * DURATIONS[paradigm])) / 128
    cycle = CYCLES[paradigm]
    y = np.concatenate([rng.permutation(cycle) for _ in range(n_trials // len(cycle))])
    mixing = np.eye(len(CHANNELS)) + 0.15 * rng.standard_normal((len(CHANNELS),) * 2)
    X = mixing @ _noise(rng, (len(y), len(CHANNELS), len(times)), lambda f: f.clip(min=1) ** -0.5)
    if paradigm == "erp":
        wave = 1.3 * strength * np.exp(-0.5 * ((times - 0.35 - latency) / 0.04) ** 2)
        X[y == "target"] += np.outer(_around("Pz", rng) + 0.5, wave)
    elif paradigm == "ssvep":
        source = _around("Pz", rng)[:, None]
        for label, rate in RATES.items():
            phases = rng.uniform(0, 2 * np.pi, ((y == label).sum(), 1, 1))
            X[y == label] += 0.8 * strength * source * np.sin(2 * np.pi * rate * times + phases)
    else:
        for label, channel in zip(cycle, ["C4", "C3", "Pz"], strict=False):
            rhythm = _noise(rng, (len(y), 1, len(times)), lambda f: np.exp(-((f - 10) ** 2) / 4))
            rhythm[y == label] *= 1 - 0.65 * strength * (times < 1)
            X += _around(channel, rng)[:, None] * rhythm
    info = mne.create_info(CHANNELS, 128.0, "eeg")
    return Person(mne.EpochsArray(1e-5 * X, info, verbose="error"), y)


def unfitted(paradigm, **settings):
    frequencies = list(RATES.values()) if paradigm == "ssvep" else None
    return Decoder(paradigm, frequencies=frequencies, random_state=0, **settings)


def fit_on(people, paradigm="motor-imagery", **settings):
    names = [f"S{number}" for number in range(len(people))]
    epochs, labels = [each.epochs for each in people], [each.y for each in people]
    return unfitted(paradigm, **settings).fit(epochs, labels, subjects=names)


@cache
def cohort_decoder(paradigm):
    return fit_on([simulate(paradigm, seed) for seed in range(4)], paradigm)


@pytest.fixture(scope="session")
def lab():
    """The functions of this file, which tests cannot import."""
    return SimpleNamespace(
        simulate=simulate, unfitted=unfitted, fit_on=fit_on, decoder=cohort_decoder
    )


@pytest.fixture(params=list(DURATIONS))
def paradigm(request):
    return request.param


@pytest.fixture
def decoder(paradigm):
    return cohort_decoder(paradigm)


@pytest.fixture
def newcomer(paradigm):
    """Someone outside the cohort: 24 trials to calibrate on, and 120 to test."""
    person = simulate(paradigm, 100, 144)
    return person[:24], person[24:]
