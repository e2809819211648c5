"""A cohort's effects: each finding over the scalp, and over time and frequency."""

from collections.abc import Sequence
from typing import Any

import mne
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure, SubFigure

from bcimtl.data.positions import montage_at
from bcimtl.effects.terms import COMMON
from bcimtl.errors import InputError, suggest
from bcimtl.evaluation.result import StudyResult
from bcimtl.report.effects import leading_findings, map_title, stretch
from bcimtl.report.figures.scalp import COLOUR_MAP, draw_bars, draw_head, fits_a_head
from bcimtl.report.figures.style import COLOURS, GREY, WIDTH, ShownFigure, shortened, styled

_MOST_TERMS = 6  # covariates and groups in the report
_FEWEST_TERMS = 2  # and how many it draws even if they are not clear
_ROW_HEIGHT = 2.45  # inches
_MAP = ["class", "meaning"]


@styled
def plot_effects(study: StudyResult, terms: str | Sequence[str] = COMMON) -> Figure:
    """A row for each of a term's largest findings, or else for where it is nearest to clear.

    On the left is the scalp over the finding, and on the right the peak's channel over time and
    frequency. What is clear is marked.
    """
    if study.effects is None or study.electrodes is None:
        raise InputError(" ".join(["This study has no maps of effects.", *study.cohort_notes]))
    effects, known = study.effects, study.effects["term"].unique()
    shown = []
    for term in [terms] if isinstance(terms, str) else terms:
        if term not in known:
            raise InputError(f"There is no term {term!r}. {suggest(term, known)}")
        rows = effects[effects["term"] == term]
        if (peaks := leading_findings(study, term)).empty:
            peaks = _nearest_to_clear(rows)
        shown += [
            (rows[(rows[_MAP] == peak[_MAP]).all(axis=1)], peak) for _, peak in peaks.iterrows()
        ]
    figure = ShownFigure((WIDTH, _ROW_HEIGHT * len(shown)), layout="constrained")
    directions = study.electrodes.set_index("channel")[[*"xyz"]]
    for strip, (rows, peak) in zip(
        figure.subfigures(len(shown), squeeze=False).flat, shown, strict=True
    ):
        title = shortened(map_title(study, peak["term"], peak["class"], peak["meaning"]), 80)
        title += "" if rows["clear"].any() else " (nothing is clear)"
        strip.suptitle(title, x=0.01, ha="left", fontsize=11, fontweight="bold")
        _draw_peak(strip, rows, peak, directions)
    return figure


def plot_trait_effects(study: StudyResult) -> Figure:
    """`plot_effects` for the covariates and groups; of many, those with the lowest p values."""
    assert study.effect_tests is not None
    assert study.findings is not None
    tests = study.effect_tests[study.effect_tests["term"] != COMMON]
    count = np.clip(tests["term"].isin(study.findings["term"]).sum(), _FEWEST_TERMS, _MOST_TERMS)
    return plot_effects(study, tests.nsmallest(count, "p_value").sort_index()["term"].tolist())


def _nearest_to_clear(rows: pd.DataFrame) -> pd.DataFrame:
    """A stand-in for a finding: a waveform's largest t, or a frequency's over all its times."""
    t = (rows["value"] / (rows["high"] - rows["low"])).fillna(0)
    is_power = rows["frequency"].notna().all()
    if is_power:
        t = t.groupby([rows[name] for name in (*_MAP, "channel", "frequency")]).transform("mean")
    peak = rows.loc[[t.abs().idxmax()]]
    times = rows["time"] if is_power else peak["time"]
    frequency = peak["frequency"]
    return peak.assign(fmin=frequency, fmax=frequency, tmin=times.min(), tmax=times.max())


def _draw_peak(strip: SubFigure, rows: pd.DataFrame, peak: Any, directions: pd.DataFrame) -> None:
    # One cell is noisy, so the scalp is a mean over the cells where the peak's channel is clear.
    inside = ~(rows["frequency"].lt(peak["fmin"]) | rows["frequency"].gt(peak["fmax"]))
    inside &= ~(rows["time"].lt(peak["tmin"]) | rows["time"].gt(peak["tmax"]))
    if (marked := inside & rows["clear"] & (rows["channel"] == peak["channel"])).any():
        inside = marked.groupby([rows["frequency"], rows["time"]], dropna=False).transform("any")
    scalp = rows[inside].groupby("channel", sort=False).agg({"value": "mean", "clear": "any"})
    ends = (rows.loc[inside, name].agg(["min", "max"]).tolist() for name in ("frequency", "time"))
    course = rows[rows["channel"] == peak["channel"]]
    unit = rows["unit"].iloc[0] + " per unit" * peak["meaning"].startswith("per unit")
    is_image = all(course[name].nunique() > 1 for name in ("frequency", "time"))
    values = pd.concat([scalp["value"], course["value"]]) if is_image else scalp["value"]
    scale = CenteredNorm(halfrange=values.abs().max() or 1)

    left, right = strip.subplots(1, 2, width_ratios=(1, 2.3))
    placed = directions.loc[scalp.index].dropna()
    if on_head := fits_a_head(len(placed), len(scalp)):
        info = mne.create_info(placed.index.tolist(), 1.0, "eeg")
        info.set_montage(montage_at(placed.index.tolist(), placed.to_numpy()), verbose="error")
        draw_head(left, scalp["value"][placed.index], info, scale, scalp["clear"][placed.index])
    else:
        draw_bars(left, scalp["value"], scale, scalp["clear"])
        left.set_xlabel(unit)
    left.set_title(stretch(*ends), fontsize=10)
    right.set_title(f"At {shortened(peak['channel'])}", fontsize=10)
    if on_head or is_image:
        bar = strip.colorbar(
            ScalarMappable(scale, COLOUR_MAP), ax=left if on_head else right, shrink=0.85
        )
        bar.ax.set_title(unit.replace(" per", "\nper"), fontsize=9)
    if is_image:
        _draw_image(right, course, scale)
    else:
        _draw_line(right, course, peak, unit)


def _draw_line(axes: Axes, rows: pd.DataFrame, peak: Any, unit: str) -> None:
    """A time course or a spectrum with its 90% band, over shading where it is clear."""
    is_time = rows["time"].nunique() > 1
    name = "time" if is_time else "frequency"
    x, edges = rows[name].to_numpy(), _edges(rows[name].to_numpy())
    changes = np.flatnonzero(np.diff(rows["clear"].to_numpy(int), prepend=0, append=0))
    for start, stop in edges[changes].reshape(-1, 2):
        axes.axvspan(start, stop, color=COLOURS[1], alpha=0.3, linewidth=0)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.axvline(peak[name], color=GREY, linewidth=0.8, linestyle=":")
    axes.fill_between(x, rows["low"], rows["high"], color=COLOURS[0], alpha=0.25, linewidth=0)
    axes.plot(x, rows["value"], color=COLOURS[0], marker="o" if len(x) < 3 else "")
    axes.set(xlabel="Time (s)" if is_time else "Frequency (Hz)", ylabel=unit, xlim=edges[[0, -1]])


def _draw_image(axes: Axes, rows: pd.DataFrame, scale: CenteredNorm) -> None:
    """A time-frequency map, with an outline around the cells that are clear."""
    cells = rows.set_index(["frequency", "time"])
    values, clear = (cells[name].unstack() for name in ("value", "clear"))
    x, y = _edges(values.columns.to_numpy()), _edges(values.index.to_numpy())
    axes.pcolormesh(x, y, values, cmap=COLOUR_MAP, norm=scale, rasterized=True)
    padded = np.pad(clear.to_numpy(int), 1)
    row, column = np.nonzero(np.diff(padded[:, 1:-1], axis=0))
    axes.hlines(y[row], x[column], x[column + 1], "black", linewidth=1.2, clip_on=False)
    row, column = np.nonzero(np.diff(padded[1:-1], axis=1))
    axes.vlines(x[column], y[row], y[row + 1], "black", linewidth=1.2, clip_on=False)
    axes.set(xlabel="Time (s)", ylabel="Frequency (Hz)")


def _edges(centres: np.ndarray) -> np.ndarray:
    """The bounds of the cells around rising centres."""
    steps = np.diff(centres) if len(centres) > 1 else np.ones(1)
    return np.r_[
        centres[0] - steps[0] / 2,
        centres[:-1] + steps[: len(centres) - 1] / 2,
        centres[-1] + steps[-1] / 2,
    ]
