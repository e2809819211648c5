"""A study: every model at every training size, scored on the same test trials."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from bcimtl.data import Cohort, FeatureTable
from bcimtl.data.channels import KINDS
from bcimtl.decoding import ParadigmFeatures
from bcimtl.errors import InputError, listing
from bcimtl.evaluation.alone import decoder_in
from bcimtl.evaluation.assessment import FittedStudy, assess
from bcimtl.evaluation.baselines import Baseline
from bcimtl.evaluation.baselines.features import WholeEpochs
from bcimtl.evaluation.controls.decoded import control_contenders, shuffle_subjects
from bcimtl.evaluation.controls.probes import probe_features
from bcimtl.evaluation.description.describe import describe
from bcimtl.evaluation.execution.cache import Cache
from bcimtl.evaluation.execution.epoch_store import EpochStore
from bcimtl.evaluation.execution.folds import FoldMaker
from bcimtl.evaluation.execution.inputs import (
    FeatureSet,
    NamedModel,
    ReplayTask,
    feature_set,
    manner_of,
)
from bcimtl.evaluation.execution.jobs import run_jobs
from bcimtl.evaluation.execution.lengths import settle_lengths
from bcimtl.evaluation.execution.reduction import reduce_cohort, reduce_table
from bcimtl.evaluation.execution.summaries import Summariser
from bcimtl.evaluation.execution.workers import (
    Finished,
    FoldBatch,
    connected,
    fit_batches,
    fit_on_cluster,
)
from bcimtl.evaluation.progress import Progress, default_progress
from bcimtl.evaluation.registry import DEFAULT_MODELS, build_models, default_features, on_device
from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scoring.predictions import prediction_table
from bcimtl.evaluation.scoring.speller import Speller
from bcimtl.evaluation.splitting.plan import SplitPlan, control_protocol, make_plan, settle_protocol
from bcimtl.evaluation.splitting.protocol import Protocol
from bcimtl.evaluation.study_data import StudyData
from bcimtl.features import EpochFeatures
from bcimtl.paradigms.graded import check_graded


def run_study(
    cohort: Cohort | FeatureTable | pd.DataFrame,
    features: EpochFeatures | Sequence[EpochFeatures] | None = None,
    models: Mapping[str, Any] | Sequence[str] = DEFAULT_MODELS,
    *,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    device: str | None = None,
    cache: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **evaluation: Any,
) -> StudyResult:
    """Score models on held-out trials under a named protocol, and run the controls.

    `cohort` holds recordings, or features: a `FeatureTable`, or a DataFrame with `subject` and
    `target` columns. For recordings, `features` is one transformer or several side by side
    (default: `TangentSpace()`, or for numbers the "mental-task" paradigm's). `models` lists names,
    or maps names to settings or to estimators from bcimtl or scikit-learn. The other keywords are
    those of a study file's `[evaluation]`, such as `protocol`, `n_per_class`, `main_model`,
    `references` and `seed`.

    `n_jobs` processes (default: one a core, or one for a GPU) or the Dask cluster at the address
    `scheduler` do the fits, with the same results. `device` is "cpu" or "cuda", for the models that
    have that setting. Features and finished fits are kept in the folder `cache`, if there is one,
    and used again. Progress is shown in a terminal or notebook, unless a function
    `progress(stage, done, total)` is given to receive it.
    """
    data = StudyData.of(cohort)
    protocol = settle_protocol(Protocol(**evaluation), data)
    transformers = _as_features(features, data)
    estimators = on_device(build_models(models, transformers, data.task), device)
    protocol = protocol.naming(estimators)
    if n_jobs is not None and (n_jobs < 1 or scheduler):
        raise InputError(f"n_jobs must be at least 1, and None with a scheduler, not {n_jobs}.")
    if n_jobs is None and device not in (None, "cpu"):
        n_jobs = 1  # each process would hold its own share of the GPU's memory
    with ExitStack() as stack:
        fit: Callable[[Sequence[FoldBatch]], Finished] = partial(fit_batches, n_jobs=n_jobs)
        if scheduler:
            fit = partial(fit_on_cluster, client=stack.enter_context(connected(scheduler)))
        progress = progress or stack.enter_context(default_progress())
        stack.enter_context(threadpool_limits(1))  # for the same features on any number of cores
        store = None
        if isinstance(data.source, Cohort) and any(map(decoder_in, estimators.values())):
            folder = None if scheduler else Path(stack.enter_context(TemporaryDirectory("-bcimtl")))
            store = EpochStore(data.source, protocol, folder)
        study = _fit(data, transformers, estimators, protocol, Cache(cache), store, fit, progress)
        return describe(assess(study), study, fit, progress)


def _fit(
    data: StudyData,
    features: list[EpochFeatures],
    models: dict[str, Any],
    protocol: Protocol,
    cache: Cache,
    store: EpochStore | None,
    fit: Callable[[Sequence[FoldBatch]], Finished],
    progress: Progress,
) -> FittedStudy:
    common = feature_set(features)
    inputs = {name: _inputs(name, model, common) for name, model in models.items()}
    for name in models if protocol.is_replay else ():
        manner_of(name, models[name], inputs[name])  # A refusal comes before any loading.
    required = [stage for own in inputs.values() for stage in own]
    probe = probe_features((models[name], own) for name, own in inputs.items())
    has_controls = protocol.controls and not protocol.shuffle_labels
    sites = {k: feature_set((s.feature for s in probe), k) for k in KINDS if has_controls}
    if isinstance(data.source, Cohort):
        optional = [stage for own in (probe * bool(required), *sites.values()) for stage in own]
        cohort = data.source.with_artefact_channels() if has_controls else data.source
        summarise = Summariser(required, optional, protocol, cache, store)
        reduced = reduce_cohort(cohort, summarise, progress)
        cohort.check_classes(reduced.trials.groupby("subject")["label"].unique().to_dict())
    else:
        reduced = reduce_table(data.source)

    counts = reduced.trials["label"].value_counts().sort_index()
    if len(counts) < 2:
        kind = "value" if data.is_regression else "class"
        raise InputError(f"The trials have only one {kind}, {listing(counts.index)}.")
    classes = None if data.is_regression else counts.index.tolist()
    protocol = settle_lengths(protocol, list(models.values()), reduced.axes)
    plan = make_plan(reduced.trials, data, protocol)
    if store and not required:
        subjects = shuffle_subjects(reduced, plan, protocol.seed)
        reduced = reduced.with_summaries(probe, subjects, cache)
    probe = tuple(stage for stage in probe if stage.key in reduced.summaries)
    is_speller = classes and "stimulus" in plan.trials and "selection" in plan.trials
    speller = (
        Speller.of(plan.trials, protocol) if is_speller and not protocol.shuffle_labels else None
    )
    task, checking = _replay_task(protocol, plan, speller), control_protocol(protocol)
    contenders = [NamedModel(name, each, inputs[name], plan, task) for name, each in models.items()]
    control_plan = make_plan(reduced.trials, data, checking) if task else plan
    is_used, controls = common in inputs.values(), []
    if has_controls:
        controls = control_contenders(
            common if is_used else probe, sites, control_plan, reduced, data, checking
        )

    maker = FoldMaker(reduced, data.groups, data.covariates)
    outcomes = run_jobs([*contenders, *controls], maker, protocol, cache, fit, progress)
    tabulate = partial(prediction_table, classes=classes, protocol=protocol)
    return FittedStudy(
        data=data,
        protocol=protocol,
        features=features if is_used else [],
        models=models,
        contenders=contenders,
        classes=classes,
        predictions=tabulate(contenders, outcomes[: len(contenders)]),
        control_predictions=tabulate(controls, outcomes[len(contenders) :]) if controls else None,
        mixing=pd.DataFrame(
            {"model": name, "rhat": each.rhat, "ess": each.ess}
            for name, own in zip(models, outcomes, strict=False)
            for each in own.values()
        ),
        speller=speller,
        control_plan=control_plan,
        probe=probe,
        maker=maker,
        cache=cache,
    )


def _replay_task(protocol: Protocol, plan: SplitPlan, speller: Speller | None) -> ReplayTask | None:
    if not protocol.is_replay:
        return None
    if speller:
        return ReplayTask(protocol.confidence, speller.groups, speller.target)
    # Shuffled flashes form no selections that could be stopped.
    return ReplayTask(None if "selection" in plan.trials else protocol.confidence)


def _as_features(features: Any, data: StudyData) -> list[EpochFeatures]:
    if not data.has_epochs:
        if features:
            raise InputError("A feature table's columns are its features, so give no others.")
        return []
    features = default_features(data) if features is None else features
    listed = list(features) if isinstance(features, list | tuple) else [features]
    if not listed or not all(isinstance(feature, EpochFeatures) for feature in listed):
        raise InputError(f"features must be transformers from bcimtl.features, not {features!r}.")
    return [_for_numbers(each) for each in listed] if data.is_regression else listed


def _for_numbers(feature: EpochFeatures) -> EpochFeatures:
    if isinstance(feature, ParadigmFeatures):
        check_graded(feature.paradigm)
        return clone(feature).set_params(graded=True)
    if feature.uses_labels:
        raise InputError(
            f"{type(feature).__name__} learns from classes, but these trials have numbers. Choose "
            'other features, or the baseline "spoc".'
        )
    return feature


def _inputs(name: str, model: Any, common: FeatureSet) -> FeatureSet:
    """The features that the study makes for a model; `common` are those of the study itself."""
    takes = model.takes if isinstance(model, Baseline) else model.multitask_tags().inputs
    if takes == "features":
        return common
    if not common:
        raise InputError(f"Model {name!r} needs epochs, which a feature table does not have.")
    if decoder_in(model):
        return ()
    return feature_set([WholeEpochs() if takes == "epochs" else takes])
