"""Splits across subjects: a model is fitted on sources, and meets each target as a newcomer."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bcimtl.data.cohort import select_subjects
from bcimtl.data.names import find_id, id_key
from bcimtl.errors import InputError, listing, suggest, within
from bcimtl.evaluation.splitting.protocol import Protocol
from bcimtl.evaluation.splitting.splits import Split, make_splits
from bcimtl.evaluation.study_data import StudyData

SUBJECT_FOLDS = 6

SourcesAndTargets = list[tuple[list[str], list[str]]]
"""Pairs of source and target subjects."""


def source_and_target_cohorts(data: StudyData, protocol: Protocol) -> SourcesAndTargets:
    """Pair the sources with their targets. A mistake shows here, before any recording is read."""
    everyone = list(data.subjects)
    if protocol.targets:
        with within("targets"):
            targets = _chosen(protocol.targets, data)
        with within("sources"):
            sources = _chosen(protocol.sources, data) if protocol.sources else None
        if both := [subject for subject in sources or () if subject in targets]:
            raise InputError(f"Subject {listing(both)} cannot be both a source and a target.")
        cohorts = [(sources or [s for s in everyone if s not in targets], targets)]
    else:
        n_folds = min(protocol.subject_folds or SUBJECT_FOLDS, len(everyone))
        folds = [everyone[start::n_folds] for start in range(n_folds)]
        if protocol.protocol == "leave-groups-out":
            folds = _groups(data, protocol.group)
        cohorts = [([s for s in everyone if s not in fold], fold) for fold in folds]
        if n := protocol.n_sources:
            cohorts = [(_some(sources, n, i), fold) for i, (sources, fold) in enumerate(cohorts)]
    if not all(sources for sources, _ in cohorts):
        raise InputError(f'protocol = "{protocol.protocol}" leaves no subject to train on.')
    return cohorts


def newcomer_splits(trials: pd.DataFrame, data: StudyData, protocol: Protocol) -> list[Split]:
    """For each cohort of targets, each of their runs or blocks is tested once.

    A target's other runs or blocks supply the calibration trials. If the only size is 0, each
    cohort has one split.
    """
    splits: list[Split] = []
    for sources, targets in source_and_target_cohorts(data, protocol):
        given, own = (trials["subject"].isin(each).to_numpy() for each in (sources, targets))
        blocks = [np.ones(own.sum(), dtype=bool)]
        if protocol.sizes != (0,):
            made = make_splits(trials[own], protocol, data.is_regression, data.has_epochs)
            blocks = [split.test for split in made]
        for block in blocks:
            test = np.zeros_like(own)
            test[own] = block
            splits.append(Split(len(splits) + 1, test, own & ~test, given))
    return splits


def _some(sources: list[str], n_sources: int, fold: int) -> list[str]:
    """Consecutive sources, which begin later for each fold so that no few people decide a study."""
    if n_sources > len(sources):
        raise InputError(f"n_sources is {n_sources}, but a fold has {len(sources)} other subjects.")
    chosen = (fold * n_sources + np.arange(n_sources)) % len(sources)
    return [sources[index] for index in sorted(chosen)]


def _groups(data: StudyData, level: str | None) -> list[list[str]]:
    if data.groups is None:
        raise InputError(
            'protocol = "leave-groups-out" needs the subjects\' groups: set groups in [subjects].'
        )
    column = data.groups.iloc[:, 0] if level is None else _column(level, data.groups)
    return [members.index.tolist() for _, members in column.groupby(column, sort=False)]


def _chosen(wanted: Sequence[str] | Mapping[str, Sequence[str]], data: StudyData) -> list[str]:
    if not isinstance(wanted, Mapping):
        return select_subjects(wanted, data.subjects)
    tables = [table for table in (data.groups, data.covariates) if table is not None]
    if not tables:
        raise InputError("The subjects have no groups or covariates to be chosen by.")
    traits, chosen = pd.concat(tables, axis=1), np.ones(len(data.subjects), dtype=bool)
    for name, values in wanted.items():
        column = _column(name, traits.loc[data.subjects, ~traits.columns.duplicated()])
        if absent := [value for value in values if id_key(value) not in set(map(id_key, column))]:
            raise InputError(
                f"Nobody has {listing(absent)} in {name!r}, which holds {listing(column.unique())}."
            )
        chosen &= column.map(id_key).isin(list(map(id_key, values))).to_numpy()
    if not chosen.any():
        raise InputError(f"Nobody meets all of {dict(wanted)}.")
    return [subject for subject, meets in zip(data.subjects, chosen, strict=True) if meets]


def _column(name: str, table: pd.DataFrame) -> pd.Series:
    table = table.rename(columns=str)
    if (found := find_id(name, table.columns)) is None:
        raise InputError(f"The subjects have no {name!r}. {suggest(name, table.columns)}")
    return table[found]
