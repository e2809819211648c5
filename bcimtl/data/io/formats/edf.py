"""EDF and BDF files, with what MNE's reader leaves out: gaps, open ends and exact trigger codes."""

import re
import warnings
from pathlib import Path

import mne
import numpy as np
from numpy.typing import NDArray

from bcimtl.data.events import is_bad
from bcimtl.data.io.formats.building import mark_gaps
from bcimtl.data.io.gaps import find_gaps, nearest_samples
from bcimtl.data.io.triggers import is_trigger_name
from bcimtl.data.limits import check_dimensions
from bcimtl.errors import InputError

# Fields of the header (Kemp and Olivan 2003).
_VARIANT = slice(192, 197)
_N_RECORDS = slice(236, 244)
_RECORD_START = re.compile(rb"[+-]\d+\.?\d*(?=[\x14\x15])")
_WIDEST_CODES = 2**17  # a BDF trigger channel with a wider physical range has the EEG's scaling


def read_edf(path: Path) -> tuple[mne.io.BaseRaw, int]:
    """The loaded recording, and how many of its annotations fall where nothing was recorded."""
    with open(path, "rb") as file:
        header = file.read(256)
    is_discontinuous = header[_VARIANT] in (b"EDF+D", b"BDF+D")
    with warnings.catch_warnings():
        if header[_N_RECORDS].strip() == b"-1":  # the recorder never wrote the final count
            warnings.filterwarnings("ignore", "Number of records from the header")
        if is_discontinuous:
            warnings.filterwarnings("ignore", "(Omitted|Limited) .* annotation")
        # `read_raw` would import the reader of every format.
        read = mne.io.read_raw_bdf if path.suffix.lower() == ".bdf" else mne.io.read_raw_edf
        raw = read(path, verbose="warning")
    check_dimensions(raw.info["nchan"], raw.n_times)
    with np.errstate(all="ignore"):
        raw.load_data(verbose="warning")
    _restore_triggers(raw, path)
    return raw, _place_records(raw, path) if is_discontinuous else 0


def _signal_bytes(raw: mne.io.BaseRaw, path: Path, signal: int) -> NDArray[np.uint8]:
    """The bytes (n_records, n_bytes) of one signal, by its number in the file."""
    layout = raw._raw_extras[0]
    edges = layout["dtype_byte"] * np.cumsum([0, *layout["n_samps"]])
    shape = int(layout["n_records"]), int(edges[-1])
    records = np.memmap(path, np.uint8, "r", layout["data_offset"], shape)
    return np.array(records[:, edges[signal] : edges[signal + 1]])


def _restore_triggers(raw: mne.io.BaseRaw, path: Path) -> None:
    """Read the trigger channels again, as they were stored.

    MNE cuts codes to 17 bits, rounds 0.9999 down to 0, and smooths a marker channel that has a
    lower rate than the EEG.
    """
    layout = raw._raw_extras[0]
    width = layout["dtype_byte"]
    for row, (name, kind) in enumerate(zip(raw.ch_names, raw.get_channel_types(), strict=True)):
        if kind != "stim" and not is_trigger_name(name):
            continue
        stored = _signal_bytes(raw, path, layout["sel"][row]).reshape(-1, width)
        # The samples are little-endian two's complement, and the shift keeps their sign.
        digital = np.pad(stored, [(0, 0), (4 - width, 0)]).view("<i4")[:, 0] >> 8 * (4 - width)
        low, high = layout["physical_min"][row], layout["physical_max"][row]
        scale = (high - low) / max(layout["digital_max"][row] - layout["digital_min"][row], 1)
        codes = low + scale * (digital - layout["digital_min"][row])
        if kind == "stim" and width == 3:
            if high - low > _WIDEST_CODES or np.abs(codes - np.round(codes)).max() > 0.01:
                codes = digital
            if name.lower() == "status":
                codes = np.round(codes).astype(int) % 2**17  # 16 trigger bits and the restart bit
        unit = 1 if kind == "stim" else layout["units"][row]
        raw._data[row] = unit * codes[np.arange(raw.n_times) * len(codes) // raw.n_times]


def _place_records(raw: mne.io.BaseRaw, path: Path) -> int:
    """Mark the gaps between records, which MNE joins, and move the annotations with the samples.

    Returns the number of annotations that lay in a gap.
    """
    sfreq, lists = raw.info["sfreq"], raw._raw_extras[0]["tal_idx"]
    if not len(lists):
        return 0
    # The first annotation of each record says when the record starts.
    found = [_RECORD_START.match(each.tobytes()) for each in _signal_bytes(raw, path, lists[0])]
    starts = np.array([float(match[0]) for match in found if match])
    if len(starts) < len(found):
        raise InputError(f"Record {found.index(None) + 1} does not say when it starts.")
    times = np.add.outer(starts - starts[0], np.arange(raw.n_times // len(starts)) / sfreq).ravel()
    timing = find_gaps(times)
    if not len(timing.pauses):
        return 0
    own = mne.read_annotations(path)
    nearest, recorded = nearest_samples(own.onset, times, sfreq)
    first, stop = np.searchsorted(times, np.array([own.onset, own.onset + own.duration]))
    # A bad stretch that starts in a gap may reach the samples after it.
    kept = recorded | ((stop > first) & np.array(list(map(is_bad, own.description)), dtype=bool))
    first = np.where(recorded, nearest, first)
    lengths = np.where(own.duration > 0, np.maximum(stop - first, 0), 0)
    placed = mne.Annotations(first[kept] / sfreq, lengths[kept] / sfreq, own.description[kept])
    raw.set_annotations(placed, verbose="error")
    mark_gaps(raw, timing)
    return int(np.sum(~kept))
