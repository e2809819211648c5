"""Telling a run of one class from a shift of the centre, when the trials have no labels.

Both move the trials along the class effects D. So several accounts of a session are weighed. In
each, a trial of class c is z = m + g D_c + e, and the classes form a Markov chain,

    P(c | the class before was a) = κ [c = a] + (1 − κ) f_c

for the class frequencies f. Shuffled classes have κ = 0, and blocks have κ near 1. The gain g is 0
for someone without an effect. Each account has a Kalman filter of m for each class that the latest
trial may have had, and those that reach the same class are merged. This is the generalised
pseudo-Bayesian filter of order 2 (Bar-Shalom, Li and Kirubarajan 2001). All filters have the same
variance, so only their offsets from the mean centre are kept.

The chain serves learning alone. A trial is decoded from the class frequencies, and against a centre
that leaves out what its own run has added along D. A run therefore neither hides itself in the
centre, nor vouches for its own next trial.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.special import softmax

from bcimtl.storage import stored

# Each account's gain, whether its classes come in blocks, and its prior probability.
_ACCOUNTS = (0, 0, 0.2), (0.5, 0, 0.28), (1, 0, 0.28), (0.5, 1, 0.12), (1, 1, 0.12)


class Innovation(NamedTuple):
    """A trial and what was expected of it, along the drift's axes."""

    value: NDArray  # (n_axes,) the trial less the mean centre
    effects: NDArray  # D: (n_classes, n_axes)
    root: NDArray  # the lower Cholesky factor of the covariance of the noise and the centre
    weight: float  # below 1 for a faulty trial or an outlier


@stored("discriminant/label-runs")
@dataclass(frozen=True)
class LabelRuns:
    """The accounts of a session, each with a filter for every class of the latest trial."""

    gains: NDArray  # g: (n_accounts,)
    in_blocks: NDArray  # (n_accounts,) 1 or 0
    prior: NDArray  # (n_accounts,)
    evidence: NDArray  # (n_accounts,) recent log likelihoods
    latest: NDArray  # (n_accounts, n_classes) the probability of each filter within its account
    offsets: NDArray  # (n_accounts, n_classes, n_axes) of the filters' centres from the mean one
    absorbed: NDArray  # (n_accounts, n_classes, n_classes) the mix of D that the run added to each
    run_length: float = 25  # the mean number of trials in a block
    noise_scale: float = 1.15  # Shrinkage understates the noise along a discriminant.
    memory: float = 100  # trials
    most_log_odds: float = 2.5  # that a calibration gives, since the design may change after it
    sharpness: float = 4  # Classes that are about equally frequent all count as the commonest.

    @classmethod
    def start(cls, frequencies: NDArray, n_axes: int) -> Self:
        """The accounts before any trial, when all their filters agree."""
        gains, in_blocks, prior = np.array(_ACCOUNTS).T.copy()
        latest = np.tile(frequencies, (len(gains), 1))
        offsets, absorbed = (np.zeros((*latest.shape, n)) for n in (n_axes, len(frequencies)))
        return cls(gains, in_blocks, prior, np.zeros(len(gains)), latest, offsets, absorbed)

    def for_newcomer(self, frequencies: NDArray, effects: NDArray) -> Self:
        """The accounts of someone whose centre is known only from the cohort.

        Where one class is the commonest, as in an oddball task, it is the one without a response.
        So someone without an effect is expected there, and not at the mean of the classes.
        """
        commonest = softmax(self.sharpness * np.log(frequencies))
        offset = np.multiply.outer(self.gains == 0, (commonest - frequencies) @ effects)
        return replace(self, offsets=self.offsets + offset[:, None])

    def after_calibration(self, codes: NDArray, frequencies: NDArray) -> Self:
        """Weigh blocks against shuffling by the order of earlier labels; -1 is unknown."""
        pairs = (codes[:-1] >= 0) & (codes[1:] >= 0)
        ratios = self._transitions(frequencies) / frequencies
        evidence = np.log(ratios[:, codes[:-1][pairs], codes[1:][pairs]]).sum(axis=1)
        return replace(self, evidence=evidence.clip(-self.most_log_odds, self.most_log_odds))

    @property
    def weights(self) -> NDArray:
        """The probability of each filter, (n_accounts, n_classes)."""
        return softmax(np.log(self.prior) + self.evidence)[:, None] * self.latest

    @property
    def held_back(self) -> NDArray:
        """The mix (n_classes,) of the effects that the current run has added to the mean centre."""
        return np.tensordot(self.in_blocks[:, None] * self.weights, self.absorbed, 2)

    def next_classes(self, frequencies: NDArray) -> NDArray:
        """The probability (n_classes,) of each class for the next trial, before it is seen."""
        return np.tensordot(self.weights, self._transitions(frequencies), 2)

    def updated(
        self, trial: Innovation, kalman_gains: NDArray, frequencies: NDArray, code: int | None
    ) -> tuple[Self, NDArray, NDArray]:
        """Learn from a trial, whose class is `code` if that is known.

        Also returns what the trial reveals, both (n_axes,): the error of the mean centre before
        it, and its own class effect.
        """
        average = frequencies @ trial.effects
        value, effects = trial.value - average, trial.effects - average
        rows = np.vstack([value, effects, *self.offsets])
        white = solve_triangular(trial.root, rows.T, lower=True, check_finite=False).T
        fits = trial.weight / self.noise_scale**2 * self._log_likelihoods(white)
        paths = np.log(self.latest[..., None] * self._transitions(frequencies) + 1e-300) + fits
        parents, reached = softmax(paths, axis=1), np.logaddexp.reduce(paths, axis=1)
        if code is not None:
            reached = np.where(np.arange(len(effects)) == code, reached, -np.inf)
        evidence = np.exp(-1 / self.memory) * self.evidence + np.logaddexp.reduce(reached, axis=1)
        after = replace(self, latest=softmax(reached, axis=1), evidence=evidence - evidence.max())

        # Labelled trials teach the effects their true size, so they need no gain.
        gains = self.gains if code is None else np.ones_like(self.gains)
        offsets, own = parents.mT @ self.offsets, gains[:, None, None] * effects
        steps, absorbed = kalman_gains * (value - offsets - own), np.zeros_like(self.absorbed)
        if code is None:
            absorbed = np.diagonal(parents, axis1=1, axis2=2)[..., None] * self.absorbed
            absorbed += steps @ _unmixing(white[1 : len(effects) + 1], trial.root)
        moved, weights = offsets + steps, after.weights
        after = replace(after, offsets=moved - np.tensordot(weights, moved, 2), absorbed=absorbed)
        return after, np.tensordot(weights, offsets, 2), average + np.tensordot(weights, own, 2)

    def _transitions(self, frequencies: NDArray) -> NDArray:
        """The probability of each class after each, (n_accounts, n_classes, n_classes)."""
        shuffled_changes = 1 - frequencies @ frequencies
        stickiness = 1 - 1 / max(1, self.run_length * shuffled_changes)
        kappa = stickiness * self.in_blocks[:, None, None]
        return kappa * np.eye(len(frequencies)) + (1 - kappa) * frequencies

    def _log_likelihoods(self, white: NDArray) -> NDArray:
        """For each account, class before and class now, from the whitened rows of `updated`.

        A trial x with the mean a = offset + g D_c has aᵀx − aᵀa / 2, up to a constant.
        """
        x, (effects, offsets) = white[0], np.split(white[1:], [self.latest.shape[1]])
        offsets, gains = offsets.reshape(self.offsets.shape), self.gains[:, None, None]
        of_offsets = np.sum(offsets * (x - offsets / 2), axis=2, keepdims=True)
        of_effects = (x - offsets) @ effects.T - gains * np.sum(effects**2, axis=1) / 2
        return of_offsets + gains * of_effects


def _unmixing(white_effects: NDArray, root: NDArray) -> NDArray:
    """The map (n_axes, n_classes) from a shift to the mix of effects that scores alike."""
    inverse = np.linalg.pinv(white_effects, rtol=1e-3)
    return solve_triangular(root, inverse, lower=True, trans="T", check_finite=False)
