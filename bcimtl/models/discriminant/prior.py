"""The prior that a cohort gives, and the linear discriminant that follows for each subject."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from bcimtl.linalg import gram, mean_diagonal, power
from bcimtl.models.discriminant.basis import Basis
from bcimtl.models.discriminant.cohort import ProjectedCohort
from bcimtl.models.discriminant.drift import USUAL_DRIFT, drift_rate
from bcimtl.models.discriminant.noise import Scatter, Shrinkage
from bcimtl.models.discriminant.population import Belief, Message
from bcimtl.models.discriminant.statistics import (
    OUTLIER_SDS,
    Cells,
    Sample,
    Summary,
    flat,
    outlier_weights,
)
from bcimtl.models.discriminant.subject import (
    SubjectLikelihood,
    SubjectPosterior,
    Template,
    Variation,
    shift,
)
from bcimtl.storage import stored


@stored("discriminant/statistics")
@dataclass(frozen=True)
class SufficientStatistics:
    """All that the model needs of a subject's trials."""

    cells: Cells
    scatter: Scatter
    typical: float  # the mean square of a usual trial around its class
    message: Message | None = None  # the subject's part in the cohort's belief

    @property
    def taught_the_cohort(self) -> bool:
        """Whether this subject's class effects helped to shape the prior."""
        return self.message is not None and self.message.pull.size > 0


@stored("discriminant/rules")
@dataclass(frozen=True)
class LinearRules:
    """A subject's discriminant in each session. The last session is one that is yet to come."""

    posterior: SubjectPosterior
    centres: NDArray  # m: (n_sessions + 1, n_coordinates)
    weights: NDArray  # w: (n_sessions + 1, n_classes, n_coordinates)
    typical: NDArray  # (n_sessions + 1,) mean square of a usual trial around its class's mean
    sizes: NDArray  # (n_sessions + 1,) the labelled trials behind each rule; 0 without a centre
    outlier_sds: float

    def scores(self, Z: NDArray, session: int, frequencies: NDArray) -> NDArray:
        """The two terms of each class's log likelihood ratio, (2, n_trials, n_classes).

        With w̄ and D̄ the means over classes, the terms are (z − m − D̄)ᵀ (w_c − w̄), which is
        linear in the trial, and the threshold −(D_c − D̄)ᵀ (w_c − w̄) / 2. A trial that is far
        from every class has both scaled down by its outlier weight.
        """
        centred, effects = Z - self.centres[session], self.posterior.effects
        nearest = (2 * effects @ centred.T - np.vecdot(effects, effects)[:, None]).max(axis=0)
        squares = (np.vecdot(centred, centred) - nearest) / Z.shape[1]
        weights, middle = (
            self.weights[session] - frequencies @ self.weights[session],
            frequencies @ effects,
        )
        terms = np.empty((2, len(Z), len(weights)))
        terms[0] = centred @ weights.T - weights @ middle
        terms[1] = -np.vecdot(weights, effects - middle) / 2
        robust = outlier_weights(squares, self.typical[session], Z.shape[1], self.outlier_sds)
        return terms * robust[:, None]

    def by_session(
        self, test: Sample, frequencies: NDArray
    ) -> Iterator[tuple[NDArray[np.bool_], NDArray, float]]:
        """For projected trials: each session's rows, their `scores`, and its calibration's size."""
        for session, rows in test.by_session():
            known = min(session, len(self.sizes) - 1)
            yield rows, self.scores(flat(test.X[rows]), known, frequencies), self.sizes[known]


@stored("discriminant/prior")
@dataclass(frozen=True)
class CohortPrior:
    """The prior for a new subject, in the coordinates of a basis."""

    basis: Basis
    noise_root: NDArray  # (n_coordinates, n_coordinates)
    typical: float
    centre: NDArray  # (n_coordinates,)
    centre_covariance: NDArray  # between subjects
    frequencies: NDArray  # (n_classes,)
    belief: Belief
    variation: Variation
    shrinkage: Shrinkage
    outlier_sds: float = OUTLIER_SDS
    session_share: float = 0.5  # of `centre_covariance`, between one subject's sessions
    moderation: float = 0.25  # κ: how much of a rule's variance is taken to be error
    drift: float = USUAL_DRIFT  # q: the rate at which a centre moves within a session

    @classmethod
    def fit(cls, cohort: ProjectedCohort) -> tuple[Self, list[SufficientStatistics]]:
        """Complete the prior, and give the statistics of each member."""
        basis, shrinkage, root = cohort.basis, Shrinkage(), power(cohort.noise, 0.5)
        whitener, centres = np.linalg.inv(root), cohort.centres()
        centre = centres.mean(axis=0)
        scatter = Scatter.of((centres - centre) @ whitener, len(centres) - 1)
        between = root @ scatter.covariance(basis.shape, replace(shrinkage, least_level=0)) @ root
        in_order = (
            own.residuals[rows[sample.codes >= 0]]
            for own, (sample, *_) in zip(cohort.summaries, cohort.members, strict=True)
            for _, rows in sample.by_session()
        )
        learned = centre, between, cohort.frequencies, cohort.belief, cohort.variation, shrinkage
        drift = drift_rate(in_order, between + cohort.noise)
        statistics = [
            SufficientStatistics(
                cells, Scatter.of(residuals @ whitener, freedom), typical, cohort.messages.get(i)
            )
            for i, (cells, residuals, freedom, typical, _) in enumerate(cohort.summaries)
        ]
        return cls(basis, root, cohort.typical, *learned, drift=drift), statistics

    def summarise(
        self,
        sample: Sample,
        design: NDArray,
        earlier: SufficientStatistics | None = None,
        expected: NDArray | None = None,
    ) -> SufficientStatistics:
        """The statistics of a subject's trials, added to any earlier ones.

        `expected` are the classes' shares among unlabelled trials, by default the cohort's.
        """
        expected = self.frequencies if expected is None else expected
        sample = sample._replace(X=self.basis.project(sample.X))
        usual = earlier.typical if earlier else self.typical
        cells, residuals, freedom, typical, weights = Summary.of(
            sample, len(self.frequencies), self.centre, usual, self.outlier_sds
        )
        scatter = Scatter.of(self._whitened(residuals), freedom)
        residuals, freedom = cells.residuals(sample, weights, labelled=False)
        if freedom:
            # Unlabelled trials also vary by their classes, so that variance is divided out.
            effects = self.belief.template(design).mean
            classes = self._whitened(np.sqrt(expected)[:, None] * (effects - expected @ effects))
            _, sizes, axes = np.linalg.svd(classes, full_matrices=False)
            whitened = self._whitened(flat(residuals))
            whitened += whitened @ axes.T * (1 / np.hypot(1, sizes) - 1) @ axes
            scatter += Scatter.of(whitened, freedom)
        if earlier is None:
            return SufficientStatistics(cells, scatter, typical)
        return SufficientStatistics(
            earlier.cells + cells, earlier.scatter + scatter, typical, earlier.message
        )

    def rules(
        self, statistics: SufficientStatistics, design: NDArray, expected: NDArray | None = None
    ) -> LinearRules:
        """The subject's posterior effects D, and the discriminant of each of their sessions.

        A session's centre m is tracked by a Kalman filter. It starts at the cohort's, or at the
        previous session's, and observes the session's mean less the effects of its classes. The
        variance P that remains adds to the noise, so the weights are w_c = (Σ + P)⁻¹ D_c.
        """
        noise = self.noise_of(statistics.scatter)
        contrasts, template = statistics.cells.contrasts(), self.template_for(statistics, design)
        likelihood = SubjectLikelihood(contrasts, noise, self.basis.prior)
        posterior = likelihood.posterior(template, self.variation)
        effects, n_classes = posterior.effects, len(self.frequencies)
        unmeasured = np.eye(n_classes) - 1 / n_classes - contrasts.axes @ contrasts.axes.T
        # Where only one class has a response, an unusual effect moves the centre with it.
        centre, between = self.centre, self.centre_covariance + gram(effects - template.mean)
        size = contrasts.n_trials(self.frequencies)

        sessions, expected = [], self.frequencies if expected is None else expected
        for count, mean, shares in zip(*statistics.cells.means(expected), strict=True):
            variance = between
            if count:
                # The mean of one class tells the centre only as well as its effect is known.
                error, mix = noise / count, unmeasured @ shares
                if len(contrasts.sizes) < n_classes - 1:
                    error += self._effect_covariance(mix, template, posterior)
                centre, variance = _kalman_update(centre, between, mean - shares @ effects, error)
                between = self.session_share * self.centre_covariance
            sessions.append((centre, variance, size if count else 0))
        centres, variances, sizes = zip(*sessions, (centre, between, 0), strict=True)
        weights = np.array([_solved(_cholesky(noise + each), effects.T).T for each in variances])
        weights = moderated(weights, effects, self.frequencies, self.moderation)
        typical = statistics.typical + np.array([mean_diagonal(each) for each in variances])
        return LinearRules(
            posterior, np.array(centres), weights, typical, np.array(sizes), self.outlier_sds
        )

    def noise_of(self, scatter: Scatter) -> NDArray:
        """A subject's noise covariance, shrunk towards the cohort's."""
        own = scatter.covariance(self.basis.shape, self.shrinkage)
        return self.noise_root @ own @ self.noise_root

    def _whitened(self, rows: NDArray) -> NDArray:
        return np.linalg.solve(self.noise_root, rows.T).T

    def template_for(self, statistics: SufficientStatistics, design: NDArray) -> Template:
        """The leave-one-out template: what the other subjects lead one to expect of this one."""
        own = statistics.message
        return (self.belief if own is None else self.belief - own.belief()).template(design)

    def _effect_covariance(
        self, mix: NDArray, template: Template, posterior: SubjectPosterior
    ) -> NDArray:
        """The covariance of a mix (n_classes,) of effects that no contrast has measured."""
        spread = posterior.spread_weights @ self.variation.spreads
        own = self.variation.own * spread * self.basis.prior
        shifted = mix @ shift(template.mean, self.variation.shifts)
        usual = posterior.shift_weights @ shifted
        squares = posterior.gain_square * (posterior.shift_weights * shifted.T) @ shifted
        varying = squares - posterior.gain**2 * np.outer(usual, usual)
        return varying + mix @ mix * np.diag(own + template.variance)


def moderated(weights: NDArray, effects: NDArray, frequencies: NDArray, share: float) -> NDArray:
    """Allow for errors in each session's weights (n_sessions, n_classes, n_coordinates).

    Errors in the centre, the effects and the noise all move a score in proportion to its variance
    v, the mean over classes of (w_c − w̄)ᵀ (D_c − D̄). Averaging over such errors divides the
    weights by √(1 + κ v), as in MacKay's (1992) moderated output. κ is the `share`.
    """
    contrast = np.eye(len(effects)) - frequencies
    variances = np.vecdot(contrast @ weights, contrast @ effects).sum(axis=1) / len(effects)
    return weights / np.sqrt(1 + share * variances)[:, None, None]


def _kalman_update(
    mean: NDArray, covariance: NDArray, observed: NDArray, noise: NDArray
) -> tuple[NDArray, NDArray]:
    """The mean and covariance of a centre, after one observation of it.

    The prior is first inflated by the innovation's mean square, if that exceeds 1. Someone who is
    unlike the cohort is then not held back by it.
    """
    innovation, factor = observed - mean, _cholesky(covariance + noise)
    if (surprise := innovation @ _solved(factor, innovation) / len(innovation)) > 1:
        factor = _cholesky(surprise * covariance + noise)
    # For the prior P and the noise R, the posterior's covariance is R − R (P + R)⁻¹ R.
    half = solve_triangular(factor, noise.T, lower=True, check_finite=False)
    return observed - noise @ _solved(factor, innovation), noise - gram(half)


def _cholesky(covariance: NDArray) -> NDArray:
    """The lower factor, in place of the matrix; what lies above its diagonal means nothing."""
    return cho_factor(covariance.T, lower=True, overwrite_a=True, check_finite=False)[0]


def _solved(factor: NDArray, values: NDArray) -> NDArray:
    return cho_solve((factor, True), values, check_finite=False)
