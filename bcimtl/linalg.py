"""Functions of symmetric matrices, and their upper triangles as vectors.

pyRiemann has these too, but importing it takes longer than a whole fit.
"""

from collections.abc import Callable
from functools import cache, reduce
from math import isqrt

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray

_REACH = 10
_CACHED_NUMBERS = 12_000  # in each of the dozen arrays that should stay in a processor's cache


def of_eigenvalues(matrices: NDArray, function: Callable[[NDArray], NDArray]) -> NDArray:
    """Symmetric matrices (..., n, n) with `function` applied to their eigenvalues."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.mT


def power(matrices: NDArray, exponent: float) -> NDArray:
    """A power of positive definite matrices (..., n, n)."""
    return of_eigenvalues(matrices, lambda values: values**exponent)


def floored_logarithm(matrices: NDArray, floor: float) -> NDArray:
    """log(A + floor I) of positive semidefinite matrices (..., n, n), to about 1e-9.

    For B = A + floor I and Z = (B − cI)(B + cI)⁻¹, log B = log c + 2 artanh Z. If the eigenvalues
    lie within a factor `_REACH` of c, a short polynomial gives that in half the time of `eigh`.
    """
    n, middle = matrices.shape[-1], _REACH * floor
    stack, identity = matrices.reshape(-1, n, n), np.eye(n)
    logs, step = np.empty(stack.shape), max(1, _CACHED_NUMBERS // n**2)
    for first in range(0, len(stack), step):
        Z = identity - 2 * middle * np.linalg.inv(
            stack[first : first + step] + (floor + middle) * identity
        )
        # Paterson and Stockmeyer's scheme: a cubic in Z⁸, whose coefficients are cubics in Z².
        powers = np.empty((4, *Z.shape))
        powers[0] = identity
        np.matmul(Z, Z, out=powers[1])
        for order in 2, 3:
            np.matmul(powers[order - 1], powers[1], out=powers[order])
        eighth, cubics = powers[3] @ powers[1], np.tensordot(_artanh_series(), powers, 1)
        total = reduce(lambda total, cubic: total @ eighth + cubic, cubics[::-1])
        logs[first : first + step] = Z @ total + np.log(middle) * identity
    # The Frobenius norm bounds the eigenvalues.
    if (beyond := np.einsum("nij,nij->n", stack, stack) > (_REACH * middle - floor) ** 2).any():
        logs[beyond] = of_eigenvalues(stack[beyond], lambda v: np.log(v.clip(min=0) + floor))
    return logs.reshape(matrices.shape)


@cache
def _artanh_series() -> NDArray:
    """The rising coefficients (4, 4) of a polynomial in z² that is close to 2 artanh(z) / z."""
    domain = [0, ((_REACH - 1) / (_REACH + 1)) ** 2]
    series = Chebyshev.interpolate(lambda w: 2 * np.arctanh(w**0.5) / w**0.5, 15, domain)
    return series.convert(kind=Polynomial).coef.reshape(4, 4)


def mean_diagonal(matrices: NDArray) -> NDArray:
    """The mean of each matrix's diagonal, (...,)."""
    return matrices.trace(axis1=-2, axis2=-1) / matrices.shape[-1]


def gram(terms: NDArray) -> NDArray:
    """The products between the last axis's entries, summed over the other axes."""
    rows = terms.reshape(-1, terms.shape[-1])
    return rows.T @ rows


def times(rows: NDArray, matrix: NDArray) -> NDArray:
    """`rows @ matrix` as one product, where NumPy would loop over the leading axes."""
    return (rows.reshape(-1, len(matrix)) @ matrix).reshape(*rows.shape[:-1], matrix.shape[1])


def median(values: NDArray) -> NDArray:
    """The median along the first axis. NumPy sorts several times as fast as it selects."""
    ranked = np.sort(values, axis=0)
    return (ranked[len(ranked) // 2] + ranked[(len(ranked) - 1) // 2]) / 2


def lower_median(values: NDArray) -> float:
    """The median, or the lower of the two middle values."""
    return float(np.sort(values)[(len(values) - 1) // 2])


def oas(covariances: NDArray, n_samples: float, least_share: float = 0) -> NDArray:
    """Shrink sample covariances (..., n, n) towards a multiple of the identity.

    The share is that of oracle approximating shrinkage (Chen et al. 2010), as in scikit-learn,
    whose function spends most of its time checking each matrix.
    """
    n = covariances.shape[-1]
    level = mean_diagonal(covariances)[..., None, None]
    square = np.square(covariances).sum(axis=(-2, -1), keepdims=True) / n**2
    share = np.maximum(oas_share(level, square, n, n_samples), least_share)
    return (1 - share) * covariances + share * level * np.eye(n)


def oas_share(level: NDArray, square: NDArray, n: int, n_samples: float) -> NDArray:
    """The identity's share, for a matrix (n, n) with this mean diagonal and mean square."""
    gain, spread = square + level**2, (n_samples + 1) * (square - level**2 / n)
    return np.divide(gain, spread, out=np.ones_like(gain), where=spread > gain)


def to_vectors(matrices: NDArray) -> NDArray:
    """Write symmetric matrices (..., n, n) as vectors (..., n·(n + 1)/2) of the same norm."""
    n = matrices.shape[-1]
    entries, _, weights = _triangle(n)
    vectors = matrices.reshape(*matrices.shape[:-2], n * n).take(entries, axis=-1)
    return vectors * weights.astype(np.result_type(vectors, 1.0))


def to_matrices(vectors: NDArray) -> NDArray:
    """The inverse of `to_vectors`."""
    _, places, weights = _triangle(isqrt(2 * vectors.shape[-1]))
    return (vectors / weights.astype(np.result_type(vectors, 1.0))).take(places, axis=-1)


@cache
def _triangle(n: int) -> tuple[NDArray, NDArray, NDArray]:
    """A vector's entries in the flat matrix, the matrix's places in the vector, and the weights."""
    rows, columns = np.triu_indices(n)
    places = np.empty((n, n), dtype=np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return n * rows + columns, places, np.where(rows == columns, 1, np.sqrt(2))
