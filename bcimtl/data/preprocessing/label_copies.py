"""Finding features and channels that only restate the label."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data.trials import Trials
from bcimtl.errors import listing

_SCOPES: tuple[list[str], ...] = (
    [],
    ["subject"],
    ["subject", "session"],
    ["subject", "session", "run"],
)
_FEWEST_REPEATS = 4  # Fewer rows may agree by chance.
_UNEXPLAINED = 1e-6  # Rounding a copy's digits leaves less than this share of its variance.


def copies_label(X: NDArray, trials: pd.DataFrame, is_amount: bool = False) -> NDArray[np.bool_]:
    """Which columns of X (n_rows, n_columns) are the trials' `label` in another form.

    A copy has one value for each class, in the whole table or within each subject, session or
    run. A copy of an amount may also be a linear function of it. A measurement varies within a
    class, however well it separates the classes.
    """
    labels = pd.factorize(trials["label"])[0]
    amounts = trials["label"].to_numpy(float) if is_amount else None
    found = np.zeros(X.shape[1], dtype=bool)
    columns, n_parts = np.ascontiguousarray(X.T), 0
    for scope in _SCOPES:
        if not set(scope) <= set(trials):
            continue
        parts = trials.groupby(scope).ngroup().to_numpy() if scope else np.zeros_like(labels)
        if parts.max(initial=0) < n_parts:  # This scope splits the rows no further.
            continue
        n_parts = parts.max(initial=0) + 1
        cells = pd.factorize(parts * (labels.max(initial=0) + 1) + labels)[0]
        for i in np.flatnonzero(~found):
            column = columns[i]
            known = ~np.isnan(column)
            found[i] = (
                _is_code(column[known], cells[known], parts[known])
                # An indicator may be left empty for the other classes.
                or (not known.all() and _is_code(np.where(known, column, np.inf), cells, parts))
                or (amounts is not None and _is_linear(column[known], amounts[known], parts[known]))
            )
    return found


def decides_label(codes: NDArray, trials: pd.DataFrame) -> bool:
    """Whether each of a subject's codes (n_rows,) belongs to one class, as several may."""
    rows = trials.assign(code=codes).dropna(subset="code")
    by_code = rows.groupby(["subject", "code"])["label"].nunique()
    return 0 < 2 * len(by_code) <= len(rows) and by_code.max() == 1 < rows["label"].nunique()


def without_label_channels(trials: Trials) -> Trials:
    """The trials without channels, such as a trigger line, that are alike throughout a class."""
    data, known = trials.data, trials.table["label"].notna().to_numpy()
    if not known.any():
        return trials
    copies = copies_label(data.max(axis=2)[known], trials.table[known], trials.is_graded)
    copies |= copies_label(data.min(axis=2)[known], trials.table[known], trials.is_graded)
    if copies.all() or not copies.any():
        return trials
    names = np.array(trials.ch_names)
    note = f"Channels {listing(names[copies])} copy the label, so they are left out."
    kept = names[~copies].tolist()
    return replace(trials, data=data[:, ~copies], ch_names=kept, notes=(*trials.notes, note))


def _is_code(values: NDArray, cells: NDArray, parts: NDArray) -> bool:
    """Whether values are constant in each cell (one class of a part), but not in each part."""
    if len(values) - np.count_nonzero(np.bincount(cells)) < _FEWEST_REPEATS:
        return False
    of_cell = np.empty(cells.max() + 1)
    of_cell[cells] = values
    if not np.allclose(values, of_cell[cells], rtol=1e-12, atol=0):
        return False
    varies = pd.Series(values).groupby(parts).transform("nunique").to_numpy() > 1
    return varies.sum() - len(np.unique(cells[varies])) >= _FEWEST_REPEATS


def _is_linear(values: NDArray, amounts: NDArray, parts: NDArray) -> bool:
    """Whether a line through each part's amounts gives its values."""
    sizes = np.bincount(parts)
    x, y = (_deviations(each, parts, sizes) for each in (values, amounts))
    xx, xy, yy = (np.bincount(parts, product) for product in (x * x, x * y, y * y))
    varies = (xx > 0) & (yy > 0)
    n_spare = (sizes[varies] - 2).sum()  # Any two points lie on a line.
    is_exact = xy[varies] ** 2 >= (1 - _UNEXPLAINED) * xx[varies] * yy[varies]
    return bool(n_spare >= _FEWEST_REPEATS and is_exact.all())


def _deviations(values: NDArray, parts: NDArray, sizes: NDArray) -> NDArray:
    """Values less their part's mean. Shifting them first makes a constant part exactly zero."""
    origins = np.zeros(len(sizes))
    origins[parts] = values
    shifted = values - origins[parts]
    return shifted - np.bincount(parts, shifted)[parts] / sizes[parts]
