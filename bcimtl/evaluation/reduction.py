"""A cohort reduced to per-trial summaries, one subject at a time."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from bcimtl.data import Cohort, FeatureTable, Signals, Trials
from bcimtl.data.channels import channel_key
from bcimtl.data.duplicates import Copies
from bcimtl.data.layout import Layout
from bcimtl.errors import InputError, Problems, listing, within
from bcimtl.evaluation.protocol import Protocol
from bcimtl.features import EpochFeatures, split_windows

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps done and the steps in all."""


@dataclass(frozen=True)
class ReducedCohort:
    """What a study keeps of its data. A row is a window, or else a whole trial."""

    trials: pd.DataFrame  # the trial tables, with `subject` and `trial` (from 1)
    features: Sequence[EpochFeatures]  # none for a feature table, whose one summary is X
    summaries: list[NDArray]  # for each feature, (n_trials·n_windows, ...)
    n_windows: int
    axes: Signals | None
    notes: list[str]

    def per_row(self, values: NDArray | pd.Series) -> NDArray:
        """Each trial's value repeated for its windows."""
        return np.repeat(np.asarray(values), self.n_windows)

    def feature_matrices(self, train: NDArray, test: NDArray) -> tuple[NDArray, NDArray]:
        """The features of two masks of trials, with all that is learned taken from the first."""
        if not self.features:
            return self.summaries[0][train], self.summaries[0][test]
        subjects = self.per_row(self.trials["subject"])
        labels = self.per_row(self.trials["label"][train])
        train, test = self.per_row(train), self.per_row(test)
        X, X_test = [], []
        for feature, summary in zip(self.features, self.summaries, strict=True):
            fitted = clone(feature).fit_reduced(summary[train], subjects[train], labels)
            X.append(fitted.transform_reduced(summary[train], subjects[train]))
            X_test.append(fitted.transform_reduced(summary[test], subjects[test]))
        return np.hstack(X), np.hstack(X_test)


@dataclass(frozen=True)
class _ReducedSubject:
    table: pd.DataFrame
    summaries: list[NDArray]
    axes: Signals
    layout: Layout
    notes: tuple[str, ...]


def reduce_table(table: FeatureTable) -> ReducedCohort:
    """A feature table, which is reduced already."""
    return ReducedCohort(table.trials, [], [table.X], 1, None, list(table.notes))


def reduce_cohort(
    cohort: Cohort, features: Sequence[EpochFeatures], protocol: Protocol, progress: Progress
) -> ReducedCohort:
    """Load each subject, run the features' per-trial stage, and let the epochs go.

    If subjects turn out to differ in channels, rate or reference, all are read a second time.
    """
    subjects = _reduce_each(cohort, features, protocol, progress)
    if (agreed := cohort.agreed([each.layout for each in subjects.values()])) is not cohort:
        subjects = _reduce_each(agreed, features, protocol, progress)
    first = subjects[cohort.subjects[0]].axes
    problems, noted = Problems(), defaultdict(list)
    for name, subject in subjects.items():
        with problems.gather(f"Subject {name}"):
            subject.axes.like(first)
        for note in subject.notes:
            noted[note].append(name)
    problems.raise_any()

    table = pd.concat([each.table for each in subjects.values()], ignore_index=True)
    by_feature = zip(*(each.summaries for each in subjects.values()), strict=True)
    joined = [np.concatenate(parts) for parts in by_feature]
    notes = [f"{_whose(names, cohort)}: {note}" for note, names in noted.items()]
    n_windows = len(joined[0]) // len(table)
    return ReducedCohort(table, features, joined, n_windows, first, [*cohort.notes, *notes])


def _reduce_each(
    cohort: Cohort, features: Sequence[EpochFeatures], protocol: Protocol, progress: Progress
) -> dict[str, _ReducedSubject]:
    subjects: dict[str, _ReducedSubject] = {}
    problems, copies = Problems(), Copies()
    seen: dict[bytes, str] = {}
    for done, subject in enumerate(cohort.subjects):
        progress("Loading subjects", done, len(cohort))
        with problems.gather():
            trials = cohort.load(subject)
            _refuse_copies(subject, trials, copies, seen)
            if subjects:
                trials = _in_order_of(trials, next(iter(subjects.values())).axes)
            subjects[subject] = _reduce(subject, trials, features, protocol)
            del trials
    progress("Loading subjects", len(cohort), len(cohort))
    problems.raise_any()
    return subjects


def _in_order_of(trials: Trials, first: Signals) -> Trials:
    """With the first subject's order of channels, if these are the same channels."""
    same = sorted(map(channel_key, trials.ch_names)) == sorted(map(channel_key, first.ch_names))
    return trials.pick(first.ch_names) if same else trials


def _reduce(
    subject: str, trials: Trials, features: Sequence[EpochFeatures], protocol: Protocol
) -> _ReducedSubject:
    rows: Signals = trials
    if protocol.window is not None:
        step = protocol.step or protocol.window / 2
        windows, _ = split_windows(trials.data, trials.sfreq, protocol.window, step)
        rows = Signals(windows, trials.sfreq, trials.ch_names, tmin=0.0)
    table = trials.table.assign(subject=subject, trial=np.arange(len(trials.data)) + 1)
    with within("Features"):
        summaries = [feature.reduce(rows) for feature in features]
    return _ReducedSubject(table, summaries, trials.axes(), trials.layout, trials.notes)


def _refuse_copies(subject: str, trials: Trials, copies: Copies, seen: dict[bytes, str]) -> None:
    """A trial that occurs twice could train the model that it then tests."""
    problems = Problems()
    for recording, fingerprint in trials.fingerprints.items():
        where = f"{recording} of subject {subject}"
        if original := copies.original_of(where, fingerprint):
            problems.found.append(f"The same recording is there twice: {original} and {where}.")
    problems.raise_any()
    described = zip(trials.data, trials.table["recording"].tolist(), strict=True)
    for number, (epoch, recording) in enumerate(described, start=1):
        where = f"trial {number} of subject {subject} (recording {recording})"
        first = seen.setdefault(hashlib.sha256(epoch.tobytes()).digest(), where)
        if first != where:
            cause = (
                "Is a recording there twice?" if np.ptp(epoch, axis=1).any() else "Both are flat."
            )
            raise InputError(f"The same samples make up {first} and {where}. {cause}")


def _whose(subjects: list[str], cohort: Cohort) -> str:
    if len(subjects) == len(cohort):
        return "All subjects"
    count = f"{len(subjects)} subjects, " if len(subjects) > 1 else "Subject "
    return count + listing(subjects)
