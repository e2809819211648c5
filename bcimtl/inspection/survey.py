"""What the recordings in a file or folder hold, and what is wrong with them."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data.channels import eeg_channels, tidy
from bcimtl.data.duplicates import Copies, Fingerprint
from bcimtl.data.events import is_bad, is_pause
from bcimtl.data.io import bids
from bcimtl.data.io.event_files import number_columns
from bcimtl.data.io.formats.options import FileOptions, NotARecording, UnknownRate
from bcimtl.data.io.reading import is_recording, read_recording
from bcimtl.data.limits import MAX_FILES
from bcimtl.data.names import natural
from bcimtl.data.preprocessing import quality
from bcimtl.data.preprocessing.targets import event_columns
from bcimtl.data.recording import Contents, StoredEpochs, samples_of
from bcimtl.data.stimuli import stimulus_labels
from bcimtl.data.trials import DETAILS
from bcimtl.errors import InputError, listing

_STAND_IN_RATE = 250.0  # Hz; only to look at a file that states none
_CLIPPED = 0.001  # the share of a channel's samples
_FAR_OFF = 30  # times the typical channel's amplitude
_NOT_RAW_IN_BIDS = ("derivatives", "sourcedata", "code", "stimuli", "phenotype")
_OUTPUTS = ("predictions.csv", "results.csv", "tables")  # of a study among its data
_COUNTER = re.compile(
    r"(trial|run|block|session|subject)[-_ ]?(n|no|nr|num|number|id|index)?", re.I
)
_PROSE = ("readme", "license", "licence", "changes", "notes", "sha256sums")


@dataclass(frozen=True)
class FileSummary:
    """One recording."""

    path: Path
    channels: list[str]  # EEG, in their usual spelling
    other_channels: list[str]
    sfreq: float | None  # Hz, if the file tells
    n_samples: int  # of the recording, or of one epoch
    n_epochs: int | None  # None for a continuous recording
    amplitude: float  # µV: the typical SD within a second, in the unit that a study assumes
    reference: str  # if the samples show it
    events: pd.DataFrame  # `name` and `onset` (s)
    notes: list[str]  # what reading the file changes
    problems: list[str]
    runs: list[str] = field(default_factory=list)  # if the file itself divides its trials
    is_speller: bool = False  # whether its events are flashes of known stimuli
    # The columns that could be a regression's target, each with the events that have a number.
    numbers: dict[str, list[str]] = field(default_factory=dict)

    @property
    def event_counts(self) -> dict[str, int]:
        """How often each event occurs."""
        counts = Counter(self.events["name"])
        return {name: counts[name] for name in sorted(counts, key=natural)}


@dataclass(frozen=True)
class Survey:
    """Everything under `root` that is named like a recording."""

    root: Path
    recordings: list[FileSummary] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)  # with the cause
    other_files: list[Path] = field(default_factory=list)  # readable, but no recordings
    stimulus_tables: dict[Path, list[str]] = field(default_factory=dict)  # with their classes

    @property
    def targets(self) -> list[str]:
        """The classes that have a code or a flicker rate in the first such table."""
        return next(iter(self.stimulus_tables.values()), [])


def survey_of(path: str | os.PathLike[str], **options: Any) -> Survey:
    """The survey of a recording, or of all those under a folder, read with these options."""
    path, reading = Path(path), FileOptions(**options)
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    is_single = not path.is_dir() or is_recording(path)
    files = [path] if is_single else list(islice(_walk(path), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"{path} holds more than {MAX_FILES:,} recordings, which is the limit.")
    survey, copies = Survey(path.parent if is_single else path), Copies()
    for file in [] if is_single else sorted({*path.glob("*.*"), *path.glob("*/*.*")}, key=_depth):
        if not file.name.startswith((".", "~$")) and (labels := stimulus_labels(file)):
            survey.stimulus_tables[file] = labels
    for file in files:
        if file in survey.stimulus_tables:
            survey.other_files.append(file)
            continue
        try:
            summary, fingerprint = _summarise(file, reading)
        except InputError as error:
            if isinstance(error, NotARecording) and not is_single:
                survey.other_files.append(file)
            else:
                survey.unreadable[file] = " ".join(error.problems)
            continue
        if original := copies.original_of(file.relative_to(survey.root).as_posix(), fingerprint):
            summary.problems.append(f"Duplicate: it holds the same samples as {original}.")
        survey.recordings.append(summary)
    if not survey.recordings and not survey.unreadable:
        raise InputError(f"There is no recording under {path}.")
    _compare_events(survey.recordings)
    return survey


def _depth(path: Path) -> tuple[int, str]:
    return len(path.parts), path.as_posix()


def _walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    try:
        entries = sorted(folder.iterdir(), key=lambda entry: natural(entry.name))
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None
    above |= {folder.resolve()}  # A link may lead back up.
    for entry in entries:
        if entry.name in _OUTPUTS and (folder / ".bcimtl").is_dir():
            continue
        if is_recording(entry) and entry.stem.lower() not in _PROSE:
            yield entry
        elif entry.is_dir() and not entry.name.startswith(".") and entry.resolve() not in above:
            is_raw = not (entry.name in _NOT_RAW_IN_BIDS and bids.is_root(folder))
            yield from _walk(entry, above) if is_raw else ()


def _summarise(path: Path, options: FileOptions) -> tuple[FileSummary, Fingerprint | None]:
    problems: list[str] = []
    try:
        contents = read_recording(path, options)
        sfreq = contents.signal.info["sfreq"]
    except UnknownRate:
        contents = read_recording(path, options.model_copy(update={"sfreq": _STAND_IN_RATE}))
        sfreq = None
        problems.append("The file does not tell its sampling rate; a study must set sfreq.")
    signal = contents.signal
    info, samples, eeg = signal.info, samples_of(signal), eeg_channels(signal.info)
    names = [tidy(info["ch_names"][index]) for index in eeg]
    amplitude = quality.amplitude(samples, eeg, info["sfreq"]) if eeg else 0.0
    reference = quality.evident_reference(quality.spot_samples(samples)[eeg], names) if eeg else ""
    problems += _channel_problems(samples, eeg, names, reference)
    if isinstance(signal, StoredEpochs):
        problems += _flat_epochs(signal.data, eeg, names)
    problems += [f"Marked bad: {listing(map(tidy, info['bads']))}."] if info["bads"] else []
    if (factor := contents.unit_factor) != 1:
        problems.append(f"Amplitudes were implausible for EEG, and were multiplied by {factor:g}.")
    events = _events(contents)
    if events.empty:
        problems.append("No events: the class can only come from the file's name.")
    is_epoched = isinstance(signal, StoredEpochs)
    summary = FileSummary(
        path,
        names,
        [name for index, name in enumerate(info["ch_names"]) if index not in eeg],
        sfreq,
        signal.data.shape[2] if is_epoched else samples.shape[1],
        len(signal.data) if is_epoched else None,
        1e6 * amplitude,
        reference,
        events,
        [note for note in contents.notes if note not in problems],
        problems,
        _details(contents, "run"),
        bool(_details(contents, "stimulus")),
        _numbers(contents),
    )
    return summary, Fingerprint.of(samples, info)


def _events(contents: Contents) -> pd.DataFrame:
    signal = contents.signal
    if isinstance(signal, StoredEpochs):
        names = list(signal.events or ())
        return pd.DataFrame({"name": names, "onset": signal.onsets[: len(names)]})
    annotated = zip(signal.annotations.description, signal.annotations.onset, strict=True)
    rows = [
        (str(name), onset - signal.first_time)
        for name, onset in annotated
        if not (is_pause(name) or is_bad(name) or name.startswith("[Total time]"))
    ]
    return pd.DataFrame(rows, columns=["name", "onset"])


def _numbers(contents: Contents) -> dict[str, list[str]]:
    signal, table = contents.signal, event_columns(contents)
    if table is None or not (contents.event_table or isinstance(signal, StoredEpochs)):
        return {}
    if isinstance(signal, StoredEpochs):
        names = np.array(signal.events)
    else:
        names = np.array(list(map(str, signal.annotations.description)))
    found = {}
    for column in number_columns(table):
        known = ~table.is_missing(column).to_numpy()
        # A count of trials, runs or sessions is no target, and nor is a constant.
        if not _COUNTER.fullmatch(column) and table.text(column)[known].nunique() > 1:
            found[column] = sorted(set(names[known].tolist()))
    return found


def _details(contents: Contents, name: str) -> list[str]:
    """The values that a file gives its trials for a detail such as `run`."""
    signal = contents.signal
    if isinstance(signal, StoredEpochs):
        return sorted(set(signal.details.get(DETAILS[name], ())))
    return sorted({str(each[name]) for each in signal.annotations.extras if name in each})


def _channel_problems(
    samples: NDArray, eeg: list[int], names: list[str], reference: str
) -> list[str]:
    if not eeg:
        return ["No channel is EEG."]
    flat = quality.flat_channels(samples)[eeg]
    spreads = np.array([quality.amplitude(samples, [index], 256) for index in eeg])
    typical = np.median(spreads)
    faults = {
        "Flat": flat & (np.array(names) != reference),
        "Clipped": ~flat & np.array([quality.clipped_share(samples[i]) > _CLIPPED for i in eeg]),
        "Not finite throughout": ~flat & np.array([not np.isfinite(samples[i]).all() for i in eeg]),
        "Implausible amplitude, beside the other channels": ~flat
        & ((spreads > _FAR_OFF * typical) | (spreads < typical / _FAR_OFF)),
    }
    return [
        f"{fault}: {listing(np.array(names)[which])}."
        for fault, which in faults.items()
        if which.any()
    ]


def _flat_epochs(epochs: NDArray, eeg: list[int], names: list[str]) -> list[str]:
    flat = (np.ptp(epochs, axis=2) == 0)[:, eeg]
    flat &= ~flat.all(axis=0)  # A channel that is always flat is reported as such.
    if not flat.any():
        return []
    which = listing(np.array(names)[flat.any(axis=0)])
    return [f"Flat in {flat.any(axis=1).sum()} of {len(flat)} epochs: {which}."]


def _compare_events(recordings: list[FileSummary]) -> None:
    """Name the events that a recording lacks although most have them."""
    counts = Counter(name for each in recordings for name in each.event_counts)
    usual = [name for name, count in counts.items() if count > max(len(recordings) / 2, 1)]
    for each in recordings:
        lacking = [name for name in usual if name not in each.event_counts]
        if lacking and not each.events.empty:
            each.problems.append(f"Missing events that most files have: {listing(lacking)}.")
