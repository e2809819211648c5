"""Features that were computed elsewhere: a row a trial, with subject and target columns."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from bcimtl.data.cohort import Task, rows_for, select_subjects
from bcimtl.data.names import folded, id_key
from bcimtl.data.preprocessing.label_copies import copies_label, decides_label
from bcimtl.data.subject_table import SUBJECT_COLUMNS
from bcimtl.data.tables import Table, read_table
from bcimtl.data.tables.dialect import column_key
from bcimtl.data.tables.numerals import is_number
from bcimtl.data.trials import SPELLER_COLUMNS, trial_table
from bcimtl.errors import InputError, Problems, listing, within
from bcimtl.settings import AnyCase, Names, Settings

_TARGET_COLUMNS = ("target", "label", "class", "y")
# In a table that is sorted by class, a row's number gives its class away.
_BOOKKEEPING = re.compile(
    r"(trial|epoch|row|window|sample)(id|no|nr|number|index)?|index|id|#|unnamed:\d+"
    r"|time|timestamps?|onset|fold|split|block"
)
# Such a column may have several codes for each class.
_CODE = re.compile(r".*(event|marker|trig|stim|cond|code|label|class|target|cue).*")


class Columns(Settings):
    """Which column of a feature table holds what."""

    sheet: str | None = None  # of a workbook; default: the one with a subject column
    subject: str | None = None  # default: one called subject, participant or the like
    target: str | None = None  # default: target, label, class or y
    task: Annotated[Task | None, AnyCase] = None  # default: by the target's values
    features: Names | None = None  # default: the columns that have no other role
    ignore: Names = Field([])
    run: str | None = None  # default: one of that name
    session: str | None = None
    splits: Names = Field([])  # columns of "train" and "test"


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """Features X (n_rows, n_features), NaN where missing, and what each row is.

    Columns that copy the target are left out, and named in `notes`.
    """

    X: NDArray[np.float64]
    feature_names: Sequence[str]
    trials: pd.DataFrame  # a trial table with `subject` and `trial`; `label` is the target
    task: Task
    splits: Sequence[tuple[NDArray[np.bool_], NDArray[np.bool_]]] = ()  # (train, test) masks
    independent: bool = False  # whether rows are known not to come from a running signal
    covariates: pd.DataFrame | None = None  # indexed by subject
    groups: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        X, names = np.asarray(self.X, dtype=float), list(self.feature_names)
        if X.shape != (len(self.trials), len(names)):
            raise InputError(
                f"X has shape {X.shape}, for {len(self.trials)} rows and {len(names)} features."
            )
        copies = copies_label(X, self.trials, self.task == "regression")
        for i, name in enumerate(names):
            if _CODE.fullmatch(column_key(name)) and not (np.nan_to_num(X[:, i]) % 1).any():
                copies[i] |= decides_label(X[:, i], self.trials)
        if not copies.any():
            return
        copied = listing(compress(names, copies))
        if copies.all():
            raise InputError(f"Columns {copied} copy the target, and no other feature is left.")
        note = f"Columns {copied} copy the target, so they are left out."
        object.__setattr__(self, "X", X[:, ~copies])
        object.__setattr__(self, "feature_names", list(compress(names, ~copies)))
        object.__setattr__(self, "notes", (*self.notes, note))

    def __repr__(self) -> str:
        return (
            f"<FeatureTable for {self.task}: {len(self.X)} rows of {len(self.subjects)} subjects; "
            f"features {listing(self.feature_names)}>"
        )

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, **columns: Any) -> Self:
        """From a DataFrame. Keywords name its columns, as in `Columns`."""
        return cls._from_table(Table.from_frame(frame), Columns(**columns))

    @classmethod
    def read(cls, path: str | os.PathLike[str], **columns: Any) -> Self:
        """From a CSV, TSV or .xlsx file. Keywords name its columns, as in `Columns`."""
        roles = Columns(**columns)
        subject = [roles.subject] if roles.subject else SUBJECT_COLUMNS
        target = [roles.target] if roles.target else _TARGET_COLUMNS
        text = [*subject, *target, roles.run or "run", roles.session or "session", *SPELLER_COLUMNS]
        with within(path):
            return cls._from_table(read_table(Path(path), subject, text, sheet=roles.sheet), roles)

    @property
    def subjects(self) -> list[str]:
        """The ids, in the order of their first rows."""
        return self.trials["subject"].unique().tolist()

    def select(self, subjects: Sequence[str | int] | None) -> Self:
        """Only these subjects' rows."""
        kept = self.trials["subject"].isin(select_subjects(subjects, self.subjects)).to_numpy()
        return replace(
            self,
            X=self.X[kept],
            trials=self.trials[kept].reset_index(drop=True),
            splits=[(train[kept], test[kept]) for train, test in self.splits],
        ).with_traits(self.covariates, self.groups)

    def with_traits(
        self, covariates: pd.DataFrame | None = None, groups: pd.DataFrame | None = None
    ) -> Self:
        """With tables indexed by subject, for the models; groups go from the outermost level."""
        return replace(
            self,
            covariates=rows_for(self.subjects, covariates, "covariates"),
            groups=rows_for(self.subjects, groups, "groups"),
        )

    @classmethod
    def _from_table(cls, table: Table, roles: Columns) -> Self:
        subject = table.need(*[roles.subject] if roles.subject else SUBJECT_COLUMNS)
        target = table.need(*[roles.target] if roles.target else _TARGET_COLUMNS)
        run = table.need(roles.run) if roles.run else table.find("run")
        session = table.need(roles.session) if roles.session else table.find("session")
        splits = [table.need(name) for name in roles.splits]
        is_speller = all(map(table.find, SPELLER_COLUMNS))
        speller = {name: table.need(name) for name in SPELLER_COLUMNS if is_speller}
        taken = [subject, target, run, session, *splits, *speller.values()]
        taken += map(table.need, roles.ignore)
        names, notes = _feature_columns(table, roles, taken)
        task = roles.task or _infer_task(table, target)

        problems, features = Problems(), []
        for name in names:
            with problems.gather():
                features.append(table.numbers(name))
        with problems.gather():
            trials = _describe_rows(table, task, subject, target, run, session)
            for name, column in speller.items():
                trials[name] = _one_spelling(table.ids(column, required=True)).to_numpy()
        problems.raise_any()
        masks = [_split_masks(table, column) for column in splits]
        made = cls(np.column_stack(features), names, trials, task, masks, notes=tuple(notes))
        if n_missing := int(np.isnan(made.X).sum()):
            note = f"{n_missing} of {made.X.size} feature values are missing."
            return replace(made, notes=(*made.notes, note))
        return made


def _feature_columns(
    table: Table, roles: Columns, taken: list[str | None]
) -> tuple[list[str], list[str]]:
    if roles.features:
        names = [table.need(name) for name in roles.features]
        if both := [name for name in names if name in taken]:
            raise InputError(f"Column {listing(both)} has another role, so it is no feature.")
        return names, []
    free = [name for name in table.columns if name not in taken]
    # A second column of labels, such as `class` beside `label`, is the answer in another form.
    reserved = set(map(column_key, [*SUBJECT_COLUMNS, *_TARGET_COLUMNS[:-1]]))
    left_out = [
        name
        for name in free
        if _BOOKKEEPING.fullmatch(column_key(name))
        or column_key(name) in reserved
        or (re.fullmatch(r"column \d+", name) and table.has_header)
        or not table.holds_numbers(name, 0)
    ]
    if len(left_out) == len(free):
        raise InputError(f"None of the columns {listing(table.columns)} is left as a feature.")
    note = (
        f"Columns {listing(left_out)} describe the rows or hold no numbers, so they are left out."
    )
    return [name for name in free if name not in left_out], [note] if left_out else []


def _infer_task(table: Table, target: str) -> Task:
    if not table.holds_numbers(target) or table.text(target).map(id_key).nunique() <= 2:
        return "classification"
    table.text(target, required=True)
    try:
        values = table.numbers(target, required=True)
    except InputError as error:
        raise InputError(f'{error} If these are classes, set task to "classification".') from None
    if (values % 1).any():
        return "regression"
    raise InputError(
        f"Column {target!r} holds {len(set(values))} whole numbers, which may be classes or "
        'amounts. Set task to "classification" or "regression".'
    )


def _describe_rows(
    table: Table, task: Task, subject: str, target: str, run: str | None, session: str | None
) -> pd.DataFrame:
    subjects = _one_spelling(table.ids(subject, required=True))
    labels = table.text(target, required=True) if task == "regression" else _classes(table, target)
    trials = trial_table(
        len(labels),
        labels,
        runs=_one_spelling(table.ids(run, required=True)) if run else "1",
        sessions=_one_spelling(table.ids(session, required=True)) if session else "1",
    ).assign(subject=subjects.to_numpy())
    trials["trial"] = trials.groupby("subject").cumcount() + 1
    trials["recording"] = trials["session"] + "/" + trials["run"]
    if task == "regression":
        return trials.assign(label=table.numbers(target, required=True))
    # Rows that were sorted by class are cut into blocks class by class.
    by_run = trials.groupby(["subject", "recording"])["label"]
    stretches = (trials["label"] != by_run.shift()).groupby(by_run.ngroup()).transform("sum")
    is_sorted = stretches == by_run.transform("nunique")
    trials.loc[is_sorted, "recording"] += "/" + trials["label"]
    return trials


def _classes(table: Table, target: str) -> pd.Series:
    """Class names, with each number in one spelling and with all its digits."""
    typed = _one_spelling(table.ids(target, required=True))
    if not table.holds_numbers(target):
        return typed
    table.refuse(table.is_missing(target) & (typed.map(folded) != "none"), target, "has no value")
    is_whole = typed.map(id_key).str.fullmatch(r"-?\d+")
    is_fraction = typed.map(is_number) & ~is_whole
    classes = typed.where(~is_whole, typed.map(id_key))
    if is_fraction.any() and table.cells[target].dtype != np.float32:
        fractions = replace(table, cells=table.cells[is_fraction]).numbers(target)
        classes[is_fraction] = [f"{value:.15g}" for value in fractions]
    return classes


def _one_spelling(names: pd.Series) -> pd.Series:
    """`Left` and `left` as one name, spelt as it was first."""
    keys = names.map({name: folded(name) for name in names.unique()})
    return names.groupby(keys).transform("first")


def _split_masks(table: Table, column: str) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    sides = table.text(column).str.lower()
    table.refuse(~sides.isin(["train", "test", ""]), column, 'is neither "train" nor "test"')
    return (sides == "train").to_numpy(), (sides == "test").to_numpy()
