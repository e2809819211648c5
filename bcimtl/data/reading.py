"""Reading one recording in any format, with its events, pauses and units put right."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import mne
import numpy as np
from numpy.typing import NDArray

from bcimtl.data import bids, quality
from bcimtl.data.channels import eeg_channels
from bcimtl.data.event_files import find_event_file, is_event_file, read_event_file
from bcimtl.data.events import event_key, is_bad, is_pause
from bcimtl.data.formats.arrays import LABELS_ENDING, read_arrays
from bcimtl.data.formats.building import PAUSE
from bcimtl.data.formats.native import read_native
from bcimtl.data.formats.options import FileOptions
from bcimtl.data.formats.text import read_text
from bcimtl.data.formats.xdf import read_xdf
from bcimtl.data.recording import Contents, StoredEpochs, samples_of
from bcimtl.errors import InputError, within

_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), read_text),
    **dict.fromkeys((".npz", ".npy", ".mat"), read_arrays),
    **dict.fromkeys((".xdf", ".xdfz"), read_xdf),
}
_NATIVE = (".edf", ".bdf", ".gdf", ".vhdr", ".set", ".fif", ".fif.gz", ".cnt", ".mff")
_COMPANIONS = (LABELS_ENDING, "_channels.tsv", "_electrodes.tsv", "_scans.tsv", "_sessions.tsv")
_TRIGGER = re.compile(r"(marker|trigger|trig|event|stim|status)s?\s*\d*", re.IGNORECASE)
_TRIGGER_BITS = 0xFFFF  # above them, BioSemi keeps the amplifier's status


def is_recording(path: Path) -> bool:
    """Whether a file is named like a recording, and not like one's companion."""
    name = path.name.lower()
    if name.startswith(".") or name.endswith(_COMPANIONS) or is_event_file(path):
        return False
    if name.endswith(".dat") and path.with_suffix(".vhdr").exists():
        return False
    return name.endswith((*_READERS, *_NATIVE))


def read_recording(path: Path, options: FileOptions | None = None) -> Contents:
    """A recording in volts, with every event and pause as an annotation."""
    if path.is_dir() and not is_recording(path):
        raise InputError("This is a folder. Name the recordings in it.")
    read = _READERS.get(path.suffix.lower())
    signal, remarks = read(path, options or FileOptions()) if read else read_native(path)
    notes = list(remarks)
    if table := bids.find_sidecar(path.absolute(), "channels"):
        bids.apply_channel_table(table, signal.info)
    if not isinstance(signal, StoredEpochs):
        _gather_events(signal, path)
    samples, sfreq = samples_of(signal), signal.info["sfreq"]
    if not (eeg := eeg_channels(signal.info)):
        return Contents(signal, tuple(notes))
    factor = quality.unit_factor(quality.amplitude(samples, eeg, sfreq))
    if factor != 1:
        notes.append(f"Amplitudes were implausible for EEG, and were multiplied by {factor:g}.")
        if isinstance(signal, StoredEpochs):
            signal = replace(signal, data=factor * signal.data)
        else:
            samples *= factor
    if not isinstance(signal, StoredEpochs):
        still = quality.still_stretches(samples, eeg, sfreq) / sfreq
        if len(still) and np.diff(still).sum() < signal.duration:
            _annotate(signal, still[:, 0], still[:, 1] - still[:, 0], [PAUSE] * len(still))
            notes.append("Stretches in which every channel stands still were taken for pauses.")
    return Contents(signal, tuple(notes))


def _gather_events(raw: mne.io.BaseRaw, path: Path) -> None:
    """An events file replaces the recording's own events; else triggers join its annotations."""
    if beside := find_event_file(path) or bids.find_sidecar(path.absolute(), "events"):
        with within(beside.name):
            events = read_event_file(beside, raw)
        own = raw.annotations.description
        raw.annotations.delete([not (is_bad(name) or is_pause(name)) for name in own])
        _annotate(raw, *events)
        return
    annotated = set(map(event_key, raw.annotations.description))
    for codes in _trigger_channels(raw):
        # Some amplifiers idle at a value other than zero, which is no event.
        values, counts = np.unique(codes, return_counts=True)
        idle = values[counts.argmax()] if values[0] else 0
        starts = np.flatnonzero(np.diff(codes, prepend=idle))
        starts = starts[(codes[starts] != idle) | (2 * counts.max() < len(codes)) & (idle != 0)]
        starts = starts[[str(code) not in annotated for code in codes[starts]]]
        names = codes[starts].astype(str).tolist()
        _annotate(raw, starts / raw.info["sfreq"], np.zeros(len(starts)), names)
        annotated.update(names)


def _trigger_channels(raw: mne.io.BaseRaw) -> Iterator[NDArray[np.int64]]:
    """The codes (n_samples,) of each stimulus channel, also of one that is typed as EEG."""
    kinds = raw.get_channel_types()
    for name, kind, trace in zip(raw.ch_names, kinds, samples_of(raw), strict=True):
        if kind == "stim" or _TRIGGER.fullmatch(name):
            values = np.nan_to_num(trace)
            in_volts = kind != "stim" and np.abs(values).max() < 0.5  # its codes were taken for µV
            yield np.round(values * (1e6 if in_volts else 1)).astype(np.int64) & _TRIGGER_BITS


def _annotate(
    raw: mne.io.BaseRaw,
    onsets: NDArray,
    durations: NDArray,
    names: list[str],
    extras: list[dict[str, str]] | None = None,
) -> None:
    """Add annotations whose onsets count from the first sample."""
    if names:
        raw.annotations.append(onsets + raw.first_time, durations, names, extras=extras)
