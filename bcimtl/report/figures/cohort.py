"""How the classes differ, and how alike that is among subjects."""

from collections.abc import Sequence

import mne
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import leaves_list, linkage

from bcimtl.data.channels import tidy
from bcimtl.data.names import natural
from bcimtl.errors import InputError, suggest
from bcimtl.evaluation.result import StudyResult
from bcimtl.report.figures.scalp import COLOUR_MAP, draw_bars, draw_head, fits_a_head
from bcimtl.report.figures.style import COLOURS, GREY, WIDTH, grid, shortened, styled

_MOST_NAMED = 55  # subjects on an axis; with more, the two axes name different ones
_MOST_WAVES = 4


@styled
def plot_similarity(study: StudyResult) -> Figure:
    """How alike the subjects' class differences are, with like subjects side by side."""
    if study.similarity is None:
        raise InputError("Comparing subjects needs two or more.")
    values, n = study.similarity.to_numpy(copy=True), len(study.similarity)
    distances = (1 - values[np.triu_indices(n, 1)]).clip(min=0)
    order = leaves_list(linkage(distances, "average"))
    np.fill_diagonal(values, np.nan)
    side = min(3.0 + 0.14 * n, WIDTH - 0.8)
    figure = Figure((side + 0.8, side), layout="constrained")
    axes, scale = figure.subplots(), CenteredNorm(halfrange=max(np.nanmax(np.abs(values)), 0.1))
    image = axes.imshow(values[np.ix_(order, order)], COLOUR_MAP, scale, interpolation="none")
    axes.set_facecolor("#bdbdbd")
    names = [shortened(name, 14) for name in study.similarity.index[order]]
    step = -(-n // _MOST_NAMED)
    across, down = range(step // 2, n, step), range(0, n, step)
    turn = 90 if max(map(len, names)) > 2 or n > 30 else 0
    points = 10 if n < 35 else 8
    axes.set_xticks(across, [names[place] for place in across], rotation=turn, fontsize=points)
    axes.set_yticks(down, [names[place] for place in down], fontsize=points)
    axes.tick_params(length=0)
    axes.set_ylabel("Subject")
    figure.colorbar(image, shrink=0.7, label="Similarity")
    return figure


@styled
def plot_patterns(study: StudyResult, subjects: Sequence[str | int] = ()) -> Figure:
    """Each class's pattern over the scalp, and how far subjects depart from it.

    For each of `subjects`, there is a row of their own departures instead. Channels that are too
    few, or have no 10-05 names, are drawn as bars.
    """
    if study.patterns is None:
        raise InputError("This study's features do not belong to single channels.")
    common, own = study.patterns.common, study.patterns.own
    maps = {name: rows.set_index("channel")["value"] for name, rows in common.groupby("class")}
    n_classes = len(maps)
    for subject in map(str, subjects):
        if subject not in (known := own["subject"].unique()):
            raise InputError(f"There is no subject {subject!r}. {suggest(subject, known)}")
        for name, rows in own[own["subject"] == subject].groupby("class"):
            maps[f"{name}: {subject} − common"] = rows.set_index("channel")["value"]
    if not len(subjects) and own["subject"].nunique() > 1:
        squares = (own["value"] ** 2).groupby(own["channel"], sort=False)
        maps["subjects' spread (RMS)"] = np.sqrt(squares.mean())

    channels = common["channel"].unique().tolist()
    montage = mne.channels.make_standard_montage("spherical_1005")
    placed = list(
        {tidy(name): name for name in channels if tidy(name) in montage.ch_names}.values()
    )
    on_head = fits_a_head(len(placed), len(channels))
    if on_head:
        info = mne.create_info(list(map(tidy, placed)), 1.0, "eeg")
        info.set_montage(montage, verbose="error")
    height = 2.5 if on_head else min(1.0 + 0.16 * len(channels), 6)
    abreast = min(n_classes if len(subjects) else len(maps), 5)
    figure, panels = grid(len(maps), abreast, height, 3.0, sharex=not on_head, sharey=not on_head)
    scale = CenteredNorm(halfrange=max(values.abs().max() for values in maps.values()) or 1)
    for axes, (title, values) in zip(panels, maps.items(), strict=True):
        if on_head:
            draw_head(axes, values[placed], info, scale)
        else:
            draw_bars(axes, values[channels], scale)
        axes.set_title(shortened(str(title), 30), fontsize=10)
    if on_head:
        figure.colorbar(ScalarMappable(scale, COLOUR_MAP), ax=panels, shrink=0.7)
    return figure


@styled
def plot_response(study: StudyResult) -> Figure:
    """The cohort's and each subject's response to one flash of a code, or to a few flickers."""
    if study.patterns is None or (waves := study.patterns.waveforms) is None:
        raise InputError("This study has no Decoder of c-VEP or of phase-locked SSVEP.")
    classes = sorted(waves["class"].unique(), key=natural)
    shown = classes[:: -(-len(classes) // _MOST_WAVES)]
    figure, panels = grid(
        len(shown), 2, 2.8 - 0.6 * (len(shown) > 2), 6.0, sharex=True, sharey=True
    )
    for axes, name in zip(panels, shown, strict=True):
        rows = waves[waves["class"] == name]
        common = rows[rows["part"] == "common"].set_index("time")["value"]
        subjects = rows[rows["part"] == "own"].groupby("subject")
        for _, own in subjects:
            axes.plot((own.set_index("time")["value"] + common).dropna(), color=GREY, linewidth=0.7)
        axes.plot(common, color=COLOURS[0], linewidth=1.6)
        title = f"“{shortened(name)}”" if len(classes) > 1 else name
        axes.set_title(f"Response to {title}", fontsize=10)
    figure.supxlabel("Time (s)", fontsize=10)
    figure.supylabel("Amplitude, in units of the EEG's", fontsize=10)
    return figure
