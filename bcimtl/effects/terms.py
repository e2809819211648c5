"""Covariates and groups as the terms of a linear model across subjects.

The model has a constant and centred columns for each trait, so that its constant, the common
effect, is that of the cohort's average person. Each term is adjusted for the others.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.errors import InputError, listing, suggest
from bcimtl.storage import stored

COMMON = "common"
_COLLINEAR = 1e-3  # The other traits must leave this share of a trait's variance unexplained.


@stored("effects/trait")
@dataclass(frozen=True)
class Trait:
    """One column of `covariates` or `subject_groups`."""

    name: str
    values: NDArray  # (n_subjects,) numbers, or indices into `levels`; NaN where unknown
    levels: list[Any] | None = None  # the labels, unless it holds numbers
    is_grouping: bool = False  # whether it is from `subject_groups`

    def columns(self, rows: NDArray[np.bool_]) -> tuple[NDArray, list[Any]]:
        """Its columns (n_subjects, n_columns), centred over `rows`, and the labels that those have.

        Each label but the first has an indicator. An unknown value is coded as the average.
        """
        known = rows & np.isfinite(self.values)
        codes: Any = np.unique(self.values[known]).astype(int) if self.levels else []
        raw = self.values[:, None] == codes[1:] if self.levels else self.values[:, None]
        centred = np.where(known[:, None], raw - raw[known].mean(axis=0), 0)
        return centred, [self.levels[code] for code in codes] if self.levels else []


class Term(NamedTuple):
    """One weighted sum of the model's coefficients."""

    name: str
    meaning: str  # such as "per unit of age", or "patient - control"
    weights: NDArray  # (n_columns,)


class Design(NamedTuple):
    """Terms that are tested together, such as the groups of one column, and their model."""

    trait: Trait | None  # None for the common effect
    matrix: NDArray  # (n_subjects, n_columns)
    rows: NDArray[np.bool_]  # (n_subjects,) the subjects who count
    terms: list[Term]


def read_traits(tables: Mapping[str, pd.DataFrame]) -> list[Trait]:
    """From the tables of `subject_groups` and `covariates`, which have a row for each subject."""
    traits = []
    for argument, table in tables.items():
        is_grouping = argument == "subject_groups"
        for key, column in table.infer_objects().items():
            unnamed = f"group{key if table.shape[1] > 1 else ''}" if is_grouping else None
            name = key if isinstance(key, str) else unnamed or f"covariate{key}"
            if pd.api.types.is_numeric_dtype(column) and not is_grouping:
                traits.append(Trait(name, column.to_numpy(float, na_value=np.nan)))
                continue
            codes, labels = pd.factorize(column, sort=True)
            levels = [each if isinstance(each, str | int | float) else str(each) for each in labels]
            traits.append(Trait(name, np.where(codes < 0, np.nan, codes), levels, is_grouping))
    return traits


def chosen_traits(traits: Sequence[Trait], names: str | Collection[str] | None) -> list[Trait]:
    """The traits that have these names, or a group of such a name; all for None."""
    if names is None:
        return list(traits)
    names = [names] if isinstance(names, str) else list(names)
    aliases = [{each.name, *_group_names(each, traits).values()} for each in traits]
    known = sorted({COMMON}.union(*aliases))
    for name in names:
        if name not in known:
            raise InputError(f"There is no term {name!r}. {suggest(name, known)}")
    return [each for each, own in zip(traits, aliases, strict=True) if own.intersection(names)]


def usable_traits(
    traits: Sequence[Trait], rows: NDArray[np.bool_], subjects: NDArray
) -> tuple[list[Trait], list[str]]:
    """The traits whose effects the subjects of `rows` can show, and a sentence on each other."""
    kept: list[Trait] = []
    problems = []
    for trait in traits:
        problem = _problem_alone(trait, rows & np.isfinite(trait.values), subjects)
        if problem := problem or _problem_among(trait, kept, rows, subjects):
            problems.append(problem)
        else:
            kept.append(trait)
    return kept, problems


def designs(
    traits: Sequence[Trait], rows: NDArray[np.bool_], reference: Any = None
) -> list[Design]:
    """The design of the common effect, and then that of each of the `usable_traits`.

    A group is compared with the mean of the groups, or else with the group `reference`.
    """
    labels = [label for trait in traits for label in trait.levels or ()]
    if reference is not None and reference not in labels:
        known = f"the groups are {listing(labels)}" if labels else "there are no groups"
        raise InputError(f"reference is {reference!r}, but {known}.")
    matrix = _matrix(traits, rows)
    constant = Term(COMMON, "the average person", np.eye(matrix.shape[1])[0])
    found, first = [Design(None, matrix, rows, [constant])], 1
    complete = _complete(traits, rows)
    matrix = _matrix(traits, complete)
    for trait in traits:
        columns, levels = trait.columns(complete)
        own = np.eye(matrix.shape[1])[first : first + columns.shape[1]]
        first += len(own)
        terms = [Term(trait.name, f"per unit of {trait.name}", own[0])]
        if levels:
            means = dict(zip(levels, np.vstack([0 * own[0], own]), strict=True))
            terms = _level_terms(trait, means, _group_names(trait, traits), reference)
        found.append(Design(trait, matrix, complete, terms))
    return found


def _level_terms(
    trait: Trait, means: dict[Any, NDArray], names: dict[Any, str], reference: Any
) -> list[Term]:
    """A covariate with two labels is their difference, as it would be if coded as 0 and 1."""
    if reference not in means and len(means) == 2 and not trait.is_grouping:
        reference = next(iter(means))
    if reference in means:
        base, baseline = means[reference], reference
    else:
        base, baseline = np.mean(list(means.values()), axis=0), "the mean of the groups"
    return [
        Term(names.get(level, trait.name), f"{level} - {baseline}", mean - base)
        for level, mean in means.items()
        if level != reference
    ]


def _group_names(trait: Trait, traits: Sequence[Trait]) -> dict[Any, str]:
    """A group goes by its label, unless that is a number or also names something else."""
    if not trait.is_grouping or not trait.levels:
        return {}
    labels = [label for each in traits if each.is_grouping for label in each.levels or ()]
    uses = Counter([COMMON, *labels, *(each.name for each in traits if each is not trait)])
    is_plain = all(isinstance(label, str) and uses[label] == 1 for label in trait.levels)
    return {label: label if is_plain else f"{trait.name}={label}" for label in trait.levels}


def _complete(traits: Sequence[Trait], rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A subject with an unknown value cannot be adjusted for it, so counts only in the constant."""
    return np.all([rows, *(np.isfinite(trait.values) for trait in traits)], axis=0)


def _matrix(traits: Sequence[Trait], rows: NDArray[np.bool_]) -> NDArray:
    return np.hstack([np.ones((len(rows), 1)), *(trait.columns(rows)[0] for trait in traits)])


def _problem_alone(trait: Trait, rows: NDArray[np.bool_], subjects: NDArray) -> str | None:
    what = f"{'subject_groups' if trait.is_grouping else 'The covariate'} {trait.name!r}"
    values = trait.values[rows]
    if trait.name == COMMON:
        return f"{what} has the name of the common effect. Rename it."
    if not len(values):
        return f"{what} is unknown for every subject."
    if np.ptp(values) <= 1e-12 * np.abs(values).max():
        only = trait.levels[int(values[0])] if trait.levels else f"{values[0]:g}"
        return f"{what} is constant ({only} for every subject), so it can have no effect."
    distinct, counts = np.unique(values, return_counts=True)
    lone = distinct[counts == 1]
    if not len(lone) or not (trait.levels or len(distinct) == 2):
        return None
    who = listing(subjects[rows][np.isin(values, lone)].tolist())
    which = listing(trait.levels[int(code)] if trait.levels else f"{code:g}" for code in lone)
    return (
        f"{what} has a group of one: only subject {who} has {which}. One person cannot show how a "
        "group differs, so merge the group with another or leave the subject out."
    )


def _problem_among(
    trait: Trait, others: Sequence[Trait], rows: NDArray[np.bool_], subjects: NDArray
) -> str | None:
    """Why a trait cannot join a model that has the `others`."""
    traits = [*others, trait]
    names, rows = listing(each.name for each in traits), _complete(traits, rows)
    if any(each.name == trait.name for each in others):
        return f"Two covariates or groupings are named {trait.name!r}. Rename one."
    for each in traits:
        if problem := _problem_alone(each, rows, subjects):
            return f"Among the subjects for whom all of {names} are known: {problem}"
    blocks = [each.columns(rows)[0][rows] for each in traits]
    needed = 2 + sum(block.shape[1] for block in blocks)
    if rows.sum() < needed:
        return f"The effects of {names} need at least {needed} subjects, not {rows.sum()}."
    columns = np.hstack(blocks)
    variances, axes = np.linalg.eigh(np.corrcoef(columns.T).reshape(columns.shape[1], -1))
    if variances[0] > _COLLINEAR / 2:
        return None
    owners = np.repeat([each.name for each in traits], [block.shape[1] for block in blocks])
    involved = dict.fromkeys(owners[np.abs(axes[:, 0]) > 0.02].tolist())
    return (
        f"{listing(involved)} are collinear: one follows from the rest, so their effects cannot "
        f"be told apart. Without {trait.name!r}, the others' effects include its own."
    )
