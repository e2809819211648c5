"""Functions of symmetric matrices, and their upper triangles as vectors.

pyRiemann has these too, but importing it takes longer than a whole fit.
"""

from collections.abc import Callable
from functools import cache
from math import isqrt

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
    n = matrices.shape[-1]
    entries, _, weights = _triangle(n)
    return matrices.reshape(*matrices.shape[:-2], n * n).take(entries, axis=-1) * weights


def to_matrices(vectors: NDArray) -> NDArray:
    """The inverse of `to_vectors`."""
    _, places, weights = _triangle(isqrt(2 * vectors.shape[-1]))
    return (vectors / weights).take(places, axis=-1)


@cache
def _triangle(n: int) -> tuple[NDArray, NDArray, NDArray]:
    """A vector's entries in the flat matrix, the matrix's places in the vector, and the weights."""
    rows, columns = np.triu_indices(n)
    places = np.empty((n, n), dtype=np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return n * rows + columns, places, np.where(rows == columns, 1, np.sqrt(2))
