"""A study's figures as text, worded alike for the terminal and the report."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bcimtl.evaluation.runner import StudyResult

UNCONVERGED = "†"


@dataclass(frozen=True)
class TextTable:
    """Cells of plain text; the first `n_labels` columns name the row."""

    title: str
    header: list[str]
    rows: list[list[str]]
    n_labels: int = 1

    @property
    def footnote(self) -> str:
        """The key to the marks in the cells, if there are any."""
        marked = any(UNCONVERGED in cell for row in self.rows for cell in row[self.n_labels :])
        return f"{UNCONVERGED} rests on a fit that did not converge" if marked else ""


def summary_table(study: StudyResult) -> TextTable:
    """Each model's mean scores at each training size."""
    summary = study.summary.set_index(["n_per_class", "model"])
    rows = [
        [str(size), model, *_scores(summary.loc[size, model], sign="")]
        for size in study.protocol.n_per_class
        for model in study.models
    ]
    n_subjects = study.results["subject"].nunique()
    title = f"Mean of {n_subjects} subjects ± 95% interval" if n_subjects > 1 else "One subject"
    return TextTable(title, ["Trials per class", "Model", "Accuracy %", "Log loss"], rows, 2)


def difference_table(study: StudyResult) -> TextTable:
    """Paired differences between the models, and whether they stand out from noise."""
    rows = [
        [f"{row.model} − {row.baseline}", *_scores(row, sign="+"), _verdict(row)]
        for row in study.differences.itertuples()
    ]
    header = ["Difference", "Accuracy, points", "Log loss", "Reading"]
    return TextTable("Paired by subject, averaged over training sizes", header, rows)


def subject_table(study: StudyResult) -> TextTable:
    """Every subject's accuracy with its binomial interval."""
    rows = []
    for (subject, size), models in study.results.groupby(["subject", "n_per_class"], sort=False):
        cells = [
            f"{100 * row.accuracy:.0f} ({100 * row.accuracy_low:.0f}–"
            f"{100 * row.accuracy_high:.0f}){_mark(row)}"
            for row in models.itertuples()
        ]
        rows.append([subject, str(size), str(models["n_test_trials"].iloc[0]), *cells])
    header = ["Subject", "Trials per class", "Test trials", *study.models]
    return TextTable("Accuracy % (95% interval)", header, rows, 2)


def _scores(row: Any, sign: str) -> list[str]:
    return [
        _estimate(100 * row.accuracy, 100 * row.accuracy_margin, sign, 1) + _mark(row),
        _estimate(row.log_loss, row.log_loss_margin, sign, 3) + _mark(row),
    ]


def _estimate(value: float, margin: float, sign: str, digits: int) -> str:
    return f"{value:{sign}.{digits}f}" + ("" if np.isnan(margin) else f" ± {margin:.{digits}f}")


def _mark(row: Any) -> str:
    return "" if row.converged else f" {UNCONVERGED}"


def _verdict(row: Any) -> str:
    if np.isnan(row.accuracy_margin):
        return "too few subjects to tell"
    clear = []
    if abs(row.accuracy) > row.accuracy_margin:
        clear.append("more accurate" if row.accuracy > 0 else "less accurate")
    if abs(row.log_loss) > row.log_loss_margin:
        clear.append("lower log loss" if row.log_loss < 0 else "higher log loss")
    return ", ".join(clear) or "within noise"
