"""Each subject's evidence for a term, and the sign flips that show what chance makes of it.

Let a be the term's estimator with unit length, and r the residuals of the model in which the term
is zero. Subject i's score in a cell is uᵢ = aᵢ rᵢ. If the term is zero, the scores are about as
likely with their signs ε flipped (Hemerik, Goeman and Finos, 2020), which is the scheme of Freedman
and Lane with flips for permutations. Each flip is divided by the length of what the other terms
leave of εa, which removes the bias that they cause in small samples (De Santis et al., 2025).

For the common effect, r is the data themselves. Its test is then exact if the other terms are zero,
however the subjects' variances differ, and cautious if they are not.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.effects.regression import by_subjects, project
from bcimtl.effects.terms import Design, Term

_N_FLIPS = 1000
_FEWEST_TO_FLIP = 6  # Fewer subjects have under 20 distinct flips, so none could reach 5%.
_N_REWEIGHTINGS = 2
_LEAST_DEVIATION = 0.25  # of the median subject's, so that nobody decides a test alone


class _NullFit(NamedTuple):
    """The model without the term, at the channels that the same subjects have."""

    rows: NDArray[np.intp]  # those subjects
    channels: NDArray[np.intp]
    estimator: NDArray  # (n_rows,) a
    nuisance: NDArray  # (n_rows, rank) orthonormal columns that were taken out of the residuals
    residuals: NDArray  # (n_rows, n_contrasts, n_channels, n_frequencies, n_times)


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


def term_scores(
    design: Design,
    term: Term,
    values: NDArray,
    present: NDArray[np.bool_],
    deviations: NDArray,
    flips: NDArray,
) -> tuple[NDArray, NDArray]:
    """The scores, and the squared length (n_channels, n_flips) of each flip.

    `values` are (n_subjects, n_contrasts, n_channels, n_frequencies, n_times), and the scores have
    the subjects last. Each channel has its own fit, to the subjects who are `present` there, so a
    cap that goes with a group cannot pass for an effect. `deviations` are a first guess at each
    subject's SD.
    """
    for _ in range(_N_REWEIGHTINGS):
        deviations = _reweighted(_null_fits(design, term, values, present, deviations), deviations)
    if design.trait is None:  # Any weights are valid here, and flatter ones suit people who differ.
        deviations = np.hypot(deviations, 1)
    scores = np.zeros(values.shape, np.float32)
    variances = np.zeros((values.shape[2], flips.shape[1]), np.float32)
    for fit in _null_fits(design, term, values, present, deviations):
        own = fit.estimator[:, None, None, None, None] * fit.residuals
        scores[np.ix_(fit.rows, np.arange(values.shape[1]), fit.channels)] = own
        flipped = fit.estimator[:, None] * flips[fit.rows]
        left = np.sum(flipped**2, axis=0) - np.sum((fit.nuisance.T @ flipped) ** 2, axis=0)
        variances[fit.channels] = left.clip(min=1e-6)
    return np.ascontiguousarray(np.moveaxis(scores, 0, -1)), variances


def _null_fits(
    design: Design, term: Term, values: NDArray, present: NDArray[np.bool_], deviations: NDArray
) -> Iterator[_NullFit]:
    for rows, channels in by_subjects(present):
        if fit := project(design.matrix[rows], term.weights, deviations[rows]):
            nuisance = fit.nuisance if design.trait else fit.basis[:, :0]
            y = values[:, :, channels][rows]
            flat = y.reshape(len(rows), -1) / deviations[rows, None]
            residuals = (flat - nuisance @ (nuisance.T @ flat)).reshape(y.shape)
            estimator = fit.estimator / np.linalg.norm(fit.estimator)
            yield _NullFit(rows, channels, estimator, nuisance, residuals)


def _reweighted(fits: Iterator[_NullFit], deviations: NDArray) -> NDArray:
    """Each subject's SD (n_subjects,), from their median residual at each channel.

    The lengths of the flips assume equal variances, and thousands of cells make them so, also in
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
