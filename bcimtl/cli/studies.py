"""The commands that run a study."""

from pathlib import Path
from typing import Annotated

import typer

from bcimtl.cli.errors import reporting_errors

app = typer.Typer()

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Folder for the outputs.", show_default="results/NAME"),
]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, help="Processes; results do not depend on it.", show_default="one a core"),
]


@app.command()
def run(
    study: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")],
    out: Out = None,
    jobs: Jobs = None,
) -> None:
    """Run a study, and write results.csv, predictions.csv and report.html."""
    with reporting_errors():
        _run(study, out or Path("results", study.stem), jobs)


@app.command()
def demo(out: Out = None, jobs: Jobs = None) -> None:
    """Run a small study on a simulated cohort, offline."""
    from bcimtl.evaluation.study_file import DEMO

    run(DEMO, out, jobs)


def _run(path: Path, out: Path, jobs: int | None) -> None:
    from bcimtl.evaluation.study_file import read_study
    from bcimtl.report import check_folder, print_summary, write_outputs
    from bcimtl.report.terminal import progress_bars

    study = read_study(path)
    check_folder(out)
    with progress_bars() as progress:
        result = study.run(n_jobs=jobs, progress=progress)
    try:
        write_outputs(result, out, study.title, study.text)
    finally:
        print_summary(result)  # a full disk should not also cost the figures
    typer.echo(f"Wrote results.csv, predictions.csv and report.html to {out}")
