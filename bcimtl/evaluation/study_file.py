"""Study files: a TOML description of data, features, models and evaluation."""

import os
import re
import tomllib
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from bcimtl.data import Cohort, Epoching, FeatureTable, SubjectTable
from bcimtl.data.datasets.moabb_sets import MoabbCohort
from bcimtl.data.limits import MAX_STUDY_BYTES, MAX_STUDY_DEPTH, check_file
from bcimtl.data.stimuli import StimulusSettings
from bcimtl.data.subject_table import Roles
from bcimtl.decoding import Decoder
from bcimtl.errors import InputError, Problems, listing, within
from bcimtl.evaluation.registry import (
    DEFAULT_MODELS,
    Stimuli,
    build_feature,
    build_models,
    default_features,
)
from bcimtl.evaluation.sources import Place, build_data, locate
from bcimtl.evaluation.splitting.protocol import SIZE_NAMES, Protocol
from bcimtl.evaluation.study_data import StudyData, task_of
from bcimtl.features import EpochFeatures
from bcimtl.settings import Name, Settings, match_names

if TYPE_CHECKING:
    from bcimtl.evaluation.result import StudyResult

_SLIPS = {
    r"\\": "Write a path with backslashes in single quotes.",
    "[“”„‘’]": "Use straight quotes; a word processor has curled them.",
    r"=\s*-?\d+,\d": "Write decimals with a point.",
    r"[=\[,]\s*0\d": "Put an id such as 01 in quotes.",
    r"=\s*(True|False|TRUE|FALSE)": "Write true and false in lower case.",
    "[\u00a0\u200b]": "The line holds an invisible character; type it again.",
    r"=\s*[^\s\"'\[{\d+-]": "Put text in quotes.",
}
_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)|"(?:\\.|[^"\\\n])*+"?'
    r"|'''.*?(?:'{3,5}|\Z)|'[^'\n]*+'?|#[^\n]*",
    re.DOTALL,
)
_LONGEST_WORD = 300  # A longer number would not fit in a float.
_CUTS = ({"tmin", "tmax"}, {"length"})
_Table = dict[str, Any]
_OneOrMore = BeforeValidator(lambda tables: tables if isinstance(tables, list) else [tables])


class _Tables(Settings):
    title: str | None = None
    data: Annotated[list[_Table], _OneOrMore, Field(min_length=1)]
    subjects: _Table | None = None
    event_maps: Annotated[list[_Table], _OneOrMore] = Field([])
    epochs: _Table | None = None
    stimuli: _Table | None = None
    features: Annotated[list[_Table], _OneOrMore] = Field([])
    evaluation: _Table = Field({})
    model_defaults: _Table = Field({})
    models: dict[str, _Table] = Field({name: {} for name in DEFAULT_MODELS})


class _Subjects(Roles):
    table: str | None = None


class _Own(Settings):
    """The settings of a `[[data]]` table that are not about its source."""

    name: Name | None = None
    epochs: _Table | Literal[False] = Field({})  # changes to `[epochs]`, or false to ignore that
    subject_table: _Table | None = None  # as `[subjects]`, for this data set's own ids


class _DataSet(NamedTuple):
    data: Cohort | FeatureTable
    own: _Own
    participants: Path | None  # the subject table that came with the recordings
    places: list[Place] | None


@dataclass(frozen=True)
class Study:
    """A checked study file. No recording has been loaded yet."""

    title: str
    text: str  # the file as written, for the report
    tables: dict[str, Any]  # the same, as parsed
    cohort: Cohort | FeatureTable
    features: list[EpochFeatures]
    models: dict[str, Any]
    protocol: Protocol
    places: list[Place] | None  # where its inputs lie; None if that is not known
    stimuli: Stimuli = field(default_factory=dict)  # of an SSVEP or c-VEP speller

    def __repr__(self) -> str:
        return (
            f"<Study {self.title!r}: {len(self.cohort.subjects)} subjects, "
            f"{self.protocol.protocol} protocol, models {listing(self.models)}>"
        )

    def run(self, **options: Any) -> "StudyResult":
        """Run it. Keywords go to `run_study`, and override the file's `[evaluation]`."""
        from bcimtl.evaluation.runner import run_study  # The commands on models start without it.

        replaced = SIZE_NAMES if options.keys() & SIZE_NAMES else ()
        keywords = self.protocol.model_dump(exclude=set(replaced))
        # A copy of the study with other models may lack those that the file names.
        main, references = self.protocol.main_model, self.protocol.references or ()
        keywords["main_model"] = main if main in self.models else None
        keywords["references"] = [
            name for name in references if name in self.models and name != options.get("main_model")
        ]
        if set(keywords["references"]) >= set(self.models):
            keywords["references"] = []
        return run_study(self.cohort, self.features, self.models, **keywords | options)


def read_study(path: str | os.PathLike[str], *, with_models: bool = True) -> Study:
    """Read and check a study file. Its relative paths start at its own folder.

    Whoever needs only the data can do without the models, some of which take seconds to import.
    """
    path = Path(path)
    with within(path):
        text, content = _parse(path)
        tables = _Tables(**content)
    problems = Problems()
    protocol, features, models = None, [], {}
    with problems.gather(f"{path}, [evaluation]"):
        protocol = Protocol(**tables.evaluation)
    data, subjects, places = _read_data(tables, path, problems)
    stimuli: Stimuli | None = None
    with problems.gather(f"{path}, [stimuli]"):
        stimuli = _stimuli(tables, data, path.parent, places)
    if stimuli is None:  # The features and models would only repeat that fault.
        problems.raise_any()
    if data is not None and tables.event_maps and not problems.found:
        with problems.gather(f"{path}, [[event_maps]]"):
            if isinstance(data, FeatureTable):
                raise InputError("A feature table has no events.")
            data = data.with_event_maps(tables.event_maps, subjects)
    if data is not None and not tables.features:
        features = default_features(StudyData.of(data))
    for table in tables.features:
        with problems.gather(f"{path}, [features]"):
            features.append(build_feature(table, stimuli))
    # Models take their flicker rates from the features, and would only repeat that fault.
    states_rates = any("frequencies" in table for table in tables.features)
    if with_models and (len(features) >= len(tables.features) or not states_rates):
        with problems.gather(path):
            task = "classification" if data is None else task_of(data)
            models = build_models(tables.models, features, task, tables.model_defaults, stimuli)
    if protocol is not None:
        with problems.gather(f"{path}, [evaluation]"):
            protocol = protocol.naming(tables.models)
    problems.raise_any()
    assert data is not None
    assert protocol is not None
    title = tables.title or path.stem
    return Study(title, text, content, data, features, models, protocol, places, stimuli or {})


def _stimuli(
    tables: _Tables, data: Cohort | FeatureTable | None, folder: Path, places: list[Place] | None
) -> Stimuli:
    """The stated stimuli, or else those that come with the data. Their table joins `places`."""
    if tables.stimuli is None:
        states_rates = any("frequencies" in map(str.lower, each) for each in tables.features)
        if isinstance(data, MoabbCohort) and not (states_rates or tables.event_maps):
            return data.stimuli
        return {}
    settings = StimulusSettings(**tables.stimuli)
    if settings.table is not None:
        path = locate(settings.table, folder)
        settings = settings.with_table(path)
        if places is not None:
            places.append((path, 0))
    stimuli = settings.for_decoder()
    Decoder(**stimuli).check_settings()
    return stimuli


def _read_data(
    tables: _Tables, path: Path, problems: Problems
) -> tuple[Cohort | FeatureTable | None, SubjectTable | None, list[Place] | None]:
    """The study's data, their subject table, and where they lie. Faults go to `problems`."""
    epochs, sets = None, []
    with problems.gather(f"{path}, [epochs]"):
        if tables.epochs is not None:
            Epoching(**tables.epochs)
            epochs = tables.epochs
    is_joined = len(tables.data) > 1
    for number, table in enumerate(tables.data, start=1):
        with problems.gather(f"{path}, " + (f"[[data]] {number}" if is_joined else "[data]")):
            sets.append(_data_set(table, epochs, path.parent))
    if len(sets) < len(tables.data):
        return None, None, None
    data, subjects, roles = sets[0].data, None, tables.subjects
    if roles is not None and any(each.own.subject_table is not None for each in sets):
        problems.found.append(f"{path}: Give [subjects] or [data.subject_table], but not both.")
    if is_joined or sets[0].own.name:
        with problems.gather(f"{path}, [[data]]"):
            data = _joined(sets, path.parent, use_own_tables=roles is None)
        if not isinstance(data, Cohort) or data.datasets is None:
            return None, None, None
        participants = None
    else:
        roles, participants = sets[0].own.subject_table or roles, sets[0].participants
    with problems.gather(f"{path}, [subjects]"):
        subjects = _subject_table(roles, participants, data.subjects, path.parent)
        data = data if subjects is None else _with_subjects(data, subjects)
    if problems.found or any(each.places is None for each in sets):
        return data, subjects, None
    places = [place for each in sets for place in each.places or ()]
    for settings in tables.subjects, *(each.own.subject_table for each in sets):
        if listed := _Subjects(**settings or {}).table:
            places.append((locate(listed, path.parent), 0))
    return data, subjects, places


def _data_set(table: _Table, epochs: _Table | None, folder: Path) -> _DataSet:
    names = [name for name in table if name.strip().lower() in _Own.model_fields]
    own = _Own(**{name: table[name] for name in names})
    if own.epochs is False:
        epochs = None
    elif own.epochs:
        shared, changes = (
            match_names(t, Epoching.model_fields) for t in (epochs or {}, own.epochs)
        )
        # Trials are cut either at events or back to back, so one choice replaces the other.
        for chosen, other in _CUTS, _CUTS[::-1]:
            if changes.keys() & chosen:
                shared = {name: value for name, value in shared.items() if name not in other}
        epochs = shared | changes
    source = {name: value for name, value in table.items() if name not in names}
    data, participants, places = build_data(
        source, None if epochs is None else Epoching(**epochs), folder
    )
    return _DataSet(data, own, participants, places)


def _joined(sets: list[_DataSet], folder: Path, use_own_tables: bool) -> Cohort:
    cohorts = []
    for data, own, participants, _ in sets:
        if not isinstance(data, Cohort):
            raise InputError("Only recordings can be named and joined. Put features in one table.")
        table = None
        if use_own_tables:
            table = _subject_table(own.subject_table, participants, data.subjects, folder)
        cohorts.append(data if table is None else data.with_subjects(table))
    return Cohort.join(*cohorts, names=[each.own.name for each in sets])


def _parse(path: Path) -> tuple[str, _Table]:
    check_file(path, MAX_STUDY_BYTES)
    try:
        text = path.read_text(encoding="utf-8-sig")
        _check_depth(text)
        return text, tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the file: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError("The file is not UTF-8 text; save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"This is not valid TOML: {error}.{_hint(text, error)}") from None


def _check_depth(text: str) -> None:
    """The parser recurses into brackets, and takes quadratic time on long keys and numbers."""
    bare = _STRING_OR_COMMENT.sub("x", text)
    depths = accumulate(1 if sign in "[{" else -1 for sign in re.findall(r"[][{}]", bare))
    n_parts = (piece.count(".") + 1 for piece in re.split(r"[=,\n]", bare))
    if any(depth > MAX_STUDY_DEPTH for depth in chain(depths, n_parts)):
        raise InputError(
            f"Its brackets or dotted keys nest too deeply; the limit is {MAX_STUDY_DEPTH} levels."
        )
    if any(len(word) > _LONGEST_WORD for word in re.findall(r"\w+", bare)):
        raise InputError(f"A number or key is past the limit of {_LONGEST_WORD} characters.")


def _hint(text: str, error: tomllib.TOMLDecodeError) -> str:
    """What is likely to be wrong in the line that the parser stopped at."""
    place = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1 if place else -1]
    return next((f" {hint}" for sign, hint in _SLIPS.items() if re.search(sign, line)), "")


def _subject_table(
    settings: _Table | None, own: Path | None, subjects: list[str], folder: Path
) -> SubjectTable | None:
    roles = _Subjects(**settings or {})
    if (path := locate(roles.table, folder) if roles.table else own) is not None:
        return SubjectTable.read(path, subjects, **roles.model_dump(exclude={"table"}))
    if settings is not None:
        raise InputError(
            "table is missing: the path of a CSV, TSV or .xlsx file with a row a subject."
        )
    return None


def _with_subjects(data: Cohort | FeatureTable, table: SubjectTable) -> Cohort | FeatureTable:
    if isinstance(data, Cohort):
        return data.with_subjects(table)
    if table.mirrored or table.delays:
        raise InputError("A feature table has no channels to mirror or events to delay.")
    noted = replace(data, notes=(*data.notes, *table.notes))
    return noted.with_traits(table.covariates, table.groups)
