"""The commands that make and use model files."""

import typer

app = typer.Typer()
