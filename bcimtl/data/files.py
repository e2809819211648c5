"""A cohort from the files that match a path pattern."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from bcimtl.data.cohort import Cohort, select_subjects
from bcimtl.data.epoching import Epoching, Recording, epoch_subject
from bcimtl.data.reading import read_recording
from bcimtl.data.trials import Trials
from bcimtl.errors import InputError, suggest

_FIELDS = ("subject", "session", "run", "label")


def load_files(
    pattern: str | os.PathLike[str],
    epoching: Epoching,
    *,
    events: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    subjects: Sequence[str | int] | None = None,
) -> Cohort:
    """The recordings that match a pattern such as `sub-{subject}/run-{run}.edf`.

    The pattern holds `{subject}` and may hold `{session}`, `{run}`, `{label}` and `*`. Classes
    come from annotations, which `events` maps to class names, or from `{label}`, which `labels`
    may select and rename. Files are taken in natural order (run 2 before run 10).
    """
    pattern = Path(pattern).as_posix()
    if ("{label}" in pattern) == bool(events) or (labels and events):
        raise InputError(
            "Take the classes either from annotations, by setting events, or from the file name, "
            "by putting {label} in the pattern."
        )
    files = _match(pattern)
    notes = []
    if labels:
        found = sorted({fields["label"] for fields in files.values()})
        for label in labels:
            if label not in found:
                raise InputError(f"No file name has the label {label!r}. {suggest(label, found)}")
        notes = [
            f"Files labelled {label!r} were left out." for label in found if label not in labels
        ]
    by_subject = defaultdict(list)
    for path, fields in files.items():
        if not labels or fields["label"] in labels:
            by_subject[fields["subject"]].append(path)

    def recordings(paths: list[Path]) -> Iterator[Recording]:
        folder = os.path.commonpath([path.parent for path in paths])
        for path in paths:
            fields, name = files[path], path.relative_to(folder).as_posix()
            raw, remarks = read_recording(path)
            classes = events or (labels[fields["label"]] if labels else fields["label"])
            # Files that hold one class each make up a run together.
            run = fields.get("run", name if events else "1")
            yield Recording(raw, name, classes, run, fields.get("session", "1"), remarks)

    def load(subject: str) -> Trials:
        return epoch_subject(recordings(by_subject[subject]), epoching)

    return Cohort({s: partial(load, s) for s in select_subjects(subjects, by_subject)}, notes=notes)


def _match(pattern: str) -> dict[Path, dict[str, str]]:
    """Each matching file with the values of its fields, ordered by subject, session and run."""
    wildcards, expression = "", ""
    for part in re.split(r"(\{\w*\}|\*)", pattern):
        field = part[1:-1]
        if part == "*":
            wildcards, expression = wildcards + "*", expression + "[^/]*"
        elif not re.fullmatch(r"\{\w*\}", part):
            wildcards, expression = wildcards + glob.escape(part), expression + re.escape(part)
        elif field not in _FIELDS:
            raise InputError(f"Unknown field {part} in the pattern. {suggest(field, _FIELDS)}")
        else:
            repeated = f"(?P<{field}>" in expression
            expression += f"(?P={field})" if repeated else f"(?P<{field}>[^/]+?)"
            wildcards += "?*"
    if "{subject}" not in pattern:
        raise InputError(f"The pattern {pattern} needs {{subject}}, to tell whose each file is.")
    paths = [Path(name) for name in glob.glob(wildcards)]
    matches = {path: re.fullmatch(expression, path.as_posix(), re.IGNORECASE) for path in paths}
    files = {path: match.groupdict() for path, match in matches.items() if match}
    if not files:
        raise InputError(f"No file matches {pattern}.")

    def order(path: Path) -> list[list[str | int]]:
        return [*(_natural(files[path].get(field, "")) for field in _FIELDS), _natural(str(path))]

    return {path: files[path] for path in sorted(files, key=order)}


def _natural(text: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]
