"""A cohort reduced to per-trial summaries, one subject at a time."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from bcimtl.data import Cohort, Signals, Trials
from bcimtl.errors import InputError, listing
from bcimtl.evaluation.protocol import Protocol
from bcimtl.features import EpochFeatures, split_windows

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps done and the steps in all."""


@dataclass(frozen=True)
class ReducedCohort:
    """What a study keeps of the recordings. A row is a window, or else a whole trial."""

    trials: pd.DataFrame  # the trial tables, with `subject` and `trial` (from 1)
    features: Sequence[EpochFeatures]
    summaries: list[NDArray]  # for each feature, (n_trials·n_windows, ...)
    n_windows: int
    axes: Signals
    notes: list[str]

    def per_row(self, values: NDArray | pd.Series) -> NDArray:
        """Each trial's value repeated for its windows."""
        return np.repeat(np.asarray(values), self.n_windows)

    def feature_matrices(self, train: NDArray, test: NDArray) -> tuple[NDArray, NDArray]:
        """The features of two masks of trials, with references fitted on the first alone."""
        subjects = self.per_row(self.trials["subject"])
        train, test = self.per_row(train), self.per_row(test)
        X, X_test = [], []
        for feature, summary in zip(self.features, self.summaries, strict=True):
            fitted = clone(feature).fit_reduced(summary[train], subjects[train])
            X.append(fitted.transform_reduced(summary[train], subjects[train]))
            X_test.append(fitted.transform_reduced(summary[test], subjects[test]))
        return np.hstack(X), np.hstack(X_test)


def reduce_cohort(
    cohort: Cohort, features: Sequence[EpochFeatures], protocol: Protocol, progress: Progress
) -> ReducedCohort:
    """Load each subject, run the features' per-trial stage, and let the epochs go."""
    tables, summaries = [], []
    noted: dict[str, list[str]] = defaultdict(list)
    seen: dict[bytes, str] = {}
    axes = None
    for done, subject in enumerate(cohort.subjects):
        progress("Loading subjects", done, len(cohort))
        trials = cohort.load(subject)
        axes = axes or trials.axes()
        try:
            trials = trials.like(axes)
        except InputError as error:
            raise InputError(f"Subject {subject}: {error}") from None
        _refuse_copies(subject, trials, seen)
        rows = _windows(trials, protocol)
        summaries.append([feature.reduce(rows) for feature in features])
        tables.append(trials.table.assign(subject=subject, trial=np.arange(len(trials.data)) + 1))
        for note in trials.notes:
            noted[note].append(subject)
        del trials, rows
    progress("Loading subjects", len(cohort), len(cohort))

    assert axes is not None  # a cohort is never empty
    table = pd.concat(tables, ignore_index=True)
    joined = [np.concatenate(parts) for parts in zip(*summaries, strict=True)]
    notes = [f"{_whose(subjects, cohort)}: {note}" for note, subjects in noted.items()]
    n_windows = len(joined[0]) // len(table)
    return ReducedCohort(table, features, joined, n_windows, axes, [*cohort.notes, *notes])


def _windows(trials: Trials, protocol: Protocol) -> Signals:
    if protocol.window is None:
        return trials
    step = protocol.step or protocol.window / 2
    windows, _ = split_windows(trials.data, trials.sfreq, protocol.window, step)
    return Signals(windows, trials.sfreq, trials.ch_names, tmin=0.0)


def _refuse_copies(subject: str, trials: Trials, seen: dict[bytes, str]) -> None:
    """A trial that occurs twice could train the model that it then tests."""
    described = zip(trials.data, trials.table["recording"], strict=True)
    for number, (epoch, recording) in enumerate(described, start=1):
        where = f"trial {number} of subject {subject} (recording {recording})"
        first = seen.setdefault(hashlib.sha256(epoch.tobytes()).digest(), where)
        if first != where:
            cause = (
                "Is a recording there twice?" if np.ptp(epoch, axis=1).any() else "Both are flat."
            )
            raise InputError(f"The same samples make up {first} and {where}. {cause}")


def _whose(subjects: list[str], cohort: Cohort) -> str:
    return "All subjects" if len(subjects) == len(cohort) else f"Subject {listing(subjects)}"
