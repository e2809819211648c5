"""A study: every model at every training size, scored on the same test trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bcimtl.data import Cohort, Signals
from bcimtl.errors import InputError, listing
from bcimtl.evaluation import cautions, scores
from bcimtl.evaluation.batches import Batch, derive_seed, fit_batches
from bcimtl.evaluation.kinds import DEFAULT_MODELS, ModelSpec, build_models
from bcimtl.evaluation.protocol import Protocol, Size
from bcimtl.evaluation.reduction import Progress, ReducedCohort, reduce_cohort
from bcimtl.evaluation.splits import Split, make_splits, shuffled_labels, training_trials
from bcimtl.features import EpochFeatures, TangentSpace
from bcimtl.models.base import Fold, FoldPrediction, MultitaskClassifier


@dataclass(frozen=True, repr=False)
class StudyResult:
    """A study's tables, and what it takes to read them."""

    results: pd.DataFrame  # a row for each subject, model and training size
    predictions: pd.DataFrame  # a row for each test trial (or window), model and training size
    cautions: list[str]  # reasons to doubt the scores
    notes: list[str]  # what was left out or changed
    protocol: Protocol
    features: Sequence[EpochFeatures]
    models: Mapping[str, MultitaskClassifier]
    axes: Signals  # the epochs' rate, channels and times

    @property
    def summary(self) -> pd.DataFrame:
        """Means over subjects for each model and size, with the margins of 95% intervals."""
        return scores.summarise(self.results)

    @property
    def differences(self) -> pd.DataFrame:
        """Paired differences between models, averaged over sizes, with their margins."""
        return scores.compare(self.results)

    def __repr__(self) -> str:
        return "\n".join([self.summary.round(3).to_string(index=False), *self.cautions])


def run_study(
    cohort: Cohort,
    features: EpochFeatures | Sequence[EpochFeatures] | None = None,
    models: Mapping[str, ModelSpec] | None = None,
    *,
    n_jobs: int | None = None,
    progress: Progress = lambda stage, done, total: None,
    **evaluation: Any,
) -> StudyResult:
    """Cross-validate models within subjects, with all subjects trained at once.

    `features` is one transformer or several side by side (default: `TangentSpace()`). `models`
    maps names to estimators or to their settings (default: stl, pooled and mtl). The other
    keywords are those of a study file's `[evaluation]`: `n_per_class`, `split_by`, `folds`,
    `window`, `step`, `score_by`, `shuffle_labels` and `seed`. `n_jobs` is the number of
    processes (default: one a core) and has no effect on the results.
    """
    protocol = Protocol(**evaluation)
    transformers = _as_features(features)
    specs = {name: {} for name in DEFAULT_MODELS} if models is None else models
    estimators = build_models(specs, transformers)
    if n_jobs is not None and n_jobs < 1:
        raise InputError(f"n_jobs must be at least 1, or None for every core, not {n_jobs}.")

    with threadpool_limits(1):  # for the same features on any number of cores
        reduced = reduce_cohort(cohort, transformers, protocol, progress)
        classes = sorted(reduced.trials["label"].unique())
        if len(classes) < 2:
            raise InputError(f"The trials have only one class, {listing(classes)}.")
        splits = make_splits(reduced.trials, protocol)
        doubts = [*cautions.design_cautions(reduced.trials, splits)]
        doubts += [feature.caution for feature in transformers if feature.caution]
        if protocol.shuffle_labels:
            rng = np.random.default_rng(derive_seed(protocol.seed, "labels"))
            labels = shuffled_labels(reduced.trials, splits, rng)
            reduced = replace(reduced, trials=reduced.trials.assign(label=labels))
            doubts = [cautions.SHUFFLED]
        folds = {n: [_fold(reduced, split, n) for split in splits] for n in protocol.n_per_class}

    plan = [(name, size) for name in estimators for size in folds]
    batches = [
        Batch(estimators[name], _seeded(folds[size], protocol.seed, name, size))
        for name, size in plan
    ]
    tables = {}
    progress("Fitting models", 0, len(batches))
    for index, outcomes in fit_batches(batches, n_jobs):
        tables[index] = pd.concat(
            _prediction_table(reduced, split, outcome, classes, protocol, *plan[index])
            for split, outcome in zip(splits, outcomes, strict=True)
        )
        progress("Fitting models", len(tables), len(batches))

    position = {subject: index for index, subject in enumerate(cohort.subjects)}
    predictions = pd.concat(tables[index].sort_index(kind="stable") for index in sorted(tables))
    predictions = predictions.sort_values(
        "subject", key=lambda subjects: subjects.map(position), kind="stable", ignore_index=True
    )
    results = scores.score(predictions, classes)
    return StudyResult(
        results,
        predictions,
        cautions=[*cautions.convergence_cautions(results), *dict.fromkeys(doubts)],
        notes=[*reduced.notes, *_split_notes(splits)],
        protocol=protocol,
        features=transformers,
        models=estimators,
        axes=reduced.axes,
    )


def _as_features(features: Any) -> list[EpochFeatures]:
    features = TangentSpace() if features is None else features
    listed = list(features) if isinstance(features, list | tuple) else [features]
    if not listed or not all(isinstance(feature, EpochFeatures) for feature in listed):
        raise InputError(f"features must be transformers from bcimtl.features, not {features!r}.")
    return listed


def _fold(reduced: ReducedCohort, split: Split, size: Size) -> Fold:
    train = training_trials(reduced.trials, split, size)
    X, X_test = reduced.feature_matrices(train, split.test)
    labels, subjects = (reduced.trials[name].to_numpy(str) for name in ("label", "subject"))
    return Fold(
        X,
        reduced.per_row(labels[train]),
        reduced.per_row(subjects[train]),
        X_test,
        reduced.per_row(subjects[split.test]),
        seed=0,
    )


def _seeded(folds: list[Fold], seed: int, name: str, size: Size) -> list[Fold]:
    return [replace(f, seed=derive_seed(seed, name, size, i)) for i, f in enumerate(folds, start=1)]


def _prediction_table(
    reduced: ReducedCohort,
    split: Split,
    outcome: FoldPrediction,
    classes: list[str],
    protocol: Protocol,
    name: str,
    size: Size,
) -> pd.DataFrame:
    """One fold's rows of predictions.csv, indexed by their trial's place in the cohort."""
    probabilities = outcome.values[:, pd.Index(outcome.classes).get_indexer(classes)].astype(float)
    converged = outcome.converged
    table = reduced.trials.loc[split.test, ["subject", "session", "run", "trial", "label"]]
    if protocol.score_by == "window":
        windows = np.tile(np.arange(reduced.n_windows) + 1, len(table))
        table = table.loc[reduced.per_row(table.index)]
        table.insert(4, "window", windows)
    else:
        probabilities = probabilities.reshape(len(table), reduced.n_windows, -1).mean(axis=1)
        converged = converged.reshape(len(table), -1).min(axis=1)
    table.insert(1, "model", name)
    table.insert(2, "n_per_class", np.full(len(table), size, dtype=object))
    table.insert(3, "fold", split.number)
    table["predicted"] = np.array(classes)[probabilities.argmax(axis=1)]
    table[[f"p_{label}" for label in classes]] = probabilities
    return table.assign(converged=converged)


def _split_notes(splits: list[Split]) -> list[str]:
    dropped = sum(int((~split.train & ~split.test).sum()) for split in splits)
    note = (
        f"Over the {len(splits)} folds, {dropped} training trials were dropped because they share "
        "samples with a test trial, the filters' reach included."
    )
    return [note] if dropped else []
