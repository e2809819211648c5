"""Subjects' covariates and known groups, as centred numbers."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.errors import InputError, listing
from bcimtl.models.scaling import Scaling
from bcimtl.models.subjects import for_one_subject, per_subject
from bcimtl.storage import stored


@stored("models/covariate-coding")
@dataclass(frozen=True)
class CovariateCoding:
    """The coding of one argument. Numbers are standardised, and labels become indicators.

    A value that is missing is coded as the cohort's average.
    """

    name: str
    columns: list[Any]
    levels: list[list[Any] | None]  # each column's labels, or None if it holds numbers
    scaling: Scaling

    @classmethod
    def fit(cls, name: str, table: pd.DataFrame, all_labels: bool) -> Self:
        """Learn from a table with one row per subject."""
        levels = [_levels(column, all_labels) for _, column in table.infer_objects().items()]
        scaling = Scaling.fit(_numbers(name, table, levels), True)
        is_label = [known is not None for known in levels for _ in known or [None]]
        scaling = Scaling(scaling.mean, np.where(is_label, 1.0, scaling.scale))
        return cls(name, table.columns.tolist(), levels, scaling)

    @property
    def code_names(self) -> list[str]:
        """The name of each code, such as `age` or `sex=f`."""
        columns = [c if isinstance(c, str) else f"covariate{c}" for c in self.columns]
        return [
            f"{column}={level}" if known else column
            for column, known in zip(columns, self.levels, strict=True)
            for level in known or [None]
        ]

    def encode(self, table: pd.DataFrame, missing: float = 0.0) -> NDArray:
        """The codes (n_subjects, n_codes) of a table, with `missing` for its unknown values."""
        codes = self.scaling.apply(_numbers(self.name, table, self.levels))
        return np.where(np.isnan(codes), missing, codes)

    def encode_new(self, values: Any, n_trials: int) -> NDArray:
        """The codes (1, n_codes) of a new subject, from what `adapt` was given."""
        return self.encode(new_subject_row(values, self.name, n_trials, self.columns))


@stored("models/design")
@dataclass(frozen=True)
class Design:
    """The coded `subject_groups` and `covariates` of some subjects, by the argument's name."""

    codings: dict[str, CovariateCoding]
    codes: dict[str, NDArray]  # each (n_subjects, n_codes)
    n_subjects: int

    @classmethod
    def fit(cls, subject_groups: Any, covariates: Any, ids: NDArray, owners: NDArray) -> Self:
        """From the arguments of `fit`; `owners` is each trial's index into `ids`."""
        codings, codes = {}, {}
        for name, values in given_traits(subject_groups, covariates).items():
            table = per_subject(values, name, ids, owners)
            codings[name] = CovariateCoding.fit(name, table, name == "subject_groups")
            codes[name] = codings[name].encode(table)
        return cls(codings, codes, len(ids))

    @property
    def matrix(self) -> NDArray:
        """The design matrix (n_subjects, 1 + n_codes), whose first column is a constant."""
        return np.hstack([np.ones((self.n_subjects, 1)), *self.codes.values()])

    def of(self, subject: int | None) -> "Design":
        """The design of one subject, or of someone who is average in everything."""
        codes = {
            name: np.zeros_like(rows[:1]) if subject is None else rows[[subject]]
            for name, rows in self.codes.items()
        }
        return Design(self.codings, codes, 1)

    def with_values(self, subject_groups: Any, covariates: Any, n_trials: int) -> "Design":
        """One subject's design, with what `adapt` was told of them."""
        codes = dict(self.codes)
        for name, values in given_traits(subject_groups, covariates).items():
            check_known(name, self.codings)
            codes[name] = self.codings[name].encode_new(values, n_trials)
        return Design(self.codings, codes, 1)


def given_traits(subject_groups: Any, covariates: Any) -> dict[str, Any]:
    """Those of the two arguments that were given, by name."""
    both = {"subject_groups": subject_groups, "covariates": covariates}
    return {name: values for name, values in both.items() if values is not None}


def new_subject_traits(
    subject_groups: Any, covariates: Any, fitted: Mapping[str, pd.DataFrame], n_trials: int
) -> dict[str, pd.DataFrame]:
    """A row for each of the two arguments that `adapt` was given; `fit` had the `fitted` tables."""
    rows = {}
    for name, values in given_traits(subject_groups, covariates).items():
        check_known(name, fitted)
        rows[name] = for_one_subject(values, name, n_trials, fitted[name].shape[1])
    return rows


def new_subject_row(values: Any, name: str, n_trials: int, columns: list[Any]) -> pd.DataFrame:
    """An argument of `adapt` under the `columns` of `fit`: by name if it has names, or in turn."""
    row = for_one_subject(values, name, n_trials, len(columns))
    if set(row.columns) == set(columns):
        return row[columns]
    if all(isinstance(column, str) for column in [*row.columns, *columns]):
        raise InputError(f"{name} has {listing(row.columns)}, but fit had {listing(columns)}.")
    return row.set_axis(columns, axis=1)


def of_members(name: str, table: pd.DataFrame, members: NDArray) -> pd.DataFrame:
    """Some subjects' rows, numbered from 0. Labels that only the others have remain known."""
    columns = {}
    for key, column in table.infer_objects().items():
        levels = _levels(column, name == "subject_groups")
        columns[key] = column.to_numpy() if levels is None else pd.Categorical(column, levels)
    return pd.DataFrame(columns).iloc[members].reset_index(drop=True)


def check_known(name: str, known: Container[str]) -> None:
    """Refuse an argument of `adapt` that `fit` did not have."""
    if name not in known:
        raise InputError(f"This model was fitted without {name}, so adapt cannot use it.")


def _levels(column: pd.Series, all_labels: bool) -> list[Any] | None:
    """A column's labels, those that occur first, or None if it holds numbers."""
    if not all_labels and pd.api.types.is_numeric_dtype(column):
        return None
    declared = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else []
    return list(dict.fromkeys([*column.dropna().unique().tolist(), *declared]))


def _numbers(name: str, table: pd.DataFrame, levels: list[list[Any] | None]) -> NDArray:
    parts = [np.empty((len(table), 0))]
    for (_, column), known in zip(table.items(), levels, strict=True):
        missing = column.isna().to_numpy()
        if known is None:
            part = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)[:, None]
            wrong, wanted = ~np.isfinite(part[:, 0]) & ~missing, "a finite number"
        else:
            codes = pd.Index(known).get_indexer(column)
            part = np.where(missing[:, None], np.nan, codes[:, None] == np.arange(len(known) or 1))
            wrong, wanted = (codes < 0) & ~missing, f"one of {listing(known)}, or nothing"
        if wrong.any():
            raise InputError(f"{name} has {listing(column[wrong])} where it needs {wanted}.")
        parts.append(part)
    return np.hstack(parts)
