"""Ten sine tasks, with default settings (Kovac 2005, section 5.2)."""

from math import nan

import numpy as np
import tasks
from curves import plot_curves
from experiment import Case, options, run, save

from bcimtl import OverlayRegressor

MODELS = {sharing: OverlayRegressor(sharing=sharing) for sharing in ("mtl", "stl", "pooled")}
CASES = [
    Case("sine", tasks.sines, 5, {"mtl": nan, "stl": nan, "pooled": 0.242}),
    Case("sine", tasks.sines, 20, {"mtl": 0.059, "stl": 0.084, "pooled": nan}),
]

if __name__ == "__main__":
    args, grid = options(__doc__), np.linspace(0, 7, 50)[:, None]
    print("Squared error; the noise alone gives 0.04.")
    save(plot_curves(run(CASES, MODELS, grid, args), grid), args.out / "sine.png")
