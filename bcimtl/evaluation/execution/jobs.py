"""A study's fits as jobs: each is looked up in the cache, or else becomes a batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.evaluation.baselines import guess
from bcimtl.evaluation.digests import derive_seed, digest
from bcimtl.evaluation.execution.cache import Cache, Entry
from bcimtl.evaluation.execution.folds import FoldMaker
from bcimtl.evaluation.execution.inputs import NamedModel
from bcimtl.evaluation.execution.lengths import takes_any_length
from bcimtl.evaluation.execution.replay import replay_batch
from bcimtl.evaluation.execution.workers import Finished, FoldBatch
from bcimtl.evaluation.outcome import details_of
from bcimtl.evaluation.progress import Progress
from bcimtl.evaluation.splitting.protocol import Protocol, Size
from bcimtl.evaluation.splitting.splits import Split
from bcimtl.models.base import FoldPrediction, Outcome


@dataclass(frozen=True)
class Job:
    """Splits that are fitted together, or that share one fit of their sources."""

    contender: NamedModel
    splits: list[tuple[Size, Split]]
    seeds: list[int]  # one a split, or one for the sources
    adapts: bool = False


Outcomes = dict[tuple[Size, int], FoldPrediction]
"""One contender's predictions, by size and the number of the fold."""


def run_jobs(
    contenders: Sequence[NamedModel],
    maker: FoldMaker,
    protocol: Protocol,
    cache: Cache,
    fit: Callable[[Sequence[FoldBatch]], Finished],
    progress: Progress,
) -> list[Outcomes]:
    """Get each model's predictions. Every batch is made, and so checked, before any is fitted."""
    outcomes: list[Outcomes] = [_guesses(each, maker, protocol) for each in contenders]
    pending: list[tuple[Outcomes, Job, str]] = []
    for contender, own in zip(contenders, outcomes, strict=True):
        for job in _jobs(contender, protocol):
            key = _key(job, maker, protocol) if cache else ""
            if entry := cache.get(key):
                own |= _by_size_and_fold(job, _from_entry(entry, len(job.splits)))
            else:
                pending.append((own, job, key))
    if not pending:
        return outcomes

    batches: list[FoldBatch] = []
    for _, job, _ in pending:
        progress("Making features", len(batches), len(pending))
        batches.append(_batch(job, maker, protocol))
    progress("Making features", len(batches), len(pending))
    costs = [round(100 * batch.cost) for batch in batches]
    progress("Fitting models", done := 0, sum(costs))
    for index, predictions in fit(batches):
        own, job, key = pending[index]
        cache.put(key, _as_entry(predictions))
        own |= _by_size_and_fold(job, predictions)
        progress("Fitting models", done := done + costs[index], sum(costs))
    return outcomes


def _jobs(contender: NamedModel, protocol: Protocol) -> list[Job]:
    by_size, seed, name = contender.plan.splits, protocol.seed, contender.name
    if not protocol.across_subjects or (contender.learns_alone and not contender.task):
        jobs = []
        for size, splits in by_size.items():
            if protocol.across_subjects:
                splits = [replace(s, given=None) for s in splits if _has_two_targets(contender, s)]
            seeds = [derive_seed(seed, name, size, split.number) for split in splits]
            jobs += [Job(contender, [(size, s) for s in splits], seeds)] if splits else []
        return jobs
    shared: dict[tuple[str, bool], list[tuple[Size, Split]]] = {}
    for size, splits in by_size.items():
        for split in splits:
            shared.setdefault(
                (digest(split.given), _shares_a_reference(contender, size)), []
            ).append((size, split))
    subjects = contender.plan.trials["subject"]
    return [
        Job(contender, own, [derive_seed(seed, name, *subjects[own[0][1].given].unique())], True)
        for own in shared.values()
    ]


def _shares_a_reference(contender: NamedModel, size: Size) -> bool:
    """Whether everyone's features get one reference, as the tested subject has no trials for one.

    The sources' features then differ from those at other sizes, and need a fit of their own.
    """
    return size == 0 and contender.needs_own_trials and not contender.task


def _has_two_targets(contender: NamedModel, split: Split) -> bool:
    return contender.plan.trials["label"][split.train].nunique() > 1


def _guesses(contender: NamedModel, maker: FoldMaker, protocol: Protocol) -> Outcomes:
    """A model that learns alone guesses where a new subject has no trials, or only one target."""
    outcomes: Outcomes = {}
    if not (protocol.across_subjects and contender.learns_alone) or contender.task:
        return outcomes
    labels = contender.plan.targets
    for size, splits in contender.plan.splits.items():
        for split in (split for split in splits if not _has_two_targets(contender, split)):
            n_rows, own = split.test.sum() * maker.reduced.n_windows, labels[split.train][:1]
            classes = None if contender.plan.is_regression else np.unique(labels[split.trained])
            known = labels[split.given] if classes is None and size == 0 else own
            converged = np.ones(n_rows, dtype=bool)
            outcomes[size, split.number] = FoldPrediction(
                guess(known, classes, n_rows), converged, classes
            )
    return outcomes


def _lengths(job: Job, protocol: Protocol) -> Sequence[float]:
    return (protocol.trial_lengths or ()) if takes_any_length(job.contender.model) else ()


def _key(job: Job, maker: FoldMaker, protocol: Protocol) -> str:
    contender, splits = job.contender, [split for _, split in job.splits]
    folds = maker.key(contender, splits)
    replay = None
    if contender.task:
        sizes, trials = [size for size, _ in job.splits], contender.plan.trials
        replay = contender.task, sizes, trials.filter(["order", "run", "selection", "stimulus"])
    return digest(contender.model, folds, job.seeds, job.adapts, _lengths(job, protocol), replay)


def _batch(job: Job, maker: FoldMaker, protocol: Protocol) -> FoldBatch:
    contender, lengths = job.contender, _lengths(job, protocol)
    model, title = contender.model, f"Model {contender.name!r}"
    if contender.task:
        return replay_batch(contender, job.splits, job.seeds[0], maker)
    if not job.adapts:
        seeded = zip(job.splits, job.seeds, strict=True)
        folds = [maker.fold(contender, s.trained, s.test, seed) for (_, s), seed in seeded]
        return FoldBatch(model, folds, None, title, lengths)
    (seed,), (size, first) = job.seeds, job.splits[0]
    assert first.given is not None
    reference = first.given if _shares_a_reference(contender, size) else None
    source = maker.fold(contender, first.given, np.zeros_like(first.test), seed, reference)
    folds = [
        maker.fold(contender, s.train, s.test, seed, reference, first.given) for _, s in job.splits
    ]
    return FoldBatch(model, folds, source, title, lengths)


def _by_size_and_fold(job: Job, predictions: Sequence[FoldPrediction]) -> Outcomes:
    pairs = zip(job.splits, predictions, strict=True)
    return {(size, split.number): prediction for (size, split), prediction in pairs}


def _as_entry(predictions: Sequence[FoldPrediction]) -> Entry:
    entry: dict[str, NDArray] = {}
    for index, each in enumerate(predictions):
        entry |= {f"values{index}": each.values, f"converged{index}": each.converged}
        entry[f"mixing{index}"] = np.array([each.rhat, each.ess])
        entry |= {f"detail{index}_{name}": values for name, values in details_of(each).items()}
        if each.classes is not None:
            entry[f"classes{index}"] = pd.Index(each.classes).to_numpy(str)
    return entry


def _from_entry(entry: Entry, n_folds: int) -> list[FoldPrediction]:
    return [
        Outcome(
            entry[f"values{i}"],
            entry[f"converged{i}"],
            entry.get(f"classes{i}"),
            entry[f"mixing{i}"][0],
            entry[f"mixing{i}"][1],
            {name.partition("_")[2]: entry[name] for name in entry if f"detail{i}_" in name},
        )
        for i in range(n_folds)
    ]
