"""The variances that components share, and their minorise-maximise update.

Around its current value, the objective is at least -(trace · v + energy / v) / 2 plus a
constant in each variance v (Zhou, Hu, Zhou and Lange 2019). Maximising that never lowers it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

BROAD = 25.0  # a variance too large to matter, with inputs and targets at unit scale
POOLING = 4.0  # how many subjects' worth of pull draws each feature's variance to the typical one
SMALLEST = 1e-8


@dataclass(frozen=True)
class Variances:
    """One vector: Ψ by feature and for the intercept, then three more variances."""

    values: NDArray  # (n_weights + 3,)

    @classmethod
    def of(cls, feature: float, intercept: float, noise: float, n_weights: int) -> Self:
        """The same variance for every feature."""
        return cls(np.r_[np.full(n_weights - 1, feature), intercept, noise, feature, feature])

    @property
    def psi(self) -> NDArray:
        """(n_weights,) of the subjects' own departures."""
        return self.values[:-3]

    @property
    def noise(self) -> float:
        """Of a regression target. Classifiers leave it unused."""
        return self.values[-3]

    @property
    def imputation_noise(self) -> float:
        """The extra noise per unit of variance in a trial's filled-in features."""
        return self.values[-2]

    @property
    def typical(self) -> float:
        """The centre of the prior on the features' Ψ."""
        return self.values[-1]

    def log_prior(self) -> float:
        """Up to a constant."""
        ratio = self.typical / self.psi[:-1]
        top_level = np.array([self.typical, self.psi[-1], self.noise])
        return POOLING / 2 * np.sum(np.log(ratio) - ratio + 1) + scale_log_prior(top_level)

    def updated(self, trace: NDArray, pull: NDArray, priors: bool) -> Self:
        """From the sums over subjects of `Local.trace` and `Local.pull`, (n_weights + 2,)."""
        values = self.values.copy()
        energy = pull * values[:-1] ** 2
        informed = trace > 0
        values[:-1][informed] = np.sqrt(energy[informed] / trace[informed])
        if priors:
            values[-4:-2] = best_scale(trace[-3:-1], energy[-3:-1])
            values[:-4], values[-1] = _pooled(trace[:-3], energy[:-3], self.typical)
        return type(self)(values.clip(min=SMALLEST))


def scale_log_prior(variances: NDArray) -> float:
    """A half-normal prior on each SD, as a density of its log: it avoids zero and infinity."""
    ratio = variances / BROAD
    return np.sum(np.log(ratio) - ratio + 1) / 2


def best_scale(trace: NDArray, energy: NDArray) -> NDArray:
    """The variance that maximises the bound plus `scale_log_prior`."""
    trace = trace + 1 / BROAD
    return (1 + np.sqrt(1 + 4 * trace * energy)) / (2 * trace)


def _pooled(trace: NDArray, energy: NDArray, typical: float) -> tuple[NDArray, float]:
    for _ in range(3):
        pulled = energy + POOLING * typical
        ratio = 2 * pulled / (POOLING + np.sqrt(POOLING**2 + 4 * trace * pulled)) / typical
        centre = (POOLING * len(ratio) + 1) / (POOLING * np.sum(1 / ratio) + typical / BROAD)
        ratio /= centre
        # Moving all together, as the prior ties them too tightly for each to get far alone.
        typical = float(best_scale(trace @ ratio, np.sum(energy / ratio)))
    return ratio * typical, typical
