"""Tables for a spreadsheet, in which a name stays text."""

import csv
import io
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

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


def to_workbook(tables: Mapping[str, pd.DataFrame]) -> bytes:
    """A sheet for each table. Its cells have types, so that `01` and `MAR1` stay as they are."""
    content = io.BytesIO()
    options = {"in_memory": True}
    with pd.ExcelWriter(content, "xlsxwriter", engine_kwargs={"options": options}) as writer:
        writer.book.set_properties({"created": datetime(2000, 1, 1)})  # for the same bytes
        for name, table in tables.items():
            sheet = writer.book.add_worksheet(name)
            sheet.add_write_handler(str, _write_text)
            table.to_excel(writer, sheet_name=name, index=False, freeze_panes=(1, 0))
    return content.getvalue()


def _write_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> int | None:
    """Otherwise text in braces would still be an array formula."""
    return sheet.write_string(row, column, text, *style) if text else None


def _disarmed(cells: pd.Series) -> pd.Series:
    changes = {cell: _as_text(cell) for cell in cells.unique() if _as_text(cell) != cell}
    return cells.replace(changes) if changes else cells


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
