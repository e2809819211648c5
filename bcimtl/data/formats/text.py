"""Recordings exported as text: Muse, OpenBCI, or any table with a column a channel."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data.channels import is_site
from bcimtl.data.formats.building import build_raw, find_pauses
from bcimtl.data.formats.options import FileOptions, NotARecording, UnknownRate
from bcimtl.data.names import id_key
from bcimtl.data.recording import Contents
from bcimtl.data.subject_table import SUBJECT_COLUMNS
from bcimtl.data.tables import Table, read_table
from bcimtl.data.tables.dialect import column_key
from bcimtl.errors import InputError, listing

_TIME_COLUMNS = ("timestamps", "timestamp", "time", "times", "lsl timestamp", "seconds", "t")
_MARKER = re.compile(
    r"(marker|event|trigger|stim|stimulus|label|class|target|annotation|element|condition)s?"
    r"(channel|id|code|value|type)?\d*"
)
_BOOKKEEPING = re.compile(
    r"(sample|packet|package|row|trial|epoch|block)s?(index|id|no|nr|num|number|count|counter)?"
    r"|index|id|#|column1|unnamed:\d+|subject|participant|session|run|time.*|date.*"
    r"|(notused|other|digitalchannel|analogchannel|delta|theta|alpha|beta|gamma|hsi|headband).*"
)
_STATED_RATE = re.compile(
    r"(?:(?:sampl\w+[ _]?(?:rate|freq\w*)|sfreq|srate|\bfs)(?: ?[(\[]hz[)\]])?\W+|time:)"
    r"(\d+(?:[.,]\d+)?)",
    re.IGNORECASE,
)
_SLOWEST = 20.0  # Hz; timestamps that give less are in milliseconds
_FEWEST_SAMPLES = 64
_FEWEST_DIGITS = 0.25  # the share of a file's characters; with fewer, it is prose
_MICROVOLTS = 1e-6


def read_text(path: Path, options: FileOptions) -> Contents:
    """A continuous recording from a table of samples, taken to be in µV."""
    table = _read_table(path)
    if not table.has_header:
        if len(options.ch_names or ()) != len(table.columns):
            return _read_matrix(table, options)
        table = replace(table, cells=table.cells.set_axis(options.ch_names, axis=1))
        options = options.model_copy(update={"ch_names": None})
    markers = _marker_columns(table, options)
    time, subject = table.find(*_TIME_COLUMNS), table.find(*SUBJECT_COLUMNS)
    others = [name for name in table.columns if name != time and name not in markers]
    is_short = len(table.cells) < _FEWEST_SAMPLES and time is None
    is_cohort = subject is not None and table.text(subject).nunique() > 1
    channels = [] if is_short or is_cohort else [n for n in others if _is_channel(table, n)]
    if not channels:
        raise NotARecording(f"It is no table of samples; its columns are {listing(table.columns)}.")

    samples = np.array([table.numbers(name) for name in channels])
    # Some programs give a marker a row of its own.
    is_sample = ~np.isnan(samples).all(axis=0)
    has_marker = np.any([table.text(name) != "" for name in markers], axis=0)
    for name, trace in zip(channels, samples, strict=True):
        if not np.isnan(trace).all() and (is_site(name) or np.isnan(trace).mean() < 0.5):
            gaps = np.isnan(trace) & (is_sample | ~has_marker)
            table.refuse(pd.Series(gaps, table.cells.index), name, "has no value")
    times = None if time is None else _seconds(table, time)[is_sample]
    pauses = np.array([], dtype=np.intp) if times is None else find_pauses(times)
    sfreq = _rate(table, times, pauses, options)
    rows, names = _marker_events(table, markers, sfreq)
    events = np.minimum(np.cumsum(is_sample)[rows] - is_sample[rows], is_sample.sum() - 1), names
    volts = _MICROVOLTS * samples[:, is_sample]
    left_out = [name for name in others if name not in channels]
    notes = (f"Columns that are no channels: {listing(left_out)}.",) if left_out else ()
    return Contents(build_raw(volts, options.named(channels), sfreq, events, pauses), notes)


def _read_table(path: Path) -> Table:
    try:
        return read_table(path, _TIME_COLUMNS[:4], text_columns=())
    except InputError as error:
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(2**16)
            if len(re.findall(rb"\d", start)) < _FEWEST_DIGITS * len(start):
                raise NotARecording(*error.problems) from None
        raise


def _is_channel(table: Table, name: str) -> bool:
    if is_site(name):
        return True
    key = column_key(name)
    if _BOOKKEEPING.fullmatch(key) or _MARKER.fullmatch(key) or not table.holds_numbers(name):
        return False
    return not _is_no_signal(table.numbers(name))


def _read_matrix(table: Table, options: FileOptions) -> Contents:
    samples = np.array([table.numbers(name, required=True) for name in table.columns])
    samples = samples if len(samples) < samples.shape[1] else samples.T
    if samples.shape[1] < _FEWEST_SAMPLES:
        raise NotARecording(f"It has no header, and only {samples.shape[1]} samples.")
    names = options.named([f"ch{number}" for number in range(1, len(samples) + 1)])
    sfreq = _rate(table, None, np.array([]), options)
    # Without a header, a counter, a clock or the markers would pass for a channel.
    for name, trace in zip(names, samples, strict=True):
        if _is_no_signal(trace):
            raise InputError(f"There is no header, and {name} is no signal. Add a row of names.")
    return Contents(build_raw(_MICROVOLTS * samples, names, sfreq))


def _is_no_signal(trace: NDArray) -> bool:
    """A counter, a clock or a column of states, any of which would give the classes away."""
    steps = np.diff(trace[~np.isnan(trace)])
    return bool(steps.any() and np.mean(steps >= 0) > 0.95)


def _marker_columns(table: Table, options: FileOptions) -> list[str]:
    if options.marker_column:
        return [table.need(options.marker_column)]
    return [name for name in table.columns if _MARKER.fullmatch(column_key(name))]


def _marker_events(table: Table, columns: list[str], sfreq: float) -> tuple[NDArray, list[str]]:
    """The rows at which a marker column takes a new value, and those values."""
    events: dict[tuple[int, str], None] = {}
    for column in columns:
        text = table.text(column).where(~table.is_missing(column), "")
        spelling = {cell: key if (key := id_key(cell)).isdecimal() else cell for cell in set(text)}
        values = text.map(spelling).to_numpy(str)
        starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
        lengths = np.diff(starts, append=len(values))
        is_set = ~np.isin(values[starts], ["", "0"])
        # 0 means "no marker", unless empty cells do, or the column holds a state.
        is_state = is_set.any() and np.median(lengths[is_set]) > 0.5 * sfreq
        idle = [""] if is_state or np.mean(values == "") > 0.5 else ["", "0"]
        events |= {
            (row, str(values[row])): None for row in starts.tolist() if values[row] not in idle
        }
    return np.array([row for row, _ in events], dtype=np.intp), [name for _, name in events]


def _seconds(table: Table, column: str) -> NDArray:
    if not table.holds_numbers(column):
        # Only the time of day is needed, and day-first dates are ambiguous.
        clock = table.text(column).str.extract(r"(\d+:\d\d:\d\d(?:[.,]\d+)?)")[0]
        seconds = pd.to_timedelta(clock.str.replace(",", "."), errors="coerce").dt.total_seconds()
        table.refuse(seconds.isna(), column, "is no time")
        return np.unwrap(seconds.to_numpy(), period=24 * 3600)
    times = table.numbers(column, required=True)
    steps = np.diff(times)
    mean_step = np.mean(steps[steps <= np.percentile(steps, 99.9)]) if len(steps) else 0
    in_milliseconds = re.search(r"\bms\b", column) or mean_step > 1 / _SLOWEST
    if in_milliseconds and (steps == 1).all() and "ms" not in column:
        return np.full(len(times), np.nan)  # milliseconds at 1 kHz, or a count of samples
    return times / 1000 if in_milliseconds else times


def _rate(table: Table, times: NDArray | None, pauses: NDArray, options: FileOptions) -> float:
    stated = _STATED_RATE.search("\n".join([table.preamble, *table.columns]))
    sfreq = options.sfreq or (float(stated[1].replace(",", ".")) if stated else None)
    measured = None
    if times is not None and len(times) > 1:
        steps = np.delete(np.diff(times), pauses - 1)
        measured = 1 / steps.mean() if steps.sum() > 0 else None
    if sfreq and measured and abs(measured / sfreq - 1) > 0.1:
        raise InputError(f"The timestamps give {measured:.1f} Hz, not the stated {sfreq:g} Hz.")
    if sfreq:
        return sfreq
    if measured is None:
        raise UnknownRate
    # An amplifier's clock is a little off its nominal rate, and by another amount each day.
    usual = [base * 2**power for base in (100, 125, 128, 150, 160) for power in range(8)]
    nearest = min(usual, key=lambda rate: abs(rate - measured))
    return float(nearest if abs(nearest / measured - 1) < 0.005 else round(measured))
