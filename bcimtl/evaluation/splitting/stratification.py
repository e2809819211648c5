"""Folds whose training trials say nothing about which classes will be tested.

A subject has a fixed number of trials of each class, so a class that is common in a test fold is
rare in that fold's training trials. A model that learns the classes' shares then scores below
chance on noise, and loses much of a real effect (Parker, Günter and Bedo, 2007, "Stratification
bias in low signal microarray studies"). Two steps prevent this. Where classes come in long
stretches, each fold takes a part of every class. Where a fold's shares still differ from the
subject's, training trials are left out until every fold trains on the same shares.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from scipy.stats.contingency import crosstab

from bcimtl.errors import InputError, listing

DEFAULT_BLOCKS = 5
RARE = 2.0
"""A class is rare if the commonest is this many times as frequent, as with P300 targets."""

_TARGET_STRATA = 5
_FEWEST_STRETCHES = 3  # With one held out, two numbers are left to learn from.
_FEWEST_TRAINING = 0.3  # the share of a class that must train when whole stretches are held out
_SHARE_TOLERANCE = 0.05
_BY_LUCK = 0.001
_EVEN_BY_DESIGN = 0.01  # the p value above which class counts are taken to be meant as equal

Mask = NDArray[np.bool_]
Codes = NDArray[np.intp]


def strata(targets: NDArray, is_regression: bool) -> Codes:
    """What folds must be balanced for, as codes (n_trials,): the classes.

    Amounts have one stratum, unless they are sorted. Consecutive blocks would then always ask a
    model to extrapolate, so each fifth of the rows is a stratum.
    """
    if not is_regression:
        return pd.factorize(targets)[0]
    steps = np.diff(targets, axis=0)
    is_sorted = steps.any() and ((steps >= 0).all() or (steps <= 0).all())
    return _in_parts(len(targets), _TARGET_STRATA if is_sorted else 1)


def stretches(codes: NDArray) -> Codes:
    """A number (n_trials,) for each stretch of consecutive trials of one class, from 0."""
    return np.append(0, np.cumsum(codes[1:] != codes[:-1]))


def come_in_stretches(codes: Codes) -> bool:
    """Whether the class changes under half as often as in a random order, and beyond luck."""
    expected = len(codes) * (1 - np.sum((np.bincount(codes) / len(codes)) ** 2))
    return bool(stretches(codes)[-1] < min(expected / 2, expected - 3 * np.sqrt(expected / 2)))


def are_named_by_target(trials: pd.DataFrame) -> Mask:
    """The trials of subjects whose files are runs with one number each.

    Such files are read in the order of their names, which follows the numbers and not time.
    """
    if "recording" not in trials or not pd.api.types.is_float_dtype(trials["label"]):
        return np.zeros(len(trials), dtype=bool)
    is_named = trials["run"] == trials["recording"]
    is_named &= trials.groupby(["subject", "recording"])["label"].transform("nunique") == 1
    return is_named.groupby(trials["subject"]).transform("all").to_numpy(bool)


def selection_ids(trials: pd.DataFrame) -> Codes:
    """A number (n_trials,) for each of a speller's selections, rising in order of recording."""
    keys = ["subject", "session", "run", "selection"]
    return trials.groupby(keys, sort=False).ngroup().to_numpy()


def run_folds(trials: pd.DataFrame, n_folds: int | None, is_regression: bool) -> Codes:
    """Each trial's fold (n_trials,), made of whole runs.

    If no run holds every class, a fold takes runs of each kind, such as one run of each class.
    """
    folds, undivided = np.empty(len(trials), dtype=np.intp), []
    for subject, rows in trials.groupby("subject", sort=False).indices.items():
        own = trials.iloc[rows]
        runs = own.groupby(["session", "run"], sort=False).ngroup().to_numpy()
        if not runs.any():
            undivided.append(subject)
        kinds = np.zeros(runs.max() + 1, dtype=np.intp)
        if not is_regression:
            holds = crosstab(runs, pd.factorize(own["label"])[0]).count > 0
            _, found, counts = np.unique(holds, axis=0, return_inverse=True, return_counts=True)
            if not holds.all(axis=1).any() and counts.min() > 1:
                kinds = found.ravel()
        fewest = np.bincount(kinds).min()
        folds[rows] = _parts_of_each(kinds, min(n_folds or fewest, fewest))[runs]
    if undivided:
        raise InputError(
            f"Subject {listing(undivided)} has only one run, so none can be held out. Set "
            'split_by = "block" to test on consecutive blocks of each recording.'
        )
    return folds


def block_folds(
    trials: pd.DataFrame, n_folds: int | None, is_regression: bool, by_class: bool = False
) -> Codes:
    """Each trial's fold (n_trials,), made of consecutive trials or selections of each recording.

    A subject's recordings that are too short to give every fold a part are cut as if joined.
    """
    has_selections = "selection" in trials
    ids = selection_ids(trials) if has_selections else np.arange(len(trials))
    units = trials.iloc[np.unique(ids, return_index=True)[1]]
    keys = ["subject", "session", "run"] if has_selections else ["subject", "recording"]
    recordings = units.groupby(keys, sort=False)
    is_long = recordings["label"].transform("size") >= (n_folds or DEFAULT_BLOCKS)
    sequences = units.groupby([units["subject"], recordings.ngroup().where(is_long, -1)])
    labels = units["label"].to_numpy()
    if (labels[ids] != trials["label"].to_numpy()).any():  # Selections mix the classes already.
        labels = np.zeros(len(units))
    folds = np.empty(len(units), dtype=np.intp)
    for rows in sequences.indices.values():
        codes, n_parts = strata(labels[rows], is_regression), n_folds or DEFAULT_BLOCKS
        folds[rows] = _parts_of_each(codes, n_parts) if by_class else _blocks(codes, n_folds)
    return folds[ids]


def stretch_folds(trials: pd.DataFrame, n_folds: int | None) -> Codes:
    """Folds (n_trials,) of whole stretches of one number, or -1 for subjects who have none.

    If a file or a block of trials has one number, anything that tells it from the others tells
    that number too. Unlike a class, a number need not occur in training, so none is cut.
    """
    folds = np.full(len(trials), -1)
    for rows in trials.groupby("subject", sort=False).indices.values():
        own = trials.iloc[rows]
        codes = pd.factorize(own["label"])[0]
        numbers = stretches(own.groupby(["recording", "label"], sort=False).ngroup().to_numpy())
        n_stretches = numbers[-1] + 1
        is_by_file = (own.groupby("recording")["label"].nunique() == 1).all()
        if n_stretches >= _FEWEST_STRETCHES and (is_by_file or come_in_stretches(codes)):
            n_parts = min(n_folds or DEFAULT_BLOCKS, n_stretches)
            # Sorted numbers are dealt out in turn, as consecutive ones would need extrapolation.
            is_sorted = strata(own["label"].to_numpy(), is_regression=True).any()
            folds[rows] = numbers % n_parts if is_sorted else numbers * n_parts // n_stretches
    return folds


def surplus_trials(
    trials: pd.DataFrame, trains: list[Mask], tests: list[Mask], by_run: bool
) -> list[Mask]:
    """For each fold, the training trials to leave out so that all folds train on the same shares.

    If a subject's classes are about equally frequent, the shares are equal, so that the test labels
    have no say in them. Otherwise they are the subject's own. The trials are spread evenly over
    time, so that no class trains earlier than another.
    """
    surplus = [np.zeros(len(trials), dtype=bool) for _ in trains]
    labels = trials["label"].to_numpy()
    for rows in trials.groupby("subject", sort=False).indices.values():
        codes = pd.factorize(labels[rows])[0]
        totals = np.bincount(codes)
        folds = [number for number, test in enumerate(tests) if test[rows].any()]
        tested = np.array([np.bincount(codes, tests[number][rows]) for number in folds])
        if not folds or len(totals) < 2 or _are_representative(tested, totals, by_run):
            continue
        is_near = totals.max() <= RARE * totals.min()
        is_even = is_near and stats.chisquare(totals).pvalue > _EVEN_BY_DESIGN
        shares = np.ones(len(totals)) if is_even else totals
        for number in folds:
            by_class = [rows[trains[number][rows] & (codes == code)] for code in range(len(totals))]
            counts = np.array([len(own) for own in by_class])
            scale = np.min((counts / shares)[counts > 0], initial=np.inf if counts.any() else 0)
            for own, share in zip(by_class, shares, strict=True):
                n_over = max(len(own) - max(round(scale * share), 1), 0)
                places = (2 * np.arange(n_over) + 1) * len(own) // (2 * max(n_over, 1))
                surplus[number][own[places]] = True
    return surplus


def _are_representative(tested: NDArray, totals: NDArray, by_run: bool) -> bool:
    """Whether test counts (n_folds, n_classes) are so near the subject's shares as to do no harm.

    That holds for runs that are as even as whole trials allow, and for small changes in the share
    of a rare class, which cannot change which class is the commonest.
    """
    sizes = tested.sum(axis=1, keepdims=True)
    gaps = np.abs(tested - sizes * totals / totals.sum())
    is_harmless = (by_run and gaps.max() < 1) or totals.max() > RARE * np.sort(totals)[-2]
    return bool(is_harmless and (gaps / sizes).max() <= _SHARE_TOLERANCE)


def _blocks(codes: Codes, n_folds: int | None) -> Codes:
    """The folds of one recording's trials, from their strata (n_trials,)."""
    n_blocks = n_folds or DEFAULT_BLOCKS
    if not come_in_stretches(codes):
        folds = _in_parts(len(codes), n_blocks)
        return _parts_of_each(codes, n_blocks) if _are_bunched(codes, folds) else folds
    # A stretch shares its slow drift, so it stays whole if its class has others to train on.
    numbers = stretches(codes)
    classes = codes[np.unique(numbers, return_index=True)[1]]
    n_whole = min(n_blocks, np.bincount(classes).min())
    folds = _parts_of_each(classes, n_whole)[numbers]
    if n_folds in (None, n_whole) and _least_training(codes, folds) >= _FEWEST_TRAINING:
        return folds
    return _parts_of_each(codes, n_blocks)


def _are_bunched(codes: Codes, folds: Codes) -> bool:
    """Whether one fold holds a whole class, or the folds' classes differ far beyond luck."""
    counts = crosstab(folds, codes).count
    totals = counts.sum(axis=0)
    is_whole = (counts.max(axis=0) == totals) & (totals > 1)
    return bool(is_whole.any() or stats.chi2_contingency(counts).pvalue < _BY_LUCK)


def _least_training(codes: Codes, folds: Codes) -> float:
    """The smallest share of any class that is left outside any fold."""
    counts = crosstab(folds, codes).count
    return float((1 - counts / counts.sum(axis=0)).min())


def _parts_of_each(codes: Codes, n_parts: int) -> Codes:
    """Cut the items of each code into consecutive parts, and give each item's part."""
    parts = np.empty(len(codes), dtype=np.intp)
    for code in np.unique(codes):
        parts[codes == code] = _in_parts(int(np.sum(codes == code)), n_parts)
    return parts


def _in_parts(n_items: int, n_parts: int) -> Codes:
    return np.arange(n_items) * n_parts // n_items
