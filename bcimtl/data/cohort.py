"""The subjects of a study, loaded one at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self, get_args

import mne
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bcimtl.checks import check_choice
from bcimtl.data.events import EventMap, choose_map
from bcimtl.data.io.mne_epochs import trials_of
from bcimtl.data.io.reading import files_behind, read_raw
from bcimtl.data.layout import SignalLayout, common_layout
from bcimtl.data.names import find_id, id_key, id_text
from bcimtl.data.preprocessing.epoching import Epoching
from bcimtl.data.preprocessing.label_copies import without_label_channels
from bcimtl.data.preprocessing.loader import RecordingLoader, Treatment, treat
from bcimtl.data.preprocessing.targets import as_targets, with_targets_only
from bcimtl.data.recording import Recording
from bcimtl.data.subject_table import SubjectTable
from bcimtl.data.trials import (
    Trials,
    channel_names,
    check_epoch_shape,
    join_trials,
    text_per_trial,
    trial_table,
)
from bcimtl.errors import InputError, listing, suggest, within

_RECORDING_FIELDS = ("session", "run", "task")
Task = Literal["classification", "regression"]
DATASET = "dataset"
"""The level of groups that says which of several joined data sets a subject is from."""


class Cohort:
    """Subjects whose trials are read only when asked for, and not kept.

    `loaders` maps each subject to a function that returns their `Trials`. `covariates` and
    `groups` (from the outermost level inwards) are tables indexed by subject, which a study passes
    to its models. Subject ids are kept as text, and so are labels, except `for_regression`.
    """

    def __init__(
        self,
        loaders: Mapping[Any, Callable[[], Trials]],
        covariates: pd.DataFrame | None = None,
        notes: Sequence[str] = (),
        groups: pd.DataFrame | None = None,
    ) -> None:
        self._loaders = {id_text(subject): load for subject, load in loaders.items()}
        if not loaders:
            raise InputError("A cohort needs at least one subject.")
        if len(self._loaders) < len(loaders):
            raise InputError(f"Two subject ids read the same as text: {listing(loaders)}.")
        self.subjects = list(self._loaders)
        self.covariates = rows_for(self.subjects, covariates, "covariates")
        self.groups = rows_for(self.subjects, groups, "groups")
        self._treatments = dict.fromkeys(self.subjects, Treatment())
        self.notes = tuple(notes)
        self.datasets: pd.Series | None = None  # each subject's, in a cohort from `join`

    def __len__(self) -> int:
        return len(self.subjects)

    def __repr__(self) -> str:
        return f"<Cohort of {len(self)} subjects: {listing(self.subjects)}>"

    @property
    def epoching(self) -> Epoching | None:
        """How recordings become trials; None if any come as trials already.

        Of joined data sets, it holds only the settings on which they agree.
        """
        first, *others = (getattr(load, "epoching", None) for load in self._loaders.values())
        others = [each for each in others if each is not first]
        if first is None or not others:
            return first
        if None in others:
            return None
        shared = {k: v for k, v in first if all(getattr(each, k) == v for each in others)}
        return Epoching.model_construct(**shared)

    @property
    def task(self) -> Task:
        """Whether the trials' labels are classes or numbers."""
        return "regression" if self._treatments[self.subjects[0]].graded else "classification"

    def for_regression(self, target: str | None = None) -> Self:
        """A copy in which each trial's `label` is a number, or NaN if it has none.

        The numbers are in the column `target` of the recordings' events or metadata. Without one,
        they are the labels themselves, as events or file names give them.
        """
        return self._treated(lambda subject: {"graded": True, "target": target})

    def with_targets_only(self) -> Self:
        """A copy without the trials that have no number. Classes are never missing."""
        is_graded = self.task == "regression"
        return self._treated(lambda subject: {"labelled_only": True}) if is_graded else self

    def load(self, subject: str | int) -> Trials:
        """Read one subject's trials. Subjects may differ in layout until the cohort is `agreed`."""
        (subject,) = select_subjects([subject], self.subjects)
        load, treatment = self._loaders[subject], self._treatments[subject]
        with within(f"Subject {subject}"):
            is_uncut = isinstance(load, RecordingLoader)
            trials = load(treatment) if is_uncut else treat(load(), treatment)  # type: ignore[call-arg]
            return with_targets_only(trials) if treatment.labelled_only else trials

    def recipe(self, subject: str) -> tuple[object, list[Path]] | None:
        """The settings and files that decide a subject's trials; None if they are not on disk."""
        load = self._loaders[subject]
        if not isinstance(load, RecordingLoader) or not load.on_disk:
            return None
        with within(f"Subject {subject}"):
            recordings = list(load.each())
            files = [file for each in recordings if each.path for file in files_behind(each.path)]
        return (recordings, load.epoching, self._treatments[subject]), files

    def with_artefact_channels(self) -> Self:
        """A copy whose trials hold the unused frontal, EOG and EMG channels as their `extra`."""
        return self._treated(lambda subject: {"artefacts": True})

    def agreed(self, layouts: Sequence[SignalLayout] | None = None) -> Self:
        """The cohort with one set of channels, rate and reference; itself, if it has them.

        `layouts` are those of the subjects' trials. Without them, every subject is read.
        """
        layouts = layouts or [self.load(subject).layout for subject in self.subjects]
        asked = self.epoching and self.epoching.missing_channels
        interpolate = None if asked is None else asked == "interpolate"
        layout = common_layout(layouts, interpolate)
        return self if layout is None else self._treated(lambda subject: {"layout": layout})

    def with_subjects(self, table: SubjectTable) -> Self:
        """A copy with the covariates, groups, mirroring and delays that a subject table gives."""
        mirrored, delays = table.mirrored, table.delays
        cohort = self._treated(lambda s: {"mirror": s in mirrored, "delay": delays.get(s, 0.0)})
        cohort.covariates, cohort.groups = table.covariates, self._within_datasets(table.groups)
        cohort.notes = (*self.notes, *table.notes)
        return cohort

    def with_event_maps(
        self, maps: Sequence[EventMap | Mapping[str, Any]], table: SubjectTable | None = None
    ) -> Self:
        """A copy whose classes depend on the subject, data set, session, run, task or a column.

        The columns are those of `table`. A recording that no map applies to keeps its classes, or
        is left out if it has none.
        """
        own: dict[str, list[EventMap]] = {subject: [] for subject in self.subjects}
        for each in map(EventMap.of, maps):
            when = {name.strip().lower(): values for name, values in each.when.items()}
            subjects = select_subjects(when.pop("subject", None), self.subjects)
            if self.datasets is not None and DATASET in when:
                subjects = self._in_datasets(when.pop(DATASET), subjects)
            for name in [name for name in when if name not in _RECORDING_FIELDS]:
                if table is None or not table.has(name):
                    raise InputError(
                        f"when names {name!r}, which is neither subject, session, run or task nor "
                        "a column of the subject table."
                    )
                matching = table.matching({name: when.pop(name)})
                subjects = [subject for subject in subjects if subject in matching]
            narrowed = EventMap(when=when, events=each.events)
            if subjects and not any(self._may_apply(narrowed, subject) for subject in subjects):
                raise InputError(f"No recording meets {when}. Is that field in the path pattern?")
            for subject in subjects:
                own[subject].append(narrowed)
        return self._treated(lambda s: {"event_maps": own[s], "mapped_only": bool(maps)})

    def check_classes(self, labels: Mapping[str, Iterable[str]]) -> None:
        """Refuse joined data sets that name their classes differently; `labels` are by subject.

        A model could otherwise tell such classes apart by the amplifier that recorded them.
        """
        if self.task == "regression":
            return
        found: dict[str, set[str]] = {}
        for subject, own in labels.items() if self.datasets is not None else ():
            found.setdefault(self.datasets[subject], set()).update(own)  # type: ignore[index]
        everything = set().union(*found.values())
        if found and (everything not in found.values() or min(map(len, found.values())) < 2):
            each = "; ".join(f"{name!r} has {listing(sorted(own))}" for name, own in found.items())
            raise InputError(
                f"The data sets have different classes: {each}. Give the same class the same name "
                "in each, with their events or an event map."
            )

    def _in_datasets(self, names: Sequence[str], subjects: Sequence[str]) -> list[str]:
        assert self.datasets is not None
        known, chosen = self.datasets.unique().tolist(), set()
        for name in names:
            if (found := find_id(name, known)) is None:
                raise InputError(f"There is no data set {name!r}. {suggest(name, known)}")
            chosen.add(found)
        return [subject for subject in subjects if self.datasets[subject] in chosen]

    def _within_datasets(self, groups: pd.DataFrame | None) -> pd.DataFrame | None:
        """The groups under an outermost level of data sets, unless they have such a level."""
        if self.datasets is None or (groups is not None and DATASET in groups):
            return groups
        return pd.concat([self.datasets.to_frame(DATASET), groups], axis=1)

    def _may_apply(self, event_map: EventMap, subject: str) -> bool:
        load = self._loaders[subject]
        if not isinstance(load, RecordingLoader) or callable(load.recordings):
            return True  # Its recordings are not known before they are read.
        return any(choose_map([event_map], each.all_fields) for each in load.recordings)

    def _treated(self, changes: Callable[[str], dict[str, Any]]) -> Self:
        cohort = copy(self)
        cohort._treatments = {s: replace(old, **changes(s)) for s, old in self._treatments.items()}
        return cohort

    @classmethod
    def join(cls, *cohorts: "Cohort", names: Sequence[str | None] | None = None) -> Self:
        """One cohort of several data sets, which may differ in format, channels and rate.

        With a name, a data set's ids become `NAME/ID`. Without one they stay as they are, and must
        not occur in another data set. The data set becomes the outermost level of the groups, as
        `dataset`. A covariate that a data set lacks is unknown for its subjects.
        """
        names = [None] * len(cohorts) if names is None else names
        if not cohorts or not all(isinstance(each, Cohort) for each in cohorts):
            raise InputError("Give join each Cohort as an argument, as in Cohort.join(a, b).")
        if isinstance(names, str) or len(names) != len(cohorts):
            raise InputError(f"names must list a name or None for each of {len(cohorts)} cohorts.")
        if len({each.task for each in cohorts}) > 1:
            raise InputError("Some data sets have classes and others numbers. Give all one task.")
        titles = [id_text(name or f"data {i + 1}") for i, name in enumerate(names)]
        if len(set(map(id_key, titles))) < len(titles):
            raise InputError(f"Each data set needs a name of its own, not {listing(titles)}.")
        loaders, treatments, homes, notes = {}, {}, {}, []
        seen: dict[str, str] = {}
        covariates: list[pd.DataFrame] = []
        groups: list[pd.DataFrame] = []
        for cohort, name, title in zip(cohorts, names, titles, strict=True):
            ids = {old: f"{title}/{old}" if name else old for old in cohort.subjects}
            if shared := [new for new in ids.values() if id_key(new) in seen]:
                raise InputError(
                    f"Subject {listing(shared)} is in both {seen[id_key(shared[0])]!r} and "
                    f"{title!r}. If these are different people, give the data sets names, which "
                    "are put before their ids. If not, leave them out of one data set."
                )
            for old, new in ids.items():
                loaders[new], treatments[new] = cohort._loaders[old], cohort._treatments[old]
                homes[new] = seen[id_key(new)] = title
            for tables, table in (covariates, cohort.covariates), (groups, cohort.groups):
                tables += [] if table is None else [table.rename(index=ids)]
            notes += [f"{title}: {note}" for note in cohort.notes]
        joined = cls(loaders, pd.concat(covariates).reindex(homes) if covariates else None, notes)
        joined._treatments, joined.datasets = treatments, pd.Series(homes, name=DATASET)
        inner = None
        if groups:  # At a level that a data set lacks, its subjects are one group.
            inner = pd.concat([each.astype(object) for each in groups]).reindex(homes)
            inner = inner.apply(lambda level: level.where(level.notna(), joined.datasets))
        joined.groups = joined._within_datasets(inner)
        return joined

    @classmethod
    def from_arrays(
        cls,
        X: ArrayLike,
        y: ArrayLike,
        subjects: ArrayLike,
        *,
        sfreq: float,
        runs: ArrayLike = "1",
        sessions: ArrayLike = "1",
        selections: ArrayLike | None = None,
        stimuli: ArrayLike | None = None,
        ch_names: Sequence[str] | None = None,
        tmin: float = 0.0,
        task: Task | None = None,
        covariates: pd.DataFrame | None = None,
        groups: pd.DataFrame | None = None,
    ) -> Self:
        """From epochs X (n_trials, n_channels, n_times), in the order of recording.

        `y`, `subjects`, `runs`, `sessions`, and a speller's `selections` and `stimuli` hold one
        value a trial. An array does not tell where its epochs lay in time, so overlapping epochs
        must share a run. With `task="regression"`, y holds numbers, and NaN where there is none.
        """
        data = np.asarray(X)  # Each subject is converted when loaded, so nothing is copied here.
        check_epoch_shape(data)
        ids = text_per_trial(subjects, "subject", len(data))
        is_graded = is_regression(task)
        table = trial_table(
            len(data),
            "" if is_graded else y,
            runs=runs,
            sessions=sessions,
            selections=selections,
            stimuli=stimuli,
        )
        if is_graded:
            if np.shape(y) != (len(data),):
                raise InputError(f"There are {len(data)} trials, but y has shape {np.shape(y)}.")
            table["label"] = as_targets(y, "y")
        table["recording"] = table["session"] + "/" + table["run"]
        names = channel_names(ch_names, data.shape[1])

        def load(subject: str) -> Trials:
            rows = ids == subject
            own = table[rows].reset_index(drop=True)
            trials = Trials(data[rows].astype(float, copy=False), sfreq, names, tmin, own)
            return without_label_channels(trials)

        loaders = {subject: partial(load, subject) for subject in pd.unique(ids)}
        cohort = cls(loaders, covariates, groups=groups)
        return cohort.for_regression() if is_graded else cohort

    @classmethod
    def from_epochs(
        cls,
        epochs: Mapping[Any, mne.BaseEpochs | Sequence[mne.BaseEpochs]],
        *,
        channels: Sequence[str] | None = None,
        filter_reach: float | None = None,
        target: str | None = None,
        covariates: pd.DataFrame | None = None,
        groups: pd.DataFrame | None = None,
    ) -> Self:
        """From each subject's `mne.Epochs`, or a list with one for each separate recording.

        Labels are the event names. Each item of a list is a run, unless the metadata has a `run`
        column; `session`, `selection` and `stimulus` columns are used too. `filter_reach` is how
        far (s) your filters look to each side; by default, as far as MNE's default FIR for the
        passband in `info`. For regression, `target` names the metadata's column of numbers.
        """

        def load(runs: Any) -> Trials:
            numbered = enumerate(_as_runs(runs, mne.BaseEpochs), start=1)
            parts = [
                trials_of(each, str(i), channels, filter_reach, target) for i, each in numbered
            ]
            return without_label_channels(join_trials(parts))

        loaders = {subject: partial(load, runs) for subject, runs in epochs.items()}
        cohort = cls(loaders, covariates, groups=groups)
        return cohort if target is None else cohort.for_regression()

    @classmethod
    def from_raws(
        cls,
        raws: Mapping[Any, mne.io.BaseRaw | Sequence[mne.io.BaseRaw]],
        events: Mapping[Any, Any] | Sequence[Any],
        epoching: Epoching,
        *,
        covariates: pd.DataFrame | None = None,
        groups: pd.DataFrame | None = None,
    ) -> Self:
        """From each subject's `mne.io.Raw`, or a list with one for each run.

        `events` maps annotations or the codes of a stimulus channel to class names, or lists
        those that are classes.
        """
        pairs = events.items() if isinstance(events, Mapping) else zip(events, events, strict=True)
        labels = {id_text(event): id_text(label) for event, label in pairs}

        def recordings(runs: Any) -> list[Recording]:
            numbered = enumerate(_as_runs(runs, mne.io.BaseRaw), start=1)
            return [
                Recording(partial(read_raw, raw), f"run {i}", labels, str(i)) for i, raw in numbered
            ]

        loaders = {
            subject: RecordingLoader(partial(recordings, runs), epoching)
            for subject, runs in raws.items()
        }
        return cls(loaders, covariates, groups=groups)


def is_regression(task: Any, target: str | None = None) -> bool:
    """Whether the settings `task` and `target` ask for numbers, and not for classes."""
    if task is not None:
        check_choice("task", task, get_args(Task))
    if target is not None and task == "classification":
        raise InputError("target names a column of numbers. For classes, map their events instead.")
    return task == "regression" or target is not None


def select_subjects(wanted: Iterable[str | int] | None, available: Iterable[str]) -> list[str]:
    """The wanted ids as text, or all the available ones."""
    available = list(available)
    if wanted is None:
        return available
    chosen = []
    for typed in map(id_text, wanted):
        if (subject := find_id(typed, available)) is None:
            raise InputError(f"There is no subject {typed!r}. {suggest(typed, available)}")
        if subject in chosen:
            raise InputError(f"Subject {subject!r} is listed twice.")
        chosen.append(subject)
    return chosen


def _as_runs(runs: Any, kind: type) -> list[Any]:
    runs = list(runs) if isinstance(runs, list | tuple) else [runs]
    if not runs or not all(isinstance(run, kind) for run in runs):
        got = listing(type(run).__name__ for run in runs) or "an empty list"
        raise InputError(f"Expected MNE {kind.__name__.removeprefix('Base')} objects, not {got}.")
    return runs


def rows_for(subjects: list[str], table: pd.DataFrame | None, name: str) -> pd.DataFrame | None:
    """These subjects' rows of a table that is indexed by subject; `name` is for messages."""
    if table is None:
        return None
    table = pd.DataFrame(table).rename(index=id_text)
    if absent := [subject for subject in subjects if subject not in table.index]:
        raise InputError(f"{name}, indexed by subject, has no row for {listing(absent)}.")
    if table.index.has_duplicates:
        repeated = table.index[table.index.duplicated()].unique()
        raise InputError(f"{name} has several rows for {listing(repeated)}.")
    return table.loc[subjects]
