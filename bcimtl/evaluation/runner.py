"""A study: every model at every training size, scored on the same test trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bcimtl.data import Cohort, FeatureTable, Signals
from bcimtl.data.feature_table import Task
from bcimtl.errors import InputError, listing
from bcimtl.evaluation import cautions, scores
from bcimtl.evaluation.batches import Batch, derive_seed, fit_batches
from bcimtl.evaluation.folds import make_fold, prediction_table
from bcimtl.evaluation.kinds import DEFAULT_MODELS, ModelSpec, build_models
from bcimtl.evaluation.metrics import Metric, headline_metrics
from bcimtl.evaluation.plan import make_plan, settle_protocol
from bcimtl.evaluation.protocol import Protocol, Size
from bcimtl.evaluation.reduction import Progress, reduce_cohort, reduce_table
from bcimtl.features import EpochFeatures, TangentSpace
from bcimtl.models.base import Fold, MultitaskEstimator


@dataclass(frozen=True, repr=False)
class StudyResult:
    """A study's tables, and what it takes to read them."""

    results: pd.DataFrame  # a row for each subject, model and training size
    predictions: pd.DataFrame  # a row for each test trial (or window), model and training size
    cautions: list[str]  # reasons to doubt the scores
    notes: list[str]  # what was left out or changed
    protocol: Protocol
    features: Sequence[EpochFeatures]  # none for a feature table
    models: Mapping[str, MultitaskEstimator]
    axes: Signals | None  # the epochs' rate, channels and times
    columns: Sequence[str]  # a feature table's features
    class_counts: Mapping[str, int]  # empty for regression

    @property
    def metrics(self) -> tuple[Metric, Metric]:
        """The two scores that suit this study, the headline first."""
        return headline_metrics(self.results, len(self.class_counts))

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
    cohort: Cohort | FeatureTable | pd.DataFrame,
    features: EpochFeatures | Sequence[EpochFeatures] | None = None,
    models: Mapping[str, ModelSpec] | None = None,
    *,
    n_jobs: int | None = None,
    progress: Progress = lambda stage, done, total: None,
    **evaluation: Any,
) -> StudyResult:
    """Cross-validate models within subjects, with all subjects trained at once.

    `cohort` holds recordings, or features: a `FeatureTable`, or a DataFrame with `subject` and
    `target` columns. For recordings, `features` is one transformer or several side by side
    (default: `TangentSpace()`). `models` maps names to estimators or to their settings (default:
    stl, pooled and mtl). The other keywords are those of a study file's `[evaluation]`, such as
    `n_per_class`, `split_by` and `seed`. `n_jobs` is the number of processes (default: one a
    core) and has no effect on the results.
    """
    data = FeatureTable.from_frame(cohort) if isinstance(cohort, pd.DataFrame) else cohort
    protocol = settle_protocol(Protocol(**evaluation), data)
    transformers = _as_features(features, data)
    specs = {name: {} for name in DEFAULT_MODELS} if models is None else models
    estimators = build_models(specs, transformers, task_of(data))
    if n_jobs is not None and n_jobs < 1:
        raise InputError(f"n_jobs must be at least 1, or None for every core, not {n_jobs}.")

    with threadpool_limits(1):  # for the same features on any number of cores
        if isinstance(data, FeatureTable):
            reduced = reduce_table(data)
        else:
            reduced = reduce_cohort(data, transformers, protocol, progress)
        counts = reduced.trials["label"].value_counts().sort_index()
        if len(counts) < 2:
            raise InputError(f"The trials have only one class, {listing(counts.index)}.")
        classes = counts.index.tolist() if task_of(data) == "classification" else None
        plan = make_plan(reduced.trials, data, protocol)
        reduced = replace(reduced, trials=plan.trials)
        folds = {n: [make_fold(reduced, s, data) for s in own] for n, own in plan.splits.items()}

    jobs = [(name, size) for name in estimators for size in folds]
    batches = [
        Batch(estimators[name], _seeded(folds[size], protocol.seed, name, size))
        for name, size in jobs
    ]
    tables = {}
    progress("Fitting models", 0, len(batches))
    for index, outcomes in fit_batches(batches, n_jobs):
        name, size = jobs[index]
        table = pd.concat(
            prediction_table(reduced, split, outcome, classes, protocol)
            for split, outcome in zip(plan.splits[size], outcomes, strict=True)
        )
        table.insert(1, "model", name)
        table.insert(2, protocol.size_name, np.full(len(table), size, dtype=object))
        tables[index] = table.sort_index(kind="stable")
        progress("Fitting models", len(tables), len(batches))

    position = {subject: index for index, subject in enumerate(data.subjects)}
    predictions = pd.concat(tables[index] for index in sorted(tables)).sort_values(
        "subject", key=lambda subjects: subjects.map(position), kind="stable", ignore_index=True
    )
    results = (
        scores.score_classes(predictions, classes) if classes else scores.score_amounts(predictions)
    )
    doubts = [*plan.cautions, *(each.caution for each in transformers if each.caution)]
    return StudyResult(
        results,
        predictions,
        cautions=[*cautions.convergence_cautions(results), *dict.fromkeys(doubts)],
        notes=[*reduced.notes, *plan.notes, *_trait_notes(data)],
        protocol=protocol,
        features=transformers,
        models=estimators,
        axes=reduced.axes,
        columns=data.feature_names if isinstance(data, FeatureTable) else (),
        class_counts=counts.to_dict() if classes else {},
    )


def task_of(data: Cohort | FeatureTable) -> Task:
    """Recordings are classified; a feature table says what it is for."""
    return data.task if isinstance(data, FeatureTable) else "classification"


def _as_features(features: Any, data: Cohort | FeatureTable) -> list[EpochFeatures]:
    if isinstance(data, FeatureTable):
        if features:
            raise InputError("A feature table's columns are its features, so give no others.")
        return []
    features = TangentSpace() if features is None else features
    listed = list(features) if isinstance(features, list | tuple) else [features]
    if not listed or not all(isinstance(feature, EpochFeatures) for feature in listed):
        raise InputError(f"features must be transformers from bcimtl.features, not {features!r}.")
    return listed


def _seeded(folds: list[Fold], seed: int, name: str, size: Size) -> list[Fold]:
    return [replace(f, seed=derive_seed(seed, name, size, i)) for i, f in enumerate(folds, start=1)]


def _trait_notes(data: Cohort | FeatureTable) -> list[str]:
    traits = {"covariates": data.covariates, "groups": data.groups}
    return [
        f"The models were given the subjects' {name}: {listing(table.columns)}."
        for name, table in traits.items()
        if table is not None
    ]
