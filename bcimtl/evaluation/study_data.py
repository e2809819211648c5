"""What a study needs to know of its data, whether they are recordings or a feature table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data import Cohort, Epoching, FeatureTable
from bcimtl.data.cohort import Task
from bcimtl.errors import InputError


@dataclass(frozen=True)
class StudyData:
    """The facts that are known before any recording is read. The defaults are a cohort's."""

    source: Cohort | FeatureTable
    subjects: Sequence[str]
    groups: pd.DataFrame | None
    covariates: pd.DataFrame | None
    epoching: Epoching | None = None  # None if the study does not cut the trials itself
    task: Task = "classification"
    table: NDArray | None = None  # a feature table's values, (n_rows, n_features)
    feature_names: Sequence[str] = ()
    fixed_splits: Sequence[tuple[NDArray[np.bool_], NDArray[np.bool_]]] = ()
    default_split: str = "run"
    datasets: pd.Series | None = None  # each subject's data set, if several were joined
    has_independent_rows: bool = False  # whether the order of the rows means nothing

    @classmethod
    def of(cls, data: Cohort | FeatureTable | pd.DataFrame) -> Self:
        """Describe the first argument of `run_study`."""
        if isinstance(data, Cohort):
            described = data.subjects, data.groups, data.covariates, data.epoching, data.task
            return cls(data.with_targets_only(), *described, datasets=data.datasets)
        table = FeatureTable.from_frame(data) if isinstance(data, pd.DataFrame) else data
        if not isinstance(table, FeatureTable):
            raise InputError(
                f"A study takes a Cohort, a FeatureTable or a DataFrame, not this "
                f"{type(data).__name__}. For arrays of epochs there is Cohort.from_arrays, and "
                "for a study file read_study."
            )
        n_runs = len(table.trials.groupby(["subject", "session", "run"]))
        return cls(
            table,
            table.subjects,
            table.groups,
            table.covariates,
            task=table.task,
            table=table.X,
            feature_names=table.feature_names,
            fixed_splits=table.splits,
            default_split="block" if n_runs == len(table.subjects) else "run",
            has_independent_rows=table.independent,
        )

    @property
    def has_epochs(self) -> bool:
        """Whether the data are recordings."""
        return self.table is None

    @property
    def is_regression(self) -> bool:
        """Whether the targets are amounts, and not classes."""
        return self.task == "regression"


def task_of(data: Cohort | FeatureTable) -> Task:
    """Whether these data have classes or numbers."""
    return StudyData.of(data).task
