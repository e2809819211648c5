"""The `[data]` table of a study file: where a cohort or a feature table comes from."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from bcimtl import data
from bcimtl.data import Cohort, Epoching, FeatureTable, tabular_sets
from bcimtl.data.cohort import Task
from bcimtl.data.datasets.osman import CUE_EPOCHING
from bcimtl.data.datasets.physionet import MOTOR_EPOCHING, physionet_folder
from bcimtl.data.events import EventClasses
from bcimtl.data.feature_table import Columns
from bcimtl.data.io import bids
from bcimtl.data.io.formats.options import FileOptions
from bcimtl.data.io.path_patterns import fixed_root
from bcimtl.errors import InputError
from bcimtl.evaluation.registry import split_kind
from bcimtl.settings import AnyCase, Classes, Name, Names, Settings

Place = tuple[Path, int]
"""A file, or a folder and how many levels deep its contents matter."""

_BIDS_DEPTH = 4


class _Located(Settings):
    path: str
    subjects: Names | None = None

    def places(self, folder: Path) -> list[Place]:
        return [(locate(self.path, folder), _BIDS_DEPTH)]  # No other layout is deeper.


class _Labelled(_Located):
    events: EventClasses | None = None
    labels: Classes | None = None
    task: Annotated[Task | None, AnyCase] = None
    target: Name | None = None


class _Files(_Labelled, FileOptions):
    files: dict[str, dict[str, str] | Literal[False]] | None = None

    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        settings = self.model_dump(exclude={"path"})
        return data.load_files(locate(self.path, folder), epoching or Epoching(), **settings)

    def places(self, folder: Path) -> list[Place]:
        pattern = locate(self.path, folder).absolute()
        root = fixed_root(pattern.as_posix())
        depth = len(pattern.relative_to(root).parts) + (pattern.suffix.lower() == ".mff")
        beside_listed = dict.fromkeys(((root / name).parent, 1) for name in self.files or ())
        above = [(up, _BIDS_DEPTH) for up in root.parents if bids.is_root(up)]
        return [(root, depth), *beside_listed, *above]


class _Bids(_Labelled):
    tasks: Names | None = None

    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        settings = self.model_dump(exclude={"path"})
        return data.load_bids(locate(self.path, folder), epoching or Epoching(), **settings)


class _Moabb(Settings):
    dataset: str
    subjects: Names | None = None
    events: Classes | None = None
    arguments: dict[str, Any] | None = None

    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        return data.load_moabb(epoching=epoching, **self.model_dump())

    def places(self, folder: Path) -> None:
        return None


class _PhysioNet(Settings):
    subjects: list[int]
    runs: list[int] = Field([4, 8, 12])
    path: str | None = None

    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        path = None if self.path is None else locate(self.path, folder)
        return data.load_physionet(self.subjects, self.runs, epoching or MOTOR_EPOCHING, path)

    def places(self, folder: Path) -> list[Place]:
        return [(physionet_folder(None if self.path is None else locate(self.path, folder)), 2)]


class _KeirnAunon(_Located):
    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        _refuse_epoching(epoching)
        return data.load_keirn_aunon(locate(self.path, folder), self.subjects)


class _Osman(_Located):
    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        return data.load_osman(locate(self.path, folder), self.subjects, epoching or CUE_EPOCHING)


class _Simulated(data.Simulation):
    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        return self.cohort(epoching)

    def places(self, folder: Path) -> list[Place]:
        return []


class _SimulatedSpeller(data.SpellerSimulation):
    def load(self, epoching: Epoching | None, folder: Path) -> Cohort:
        return self.cohort(epoching)

    def places(self, folder: Path) -> list[Place]:
        return []


class _FeatureFile(_Located, Columns):
    def load(self, epoching: Epoching | None, folder: Path) -> FeatureTable:
        _refuse_epoching(epoching)
        columns = self.model_dump(exclude={"path", "subjects"})
        return FeatureTable.read(locate(self.path, folder), **columns).select(self.subjects)


class _Landmine(_Located):
    def load(self, epoching: Epoching | None, folder: Path) -> FeatureTable:
        _refuse_epoching(epoching)
        table = FeatureTable.from_frame(tabular_sets.read_landmine(locate(self.path, folder)))
        return replace(table, independent=True).select(self.subjects)


class _School(_Located):
    def load(self, epoching: Epoching | None, folder: Path) -> FeatureTable:
        _refuse_epoching(epoching)
        path = locate(self.path, folder)
        table = FeatureTable.from_frame(tabular_sets.read_school(path), task="regression")
        rows, sides = np.arange(len(table.X)), tabular_sets.school_splits(path)
        splits = [(np.isin(rows, train), np.isin(rows, test)) for train, test in sides]
        return replace(table, splits=splits, independent=True).select(self.subjects)


SOURCES = {
    "files": _Files,
    "bids": _Bids,
    "moabb": _Moabb,
    "physionet": _PhysioNet,
    "keirn-aunon": _KeirnAunon,
    "osman": _Osman,
    "simulated": _Simulated,
    "simulated-speller": _SimulatedSpeller,
    "table": _FeatureFile,
    "landmine": _Landmine,
    "school": _School,
}


def build_data(
    table: Mapping[str, Any], epoching: Epoching | None, folder: Path
) -> tuple[Cohort | FeatureTable, Path | None, list[Place] | None]:
    """The data that a table describes, their own subject table if any, and where they lie.

    Relative paths start at `folder`.
    """
    if "undecided" in table:  # `init` writes this where file names can be read in several ways
        raise InputError(f"{table['undecided']} Decide this, and then delete the line `undecided`.")
    kind, settings = split_kind(table, "source", SOURCES, default="files")
    source = kind(**settings)
    loaded = source.load(epoching, folder)
    own = locate(source.path, folder) / "participants.tsv" if isinstance(source, _Bids) else None
    return loaded, own if own and own.is_file() else None, source.places(folder)


def locate(path: str, folder: Path) -> Path:
    """A path as typed in a study file in `folder`."""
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


def _refuse_epoching(epoching: Epoching | None) -> None:
    if epoching is not None:
        raise InputError("These data come as trials already; remove the [epochs] table.")
