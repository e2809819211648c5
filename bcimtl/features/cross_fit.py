"""Cross-fitting of features that read labels: which trials to hold out, and what they show."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_ndtr

N_BLOCKS = 5
_EFFECT_SD = 3  # τ: how many standard errors a real effect is expected to reach
_SETTLED = 1 - 1e-6


def held_out_blocks(labels: NDArray, trials: NDArray | None = None) -> list[NDArray[np.bool_]]:
    """Masks (n_rows,) of consecutive trials of each class; none if a class has only one trial.

    `trials` (n_rows,) numbers each row's trial, in rising order, so that its windows stay together.
    """
    from sklearn.model_selection import StratifiedKFold  # It is slow to import.

    numbers = np.arange(len(labels)) if trials is None else trials
    _, firsts, owners = np.unique(numbers, return_index=True, return_inverse=True)
    n_blocks = min(N_BLOCKS, np.unique(labels[firsts], return_counts=True)[1].min())
    if n_blocks < 2:
        return []
    return [
        np.isin(owners, held) for _, held in StratifiedKFold(n_blocks).split(firsts, labels[firsts])
    ]


class HeldOutAgreement(NamedTuple):
    """How far held-out classes differ in the way in which their filters' own trials do.

    A pattern that two blocks share by chance counts twice, once when each is held out. So without
    an effect, the total has twice the variance that independent blocks would give it.
    """

    total: float = 0.0
    variance: float = 0.0  # of the total, if labels were shuffled within independent blocks

    def plus(self, features: NDArray, codes: NDArray, held: NDArray[np.bool_]) -> Self:
        """Add a block, given a session's features through filters that were learned without it."""
        members = codes[:, None] == np.unique(codes)
        means = members[~held].T @ features[~held] / members[~held].sum(axis=0)[:, None]
        means -= means.mean(axis=0)
        scores = features[held] @ means.T / (np.linalg.norm(means) or 1)
        scores, labels = (x - x.mean(axis=0) for x in (scores, members[held].astype(float)))
        variance = np.sum((scores.T @ scores) * (labels.T @ labels)) / (held.sum() - 1)
        return type(self)(self.total + np.sum(scores * labels), self.variance + variance)

    @property
    def probability(self) -> float:
        """The probability of a real effect, from even odds; 1 if no trial could be held out.

        The standardised total z is N(0, 1) without an effect. With one, its mean is half-normal
        with scale τ, which gives the Bayes factor 2 Φ(u) exp(u² / 2) / √(1 + τ²), where
        u = z τ / √(1 + τ²).
        """
        if not self.variance:
            return 1.0
        spread = np.hypot(1, _EFFECT_SD)
        u = self.total / np.sqrt(2 * self.variance) * _EFFECT_SD / spread
        return float(expit(np.log(2 / spread) + log_ndtr(u) + u**2 / 2))

    @property
    def is_settled(self) -> bool:
        """Whether an effect is so sure that further sessions need not be tried."""
        return self.variance > 0 and self.probability > _SETTLED
