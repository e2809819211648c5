"""Coverage of the intervals in docs/individual_differences.md.

python pipelines/benchmarks/individuals.py responses   # planted in simulated noise
python pipelines/benchmarks/individuals.py real        # planted in real EEG; needs BCIMTL_DATA
python pipelines/benchmarks/individuals.py share
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr

import bcimtl
from bcimtl.data import Signals
from bcimtl.data.datasets.simulation import shaped_noise
from bcimtl.effects import SubjectMaps
from bcimtl.effects.gathering import gather_maps
from bcimtl.effects.measures import plan_measure
from bcimtl.effects.terms import read_traits
from bcimtl.features.alignment.matching import Cap
from bcimtl.individuals.responses import response_effects, subject_responses

PIPELINES = Path(__file__).parents[1]
RESPONDING = 0.75
LATENCY_SLOPE, GAIN_SLOPE = 0.001, -0.01  # for each year of age


def maps_of(people: list[Signals], codes: list[NDArray], kind: str, ages: NDArray) -> SubjectMaps:
    """What a Decoder keeps, without the rest of its fit."""
    band = (0.0, 12.0) if kind == "waveform" else (8.0, 30.0)
    return gather_maps(
        (([own], y) for own, y in zip(people, codes, strict=True)),
        np.arange(len(people)),
        np.arange(2),
        Cap.of(people[0].ch_names),
        plan_measure(kind, band, (), people),
        read_traits({"covariates": pd.DataFrame({"age": ages})}),
    )


def simulated_noise(rng: np.random.Generator, n_subjects: int) -> Iterator[Signals]:
    """Each subject has 60 trials of 1/f sources on 8 channels, with their own mixing and level."""
    common, spectrum = rng.normal(size=(8, 12)), np.fft.rfftfreq(6000, 0.01).clip(min=1) ** -0.5
    for _ in range(n_subjects):
        mixing = (common + 0.5 * rng.normal(size=common.shape)) * rng.lognormal(0, 0.25) / 4
        data = (mixing @ shaped_noise(rng, spectrum, 12, 6000)).reshape(8, 60, 100).swapaxes(0, 1)
        yield Signals(1e-5 * data[..., :80], 100.0, list("abcdefgh"), 0.0)


def planted(rng: np.random.Generator, noise: list[Signals], size: float, kind: str) -> dict:
    """Plant a bump of `size` noise SDs, or a loss of `size` dB, in a random half of the trials."""
    ages = rng.uniform(20, 70, len(noise))
    gains = 1 + GAIN_SLOPE * (ages - 45) + rng.uniform(-0.4, 0.4, len(noise))
    gains *= rng.random(len(noise)) < RESPONDING
    latencies = 0.35 + LATENCY_SLOPE * (ages - 45) + rng.normal(0, 0.02, len(noise))
    _, n_channels, n_times = noise[0].data.shape
    times = noise[0].tmin + np.arange(n_times) / noise[0].sfreq
    pattern = size * np.linspace(-0.5, 1, n_channels)[:, None]
    level = np.median([own.data.std() for own in noise])
    people, codes = [], []
    for own, gain, latency in zip(noise, gains, latencies, strict=True):
        codes.append(rng.permutation(np.arange(len(own.data)) % 2))
        effect = codes[-1][:, None, None] * gain * pattern
        bump = np.exp(-(((times - latency) / 0.06) ** 2) / 2)
        data = own.data + level * effect * bump if kind == "waveform" else None
        data = own.data * 10 ** (-effect / 20) if data is None else data
        people.append(Signals(data, own.sfreq, own.ch_names, own.tmin))
    # Each class lies half of the difference from the mean of the two.
    unit = (
        np.sqrt(np.mean(pattern**2)) / 2 * (1e6 * level * bump.std() if kind == "waveform" else 1)
    )

    maps = maps_of(people, codes, kind, ages)
    table = subject_responses(maps, kind == "waveform")
    terms = response_effects(maps).set_index("measure")
    covers = (table["strength_low"] <= unit * gains) & (unit * gains <= table["strength_high"])
    responds, timed = gains > 0, table[table["latency"].notna() & (gains > 0)]
    true = latencies[timed.index]
    # The cohort's response is timed as the planted ones' mean is.
    lags = np.arange(0.2, 0.5, 0.0005)
    delays = true - lags[np.argmax(np.exp(-(((lags[:, None] - latencies) / 0.12) ** 2)) @ gains)]
    slopes = {"strength": unit * RESPONDING * GAIN_SLOPE, "latency": LATENCY_SLOPE}
    return {
        "no response: holds 0": covers[~responds],
        "no response: has a latency": table["latency"][~responds].notna(),
        "response: clear": table["clear"][responds],
        "response: strength over the planted": (table["strength"] / unit / gains.mean()),
        "response: strength covered": covers[responds],
        "latency covered": (timed["latency_low"] <= true) & (true <= timed["latency_high"]),
        "delay covered": (timed["delay_low"] <= delays) & (delays <= timed["delay_high"]),
    } | {
        f"slope of {name} covered": [row["low"] <= slopes[name] <= row["high"]]
        for name, row in terms.iterrows()
    }


def pooled(cohorts: Iterable[dict]) -> pd.Series:
    """Each quantity's mean over all subjects of all cohorts, in percent."""
    cohorts = list(cohorts)
    names = dict.fromkeys(name for each in cohorts for name in each)
    joined = {name: np.concatenate([each.get(name, []) for each in cohorts]) for name in names}
    return 100 * pd.Series({name: own.mean() for name, own in joined.items() if len(own)})


def responses() -> pd.DataFrame:
    """100 cohorts of 20 people for each column."""
    rng, found = np.random.default_rng(0), {}
    cases = {"weak ERP": 0.3, "strong ERP": 1.0, "rhythm": 1.5}
    for _ in range(100):
        noise = list(simulated_noise(rng, 20))
        for name, size in cases.items():
            kind = "waveform" if "ERP" in name else "spectrogram"
            found.setdefault(name, []).append(planted(rng, noise, size, kind))
    return pd.DataFrame({name: pooled(own) for name, own in found.items()})


def real() -> pd.DataFrame:
    """30 relabellings of the picture-matching recordings, whose own responses are then noise."""
    cohort = bcimtl.read_study(PIPELINES / "picture_matching.toml", with_models=False).cohort
    rng, noise = np.random.default_rng(0), list(map(cohort.load, cohort.subjects))
    return pooled(planted(rng, noise, 1.0, "waveform") for _ in range(30)).to_frame("real EEG")


def share() -> pd.DataFrame:
    """100 pilots for each population and size, at four levels of accuracy."""
    rng, levels, rows = np.random.default_rng(0), np.array([0.6, 0.7, 0.8, 0.9]), {}
    populations = {
        "normal": lambda n: rng.normal(0.6, 0.3, n).clip(min=0),
        "skewed": lambda n: rng.exponential(0.55, n),
        "30% at chance": lambda n: rng.normal(1.1, 0.3, n) * (rng.random(n) > 0.3),
    }
    for name, draw in populations.items():
        true = np.mean(ndtr(draw(10**6))[:, None] >= levels, axis=0)
        for n_subjects, n_trials in (10, 100), (20, 15), (40, 45):
            pilots = [rng.binomial(n_trials, ndtr(draw(n_subjects))) / n_trials for _ in range(100)]
            tables = [bcimtl.share_reaching(x, n_trials=n_trials, chance=0.5) for x in pilots]
            estimate, low, high, measured = np.moveaxis(tables, 2, 0)
            covered = np.mean((low <= true) & (true <= high), axis=0)
            rows[name, n_subjects, n_trials] = {
                "covered": covered.mean(),
                "at the worst level": covered.min(),
                "largest bias": np.abs(estimate.mean(axis=0) - true).max(),
                "of counting": np.abs(measured.mean(axis=0) - true).max(),
            }
    return 100 * pd.DataFrame(rows).T


if __name__ == "__main__":
    print(
        {"responses": responses, "real": real, "share": share}[sys.argv[1]]().round(1).to_string()
    )
