"""Each subject's evidence for a term, and the sign flips that show what chance makes of it.

Let a be the term's estimator with unit length, and y the subjects' values over their SDs. For the
common effect, subject i's score in a cell is uᵢ = aᵢ yᵢ. If all terms are zero, the scores are as
likely with their signs flipped, so its test is exact however the subjects' variances differ.
It is cautious if other terms are not zero.

For a covariate or group, the model without it takes up k of the n degrees of freedom. Its n
residuals are then correlated, and flipping them makes a test that is far too cautious. So the
scores are uⱼ = (Qᵀa)ⱼ (Qᵀy)ⱼ, where the n − k orthonormal columns of Q span the residuals. These
are independent, and the test is exact, if y is normal with equal variances. As in Theil's BLUS
residuals, each column of Q is as near as can be to one subject. That keeps the test near its level
when variances differ.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import hadamard, polar, qr

from bcimtl.effects.regression import by_subjects, project
from bcimtl.effects.terms import Design, Term

_N_BITS = 10
_N_FLIPS = 2**_N_BITS
_FEWEST_TO_FLIP = 6  # Fewer scores have under 20 distinct flips, so none could reach 5%.
_SAME_CHOICE = 10  # how much every channel prefers the same subjects to have no score
_LEAST_SHARE = 0.01  # of the average weight, so that Q is defined where a is zero
_N_REWEIGHTINGS = 2
_LEAST_DEVIATION = 0.25  # of the median subject's, so that nobody decides a test alone


class _NullFit(NamedTuple):
    """The model without the term, at the channels that the same subjects have."""

    rows: NDArray[np.intp]  # those subjects
    channels: NDArray[np.intp]
    estimator: NDArray  # (n_rows,) a
    nuisance: NDArray  # (n_rows, rank) orthonormal columns that were taken out of the residuals
    residuals: NDArray  # (n_rows, n_contrasts, n_channels, n_frequencies, n_times)


def draw_flips(design: Design) -> NDArray:
    """Multipliers (n_subjects, n_flips) for the scores of a design. The first changes nothing.

    The flips are a group: the product of any two is among them. That makes the test exact for
    this one fixed set, which a random sample of flips is only on average over samples. With too
    few scores for signs, the multipliers are Gaussian. That is a rotation test (Langsrud, 2005),
    which assumes that people vary normally.
    """
    n, random = int(design.rows.sum()), np.random.default_rng(0)
    if n - (design.matrix.shape[1] - 1 if design.trait else 0) < _FEWEST_TO_FLIP:
        own = random.standard_normal((n, _N_FLIPS))
    else:  # The first 11 rows hold every flip of 11 subjects, or its equivalent, the opposite.
        free = np.r_[0, 2 ** np.arange(_N_BITS)]
        others = random.permutation(np.setdiff1d(np.arange(_N_FLIPS), free))
        own = hadamard(min(_N_FLIPS, 2 ** (n - 1)), np.int8)[np.resize(np.r_[free, others], n)]
    flips = np.ones((len(design.rows), own.shape[1]), np.float32)
    flips[design.rows, 1:] = own[:, 1:]
    return flips


def term_scores(
    design: Design, term: Term, values: NDArray, present: NDArray[np.bool_], deviations: NDArray
) -> NDArray:
    """The scores (n_contrasts, n_channels, n_frequencies, n_times, n_subjects).

    `values` have the subjects first. Each channel has its own fit, to the subjects who are
    `present` there, so a cap that goes with a group cannot pass for an effect. `deviations` are a
    first guess at each subject's SD.
    """
    for _ in range(_N_REWEIGHTINGS):
        deviations = _reweighted(_null_fits(design, term, values, present, deviations), deviations)
    if design.trait is None:  # Any weights are valid here, and flatter ones suit people who differ.
        deviations = np.hypot(deviations, 1)
    scores, preferences = np.zeros(values.shape, np.float32), np.ones(len(values))
    for fit in _null_fits(design, term, values, present, deviations):
        kept, basis = _theil_basis(fit, preferences[fit.rows])
        if (preferences == 1).all():
            preferences[np.delete(fit.rows, kept)] = _SAME_CHOICE
        own = np.tensordot((basis * (fit.estimator @ basis)).T, fit.residuals, 1)
        scores[np.ix_(fit.rows[kept], np.arange(values.shape[1]), fit.channels)] = own
    return np.ascontiguousarray(np.moveaxis(scores, 0, -1))


def _theil_basis(fit: _NullFit, preferences: NDArray) -> tuple[NDArray, NDArray]:
    """The n − k rows that keep a score, and Q (n, n − k).

    The other k rows are those that say much about the other terms and little about this one. The
    subjects who weigh most in the estimate, as in a small group, are mixed least with others.
    """
    n, k = fit.nuisance.shape
    if not k:
        return np.arange(n), np.eye(n)
    sizes = np.sqrt(fit.estimator**2 + _LEAST_SHARE / n)
    merits = preferences / np.sqrt(fit.estimator**2 + 1 / n)
    kept = np.sort(qr(fit.nuisance.T * merits, mode="r", pivoting=True)[1][k:])
    residual_maker = np.eye(n) - fit.nuisance @ fit.nuisance.T
    return kept, polar((residual_maker * sizes)[:, kept])[0]


def _null_fits(
    design: Design, term: Term, values: NDArray, present: NDArray[np.bool_], deviations: NDArray
) -> Iterator[_NullFit]:
    for rows, channels in sorted(by_subjects(present), key=lambda each: -len(each[0])):
        if fit := project(design.matrix[rows], term.weights, deviations[rows]):
            nuisance = fit.nuisance if design.trait else fit.basis[:, :0]
            y = values[:, :, channels][rows]
            flat = y.reshape(len(rows), -1) / deviations[rows, None]
            residuals = (flat - nuisance @ (nuisance.T @ flat)).reshape(y.shape)
            estimator = fit.estimator / np.linalg.norm(fit.estimator)
            yield _NullFit(rows, channels, estimator, nuisance, residuals)


def _reweighted(fits: Iterator[_NullFit], deviations: NDArray) -> NDArray:
    """Each subject's SD (n_subjects,), from their median residual at each channel.

    The test is exact for equal variances, and thousands of cells make them so, also in
    a small and noisy group. A mean for the median would take weight from those who respond most.
    """
    sums, counts = np.zeros((2, len(deviations)))
    for fit in fits:
        left = (1 - np.sum(fit.nuisance**2, axis=1)).clip(min=0)
        medians = np.median(np.abs(fit.residuals), axis=(1, 3, 4))
        sums[fit.rows] += np.sum(medians**2, axis=1)
        counts[fit.rows] += len(fit.channels) * left
    if not (is_known := (counts > 1e-6) & (sums > 0)).any():
        return deviations
    found = deviations[is_known] * np.sqrt(sums[is_known] / counts[is_known])
    relative = np.ones(len(deviations))
    relative[is_known] = found / np.median(found)
    return relative.clip(min=_LEAST_DEVIATION)
