"""Which cells of a map clearly differ from zero: a sign-flip score test over several scales.

For one term, let a be its estimator with unit length, and r the residuals of the model in which
the term is zero. Subject i's score in a cell is uᵢ = aᵢ rᵢ. If the term is zero, the scores are
about as likely with their signs ε flipped (Hemerik, Goeman and Finos, 2020). Each flip is divided
by the length of what the other terms leave of εa, which removes the bias that they cause in small
samples (De Santis et al., 2025). Without other terms the test is exact.

Scores are summed over windows of several sizes, so that focal and broad effects are both found.
A window's statistic is |Σ εᵢ uᵢ| over a spread that no flip changes, and two spreads are used:

- its own, √Σ uᵢ², which makes it a t test. It is moderated by the channel's mean, which matters
  with few subjects.
- the noise of the trials alone. This finds a response whose size varies much between people.

The largest statistic of each size and spread is standardised over the flips, and the largest of
those is compared with its own distribution. So one threshold holds over the whole map (Nichols and
Holmes, 2002).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.effects.smoothing import Scale

ALPHA = 0.05
_N_FLIPS = 1000
_FEWEST_TO_FLIP = 6  # Fewer subjects have under 20 distinct flips, so none could reach 5%.
_PRIOR_SUBJECTS = 2  # what the channel's mean spread is worth
_BATCH = 200_000  # statistics, which stay in the processor's cache


class Scores(NamedTuple):
    """One map's scores. Those of a subject who lacks a channel are zero."""

    values: NDArray  # (n_channels, n_frequencies, n_times, n_subjects), in units of trial noise
    variances: NDArray  # (n_channels, n_flips) the squared length of each flip, or 0 if untested
    signs: NDArray  # (n_channels, n_frequencies, n_times) of the cell's own interval, or 0


class Verdict(NamedTuple):
    """The test of some maps as one family."""

    clear: list[NDArray[np.bool_]]  # for each map, (n_channels, n_frequencies, n_times)
    p_value: float  # of the hypothesis that every map is zero everywhere


def draw_flips(rows: NDArray[np.bool_]) -> NDArray:
    """Multipliers (n_subjects, n_flips) for the subjects of `rows`. The first changes nothing.

    With too few subjects for signs, they are Gaussian. That is a rotation test (Langsrud, 2005),
    which assumes that people vary normally.
    """
    n, random = int(rows.sum()), np.random.default_rng(0)
    if n < _FEWEST_TO_FLIP:
        own = random.standard_normal((n, _N_FLIPS))
    elif 2 ** (n - 1) <= 1.1 * _N_FLIPS:  # A flip and its opposite give the same statistic.
        own = 1 - 2 * (np.arange(2 ** (n - 1)) >> np.arange(n)[:, None] & 1)
    else:
        own = random.choice([-1, 1], (n, _N_FLIPS))
    flips = np.ones((len(rows), own.shape[1]), np.float32)
    flips[rows, 1:] = own[:, 1:]
    return flips


def flip_variances(estimator: NDArray, nuisance: NDArray, flips: NDArray) -> NDArray:
    """The squared length (n_flips,) of what the `nuisance` leaves of each flipped estimator."""
    flipped = estimator[:, None] * flips
    left = np.sum(flipped**2, axis=0) - np.sum((nuisance.T @ flipped) ** 2, axis=0)
    return left.clip(min=1e-6)


def judge_maps(maps: Sequence[Scores], scales: Sequence[Scale], flips: NDArray) -> Verdict:
    """Test all the maps together."""
    maxima = np.max([[_maxima(each, scale, flips) for scale in scales] for each in maps], axis=0)
    centres, spreads = maxima.mean(axis=2), maxima.std(axis=2).clip(min=1e-12)
    combined = np.max((maxima - centres[..., None]) / spreads[..., None], axis=(0, 1))
    p_value = float(np.mean(combined >= combined[0] - 1e-4))
    if p_value > ALPHA:
        return Verdict([np.zeros(each.signs.shape, bool) for each in maps], p_value)
    critical = np.sort(combined)[-1 - int(ALPHA * len(combined))]
    return Verdict([_locate(each, scales, centres + critical * spreads) for each in maps], p_value)


def _spreads(windows: NDArray, channel_variances: NDArray) -> NDArray:
    """The two spreads (2, n_channels, n_frequencies, n_times) of the windows' scores."""
    own = np.vecdot(windows, windows)
    share = _PRIOR_SUBJECTS / (_PRIOR_SUBJECTS + windows.shape[-1])
    moderated = (1 - share) * own + share * own.mean(axis=(1, 2), keepdims=True)
    noise = np.broadcast_to(channel_variances[:, None, None], own.shape)
    spreads = np.sqrt([moderated, noise], dtype=np.float32)
    return np.where(spreads > 0, spreads, np.inf)


def _maxima(scores: Scores, scale: Scale, flips: NDArray) -> NDArray:
    """The largest statistic (2, n_flips) among the windows of one scale, for each spread."""
    windows = scale.smooth(scores.values)
    variances = scale.channels.weights[scale.channels.centres] ** 2 @ scores.variances
    scaled = windows / _spreads(windows, variances[:, 0])[..., None]
    scaled = scaled.reshape(2 * len(windows), -1, len(flips))
    step = max(1, _BATCH // scaled.shape[1] // flips.shape[1])
    largest = np.empty((len(scaled), flips.shape[1]), np.float32)
    for first in range(0, len(scaled), step):
        sums = scaled[first : first + step] @ flips
        np.abs(sums, out=sums).max(axis=1, out=largest[first : first + step])
    lengths = np.sqrt(variances.clip(min=1e-12) / variances[:, :1].clip(min=1e-12))
    return np.max(largest.reshape(2, len(windows), -1) / lengths, axis=1)


def _locate(scores: Scores, scales: Sequence[Scale], thresholds: NDArray) -> NDArray[np.bool_]:
    """The centres of the windows that pass, if their own intervals lie on the same side of zero.

    Small windows come first, and the cells that they find are left out of the larger ones.
    Otherwise a strong focal effect would mark all the cells around it.
    """
    clear, left = np.zeros(scores.signs.shape, bool), scores.values.sum(axis=-1, keepdims=True)
    cells, strongest = left[..., 0].copy(), (1.0, clear)
    for scale, threshold in zip(scales, thresholds, strict=True):
        windows = scale.smooth(scores.values, everywhere=True)
        spreads = _spreads(windows, scale.channels.weights**2 @ scores.variances[:, 0])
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
