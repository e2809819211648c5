"""Which cells of a map clearly differ from zero: a sign-flip score test over several scales.

The subjects' scores u (see `scores`) are summed over windows of several sizes, so that focal and
broad effects are both found. Each size has three statistics, made of the windows' sums |Σ εᵢ uᵢ|
under the flips ε, over spreads that no flip changes:

- the largest sum over its own spread, √Σ uᵢ², which is a t test. That spread is moderated by the
  usual one, which matters with few subjects.
- the largest sum over the usual spread. This finds a response whose size varies between people.
- the mass of the first kind above a threshold, as in a cluster test, but over the whole map.

Each statistic is standardised over the flips, and the test's own is the sum of their exponentials
(a non-parametric combination; Winkler et al., 2016). If that rejects, cells are located with the
largest of the first two kinds, which has one threshold for the map (Nichols and Holmes, 2002).
A strong effect raises that threshold, so the search is repeated without the cells that it found,
as in a step-down test (Westfall and Young, 1993).
"""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from bcimtl.effects.smoothing import Scale

ALPHA = 0.05
_PRIOR_SUBJECTS = 2  # what the usual spread is worth
_MASS_FROM = 1.8  # standard deviations
_N_STEPS_DOWN = 2
_TIE = 1e-3  # Standardised statistics that are this close differ only by rounding.
_BATCH = 100_000  # statistics, which stay in the processor's cache


class Scores(NamedTuple):
    """One map's scores. Those of a subject who lacks a channel are zero."""

    values: NDArray  # (n_channels, n_frequencies, n_times, n_subjects), in units of trial noise
    signs: NDArray  # (n_channels, n_frequencies, n_times) of the cell's own interval, or 0


class Verdict(NamedTuple):
    """The test of some maps as one family."""

    clear: NDArray[np.bool_]  # (n_maps, n_channels, n_frequencies, n_times)
    p_value: float  # of the hypothesis that every map is zero everywhere


class _Null(NamedTuple):
    """The statistics of some scales under the flips, the first of which is the observed one."""

    scales: list[Scale]
    standardised: NDArray  # (n_scales, 3, n_flips)
    means: NDArray  # (n_scales, 3)
    deviations: NDArray

    @classmethod
    def of(cls, maps: Sequence[Scores], scales: Sequence[Scale], flips: NDArray) -> "_Null":
        each = np.array([[_statistics(own, scale, flips) for scale in scales] for own in maps])
        joint = np.concatenate([each[:, :, :2].max(axis=0), each[:, :, 2:].sum(axis=0)], axis=1)
        means, deviations = joint.mean(axis=2), joint.std(axis=2).clip(min=1e-4)
        standardised = (joint - means[..., None]) / deviations[..., None]
        return cls(list(scales), standardised, means, deviations)

    def local(self) -> "_Null":
        """Only the scales that are local."""
        used = [scale.is_local for scale in self.scales]
        return _Null(list(compress(self.scales, used)), *(each[used] for each in self[1:]))

    def locate(self, maps: Sequence[Scores], at_least_one: bool = False) -> NDArray[np.bool_]:
        """The cells (n_maps, ...) of the windows that pass, or else perhaps of the best one."""
        largest = self.standardised[:, :2].max(axis=(0, 1))
        critical = np.sort(largest)[-1 - int(ALPHA * len(largest))]
        if at_least_one:
            critical = min(critical, largest[0] - _TIE)
        if largest[0] <= critical:
            return np.zeros((len(maps), *maps[0].signs.shape), bool)
        limits = (self.means + critical * self.deviations)[:, :2]
        return np.array([_locate(own, zip(self.scales, limits, strict=True)) for own in maps])


def judge_maps(maps: Sequence[Scores], scales: Sequence[Scale], flips: NDArray) -> Verdict:
    """Test all the maps together."""
    null = _Null.of(maps, scales, flips)
    combined = logsumexp(null.standardised, axis=(0, 1))
    p_value = float(np.mean(combined >= combined[0] - _TIE))
    if p_value > ALPHA:
        return Verdict(np.zeros((len(maps), *maps[0].signs.shape), bool), p_value)
    local = null.local()
    clear = found = local.locate(maps)
    if not clear.any():  # The map differs from zero, so its best windows must stand for it.
        return Verdict(null.locate(maps, at_least_one=True), p_value)
    for _ in range(_N_STEPS_DOWN):
        maps = [
            own._replace(values=own.values * ~gone[..., None], signs=own.signs * ~gone)
            for own, gone in zip(maps, found, strict=True)
        ]
        if not (found := _Null.of(maps, local.scales, flips).locate(maps)).any():
            break
        clear = clear | found
    return Verdict(clear, p_value)


def _spreads(windows: NDArray, sizes: NDArray, centres: Any = ...) -> NDArray:
    """The own and the usual spread of `windows`, whose `centres` decide what is usual."""
    own = np.vecdot(windows, windows)
    ratios = (own / sizes)[centres]
    usual = sizes * (np.median(ratios[ratios > 0]) if ratios.any() else 1)
    share = _PRIOR_SUBJECTS / (_PRIOR_SUBJECTS + windows.shape[-1])
    return np.sqrt([(1 - share) * own + share * usual, usual], dtype=np.float32)


def _statistics(scores: Scores, scale: Scale, flips: NDArray) -> NDArray:
    """The three statistics (3, n_flips) of one scale."""
    windows = scale.smooth(scores.values)
    own, usual = _spreads(windows, scale.variances[scale.centres])
    scaled = (windows / own[..., None]).reshape(len(windows), -1, len(flips))
    ratios = (own / usual).reshape(len(windows), -1, 1)
    # Only a rotation changes the length of the multipliers of those who have a score.
    used = scores.values.any(axis=(0, 1, 2))
    if used.any():
        flips = flips / np.sqrt(np.mean(flips[used] ** 2, axis=0))
    found = np.zeros((3, flips.shape[1]))
    step = max(1, _BATCH // scaled.shape[1] // flips.shape[1])
    for first in range(0, len(scaled), step):
        batch = slice(first, first + step)
        sums = scaled[batch] @ flips
        np.abs(sums, out=sums)
        found[0] = np.maximum(found[0], sums.max(axis=(0, 1)))
        found[1] = np.maximum(found[1], np.max(sums * ratios[batch], axis=(0, 1)))
        sums -= _MASS_FROM
        found[2] += np.maximum(sums, 0, out=sums).sum(axis=(0, 1))
    return found


def _locate(scores: Scores, thresholds: Iterable[tuple[Scale, NDArray]]) -> NDArray[np.bool_]:
    """The centres of the windows that pass, if their own intervals lie on the same side of zero.

    Small windows come first, and the cells that they find are left out of the larger ones.
    Otherwise a strong focal effect would mark all the cells around it.
    """
    clear, left = np.zeros(scores.signs.shape, bool), scores.values.sum(axis=-1, keepdims=True)
    cells, strongest = left[..., 0].copy(), (1.0, clear)
    for scale, threshold in thresholds:
        windows = scale.smooth(scores.values, everywhere=True)
        spreads = _spreads(windows, scale.variances, scale.centres)
        limits = np.min(spreads * threshold[:, None, None, None], axis=0)
        excess = scale.smooth(left, everywhere=True)[..., 0] / limits
        clear = clear | (excess * scores.signs > 1)
        left[clear] = 0
        peak = np.unravel_index(np.abs(excess).argmax(), excess.shape)
        if abs(excess[peak]) > strongest[0]:
            window = np.einsum(
                "c,f,t->cft", *(a.weights[i] for a, i in zip(scale, peak, strict=True))
            )
            support = window * np.abs(cells) * (scores.signs == np.sign(excess[peak]))
            strongest = abs(excess[peak]), (support == support.max()) & (support > 0)
    # A window may pass although its centre's interval holds zero. Its best cell then stands for it.
    return clear if clear.any() else strongest[1]
