"""Bad input ends a command with one message and no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from bcimtl.errors import InputError


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn an `InputError` into a message and exit status 1."""
    try:
        yield
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
