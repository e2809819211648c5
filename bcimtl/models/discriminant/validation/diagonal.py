"""A quick stand-in for `CohortPrior`, with which the temperature's many calibrations are tried.

Subjects share the cohort's axes for their posteriors, which are found together. For their centres
and weights, their noise is the cohort's Σ times a level of their own. Along axes G, that noise is
white and the centres' covariance is diagonal. What a subject's own effects add to the latter has a
low rank, so the Kalman filter and the weights need only Woodbury's identity.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dtrtri

from bcimtl.linalg import gram, mean_diagonal, times
from bcimtl.models.discriminant.cohort import ProjectedCohort, noise_ratios
from bcimtl.models.discriminant.noise import Shrinkage, kronecker_factors
from bcimtl.models.discriminant.prior import CohortPrior, LinearRules, moderated
from bcimtl.models.discriminant.statistics import OUTLIER_SDS, Contrasts, Sample, Summary
from bcimtl.models.discriminant.subject import (
    SubjectLikelihood,
    SubjectPosterior,
    Template,
)


class _Covariance(NamedTuple):
    """diag(d) + Uᵀ U, for a few rows U."""

    diagonal: NDArray  # d: (n_axes,)
    rows: NDArray  # U: (n, n_axes)

    def solve(self, values: NDArray, noise: float) -> NDArray:
        """Values (..., n_axes) times the inverse of this covariance plus white noise."""
        total = self.diagonal + noise
        scaled = self.rows / total
        inner = np.eye(len(scaled)) + scaled @ self.rows.T
        return values / total - values @ scaled.T @ np.linalg.solve(inner, scaled)

    def updated(self, innovation: NDArray, noise: float) -> tuple[NDArray, "_Covariance"]:
        """The step of the mean and the covariance after an observation, as in `CohortPrior`."""
        surprise = max(1, innovation @ self.solve(innovation, noise) / len(innovation))
        prior = _Covariance(surprise * self.diagonal, np.sqrt(surprise) * self.rows)
        kept = noise / (prior.diagonal + noise)
        rows = prior.rows * kept
        root = np.linalg.cholesky(np.eye(len(rows)) + rows @ prior.rows.T / noise)
        after = _Covariance(prior.diagonal * kept, np.linalg.solve(root, rows))
        return innovation - noise * prior.solve(innovation, noise), after


@dataclass(frozen=True)
class DiagonalPrior:
    """What a cohort teaches, if all subjects' noise has one shape."""

    cohort: ProjectedCohort
    centre: NDArray  # (n_coordinates,)
    axes: NDArray  # G: Gᵀ Σ G = I
    patterns: NDArray  # G⁻¹
    between: NDArray  # (n_coordinates,) the centres' variances along G

    @classmethod
    def fit(cls, cohort: ProjectedCohort) -> Self:
        """Complete the prior as `CohortPrior.fit` does, with a quicker root of the noise."""
        root, centres = np.linalg.cholesky(cohort.noise), cohort.centres()
        whitener, centre = dtrtri(root.T)[0], centres.mean(axis=0)
        between, turn = _spread((centres - centre) @ whitener, cohort.basis.shape)
        return cls(cohort, centre, whitener @ turn, (root @ turn).T, between)

    def summarise(self, projected: Sample) -> Summary:
        """The summary of a newcomer's calibration."""
        return Summary.of(projected, len(self.cohort.frequencies), self.centre, self.cohort.typical)

    def rules(self, summaries: Sequence[Summary], templates: Template) -> Iterator[LinearRules]:
        """The rules of several calibrations, which have one template each."""
        cohort, contrasts = self.cohort, [each.cells.contrasts() for each in summaries]
        noise = cohort.noise_axes.scaled(ratios := noise_ratios(summaries, cohort.noise_axes))
        likelihood = SubjectLikelihood(Contrasts.stack(contrasts), noise, cohort.basis.prior)
        together = likelihood.posterior(templates, cohort.variation)
        posteriors = map(SubjectPosterior._make, zip(*map(np.asarray, together), strict=True))
        sizes = (each.n_trials(self.cohort.frequencies) for each in contrasts)
        effects = times(together.effects, self.axes)
        departures = effects - times(templates.mean, self.axes)
        return map(
            self._rules, summaries, posteriors, effects, departures, ratios.mean(axis=1), sizes
        )

    def _rules(
        self,
        own: Summary,
        posterior: SubjectPosterior,
        effects: NDArray,
        departures: NDArray,
        level: float,
        size: float,
    ) -> LinearRules:
        """`CohortPrior.rules` along G, where the effects and their departures are given."""
        frequencies, centre, sessions = self.cohort.frequencies, self.centre, []
        between = _Covariance(self.between, departures)
        for count, mean, shares in zip(*own.cells.means(frequencies), strict=True):
            variance = between
            if count:
                innovation = (mean - centre) @ self.axes - shares @ effects
                step, variance = between.updated(innovation, level / count)
                centre = centre + step @ self.patterns
                between = _Covariance(CohortPrior.session_share * self.between, departures[:0])
            sessions.append((centre, variance, size if count else 0))
        centres, variances, sizes = zip(*sessions, (centre, between, 0), strict=True)
        weights = np.array([each.solve(effects, level) for each in variances])
        weights = times(
            moderated(weights, effects, frequencies, CohortPrior.moderation), self.axes.T
        )
        typical = own.typical + np.array([each.diagonal for each in variances]) @ self._powers
        return LinearRules(
            posterior, np.array(centres), weights, typical, np.array(sizes), OUTLIER_SDS
        )

    @cached_property
    def _powers(self) -> NDArray:
        """The mean square, among the basis's coordinates, of a unit along each axis."""
        return np.mean(self.patterns**2, axis=1)


def _spread(departures: NDArray, shape: tuple[int, int]) -> tuple[NDArray, NDArray]:
    """The variances and orthonormal axes of whitened centres, as a shrunk Kronecker product."""
    freedom, size = len(departures) - 1, departures.shape[1]
    if not departures.any():
        return np.ones(size), np.eye(size)
    sample, shrinkage = gram(departures) / freedom, replace(Shrinkage(), least_level=0)
    factors = kronecker_factors(sample, shape, freedom, shrinkage)
    variances, axes = map(np.kron, *map(np.linalg.eigh, factors))
    level = shrinkage.level(float(mean_diagonal(sample)), freedom * size)
    return level * variances / variances.mean(), axes
