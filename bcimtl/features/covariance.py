"""Spatial covariances, in one band or several, in the tangent space at each subject's mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import butter, sosfiltfilt

from bcimtl import linalg
from bcimtl.checks import check_count
from bcimtl.data.trials import Signals
from bcimtl.errors import InputError
from bcimtl.features.base import EpochFeatures, stored_features, without_mean

Bands = Sequence[tuple[float, float]]
_FLOOR = 1e-10  # of the subject's mean channel power; matters only if a whole trial is flat


@stored_features("tangent")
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


@stored_features("filter-bank")
class FilterBank(EpochFeatures):
    """The features of `TangentSpace` for each (low, high) band in Hz, side by side.

    Each epoch is filtered alone, forwards and backwards, by a Butterworth filter of this `order`.
    Arrays need `sfreq`.
    """

    standardize = "together"

    def __init__(
        self,
        bands: Bands = ((8, 13), (13, 20), (20, 30)),
        *,
        order: int = 4,
        sfreq: float | None = None,
    ) -> None:
        self.bands = bands
        self.order = order
        self.sfreq = sfreq

    def reduce(self, signals: Signals) -> NDArray:
        """Covariances, (n_trials, n_bands, n_channels, n_channels)."""
        return band_covariances(signals, self.bands, self.order)

    def feature_names(self, ch_names: list[str]) -> list[str]:
        """Each band's channel pairs in turn."""
        return [
            f"{pair} {band}" for band in band_names(self.bands) for pair in pair_names(ch_names)
        ]

    def _reference(self, reduced: NDArray) -> list[Any]:
        return [tangent_origin(covs) for covs in reduced.swapaxes(0, 1)]

    def _recentre(self, reduced: NDArray, reference: list[Any]) -> NDArray:
        return np.hstack(list(map(tangent_vectors, reduced.swapaxes(0, 1), reference)))


def shrunk_covariances(epochs: NDArray) -> NDArray:
    """OAS covariances (n_trials, n_channels, n_channels) of finite epochs."""
    centred = epochs - epochs.mean(axis=2, keepdims=True, dtype=float)
    return linalg.oas(centred @ centred.mT / epochs.shape[2], epochs.shape[2])


def band_covariances(signals: Signals, bands: Bands, order: int) -> NDArray:
    """OAS covariances (n_trials, n_bands, n_channels, n_channels)."""
    covs = [shrunk_covariances(band_passed(signals, band, order)) for band in _checked(bands)]
    return np.stack(covs, axis=1)


def band_passed(signals: Signals, band: Sequence[float], order: int) -> NDArray:
    """Each epoch filtered alone, forwards and backwards, by a Butterworth filter."""
    check_count("order", order)
    low, high = band
    if not 0 < low < high < signals.sfreq / 2:
        raise InputError(
            f"Band [{low:g}, {high:g}] must rise within 0 to {signals.sfreq / 2:g} Hz."
        )
    sections = butter(order, (low, high), "bandpass", fs=signals.sfreq, output="sos")
    return zero_phase(sections, signals)


def zero_phase(sections: NDArray, signals: Signals) -> NDArray:
    """Each epoch through a filter's second-order sections, forwards and backwards."""
    padding = min(round(signals.sfreq), signals.data.shape[2] - 1)
    return sosfiltfilt(sections, without_mean(signals.data), padlen=padding)


def band_names(bands: Bands) -> list[str]:
    """Such as `8-13 Hz`."""
    return [f"{low:g}-{high:g} Hz" for low, high in _checked(bands)]


def _checked(bands: Any) -> NDArray:
    try:
        edges = np.array(bands, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        edges = np.empty(0)
    if edges.shape[1:] != (2,):
        raise InputError(f"bands must list [low, high] pairs in Hz, not {bands!r}.")
    return edges


def tangent_origin(covs: NDArray) -> tuple[float, NDArray]:
    """The mean power and Riemannian mean of covariances (n_trials, n, n)."""
    # pyRiemann takes longer to import than a Decoder takes to adapt, so it is imported here.
    from pyriemann.geometry.mean import mean_riemann

    power = float(np.diagonal(covs, axis1=1, axis2=2).mean()) or 1.0
    return power, mean_riemann(unitless(covs, power))


def tangent_vectors(covs: NDArray, origin: tuple[float, NDArray]) -> NDArray:
    """Covariances (n_trials, n, n) as vectors (n_trials, n·(n + 1)/2) at a `tangent_origin`."""
    unit, mean = origin
    whitener = linalg.power(mean, -0.5)
    whitened = whitener @ unitless(covs, unit) @ whitener
    return linalg.to_vectors(linalg.of_eigenvalues(whitened, np.log))


def pair_names(names: list[str]) -> list[str]:
    """The pairs behind a tangent vector, along the rows of the upper triangle."""
    return [f"{a}×{b}" for row, a in enumerate(names) for b in names[row:]]


def unitless(covs: NDArray, power: float) -> NDArray:
    """Covariances in units of `power`, with a floor that keeps them invertible."""
    return covs / power + _FLOOR * np.eye(covs.shape[-1])
