"""What the array functions require of their arguments."""

from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bcimtl.errors import InputError


def as_samples(x: ArrayLike) -> NDArray[np.float64]:
    """x as finite float64 with a time axis."""
    samples = np.asarray(x, dtype=float)
    if samples.ndim == 0 or samples.shape[-1] == 0:
        raise InputError(f"x needs samples along its last axis, but has shape {samples.shape}.")
    if not np.isfinite(samples).all():
        first = tuple(np.argwhere(~np.isfinite(samples))[0].tolist())
        raise InputError(f"x holds NaN or infinite values, first at index {first}.")
    return samples


def check_order(order: object, name: str = "order") -> None:
    """Refuse an order or a count that is not a whole number from 1."""
    if isinstance(order, bool) or not isinstance(order, Integral) or order < 1:
        raise InputError(f"{name} must be a whole number from 1, not {order!r}.")


def check_positive(name: str, value: object) -> None:
    """Refuse a rate, frequency or duration that is not a number above 0."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} must be a number above 0, not {value!r}.")
