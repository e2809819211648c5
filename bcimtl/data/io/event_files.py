"""Events that are kept in a file beside their recording."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import mne
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data.events import NAME_COLUMNS, check_names, is_bad, is_pause
from bcimtl.data.io.formats.building import LOST
from bcimtl.data.io.formats.native import through_mne
from bcimtl.data.limits import check_file
from bcimtl.data.names import folded, id_key
from bcimtl.data.recording import LINE
from bcimtl.data.tables import NoRows, Table, read_table
from bcimtl.data.trials import SPELLER_COLUMNS
from bcimtl.errors import InputError, listing

_ENDING = re.compile(
    r"(?:[-_. ](?:events?|markers?)\.(?:tsv|csv|txt|xls[xm]?|ods)|[-_]eve\.(?:fif|txt|lst)|\.eve)$",
    re.I,
)
_UNITS = {"s": "s|secs?|seconds?", "ms": "ms|msecs?|milliseconds?", "samples": "samples?|points"}
_ENDINGS = ("", "_s", "_sec", "_seconds", "_ms", "_msec", "_sample", "_samples")
_TIMES = (
    *(name + ending for name in ("onset", "time", "start") for ending in _ENDINGS),
    *("sample", "samples"),
    *("latency" + ending for ending in _ENDINGS),
)
_UNKNOWN = ("", "n/a")
_OVERRUN = 1.1  # A log may go on a little longer than its recording.
_LONGEST_DROPOUT = 10.0  # seconds; after a longer gap, the recording was paused on purpose
_FEWEST_INTERVALS = 8  # This many different intervals do not fall on a grid by chance.


class Events(NamedTuple):
    """What an events file says."""

    onsets: NDArray  # seconds from the first sample
    durations: NDArray  # seconds
    names: list[str]
    # Each row's line, a speller's ids, and the `trial_type` and `value` of a row that has both.
    extras: list[dict[str, Any]] | None = None
    notes: tuple[str, ...] = ()
    table: Table | None = None


def is_event_file(path: Path) -> bool:
    """Whether a file is named like the events of a recording."""
    return bool(_ENDING.search(path.name))


def find_event_file(recording: Path) -> Path | None:
    """The events file with the recording's stem, less a closing `_raw` or `_eeg`."""
    stem = Path(recording.name.lower().removesuffix(".gz")).stem
    stems = stem, re.sub(r"[-_](raw|eeg)$", "", stem)
    found = sorted(
        path
        for path in recording.parent.iterdir()
        if path.name.lower().startswith(stems[1])
        and is_event_file(path)
        and _ENDING.sub("", path.name).lower() in stems
    )
    if len(found) > 1:
        raise InputError(f"It has several events files, {listing(path.name for path in found)}.")
    return found[0] if found else None


def read_event_file(path: Path, raw: mne.io.BaseRaw) -> Events:
    """The events of `raw` from a table, or from one of MNE's events files."""
    if re.search(r"eve(\.\w+)?$", path.name, re.IGNORECASE):
        check_file(path)
        rows, _ = through_mne(lambda: mne.read_events(path, verbose="warning"))
        onsets = (rows[:, 0] - raw.first_samp) / raw.info["sfreq"]
        events = Events(onsets, np.zeros(len(onsets)), rows[:, 2].astype(str).tolist())
    else:
        try:
            events = _from_table(read_table(path, _TIMES), raw)
        except NoRows:  # A resting run may have such a file.
            return Events(np.array([]), np.array([]), [], notes=("It lists no events.",))
    _check_unit(events.onsets, events.names, raw.duration)
    return events


def _check_unit(onsets: NDArray, names: list[str], duration: float) -> None:
    """Refuse times in the wrong unit, which put most events of every kind far past the end."""
    late = onsets > duration
    if not late.any():
        return
    share_of_kind = pd.Series(late).groupby(np.array(names)).transform("mean").to_numpy()
    # A mark at the very start fits the recording in any unit.
    n_fitting = np.sum((share_of_kind <= 0.5) & (onsets > 0.01 * duration) & ~late)
    if late.all() or (n_fitting < 2 and np.median(onsets) > 2 * duration):
        raise InputError(
            f"{late.sum()} of {len(late)} events lie after the recording's end at "
            f"{duration:g} s, the first at {onsets[late].min():g} s. The recording may be "
            "truncated, or the times not in seconds."
        )


def _from_table(table: Table, raw: mne.io.BaseRaw) -> Events:
    when = table.need(*_TIMES)
    # BIDS writes n/a for the onset of what did not happen, such as a missed response.
    untimed = table.is_missing(when)
    note = f"Events without a time were left out: {untimed.sum()} of {len(untimed)}."
    table = replace(table, cells=table.cells[~untimed])
    if table.cells.empty:
        raise InputError(f"Column {when!r} holds no times.")
    times, is_latency = table.numbers(when), folded(when).startswith("latency")
    unit = _stated_unit(when) or (_latency_unit(when, times, raw) if is_latency else "s")
    seconds = {"s": 1.0, "ms": 1e-3, "samples": 1 / raw.info["sfreq"]}
    # EEGLAB counts its latencies from 1.
    onsets = seconds[unit] * (times - (is_latency and unit == "samples"))
    durations = np.zeros(len(onsets))
    if length := table.find(*("duration" + ending for ending in _ENDINGS)):
        scale = seconds[_stated_unit(length) or unit]
        durations = scale * np.nan_to_num(table.numbers(length)).clip(min=0)
    names, extras = _names(table)
    # The duration of EEGLAB's boundary is that of the samples which were already removed.
    durations[[folded(name) == "boundary" for name in names]] = 0
    if all(map(table.find, SPELLER_COLUMNS)):
        for column in SPELLER_COLUMNS:
            for extra, cell in zip(extras, table.ids(table.need(column)), strict=True):
                extra |= {} if cell.lower() in _UNKNOWN else {column: id_key(cell)}
    notes = (note,) if untimed.any() else ()
    extras = [extra | {LINE: line} for extra, line in zip(extras, table.cells.index, strict=True)]
    events = Events(onsets, durations, names, extras, notes, table)
    return events if unit == "samples" else _across_gaps(events, raw)


def _across_gaps(events: Events, raw: mne.io.BaseRaw) -> Events:
    """Move times from a clock that ran on during the gaps to the samples that remain."""
    lost = np.array([extra.get(LOST, 0) for extra in raw.annotations.extras], dtype=float)
    if not lost.any():
        return events
    sfreq = raw.info["sfreq"]
    lengths = lost[lost > 0] / sfreq
    ends = raw.annotations.onset[lost > 0] - raw.first_time + np.cumsum(lengths)
    starts = ends - lengths

    def moved(times: NDArray) -> NDArray:
        removed = np.column_stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)])
        return times - np.interp(times, np.column_stack([starts, ends]).ravel(), removed.ravel())

    nearest = events.onsets + 0.5 / sfreq
    gap = np.searchsorted(starts, nearest, "right") - 1
    is_bad_span = np.array([is_bad(name) or is_pause(name) for name in events.names])
    unrecorded = (gap >= 0) & (nearest < ends[gap]) & ~is_bad_span
    in_break = unrecorded & (lengths[gap] > _LONGEST_DROPOUT)
    if in_break.any() and events.onsets.max() < raw.duration:
        raise InputError(
            f"Nothing was recorded at {events.onsets[in_break][0]:g} s, where an event lies, so "
            "the times may leave out the recording's gaps. If they do, give them as a column "
            '"sample". If not, delete the events in that gap.'
        )
    kept = np.flatnonzero(~unrecorded)
    onsets, stops = moved(events.onsets[kept]), moved((events.onsets + events.durations)[kept])
    note = (
        f"Its times were taken to run on during the recording's gaps of {lengths.sum():.3g} s, "
        f"in which {unrecorded.sum()} of {len(unrecorded)} events fall."
    )
    extras = events.extras and [events.extras[row] for row in kept]
    names = [events.names[row] for row in kept]
    return Events(onsets, stops - onsets, names, extras, (*events.notes, note), events.table)


def number_columns(table: Table) -> list[str]:
    """The columns that hold numbers, other than the events' times, names and a speller's ids."""
    durations = ("duration" + ending for ending in _ENDINGS)
    own = set(map(table.find, (*_TIMES, *durations, *NAME_COLUMNS, *SPELLER_COLUMNS)))
    return [name for name in table.columns if name not in own and table.holds_numbers(name)]


def _names(table: Table) -> tuple[list[str], list[dict[str, Any]]]:
    """Each row's name and extras. As in mne-bids, a type with several values is `type/value`."""
    columns = list(filter(None, map(table.find, NAME_COLUMNS)))
    if not columns and not number_columns(table):  # Graded trials need no names.
        check_names(table)
    kinds = values = pd.Series("", table.cells.index)
    for column in columns:
        cells = table.ids(column)
        cells = cells.where(~cells.str.lower().isin(_UNKNOWN), "")
        if column == table.find("value", "marker_value"):
            values = cells
        else:
            kinds = kinds.where(kinds != "", cells)
    n_values = values.where(values != "").groupby(kinds.map(folded)).transform("nunique")
    names: list[str] = []
    extras: list[dict[str, Any]] = []
    for kind, value, count in zip(kinds, values, n_values, strict=True):
        kind = value if is_pause(value) else kind
        has_both = kind and value and kind != value and not is_pause(kind) and not is_bad(kind)
        names.append(f"{kind}/{value}" if has_both and count > 1 else kind or value or "n/a")
        extras.append({"trial_type": kind, "value": value} if has_both else {})
    return names, extras


def _stated_unit(column: str) -> str | None:
    """The unit that ends a column's name, as in `onset (ms)`, `latency_s` or `onsetMs`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", column).lower()
    return next((u for u, signs in _UNITS.items() if re.search(rf"\b({signs})\W*$", words)), None)


def _latency_unit(column: str, times: NDArray, raw: mne.io.BaseRaw) -> str:
    """EEGLAB exports latencies as samples or seconds, and imports milliseconds too."""
    sfreq, last, distinct = raw.info["sfreq"], times.max(), np.unique(times)
    if np.median(distinct) <= raw.duration and last <= 10 * raw.duration:
        # As samples, they would all lie in the first moments of the recording.
        is_crowded = len(distinct) > 1 and np.median(np.diff(distinct)) < 0.5 * sfreq
        if is_crowded or (times % 0.5).any():
            return "s"
        other = "seconds"
    else:
        overruns = last > _OVERRUN * raw.n_times
        ends_early = sfreq > _OVERRUN * 1000 and last <= 1000 * raw.duration
        # Milliseconds that were computed from samples are all multiples of the period.
        places, n_intervals = distinct * sfreq / 1000, len(set(np.diff(distinct)))
        is_on_grid = n_intervals >= _FEWEST_INTERVALS and np.allclose(
            places, np.round(places), rtol=0, atol=0.01
        )
        looks_like_ms = overruns or (is_on_grid and sfreq % 1000)
        if not ends_early and not (looks_like_ms and last <= _OVERRUN * 1000 * raw.duration):
            return "samples"
        other = "milliseconds"
    raise InputError(
        f"Column {column!r} may count samples or {other}: it ends at {last:.10g}, and the "
        f"recording has {raw.n_times} samples in {raw.duration:g} s. Rename it "
        '"latency (samples)", "latency (s)" or "latency (ms)".'
    )
