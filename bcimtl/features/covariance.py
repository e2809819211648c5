"""Spatial covariances that stay positive definite."""

import numpy as np
from numpy.typing import NDArray


def shrunk_covariances(epochs: NDArray) -> NDArray:
    """OAS covariances (n_trials, n_channels, n_channels) of finite epochs.

    These are scikit-learn's and pyRiemann's, which spend most of their time checking each epoch.
    """
    _, n_channels, n_times = epochs.shape
    centred = epochs - epochs.mean(axis=2, keepdims=True, dtype=float)
    covs = centred @ centred.mT / n_times
    power = np.trace(covs, axis1=1, axis2=2) / n_channels
    square = np.mean(covs**2, axis=(1, 2))
    gain, spread = square + power**2, (n_times + 1) * (square - power**2 / n_channels)
    share = np.divide(gain, spread, out=np.ones(len(covs)), where=spread > gain)[:, None, None]
    return (1 - share) * covs + share * power[:, None, None] * np.eye(n_channels)
