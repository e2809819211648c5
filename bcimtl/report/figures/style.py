"""What the figures have in common."""

import io
from collections.abc import Iterable
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bcimtl.errors import InputError, listing
from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.splitting.protocol import Size

WIDTH = 9.0  # inches
GREY = "#8c8c8c"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"
# Names are shown as typed, dollar signs and all.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


class ShownFigure(Figure):
    """A figure that a notebook displays even if pyplot has not been used."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


class ModelStyle(NamedTuple):
    """How a model is drawn."""

    colour: str
    marker: str
    shift: float  # from -0.5 to 0.5, to keep ties visible


def styled(plot: Any) -> Any:
    """Draw in the report's style, leaving the user's settings as they were."""
    return rc_context(_STYLE)(plot)


def looks(study: StudyResult) -> dict[str, ModelStyle]:
    """Each model's look."""
    shifts = (np.arange(len(study.models)) + 0.5) / len(study.models) - 0.5
    return dict(
        zip(study.models, map(ModelStyle, cycle(COLOURS), cycle(_MARKERS), shifts), strict=True)
    )


def grid(
    n_panels: int, abreast: int, height: float, width: float = WIDTH, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure of panels in rows. `height` is a row's, and `width` a panel's largest, in inches."""
    n_rows = -(-n_panels // abreast)
    n_columns = -(-n_panels // n_rows)
    figure = ShownFigure(
        (min(WIDTH, n_columns * width), n_rows * height + 0.4), layout="constrained"
    )
    panels = list(figure.subplots(n_rows, n_columns, squeeze=False, **shared).flat)
    for unused in panels[n_panels:]:
        unused.remove()
    return figure, panels[:n_panels]


def add_legend(figure: Figure, study: StudyResult, models: Iterable[str], hollow: bool) -> None:
    """Name the models, and say what a `hollow` marker means."""
    own = {name: looks(study)[name] for name in models}
    labels = [shortened(name) for name in own]
    handles = [Line2D([], [], color=look.colour, marker=look.marker) for look in own.values()]
    if hollow:
        labels.append("hollow: did not converge")
        handles.append(Line2D([], [], color=GREY, marker="o", mfc="white", linestyle=""))
    n_rows = -(-len(labels) // (4 if figure.get_figwidth() > 7 else 3))
    n_columns = -(-len(labels) // n_rows)
    figure.legend(handles, labels, loc="outside upper center", ncols=n_columns, frameon=False)


def at_size(table: pd.DataFrame, study: StudyResult, size: Size | None) -> pd.DataFrame:
    """A table's rows for one training size; by default, the largest."""
    sizes = study.protocol.sizes
    if size is not None and size not in sizes:
        raise InputError(f"The study's sizes are {listing(sizes)}, not {size!r}.")
    return table[table[study.protocol.size_name] == (sizes[-1] if size is None else size)]


def shortened(name: str, length: int = 24) -> str:
    """A name that fits an axis, without the control characters that SVG cannot hold."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-length // 2 :]}"
