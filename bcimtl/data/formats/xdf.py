"""XDF, in which Lab Streaming Layer stores an EEG stream beside streams of markers."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from bcimtl.data.formats.building import build_raw, find_pauses
from bcimtl.data.formats.native import through_mne
from bcimtl.data.formats.options import FileOptions
from bcimtl.data.limits import check_file
from bcimtl.data.names import folded
from bcimtl.data.recording import Contents
from bcimtl.errors import InputError, import_extra, listing

_VOLTS = {"v": 1.0, "volts": 1.0, "mv": 1e-3, "millivolts": 1e-3}  # else µV, as XDF recommends


def read_xdf(path: Path, options: FileOptions) -> Contents:
    """The EEG stream, with each marker on the sample nearest to its timestamp."""
    check_file(path)
    pyxdf = import_extra("pyxdf", "xdf")
    logging.getLogger("pyxdf").setLevel(logging.CRITICAL)  # it prints the tracebacks it survives
    (streams, _), _ = through_mne(lambda: pyxdf.load_xdf(str(path)))
    eeg = _eeg_stream(streams, options.stream)
    if "footer" not in eeg or len(eeg["time_stamps"]) < 2:
        raise InputError("The file is truncated: its EEG stream has no end.")
    times, sfreq = eeg["time_stamps"], float(_field(eeg["info"], "nominal_srate"))
    described = _field(_field(eeg["info"], "desc", {}), "channels", {}).get("channel", [])
    if len(described) != eeg["time_series"].shape[1]:
        described = [{}] * eeg["time_series"].shape[1]
    names = [_field(each, "label", f"ch{n}") for n, each in enumerate(described, start=1)]
    types = [
        "eeg" if folded(_field(each, "type", "eeg")) == "eeg" else "misc" for each in described
    ]
    scales = np.array([_VOLTS.get(folded(_field(each, "unit")), 1e-6) for each in described])

    markers = [
        (time, f"{value:g}" if isinstance(value, np.number) else str(value))
        for stream in streams
        if _holds_markers(stream)
        for time, (value, *_) in zip(stream["time_stamps"], stream["time_series"], strict=True)
    ]
    stamps = np.array([time for time, _ in markers])
    nearest = np.round(np.interp(stamps, times, np.arange(len(times)))).astype(int)
    recorded = np.abs(times[nearest] - stamps) <= 1 / sfreq
    events = (
        nearest[recorded],
        [name for (_, name), ok in zip(markers, recorded, strict=True) if ok],
    )
    samples = scales[:, None] * eeg["time_series"].T
    raw = build_raw(samples, options.named(names), sfreq, events, find_pauses(times), types)
    note = f"{path.name}: {np.sum(~recorded)} markers fall where no EEG was recorded."
    return Contents(raw, () if recorded.all() else (note,))


def _eeg_stream(streams: list[dict[str, Any]], name: str | None) -> dict[str, Any]:
    signals = [stream for stream in streams if not _holds_markers(stream)]
    key, wanted = ("name", name) if name else ("type", "eeg")
    chosen = [stream for stream in signals if folded(_field(stream["info"], key)) == folded(wanted)]
    if len(chosen := chosen or ([] if name else signals)) != 1:
        names = listing(_field(stream["info"], "name") for stream in signals)
        raise InputError(
            f"Set stream to the one that holds the EEG: {names}."
            if signals
            else "The file is truncated, or has no stream of samples."
        )
    return chosen[0]


def _holds_markers(stream: dict[str, Any]) -> bool:
    info = stream["info"]
    return _field(info, "channel_format") == "string" or not float(_field(info, "nominal_srate", 0))


def _field(element: dict[str, Any], name: str, default: Any = "") -> Any:
    """The first child of this name, in pyxdf's nesting of lists."""
    return (element.get(name) or [None])[0] or default
