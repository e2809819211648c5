"""Writing a study's three files, all of them or none."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from bcimtl.errors import InputError
from bcimtl.evaluation.runner import StudyResult
from bcimtl.report.page import render_report
from bcimtl.report.spreadsheet import to_csv

OUTPUTS = ("results.csv", "predictions.csv", "report.html")


def check_folder(folder: str | os.PathLike[str]) -> None:
    """Refuse a folder that could not take the outputs, before hours go into them."""
    folder = Path(folder).absolute()
    for name in OUTPUTS:
        if os.path.isdir(folder / name):
            raise InputError(f"Cannot write {folder / name}: it is a folder.")
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror} ({existing}).") from None


def write_outputs(
    study: StudyResult,
    folder: str | os.PathLike[str],
    title: str = "Study",
    study_file: str | None = None,
) -> None:
    """Write results.csv, predictions.csv and report.html, leaving the folder's other files be.

    If anything fails, earlier outputs are as they were. `study_file` is text for the report.
    """
    check_folder(folder)
    report = render_report(study, title, study_file).encode()
    contents = [to_csv(study.results), to_csv(study.predictions), report]
    try:
        _replace_together(Path(folder), dict(zip(OUTPUTS, contents, strict=True)))
    except OSError as error:
        raise InputError(f"Cannot write the outputs to {folder}: {error}") from error


def _replace_together(folder: Path, contents: Mapping[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".bcimtl-", dir=folder))
    # All old files leave before a new one arrives, so not even a kill can leave a mixture.
    moves = [(folder / n, staging / f"old-{n}") for n in contents if os.path.lexists(folder / n)]
    moves += [(staging / name, folder / name) for name in contents]
    started = []
    try:
        for name, content in contents.items():
            with open(staging / name, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for source, target in moves:
            started.append((source, target))
            os.replace(source, target)
    except BaseException:
        for source, target in reversed(started):
            if not os.path.lexists(source):
                os.replace(target, source)
        shutil.rmtree(staging)  # not reached if an old file could not be put back
        raise
    shutil.rmtree(staging)
