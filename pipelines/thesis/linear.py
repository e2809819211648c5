"""Two and four linear tasks, with the thesis's variants of the priors (Kovac 2005, section 5.1)."""

from functools import partial
from math import nan

import numpy as np
import tasks
from curves import plot_curves
from experiment import Case, options, run, save

from bcimtl import OverlayRegressor

KINDS = ("input_hidden", "hidden_bias", "hidden_output", "output_bias")
VAGUE = dict.fromkeys(KINDS, "1:1")
# The thesis gives these only in its figures; they follow its descriptions.
SMALL = {"input_hidden": "0.1:4", "hidden_bias": "0.3:4", "hidden_output": "0.1:4"}
FREE_BIASES = {"input_hidden": "0.03:4", "hidden_bias": "1:1", "hidden_output": "0.03:4"}
TIGHT = dict.fromkeys(KINDS, "0.02:30")

network = partial(
    OverlayRegressor,
    hidden=1,
    activation="identity",
    overlay_output_bias=False,
    standardize=False,
    priors=VAGUE | {"noise": "0.5:10"},
)
MODELS = {
    "mtl": network(subject_priors=SMALL),
    "mtl2": network(subject_priors=FREE_BIASES),
    "mtl tight": network(subject_priors=TIGHT),
    "mtl vague": network(subject_priors=VAGUE),
    "stl": network(sharing="stl"),
    "pooled": network(sharing="pooled"),
    "mtl default": OverlayRegressor(hidden=0),
}
THESIS = {
    ("two", 100): {"mtl": 0.251, "mtl tight": 0.258, "stl": 0.251, "pooled": 0.264},
    ("set 1", 6): {
        "mtl": 0.335,
        "mtl tight": 0.329,
        "mtl vague": 0.338,
        "stl": 0.345,
        "pooled": 0.366,
    },
    ("set 2", 6): {"mtl": 0.351, "mtl2": 0.341, "stl": 0.345, "pooled": 2.414},
    ("set 3", 6): {"mtl": 0.448, "mtl vague": 0.387, "stl": 0.396, "pooled": 15.091},
    ("set 1", 3): {"mtl": 0.376, "stl": 0.408, "pooled": 0.383},
    ("set 2", 3): {"mtl": 0.413, "mtl2": 0.399, "stl": 0.432, "pooled": 2.412},
}

if __name__ == "__main__":
    args, grid = options(__doc__), np.linspace(0, 10, 2)[:, None]
    cases = [
        Case(name, partial(tasks.lines, name), n, figures | {"mtl default": nan})
        for (name, n), figures in THESIS.items()
    ]
    print("Squared error; the noise alone gives 0.25.")
    save(plot_curves(run(cases, MODELS, grid, args), grid), args.out / "linear.png")
