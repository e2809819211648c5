"""Rank-normalised R-hat and effective sample size (Vehtari et al. 2021).

Every function takes draws of shape (..., n_chains, n_draws) and treats all leading axes at
once; ArviZ, which the tests compare with, takes one quantity at a time.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, special, stats

MIN_DRAWS = 4
"""The shortest chains that these measures are defined for."""


def rhat(draws: NDArray) -> NDArray:
    """The greater of the bulk and folded split R-hat; 1 for a constant."""
    halves = _split(draws)
    folded = np.abs(halves - np.median(halves, axis=(-2, -1), keepdims=True))
    return np.maximum(_rhat(_normal_scores(halves)), _rhat(_normal_scores(folded)))


def ess_bulk(draws: NDArray) -> NDArray:
    """The effective sample size of the centre of the distribution."""
    return _ess(_normal_scores(_split(draws)))


def ess_tail(draws: NDArray) -> NDArray:
    """The lesser effective sample size of the 5% and 95% quantiles."""
    limits = np.quantile(draws, [0.05, 0.95], axis=(-2, -1), keepdims=True)
    return _ess(_split(draws <= limits).astype(float)).min(axis=0)


def _split(draws: NDArray) -> NDArray:
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=-2)


def _normal_scores(draws: NDArray) -> NDArray:
    ranks = stats.rankdata(draws.reshape(*draws.shape[:-2], -1), axis=-1).astype(float)
    return special.ndtri((ranks - 3 / 8) / (ranks.shape[-1] + 1 / 4)).reshape(draws.shape)


def _variances(draws: NDArray) -> tuple[NDArray, NDArray]:
    """The variance within chains, and the estimate that includes their disagreement."""
    n = draws.shape[-1]
    within = draws.var(axis=-1, ddof=1).mean(axis=-1)
    return within, within * (n - 1) / n + draws.mean(axis=-1).var(axis=-1, ddof=1)


def _rhat(draws: NDArray) -> NDArray:
    within, total = _variances(draws)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(total == 0, 1.0, np.sqrt(total / within))


def _ess(draws: NDArray) -> NDArray:
    n_chains, n = draws.shape[-2:]
    size = fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft(draws - draws.mean(axis=-1, keepdims=True), size)
    autocovariance = fft.irfft((np.abs(spectrum) ** 2).mean(axis=-2), size)[..., :n] / n
    within, total = _variances(draws)
    constant = total == 0
    correlation = 1 - (within[..., None] - autocovariance) / np.where(constant, 1, total)[..., None]
    correlation[..., 0] = 1

    # Geyer's rule: sum pairs of lags while they are positive, and force them to fall.
    pairs = correlation[..., 0 : n - 1 : 2] + correlation[..., 1::2]
    time = 2 * np.minimum.accumulate(pairs, axis=-1).clip(min=0).sum(axis=-1) - 1
    n_total = n_chains * n
    return np.where(constant, n_total, n_total / np.maximum(time, 1 / np.log10(n_total)))
