"""A study's design: its splits at each training size, and what to say about them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bcimtl.data import Cohort, FeatureTable
from bcimtl.errors import InputError
from bcimtl.evaluation import cautions, splits
from bcimtl.evaluation.batches import derive_seed
from bcimtl.evaluation.protocol import Protocol, Size
from bcimtl.evaluation.splits import Split


@dataclass(frozen=True)
class Plan:
    """The splits of a trial table, whose labels are shuffled if the study is a control."""

    trials: pd.DataFrame
    splits: dict[Size, list[Split]]
    cautions: list[str]
    notes: list[str]


def settle_protocol(protocol: Protocol, data: Cohort | FeatureTable) -> Protocol:
    """The protocol with the defaults that suit these data; one that does not suit is refused."""
    if not isinstance(data, FeatureTable):
        if protocol.split_by in ("random", "fixed"):
            raise InputError(
                f'split_by = "{protocol.split_by}" is for feature tables. Neighbouring epochs are '
                'alike, so recordings are split by "run" or by "block".'
            )
        return protocol.model_copy(update={"split_by": protocol.split_by or "run"})
    if protocol.window:
        raise InputError("A feature table cannot be cut into windows.")
    has_runs = len(data.trials.groupby(["subject", "session", "run"])) > len(data.subjects)
    default = "fixed" if data.splits else "run" if has_runs else "block"
    settled = protocol.model_copy(update={"split_by": protocol.split_by or default})
    if data.task == "classification":
        return settled
    if protocol.n_per_class != ("all",):
        raise InputError("Regression has no classes, so set n_train instead of n_per_class.")
    return settled.model_copy(update={"n_train": protocol.sizes})


def make_plan(trials: pd.DataFrame, data: Cohort | FeatureTable, protocol: Protocol) -> Plan:
    """Split `trials`, the trial table of `data`, as a settled protocol asks."""
    is_random = protocol.split_by == "random"
    if is_random:
        trials = _control(trials, [], protocol)
        drawn = {n: splits.random_splits(trials, protocol, int(n)) for n in protocol.sizes}
        whole = [split for own in drawn.values() for split in own]
    elif isinstance(data, FeatureTable) and protocol.split_by == "fixed":
        whole = splits.fixed_splits(data.splits, protocol)
    else:
        whole = splits.make_splits(trials, protocol)

    if isinstance(data, FeatureTable):
        doubts = [*cautions.table_cautions(data, whole)]
        kept = whole if data.independent else splits.without_copies(data.X, whole)
        dropped = sum(int((a.train & ~b.train).sum()) for a, b in zip(whole, kept, strict=True))
        cause = "have the same features as a test trial"
    else:
        doubts, kept = [*cautions.design_cautions(trials, whole)], whole
        dropped = sum(int((~split.train & ~split.test).sum()) for split in whole)
        cause = "share samples with a test trial, the filters' reach included"
    note = (
        f"Over the {len(kept)} folds, {dropped} training trials were dropped because they {cause}."
    )

    if is_random:
        remaining = iter(kept)
        sized = {size: [next(remaining) for _ in own] for size, own in drawn.items()}
    else:
        trials = _control(trials, kept, protocol)
        sized = {
            size: [splits.first_trials(trials, split, protocol, size) for split in kept]
            for size in protocol.sizes
        }
    doubts = [cautions.SHUFFLED] if protocol.shuffle_labels else doubts
    return Plan(trials, sized, doubts, [note] if dropped else [])


def _control(trials: pd.DataFrame, folds: list[Split], protocol: Protocol) -> pd.DataFrame:
    if not protocol.shuffle_labels:
        return trials
    rng = np.random.default_rng(derive_seed(protocol.seed, "labels"))
    disjoint = folds if protocol.split_by in ("run", "block") else []
    return trials.assign(label=splits.shuffled_labels(trials, disjoint, rng))
