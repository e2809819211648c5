"""The `bcimtl` command. The library is imported only once a command needs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from bcimtl import __version__
from bcimtl.errors import InputError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Folder for the outputs.", show_default="results/NAME"),
]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, help="Processes; results do not depend on it.", show_default="one a core"),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"bcimtl {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Bayesian multitask learning for offline brain-computer interface analysis."""


@app.command()
def run(
    study: Annotated[Path, typer.Argument(metavar="STUDY.toml", help="The study file.")],
    out: Out = None,
    jobs: Jobs = None,
) -> None:
    """Run a study, and write results.csv, predictions.csv and report.html."""
    with _reporting_errors():
        _run(study, out or Path("results", study.stem), jobs)


@app.command()
def demo(out: Out = None, jobs: Jobs = None) -> None:
    """Run a small study on a simulated cohort, offline."""
    from bcimtl.evaluation.study_file import DEMO

    run(DEMO, out, jobs)


@app.command()
def inspect(
    path: Annotated[Path, typer.Argument(help="A recording, or a folder of them.")],
) -> None:
    """Show the channels, rate, units, duration and events of recordings, and their problems."""
    from bcimtl import inspection

    with _reporting_errors():
        survey = inspection.inspect(path)
    typer.echo(inspection.describe(survey))
    if survey.unreadable:
        raise typer.Exit(1)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The folder of the recordings.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new file.")] = Path("study.toml"),
) -> None:
    """Write a commented study file for a folder of recordings."""
    from bcimtl import inspection

    with _reporting_errors():
        survey = inspection.write_draft(folder, out)
    if survey.unreadable:
        typer.echo(f"{len(survey.unreadable)} files cannot be read; `bcimtl inspect` says why.")
    typer.echo(f"Wrote {out}. Check its lines under DECIDE, then start it with `bcimtl run`.")


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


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
