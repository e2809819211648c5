"""Noise covariances of features that form a matrix, estimated from few trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.linalg import gram, mean_diagonal, median, oas, oas_share, power, times
from bcimtl.storage import stored

_LEAST_SHRINKAGE = 1e-3


@stored("discriminant/shrinkage")
@dataclass(frozen=True)
class Shrinkage:
    """How far a subject's noise is drawn towards the cohort's."""

    least_cohort_share: float = 0.05  # however many trials the subject has
    # Neighbouring trials overlap or drift together, and their tails are heavy.
    independent_share: float = 0.25
    # Features that a subject lacks are constant, which must not pass for a quiet subject.
    least_level: float = 0.8

    def level(self, mean_square: float, count: int) -> float:
        """A subject's noise in units of the cohort's, from `count` whitened residual numbers."""
        # The level of a few numbers is itself uncertain, so the cohort's counts as ten more.
        return max(self.least_level, (count * mean_square + 10) / (count + 10))

    def variances(self, mean_squares: NDArray, freedom: int) -> NDArray:
        """The same along each axis, shrunk to the level by as much as chance could part them."""
        mean = float(mean_squares.mean())
        departures = mean_squares / mean - 1 if mean else mean_squares
        chance = 2 * len(departures) / (self.independent_share * freedom)
        share = max(self.least_cohort_share, chance / max(chance, departures @ departures))
        return self.level(mean, freedom * len(departures)) * (1 + (1 - share) * departures)


@stored("discriminant/scatter")
@dataclass(frozen=True)
class Scatter:
    """The scatter matrix Σ r rᵀ of a subject's residuals, once whitened by the cohort's noise."""

    products: NDArray  # (n_features, n_features)
    freedom: int

    @classmethod
    def of(cls, whitened: NDArray, freedom: int) -> Self:
        """Sum the products of residuals (n_trials, n_features)."""
        return cls(gram(whitened).astype(np.float32), freedom)

    def __add__(self, other: "Scatter") -> "Scatter":
        return Scatter(self.products + other.products, self.freedom + other.freedom)

    def covariance(self, shape: tuple[int, int], shrinkage: Shrinkage) -> NDArray:
        """Estimate the covariance in two steps of shrinkage, from the sample covariance S.

            K = OAS(S_views) ⊗ OAS(S_columns)        Σ = K^½ OAS(K^-½ S K^-½) K^½

        The partial traces S_views and S_columns are shrunk towards the identity, which is the
        cohort's noise. S itself is then shrunk towards their Kronecker product.
        """
        size = len(self.products)
        if not self.freedom or not self.products.any():
            return np.eye(size)
        sample = self.products.astype(float)
        level = float(mean_diagonal(sample))
        sample /= level
        views, columns = kronecker_factors(sample, shape, self.freedom, shrinkage)
        # OAS reads only traces, which K⁻¹ S shares with K^-½ S K^-½, so no root is needed.
        ratio = np.linalg.inv(views) @ times(sample.reshape(size, *shape), np.linalg.inv(columns))
        ratio = ratio.reshape(size, size)
        mean, square = mean_diagonal(ratio), np.einsum("ij,ji", ratio, ratio) / size**2
        share = oas_share(mean, square, size, shrinkage.independent_share * self.freedom)
        share = np.maximum(share, shrinkage.least_cohort_share)
        estimate = np.kron(share * mean * views, columns) + (1 - share) * sample
        level = shrinkage.level(level / self.freedom, self.freedom * size)
        return estimate * (level / mean_diagonal(estimate))


def kronecker_factors(
    sample: NDArray, shape: tuple[int, int], freedom: int, shrinkage: Shrinkage
) -> tuple[NDArray, NDArray]:
    """The two partial traces of a sample covariance, each shrunk towards the identity."""
    (n_views, n_columns), blocks = shape, sample.reshape(*shape, *shape)
    n_trials, least = shrinkage.independent_share * freedom, shrinkage.least_cohort_share
    return (
        oas(np.einsum("apbp->ab", blocks) / n_columns, n_trials * n_columns, least),
        oas(np.einsum("apaq->pq", blocks) / n_views, n_trials * n_views, least),
    )


def pooled(terms: Sequence[NDArray], sizes: NDArray) -> NDArray:
    """Average the subjects' covariances C_s, and shrink the mean M by as much as they disagree.

    C_s is the sum of the products of that subject's `terms` (n_terms, n). The share of the identity
    is at least Σ w_s² ‖C_s − M‖² / ‖M − m I‖², as in Ledoit and Wolf's rule with subjects for
    samples. The sums are taken in one pass, so no C_s is kept.
    """
    weights, n = sizes / sizes.sum(), terms[0].shape[1]
    sums, squares = np.zeros((2, n, n), dtype=terms[0].dtype), 0.0
    for weight, own in zip(weights.tolist(), terms, strict=True):
        covariance = gram(own)
        covariance *= weight
        squares += float(np.vdot(covariance, covariance))
        sums[0] += covariance
        sums[1] += weight * covariance
    mean, cross = sums.astype(float)
    if not mean.any():
        return np.eye(n)
    error = squares - 2 * np.vdot(cross, mean) + weights @ weights * np.vdot(mean, mean)
    distance = np.sum((mean - mean_diagonal(mean) * np.eye(n)) ** 2)
    return oas(mean, sizes.sum(), min(1, max(error / (distance or 1), _LEAST_SHRINKAGE)))


def cohort_noise(residuals: Sequence[NDArray], freedoms: Sequence[int]) -> NDArray:
    """The covariance of a usual subject, from each one's residuals (n_trials, n_features)."""
    seen = [(r, n) for r, n in zip(residuals, freedoms, strict=True) if n and r.any()]
    if not seen:
        return np.eye(residuals[0].shape[1])
    # Each subject is scaled to one level, so that the noisy do not decide everyone's shape.
    totals = np.array([np.vdot(r, r) / r.shape[1] for r, _ in seen])
    sizes = np.array([n for _, n in seen])
    scaled = [
        (r / np.sqrt(total)).astype(np.float32) for (r, _), total in zip(seen, totals, strict=True)
    ]
    return median(totals / sizes) * pooled(scaled, sizes)


def kronecker_noise(residuals: Sequence[NDArray], sizes: NDArray) -> tuple[NDArray, NDArray]:
    """The flip-flop estimate of the cohort's noise as a product, views ⊗ columns.

    Each factor is estimated in turn from residuals that the other has whitened. A subject's
    residuals (n_views, n, n_columns) are scaled so that their products sum to a covariance, which
    rests on that subject's `sizes` degrees of freedom.
    """
    n_views, _, n_columns = residuals[0].shape
    columns = pooled([along_columns(r) for r in residuals], sizes * n_views) / n_views
    for is_last in (False, True) if n_views > 1 else (True,):
        right = power(columns, -0.5) / np.sqrt(n_columns)
        views = pooled([along_views(r, right) for r in residuals], sizes * n_columns)
        if not is_last:
            left = power(views, -0.5) / np.sqrt(n_views)
            columns = pooled([along_columns(r, left) for r in residuals], sizes * n_views)
    return views, columns


def along_columns(terms: NDArray, left: NDArray | None = None) -> NDArray:
    """The rows (n_rows, n_columns) of terms (n_views, n, n_columns), after `left` mixes views.

    With the views first, this and `along_views` take one matrix product and no copy.
    """
    mixed = terms if left is None else left.astype(terms.dtype) @ terms.reshape(len(terms), -1)
    return mixed.reshape(-1, terms.shape[2])


def along_views(terms: NDArray, right: NDArray | None = None) -> NDArray:
    """The columns (n_rows, n_views) of the same terms, after `right` mixes columns."""
    mixed = terms if right is None else times(terms, right.astype(terms.dtype))
    return mixed.reshape(len(terms), -1).T
