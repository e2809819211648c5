"""Forecasting a person's balanced accuracy from held-out trials: a cohort's, and their own.

Accuracy is Φ(z). After n labelled trials, a person's z lies above that of chance by

    d(n) = a g(n) / g(N)        g(n) = s + (1 − s) n / (n + h)

Here a is their ability at the cohort's longest calibration N, s the share of their final ability
that needs no calibration, and h the number of trials that gains half of the rest. Any one run
departs from d(n) by a normal error. The three unknowns lie on a grid. Each has a family of
distributions over people, and the cohort's held-out trials weigh the members of these families.
"""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainc, log_ndtr, logsumexp, ndtr, ndtri, softmax

from bcimtl.storage import stored

_ABILITIES = np.linspace(0, 1, 41) ** 1.5  # as shares of the distance from chance to `_TOP`
_STARTS = np.linspace(0.05, 1, 6)
_HALVES = 3.0 ** np.arange(-3, 2)  # as multiples of N
_TOP = 4.0  # No test tells a higher z from this one.
_DRIFT = 0.05, 0.05  # the SD between a person's runs: a constant, and a share of d
_UNLIKE = 0.05  # the share of people who are unlike any cohort
_SILENT = 0.2  # the share of those who have no response at all


class Measurement(NamedTuple):
    """A balanced accuracy on held-out trials."""

    size: float  # the labelled trials of the calibration
    z: float
    n_trials: float  # as many trials of equal weight would be as precise
    counted: float = np.nan  # the plain share that was right, whose noise is binomial

    @classmethod
    def of(cls, scores: NDArray, codes: NDArray, size: float) -> Self:
        """From log likelihood ratios (n_trials, n_classes), and each trial's true class.

        A trial is right if its margin m over the best other class is positive. Counting Φ(m / bσ)
        instead, for margins of SD σ, also uses how near each trial came. For normal margins that
        divides z by √(1 + b²), which is undone. The bandwidth b shrinks as trials are added.
        """
        is_true = codes[:, None] == np.arange(scores.shape[1])
        margins = scores[is_true] - np.where(is_true, -np.inf, scores).max(axis=1)
        weights = 1 / is_true.sum(axis=0)[codes]
        weights /= weights.sum()
        n_trials = 1 / (weights @ weights)
        if len(codes) < 2 or not np.ptp(margins):  # Such scores tell nothing.
            return cls(size, 0.0, 0.0)
        spread, width = np.sqrt(np.cov(margins, aweights=weights)), 2 * n_trials ** (-1 / 3)
        z = ndtri(min(1, weights @ ndtr(margins / (width * spread)))) * np.hypot(1, width)
        counted = min(1, weights @ np.heaviside(margins, 0.5))
        return cls(size, float(np.clip(z, -_TOP, _TOP)), float(n_trials), float(counted))

    def lengthened(self, ratio: float, n_classes: int) -> Self:
        """What trials that are `ratio` times as long would give, if their noise is independent."""
        chance = ndtri(1 / n_classes)
        z, counted = chance + (np.array([self.z, ndtri(self.counted)]) - chance) * np.sqrt(ratio)
        return self._replace(z=min(_TOP, z), counted=ndtr(counted))


@stored("forecast/forecast", optional="held_out")
@dataclass(frozen=True, eq=False)
class Forecast:
    """Probabilities over the grid (a, s, h): for the model's own person, and for each member.

    The own person of a cohort's model is someone new.
    """

    n_classes: int
    longest: float  # N
    weights: NDArray
    members: tuple[NDArray, ...] = ()
    held_out: NDArray | None = None  # each member's `Measurement` at their largest size, or NaN

    @classmethod
    def vague(cls, n_classes: int, longest: float) -> Self:
        """What can be said before anyone's trials."""
        return cls.fit({}, 0, n_classes, longest)

    @classmethod
    def fit(
        cls,
        measured: Mapping[int, Sequence[Measurement]],
        n_subjects: int,
        n_classes: int,
        longest: float | None = None,
    ) -> Self:
        """Learn from the measurements of some of the subjects, who count from 0."""
        sizes = [each.size for own in measured.values() for each in own]
        blank = cls(n_classes, max(n_classes, longest or max(sizes, default=0)), np.empty(0))
        families = _families()
        likelihoods = {index: blank._likelihood(own) for index, own in measured.items() if own}
        usual = _mixed(np.ones([len(each) for each in families]), families)
        usual = (1 - _SILENT) * usual + _SILENT * (_ABILITIES == 0)[:, None, None] * usual.sum(0)
        evidence = {
            index: np.log(
                (1 - _UNLIKE) * np.einsum("ash,ia,js,kh->ijk", own, *families, optimize=True)
                + _UNLIKE * np.sum(own * usual)
            )
            for index, own in likelihoods.items()
        }
        total = sum(evidence.values(), np.zeros([len(each) for each in families]))

        def expected(index: int) -> NDArray:
            """A member's prior leaves them out, or their trials would count twice."""
            others = softmax(total - evidence.get(index, 0))
            weights = (1 - _UNLIKE) * _mixed(others, families) + _UNLIKE * usual
            weights = weights * likelihoods.get(index, 1)
            return (weights / weights.sum()).astype(np.float32)

        members = tuple(map(expected, range(n_subjects)))
        held_out = np.full((n_subjects, len(Measurement._fields)), np.nan)
        for index in likelihoods:
            held_out[index] = max(measured[index])  # Measurements sort by their size.
        return replace(blank, weights=expected(-1), members=members, held_out=held_out)

    def of(self, member: int | None) -> Self:
        """The forecast for one member or for the own person, with nothing of anyone else."""
        weights = self.weights if member is None else self.members[member]
        return replace(self, weights=weights, members=(), held_out=None)

    def after(self, measured: Sequence[Measurement]) -> Self:
        """Learn from the own person's held-out trials."""
        weights = self.weights * self._likelihood(measured)
        return replace(self, weights=weights / weights.sum())

    def accuracy(self, size: float, level: float = 0.9) -> tuple[float, float, float]:
        """The mean, and the ends of the central interval, for a long run after `size` trials."""
        means, sds = (each.ravel() for each in self._z(size))
        weights, grid = self.weights.ravel(), np.linspace(-1.5 * _TOP, 1.5 * _TOP, 601)

        def cumulative(z: NDArray) -> NDArray:
            return ndtr((z[..., None] - means) / sds) @ weights

        def quantile(share: float) -> float:
            after = bisect(grid, share, 1, len(grid) - 1, key=lambda z: float(cumulative(z)))
            around = grid[after - 1 : after + 1]
            return np.interp(share, cumulative(around), around)

        low, high = ndtr([quantile((1 - level) / 2), quantile((1 + level) / 2)])
        return float(np.clip(weights @ ndtr(means / np.hypot(1, sds)), low, high)), low, high

    def _z(self, size: float) -> tuple[NDArray, NDArray]:
        """The mean and SD of a run's z at each point of the grid."""
        starts, halves = _STARTS[:, None], _HALVES * self.longest
        now, then = (starts + (1 - starts) * n / (n + halves) for n in (size, self.longest))
        chance = ndtri(1 / self.n_classes)
        above = (_TOP - chance) * _ABILITIES[:, None, None] * now / then
        return chance + above, np.hypot(_DRIFT[0], _DRIFT[1] * above)

    def _likelihood(self, measured: Sequence[Measurement]) -> NDArray:
        """The likelihood of one person's measurements on the grid, up to a factor.

        A measured z has Student's t distribution, since the margins' SD is estimated too. The
        same trials may be tested at several sizes, so together they count at most twice.
        """
        logs = np.zeros((len(_ABILITIES), len(_STARTS), len(_HALVES)))
        counts = [each.n_trials for each in measured]
        for size, z, n_trials, _ in measured:
            if n_trials > 1.5:
                means, sds = self._z(size)
                variances, freedom = sds**2 + (1.2 + 0.7 * means**2) / n_trials, n_trials
                if z >= _TOP:
                    own = log_ndtr((means - _TOP) / np.sqrt(variances))
                else:
                    squares = (z - means) ** 2 / variances
                    own = -(np.log(variances) + (freedom + 1) * np.log1p(squares / freedom)) / 2
                logs += own * min(1, 2 * max(counts) / sum(counts))
        return np.exp(logs - logsumexp(logs))


def _families() -> tuple[NDArray, NDArray, NDArray]:
    """Distributions over people, (n_distributions, n_points), of a, of s and of h.

    Abilities have gamma distributions, from the exponential one of imagery, in which many people
    have almost none, to narrow ones.
    """
    edges = np.r_[0, (_ABILITIES[1:] + _ABILITIES[:-1]) / 2, np.inf]
    means, shapes = np.meshgrid(np.geomspace(0.015, 0.9, 24), [0.7, 1.5, 4, 12, 40])
    abilities = np.diff(gammainc(shapes.ravel()[:, None], np.outer(shapes / means, edges)))
    starts, halves = (
        softmax(-(np.subtract.outer(steps, steps) ** 2) / 2, axis=1)
        for steps in (np.arange(len(_STARTS)), np.arange(len(_HALVES)))
    )
    return abilities, starts, halves


def _mixed(weights: NDArray, families: Sequence[NDArray]) -> NDArray:
    """The distribution on the grid, if the families' members have these weights."""
    return np.einsum("ijk,ia,js,kh->ash", weights / weights.sum(), *families, optimize=True)
