"""A study's figures as text, worded alike for the terminal and the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bcimtl.evaluation.metrics import ACCURACY, Metric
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


def size_title(study: StudyResult) -> str:
    """What the training size counts."""
    return "Training trials" if study.protocol.n_train else "Trials per class"


def summary_table(study: StudyResult) -> TextTable:
    """Each model's mean scores at each training size."""
    summary = study.summary.set_index([study.protocol.size_name, "model"])
    rows = [
        [str(size), model, *_scores(summary.loc[size, model], study.metrics, sign="")]
        for size in study.protocol.sizes
        for model in study.models
    ]
    n_subjects = study.results["subject"].nunique()
    title = f"Mean of {n_subjects} subjects ± 95% interval" if n_subjects > 1 else "One subject"
    header = [size_title(study), "Model", *(metric.title for metric in study.metrics)]
    return TextTable(title, header, rows, 2)


def difference_table(study: StudyResult) -> TextTable:
    """Paired differences between the models, and whether they stand out from noise."""
    metrics = study.metrics
    rows = [
        [f"{row.model} − {row.baseline}", *_scores(row, metrics, "+"), _verdict(row, metrics)]
        for row in study.differences.itertuples()
    ]
    header = ["Difference", *(each.title.replace(" %", ", points") for each in metrics), "Reading"]
    return TextTable("Paired by subject, averaged over training sizes", header, rows)


def subject_table(study: StudyResult) -> TextTable:
    """Every subject's headline score; accuracy comes with its binomial interval."""
    metric, rows = study.metrics[0], []
    groups = study.results.groupby(["subject", study.protocol.size_name], sort=False)
    for (subject, size), models in groups:
        cells = [_own_score(row, metric) + _mark(row) for row in models.itertuples()]
        rows.append([subject, str(size), str(models["n_test_trials"].iloc[0]), *cells])
    header = ["Subject", size_title(study), "Test trials", *study.models]
    return TextTable(metric.title + " (95% interval)" * (metric is ACCURACY), header, rows, 2)


def _own_score(row: Any, metric: Metric) -> str:
    if metric is ACCURACY:
        low, high = 100 * row.accuracy_low, 100 * row.accuracy_high
        return f"{100 * row.accuracy:.0f} ({low:.0f}–{high:.0f})"
    return _number(getattr(row, metric.name), metric)


def _scores(row: Any, metrics: Sequence[Metric], sign: str) -> list[str]:
    cells = []
    for metric in metrics:
        value, margin = _estimate(row, metric)
        spread = "" if np.isnan(margin) else f" ± {_number(margin, metric)}"
        cells.append(_number(value, metric, sign) + spread + _mark(row))
    return cells


def _estimate(row: Any, metric: Metric) -> tuple[float, float]:
    return getattr(row, metric.name), getattr(row, f"{metric.name}_margin")


def _number(value: float, metric: Metric, sign: str = "") -> str:
    return "undefined" if np.isnan(value) else f"{metric.scale * value:{sign}.{metric.digits}f}"


def _mark(row: Any) -> str:
    return "" if row.converged else f" {UNCONVERGED}"


def _verdict(row: Any, metrics: Sequence[Metric]) -> str:
    estimates = {metric: _estimate(row, metric) for metric in metrics}
    if np.isnan(estimates[metrics[0]][1]):
        return "too few subjects to tell"
    clear = [
        metric.higher if change > 0 else metric.lower
        for metric, (change, margin) in estimates.items()
        if abs(change) > margin
    ]
    return ", ".join(clear) or "within noise"
