"""The calibration protocol: the data sets, their splits, and each method's predictions.

Subjects are dealt into six folds, and the other folds are the sources. Each of a target's
recordings is the test set once, and calibration is the start of the others.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl import read_study
from bcimtl.data import Signals

N_FOLDS = 6
ALL = "all"
Size = int | str


@dataclass(frozen=True, eq=False)
class Subject:
    """Epochs in the order of recording, with class codes and recordings."""

    name: str
    signals: Signals
    y: NDArray
    blocks: NDArray

    def epochs(self, rows: NDArray) -> Signals:
        """These trials."""
        return replace(self.signals, data=self.signals.data[rows])


@dataclass(frozen=True, eq=False)
class DataSet:
    """A study file's epochs, and the calibration sizes to try."""

    study: str
    paradigm: str
    sizes: tuple[Size, ...]
    frequencies: tuple[float, ...] | None = None
    without: tuple[str, ...] = ()

    @cached_property
    def subjects(self) -> list[Subject]:
        """Read on first use."""
        cohort = read_study(Path(__file__).parents[2] / self.study).cohort
        subjects = []
        for name in (name for name in cohort.subjects if name not in self.without):
            trials = cohort.load(name)
            signals = Signals(1e6 * trials.data, trials.sfreq, trials.ch_names, trials.tmin)
            y = np.unique(trials.table["label"], return_inverse=True)[1]
            subjects.append(Subject(name, signals, y, trials.table["recording"].to_numpy()))
        return subjects

    def splits(self, subject: Subject, size: Size) -> Iterator[tuple[NDArray, NDArray]]:
        """The calibration and test rows, for each recording in turn."""
        for block in dict.fromkeys(subject.blocks):
            rows = np.flatnonzero(subject.blocks != block)
            labels = pd.Series(subject.y[rows])
            if size != ALL and self.paradigm == "erp":  # every trial up to the kth target
                rows = rows[labels.cumsum() - labels < size]
            elif size != ALL:
                rows = rows[labels.groupby(labels).cumcount() < size]
            yield rows, np.flatnonzero(subject.blocks == block)


SETS = {
    "imagery": DataSet("physionet.toml", "motor-imagery", (0, 1, 2, 5, 10, ALL)),
    "ssvep": DataSet("ssvep_exoskeleton.toml", "ssvep", (0, 1, 2, 5, 8), (13, 17, 21)),
    "p300": DataSet("muse_p300.toml", "erp", (0, 5, 20, 50, ALL), without=("4",)),
}

Predict = Callable[[NDArray], NDArray]
"""From a subject's test rows to class probabilities."""
Calibrate = Callable[[Subject, NDArray], Predict | None]
"""From a subject and their calibration rows to a predictor, or None if they are too few."""
Method = Callable[[DataSet, list[Subject]], Calibrate]
"""Learns from the sources."""


def predictions(data: DataSet, method: Method, sizes: tuple[Size, ...]) -> pd.DataFrame:
    """One row for each test trial and size, with what the scores need."""
    tables, started = [], time.perf_counter()
    for fold in range(min(N_FOLDS, len(data.subjects))):
        targets = data.subjects[fold::N_FOLDS]
        calibrate = method(data, [each for each in data.subjects if each not in targets])
        for subject in targets:
            predictors: dict[bytes, Predict | None] = {}
            for size in sizes:
                for block, (rows, test) in enumerate(data.splits(subject, size)):
                    if rows.tobytes() not in predictors:
                        predictors[rows.tobytes()] = calibrate(subject, rows)
                    if predict := predictors[rows.tobytes()]:
                        table = _table(predict(test), subject.y[test])
                        tables.append(table.assign(subject=subject.name, k=str(size), block=block))
    return pd.concat(tables).assign(seconds=time.perf_counter() - started)


def _table(probabilities: NDArray, y: NDArray) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "y": y,
            "correct": probabilities.argmax(axis=1) == y,
            "confidence": probabilities.max(axis=1),
            "loss": -np.log(probabilities[np.arange(len(y)), y].clip(min=1e-15)),
            "odds": np.log(
                probabilities[:, -1].clip(min=1e-300) / probabilities[:, 0].clip(min=1e-300)
            ),
        }
    )
