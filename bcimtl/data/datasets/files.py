"""A cohort from the files that match a path pattern, or from a BIDS folder."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bcimtl.data.cohort import Cohort, Task, is_regression, select_subjects
from bcimtl.data.events import as_event_map
from bcimtl.data.io import bids
from bcimtl.data.io.formats.options import FileOptions
from bcimtl.data.io.path_patterns import FIELDS, Listed, fixed_root, match_pattern
from bcimtl.data.io.reading import read_recording
from bcimtl.data.names import find_id, folded, id_text, natural
from bcimtl.data.preprocessing.epoching import Epoching
from bcimtl.data.preprocessing.loader import RecordingLoader
from bcimtl.data.recording import Recording
from bcimtl.errors import InputError, listing, suggest

Files = dict[Path, dict[str, str]]
"""Each file with the values of its fields."""


def load_files(
    pattern: str | os.PathLike[str],
    epoching: Epoching,
    *,
    events: Mapping[Any, Any] | Sequence[Any] | None = None,
    labels: Mapping[Any, Any] | None = None,
    task: Task | None = None,
    target: str | None = None,
    subjects: Sequence[str | int] | None = None,
    files: Listed | None = None,
    **options: Any,
) -> Cohort:
    """The recordings that match a pattern such as `sub-{subject}/run-{run}.edf`.

    The pattern holds `{subject}` and may hold `{session}`, `{task}`, `{run}`, `{label}` and `*`.
    Classes come from events, which `events` maps to class names, or from `{label}`, which
    `labels` may select and rename. Files are taken in natural order (run 2 before run 10).
    `files` gives the fields of files that the pattern does not fit, or False to leave one out.
    With `task="regression"` the labels are numbers. `target` names a column of the events table
    or metadata that holds them instead; `events` then only lists those that start a trial.
    Other keywords are those of `FileOptions`.
    """
    pattern = Path(pattern).as_posix()
    if events and (labels or "{label}" in pattern):
        raise InputError(
            "Take the classes either from annotations, by setting events, or from the file name, "
            "by putting {label} in the pattern."
        )
    if labels and "{label}" not in pattern:
        raise InputError("labels renames the {label} of file names, but the pattern has none.")
    found, notes = match_pattern(pattern, files)
    root, reading = fixed_root(pattern), FileOptions(**options)
    graded = is_regression(task, target)
    cohort = _cohort(found, root, epoching, events, labels, subjects, reading, notes, graded)
    return cohort.for_regression(target) if graded else cohort


def load_bids(
    root: str | os.PathLike[str],
    epoching: Epoching,
    *,
    events: Mapping[Any, Any] | Sequence[Any] | None = None,
    labels: Mapping[Any, Any] | None = None,
    task: Task | None = None,
    target: str | None = None,
    subjects: Sequence[str | int] | None = None,
    tasks: Sequence[str] | None = None,
) -> Cohort:
    """The EEG of a BIDS folder, for the given `tasks` or all of them.

    `events` maps values of `trial_type` to class names. Instead, `labels` maps tasks to classes,
    for recordings that hold one class each. `task` and `target` are as for `load_files`.
    """
    if events and labels:
        raise InputError("Set either events, or labels to take each task as a class.")
    files, notes = _selected(bids.find_recordings(Path(root)), "task", tasks)
    if labels:
        for fields in files.values():
            fields["label"] = fields.pop("task", "")
    graded, reading = is_regression(task, target), FileOptions()
    cohort = _cohort(files, Path(root), epoching, events, labels, subjects, reading, notes, graded)
    return cohort.for_regression(target) if graded else cohort


def _cohort(
    files: Files,
    root: Path,
    epoching: Epoching,
    events: Any,
    labels: Mapping[Any, Any] | None,
    subjects: Sequence[str | int] | None,
    options: FileOptions,
    notes: list[str],
    graded: bool,
) -> Cohort:
    events = as_event_map(events)
    events = {id_text(event): id_text(name) for event, name in events.items()} if events else None
    labels = {id_text(label): id_text(name) for label, name in labels.items()} if labels else None
    everyone = {fields["subject"] for fields in files.values()}
    files, left_out = _selected(_spelt_alike(files), "label", list(labels or ()))
    by_subject = defaultdict(list)
    for path in sorted(files, key=lambda path: _order(path, files[path])):
        fields = files[path]
        classes: Mapping[str, str] | str | None = events
        if (label := fields.get("label")) is not None:
            classes = labels[find_id(label, labels) or label] if labels else label
        name = path.relative_to(root).as_posix()
        # Files that hold one class each make up a run together; any other file is one by itself.
        run = fields.get("run", "1" if label is not None else path.name)
        if graded and label is not None and "run" not in fields:
            run = name  # A model must not be tested on a file whose one number it has learned.
        read = partial(read_recording, path, options)
        session = fields.get("session", "1")
        recording = Recording(read, name, classes, run, session, fields, path=path)
        by_subject[fields["subject"]].append(recording)
    if lost := sorted(s for s in everyone if find_id(s, by_subject) is None):
        left_out.append(f"Subject {listing(lost)} has no other files, and is not in the study.")
    loaders = {
        subject: RecordingLoader(_with_distinct_runs(by_subject[subject]), epoching, on_disk=True)
        for subject in select_subjects(subjects, by_subject)
    }
    return Cohort(loaders, notes=[*notes, *left_out])


def _with_distinct_runs(recordings: list[Recording]) -> list[Recording]:
    """Files that are runs by themselves, under their paths if their names repeat."""
    runs = [(each.session, each.run) for each in recordings]
    return [
        replace(each, run=each.name)
        if runs.count(run) > 1 and each.fields.keys().isdisjoint({"run", "label"})
        else each
        for each, run in zip(recordings, runs, strict=True)
    ]


def _spelt_alike(files: Files) -> Files:
    """`Anna` and `anna` are one subject, as on the disks of most labs; so are other fields."""
    first: dict[tuple[str, str], str] = {}
    return {
        path: {name: first.setdefault((name, folded(v)), v) for name, v in files[path].items()}
        for path in sorted(files)
    }


def _selected(files: Files, field: str, wanted: Sequence[str] | None) -> tuple[Files, list[str]]:
    """The files whose field has a wanted value, and a note on the others."""
    if not wanted:
        return files, []
    found = sorted({fields.get(field, "") for fields in files.values()})
    chosen = [find_id(value, found) for value in wanted]
    for value, match in zip(wanted, chosen, strict=True):
        if match is None:
            raise InputError(f"No file name has the {field} {value!r}. {suggest(value, found)}")
    notes = [f"Files of {field} {value!r} were left out." for value in found if value not in chosen]
    return {path: each for path, each in files.items() if each.get(field, "") in chosen}, notes


def _order(path: Path, fields: dict[str, str]) -> list[list[str | int]]:
    return [*(natural(fields.get(field, "")) for field in FIELDS), natural(str(path))]
