"""The time that each of the Decoder's methods takes, and a race of its `fit` against pooling."""

import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import mne
import numpy as np
import pandas as pd
from sets import DECODER, SMALL_CAPS, study_of
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import bcimtl
from bcimtl.data.io.mne_epochs import signals_of
from bcimtl.evaluation.baselines import BASELINES
from bcimtl.evaluation.study_file import Study

_OTHER_STUDIES = {"mental-task": "eegmat", "cvep": "cvep", "locked-ssvep": "ssvep_speller"}
RACES = [
    *SMALL_CAPS,
    "imagery-4",
    "imagery-200",
    "imagery-64ch",
    "pictures-4",
    "pictures-200",
    *_OTHER_STUDIES,
]
"""A number after a set's name counts subjects, who are repeated if the set has fewer."""


def race(name: str, n_repeats: int, clock: Callable[[], float]) -> dict[str, float]:
    """The least seconds of the Decoder's fit and of tuned, pooled tangent space, from MNE epochs.

    The peer gets one BLAS thread or all, whichever suits it better.
    """
    base, _, size = name.partition("-")
    if name in _OTHER_STUDIES:
        study, size = (
            bcimtl.read_study(Path(__file__).parents[2] / f"{_OTHER_STUDIES[name]}.toml"),
            "",
        )
    else:
        study = study_of(base, whole_cap=size == "64ch")
    epochs, labels = _cohort(study)
    people = np.arange(int(size) if size.isdigit() else len(epochs))
    epochs, labels = ([each[i % len(each)] for i in people] for each in (epochs, labels))
    decoder = clone(study.models[DECODER])
    y, subjects = np.concatenate(labels), people.repeat(list(map(len, labels)))

    def fit_peer() -> None:
        peer = BASELINES["xdawn-pooling" if decoder.paradigm == "erp" else "recentred-pooling"]()
        reduced = np.concatenate([peer.inputs.reduce(signals_of(each)) for each in epochs])
        features = peer.inputs.fit_reduced(reduced, subjects, y)
        peer.fit(features.training_features(reduced, subjects, y), y, subjects)

    def both() -> list[float]:
        fits = lambda: decoder.fit(epochs, labels, people), fit_peer
        return [min(timeit.repeat(fit, timer=clock, number=1, repeat=n_repeats)) for fit in fits]

    with threadpool_limits(1):
        alone = both()
    ours, peer = alone if clock is time.process_time else both()
    peer = min(peer, alone[1])
    return {
        "fit, s": ours,
        "on one thread, s": alone[0],
        "pooling, s": peer,
        "times as fast": peer / ours,
    }


def timings(study: Study) -> dict[str, float]:
    """Time the study's Decoder on MNE epochs. `adapt` gets the first subject's trials."""
    epochs, labels = _cohort(study)
    decoder = clone(study.models[DECODER])
    started = time.perf_counter()
    decoder.fit(epochs, labels, study.cohort.subjects)
    fit = time.perf_counter() - started
    y = labels[0]
    rows = np.flatnonzero(pd.Series(y).groupby(y).cumcount() < 5)
    if study.protocol.prefix:
        rows = np.arange(rows[-1] + 1)
    few, trial = epochs[0][rows], epochs[0][-1]
    personal = decoder.adapt(few, y[rows])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "person.bcimtl")
        personal.save(path)
        return {
            "trials": sum(map(len, epochs)),
            "fit, s": fit,
            "adapt at k = 5, ms": _milliseconds(lambda: decoder.adapt(few, y[rows]), 5),
            "adapt on all, ms": _milliseconds(lambda: decoder.adapt(epochs[0], y), 5),
            "one trial, ms": _milliseconds(lambda: personal.predict_proba(trial), 50),
            "load, ms": _milliseconds(lambda: bcimtl.load(path), 5),
            "personal file, MB": path.stat().st_size / 1e6,
        }


def _cohort(study: Study) -> tuple[list[mne.EpochsArray], list[np.ndarray]]:
    """Each subject's epochs and labels."""
    epochs, labels = [], []
    for each in map(study.cohort.load, study.cohort.subjects):
        info = mne.create_info(list(each.ch_names), each.sfreq, "eeg")
        epochs.append(mne.EpochsArray(each.data, info, tmin=each.tmin, verbose="error"))
        labels.append(each.table["label"].to_numpy(str))
    return epochs, labels


def _milliseconds(work: Callable[[], object], n_repeats: int) -> float:
    return 1000 * float(np.median(timeit.repeat(work, number=1, repeat=n_repeats)))
