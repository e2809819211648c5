"""The discriminant of one session, updated trial by trial at a constant cost.

A trial z moves the centre m by what is left of z − m without its class effect. Where the class is
unknown, `LabelRuns` infers that effect. With class probabilities r, the trial then adds z − m to
each class's sums with weight ρ r. This is online expectation-maximisation. For a labelled trial
ρ = 1. Otherwise ρ is the share of the classes' variance that recent probabilities have explained,
so a person who is decoded badly teaches little, and the prior keeps its hold.

The centre and the effects D follow every trial. The noise needs an eigendecomposition, and so is
learned again only by `refreshed`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky, eigh

from bcimtl.linalg import gram, power
from bcimtl.models.discriminant.drift import CentreFilters
from bcimtl.models.discriminant.noise import Scatter
from bcimtl.models.discriminant.prior import CohortPrior, LinearRules, SufficientStatistics
from bcimtl.models.discriminant.runs import Innovation, LabelRuns
from bcimtl.models.discriminant.statistics import Cells, outlier_weights
from bcimtl.models.discriminant.subject import (
    NoiseAxes,
    SubjectLikelihood,
    SubjectPosterior,
    Template,
)
from bcimtl.models.discriminant.temperature import Temperatures
from bcimtl.models.reliability import Scores
from bcimtl.storage import stored

_FEWEST_RESIDUALS = 12  # Fewer would hardly move the noise from the cohort's.


@stored("discriminant/tracked-noise")
class TrackedNoise(NamedTuple):
    """The subject's noise, in the two forms that each trial needs."""

    covariance: NDArray  # along the drift's axes
    axes: NoiseAxes

    @classmethod
    def of(cls, prior: CohortPrior, scatter: Scatter, drift_axes: NDArray) -> "TrackedNoise":
        """Shrink the scatter as `CohortPrior.rules` does."""
        noise = prior.noise_of(scatter)
        return cls(drift_axes.T @ noise @ drift_axes, NoiseAxes.of(noise, prior.basis.prior))


class Departures(NamedTuple):
    """What the scores of two classes leave out of some trials, along axes of unit noise."""

    values: NDArray  # (n_trials, n_axes)
    variances: NDArray  # (n_axes,) of the error in the estimated difference between the classes


class _Rule(NamedTuple):
    rules: LinearRules  # of this session alone
    root: NDArray  # the lower Cholesky factor of the noise and the centre's variance
    covariance: NDArray  # (n_classes, n_classes) of the calibrated scores within a class


@stored("discriminant/tracker")
@dataclass(frozen=True)
class Tracker:
    """All that is known of one subject in one session. Trials are in the cohort's basis."""

    prior: CohortPrior
    temperatures: Temperatures
    template: Template
    statistics: SufficientStatistics  # whose cells are those from before the tracking
    cells: Cells  # of the tracked trials, less the centre at their time
    posterior: SubjectPosterior
    size: float  # the labelled trials that the effects are worth
    axes: NDArray  # F: Fᵀ Σ F = I and Fᵀ B F is diagonal, for the cohort's Σ and B
    patterns: NDArray  # F⁻¹
    centre: CentreFilters
    runs: LabelRuns
    noise: TrackedNoise
    has_centre: bool  # whether any trial of this session has been seen
    residuals: NDArray  # (n, n_coordinates) since the noise was last learned
    squares: NDArray  # (n,) their mean squares, before the outlier weights
    doubts: NDArray  # (n_classes, n_classes) the summed covariance of their unknown classes
    is_fresh: bool = True  # whether the centre is still as the tracking found it
    certainty: float = 0.0  # ρ
    n_unlabelled: float = 0.0
    certainty_trials: float = 30  # over which ρ is averaged
    least_memory: float = 200  # trials, for the effects and the noise

    @classmethod
    def start(
        cls,
        prior: CohortPrior,
        temperatures: Temperatures,
        statistics: SufficientStatistics,
        rules: LinearRules,
        template: Template,
        session: int,
        codes: NDArray,
    ) -> Self:
        """Go on from one of the subject's sessions, or from a new one if `session` is -1.

        `codes` are the classes of the subject's calibration, in the order of recording.
        """
        noise = prior.noise_root @ prior.noise_root
        between, axes = eigh(prior.centre_covariance, noise)
        between, counts = between.clip(min=1e-6), statistics.cells.counts.sum(axis=1)
        next_day = prior.session_share * between
        if has_centre := bool(session >= 0 and counts[session]):
            # Unless the user names a new session, nothing says whether this is another day.
            variance, doubt = between / (1 + counts[session] * between), next_day
        else:
            variance, doubt = next_day if counts.any() else between, np.zeros(len(between))
        n_classes, size = rules.posterior.effects.shape
        runs = LabelRuns.start(prior.frequencies, size).after_calibration(codes, prior.frequencies)
        if not counts.any():
            runs = runs.for_newcomer(prior.frequencies, rules.posterior.effects @ axes)
        return cls(
            prior,
            temperatures,
            template,
            statistics,
            Cells(np.zeros((1, n_classes + 1)), np.zeros((1, n_classes + 1, size))),
            rules.posterior,
            max(1.0, rules.sizes.max()),
            axes,
            axes.T @ noise,
            CentreFilters.start(
                rules.centres[session] @ axes, variance, doubt, between, prior.drift
            ),
            runs,
            TrackedNoise.of(prior, statistics.scatter, axes),
            has_centre,
            np.empty((0, size)),
            np.empty(0),
            np.zeros((n_classes, n_classes)),
        )

    def scores(self, Z: NDArray) -> Scores:
        """The calibrated scores of trials (n_trials, n_coordinates)."""
        rules, _, covariance = self._rule
        terms = rules.scores(Z, 0, self.prior.frequencies)
        logits, linear = (
            self.temperatures.logits(each, rules.sizes[0], self.statistics)
            for each in (terms, terms * [[[1]], [[0]]])
        )
        return Scores(logits, linear, covariance)

    def departures(self, Z: NDArray, trust: NDArray) -> Departures:
        """The trials without their part along the effect of two classes, and the doubt in it."""
        rules, (noise, forward) = self._rule.rules, self.noise.axes
        centred, whitener = Z - rules.centres[0], forward / np.sqrt(noise)
        limit = rules.typical[0], Z.shape[1], self.prior.outlier_sds
        weights = trust * outlier_weights(np.mean(centred**2, axis=1), *limit)
        values = weights[:, None] * centred @ whitener
        effect = np.diff(self.posterior.effects, axis=0)[0] @ whitener
        effect /= np.linalg.norm(effect) or 1
        variation, frequencies = self.prior.variation, self.prior.frequencies
        own = variation.own * self.posterior.spread_weights @ variation.spreads
        precision = noise / (own + self.template.variance @ forward**2)
        precision += self.size * (1 - frequencies @ frequencies)
        return Departures(values - np.outer(values @ effect, effect), 2 / precision)

    def learned(
        self, Z: NDArray, memberships: NDArray, trust: NDArray, is_known: bool, expected: NDArray
    ) -> Self:
        """Learn from trials and their class probabilities (n_trials, n_classes).

        Several trials at once, such as a speller's selection, have known class shares, and their
        own ρ. `trust` (n_trials,) is the weight that each trial's faults leave it, and
        `expected` (n_classes,) are the frequencies from which a lone trial's probabilities start.
        """
        rule, effects = self._rule, self.posterior.effects
        frequencies = expected if len(Z) == 1 else memberships.mean(axis=0)
        if len(Z) == 1 and not is_known:
            memberships = memberships * self.runs.next_classes(expected) / expected
            memberships /= memberships.sum()
        centred, noise = Z - self.centre.mean @ self.patterns, np.diagonal(self.noise.covariance)
        residuals = centred - memberships @ effects
        squares = np.mean(residuals**2, axis=1)
        limit = rule.rules.typical[0], Z.shape[1], self.prior.outlier_sds
        weights = trust * outlier_weights(squares, *limit)

        doubts = np.diag(weights @ memberships) - (weights * memberships.T) @ memberships
        usual = np.diag(frequencies) - np.outer(frequencies, frequencies)
        certainty = max(0, 1 - np.trace(doubts) / weights.sum() / max(np.trace(usual), 1e-12))
        tracker = self._with_centre(Z, memberships, weights, is_known, expected)
        if not is_known and len(Z) == 1:
            # A weight that rose with the trial's own score would inflate the effects.
            count = min(self.n_unlabelled + 1, self.certainty_trials)
            certainty = self.certainty + (certainty - self.certainty) / count
            tracker = replace(tracker, certainty=certainty, n_unlabelled=count)

        if len(Z) == 1:  # The error of the centre adds to a lone trial's noise.
            known = noise / (noise + self.centre.variance)
            residuals = (residuals @ self.axes * np.sqrt(known)) @ self.patterns
            weights = weights * known.mean()
        else:
            residuals = residuals - weights @ residuals / weights.sum()
        if self.has_centre or len(Z) > 1:
            squares = np.mean(residuals**2, axis=1)
            robust = trust * outlier_weights(squares, self.statistics.typical, *limit[1:])
            tracker = replace(
                tracker,
                residuals=np.vstack([self.residuals, np.sqrt(robust)[:, None] * residuals]),
                squares=np.append(self.squares, squares),
                doubts=self.doubts + doubts,
            )
        shares = np.column_stack([certainty * memberships, np.full(len(Z), 1 - certainty)])
        return tracker._with_effects(centred, weights[:, None] * shares, is_known)

    def refreshed(self, shift: NDArray) -> Self:
        """Learn the noise again, and follow features whose centre has been moved by `shift`."""
        centre = self.centre.moved(shift @ self.axes)
        if len(self.squares) < _FEWEST_RESIDUALS:
            return replace(self, centre=centre)
        statistics = self._with_residuals()
        return replace(
            self,
            centre=centre,
            statistics=statistics,
            noise=TrackedNoise.of(self.prior, statistics.scatter, self.axes),
            residuals=self.residuals[:0],
            squares=self.squares[:0],
            doubts=np.zeros_like(self.doubts),
        )

    def merged(
        self, earlier: LinearRules, session: int, slope: float, expected: NDArray
    ) -> tuple[SufficientStatistics, LinearRules]:
        """The subject's statistics and rules, in which this session is number `session`.

        The `earlier` rules give the other sessions' centres. `slope` multiplies the scores, and
        `expected` are the classes' shares among unlabelled trials.
        """
        now, statistics = self._rule.rules, self._with_residuals()
        n_sessions = max(len(statistics.cells.counts), session + 1)
        padding = n_sessions - len(statistics.cells.counts)
        counts = np.pad(statistics.cells.counts, ((0, padding), (0, 0)))
        sums = np.pad(statistics.cells.sums, ((0, padding), (0, 0), (0, 0)))
        # The session's earlier trials are moved to where its centre is now.
        _, means, shares = Cells(counts, sums).means(expected)
        before = means[session] - shares[session] @ self.posterior.effects
        counts[session] += self.cells.counts[0]
        sums[session] += self.cells.sums[0] + np.outer(counts[session], now.centres[0])
        sums[session] -= np.outer(counts[session] - self.cells.counts[0], before)

        between = self.prior.session_share * self.prior.centre_covariance
        to_come = self._rule_with(np.sum(between @ self.axes * self.axes, axis=0), 0).rules
        centres = np.vstack([earlier.centres[:-1], np.tile(now.centres, (padding + 1, 1))])
        centres[session] = now.centres[0]
        weights, typical, sizes = (
            np.concatenate([getattr(each, name) for each in [now] * n_sessions + [to_come]])
            for name in ("weights", "typical", "sizes")
        )
        rules = replace(now, centres=centres, weights=slope * weights, typical=typical, sizes=sizes)
        return replace(statistics, cells=Cells(counts, sums)), rules

    @property
    def _forgetting(self) -> float:
        """The share of the effects' and the noise's statistics that a trial displaces."""
        return min(self.prior.drift, 1 / self.least_memory)

    @cached_property
    def _rule(self) -> _Rule:
        return self._rule_with(self.centre.variance, self.size if self.has_centre else 0)

    def _rule_with(self, variance: NDArray, size: float) -> _Rule:
        """The rule of `CohortPrior.rules`, for a centre of this variance along the axes."""
        frequencies = self.prior.frequencies
        effects = (self.posterior.effects - frequencies @ self.posterior.effects) @ self.axes
        root = cholesky(self.noise.covariance + np.diag(variance), lower=True, check_finite=False)
        weights = cho_solve((root, True), effects.T, check_finite=False).T
        products = weights @ effects.T
        moderation = np.sqrt(1 + self.prior.moderation * np.diagonal(products).mean())
        rules = LinearRules(
            self.posterior,
            ((self.centre.mean - self.runs.held_back @ effects) @ self.patterns)[None],
            (weights @ self.axes.T / moderation)[None],
            np.array([self.statistics.typical + variance @ np.mean(self.patterns**2, axis=1)]),
            np.array([size], dtype=float),
            self.prior.outlier_sds,
        )
        slope = self.temperatures.logits(np.array([1.0, 0.0]), size, self.statistics) / moderation
        return _Rule(rules, root, slope**2 * products)

    def _with_centre(
        self, Z: NDArray, memberships: NDArray, weights: NDArray, is_known: bool, expected: NDArray
    ) -> Self:
        """Move the centre by trials of these weights (n_trials,)."""
        tracker, n_trials, effects = self, weights.sum(), self.posterior.effects @ self.axes
        mean, effect = (
            weights @ Z @ self.axes / n_trials,
            weights @ memberships @ effects / n_trials,
        )
        noise = np.diagonal(self.noise.covariance) / n_trials
        if self.is_fresh:
            tracker = replace(self, centre=self.centre.widened(mean - effect, noise))
        centre = tracker.centre
        if len(Z) > 1:  # Their class shares are known, so they leave no doubt about a run.
            runs = LabelRuns.start(expected, len(mean))
        else:
            trial = Innovation(mean - centre.mean, effects, tracker._rule.root, n_trials)
            code = int(memberships.argmax()) if is_known else None
            gains = centre.weights @ centre.gains(noise)
            runs, error, effect = self.runs.updated(trial, gains, expected, code)
            centre = centre.moved(error)
        centre = centre.updated(mean - effect, noise, n_trials)
        return replace(self, centre=centre, runs=runs, has_centre=True, is_fresh=False)

    def _with_effects(self, centred: NDArray, shares: NDArray, is_known: bool) -> Self:
        """Add trials to the cells, with weights (n_trials, n_classes + 1).

        Trials are forgotten only as others replace them, and labels only for other labels.
        """
        kept, past = np.exp(-self._forgetting * shares[:, :-1].sum()), self.statistics.cells
        if is_known:
            past = Cells(kept * past.counts, kept * past.sums)
        cells = Cells(
            kept * self.cells.counts + shares.sum(axis=0),
            kept * self.cells.sums + shares.T @ centred,
        )
        both = Cells(np.vstack([past.counts, cells.counts]), np.vstack([past.sums, cells.sums]))
        contrasts, frequencies = both.contrasts(), self.prior.frequencies
        likelihood = SubjectLikelihood(contrasts, self.noise.axes, self.prior.basis.prior)
        return replace(
            self,
            statistics=replace(self.statistics, cells=past),
            cells=cells,
            posterior=likelihood.posterior(self.template, self.prior.variation),
            size=max(1.0, contrasts.sizes.sum() / (1 - frequencies @ frequencies)),
        )

    def _with_residuals(self) -> SufficientStatistics:
        """The statistics with the waiting residuals, and the scatter that their doubt hides."""
        statistics, scatter = self.statistics, self.statistics.scatter
        if not len(self.squares):
            return statistics
        hidden = power(self.doubts + 1e-9 * np.eye(len(self.doubts)), 0.5) @ self.posterior.effects
        # Fᵀ Σ F = I, so F Fᵀ Σ^½ is the whitener Σ^-½.
        whitened = np.vstack([self.residuals, hidden]) @ self.axes @ self.axes.T
        products = gram(whitened @ self.prior.noise_root)
        freedom = round(scatter.freedom * np.exp(-self._forgetting * len(self.squares)))
        products += freedom / max(1, scatter.freedom) * scatter.products
        return replace(
            statistics,
            scatter=Scatter(products.astype(np.float32), freedom + len(self.squares)),
            typical=float(np.median([*self.squares, statistics.typical, statistics.typical])),
        )
