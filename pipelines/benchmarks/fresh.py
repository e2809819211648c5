"""Run a measurement in a process of its own, so that its peak memory is its own."""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import psutil


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gigabytes() -> float:
    """The most that this process, or one that it has waited for, has held."""
    if sys.platform == "win32":  # which keeps no record of finished processes
        return psutil.Process().memory_info().peak_wset / 1e9
    import resource

    peak = max(
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return peak / (1e9 if sys.platform == "darwin" else 1e6)
