"""The error for input that a user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad data or settings. The message names the cause, and commands show it as it is."""


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Quote the first few names, for a message."""
    quoted = [repr(str(name)) if isinstance(name, str) else str(name) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists the known ones."""
    known = list(known)
    close = get_close_matches(str(name), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(known)}."
