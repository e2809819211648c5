"""The problems on which the samplers race. None is separable, and all are already standardised."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

N_TEST = 100
"""About this many test trials, dealt evenly over the subjects."""


@dataclass(frozen=True)
class Job:
    """Independent repeats of one problem. There are no classes for regression."""

    X: NDArray  # (n_repeats, n_subjects, n_trials, n_features)
    y: NDArray  # (n_repeats, n_subjects, n_trials)
    X_test: NDArray  # (n_repeats, n_subjects, n_test, n_features)
    hidden: int
    n_classes: int = 0

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1


def related_subjects(
    n_subjects: int, n_trials: int, n_features: int, hidden: int, n_classes: int, seed: int
) -> Job:
    """Labels from noisy linear rules that differ a little between subjects."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1, n_subjects, n_trials + _n_test(n_subjects), n_features))
    shape = (n_features, n_classes)
    rules = (rng.normal(size=shape) + 0.4 * rng.normal(size=(n_subjects, *shape))) / n_features**0.5
    y = (X @ rules + rng.gumbel(size=(*X.shape[:3], n_classes))).argmax(axis=-1)
    return Job(X[:, :, :n_trials], y[:, :, :n_trials], X[:, :, n_trials:], hidden, n_classes)


def sines(seed: int, n_repeats: int = 50) -> Job:
    """Kovac's ten sine tasks, at ten points each."""
    rng = np.random.default_rng(seed)
    parameters = rng.normal([0, 1, 1, 0.5], [0.1, 0.1, 0.1, 1], size=(n_repeats, 10, 1, 4))
    offset, amplitude, rate, phase = np.moveaxis(parameters, -1, 0)
    x = rng.uniform(0, 7, (n_repeats, 10, 10 + _n_test(10)))
    y = offset + amplitude * np.sin(rate * x + phase) + 0.2 * rng.normal(size=x.shape)
    X = ((x - x[..., :10].mean()) / x[..., :10].std())[..., None]
    return Job(X[:, :, :10], y[..., :10] / y[..., :10].std(), X[:, :, 10:], hidden=6)


def physionet(seed: int) -> Job:
    """Tangent vectors of 20 subjects' motor imagery; the seed chooses the test run."""
    from bcimtl.data import load_physionet
    from bcimtl.features import TangentSpace

    cohort, parts = load_physionet(range(1, 21)), []
    for subject in cohort.subjects:
        trials = cohort.load(subject)
        runs = trials.table["run"]
        test = (runs == runs.unique()[seed % 3]).to_numpy()
        tangent = TangentSpace().fit(trials.data[~test])
        y = np.unique(trials.table["label"], return_inverse=True)[1]
        X = tangent.transform(trials.data)
        parts.append((X[~test], y[~test], X[test][: _n_test(20)]))
    X, y, X_test = (np.stack(part)[None] for part in zip(*parts, strict=True))
    return Job(X / X.std(), y, X_test / X.std(), hidden=8, n_classes=2)


def _n_test(n_subjects: int) -> int:
    return -(-N_TEST // n_subjects)


SHAPES: dict[str, Callable[[int], Job]] = {
    "keirn": partial(related_subjects, 4, 500, 36, 20, 5),
    "cohort": partial(related_subjects, 100, 30, 231, 16, 2),
    "physionet": physionet,
    "osman": partial(related_subjects, 9, 90, 5, 20, 2),
    "sine": sines,
}
