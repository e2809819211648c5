"""Temperature scaling: calibrating probabilities on held-out trials.

Real features are not Gaussian and trials are not independent, so likelihood ratios overstate. Those
of a cohort's members overstate most, since their own noise helped to shape the prior.

A score has a linear term l and a threshold h. After a calibration of n trials, with
u = (1, log n, [n = 0]), the calibrated log likelihood ratio is exp(αᵀu) (l + exp(βᵀu) h). The
coefficients α and β are the mode of their posterior, given the held-out trials.

A small cohort may show no effect at all, which no finite α can say. So the ratio is also multiplied
by the probability that the scores hold any signal, from even odds and the held-out trials.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax, softmax

from bcimtl.models.discriminant.prior import SufficientStatistics
from bcimtl.models.discriminant.validation.rehearsal import HeldOutScores
from bcimtl.storage import stored

_SURE_TRIALS = 20  # with this many to spare, the prior factor is half of a large cohort's
# Rows: the factor on both terms, and a further one on the threshold.
# Columns: a constant, the change with log(trials), and the change without calibration.
_PRIOR_MEAN = np.array([[-0.5, 0, 0], [0, 0, 0]])
_PRIOR_SD = np.array([[1, 0.2, 1], [0.3, 0.1, 0.3]])


@stored("discriminant/temperature")
@dataclass(frozen=True)
class Temperature:
    """Factors on the two terms of a score, which depend on the amount of calibration."""

    coefficients: NDArray  # (2, 3), as the prior's
    sizes: tuple[float, float]  # the range of calibration sizes that was cross-validated

    @classmethod
    def expected(cls, held_out: Sequence[HeldOutScores], n_spare: int) -> Self:
        """The prior's mean, before any score is seen."""
        # A handful of trials cannot show their own noise, and leave few to hold out.
        spare = max(0.5, n_spare)
        mean = _PRIOR_MEAN + np.outer([np.log(spare / (spare + _SURE_TRIALS)), 0], [1, 0, 0])
        sizes = [each.size for each in held_out if each.size] or [1]
        return cls(mean, (min(sizes), max(sizes)))

    def revised(
        self, held_out: Sequence[HeldOutScores], frequencies: NDArray, weight: float = 1
    ) -> tuple[Self, float]:
        """The most probable factors, under a prior around these. A trial counts `weight`.

        Also returns the log odds that the scores hold any signal: how far the log posterior of
        those factors exceeds the log likelihood of the class frequencies alone.
        """
        if not held_out:
            return self, 0.0
        lengths = [len(each.codes) for each in held_out]
        inputs = np.array([self._inputs(each.size) for each in held_out])
        codes, starts = (
            np.concatenate([each.codes for each in held_out]),
            np.cumsum([0, *lengths[:-1]]),
        )
        # Only differences from the true class matter. Trials come last, where sums are quickest.
        scores = np.concatenate([each.scores for each in held_out], axis=1).mT
        scores = np.ascontiguousarray(scores - scores[:, codes, np.arange(len(codes))][:, None])
        odds = np.log(frequencies[:, None] / frequencies[codes])

        def loss(departures: NDArray) -> tuple[float, NDArray]:
            coefficients = self.coefficients + _PRIOR_SD * departures.reshape(2, 3)
            factors = np.exp(np.cumsum(coefficients @ inputs.T, axis=0))
            logs = np.einsum("tn,tcn->cn", factors.repeat(lengths, axis=1), scores) + odds
            largest = logs.max(axis=0)
            ratios = np.exp(logs - largest)
            totals = ratios.sum(axis=0)
            slopes = np.einsum("tcn,cn->tn", scores, ratios) / totals
            slopes = factors * np.add.reduceat(slopes, starts, axis=1)
            gradient = np.cumsum(slopes[::-1], axis=0)[::-1] @ inputs * _PRIOR_SD
            value = departures @ departures / 2 + weight * np.sum(largest + np.log(totals))
            return value, departures + weight * gradient.ravel()

        best = minimize(
            loss,
            np.zeros(6),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-6, 6)] * 6,
            options={"ftol": 1e-14, "gtol": 1e-8},
        )
        mode = self.coefficients + _PRIOR_SD * best.x.reshape(2, 3)
        guessing = -weight * np.log(frequencies[codes]).sum()
        return replace(self, coefficients=mode), guessing - best.fun

    def hedged(self, log_odds: float) -> Self:
        """These factors times the probability, given as log odds, that scores hold any signal."""
        coefficients = self.coefficients.copy()
        coefficients[0, 0] += log_expit(log_odds)
        return replace(self, coefficients=coefficients)

    def logits(self, scores: NDArray, size: float) -> NDArray:
        """Calibrated log likelihood ratios (n_trials, n_classes), from `LinearRules.scores`."""
        return np.tensordot(np.exp(np.cumsum(self.coefficients @ self._inputs(size))), scores, 1)

    def slope(self) -> float:
        """The factor on a score's linear term, after the longest calibration."""
        return np.exp(self.coefficients[0] @ self._inputs(self.sizes[1]))

    def _inputs(self, size: float) -> list[float]:
        least, most = self.sizes
        return [1, log(min(max(size, least), most)) - log(least * most) / 2, float(not size)]


@stored("discriminant/temperatures")
class Temperatures(NamedTuple):
    """The temperatures for someone new, and for a member whose labels the cohort learned from."""

    newcomer: Temperature
    member: Temperature
    own_factor: float = 1.0  # on both, from one person's own held-out trials
    own_trials: float = 20  # of each class, which a calibration needs for that

    @classmethod
    def fit(
        cls,
        newcomers: Sequence[HeldOutScores],
        members: Sequence[HeldOutScores],
        frequencies: NDArray,
        n_spare: int,
    ) -> Self:
        """Fit both. `n_spare` counts the labelled trials beyond one a class and session."""
        expected = Temperature.expected(newcomers or members, n_spare)
        newcomer, new_odds = expected.revised(newcomers, frequencies, _fresh_share(newcomers))
        member, own_odds = (newcomer if members else expected).revised(members, frequencies)
        newcomer, member = newcomer.hedged(new_odds), member.hedged(own_odds)
        if not newcomers:
            return cls(member, member)
        # A member's held-out trials lie among their other ones, which can only flatter.
        return cls(newcomer, min(newcomer, member, key=Temperature.slope))

    def logits(self, scores: NDArray, size: float, subject: SufficientStatistics) -> NDArray:
        """As `Temperature.logits`, with the temperature that suits this subject."""
        return self.own_factor * self._for(subject).logits(scores, size)

    def personalised(
        self, logits: NDArray, codes: NDArray, frequencies: NDArray, subject: SufficientStatistics
    ) -> Self:
        """Revise the slope by one person's held-out logits (n_trials, n_classes), without a factor.

        A cohort that shows little would otherwise keep a person who shows much from ever being
        sure. With even odds, the person has the cohort's slope, or one from the prior that the
        cohort's came from. The factor is the posterior mean.
        """
        steps = np.linspace(-3, 3, 25)
        slopes = np.exp(_PRIOR_MEAN[0, 0] + _PRIOR_SD[0, 0] * steps)
        factors = np.r_[1, slopes / self._for(subject).slope()]
        logs = log_softmax(factors[:, None, None] * logits + np.log(frequencies), axis=2)
        fits = logs[:, np.arange(len(codes)), codes].sum(axis=1)
        weights = softmax(np.r_[0, log_softmax(-(steps**2) / 2)] + fits)
        # Held-out trials from the calibration's own minutes flatter, so they never make the
        # slope bolder than both the cohort's and the prior's middle.
        return self._replace(
            own_factor=float(min(weights @ factors, max(1, factors[1 + len(steps) // 2])))
        )

    def _for(self, subject: SufficientStatistics) -> Temperature:
        return self.member if subject.taught_the_cohort else self.newcomer


def _fresh_share(held_out: Sequence[HeldOutScores]) -> float:
    """A newcomer's trials are tested at every size, and must not outweigh the prior for that."""
    most = {r.subject: len(r.codes) for r in sorted(held_out, key=lambda r: len(r.codes))}
    return min(1, 2 * sum(most.values()) / (sum(len(r.codes) for r in held_out) or 1))
