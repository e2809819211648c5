"""Events that are kept in a file beside their recording."""

import re
from pathlib import Path

import mne
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data.formats.native import through_mne
from bcimtl.data.limits import check_file
from bcimtl.data.names import id_key
from bcimtl.data.tables import Table, read_table
from bcimtl.data.trials import SPELLER_COLUMNS
from bcimtl.errors import InputError, listing

_ENDING = re.compile(
    r"(?:[-_. ](?:events?|markers?)\.(?:tsv|csv|txt)|[-_]eve\.(?:fif|txt|lst)|\.eve)$", re.I
)
_SECONDS = ("onset", "time", "start", "onset_s", "onset_ms", "time_s", "time_ms")
_SAMPLES = ("sample", "samples", "latency")
_NAMES = (
    *("trial_type", "label", "class", "condition", "event", "description", "type", "event_type"),
    *("marker", "trigger", "code", "event_id", "value"),
)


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


def read_event_file(
    path: Path, raw: mne.io.BaseRaw
) -> tuple[NDArray, NDArray, list[str], list[dict[str, str]] | None]:
    """The events' onsets (s from the first sample), durations (s), names and speller ids."""
    sfreq, extras = raw.info["sfreq"], None
    if re.search(r"eve(\.\w+)?$", path.name, re.IGNORECASE):
        check_file(path)
        events, _ = through_mne(lambda: mne.read_events(path, verbose="warning"))
        onsets, names = (events[:, 0] - raw.first_samp) / sfreq, events[:, 2].astype(str).tolist()
        durations = np.zeros(len(onsets))
    else:
        table = read_table(path, _SECONDS + _SAMPLES)
        onsets, durations, names = _from_table(table, sfreq)
        extras = _speller_ids(table)
    if (late := onsets > raw.duration).any():
        raise InputError(
            f"{late.sum()} of {len(late)} events lie after the recording's end at "
            f"{raw.duration:g} s, the first at {onsets[late].min():g} s. The recording may be "
            "truncated, or the times not in seconds."
        )
    return onsets, durations, names, extras


def _speller_ids(table: Table) -> list[dict[str, str]] | None:
    if not all(map(table.find, SPELLER_COLUMNS)):
        return None
    ids = pd.DataFrame({name: table.text(table.need(name)) for name in SPELLER_COLUMNS})
    return [
        {name: id_key(cell) for name, cell in row.items() if cell not in ("", "n/a")}
        for row in ids.to_dict("records")
    ]


def _from_table(table: Table, sfreq: float) -> tuple[NDArray, NDArray, list[str]]:
    when = table.need(*_SECONDS, *_SAMPLES)
    if when == table.find(*_SECONDS):
        unit = _unit(when)
    else:
        unit = 1 / sfreq if _unit(when) == 1 else _unit(when)
    # EEGLAB counts its latencies from 1.
    first = when == table.find("latency") and unit == 1 / sfreq and _unit(when) == 1
    onsets = unit * (table.numbers(when, required=True) - first)
    durations = np.zeros(len(onsets))
    if length := table.find("duration", "duration_ms"):
        scale = unit if _unit(length) == 1 else _unit(length)
        durations = scale * np.nan_to_num(table.numbers(length)).clip(min=0)
    table.need(*_NAMES)
    names = np.full(len(onsets), "", dtype=object)
    for column in filter(None, map(table.find, _NAMES)):
        text = table.text(column).to_numpy(object)
        names = np.where((names == "") & (text != "n/a"), text, names)
    return onsets, durations, np.where(names == "", "n/a", names).tolist()


def _unit(column: str) -> float:
    return 1e-3 if re.search(r"(\b|_)(ms|msec|milliseconds)\b", column, re.IGNORECASE) else 1.0
