"""One subject's trials, and the sums that stand in for them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class Sample(NamedTuple):
    """Trials in the order of recording."""

    X: NDArray  # (n_trials, n_views, n_columns)
    codes: NDArray[np.intp]  # the class, or -1 without a label
    sessions: NDArray[np.intp]  # counted from 0, in the order of recording

    def take(self, rows: NDArray | slice) -> "Sample":
        """These trials."""
        return Sample(self.X[rows], self.codes[rows], self.sessions[rows])


@dataclass(frozen=True)
class Cells:
    """Weighted counts and sums by session and class. The last class is the unlabelled."""

    counts: NDArray  # (n_sessions, n_classes + 1)
    sums: NDArray  # (n_sessions, n_classes + 1, n_features)

    @classmethod
    def of(cls, sample: Sample, weights: NDArray, n_classes: int) -> Self:
        """Add up the trials."""
        shape = (sample.sessions.max(initial=-1) + 1, n_classes + 1)
        members = np.zeros((*shape, len(weights)))
        members[sample.sessions, sample.codes, np.arange(len(weights))] = weights
        return cls(members.sum(axis=-1), members @ flat(sample.X))

    def __add__(self, later: "Cells") -> "Cells":
        """With more trials, which may open further sessions."""
        n_sessions = max(len(self.counts), len(later.counts))
        counts = np.zeros((n_sessions, *self.counts.shape[1:]))
        sums = np.zeros((n_sessions, *self.sums.shape[1:]))
        for each in self, later:
            counts[: len(each.counts)] += each.counts
            sums[: len(each.sums)] += each.sums
        return Cells(counts, sums)

    def residuals(
        self, sample: Sample, weights: NDArray, labelled: bool = True
    ) -> tuple[NDArray, int]:
        """Those trials around their cells' means, weighted, and the degrees of freedom left."""
        rows = (sample.codes >= 0) == labelled
        X, codes, sessions = sample.take(rows)
        means = self.sums[sessions, codes] / self.counts[sessions, codes, None]
        freedom = len(X) - len(set(zip(sessions, codes, strict=True)))
        return np.sqrt(weights[rows])[:, None, None] * (X - means.reshape(X.shape)), freedom

    def means(self, frequencies: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Each session's count, mean and class shares; unlabelled trials have the usual shares."""
        totals = self.counts.sum(axis=1, keepdims=True)
        shares = self.counts[:, :-1] + self.counts[:, -1:] * frequencies
        divisors = totals.clip(min=1e-300)
        return totals[:, 0], self.sums.sum(axis=1) / divisors, shares / divisors

    def contrasts(self) -> "Contrasts":
        """What the trials say of the differences between classes, whatever a session's centre."""
        counts, sums = self.counts[:, :-1], self.sums[:, :-1]
        shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1e-300)
        sizes, axes = np.linalg.eigh(np.diag(counts.sum(axis=0)) - counts.T @ shares)
        seen = sizes > 1e-9 * max(1, counts.sum())
        centred = sums.sum(axis=0) - shares.T @ sums.sum(axis=1)
        return Contrasts(axes[:, seen], sizes[seen], axes[:, seen].T @ centred / sizes[seen, None])


class Contrasts(NamedTuple):
    """Independent measurements of a subject's class effects."""

    axes: NDArray  # (n_classes, n_contrasts), orthonormal, each summing to zero
    sizes: NDArray  # (n_contrasts,); the noise is one trial's, over the size
    values: NDArray  # (n_contrasts, n_features)


def flat(X: NDArray) -> NDArray:
    """(..., n_views, n_columns) as (..., n_features)."""
    return X.reshape(*X.shape[:-2], X.shape[-2] * X.shape[-1])


def weigh(sample: Sample, centre: NDArray, usual: float | None) -> tuple[NDArray, float]:
    """Each trial's weight, below 1 if it lies far from its like, and the usual mean square.

    Where trials are too few to outvote an artefact, the cohort's `centre` and `usual` help.
    """
    X, squares = flat(sample.X), np.empty(len(sample.X))
    for session in np.unique(sample.sessions):
        inside = sample.sessions == session
        middle = np.median(X[inside] if inside.sum() > 2 else [*X[inside], centre, centre], axis=0)
        for code in np.unique(sample.codes[inside]):
            rows = inside & (sample.codes == code)
            own = np.median(X[rows], axis=0) if rows.sum() > 4 else middle
            squares[rows] = np.mean((X[rows] - own) ** 2, axis=1)
    typical = float(np.median(squares if usual is None else [*squares, usual, usual])) or 1.0
    return outlier_weights(squares, typical, X.shape[1]), typical


def outlier_weights(squares: NDArray, typical: float, n_features: int) -> NDArray:
    """1 within three SDs of Gaussian noise, and then falling as under a Student-t."""
    limit = typical * (1 + 3 * np.sqrt(2 / n_features))
    return limit / np.maximum(squares, limit)
