"""How the commands turn recordings into trials for a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bcimtl.data.channels import channel_key
from bcimtl.data.events import as_event_map, event_names, match_events
from bcimtl.data.io.formats.options import FileOptions
from bcimtl.data.io.reading import read_recording
from bcimtl.data.names import id_text
from bcimtl.data.preprocessing.epoching import Epoching
from bcimtl.data.preprocessing.loader import RecordingLoader, Treatment
from bcimtl.data.preprocessing.targets import event_columns, trial_events
from bcimtl.data.recording import Contents, Recording, StoredEpochs
from bcimtl.data.trials import Trials
from bcimtl.decoding.learned import LearnedRecording, recordings_in, trial_digest
from bcimtl.errors import InputError, listing, within
from bcimtl.storage import stored

NO_LABEL = "(no label)"
"""The class of trials whose class is not known."""
_NO_NUMBER = "n/a"


@stored("decoder/read-settings", optional="target")
@dataclass(frozen=True)
class ReadSettings:
    """The settings under which a model's own recordings were read, for reading further ones."""

    events: dict[str, str] = field(default_factory=dict)  # event -> class
    epoching: dict[str, Any] = field(default_factory=dict)  # as for `Epoching`
    options: dict[str, Any] = field(default_factory=dict)  # as for `FileOptions`
    seen: frozenset[str] = frozenset()  # digests of learned trials, at least each recording's first
    by_subject: tuple[str, ...] = ()  # settings that only a subject table can give
    learned: tuple[LearnedRecording, ...] = ()
    target: str | None = None  # the column of the events or metadata that holds the numbers

    @classmethod
    def of_study(cls, content: Mapping[str, Any]) -> "ReadSettings":
        """From the tables of a checked study file.

        A lone recording does not tell which of several data sets it is like, so only the settings
        on which they agree are kept.
        """
        tables = _lower_keys(content)
        listed = tables["data"] if isinstance(tables["data"], list) else [tables["data"]]
        sources = [_lower_keys(each) for each in listed]
        names = FileOptions.model_fields
        options = _undisputed([{name: each.get(name) for name in names} for each in sources])
        # With event maps, a lone file does not tell what its events mean either.
        maps = (
            []
            if tables.get("event_maps")
            else [as_event_map(each.get("events", {})) for each in sources]
        )
        events = _undisputed([{e: id_text(c) for e, c in each.items()} for each in maps])
        epochs = _lower_keys(tables.get("epochs", {}))
        described = [tables.get("subjects", {}), *(s.get("subject_table", {}) for s in sources)]
        roles = {role for table in described for role in _lower_keys(table)}
        by_subject = tuple(name for name in ("mirror", "delay") if name in roles)
        target = _undisputed([{"target": each.get("target")} for each in sources]).get("target")
        target = None if target is None else id_text(target)
        return cls(events, epochs, options, by_subject=by_subject, target=target)

    def read(
        self,
        path: Path,
        span: tuple[float, float],
        events: Mapping[str, str],
        label: str | None,
        graded: bool = False,
    ) -> Trials:
        """A file's trials: at its `events`, or back to back if it holds one class, `label`.

        `span` is the times (s) that the model needs of a trial. For a `graded` model the labels are
        numbers: those that are given, or else those of the `target` column, or else NaN.
        """
        with within(path):
            if self.by_subject:
                raise InputError(
                    f"The model's study sets {' and '.join(self.by_subject)} by subject. Add this "
                    "recording to a study file, and give that with --subject."
                )
            contents = read_recording(path, FileOptions(**self.options))
            target = None
            if graded:
                labels, target = self._numbers(contents, events, label)
            else:
                labels = self._labels(contents, events, label)
        settings = dict(self.epoching)
        if isinstance(contents.signal, StoredEpochs):
            settings = {k: v for k, v in settings.items() if k not in ("length", "crop")}
            stored = contents.signal
            end = stored.tmin + (stored.data.shape[2] - 1) / stored.info["sfreq"]
            if settings.get("tmax", end) > end:  # The Decoder says if these are too short for it.
                settings["tmax"] = end
        elif isinstance(labels, str):
            settings = {k: v for k, v in settings.items() if k not in ("tmin", "tmax")}
            settings.setdefault("length", span[1] - span[0])
        elif "tmax" not in settings:
            settings.pop("length", None)
            settings |= dict(zip(("tmin", "tmax"), span, strict=True))
        if wanted := Epoching(**settings).channels:  # The Decoder fills in the missing ones.
            present = set(map(channel_key, contents.signal.info["ch_names"]))
            settings["channels"] = [n for n in wanted if channel_key(n) in present] or None
        recording = Recording(lambda: contents, str(path), labels, run=path.name)
        trials = RecordingLoader([recording], Epoching(**settings))(
            Treatment(graded=graded, target=target)
        )
        if self.target and not target and trials.table["label"].isna().all():
            note = f"{path} has no column {self.target!r}, so its trials have no numbers."
            trials = replace(trials, notes=(*trials.notes, note))
        is_cut = isinstance(labels, str) and not isinstance(contents.signal, StoredEpochs)
        return replace(trials, tmin=span[0]) if is_cut else trials

    def after(self, part: Trials, every_trial: bool = False) -> "ReadSettings":
        """The settings of a model that has learned from these trials too.

        A digest of `every_trial` also tells a cropped copy, but is too much to keep for a cohort.
        """
        found = list(recordings_in(part))
        trials = part.data if every_trial else [part.data[rows[0]] for _, rows, _ in found]
        seen = self.seen.union(map(trial_digest, trials))
        learned = (*self.learned, *(own for _, _, own in found if own))
        return replace(self, seen=seen, learned=learned)

    def repeats(self, part: Trials) -> list[str]:
        """The names of the recordings in which the model has learned from any of these trials."""
        duration = part.data.shape[2] / part.sfreq
        return [
            name
            for name, rows, own in recordings_in(part)
            if (own and any(each.shares_trials(own, duration) for each in self.learned))
            or any(trial_digest(part.data[row]) in self.seen for row in rows)
        ]

    def _numbers(
        self, contents: Contents, events: Mapping[str, str], label: str | None
    ) -> tuple[Mapping[str, str] | str, str | None]:
        """The labels of a graded recording, and the column that replaces them if it is there."""
        is_stated = label is not None or any(name != NO_LABEL for name in events.values())
        columns = None if is_stated or not self.target else event_columns(contents)
        target = self.target if columns and columns.find(self.target or "") else None
        if target and not (events or self.events):
            is_cut = isinstance(contents.signal, StoredEpochs)
            return target if is_cut else trial_events(contents, target), target
        if isinstance(contents.signal, StoredEpochs) and not (is_stated or events or self.events):
            own = [] if self.target else contents.signal.events or []  # An array's y may be these.
            return {each: each for each in own} or _NO_NUMBER, None
        labels = self._labels(contents, events, label)
        if isinstance(labels, str):
            return _NO_NUMBER if labels == NO_LABEL else labels, target
        are_names = self.target and not events
        return {
            e: _NO_NUMBER if are_names or n == NO_LABEL else n for e, n in labels.items()
        }, target

    def _labels(
        self, contents: Contents, events: Mapping[str, str], label: str | None
    ) -> Mapping[str, str] | str:
        signal = contents.signal
        if label is not None:
            return label
        if "length" in self.epoching and not events:
            return NO_LABEL
        events = events or self.events
        if not isinstance(signal, StoredEpochs):
            present = set(event_names(signal.annotations, events))
        elif not (present := set(() if signal.events is None else signal.events)):
            return NO_LABEL
        # A calibration need not have every class.
        if found := {event: events[event] for event in match_events(present, events).values()}:
            return found
        raise InputError(
            f"None of the events {listing(events)} is there; it has "
            f"{listing(sorted(present)) or 'none'}. Name them with --event EVENT=CLASS, or give "
            "the whole recording one class with --label."
        )


def labels_of(tables: Sequence[pd.DataFrame]) -> list[Any]:
    """The class of each trial of these trial tables, or None where it is not known."""
    return [None if label == NO_LABEL else label for table in tables for label in table["label"]]


def describe_trials(part: Trials) -> pd.DataFrame:
    """Each trial's `session`, `recording`, number in it (`trial`), `onset` (s) and `label`."""
    table = part.table
    middle = part.tmin + (part.data.shape[2] - 1) / part.sfreq / 2
    return table[["session", "recording"]].assign(
        trial=table.groupby("recording").cumcount() + 1,
        onset=((table["start"] + table["stop"]) / 2 - middle).round(4) + 0,  # not -0.0
        label=table["label"].replace(NO_LABEL, ""),
    )


def _undisputed(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The entries that are set, and that no two tables give different values."""
    merged = {name: value for table in tables for name, value in table.items()}
    return {
        name: value
        for name, value in merged.items()
        if value is not None and all(table.get(name, value) == value for table in tables)
    }


def _lower_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    return {name.strip().lower(): value for name, value in table.items()}
