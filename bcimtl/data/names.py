"""Comparing and ordering names that people typed."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from bcimtl.errors import InputError, listing


@lru_cache(maxsize=2**16, typed=True)
def folded(name: object) -> str:
    """A name regardless of case, spacing, a full stop or how accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split()).rstrip(".")


@lru_cache(maxsize=2**16, typed=True)
def id_key(name: object) -> str:
    """An id as it survives a spreadsheet, which turns `01` into `1` or `1.0`."""
    key = folded(name).removeprefix("sub-")
    number = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", key)
    return number[1] if number else key


def find_id(wanted: str, available: Iterable[str]) -> str | None:
    """The available id that is written as `wanted`, or else the only one that reads as it."""
    available = list(available)
    if wanted in available:
        return wanted
    for key in folded, id_key:
        alike = [name for name in available if key(name) == key(wanted)]
        if len(alike) > 1:
            raise InputError(f"{wanted!r} could be {listing(alike)}.")
        if alike:
            return alike[0]
    return None


def natural(text: str) -> list[str | int]:
    """A sort key under which run 2 comes before run 10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]
