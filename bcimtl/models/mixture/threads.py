"""Spread a cohort's blocks over the cores. Their matrices are too small for BLAS to split."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

from bcimtl.models.mixture.cohort import BLOCK_VALUES, Cohort

BlockMap = Callable[..., Iterator[Any]]


@contextmanager
def block_threads(cohort: Cohort) -> Iterator[BlockMap]:
    """A `map` on the threads that BLAS was allowed, so a worker process keeps to its share."""
    if sum(block.X.size for block in cohort.blocks) < 2 * BLOCK_VALUES:
        yield map
        return
    blas = ThreadpoolController().select(user_api="blas")
    n_threads = min((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=1), ThreadPoolExecutor(n_threads) as pool:
        yield pool.map if n_threads > 1 else map
