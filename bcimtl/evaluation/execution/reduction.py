"""Reducing a cohort to a summary of each trial, one subject at a time."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data import Cohort, FeatureTable, Signals
from bcimtl.data.channels import KINDS, channel_key
from bcimtl.data.duplicates import Copies
from bcimtl.errors import InputError, Problems, listing
from bcimtl.evaluation.digests import digest
from bcimtl.evaluation.execution.cache import Cache
from bcimtl.evaluation.execution.epoch_store import EpochStore, LazyEpochs
from bcimtl.evaluation.execution.inputs import FeatureSet, FeatureStage, in_windows
from bcimtl.evaluation.execution.summaries import SubjectOutline, Summariser
from bcimtl.evaluation.progress import Progress
from bcimtl.evaluation.splitting.protocol import Protocol
from bcimtl.evaluation.splitting.stratification import Mask

TABLE = "table"
"""The key of a feature table's one summary."""

_Outlines = dict[str, SubjectOutline]
_Summaries = dict[str, dict[str, NDArray]]  # by subject, and then by the key of a stage


@dataclass(frozen=True)
class ArtefactChannels:
    """The channels of one kind of artefact, and the subjects who have just these."""

    ch_names: list[str]
    subjects: list[str]


@dataclass(frozen=True)
class OwnEpochs:
    """The subjects' epochs with their own channels, rate and times, as a Decoder takes them."""

    store: EpochStore
    positions: NDArray[np.intp]  # each trial's place among its subject's stored trials
    digests: Mapping[str, str]  # of each subject's samples
    are_alike: bool  # whether everyone has the same channels, rate, times and reference


@dataclass(frozen=True)
class ReducedCohort:
    """What a study keeps of its data. A row is a window, or else a whole trial."""

    trials: pd.DataFrame  # the trial tables, with `subject` and `trial` (from 1)
    summaries: Mapping[str, NDArray]  # by the key of a stage, (n_rows, ...)
    notes: list[str]
    alike: Sequence[str]  # the subjects who have the `axes`: all, if any model takes features
    n_windows: int = 1
    axes: Signals | None = None
    row_axes: Signals | None = None  # those of a window, or else the same
    sites: Mapping[str, ArtefactChannels] = field(default_factory=dict)
    coverage: Mapping[str, Mask] = field(default_factory=dict)  # for summaries of some trials only
    own: OwnEpochs | None = None
    outlines: Mapping[str, SubjectOutline] = field(default_factory=dict)  # as they were recorded

    def per_row(self, values: NDArray | pd.Series) -> NDArray:
        """Repeat each trial's value for its windows."""
        return np.repeat(np.asarray(values), self.n_windows)

    def trials_of(self, subjects: Sequence[str]) -> Mask:
        """A mask of these subjects' trials."""
        return self.trials["subject"].isin(subjects).to_numpy()

    def summary(self, key: str, trials: Mask) -> NDArray:
        """A stage's summaries of these trials' rows."""
        return self.summaries[key][self.per_row(trials[self.coverage.get(key, slice(None))])]

    def own_epochs(self, trials: Mask) -> LazyEpochs:
        """These trials with an item for each subject, in the order of the trial table."""
        assert self.own is not None
        positions = pd.Series(self.own.positions[trials])
        by_subject = positions.groupby(self.trials["subject"].to_numpy()[trials], sort=False)
        return LazyEpochs([self.own.store.get(name, own.to_numpy()) for name, own in by_subject])

    def subject_summary(self, stage: FeatureStage, subject: str, cache: Cache) -> NDArray:
        """One subject's summaries. Those that were not kept are made from the stored epochs."""
        trials = self.trials_of([subject])
        if stage.key in self.summaries and self.coverage.get(stage.key, trials)[trials].all():
            return self.summary(stage.key, trials)
        assert self.own is not None
        assert self.axes is not None
        key = digest(stage.key, self.own.digests[subject], self.axes)
        if entry := cache.get(key):
            return entry["summary"]
        summary = stage.feature.reduce(self.own_epochs(trials)[0].pick(self.axes.ch_names))
        cache.put(key, {"summary": summary})
        return summary

    def with_summaries(
        self, stages: FeatureSet, subjects: Sequence[str], cache: Cache
    ) -> "ReducedCohort":
        """Add the summaries of these subjects, for each stage that their epochs allow."""
        summaries, coverage = dict(self.summaries), dict(self.coverage)
        trials = self.trials_of(subjects)
        ordered = self.trials["subject"][trials].unique()
        for stage in stages:
            with suppress(InputError):
                parts = [self.subject_summary(stage, subject, cache) for subject in ordered]
                summaries[stage.key], coverage[stage.key] = np.concatenate(parts), trials
        return replace(self, summaries=summaries, coverage=coverage)


def reduce_table(table: FeatureTable) -> ReducedCohort:
    """A feature table is reduced already, and has one summary."""
    return ReducedCohort(table.trials, {TABLE: table.X}, list(table.notes), table.subjects)


def reduce_cohort(cohort: Cohort, summarise: Summariser, progress: Progress) -> ReducedCohort:
    """Load each subject, run the features' per-trial stage, and let the epochs go.

    Features need one set of channels, rate and reference. If the subjects turn out to differ, and
    any model takes features, all are read a second time.
    """
    outlines, summaries = _reduce_each(cohort, summarise, progress)
    own, layouts = outlines, [each.layout for each in outlines.values()]
    positions = {name: np.arange(len(each.table)) for name, each in own.items()}
    if summarise.required and (agreed := cohort.agreed(layouts)) is not cohort:
        outlines, summaries = _reduce_each(agreed, replace(summarise, store=None), progress)
        if summarise.store:
            positions = _keep_shared_trials(own, outlines, summaries)
    alike = _commonest_axes(outlines)
    axes = outlines[alike[0]].axes
    _check_compatible(outlines, axes, summarise)
    alike = cohort.subjects if summarise.required else alike

    tables = [
        outline.table.assign(subject=name, trial=np.arange(len(outline.table)) + 1)
        for name, outline in outlines.items()
    ]
    trials, sites = pd.concat(tables, ignore_index=True), _commonest_sites(outlines)
    joined, coverage = {}, {}
    for key, stage in summarise.stages.items():
        if stage.site and stage.site not in sites:
            continue
        having = sites[stage.site].subjects if stage.site else cohort.subjects
        parts = [summaries[name].pop(key) for name in having]
        if all(len(part) and part.shape[1:] == parts[0].shape[1:] for part in parts):
            joined[key] = np.concatenate(parts)
            coverage[key] = trials["subject"].isin(having).to_numpy()
    rows = _rows_of_a_trial(axes, summarise.protocol)
    stored = None
    if summarise.store:
        stored = OwnEpochs(
            summarise.store,
            np.concatenate(list(positions.values())),
            {name: _epochs_digest(each, summarise.protocol) for name, each in own.items()},
            len(_commonest_axes(own)) == len(own) and len({x.reference for x in layouts}) == 1,
        )
    notes = _notes(cohort, outlines)
    shapes = len(rows.data), axes, rows.axes()
    return ReducedCohort(trials, joined, notes, alike, *shapes, sites, coverage, stored, own)


def _reduce_each(
    cohort: Cohort, summarise: Summariser, progress: Progress
) -> tuple[_Outlines, _Summaries]:
    outlines: _Outlines = {}
    summaries: _Summaries = {}
    problems, copies, order = Problems(), Copies(), None
    seen: dict[str, str] = {}
    for done, subject in enumerate(cohort.subjects):
        progress("Loading subjects", done, len(cohort))
        with problems.gather():
            outlines[subject], summaries[subject] = summarise(cohort, subject, order)
            order = order or list(outlines[subject].axes.ch_names)
            _refuse_copies(subject, outlines[subject], copies, seen)
    progress("Loading subjects", len(cohort), len(cohort))
    problems.raise_any()
    return outlines, summaries


def _keep_shared_trials(
    own: _Outlines, agreed: _Outlines, summaries: _Summaries
) -> dict[str, NDArray[np.intp]]:
    """Leave out of `agreed` and `summaries` the trials that `own` lacks, and locate the rest in it.

    `reject` can drop other trials once channels or the reference change, but every model must be
    scored on the same ones. A trial is recognised by its recording and its time.
    """
    positions = {}
    for name, outline in agreed.items():
        before, after = (
            table[["recording", "label"]].assign(time=(table["start"] + table["stop"]) / 2)
            for table in (own[name].table, outline.table)
        )
        if before["time"].isna().any() or after["time"].isna().any():
            if before["label"].tolist() != after["label"].tolist():
                raise InputError(
                    f"Subject {name}: reject drops other trials on the subject's own channels "
                    "than on the common ones. Give the Decoder a study of its own, or set channels."
                )
            positions[name] = np.arange(len(after))
            continue
        found = pd.merge_asof(
            after.reset_index(names="row").sort_values("time"),
            before.reset_index(names="position").sort_values("time"),
            on="time",
            by=["recording", "label"],
            direction="nearest",
            tolerance=2 / outline.axes.sfreq,
        ).sort_values("row")["position"]
        shared = found.notna().to_numpy()
        positions[name] = found[shared].to_numpy(np.intp)
        if not shared.all():
            note = (
                f"{np.sum(~shared)} more trials were left out, as reject drops them for a Decoder."
            )
            table = outline.table[shared].reset_index(drop=True)
            agreed[name] = replace(outline, table=table, notes=(*outline.notes, note))
            summaries[name] = {
                key: rows[np.repeat(shared, len(rows) // len(shared))]
                for key, rows in summaries[name].items()
            }
    return positions


def _commonest_axes(outlines: _Outlines) -> list[str]:
    """The largest set of subjects who have the same channels, rate and times."""
    subjects = defaultdict(list)
    for name, outline in outlines.items():
        axes = outline.axes
        times = round(axes.sfreq, 3), round(axes.tmin * axes.sfreq), axes.data.shape[2]
        subjects[frozenset(map(channel_key, axes.ch_names)), times].append(name)
    return max(subjects.values(), key=len)


def _check_compatible(outlines: _Outlines, axes: Signals, summarise: Summariser) -> None:
    """Features need the same axes of everyone. A Decoder needs only as many windows a trial."""
    problems, protocol = Problems(), summarise.protocol
    n_windows = len(_rows_of_a_trial(axes, protocol).data)
    for name, outline in outlines.items():
        with problems.gather(f"Subject {name}"):
            if summarise.required:
                outline.axes.like(axes)
            elif (n := len(_rows_of_a_trial(outline.axes, protocol).data)) != n_windows:
                raise InputError(
                    f"A trial has {n} windows here, but {n_windows} for most subjects. Give "
                    "everyone's epochs the same times and rate."
                )
    if len({tuple(outline.table) for outline in outlines.values()}) > 1:
        problems.found.append("Only some subjects give each trial's selection and stimulus.")
    problems.raise_any()


def _rows_of_a_trial(axes: Signals, protocol: Protocol) -> Signals:
    return in_windows(replace(axes, data=np.zeros((1, *axes.data.shape[1:]))), protocol)


def _epochs_digest(outline: SubjectOutline, protocol: Protocol) -> str:
    return digest(outline.hashes, outline.axes, protocol.window, protocol.step)


def _commonest_sites(outlines: _Outlines) -> dict[str, ArtefactChannels]:
    sites = {}
    for kind in KINDS:
        sets = {s: tuple(map(channel_key, each.sites[kind])) for s, each in outlines.items()}
        for commonest, _ in Counter(filter(None, sets.values())).most_common(1):
            having = [subject for subject, own in sets.items() if own == commonest]
            sites[kind] = ArtefactChannels(outlines[having[0]].sites[kind], having)
    return sites


def _refuse_copies(
    subject: str, outline: SubjectOutline, copies: Copies, seen: dict[str, str]
) -> None:
    """A trial that occurs twice could train the model that it then tests."""
    copies.refuse(subject, outline.fingerprints)
    for index, recording in enumerate(outline.table["recording"].tolist()):
        where = f"trial {index + 1} of subject {subject} (recording {recording})"
        if (first := seen.setdefault(outline.hashes[index], where)) != where:
            cause = "Both are flat." if outline.is_flat[index] else "Is a recording there twice?"
            raise InputError(f"The same samples make up {first} and {where}. {cause}")


def _notes(cohort: Cohort, outlines: _Outlines) -> list[str]:
    """The cohort's notes, and each of the subjects' once, with the subjects whom it concerns."""
    concerned = defaultdict(list)
    for name, outline in outlines.items():
        # The name of a subject's only recording would keep a note apart from everyone else's.
        recordings = outline.table["recording"].unique()
        for note in outline.notes:
            is_shortened = len(recordings) == 1
            concerned[note.removeprefix(f"{recordings[0]}: " * is_shortened)].append(name)
    return [*cohort.notes, *(f"{_whose(who, cohort)}: {note}" for note, who in concerned.items())]


def _whose(subjects: list[str], cohort: Cohort) -> str:
    if len(subjects) == len(cohort):
        return "All subjects"
    count = f"{len(subjects)} subjects, " if len(subjects) > 1 else "Subject "
    return count + listing(subjects)
