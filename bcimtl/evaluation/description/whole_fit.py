"""Fitting a study's models on every trial, and keeping only tables of what they learned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.errors import InputError
from bcimtl.evaluation.digests import derive_seed, digest
from bcimtl.evaluation.execution.cache import Cache, Entry
from bcimtl.evaluation.execution.folds import FoldMaker
from bcimtl.evaluation.execution.inputs import NamedModel
from bcimtl.evaluation.execution.workers import Finished, FoldBatch
from bcimtl.evaluation.outcome import details_of
from bcimtl.evaluation.progress import Progress
from bcimtl.models.base import FoldPrediction, Outcome

Tables = dict[str, pd.DataFrame]
Reader = Callable[[Any], Tables]
"""A function that makes tables of a fitted model. Their columns hold numbers, flags or text."""

NOTES = "notes"
"""The table whose `text` says what was left out or changed."""


@dataclass(frozen=True, kw_only=True)
class _WholeFit(FoldBatch):
    """A batch, so that it is fitted wherever the study's other fits are."""

    read: Reader

    def predict(self) -> list[FoldPrediction]:
        try:
            tables = self.read(self.model.fit_fold(self.folds[0]))
        except (InputError, np.linalg.LinAlgError) as error:  # The scores must not be lost.
            tables = notes(f"{self.title} could not describe the cohort. {error}")
        return [Outcome(np.empty(0), np.empty(0, dtype=bool), details=_as_entry(tables))]


def notes(*sentences: str) -> Tables:
    """Tables that only say what is missing or was changed."""
    return {NOTES: pd.DataFrame({"text": sentences}, dtype=str)}


def merged(parts: Sequence[Tables]) -> Tables:
    """All the tables, with each of their notes once."""
    sentences = [text for part in parts if NOTES in part for text in part[NOTES]["text"]]
    tables = {name: table for part in parts for name, table in part.items()}
    return tables | notes(*dict.fromkeys(sentences))


def cached(cache: Cache, key: str, make: Callable[[], Tables]) -> Tables:
    """Tables from the cache, or else newly made and kept there."""
    if (entry := cache.get(key)) is None:
        cache.put(key, entry := _as_entry(make()))
    return _from_entry(entry)


def read_whole_fits(
    wanted: Sequence[tuple[NamedModel, Reader]],
    maker: FoldMaker,
    seed: int,
    cache: Cache,
    fit: Callable[[Sequence[FoldBatch]], Finished],
    progress: Progress,
) -> list[Tables]:
    """Each model's tables, from the cache or else from a fit on all trials."""
    seeds = [derive_seed(seed, each.name) for each, _ in wanted]
    keys = [
        digest(read, each.model, maker.key(each, []), own) if cache else ""
        for (each, read), own in zip(wanted, seeds, strict=True)
    ]
    entries = [cache.get(key) for key in keys]
    pending, batches = [index for index, entry in enumerate(entries) if entry is None], []
    for index in pending:
        contender, read = wanted[index]
        everything = np.ones(len(contender.plan.trials), dtype=bool)
        fold = maker.fold(contender, everything, ~everything, seeds[index])
        title = f"Model “{contender.name}”"
        batches.append(_WholeFit(contender.model, [fold], title=title, read=read))
    if batches:
        progress("Describing the cohort", 0, len(batches))
        for done, (place, (outcome,)) in enumerate(fit(batches), 1):
            entries[pending[place]] = details_of(outcome)
            cache.put(keys[pending[place]], details_of(outcome))
            progress("Describing the cohort", done, len(batches))
    return [_from_entry(entry or {}) for entry in entries]


def _as_entry(tables: Tables) -> dict[str, NDArray]:
    """Plain arrays under `table.column`. Text becomes its distinct values and their codes."""
    entry = {}
    for name, table in tables.items():
        for column, values in table.items():
            if pd.api.types.is_numeric_dtype(values):
                entry[f"{name}.{column}"] = values.to_numpy()
            else:
                codes, texts = pd.factorize(values)
                entry[f"{name}.{column}"] = codes
                entry[f"texts {name}.{column}"] = np.array(list(map(str, texts)), dtype=str)
    return entry


def _from_entry(entry: Entry) -> Tables:
    columns: dict[str, dict[str, Any]] = {}
    for key in [key for key in entry if not key.startswith("texts ")]:
        (name, _, column), values = key.partition("."), entry[key]
        if (texts := entry.get(f"texts {key}")) is not None:
            values = np.array([*texts.tolist(), None], dtype=object)[values]
        columns.setdefault(name, {})[column] = values
    return {name: pd.DataFrame(own) for name, own in columns.items()}
