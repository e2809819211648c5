"""How accuracy grows with a cohort's people and trials, measured on subsamples of a pilot.

Each fold of people is left out in turn. A Decoder is fitted on some of the others' first trials,
and meets each left-out person as a newcomer. Every size is tested on the same trials, so the
differences between sizes are paired.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import NDArray
from sklearn.base import clone

from bcimtl.checks import check_count
from bcimtl.data import Cohort, Signals, Trials
from bcimtl.decoding import Decoder
from bcimtl.errors import InputError, listing, within
from bcimtl.evaluation.planning.curves import CohortPlan
from bcimtl.evaluation.progress import default_progress
from bcimtl.evaluation.splitting.splits import shares_samples
from bcimtl.evaluation.splitting.stratification import block_folds, run_folds

_SUBJECT_FOLDS = 4
_TRIAL_FOLDS = 3
_FEWEST_SUBJECTS = 3
_FEWEST_PER_CLASS = 2  # A class's noise cannot be learned from one trial.


def plan_cohort(
    decoder: Decoder,
    cohort: Cohort,
    *,
    n_subjects: Sequence[int] | None = None,
    n_trials: Sequence[int] | None = None,
    calibration: int | None = None,
    n_jobs: int | None = None,
    seed: int = 0,
) -> CohortPlan:
    """Measure a new person's accuracy with more people in the cohort, and with more trials each.

    Parameters
    ----------
    decoder : Decoder
        Only its settings are used.
    cohort : Cohort
        The pilot, which is held in memory. `Cohort.from_epochs` makes one of MNE's epochs.
    n_subjects, n_trials : whole numbers
        The people in the cohort, and the trials of each, of all classes together. Each is varied
        with the other at its largest. By default a quarter, a half and all that the pilot allows.
    calibration : int or None
        The new person's own labelled trials. By default they record as many as everyone else.
    n_jobs : processes; by default one a core, with the same results
    seed : decides who is left out together, and who is drawn into the smaller cohorts.
    """
    if not isinstance(decoder, Decoder):
        raise InputError(f'decoder must be a Decoder, such as Decoder("erp"), not {decoder!r}.')
    if not isinstance(cohort, Cohort):
        raise InputError(
            f"cohort must be a Cohort, not this {type(cohort).__name__}. See Cohort.from_epochs "
            "and Cohort.from_arrays."
        )
    decoder.check_settings()
    parallel = Parallel(
        -1 if n_jobs in (None, -1) else check_count("n_jobs", n_jobs), return_as="generator"
    )
    if len(cohort) < _FEWEST_SUBJECTS:
        raise InputError(f"A pilot needs {_FEWEST_SUBJECTS} subjects, but has {len(cohort)}.")
    rng = np.random.default_rng(check_count("seed", seed, least=0))
    order = rng.permutation(cohort.subjects).tolist()
    folds = [order[start::_SUBJECT_FOLDS] for start in range(min(_SUBJECT_FOLDS, len(order)))]
    cohort_sizes = _sizes("n_subjects", n_subjects, 1, len(order) - len(folds[0]))

    people = {subject: _Person.of(subject, cohort.load(subject)) for subject in cohort.subjects}
    cohort.check_classes({subject: set(each.labels) for subject, each in people.items()})
    n_classes = len(set().union(*(each.labels for each in people.values())))
    n_spare = int(np.median([len(pool) for each in people.values() for pool in each.pools]))
    most = n_spare
    if calibration is not None:
        check_count("calibration", calibration, least=0, most=n_spare)
        most = int(np.median([len(each.labels) for each in people.values()]))
    trial_sizes = _sizes("n_trials", n_trials, _FEWEST_PER_CLASS * n_classes, most)
    sizes = [(size, trial_sizes[-1]) for size in cohort_sizes]
    sizes += [(cohort_sizes[-1], length) for length in trial_sizes[:-1]]

    # Balanced accuracy asks for decisions that expect every class equally.
    balanced, jobs = clone(decoder).set_params(class_frequencies="balanced"), []
    for fold in folds:
        others = rng.permutation([subject for subject in order if subject not in fold]).tolist()
        for size, length in sizes:
            sources, targets = ({s: people[s] for s in each} for each in (others[:size], fold))
            own = length if calibration is None else calibration
            jobs.append(delayed(_newcomer_scores)(balanced, sources, targets, length, own))
    rows = []
    with default_progress() as progress:
        progress("Planning", 0, len(jobs))
        for done, found in enumerate(parallel(jobs), start=1):
            rows += found
            progress("Planning", done, len(jobs))
    scores = pd.DataFrame(rows, columns=["subject", "n_subjects", "n_trials", "accuracy"])
    scores = scores.sort_values(["n_subjects", "n_trials", "subject"], ignore_index=True)
    return CohortPlan(scores, calibration, chance=1 / n_classes)


@dataclass(frozen=True)
class _Person:
    """One person's trials, and the rows that test and that may calibrate in each of their folds."""

    trials: Trials
    labels: NDArray
    tests: list[NDArray]
    pools: list[NDArray]

    @classmethod
    def of(cls, subject: str, trials: Trials) -> Self:
        """Hold out whole runs if each fold then holds every class, or else consecutive blocks."""
        table, labels = trials.table.assign(subject=subject), trials.table["label"].to_numpy(str)
        if len(set(labels)) < 2:
            raise InputError(f"Subject {subject} has only one class, {listing(set(labels))}.")
        folds = block_folds(table, _TRIAL_FOLDS, is_regression=False)
        if table.groupby(["session", "run"]).ngroups >= _TRIAL_FOLDS:
            runs = run_folds(table, _TRIAL_FOLDS, is_regression=False)
            if np.count_nonzero(pd.crosstab(runs, labels)) == _TRIAL_FOLDS * len(set(labels)):
                folds = runs
        tests = [folds == fold for fold in np.unique(folds)]
        pools = [np.flatnonzero(~test & ~shares_samples(table, test)) for test in tests]
        return cls(trials, labels, list(map(np.flatnonzero, tests)), pools)

    def first(self, n_trials: int, rows: NDArray | None = None) -> NDArray:
        """The first of these rows of each class, in the shares of all of the person's trials.

        Fixed shares keep a calibration from telling which classes are left for the test.
        """
        rows = np.arange(len(self.labels)) if rows is None else rows
        labels = pd.Series(self.labels[rows])
        counts = labels.map(pd.Series(self.labels).value_counts())
        places = labels.groupby(labels).cumcount()
        order = np.argsort(((places + 0.5) / counts).where(places > 0, 0).to_numpy(), kind="stable")
        return rows[np.sort(order[:n_trials])]

    def signals(self, rows: NDArray) -> Signals:
        """The epochs of these rows."""
        own = self.trials
        return Signals(own.data[rows], own.sfreq, own.ch_names, own.tmin, positions=own.positions)

    def sessions(self, rows: NDArray) -> NDArray:
        """The sessions of these rows."""
        return self.trials.table["session"].to_numpy(str)[rows]

    def accuracy(self, fitted: Decoder, n_calibration: int) -> float:
        """Balanced accuracy over all trials, each after a calibration outside its own fold."""
        is_right = np.zeros(len(self.labels))
        for test, pool in zip(self.tests, self.pools, strict=True):
            if len(rows := self.first(n_calibration, pool)):
                X, y = self.signals(rows), self.labels[rows]
                personal = fitted.adapt(X, y, sessions=self.sessions(rows))
            else:
                personal = fitted.adapt()
            predicted = personal.predict(self.signals(test), sessions=self.sessions(test))
            is_right[test] = predicted == self.labels[test]
        return float(pd.Series(is_right).groupby(self.labels).mean().mean())


def _newcomer_scores(
    decoder: Decoder,
    sources: Mapping[str, _Person],
    targets: Mapping[str, _Person],
    n_trials: int,
    n_calibration: int,
) -> list[tuple[str, int, int, float]]:
    """Fit one cohort of `sources`, and score each of the `targets`."""
    parts = [(person, person.first(n_trials)) for person in sources.values()]
    with within(f"The cohort of subject {listing(sources)} with {n_trials} trials each"):
        fitted = clone(decoder).fit(
            [person.signals(rows) for person, rows in parts],
            [person.labels[rows] for person, rows in parts],
            list(sources),
            sessions=[person.sessions(rows) for person, rows in parts],
        )
    scores = []
    for subject, person in targets.items():
        with within(f"Subject {subject}"):
            scores.append((subject, len(sources), n_trials, person.accuracy(fitted, n_calibration)))
    return scores


def _sizes(name: str, given: Any, least: int, most: int) -> list[int]:
    """The rising sizes that were asked for, or else a quarter, a half and all of the `most`."""
    if most < least:
        raise InputError(f"The pilot's subjects can spare {most} trials each, but need {least}.")
    if given is None:
        return sorted({max(least, round(most / share)) for share in (4, 2, 1)})
    sizes = sorted({check_count(name, each, least) for each in np.ravel(given).tolist()})
    if not sizes or sizes[-1] > most:
        raise InputError(
            f"{name} must list sizes from {least} to {most}, not {given!r}. That is the most that "
            "this pilot leaves beside the test, and nothing is extrapolated."
        )
    return sizes
