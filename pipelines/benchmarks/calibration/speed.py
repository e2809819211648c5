"""The time that each of the Decoder's methods takes, with every subject of a set in the cohort."""

import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import mne
import numpy as np
from protocol import DataSet

import bcimtl


def timings(data: DataSet) -> dict[str, float]:
    """From MNE epochs. `adapt` gets the first subject's trials."""
    first = data.subjects[0]
    info = mne.create_info(list(first.signals.ch_names), first.signals.sfreq, "eeg")
    epochs = [
        mne.EpochsArray(each.signals.data, info, tmin=each.signals.tmin, verbose="error")
        for each in data.subjects
    ]
    decoder = bcimtl.Decoder(data.paradigm, frequencies=data.frequencies)
    started = time.perf_counter()
    decoder.fit(epochs, [each.y for each in data.subjects], [each.name for each in data.subjects])
    fit = time.perf_counter() - started
    rows, _ = next(data.splits(first, 5))
    few, trial = epochs[0][rows], epochs[0][-1]
    personal = decoder.adapt(few, first.y[rows])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "person.bcimtl")
        personal.save(path)
        return {
            "trials": sum(map(len, epochs)),
            "fit, s": fit,
            "adapt at k = 5, ms": _milliseconds(lambda: decoder.adapt(few, first.y[rows]), 5),
            "adapt on all, ms": _milliseconds(lambda: decoder.adapt(epochs[0], first.y), 5),
            "one trial, ms": _milliseconds(lambda: personal.predict_proba(trial), 50),
            "load, ms": _milliseconds(lambda: bcimtl.load(path), 5),
            "personal file, MB": path.stat().st_size / 1e6,
        }


def _milliseconds(work: Callable[[], object], n_repeats: int) -> float:
    return 1000 * float(np.median(timeit.repeat(work, number=1, repeat=n_repeats)))
