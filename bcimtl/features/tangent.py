"""Spatial covariances in the tangent space at each subject's own mean."""

import numpy as np
from numpy.typing import NDArray
from pyriemann.geometry.mean import mean_riemann
from pyriemann.geometry.tangentspace import tangent_space

from bcimtl.data.trials import Signals
from bcimtl.features.base import EpochFeatures
from bcimtl.features.covariance import shrunk_covariances

_FLOOR = 1e-10  # of the subject's mean channel power; matters only if a whole trial is flat


class TangentSpace(EpochFeatures):
    """n_channels·(n_channels + 1)/2 features from epochs that are already band-pass filtered.

    Covariances are shrunk by OAS, which needs no tuning, follows the amplitude scale, and stays
    positive definite with a flat channel or an average reference. Each is whitened by the
    Riemannian mean of its subject's training trials and mapped to the tangent space.
    """

    standardize = "together"  # lengths of tangent vectors are Riemannian distances

    def reduce(self, signals: Signals) -> NDArray:
        """Covariances, (n_trials, n_channels, n_channels)."""
        return shrunk_covariances(signals.data)

    def feature_names(self, ch_names: list[str]) -> list[str]:
        """Channel pairs, along the rows of the upper triangle."""
        return pair_names(ch_names)

    def _reference(self, reduced: NDArray) -> tuple[float, NDArray]:
        return tangent_origin(reduced)

    def _recentre(self, reduced: NDArray, reference: tuple[float, NDArray]) -> NDArray:
        return tangent_vectors(reduced, reference)


def tangent_origin(covs: NDArray) -> tuple[float, NDArray]:
    """The mean power and Riemannian mean of covariances (n_trials, n, n)."""
    power = float(np.diagonal(covs, axis1=1, axis2=2).mean()) or 1.0
    return power, mean_riemann(_unitless(covs, power))


def tangent_vectors(covs: NDArray, origin: tuple[float, NDArray]) -> NDArray:
    """Covariances (n_trials, n, n) as vectors (n_trials, n·(n + 1)/2) at a `tangent_origin`."""
    power, mean = origin
    return tangent_space(_unitless(covs, power), mean)


def pair_names(names: list[str]) -> list[str]:
    """The pairs behind a tangent vector, along the rows of the upper triangle."""
    return [f"{a}×{b}" for row, a in enumerate(names) for b in names[row:]]


def _unitless(covs: NDArray, power: float) -> NDArray:
    return covs / power + _FLOOR * np.eye(covs.shape[-1])
