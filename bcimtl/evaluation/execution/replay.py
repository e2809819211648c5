"""Replaying each tested subject's trials in the order of recording, through any kind of model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import logit, softmax

from bcimtl.decoding import Decoder
from bcimtl.decoding.inputs import Axes, EpochSets
from bcimtl.errors import within
from bcimtl.evaluation.baselines.running import Reference, RunningBaseline, running_reference
from bcimtl.evaluation.baselines.speller_baselines import RccaBaseline
from bcimtl.evaluation.baselines.transfer import TransferBaseline
from bcimtl.evaluation.execution.adaptation import known_traits
from bcimtl.evaluation.execution.folds import FoldMaker
from bcimtl.evaluation.execution.inputs import NamedModel, ReplayTask
from bcimtl.evaluation.execution.workers import FoldBatch
from bcimtl.evaluation.outcome import joined
from bcimtl.evaluation.splitting.protocol import Size
from bcimtl.evaluation.splitting.splits import Split
from bcimtl.evaluation.splitting.stratification import selection_ids
from bcimtl.models.base import FoldPrediction, Outcome

_SUREST = 1e-9  # Probabilities are clipped, so that no single flash decides a selection.


@dataclass(frozen=True)
class Script:
    """What a model is told of one subject's trials, in the order of recording."""

    task: ReplayTask
    labels: NDArray  # objects; None where the label is never revealed
    n_calibration: int  # These first trials are cued, and so are never stopped.
    sessions: NDArray | None
    selections: NDArray | None = None
    stimuli: NDArray | None = None

    def steps(self) -> list[NDArray[np.intp]]:
        """The rows of each selection in turn, or else of each trial."""
        rows = np.arange(len(self.labels))
        ids = rows if self.selections is None else self.selections
        return np.split(rows, np.flatnonzero(ids[1:] != ids[:-1]) + 1)

    def blank_details(self) -> dict[str, NDArray]:
        """The columns that a replay adds to the predictions, before anything is stopped."""
        n_trials = len(self.labels)
        details = {"is_calibration": np.arange(n_trials) < self.n_calibration}
        if self.selections is None:
            return details | {"seconds_saved": np.zeros(n_trials)}
        return details | {
            "seen": np.ones(n_trials, dtype=bool),
            "chosen": np.zeros(n_trials, dtype=bool),
            "selection_probability": np.zeros(n_trials),
        }


def replay_decoder(person: Decoder, epochs: Sequence[Any], script: Script) -> Outcome:
    """Replay a list of one person's sets of epochs, starting from their Decoder."""
    sets, details = EpochSets.read(epochs, Axes(None, None, None)), script.blank_details()
    whole = np.repeat([axes.seconds for axes in sets.axes], sets.sizes)
    probabilities, task = np.empty((len(sets), len(person.classes_)), dtype=float), script.task
    phases = np.split(np.arange(len(sets)), [script.n_calibration])
    for rows, confidence in zip(phases, (None, task.confidence), strict=True):
        if not len(rows):
            continue
        told = {name: getattr(script, name) for name in ("sessions", "selections", "stimuli")}
        found = person.replay(
            sets.take(rows),
            script.labels[rows],
            stimulus_groups=task.groups,
            confidence=confidence,
            **{name: values[rows] for name, values in told.items() if values is not None},
        )
        person, probabilities[rows] = found.decoder, found.probabilities
        if found.selections is not None:
            assert script.stimuli is not None
            details["seen"][rows] = found.seen
            steps = (step for step in script.steps() if rows[0] <= step[0] <= rows[-1])
            for step, choice in zip(steps, found.selections.itertuples(), strict=True):
                details["chosen"][step] = np.isin(script.stimuli[step], choice.chosen)
                details["selection_probability"][step] = choice.probability
        elif confidence is not None:
            details["seconds_saved"][rows] = (whole[rows] - found.seconds).round(3).clip(min=0)
    converged = np.full(len(sets), person.converged_)
    return Outcome(probabilities, converged, person.classes_, details=details)


def replay_baseline(running: RunningBaseline, X: NDArray, script: Script) -> Outcome:
    """Decode each trial or selection of X, and only then let the baseline learn from it."""
    classes, details = running.fitted.classes_, script.blank_details()
    probabilities, converged = np.empty((len(X), len(classes))), np.ones(len(X), dtype=bool)
    for rows in script.steps():
        confidence = None if rows[0] < script.n_calibration else script.task.confidence
        trials, converged[rows] = X[rows], running.model.converged_
        if confidence is not None and isinstance(running.model, RccaBaseline):
            n_times, details["seconds_saved"][rows] = running.model.stop(trials, confidence)
            trials = trials[..., :n_times]
        probabilities[rows] = running.decode(trials)
        if script.selections is not None:
            rows = _choose(probabilities, classes, rows, script, details)
        # What follows a stop was never recorded. Zeros stand for it, to keep one length.
        trials = trials[: len(rows)]
        trials = np.pad(trials, [(0, 0)] * (X.ndim - 1) + [(0, X.shape[-1] - trials.shape[-1])])
        y = None if script.labels[rows[0]] is None else script.labels[rows].astype(str)
        running.learn(trials, y, ends_calibration=rows[-1] + 1 == script.n_calibration)
    return Outcome(probabilities, converged, classes, details=details)


def replay_fixed(found: FoldPrediction, script: Script) -> Outcome:
    """The choices of a model that learns nothing, from its predictions of all the trials."""
    details = script.blank_details()
    for rows in script.steps() if script.selections is not None else ():
        _choose(found.values, found.classes, rows, script, details)
    return Outcome(found.values, found.converged, found.classes, found.rhat, found.ess, details)


def _choose(
    probabilities: NDArray, classes: Any, rows: NDArray, script: Script, details: dict[str, NDArray]
) -> NDArray[np.intp]:
    """Choose a selection's character by summed log odds, and give the rows that it took.

    With a confidence, it stops after the first repetition at which the sums claim that much.
    """
    task = script.task
    assert task.groups is not None
    assert script.stimuli is not None
    names = np.concatenate(task.groups)
    attended = probabilities[rows, classes.tolist().index(task.target)]
    odds = logit(attended.clip(_SUREST, 1 - _SUREST)) - logit(len(task.groups) / len(names))
    sums = np.cumsum(odds[:, None] * (script.stimuli[rows, None] == names), axis=0)
    groups = np.split(sums, np.cumsum([len(group) for group in task.groups])[:-1], axis=1)
    sureness = np.prod([softmax(group, axis=1).max(axis=1) for group in groups], axis=0)
    last = len(rows) - 1
    if task.confidence is not None and rows[0] >= script.n_calibration:
        ends = range(len(names) - 1, len(rows), len(names))
        last = next((end for end in ends if sureness[end] >= task.confidence), last)
    chosen = [own[group[last].argmax()] for own, group in zip(task.groups, groups, strict=True)]
    details["seen"][rows[last + 1 :]] = False
    details["chosen"][rows] = np.isin(script.stimuli[rows], chosen)
    details["selection_probability"][rows] = sureness[last]
    return rows[: last + 1]


@dataclass(frozen=True)
class Newcomer:
    """One tested subject at one size."""

    subject: str
    rows: NDArray[np.intp]  # the subject's places in the trial table, in the order of recording
    X: Any  # their epochs, which are read when needed, or else an array of summaries or features
    script: Script


@dataclass(frozen=True)
class ReplayBatch(FoldBatch):
    """One model that is fitted on its `source`, and replays the newcomers of each split."""

    newcomers: Sequence[Sequence[Newcomer]] = ()
    reference: Reference | None = None  # where a baseline's starts; None for a fixed model

    def predict(self) -> list[FoldPrediction]:
        """An outcome for each split."""
        assert self.source is not None
        fitted, traits = self.model.fit_fold(self.source), known_traits(self.source)
        return [
            joined([self._replay(fitted, traits, each) for each in own], [e.rows for e in own])
            for own in self.newcomers
        ]

    def _replay(self, fitted: Any, traits: dict[str, pd.DataFrame], newcomer: Newcomer) -> Outcome:
        X, script = newcomer.X, newcomer.script
        own = {name: table.loc[[newcomer.subject]] for name, table in traits.items()}
        with within(f"Subject {newcomer.subject}"):
            if isinstance(fitted, Decoder):
                return replay_decoder(fitted.adapt(**own), [X.load()], script)
            if self.reference is None:
                assert self.source is not None
                test = {"X_test": X, "subjects_test": None, "sessions_test": script.sessions}
                found = fitted.adapt(**own).predict_fold(replace(self.source, **test))
                return replay_fixed(found, script)
            running = RunningBaseline(fitted, self.reference)
            if isinstance(fitted, TransferBaseline) and fitted.follows_trials:
                running = RunningBaseline(*fitted.running())
            return replay_baseline(running, np.asarray(X), script)


def replay_batch(
    contender: NamedModel, splits: Sequence[tuple[Size, Split]], seed: int, maker: FoldMaker
) -> ReplayBatch:
    """The batch of splits that share their sources."""
    first, reduced, manner = splits[0][1], maker.reduced, contender.manner
    assert first.given is not None
    nobody = np.zeros_like(first.test)
    # A fixed model meets its newcomers as it would without calibration.
    shared = first.given if manner == "fixed" and contender.needs_own_trials else None
    source = maker.fold(contender, first.given, nobody, seed, shared)
    reference: Reference | None = Reference()
    X: Any = None
    if manner == "fixed":
        X = maker.fold(contender, nobody, first.test, seed, shared, first.given).X_test
        reference = None
    elif manner != "replays" and contender.needs_own_trials:
        (stage,) = contender.inputs
        reference = running_reference(stage.feature, reduced.summary(stage.key, first.given))
        X = reduced.summary(stage.key, first.test)
    elif manner != "replays":
        X = maker.fold(contender, nobody, first.test, seed).X_test

    def inputs(subject: str, rows: NDArray[np.intp]) -> Any:
        if X is not None:
            return X[np.flatnonzero(first.test).searchsorted(rows)]
        assert reduced.own is not None
        return reduced.own.store.get(subject, reduced.own.positions[rows])

    newcomers = [list(_newcomers(contender, size, split, inputs)) for size, split in splits]
    title = f"Model {contender.name!r}"
    return ReplayBatch(contender.model, [], source, title, (), newcomers, reference)


def _newcomers(
    contender: NamedModel, size: Size, split: Split, inputs: Callable[[str, NDArray], Any]
) -> Iterator[Newcomer]:
    trials, task = contender.plan.trials, contender.task
    assert task is not None
    labels = contender.plan.targets.astype(object)
    labels[~split.train] = None
    for subject, own in trials[split.test].sort_values("order").groupby("subject"):
        rows = own.index.to_numpy()
        n_calibration = 0 if size == "all" else int(split.train[rows].sum())
        script = Script(task, labels[rows], n_calibration, own["session"].to_numpy(str))
        if task.groups is not None:
            flashes = {"selections": selection_ids(own), "stimuli": own["stimulus"].to_numpy(str)}
            script = replace(script, **flashes)
        yield Newcomer(str(subject), rows, inputs(str(subject), rows), script)
