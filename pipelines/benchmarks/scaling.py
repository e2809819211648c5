"""How the overlay network's time and memory grow with the subjects and with the trials.

python pipelines/benchmarks/scaling.py
"""

import time
import warnings

import numpy as np
from fresh import in_fresh_process, peak_gigabytes

from bcimtl import OverlayClassifier

N_FEATURES = 231
SIZES = [(20, 30, {}), (200, 30, {}), (20, 300, {}), (1000, 100, {"n_warmup": 20, "n_draws": 60})]
"""Subjects, trials and settings. The last run is short, but long enough to fill the store."""


def measure(n_subjects: int, n_trials: int, settings: dict[str, int]) -> str:
    """A default fit to noisy linear rules, and the prediction of a thousand trials."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_subjects, n_trials, N_FEATURES))
    rules = rng.normal(size=N_FEATURES) + 0.4 * rng.normal(size=(n_subjects, 1, N_FEATURES))
    y = (X * rules).sum(axis=-1) / N_FEATURES**0.5 + rng.logistic(size=X.shape[:2]) > 0
    X, subjects = np.vstack(X), np.arange(n_subjects).repeat(n_trials)
    model, start = OverlayClassifier(random_state=0, **settings), time.perf_counter()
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
    for size in SIZES:
        print(in_fresh_process(measure, *size), flush=True)
