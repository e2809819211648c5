"""Plot fitted functions of one input."""

from collections.abc import Mapping

from experiment import Picture
from matplotlib.figure import Figure
from numpy.typing import NDArray

N_SHOWN = 4


def plot_curves(pictures: Mapping[str, Picture], grid: NDArray) -> Figure:
    """A row for each case and a column for each of its first tasks."""
    figure = Figure(figsize=(3.2 * N_SHOWN, 2.4 * len(pictures) + 0.5), layout="constrained")
    rows = figure.subplots(len(pictures), N_SHOWN, sharex=True, sharey="row", squeeze=False)
    names = dict.fromkeys(sorted(n for picture in pictures.values() for n in picture.predictions))
    lines = {}
    for row, (title, picture) in zip(rows, pictures.items(), strict=True):
        fold, x = picture.fold, grid[:, 0]
        for subject, axes in enumerate(row):
            if subject >= len(picture.tasks):
                axes.set_axis_off()
                continue
            (lines["truth"],) = axes.plot(x, picture.tasks[subject].function(x), "k--", lw=1)
            for colour, name in enumerate(names):
                if name in picture.predictions:
                    (lines[name],) = axes.plot(x, picture.predictions[name][subject], f"C{colour}")
            own = fold.subjects == subject
            axes.plot(fold.X[own], fold.y[own], "k.")
            axes.set_title(f"{title}: task {subject + 1}", fontsize=10)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    return figure
