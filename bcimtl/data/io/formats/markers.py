"""The events in marker columns and traces, among them a speller's flashes and selections."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data.io.formats.options import FileOptions
from bcimtl.data.io.formats.traces import kind_of
from bcimtl.data.names import as_text, id_key, id_text
from bcimtl.data.tables import Table
from bcimtl.data.tables.dialect import column_key
from bcimtl.errors import InputError

_MARKER = re.compile(
    r"(eeg)?(marker|event|trig|trigger|stim|stimulus|label|class|target|annotation|element"
    r"|condition)s?(channel|id|code|value|valueint|type|hardware)?\d*"
)
_GROUPED = re.compile(r"-?\d{1,3}(?:\W\d{3})+(?:[.,]0+)?")  # as a spreadsheet shows thousands
_UNNAMED = re.compile(r"column\d+|unnamed:\d+")  # the second is what pandas makes of the first
UNLABELLED = "unlabelled"
"""The event of the flashes in a run that marks no target, as in free spelling."""
_SHORTEST_PAUSE = 2.0  # times the usual interval between flashes
_DISTINCT_PAUSES = 1.5  # the ratio between two lengths of pause that are of different kinds


Event = tuple[int, str, dict[str, str]]
"""An event's sample within its run, its name, and its annotation's extras."""


def is_marker(name: str) -> bool:
    """Whether a column is named like one of markers."""
    return bool(_MARKER.fullmatch(column_key(name)))


def is_unnamed(name: str) -> bool:
    """Whether the header has no name for a column."""
    return bool(_UNNAMED.fullmatch(column_key(name)))


def marker_columns(table: Table, options: FileOptions) -> list[str]:
    """The column that the settings name, or else all that are named or filled like markers."""
    named = [name for name in table.columns if is_marker(name)]
    unnamed = [name for name in table.columns[1:] if is_unnamed(name)]
    for name in unnamed:
        _refuse_stray_cells(table, name, named)
    return [table.need(options.marker_column)] if options.marker_column else named + unnamed


def _refuse_stray_cells(table: Table, column: str, named: list[str]) -> None:
    """Muse's recorders leave the markers unnamed, but further cells may also be a shifted row."""
    is_filled = ~table.is_missing(column)
    is_unbroken = is_filled.loc[is_filled.idxmax() :].all() and is_filled.sum() > 1
    fits = is_unbroken or (not named and is_filled.sum() > 1)
    for name in filter(table.holds_numbers, [column, *named]):
        values = table.numbers(name)
        fits &= kind_of(values) in ("trigger", "constant") and not (values % 1 > 0).any()
    # R writes row numbers without a name, which moves every name one column to the left.
    first = table.columns[0]
    if table.holds_numbers(first) and table.numbers(first)[:3].tolist() == [1, 2, 3]:
        fits &= is_unnamed(first) or bool(re.search("index|count|sample", first, re.IGNORECASE))
    if not fits:
        cause = "is no marker, and its column has no name: the row has more cells than the header"
        table.refuse(is_filled, column, cause)


def marker_values(table: Table, column: str) -> NDArray[np.str_]:
    """A column's markers (n_rows,), with whole numbers in one spelling and "" for none."""
    text = table.text(column).where(~table.is_missing(column), "")
    if any(map(_GROUPED.fullmatch, set(text.tolist()))) and table.holds_numbers(column):
        with suppress(InputError):  # the markers are text after all
            numbers = [as_text(number) for number in table.numbers(column)]
            text = text.mask(text.str.fullmatch(_GROUPED.pattern), pd.Series(numbers, text.index))
    keys = {cell: id_key(cell) for cell in set(text.tolist())}
    spelling = {cell: key if key.lstrip("-").isdecimal() else cell for cell, key in keys.items()}
    return np.array([spelling[cell] for cell in text.tolist()], dtype=str)


def marker_events(columns: list[NDArray[np.str_]], sfreq: float) -> tuple[NDArray, list[str]]:
    """The rows at which a marker column takes a new value, and those values."""
    events: dict[tuple[int, str], None] = {}
    for values in columns:
        starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
        lengths = np.diff(starts, append=len(values))
        is_set = ~np.isin(values[starts], ["", "0"])
        # 0 means "no marker", unless empty cells do, or the column holds a state.
        is_state = is_set.any() and np.median(lengths[is_set]) > 0.5 * sfreq
        since_first = values[np.argmax(values != "") :]
        idle = [""] if is_state or np.mean(since_first == "") > 0.5 else ["", "0"]
        events |= {
            (row, str(values[row])): None for row in starts.tolist() if values[row] not in idle
        }
    return np.array([row for row, _ in events], dtype=np.intp), [name for _, name in events]


class Flashes(NamedTuple):
    """One run's flashes; each array is (n_flashes,)."""

    samples: NDArray[np.intp]
    stimuli: NDArray
    marks: NDArray  # the marker trace's value during each flash
    selections: NDArray[np.intp] | None  # counted from 0; None if the pauses do not tell them


def onsets_of(codes: NDArray) -> NDArray[np.intp]:
    """The samples at which a trace (n_samples,) takes a new value other than 0."""
    return np.flatnonzero((np.diff(codes, prepend=0) != 0) & (codes != 0))


def marks_flashes(marker: NDArray, stimulus: NDArray) -> bool:
    """Whether one trace sorts the flashes of another, which has more codes, into two classes."""
    marks, flashes = onsets_of(marker), onsets_of(stimulus)
    with_a_flash = np.isin(marks, np.r_[flashes, flashes + 1]).all()
    if not with_a_flash or len(set(stimulus[flashes])) < 3:
        return False
    return len(set(marker[marks])) <= 2 == len(set(_marks(marker, flashes)))


def find_flashes(stimulus: NDArray, marker: NDArray) -> Flashes:
    """The flashes of one run, from its two traces (n_samples,)."""
    samples = onsets_of(stimulus)
    marks = _marks(marker, samples)
    return Flashes(
        samples, stimulus[samples], marks, _selections(samples, stimulus[samples], marks)
    )


def speller_events(
    found: list[Flashes], marker: str, stimulus: str, is_stated: bool
) -> tuple[list[list[Event]], list[str]]:
    """Each run's flashes as events, named by their marks, and a note on how they were found."""
    counts = [0 if f.selections is None else len(set(f.selections)) for f in found]
    has_selections = all(f.selections is not None for f in found) and (is_stated or sum(counts) > 1)
    roles = f"{stimulus} gives the stimulus and {marker} its event"
    if is_stated and not has_selections:
        raise InputError(
            "The pauses between flashes do not part them into selections with fixed targets. "
            "Check marker_column and stimulus_column, or give the selections in an events file."
        )
    events = []
    for each, before in zip(found, np.cumsum([0, *counts]), strict=False):
        names = _codes(each.marks) if each.marks.any() else [UNLABELLED] * len(each.marks)
        extras: list[dict[str, str]] = [{} for _ in names]
        if has_selections and each.selections is not None:
            ids = zip(_codes(before + each.selections + 1), _codes(each.stimuli), strict=True)
            extras = [{"selection": selection, "stimulus": shown} for selection, shown in ids]
        events.append(list(zip(each.samples.tolist(), names, extras, strict=True)))
    how = "Pauses part the selections." if has_selections else "No pauses part any selections."
    return events, [f"In each flash, {roles}. {how}"]


def _marks(marker: NDArray, flashes: NDArray[np.intp]) -> NDArray:
    """Each flash's mark, which may follow it a little late. Of several, the first one counts."""
    marks, rises = marker[flashes], onsets_of(marker)
    rises = rises[rises >= flashes.min(initial=len(marker))][::-1]
    marks[np.searchsorted(flashes, rises, side="right") - 1] = marker[rises]
    return marks


def _codes(values: NDArray) -> list[str]:
    return [id_text(value) for value in values]


def _selections(samples: NDArray, stimuli: NDArray, marks: NDArray) -> NDArray[np.intp] | None:
    """Split the flashes at the longest kind of pause after which the targets may change.

    Shorter pauses may lie between the repetitions of a selection, and longer ones between words.
    Within a selection, a stimulus is a target either always or never.
    """
    if len(samples) < 2:
        return np.zeros(len(samples), dtype=np.intp)
    intervals = np.diff(samples)
    lengths = np.unique(intervals)
    is_new_kind = lengths[1:] > _DISTINCT_PAUSES * lengths[:-1]
    kinds = lengths[1:][is_new_kind & (lengths[1:] > _SHORTEST_PAUSE * np.median(intervals))]
    splits = [np.r_[0, np.cumsum(intervals >= shortest)] for shortest in [np.inf, *kinds[::-1]]]
    for selections in splits if marks.any() else splits[1:] or splits:
        shown = set(zip(selections.tolist(), stimuli.tolist(), strict=True))
        marked = set(zip(selections.tolist(), stimuli.tolist(), marks.tolist(), strict=True))
        if len(marked) == len(shown):
            return selections
    return None
