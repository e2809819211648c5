"""The subjects of a study, loaded one at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import mne
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bcimtl.data.epoching import Epoching, Recording, epoch_subject
from bcimtl.data.mne_epochs import trials_of
from bcimtl.data.trials import Trials, check_epoch_shape, join_trials, text_per_trial, trial_table
from bcimtl.errors import InputError, listing, suggest


class Cohort:
    """Subjects whose trials are read only when asked for, and not kept.

    `loaders` maps each subject to a function that returns their `Trials`. `covariates` is a
    table indexed by subject. Subject ids and labels are kept as text.
    """

    def __init__(
        self,
        loaders: Mapping[Any, Callable[[], Trials]],
        covariates: pd.DataFrame | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self._loaders = {str(subject): load for subject, load in loaders.items()}
        if not loaders:
            raise InputError("A cohort needs at least one subject.")
        if len(self._loaders) < len(loaders):
            raise InputError(f"Two subject ids read the same as text: {listing(loaders)}.")
        self.subjects = list(self._loaders)
        self.covariates = None if covariates is None else _rows_for(self.subjects, covariates)
        self.notes = tuple(notes)

    def __len__(self) -> int:
        return len(self.subjects)

    def __repr__(self) -> str:
        return f"<Cohort of {len(self)} subjects: {listing(self.subjects)}>"

    def load(self, subject: str | int) -> Trials:
        """Read one subject's trials."""
        (subject,) = select_subjects([subject], self.subjects)
        try:
            return self._loaders[subject]()
        except InputError as error:
            raise InputError(f"Subject {subject}: {error}") from None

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
        ch_names: Sequence[str] | None = None,
        tmin: float = 0.0,
        covariates: pd.DataFrame | None = None,
    ) -> Self:
        """From epochs X (n_trials, n_channels, n_times), in the order of recording.

        `y`, `subjects`, `runs` and `sessions` hold one value a trial. An array does not tell
        where its epochs lay in time, so overlapping epochs must share a run.
        """
        data = np.asarray(X)
        check_epoch_shape(data)
        ids = text_per_trial(subjects, "subject", len(data))
        table = trial_table(len(data), y, runs=runs, sessions=sessions)
        table["recording"] = table["session"] + "/" + table["run"]
        names = [f"ch{i + 1}" for i in range(data.shape[1])] if ch_names is None else list(ch_names)

        def load(subject: str) -> Trials:
            rows = ids == subject
            own = table[rows].reset_index(drop=True)
            return Trials(data[rows].astype(float, copy=False), sfreq, names, tmin, own)

        return cls({subject: partial(load, subject) for subject in pd.unique(ids)}, covariates)

    @classmethod
    def from_epochs(
        cls,
        epochs: Mapping[Any, mne.BaseEpochs | Sequence[mne.BaseEpochs]],
        *,
        channels: Sequence[str] | None = None,
        filter_reach: float | None = None,
        covariates: pd.DataFrame | None = None,
    ) -> Self:
        """From each subject's `mne.Epochs`, or a list with one for each separate recording.

        Labels are the event names. Each item of a list is a run, unless the metadata has a `run`
        column; a `session` column is used too. `filter_reach` is how far (s) your filters look
        to each side; by default, as far as MNE's default FIR for the passband in `info`.
        """

        def load(runs: Any) -> Trials:
            numbered = enumerate(_as_runs(runs, mne.BaseEpochs), start=1)
            return join_trials([trials_of(e, str(i), channels, filter_reach) for i, e in numbered])

        return cls({subject: partial(load, runs) for subject, runs in epochs.items()}, covariates)

    @classmethod
    def from_raws(
        cls,
        raws: Mapping[Any, mne.io.BaseRaw | Sequence[mne.io.BaseRaw]],
        events: Mapping[str, str] | Sequence[str],
        epoching: Epoching,
        *,
        covariates: pd.DataFrame | None = None,
    ) -> Self:
        """From each subject's `mne.io.Raw`, or a list with one for each run.

        `events` maps annotations to class names, or lists the annotations that are classes.
        """
        labels = dict(events) if isinstance(events, Mapping) else {name: name for name in events}

        def load(runs: Any) -> Trials:
            numbered = enumerate(_as_runs(runs, mne.io.BaseRaw), start=1)
            return epoch_subject(
                (Recording(raw, f"run {i}", labels, run=str(i)) for i, raw in numbered), epoching
            )

        return cls({subject: partial(load, runs) for subject, runs in raws.items()}, covariates)


def select_subjects(wanted: Iterable[str | int] | None, available: Iterable[str]) -> list[str]:
    """The wanted ids as text, or all the available ones."""
    available = list(available)
    chosen = available if wanted is None else [str(subject) for subject in wanted]
    for subject in chosen:
        if subject not in available:
            raise InputError(f"There is no subject {subject!r}. {suggest(subject, available)}")
        if chosen.count(subject) > 1:
            raise InputError(f"Subject {subject!r} is listed twice.")
    return chosen


def _as_runs(runs: Any, kind: type) -> list[Any]:
    runs = list(runs) if isinstance(runs, list | tuple) else [runs]
    if not runs or not all(isinstance(run, kind) for run in runs):
        got = listing(type(run).__name__ for run in runs) or "an empty list"
        raise InputError(f"Expected MNE {kind.__name__.removeprefix('Base')} objects, not {got}.")
    return runs


def _rows_for(subjects: list[str], covariates: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(covariates).rename(index=str)
    if absent := [subject for subject in subjects if subject not in table.index]:
        raise InputError(f"covariates, indexed by subject, has no row for {listing(absent)}.")
    if table.index.has_duplicates:
        repeated = table.index[table.index.duplicated()].unique()
        raise InputError(f"covariates has several rows for {listing(repeated)}.")
    return table.loc[subjects]
