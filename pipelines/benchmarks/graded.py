"""A graded rhythm added to real EEG, decoded by the multitask regressors and by the baselines.

python pipelines/benchmarks/graded.py [physionet|ssvep] [SEED] [SIZE...]

Each trial has a state z ~ N(0, 1). The target is a person's offset + z + noise, and the rhythm's
amplitude is proportional to exp(gain z). People differ in the rhythm's source, frequency, size and
gain, and in their offset. BCIMTL_DATA must name the folder of the recordings.
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from sklearn.dummy import DummyRegressor

import bcimtl
from bcimtl.data import Trials
from bcimtl.data.channels import MONTAGE
from bcimtl.features import TangentSpace

STUDIES = Path(__file__).parents[1]
COHORTS = {
    # The study file, and the usual source in head coordinates (m).
    "physionet": ("physionet.toml", (-0.035, 0.0, 0.085)),
    "ssvep": ("ssvep_exoskeleton.toml", (0.015, -0.05, 0.06)),
}
BAND = 4, 30  # Hz
BANK = (4, 8), (8, 13), (13, 20), (20, 30)  # Its second band is that of the rhythm.
PLACE_SD = 0.01  # metres along each axis
TILT_SD = 0.3  # of each component of the dipole's direction, around the radial one
FREQUENCIES = 8, 13  # Hz
BANDWIDTH = 1.0  # Hz, the SD of the rhythm's spectral peak
SIZE, SIZE_SD = 0.5, 0.3  # against the best channel's own RMS at 8-13 Hz; the SD is of its log
GAINS = 0.2, 0.6
OFFSET_SD = 0.5
NOISE_SD = 0.3
SUBJECT_FOLDS = 4


def recordings(name: str) -> dict[str, Trials]:
    """A public cohort's trials, filtered to `BAND`. Their labels are not used."""
    text = (STUDIES / COHORTS[name][0]).read_text()
    lines = [line for line in text.splitlines() if not line.startswith(("l_freq", "h_freq"))]
    lines.insert(lines.index("[epochs]") + 1, "l_freq = {}\nh_freq = {}".format(*BAND))
    with TemporaryDirectory() as folder:
        (path := Path(folder, "study.toml")).write_text("\n".join(lines))
        cohort = bcimtl.read_study(path).cohort
    return {subject: cohort.load(subject) for subject in cohort.subjects}


def topographies(ch_names: list[str], usual: NDArray, n: int, rng: np.random.Generator) -> NDArray:
    """The scalp patterns (n, n_channels) of n people's dipoles in a four-layer sphere."""
    info = mne.create_info(ch_names, 100, "eeg").set_montage(MONTAGE, match_case=False)
    centre = np.array([0, 0.01, 0.04])
    sphere = mne.make_sphere_model(centre, 0.095, verbose="error")
    radii = usual - centre + PLACE_SD * rng.normal(size=(n, 3))
    lengths = np.linalg.norm(radii, axis=1, keepdims=True)
    ways = radii / lengths + TILT_SD * rng.normal(size=(n, 3))
    places = centre + radii / lengths * lengths.clip(max=0.075)  # Sources stay in the brain.
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    dipoles = mne.Dipole(np.arange(n), places, np.ones(n), ways, np.ones(n))
    forward, _ = mne.make_forward_dipole(dipoles, sphere, info, verbose="error")
    patterns = forward["sol"]["data"].T
    return patterns / np.abs(patterns).max(axis=1, keepdims=True)


def with_rhythm(trials: Trials, pattern: NDArray, rng: np.random.Generator) -> Trials:
    """One person's trials with the rhythm added, and its target as their labels."""
    n_trials, _, n_times = trials.data.shape
    frequencies = np.fft.rfftfreq(n_times, 1 / trials.sfreq)
    peak = np.exp(-0.25 * ((frequencies - rng.uniform(*FREQUENCIES)) / BANDWIDTH) ** 2)
    rhythm = np.fft.irfft(peak * np.fft.rfft(rng.normal(size=(n_trials, n_times))), n_times)
    in_band = (frequencies >= FREQUENCIES[0]) & (frequencies <= FREQUENCIES[1])
    own = np.fft.irfft(in_band * np.fft.rfft(trials.data[:, np.abs(pattern).argmax()]), n_times)
    size = SIZE * rng.lognormal(0, SIZE_SD) * np.median(own.std(axis=1)) / rhythm.std()
    states = rng.normal(size=n_trials)
    rhythm *= size * np.exp(rng.uniform(*GAINS) * states)[:, None]
    targets = rng.normal(0, OFFSET_SD) + states + rng.normal(0, NOISE_SD, n_trials)
    data = trials.data + pattern[:, None] * rhythm[:, None]
    return replace(trials, data=data, table=trials.table.assign(label=targets))


def planted(name: str, people: dict[str, Trials], seed: int) -> dict[str, Trials]:
    """Everyone's trials with a rhythm of their own."""
    rng, ch_names = np.random.default_rng(seed), list(next(iter(people.values())).ch_names)
    patterns = topographies(ch_names, np.array(COHORTS[name][1]), len(people), rng)
    return {s: with_rhythm(people[s], p, rng) for s, p in zip(people, patterns, strict=True)}


def baselines() -> dict[str, dict[str, object]]:
    """Each baseline in all the settings from which hindsight chooses its best."""
    kinds = {
        "tangent-ridge": {"kind": "tangent-ridge"},
        "spoc": {"kind": "spoc"},
        "spoc, one filter": {"kind": "spoc", "n_filters": 1},
    }
    sharings = {"pooled": {}, "pooled, weight 30": {"own_weight": 30}, "alone": {"sharing": "stl"}}
    bands = {"whole band": None, "filter bank": BANK}
    return {
        f"{kind}, {sharing}, {band}": {**kinds[kind], **sharings[sharing], "bands": bands[band]}
        for kind, sharing, band in product(kinds, sharings, bands)
    }


def as_cohort(people: dict[str, Trials]) -> bcimtl.Cohort:
    """The cohort of trials that are in memory."""
    return bcimtl.Cohort({s: partial(people.get, s) for s in people}).for_regression()


def errors(people: dict[str, Trials], sizes: list[int | str]) -> pd.DataFrame:
    """Each person's RMS error as a newcomer, by model and size."""
    ours = {
        "GradedDecoder": {"kind": "decoder"},
        "GradedDecoder, alone": {"kind": "decoder", "sharing": "stl"},
    }
    on_tangents = {"random-coefficients, tangent": {"kind": "random-coefficients"}}
    mean = {"own mean": DummyRegressor()}
    settings = {"protocol": "calibration", "subject_folds": SUBJECT_FOLDS, "n_train": sizes}
    results = pd.concat(
        bcimtl.run_study(as_cohort(people), *parts, controls=False, n_jobs=1, **settings).results
        for parts in [(None, ours), (TangentSpace(), on_tangents | baselines() | mean)]
    )
    return results.pivot_table("rmse", ["model", "subject"], "n_train", sort=False)


def coverage(people: dict[str, Trials], sizes: list[int], n_sources: int) -> dict[int, float]:
    """How often the GradedDecoder's 90% interval holds a newcomer's later targets, by size."""
    inside: dict[int, list[bool]] = {size: [] for size in sizes}
    for fold in range(SUBJECT_FOLDS):
        tested = list(people)[fold::SUBJECT_FOLDS]
        others = [subject for subject in people if subject not in tested]
        sources = {s: people[s] for s in np.roll(others, -fold * n_sources)[:n_sources].tolist()}
        targets = [own.table["label"] for own in sources.values()]
        model = bcimtl.GradedDecoder().fit(list(sources.values()), targets, list(sources))
        for own, size in product(map(people.get, tested), sizes):
            y, first = own.table["label"].to_numpy(), replace(own.axes(), data=own.data[:size])
            mean, std = model.adapt(first, y[:size]).predict(own, return_std=True)
            inside[size] += list(np.abs(mean - y) < stats.norm.ppf(0.95) * std)[size:]
    return {size: round(float(np.mean(each)), 3) for size, each in inside.items()}


def main(name: str = "physionet", seed: str = "0", *sizes: str) -> None:
    """Print the mean errors, the comparison with the best baseline, and the intervals' coverage."""
    people = planted(name, recordings(name), int(seed))
    table = errors(people, list(sizes or (0, 10)))
    means = table.groupby("model", sort=False).mean()
    print(f"Mean RMS error of {len(people)} people\n{means.round(3).to_string()}")
    for size, sharing in product(table, ("pooled", "alone")):
        rivals = [rival for rival in baselines() if sharing in rival]
        best = means.loc[rivals, size].idxmin()
        gains = table.loc[best, size] - table.loc["GradedDecoder", size]
        print(
            f"{size} trials: {gains.mean():+.3f} against {best}; lower for {np.sum(gains > 0)} "
            f"people, paired p = {stats.ttest_1samp(gains, 0).pvalue:.2g}"
        )
    for n_sources in 1, 2, 3, len(people) - len(people) // SUBJECT_FOLDS:
        shares = coverage(people, [0, 2, 10, 30], n_sources)
        print(f"Coverage of 90% intervals from {n_sources} people: {shares}")


if __name__ == "__main__":
    main(*sys.argv[1:])
