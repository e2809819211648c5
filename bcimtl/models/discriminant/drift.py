"""How a session's centre drifts, and the Kalman filters that follow it.

The centre is a random walk. For the cohort's noise Σ and its covariance B between sessions,

    m_t = m_(t−1) + N(0, q (B + Σ))

so that 1 / q trials move it about as far as sessions lie apart. Along axes on which Σ and B are
both diagonal, the filter is a scalar one for each axis.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bcimtl.storage import stored

USUAL_DRIFT = 1e-3
"""The rate q that is assumed where no session can show it."""

_RATES = (1e-4, 1e-2)  # the range that a cohort may teach
_N_BLOCKS = 4
_PRIOR_TRIALS = 50  # what the usual rate is worth


def drift_rate(sessions: Iterable[NDArray], covariance: NDArray) -> float:
    """Estimate q from each session's residuals (n_trials, n_coordinates), and B + Σ.

    Each session is cut into four blocks of L trials. The squared distance between the first and
    last blocks' means exceeds that between neighbours by 2 q L for each whitened coordinate. The
    noise cancels, even if neighbouring trials share it.
    """
    precision = np.linalg.inv(covariance)
    excess, n_trials = USUAL_DRIFT * _PRIOR_TRIALS, _PRIOR_TRIALS
    for residuals in sessions:
        if length := len(residuals) // _N_BLOCKS:
            means = residuals[: _N_BLOCKS * length].reshape(_N_BLOCKS, length, -1).mean(axis=1)
            steps = np.vstack([np.diff(means, axis=0), means[-1] - means[0]])
            *near, far = np.mean(steps @ precision * steps, axis=1)
            excess, n_trials = excess + far - np.mean(near), n_trials + 2 * length
    return float(np.clip(excess / n_trials, *_RATES))


@stored("discriminant/centre-filters")
@dataclass(frozen=True)
class CentreFilters:
    """A Kalman filter for each of several rates, averaged by how well each predicted lately."""

    steps: NDArray  # (n_rates, n_axes) the variance that a trial adds
    means: NDArray  # (n_rates, n_axes)
    variances: NDArray  # (n_rates, n_axes)
    log_prior: NDArray  # (n_rates,)
    evidence: NDArray  # (n_rates,) recent log likelihoods
    memory: float = 0.9  # the share of the evidence that outlasts an update
    independent_share: float = 0.25  # of the axes

    @classmethod
    def start(
        cls, mean: NDArray, variance: NDArray, doubt: NDArray, between: NDArray, rate: float
    ) -> Self:
        """Filters for no drift, the cohort's rate, and two faster ones.

        `between` is B along the axes. All but the first filter add `doubt` to the `variance`.
        """
        fastest = 3 * _RATES[1]
        rates = np.array([0, rate, np.sqrt(rate * fastest), fastest])[:, None]
        return cls(
            rates * (between + 1),
            np.tile(mean, (len(rates), 1)),
            variance + (rates > 0) * doubt,
            np.log([0.3, 0.6, 0.09, 0.01]),
            np.zeros(len(rates)),
        )

    @property
    def weights(self) -> NDArray:
        """The probability of each rate."""
        return softmax(self.log_prior + self.evidence)

    @property
    def mean(self) -> NDArray:
        """The expected centre, (n_axes,)."""
        return self.weights @ self.means

    @property
    def variance(self) -> NDArray:
        """The centre's variance, (n_axes,)."""
        return self.weights @ self.variances

    def gains(self, noise: NDArray) -> NDArray:
        """Each filter's Kalman gain (n_rates, n_axes), for an observation with this variance."""
        return self.variances / (self.variances + noise)

    def widened(self, observed: NDArray, noise: NDArray) -> Self:
        """The filters with as much variance as a first observation shows them to need.

        Someone who is unlike what was expected is then not held back by it.
        """
        factors = self._surprises(observed, noise).clip(min=1)
        return replace(self, variances=factors[:, None] * self.variances)

    def moved(self, shift: NDArray) -> Self:
        """The filters with `shift` (n_axes,) added to every mean."""
        return replace(self, means=self.means + shift)

    def updated(self, observed: NDArray, noise: NDArray, n_trials: float) -> Self:
        """Observe the mean of some trials less their class effects; `noise` is its variance."""
        # The level of the noise is left free, since it differs from trial to trial.
        totals = self.variances + noise
        fit = -np.log(self._surprises(observed, noise)) - np.log(totals).mean(axis=1)
        evidence = self.memory * self.evidence + self.independent_share * len(noise) * fit / 2
        gains = self.gains(noise)
        return replace(
            self,
            means=self.means + gains * (observed - self.means),
            variances=(1 - gains) * self.variances + n_trials * self.steps,
            evidence=evidence - evidence.max(),
        )

    def _surprises(self, observed: NDArray, noise: NDArray) -> NDArray:
        """Each filter's mean squared innovation, in units of its expectation."""
        return np.mean((observed - self.means) ** 2 / (self.variances + noise), axis=1) + 1e-12
