"""One subject's trials, their robust weights, and the sufficient statistics of their means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.linalg import median
from bcimtl.storage import stored

OUTLIER_SDS = 3.0
"""A trial keeps its full weight within this many SDs of the size of Gaussian noise."""


@stored("discriminant/sample")
class Sample(NamedTuple):
    """One subject's trials, in the order of recording."""

    X: NDArray  # (n_trials, n_views, n_columns)
    codes: NDArray[np.intp]  # the class, or -1 without a label
    sessions: NDArray[np.intp]  # counted from 0, in the order of recording

    def take(self, rows: NDArray | slice) -> "Sample":
        """These trials."""
        return Sample(self.X[rows], self.codes[rows], self.sessions[rows])

    def by_session(self) -> list[tuple[int, NDArray[np.bool_]]]:
        """Each session that has trials, and which they are."""
        return [(each, self.sessions == each) for each in sorted(set(self.sessions.tolist()))]


@stored("discriminant/cells")
@dataclass(frozen=True)
class Cells:
    """Weighted counts n_jc and sums t_jc of the trials in session j and class c.

    Unlabelled trials form a last class of their own.
    """

    counts: NDArray  # (n_sessions, n_classes + 1)
    sums: NDArray  # (n_sessions, n_classes + 1, n_features)

    @classmethod
    def of(cls, sample: Sample, weights: NDArray, n_classes: int) -> Self:
        """Add up the trials."""
        shape = (sample.sessions.max(initial=-1) + 1, n_classes + 1)
        members = np.zeros((*shape, len(weights)))
        members[sample.sessions, sample.codes, np.arange(len(weights))] = weights
        return cls(members.sum(axis=-1), members.astype(sample.X.dtype) @ flat(sample.X))

    def __add__(self, later: "Cells") -> "Cells":
        """Add later trials, which may open further sessions."""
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
        """The weighted residuals around the cells' means, and their degrees of freedom."""
        rows = (sample.codes >= 0) == labelled
        X, codes, sessions = sample.take(rows)
        means = self.sums / np.maximum(self.counts, 1e-300)[..., None]
        X -= means.astype(X.dtype)[sessions, codes].reshape(X.shape)
        X *= np.sqrt(weights[rows], dtype=X.dtype)[:, None, None]
        return X, len(X) - len(set(zip(sessions.tolist(), codes.tolist(), strict=True)))

    def means(self, frequencies: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Each session's count, mean and class shares; unlabelled trials have the usual shares."""
        totals = self.counts.sum(axis=1, keepdims=True)
        shares = self.counts[:, :-1] + self.counts[:, -1:] * frequencies
        divisors = np.maximum(totals, 1e-300)
        return totals[:, 0], self.sums.sum(axis=1) / divisors, shares / divisors

    def contrasts(self) -> "Contrasts":
        """Estimate the differences between classes by least squares, within sessions.

        Once the sessions' centres are eliminated, the normal equations of the effects D are

            (diag(Σ_j n_j) − Σ_j n_j n_jᵀ / N_j) D = Σ_j (t_j − n_j T_jᵀ / N_j),

        where N_j and T_j are a session's totals. The eigenvectors of the matrix on the left are
        contrasts whose estimates are independent, and its eigenvalues are their sample sizes.
        """
        counts, sums = self.counts[:, :-1], self.sums[:, :-1]
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
        sizes, axes = np.linalg.eigh(np.diag(counts.sum(axis=0)) - counts.T @ shares)
        seen = sizes > 1e-9 * max(1, counts.sum())
        centred = sums.sum(axis=0) - shares.T @ sums.sum(axis=1)
        return Contrasts(axes[:, seen], sizes[seen], axes[:, seen].T @ centred / sizes[seen, None])


class Contrasts(NamedTuple):
    """Independent estimates v_k ~ N(a_kᵀ D, Σ / n_k) of a subject's class effects D."""

    axes: NDArray  # a: (n_classes, n_contrasts), orthonormal, each summing to zero
    sizes: NDArray  # n: (n_contrasts,)
    values: NDArray  # v: (n_contrasts, n_features)

    @classmethod
    def stack(cls, subjects: Sequence["Contrasts"]) -> Self:
        """Several subjects' along a first axis. A contrast that someone lacks has size zero."""
        shape = len(subjects), max(len(each.sizes) for each in subjects)
        axes = np.zeros((shape[0], len(subjects[0].axes), shape[1]))
        sizes, values = np.zeros(shape), np.zeros((*shape, subjects[0].values.shape[1]))
        for i, each in enumerate(subjects):
            n = len(each.sizes)
            axes[i, :, :n], sizes[i, :n], values[i, :n] = each
        return cls(axes, sizes, values)

    def n_trials(self, frequencies: NDArray) -> float:
        """How many labelled trials, with these class shares, would be as informative."""
        return max(1.0, self.sizes.sum() / (1 - frequencies @ frequencies))


class Summary(NamedTuple):
    """A subject's robustly weighted trials, as class means and what those leave."""

    cells: Cells
    residuals: NDArray  # (n_labelled_trials, n_features)
    freedom: int
    typical: float  # the mean square of a usual trial around its class
    weights: NDArray  # (n_trials,)

    @classmethod
    def of(
        cls,
        sample: Sample,
        n_classes: int,
        centre: NDArray | None = None,
        usual: float | None = None,
        n_sds: float = OUTLIER_SDS,
    ) -> Self:
        """Weigh each trial by its distance from its cell's median, and add the trials up.

        Where trials are too few to outvote an artefact, the cohort's `centre` and its `usual` mean
        square each count as two more. Without a cohort, the centre is the subject's own.
        """
        squares = _mean_squares(sample, centre)
        typical = (
            float(median(squares if usual is None else np.append(squares, [usual] * 2))) or 1.0
        )
        weights = outlier_weights(squares, typical, flat(sample.X).shape[1], n_sds)
        cells = Cells.of(sample, weights, n_classes)
        residuals, freedom = cells.residuals(sample, weights)
        return cls(cells, flat(residuals), freedom, typical, weights)


def flat(X: NDArray) -> NDArray:
    """Reshape (..., n_views, n_columns) to (..., n_features)."""
    return X.reshape(*X.shape[:-2], X.shape[-2] * X.shape[-1])


def _mean_squares(sample: Sample, centre: NDArray | None) -> NDArray:
    """Each trial's distance from its cell's median, or in a small cell from its session's."""
    X, squares = flat(sample.X), np.empty(len(sample.X))
    for _, inside in sample.by_session():
        middle = None
        for code in set(sample.codes[inside].tolist()):
            rows = inside & (sample.codes == code)
            if len(own := X[rows]) > 4:
                own -= median(own)
            else:
                if middle is None:
                    votes = X[inside]
                    if len(votes) < 3:
                        votes = np.vstack([votes, *[median(X) if centre is None else centre] * 2])
                    middle = median(votes)
                own -= middle
            squares[rows] = np.vecdot(own, own)
    return squares / X.shape[1]


def outlier_weights(squares: NDArray, typical: float, n_features: int, n_sds: float) -> NDArray:
    """Give weight 1 up to a limit, and limit / square beyond it, as a Student-t likelihood does.

    The mean square of n Gaussian features has a relative SD of √(2 / n).
    """
    limit = typical * (1 + n_sds * np.sqrt(2 / n_features))
    return limit / np.maximum(squares, limit)
