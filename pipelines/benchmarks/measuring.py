"""Timing a command, and printing the table of a benchmark."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self


class Seconds(NamedTuple):
    wall: float
    cpu: float  # It includes finished child processes, except on Windows.

    @classmethod
    def now(cls) -> Self:
        times = os.times()
        children = times.children_user + times.children_system
        return cls(time.perf_counter(), time.process_time() + children)

    def elapsed(self) -> Self:
        return self._make(now - then for now, then in zip(self.now(), self, strict=True))


def run_python(arguments: Sequence[str], folder: Path, checkout: Path | None = None) -> Seconds:
    """Run a new interpreter in `folder`, with the package of `checkout` if that is given."""
    environment = os.environ | ({"PYTHONPATH": str(checkout)} if checkout else {})
    start = Seconds.now()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True
    )
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stderr.decode()}")
    return start.elapsed()


def run_command(line: str, folder: Path, checkout: Path | None = None) -> Seconds:
    """Run `bcimtl` with these arguments, as its installed script does."""
    return run_python(["-c", "from bcimtl.cli import app; app()", *line.split()], folder, checkout)


def markdown(rows: Sequence[Mapping[str, str]]) -> str:
    """A table with the fullest row's keys as its columns."""
    names = list(max(rows, key=len))
    lines = [names, ["---"] * len(names), *([row.get(n, "") for n in names] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
