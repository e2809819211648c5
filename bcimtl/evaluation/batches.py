"""Fitting batches in parallel, with results that do not depend on the number of workers."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from bcimtl.models.base import Fold, FoldPrediction, MultitaskEstimator

# Pooling has one set of weights, where the others have one a subject.
_RELATIVE_COST = {"pooled": 0.3, "stl": 0.8}


@dataclass(frozen=True)
class Batch:
    """One model at one training size, over all folds."""

    model: MultitaskEstimator
    folds: Sequence[Fold]

    @property
    def cost(self) -> float:
        """A guess at the time to fit, only for ordering."""
        rows = sum(len(fold.X) for fold in self.folds)
        return rows * _RELATIVE_COST.get(getattr(self.model, "sharing", ""), 1.0)


def derive_seed(*parts: object) -> int:
    """A seed that depends on these values alone, not on what else a study holds."""
    digest = hashlib.sha256(repr(parts).encode()).digest()
    return int.from_bytes(digest[:4], "big") >> 1


def fit_batches(
    batches: Sequence[Batch], n_jobs: int | None
) -> Iterator[tuple[int, list[FoldPrediction]]]:
    """Each batch's index and predictions, as they finish."""
    longest_first = sorted(range(len(batches)), key=lambda index: -batches[index].cost)
    workers = Parallel(
        min(n_jobs or cpu_count(), len(batches)),
        batch_size=1,
        max_nbytes=None,  # memory maps are read-only, which Torch does not support
        return_as="generator_unordered",
    )
    return workers(delayed(_fit)(index, batches[index]) for index in longest_first)


def _fit(index: int, batch: Batch) -> tuple[int, list[FoldPrediction]]:
    """Fit on one thread: float32 sums depend on how they are shared among threads."""
    import torch

    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            return index, batch.model.predict_folds(batch.folds)
    finally:
        torch.set_num_threads(n_threads)
