"""What `fit`, `adapt` and `predict` do differently when trials have numbers, and not classes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bcimtl.decoding import GradedDecoder
from bcimtl.errors import InputError

if TYPE_CHECKING:
    from bcimtl.evaluation.study_file import Study


def unfitted(study: "Study", paradigm: str | None) -> GradedDecoder:
    """The model of this paradigm, or else the study's main or first one, or else the default."""
    if paradigm is not None:
        return GradedDecoder(paradigm.strip().lower())
    models = [study.models.get(study.protocol.main_model or ""), *study.models.values()]
    found = next((clone(m) for m in models if isinstance(m, GradedDecoder)), GradedDecoder())
    return found.set_params(random_state=study.protocol.seed)


def refuse_for_numbers(options: dict[str, Any]) -> None:
    """Refuse any of these options that was given, as they are for classes."""
    for name, value in options.items():
        if value:
            raise InputError(f"{name} is for classes, but these trials have numbers.")


def counts(tables: Sequence[pd.DataFrame]) -> str:
    """Such as `40 trials (38 with a number, from 1 to 7)`."""
    targets = pd.concat([table["label"] for table in tables])
    known = f"{targets.count()} with a number, from {targets.min():.4g} to {targets.max():.4g}"
    return f"{len(targets)} trials ({known if targets.count() else 'none with a number'})"


def scores(table: pd.DataFrame) -> list[str]:
    """A line on the trials that have a number."""
    table = table.dropna(subset="target")
    if table.empty:
        return []
    errors = table["predicted"] - table["target"]
    spread = table["target"] - table.groupby("subject")["target"].transform("mean")
    covered = np.mean(errors.abs() <= 2 * table["sd"])
    return [
        f"On the {len(table)} trials with a number: RMS error {np.sqrt(np.mean(errors**2)):.3g}, "
        f"where a person's numbers have an SD of {np.sqrt(np.mean(spread**2)):.3g}; "
        f"{covered:.0%} lie within 2 sd of their prediction."
    ]
