"""Removing slow drifts from short stretches of signal."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


def without_trend(x: NDArray, degree: int) -> NDArray:
    """What is left of x (..., n_times) after a least-squares polynomial of this degree."""
    trends, rows = _polynomials(x.shape[-1], degree), x.reshape(-1, x.shape[-1])
    return x - (rows @ trends @ trends.T).reshape(x.shape)


@lru_cache(maxsize=16)
def _polynomials(n_times: int, degree: int) -> NDArray:
    return np.linalg.qr(np.vander(np.linspace(-1, 1, n_times), degree + 1))[0]
