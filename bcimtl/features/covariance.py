"""Spatial covariances that stay positive definite."""

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.covariance import OAS


def shrunk_covariances(epochs: NDArray) -> NDArray:
    """OAS covariances (n_trials, n_channels, n_channels) of finite epochs.

    These are pyRiemann's, which spends most of its time on inverses that it discards.
    """
    estimator = OAS(store_precision=False)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return np.array([estimator.fit(epoch.T).covariance_ for epoch in epochs])
