"""What a study's scores say about other people, and about the study to come."""

from collections.abc import Callable

import pandas as pd

from bcimtl.errors import InputError
from bcimtl.evaluation.description.whole_fit import Tables, notes
from bcimtl.evaluation.planning.power import subjects_needed
from bcimtl.evaluation.planning.share import share_reaching
from bcimtl.evaluation.result import StudyResult


def outlook(result: StudyResult) -> list[Tables]:
    """The share of people who reach an accuracy, and the people that the main comparison needs."""
    found, (model, reference), largest = [], result.pair, result.protocol.sizes[-1]
    at_largest = result.compared[result.protocol.size_name] == largest
    learned = set(result.compared["model"][at_largest])
    wanted: dict[str, tuple[Callable[[StudyResult], pd.DataFrame], bool]] = {
        "share_reaching": (share_reaching, bool(result.class_counts) and model in learned),
        "subjects_needed": (subjects_needed, {model, reference} <= learned),
    }
    for name, (estimate, applies) in wanted.items():
        try:
            found += [{name: _with_settings(estimate(result))}] if applies else []
        except InputError as error:
            found.append(notes(f"The table of {name.replace('_', ' ')} is left out. {error}"))
    return found


def _with_settings(table: pd.DataFrame) -> pd.DataFrame:
    """A CSV file keeps neither an index nor `attrs`, so they become columns."""
    return table.reset_index().assign(**table.attrs)
