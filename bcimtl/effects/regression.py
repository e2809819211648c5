"""Weighted least squares across subjects, with intervals that allow unequal variances.

For the subjects' values y, an estimate is aᵀy. Its variance is the HC2 sandwich (MacKinnon and
White, 1985), Σ aᵢ² eᵢ² / (1 − hᵢ), for the residuals e and leverages h. The degrees of freedom are
Bell and McCaffrey's (2002), which are few when a few subjects decide the estimate, as in a small
group or with a skewed covariate. For two groups this is close to Welch's interval.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import null_space, orth
from scipy.special import stdtrit

_TOLERANCE = 1e-8


class Estimate(NamedTuple):
    """A value with its interval, for each column of the data."""

    value: NDArray
    low: NDArray
    high: NDArray


class Projection(NamedTuple):
    """A term's estimator, for data whose rows are divided by their standard deviations."""

    estimator: NDArray  # (n_subjects,) a
    basis: NDArray  # (n_subjects, rank) orthonormal columns that span the model

    @property
    def nuisance(self) -> NDArray:
        """Orthonormal columns that span the model in which the term is zero."""
        return self.basis @ null_space((self.estimator @ self.basis)[None])

    @property
    def leverages(self) -> NDArray:
        """How much each subject's own value decides their fitted value."""
        return np.sum(self.basis**2, axis=1)


def by_subjects(present: NDArray[np.bool_]) -> Iterator[tuple[NDArray, NDArray]]:
    """The rows and columns of each set of channels that the same subjects have."""
    patterns, inverse = np.unique(present, axis=1, return_inverse=True)
    for index, rows in enumerate(patterns.T):
        yield np.flatnonzero(rows), np.flatnonzero(inverse.ravel() == index)


def project(matrix: NDArray, weights: NDArray, deviations: NDArray) -> Projection | None:
    """The estimator of `weights` @ coefficients, or None if these subjects cannot show its error.

    `matrix` is the design (n_subjects, n_columns), and `deviations` are the rows' relative SDs.
    """
    if len(matrix) < 2:
        return None
    whitened = matrix / deviations[:, None]
    norms = np.linalg.norm(whitened, axis=0)
    norms[norms == 0] = 1
    whitened, weights = whitened / norms, weights / norms
    estimator = weights @ np.linalg.pinv(whitened, rtol=_TOLERANCE)
    found = Projection(estimator, orth(whitened, _TOLERANCE))
    is_estimable = np.allclose(estimator @ whitened, weights, atol=1e-6 * np.abs(weights).max())
    rests_on_one = (found.leverages > 1 - _TOLERANCE) & (
        np.abs(estimator) > 1e-6 * np.abs(estimator).max()
    )
    return found if is_estimable and not rests_on_one.any() else None


def regress(
    values: NDArray, matrix: NDArray, weights: NDArray, deviations: NDArray, interval: float = 0.9
) -> Estimate | None:
    """A term's estimate from `values` (n_subjects, n_cells); the rest is as for `project`."""
    if (projection := project(matrix, weights, deviations)) is None:
        return None
    estimator, basis = projection
    y = values / deviations[:, None]
    shares = estimator**2 / (1 - projection.leverages).clip(min=_TOLERANCE)
    error = np.sqrt(shares @ (y - basis @ (basis.T @ y)) ** 2)
    form = shares[:, None] * (np.eye(len(y)) - basis @ basis.T)
    freedom = np.trace(form) ** 2 / np.sum(form * form.T)
    value, margin = estimator @ y, stdtrit(freedom, (1 + interval) / 2) * error
    return Estimate(value, value - margin, value + margin)
