"""Which trials train and which test. Splits are of whole trials, whatever their windows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.errors import InputError, Problems
from bcimtl.evaluation.digests import derive_seed
from bcimtl.evaluation.splitting.protocol import Protocol
from bcimtl.evaluation.splitting.stratification import Mask, block_folds, run_folds, stretch_folds

_DEFAULT_REPEATS = 10
_MAX_DRAWS = 1000


@dataclass(frozen=True)
class Split:
    """One fold, as masks (n_trials,) over the cohort's trials."""

    number: int
    test: Mask
    train: Mask  # the trials that the training sizes count
    given: Mask | None = None  # those that train at every size: earlier sessions or other subjects

    @property
    def trained(self) -> Mask:
        """Every trial that the fold's model learns from."""
        return self.train if self.given is None else self.train | self.given

    def without(self, unwanted: Mask) -> Self:
        """The split with these trials left out of training."""
        given = None if self.given is None else self.given & ~unwanted
        return replace(self, train=self.train & ~unwanted, given=given)


def make_splits(
    trials: pd.DataFrame, protocol: Protocol, is_regression: bool = False, has_epochs: bool = False
) -> list[Split]:
    """Folds in which each trial is tested once; `trials` is a trial table with `subject`."""
    if protocol.split_by == "block":
        folds = block_folds(trials, protocol.folds, is_regression, protocol.by_class)
        if is_regression and has_epochs:
            whole = stretch_folds(trials, protocol.folds)
            folds = np.where(whole < 0, folds, whole)
    else:
        folds = run_folds(trials, protocol.folds, is_regression)
    tests = [folds == fold for fold in np.unique(folds)]
    return [Split(number, test, ~test) for number, test in enumerate(tests, start=1)]


def fixed_splits(masks: Sequence[tuple[Mask, Mask]], protocol: Protocol) -> list[Split]:
    """The (train, test) splits that came with a feature table."""
    if not masks:
        raise InputError('split_by = "fixed" needs a feature table with splits.')
    if protocol.repeats and protocol.repeats > len(masks):
        raise InputError(f"repeats is {protocol.repeats}, but there are {len(masks)} splits.")
    splits = [Split(n, test, train) for n, (train, test) in enumerate(masks, start=1)]
    for split in splits:
        if (split.train & split.test).any() or not split.test.any():
            raise InputError(f"Split {split.number} must have test rows, none of which trains.")
    return splits[: protocol.repeats]


def random_splits(
    trials: pd.DataFrame, protocol: Protocol, size: int, is_regression: bool
) -> list[Split]:
    """`size` random training rows of each subject (or of each of their classes); the rest test.

    A draw is repeated until each of the subject's classes is on both sides.
    """
    codes = pd.factorize(trials["label"])[0] * (not is_regression)
    strata = trials.groupby(["subject"] if protocol.n_train else ["subject", "label"], sort=False)
    masks = np.zeros((protocol.repeats or _DEFAULT_REPEATS, len(trials)), dtype=bool)
    problems = Problems()
    for rows in strata.indices.values():
        subject, label = trials.iloc[rows[0]][["subject", "label"]]
        with problems.gather(f"Subject {subject}"):
            for repeat, train in enumerate(masks):
                stream = subject, "" if protocol.n_train else label, size, repeat
                rng = np.random.default_rng(derive_seed(protocol.seed, *stream))
                train[rows[_draw(codes[rows], size, rng)]] = True
    problems.raise_any()
    return [Split(number, ~train, train) for number, train in enumerate(masks, start=1)]


def without_overlap(trials: pd.DataFrame, splits: Sequence[Split]) -> list[Split]:
    """Splits in which no training trial was computed from any sample of a test trial."""
    return [split.without(shares_samples(trials, split.test)) for split in splits]


def without_copies(X: NDArray, splits: Sequence[Split]) -> list[Split]:
    """Splits in which no training row repeats a test row of measured features (n_rows, n_features).

    Rows of categories and counts repeat by chance, and stay.
    """
    distinct, ids = np.unique(np.nan_to_num(X), axis=0, return_inverse=True)
    ids = ids.ravel()
    if 2 * max(len(np.unique(column)) for column in distinct.T) <= len(distinct) or X.shape[1] < 2:
        return list(splits)
    return [split.without(np.isin(ids, ids[split.test])) for split in splits]


def _draw(codes: NDArray, size: int, rng: np.random.Generator) -> NDArray[np.intp]:
    n_classes = len(set(codes))
    for _ in range(_MAX_DRAWS):
        chosen, rest = np.split(rng.permutation(len(codes)), [size])
        if len(set(codes[chosen])) == len(set(codes[rest])) == n_classes:
            return chosen
    raise InputError(
        f"{len(codes)} rows do not give {size} for training and leave each class on both sides."
    )


def shuffled_labels(trials: pd.DataFrame, cells: NDArray, rng: np.random.Generator) -> NDArray:
    """Labels (n_trials,) permuted within each subject.

    `cells` (n_trials,) are groups of trials, such as folds. If each holds several classes, labels
    are permuted within them, so that the folds keep their shares of the classes.
    """
    labels = trials["label"].to_numpy(copy=True)
    for rows in trials.groupby("subject", sort=False).indices.values():
        groups = [rows[cells[rows] == cell] for cell in np.unique(cells[rows])]
        if any(len(set(labels[group])) == 1 for group in groups):
            groups = [rows]
        for group in groups:
            labels[group] = rng.permutation(labels[group])
    return labels


def shares_samples(trials: pd.DataFrame, test: Mask) -> Mask:
    """Which trials were computed from some of the same samples as a test trial."""
    shares = np.zeros(len(trials), dtype=bool)
    start, stop = trials["start"].to_numpy(), trials["stop"].to_numpy()
    slack = 1e-9  # One sample's time, in seconds, may be rounded in two ways.
    for rows in trials.groupby(["subject", "timeline"]).indices.values():
        if np.isnan(start[rows]).all() or not test[rows].any():
            continue
        tested = rows[test[rows]]
        before = stop[rows, None] + slack < start[tested]
        after = start[rows, None] - slack > stop[tested]
        shares[rows] = (~before & ~after).any(axis=1) & ~np.isnan(start[rows])
    return shares
