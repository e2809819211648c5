"""Where a cohort's class effects lie: in which views, and along which columns.

The prior covariance of an effect is a Kronecker product, of one matrix for the views and one for
the columns. Each is the subjects' second moment, less what noise alone would give:

    M = Σ_s w_s D̂_sᵀ D̂_s + D̄ᵀ D̄ − E[the same for noise]        D̄ = Σ_s w_s D̂_s

Residuals with random signs show the RMS σ of the eigenvalues that chance gives M. An eigenvalue λ
becomes √(λ² − 4σ²), or 0, and a smooth kernel fills in what chance or few subjects leave open.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.linalg import gram, mean_diagonal, of_eigenvalues, power, times, to_matrices, to_vectors
from bcimtl.models.discriminant.noise import along_columns, along_views, kronecker_noise
from bcimtl.models.discriminant.statistics import Sample, Summary, flat
from bcimtl.storage import stored

_MOST_COORDINATES = 256
_N_RESIDUALS = 48
_N_NUMBERS = 100_000  # a sketch holds that many residuals or numbers, whichever is more
_FULL_SKETCHES = 24  # More subjects than these share their room.
_FEWEST_RESIDUALS = 6
_N_NULLS = 4
_N_ROUNDS = 2
_PRIOR_SUBJECTS = 2  # what the smooth shape is worth, beside the subjects' own moment


class Sketch(NamedTuple):
    """A subject's class effects, and as much of their noise as the moments need.

    Single precision halves the work, and its error is far below that of any sample.
    """

    effects: NDArray  # (n_classes, n_views, n_columns)
    error: float  # the effects' summed noise, in units of one trial's
    residuals: NDArray  # (n_views, n, n_columns), whose products sum to a trial's covariance
    freedom: int


@stored("discriminant/basis")
@dataclass(frozen=True)
class Basis:
    """Coordinates in which the noise is about white and the prior is diagonal."""

    views: NDArray  # (n_views, n_kept_views)
    columns: NDArray  # (n_columns, n_kept_columns)
    view_patterns: NDArray  # what a unit of each coordinate looks like; shaped as above
    column_patterns: NDArray
    prior: NDArray  # (n_coordinates,) relative variances of the effects

    @property
    def shape(self) -> tuple[int, int]:
        """The kept views and columns."""
        return self.views.shape[1], self.columns.shape[1]

    def project(self, X: NDArray) -> NDArray:
        """Map (..., n_views, n_columns) to (..., n_kept_views, n_kept_columns)."""
        return times(self.views.T @ X, self.columns)

    def restore(self, coordinates: NDArray) -> NDArray:
        """The forward patterns (n, n_features) of coordinates (n, n_coordinates)."""
        grid = coordinates.reshape(len(coordinates), *self.shape)
        return flat(self.view_patterns @ grid @ self.column_patterns.T)


def sketch(sample: Sample, n_classes: int, rng: np.random.Generator, n_sketches: int = 1) -> Sketch:
    """Reduce one subject's trials. The more `n_sketches` will be pooled, the less each needs."""
    X, shape = sample.X.astype(np.float32), sample.X.shape[1:]
    cells, residuals, freedom, *_ = Summary.of(sample._replace(X=X), n_classes)
    axes, sizes, values = cells.contrasts()
    if not freedom:  # With at most one trial a class, all that is seen may be noise.
        residuals, freedom = flat(X - X.mean(axis=0)), max(1, len(X) - 1)
    n_sums = max(_N_RESIDUALS, _N_NUMBERS // residuals[0].size)
    n_sums = max(_FEWEST_RESIDUALS, min(n_sums, n_sums * _FULL_SKETCHES // n_sketches))
    if len(residuals) > n_sums:  # Sums with random signs have the same products, on average.
        residuals *= _signs(rng, (len(residuals), 1))
        for start in range(n_sums, len(residuals), n_sums):
            residuals[: min(n_sums, len(residuals) - start)] += residuals[start : start + n_sums]
        residuals = residuals[:n_sums]
    level = sqrt(np.vecdot(residuals, residuals).sum() / freedom / residuals[0].size) or 1.0
    scaled = residuals.reshape(-1, *shape).swapaxes(0, 1).copy()
    scaled /= level * sqrt(freedom)
    effects = (axes @ values).reshape(n_classes, *shape) / level
    return Sketch(effects, float(np.sum(1 / sizes)), scaled, freedom)


def learn_basis(
    sketches: Sequence[Sketch], symmetric: bool, kernel: NDArray, rng: np.random.Generator
) -> Basis:
    """The strongest coordinates. With `symmetric`, a view is a triangle as from `to_vectors`."""
    sizes = np.array([min(each.freedom, each.residuals.shape[1]) for each in sketches])
    view_noise, column_noise = kronecker_noise([each.residuals for each in sketches], sizes)
    moments = _Moments([each for each in sketches if each.error], rng)
    view_whitener, column_whitener = power(view_noise, -0.5), power(column_noise, -0.5)

    column_prior, columns = np.ones(len(column_noise)), column_whitener
    for _ in range(_N_ROUNDS if len(view_noise) > 1 else 1):
        across = columns * np.sqrt(column_prior)
        between = moments.estimate(partial(_of_views, right=across, whitener=view_whitener), kernel)
        view_prior, views = _diagonalised(between, view_whitener)
        across = (views * np.sqrt(view_prior)).T
        if symmetric:
            # An effect is a change in the power of a few sources, so its rows and columns
            # share one covariance: far fewer numbers than a covariance of its entries.
            sources = moments.estimate(partial(_of_sources, left=across))
            prior = to_vectors(sources @ to_matrices(np.eye(len(column_noise))) @ sources)
            between = column_whitener @ prior @ column_whitener
        else:
            between = moments.estimate(partial(_of_columns, left=across, whitener=column_whitener))
        column_prior, columns = _diagonalised(between, column_whitener)

    n_views, n_columns = _best_block(view_prior[::-1], column_prior[::-1])
    views, columns = views[:, -n_views:], columns[:, -n_columns:]
    prior = np.outer(view_prior[-n_views:], column_prior[-n_columns:]).ravel()
    return Basis(views, columns, view_noise @ views, column_noise @ columns, prior / prior.mean())


def strongest_sources(sketches: Sequence[Sketch], n: int, rng: np.random.Generator) -> NDArray:
    """For views that are symmetric matrices, the `n` orthonormal columns that hold most effect."""
    moments = _Moments([each for each in sketches if each.error], rng)
    if moments.n_subjects == 1:
        # Held-out trials cannot expose a choice that they helped to make, so it must be clear.
        moments.edge = 4
    across = power(moments.estimate(lambda terms: gram(along_views(terms)).astype(float)), 0.5)
    moment = moments.estimate(partial(_of_sources, left=across))
    # Break ties between equal eigenvalues with a seeded draw, so that rounding cannot choose.
    return np.linalg.eigh(moment + np.diag(rng.uniform(0, 1e-4, len(moment))))[1][:, -n:]


class _Moments:
    """The effects' second moment. Half comes from the subjects and half from their mean."""

    def __init__(self, sketches: Sequence[Sketch], rng: np.random.Generator) -> None:
        errors = np.array([each.error for each in sketches])
        weights = 1 / (errors + np.median(errors))
        weights /= weights.sum()

        def stack(effects: NDArray) -> NDArray:
            """From (n_views, n_subjects, n, n_columns) to the terms of the moment."""
            mean = np.einsum("s,vsnc->vnc", weights.astype(np.float32), effects)[:, None]
            scaled = np.sqrt(weights, dtype=np.float32)[:, None, None] * effects
            return np.concatenate([scaled, mean], axis=1).reshape(len(mean), -1, mean.shape[-1])

        def null() -> NDArray:
            n_contrasts = len(sketches[0].effects) - 1
            drawn = [
                sqrt(error / n_contrasts) * _signs(rng, (n_contrasts, own.shape[1])) @ own
                for _, error, own, _ in sketches
            ]
            return np.stack(drawn, axis=1)

        self.n_subjects = len(sketches)
        self.edge = 2  # noise alone gives eigenvalues up to twice their RMS
        effects = np.array([each.effects for each in sketches], dtype=np.float32)
        self.effects = stack(np.moveaxis(effects, 2, 0))
        self.nulls = [stack(null()) for _ in range(_N_NULLS)]
        shares = (weights + weights**2) * errors
        self.residuals = [(s, each.residuals) for s, each in zip(shares, sketches, strict=True)]

    def estimate(
        self, moment: Callable[[NDArray], NDArray], kernel: NDArray | None = None
    ) -> NDArray:
        """The effects' `moment`, a function of terms (n_views, n, n_columns), up to a factor.

        What chance could explain is replaced by the shape of the `kernel`, by default white.
        """
        noise = sum((share * moment(own) for share, own in self.residuals), np.zeros(()))
        values, vectors = np.linalg.eigh(moment(self.effects) - noise)
        errors = [np.sum((moment(null) - noise) ** 2) for null in self.nulls]
        chance = np.sqrt(np.mean(errors) / len(noise))
        values = np.sqrt((values.clip(min=0) ** 2 - (self.edge * chance) ** 2).clip(min=0))
        # No effect can lie where the features never vary.
        level = mean_diagonal(noise) or 1
        root = of_eigenvalues(noise / level, lambda variances: variances.clip(1e-9, 1) ** 0.5)
        usual = root @ root if kernel is None else root @ kernel @ root
        doubt = chance + _PRIOR_SUBJECTS * values.mean() / self.n_subjects
        estimate = (vectors * values) @ vectors.T + (doubt or 1) * usual / mean_diagonal(usual)
        return estimate / mean_diagonal(estimate) + 1e-6 * np.eye(len(noise))


def _of_views(terms: NDArray, right: NDArray, whitener: NDArray) -> NDArray:
    return whitener @ gram(along_views(terms, right)) @ whitener


def _of_columns(terms: NDArray, left: NDArray, whitener: NDArray) -> NDArray:
    return whitener @ gram(along_columns(terms, left)) @ whitener


def _of_sources(terms: NDArray, left: NDArray) -> NDArray:
    """The sum of the squares of views that are symmetric matrices."""
    return gram(to_matrices(along_columns(terms, left))).astype(float)


def _diagonalised(whitened_prior: NDArray, whitener: NDArray) -> tuple[NDArray, NDArray]:
    """The prior's rising variances, along axes of unit noise."""
    variances, axes = np.linalg.eigh(whitened_prior)
    return variances, whitener @ axes


def _signs(rng: np.random.Generator, shape: tuple[int, int]) -> NDArray:
    return (2 * rng.integers(2, size=shape) - 1).astype(np.float32)


def _best_block(view_prior: NDArray, column_prior: NDArray) -> tuple[int, int]:
    """How many of the falling variances to keep on each axis, for the most prior mass."""
    n_views = np.arange(1, min(len(view_prior), _MOST_COORDINATES) + 1)
    n_columns = np.minimum(_MOST_COORDINATES // n_views, len(column_prior))
    best = np.argmax(np.cumsum(view_prior)[n_views - 1] * np.cumsum(column_prior)[n_columns - 1])
    return int(n_views[best]), int(n_columns[best])
