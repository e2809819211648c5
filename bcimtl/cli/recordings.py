"""The commands that look at recordings."""

from pathlib import Path
from typing import Annotated

import typer

from bcimtl.cli.errors import reporting_errors
from bcimtl.commands.imports import lasting_imports

app = typer.Typer()


@app.command()
def inspect(
    path: Annotated[Path, typer.Argument(help="A recording, or a folder of them.")],
) -> None:
    """Show the channels, rate, units, duration and events of recordings, and their problems."""
    with lasting_imports():
        from bcimtl import inspection

    with reporting_errors():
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
    with lasting_imports():
        from bcimtl import inspection

    with reporting_errors():
        survey = inspection.write_draft(folder, out)
    for line in inspection.subject_lines(survey):
        typer.echo(line)
    if survey.unreadable:
        typer.echo(f"{len(survey.unreadable)} files cannot be read; `bcimtl inspect` says why.")
    typer.echo(f"Wrote {out}. Check its lines under DECIDE, then start it with `bcimtl run`.")
