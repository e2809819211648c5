"""Figures of a study, as Matplotlib objects that need no display."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import stats

from bcimtl.evaluation.runner import StudyResult
from bcimtl.evaluation.scores import CONFIDENCE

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
    """Mean accuracy and log loss against training size, with 95% intervals over subjects."""
    figure = Figure((_WIDTH, 3.8), layout="constrained")
    accuracy, loss = figure.subplots(1, 2)
    sizes, summary = study.protocol.n_per_class, study.summary
    for model, (colour, marker, shift) in _looks(study).items():
        rows = summary[summary["model"] == model]
        x = np.arange(len(sizes)) + 0.25 * shift
        faces = np.where(rows["converged"], colour, "white")
        for axes, metric, unit in (accuracy, "accuracy", 100), (loss, "log_loss", 1):
            y = unit * rows[metric]
            axes.errorbar(x, y, unit * rows[f"{metric}_margin"], color=colour, elinewidth=0.8)
            axes.scatter(x, y, marker=marker, c=faces, edgecolors=colour, zorder=3)
    accuracy.axhline(100 * study.results["chance"].mean(), color="grey", linestyle=":")
    accuracy.set_ylim(max(accuracy.get_ylim()[0], 0), min(accuracy.get_ylim()[1], 101))
    for axes, label in (accuracy, "Accuracy (%)"), (loss, "Log loss (lower is better)"):
        axes.set_xticks(range(len(sizes)), map(str, sizes))
        axes.set(xlabel="Training trials per class", ylabel=label, xlim=(-0.5, len(sizes) - 0.5))
    _add_legend(figure, study)
    return figure


@rc_context(_STYLE)
def plot_subjects(study: StudyResult) -> Figure:
    """Each subject's accuracy, a panel for each training size, over the range of guessing."""
    sizes = study.protocol.n_per_class
    subjects = study.results.drop_duplicates("subject")
    y = np.arange(len(subjects))
    n_columns = min(len(sizes), _PANELS_ABREAST)
    n_rows = -(-len(sizes) // n_columns)
    height = n_rows * (1.4 + _ROW_HEIGHT * len(subjects)) + 0.4
    figure = Figure((_WIDTH, height), layout="constrained")
    panels = figure.subplots(n_rows, n_columns, sharex=True, sharey=True, squeeze=False).ravel()
    n_trials = subjects["n_test_trials"].to_numpy()
    by_luck = stats.binom.ppf(CONFIDENCE, n_trials, subjects["chance"]) / n_trials
    for axes, size in zip(panels, sizes, strict=False):
        axes.barh(y, 100 * by_luck, height=1, color="#ebebeb")
        axes.hlines(y[1:] - 0.5, 0, 100, color="#d4d4d4", linewidth=0.5)
        at_size = study.results[study.results["n_per_class"] == size]
        for model, (colour, marker, shift) in _looks(study).items():
            rows = at_size[at_size["model"] == model]
            faces = np.where(rows["converged"], colour, "white")
            axes.scatter(
                100 * rows["accuracy"], y + 0.6 * shift, 18, faces, marker=marker, edgecolors=colour
            )
        title = "All training trials" if size == "all" else f"{size} per class"
        axes.set(title=title, xlabel="Accuracy (%)")
        axes.tick_params(labelbottom=True, labeltop=len(subjects) > 25)
    for unused in panels[len(sizes) :]:
        unused.remove()
    lowest = 100 * min(study.results["accuracy"].min(), subjects["chance"].min())
    panels[0].set(xlim=(max(lowest - 8, -2), 102), ylim=(len(y) - 0.5, -0.5), ylabel="Subject")
    panels[0].set_yticks(y, map(_shortened, subjects["subject"]))
    _add_legend(figure, study)
    return figure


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
