"""A table whose columns are found by name and read as text or numbers."""

from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data.names import as_text, folded, id_text, without_point
from bcimtl.data.tables import numerals
from bcimtl.data.tables.dialect import column_key
from bcimtl.errors import InputError, listing, suggest, within

_SAMPLE_CELLS = 200  # Whether a column holds numbers is judged by this many.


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
        if frame.empty:
            raise InputError("The DataFrame is empty.")
        levels = [name for name in frame.index.names if name and name not in frame.columns]
        frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
        return cls(frame.set_axis(distinct_names(list(map(str, frame))), axis=1), row_word="Row")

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
        text = _each_as_text(cells)
        if not pd.api.types.is_numeric_dtype(cells):
            text = text.str.strip().str.rstrip("\0")
            text = text if all(map(str.isascii, text.tolist())) else text.str.normalize("NFC")
        if required:
            self.refuse(text == "", column, "is empty")
        return text

    def ids(self, column: str, required: bool = False) -> pd.Series:
        """A column of ids or codes, as `text`, but `-1.0` is `-1`. Lost digits are refused."""
        cells, text = self.cells[column], self.text(column, required)
        with within(f"Column {column!r}"):
            for value in np.asarray(cells.dropna().unique()):
                id_text(value)
        self.refuse(
            text.isin([cell for cell in text.unique() if numerals.is_shortened(cell)]),
            column,
            "has lost digits, as long numbers do in a spreadsheet. Store the column as text",
        )
        return text.map({cell: without_point(cell) for cell in text.unique()})

    def numbers(self, column: str, required: bool = False) -> NDArray[np.float64]:
        """A column as finite floats, with NaN for a missing value unless each is `required`."""
        if pd.api.types.is_numeric_dtype(self.cells[column]):
            values = self.cells[column].astype(float)
        elif self.cells[column].dtype.kind in "mM":
            raise InputError(f"Column {column!r} holds times. Turn them into numbers of seconds.")
        else:
            cells = self.cells[column]
            # A sheet mixes numbers with numbers typed as text. Only text has a decimal mark.
            is_real = np.zeros(len(cells), dtype=bool)
            if cells.dtype == object:
                is_real[:] = [isinstance(cell, Real) for cell in cells]
            text = self.text(column).where(~is_real, "")
            values = numerals.to_numbers(text, self._decimal_mark(column, text))
            values[is_real] = cells[is_real].astype(float)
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
        readings = [numerals.to_numbers(text.head(_SAMPLE_CELLS), mark).notna() for mark in ".,"]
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
        remedy = f"with {usual!r} for decimals and nothing between thousands"
        # A workbook has no delimiter, which would hint at the writer's habit.
        for mark in other if self.delimiter else ".,":
            self.refuse(
                numerals.could_be_grouped(text, mark),
                column,
                f"is ambiguous, as {mark!r} may mark decimals or thousands. Save the numbers "
                + (remedy if self.delimiter else "as numbers, not as text"),
            )
        return usual


def _each_as_text(cells: pd.Series) -> pd.Series:
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.fillna("").astype(str)
    if cells.dtype == object:
        return cells.where(cells.notna(), "").map(as_text).astype(str)
    codes, values = pd.factorize(cells)  # A missing cell has the code -1.
    texts = np.array([*map(as_text, values.array), ""], dtype=object)
    return pd.Series(texts[codes], cells.index, dtype=str)


def distinct_names(header: list[str]) -> list[str]:
    """Names for every column. A repeated name is numbered, and `find` then refuses to choose."""
    names = [name or f"column {number}" for number, name in enumerate(header, start=1)]
    repeated = pd.Index(names).duplicated(keep=False)
    return [f"{name} ({i + 1})" if repeated[i] else name for i, name in enumerate(names)]
