"""Each subject's strength and latency."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bcimtl.errors import InputError
from bcimtl.evaluation.result import StudyResult
from bcimtl.report.figures.style import COLOURS, GREY, grid, shortened, styled

_MOST_NAMED = 40  # subjects


@styled
def plot_responses(study: StudyResult) -> Figure:
    """Each subject's strength and latency with 90% intervals, coloured by the innermost groups."""
    if study.responses is None:
        raise InputError(" ".join(["This study has no subjects' responses.", *study.cohort_notes]))
    table, groups = study.responses.dropna(subset="strength"), _groups(study)
    table = table.assign(group=[groups.get(subject, "") for subject in table["subject"]])
    table = table.sort_values(["group", "strength"], ignore_index=True)
    labels = {"strength": f"Strength ({table['unit'][0]})"}
    if table["latency"].notna().any():
        labels["latency"] = "Latency (s)"
    figure, panels = grid(len(labels), 1, 2.4 if len(labels) == 1 else 2.0, sharex=True)
    colours = dict(zip(table["group"].unique(), COLOURS, strict=False))
    for axes, (name, label) in zip(panels, labels.items(), strict=True):
        edges = table["group"].map(colours)
        axes.vlines(table.index, table[f"{name}_low"], table[f"{name}_high"], edges, linewidth=1)
        faces = np.where(table["clear"], edges, "white")
        axes.scatter(table.index, table[name], 24, faces, edgecolors=edges, zorder=3)
        axes.set_ylabel(label)
    panels[0].axhline(0, color=GREY, linewidth=0.8)
    names = [shortened(name, 12) for name in table["subject"]] * (len(table) <= _MOST_NAMED)
    turn = 90 * any(len(name) > 3 for name in names)
    panels[-1].set_xticks(range(len(names)), names, rotation=turn, fontsize=8)
    panels[-1].set_xlabel("Subject")
    if len(colours) > 1:
        handles = [Line2D([], [], color=colour, marker="o") for colour in colours.values()]
        titles = [shortened(name or "unknown") for name in colours]
        figure.legend(handles, titles, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _groups(study: StudyResult) -> pd.Series:
    """The last column of labels that has few enough for the colours, and no group of one."""
    traits = pd.DataFrame() if study.traits is None else study.traits
    columns = [own for _, own in traits.select_dtypes(exclude=["number", "bool"]).items()]
    usable = [own for own in columns if 1 < own.nunique() < len(COLOURS)]
    usable = [own for own in usable if own.value_counts().min() > 1]
    return usable[-1].dropna().astype(str) if usable else pd.Series(dtype=str)
