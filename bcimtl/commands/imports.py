"""Importing the scientific libraries, which takes longer than most commands' own work."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Keep the garbage collector away from the modules that are imported here.

    They stay until the program ends, yet it would search them again and again, both while they load
    and at exit. Whatever the command makes afterwards is collected as usual.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
