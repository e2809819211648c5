"""A table whose columns are found by name and read as text or numbers."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data.limits import MAX_TABLE_BYTES, check_file
from bcimtl.data.names import folded
from bcimtl.data.tables import numerals
from bcimtl.data.tables.dialect import COMMENT, Dialect, column_key, find_dialect, split_line
from bcimtl.errors import InputError, listing, suggest

_SAMPLE_LINES = 200  # how much of a file its layout is judged by
_SPARE_COLUMNS = 8  # spreadsheets may end rows with empty cells


@dataclass(frozen=True, eq=False)
class Table:
    """Cells under their header, indexed by line number. An unnamed column is `column N`."""

    cells: pd.DataFrame
    preamble: str = ""  # the lines above the header
    has_header: bool = True
    decimal: str | None = None  # the decimal mark, if the file proves one
    delimiter: str = ","
    row_word: str = "Line"

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        """A DataFrame's columns, with its named index levels; rows are counted from 0."""
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"Expected a DataFrame, not {type(frame).__name__}.")
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
        return cls(frame.set_axis(_distinct(list(map(str, frame))), axis=1), row_word="Row")

    @property
    def columns(self) -> list[str]:
        """The names in the header."""
        return list(self.cells.columns)

    def find(self, *names: str) -> str | None:
        """The first of these columns that the table has, as the table spells it."""
        for name in names:
            if name in self.cells:
                return name
            for key in folded, column_key:
                alike = [column for column in self.cells if key(column) == key(name)]
                if len(alike) > 1:
                    raise InputError(f"Column {name!r} could be {listing(alike)}.")
                if alike:
                    return alike[0]
        return None

    def need(self, *names: str) -> str:
        """As `find`, but the table must have one of them."""
        if (column := self.find(*names)) is None:
            raise InputError(f"There is no column {names[0]!r}. {suggest(names[0], self.columns)}")
        return column

    def text(self, column: str, required: bool = False) -> pd.Series:
        """A column as it was typed, with "" for an empty cell unless each is `required`."""
        cells = self.cells[column]
        text = cells.astype(object).where(cells.notna(), "").astype(str).str.strip()
        text = text if all(map(str.isascii, text)) else text.str.normalize("NFC")
        if required:
            self.refuse(text == "", column, "is empty")
        return text

    def numbers(self, column: str, required: bool = False) -> NDArray[np.float64]:
        """A column as finite floats, with NaN for a missing value unless each is `required`."""
        if pd.api.types.is_numeric_dtype(self.cells[column]):
            values = self.cells[column].astype(float)
        else:
            text = self.text(column)
            values = numerals.to_numbers(text, self._decimal_mark(column, text))
            self.refuse(values.isna() & ~self.is_missing(column), column, "is not a number")
        self.refuse(np.isinf(values), column, "is not finite")
        if required:
            self.refuse(values.isna(), column, "has no value")
        return values.to_numpy()

    def is_missing(self, column: str) -> pd.Series:
        """Which cells are empty, or hold a mark such as `n/a`."""
        if pd.api.types.is_numeric_dtype(self.cells[column]):
            return self.cells[column].isna()
        return self.text(column).str.lower().isin(numerals.MISSING)

    def holds_numbers(self, column: str, share: float = 0.5) -> bool:
        """Whether more than a `share` of a column's values are numbers."""
        if pd.api.types.is_numeric_dtype(self.cells[column]):
            return bool(self.cells[column].notna().any())
        text = self.text(column)[~self.is_missing(column)]
        readings = [numerals.to_numbers(text.head(_SAMPLE_LINES), mark).notna() for mark in ".,"]
        return bool((readings[0] | readings[1]).mean() > share)

    def refuse(self, wrong: pd.Series, column: str, cause: str) -> None:
        """Raise an error that names the first `wrong` cell of a column, if there is one."""
        if wrong.any():
            line = wrong.idxmax()
            cell = self.text(column)[line][:40]
            more = f" (and {wrong.sum() - 1} more)" if wrong.sum() > 1 else ""
            what = f", column {column!r}: {cell!r}" if cell else f": column {column!r}"
            raise InputError(f"{self.row_word} {line}{more}{what} {cause}.")

    def _decimal_mark(self, column: str, text: pd.Series) -> str:
        if mark := numerals.decimal_mark(text) or self.decimal:
            return mark
        usual, other = ",." if self.delimiter == ";" else ".,"
        self.refuse(
            numerals.could_be_grouped(text, other),
            column,
            f"is ambiguous, as {other!r} may mark decimals or thousands. Save the numbers with "
            f"{usual!r} for decimals and nothing between thousands",
        )
        return usual


def read_table(
    path: Path, expected: Collection[str] = (), text_columns: Collection[str] | None = None
) -> Table:
    """Read delimited UTF-8 text, passing over title, comment and empty rows.

    `expected` are names that tell the header from a title. All cells stay text, unless
    `text_columns` says which must; the others are then parsed at once, which suits large files.
    """
    check_file(path, MAX_TABLE_BYTES)
    try:
        content = path.read_bytes()
        stream = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig")
        lines = [line.rstrip("\n") for line in islice(stream, _SAMPLE_LINES)]
        if (dialect := find_dialect(lines, expected)) is None:
            raise InputError("The file holds no table.")
        return _parse(content, lines, dialect, text_columns)
    except OSError as error:
        raise InputError(f"Cannot read the file: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError('The file is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).strip().rpartition("error: ")[2]
        raise InputError(f"The rows do not form a table: {cause}.") from None


def _parse(
    content: bytes, lines: list[str], dialect: Dialect, text_columns: Collection[str] | None
) -> Table:
    delimiter, width = dialect.delimiter, dialect.width
    header = _distinct(dialect.header or [""] * width)
    sample = [cell for line in lines[dialect.body :] for cell in split_line(line, delimiter)]
    decimal = numerals.decimal_mark(pd.Series(sample[:20_000], dtype=object))
    _check_last_line(content, dialect)
    if text_columns is None or (decimal is None and delimiter == ";"):
        text_columns = header
    text_keys = set(map(column_key, text_columns))
    cells = pd.read_csv(
        io.BytesIO(_body(content, dialect)),
        header=0,
        sep=r"\s+" if delimiter == " " else delimiter,
        decimal="," if decimal == "," != delimiter else ".",
        dtype={str(i): str for i, name in enumerate(header) if column_key(name) in text_keys},
        na_values=[""],
        keep_default_na=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    cells = cells.set_axis(np.arange(len(cells)) + 1 + bool(dialect.body)).dropna(how="all")
    if (beyond := cells.iloc[:, width:].notna().any(axis=1)).any():
        hint = " Are decimal commas in use?" if delimiter == "," else ""
        raise InputError(f"Line {beyond.idxmax()} has more cells than the header.{hint}")
    cells = cells.iloc[:, :width].set_axis(header, axis=1)
    if cells.empty:
        raise InputError("The table has a header but no rows.")
    unused = [
        name
        for name, typed in zip(header, dialect.header or header, strict=True)
        if not typed and cells[name].isna().all()
    ]
    preamble = "\n".join(lines[: dialect.top])
    return Table(cells.drop(columns=unused), preamble, bool(dialect.header), decimal, delimiter)


def _body(content: bytes, dialect: Dialect) -> bytes:
    """The rows under numbered columns. Titles and comments are blanked, to keep line numbers."""

    def unless_a_row(line: re.Match[bytes]) -> bytes:
        cells = split_line(line[0].decode(), dialect.delimiter)
        is_row = len(cells) == dialect.width > 1 and not re.match(r"(#|%|//)+(\s|$)", cells[0])
        return line[0] if is_row else b""

    content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    parts = content.split(b"\n", dialect.body)
    body = parts[-1] if len(parts) > dialect.body else b""
    if any(sign in body for sign in (b"#", b"%", b"//")):
        body = re.sub(f"(?m)^{COMMENT}.*".encode(), unless_a_row, body)
    numbers = dialect.delimiter.join(map(str, range(dialect.width + _SPARE_COLUMNS)))
    return numbers.encode() + b"\n" * max(dialect.body, 1) + body


def _check_last_line(content: bytes, dialect: Dialect) -> None:
    *_, previous, last = [b"", *content[-100_000:].split(b"\n")]
    sign = dialect.delimiter.encode()
    is_short = last.count(sign) < dialect.width - 1 <= previous.count(sign)
    is_text = re.match(COMMENT.encode() + rb"|\s*$", last)
    if is_short and not is_text and dialect.delimiter != " ":
        raise InputError("The file is truncated: its last line has fewer cells than the header.")


def _distinct(header: list[str]) -> list[str]:
    """Names for every column. A repeated name is numbered, and `find` then refuses to choose."""
    names = [name or f"column {number}" for number, name in enumerate(header, start=1)]
    repeated = pd.Index(names).duplicated(keep=False)
    return [f"{name} ({i + 1})" if repeated[i] else name for i, name in enumerate(names)]
