"""Figures of a study, as Matplotlib objects that need no display."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from scipy import stats

from bcimtl.evaluation.metrics import AUC, EXPLAINED, LOG_LOSS, Metric
from bcimtl.evaluation.runner import StudyResult
from bcimtl.evaluation.scores import CONFIDENCE
from bcimtl.report.tables import size_title

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"
_WIDTH = 9.0  # inches
_ROW_HEIGHT = 0.22
_PANELS_ABREAST = 4
# Names are shown as typed, dollar signs and all.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


@rc_context(_STYLE)
def plot_learning_curves(study: StudyResult) -> Figure:
    """The two mean scores against training size, with 95% intervals over subjects."""
    figure = Figure((_WIDTH, 3.8), layout="constrained")
    panels = figure.subplots(1, 2)
    sizes, summary = study.protocol.sizes, study.summary
    for axes, metric in zip(panels, study.metrics, strict=True):
        for model, (colour, marker, shift) in _looks(study).items():
            rows = summary[summary["model"] == model]
            x, y = np.arange(len(sizes)) + 0.25 * shift, metric.scale * rows[metric.name]
            faces = np.where(rows["converged"], colour, "white")
            margins = metric.scale * rows[f"{metric.name}_margin"]
            axes.errorbar(x, y, margins, color=colour, elinewidth=0.8)
            axes.scatter(x, y, marker=marker, c=faces, edgecolors=colour, zorder=3)
        axes.set_xticks(range(len(sizes)), map(str, sizes))
        label = metric.title + " (lower is better)" * (metric is LOG_LOSS)
        axes.set(xlabel=size_title(study), ylabel=label, xlim=(-0.5, len(sizes) - 0.5))
    headline, metric = panels[0], study.metrics[0]
    if metric is not EXPLAINED:
        chance = 0.5 if metric is AUC else 100 * study.results["chance"].mean()
        headline.axhline(chance, color="grey", linestyle=":")
        low, high = headline.get_ylim()
        headline.set_ylim(max(low, 0), min(high, 1.01 * metric.scale))
    _add_legend(figure, study)
    return figure


@rc_context(_STYLE)
def plot_subjects(study: StudyResult) -> Figure:
    """Each subject's headline score, a panel for each training size, over the range of guessing."""
    sizes, metric = study.protocol.sizes, study.metrics[0]
    subjects = study.results.drop_duplicates("subject")
    y = np.arange(len(subjects))
    n_columns = min(len(sizes), _PANELS_ABREAST)
    n_rows = -(-len(sizes) // n_columns)
    height = n_rows * (1.4 + _ROW_HEIGHT * len(subjects)) + 0.4
    figure = Figure((_WIDTH, height), layout="constrained")
    panels = figure.subplots(n_rows, n_columns, sharex=True, sharey=True, squeeze=False).ravel()
    by_luck = metric.scale * _reach_of_guessing(subjects, metric)
    scores = metric.scale * study.results[metric.name]
    margin = 0.08 * metric.scale
    limits = min(scores.min(), by_luck.min() - margin / 2) - margin / 2, 1.02 * metric.scale
    for axes, size in zip(panels, sizes, strict=False):
        axes.barh(y, by_luck - limits[0], 1, limits[0], color="#ebebeb")
        axes.hlines(y[1:] - 0.5, *limits, color="#d4d4d4", linewidth=0.5)
        at_size = study.results[study.results[study.protocol.size_name] == size]
        for model, (colour, marker, shift) in _looks(study).items():
            rows = at_size[at_size["model"] == model]
            faces = np.where(rows["converged"], colour, "white")
            axes.scatter(
                scores[rows.index], y + 0.6 * shift, 18, faces, marker=marker, edgecolors=colour
            )
        counted = f"{size} training trials" if study.protocol.n_train else f"{size} per class"
        axes.set(title="All training trials" if size == "all" else counted, xlabel=metric.title)
        axes.tick_params(labelbottom=True, labeltop=len(subjects) > 25)
    for unused in panels[len(sizes) :]:
        unused.remove()
    panels[0].set(xlim=limits, ylim=(len(y) - 0.5, -0.5), ylabel="Subject")
    panels[0].set_yticks(y, map(_shortened, subjects["subject"]))
    _add_legend(figure, study)
    return figure


def _reach_of_guessing(subjects: pd.DataFrame, metric: Metric) -> NDArray:
    """The score that each subject would stay below by luck, with the study's confidence."""
    if metric is EXPLAINED:
        return np.zeros(len(subjects))
    n_trials, commonest = subjects["n_test_trials"].to_numpy(), subjects["chance"].to_numpy()
    if metric is not AUC:
        return stats.binom.ppf(CONFIDENCE, n_trials, commonest) / n_trials
    n_pairs = np.maximum(n_trials**2 * commonest * (1 - commonest), 1)
    return stats.norm.ppf(CONFIDENCE, 0.5, np.sqrt((n_trials + 1) / 12 / n_pairs)).clip(max=1)


def _looks(study: StudyResult) -> dict[str, tuple[str, str, float]]:
    """Each model's colour, marker, and a shift from -0.5 to 0.5 that keeps ties visible."""
    shifts = (np.arange(len(study.models)) + 0.5) / len(study.models) - 0.5
    looks = zip(cycle(_COLOURS), cycle(_MARKERS), shifts, strict=False)
    return dict(zip(study.models, looks, strict=True))


def _add_legend(figure: Figure, study: StudyResult) -> None:
    labels = [_shortened(model) for model in study.models]
    handles = [Line2D([], [], color=c, marker=marker) for c, marker, _ in _looks(study).values()]
    if not study.results["converged"].all():
        labels.append("hollow: did not converge")
        handles.append(Line2D([], [], color="grey", marker="o", mfc="white", linestyle=""))
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)


def _shortened(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:11]}…{name[-12:]}"
