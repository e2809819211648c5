"""`run`. No scientific library is imported until the outputs are known to be out of date."""

import time
from pathlib import Path
from typing import Any

from bcimtl.commands import receipt
from bcimtl.commands.imports import lasting_imports
from bcimtl.errors import InputError

_UNFINISHED = f"cache/{'[0-9a-f]' * 40}.*.part"  # A killed run was writing these entries.


def run(
    path: Path,
    out: Path,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    device: str | None = None,
) -> list[str]:
    """Run a study file into the folder `out`, and return the last lines to print.

    The progress and the summary of a new run are shown as it goes.
    """
    started = time.time_ns()
    if path.is_dir():
        raise InputError(
            f"{path} is a folder, not a study file. `bcimtl init` drafts one for a folder."
        )
    request = receipt.request_of(path, device)
    if summary := receipt.recall(out, request):
        return [f"{summary}Nothing has changed, so the outputs in {out} are up to date."]
    _run(path, out, request, started, n_jobs=n_jobs, scheduler=scheduler, device=device)
    return [f"Wrote report.html, results.csv, predictions.csv, tables and figures to {out}"]


def _run(path: Path, out: Path, request: str, started: int, **options: Any) -> None:
    with lasting_imports():
        from rich.console import Console

        from bcimtl.evaluation.progress import progress_bars
        from bcimtl.evaluation.study_file import read_study
        from bcimtl.report import print_summary, write_outputs
        from bcimtl.report.folder import claimed
        from bcimtl.report.outputs import ALL_OUTPUTS

    study, console = read_study(path), Console(record=True)
    inputs = [path, *(place for place, _ in study.places or ())]
    with claimed(out, ALL_OUTPUTS, inputs) as state:
        for unfinished in state.glob(_UNFINISHED):
            unfinished.unlink()
        with progress_bars() as progress:
            result = study.run(cache=state / "cache", progress=progress, **options)
        try:
            files = write_outputs(result, out, study.title, study.text)
        finally:
            print_summary(result, console)  # A full disk should not also cost the scores.
        if study.places is not None:
            receipt.leave(out, request, study.places, started, files, console.export_text())
