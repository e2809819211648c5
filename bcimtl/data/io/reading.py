"""Reading one recording in any format, and finding the files that belong to it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np
from numpy.typing import NDArray

from bcimtl.data.channels import eeg_channels
from bcimtl.data.events import event_key, is_bad, is_pause
from bcimtl.data.io import bids
from bcimtl.data.io.event_files import find_event_file, is_event_file, read_event_file
from bcimtl.data.io.formats.arrays import LABELS_ENDING, read_arrays
from bcimtl.data.io.formats.building import PAUSE, mark_gaps
from bcimtl.data.io.formats.native import read_native
from bcimtl.data.io.formats.options import FileOptions
from bcimtl.data.io.formats.text import read_text
from bcimtl.data.io.formats.xdf import read_xdf
from bcimtl.data.io.gaps import find_gaps, is_counter_name
from bcimtl.data.io.triggers import read_triggers, unscaled
from bcimtl.data.preprocessing import quality
from bcimtl.data.recording import Contents, StoredEpochs, samples_of
from bcimtl.errors import InputError, within

_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), read_text),
    **dict.fromkeys((".npz", ".npy", ".mat"), read_arrays),
    **dict.fromkeys((".xdf", ".xdfz"), read_xdf),
}
_NATIVE = (".edf", ".bdf", ".gdf", ".vhdr", ".set", ".fif", ".fif.gz", ".cnt", ".mff")
_COMPANIONS = (
    *("_channels.tsv", "_electrodes.tsv", "_scans.tsv", "_sessions.tsv"),
    *("_intervalmarker.csv", LABELS_ENDING),
)
_INTERPOLATED = "INTERPOLATED"  # Emotiv sets this channel where it made up lost samples
_NUMERIC_BOUNDARY = "-99"  # EEGLAB's boundary event, in a set whose event types are numbers
# A renamed header may still name its old companions.
_OF_HEADER = {".vhdr": (".eeg", ".vmrk", ".dat", ".seg"), ".set": (".fdt", ".dat")}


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
    contents = read(path, options or FileOptions()) if read else read_native(path)
    signal, notes = contents.signal, list(contents.notes)
    if table := bids.find_sidecar(path.absolute(), "channels"):
        bids.apply_channel_table(table, signal.info)
    if not isinstance(signal, StoredEpochs):
        contents = _gather_events(signal, path)
        notes += contents.notes
    samples, sfreq = samples_of(signal), signal.info["sfreq"]
    if not (eeg := eeg_channels(signal.info)):
        return contents._replace(notes=tuple(notes))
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
    return contents._replace(signal=signal, notes=tuple(notes), unit_factor=factor)


def read_raw(raw: mne.io.BaseRaw) -> Contents:
    """A user's recording with its triggers as annotations too. Their object is left unchanged."""
    shared = np.asarray(samples_of(raw))
    ours = mne.io.RawArray(shared, raw.info, raw.first_samp, verbose="error")
    own = raw.annotations
    _annotate(ours, own.onset - raw.first_time, own.duration, list(own.description), own.extras)
    return _gather_events(ours, None)


def _gather_events(raw: mne.io.BaseRaw, path: Path | None) -> Contents:
    """An events file replaces the recording's own events; else triggers join its annotations.

    Returns the recording, with the events file and notes on it.
    """
    suffix, sfreq = path.suffix.lower() if path else "", raw.info["sfreq"]
    _name_numeric_boundaries(raw, is_eeglab=suffix == ".set")
    _mark_lost_samples(raw)
    triggers = read_triggers(raw, is_bdf=suffix == ".bdf")
    n_pauses = len(triggers.pauses)
    _annotate(raw, triggers.pauses / sfreq, np.zeros(n_pauses), [PAUSE] * n_pauses)
    if path and (beside := find_event_file(path) or bids.find_sidecar(path.absolute(), "events")):
        with within(beside.name):
            events = read_event_file(beside, raw)
        own = raw.annotations.description
        raw.annotations.delete([not (is_bad(name) or is_pause(name)) for name in own])
        _annotate(raw, events.onsets, events.durations, events.names, events.extras)
        _name_numeric_boundaries(raw, is_eeglab=suffix == ".set")
        notes = tuple(f"{beside.name}: {note}" for note in events.notes)
        return Contents(raw, notes, event_table=events.table, event_file=beside.name)
    _annotate(raw, triggers.samples / sfreq, np.zeros(len(triggers.names)), triggers.names)
    return Contents(raw)


def _mark_lost_samples(raw: mne.io.BaseRaw) -> None:
    """Annotate the gaps that the amplifier's own bookkeeping channels show."""
    sfreq = raw.info["sfreq"]
    for name, trace in zip(raw.ch_names, samples_of(raw), strict=True):
        if is_counter_name(name):
            mark_gaps(raw, find_gaps(counter=unscaled(trace)))
        elif name == _INTERPOLATED:
            edges = np.flatnonzero(np.diff(unscaled(trace) > 0, prepend=False, append=False))
            starts, stops = edges[::2], edges[1::2]
            _annotate(raw, starts / sfreq, (stops - starts) / sfreq, [PAUSE] * len(starts))


def _name_numeric_boundaries(raw: mne.io.BaseRaw, is_eeglab: bool) -> None:
    """Outside EEGLAB's own files, such a boundary is known by lying between two samples."""
    own = raw.annotations
    is_numeric = np.array([event_key(name) == _NUMERIC_BOUNDARY for name in own.description], bool)
    offsets = (own.onset[is_numeric] - raw.first_time) * raw.info["sfreq"] % 1
    if len(offsets) and (is_eeglab or np.mean(np.abs(offsets - 0.5) < 0.2) >= 0.5):
        own.rename(dict.fromkeys(set(own.description[is_numeric]), "boundary"), verbose="error")


def _annotate(
    raw: mne.io.BaseRaw,
    onsets: NDArray,
    durations: NDArray,
    names: list[str],
    extras: list[dict[str, Any]] | None = None,
) -> None:
    """Add annotations whose onsets count from the first sample."""
    if names:
        raw.annotations.append(onsets + raw.first_time, durations, names, extras=extras)


def files_behind(recording: Path) -> list[Path]:
    """The recording itself, its data, marker, label and events files, and its BIDS tables."""
    if recording.is_dir():
        return sorted(path for path in recording.rglob("*") if path.is_file())
    stem, suffix = Path(recording.name.lower().removesuffix(".gz")).stem, recording.suffix.lower()
    siblings = {path.name.lower(): path for path in recording.parent.iterdir()}
    # The parts of a large FIF file are named NAME_split-02.fif or NAME-1.fif.
    parts = stem.partition("_split-")[0] + "_split-"
    found = {
        path
        for name, path in siblings.items()
        if name.startswith((f"{stem}.", f"{stem}-", f"{stem}_labels.", parts))
        or (name.endswith(_OF_HEADER.get(suffix, ())) and Path(name).stem + suffix not in siblings)
    }
    tables = [bids.find_sidecar(recording.absolute(), each) for each in ("events", "channels")]
    found.update(filter(None, [recording, find_event_file(recording), *tables]))
    return sorted(path for path in found if path.is_file())
