"""A study's splits at each training size, with notes on the trials that they leave out."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.errors import InputError, listing
from bcimtl.evaluation.digests import derive_seed
from bcimtl.evaluation.splitting import splits
from bcimtl.evaluation.splitting.across_sessions import session_ranks, session_splits
from bcimtl.evaluation.splitting.across_subjects import newcomer_splits, source_and_target_cohorts
from bcimtl.evaluation.splitting.protocol import Protocol, Size
from bcimtl.evaluation.splitting.replay import replay_splits, with_order
from bcimtl.evaluation.splitting.sizes import SPREAD, first_trials, takes_prefix, without_surplus
from bcimtl.evaluation.splitting.splits import Split
from bcimtl.evaluation.splitting.stratification import (
    DEFAULT_BLOCKS,
    Mask,
    are_named_by_target,
    selection_ids,
    stretch_folds,
    surplus_trials,
)
from bcimtl.evaluation.study_data import StudyData

WHOLE_STRETCHES = "Files and stretches of trials that had one number were held out whole."
_IF_AMOUNTS = (
    "The classes are numbers that seldom repeat. To predict them as amounts, set "
    'task = "regression".'
)
_FEW_REPEATS = 3  # trials for each class of a subject, on average


@dataclass(frozen=True)
class SplitPlan:
    """The splits of a trial table, whose labels are shuffled if the study is a control."""

    trials: pd.DataFrame
    splits: dict[Size, list[Split]]
    notes: list[str]
    is_regression: bool
    is_trimmed: bool = False  # whether training trials were left out to keep the classes' shares

    @cached_property
    def targets(self) -> NDArray:
        """The labels as text, or the amounts of a regression, (n_trials,)."""
        return self.trials["label"].to_numpy(float if self.is_regression else str)

    @property
    def largest(self) -> list[Split]:
        """The splits at the largest size."""
        return list(self.splits.values())[-1]


def settle_protocol(protocol: Protocol, data: StudyData) -> Protocol:
    """The protocol with the defaults that suit these data; one that does not suit is refused."""
    if protocol.across_subjects:
        source_and_target_cohorts(data, protocol)
    default, size_name = data.default_split, protocol.size_name
    if protocol.is_replay:
        if not data.has_epochs:
            raise InputError("A replay needs recordings, not a feature table.")
        if data.is_regression:
            raise InputError('A replay needs classes. For numbers, set protocol = "calibration".')
        size_name = "n_selections" if protocol.n_selections else "n_train"
    if data.is_regression:
        if size_name != "n_train" and getattr(protocol, size_name) not in (None, ("all",)):
            raise InputError(f"Regression has no classes, so set n_train, not {size_name}.")
        size_name = "n_train"
    if not data.has_epochs:
        if protocol.window:
            raise InputError("A feature table cannot be cut into windows.")
        if data.fixed_splits and protocol.protocol == "within-subject":
            default = "fixed"
    elif protocol.split_by in ("random", "fixed"):
        raise InputError(
            f'split_by = "{protocol.split_by}" is for feature tables. Neighbouring epochs are '
            'alike, so recordings are split by "run" or by "block".'
        )
    is_split = protocol.protocol not in ("cross-session", "replay")
    split_by = (protocol.split_by or default) if is_split else None
    return protocol.model_copy(
        update={protocol.size_name: None, size_name: protocol.sizes, "split_by": split_by}
    )


def control_protocol(protocol: Protocol) -> Protocol:
    """The protocol of the controls. Beside a replay, they meet the same newcomers unadapted."""
    if not protocol.is_replay:
        return protocol
    return protocol.model_copy(update={"protocol": "leave-subjects-out", protocol.size_name: (0,)})


def make_plan(trials: pd.DataFrame, data: StudyData, protocol: Protocol) -> SplitPlan:
    """Split `trials`, the trial table of `data`, as a settled protocol asks."""
    if protocol.n_selections and "selection" not in trials:
        raise InputError("n_selections needs each trial's selection, which these data do not give.")
    if protocol.is_replay:
        trials = with_order(_shuffled_if_asked(trials, np.zeros(len(trials)), protocol), protocol)
        return SplitPlan(trials, replay_splits(trials, data, protocol), [], is_regression=False)
    if protocol.split_by == "random":
        return _random_plan(
            _shuffled_if_asked(trials, np.zeros(len(trials)), protocol), data, protocol
        )
    if protocol.split_by == "block" and protocol.folds is None:
        # Holding out whole stretches of a class may leave too few trials for the largest size.
        with suppress(InputError):
            return _fold_plan(trials, data, protocol)
        protocol = protocol.model_copy(update={"folds": DEFAULT_BLOCKS})
    try:
        return _fold_plan(trials, data, protocol)
    except InputError as error:
        if _may_be_amounts(trials, data):
            raise InputError(f"{_IF_AMOUNTS}\n{error}") from None
        raise


def _may_be_amounts(trials: pd.DataFrame, data: StudyData) -> bool:
    """Whether recordings' classes are numbers, with fractions, that a subject seldom repeats."""
    if data.is_regression or not data.has_epochs:
        return False
    numbers = pd.to_numeric(trials["label"], errors="coerce")
    are_rare = trials.groupby(["subject", "label"]).size().mean() < _FEW_REPEATS
    return bool(are_rare and numbers.notna().all() and (numbers % 1).any())


def _fold_plan(trials: pd.DataFrame, data: StudyData, protocol: Protocol) -> SplitPlan:
    if protocol.protocol == "cross-session":
        # Where the test begins depends on the labels, so they are shuffled first.
        trials = _shuffled_if_asked(trials, session_ranks(trials, protocol.sessions), protocol)
        whole = session_splits(trials, protocol)
    else:
        whole = _whole_splits(trials, data, protocol)
        folds = sum(split.number * split.test for split in whole) * (protocol.split_by != "fixed")
        trials = _shuffled_if_asked(trials, np.asarray(folds), protocol)
    kept, notes = _purged(trials, data, whole)
    balanced = kept if data.is_regression else _with_balanced_sources(trials, kept, protocol)
    kept, n_trimmed = balanced, _n_dropped(kept, balanced)
    sized, surplus = {}, _surplus(trials, kept, data, protocol)
    for size in protocol.sizes:
        pools = [
            without_surplus(trials, split, over, protocol, size)
            for split, over in zip(kept, surplus, strict=True)
        ]
        n_trimmed = max(n_trimmed, _n_dropped(kept, pools) if size else 0)
        # Across sessions, the pool of training trials is the largest size already.
        is_sized = protocol.protocol == "cross-session" and size == protocol.sizes[-1]
        sized[size] = (
            pools if is_sized else [first_trials(trials, s, protocol, size) for s in pools]
        )
    if n_trimmed:
        trimmed = (
            f"Over the {len(kept)} folds, {n_trimmed} training trials were left out so that the "
            "classes have the same shares in every fold's training."
        )
        notes = [" ".join([*notes, trimmed])]
    notes += _design_notes(trials, kept, data, protocol)
    return SplitPlan(trials, sized, notes, data.is_regression, n_trimmed > 0)


def _with_balanced_sources(
    trials: pd.DataFrame, folds: list[Split], protocol: Protocol
) -> list[Split]:
    """Where each subject has one class, such as a diagnosis, leaving some out shifts the shares."""
    if not protocol.across_subjects or protocol.targets:
        return folds
    if trials.groupby("subject")["label"].nunique().max() > 1:
        return folds
    sources, tests = [s.trained for s in folds], [s.test for s in folds]
    surplus = surplus_trials(trials.assign(subject=""), sources, tests, by_run=False)
    return [split.without(over) for split, over in zip(folds, surplus, strict=True)]


def _surplus(
    trials: pd.DataFrame, folds: list[Split], data: StudyData, protocol: Protocol
) -> list[Mask]:
    is_cross_validated = protocol.split_by in ("run", "block") and protocol.sizes != (0,)
    if not is_cross_validated or data.is_regression:
        return [np.zeros(len(trials), dtype=bool)] * len(folds)
    trains, tests = [s.train for s in folds], [s.test for s in folds]
    return surplus_trials(trials, trains, tests, by_run=protocol.split_by == "run")


def _n_dropped(before: list[Split], after: list[Split]) -> int:
    return sum(int((a.trained & ~b.trained).sum()) for a, b in zip(before, after, strict=True))


def _whole_splits(trials: pd.DataFrame, data: StudyData, protocol: Protocol) -> list[Split]:
    if protocol.across_subjects:
        return newcomer_splits(trials, data, protocol)
    if protocol.split_by == "fixed":
        return splits.fixed_splits(data.fixed_splits, protocol)
    return splits.make_splits(trials, protocol, data.is_regression, data.has_epochs)


def _random_plan(trials: pd.DataFrame, data: StudyData, protocol: Protocol) -> SplitPlan:
    drawn = {
        size: splits.random_splits(trials, protocol, int(size), data.is_regression)
        for size in protocol.sizes
    }
    kept, notes = _purged(trials, data, [split for own in drawn.values() for split in own])
    remaining = iter(kept)
    sized = {size: [next(remaining) for _ in own] for size, own in drawn.items()}
    return SplitPlan(trials, sized, notes, data.is_regression)


def _purged(
    trials: pd.DataFrame, data: StudyData, whole: list[Split]
) -> tuple[list[Split], list[str]]:
    """The splits without the training trials that would give test trials away, and their count."""
    if "selection" in trials:
        ids = selection_ids(trials)
        if any(np.isin(ids[split.test], ids[split.trained]).any() for split in whole):
            raise InputError('These splits divide a selection. Set split_by to "run" or "block".')
    if data.table is not None:
        kept = whole if data.has_independent_rows else splits.without_copies(data.table, whole)
        cause = "have the same features as a test trial"
    else:
        kept = splits.without_overlap(trials, whole)
        cause = "share samples with a test trial, the filters' reach included"
    count = _n_dropped(whole, kept)
    note = f"Over the {len(kept)} folds, {count} training trials were dropped because they {cause}."
    return kept, [note] if count else []


def _design_notes(
    trials: pd.DataFrame, folds: list[Split], data: StudyData, protocol: Protocol
) -> list[str]:
    notes, subjects = [], trials["subject"]
    tested, trained = (
        {*subjects[np.any([getattr(s, side) for s in folds], axis=0)]}
        for side in ("test", "trained")
    )
    if untested := [s for s in subjects.unique() if s in trained - tested and not protocol.targets]:
        notes.append(f"Subject {listing(untested)} has no trials to test, and only trains.")
    if idle := [s for s in subjects.unique() if s not in trained | tested]:
        notes.append(f"Subject {listing(idle)} neither trains nor is tested.")
    if not data.is_regression:
        n_classes = (
            trials[np.any([s.test for s in folds], axis=0)].groupby("subject")["label"].nunique()
        )
        lacking = n_classes < trials.groupby("subject")["label"].nunique()[n_classes.index]
        if lacking.any():
            notes.append(
                f"The test trials of subject {listing(n_classes.index[lacking])} lack a class."
            )
        notes += [_IF_AMOUNTS] * _may_be_amounts(trials, data)
    is_blocked = data.has_epochs and protocol.split_by == "block" and protocol.sizes != (0,)
    if is_blocked and data.is_regression and (stretch_folds(trials, protocol.folds) >= 0).any():
        notes.append(WHOLE_STRETCHES)
    is_cut_short = set(protocol.sizes) - {0, "all"} and protocol.protocol != "cross-session"
    if is_cut_short and are_named_by_target(trials).any():
        notes.append(SPREAD)
    if protocol.n_per_class and set(protocol.sizes) - {0, "all"} and takes_prefix(trials, protocol):
        is_rounded = "selection" in trials and protocol.whole_selections
        unit = "whole selections" if is_rounded else "every trial"
        notes.append(
            f"To keep the classes' ratio, a size n takes {unit} up to the nth trial of the "
            "rarest class."
        )
    return notes


def _shuffled_if_asked(trials: pd.DataFrame, cells: NDArray, protocol: Protocol) -> pd.DataFrame:
    if not protocol.shuffle_labels:
        return trials
    rng = np.random.default_rng(derive_seed(protocol.seed, "labels"))
    return trials.assign(label=splits.shuffled_labels(trials, cells, rng))
