"""Functions of symmetric matrices, and their upper triangles as vectors.

pyRiemann has these too, but importing it takes longer than a whole fit.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray


def of_eigenvalues(matrices: NDArray, function: Callable[[NDArray], NDArray]) -> NDArray:
    """Symmetric matrices (..., n, n) with `function` applied to their eigenvalues."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.mT


def power(matrices: NDArray, exponent: float) -> NDArray:
    """A power of positive definite matrices (..., n, n)."""
    return of_eigenvalues(matrices, lambda values: values**exponent)


def mean_diagonal(matrices: NDArray) -> NDArray:
    """The mean of each matrix's diagonal, (...,)."""
    return np.trace(matrices, axis1=-2, axis2=-1) / matrices.shape[-1]


def to_vectors(matrices: NDArray) -> NDArray:
    """(..., n, n) as (..., n·(n + 1)/2), with the same norm."""
    rows, columns = np.triu_indices(matrices.shape[-1])
    return matrices[..., rows, columns] * np.where(rows == columns, 1, np.sqrt(2))


def to_matrices(vectors: NDArray) -> NDArray:
    """The inverse of `to_vectors`."""
    n = int(np.sqrt(2 * vectors.shape[-1]))
    rows, columns = np.triu_indices(n)
    index = np.empty((n, n), dtype=np.intp)
    index[rows, columns] = index[columns, rows] = np.arange(len(rows))
    return (vectors / np.where(rows == columns, 1, np.sqrt(2)))[..., index]
