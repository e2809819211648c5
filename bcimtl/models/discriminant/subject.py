"""The posterior of one subject's class effects, given the cohort's template.

With a template μ of diagonal variance V, the subject's effects are

    D_s = g T(t) μ + E        E ~ N(0, τ b B + V)

for a shift t and a spread τ on small grids. The gain g is N(1, γ) cut off at zero, or rarely, for
someone whose classes are swapped, the mirror image of that. Given the shift, the spread and the
gain's sign, g and E are integrated out exactly, and those cases are averaged by their evidence.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr

from bcimtl.linalg import times
from bcimtl.models.discriminant.statistics import Contrasts, flat
from bcimtl.storage import stored


@stored("discriminant/variation")
@dataclass(frozen=True)
class Variation:
    """How subjects depart from the template: by a gain, a shift and a part of their own."""

    own: float  # b: the variances, as a multiple of the basis's prior
    gain_variance: float  # γ
    shifts: NDArray  # T: (n_shifts, n_views, n_views), symmetric around the middle one
    shift_weights: NDArray  # (n_shifts,) prior probabilities
    spreads: NDArray  # τ: (n_spreads,) multiples of `own` that a subject may have
    spread_weights: NDArray  # (n_spreads,) prior probabilities
    swapped_gain: float = -1.0  # the centre of the prior's negative part
    swapped_odds: float = 0.02  # the weight of that part against the positive one
    half_weight_size: float = 4.0  # n₀: the size of a contrast whose trials count half


@stored("discriminant/template")
class Template(NamedTuple):
    """The posterior of the common class effects."""

    mean: NDArray  # μ: (n_classes, n_coordinates)
    variance: NDArray  # V: (n_coordinates,) of each contrast


@stored("discriminant/posterior")
class SubjectPosterior(NamedTuple):
    """Posterior means of a subject's effects and gain, and the probabilities on the grids."""

    effects: NDArray  # (n_classes, n_coordinates)
    gain: float
    gain_square: float
    shift_weights: NDArray
    spread_weights: NDArray


@stored("discriminant/noise-axes")
class NoiseAxes(NamedTuple):
    """The solution of a generalised eigenproblem: Fᵀ B F = I and Fᵀ Σ F = diag(λ)."""

    variances: NDArray  # λ
    forward: NDArray  # F

    @classmethod
    def of(cls, noise: NDArray, prior: NDArray) -> "NoiseAxes":
        """For a noise Σ, and the diagonal of the prior B."""
        scale = np.sqrt(prior)
        variances, vectors = np.linalg.eigh(noise / np.outer(scale, scale))
        return cls(variances, vectors / scale[:, None])

    def scaled(self, ratios: NDArray) -> "NoiseAxes":
        """The axes of subjects whose variances are these multiples (n_subjects, n_axes) of λ."""
        return NoiseAxes(ratios * self.variances, self.forward)


class SubjectLikelihood:
    """A subject's contrasts, along axes in which their noise Σ and the prior B are diagonal.

    The contrasts, λ and the template may have a first axis of subjects, who share F.
    """

    def __init__(self, contrasts: Contrasts, noise: NDArray | NoiseAxes, prior: NDArray) -> None:
        axes = noise if isinstance(noise, NoiseAxes) else NoiseAxes.of(noise, prior)
        (self.noise, self.forward), self.prior = axes, prior
        self.contrasts, self.values = contrasts, times(contrasts.values, self.forward)

    def posterior(self, template: Template, variation: Variation) -> SubjectPosterior:
        """Average over the shifts and spreads, with the gain integrated out of each.

        A contrast of n trials a class counts as n' = n² / (n + n₀). EEG noise has heavy tails and
        directions of its own in each person, which a few trials cannot tell from an effect.

        Along the axes, a contrast v with expectation g m has precision p = 1 / (τ b + V + λ / n').
        For the sign s, whose prior is centred on g₀, the gain's posterior is a normal cut off at
        zero, with precision P = 1 / γ + Σ p m² and mode ĝ = (g₀ / γ + Σ p m v) / P. With
        z = s ĝ √P, the log evidence is (Σ (log p − p v²) + z² − log P) / 2 + log Φ(z).
        """
        (axes, sizes, _), shifts = self.contrasts, variation.shifts
        sizes = sizes**2 / np.maximum(sizes + variation.half_weight_size, 1e-300)
        sizes, values = sizes[..., None, :, None], flat(self.values)[..., None, :]
        moved = shift((axes.mT @ template.mean)[..., None, :, :], shifts)
        rows = moved.reshape(*moved.shape[:-3], -1, len(self.prior))
        expected = flat(times(rows, self.forward).reshape(moved.shape))  # a row for each shift
        doubt = times(template.variance[..., None, :], self.forward**2)
        prior = (variation.own * variation.spreads[:, None] + doubt)[..., None, :]
        scaled = sizes * prior + self.noise[..., None, None, :]  # n' / p
        precision = flat(sizes / scaled)  # a row for each spread

        # The cases form a grid (2, n_spreads, n_shifts), with the positive gains first.
        signs, centres, odds = np.reshape(
            [[1, -1], [1, variation.swapped_gain], [1, variation.swapped_odds]], (3, 2, 1, 1)
        )
        weighted, inverse = precision * values, 1 / variation.gain_variance
        gain_precision = inverse + (precision @ np.square(expected).mT)[..., None, :, :]
        pull = centres * inverse + (weighted @ expected.mT)[..., None, :, :]
        modes, z = pull / gain_precision, signs * pull / np.sqrt(gain_precision)
        log_mass = z**2 / 2 + log_ndtr(z) - np.log(gain_precision) / 2
        misfit = (flat(np.log(scaled)) + weighted * values).sum(axis=-1)[..., None, :, None] / 2
        chances = odds * variation.spread_weights[:, None] * variation.shift_weights
        logs, cases = log_mass - misfit + np.log(chances), (-3, -2, -1)
        weights = np.exp(logs - logs.max(axis=cases, keepdims=True))
        weights /= weights.sum(axis=cases, keepdims=True)
        gains = modes + signs * np.exp(-log_mass) / (np.sqrt(2 * np.pi) * gain_precision)
        gain_square = (weights * (modes * gains + 1 / gain_precision)).sum(axis=cases)
        weighted_gains, weights = (weights * gains).sum(axis=-3), weights.sum(axis=-3)

        # The departure is what the scaled template leaves of v, shrunk by (τ b + V) p.
        left = weights.sum(axis=-1, keepdims=True) * values - weighted_gains @ expected
        own = (prior * (precision * left).reshape(scaled.shape)).sum(axis=-3)
        effects = axes @ (times(own, self.forward.T) * self.prior)
        effects += shift(template.mean, mixed(weighted_gains.sum(axis=-2), shifts))
        gain = weighted_gains.sum(axis=(-2, -1))
        return SubjectPosterior(
            effects, gain, gain_square, weights.sum(axis=-2), weights.sum(axis=-1)
        )


def shift(effects: NDArray, shifts: NDArray) -> NDArray:
    """Effects (..., n, n_coordinates) under shifts (..., n_views, n_views) of their views."""
    n_views = shifts.shape[-1]
    grid = effects.reshape(*effects.shape[:-1], n_views, effects.shape[-1] // n_views)
    return flat(shifts[..., None, :, :] @ grid)


def mixed(weights: NDArray, shifts: NDArray) -> NDArray:
    """The sum of the shifts with these weights (..., n_shifts)."""
    return (weights @ flat(shifts)).reshape(*weights.shape[:-1], *shifts.shape[1:])
