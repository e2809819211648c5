"""Eight ellipse tasks, with default settings and without overlay (Kovac 2005, section 5.3)."""

from math import nan

import numpy as np
import tasks
from experiment import Case, Picture, options, run, save
from matplotlib.figure import Figure

from bcimtl import OverlayClassifier

MODELS = {s: OverlayClassifier(sharing=s) for s in ("mtl", "stl", "pooled", "no-overlay")}
CASES = [
    Case("ellipses", tasks.ellipses, 5, {"mtl": 14.9, "stl": nan, "pooled": 17.4}),
    Case("ellipses", tasks.ellipses, 10, {"mtl": 11.1, "stl": 28.0, "pooled": 16.5}),
    Case(
        "ellipses",
        tasks.ellipses,
        20,
        {"mtl": 9.3, "stl": 14.2, "pooled": 15.7, "no-overlay": 12.0},
    ),
]
AXIS = np.linspace(-6, 6, 19)
N_SHOWN = 4


def plot_boundaries(pictures: dict[str, Picture]) -> Figure:
    """Each model's boundary over a task's test points (faint) and training points."""
    figure = Figure(figsize=(3 * N_SHOWN, 3 * len(pictures) + 0.5), layout="constrained")
    rows = figure.subplots(len(pictures), N_SHOWN, sharex=True, sharey=True, squeeze=False)
    lines = {}
    for row, (title, picture) in zip(rows, pictures.items(), strict=True):
        for subject, axes in enumerate(row):
            fold, own = picture.fold, picture.fold.subjects == subject
            X, y = picture.tasks[subject](np.random.default_rng(0), 600)
            axes.scatter(*X.T, c=np.where(y, "tan", "lightgray"), s=4)
            axes.scatter(*fold.X[own].T, c=np.where(fold.y[own], "saddlebrown", "black"), s=16)
            for colour, name in enumerate(MODELS):
                if name in picture.predictions:
                    chances = picture.predictions[name][subject].reshape(len(AXIS), -1)
                    contour = axes.contour(AXIS, AXIS, chances, [0.5], colors=f"C{colour}")
                    ((lines[name],), _) = contour.legend_elements()
            axes.set(aspect="equal", xlim=(-6, 6), ylim=(-6, 6))
            axes.set_title(f"{title}: task {subject + 1}", fontsize=10)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines))
    return figure


if __name__ == "__main__":
    args = options(__doc__)
    grid = np.stack(np.meshgrid(AXIS, AXIS), axis=-1).reshape(-1, 2)
    print("Error rate in percent.")
    save(plot_boundaries(run(CASES, MODELS, grid, args)), args.out / "ellipses.png")
