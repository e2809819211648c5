"""Keirn and Aunon's five mental tasks, from `eegdata.mat` or `alleegdata.ascii`."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.cohort import Cohort, select_subjects
from bcimtl.data.trials import Trials, trial_table
from bcimtl.errors import InputError

_CHANNELS = ["C3", "C4", "P3", "P4", "O1", "O2"]  # a seventh row, the EOG, is not used
_SHAPE = (7, 2500)
_SFREQ = 250.0
_TRIALS_A_DAY = 5
_HEADER = re.compile(r"subject\s+(\d+)\s*,\s*([\w -]+?)\s*,\s*trial\s+(\d+)", re.IGNORECASE)


def load_keirn_aunon(
    path: str | os.PathLike[str], subjects: Sequence[str | int] | None = None
) -> Cohort:
    """Ten-second trials of six channels at 250 Hz, from the `.mat`, `.ascii` or `.gz` file.

    RunMatrix n holds trial n of every task, and each day's five runs are a session. A trial that is
    all NaN is left out and noted.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    found: dict[int, dict[tuple[int, str], NDArray]] = {}
    read = _read_mat if path.suffix.lower() == ".mat" else _read_text
    for header, samples in read(path):
        if not (match := _HEADER.fullmatch(header)):
            raise InputError(f"{path}: {header!r} does not name a subject, task and trial.")
        if samples.shape != _SHAPE:
            raise InputError(
                f"{path} is truncated or damaged: '{header}' has {samples.shape[0]} rows of "
                f"{samples.shape[-1]} values, not {_SHAPE[0]} of {_SHAPE[1]}."
            )
        own, key = found.setdefault(int(match[1]), {}), (int(match[3]), match[2].lower())
        if key in own:
            raise InputError(f"{path} holds '{header}' twice.")
        own[key] = samples[: len(_CHANNELS)]
    if not found:
        raise InputError(f"{path} has no trial header such as 'subject 1, baseline, trial 1'.")
    chosen = select_subjects(subjects, map(str, sorted(found)))
    tasks = {task for own in found.values() for _, task in own}
    for subject in chosen:
        own = found[int(subject)]
        # A text file that was cut between two trials shows only in what is missing.
        for number in range(1, max(own)[0] + 1):
            if absent := sorted(task for task in tasks if (number, task) not in own):
                raise InputError(
                    f"{path} is truncated or incomplete: it lacks "
                    f"'subject {subject}, {absent[0]}, trial {number}'."
                )
    return Cohort({subject: partial(_trials, found[int(subject)]) for subject in chosen})


def _trials(own: dict[tuple[int, str], NDArray]) -> Trials:
    empty = [key for key in sorted(own) if np.isnan(own[key]).all()]
    keys = [key for key in sorted(own) if key not in empty]
    table = trial_table(
        len(keys),
        [task for _, task in keys],
        runs=[number for number, _ in keys],
        sessions=[(number - 1) // _TRIALS_A_DAY + 1 for number, _ in keys],
        recordings=[f"{task} {number}" for number, task in keys],
    )
    data = np.array([own[key] for key in keys], dtype=float)
    notes = tuple(
        f"Trial {number} of {task} is all NaN and was left out." for number, task in empty
    )
    return Trials(data, _SFREQ, _CHANNELS, 0.0, table, notes)


def _read_mat(path: Path) -> Iterator[tuple[str, NDArray]]:
    from scipy.io import loadmat  # It is slow to import.

    try:
        for cell in loadmat(path)["data"].flat:
            *names, samples = cell.flat
            yield ", ".join(name.item().strip() for name in names), samples.astype(np.float32)
    except Exception as error:  # SciPy fails in many ways on a damaged file
        raise InputError(
            f"{path} is truncated, or lacks the cell array 'data' of eegdata.mat ({error!r})."
        ) from error


def _read_text(path: Path) -> Iterator[tuple[str, NDArray]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    header = ""
    rows: list[NDArray] = []
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as lines:
            for number, line in enumerate(map(str.strip, lines), start=1):
                if _HEADER.fullmatch(line):
                    if header:
                        yield header, np.array(rows)
                    header, rows = line, []
                elif line and header:  # prose precedes the first header
                    rows.append(_read_row(line, f"{path}, line {number}"))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is truncated or unreadable: {error}") from error
    if header:
        yield header, np.array(rows)


def _read_row(line: str, where: str) -> NDArray:
    try:
        row = np.array(line.split(), dtype=np.float32)
    except ValueError as error:
        raise InputError(f"{where} is truncated or damaged: {error}.") from None
    if len(row) != _SHAPE[1]:
        raise InputError(f"{where} is truncated or damaged: {len(row)} values, not {_SHAPE[1]}.")
    return row
