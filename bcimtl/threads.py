"""Limits on BLAS's threads, for work on matrices that are too small for it to split."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Map = Callable[..., Iterator[Any]]
_Result = TypeVar("_Result")

_MOST_PYTHON_THREADS = 4  # More would only wait for the interpreter's lock.
_allowed = ContextVar("allowed", default=0)  # the threads that `one_blas_thread` took from BLAS


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes longer than an adaptation, so it is done once."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread. NumPy and SciPy have a pool each, which compete if used in turns."""
    now = min((library.num_threads for library in _blas().lib_controllers), default=1)
    token = _allowed.set(_allowed.get() or now)
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _allowed.reset(token)


@contextmanager
def threaded_map(most: int | None = None) -> Iterator[Map]:
    """A `map` on the threads that BLAS was allowed, so a worker process keeps to its share."""
    with one_blas_thread():
        n_threads = min(_allowed.get(), most or _allowed.get())
        with ThreadPoolExecutor(n_threads) as pool:
            yield pool.map if n_threads > 1 else map


def in_threads(
    function: Callable[..., _Result], *arguments: Iterable[Any], is_large: bool = True
) -> list[_Result]:
    """Map over independent jobs that mix Python with NumPy. Small ones are quicker in turn."""
    with threaded_map(_MOST_PYTHON_THREADS if is_large else 1) as map_jobs:
        return list(map_jobs(function, *arguments))
