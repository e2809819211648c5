"""Drawing a value for each channel: on a head, or else as bars."""

from typing import Any

import mne
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm

from bcimtl.report.figures.style import shortened

COLOUR_MAP = "RdBu_r"
_FEWEST_ON_A_HEAD = 6  # channels; fewer leave a map to the interpolation
_FEWEST_FOR_CUBICS = 16  # channels; between fewer, a cubic overshoots and invents a focus
_MARK: Any = {"marker": "o", "markerfacecolor": "w", "markeredgecolor": "k", "markersize": 4.5}


def fits_a_head(n_placed: int, n_channels: int) -> bool:
    """Whether enough channels have a position for a scalp map. The ears need none."""
    return n_placed >= max(_FEWEST_ON_A_HEAD, 0.8 * n_channels)


def draw_head(
    axes: Axes, values: pd.Series, info: mne.Info, scale: CenteredNorm, clear: Any = None
) -> None:
    """A scalp map of the channels of `info`, with a white dot on those that are `clear`."""
    options = {
        "cmap": COLOUR_MAP,
        "cnorm": scale,
        "contours": 0,
        "extrapolate": "local",
        "res": 128,
    }
    if len(values) < _FEWEST_FOR_CUBICS:
        options["image_interp"] = "linear"
    if clear is not None:
        options |= {"mask": np.asarray(clear), "mask_params": _MARK | {"linewidth": 0}}
    with mne.use_log_level("error"):
        mne.viz.plot_topomap(values.to_numpy(), info, axes=axes, show=False, **options)


def draw_bars(axes: Axes, values: pd.Series, scale: CenteredNorm, clear: Any = None) -> None:
    """A bar for each channel, with a white dot on those that are `clear`."""
    places = np.arange(len(values))
    colours = ScalarMappable(scale, COLOUR_MAP).to_rgba(np.sign(values) * 0.7 * scale.halfrange)
    axes.barh(places, values, color=colours)
    if clear is not None:
        axes.plot(values[clear] / 2, places[clear], linestyle="", **_MARK)
    named = places[:: -(-len(values) // (32 if clear is None else 10))]
    axes.set_yticks(named, [shortened(values.index[place], 14) for place in named])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_ylim(len(values) - 0.5, -0.5)
