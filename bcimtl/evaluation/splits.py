"""Which trials train and which test. Splits are of whole trials, whatever their windows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.errors import InputError
from bcimtl.evaluation.protocol import Protocol, Size

_DEFAULT_BLOCKS = 5


@dataclass(frozen=True)
class Split:
    """One fold, as masks (n_trials,) over the cohort's trials."""

    number: int
    test: NDArray[np.bool_]
    train: NDArray[np.bool_]  # all that may train; a training size takes the first of them


def make_splits(trials: pd.DataFrame, protocol: Protocol) -> list[Split]:
    """Folds in which each trial is tested once; `trials` is a trial table with `subject`."""
    by_run = protocol.split_by == "run"
    folds = _run_folds(trials, protocol.folds) if by_run else _block_folds(trials, protocol.folds)
    tests = [folds == fold for fold in np.unique(folds)]
    return [
        Split(number, test, ~test & ~_shares_samples(trials, test))
        for number, test in enumerate(tests, start=1)
    ]


def training_trials(trials: pd.DataFrame, split: Split, size: Size) -> NDArray[np.bool_]:
    """The mask of each subject's first `size` trials of each class that may train."""
    by_class = trials.assign(may_train=split.train).groupby(["subject", "label"])["may_train"]
    available = by_class.sum()
    (subject, label), fewest = available.idxmin(), available.min()
    if fewest < (1 if size == "all" else size):
        remedy = "Lower n_per_class." if fewest else "Each class must occur in several folds."
        raise InputError(
            f"Subject {subject} has {fewest} trials of {label!r} to train on in fold "
            f"{split.number}, too few for n_per_class = {size}. {remedy}"
        )
    return split.train if size == "all" else split.train & (by_class.cumsum() <= size).to_numpy()


def shuffled_labels(trials: pd.DataFrame, splits: list[Split], rng: np.random.Generator) -> NDArray:
    """Labels (n_trials,) permuted within each subject.

    They stay in their fold where that mixes the classes: a class that by luck is common in the
    test fold would be rare in training, which pulls scores below chance.
    """
    labels = trials["label"].to_numpy(copy=True)
    for rows in trials.groupby("subject", sort=False).indices.values():
        groups = [rows[split.test[rows]] for split in splits]
        if any(len(set(labels[group])) == 1 for group in groups):
            groups = [rows]
        for group in groups:
            labels[group] = rng.permutation(labels[group])
    return labels


def _run_folds(trials: pd.DataFrame, n_folds: int | None) -> NDArray[np.intp]:
    folds = np.empty(len(trials), dtype=np.intp)
    for subject, rows in trials.groupby("subject", sort=False).indices.items():
        runs = trials.iloc[rows].groupby(["session", "run"], sort=False).ngroup().to_numpy()
        n_runs = runs.max() + 1
        if n_runs == 1:
            raise InputError(
                f"Subject {subject} has only one run, so none can be held out. Set "
                'split_by = "block" to test on consecutive blocks of each recording.'
            )
        folds[rows] = runs * min(n_folds or n_runs, n_runs) // n_runs
    return folds


def _block_folds(trials: pd.DataFrame, n_folds: int | None) -> NDArray[np.intp]:
    by_recording = trials.groupby(["subject", "recording"])["label"]
    position, count = by_recording.cumcount(), by_recording.transform("size")
    return (position * (n_folds or _DEFAULT_BLOCKS) // count).to_numpy()


def _shares_samples(trials: pd.DataFrame, test: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which trials were computed from some of the same samples as a test trial."""
    shares = np.zeros(len(trials), dtype=bool)
    start, stop = trials["start"].to_numpy(), trials["stop"].to_numpy()
    slack = 1e-9  # seconds; the same sample may round to two times
    for rows in trials.groupby(["subject", "recording"]).indices.values():
        tested = rows[test[rows]]
        before = stop[rows, None] + slack < start[tested]
        after = start[rows, None] - slack > stop[tested]
        shares[rows] = (~before & ~after).any(axis=1) & ~np.isnan(start[rows])
    return shares
