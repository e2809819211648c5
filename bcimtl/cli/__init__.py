"""The `bcimtl` command. The library is imported only once a command needs it."""

import io
import sys
from typing import Annotated

import typer

from bcimtl import __version__
from bcimtl.cli import models, recordings, studies

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for commands in (studies, recordings, models):
    app.add_typer(commands.app)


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
    # Redirected output on Windows would be in a code page that has no minus sign.
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
