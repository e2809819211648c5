"""How a text table is laid out: its delimiter, and which line is its header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bcimtl.data.names import folded
from bcimtl.data.tables.numerals import is_number

COMMENT = r"[ \t]*\"?(?:#|%|//)(?![,;\t|])"  # but a column may be called "#"
_DELIMITERS = "\t;,|"  # commas after semicolons: they may be decimal commas
_UNIT = re.compile(r"[(\[]?([μum]?v|m?s|sec|hz|years|%|a\.u|-|)[)\]]?")


@dataclass(frozen=True)
class Dialect:
    """The layout of a table. A `delimiter` of " " stands for any white space."""

    delimiter: str
    header: list[str] | None
    top: int  # the number of lines above the table
    body: int  # the index of the first line of values
    width: int


def column_key(name: object) -> str:
    """A column's name without case, separators or unit: `Trial Type` is `trial_type`."""
    return re.sub(r"[\s_.-]+|[(\[].*[)\]]\s*$", "", folded(name))


def split_line(line: str, delimiter: str) -> list[str]:
    """A line's cells, without padding or the empty ones at its end."""
    cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True), [])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def find_dialect(lines: Sequence[str], expected: Collection[str]) -> Dialect | None:
    """The layout of a table that begins with these lines; None if they hold nothing.

    The header is the row with one of the `expected` names, or else the first row of full width.
    """
    filled = {
        index: line
        for index, line in enumerate(lines)
        if line.strip(_DELIMITERS + ' "') and not re.match(COMMENT + r"|\"?sep=.\"?$", line)
    }
    if not filled:
        return None
    counts = {each: sum(each in line for line in filled.values()) for each in _DELIMITERS}
    # A title or a note may hold any sign, but a delimiter is in most lines.
    most = max(counts.values())
    delimiters = [each for each in _DELIMITERS if counts[each] >= max(0.6 * most, 1)]
    if 3 * most < len(filled):
        last = split_line(filled[max(filled)], " ")
        delimiters = [" "] if len(last) > 1 and is_number(last[0]) else [";"]
    dialects = [_with_delimiter(each, lines, filled, expected) for each in delimiters]
    named = (each for each in dialects if _names_any(each.header or [], expected))
    return next(named, dialects[0])


def _with_delimiter(
    delimiter: str, lines: Sequence[str], filled: dict[int, str], expected: Collection[str]
) -> Dialect:
    rows = {index: split_line(line, delimiter) for index, line in filled.items()}
    widths = Counter(len(row) for row in rows.values())
    width = max(widths, key=lambda n: (n > 1, widths[n], n))
    full = [i for i, row in rows.items() if len(row) >= width and 2 * row.count("") <= len(row)]
    named = [i for i in full if _names_any(rows[i], expected)]
    first = (named or full or list(rows))[0]
    if named or not all(is_number(cell) for cell in rows[first] if cell):
        below = rows.get(first + 1, [])
        has_units = bool(below) and all(_UNIT.fullmatch(folded(cell)) for cell in below)
        return Dialect(delimiter, rows[first], first, first + 1 + has_units, len(rows[first]))
    # NumPy writes its header as a comment.
    above = split_line(lines[first - 1].lstrip("#% "), delimiter) if first else []
    return Dialect(delimiter, above if len(above) == width else None, first, first, width)


def _names_any(cells: Sequence[str], expected: Collection[str]) -> bool:
    return not {column_key(cell) for cell in cells}.isdisjoint(map(column_key, expected))
