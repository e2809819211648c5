"""Keeping BLAS to one thread. NumPy and SciPy have a pool each, and used in turns they compete."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)  # finding the libraries takes longer than an adaptation


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For a block, or as a function's decorator."""
    with _controller().limit(limits=1, user_api="blas"):
        yield
