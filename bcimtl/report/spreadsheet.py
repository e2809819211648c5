"""CSV files in which a name cannot act as a spreadsheet formula."""

import csv
import re

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def to_csv(table: pd.DataFrame) -> bytes:
    """The table as UTF-8, with names in quotes and an apostrophe before any would-be formula."""
    names = table.select_dtypes(exclude=["number", "bool"])
    safe = table.assign(**{column: _disarmed(names[column]) for column in names})
    text = safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    # Excel reads accents rightly only after a byte order mark, which trips some other readers.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def _disarmed(cells: pd.Series) -> pd.Series:
    changes = {cell: _as_text(cell) for cell in cells.unique() if _as_text(cell) != cell}
    return cells.replace(changes) if changes else cells


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
