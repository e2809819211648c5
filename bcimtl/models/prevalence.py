"""The share of a population whose true accuracy reaches a level, from noisy measurements.

Measured accuracies spread more widely than true ones, so counting them overstates how many people
lie in either tail. Subject i is right in k_i of n_i trials, and has the true accuracy Φ(z_i):

    k_i ~ Binomial(n_i, Φ(z_i))        z_i ~ w N(μ₁, σ₁²) + (1 − w) N(μ₂, σ₂²)

Two components can describe a skewed or a divided population. Whoever would lie below chance lies
at it, so any share of people may have no response. The posterior of (w, μ₁, σ₁, μ₂, σ₂) is summed
over a grid, and each of its points implies a share.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, log_ndtr, ndtr, ndtri, softmax

from bcimtl.errors import InputError

_LEVELS = np.array([0.6, 0.7, 0.8, 0.9])
_FEWEST = 3  # subjects
_N_MEANS, _N_SDS, _N_WEIGHTS, _N_BINS = 24, 6, 6, 400
_NARROWEST = 0.05  # the least span of z that the grid is made for
_TAILS = 0.05, 0.95


def population_shares(
    measured: NDArray, n_trials: NDArray, levels: ArrayLike | None, chance: float
) -> pd.DataFrame:
    """A table by the `levels` of accuracy, from each subject's accuracy and number of trials.

    `share` is the posterior median, `low` and `high` bound a 90% interval, and `measured` is the
    share of these subjects whose measured accuracy reaches the level.
    """
    levels, floor = _checked(levels, chance), ndtri(chance)
    if len(measured) < _FEWEST:
        raise InputError(f"A population needs {_FEWEST} measured subjects, not {len(measured)}.")
    hits = measured * n_trials
    z = ndtri((hits + 0.5) / (n_trials + 1))
    # The fewer the subjects, the further the population may reach beyond them.
    margin = max(np.ptp(z), _NARROWEST, np.median(n_trials) ** -0.5) / np.sqrt(len(z))
    first, last = z.min() - margin, z.max() + margin
    span = last - first
    sizes = np.geomspace(span / _N_MEANS / 2, span / 2, _N_SDS)
    means, sds = (each.ravel() for each in np.meshgrid(np.linspace(first, last, _N_MEANS), sizes))

    centres = np.linspace(first - span, last + span, _N_BINS)
    edges = np.r_[-np.inf, (centres[1:] + centres[:-1]) / 2, np.inf]
    masses = np.diff(ndtr((edges - means[:, None]) / sds[:, None]))
    true = centres.clip(min=floor)
    logs = np.outer(hits, log_ndtr(true)) + np.outer(n_trials - hits, log_ndtr(-true))
    evidence = softmax(logs, axis=1) @ masses.T  # (n_subjects, n_components)

    # Swapping the components covers the weights above a half.
    weights = ((np.arange(_N_WEIGHTS) + 0.5) / _N_WEIGHTS / 2)[:, None, None]

    def mixed(values: NDArray) -> NDArray:
        return np.ravel(weights * values[:, None] + (1 - weights) * values)

    posterior = softmax(sum(np.log(mixed(own) + 1e-300) for own in evidence))
    rows = []
    for level in levels:
        shares = mixed(ndtr((means - ndtri(level)) / sds))
        share, low, high = np.quantile(
            shares, [0.5, *_TAILS], weights=posterior, method="inverted_cdf"
        )
        # No curve rules out a minority that was not sampled, so the interval always includes
        # Jeffreys' interval for as many people who were measured without noise.
        least, most = betaincinv(len(z) * share + 0.5, len(z) * (1 - share) + 0.5, _TAILS)
        rows.append([share, min(low, least), max(high, most), np.mean(measured >= level - 1e-9)])
    table = pd.DataFrame(
        rows, pd.Index(levels, name="accuracy"), ["share", "low", "high", "measured"]
    )
    table.attrs = {"n_subjects": len(measured), "n_test_trials": float(np.median(n_trials))}
    table.attrs["chance"] = chance
    return table


def _checked(levels: ArrayLike | None, chance: float) -> NDArray:
    if levels is None:
        return _LEVELS[chance < _LEVELS]
    values = np.ravel(levels)
    if values.dtype.kind != "f" or not len(values) or not ((values > chance) & (values < 1)).all():
        raise InputError(
            f"accuracy must lie between chance ({chance:.2g}) and 1, such as 0.7, not {levels!r}."
        )
    return values
