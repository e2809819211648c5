"""Study files: a TOML description of data, features, models and evaluation."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from bcimtl.data import Cohort, Epoching
from bcimtl.errors import InputError
from bcimtl.evaluation.kinds import DEFAULT_MODELS, build_feature, build_models
from bcimtl.evaluation.protocol import Protocol
from bcimtl.evaluation.runner import StudyResult, run_study
from bcimtl.evaluation.sources import build_cohort
from bcimtl.features import EpochFeatures
from bcimtl.models.base import MultitaskClassifier
from bcimtl.settings import Settings

DEMO = Path(__file__).with_name("demo.toml")

_Table = dict[str, Any]
_OneOrMore = BeforeValidator(lambda tables: tables if isinstance(tables, list) else [tables])


class _Tables(Settings):
    title: str | None = None
    data: _Table
    epochs: _Table | None = None
    features: Annotated[list[_Table], _OneOrMore] = Field([{"kind": "tangent"}], min_length=1)
    evaluation: _Table = Field({})
    model_defaults: _Table = Field({})
    models: dict[str, _Table] = Field({name: {} for name in DEFAULT_MODELS})


@dataclass(frozen=True)
class Study:
    """A checked study file. No recording has been loaded yet."""

    title: str
    text: str  # the file as written, for the report
    cohort: Cohort
    features: list[EpochFeatures]
    models: dict[str, MultitaskClassifier]
    protocol: Protocol

    def run(self, **options: Any) -> StudyResult:
        """Run it. Keywords go to `run_study`, and override the file's `[evaluation]`."""
        keywords = self.protocol.model_dump() | options
        return run_study(self.cohort, self.features, self.models, **keywords)


def read_study(path: str | os.PathLike[str]) -> Study:
    """Read and check a study file. Its relative paths start at its own folder."""
    path = Path(path)
    text, content = _parse(path)
    with _within(path):
        tables = _Tables(**content)
    with _within(path, "evaluation"):
        protocol = Protocol(**tables.evaluation)
    with _within(path, "epochs"):
        epoching = None if tables.epochs is None else Epoching(**tables.epochs)
    with _within(path, "features"):
        features = [build_feature(table) for table in tables.features]
    with _within(path):
        specs = {name: _over(tables.model_defaults, own) for name, own in tables.models.items()}
        models = build_models(specs, features)
    with _within(path, "data"):
        cohort = build_cohort(tables.data, epoching, path.parent)
    return Study(tables.title or path.stem, text, cohort, features, models, protocol)


def _parse(path: Path) -> tuple[str, _Table]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the study file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        hint = " Write a path with backslashes in single quotes." if "\\" in text else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None


def _over(defaults: _Table, own: _Table) -> _Table:
    overridden = {name.lower() for name in own}
    return {name: value for name, value in defaults.items() if name.lower() not in overridden} | own


@contextmanager
def _within(path: Path, table: str | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        where = f"{path}, [{table}]" if table else str(path)
        raise InputError(f"{where}: {error}") from None
