"""Each subject's score in a pilot, from a study's result or from an array."""

from typing import Any

import numpy as np
import pandas as pd

from bcimtl.checks import check_choice
from bcimtl.errors import InputError, listing
from bcimtl.evaluation.result import StudyResult


def rows_of(result: StudyResult, table: pd.DataFrame, model: str, size: Any) -> pd.DataFrame:
    """The rows of one of a study's tables for one model and one training size."""
    check_choice("model", model, list(result.models))
    sizes = table[result.protocol.size_name].astype(str)
    if str(size) not in set(sizes):
        raise InputError(f"The study has no size {size!r}, only {listing(result.protocol.sizes)}.")
    return table[(table["model"] == model) & (sizes == str(size))]


def per_subject(name: str, values: Any) -> pd.Series:
    """One number for each subject, which is NaN if it is missing."""
    try:
        scores = pd.Series(values).astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold one number for each subject.") from None
    if np.isinf(scores).any():
        raise InputError(f"{name} must hold finite numbers.")
    return scores


def paired(first: Any, second: Any, names: tuple[str, str]) -> tuple[pd.Series, pd.Series]:
    """Two numbers for each subject who has both. Series and mappings are paired by their ids."""
    one, two = per_subject(names[0], first), per_subject(names[1], second)
    have_ids = all(isinstance(each, pd.Series | dict) for each in (first, second))
    if have_ids and set(one.index) == set(two.index) and one.index.is_unique & two.index.is_unique:
        two = two[one.index]
    elif have_ids and not one.index.equals(two.index):
        raise InputError(
            f"{names[0]} and {names[1]} must be indexed by the same subjects, each once. Set the "
            "subject as their index, or pass arrays in the same order."
        )
    elif len(one) != len(two):
        raise InputError(f"{names[0]} has {len(one)} subjects, but {names[1]} has {len(two)}.")
    two = two.set_axis(one.index)
    known = (one.notna() & two.notna()).to_numpy()
    return one[known], two[known]


def refuse_study_settings(**settings: Any) -> None:
    """Scores that came as an array have no models or sizes to choose from."""
    if given := [name for name, value in settings.items() if value is not None]:
        raise InputError(f"{listing(given)} can only be chosen from a study's result.")
