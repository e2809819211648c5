"""Covariances of features that form a matrix, from few trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.models.discriminant.matrices import mean_diagonal, power

_LEAST_SHRINKAGE = 1e-3
_LEAST_COHORT = 0.05  # the share of the cohort's noise in a subject's, however many their trials
_INDEPENDENT = 0.25  # of the trials; neighbours overlap or drift together, and tails are heavy


def shrunk(covariance: NDArray, n_samples: float, least: float = _LEAST_SHRINKAGE) -> NDArray:
    """A sample covariance, moved towards a multiple of the identity by the OAS rule."""
    level, n = mean_diagonal(covariance), len(covariance)
    if not level:
        return np.eye(n)
    squares = np.mean(covariance**2)
    spread = (n_samples + 1) * (squares - level**2 / n)
    share = np.clip((squares + level**2) / spread, least, 1) if spread > 0 else 1
    return (1 - share) * covariance + share * level * np.eye(n)


def pooled(covariances: Sequence[NDArray], sizes: NDArray) -> NDArray:
    """The mean of subjects' covariances, shrunk by as much as the subjects disagree."""
    weights = sizes / sizes.sum()
    mean = np.average(covariances, axis=0, weights=weights)
    distance = np.sum((mean - mean_diagonal(mean) * np.eye(len(mean))) ** 2)
    error = weights**2 @ [np.sum((each - mean) ** 2) for each in covariances]
    return shrunk(mean, sizes.sum(), np.clip(error / (distance or 1), _LEAST_SHRINKAGE, 1))


@dataclass(frozen=True)
class Scatter:
    """Sums of products of a subject's residuals, once whitened by the cohort's noise."""

    products: NDArray  # (n_features, n_features)
    freedom: int

    @classmethod
    def of(cls, whitened: NDArray, freedom: int) -> Self:
        """From residuals (n_trials, n_features)."""
        return cls((whitened.T @ whitened).astype(np.float32), freedom)

    def __add__(self, other: "Scatter") -> "Scatter":
        return Scatter(self.products + other.products, self.freedom + other.freedom)

    def covariance(self, shape: tuple[int, int], least_level: float = 0) -> NDArray:
        """The estimate, by steps from the cohort's through a Kronecker product to the sample's."""
        n_views, n_columns = shape
        size = len(self.products)
        if not self.freedom or not self.products.any():
            return np.eye(size)
        sample = self.products.astype(float) / self.freedom
        level = mean_diagonal(sample)
        blocks = sample.reshape(*shape, *shape) / level
        n_trials = _INDEPENDENT * self.freedom
        views = shrunk(
            np.einsum("apbp->ab", blocks) / n_columns, n_trials * n_columns, _LEAST_COHORT
        )
        columns = shrunk(np.einsum("apaq->pq", blocks) / n_views, n_trials * n_views, _LEAST_COHORT)
        root = np.kron(power(views, 0.5), power(columns, 0.5))
        inverse = np.kron(power(views, -0.5), power(columns, -0.5))
        estimate = root @ shrunk(inverse @ sample @ inverse, n_trials, _LEAST_COHORT) @ root
        # The level of a few numbers is itself uncertain; the cohort's counts as ten.
        count = self.freedom * size
        level = np.maximum(least_level, (count * level + 10) / (count + 10))
        return level * estimate / mean_diagonal(estimate)


def cohort_noise(residuals: Sequence[NDArray], freedoms: Sequence[int]) -> NDArray:
    """The covariance of a usual subject, from each one's residuals (n_trials, n_features)."""
    seen = [(gram(r) / n, n) for r, n in zip(residuals, freedoms, strict=True) if n and r.any()]
    if not seen:
        return np.eye(residuals[0].shape[1])
    covariances, sizes = map(np.array, zip(*seen, strict=True))
    # Noisy subjects should not decide the shape of everyone's noise.
    levels = mean_diagonal(covariances)
    return np.median(levels) * pooled(list(covariances / levels[:, None, None]), sizes)


def kronecker_noise(residuals: Sequence[NDArray], sizes: NDArray) -> tuple[NDArray, NDArray]:
    """The cohort's covariances between views and between columns, whose product is the noise.

    Each subject's residuals (n, n_views, n_columns) are scaled so that their products sum to
    a covariance, which rests on that subject's `sizes` degrees of freedom.
    """
    n_views, n_columns = residuals[0].shape[1:]
    views = np.eye(n_views)
    for _ in range(2 if n_views > 1 else 1):
        whitener = power(views, -0.5)
        columns = pooled([gram(whitener @ r) / n_views for r in residuals], sizes * n_views)
        whitener = power(columns, -0.5)
        views = pooled([gram((r @ whitener).mT) / n_columns for r in residuals], sizes * n_columns)
    return views, columns


def gram(terms: NDArray) -> NDArray:
    """The products between the last axis's entries, summed over the other axes."""
    rows = terms.reshape(-1, terms.shape[-1])
    return rows.T @ rows
