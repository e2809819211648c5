"""The `[data]` table of a study file: where a cohort comes from."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from bcimtl import data
from bcimtl.data import Cohort, Epoching
from bcimtl.data.osman import CUE_EPOCHING
from bcimtl.data.physionet import MOTOR_EPOCHING
from bcimtl.errors import InputError
from bcimtl.evaluation.kinds import split_kind
from bcimtl.settings import Names, Settings


class _Files(Settings):
    path: str
    subjects: Names | None = None
    events: dict[str, str] | None = None
    labels: dict[str, str] | None = None

    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        if epoching is None:
            raise InputError("Files need an [epochs] table, with tmin and tmax, or length.")
        pattern = _locate(self.path, folder)
        return data.load_files(
            pattern, epoching, events=self.events, labels=self.labels, subjects=self.subjects
        )


class _PhysioNet(Settings):
    subjects: list[int]
    runs: list[int] = Field([4, 8, 12])
    path: str | None = None

    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        path = None if self.path is None else _locate(self.path, folder)
        return data.load_physionet(self.subjects, self.runs, epoching or MOTOR_EPOCHING, path)


class _KeirnAunon(Settings):
    path: str
    subjects: Names | None = None

    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        if epoching is not None:
            raise InputError("This set comes as trials already; remove the [epochs] table.")
        return data.load_keirn_aunon(_locate(self.path, folder), self.subjects)


class _Osman(Settings):
    path: str
    subjects: Names | None = None

    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        return data.load_osman(_locate(self.path, folder), self.subjects, epoching or CUE_EPOCHING)


class _Simulated(data.Simulation):
    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        return self.cohort(epoching)


SOURCES = {
    "files": _Files,
    "physionet": _PhysioNet,
    "keirn-aunon": _KeirnAunon,
    "osman": _Osman,
    "simulated": _Simulated,
}


def build_cohort(table: Mapping[str, Any], epoching: Epoching | None, folder: Path) -> Cohort:
    """The cohort that a table describes; its relative paths start at `folder`."""
    source, settings = split_kind(table, "source", SOURCES, default="files")
    return source(**settings).load(epoching, folder)


def _locate(path: str, folder: Path) -> Path:
    if re.search(r"[\x00-\x1f]", path):
        raise InputError(
            f"The backslashes in path {path!r} were read as escapes. Write it in single quotes."
        )
    expanded = os.path.expandvars(path.strip().replace("\\", "/"))
    if unset := re.match(r"\$\{?(\w+)", expanded):
        raise InputError(
            f"path starts with the environment variable {unset[1]}, which is not set. Set it to "
            "the folder of the recordings, or edit the path."
        )
    return folder / os.path.expanduser(expanded)
