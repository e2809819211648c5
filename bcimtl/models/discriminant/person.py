"""What one subject's trials say of their class effects, given the cohort's template."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bcimtl.models.discriminant.sample import Contrasts

SPREADS = np.array([0.25, 1.0, 4.0])
"""Multiples of the cohort's own variance that a subject may have."""


@dataclass(frozen=True)
class Variation:
    """How subjects depart from the template: by a gain, a shift and a part of their own."""

    own: float  # the variances, as a multiple of the basis's prior
    gain_variance: float  # around a mean of 1
    shifts: NDArray  # (n_shifts, n_views, n_views), symmetric around the middle one
    shift_weights: NDArray  # (n_shifts,) prior probabilities
    spread_weights: NDArray  # (n_spreads,)


class Template(NamedTuple):
    """The common class effects."""

    mean: NDArray  # (n_classes, n_coordinates)
    variance: NDArray  # (n_coordinates,) of each contrast


class Inference(NamedTuple):
    """A subject's posterior."""

    effects: NDArray  # (n_classes, n_coordinates)
    gain: float
    gain_square: float
    shift_weights: NDArray
    spread_weights: NDArray

    @property
    def spread(self) -> float:
        """The expected multiple of the cohort's own variance."""
        return self.spread_weights @ SPREADS


class Evidence:
    """A subject's contrasts, in axes along which both their noise and the prior are diagonal."""

    def __init__(self, contrasts: Contrasts, noise: NDArray, prior: NDArray) -> None:
        scale = np.sqrt(prior)
        self.noise, vectors = np.linalg.eigh(noise / np.outer(scale, scale))
        self.forward, self.back = vectors / scale[:, None], vectors.T * scale
        self.contrasts, self.values = contrasts, contrasts.values @ self.forward

    def infer(self, template: Template, variation: Variation) -> Inference:
        """Average over the shifts and spreads, with the gain integrated out of each."""
        axes, sizes, _ = self.contrasts
        shifted = shift(template.mean, variation.shifts)
        expected = axes.T @ shifted @ self.forward  # (n_shifts, n_contrasts, n_coordinates)
        prior = variation.own * SPREADS[:, None] + template.variance @ self.forward**2
        precision = 1 / (prior[:, None] + self.noise / sizes[:, None])  # spreads first

        gain_precision = 1 / variation.gain_variance + _inner(precision, expected**2)
        gains = (
            1 / variation.gain_variance + _inner(precision * self.values, expected)
        ) / gain_precision
        fit = np.sum(np.log(precision) - precision * self.values**2, axis=(1, 2))[:, None]
        log_joint = (fit + gains**2 * gain_precision - np.log(gain_precision)) / 2
        weights = softmax(
            log_joint + np.log(np.outer(variation.spread_weights, variation.shift_weights))
        )

        left = weights.sum(axis=1)[:, None, None] * self.values - np.tensordot(
            weights * gains, expected, 1
        )
        own = np.sum(prior[:, None] * precision * left, axis=0)
        effects = np.tensordot(np.sum(weights * gains, axis=0), shifted, 1) + axes @ own @ self.back
        gain_square = np.sum(weights * (gains**2 + 1 / gain_precision))
        return Inference(
            effects, np.sum(weights * gains), gain_square, weights.sum(axis=0), weights.sum(axis=1)
        )


def shift(effects: NDArray, shifts: NDArray) -> NDArray:
    """Effects (n, n_coordinates) under each shift of their views, (n_shifts, n, n_coordinates)."""
    n_views = shifts.shape[-1]
    grid = effects.reshape(len(effects), n_views, effects.shape[1] // n_views)
    return (shifts[:, None] @ grid).reshape(len(shifts), *effects.shape)


def _inner(first: NDArray, second: NDArray) -> NDArray:
    return np.tensordot(first, second, ((1, 2), (1, 2)))
