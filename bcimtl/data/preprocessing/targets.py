"""A number for each trial: from a column of its events or metadata, or from its label."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bcimtl.data.events import OtherEvents, event_key
from bcimtl.data.recording import LINE, Contents, StoredEpochs
from bcimtl.data.tables import Table, numerals
from bcimtl.data.trials import Trials
from bcimtl.errors import InputError, listing, suggest, within

_NO_COLUMNS = "It has no metadata, and no events table with rows."


def event_columns(contents: Contents) -> Table | None:
    """What a recording says of its events, with a row for each annotation or stored epoch."""
    signal, table = contents.signal, contents.event_table
    if isinstance(signal, StoredEpochs):
        frame = pd.DataFrame() if signal.metadata is None else signal.metadata
    elif table is None:
        frame = pd.DataFrame(list(map(dict, signal.annotations.extras)))
    else:
        # Pauses and bad spans may come from the recording itself, and get empty rows.
        lines = [each.get(LINE, -1 - i) for i, each in enumerate(signal.annotations.extras)]
        return replace(table, cells=table.cells.reindex(lines))
    return None if frame.empty else Table.from_frame(frame)


def column_targets(contents: Contents, target: str, events: ArrayLike) -> NDArray[np.float64]:
    """The numbers of the events with these indices, or NaN. Other events' cells may hold text."""
    with within(contents.event_file):
        table, column = _column(contents, target, InputError)
        return replace(table, cells=table.cells.iloc[np.asarray(events)]).numbers(column)


def _events_with_numbers(contents: Contents, target: str) -> dict[str, list[str]]:
    """The kinds of a continuous recording's events that have a number, each with its names."""
    assert not isinstance(contents.signal, StoredEpochs)
    with within(contents.event_file):
        table, column = _column(contents, target, OtherEvents)
    annotations, cells = contents.signal.annotations, table.ids(column)
    found: dict[str, dict[str, None]] = {}
    for name, extra, cell in zip(annotations.description, annotations.extras, cells, strict=True):
        if numerals.is_number(cell.replace("−", "-")) and cell.lower() != "nan":
            kind = str(extra.get("trial_type", name))
            # A table whose only column is `value` names its events after their numbers.
            found.setdefault(column if kind == cell else event_key(kind), {})[kind] = None
    return {kind: list(names) for kind, names in found.items()}


def trial_events(contents: Contents, target: str) -> dict[str, str]:
    """The events that start a trial if none are stated: the one kind that has numbers."""
    kinds = _events_with_numbers(contents, target)
    if not kinds:
        raise OtherEvents(f"No event has a number in column {target!r}.")
    if len(kinds) > 1:
        # A stimulus and its response may carry the same number, and are not two trials.
        raise InputError(
            f"The events {listing(kinds)} all have numbers in column {target!r}. List those "
            "that start a trial under events."
        )
    return {name: name for names in kinds.values() for name in names}


def as_targets(labels: ArrayLike, name: str = "label") -> NDArray[np.float64]:
    """Labels (n_trials,) as numbers, which may be text with either decimal mark; NaN if missing."""
    return Table.from_frame(pd.DataFrame({name: labels})).numbers(name)


def label_targets(labels: ArrayLike) -> NDArray[np.float64]:
    """As `as_targets`, for labels that came from events or file names."""
    try:
        return as_targets(labels)
    except InputError as error:
        raise InputError(
            f"{str(error).partition(': ')[2]} For regression, labels or events must give each "
            "trial a number, or target must name the column that does."
        ) from None


def with_targets_only(trials: Trials) -> Trials:
    """The trials that have a number, with a note on the others."""
    known = trials.table["label"].notna().to_numpy()
    if known.all():
        return trials
    if not known.any():
        raise InputError("No trial has a number. Is it in the rows of another event?")
    note = f"{np.sum(~known)} of {len(known)} trials have no number, and were left out."
    return replace(
        trials,
        data=trials.data[known],
        table=trials.table[known].reset_index(drop=True),
        extra=trials.extra and replace(trials.extra, data=trials.extra.data[known]),
        notes=(*trials.notes, note),
    )


def _column(contents: Contents, target: str, fault: type[InputError]) -> tuple[Table, str]:
    table = event_columns(contents)
    if table is None or (column := table.find(target)) is None:
        hint = _NO_COLUMNS if table is None else suggest(target, table.columns)
        raise fault(f"There is no column {target!r}. {hint}")
    return table, column
