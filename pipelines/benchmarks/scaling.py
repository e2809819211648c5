"""How the overlay network's time and memory grow with the subjects and with the trials.

python pipelines/benchmarks/scaling.py [SUBJECTSxTRIALS ...] [--seeds N ...]
"""

import argparse
import time
import warnings

import numpy as np
from fresh import in_fresh_process, peak_gigabytes

from bcimtl import OverlayClassifier

N_FEATURES = 231
SIZES = ["20x30", "200x30", "20x300"]


def measure(n_subjects: int, n_trials: int, seed: int) -> str:
    """A default fit to noisy linear rules, and the prediction of a thousand trials."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_subjects, n_trials, N_FEATURES))
    rules = rng.normal(size=N_FEATURES) + 0.4 * rng.normal(size=(n_subjects, 1, N_FEATURES))
    y = (X * rules).sum(axis=-1) / N_FEATURES**0.5 + rng.logistic(size=X.shape[:2]) > 0
    X, subjects = np.vstack(X), np.arange(n_subjects).repeat(n_trials)
    model, start = OverlayClassifier(random_state=seed), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y.ravel(), subjects)
        seconds = time.perf_counter() - start
        model.predict_proba(X[:1000], subjects[:1000])
    run = model._fitted.chains[0].run
    return (
        f"{n_subjects} subjects × {n_trials} trials: {1e3 * seconds / run.n_gradients:.2f} ms a "
        f"step, {peak_gigabytes():.2f} GB, {seconds:.0f} s for {run.n_draws} draws a chain, "
        f"{'' if model.converged_ else 'not '}converged"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES, help="such as 1000x100")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="of the sampler")
    options = parser.parse_args()
    for size in options.sizes:
        for seed in options.seeds:
            print(in_fresh_process(measure, *map(int, size.split("x")), seed), flush=True)
