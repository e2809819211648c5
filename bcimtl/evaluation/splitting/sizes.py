"""Which of a subject's own trials train at each size: the first ones, if their order is known."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bcimtl.errors import Problems
from bcimtl.evaluation.splitting.protocol import Protocol, Size
from bcimtl.evaluation.splitting.splits import Split
from bcimtl.evaluation.splitting.stratification import (
    RARE,
    Mask,
    are_named_by_target,
    selection_ids,
)

SPREAD = (
    "Where each file had one number and the files' order was unknown, a size took trials spread "
    "evenly over the training files, in place of the first."
)


def takes_prefix(trials: pd.DataFrame, protocol: Protocol) -> bool:
    """Whether `n_per_class` means every trial up to the nth of the rarest class.

    By default it does if a rare class is scattered among the others. Equal numbers of each class
    would then be far from the ratio that the model meets in the test.
    """
    if protocol.prefix is not None:
        return protocol.prefix
    labels = trials["label"]
    counts, n_changes = labels.value_counts(), (labels != labels.shift()).sum()
    return bool(counts.max() >= RARE * counts.min() and n_changes >= counts.min())


def first_trials(trials: pd.DataFrame, split: Split, protocol: Protocol, size: Size) -> Split:
    """The split with each subject's first `size` training trials, of each class or selections."""
    if size == 0:
        return replace(split, train=np.zeros_like(split.train))
    subjects = trials["subject"]
    tested = subjects.isin(subjects[split.test].unique()).to_numpy()
    involved = np.ones_like(tested) if split.given is None else tested
    own, counted = trials[involved], split.train[involved]
    if protocol.size_name == "n_selections":
        counted = counted & ~pd.Series(np.where(counted, selection_ids(own), -1)).duplicated()
    keys = ["subject", "label"] if protocol.size_name == "n_per_class" else ["subject"]
    groups = own[keys].assign(counted=np.asarray(counted)).groupby(keys, sort=False)["counted"]
    _check_enough(groups.sum().reset_index(), split, protocol, size)
    if size == "all":
        return split

    first = np.zeros_like(split.train)
    first[involved] = counted & (groups.cumsum() <= size).to_numpy()
    if protocol.protocol != "cross-session" and (named := are_named_by_target(own)).any():
        # The first trials would all have the lowest number.
        place, total = groups.cumsum(), groups.transform("sum")
        steps = [(2 * size * each + total) // (2 * total) for each in (place - 1, place)]
        first[involved] = np.where(named, counted & (steps[0] < steps[1]), first[involved])
    if protocol.size_name == "n_per_class" and takes_prefix(trials, protocol):
        first = up_to_last(trials, first) & split.train
    if "selection" in trials and (protocol.whole_selections or protocol.n_selections):
        ids = selection_ids(trials)
        first = np.isin(ids, ids[first])
    return replace(split, train=split.train & first)


def without_surplus(
    trials: pd.DataFrame, split: Split, surplus: Mask, protocol: Protocol, size: Size
) -> Split:
    """The split without the `surplus` trials, for the sizes that do not set the classes' shares.

    A subject keeps them if too few trials would be left for `n_train`.
    """
    if size == "all":
        return split.without(surplus)
    if protocol.size_name != "n_train":
        return split
    left = pd.Series(split.train & ~surplus).groupby(trials["subject"].to_numpy()).transform("sum")
    return split.without(surplus & (left >= size).to_numpy())


def up_to_last(trials: pd.DataFrame, marked: Mask) -> Mask:
    """Each subject's trials as far as their last marked one."""
    backwards = pd.Series(marked[::-1]).groupby(trials["subject"].to_numpy()[::-1])
    return backwards.cummax().to_numpy(bool)[::-1]


def _check_enough(available: pd.DataFrame, split: Split, protocol: Protocol, size: Size) -> None:
    problems = Problems()
    for row in available[available["counted"] < (1 if size == "all" else size)].itertuples():
        unit = "selections" if protocol.size_name == "n_selections" else "trials"
        of_class = f" of {row.label!r}" if "label" in available else ""
        remedy = f"Lower {protocol.size_name}."
        problems.found.append(
            f"Subject {row.subject} has {row.counted} {unit}{of_class} to train on in fold "
            f"{split.number}, too few for {protocol.size_name} = {size}. "
            + (remedy if row.counted else "Each class must occur in several folds.")
        )
    problems.raise_any()
