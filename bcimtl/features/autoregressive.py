"""Autoregressive coefficients of each channel."""

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.trials import Signals
from bcimtl.features.base import EpochFeatures
from bcimtl.features.sites import without_mean
from bcimtl.signal import burg


class ARCoefficients(EpochFeatures):
    """n_channels·order features, by Burg's method.

    `remove_mean=False` keeps each epoch's offset, as MATLAB's `arburg` does. `recentre`
    subtracts the mean coefficients of the subject's training trials.
    """

    def __init__(self, order: int = 6, *, remove_mean: bool = True, recentre: bool = True) -> None:
        self.order = order
        self.remove_mean = remove_mean
        self.recentre = recentre

    def reduce(self, signals: Signals) -> NDArray:
        """Coefficients, (n_trials, n_channels·order)."""
        data = without_mean(signals.data) if self.remove_mean else signals.data
        coefs, _ = burg(data, self.order)
        return coefs.reshape(len(coefs), -1)

    def feature_names(self, ch_names: list[str]) -> list[str]:
        """Each channel's lags in turn."""
        return [f"{name} AR{lag}" for name in ch_names for lag in range(1, self.order + 1)]

    def _reference(self, reduced: NDArray) -> NDArray:
        return reduced.mean(axis=0) if self.recentre else np.zeros(reduced.shape[1])

    def _recentre(self, reduced: NDArray, reference: NDArray) -> NDArray:
        return reduced - reference
